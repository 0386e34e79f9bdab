"""The options that choose a model and say how it transcribes."""

from dataclasses import fields
from functools import wraps
from typing import Any

import click

from ..checkpoints.quantize import DEFAULT_QUANT, QUANTS
from ..checkpoints.resolve import DEFAULT_MODEL
from ..console.log import Command
from ..decoding.search import MOST_BEAMS, Decoding
from ..formats import read_vocabulary
from ..ggml import KERNELS
from ..options import LoadOptions, TranscribeOptions

QUANT = click.Choice(list(QUANTS), case_sensitive=False)


def with_tracks(command: Command) -> Command:
    """For a command that reads files. `with_model` puts these options into its record."""
    index = click.IntRange(0)
    command = click.option("--channel", type=index, metavar="N", help="Only this channel, counted from 0.")(command)
    return click.option("--track", type=index, metavar="N", help="Only this audio track, counted from 0.")(command)


def with_model(command: Command) -> Command:
    """Passes `command` its LoadOptions and its TranscribeOptions, and then its own flags."""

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
    def run(vocabulary: str | None, beam_size: int, translate: str | None, **flags: Any) -> None:
        def taken(record: type[Any]) -> dict[str, Any]:
            return {field.name: flags.pop(field.name) for field in fields(record) if field.name in flags}

        terms = tuple(read_vocabulary(vocabulary)) if vocabulary else ()
        options = TranscribeOptions(
            vocabulary=terms, translate=translate or False, decoding=Decoding(beam_size), **taken(TranscribeOptions)
        )
        load_options = LoadOptions(**taken(LoadOptions))
        command(load_options, options, **flags)

    return run
