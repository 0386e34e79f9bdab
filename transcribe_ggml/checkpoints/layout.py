"""Which files make up a checkpoint's folder."""

from pathlib import Path

# The first that matches holds the weights. A repository may have them twice, as whisper-large-v3 does in fp32.
WEIGHT_FILES = (
    *("model.safetensors", "model-*-of-*.safetensors", "model*.safetensors"),
    *("pytorch_model.bin", "pytorch_model-*-of-*.bin", "model.pt", "model_weights.ckpt"),
)
OTHER_FILES = ("*.json", "*.yaml", "*.model", "merges.txt", "am.mvn", "README.md", "Qwen*/*.json")


def checkpoint_files(folder: Path) -> dict[str, Path]:
    """All that a conversion may read, by their names within `folder`."""
    paths = sorted(path for pattern in WEIGHT_FILES + OTHER_FILES for path in folder.glob(pattern))
    return {path.relative_to(folder).as_posix(): path for path in paths if path.is_file()}
