"""Experiments' results as tables and as JSON."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby

from ..formats import clock
from ..text.tables import table
from .bench import Bench
from .compare import Comparison
from .timing import STAGES, Spread
from .variants import LOAD_SETTINGS, Variant

MOST_DIFFERENCES = 20


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.{int(seconds < 0.1)}f}"


def with_spread(spread: Spread) -> str:
    return f"{milliseconds(spread.median)} ({milliseconds(spread.least)} to {milliseconds(spread.most)})"


def percent(error: float) -> str:
    return "not finite" if math.isinf(error) else f"{100 * error:.{2 if error < 0.1 else 3}g}%" if error else "0"


def block_of(tap: str) -> str:
    return re.sub(r"(\.\d+)\.\w+$", r"\1", tap)


def labels(comparison: Comparison) -> list[str]:
    """What sets each variant apart."""
    a, b = comparison.a.settings, comparison.b.settings
    compared = {**a, **b} if a["kernels"] == b["kernels"] else LOAD_SETTINGS  # tuned kernels have no forms to list
    names = [name for name in compared if a.get(name) != b.get(name)] or ["model"]
    return [", ".join(f"{name}={variant.get(name, 'default')}" for name in names) for variant in (a, b)]


def speed_verdict(comparison: Comparison) -> str:
    ratio = comparison.speedup
    if ratio.least == ratio.most:
        return f"in a single round, A's time is {ratio.median:.2f} times B's"
    if ratio.least <= 1 <= ratio.most:
        return f"neither is clearly faster (A's time is {ratio.least:.2f} to {ratio.most:.2f} times B's)"
    least, median, most = sorted(x if ratio.median > 1 else 1 / x for x in (ratio.least, ratio.median, ratio.most))
    return f"{'B' if ratio.median > 1 else 'A'} is {median:.2f} times as fast ({least:.2f} to {most:.2f})"


def variant_rows(variants: Sequence[Variant], duration: float) -> Iterator[Sequence[str]]:
    for name in dict.fromkeys(name for variant in variants for name in variant.settings):
        yield name, *(str(variant.settings.get(name, "-")) for variant in variants)
    yield "hardware", *(variant.hardware for variant in variants)
    if any(variant.settings["device"] != "cpu" for variant in variants):
        yield "fell back to the CPU", *(" ".join(variant.fallbacks) or "nothing" for variant in variants)
    yield ()
    yield "load, ms", *(milliseconds(variant.load) for variant in variants)
    yield "first run, ms", *(milliseconds(variant.first_run) for variant in variants)
    for stage in STAGES:
        yield f"{stage}, ms", *(with_spread(variant.seconds[stage]) for variant in variants)
    yield "times real time", *(f"{duration / variant.seconds['total'].median:.1f}" for variant in variants)


def words_section(comparison: Comparison) -> str:
    if not (found := comparison.differences):
        same = comparison.a.text == comparison.b.text
        return "Words: the same." if same else "Words: the same, but for case and punctuation."
    rows = [(clock(x.start, ".")[:-2], x.a or "-", x.b or "-") for x in found[:MOST_DIFFERENCES]]
    rest = f"\n--json lists the other {len(found) - len(rows)}." * (len(found) > len(rows))
    return f"Words: different in {len(found)} place{'s' * (len(found) > 1)}.\n{table([('at', 'A', 'B'), *rows])}{rest}"


def layers_section(comparison: Comparison) -> str:
    layers, diverges = comparison.layers, comparison.diverges
    if not layers:
        return "Layers: nothing to compare, as the networks differ or the recording is silent."
    if not any(layers.values()):
        return f"Layers: all {len(layers)} taps are identical."
    rows = []
    for block, names in groupby(layers, block_of):
        rows.append([block, *(f"{name[len(block) + 1 :]} {percent(layers[name])}".strip() for name in names)])
    verdict = f"B first diverges at {diverges}, by {percent(layers[diverges])}" if diverges else "none diverges"
    return f"Layers: {verdict}. The error of B against A:\n{table(rows)}"


def comparison_text(comparison: Comparison) -> str:
    rows = [("", "A", "B"), *variant_rows([comparison.a, comparison.b], comparison.duration)]
    if comparison.word_error_rates:
        rows.append(("word error rate", *(f"{rate:.2%}" for rate in comparison.word_error_rates)))
    speed = f"Speed: {speed_verdict(comparison)}."
    return "\n\n".join([table(rows), speed, words_section(comparison), layers_section(comparison)])


def bench_text(bench: Bench) -> str:
    rows = list(variant_rows([bench.variant], bench.duration))
    memories = {"held on the device, MiB": bench.device_memory, "peak of the process, MiB": bench.peak_memory}
    rows += [(name, f"{size / 2**20:,.0f}") for name, size in memories.items() if size is not None]
    total = sum(cost.seconds for cost in bench.operations.values()) or 1
    operations = [("operation", "nodes", "ms", "share")] + [
        (name, f"{cost.nodes:,}", milliseconds(cost.seconds), f"{cost.seconds / total:.1%}")
        for name, cost in bench.operations.items()
    ]
    return f"{table(rows)}\n\n{table(operations)}"


def to_json(result: Comparison | Bench) -> str:
    data = asdict(result)
    if isinstance(result, Comparison):  # JSON has no infinity
        data["layers"] = {name: None if math.isinf(error) else error for name, error in result.layers.items()}
    return json.dumps(data, indent=2, ensure_ascii=False)
