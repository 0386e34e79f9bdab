"""The `transcribe-whisper-cli` command: whisper-cli's flags, output and exit codes."""

import gc
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from ..console.log import showing_log, warn_of_lost_speech
from ..console.process import INTERRUPTED, cause_of, discard, interruptible, show, standard_streams
from ..errors import AudioError, LanguageError, ParameterError, TranscribeError
from ..files import atomic
from ..model import Model
from ..text.languages import LANGUAGE_NAMES
from . import outputs
from .flags import NO_EFFECT, REFUSED, SHARED_FLAGS, Flag, model_of, parse, usage, version
from .models import DEFAULT_FILE, is_whisper, system_info
from .parameters import Parameters
from .run import Result, transcribe
from .segments import WhisperSegment

FAILED, NO_INPUT, BAD_MODEL, INFERENCE_FAILED = 1, 2, 3, 10
PROGRESS_STEP = 5  # percent
COLOURS = [f"38;5;{colour}" for colour in (160, 166, 208, 215, 227, 114, 71)]  # from red to green
INVERSE, UNDERLINED, DIM = "7", "4", "2"

FLAGS = (
    Flag("-f --file", list, "a recording, in any format that FFmpeg reads; - is standard input"),
    *SHARED_FLAGS,
    Flag("--print-confidence", bool, "mark tokens by their probability"),
    Flag("-np --no-prints", bool, "print only results"),
    Flag("-of --output-file", list, "the path of the output files, without an extension; - is standard output"),
    Flag("-otxt --output-txt", bool, "write a .txt file"),
    Flag("-ovtt --output-vtt", bool, "write a .vtt file"),
    Flag("-osrt --output-srt", bool, "write a .srt file"),
    Flag("-ocsv --output-csv", bool, "write a .csv file"),
    Flag("-olrc --output-lrc", bool, "write a .lrc file"),
    Flag("-oj --output-json", bool, "write a .json file"),
    Flag("-ojf --output-json-full", bool, "write a .json file that lists the tokens"),
    Flag("-ls --log-score", bool, "write each token's probability to a .score.txt file"),
    Flag("--grammar-rule", str, NO_EFFECT),
    Flag("--grammar-penalty", float, NO_EFFECT),
    Flag("--grammar", str, REFUSED),
    Flag("-owts --output-words", bool, REFUSED),
)


def log(message: str) -> None:
    try:
        print(message, file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)


