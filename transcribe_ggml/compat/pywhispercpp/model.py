"""pywhispercpp's `Model` and `Segment`."""

import math
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...audio.recording import Source
from ...errors import ParameterError
from ...text.languages import LANGUAGE_NAMES
from .. import run
from ..models import is_whisper, open_model, system_info
from ..outputs import span
from ..parameters import Parameters
from ..segments import WhisperSegment
from .constants import DEFAULTS, PARAMS_SCHEMA
from .utils import PathName, resolve_model_path

RENAMED = {"offset_ms": "offset_t", "duration_ms": "duration", "initial_prompt": "prompt"}
# These would change the result, so they pass only at their defaults.
UNIMPLEMENTED = ("print_special", "tdrz_enable", "prompt_tokens", "suppress_blank", "length_penalty")
CONTEXT_KEYS = {
    "use_gpu", "gpu_device", "flash_attn", "dtw_token_timestamps", "dtw_aheads_preset", "dtw_n_top", "dtw_mem_size"
}  # fmt: skip


@dataclass(eq=False, repr=False)
class Segment:
    t0: int  # centiseconds
    t1: int
    text: str
    probability: float = math.nan  # the geometric mean of its tokens', with `extract_probability`

    def __repr__(self) -> str:
        return f"t0={self.t0}, t1={self.t1}, text={self.text}, probability={self.probability}"


class Aborted(Exception):
    pass


class Model:
    """`model` is a name such as "base.en", a .bin file, or anything that `transcribe_ggml.load` takes."""

    def __init__(
        self,
        model: PathName = "tiny",
        models_dir: PathName | None = None,
        params_sampling_strategy: int = 0,
        redirect_whispercpp_logs_to: Any = False,  # there are none
        use_openvino: bool = False,
        openvino_model_path: str | None = None,
        openvino_device: str = "CPU",
        openvino_cache_dir: str | None = None,
        context_params: Mapping[str, Any] | None = None,
        **params: Any,
    ) -> None:
        context = context_params or {}
        if unknown := sorted(context.keys() - CONTEXT_KEYS):
            raise TypeError(f"Unknown context_params keys: {', '.join(unknown)}")
        self.model_path, self.params = resolve_model_path(model, models_dir), params
        self._searches_beams = bool(params_sampling_strategy)
        beams = {"greedy": {"best_of": -1}, "beam_search": {"beam_size": 5, "patience": -1.0}}
        self._chosen: dict[str, Any] = beams if self._searches_beams else {}
        self._choose(params)
        gpu = context.get("gpu_device", 0) if context.get("use_gpu", True) else None
        self._model = open_model(self.model_path, params.get("n_threads"), gpu)
        self._last_text, self._seconds = "", 0.0

    def transcribe(
        self,
        media: Source,
        n_processors: int | None = None,
        new_segment_callback: Callable[[Segment], None] | None = None,
        abort_callback: Callable[[], bool] | None = None,
        extract_probability: bool = False,
        **params: Any,
    ) -> list[Segment]:
        """`params` stay in force for later calls. An abort returns the segments so far."""
        require_file(media)
        parameters, settings = self._choose(params), self.get_params()
        if not settings["no_context"] and is_whisper(self._model):
            parameters = replace(parameters, prompt=(parameters.prompt + self._last_text).strip())
        found: list[WhisperSegment] = []
        reported = -1

        def converted(segment: WhisperSegment) -> Segment:
            probability = math.exp(segment.mean_log_probability) if extract_probability else math.nan
            return Segment(segment.t0, segment.t1, segment.text.strip(), probability)

        def announce(new: Sequence[WhisperSegment]) -> None:
            for segment in new:
                if new_segment_callback:
                    new_segment_callback(converted(segment))
                if settings["print_realtime"]:
                    timed = settings["print_timestamps"]
                    print(f"[{span(segment.t0, segment.t1)}]  {segment.text}\n" if timed else segment.text, end="")

        def progress(percent: int, new: Sequence[WhisperSegment]) -> None:
            nonlocal reported
            if settings["print_progress"] and percent > reported:
                print(f"Progress: {(reported := percent):3}%", file=sys.stderr)
            found.extend(new)
            announce([] if settings["single_segment"] else new)
            if abort_callback and abort_callback():
                raise Aborted

        began = time.perf_counter()
        with suppress(Aborted):
            progress(0, [])
            run.transcribe(self._model, media, parameters, progress)
        self._seconds += time.perf_counter() - began
        self._last_text = "".join(segment.text for segment in found)
        if settings["single_segment"] and found:
            found = [WhisperSegment(tuple(token for segment in found for token in segment.tokens))]
            announce(found)
        return [converted(segment) for segment in found]

    def auto_detect_language(
        self, media: Source, offset_ms: int | None = None, n_threads: int | None = None
    ) -> tuple[tuple[str, np.float32], dict[str, np.float32]]:
        """The likeliest language with its probability, and the probabilities of all."""
        require_file(media)
        offset = self.get_params()["offset_ms"] if offset_ms is None else offset_ms
        result = run.transcribe(self._model, media, Parameters(offset_t=offset, detect_language=True))
        chances = {code: np.float32(result.language_probabilities.get(code, 0)) for code in LANGUAGE_NAMES}
        return (result.language, chances[result.language]), chances

    def get_params(self) -> dict[str, Any]:
        return deepcopy(DEFAULTS | self._chosen)

    def print_timings(self) -> None:
        print(f"whisper_print_timings:    total time = {1000 * self._seconds:8.2f} ms", file=sys.stderr)

    @staticmethod
    def get_params_schema() -> dict[str, dict[str, Any]]:
        return PARAMS_SCHEMA

    @staticmethod
    def available_languages() -> list[str]:
        return list(LANGUAGE_NAMES)

    @staticmethod
    def lang_max_id() -> int:
        return len(LANGUAGE_NAMES) - 1

    @staticmethod
    def system_info() -> str:
        return system_info()

    def _choose(self, params: Mapping[str, Any]) -> Parameters:
        """Keeps `params`, unless one is refused, and translates all that are in force."""
        chosen = dict(self._chosen)
        for given, value in params.items():
            if (name := given.replace("suppress_non_speech_tokens", "suppress_nst")) not in DEFAULTS:
                raise AttributeError(f"there is no parameter {name!r}; see Model.get_params_schema()")
            if name in UNIMPLEMENTED and (value or None) != (DEFAULTS[name] or None):
                raise ParameterError(f"{name} is not implemented; leave it at {DEFAULTS[name]!r}")
            chosen[name] = value
        settings = DEFAULTS | chosen
        parameters = Parameters().updated(
            {RENAMED.get(name, name): value for name, value in chosen.items()}
            | {
                "beam_size": settings["beam_search"].get("beam_size", 5) if self._searches_beams else 1,
                "best_of": settings["greedy"].get("best_of", 5),
                "max_len": settings["max_len"] if settings["token_timestamps"] else 0,  # as in whisper.cpp
            }
        )
        self._chosen = chosen
        return parameters


def require_file(media: Source) -> None:
    if isinstance(media, str | os.PathLike) and not os.path.exists(media):  # noqa: PTH110
        raise FileNotFoundError(media)
