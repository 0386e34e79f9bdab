"""The options that choose a model and say how it listens."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from ..checkpoints.quantize import DEFAULT_QUANT, QUANTS
from ..checkpoints.resolve import DEFAULT_MODEL
from ..formats import read_vocabulary
from ..ggml import KERNELS
from ..model import load

QUANT = click.Choice(list(QUANTS), case_sensitive=False)


def with_model(command: Callable[..., None]) -> Callable[..., None]:
    """Passes `command` a function that loads the model, or another by name, and the keywords for its methods."""

    @click.option("-m", "--model", default=DEFAULT_MODEL, help="An alias, Hub repository, folder, .gguf or .nemo file.")
    @click.option("-l", "--language", help="A code such as de.")
    @click.option("--vocabulary", metavar="FILE", help="Names and jargon, one on each line.")
    @click.option("--itn/--no-itn", default=True, help="Digits and punctuation, where the model offers the choice.")
    @click.option("--quant", type=QUANT, help=f"How weights are stored.  [default: {DEFAULT_QUANT}, or a GGUF's own]")
    @click.option("--device", default="auto", help="See `transcribe-ggml devices`.")
    @click.option("-t", "--threads", type=click.IntRange(1), help="[default: the usable cores]")
    @click.option("--kernels", type=click.Choice(KERNELS), default="tuned", help="Ours, or ggml's own.")
    @wraps(command)
    def run(model: str, language: str | None, vocabulary: str | None, itn: bool, **options: Any) -> None:
        loading = {name: options.pop(name) for name in ("quant", "device", "threads", "kernels")}
        listening = {"language": language, "vocabulary": read_vocabulary(vocabulary) if vocabulary else [], "itn": itn}
        command(lambda name=model: load(name, **loading), listening, **options)

    return run
