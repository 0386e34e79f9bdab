"""Times one job through every interface: a recording to subtitles and word times, with a vocabulary.

The commands' times include their start. The server is up before the clock starts, and takes turns with the others.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import corpus
import httpx2 as httpx
from websockets.sync.client import connect

import transcribe_ggml as tg
from transcribe_ggml.checkpoints.resolve import open_gguf
from transcribe_ggml.compat import pywhispercpp

SCRIPTS = Path(sys.executable).parent
WAV_HEADER, MESSAGE_BYTES = 44, 1 << 16
SETTLE_SECONDS = 0.1  # lets the last interface's threads stop spinning


class Interfaces:
    """Each method gives the number of words, which shows that all did the same job."""

    def __init__(self, gguf, terms, scratch, url):
        self.gguf, self.terms, self.scratch, self.url = gguf, terms, scratch, url
        self.model, self.client = tg.load(gguf), httpx.Client(base_url=url, timeout=None, trust_env=False)
        self.module = pywhispercpp.model.Model(str(gguf), print_progress=False)
        self.prompt = ", ".join(terms)  # how whisper.cpp's apps pass a vocabulary
        (scratch / "terms.txt").write_text("\n".join(terms))

    def python(self, wav):
        result = self.model.transcribe(wav, vocabulary=self.terms, language="en")
        tg.formats.render(result, "srt"), tg.formats.render(result, "json")
        return len(result.words)

    def command(self, wav):
        options = ["-m", self.gguf, "-l", "en", "--vocabulary", self.scratch / "terms.txt", "-f", "srt", "-f", "json"]
        subprocess.run([SCRIPTS / "transcribe-ggml", wav, *options, "-o", self.scratch], check=True)
        return len(tg.formats.from_json(wav.with_suffix(".json").read_bytes()).words)

    def whisper_cli(self, wav):
        options = ["-m", self.gguf, "-bs", "1", "--prompt", self.prompt, "-osrt", "-ojf", "-np", "-nt"]
        done = subprocess.run([SCRIPTS / "transcribe-whisper-cli", *options, wav], capture_output=True, check=True)
        return len(done.stdout.split())

    def pywhispercpp(self, wav):
        segments = self.module.transcribe(str(wav), initial_prompt=self.prompt, language="en", token_timestamps=True)
        pywhispercpp.utils.output_srt(segments, str(self.scratch / "module.srt"))
        return sum(len(segment.text.split()) for segment in segments)

    def http(self, wav):
        fields = {"keywords": self.terms, "language": "en", "formats": ["srt"]}
        with wav.open("rb") as file:
            reply = self.client.post("/transcribe", files={"file": file}, data=fields)
        return words_in(json.loads(reply.text.strip().rpartition("\n")[2].removeprefix("data: ")))

    def websocket(self, wav):
        """As fast as the server takes the samples in."""
        query = httpx.QueryParams({"keywords": self.terms, "language": "en", "formats": "srt"})
        address = f"{self.url.replace('http', 'ws')}/live?{query}"
        with connect(address, max_size=None, proxy=None, ping_interval=None, compression=None) as live:

            def send():
                with wav.open("rb") as file:
                    file.seek(WAV_HEADER)
                    while data := file.read(MESSAGE_BYTES):
                        live.send(data)
                live.send("end")

            threading.Thread(target=send).start()
            return words_in([*map(json.loads, live)][-1])


def words_in(event):
    return sum(len(segment["words"]) for segment in event["transcript"]["segments"])


@contextmanager
def server(gguf):
    command = [SCRIPTS / "transcribe-ggml", "serve", "--port", "0", "-m", gguf]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(line for line in process.stderr if "Listening" in line).split()[-1]
        finally:
            process.terminate()


def best_times(interfaces, names, wav, rounds):
    times, words = {name: [] for name in names}, {}
    for turn in range(rounds):
        for name in names[::-1] if turn % 2 else names:
            time.sleep(SETTLE_SECONDS)
            began = time.perf_counter()
            words[name] = getattr(interfaces, name)(wav)
            times[name].append(time.perf_counter() - began)
    print(wav.stem, words, {name: [round(t, 2) for t in values] for name, values in times.items()}, file=sys.stderr)
    return [min(values) for values in times.values()]


def main():
    names = [name for name in vars(Interfaces) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--models", nargs="+", default=["granite-5"], help="aliases or files")
    parser.add_argument("--quants", nargs="+", default=["q8_0"])
    parser.add_argument("--seconds", type=float, nargs="+", default=[1, 11, 600, 3600])
    parser.add_argument("--interfaces", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, nargs=2, default=[5, 2], help="for a clip, and for long audio")
    args = parser.parse_args()

    terms = next(clip["vocabulary"] for clip in corpus.clips(args.corpus) if clip.get("vocabulary"))
    print(f"| Model | Quant | Audio | {' | '.join(args.interfaces)} |\n|---|---|--:|{'--:|' * len(args.interfaces)}")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        files = [corpus.save(scratch / f"{n:g}.wav", corpus.lasting(args.corpus, n)) for n in (2, *args.seconds)]
        for model, quant in ((model, quant) for model in args.models for quant in args.quants):
            gguf = open_gguf(model, quant).path
            tg.load(gguf).close()  # packs the weights
            with server(gguf) as url:
                interfaces = Interfaces(gguf, terms, scratch, url)
                best_times(interfaces, args.interfaces, files[0], 1)
                for seconds, wav in zip(args.seconds, files[1:], strict=True):
                    first, *others = best_times(interfaces, args.interfaces, wav, args.rounds[seconds > 60])
                    cells = [f"{first:.3g} s", *(f"{other / first:.2f}" for other in others)]
                    print(f"| {Path(model).stem} | {quant} | {seconds:g} s | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
