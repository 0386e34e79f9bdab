"""The flags of each command that starts the server. This module needs none of the server's packages."""

import click

from .settings import Settings

API_KEY_VARIABLE = "TRANSCRIBE_GGML_API_KEY"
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
