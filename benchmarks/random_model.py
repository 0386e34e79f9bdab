"""usage: random_model.py FAMILY FOLDER   Saves a full-size checkpoint with random weights, for timing."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from references import FAMILIES

name, folder = sys.argv[1], Path(sys.argv[2])
folder.mkdir(parents=True, exist_ok=True)
next(family for family in FAMILIES if family.name == name)(folder, full_size=True)
