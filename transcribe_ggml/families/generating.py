"""What the families that generate their text have in common."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from ..arrays import Array
from ..audio import SAMPLE_RATE
from ..decoding import DecodedToken
from ..decoding.alignment import align
from ..decoding.autoregressive import Decoder, Session
from ..decoding.rescoring import SPARE_SLOTS, rescore
from ..decoding.search import BANNED, Filters, Task, generate, slots_for
from ..ggml import Backend
from ..text.tokenizer import Tokenizer
from .base import Options, Recognition, Split

TOKENS_PER_SECOND, SPARE_TOKENS = 30, 16  # fast speech in a script that is spelled byte by byte
SHORTEST_CUT = 6 * SAMPLE_RATE
# By a clip's seconds. A few say little of their language; more can overrule the recording's, but an accent must not.
EXPECTED_LANGUAGE_ODDS = {4: 30, 10: 5}
SURE_OF_ONE_LANGUAGE = 0.98  # the probability from which a clip is not searched for a second
CHANGE_PROBABILITY, CHANGE_ODDS = 0.6, 10  # that each of two windows gives its language, and over the other's
LANGUAGE_WINDOW = 4 * SAMPLE_RATE

LanguageProbs = Mapping[str, float]


def most_tokens(clip: Array) -> int:
    return SPARE_TOKENS + TOKENS_PER_SECOND * clip.size // SAMPLE_RATE


def likeliest_language(probs: LanguageProbs, expected: str | None = None, samples: int = 0) -> str:
    favour = np.interp(samples / SAMPLE_RATE, [*EXPECTED_LANGUAGE_ODDS], [*EXPECTED_LANGUAGE_ODDS.values()])
    return max(probs, key=lambda code: probs[code] * (favour if code == expected else 1))


def language_changes(
    session: Session,
    clips: Sequence[Array],
    frames: Sequence[int],
    probs: Sequence[LanguageProbs],
    detect: Callable[[], Iterable[LanguageProbs]],
) -> list[Split | None]:
    """Where each clip changes its language, since the decoder would translate or drop one part.

    `detect` gives the probabilities again while cross-attention sees one window of a clip's `frames`, and its padding.
    """
    counts = [
        round(clip.size / LANGUAGE_WINDOW) if own and max(own.values()) < SURE_OF_ONE_LANGUAGE else 0
        for clip, own in zip(clips, probs, strict=True)
    ]
    found: list[list[tuple[float, LanguageProbs]]] = [[] for _ in clips]  # for the middle of each sure window
    assert session.source_mask is not None
    whole, shares = session.source_mask, np.arange(session.source_mask.shape[2]) / np.reshape(frames, (-1, 1, 1))
    for window in range(max(counts) if max(counts) > 1 else 0):
        session.source_mask = whole & ((np.floor(shares * np.reshape(counts, (-1, 1, 1))) == window) | (shares >= 1))
        session.source_mask |= whole & np.reshape([window >= count for count in counts], (-1, 1, 1))
        for own, count, sure in zip(detect(), counts, found, strict=True):
            if window < count and max(own.values(), default=0) >= CHANGE_PROBABILITY:
                sure.append(((window + 0.5) / count, own))
    session.source_mask = whole
    return [first_change(sure) for sure in found]


def first_change(windows: Sequence[tuple[float, LanguageProbs]]) -> Split | None:
    """Between the nearest two windows that disagree."""
    for (start, early), (end, late) in sorted(combinations(windows, 2), key=lambda pair: pair[1][0] - pair[0][0]):
        a, b = likeliest_language(early), likeliest_language(late)
        if early[a] > CHANGE_ODDS * early[b] and late[b] > CHANGE_ODDS * late[a]:
            return Split(f"it changes from {a} to {b}", start, end)
    return None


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
        Task(
            prompt, min(most_tokens(clip), session.network.positions - len(prompt)), clip.size >= SHORTEST_CUT, silence
        )
        for clip, prompt, silence in zip(clips, prompts, no_speech or [0] * len(clips), strict=True)
    ]
    found = generate(session, tasks, filters, options.decoding)
    queries = [np.array(h.queries if h else []) for h in found]
    maps = session.attention(queries, frames) if any(map(len, queries)) else [np.empty(0)] * len(clips)
    results = []
    for clip, (h, attention) in enumerate(zip(found, maps, strict=True)):
        if h is None:
            results.append(Recognition([], split=Split("its text did not end")))
            continue
        spans = align(attention) if attention.size else [(0, 0)] * len(h.tokens)
        tokens = [DecodedToken(token, *span, p) for token, span, p in zip(h.text, spans, h.probabilities, strict=False)]
        results.append(
            Recognition(tokens, partial(rescore, session, clip, prompts[clip], h) if options.vocabulary else None)
        )
    return results


def plain_filters(tokenizer: Tokenizer, classes: int, ends: Sequence[int], options: Options) -> Filters:
    """For a model that needs no token banned but those that the caller names."""
    bias = np.zeros(classes, np.float32)
    bias[tokenizer.matching(options.decoding.suppress)] = BANNED
    return Filters(ends, bias, bias)
