"""Transcribes a corpus in one of four ways, and prints the word error rate and the speed."""

import argparse
import json
import time
from dataclasses import replace
from functools import partial
from operator import itemgetter
from pathlib import Path

import corpus
import jiwer
import noises
import numpy as np
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

import transcribe_ggml as tg
from transcribe_ggml.audio import SAMPLE_RATE
from transcribe_ggml.families.base import Options
from transcribe_ggml.text.detokenize import detokenize
from transcribe_ggml.transcript import joined as joined_words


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
    return samples, lambda text: error_rate([" ".join(clip["text"] for clip in clips)], [text], clips[0]["language"])


def joined(model, args):
    """Each language's clips as one recording, and beside it the speed of a 28 s clip."""
    for language in args.languages:
        joined_in(language, model, args)


def joined_in(language, model, args):
    samples, score = one_recording(args, corpus.clips(args.corpus, [language]))
    clip, clip_times = samples[: 28 * SAMPLE_RATE], []

    def time_a_clip(progress):
        if progress.done > 120 * len(clip_times):
            clip_times.append(timed(model.transcribe, clip)[1])

    result, elapsed = timed(model.transcribe, samples, progress=time_a_clip)
    speed, clip_speed = result.duration / (elapsed - sum(clip_times)), 28 / np.mean(clip_times[1:] or clip_times)
    print(f"{language} joined: WER {score(result.text):.2f} on {result.duration / 60:.0f} minutes")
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


def noise(model, args):
    """Short clips under each noise, through the pipeline and through the bare network."""
    english, family = corpus.clips(args.corpus), model._family
    order = np.random.default_rng(args.seed).permutation(len(english))
    short = [english[index] for index in order if english[index]["duration"] <= 12]
    references, clips = (
        [pick(clip) for clip in short[:110]] for pick in (itemgetter("text"), partial(corpus.samples, args.corpus))
    )
    kinds = {make.__name__: make for make in (noises.hum, noises.tone, noises.rumble, noises.music)}
    for name, make in (kinds | {"babble": partial(noises.babble, clips[50:])}).items():
        for ratio in args.snr:
            rng = np.random.default_rng([args.seed, len(name), ratio + 100])
            noisy = [x + noises.at_level(make(x.size, rng), noises.level(x) - ratio) for x in clips[:50]]
            bare = (detokenize(family.recognize([x], Options())[0].tokens, family.tokenizer) for x in noisy)
            texts = [model.transcribe(x).text for x in noisy], [*map(joined_words, bare)]
            ours, theirs = (error_rate(references[:50], own) for own in texts)
            print(f"{name} at {ratio} dB SNR: WER {ours:.2f}, bare network {theirs:.2f}")


def main():
    ways = {way.__name__: way for way in (singly, joined, live, noise)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("way", nargs="?", choices=ways, default="singly")
    parser.add_argument("--model", default="granite-5")
    parser.add_argument("--quant")
    parser.add_argument("--kernels", default="tuned")
    parser.add_argument("--languages", nargs="+", default=["en"])
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--snr", type=int, nargs="+", default=[-10, 0, 10])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--chunk-seconds", type=float, help="in place of the family's")
    parser.add_argument("--level", type=float, help="dBFS to which all speech is brought, in place of the family's")
    parser.add_argument("--compare", type=Path, help="a JSON object of audio path to text; counts identical texts")
    parser.add_argument("--output", type=Path, help="writes such an object, or the joined transcript")
    args = parser.parse_args()
    model = tg.load(args.model, quant=args.quant, kernels=args.kernels)
    family = model._family
    if args.chunk_seconds:
        family.traits = replace(family.traits, chunk_seconds=args.chunk_seconds)
    if args.level:
        family.traits = replace(family.traits, good_levels=(0, 0), best_level=args.level, clean_level=None)
    ways[args.way](model, args)


if __name__ == "__main__":
    main()
