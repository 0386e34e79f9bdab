"""Many recordings at once: whole folders, on this machine or on a Ray cluster."""

from .transcriber import Transcriber

__all__ = ["Transcriber"]
