"""Small checkpoints with seeded random weights, saved and run by each family's reference implementation."""

from .common import randomize as randomize
from .common import sentencepiece_model as sentencepiece_model
from .granite import Granite4, Granite5
from .multitask import Canary, Cohere
from .parakeet import Nemotron, ParakeetCtc, ParakeetRnnt, ParakeetTdt
from .sanm import FunAsrNano, SenseVoice
from .whisper import Whisper

GENERATING = [Cohere, Canary, FunAsrNano, Granite4]
FAMILIES = [Granite5, ParakeetTdt, ParakeetRnnt, ParakeetCtc, Nemotron, SenseVoice, Whisper, *GENERATING]


def silero():
    from silero_vad import load_silero_vad

    return load_silero_vad(onnx=True)
