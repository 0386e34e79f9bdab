"""Lists of terms, as people type them, as spreadsheets save them, and as apps put them in prompts."""

import csv
import re
from contextlib import suppress

LONGEST_TERM = 200  # characters
PROMPT_TERM_WORDS = 3
SEPARATORS = ",;\t，、"  # noqa: RUF001
DECLARED_SEPARATOR = re.compile(r'"?sep=([,;\t|])"?[,;\t]*', re.IGNORECASE)  # the first line of a CSV file for Excel


def cell_pattern(separators: str) -> re.Pattern[str]:
    """The csv module takes only one separator, and lets a stray quote swallow the rest of the file."""
    ends = re.escape(separators) + r"\n"
    blank = rf"[^\S{ends}]"
    list_mark = rf"^{blank}*(?:[-*•]|\d+[.)]){blank}+"
    quoted = rf'{blank}*"([^"]*(?:""[^"]*)*)"{blank}*(?![^{ends}])'
    return re.compile(rf"(?:{list_mark})?(?:{quoted}|([^{ends}]+))", re.MULTILINE)


def separators_of(lines: list[str]) -> str:
    """In a table of tabs or semicolons, a spreadsheet puts no quotes around a cell that has a comma."""
    for separator in "\t;":
        with suppress(csv.Error):  # a field of over 128 kB, which is no table's
            widths = [len(row) for row in csv.reader(lines, delimiter=separator) if row]
            if len(widths) > 1 and min(widths) == max(widths) > 1:
                return separator
    return SEPARATORS


def parse_terms(text: str) -> list[str]:
    """Terms separated by lines, commas, semicolons or tabs. Quotes keep a term whole; `#` starts a comment line."""
    lines = [line for line in text.splitlines() if not line.lstrip().startswith(("#", "```"))]
    declared = DECLARED_SEPARATOR.fullmatch(lines[0]) if lines else None
    text, separators = "\n".join(lines[bool(declared) :]), declared[1] if declared else separators_of(lines)
    cells = (quoted.replace('""', '"') or plain for quoted, plain in cell_pattern(separators).findall(text))
    return [term for cell in cells if (term := " ".join(cell.split()).strip(" “”\u200b\ufeff\x1a"))]


def terms_in(prompt: str) -> list[str]:
    """Apps put their users' word lists in prompts. A sentence gives no terms."""
    lines = (line.rpartition(": ")[2].strip() for line in re.split(r"\n|(?<=[.?!])\s", prompt))
    lists = ([part.strip().removeprefix("and ") for part in re.split("[,;、，]", line.rstrip(".?!"))] for line in lines)  # noqa: RUF001
    return [
        term
        for parts in lists
        if all(len(part.split()) <= PROMPT_TERM_WORDS and len(part) <= LONGEST_TERM for part in parts)
        for term in parts
    ]
