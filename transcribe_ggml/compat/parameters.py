"""whisper.cpp's parameters, under the names of whisper-server's fields, which are whisper-cli's long flags."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from ..decoding.search import Decoding
from ..errors import ModelError, ParameterError
from ..options import BOOLEANS
from ..text.languages import language_code

LARGEST_INTEGER = 2**31 - 1
SYNONYMS = {"suppress_non_speech": "suppress_nst"}

# These would change the result, so they pass only when off. Each has what to do instead.
UNIMPLEMENTED = {
    "tinydiarize": "--diarize tells the channels of a stereo recording apart",
    "grammar": "--prompt favours words, and --suppress-regex rules them out",
    "print_special": "--output-json-full lists the tokens of the text",
    "output_words": "--output-json-full has each token's times",
}


@dataclass(frozen=True)
class Parameters:
    """Those that have an effect here, with whisper-cli's defaults."""

    offset_t: int = 0  # milliseconds
    duration: int = 0  # milliseconds; 0 is to the end
    language: str | None = None  # a code or "auto"; unset, it is English for Whisper and "auto" for other models
    detect_language: bool = False  # and transcribe nothing
    translate: bool = False
    prompt: str = ""

    beam_size: int = 5
    best_of: int = 5
    temperature: float = 0.0
    temperature_inc: float = 0.2
    no_fallback: bool = False
    entropy_thold: float = 2.4
    logprob_thold: float = -1.0
    no_speech_thold: float = 0.6
    suppress_nst: bool = False
    suppress_regex: str = ""

    max_len: int = 0  # of a segment, in characters
    max_tokens: int = 0
    split_on_word: bool = False
    diarize: bool = False
    no_timestamps: bool = False
    offset_n: int = 0  # added to the numbers of subtitles
    dtw: str = ""  # any preset's name fills in `t_dtw`

    def updated(self, values: Mapping[str, Any]) -> Parameters:
        """`values` may be text, as flags and forms give them. Names that are not fields are passed over."""
        changes = {}
        kinds = {field.name: str if field.default is None else type(field.default) for field in fields(self)}
        for given, value in values.items():
            name = SYNONYMS.get(given, given)
            if name in UNIMPLEMENTED and value and BOOLEANS.get(str(value).lower(), True):
                raise ParameterError(f"--{name.replace('_', '-')} is not implemented; {UNIMPLEMENTED[name]}")
            if name in kinds:
                changes[name] = converted(given, value, kinds[name])
        if "language" in changes:
            changes["language"] = language_code(changes["language"])
        updated = replace(self, **changes)
        try:
            updated.decoding()
        except ModelError as error:
            raise ParameterError(str(error)) from None
        return updated

    def decoding(self) -> Decoding:
        return Decoding(
            beam_size=max(1, self.beam_size),
            best_of=max(1, self.best_of),
            temperature=self.temperature,
            temperature_step=0 if self.no_fallback else max(0, self.temperature_inc),
            least_log_probability=self.logprob_thold,
            least_entropy=self.entropy_thold,
            no_speech_probability=self.no_speech_thold,
            suppress_non_speech=self.suppress_nst,
            suppress=self.suppress_regex or None,
        )


SERVER_DEFAULTS = Parameters(beam_size=1, best_of=2)  # where whisper-server's differ


def converted(name: str, value: Any, kind: type) -> Any:
    if kind is str:
        return str(value or "")
    try:
        if kind is bool:
            return BOOLEANS[value.strip().lower() or "no"] if isinstance(value, str) else bool(value)
        number = float(value)
        if math.isnan(number) or (kind is int and abs(number) > LARGEST_INTEGER):
            raise ValueError(number)
        return kind(number)
    except KeyError, ValueError, TypeError, OverflowError:
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise ParameterError(f"{name} cannot be {value!r:.40}; give {wanted}") from None
