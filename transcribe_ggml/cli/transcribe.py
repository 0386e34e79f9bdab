"""Files to transcripts."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..archives.tree import output_stems
from ..errors import AudioError, FormatError
from ..files import atomic
from ..formats import FORMATS, clock, render
from ..model import Model
from ..transcript import Interrupted, Progress, Transcript
from .common import LOADING, with_model

INTERRUPTED = 130
MOST_DAMAGE_SHOWN = 5


def save(text: str, path: Path) -> None:
    try:
        with atomic(path) as partial:
            partial.write_text(text, "utf-8")
    except OSError as error:
        click.echo(text, nl=False)
        raise FormatError(f"cannot write {path}: {error.strerror}; its text is on standard output") from error


class Reporter:
    """Prints segments as they come, under a progress bar if standard error is a terminal."""

    def __init__(self, name: str, prints: bool) -> None:
        self.name, self.prints, self.began = name, prints, time.perf_counter()
        self.bar: Any = None

    def __call__(self, progress: Progress) -> None:
        if self.prints and progress.segments:
            self.clear()
            click.echo("\n".join(segment.text for segment in progress.segments))
        if sys.stderr.isatty():
            from tqdm import tqdm

            if self.bar is None:
                layout = "{l_bar}{bar}| {remaining} left{postfix}" if progress.total else "{desc}: {n:.0f} s{postfix}"
                self.bar = tqdm(
                    desc=self.name, total=progress.total, initial=progress.done, bar_format=layout, leave=False
                )
            self.bar.update(min(progress.done, progress.total or progress.done) - self.bar.n)
            self.bar.set_postfix_str(f"{progress.done / (time.perf_counter() - self.began):.0f}x real time")

    def clear(self) -> None:
        if self.bar is not None:
            self.bar.clear()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


def report_damage(name: str, transcript: Transcript) -> None:
    places = [" to ".join(dict.fromkeys(clock(time, ".")[:-4] for time in span)) for span in transcript.damage]
    if places:
        listed = ", ".join(places[:MOST_DAMAGE_SHOWN]) + " and elsewhere" * (len(places) > MOST_DAMAGE_SHOWN)
        click.echo(f"Warning: {name} is damaged or cut off at {listed}; the rest is transcribed", err=True)


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "-f",
    "--format",
    "formats",
    type=click.Choice(list(FORMATS)),
    default=["txt"],
    multiple=True,
    help="May be repeated.",
)
@click.option(
    "-o", "--output", metavar="DIR", type=click.Path(file_okay=False, path_type=Path), help="Write files there."
)
@click.option("--ray", metavar="ADDRESS", help="Share the work out on a Ray cluster, such as auto.")
@with_model
def transcribe(
    load: Callable[[], Model],
    listening: dict[str, Any],
    files: list[str],
    formats: list[str],
    output: Path | None,
    ray: str | None,
) -> None:
    """Transcribe each FILE; - is standard input. A folder is mirrored in DIR, less what is done already."""
    options = click.get_current_context().params
    protected = [*files, options["vocabulary"] or ""]
    if ray is not None or any(name != "-" and os.path.isdir(name) for name in files):  # noqa: PTH112
        if not output or "-" in files:
            raise click.UsageError("folders and --ray need -o DIR, and take no standard input")
        from .folders import transcribe_folders

        loading = {name: options[name] for name in ("model", *LOADING)}
        sys.exit(transcribe_folders(files, output, formats, protected, ray, loading, listening))
    streams = not output and list(formats) == ["txt"]
    if not output and not streams and len(files) * len(formats) > 1:
        raise click.UsageError("several results in this format cannot share standard output; add -o DIR")
    stems = list(files)
    if output:
        try:
            output.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FormatError(f"cannot make {output}: {error.strerror}; choose another folder") from error
        stems = output_stems(files, output, formats, protected)

    model, status = load(), 0
    for file, stem in zip(files, stems, strict=True):
        name = click.format_filename(file)
        if streams and len(files) > 1:
            click.echo(f"==> {name} <==")
        reporter = Reporter(name, streams)
        try:
            transcript = model.transcribe(sys.stdin.buffer if file == "-" else file, progress=reporter, **listening)
        except AudioError as error:
            reporter.clear()
            click.ClickException(str(error)).show()
            status = 1
            continue
        except Interrupted as interruption:
            # Under another name, so that it neither replaces a whole transcript nor passes for one.
            transcript, stem, status = interruption.transcripts[0], f"{stem}.partial", INTERRUPTED
        finally:
            reporter.close()
        for format in formats:
            if output:
                save(render(transcript, format), output / f"{stem}.{format}")
            elif not streams:
                click.echo(render(transcript, format), nl=False)
        report_damage(name, transcript)
        if status == INTERRUPTED:
            click.echo(f"Interrupted; {name} is transcribed up to {clock(transcript.duration, '.')[:-4]}", err=True)
            break
    sys.exit(status)
