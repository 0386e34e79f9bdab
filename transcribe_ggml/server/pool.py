"""The models that clients may ask for. Nothing that a client sends is ever opened as a path or downloaded."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..checkpoints.folder import CONFIGURATIONS
from ..checkpoints.resolve import aliases, locate
from ..model import Model
from .errors import ApiError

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


class ModelPool:
    """Holds the current model, and the last other one that a request named."""

    def __init__(self, load: Callable[[Source], Model], first: str, others: Sequence[str]) -> None:
        self._load, self._loading = load, threading.Lock()
        self._given = [source_of(entry) for entry in (first, *others)]
        self._current = self._given[0], load(self._given[0])
        self._spare: tuple[Source, Model] | None = None

    def names(self) -> list[str]:
        """The current model's comes first."""
        return list(dict.fromkeys(map(public_name, self._sources())))

    def model(self, name: str | None = None) -> Model:
        """A name that means nothing here, such as whisper-1, gets the current model."""
        if name and (name in aliases() or name in self.names()):
            return self._loaded(self._source(name))
        return self._current[1]

    def languages(self, name: str) -> tuple[str, ...]:
        """As far as they are known without loading it."""
        known = self._held(self._source(name)) or aliases().get(name)
        return known.languages if known else ()

    def switch(self, name: str) -> None:
        """Requests under way keep their model. If this one does not load, the current one stays."""
        source = self._source(name)
        self._current, self._spare = (source, self._loaded(source)), None

    def _sources(self) -> list[Source]:
        """Folders are read anew, since apps download into them."""
        return [self._current[0], *(source for given in self._given for source in models_in(given))]

    def _source(self, name: str) -> Source:
        for source in self._sources():
            if name == public_name(source) or Path(os.path.abspath(name)) == source:  # noqa: PTH100
                return source
        advice = f"choose from {', '.join(self.names())}, or start it with --models NAME or --models FOLDER"
        raise ApiError(404, f"this server does not offer the model {name!r:.200}; {advice}", "model_not_found", "model")

    def _held(self, source: Source) -> Model | None:
        return next((held[1] for held in (self._current, self._spare) if held and held[0] == source), None)

    def _loaded(self, source: Source) -> Model:
        if model := self._held(source):
            return model
        with self._loading:
            if not (model := self._held(source)):
                self._spare = None
                self._spare = source, (model := self._load(source))
            return model
