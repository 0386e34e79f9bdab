"""Writes docs/reference.md from the docstrings of the public names. tests/test_docs.py checks that it is current."""

import dataclasses
import inspect
import re
from pathlib import Path

import transcribe_ggml as tg

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
HEAD = "# Python reference\n\n`python scripts/reference.py` writes this page from the docstrings.\n"
FORMATS = ("render", "from_json")
SECTION = re.compile(r"^(Args|Attributes|Raises):\n((?:    .*\n?)+)", re.MULTILINE)


def public():
    """Each name as users write it, and its function or class. A class is followed by its methods."""
    named = {name: getattr(tg, name) for name in tg.__all__ if name != "formats"}
    named |= {f"formats.{name}": getattr(tg.formats, name) for name in FORMATS}
    for name, value in sorted(named.items(), key=lambda item: (is_error(item[1]), inspect.isclass(item[1]), item[0])):
        yield name, value
        for member, method in vars(value).items() if inspect.isclass(value) else ():
            if not member.startswith("_") and inspect.isfunction(method) and method.__doc__:
                yield f"{name}.{member}", method


def is_error(value):
    return inspect.isclass(value) and issubclass(value, BaseException)


def parameters(value):
    """Of a function, or of a record's constructor."""
    if not (inspect.isfunction(value) or dataclasses.is_dataclass(value)):
        return []
    return [x for x in inspect.signature(value).parameters.values() if x.name != "self"]


def signature(value):
    """Without the annotations, which editors show, and which each version of Python prints in its own way."""
    if is_error(value):
        return f"({', '.join(base.__name__ for base in value.__bases__)})"
    bare = [x.replace(annotation=x.empty) for x in parameters(value)]
    return str(inspect.Signature(bare)) if bare or inspect.isfunction(value) else ""


def as_list(section):
    entries = re.findall(r"^    (\S[^:]*): (.*(?:\n        .*)*)", section[2], re.MULTILINE)
    raises = "Raises " * (section[1] == "Raises")
    return "".join(f"- {raises}`{name}`: {' '.join(text.split())}\n" for name, text in entries)


def page():
    parts = [HEAD]
    for name, value in public():
        is_method = "." in name and not name.startswith("formats.")
        text = SECTION.sub(as_list, inspect.getdoc(value)).strip()
        parts.append(f"{'#' * (2 + is_method)} {name}\n\n`{name}{signature(value)}`\n\n{text}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
