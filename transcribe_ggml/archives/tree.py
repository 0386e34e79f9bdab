"""The recordings under folders, and where the transcript of each goes."""

import os
import stat
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..formats import FORMATS

MEDIA = """
3g2 3ga 3gp 3gpp aac ac3 adts aif aifc aiff alac amr ape asf au avi awb bwf caf dff divx ds2 dsf dss dts dv dvf eac3 f4a
f4v flac flv gsm m2ts m2v m4a m4b m4r m4v mka mkv mov mp2 mp3 mp4 mpc mpeg mpg mpga msv mts mxf oga ogg ogv opus qcp qta
ra rf64 rm rmvb shn snd sph spx tak ts tta vob voc w64 wav wave weba webm wma wmv wtv wv
"""
MEDIA_SUFFIXES = frozenset(f".{name}" for name in MEDIA.split())
MACOS_METADATA = "._"  # copies from a Mac have such a twin for every file


class Task(NamedTuple):
    source: Path
    stem: Path  # of its outputs, within the output folder
    size: int
    modified: int  # nanoseconds


def output_stems(files: Sequence[str], folder: Path, formats: Sequence[str], protected: Sequence[str]) -> list[str]:
    """A name for each file's outputs that no other file's has, and that no input has."""
    paths = [Path("stdin" if name == "-" else name) for name in files]
    shared = Counter(folded(path.stem) for path in paths)
    inputs = {identity(name) for name in protected} - {None}
    stems, taken = [], set()
    for path in paths:
        stem = base = path.stem if shared[folded(path.stem)] == 1 else path.name
        number = 1
        while folded(stem) in taken or any(identity(folder / f"{stem}.{format}") in inputs for format in formats):
            number += 1
            stem = f"{base}-{number}"
        stems.append(stem)
        taken.add(folded(stem))
    return stems


def folded(name: str) -> str:
    """Names that some file system takes for the same are equal in this form."""
    return unicodedata.normalize("NFD", name).casefold()


def identity(path: str | Path) -> tuple[int, int] | None:
    try:
        found = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return found.st_dev, found.st_ino


@dataclass
class Tree:
    tasks: list[Task] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # the suffixes of files that are not recordings

    def recordings(self, folder: Path, above: frozenset[object] = frozenset()) -> Iterator[Path]:
        """Links are followed, except back into a folder that holds them."""
        if (own := identity(folder)) in above:
            return
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            self.failures.append(f"cannot list {folder}: {error.strerror}")
            return
        for path in entries:
            if os.path.isdir(path):  # noqa: PTH112  (Path.is_dir raises where it may not look)
                yield from self.recordings(path, above | {own})
            elif path.name.startswith(MACOS_METADATA):
                continue
            elif (suffix := path.suffix.lower()) in MEDIA_SUFFIXES:
                yield path
            elif suffix[1:] not in FORMATS and not path.name.startswith("."):
                self.left_out[suffix] += 1

    def add(self, source: Path, stem: Path) -> None:
        try:
            found = source.stat()
        except OSError as error:
            self.failures.append(f"cannot read {source}: {error.strerror}; check the path")
            return
        if stat.S_ISREG(found.st_mode):
            self.tasks.append(Task(source.absolute(), stem, found.st_size, found.st_mtime_ns))
        else:
            self.failures.append(f"{source} is not a regular file; transcribe it on its own")


def walk(inputs: Sequence[str], output: Path, formats: Sequence[str], protected: Sequence[str]) -> Tree:
    """A single folder's contents are mirrored in `output`. With more inputs, each keeps its own name there."""
    tree, by_folder = Tree(), defaultdict[str, list[tuple[Path, Path]]](list)
    for given in dict.fromkeys(map(Path, inputs)):
        top = Path(Path(os.path.abspath(given)).name if inputs[1:] else "")  # noqa: PTH100
        if os.path.isdir(given):  # noqa: PTH112
            places = [(path, top / path.parent.relative_to(given)) for path in tree.recordings(given)]
        else:
            places = [(given, Path())]
        for path, folder in places:
            by_folder[folded(str(folder))].append((path, folder))
    for places in by_folder.values():
        stems = output_stems([str(path) for path, _ in places], output / places[0][1], formats, protected)
        for (path, folder), stem in zip(places, stems, strict=True):
            tree.add(path, folder / stem)
    return tree
