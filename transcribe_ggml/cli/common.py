"""The options that choose a model and say how it listens."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from ..checkpoints.quantize import DEFAULT_QUANT, QUANTS
from ..checkpoints.resolve import DEFAULT_MODEL
from ..decoding.search import MOST_BEAMS, Decoding
from ..formats import read_vocabulary
from ..ggml import KERNELS
from ..model import load

QUANT = click.Choice(list(QUANTS), case_sensitive=False)
LOADING = ("quant", "device", "threads", "kernels")


def with_model(command: Callable[..., None]) -> Callable[..., None]:
    """Passes `command` a function that loads the model, or another by name, and the keywords for its methods."""

    @click.option("-m", "--model", default=DEFAULT_MODEL, help="An alias, Hub repository, folder or model file.")
    @click.option("-l", "--language", help="A code such as de.")
    @click.option("--vocabulary", metavar="FILE", help="Names and jargon, one on each line.")
    @click.option("--prompt", help="Text for Whisper to go on from, in the style and spelling that you want.")
    @click.option("--translate", metavar="CODE", help="The language to translate into, such as en.")
    @click.option("--beam-size", type=click.IntRange(1, MOST_BEAMS), default=1, help="For models that generate text.")
    @click.option("--itn/--no-itn", default=True, help="Digits and punctuation, where the model offers the choice.")
    @click.option("--quant", type=QUANT, help=f"How weights are stored.  [default: {DEFAULT_QUANT}, or a GGUF's own]")
    @click.option("--device", default="auto", help="See `transcribe-ggml devices`.")
    @click.option("-t", "--threads", type=click.IntRange(1), help="[default: the usable cores]")
    @click.option("--kernels", type=click.Choice(KERNELS), default="tuned", help="Ours, or ggml's own.")
    @wraps(command)
    def run(model: str, language: str | None, vocabulary: str | None, itn: bool, **options: Any) -> None:
        loading = {name: options.pop(name) for name in LOADING}
        terms = read_vocabulary(vocabulary) if vocabulary else []
        listening: dict[str, Any] = {"language": language, "vocabulary": terms, "itn": itn}
        listening |= {name: options.pop(name) for name in ("prompt", "translate")}
        listening["decoding"] = Decoding(beam_size=options.pop("beam_size"))
        command(lambda name=model: load(name, **loading), listening, **options)

    return run
