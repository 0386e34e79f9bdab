"""The thresholds and the budget of the review."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReviewPolicy:
    """Times are in seconds."""

    # The VAD's probabilities: below the first nobody speaks, and above the second somebody does.
    no_speech: float = 0.2
    speech: float = 0.6
    toneless_share: float = 0.3  # of a phrase, in which it must find speech once hum and notes are taken out
    syllable: float = 0.2  # of speech, which the words of a model that generates text need
    most_bytes_per_second: float = 30  # of speech, that its guesses may have

    # The hallucination filter. Loud music deafens the VAD long before the network, so sure words stand without it.
    group_gap: float = 1.0  # between words that are judged apart
    sure_words: int = 4
    sure_confidence: float = 0.8
    even_confidence: float = 0.5  # as likely right as wrong
    guess_confidence: float = 0.33  # below which a word is wrong more often than right, however ordinary

    # Missed speech. People say about 15 bytes of UTF-8 a second, in Latin letters or Chinese characters alike.
    least_bytes_per_second: float = 7.0
    least_untimed_bytes_per_second: float = 10.0  # where only the amount of text can show a skipped sentence
    digit_bytes: int = 4  # that a digit takes more when it is spelled out
    word_edge: float = 0.2  # around a word, which may still be part of it
    pause_weight: float = 0.5  # against speech, so that a long pause divides two spans
    least_missed: float = 0.9  # of speech beyond what the words account for
    least_speech: float = 0.4  # the same, where there is no word at all

    # Retries.
    margin: float = 0.6  # around the span
    shortest_split: float = 6.0  # of a span that is tried in halves
    context: float = 4.0  # around a shorter one, which a model may need to find its words
    same_span: float = 0.85  # the share that two attempts have in common, and the dB between them, if they are one
    same_level: float = 6.0
    confidence_power: float = 3  # a word counts as its confidence to this power, where attempts are compared
    least_gain: float = 1.1  # in confident text, for a retry to replace words
    least_confidence: float = 0.65  # asked often enough, a model finds words in any murmur
    rounds: int = 5  # of attempts at a chunk's spans
    budget: float = 4.0  # times the first pass's cost

    # A language that the model lacks: clear speech that gives unsure words, which no language has.
    clear_range: float = 15.0  # dB from the noise floor to the speech; under more noise any language is unsure
    telling_words: int = 3  # from which CLD2 tells a language,
    sentence_words: int = 8  # and from which it does so even of guesses
    least_foreign: float = 1.5  # of speech, which a verdict needs
    shortest_refused: float = 10.0  # of a recording
    least_refused: float = 2.5  # of speech in it, and
    least_wordless: float = 5.0  # if that gave no words at all, as a few seconds of the model's own language may
    refused_share: float = 0.75  # of its speech


POLICY = ReviewPolicy()
