"""What a model's name means. The modules that download and convert are imported only on a first run."""

import os
import re
import shutil
from contextlib import suppress
from functools import partial
from io import FileIO
from pathlib import Path

from ..errors import ModelError
from ..families import families, family_for
from ..families.base import Alias
from ..files import atomic
from ..ggml import GgufHeader
from ..nn.conversion import Contents, Stored
from .cache import HUGE_PAGE, CachedGguf, ModelCache
from .digests import file_digest, forget_expired
from .layout import checkpoint_files
from .legacy import is_legacy
from .quantize import DEFAULT_QUANT, QUANTS, QuantName, quant_name
from .verify import VerifiedTensors

DEFAULT_MODEL = "granite-5"
CONVERTER_VERSION = 2  # raise it whenever the same checkpoint would convert to other bytes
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


def is_gguf(path: Path) -> bool:
    return not path.is_dir() and path.suffix != ".nemo" and not is_legacy(path)


def cache_of(source: Path | str) -> ModelCache:
    """A local model is known by its contents, so it keeps its place in the cache when it is moved or copied."""
    if isinstance(source, str):
        return ModelCache.of(source, source.rpartition("/")[2], source)
    try:
        if not (source.is_dir() or source.is_file()):
            raise ModelError(f"{source} is not a file or a folder; save the model first")
        if is_gguf(source):
            with FileIO(source) as file:  # another program's model is refused before it is read through
                return ModelCache.of(source, "gguf", file_digest(file, lambda: family_for(GgufHeader(source))))
        key: list[object] = [source.name]  # which becomes the model's
        for name, path in (checkpoint_files(source) if source.is_dir() else {"": source}).items():
            with FileIO(path) as file:
                key.append((name, file_digest(file)))
        return ModelCache.of(source, source.name, key)
    except OSError as error:
        raise ModelError(f"cannot read {error.filename or source}: {error.strerror}") from error


def is_orphan(cache: ModelCache) -> bool:
    """Whether the local model that it was made from is gone or has changed."""
    try:
        return cache.source is None or cache_of(cache.source).folder != cache.folder
    except ModelError:
        return True


def remove_orphans(beside: ModelCache) -> None:
    """Makes room for a new model. Another machine's paths mean nothing here, so what it made stays."""
    forget_expired()
    for cache in ModelCache.all():
        holds_source = Path(str(beside.source)).parent == cache.folder
        if cache.host == beside.host and cache.folder != beside.folder and not holds_source and is_orphan(cache):
            with suppress(OSError):
                cache.remove(wait=False)


def cached_quants(alias: Alias) -> list[str]:
    return [quant for quant in QUANTS if cache_of(alias.repository).files(f"{quant}.gguf", CONVERTER_VERSION)]


def write(source: Path | str, quant: str, path: Path) -> None:
    from .folder import publishers_contents
    from .write import write_gguf

    if isinstance(source, Path) and is_gguf(source):
        header = GgufHeader(source)
        family_for(header)
        read = VerifiedTensors(header).values
        tensors = {name: Stored(info.shape, partial(read, name)) for name, info in header.infos.items()}
        write_gguf(Contents(header.metadata, tensors), quant, path)
    else:
        known = next((alias for alias in aliases().values() if alias.repository == source), None)
        with publishers_contents(source, known) as contents:
            write_gguf(contents, quant, path)


def copy(source: Path, path: Path) -> None:
    """A user's file is never mapped, since they may overwrite it. Its copy is verified, once."""
    with source.open("rb") as original, path.open("wb") as out:
        shutil.copyfileobj(original, out, HUGE_PAGE)
    tensors = VerifiedTensors(GgufHeader(path, str(source)))
    for name in tensors.header.infos:
        tensors.stored(name)


def open_gguf(model: ModelName, quant: str | None = None) -> CachedGguf:
    """With no `quant`, a GGUF file is taken as it is and anything else becomes q8_0."""
    source = locate(model)
    variant: str = quant_name(quant or DEFAULT_QUANT)
    cache, original = cache_of(source), None
    if isinstance(source, Path) and is_gguf(source):  # noqa: SIM102
        if quant is None or GgufHeader(source).metadata.get("general.file_type") == QUANTS[variant].file_type:
            variant, original = "copy", source

    def write_unchanged(path: Path) -> None:
        remove_orphans(cache)
        if original:
            copy(original, path)
        else:
            write(source, variant, path)
        if cache_of(source).folder != cache.folder:
            raise ModelError(f"{source} changed while it was read; load it again")

    return cache.open(f"{variant}.gguf", CONVERTER_VERSION, write_unchanged, partial(CachedGguf, cache, variant))


def convert(model: ModelName, output: str | os.PathLike[str], quant: QuantName = DEFAULT_QUANT) -> None:
    """Writes a GGUF file that this package and transcribe.cpp both load.

    Args:
        model: Anything that `load` takes.
        output: The file to write. It is replaced only once it is whole.
        quant: How the weights are stored.
    """
    source, quant, path = locate(model), quant_name(quant), Path(output)
    if source == path.resolve():
        raise ModelError(f"converting would overwrite {path}, the model itself; choose another output")
    try:
        with atomic(path) as unfinished:
            unfinished.touch()  # fail before a download, not after
            write(source, quant, unfinished)
    except OSError as error:
        raise ModelError(
            f"cannot write {path}: {error.strerror or error}; check its folder and the free space"
        ) from error
