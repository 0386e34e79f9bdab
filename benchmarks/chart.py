"""Draws docs/speed.png from the first table in docs/performance.md."""

import re
from itertools import takewhile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
ENGINES = {"transcribe-ggml": "#1f6feb", "ONNX Runtime int8, network only": "#8c959f", "transcribe.cpp Q8_0": "#d0d7de"}

page = (DOCS / "performance.md").read_text("utf-8")
lines = takewhile(lambda line: line.startswith("|"), page[page.index("| Model |") :].splitlines()[2:])
models = {}
for name, *cells in ([cell.strip() for cell in line.split("|")[1:]] for line in lines):
    rows = models.setdefault(name, []) if name else [*models.values()][-1]
    rows.append([float(re.match(r"[\d,.]+", cell)[0].replace(",", "")) for cell in cells[: 1 + len(ENGINES)]])

figure = Figure(figsize=(9, 3.4), layout="constrained")
for axes, (name, rows) in zip(figure.subplots(1, len(models), sharey=True), models.items(), strict=True):
    seconds, *times = np.transpose(rows)
    for place, (milliseconds, (engine, colour)) in enumerate(zip(times, ENGINES.items(), strict=True), -1):
        bars = axes.bar(np.arange(len(rows)) + 0.28 * place, 1000 * seconds / milliseconds, 0.26, color=colour)
        axes.bar_label(bars, fmt="%.0f")
        bars.set_label(engine)
    axes.set_xticks(range(len(rows)), [f"{length:g} s clip" for length in seconds])
    axes.set_title(name)
    axes.spines[["top", "right"]].set_visible(False)
figure.axes[0].set_ylabel("times real time")
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(ENGINES), frameon=False)
figure.savefig(DOCS / "speed.png", dpi=110)
