"""Starting the server."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import click

from ..model import Model
from ..server.settings import Settings
from .common import with_model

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
@with_model
def serve(load: Callable[..., Model], listening: dict[str, Any], **options: Any) -> None:
    """Serve OpenAI's and whisper-server's APIs, live audio, and a page for the browser."""
    model = click.get_current_context().params["model"]
    defaults = {name: listening[name] for name in ("language", "prompt")} | {
        "translate": listening["translate"] == "en"
    }
    settings = Settings(**options, parameters=Settings.parameters.updated(defaults))
    server()(settings, load, model, listening, lambda url: click.echo(f"Listening at {url}", err=True))
