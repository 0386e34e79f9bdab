"""Models as whisper.cpp's users name them, and as its JSON describes them."""

import os
import re
from pathlib import Path
from typing import Any

from ..checkpoints.resolve import ModelName
from ..ggml import devices
from ..model import Model, load

DEFAULT_FILE = "models/ggml-base.en.bin"
SHORT_NAME = re.compile(r"((?:tiny|base|small|medium)(?:\.en)?|large-v[123]|large-v3-turbo)(?:-q\d_\d)?")
SIZES = {4: "tiny", 6: "base", 12: "small", 24: "medium", 32: "large"}  # by the encoder's layers


def find(name: ModelName | None, folder: ModelName | None = None) -> ModelName:
    """A name such as "base.en" or "base.en-q5_1" is the user's file in `folder`, or else the publisher's model."""
    if name is None:
        name = DEFAULT_FILE if Path(DEFAULT_FILE).exists() else "base.en"
    if os.path.isfile(name):  # noqa: PTH113  (Path.is_file raises on a name that is too long)
        return name
    for candidate in (name, f"{name}.bin", f"ggml-{name}.bin") if folder else ():
        if os.path.isfile(path := Path(folder or "", candidate)):  # noqa: PTH113
            return path
    short = SHORT_NAME.fullmatch(str(name))
    return f"whisper-{short[1].removesuffix('-v1')}" if short else name


def open_model(name: ModelName | None, threads: int | None = None, gpu: int | None = 0) -> Model:
    """`gpu` counts the devices that are not the CPU, which runs the model where there is no such one."""
    gpus = [device.name for device in devices() if device.name != "cpu"] if gpu else []
    device = "cpu" if gpu is None else gpus[gpu] if 0 < gpu < len(gpus) else "auto"
    return load(find(name), device=device, threads=threads if threads and threads > 0 else None)


def is_whisper(model: Model) -> bool:
    return model.metadata.get("general.architecture") == "whisper"


def system_info() -> str:
    found = (f"{device.name.upper()} : {device.instruction_set.upper() or 'ON'} = 1 | " for device in devices())
    return "TRANSCRIBE_GGML : " + "".join(found)


def describe(model: Model) -> dict[str, Any]:
    """The sizes are Whisper's, and 0 for other models."""
    metadata = model.metadata

    def size(key: str) -> int:
        return int(metadata.get(f"stt.whisper.{key}", 0))

    def stack(name: str, positions: str) -> dict[str, int]:
        keys = {"ctx": positions, "state": "d_model", "head": "n_heads", "layer": "n_layers"}
        return {theirs: size(f"{name}.{ours}") for theirs, ours in keys.items()}

    return {
        "type": SIZES.get(size("encoder.n_layers"), metadata.get("general.architecture")),
        "multilingual": len(model.languages) > 1,
        "vocab": len(metadata.get("tokenizer.ggml.tokens", ())),
        "audio": stack("encoder", "max_source_positions"),
        "text": stack("decoder", "max_target_positions"),
        "mels": size("encoder.num_mel_bins"),
        "ftype": metadata.get("general.file_type", 0),
    }
