"""Files to transcripts."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click
from click.core import ParameterSource

from ..archives.job import JobInterrupted, on_this_machine
from ..archives.tree import STDIN, InputFile, identity, is_folder, walk
from ..console.log import report_interruption, say, warn_of_lost_speech, with_log
from ..console.process import INTERRUPTED, show
from ..errors import AudioError
from ..formats import FORMATS, Format, render
from ..options import LoadOptions, TranscribeOptions
from ..transcript import Progress, Transcript
from .common import with_model, with_tracks
from .folders import write_transcripts
from .progress import ProgressBar


class ConsolePrinter:
    """Puts the transcripts of `files` on standard output in one `format`: text as it is decoded, others once whole."""

    def __init__(self, files: Sequence[InputFile], format: Format, bar: ProgressBar) -> None:
        self.format, self.bar, self.status = format, bar, 0
        self.has_headings = len(files) > 1
        self.current: InputFile | None = None
        self.printed = 0  # characters of the current transcript

    def print(self, file: InputFile, text: str) -> None:
        self.printed += len(text)
        if self.has_headings and file is not self.current:
            text = f"==> {click.format_filename(file.source)} <==\n{text}"
        self.current = file
        if text:
            self.bar.clear()
            show(text)

    def progress(self, file: InputFile, progress: Progress) -> None:
        if self.format == "txt":
            self.print(file, "".join(f"{segment.text}\n" for segment in progress.segments))
        self.bar.update(file, progress)

    def deliver(self, file: InputFile, result: Transcript | AudioError) -> None:
        if isinstance(result, Transcript):
            self.print(file, "" if self.format == "txt" else render(result, self.format))
            warn_of_lost_speech(file.source, result)
        else:
            self.print(file, "")
            say(f"Error: {result}")
            self.status = 1
        self.printed = 0
        self.bar.finish(file, result.duration if isinstance(result, Transcript) else 0)


def print_transcripts(
    names: Sequence[str], format: Format, load_options: LoadOptions, options: TranscribeOptions
) -> int:
    """Prints the transcript of each of `names` in turn, and gives the exit status."""
    files = [InputFile(name, size=size_of(name)) for name in names]
    with ProgressBar(files) as bar:
        printer = ConsolePrinter(files, format, bar)
        try:
            on_this_machine(load_options, options, printer.progress, files, printer.deliver)
        except JobInterrupted as interruption:
            for file, transcript in interruption.unfinished[:1]:  # the later ones have no text yet
                printer.print(file, render(transcript, format)[printer.printed :])
                report_interruption(file.source, transcript)
            return INTERRUPTED
    return printer.status


def size_of(name: str) -> int:
    with suppress(OSError):
        return 0 if name == STDIN else Path(name).stat().st_size
    return 0


def format_named_by(output: str, inputs: Sequence[str], formats: Sequence[Format]) -> Format | None:
    """The format of the file that `-o` names, or None if `output` is a folder."""
    format = Path(output).suffix[1:].lower()
    if format not in FORMATS or output.endswith(("/", os.sep)) or os.path.isdir(output):  # noqa: PTH112
        return None
    advice = f"to write to a folder of that name, give {output}{os.sep}"
    if len(inputs) > 1 or is_folder(inputs[0]):
        raise click.UsageError(f"the file {output} can take only one recording; {advice}")
    is_chosen = click.get_current_context().get_parameter_source("formats") != ParameterSource.DEFAULT
    if is_chosen and set(formats) != {format}:
        raise click.UsageError(f"the file {output} can take only the format {format}; {advice}")
    return format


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
@click.option("-o", "--output", type=click.Path(), help="A folder to write to, or one file such as talk.srt.")
@click.option("--overwrite", is_flag=True, help="Transcribe everything again, and replace even edited outputs.")
@click.option("--ray", metavar="ADDRESS", help="Share the work out on a Ray cluster, such as auto.")
@with_tracks
@with_model
@with_log()
def transcribe(
    load_options: LoadOptions,
    options: TranscribeOptions,
    files: Sequence[str],
    formats: Sequence[Format],
    output: str | None,
    overwrite: bool,
    ray: str | None,
) -> None:
    """Transcribe each FILE; - is standard input. A folder is mirrored in -o. What is done there already is skipped."""
    is_folder_job = ray is not None or any(map(is_folder, files))
    if is_folder_job and (output is None or STDIN in files):
        raise click.UsageError("folders and --ray need -o DIR, and take no standard input")
    if output is None:
        if list(formats) != ["txt"] and len(files) * len(formats) > 1:
            raise click.UsageError("several results in this format cannot share standard output; add -o DIR")
        sys.exit(print_transcripts(files, formats[0], load_options, options))

    vocabulary = click.get_current_context().params["vocabulary"] or ""
    protected, path = {identity(name) for name in (*files, vocabulary)} - {None}, Path(output)
    if format := format_named_by(output, files, formats):
        if identity(path) in protected:
            raise click.UsageError(f"{output} is one of the inputs; choose another output")
        folder, suffixes, tree = path.parent, {format: path.suffix}, walk(files, path.parent, [], protected)
        tree.files = [file._replace(stem=Path(path.stem)) for file in tree.files]
    else:
        folder, suffixes, tree = (
            path,
            {format: f".{format}" for format in formats},
            walk(files, path, formats, protected),
        )
    if not tree.files and not tree.failures:
        left_out = f" ({tree.left_out.total()} other files are left out)" * bool(tree.left_out)
        raise AudioError(f"there are no recordings in {' or '.join(files)}{left_out}")
    sys.exit(write_transcripts(tree, folder, suffixes, load_options, options, is_folder_job, overwrite, ray))
