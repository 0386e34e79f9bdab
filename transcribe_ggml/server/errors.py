"""Errors as clients get them."""

import errno
import logging
import re
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from ..errors import AudioError, LanguageError, ModelError, ParameterError, VocabularyError
from .scheduler import Cancelled

CLIENT_LEFT = 499  # as nginx logs it
RETRY_SECONDS = 2
ABSOLUTE_PATH = re.compile(r"""(?:^|[\s'"(=])(?:~?/|[A-Za-z]:[\\/]|\\\\)\S""")
SEE_LOG = "the server's log has the cause"

logger = logging.getLogger("transcribe_ggml")


class ApiError(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param
        self.headers = {
            401: {"WWW-Authenticate": "Bearer"},
            503: {"Retry-After": str(RETRY_SECONDS)},
        }.get(status, {})

    def event(self) -> dict[str, Any]:
        return {"type": "error", "error": self.description()}

    def description(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"message": str(self), "type": kind, "param": self.param, "code": self.code}

    def response(self, plain: bool = False) -> JSONResponse:
        """In OpenAI's shape, or in whisper-server's plain one."""
        return JSONResponse({"error": str(self) if plain else self.description()}, self.status, self.headers)


def api_error(error: Exception) -> ApiError:
    """What a client may know of `error`. The library's messages name files, and those go to the log alone."""
    match error:
        case ApiError():
            return error
        case HTTPException():
            failure = ApiError(error.status_code, error.detail)
            failure.headers.update(error.headers or {})
            return failure
        case AudioError() | ModelError() | VocabularyError() if ABSOLUTE_PATH.search(str(error)):
            logger.error("%s", error)
            return ApiError(500, f"the server cannot use one of its files; {SEE_LOG}")
        case LanguageError():
            return ApiError(400, str(error), "unsupported_language", "file")
        case AudioError():
            return ApiError(400, str(error), "invalid_audio", "file")
        case ModelError() | VocabularyError() | ParameterError():
            return ApiError(400, str(error), "invalid_value")
        case Cancelled() | ClientDisconnect():
            return ApiError(CLIENT_LEFT, "the client has left")
        case MemoryError() | OSError(errno=errno.ENOSPC | errno.EMFILE):
            return ApiError(503, "the server is out of memory, disk space or open files; try again later", "overloaded")
    logging.getLogger("uvicorn.error").error("A request failed", exc_info=error)
    return ApiError(500, "the server failed; its log has the cause")
