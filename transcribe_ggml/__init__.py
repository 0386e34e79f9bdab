"""Fast local speech-to-text: `load().transcribe("talk.mp3").text`."""

from typing import TYPE_CHECKING

from . import formats
from .checkpoints.resolve import convert
from .decoding.search import Decoding
from .errors import (
    AudioError,
    BatchError,
    DeviceError,
    FormatError,
    GraphError,
    LanguageError,
    ModelError,
    TranscribeError,
    VocabularyError,
)
from .ggml import Device, Forms, devices
from .model import Model, load
from .options import TranscribeOptions
from .pipeline.stream import Stream
from .transcript import Interrupted, Progress, Segment, Token, Transcript, Update, Word

if TYPE_CHECKING:
    from .experiments.compare import Comparison, compare
else:

    def __getattr__(name: str) -> object:
        """Experiments are imported on first use, so that a transcription starts sooner."""
        if name not in ("Comparison", "compare"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .experiments import compare

        return getattr(compare, name)


__all__ = [
    "AudioError", "BatchError", "Comparison", "Decoding", "Device", "DeviceError", "FormatError", "Forms", "GraphError",
    "Interrupted", "LanguageError", "Model", "ModelError", "Progress", "Segment", "Stream", "Token", "TranscribeError",
    "TranscribeOptions", "Transcript", "Update", "VocabularyError", "Word", "compare", "convert", "devices", "formats",
    "load",
]  # fmt: skip
