"""`transcribe-ggml cache`: what is kept on disk."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import click

from ..checkpoints.cache import ModelCache
from ..checkpoints.hub import downloads, remove_downloads
from ..checkpoints.quantize import QuantName
from ..checkpoints.resolve import aliases, cache_of, is_orphan, locate
from ..console.log import showing_log
from ..errors import ModelError
from ..files import cache_folder
from ..loading import prepare
from ..text.tables import table
from .common import QUANT


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def name_of(model: ModelCache) -> str:
    """As `-m` and `cache remove` take it."""
    known = (name for name, alias in aliases().items() if alias.repository == model.source)
    return click.format_filename(next(known, str(model.source or model.folder.name)))


def named(name: str) -> list[ModelCache]:
    """By what `-m` takes, even if that file is gone, or by the folder's name."""
    path, found = Path(name).expanduser().resolve(), None
    with suppress(ModelError):
        found = cache_of(locate(name)).folder
    return [x for x in ModelCache.all() if x.folder == found or x.source == path or x.folder.name == name]


def remove_all(models: Iterable[ModelCache]) -> None:
    for model in models:
        try:
            size = model.size
            model.remove()
        except OSError as error:
            raise ModelError(f"cannot remove {model.folder}: {error.strerror}") from error
        click.echo(f"Removed {name_of(model)}, {megabytes(size)}")


@click.group(invoke_without_command=True)
@click.pass_context
def cache(context: click.Context) -> None:
    """List, fill or empty the cache of converted models. By itself, it lists."""
    if not context.invoked_subcommand:
        context.invoke(list_models)


@cache.command("list")
def list_models() -> None:
    """List each model's files and their size."""
    rows, models = [("MODEL", "SIZE", "HUB DOWNLOAD", "FILES")], ModelCache.all()
    for model in models:
        download = downloads(model.source) if isinstance(model.source, str) else None
        kinds = " ".join(sorted(path.name.partition(".")[2] for path in model.files()))
        label = name_of(model) + " (orphan)" * is_orphan(model)
        rows.append((label, megabytes(model.size), megabytes(download.size_on_disk) if download else "-", kinds))
    if models:
        click.echo(table(rows))
    click.echo(f"{megabytes(sum(model.size for model in models))} in {click.format_filename(cache_folder())}")


@cache.command("prepare")
@click.argument("models", nargs=-1, required=True)
@click.option("--quant", type=QUANT, help="The one that you will load it with.")
def prepare_models(models: Sequence[str], quant: QuantName | None) -> None:
    """Download, convert and pack MODELS, so that they load offline and from a read-only cache."""
    with showing_log():
        for model in models:
            prepared = prepare(model, quant)
            click.echo(f"Prepared {name_of(prepared)}, {megabytes(prepared.size)}")


@cache.command("remove")
@click.argument("models", nargs=-1, required=True)
@click.option("--download", is_flag=True, help="Also their downloads in the Hub's cache, which other programs share.")
def remove_models(models: Sequence[str], download: bool) -> None:
    """Remove what was made from MODELS. Your own files stay."""
    for name in models:
        found = named(name)
        repository = downloads(aliases()[name].repository if name in aliases() else name) if download else None
        if not (found or repository):
            raise ModelError(f"the cache holds no {name}; see `transcribe-ggml cache list`")
        remove_all(found)
        if repository:
            remove_downloads(repository)
            click.echo(f"Removed the download of {name}, {megabytes(repository.size_on_disk)}")


@cache.command()
def prune() -> None:
    """Remove the orphans: what was made from a file or folder that is gone or has changed."""
    remove_all(filter(is_orphan, ModelCache.all()))
