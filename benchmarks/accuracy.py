"""Transcribes a corpus, and prints the word error rate and the speed for each language."""

import argparse
import json
import time
from pathlib import Path

import corpus
import jiwer
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

import transcribe_ggml as tg


def error_rate(references, hypotheses, language="en"):
    normal = EnglishTextNormalizer() if language == "en" else BasicTextNormalizer()
    return 100 * jiwer.wer([normal(text) for text in references], [normal(text) for text in hypotheses])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--model", default="granite-5")
    parser.add_argument("--quant")
    parser.add_argument("--kernels", default="tuned")
    parser.add_argument("--languages", nargs="+", default=["en"])
    parser.add_argument("--compare", type=Path, help="a JSON object of audio path to text; counts identical texts")
    parser.add_argument("--output", type=Path, help="writes such an object")
    args = parser.parse_args()

    model, texts = tg.load(args.model, quant=args.quant, kernels=args.kernels), {}
    for language in args.languages:
        clips = corpus.clips(args.corpus, [language])
        audio = [corpus.samples(args.corpus, clip) for clip in clips]
        began = time.perf_counter()
        results = model.transcribe_batch(audio)
        speed = sum(result.duration for result in results) / (time.perf_counter() - began)
        rate = error_rate([clip["text"] for clip in clips], [result.text for result in results], language)
        print(f"{language}: WER {rate:.2f} on {len(clips)} clips, {speed:.1f}x real time")
        texts |= {clip["audio"]: result.text for clip, result in zip(clips, results, strict=True)}
    if args.compare:
        others = json.loads(args.compare.read_bytes())
        print(f"{sum(text == others[name] for name, text in texts.items())} of {len(texts)} texts are identical")
    if args.output:
        args.output.write_text(json.dumps(texts, indent=0))


if __name__ == "__main__":
    main()
