"""From parsed JSON to dataclasses, by their annotations, with errors that say where a value is wrong."""

import json
import re
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from functools import cache, partial
from types import UnionType
from typing import Any, cast, get_args, get_origin, get_type_hints

SURROGATE = re.compile("[\ud800-\udfff]")
JSON_KINDS = {
    str: "text",
    float: "a number",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


class FieldError(ValueError):
    """A value in JSON is not what its field holds. `place` grows outwards, as in `.segments[3].start`."""

    place = ""


def typed(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise FieldError(f"is {json.dumps(value, ensure_ascii=False):.40}, not {JSON_KINDS[kinds[0]]}")
    return value


def within(place: str | int, read: Callable[[Any], Any], parent: Any) -> Any:
    """Reads the part of `parent` that has this key or index."""
    try:
        return read(parent[place])
    except FieldError as error:
        error.place = (f"[{place}]" if isinstance(place, int) else f".{place}") + error.place
        raise
    except KeyError:
        raise FieldError(f"lacks {place!r}") from None


def number_of(value: Any, least: float = -1e12) -> float:
    if not least <= typed(value, float, int) < 1e12:
        raise FieldError(f"is {value!s:.40}, which is out of range")
    return float(value)


def integer_of(value: Any) -> int:
    """Some programs save every number with a point."""
    return int(value) if type(value) is float and value.is_integer() else cast(int, typed(value, int))


def text_of(value: Any) -> str:
    if SURROGATE.search(typed(value, str)):
        raise FieldError("has half of a character")
    return cast(str, value)


@cache
def reader(kind: Any, name: str = "") -> Callable[[Any], Any]:
    """Checks JSON's value for the field `name`, and gives it the field's type. An absent field keeps its default."""
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        stored = [(x.name, reader(hints[x.name], x.name), x.default is MISSING) for x in fields(kind) if x.compare]

        def record(saved: Any) -> Any:
            typed(saved, dict)
            return kind(**{key: within(key, read, saved) for key, read, needed in stored if needed or key in saved})

        return record
    is_named_tuple = hasattr(kind, "_make")
    arguments = tuple(get_type_hints(kind).values()) if is_named_tuple else get_args(kind)
    parts = [reader(part, name) for part in arguments if part not in (..., type(None))]
    if get_origin(kind) is UnionType:  # with None
        return lambda value: None if value is None else parts[0](value)
    if ... in arguments:
        return lambda values: tuple(within(i, parts[0], values) for i in range(len(typed(values, list))))
    if parts:

        def row(values: Any) -> Any:
            if len(typed(values, list)) != len(parts):
                raise FieldError(f"has {len(values)} values, not {len(parts)}")
            return (kind._make if is_named_tuple else tuple)(within(i, read, values) for i, read in enumerate(parts))

        return row
    if kind is float:
        return number_of if name == "confidence" else partial(number_of, least=0)
    return {str: text_of, int: integer_of}.get(kind) or (lambda value: typed(value, kind))