class Printer:
    """One recording's segments on standard output, and its progress on standard error."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values, self.begun, self.reported = values, False, 0

    def __call__(self, percent: int, segments: Sequence[WhisperSegment]) -> None:
        if segments:
            show("\n" * (not self.begun) + "".join(map(self.line, segments)))
            self.begun = True
        if "print_progress" in self.values and percent // PROGRESS_STEP > self.reported // PROGRESS_STEP:
            log(f"whisper_print_progress_callback: progress = {percent:3}%")
            self.reported = percent

    def line(self, segment: WhisperSegment) -> str:
        timed, text = "no_timestamps" not in self.values, segment.text
        if self.values.keys() & {"print_colors", "print_confidence"}:
            text = "".join(f"\033[{self.style(token.p)}m{token.text}\033[0m" for token in segment.tokens)
        times = f"[{outputs.span(segment.t0, segment.t1)}]  " * timed
        return times + outputs.speaker_label(segment) + text + "\n" * bool(timed or segment.speaker)

    def style(self, probability: float) -> str:
        if "print_colors" in self.values:
            return COLOURS[min(int(probability**3 * len(COLOURS)), len(COLOURS) - 1)]
        return INVERSE if probability < 0.33 else UNDERLINED if probability < 0.66 else DIM


def documents(
    result: Result, parameters: Parameters, model: Model, values: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    """The extension and the text of each file that is asked for."""
    segments, full = result.segments, "output_json_full" in values
    writers: dict[str, Callable[[], str]] = {
        "txt": lambda: outputs.to_txt(segments),
        "vtt": lambda: outputs.to_vtt(segments),
        "srt": lambda: outputs.to_srt(segments, parameters.offset_n),
        "csv": lambda: outputs.to_csv(segments, parameters.diarize),
        "json": lambda: outputs.to_json(result, parameters, model, values.get("model", DEFAULT_FILE), full),
        "lrc": lambda: outputs.to_lrc(segments),
    }
    for extension, write in writers.items():
        if f"output_{extension}" in values or (full and extension == "json"):
            yield extension, write()
    if "log_score" in values:
        yield "score.txt", outputs.to_scores(segments)


def save(text: str, stem: str, extension: str) -> bool:
    name = f"{stem}.{extension}"
    try:
        with atomic(Path(name)) as partial:
            partial.write_text(text, "utf-8", "replace")
    except OSError as error:
        log(f"error: failed to open '{name}' for writing: {error.strerror}")
        return False
    log(f"output_{extension.partition('.')[0]}: saving output to '{name}'")
    return True


def process(model: Model, file: str, stem: str, parameters: Parameters, values: Mapping[str, Any]) -> bool:
    """Whether the recording could be read and its files written."""
    verbose, printer = "no_prints" not in values, None if stem == "-" else Printer(values)
    if verbose:
        log(f"\nmain: processing '{file}', lang = {parameters.language or 'en'} ...\n")
    try:
        result = transcribe(model, sys.stdin.buffer if file == "-" else file, parameters, printer)
    except LanguageError as error:
        log(f"error: {error}")
        return False
    except AudioError as error:
        log(f"error: failed to read audio file '{file}': {error}")
        return False
    if printer:
        printer(100, [])
    if probabilities := result.language_probabilities:
        log(f"whisper_full_with_state: auto-detected language: {result.language} (p = {max(probabilities.values()):f})")
    elif verbose and parameters.language == "auto" != result.language:
        log(f"whisper_full_with_state: auto-detected language: {result.language}")
    warn_of_lost_speech(file, result.transcript)

    written = list(documents(result, parameters, model, values))
    if stem != "-":
        return all([save(text, stem, extension) for extension, text in written])  # noqa: C419  (each is tried)
    if written[1:]:
        log("warning: Not appending multiple file formats to stdout")
    # whisper-cli prints nothing at all here unless a format is named.
    show(written[0][1] if written else outputs.to_txt(result.segments))
    return True


def run(arguments: Sequence[str]) -> int:
    began, values = time.perf_counter(), parse(arguments, FLAGS)
    help = usage("transcribe-whisper-cli [options] file0 file1 ...", FLAGS, Parameters())
    if "help" in values:
        log(help)
        return 0
    if "version" in values:
        print(version())
        return 0
    parameters = Parameters().updated(values)
    if parameters.language not in (None, "auto", *LANGUAGE_NAMES):
        raise ParameterError(f"unknown language '{parameters.language}'; give a code such as de, or auto")

    files = []
    for file in values.get("file", ()):
        if file == "-" or os.path.exists(file):  # noqa: PTH110  (Path.exists raises on a name that is too long)
            files.append(file)
        else:  # no failure, since some clients pass a stray `true` after a switch
            log(f"error: input file not found '{file}'")
    if not files:
        log(f"error: no input files specified\n{help}")
        return NO_INPUT

    try:
        model = model_of(values)
    except (TranscribeError, MemoryError) as error:
        log(f"error: failed to initialize whisper context: {cause_of(error)}")
        return BAD_MODEL
    if (
        is_whisper(model)
        and model.languages == ("en",)
        and (parameters.translate or parameters.language not in (None, "en"))
    ):
        log("main: WARNING: model is not multilingual, ignoring language and translation options")
    if "no_prints" not in values:
        log(f"\nsystem_info: {system_info()}")

    status, stems = 0, chain(values.get("output_file", ()), repeat(""))
    for file, stem in zip(files, stems, strict=False):
        try:
            if not process(model, file, stem or file, parameters, values):
                status = status or FAILED
        except (TranscribeError, MemoryError) as error:
            log(f"error: failed to process audio: {file}: {cause_of(error)}")
            status = INFERENCE_FAILED
    if "no_prints" not in values:
        log(f"\nwhisper_print_timings:    total time = {1000 * (time.perf_counter() - began):8.2f} ms")
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    gc.freeze()  # or the collector walks every imported module, last at exit
    try:
        with interruptible(), standard_streams(), showing_log():
            return run(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return FAILED
    except (TranscribeError, MemoryError, OSError) as error:
        log(f"error: {cause_of(error)}")
        return FAILED
