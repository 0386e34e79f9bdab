"""Which file each transcript goes to. What cannot be made again is never destroyed."""

import errno
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ..errors import FormatError
from ..files import atomic, remove_partials
from ..formats import FORMATS, Format, from_json, render
from ..transcript import Transcript
from .manifest import JOB_LOCK, PENDING, Entry, Manifest, digest
from .tree import STDIN, InputFile, folded


class Note(NamedTuple):
    message: str
    is_failure: bool  # what was asked for is not under the name that was asked for


class Existing(NamedTuple):
    """What lies under one name in the output folder."""

    name: str
    data: bytes | None  # None for a folder, a device or a pipe
    history: Sequence[Entry]  # all that was ever written under this name
    origins: Sequence[Entry]  # those of them that it still holds: none if it is edited or foreign

    def is_current(self, wanted: Entry) -> bool:
        """Whether it is the wanted transcript, or an edit of that."""
        entries = self.origins or self.history[-1:]
        if not (wanted.made_from and entries) or entries[-1].made_from == PENDING or self.data is None:
            return False
        return any(x.made_from == wanted.made_from and x.recording in ("", wanted.recording) for x in entries)

    def is_replaceable(self, wanted: Entry) -> bool:
        """Whether it can be made again from the wanted transcript's recording."""
        return bool(self.origins) and all(entry.recording == wanted.recording for entry in self.origins)

    def objection(self, wanted: Entry) -> str:
        """Why it must keep its name, if it must."""
        if not self.origins:
            return "was edited" if self.history else "was not written by this command"
        last = self.origins[-1]
        if last.recording != wanted.recording and is_another_file(last.source, wanted.source):
            return f"is the transcript of {last.source}"
        return ""

    def has_text(self, wanted: Entry, data: bytes) -> bool:
        """Whether it holds `data`, did so before it was edited, or is an earlier release's form of it."""
        if self.origins or self.data is None:
            return self.data == data
        if any(last.contents == wanted.contents and last.made_from != PENDING for last in self.history[-1:]):
            return True
        if self.name.lower().endswith(".json"):  # whose fields grow from release to release
            with suppress(FormatError):
                old, new = from_json(self.data), from_json(data)
                return (old.text, round(old.duration, 1)) == (new.text, round(new.duration, 1))
        return self.data.replace(b"\r\n", b"\n") == data


def is_another_file(first: str, second: str) -> bool:
    """Whether there is a recording at the path `first`, and it is not the one at `second`."""
    is_file = os.path.isfile  # unlike Path's, it never raises
    return first not in (second, STDIN) and is_file(first) and not (is_file(second) and Path(first).samefile(second))


