"""Transcribes a corpus in one of four ways, and prints the word error rate and the speed."""

import argparse
import json
import time
from pathlib import Path

import corpus
import jiwer
import numpy as np
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

import transcribe_ggml as tg
from transcribe_ggml.audio import SAMPLE_RATE


def error_rate(references, hypotheses, language="en"):
    normal = EnglishTextNormalizer() if language == "en" else BasicTextNormalizer()
    return 100 * jiwer.wer([normal(text) for text in references], [normal(text) for text in hypotheses])


def timed(function, *arguments, **options):
    began = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - began


def singly(model, args):
    """Each clip alone."""
    texts = {}
    for language in args.languages:
        clips = corpus.clips(args.corpus, [language])
        results, elapsed = timed(model.transcribe_batch, [corpus.samples(args.corpus, clip) for clip in clips])
        rate = error_rate([clip["text"] for clip in clips], [result.text for result in results], language)
        speed = sum(result.duration for result in results) / elapsed
        print(f"{language}: WER {rate:.2f} on {len(clips)} clips, {speed:.1f}x real time")
        texts |= {clip["audio"]: result.text for clip, result in zip(clips, results, strict=True)}
    if args.compare:
        others = json.loads(args.compare.read_bytes())
        both = [clip for clip in corpus.clips(args.corpus, args.languages) if clip["audio"] in others]
        print(f"{sum(texts[c['audio']] == others[c['audio']] for c in both)} of {len(both)} texts are identical")
        english = [clip for clip in both if clip["language"] == "en"]
        rates = (error_rate([c["text"] for c in english], [t[c["audio"]] for c in english]) for t in (texts, others))
        print("English WER on those: {:.2f} here, {:.2f} there".format(*rates))
    if args.output:
        args.output.write_text(json.dumps(texts, indent=0))


def one_recording(args, clips):
    """The samples, and a function from a text to its error rate."""
    samples = np.concatenate([corpus.samples(args.corpus, clip) for clip in clips])
    return samples, lambda text: error_rate([" ".join(clip["text"] for clip in clips)], [text])


def joined(model, args):
    """The English clips as one recording, and beside it the speed of a 28 s clip."""
    samples, score = one_recording(args, corpus.clips(args.corpus))
    clip, clip_times = samples[: 28 * SAMPLE_RATE], []

    def time_a_clip(progress):
        if progress.done > 120 * len(clip_times):
            clip_times.append(timed(model.transcribe, clip)[1])

    result, elapsed = timed(model.transcribe, samples, progress=time_a_clip)
    speed, clip_speed = result.duration / (elapsed - sum(clip_times)), 28 / np.mean(clip_times[1:])
    print(f"joined: WER {score(result.text):.2f} on {result.duration / 60:.0f} minutes")
    print(f"{speed:.1f}x real time; a 28 s clip, timed in between, {clip_speed:.1f}x")
    if args.output:
        args.output.write_text(tg.formats.to_json(result))


def live(model, args):
    """Some minutes of the English clips in blocks of 100 ms, on a clock that also counts the time of feeding them."""
    clips = corpus.clips(args.corpus)
    samples, score = one_recording(
        args, clips[: np.searchsorted(np.cumsum([c["duration"] for c in clips]), 60 * args.minutes) + 1]
    )
    clock = spent = 0
    settled, shown = "", []  # when how many words were final, and on show
    with model.stream() as stream:
        for start in range(0, len(samples), SAMPLE_RATE // 10):
            update, elapsed = timed(stream.feed, samples[start : start + SAMPLE_RATE // 10])
            clock, spent, settled = (
                max(clock, start / SAMPLE_RATE + 0.1) + elapsed,
                spent + elapsed,
                settled + update.final,
            )
            shown.append((clock, len(settled.split()), len((settled + update.draft).split())))
        result = stream.finish()
    times, finals, drafts = np.array(shown).T
    ends = np.array([word.end for word in result.words])
    delays = (
        times[np.searchsorted(np.maximum.accumulate(drafts), np.arange(1, len(ends) + 1)).clip(max=len(times) - 1)]
        - ends
    )
    shares = [
        finals[times <= minute][-1] - (ends <= minute - 60).sum() for minute in np.arange(60, result.duration, 60)
    ]
    spoken = [((ends <= minute) & (ends > minute - 60)).sum() for minute in np.arange(60, result.duration, 60)]
    print(f"live: WER {score(result.text):.2f}, offline {score(model.transcribe(samples).text):.2f}")
    print(f"{spent / result.duration:.0%} of real time spent")
    print(f"at least {min(np.divide(shares, spoken)):.0%} of a minute's words are settled before it ends")
    print(
        "a word shows {:.2f} s after its end (median), {:.2f} s (99th percentile)".format(
            *np.percentile(delays, [50, 99])
        )
    )


def vocabulary(model, args):
    """The clips that list their `rare_words` and a `vocabulary` that hides them among others."""
    clips = [clip for clip in corpus.clips(args.corpus) if clip.get("vocabulary")]
    normal, everything = EnglishTextNormalizer(), sorted({term for clip in clips for term in clip["vocabulary"]})
    others = list(np.random.default_rng(0).permutation(everything))
    lists = {
        "none": lambda c: [],
        "own": lambda c: c["vocabulary"],
        "1000 terms": lambda c: (c["vocabulary"] + others)[:1000],
    }
    texts, spent = {name: [] for name in lists}, dict.fromkeys(lists, 0)
    for clip in clips:
        samples = corpus.samples(args.corpus, clip)
        for name, terms in lists.items():
            model._family.backend._plans.clear()  # every list pays for its plan, as a new clip would
            result, elapsed = timed(model.transcribe, samples, vocabulary=terms(clip))
            texts[name].append(result.text)
            spent[name] += elapsed
    for name, terms in lists.items():
        missed = intruders = 0
        for clip, text, plain in zip(clips, texts[name], texts["none"], strict=True):
            said, heard, unaided = (f" {normal(value)} " for value in (clip["text"], text, plain))
            missed += sum(f" {normal(word)} " not in heard for word in clip["rare_words"])
            new = set(text.split()) - set(plain.split())
            intruders += sum(
                f" {normal(word)} " not in said + unaided for word in new if word.strip(".,?!") in terms(clip)
            )
        rate = error_rate([clip["text"] for clip in clips], texts[name])
        print(f"{name}: WER {rate:.2f}, {missed} rare words missed, {intruders} terms wrongly put in", end=", ")
        print(f"time {spent[name] / spent['none']:.2f}")


def main():
    ways = {way.__name__: way for way in (singly, joined, live, vocabulary)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("way", nargs="?", choices=ways, default="singly")
    parser.add_argument("--model", default="granite-5")
    parser.add_argument("--quant")
    parser.add_argument("--kernels", default="tuned")
    parser.add_argument("--languages", nargs="+", default=["en"])
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--compare", type=Path, help="a JSON object of audio path to text; counts identical texts")
    parser.add_argument("--output", type=Path, help="writes such an object, or the joined transcript")
    args = parser.parse_args()
    ways[args.way](tg.load(args.model, quant=args.quant, kernels=args.kernels), args)


if __name__ == "__main__":
    main()
