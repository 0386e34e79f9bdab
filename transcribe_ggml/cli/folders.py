"""A job that writes to a folder, as the command shows it."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from ..archives.job import BatchJob, JobInterrupted, on_this_machine, settings
from ..archives.outputs import Note, OutputFolder, sole_folder_job
from ..archives.tree import InputFile, Tree
from ..console.log import report_interruption, say, warn_of_lost_speech
from ..console.process import INTERRUPTED, show
from ..errors import AudioError
from ..formats import Format, clock, render
from ..options import LoadOptions, TranscribeOptions
from ..transcript import Transcript
from .progress import ProgressBar

MOST_SUFFIXES_SHOWN = 8


def write_transcripts(
    tree: Tree,
    output: Path,
    suffixes: Mapping[Format, str],
    load_options: LoadOptions,
    options: TranscribeOptions,
    is_folder_job: bool,
    overwrite: bool,
    address: str | None,
) -> int:
    """Writes the transcripts of `tree` to `output`, in each format that has one of `suffixes`. Gives the exit status.

    A folder job ends with a summary that lists its failures; otherwise each is said as it comes. `address` is a Ray
    cluster's.
    """
    failures: list[str] = []

    def tell(note: Note) -> None:
        if note.is_failure:
            failures.append(note.message)
        if not (note.is_failure and is_folder_job):
            say("Error: " * note.is_failure + note.message)

    def rescue(file: InputFile, transcript: Transcript) -> None:
        show("".join(render(transcript, format) for format in suffixes))

    def summarize() -> None:
        summary = f"{job.written} transcribed ({clock(job.seconds, '.')[:-4]}), {job.skipped} already done"
        if is_folder_job:
            say("\n  ".join([f"{summary}, {len(failures)} failed{':' * bool(failures)}", *failures]))

    chosen = settings(load_options, options)
    report_left_out(tree)
    for failure in tree.failures:
        tell(Note(failure, is_failure=True))
    with sole_folder_job(output) if is_folder_job else nullcontext():
        job = BatchJob(OutputFolder(output, suffixes, tree.files, chosen, overwrite), tell, rescue)
        try:
            job.plan(tree.files)
            follow(job, address, load_options, options)
        except KeyboardInterrupt as interruption:
            summarize()
            unfinished = interruption.unfinished if isinstance(interruption, JobInterrupted) else ()
            for file, transcript in unfinished:
                report_interruption(file.source, transcript)
            if is_folder_job or not unfinished:
                say("Interrupted; the same command" + " without --overwrite" * overwrite + " goes on from here")
            return INTERRUPTED
        except Exception:
            if failures:
                summarize()
            raise
    summarize()
    return int(bool(failures))


def report_left_out(tree: Tree) -> None:
    if suffixes := tree.left_out.most_common(MOST_SUFFIXES_SHOWN):
        kinds = ", ".join(f"{count} {suffix or 'without a suffix'}" for suffix, count in suffixes)
        say(f"Left out as not recordings: {kinds}{' and others' * (len(tree.left_out) > len(suffixes))}")


def follow(job: BatchJob, address: str | None, load_options: LoadOptions, options: TranscribeOptions) -> None:
    """Runs it under a progress bar."""
    with ProgressBar(job.waiting) as bar:

        def done(file: InputFile, result: Transcript | AudioError) -> None:
            if isinstance(result, Transcript):
                warn_of_lost_speech(file.source, result)
            bar.finish(file, result.duration if isinstance(result, Transcript) else 0)

        if address is None:
            job.run(partial(on_this_machine, load_options, options, bar.update), done)
        else:
            from ..archives.cluster import on_a_cluster

            job.run(partial(on_a_cluster, address, load_options, options), done)