class OutputFolder:
    """`suffixes` has one for each format to write. `files` are the job's, whose own names no numbered copy takes.

    Each file is entered in the manifest as pending before it takes its name, and again afterwards. So wherever a job
    is killed, no file of ours passes for an edit, and no edit for a file that was never written.
    """

    def __init__(
        self, path: Path, suffixes: Mapping[Format, str], files: Sequence[InputFile], settings: object, overwrite: bool
    ) -> None:
        self.path, self.suffixes, self.overwrite = path, suffixes, overwrite
        self.settings = digest(json.dumps(settings).encode())
        self.stems = {folded(file.stem.as_posix()) for file in files}
        self.manifest = Manifest(path)
        with writing_to(path), self.manifest.locked():
            for folder in {file.stem.parent for file in files}:
                with suppress(OSError):  # its files will fail alone
                    remove_partials(path / folder, tag_of(folder))

    def finished(self, file: InputFile) -> list[Path]:
        """Where `file`'s transcript is in each format, or nothing if any is still to be written."""
        places, stem, wanted = [], file.stem.as_posix(), self.entry(file)
        for suffix in self.suffixes.values():
            if self.overwrite or not (found := self.existing(stem + suffix)):
                return []
            is_barred = not found.is_current(wanted) and found.objection(wanted)
            candidates = self.copies(stem, suffix) if is_barred else [found]
            if not (current := next((x for x in candidates if x.is_current(wanted)), None)):
                return []
            places.append(self.path / current.name)
        return places

    def write(self, file: InputFile, transcript: Transcript, is_whole: bool, tell: Callable[[Note], None]) -> None:
        """Writes `file`'s `transcript` in each format, and says through `tell` where any text got a numbered name.

        Unless it `is_whole`, its name has `.partial`, so that it neither replaces a whole one nor passes for one.
        """
        wanted, stem = self.entry(file), file.stem.as_posix()
        partial = f"{stem}.partial"
        for format, suffix in self.suffixes.items():
            data = render(transcript, format).encode()
            try:
                (self.path / stem).parent.mkdir(parents=True, exist_ok=True)
                with self.manifest.locked():
                    if not is_whole:
                        self.place(partial, suffix, wanted._replace(made_from=""), data, tell)
                        continue
                    self.place(stem, suffix, wanted, data, tell)
                    with suppress(OSError):
                        if (found := self.existing(partial + suffix)) and found.is_replaceable(wanted):
                            self.remove(found)
            except OSError as error:  # which names a temporary file, or none
                raise OSError(error.errno, error.strerror, self.path / (stem + suffix)) from error

    def place(self, stem: str, suffix: str, wanted: Entry, data: bytes, tell: Callable[[Note], None]) -> None:
        """Puts `data` under its name or a numbered one, and keeps whatever else lies there."""
        wanted, path = wanted._replace(output=stem + suffix, contents=digest(data)), self.path / (stem + suffix)
        found = None if self.overwrite else self.existing(wanted.output)
        if not found:
            self.store(wanted, data)
        elif found.is_current(wanted):
            return
        elif found.has_text(wanted, data):
            pass
        elif objection := found.objection(wanted):
            copy = self.path / self.write_copy(stem, suffix, wanted, data)
            advice = f"the new text of {wanted.source} is in {copy}, and --overwrite would put it in its place"
            tell(Note(f"{path} {objection}, so it stays; {advice}", is_failure=True))
            return
        elif found.is_replaceable(wanted):
            self.store(wanted, data)
        else:
            copy = self.path / self.set_aside(stem, suffix, found)
            tell(Note(f"{path} may be of an earlier recording, so its old text is now in {copy}", is_failure=False))
            self.store(wanted, data, like=copy)
        for twin in self.copies(stem, suffix):  # the text may have its name back
            if twin.origins and twin.data == data and path.is_file() and path.read_bytes() == data:
                self.transfer([x for x in twin.origins if x.recording != wanted.recording], wanted.output)
                self.remove(twin)
        self.manifest.add(wanted)

    def write_copy(self, stem: str, suffix: str, wanted: Entry, data: bytes) -> str:
        """The numbered name that now holds the new text."""
        copies = list(self.copies(stem, suffix))
        if same := next((copy for copy in copies if copy.is_current(wanted) or copy.has_text(wanted, data)), None):
            if not same.is_current(wanted):
                self.manifest.add(wanted._replace(output=same.name))
            return same.name
        own = next((copy.name for copy in copies if copy.is_replaceable(wanted)), None)
        entry = wanted._replace(output=own or self.free_name(stem, suffix, wanted))
        self.store(entry, data, like=None if own else self.path / wanted.output)
        self.manifest.add(entry)
        return entry.output

    def set_aside(self, stem: str, suffix: str, old: Existing) -> str:
        """The numbered name that now holds the old text."""
        path, name = self.path / old.name, next((x.name for x in self.copies(stem, suffix) if x.data == old.data), None)
        if not name:
            name = self.free_name(stem, suffix, old.origins[-1])
            entry = old.origins[-1]._replace(output=name, made_from=PENDING)
            if path.is_symlink():  # which stays, and gets the new text
                self.store(entry, old.data or b"", like=path)
            else:
                self.manifest.add(entry)
                path.rename(self.path / name)
        self.transfer(old.origins, name)
        return name

    def transfer(self, origins: Sequence[Entry], name: str) -> None:
        """Records that `name` now holds the text that has these `origins`."""
        for entry in dict.fromkeys([x for x in origins if x.made_from != PENDING] or origins):
            self.manifest.add(entry._replace(output=name))

    def store(self, entry: Entry, data: bytes, like: Path | None = None) -> None:
        """Writes `data`, with the mode of the file `like` or of the one that it replaces, and enters it as pending."""
        with atomic(self.path / entry.output, tag_of(Path(entry.output).parent), like) as partial:
            partial.write_bytes(data)
            self.manifest.add(entry._replace(made_from=PENDING))

    def remove(self, found: Existing) -> None:
        if not (path := self.path / found.name).is_symlink():
            path.unlink()

    def entry(self, file: InputFile) -> Entry:
        """What the manifest would say of an output of `file`, but for its name and contents."""
        made_from = "" if file.modified is None else digest(f"{file.size} {file.modified} {self.settings}".encode())
        source = file.source if file.source == STDIN else str(Path(file.source).absolute())
        return Entry("", source, made_from, "", file.fingerprint)

    def existing(self, name: str) -> Existing | None:
        if not (path := self.path / name).exists():
            return None
        data, history = path.read_bytes() if path.is_file() else None, self.manifest.entries.get(name, [])
        contents = None if data is None else digest(data)
        return Existing(name, data, history, [entry for entry in history if entry.contents == contents])

    def is_used(self, name: str) -> bool:
        """A name is not given out again after its file is deleted, so numbers follow the order of events."""
        return name in self.manifest.entries or os.path.lexists(self.path / name)

    def numbered(self, stem: str) -> Iterator[str]:
        """The numbered stems that are in use, and then one that is free."""
        suffixes = {*self.suffixes.values(), *(f".{format}" for format in FORMATS)}
        for number in count(2):
            if folded(numbered := f"{stem}.{number}") not in self.stems:
                yield numbered
                if not any(self.is_used(numbered + suffix) for suffix in suffixes):
                    return

    def copies(self, stem: str, suffix: str) -> Iterator[Existing]:
        return filter(None, (self.existing(numbered + suffix) for numbered in self.numbered(stem)))

    def free_name(self, stem: str, suffix: str, entry: Entry) -> str:
        """With the number that the same transcript has in another format, if it has one."""
        *used, free = self.numbered(stem)
        for numbered in used:
            siblings = (x for format in FORMATS for x in self.manifest.entries.get(f"{numbered}.{format}", [])[-1:])
            is_same = any((x.made_from, x.recording) == (entry.made_from, entry.recording) for x in siblings)
            if is_same and not self.is_used(numbered + suffix):
                return numbered + suffix
        return free + suffix


def tag_of(folder: Path) -> str:
    """For temporary files in this subfolder. A command that has it as its own output folder gets another tag."""
    return digest(os.fsencode(folder))[:4]


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Makes `folder`, and names it in any failure."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):  # which is better known before hours of work
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        yield
    except OSError as error:
        raise FormatError(f"cannot write to {folder}: {error.strerror}; choose another folder") from error


@contextmanager
def sole_folder_job(folder: Path) -> Iterator[None]:
    """Refuses while another folder job writes to `folder`, since both would transcribe the same files."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / JOB_LOCK, timeout=0)
    with writing_to(folder):
        try:
            held = lock.acquire()
        except Timeout:
            raise FormatError(f"another job is writing to {folder}; let it end, or choose another folder") from None
    with held:
        yield
