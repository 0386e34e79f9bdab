"""A request's form fields or query parameters, as typed values."""

import math
import re
from collections.abc import Collection
from typing import Any, BinaryIO

from starlette.datastructures import ImmutableMultiDict, UploadFile

from .refusals import Refusal

LONGEST_FIELD = 1 << 16  # bytes
YES, NO = ("true", "1", "yes", "y", "on"), ("false", "0", "no", "n", "off")


def invalid(name: str, value: str, wanted: str) -> Refusal:
    return Refusal(400, f"{name} cannot be {value!r:.60}; give {wanted}", "invalid_value", name)


class Fields:
    """An empty field counts as absent."""

    def __init__(self, values: ImmutableMultiDict[str, Any]) -> None:
        self.values = values

    def file(self) -> BinaryIO:
        if not isinstance(upload := self.values.get("file"), UploadFile):
            advice = "send multipart/form-data, as curl -F file=@talk.mp3 does"
            raise Refusal(400, f"no 'file' field in the request; {advice}", "missing_required_parameter", "file")
        return upload.file

    def texts(self, name: str) -> list[str]:
        found = []
        for value in self.values.getlist(name) + self.values.getlist(f"{name}[]"):
            if isinstance(value, UploadFile):  # some clients give every part a file name
                value.file.seek(0)
                value = value.file.read(LONGEST_FIELD).decode(errors="replace")
            found.append(value.strip())
        return list(filter(None, found))

    def text(self, name: str) -> str | None:
        return next(reversed(self.texts(name)), None)

    def choices(self, name: str, allowed: Collection[str]) -> list[str]:
        for value in (values := self.texts(name)):
            if value not in allowed:
                raise invalid(name, value, f"one of {', '.join(allowed)}")
        return values

    def choice(self, name: str, allowed: Collection[str], default: str) -> str:
        return [default, *self.choices(name, allowed)][-1]

    def flag(self, name: str, default: bool = False) -> bool:
        if (value := self.text(name)) and value.lower() not in YES + NO:
            raise invalid(name, value, "true or false")
        return value.lower() in YES if value else default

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
