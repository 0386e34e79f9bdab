"""Checkpoints as transformers, NeMo, FunASR and whisper.cpp save them, read without torch."""

import json
import pickle
import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy the bfloat16 that safetensors asks it for)
import yaml
from huggingface_hub import metadata_load
from safetensors import SafetensorError, safe_open

from ..errors import ModelError
from ..families import families
from ..families.base import Checkpoint, Contents, Family, Stored, with_names
from ..files import cache_folder
from ..ggml import Array
from .legacy import LegacyFile, is_legacy
from .torch_file import torch_tensors

# Each configuration file, and its key for the kind of model.
CONFIGURATIONS = {"config.json": "model_type", "config.yaml": "model", "model_config.yaml": "target"}
NEMO_MEMBER = re.compile(r"model_config\.yaml|model_weights\.ckpt|\w*tokenizer\.model")
DAMAGE = (OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, SafetensorError, yaml.YAMLError)
ARCHIVE_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, pickle.UnpicklingError)


class Folder:
    def __init__(self, path: Path, config: dict[str, Any]) -> None:
        self.path, self.config = path, config
        self.tensors: dict[str, Stored] = {}
        for file in sorted(path.glob("model*.safetensors")):
            with safe_open(file, "numpy") as opened:
                for name in opened.keys():  # noqa: SIM118
                    self.tensors[name] = Stored(tuple(opened.get_slice(name).get_shape()), partial(read, file, name))
        if not self.tensors:
            self.tensors = torch_tensors(self.find("model.safetensors", "model.pt", "model_weights.ckpt"))

    def find(self, *patterns: str) -> Path:
        for pattern in patterns:
            for path in sorted(self.path.glob(pattern)):
                return path
        raise KeyError(patterns[0])

    def read(self, *patterns: str) -> bytes:
        return self.find(*patterns).read_bytes()


def read(file: Path, name: str) -> Array:
    with safe_open(file, "numpy") as opened:  # opened anew, so that the pages read do not stay in memory
        tensor: Array = opened.get_tensor(name)
        return tensor


def model_card(readme: Path) -> dict[str, Any]:
    """The languages and the licence."""
    card = (metadata_load(readme) if readme.exists() else None) or {}
    named = card.get("language") or []
    # YAML reads Norwegian's code as False.
    codes = [code or "no" for code in ([named] if isinstance(named, str) else named) if code != "multilingual"]
    return {"general.languages": codes, "general.license": card.get("license")}


def family_of(model_type: str, name: str) -> type[Family]:
    for family in families():
        if model_type in family.model_types:
            return family
    known = ", ".join(kind for family in families() for kind in family.model_types)
    raise ModelError(f"{name} is a {model_type!r} model; the supported types are {known}")


def configuration(folder: Path, name: str) -> tuple[type[Family], dict[str, Any]]:
    for filename, key in CONFIGURATIONS.items():
        try:
            config = (json.loads if filename.endswith(".json") else yaml.safe_load)((folder / filename).read_bytes())
            model_type = config[key].rpartition(".")[2]
        except DAMAGE:
            continue
        return family_of(model_type, name), config
    raise ModelError(f"{name} has no config.json that names a model type; give a checkpoint's folder or .nemo file")


def unpack_nemo(archive: Path, folder: Path) -> None:
    """Only the members that we read, without their folders. NeMo puts a hash before each tokenizer's name."""
    with tarfile.open(archive) as tar:
        for member in tar:
            name = member.name.rpartition("/")[2]
            if member.isreg() and NEMO_MEMBER.fullmatch(name) and (content := tar.extractfile(member)):
                with (folder / name).open("wb") as out:
                    shutil.copyfileobj(content, out)


def open_checkpoint(path: Path, name: str, stack: ExitStack) -> tuple[type[Family], Checkpoint]:
    if is_legacy(path):
        checkpoint = LegacyFile(path)
        return family_of(checkpoint.config["model_type"], name), checkpoint
    folder = path
    if not path.is_dir():
        cache_folder().mkdir(parents=True, exist_ok=True)
        folder = Path(stack.enter_context(TemporaryDirectory(dir=cache_folder())))
        unpack_nemo(path, folder)
    family, config = configuration(folder, name)
    return family, Folder(folder, config)


@contextmanager
def publishers_contents(path: Path, name: str) -> Iterator[Contents]:
    """The checkpoint in a folder, .nemo archive or .bin file, converted. Its tensors can be read while this is open."""
    with ExitStack() as stack:
        try:
            card = {}
            # Beside a loose file, a README is not its own.
            if path.is_dir() or path.parent.parent.name == "snapshots":
                card = model_card((path if path.is_dir() else path.parent) / "README.md")
            family, checkpoint = open_checkpoint(path, name, stack)
            contents = family.convert(checkpoint)
        except DAMAGE + ARCHIVE_DAMAGE as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
            raise ModelError(f"cannot convert {name}: {cause}; check that the checkpoint is whole") from error
        general = {"general.architecture": family.architecture, "general.name": Path(name).name, **card}
        yield Contents(general | contents.metadata, with_names(contents.tensors, family.gguf_names))
