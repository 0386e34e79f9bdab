"""What the families that generate their text have in common."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ..audio import SAMPLE_RATE
from ..decoding import Token
from ..decoding.alignment import align
from ..decoding.autoregressive import Decoder, Session
from ..decoding.questions import SPARE_SLOTS, weigh
from ..decoding.search import BANNED, Filters, Task, generate, slots_for
from ..ggml import Array, Backend
from ..text.tokenizer import Tokenizer
from .base import Options, Recognition

TOKENS_PER_SECOND, SPARE_TOKENS = 30, 16  # fast speech in a script that is spelled byte by byte
SHORTEST_CUT = 6 * SAMPLE_RATE
EXPECTED_LANGUAGE_ODDS = 30  # a few seconds say little of their language; the rest of the recording says more


def most_tokens(clip: Array) -> int:
    return SPARE_TOKENS + TOKENS_PER_SECOND * clip.size // SAMPLE_RATE


def likeliest_language(odds: Mapping[str, float], expected: str | None) -> str:
    return max(odds, key=lambda code: odds[code] * (EXPECTED_LANGUAGE_ODDS if code == expected else 1))


def open_session(backend: Backend, decoder: Decoder, clips: Sequence[Array], prompt: int, options: Options) -> Session:
    """With room for prompts of up to `prompt` tokens, and for whatever the clips can hold."""
    tokens = min(decoder.network.positions, max(map(most_tokens, clips)))
    spare = SPARE_SLOTS if options.vocabulary else 0
    return decoder.open(backend, len(clips), slots_for(prompt, tokens, options.decoding) + spare)


def generated(
    session: Session,
    clips: Sequence[Array],
    prompts: Sequence[Array],
    filters: Filters,
    options: Options,
    frames: Sequence[int] = (),
    no_speech: Sequence[float] = (),
) -> list[Recognition]:
    """What follows each clip's embedded prompt. Tokens get times within each clip's `frames`, if any heads align."""
    tasks = [
        Task(prompt, min(most_tokens(clip), session.network.positions - len(prompt)), clip.size >= SHORTEST_CUT, doubt)
        for clip, prompt, doubt in zip(clips, prompts, no_speech or [0] * len(clips), strict=True)
    ]
    found = generate(session, tasks, filters, options.decoding)
    queries = [np.array(h.queries if h else []) for h in found]
    maps = session.attention(queries, frames) if any(map(len, queries)) else [np.empty(0)] * len(clips)
    results = []
    for clip, (h, attention) in enumerate(zip(found, maps, strict=True)):
        if h is None:
            results.append(Recognition([], is_whole=False))
            continue
        spans = align(attention) if attention.size else [(0, 0)] * len(h.tokens)
        tokens = [Token(token, *span, p) for token, span, p in zip(h.text, spans, h.probabilities, strict=False)]
        results.append(
            Recognition(tokens, partial(weigh, session, clip, prompts[clip], h) if options.vocabulary else None)
        )
    return results


def plain_filters(tokenizer: Tokenizer, classes: int, ends: Sequence[int], options: Options) -> Filters:
    """For a model that needs no token banned but those that the caller names."""
    bias = np.zeros(classes, np.float32)
    bias[tokenizer.matching(options.decoding.suppress)] = BANNED
    return Filters(ends, bias, bias)
