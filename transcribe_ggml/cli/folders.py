"""A folder job, as the command shows it."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click
from tqdm import tqdm

from ..archives import job, ledger, tree
from ..archives.cluster import on_a_cluster
from ..formats import clock
from ..options import LoadOptions, TranscribeOptions
from ..transcript import Transcript
from .log import say, warn_of_lost_speech
from .transcribe import INTERRUPTED

MOST_SUFFIXES_SHOWN = 8


def transcribe_folders(
    inputs: Sequence[str],
    output: Path,
    formats: Sequence[str],
    protected: Sequence[str],
    address: str | None,
    load_options: LoadOptions,
    options: TranscribeOptions,
) -> int:
    """The exit status."""
    settings, found = job.settings(load_options, options), tree.walk(inputs, output, formats, protected)
    if suffixes := found.left_out.most_common(MOST_SUFFIXES_SHOWN):
        kinds = ", ".join(f"{count} {suffix or 'without a suffix'}" for suffix, count in suffixes)
        say(f"Left out as not recordings: {kinds}{' and others' * (len(found.left_out) > len(suffixes))}")
    if not found.tasks and not found.failures:
        raise click.ClickException(f"there are no recordings in {click.format_filename(' or '.join(inputs))}")
    with ledger.opened(output, settings) as record:
        work, status = job.Job(record, formats, found.failures), 0
        for task in found.tasks:
            work.add(task)
        try:
            follow(work, address, load_options, options)
        except KeyboardInterrupt:
            status = INTERRUPTED
        finally:
            summary = f"{work.written} transcribed ({clock(work.seconds, '.')[:-4]}), {work.skipped} already done"
            say("\n  ".join([f"{summary}, {len(work.failures)} failed{':' * bool(work.failures)}", *work.failures]))
    if status:
        say("Interrupted; the same command goes on from here")
    return status or int(bool(work.failures))


def follow(work: job.Job, address: str | None, load_options: LoadOptions, options: TranscribeOptions) -> None:
    """Runs it under a progress bar, if standard error is a terminal."""
    began, size, done = time.perf_counter(), sum(task.size for task in work.waiting), 0
    with tqdm(total=size, bar_format="{l_bar}{bar}| {remaining} left{postfix}", leave=False, disable=None) as bar:

        def show(within_a_file: float) -> None:
            bar.update(done + int(within_a_file) - bar.n)

        here = partial(job.on_this_machine, load_options, options, show)
        results = work.run(here if address is None else partial(on_a_cluster, address, load_options, options))
        for count, (task, result) in enumerate(results, 1):
            if isinstance(result, Transcript):
                warn_of_lost_speech(str(task.source), result)
            speed, done = work.seconds / (time.perf_counter() - began), done + task.size
            bar.set_postfix_str(f"{count} of {len(work.waiting)} files, {speed:.0f}x real time", refresh=False)
            show(0)
