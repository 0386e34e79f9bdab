"""What a backend's graphs cost."""

from dataclasses import dataclass

from ..native import Pointer, ffi, lib, text

FREE = {"NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"}


@dataclass
class Cost:
    nodes: int = 0
    seconds: float = 0.0


class Profile(dict[str, Cost]):
    """By operation: ggml's in capitals, and the tuned kernels by their own names."""

    def add(self, graph: Pointer, microseconds: Pointer) -> None:
        for node, time in zip(ffi.unpack(lib.ggml_graph_nodes(graph), len(microseconds)), microseconds, strict=True):
            if (name := text(lib.ggml_op_desc(node))) not in FREE:
                cost = self.setdefault(text(lib.ggml_get_name(node)) if name == "CUSTOM" else name, Cost())
                cost.nodes += 1
                cost.seconds += time / 1e6
