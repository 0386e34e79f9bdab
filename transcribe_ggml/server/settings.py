"""What is decided when the server starts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MEGABYTE = 1 << 20
IDLE_SECONDS = 120  # after which a client that neither sends nor reads has left
BUSY_IDLE_SECONDS = 5  # the same, while another needs its place
LARGEST_MESSAGE = 4 * MEGABYTE  # on a WebSocket


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8080
    api_key: str | None = None
    no_api_key: bool = False  # lets other machines in without one
    allow_origin: Sequence[str] = ()
    allow_host: Sequence[str] = ()
    models: Sequence[str] = ()  # names, files and folders, beside the first model
    max_upload: float = 2048  # megabytes
    max_duration: float = 12 * 3600  # seconds
    max_requests: int = 64

    # As whisper-server has them.
    request_path: str = ""
    public: Path | None = None
    routes: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # its API, whose errors are plain text
