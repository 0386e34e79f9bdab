"""A comparison as a picture: error by layer, and time by stage."""

import math
from itertools import groupby
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator

from ..files import atomic
from .compare import Comparison
from .report import block_of, labels, speed_verdict
from .timing import STAGES

COLOURS, ALARM = ("#0072b2", "#e69f00"), "#d0342c"
MOST_TICKS = 36


def note(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", va="center", transform=axes.transAxes, color="gray")
    axes.set(xticks=[], yticks=[])


def draw_errors(axes: Axes, comparison: Comparison) -> None:
    axes.set_title("Error of B against A, by layer", loc="left")
    names, errors = list(comparison.layers), np.array([*comparison.layers.values()])
    if not errors.any():
        note(axes, f"All {len(names)} taps are identical" if names else "The variants have no taps in common")
        return
    # Each block gets the same width, with its last tap on its tick.
    blocks = [(block, len(list(taps))) for block, taps in groupby(names, block_of)]
    places = np.concatenate([np.linspace(i - 1, i, count + 1)[1:] for i, (_, count) in enumerate(blocks)])
    ticks = range(len(blocks))[:: -math.ceil(len(blocks) / MOST_TICKS)]
    axes.set_xticks(ticks, [blocks[i][0] for i in ticks], rotation=50, ha="right", rotation_mode="anchor", fontsize=8)

    # A logarithmic axis has no place for exact or broken taps, so they sit on its edges.
    shown = (errors > 0) & np.isfinite(errors)
    finite = errors[shown] if shown.any() else np.ones(1)
    floor, ceiling = finite.min() / 3, finite.max() * 3
    axes.semilogy(places, np.where(shown, errors, np.nan), ".-", color="#333333", lw=1)
    for value, height, marker, label in ((0, floor, "v", "identical"), (np.inf, ceiling, "^", "not finite")):
        if (marked := places[errors == value]).size:
            axes.plot(marked, np.full(marked.size, height), marker, color="gray", markersize=4, label=label)
    if comparison.diverges:
        label = f"diverges at {comparison.diverges}"
        axes.axvline(places[names.index(comparison.diverges)], color=ALARM, lw=1, linestyle="--", label=label)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="best")

    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if ceiling / floor < 1000 else (1,)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:g}%"))
    axes.minorticks_off()
    axes.set_ylabel("relative error")
    axes.grid(alpha=0.3)


def draw_times(axes: Axes, comparison: Comparison) -> None:
    axes.set_title(f"Time by stage: {speed_verdict(comparison)}", loc="left")
    variants = zip("AB", (comparison.a, comparison.b), labels(comparison), COLOURS, (-0.2, 0.2), strict=True)
    for letter, variant, label, colour, shift in variants:
        spreads = [variant.seconds[stage] for stage in STAGES]
        medians = [1000 * x.median for x in spreads]
        whiskers = [[1000 * (x.median - x.least) for x in spreads], [1000 * (x.most - x.median) for x in spreads]]
        places = [place + shift for place in range(len(STAGES))]
        label = f"{letter}: {label}".replace("$", r"\$")  # matplotlib would set a path's $...$ as a formula
        bars = axes.barh(places, medians, 0.38, xerr=whiskers, color=colour, label=label, error_kw={"lw": 1})
        axes.bar_label(bars, [f"{median:,.{int(median < 100)}f}" for median in medians], padding=4, fontsize=8)
    axes.set_yticks(range(len(STAGES)), STAGES)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel(f"ms for {comparison.duration:.1f} s of audio (median, with the range)")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), frameon=False)


def plot(comparison: Comparison, path: Path) -> None:
    figure = Figure((9, 8), layout="constrained")
    errors, times = figure.subplots(2, height_ratios=(5, 4) if any(comparison.layers.values()) else (1, 4))
    draw_errors(errors, comparison)
    draw_times(times, comparison)
    for axes in (errors, times):
        axes.spines[["top", "right"]].set_visible(False)
    with atomic(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=110)
