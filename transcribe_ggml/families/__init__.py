"""One module for each family of models, and what they share. A subclass of `Family` is found by being here."""

import importlib
import pkgutil
from functools import cache

from ..errors import ModelError
from ..ggml import GgufHeader
from .base import Family


@cache
def families() -> list[type[Family]]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    kinds = Family.__subclasses__()
    for kind in kinds:  # which grows
        kinds += kind.__subclasses__()
    return [kind for kind in kinds if "architecture" in vars(kind)]


def family_for(file: GgufHeader) -> type[Family]:
    architecture = file.metadata.get("general.architecture")
    for family in families():
        if family.architecture == architecture:
            return family
    known = ", ".join(family.architecture for family in families())
    raise ModelError(f"{file.name} holds a {architecture!r} model; the supported architectures are {known}")
