"""pywhispercpp's interface: put `transcribe_ggml.compat.` before its name in an import."""

from . import constants, model, utils
from .model import Model, Segment

__all__ = ["Model", "Segment", "constants", "model", "utils"]
