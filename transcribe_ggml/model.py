"""Loading a model, and transcribing with it."""

from collections.abc import Iterable

import numpy as np

from .audio import SAMPLE_RATE
from .audio.decode import Source, decode
from .checkpoints.packed import map_packed_weights
from .checkpoints.resolve import DEFAULT_MODEL, ModelName, open_gguf
from .errors import ModelError
from .families import family_for
from .families.base import Family, Options
from .ggml import Backend, Device, GgufFile
from .ggml.backend import DryRun
from .pipeline import run
from .transcript import Transcript


class Model:
    """Made by `load`."""

    def __init__(self, family: Family) -> None:
        self._family = family

    @property
    def device(self) -> Device:
        return self._family.backend.device

    @property
    def languages(self) -> tuple[str, ...]:
        """Empty where the checkpoint does not say."""
        return self._family.languages

    def transcribe(self, source: Source, *, sample_rate: int = SAMPLE_RATE, language: str | None = None) -> Transcript:
        """`source` is a path, bytes, a binary file, or an array of samples at `sample_rate`."""
        return self.transcribe_batch([source], sample_rate=sample_rate, language=language)[0]

    def transcribe_batch(
        self, sources: Iterable[Source], *, sample_rate: int = SAMPLE_RATE, language: str | None = None
    ) -> list[Transcript]:
        """A transcript for each source, in order."""
        if language and self.languages and language not in self.languages:
            raise ModelError(f"this model does not know the language {language!r}; it has {', '.join(self.languages)}")
        if len(self.languages) == 1:
            language = self.languages[0]
        return run.transcribe(self._family, (decode(source, sample_rate) for source in sources), language)


def load(
    model: ModelName = DEFAULT_MODEL,
    *,
    device: str = "auto",
    quant: str | None = None,
    threads: int | None = None,
    kernels: str = "tuned",
) -> Model:
    """`model` is an alias, a Hub repository, a checkpoint folder or a .gguf file. The first load converts it."""
    backend = Backend(device, threads, kernels)
    file = open_gguf(model, quant)
    if not any(x.is_quantized for x in file.tensors.values()):  # whoever asks for floats gets no integer arithmetic
        backend.kernels = "stock"
    dry_run = DryRun()
    family = checked_family(file, dry_run)
    family.backend = backend
    if backend.kernels == "tuned":
        map_packed_weights(file, dry_run.traced, backend.device.instruction_set)
    return Model(family)


def checked_family(file: GgufFile, dry_run: DryRun) -> Family:
    """Goes through the motions of a transcription, so that whatever a file lacks shows now."""
    kind = family_for(file)
    try:
        family = kind(file, dry_run)
        family.recognize([np.zeros(run.TOO_SHORT, np.float32)], Options())
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelError(f"{file.path} is not a whole {kind.architecture} model: {cause}; convert it again") from error
    return family
