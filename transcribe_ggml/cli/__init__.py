"""The `transcribe-ggml` command."""

import logging
import sys
from pathlib import Path
from typing import Any

import click

from ..checkpoints import resolve
from ..checkpoints.quantize import DEFAULT_QUANT, QUANTS
from ..errors import AudioError, TranscribeError
from ..ggml import KERNELS, devices
from ..model import load

QUANT = click.Choice(list(QUANTS), case_sensitive=False)


class Commands(click.Group):
    """Transcribes unless another command is named, and reports our errors in one line."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, "-h", "--help", "--version"):
            args = ["transcribe", *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (TranscribeError, MemoryError) as error:
            raise click.ClickException(str(error) or "out of memory") from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="transcribe-ggml")
def main() -> None:
    """Fast local speech-to-text. `transcribe-ggml FILE...` is short for `transcribe-ggml transcribe FILE...`."""
    log = logging.getLogger("transcribe_ggml")
    log.setLevel(logging.INFO)
    log.handlers = [logging.StreamHandler()]


@main.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("-m", "--model", default=resolve.DEFAULT_MODEL, help="An alias, Hub repository, folder or .gguf file.")
@click.option("--quant", type=QUANT, help=f"How weights are stored.  [default: {DEFAULT_QUANT}, or a .gguf file's own]")
@click.option("--device", default="auto", help="See `transcribe-ggml devices`.")
@click.option("-t", "--threads", type=click.IntRange(1), help="[default: the usable cores]")
@click.option("--kernels", type=click.Choice(KERNELS), default="tuned", help="Ours, or ggml's own.")
def transcribe(files: tuple[str, ...], **options: Any) -> None:
    """Print the words of each FILE; - is standard input."""
    model, failed = load(**options), False
    for name in files:
        try:
            text = model.transcribe(sys.stdin.buffer if name == "-" else name).text
        except AudioError as error:
            click.ClickException(str(error)).show()
            failed = True
        else:
            click.echo(f"{click.format_filename(name)}: {text}" if len(files) > 1 else text)
    sys.exit(int(failed))


@main.command()
@click.argument("model")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), required=True)
@click.option("--quant", type=QUANT, default=DEFAULT_QUANT)
def convert(model: str, output: Path, quant: str) -> None:
    """Write MODEL as a GGUF file, which transcribe.cpp loads too."""
    resolve.convert(model, output, quant)


@main.command("devices")
def list_devices() -> None:
    """List the devices that this build can use."""
    for device in devices():
        click.echo(f"{device.name}  {device.description}  {device.instruction_set}  {device.memory / 2**30:.0f} GiB")
