"""A progress bar over all of a command's files, shown only on a terminal."""

import sys
import time
from collections.abc import Sequence
from typing import Any

import click

from ..archives.tree import InputFile
from ..formats import clock
from ..transcript import Progress


class ProgressBar:
    """It counts bytes, since the durations of `files` are unknown until each is opened."""

    def __init__(self, files: Sequence[InputFile]) -> None:
        self.count, self.began = len(files), time.perf_counter()
        self.files = self.bytes = 0  # that are done
        self.seconds = 0.0
        self.bar: Any = None
        if files and sys.stderr.isatty():
            from tqdm import tqdm

            total = sum(file.size for file in files)
            layout = "{l_bar}{bar}| {remaining} left{postfix}" if total else "{desc}{postfix}"
            name = click.format_filename(files[0].source, shorten=True) if len(files) == 1 else None
            self.bar = tqdm(desc=name, total=total, bar_format=layout, leave=False, miniters=0)

    def __enter__(self) -> ProgressBar:
        return self

    def __exit__(self, *error: object) -> None:
        if self.bar is not None:
            self.bar.close()

    def update(self, file: InputFile, progress: Progress) -> None:
        """Shows the `progress` within `file`."""
        self.draw(int(file.size * min(1, progress.done / progress.total)) if progress.total else 0, progress.done)

    def finish(self, file: InputFile, seconds: float) -> None:
        """Counts `file`, which had so many `seconds` of audio, as done."""
        self.files, self.bytes, self.seconds = self.files + 1, self.bytes + file.size, self.seconds + seconds
        self.draw(0, 0)

    def clear(self) -> None:
        """Makes room for a line of output."""
        if self.bar is not None:
            self.bar.clear()

    def draw(self, more_bytes: int, more_seconds: float) -> None:
        if self.bar is not None:
            seconds = self.seconds + more_seconds
            done = f"{self.files} of {self.count} files" if self.count > 1 else clock(seconds, ".")[:-4]
            speed = seconds / (time.perf_counter() - self.began)
            self.bar.set_postfix_str(f"{done}, {speed:.0f}x real time", refresh=False)
            self.bar.update(self.bytes + more_bytes - self.bar.n)
