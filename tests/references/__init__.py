"""Small checkpoints with seeded random weights, saved and run by each family's reference implementation."""

from .common import randomize as randomize
from .common import sentencepiece_model as sentencepiece_model
from .granite import Granite5
from .parakeet import Nemotron, ParakeetCtc, ParakeetRnnt, ParakeetTdt
from .sanm import SenseVoice
from .whisper import Whisper

FAMILIES = [Granite5, ParakeetTdt, ParakeetRnnt, ParakeetCtc, Nemotron, SenseVoice, Whisper]


def silero():
    from silero_vad import load_silero_vad

    return load_silero_vad()
