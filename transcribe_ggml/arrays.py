"""The type of samples, features and a graph's inputs and outputs."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
