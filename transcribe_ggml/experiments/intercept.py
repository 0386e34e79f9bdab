"""Experiments watch a model from outside, so that no family has to know about them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any


@contextmanager
def intercepted(owner: object, method: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """Sends calls of one object's method to `replacement`, with the real method as their first argument."""
    setattr(owner, method, partial(replacement, getattr(owner, method)))
    try:
        yield
    finally:
        delattr(owner, method)


def name_of(function: Callable[..., Any]) -> str:
    """Tells a model's graphs apart, and is the same for another copy of the model."""
    return getattr(function, "__qualname__", type(function).__name__)
