"""What a model's name means. The modules that download and convert are imported only on a first run."""

import os
import re
from pathlib import Path

from ..errors import ModelError
from ..families import families, family_for
from ..families.base import Alias, Contents, Stored
from ..files import atomic
from ..ggml import GgufFile
from .cache import cache_path, cached, fingerprint
from .legacy import is_legacy
from .quantize import DEFAULT_QUANT, QUANTS, quant_name

DEFAULT_MODEL = "granite-5"
CONVERTER_VERSION = 1  # raise it whenever the same checkpoint would convert to other bytes
REPOSITORY_ID = re.compile(r"\w[\w.-]*/[\w.-]+(?<!\.gguf|\.nemo)(?<!\.bin)")

ModelName = str | os.PathLike[str]


def aliases() -> dict[str, Alias]:
    """The default first, and the families that time their words before those that do not."""
    ranked = sorted(families(), key=lambda family: (not family.traits.word_times, family.architecture))
    return {name: alias for family in ranked for name, alias in family.aliases.items()}


def locate(model: ModelName) -> Path | str:
    """A local path, or a Hub repository's id."""
    if model in aliases():
        return aliases()[str(model)].repository
    path = Path(model).expanduser()
    if model and os.path.exists(path):  # noqa: PTH110  (Path.exists raises on a name that is too long)
        return path.resolve()
    if isinstance(model, str) and REPOSITORY_ID.fullmatch(model):
        return model
    choices = (
        f"{', '.join(aliases())}, a Hub repository, a checkpoint folder, or a .gguf, .nemo or whisper.cpp .bin file"
    )
    raise ModelError(f"there is no model {os.fspath(model)!r}; choose {choices}")


def write(source: Path | str, quant: str, path: Path) -> None:
    from .folder import publishers_contents
    from .hub import download
    from .write import write_gguf

    if isinstance(source, Path) and is_gguf(source):
        file = GgufFile(source)
        family_for(file)
        tensors = {name: Stored(file.stored_shapes[name], x.numpy) for name, x in file.tensors.items()}
        write_gguf(Contents(file.metadata, tensors), quant, path)
    else:
        with publishers_contents(source if isinstance(source, Path) else download(source), str(source)) as contents:
            write_gguf(contents, quant, path)


def is_gguf(path: Path) -> bool:
    return not path.is_dir() and path.suffix != ".nemo" and not is_legacy(path)


def cached_quants(alias: Alias) -> list[str]:
    return [quant for quant in QUANTS if cache_path(alias.repository, f"{quant}.gguf", [CONVERTER_VERSION]).exists()]


def open_gguf(model: ModelName, quant: str | None = None) -> GgufFile:
    """With no `quant`, a GGUF file is taken as it is and anything else becomes q8_0."""
    source, chosen = locate(model), quant_name(quant or DEFAULT_QUANT)
    version: list[object] = [CONVERTER_VERSION]
    if isinstance(source, Path):
        if is_gguf(source):
            file = GgufFile(source)
            if quant is None or file.metadata.get("general.file_type") == QUANTS[chosen].file_type:
                return file
        parts = sorted(source.iterdir()) if source.is_dir() else [source]
        version += [(part.name, fingerprint(part.stat())) for part in parts if part.is_file()]
    return cached(str(source), f"{chosen}.gguf", version, lambda path: write(source, chosen, path), GgufFile)


def convert(model: ModelName, output: str | os.PathLike[str], quant: str = DEFAULT_QUANT) -> None:
    """Writes `model` as a GGUF file that this package and transcribe.cpp both load."""
    source, quant, path = locate(model), quant_name(quant), Path(output)
    if source == path.resolve():
        raise ModelError(f"converting would overwrite {path}, the model itself; choose another output")
    try:
        with atomic(path) as partial:
            partial.touch()  # fail before a download, not after
            write(source, quant, partial)
    except OSError as error:
        raise ModelError(
            f"cannot write {path}: {error.strerror or error}; check its folder and the free space"
        ) from error
