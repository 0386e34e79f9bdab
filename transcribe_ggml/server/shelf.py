"""The models that clients may ask for. Nothing that a client sends is ever opened as a path or downloaded."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..checkpoints.resolve import aliases, locate
from ..model import Model
from .refusals import Refusal

MODEL_SUFFIXES = (".gguf", ".bin", ".nemo")


def is_checkpoint(path: Path) -> bool:
    return any((path / name).is_file() for name in ("config.json", "config.yaml"))


def listed(entry: str) -> Iterator[tuple[str, str]]:
    """The public name of each model that `entry` stands for, and what to load. Paths stay private."""
    if isinstance(locate(entry), str):
        yield entry, entry
        return
    path = absolute(entry)
    if not path.is_dir() or is_checkpoint(path):
        yield path.name, str(path)
        return
    for inner in sorted(path.iterdir()):
        is_model = is_checkpoint(inner) if inner.is_dir() else inner.suffix in MODEL_SUFFIXES
        if is_model and inner.resolve().parent == path.resolve():  # a link may lead anywhere
            yield inner.name, str(inner)


def absolute(path: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111  (pathlib's would follow links)


class Shelf:
    """Holds the current model, and the last other one that a request named."""

    def __init__(self, load: Callable[[str], Model], first: str, others: Sequence[str]) -> None:
        self._load, self._others, self._loading = load, others, threading.Lock()
        model, self._first = load(first), next(listed(first))
        self._current = self._first[1], model
        self._spare: tuple[str, Model] | None = None
        self.offered()  # so that a mistyped name shows at the start

    def offered(self) -> dict[str, str]:
        """Names to sources, the current model first. Folders are read anew, since apps download into them."""
        found = [self._first, *(pair for entry in self._others for pair in listed(entry))]
        offered: dict[str, str] = {}
        for name, source in sorted(found, key=lambda pair: pair[1] != self._current[0]):
            offered.setdefault(name, source)
        return offered

    def model(self, name: str | None = None) -> Model:
        """A name that means nothing here, such as whisper-1, gets the current model."""
        if name and (name in aliases() or name in self.offered()):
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

    def _source(self, name: str) -> str:
        offered = self.offered()
        if name in offered:
            return offered[name]
        if "\0" not in name and (source := str(absolute(name))) in offered.values():
            return source
        advice = f"choose from {', '.join(offered)}, or start it with --models NAME or --models FOLDER"
        raise Refusal(404, f"this server does not offer the model {name!r}; {advice}", "model_not_found", "model")

    def _held(self, source: str) -> Model | None:
        return next((held[1] for held in (self._current, self._spare) if held and held[0] == source), None)

    def _loaded(self, source: str) -> Model:
        if model := self._held(source):
            return model
        with self._loading:
            if not (model := self._held(source)):
                self._spare = None
                self._spare = source, (model := self._load(source))
            return model
