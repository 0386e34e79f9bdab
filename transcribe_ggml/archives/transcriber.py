"""A callable for Ray Data's `map_batches`."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from ..arrays import Array
from ..audio import SAMPLE_RATE
from ..audio.recording import Recording
from ..checkpoints.quantize import QuantName
from ..checkpoints.resolve import DEFAULT_MODEL, ModelName
from ..errors import AudioError
from ..formats import to_json
from ..ggml import Forms, Kernels
from ..model import load_model
from ..options import Keywords, LoadOptions, TranscribeOptions
from ..transcript import Progress, Transcript
from .job import attributed

COLUMNS = ("bytes", "amplitude", "audio", "path")  # the first two are those of Ray's own readers


def reserved() -> Mapping[str, float] | None:
    """What Ray has set aside for this process, if it is one of its workers."""
    ray = sys.modules.get("ray")
    if not (ray and ray.is_initialized() and ray.get_runtime_context().get_task_id()):
        return None
    return dict(ray.get_runtime_context().get_assigned_resources())


class Transcriber:
    """Keeps one model, by default on the CPUs or the GPU that Ray gave its actor.

    It takes the keywords of `load` and of `Model.transcribe`. `column` holds paths, files' bytes, or samples.
    """

    def __init__(
        self,
        model: ModelName = DEFAULT_MODEL,
        *,
        column: str | None = None,
        device: str = "auto",
        quant: QuantName | None = None,
        threads: int | None = None,
        kernels: Kernels = "tuned",
        forms: Forms | None = None,
        sample_rate: int = SAMPLE_RATE,
        progress: Callable[[Progress], None] | None = None,
        **options: Unpack[Keywords],
    ) -> None:
        self.options = TranscribeOptions.from_keywords(options)
        if (resources := reserved()) is not None:
            threads = threads or max(1, int(resources.get("CPU", 1)))
            device = "cpu" if device == "auto" and not resources.get("GPU") else device
        self.model = load_model(LoadOptions(model, device, quant, threads, kernels, forms))
        self.column, self.sample_rate, self.progress = column, sample_rate, progress

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Any]:
        """The batch without its audio, and with each row's text, language, duration, JSON transcript and error."""
        column = self.column or next((name for name in COLUMNS if name in batch), "")
        if column not in batch:
            raise AudioError(f"none of the columns {', '.join(batch)} is the audio; name it with column=")
        results = self.results(list(self.recordings(batch, column)))
        transcripts = [x if isinstance(x, Transcript) else Transcript("", None, 0.0, ()) for x in results]
        has_paths = all(isinstance(source, str) for source in batch[column])
        return {
            **{name: values for name, values in batch.items() if name != column or has_paths},
            "text": [x.text for x in transcripts],
            "language": [x.language or "" for x in transcripts],
            "duration": np.array([x.duration for x in transcripts]),
            "transcript": [to_json(x) if isinstance(x, Transcript) else "" for x in results],
            "error": ["" if isinstance(x, Transcript) else str(x).encode(errors="replace").decode() for x in results],
        }

    def results(self, recordings: Sequence[Recording]) -> list[Transcript | AudioError]:
        outcomes = self.model._run(recordings, self.options, self.progress)
        return [attributed(outcome, recording.name) for recording, outcome in zip(recordings, outcomes, strict=True)]

    def recordings(self, batch: Mapping[str, Array], column: str) -> Iterator[Recording]:
        for row, source in enumerate(batch[column]):
            recording = Recording(source, batch["sample_rate"][row] if "sample_rate" in batch else self.sample_rate)
            if "path" in batch:
                recording.name = str(batch["path"][row])
            yield recording
