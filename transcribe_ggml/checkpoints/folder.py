"""Checkpoints as transformers, NeMo, FunASR and whisper.cpp save them, read without torch."""

import io
import json
import pickle
import re
import shutil
import tarfile
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import cache, cached_property, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import ml_dtypes  # noqa: F401  (teaches numpy the bfloat16 that safetensors asks it for)
import yaml
from huggingface_hub import metadata_load
from safetensors import SafetensorError, safe_open

from ..arrays import Array
from ..errors import ModelError
from ..families import families
from ..families.base import Alias, Family
from ..files import cache_folder
from ..nn.conversion import Checkpoint, Contents, Stored, with_names
from .hub import Repository
from .layout import WEIGHT_FILES, checkpoint_files
from .legacy import LegacyFile, is_legacy
from .torch_file import torch_tensors
from .verify import check_values

# Each configuration file, and its key for the kind of model.
CONFIGURATIONS = {"config.json": "model_type", "config.yaml": "model", "model_config.yaml": "target"}
NEMO_MEMBER = re.compile(r"model_config\.yaml|model_weights\.ckpt|\w*tokenizer\.model")
SHARD = re.compile(r".*-\d+-of-(\d+)\.\w+")
DAMAGE = (OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, SafetensorError, yaml.YAMLError)
ARCHIVE_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, pickle.UnpicklingError)


class Files(ABC):
    """A checkpoint that is made of named files."""

    names: Collection[str]
    config: dict[str, Any]

    @abstractmethod
    def content(self, name: str) -> bytes: ...

    def matching(self, *patterns: str) -> list[str]:
        """The names that match the first pattern that any does."""
        for pattern in patterns:
            if found := [
                x for x in sorted(self.names) if fnmatchcase(x, pattern) and x.count("/") == pattern.count("/")
            ]:
                return found
        raise KeyError(patterns[0])

    def read(self, *patterns: str) -> bytes:
        if patterns == ("tokenizer.json",) and "tokenizer.json" not in self.names and "vocab.json" in self.names:
            return self._joined_tokenizer()
        return self.content(self.matching(*patterns)[0])

    def family(self, name: str) -> type[Family]:
        """Also reads the configuration, so that a model that we cannot run is refused before its weights are read."""
        for filename, key in CONFIGURATIONS.items():
            try:
                self.config = (json.loads if filename.endswith(".json") else yaml.safe_load)(self.read(filename))
                model_type = self.config[key].rpartition(".")[2]
            except DAMAGE:
                continue
            return family_of(model_type, name)
        raise UnknownModel(
            f"{name} has no config.json that names a model type; give a checkpoint's folder or .nemo file"
        )

    def _joined_tokenizer(self) -> bytes:
        """A tokenizer.json from the files that transformers' slow byte-level tokenizers save in its place."""
        merges = self.read("merges.txt").decode().removeprefix("#version: 0.2").split("\n")
        pieces = json.loads(self.read("vocab.json"))
        model = {"vocab": pieces, "merges": [pair.strip() for pair in merges if pair]}
        added = [*json.loads(self.read("added_tokens.json")).items(), *(x for x in pieces.items() if x[0][:2] == "<|")]
        tokens = [{"id": index, "content": piece, "special": not piece[2:3].isdigit()} for piece, index in added]
        return json.dumps({"added_tokens": tokens, "model": model, "decoder": {"type": "ByteLevel"}}).encode()


class UnknownModel(ModelError):
    """A folder's configuration is absent, or is for a model that no family converts."""


class Folder(Files):
    """On this machine or on the Hub. `fetch` gives the path of one of the `names`."""

    def __init__(self, names: Collection[str], fetch: Callable[[str], Path], stack: ExitStack) -> None:
        self.names, self.fetch, self.stack = names, cache(fetch), stack

    def content(self, name: str) -> bytes:
        return self.fetch(name).read_bytes()

    @cached_property
    def tensors(self) -> dict[str, Stored]:
        names, tensors = self.matching(*WEIGHT_FILES), {}
        if (shard := SHARD.fullmatch(names[0])) and len(names) < int(shard[1]):
            raise KeyError(f"{int(shard[1]) - len(names)} of the shards like {names[0]}")
        for name in names:
            if name.endswith(".safetensors"):
                # Not mapped: the pages that were read would stay in memory, and a change to the file could kill us.
                file = self.stack.enter_context(safe_open(self.fetch(name), "numpy", backend="pread"))
                for key in file.keys():  # noqa: SIM118
                    tensors[key] = Stored(tuple(file.get_slice(key).get_shape()), partial(file.get_tensor, key))
            else:
                tensors |= torch_tensors(self.stack.enter_context(self.fetch(name).open("rb")))
        return tensors

    def model_card(self) -> dict[str, Any]:
        return (metadata_load(self.fetch("README.md")) if "README.md" in self.names else None) or {}


