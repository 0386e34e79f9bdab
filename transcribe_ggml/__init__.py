"""Fast local speech-to-text: `load().transcribe("talk.mp3").text`."""

from .checkpoints.resolve import convert
from .errors import AudioError, DeviceError, GraphError, ModelError, TranscribeError
from .ggml import Device, devices
from .model import Model, load
from .transcript import Segment, Transcript, Word

__all__ = [
    "AudioError",
    "Device",
    "DeviceError",
    "GraphError",
    "Model",
    "ModelError",
    "Segment",
    "TranscribeError",
    "Transcript",
    "Word",
    "convert",
    "devices",
    "load",
]
