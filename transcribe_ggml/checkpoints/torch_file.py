"""Reads the tensors that `torch.save` wrote. The pickle in the file can build only the stand-ins named here."""

import io
import math
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, ClassVar, NamedTuple

import ml_dtypes
import numpy as np

from ..arrays import Array
from ..nn.conversion import Stored

STORAGE_TYPES = {
    "FloatStorage": np.float32,
    "DoubleStorage": np.float64,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "BoolStorage": np.bool_,
}
MOST_AXES = 8
# torch compresses nothing, but an archive may have been made again. Weights shrink little, and an index is small.
SMALL_MEMBER, MOST_COMPRESSION = 16 << 20, 20


class Storage(NamedTuple):
    member: zipfile.ZipInfo
    dtype: np.dtype[Any]


def member_of(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    member = archive.getinfo(name)
    if member.file_size > max(SMALL_MEMBER, MOST_COMPRESSION * member.compress_size):
        raise pickle.UnpicklingError(f"{name} unpacks to {member.file_size >> 20} MB, which no weights do")
    return member


class TensorUnpickler(pickle._Unpickler):  # the C one allocates whatever a damaged memo index asks for
    stack: list[Any]

    def __init__(self, archive: zipfile.ZipFile) -> None:
        (index,) = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        super().__init__(io.BytesIO(archive.read(member_of(archive, index))))
        self.archive, self.root = archive, index.removesuffix("data.pkl")

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return lambda: {}
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: self.tensor(storage, offset, shape, strides)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module == "torch" and name in STORAGE_TYPES:
            return name
        raise pickle.UnpicklingError(f"it holds {f'{module}.{name}'!r:.80}, which is not a tensor and will not be run")

    def persistent_load(self, identifier: Any) -> Storage:
        _, kind, key, *_ = identifier
        if not (isinstance(kind, str) and isinstance(key, str)):
            raise pickle.UnpicklingError("a tensor's storage is damaged")
        return Storage(member_of(self.archive, f"{self.root}data/{key}"), np.dtype(STORAGE_TYPES[kind]))

    def tensor(self, storage: Storage, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Stored:
        archive, width, shape, strides = self.archive, storage.dtype.itemsize, (*shape,), (*strides,)
        if len(shape) > MOST_AXES or not all(type(n) is int and 0 <= n < 1 << 63 for n in (offset, *shape, *strides)):
            raise pickle.UnpicklingError("a tensor's shape is damaged")
        last = offset + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
        if max(last + 1, math.prod(shape)) * width > storage.member.file_size:
            raise pickle.UnpicklingError("a tensor is larger than its data")

        def read() -> Array:
            try:
                data = archive.read(storage.member)
                return np.ndarray(shape, storage.dtype, data, offset * width, [stride * width for stride in strides])
            except Exception as error:  # as each of zipfile's decompressors has its own
                raise pickle.UnpicklingError(f"its weights are damaged ({error})") from error

        return Stored(shape, read)

    def set_items(self, items: list[Any]) -> None:
        """Only under plain keys: a tuple that holds another twice, and so on, takes for ever to hash."""
        self.stack[-1].update(pair for pair in zip(items[::2], items[1::2], strict=True) if isinstance(pair[0], str))

    def refuse(self) -> None:
        raise pickle.UnpicklingError("it holds something that is not a tensor")

    dispatch: ClassVar[dict[int, Callable[[Any], Any]]] = pickle._Unpickler.dispatch | {
        pickle.SETITEM[0]: lambda self: self.set_items([self.stack.pop(-2), self.stack.pop()]),
        pickle.SETITEMS[0]: lambda self: self.set_items(self.pop_mark()),
        pickle.BUILD[0]: lambda self: self.stack.pop(),  # no attribute is of use, and one could change a tensor
        # torch writes none of these, which hash anything or allocate what they are told to.
        **dict.fromkeys(pickle.DICT + pickle.ADDITEMS + pickle.FROZENSET + pickle.BYTEARRAY8, refuse),
    }


def torch_tensors(file: Path | IO[bytes]) -> dict[str, Stored]:
    """Raises UnpicklingError if it is damaged, as reading a tensor may later. An open `file` must stay so."""
    try:
        saved = TensorUnpickler(zipfile.ZipFile(file)).load()
        return {name: x for name, x in saved.get("state_dict", saved).items() if isinstance(x, Stored)}
    except Exception as error:  # a damaged pickle can raise anything
        raise pickle.UnpicklingError(str(error)[:200] or "its weights are damaged") from error
