"""Starting the server."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import click

from ..model import load_model
from ..options import LoadOptions, TranscribeOptions
from ..server.settings import Settings
from .common import with_model, with_tracks
from .log import with_log

API_KEY_VARIABLE = "TRANSCRIBE_GGML_API_KEY"
SERVER_PACKAGES = ("prometheus_client", "python_multipart", "starlette", "uvicorn", "websockets")
POSITIVE = click.FloatRange(0, 1e9, min_open=True)


def origins(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    """As browsers send them."""
    for value in values:
        if "://" not in value or "*" in value:
            raise click.BadParameter(f"{value!r} is not an origin; give one such as http://localhost:3000")
    return [value.lower() if value.endswith("://") else value.lower().rstrip("/") for value in values]


SERVER_OPTIONS = [
    click.Option(["--host"], default=Settings.host, help="The address to listen on."),
    click.Option(["--port"], type=click.IntRange(0, 65535), default=Settings.port, help="0 takes a free one."),
    click.Option(["--api-key"], envvar=API_KEY_VARIABLE, show_envvar=True, help="What clients must send."),
    click.Option(["--no-api-key"], is_flag=True, help="Let other machines in without a key."),
    click.Option(["--allow-origin"], multiple=True, callback=origins, help="A web origin whose pages may call."),
    click.Option(["--allow-host"], multiple=True, help="A DNS name by which clients without a key may call."),
    click.Option(["--models"], multiple=True, help="Another model that clients may name, or a folder of them."),
    click.Option(["--max-upload"], type=POSITIVE, default=Settings.max_upload, metavar="MB", help="Of a request."),
    click.Option(["--max-duration"], type=POSITIVE, default=Settings.max_duration, metavar="SECONDS", help="Of audio."),
    click.Option(["--max-requests"], type=click.IntRange(1), default=Settings.max_requests, help="Open at one time."),
]


def server() -> Callable[..., None]:
    """Imported late, so that other commands neither need nor load the server's packages."""
    if not all(map(find_spec, SERVER_PACKAGES)):
        raise click.ClickException("the server needs the `server` extra; in a clone, run: pip install '.[server]'")
    from ..server.run import serve

    return serve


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
    server()(
        Settings(**flags, parameters=Settings.parameters.updated(defaults)),
        lambda name: load_model(replace(load_options, model=name)),
        os.fspath(load_options.model),
        options,
        lambda url: click.echo(f"Listening at {url}", err=True),
    )
