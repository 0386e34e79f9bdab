"""Starting the server."""

import logging
import os
from dataclasses import replace
from typing import Any

import click

from ..compat import whisper_server
from ..compat.parameters import SERVER_DEFAULTS
from ..console.log import with_log
from ..model import load_model
from ..options import LoadOptions, TranscribeOptions
from ..server.flags import SERVER_OPTIONS
from ..server.settings import Settings
from .common import with_model, with_tracks


@click.command(params=list(SERVER_OPTIONS))
@with_tracks
@with_model
@with_log(logging.ERROR)  # warnings about uploads would fill its console
def serve(load_options: LoadOptions, options: TranscribeOptions, **flags: Any) -> None:
    """Serve OpenAI's and whisper-server's APIs, live audio, and a page for the browser."""
    defaults = {
        "language": options.language,
        "prompt": options.prompt,
        "translate": bool(options.translate),
        "beam_size": options.decoding.beam_size,
    }
    whisper_server.serve(
        Settings(**flags),
        SERVER_DEFAULTS.updated(defaults),
        lambda name: load_model(replace(load_options, model=name)),
        os.fspath(load_options.model),
        options,
        lambda url: click.echo(f"Listening at {url}", err=True),
    )
