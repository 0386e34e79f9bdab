"""Two ways of transcribing one recording, side by side."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Unpack

from ..audio import SAMPLE_RATE
from ..audio.recording import Source, recording_of
from ..errors import FormatError
from ..options import Keywords, LoadOptions, TranscribeOptions
from ..transcript import Progress
from .layers import first_to_diverge, tap_errors
from .timing import Spread
from .variants import Runner, Settings, Variant, check_repeats, load_options_of, repeatable
from .words import Difference, differences, units, word_error_rate

# The relative error that rounding can give a single layer.
SAME_ARITHMETIC, FLOATS, INTEGERS = 1e-6, 0.005, 0.03


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        duration: Of the recording, in seconds.
        a: The baseline's settings, text and times.
        b: The other variant's.
        speedup: A's time over B's, round by round.
        differences: Each stretch where their words differ.
        word_error_rates: A's and B's, given a reference.
        layers: Each tap's relative error, in the order that they run; empty for different networks.
        tolerance: The error that counted as rounding.
        diverges: The first tap whose error rounding does not explain.
    """

    duration: float
    a: Variant
    b: Variant
    speedup: Spread
    differences: list[Difference]
    word_error_rates: tuple[float, float] | None
    layers: dict[str, float]
    tolerance: float
    diverges: str | None


def rounding(a: Variant, b: Variant) -> float:
    arithmetic = [
        {name: x for name, x in variant.settings.items() if name not in ("model", "threads")} for variant in (a, b)
    ]
    if arithmetic[0] == arithmetic[1]:
        return SAME_ARITHMETIC
    return FLOATS if all(variant["quant"] in ("f32", "f16") for variant in arithmetic) else INTEGERS


def compare(
    source: Source,
    a: Settings,
    b: Settings,
    *,
    reference: str | None = None,
    repeats: int = 5,
    tolerance: float | None = None,
    sample_rate: int = SAMPLE_RATE,
    progress: Callable[[Progress], None] | None = None,
    **options: Unpack[Keywords],
) -> Comparison:
    """Transcribes a recording in two ways, and compares their speed, words and layers.

    Args:
        source: As for `Model.transcribe`.
        a: The baseline: a mapping of settings, or a text such as "parakeet-v3,quant=f16".
        b: The other variant, likewise.
        reference: What is said, for word error rates.
        repeats: The timed runs of each.
        tolerance: A layer's relative error that counts as rounding. By default it follows from the variants.
        sample_rate: Of an array.
        progress: Called after each chunk of each run.
        **options: The fields of `TranscribeOptions`.
    """
    first, second = (load_options_of(variant, LoadOptions()) for variant in (a, b))
    chosen = TranscribeOptions.from_keywords(options)
    return run_comparison(source, first, second, chosen, reference, repeats, tolerance, sample_rate, progress)


def run_comparison(
    source: Source,
    a: LoadOptions,
    b: LoadOptions,
    options: TranscribeOptions,
    reference: str | None,
    repeats: int,
    tolerance: float | None,
    sample_rate: int = SAMPLE_RATE,
    progress: Callable[[Progress], None] | None = None,
) -> Comparison:
    check_repeats(repeats)
    if reference is not None and not units(reference):
        raise FormatError("the reference has no words; give the text that is spoken")
    source = repeatable(source)
    first, second = runners = [
        Runner(variant, lambda model: model._transcribe(source, options, progress, sample_rate)) for variant in (a, b)
    ]
    for runner in runners:
        runner.warm_up()
    for turn in range(repeats):  # A B B A..., so that a drift in the machine's speed favours neither
        for runner in reversed(runners) if turn % 2 else runners:
            runner.time()

    blocks = recording_of(source, sample_rate).read(options.track, options.channel)
    recognizer = first.model._recognizer(options)
    clips = (clip.samples for clip in recognizer.clips(blocks))
    layers = tap_errors(recognizer.family, second.model._family, clips, recognizer.options)
    variants = first.variant(), second.variant()
    tolerance = rounding(*variants) if tolerance is None else tolerance
    return Comparison(
        first.transcript.duration,
        *variants,
        Spread.of(x["total"] / y["total"] for x, y in zip(first.runs, second.runs, strict=True)),
        differences(first.transcript.words, second.transcript.words),
        (word_error_rate(reference, variants[0].text), word_error_rate(reference, variants[1].text))
        if reference
        else None,
        layers,
        tolerance,
        first_to_diverge(layers, tolerance),
    )
