"""Files to transcripts."""

import os
import sys
import time
from pathlib import Path
from typing import Any

import click

from ..archives.tree import output_stems
from ..errors import AudioError, FormatError
from ..files import atomic
from ..formats import FORMATS, clock, render
from ..model import load_model
from ..options import LoadOptions, TranscribeOptions
from ..transcript import Interrupted, Progress
from .common import with_model, with_tracks
from .log import warn_of_lost_speech, with_log

INTERRUPTED = 130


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
@with_tracks
@with_model
@with_log()
def transcribe(
    load_options: LoadOptions,
    options: TranscribeOptions,
    files: list[str],
    formats: list[str],
    output: Path | None,
    ray: str | None,
) -> None:
    """Transcribe each FILE; - is standard input. A folder is mirrored in DIR, less what is done already."""
    protected = [*files, click.get_current_context().params["vocabulary"] or ""]
    if ray is not None or any(name != "-" and os.path.isdir(name) for name in files):  # noqa: PTH112
        if not output or "-" in files:
            raise click.UsageError("folders and --ray need -o DIR, and take no standard input")
        from .folders import transcribe_folders

        sys.exit(transcribe_folders(files, output, formats, protected, ray, load_options, options))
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

    model, status = load_model(load_options), 0
    for file, stem in zip(files, stems, strict=True):
        name = click.format_filename(file)
        if streams and len(files) > 1:
            click.echo(f"==> {name} <==")
        reporter = Reporter(name, streams)
        try:
            transcript = model._transcribe(sys.stdin.buffer if file == "-" else file, options, reporter)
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
        warn_of_lost_speech(name, transcript)
        if status == INTERRUPTED:
            click.echo(f"Interrupted; {name} is transcribed up to {clock(transcript.duration, '.')[:-4]}", err=True)
            break
    sys.exit(status)
