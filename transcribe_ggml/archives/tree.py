"""The recordings under folders, and where the transcript of each goes."""

import os
import stat
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..formats import FORMATS
from .manifest import digest

MEDIA = """
3g2 3ga 3gp 3gpp aac ac3 adts aif aifc aiff alac amr ape asf au avi awb bwf caf dff divx ds2 dsf dss dts dv dvf eac3 f4a
f4v flac flv gsm m2ts m2v m4a m4b m4r m4v mka mkv mov mp2 mp3 mp4 mpc mpeg mpg mpga msv mts mxf oga ogg ogv opus qcp qta
ra rf64 rm rmvb shn snd sph spx tak ts tta vob voc w64 wav wave weba webm wma wmv wtv wv
"""
MEDIA_SUFFIXES = frozenset(f".{name}" for name in MEDIA.split())
MACOS_METADATA = "._"  # copies from a Mac have such a twin for every file
STDIN = "-"
SAMPLE_BYTES = 32 << 10  # from the middle of a recording, for its fingerprint


class InputFile(NamedTuple):
    source: str  # a path, or - for standard input
    stem: Path = Path()  # of its outputs, within the output folder
    is_named: bool = True  # on the command line, and not found in a folder
    size: int = 0
    modified: int | None = None  # nanoseconds; None for a pipe, which cannot be read again
    fingerprint: str = ""  # tells it from other recordings, wherever it is moved


def examined(file: InputFile) -> InputFile:
    """`file` with its size, time and fingerprint. Raises OSError if it cannot be read."""
    if file.source == STDIN or not stat.S_ISREG((found := Path(file.source).stat()).st_mode):
        return file._replace(fingerprint=digest(os.urandom(16)))
    # A recorder without a clock gives its files one time, and often one size too.
    with Path(file.source).open("rb", buffering=0) as sound:
        sound.seek(max(0, found.st_size - SAMPLE_BYTES) // 2)
        fingerprint = digest(f"{found.st_size} {found.st_mtime_ns} ".encode() + sound.read(SAMPLE_BYTES))
    return file._replace(size=found.st_size, modified=found.st_mtime_ns, fingerprint=fingerprint)


def output_stems(files: Sequence[str], folder: Path, formats: Sequence[str], protected: Container[object]) -> list[str]:
    """A name for each file's outputs that no other file's has, nor any file whose `identity` is `protected`."""
    paths = [Path("stdin" if name == STDIN else name) for name in files]
    shared = Counter(folded(path.stem) for path in paths)
    stems, taken = [], set()
    for path in paths:
        stem = base = path.stem if shared[folded(path.stem)] == 1 else path.name
        number = 1
        while folded(stem) in taken or any(identity(folder / f"{stem}.{format}") in protected for format in formats):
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
    files: list[InputFile] = field(default_factory=list)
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

    def add(self, file: InputFile) -> None:
        """Takes `file` into the job, or lists why it cannot be read."""
        try:
            file = examined(file)
        except OSError as error:
            self.failures.append(f"cannot read {file.source}: {error.strerror}; check the path")
            return
        if file.is_named or file.modified is not None:
            self.files.append(file)
        else:
            self.failures.append(f"{file.source} is not a regular file; transcribe it on its own")


def is_folder(name: str) -> bool:
    """Whether the input `name` is one."""
    return name != STDIN and os.path.isdir(name)  # noqa: PTH112


def walk(inputs: Sequence[str], output: Path, formats: Sequence[str], protected: Container[object]) -> Tree:
    """The files that `inputs` name or hold, each with its place in `output`, as `output_stems` chooses it.

    A single folder's contents are mirrored there. With more inputs, each folder keeps its own name.
    """
    tree, by_folder = Tree(), defaultdict[str, list[InputFile]](list)
    for given in {(Path(name), name == STDIN): name for name in inputs}.values():
        if not is_folder(given):
            by_folder["."].append(InputFile(given))
            continue
        top = Path(Path(os.path.abspath(given)).name if inputs[1:] else "")  # noqa: PTH100
        for path in tree.recordings(Path(given)):
            folder = top / path.parent.relative_to(given)
            by_folder[folded(str(folder))].append(InputFile(str(path.absolute()), folder, is_named=False))
    for files in by_folder.values():
        stems = output_stems([file.source for file in files], output / files[0].stem, formats, protected)
        for file, stem in zip(files, stems, strict=True):
            tree.add(file._replace(stem=file.stem / stem))
    return tree
