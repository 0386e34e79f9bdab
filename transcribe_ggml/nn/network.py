"""What every model with weights of its own has, whether it recognizes speech or not."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

from ..ggml import Backend, Constant, Tensor, Weights
from .conversion import Checkpoint, Contents, with_names


class WeightFile(Protocol):
    metadata: dict[str, Any]
    tensors: dict[str, Constant]


class Network(ABC):
    architecture: ClassVar[str]  # as GGUF names it
    gguf_names: ClassVar[Mapping[str, str]] = {}  # parts of the names that `nn` reads, and the GGUF layout's for them

    def __init__(self, file: WeightFile, backend: Backend) -> None:
        self.backend, self.metadata = backend, file.metadata
        self.weights = Weights(with_names(file.tensors, {part: ours for ours, part in self.gguf_names.items()}))

    @staticmethod
    @abstractmethod
    def convert(checkpoint: Checkpoint) -> Contents:
        """The checkpoint under the GGUF layout's keys and tensor names."""

    @abstractmethod
    def run_once(self) -> object:
        """Runs each of its graphs, on any input."""

    def graphs(self) -> list[Tensor]:
        """Their outputs, traced without computing. That shows what the weights lack, and which of them to pack."""
        with self.backend.dry_run() as traced:
            self.run_once()
        return traced