class NemoArchive(Files):
    """Only the members that we read, without their folders. NeMo puts a hash before each tokenizer's name."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        tar = stack.enter_context(tarfile.open(path))  # noqa: SIM115
        self.members: dict[str, IO[bytes]] = {}
        for member in tar:
            name = member.name.rpartition("/")[2]
            if member.isreg() and NEMO_MEMBER.fullmatch(name) and (content := tar.extractfile(member)):
                is_compressed = not isinstance(tar.fileobj, io.BufferedReader)  # so each seek back would start over
                self.members[name] = stack.enter_context(unpacked(content)) if is_compressed else content
        self.names = self.members.keys()

    def content(self, name: str) -> bytes:
        self.members[name].seek(0)
        return self.members[name].read()

    @cached_property
    def tensors(self) -> dict[str, Stored]:
        return torch_tensors(self.members["model_weights.ckpt"])


def unpacked(content: IO[bytes]) -> IO[bytes]:
    try:
        file: IO[bytes] = TemporaryFile(dir=cache_folder())  # noqa: SIM115
    except OSError:
        file = io.BytesIO()
    shutil.copyfileobj(content, file)
    return file


def family_of(model_type: str, name: str) -> type[Family]:
    for family in families():
        if model_type in family.model_types:
            return family
    known = ", ".join(kind for family in families() for kind in family.model_types)
    raise UnknownModel(f"{name} is a {model_type!r} model; the supported types are {known}")


def described(card: dict[str, Any], known: Alias | None) -> dict[str, Any]:
    """The languages and the licence. A card may be absent from an offline cache, and an alias knows both."""
    if known and not card:
        return {"general.languages": list(known.languages), "general.license": known.licence.lower()}
    named = card.get("language") or []
    # YAML reads Norwegian's code as False.
    codes = [code or "no" for code in ([named] if isinstance(named, str) else named) if code != "multilingual"]
    return {"general.languages": codes, "general.license": card.get("license")}


def convert_path(path: Path, stack: ExitStack) -> tuple[type[Family], Contents, dict[str, Any]]:
    """The family, the contents and the model card. Beside a loose file, a README is not its own."""
    checkpoint: Checkpoint
    if is_legacy(path):
        checkpoint = LegacyFile(path)
        family, card = family_of(checkpoint.config["model_type"], str(path)), {}
    elif path.is_dir():
        files = checkpoint_files(path)
        checkpoint = folder = Folder(files, files.__getitem__, stack)
        family, card = folder.family(str(path)), folder.model_card()
    else:
        checkpoint = archive = NemoArchive(path, stack)
        family, card = archive.family(str(path)), {}
    return family, family.convert(checkpoint), card


def convert_repository(name: str, stack: ExitStack) -> tuple[type[Family], Contents, dict[str, Any]]:
    """Downloads just the files that the family's converter asks for."""
    repository = Repository(name)
    folder = Folder(repository.checksums, repository.fetch, stack)
    try:
        try:
            family = folder.family(name)
        except UnknownModel:
            if not any(fnmatchcase(file, "*.nemo") and "/" not in file for file in folder.names):
                raise
            archive = NemoArchive(folder.fetch(folder.matching("*.nemo")[0]), stack)
            family = archive.family(name)
            return family, family.convert(archive), folder.model_card()
        return family, family.convert(folder), folder.model_card()
    except (KeyError, UnknownModel) as error:
        if repository.offline:  # what is lacking may only not have been downloaded yet
            raise repository.failure(repository.offline) from error
        raise


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except DAMAGE + ARCHIVE_DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "".join(str(error).splitlines()[:1])
        raise ModelError(f"cannot convert {name}: {cause}; check that the checkpoint is whole") from error


def checked_read(source: str, name: str, tensor: Stored) -> Array:
    with blaming(source):
        values = tensor.read()
        check_values(source, name, values)
    return values


@contextmanager
def publishers_contents(source: Path | str, known: Alias | None = None) -> Iterator[Contents]:
    """A Hub repository, folder, .nemo archive or .bin file, converted. Its tensors can be read while this is open."""
    name = str(source)
    with ExitStack() as stack:
        with blaming(name):
            family, contents, card = (
                convert_path(source, stack) if isinstance(source, Path) else convert_repository(source, stack)
            )
            general = {"general.architecture": family.architecture, "general.name": Path(name).name}
            metadata = general | described(card, known) | contents.metadata
        if known and known.languages == ("en",):  # a distilled Whisper keeps the tokens of languages that it has lost
            metadata["general.languages"] = ["en"]
        tensors = with_names(contents.tensors, family.gguf_names)
        yield Contents(metadata, {n: Stored(x.shape, partial(checked_read, name, n, x)) for n, x in tensors.items()})
