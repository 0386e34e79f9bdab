"""A pipeline that gives a constructed transcript, to test what front ends do with it. It also runs as the command."""

import logging
import sys
from unittest import mock

import transcribe_ggml as tg
from transcribe_ggml.cli import main

COMMAND = [sys.executable, __file__]
logger = logging.getLogger("transcribe_ggml.pipeline")


def segment(text, start, channel, language="en"):
    """A word each second."""
    times = [(word, start + i, start + i + 0.9) for i, word in enumerate(text.split())]
    words = tuple(tg.Word(*x, 0.9, tokens=(tg.Token(1, *x, 0.9),), channel=channel) for x in times)
    return tg.Segment(text, start, words[-1].end, words, channel, language)


SEGMENTS = (segment("We should meet on Monday morning.", 1, 0), segment("Ja, gerne.", 2.5, 1, "de"))
CALL = tg.Transcript(
    " ".join(x.text for x in SEGMENTS), "en", 25, SEGMENTS, damage=((8, 10.5), (25, 25)), unrecognized=((12, 19.25),)
)


def results(model, recordings, options, progress):
    """A recording is in a foreign language if its name or the prompt says so."""
    for index, recording in enumerate(recordings):
        if recording.name.endswith("foreign.wav") or options.prompt == "foreign":
            yield tg.LanguageError(model._unsupported_language_message(recording.name), CALL)
            continue
        if progress:
            progress(tg.Progress(index, 10, 25, SEGMENTS))
        logger.warning("%s has a dubbed track", recording.name)
        logger.info("%r", options)
        yield CALL


class Run:
    def __init__(self, *arguments):
        self.results = results(*arguments)

    def __iter__(self):
        return self.results

    def all(self):
        return list(self)


def pipeline():
    return mock.patch.object(tg.Model, "_run", lambda *arguments: Run(*arguments))


if __name__ == "__main__":
    with pipeline():
        main()
