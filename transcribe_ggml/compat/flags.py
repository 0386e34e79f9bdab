"""The flags that whisper-cli and whisper-server share.

click and argparse would both read an unknown `-foo` as `-f oo`, so the few lines of parsing are our own.
"""

import codecs
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import ParameterError
from ..model import Model
from .models import DEFAULT_FILE, open_model
from .parameters import Parameters, converted

NO_EFFECT, REFUSED = "accepted, with no effect", "not implemented"
PLACEHOLDERS = {bool: "", int: "N", float: "N", str: "TEXT", list: "TEXT"}


class Flag(NamedTuple):
    spellings: str  # the last one names its value: --max-len gives "max_len"
    kind: type  # bool takes no value, and list collects one each time that it is given
    help: str

    @property
    def name(self) -> str:
        return self.spellings.split()[-1].lstrip("-").replace("-", "_")


SHARED_FLAGS = (
    Flag("-h --help", bool, "show this help and exit"),
    Flag("--version", bool, "show the version and exit"),
    Flag("-m --model", str, f"a .bin or .gguf file, an alias or a Hub repository [{DEFAULT_FILE}, or else base.en]"),
    Flag("-t --threads", int, "threads to compute on [the usable cores]"),
    Flag("-ng --no-gpu", bool, "run on the CPU"),
    Flag("-dev --device", int, "which GPU to run on"),
    Flag("-ot --offset-t", int, "milliseconds to skip"),
    Flag("-d --duration", int, "milliseconds to transcribe"),
    Flag("-l --language", str, "the spoken language, or auto [en for Whisper, auto for other models]"),
    Flag("-dl --detect-language", bool, "only detect the language"),
    Flag("-tr --translate", bool, "translate into English"),
    Flag("--prompt", str, "text that sets the style and the spelling of names"),
    Flag("-bs --beam-size", int, "beams to search"),
    Flag("-bo --best-of", int, "samples to choose from, above temperature 0"),
    Flag("-tp --temperature", float, "the first temperature"),
    Flag("-tpi --temperature-inc", float, "its rise at each fallback"),
    Flag("-nf --no-fallback", bool, "never try a higher temperature"),
    Flag("-et --entropy-thold", float, "fall back below this entropy"),
    Flag("-lpt --logprob-thold", float, "fall back below this mean log probability"),
    Flag("-nth --no-speech-thold", float, "the probability above which unsure text is taken for silence"),
    Flag("-sns --suppress-nst", bool, "suppress the tokens of sounds that are not speech"),
    Flag("--suppress-regex", str, "suppress the tokens that match"),
    Flag("-ml --max-len", int, "the most characters in a segment"),
    Flag("-sow --split-on-word", bool, "break segments between words, not tokens"),
    Flag("-di --diarize", bool, "name the louder channel of a stereo recording"),
    Flag("-on --offset-n", int, "added to the numbers of subtitles"),
    Flag("-dtw --dtw", str, "fill in t_dtw; any preset's name will do"),
    Flag("-nt --no-timestamps", bool, "print no times"),
    Flag("-pp --print-progress", bool, "print progress"),
    Flag("-pc --print-colors", bool, "colour tokens by their probability"),
    Flag("-p --processors", int, NO_EFFECT),
    Flag("-mc --max-context", int, NO_EFFECT),
    Flag("-ac --audio-ctx", int, NO_EFFECT),
    Flag("-wt --word-thold", float, NO_EFFECT),
    Flag("--carry-initial-prompt", bool, NO_EFFECT),
    Flag("-debug --debug-mode", bool, NO_EFFECT),
    Flag("-oved --ov-e-device", str, NO_EFFECT),
    Flag("-fa --flash-attn", bool, NO_EFFECT),
    Flag("-nfa --no-flash-attn", bool, NO_EFFECT),
    Flag("-fp --font-path", str, NO_EFFECT),
    Flag("--vad", bool, NO_EFFECT),
    Flag("-vm --vad-model", str, NO_EFFECT),
    Flag("-vt --vad-threshold", float, NO_EFFECT),
    Flag("-vspd --vad-min-speech-duration-ms", int, NO_EFFECT),
    Flag("-vsd --vad-min-silence-duration-ms", int, NO_EFFECT),
    Flag("-vmsd --vad-max-speech-duration-s", float, NO_EFFECT),
    Flag("-vp --vad-speech-pad-ms", int, NO_EFFECT),
    Flag("-vo --vad-samples-overlap", float, NO_EFFECT),
    Flag("-tdrz --tinydiarize", bool, REFUSED),
    Flag("-ps --print-special", bool, REFUSED),
)


def parse(arguments: Sequence[str], flags: Sequence[Flag]) -> dict[str, Any]:
    """The value of each flag given, by its name. Bare arguments join "file". A lone `@FILE` has one on each line."""
    if len(arguments) == 1 and arguments[0].startswith("@"):
        try:
            lines = Path(arguments[0][1:]).read_bytes().removeprefix(codecs.BOM_UTF8).splitlines()
        except (OSError, ValueError) as error:
            raise ParameterError(f"cannot read the response file: {error}") from error
        if any(b"\0" in line for line in lines):
            raise ParameterError(f"the response file {arguments[0][1:]} is not UTF-8 text; save it with that encoding")
        arguments = [os.fsdecode(line.strip()) for line in lines]
    by_spelling = {spelling: flag for flag in flags for spelling in flag.spellings.split()}
    values: dict[str, Any] = {}
    remaining = iter(arguments)
    for argument in filter(None, remaining):
        if argument == "-" or not argument.startswith("-"):
            values.setdefault("file", []).append(argument)
        elif not (flag := by_spelling.get(argument)):
            raise ParameterError(f"unknown argument: {argument}; see --help")
        elif flag.kind is bool:
            values[flag.name] = True
        elif (value := next(remaining, None)) is None:
            raise ParameterError(f"argument {argument} requires a value")
        elif flag.kind is list:
            values.setdefault(flag.name, []).append(value)
        else:
            values[flag.name] = converted(argument, value, flag.kind)
    return values


def usage(synopsis: str, flags: Sequence[Flag], defaults: Parameters) -> str:
    lines = ["", f"usage: {synopsis}", "", "options:"]
    for flag in sorted(flags, key=lambda flag: (flag.help == REFUSED, flag.help == NO_EFFECT)):
        default = getattr(defaults, flag.name, None) if flag.kind in (int, float) else None
        spellings = f"{', '.join(flag.spellings.split())} {PLACEHOLDERS[flag.kind]}"
        lines.append(f"  {spellings:40} {flag.help}" + f" [{default}]" * (default is not None))
    return "\n".join(lines) + "\n"


def version() -> str:
    from importlib import metadata

    return f"whisper.cpp version: 1.9.3 (transcribe-ggml {metadata.version('transcribe-ggml')})"


def model_of(values: Mapping[str, Any]) -> Model:
    gpu = values.get("device", converted("WHISPER_ARG_DEVICE", os.environ.get("WHISPER_ARG_DEVICE") or 0, int))
    return open_model(values.get("model"), values.get("threads"), None if "no_gpu" in values else gpu)
