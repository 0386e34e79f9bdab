"""A checkpoint folder as transformers saves it, read without torch."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy the bfloat16 that safetensors asks it for)
from huggingface_hub import metadata_load
from safetensors import SafetensorError, safe_open

from ..errors import ModelError
from ..families import families
from ..families.base import Contents, Family, Stored
from ..ggml import Array


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.tensors: dict[str, Stored] = {}
        for file in sorted(path.glob("model*.safetensors")):
            with safe_open(file, "numpy") as opened:
                for name in opened.keys():  # noqa: SIM118
                    self.tensors[name] = Stored(tuple(opened.get_slice(name).get_shape()), partial(read, file, name))
        if not self.tensors:
            raise ValueError("it has no model.safetensors")

    def json(self, name: str) -> Any:
        return json.loads((self.path / name).read_bytes())

    def card(self) -> dict[str, Any]:
        """The languages and the licence from the model card, if there is one."""
        readme = self.path / "README.md"
        card = (metadata_load(readme) if readme.exists() else None) or {}
        named = card.get("language") or []
        # YAML reads Norwegian's code as False.
        codes = [code or "no" for code in ([named] if isinstance(named, str) else named) if code != "multilingual"]
        return {"general.languages": codes, "general.license": card.get("license")}


def read(file: Path, name: str) -> Array:
    with safe_open(file, "numpy") as opened:  # opened anew, so that the pages read do not stay in memory
        tensor: Array = opened.get_tensor(name)
        return tensor


def family_of(folder: Path, name: str) -> type[Family]:
    try:
        model_type = json.loads((folder / "config.json").read_bytes())["model_type"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ModelError(f"{name} has no config.json that names a model type; give a checkpoint's folder") from error
    for family in families():
        if model_type in family.model_types:
            return family
    known = ", ".join(kind for family in families() for kind in family.model_types)
    raise ModelError(f"{name} is a {model_type!r} model; the supported types are {known}")


def folder_contents(path: Path, name: str) -> Contents:
    family = family_of(path, name)
    try:
        folder = Folder(path)
        contents = family.convert(folder)
    except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelError(f"cannot convert {name}: {cause}; check that the checkpoint is whole") from error
    general = {"general.architecture": family.architecture, "general.name": Path(name).name, **folder.card()}
    return Contents(general | contents.metadata, contents.tensors)
