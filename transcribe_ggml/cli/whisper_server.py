"""The `transcribe-whisper-server` command: the same server, under whisper-server's flags."""

import logging
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from ..compat.models import find
from ..compat.parameters import ParameterError
from ..errors import ModelError, TranscribeError
from ..options import TranscribeOptions
from ..server.settings import Settings
from .log import showing_log
from .process import INTERRUPTED, cause_of, interruptible, standard_streams
from .serve import SERVER_OPTIONS, server
from .whisper_cli import BAD_MODEL, FAILED, log
from .whisper_flags import NO_EFFECT, SHARED_FLAGS, Flag, model_of, parse, usage, version

OUR_FLAGS = [Flag(option.opts[0], bool if option.is_flag else list, option.help or "") for option in SERVER_OPTIONS]
PRINTING = ("print_progress", "print_colors")  # the server prints nothing of what it hears
FLAGS = (
    *(flag._replace(help=NO_EFFECT) if flag.name in PRINTING else flag for flag in SHARED_FLAGS),
    *OUR_FLAGS,
    Flag("--request-path", str, "put before every route"),
    Flag("--inference-path", str, f"the route of whisper-server's API [{Settings.inference_path}]"),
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
        inference_path=f"/{values.get('inference_path', Settings.inference_path).lstrip('/')}",
        public=Path(values["public"]) if "public" in values else None,
        parameters=Settings.parameters.updated(values),
        no_language_probabilities="no_language_probabilities" in values,
    )


def run(arguments: Sequence[str]) -> None:
    values = parse(arguments, FLAGS)
    if "help" in values:
        log(usage("transcribe-whisper-server [options]", FLAGS, Settings.parameters))
    elif "version" in values:
        print(version())
    elif "file" in values:
        raise ParameterError(f"unknown argument: {values['file'][0]}; see --help")
    else:
        settings, tempfile.tempdir = settings_of(values), values.get("tmp_dir")
        server()(
            settings,
            lambda name: model_of(values | {"model": name}),
            str(find(values.get("model"))),
            TranscribeOptions(),
            lambda url: print(f"\nwhisper server listening at {url}\n", flush=True),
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
