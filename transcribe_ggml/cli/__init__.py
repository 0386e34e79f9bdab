"""The `transcribe-ggml` command."""

import gc
import importlib
import sys
from pathlib import Path
from typing import Any, cast

import click

from ..checkpoints import resolve
from ..checkpoints.quantize import DEFAULT_QUANT, QuantName
from ..console.log import say
from ..console.process import INTERRUPTED, cause_of, interruptible, standard_streams
from ..errors import TranscribeError
from ..ggml import devices
from ..ggml.runtime.choice import fault, slowness
from ..text.tables import table
from .common import QUANT

MOST_LANGUAGES_LISTED = 30
# Each is imported only when it runs.
COMMAND_MODULES = {name: name for name in ("cache", "live", "serve", "transcribe")}
COMMAND_MODULES |= {"bench": "experiments", "compare": "experiments"}


class Commands(click.Group):
    """Transcribes unless another command is named, and reports our errors in one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted([*self.commands, *COMMAND_MODULES])

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name in COMMAND_MODULES:
            return cast(click.Command, getattr(importlib.import_module(f".{COMMAND_MODULES[name]}", __name__), name))
        return self.commands.get(name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.list_commands(ctx), "-h", "--help", "--version"):
            args = ["transcribe", *args]
        return super().parse_args(ctx, args)

    def main(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            with interruptible(), standard_streams():
                return super().main(*arguments, **keywords)
        except (TranscribeError, MemoryError, OSError) as error:
            say(f"Error: {cause_of(error)}")
            sys.exit(1)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # for which click's status would be that of a failure
            sys.exit(INTERRUPTED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="transcribe-ggml")
def main() -> None:
    """Fast local speech-to-text. `transcribe-ggml FILE...` is short for `transcribe-ggml transcribe FILE...`."""
    gc.freeze()  # or the collector walks every imported module, last at exit


@main.command()
@click.argument("model")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), required=True)
@click.option("--quant", type=QUANT, default=DEFAULT_QUANT)
def convert(model: str, output: Path, quant: QuantName) -> None:
    """Write MODEL as a GGUF file, which transcribe.cpp loads too."""
    resolve.convert(model, output, quant)


@main.command("devices")
def list_devices() -> None:
    """List the devices that this build can use, and why it has no others."""
    found = devices()
    for device in found:
        facts = [device.name, device.description, device.instruction_set, f"{device.memory / 2**30:.0f} GiB"]
        if device.is_gpu and (objection := fault(device)):
            facts.append(f"unusable: {objection}")
        elif device.is_gpu and (objection := slowness(device)):
            facts.append(f"only by name: {objection}")
        click.echo("  ".join(filter(None, facts)))
    for kind, reason in found.absent.items():
        click.echo(f"{kind}  absent: {reason}")


@main.command("models")
def list_models() -> None:
    """List the models that have an alias."""
    rows = [("ALIAS", "PARAMETERS", "LICENCE", "CACHED", "LANGUAGES")]
    for name, alias in resolve.aliases().items():
        cached = " ".join(resolve.cached_quants(alias)) or "-"
        count = len(alias.languages)
        languages = " ".join(alias.languages) if count <= MOST_LANGUAGES_LISTED else f"{count} languages"
        rows.append((name, f"{alias.parameters / 1e6:.0f}M", alias.licence, cached, languages))
    click.echo(table(rows))
