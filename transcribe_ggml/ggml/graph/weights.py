"""A model's tensors, reached by the parts of their names: `w.blocks[3].attn.q.weight`."""

from collections.abc import Callable, Hashable, Mapping
from functools import wraps
from typing import Any, Concatenate

from ...errors import GraphError
from .tensor import Constant


class Weights:
    """A read-only view of the tensors under one prefix, which `str()` gives."""

    def __init__(self, tensors: Mapping[str, Constant], prefix: str = "") -> None:
        self._tensors, self._prefix = tensors, prefix
        self._kept: dict[Hashable, Any] = {}

    def __str__(self) -> str:
        return self._prefix.removesuffix(".")

    def __getitem__(self, part: int | str) -> Weights:
        if part not in self._kept:
            self._kept[part] = Weights(self._tensors, f"{self._prefix}{part}.")
        view: Weights = self._kept[part]
        return view

    def __getattr__(self, part: str) -> Weights:
        if part.startswith("_"):
            raise AttributeError(part)
        return self[part]

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._tensors

    def tensor(self, name: str) -> Constant:
        try:
            return self._tensors[self._prefix + name]
        except KeyError:
            raise GraphError(f"there is no tensor {self._prefix}{name}") from None

    @property
    def weight(self) -> Constant:
        return self.tensor("weight")

    @property
    def bias(self) -> Constant | None:
        return self._tensors.get(self._prefix + "bias")


def derived[**Options, Derived](
    function: Callable[Concatenate[Weights, Options], Derived],
) -> Callable[Concatenate[Weights, Options], Derived]:
    """Computes a function of weights once, and keeps the result as long as they live."""

    @wraps(function)
    def once(w: Weights, /, *args: Options.args, **kwargs: Options.kwargs) -> Derived:
        key = (function, args, *kwargs.items())
        if key not in w._kept:
            w._kept[key] = function(w, *args, **kwargs)
        result: Derived = w._kept[key]
        return result

    return once
