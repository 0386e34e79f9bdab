"""The `compare` and `bench` commands."""

import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import click

from ..audio.recording import Source
from ..console.log import with_log
from ..errors import FormatError
from ..experiments import report
from ..experiments.bench import bench as run_bench
from ..experiments.compare import run_comparison
from ..experiments.variants import load_options_of
from ..formats import from_json
from ..options import LoadOptions, TranscribeOptions
from .common import with_model, with_tracks

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
LARGEST_REFERENCE = 64 << 20


def timing_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option("--json", "as_json", is_flag=True, help="Print JSON, not tables.")(command)
    return click.option("-n", "--repeats", type=click.IntRange(1), default=5, help="Timed runs.")(command)


def source_of(file: str) -> Source:
    return sys.stdin.buffer if file == "-" else file


def read_reference(path: Path) -> str:
    if path.stat().st_size > LARGEST_REFERENCE:
        raise FormatError(f"{path} is larger than {LARGEST_REFERENCE >> 20} MB; give the text that is spoken")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text or text.startswith("{\\rtf"):
        raise FormatError(f"{path} is not UTF-8 text; save it as plain text with the UTF-8 encoding")
    if " --> " in text or text.startswith("start\t"):  # each time would count as words that both variants missed
        raise FormatError(f"{path} has times in it; give plain text or a JSON transcript")
    return from_json(text).text if text.lstrip().startswith("{") and path.suffix.lower() == ".json" else text


def checked_plot(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
    """Refuses now what would fail after the experiment."""
    if path and path.suffix.lower() not in PLOT_SUFFIXES:
        raise click.BadParameter(f"give a name that ends in {', '.join(PLOT_SUFFIXES)}")
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}")
    if path and not find_spec("matplotlib"):
        raise click.BadParameter("it needs matplotlib; install this package with its `plot` extra")
    return path


@click.command()
@click.argument("file")
@click.argument("variants", metavar="A B", nargs=2)
@click.option(
    "--reference", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="What is said, as plain text."
)
@click.option("--tolerance", type=click.FloatRange(0), help="A layer's relative error that counts as rounding.")
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path), callback=checked_plot, help="A .png, .svg or .pdf."
)
@timing_options
@with_tracks
@with_model
@with_log(once=True)
def compare(
    shared: LoadOptions,
    options: TranscribeOptions,
    file: str,
    variants: tuple[str, str],
    reference: Path | None,
    plot: Path | None,
    as_json: bool,
    repeats: int,
    tolerance: float | None,
) -> None:
    """Transcribe FILE in two ways, and compare speed, words and layers.

    A and B are lists such as cuda or parakeet-v3,quant=f16,attention=flash. The options give what both share.
    """
    a, b = (load_options_of(variant, shared) for variant in variants)
    spoken = read_reference(reference) if reference else None
    comparison = run_comparison(source_of(file), a, b, options, spoken, repeats, tolerance)
    click.echo(report.to_json(comparison) if as_json else report.comparison_text(comparison))
    if plot:
        from ..experiments.plot import plot as draw

        try:
            draw(comparison, plot)
        except OSError as error:
            raise FormatError(f"cannot write {plot}: {error.strerror}; choose another place") from error


@click.command()
@click.argument("file")
@click.argument("variant", metavar="[SETTINGS]", default="")
@timing_options
@with_tracks
@with_model
@with_log(once=True)
def bench(
    shared: LoadOptions, options: TranscribeOptions, file: str, variant: str, repeats: int, as_json: bool
) -> None:
    """Time the transcription of FILE by stage and by operation. SETTINGS are as for a variant of compare."""
    result = run_bench(source_of(file), load_options_of(variant, shared), options, repeats)
    click.echo(report.to_json(result) if as_json else report.bench_text(result))
