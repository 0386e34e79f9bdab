"""A request's form fields or query parameters, as typed values."""

import math
import re
from collections.abc import Collection, Iterator
from typing import Any, BinaryIO, cast

from starlette.datastructures import FormData, ImmutableMultiDict, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from ..formats import parse_vocabulary
from ..options import BOOLEANS
from .errors import ApiError
from .settings import MEGABYTE

LONGEST_FIELD = 1 << 16  # characters, of any but the vocabulary
MOST_TEXT = 4 * MEGABYTE  # in all of a form's fields
MOST_FILES = 32


def invalid(name: str, value: str, wanted: str) -> ApiError:
    return ApiError(400, f"{name} cannot be {value!r:.60}; give {wanted}", "invalid_value", name)


class BoundedParser(MultiPartParser):
    """Starlette bounds each field, but not their sum, which is what takes memory."""

    text_bytes = 0

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        if (name := self._current_part.field_name) != "file" or not self._current_part.file:
            self.text_bytes += end - start
        if self.text_bytes > MOST_TEXT:
            advice = f"shorten {name!r:.60}, and send audio as the file named 'file'"
            raise ApiError(413, f"the form has over {MOST_TEXT // MEGABYTE} MB of text; {advice}", "field_too_large")
        super().on_part_data(data, start, end)


async def read_form(request: Request) -> FormData:
    """The caller closes it."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await request.form(max_part_size=LONGEST_FIELD)
    parser = BoundedParser(request.headers, request.stream(), max_files=MOST_FILES, max_part_size=MOST_TEXT)
    try:
        return await parser.parse()
    except MultiPartException as error:
        raise ApiError(400, error.message) from None


class Fields:
    """An empty field counts as absent."""

    def __init__(self, values: ImmutableMultiDict[str, Any]) -> None:
        self.values = values

    def file(self) -> BinaryIO:
        if not isinstance(upload := self.values.get("file"), UploadFile):
            advice = "send multipart/form-data, as curl -F file=@talk.mp3 does"
            raise ApiError(400, f"no 'file' field in the request; {advice}", "missing_required_parameter", "file")
        return upload.file

    def _contents(self, name: str) -> Iterator[str]:
        for value in self.values.getlist(name) + self.values.getlist(f"{name}[]"):
            if isinstance(value, UploadFile):  # some clients give every part a file name
                value.file.seek(0)
                try:
                    value = value.file.read().decode()
                except UnicodeDecodeError:
                    raise invalid(name, value.filename or "", "text in the UTF-8 encoding") from None
            yield value.removeprefix("\ufeff")

    def vocabulary(self) -> list[str]:
        return [term for text in self._contents("vocabulary") for term in parse_vocabulary(text, "the vocabulary")]

    def texts(self, name: str) -> list[str]:
        found = [text.strip() for text in self._contents(name)]
        if len(longest := max(found, key=len, default="")) > LONGEST_FIELD:
            raise invalid(name, longest, f"up to {LONGEST_FIELD} characters")
        return list(filter(None, found))

    def text(self, name: str) -> str | None:
        return next(reversed(self.texts(name)), None)

    def choices[Choice: str](self, name: str, allowed: Collection[Choice]) -> list[Choice]:
        for value in (values := self.texts(name)):
            if value not in allowed:
                raise invalid(name, value, f"one of {', '.join(allowed)}")
        return cast(list[Choice], values)

    def choice(self, name: str, allowed: Collection[str], default: str) -> str:
        return [default, *self.choices(name, allowed)][-1]

    def flag(self, name: str, default: bool = False) -> bool:
        if (value := self.text(name)) and value.lower() not in BOOLEANS:
            raise invalid(name, value, "true or false")
        return BOOLEANS[value.lower()] if value else default

    def index(self, name: str) -> int | None:
        if (value := self.text(name)) and not re.fullmatch("[0-9]{1,9}", value):
            raise invalid(name, value, "a whole number, counted from 0")
        return int(value) if value else None

    def number(self, name: str, default: float) -> float:
        if not (value := self.text(name)):
            return default
        try:
            if math.isfinite(number := float(value)):
                return number
        except ValueError:
            pass
        raise invalid(name, value, "a number")
