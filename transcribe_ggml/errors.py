"""What can go wrong. Each message is one line that names the cause and the way out."""

from collections.abc import Sequence

from .transcript import Transcript


class TranscribeError(Exception):
    """Base of the errors that this package raises."""


class AudioError(TranscribeError):
    """A recording cannot be read."""


class LanguageError(AudioError):
    """Nearly all of a recording is in a language that the model lacks. `transcript` has what was decoded."""

    def __init__(self, message: str, transcript: Transcript | None = None) -> None:
        super().__init__(message)
        self.transcript = transcript


class BatchError(AudioError):
    """Some of a batch's recordings failed. `results` has each source's transcript, or else its error."""

    def __init__(self, message: str, results: Sequence[object] = ()) -> None:
        super().__init__(message)
        self.results = list(results)


class ModelError(TranscribeError):
    """A model cannot be found, fetched, converted or used as asked."""


class DeviceError(TranscribeError):
    """A device is absent or cannot run a graph."""


class GraphError(TranscribeError, ValueError):
    """Tensors' shapes or types do not fit an operation."""


class VocabularyError(TranscribeError):
    """A list of terms cannot be used."""


class FormatError(TranscribeError):
    """A transcript cannot be read or written."""


class ParameterError(TranscribeError, ValueError):
    """A flag or field of another program's interface is malformed, or asks for what is not implemented."""
