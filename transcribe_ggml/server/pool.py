"""The models that clients may ask for. Nothing that a client sends is ever opened as a path or downloaded."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..checkpoints.folder import CONFIGURATIONS
from ..checkpoints.resolve import aliases, locate
from ..errors import ModelError, TranscribeError
from ..model import Model
from .errors import SEE_LOG, ApiError, logger

MODEL_SUFFIXES = (".gguf", ".bin", ".nemo")

Source = str | Path  # an alias or a Hub repository, or else an absolute path


def absolute(path: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111  (pathlib's would follow links)


def source_of(entry: str) -> Source:
    return entry if isinstance(locate(entry), str) else absolute(entry)


def public_name(source: Source) -> str:
    return source.name if isinstance(source, Path) else source


def is_checkpoint(path: Path) -> bool:
    return any(os.path.isfile(path / name) for name in CONFIGURATIONS)  # noqa: PTH113  (pathlib's may raise)


def models_in(source: Source) -> Iterator[Source]:
    if isinstance(source, str) or not source.is_dir() or is_checkpoint(source):
        yield source
        return
    for path in sorted(source.iterdir()):
        is_model = path.suffix in MODEL_SUFFIXES or is_checkpoint(path)
        if is_model and not path.is_symlink():  # a link may lead anywhere
            yield path


def version_of(source: Source) -> object:
    """Changes when a model's file, or one in its folder, is replaced or written to."""
    if isinstance(source, str):
        return None
    stats = (path.stat() for path in (sorted(source.iterdir()) if source.is_dir() else [source]) if path.is_file())
    return [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]


class Loaded(NamedTuple):
    source: Source
    version: object
    model: Model

    def is_up_to_date(self) -> bool:
        try:
            self.model._open_parts()
        except ModelError:  # it can no longer answer
            return False
        return self.version == version_of(self.source)


class ModelPool:
    """Holds the current model, and the last other one that a request named."""

    def __init__(self, load: Callable[[Source], Model], first: str, others: Sequence[str]) -> None:
        self._load, self._loading = load, threading.Lock()
        self._given = [source_of(entry) for entry in (first, *others)]
        self._current = Loaded(self._given[0], version_of(self._given[0]), load(self._given[0]))
        self._spare: Loaded | None = None
        self._logged: dict[Source, str] = {}  # why each last failed to load

    def names(self) -> list[str]:
        """The current model's comes first."""
        return list(dict.fromkeys(map(public_name, self._sources())))

    def source_for(self, name: str | None) -> Source:
        """A name that means nothing here, such as whisper-1, stands for the current model."""
        return self._source(name) if name and (name in aliases() or name in self.names()) else self._current.source

    def model(self, name: str | None = None) -> Model:
        """The one that a request names. Only `switch` replaces the current one, whatever happens to its file."""
        source, current = self.source_for(name), self._current
        return (current if source == current.source else self._loaded(source)).model

    def languages(self, name: str) -> tuple[str, ...]:
        """As far as they are known without loading it."""
        known = next((held.model for held in self._held(self._source(name))), None) or aliases().get(name)
        return known.languages if known else ()

    def switch(self, name: str) -> None:
        """Requests under way keep their model. If this one does not load, the current one stays."""
        self._current, self._spare = self._loaded(self._source(name)), None

    def _sources(self) -> list[Source]:
        """Folders are read anew, since apps download into them."""
        return [self._current.source, *(source for given in self._given for source in models_in(given))]

    def _source(self, name: str) -> Source:
        for source in self._sources():
            if name == public_name(source) or Path(os.path.abspath(name)) == source:  # noqa: PTH100
                return source
        advice = f"choose from {', '.join(self.names())}, or start it with --models NAME or --models FOLDER"
        raise ApiError(404, f"this server does not offer that model; {advice}", "model_not_found", "model")

    def _held(self, source: Source) -> list[Loaded]:
        return [held for held in (self._current, self._spare) if held and held.source == source]

    def _loaded(self, source: Source) -> Loaded:
        """As its files are now."""

        def up_to_date() -> Loaded | None:
            return next((held for held in self._held(source) if held.is_up_to_date()), None)

        try:
            if loaded := up_to_date():
                return loaded
            with self._loading:
                if not (loaded := up_to_date()):
                    self._spare = None
                    self._spare = loaded = Loaded(source, version_of(source), self._load(source))
                return loaded
        except TranscribeError as error:
            if self._logged.get(source) != str(error):
                self._logged[source] = str(error)
                logger.error("%s", error)
            message = f"the model {public_name(source)!r} does not load; {SEE_LOG}"
            raise ApiError(400, message, "invalid_value", "model") from None
