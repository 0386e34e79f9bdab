"""usage: legacy_model.py REPOSITORY FILE   Writes a Whisper checkpoint as a .bin, which whisper.cpp's peers need."""

import sys
from pathlib import Path

from huggingface_hub import snapshot_download

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from legacy_writer import write_bin

write_bin(snapshot_download(sys.argv[1], allow_patterns=["*.json", "model.safetensors"]), sys.argv[2])
