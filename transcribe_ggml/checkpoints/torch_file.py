"""Reads the tensors that `torch.save` wrote. The pickle in the file can build only the stand-ins named here."""

import math
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ..errors import ModelError
from ..families.base import Stored
from ..ggml import Array

STORAGE_TYPES = {
    "FloatStorage": np.float32,
    "DoubleStorage": np.float64,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "BoolStorage": np.bool_,
}


class Mapping(dict[str, Any]):
    """Stands in for OrderedDict, on which a pickle may set attributes."""


class Storage(NamedTuple):
    member: str
    dtype: np.dtype[Any]
    size: int  # in bytes


class TensorUnpickler(pickle._Unpickler):  # the C one allocates whatever a damaged memo index asks for
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        (index,) = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        super().__init__(archive.open(index))
        self.path, self.archive, self.root = path, archive, index.removesuffix("data.pkl")

    def find_class(self, module: str, name: str) -> Any:
        # Fresh objects each time, since a pickle can set attributes on whatever it is given.
        if (module, name) == ("collections", "OrderedDict"):
            return lambda: Mapping()
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: self.tensor(storage, offset, shape, strides)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module == "torch" and name in STORAGE_TYPES:
            return name
        raise pickle.UnpicklingError(f"it holds {module}.{name}, which is not a tensor and will not be run")

    def persistent_load(self, identifier: Any) -> Storage:
        _, kind, key, *_ = identifier
        member = f"{self.root}data/{key}"
        return Storage(member, np.dtype(STORAGE_TYPES[kind]), self.archive.getinfo(member).file_size)

    def tensor(self, storage: Storage, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Stored:
        path, width = self.path, storage.dtype.itemsize
        last = offset + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
        if not all(type(n) is int and n >= 0 for n in (offset, *shape, *strides)):
            raise pickle.UnpicklingError("a tensor's shape is damaged")
        if max(last + 1, math.prod(shape)) * width > storage.size:
            raise pickle.UnpicklingError("a tensor is larger than its data")

        def read() -> Array:
            try:
                with zipfile.ZipFile(path) as archive:
                    data = archive.read(storage.member)
                return np.ndarray(shape, storage.dtype, data, offset * width, [stride * width for stride in strides])
            except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, TypeError) as error:
                raise ModelError(f"the weights in {path.name} are damaged ({error}); download them again") from error

        return Stored(tuple(shape), read)


def torch_tensors(path: Path) -> dict[str, Stored]:
    with zipfile.ZipFile(path) as archive:
        try:
            saved = TensorUnpickler(path, archive).load()
            return {name: x for name, x in saved.get("state_dict", saved).items() if isinstance(x, Stored)}
        except Exception as error:  # a damaged pickle can raise anything
            raise pickle.UnpicklingError(str(error) or "its weights are damaged") from error
