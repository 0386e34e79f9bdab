"""The `transcribe-whisper-server` command: the same server, under whisper-server's flags."""

import logging
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from ..console.log import showing_log
from ..console.process import INTERRUPTED, cause_of, interruptible, standard_streams
from ..errors import ModelError, ParameterError, TranscribeError
from ..model import Model
from ..options import TranscribeOptions
from ..server.flags import SERVER_OPTIONS
from ..server.settings import Settings
from .flags import NO_EFFECT, SHARED_FLAGS, Flag, model_of, parse, usage, version
from .models import find
from .parameters import SERVER_DEFAULTS, Parameters
from .run import options_for
from .whisper_cli import BAD_MODEL, FAILED, log

INFERENCE_PATH = "/inference"
SERVER_PACKAGES = ("prometheus_client", "python_multipart", "starlette", "uvicorn", "websockets")
OUR_FLAGS = [Flag(option.opts[0], bool if option.is_flag else list, option.help or "") for option in SERVER_OPTIONS]
PRINTING = ("print_progress", "print_colors")  # the server prints no transcripts
FLAGS = (
    *(flag._replace(help=NO_EFFECT) if flag.name in PRINTING else flag for flag in SHARED_FLAGS),
    *OUR_FLAGS,
    Flag("--request-path", str, "put before every route"),
    Flag("--inference-path", str, f"the route of whisper-server's API [{INFERENCE_PATH}]"),
    Flag("--public", str, "a folder of files to serve"),
    Flag("--tmp-dir", str, "where large uploads wait [the system's]"),
    Flag("-nlp --no-language-probabilities", bool, "leave them out of verbose_json"),
    Flag("--convert", bool, NO_EFFECT),
    Flag("-pr --print-realtime", bool, NO_EFFECT),
    Flag("-nc --no-context", bool, NO_EFFECT),
)


def settings_of(values: Mapping[str, Any]) -> Settings:
    """The flags that `transcribe-ggml serve` has too are checked by its options."""
    ours = [
        flag.spellings if flag.kind is bool else f"{flag.spellings}={value}"
        for flag in OUR_FLAGS
        if flag.name in values
        for value in ([True] if flag.kind is bool else values[flag.name])
    ]
    for name in ("public", "tmp_dir"):
        if name in values and not Path(values[name]).is_dir():
            raise ParameterError(f"there is no folder {values[name]!r}; check --{name.replace('_', '-')}")
    return Settings(
        **click.Command(None, params=list(SERVER_OPTIONS)).make_context(None, ours).params,
        request_path=f"/{values.get('request_path', '').strip('/')}".rstrip("/"),
        public=Path(values["public"]) if "public" in values else None,
    )


def serve(
    settings: Settings,
    parameters: Parameters,
    load: Callable[[Any], Model],
    model: str,
    options: TranscribeOptions,
    announce: Callable[[str], None],
    inference_path: str = INFERENCE_PATH,
    lists_languages: bool = True,
) -> None:
    """Runs the server with whisper-server's routes, on which `parameters` hold where a request gives none."""
    if not all(map(find_spec, SERVER_PACKAGES)):
        raise click.ClickException("the server needs the `server` extra; in a clone, run: pip install '.[server]'")
    from ..server.run import serve  # late, so that other commands neither need nor load its packages
    from . import routes

    def check(first: Model) -> None:
        """A language or a term that the model cannot take shows now, and not in every request."""
        first._stream(options_for(first, parameters, options))

    inference = partial(routes.inference, parameters, lists_languages)
    paths: dict[str, Callable[..., Any]] = {f"/{inference_path.lstrip('/')}": inference, "/load": routes.load}
    serve(replace(settings, routes=paths), load, model, options, announce, check)


def run(arguments: Sequence[str]) -> None:
    values = parse(arguments, FLAGS)
    if "help" in values:
        log(usage("transcribe-whisper-server [options]", FLAGS, SERVER_DEFAULTS))
    elif "version" in values:
        print(version())
    elif "file" in values:
        raise ParameterError(f"unknown argument: {values['file'][0]}; see --help")
    else:
        settings, tempfile.tempdir = settings_of(values), values.get("tmp_dir")
        serve(
            settings,
            SERVER_DEFAULTS.updated(values),
            lambda name: model_of(values | {"model": name}),
            str(find(values.get("model"))),
            TranscribeOptions(),
            lambda url: print(f"\nwhisper server listening at {url}\n", flush=True),
            values.get("inference_path", INFERENCE_PATH),
            "no_language_probabilities" not in values,
        )


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        # Warnings about uploads would fill its console.
        with interruptible(), standard_streams(has_results=False), showing_log(logging.ERROR):
            run(sys.argv[1:] if arguments is None else arguments)
    except (ModelError, MemoryError) as error:
        log(f"error: failed to initialize whisper context: {str(error) or 'out of memory'}")
        return BAD_MODEL
    except (TranscribeError, OSError, click.ClickException) as error:
        log(f"error: {error.format_message() if isinstance(error, click.ClickException) else cause_of(error)}")
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0
