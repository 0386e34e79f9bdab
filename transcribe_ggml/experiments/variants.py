"""One way of running a model: how it is named, and what is measured of it."""

import io
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, cast

from ..audio.recording import Source
from ..checkpoints.quantize import QUANTS
from ..errors import AudioError, ModelError
from ..ggml import KERNELS, Forms
from ..ggml.hardware.device import GPU_KINDS
from ..model import Model, load_model
from ..options import LoadOptions
from ..transcript import Transcript
from .timing import Spread, spreads, time_stages

Settings = str | os.PathLike[str] | Mapping[str, Any]
LOAD_SETTINGS = ("model", "device", "quant", "kernels", "threads")


def setting_for(word: str) -> str:
    if word.lower() in QUANTS:
        return "quant"
    if word.partition(":")[0] in ("auto", "cpu", *GPU_KINDS):
        return "device"
    return "kernels" if word in KERNELS else "model"


def parse_settings(variant: Settings) -> dict[str, Any]:
    """Takes a mapping, a model's path, or text such as "whisper-base,f16,attention=flash"."""
    if isinstance(variant, Mapping):
        pairs = list(variant.items())
    elif isinstance(variant, os.PathLike) or (os.path.exists(variant) and setting_for(variant) == "model"):  # noqa: PTH110
        pairs = [("model", variant)]
    else:
        parts = (re.fullmatch(r"(?s)\s*(?:([\w-]+)\s*=\s*)?(.*?)\s*", part) for part in variant.split(","))
        pairs = [(part[1] or setting_for(part[2]), part[2]) for part in parts if part and any(part.groups())]
    settings: dict[str, Any] = {}
    for written, value in pairs:
        name = written.lower().replace("-", "_")
        if name not in (known := (*LOAD_SETTINGS, *Forms.choices())):
            raise ModelError(f"there is no setting {written!r}; choose from {', '.join(known)}")
        if name in settings:
            raise ModelError(f"{name} is given as both {settings[name]!r} and {value!r}; keep one")
        if value == "" or (name == "threads" and value is not None and not str(value).isdecimal()):
            raise ModelError(f"{name} cannot be {value!r}; give {'a number' if name == 'threads' else 'it a value'}")
        if value is not None:
            settings[name] = int(value) if name == "threads" else str(value)
    return settings


def load_options_of(variant: Settings, shared: LoadOptions) -> LoadOptions:
    """`shared` holds wherever the variant says nothing."""
    settings = parse_settings(variant)
    forms = Forms(**{name: settings.pop(name) for name in Forms.choices() if name in settings})
    return replace(shared, forms=forms, **settings)


def repeatable(source: Source) -> Source:
    """A file object or a pipe can be read only once, so its bytes are kept."""
    if isinstance(source, str | os.PathLike) and os.path.exists(source) and not os.path.isfile(source):  # noqa: PTH110, PTH113
        try:
            with open(source, "rb") as pipe:  # noqa: PTH123
                return pipe.read()
        except OSError as error:
            raise AudioError(f"cannot read {source}: {error.strerror}; check the path") from error
    return cast(bytes, source.read()) if hasattr(source, "read") and not isinstance(source, io.TextIOBase) else source


@dataclass(frozen=True)
class Variant:
    settings: dict[str, Any]  # as they took effect
    hardware: str
    text: str
    load: float  # seconds, with any download and conversion
    first_run: float  # seconds, with the tracing of each graph
    seconds: dict[str, Spread]  # by stage, over the later runs
    fallbacks: list[str]  # the operations that the device lacked, and that ran on the CPU


class Runner:
    def __init__(self, load_options: LoadOptions, transcribe: Callable[[Model], Transcript]) -> None:
        self.load_options, self.transcribe = load_options, transcribe
        began = perf_counter()
        self.model = load_model(load_options)
        self.load = perf_counter() - began
        self.runs: list[dict[str, float]] = []

    def warm_up(self) -> None:
        began = perf_counter()
        self.transcript = self.transcribe(self.model)
        self.first_run = perf_counter() - began

    def time(self) -> None:
        self.runs.append(time_stages(self.model, self.transcribe))

    def variant(self) -> Variant:
        backend, file_type = self.model._family.backend, self.model.metadata.get("general.file_type")
        forms = backend.forms if backend.kernels == "stock" else backend.overrides
        settings = {
            "model": self.load_options.model,
            "device": backend.device.name,
            "quant": next((name for name, quant in QUANTS.items() if quant.file_type == file_type), "mixed"),
            "kernels": backend.kernels,
            "threads": backend.threads,
            **{name: form for name, form in vars(forms).items() if form},
        }
        hardware = " ".join(filter(None, (backend.device.description, backend.device.instruction_set)))
        times = self.load, self.first_run, spreads(self.runs)
        return Variant(settings, hardware, self.transcript.text, *times, sorted(backend.fallbacks))


def check_repeats(repeats: int) -> None:
    if repeats < 1:
        raise ModelError(f"cannot time {repeats} runs; ask for 1 or more")
