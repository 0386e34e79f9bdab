"""test_cluster.py runs these in a network namespace."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from archive import COMMAND, check_transcripts, command, many, record, writings
from serving import wait_until

import transcribe_ggml as tg
from transcribe_ggml.archives import Transcriber

MODEL, ADDRESS = os.environ["TEST_MODEL"], "127.0.0.1:6379"


@pytest.fixture(scope="module", autouse=True)
def cluster():
    """It ends with the namespace."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_DATA_USAGE_DISABLED="1", RAY_AUTH_TOKEN=secrets.token_hex())
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:  # short, for its sockets' names
        start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--node-ip-address=127.0.0.1"]
        quiet = ["--disable-usage-stats", "--include-dashboard=false", f"--temp-dir={scratch}"]
        subprocess.run([*start, *quiet, "--num-cpus=2", "--object-store-memory=200000000"], check=True)
        yield


def actors():
    return [p for p in psutil.process_iter(["cmdline"]) if "FileTranscriber" in "".join(p.info["cmdline"] or ())]


def test_a_killed_worker_costs_no_transcript(tmp_path):
    top, output = tmp_path / "in", tmp_path / "out"
    sources = [*many(top, 200), record(top / os.fsdecode(b"caf\xe9.wav"))]
    (top / "bad.mp3").write_text("no sound")
    arguments = [top, "-o", output, "-f", "json", "-m", MODEL, "-t", "1", "--ray", ADDRESS]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as job:
        wait_until(lambda: any(output.glob("*/*.json")))
        victims = actors()
        for victim in victims:
            victim.kill()
        assert victims and len(list(output.glob("*/*.json"))) < len(sources) / 2
        report = job.stderr.read()
    print(report)
    assert (job.returncode, report.splitlines()[-2].startswith("201 transcribed")) == (1, True), report
    assert "bad.mp3 is not audio" in report.splitlines()[-1]
    check_transcripts(MODEL, sources, top, output)
    assert set(writings(output).values()) == {1}


def test_a_model_that_the_workers_cannot_load_ends_the_job(tmp_path):
    (model := tmp_path / "model.gguf").write_bytes(Path(MODEL).read_bytes()[:999])
    status, report = command(record(tmp_path / "a.wav"), "-o", tmp_path, "-m", model, "--ray", ADDRESS)
    assert status == 1
    assert report.splitlines()[-1].startswith(f"Error: the job failed on the cluster: {model} is cut off"), report


class Telling(Transcriber):
    def __call__(self, batch):
        return super().__call__(batch) | {"threads": [self.model._family.backend.threads] * len(batch["path"])}


def test_map_batches(tmp_path):
    import ray

    sources = many(tmp_path, 5)
    (tmp_path / "bad.wav").write_text("no sound")
    ray.init(ADDRESS, runtime_env={"env_vars": {"PYTHONPATH": os.pathsep.join(sys.path)}})
    files = ray.data.read_binary_files(str(tmp_path), include_paths=True)
    pool = ray.data.ActorPoolStrategy(size=1)
    dataset = files.map_batches(Telling, fn_constructor_args=[MODEL], batch_size=4, num_cpus=1, compute=pool)
    rows, model = {Path(row["path"]): row for row in dataset.take_all()}, tg.load(MODEL)
    for source in sources:
        row, expected = rows.pop(source), model.transcribe(source)
        assert (row["text"], row["error"], row["threads"], "bytes" in row) == (expected.text, "", 1, False)
        assert tg.formats.from_json(row["transcript"]).text == expected.text
    assert [row["error"].split()[0] for row in rows.values()] == [str(tmp_path / "bad.wav")]
