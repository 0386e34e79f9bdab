"""Fast local speech-to-text: `load().transcribe("talk.mp3").text`."""

from . import formats
from .checkpoints.resolve import convert
from .decoding.search import Decoding
from .errors import (
    AudioError,
    BatchError,
    DeviceError,
    FormatError,
    GraphError,
    ModelError,
    TranscribeError,
    VocabularyError,
)
from .experiments.compare import Comparison, compare
from .ggml import Device, Forms, devices
from .model import Model, load
from .pipeline.stream import Stream
from .transcript import Interrupted, Progress, Segment, Token, Transcript, Update, Word

__all__ = [
    "AudioError", "BatchError", "Comparison", "Decoding", "Device", "DeviceError", "FormatError", "Forms", "GraphError",
    "Interrupted", "Model", "ModelError", "Progress", "Segment", "Stream", "Token", "TranscribeError", "Transcript",
    "Update", "VocabularyError", "Word", "compare", "convert", "devices", "formats", "load",
]  # fmt: skip
