"""test_cluster.py runs these in a network namespace. A second one, joined to it by a veth pair, holds a second node."""

import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from archive import COMMAND, check_transcripts, command, many, outputs, record, writings
from serving import wait_until

import transcribe_ggml as tg
from transcribe_ggml.archives import Transcriber

MODEL, HEAD, SECOND = os.environ["TEST_MODEL"], "192.0.2.1", "192.0.2.2"  # addresses that are kept for examples
ADDRESS = f"{HEAD}:6379"
START = [
    sys.executable,
    "-m",
    "ray.scripts.scripts",
    "start",
    "--disable-usage-stats",
    "--object-store-memory=90000000",
]
NOTICE_A_LOST_NODE_SOON = {"initial_delay_ms": 0, "period_ms": 500, "timeout_ms": 1500, "failure_threshold": 3}

# In Ray's workers, this notes which node opens each recording. One named crash.wav kills the worker, as a decoder's
# crash would, and while there is a file named hold, the second node gets stuck on its tenth.
SITECUSTOMIZE = """
import os, sys, time

def opened(event, arguments, count=[0]):
    if event == "open" and str(arguments[0]).endswith(".wav") and sys.argv[0].endswith("default_worker.py"):
        node, count[0] = os.environ["TEST_NODE"], count[0] + 1
        with open(os.path.expanduser("~/opened"), "a", errors="replace") as log:
            print(node, arguments[0], file=log)
        if str(arguments[0]).endswith("crash.wav"):
            os.kill(os.getpid(), 9)
        while (node != "second" or count[0] >= 10) and os.path.exists(os.path.expanduser("~/hold")):
            time.sleep(0.05)

sys.addaudithook(opened)
"""


def ip(line):
    return subprocess.check_output(["ip", *line.split()], text=True)


@pytest.fixture(scope="module", autouse=True)
def second_node():
    """The process whose death takes the second node with it. The cluster ends with the namespace."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:  # short, for its sockets' names
        # Without this file, Ray asks the clouds' metadata addresses where it runs, even with usage stats off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        Path(home, "sitecustomize.py").write_text(SITECUSTOMIZE)
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_DATA_USAGE_DISABLED="1", RAY_AUTH_TOKEN=secrets.token_hex())
        os.environ.update(
            {f"RAY_health_check_{name}": str(x) for name, x in NOTICE_A_LOST_NODE_SOON.items()}, HOME=home
        )
        nodes = os.environ | {"PYTHONPATH": os.pathsep.join([home, *sys.path])}

        unshare = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        with subprocess.Popen([*unshare, "sh", "-e"], env=nodes | {"TEST_NODE": "second"}, **pipes) as second:

            def on_the_second(line):
                print(f"{{ {line}; }} >&2; echo done", file=second.stdin)
                assert second.stdout.readline() == "done\n"

            on_the_second("ip link set lo up")
            ip(f"link add name first type veth peer name second netns {second.pid}")
            ip(f"address add {HEAD}/30 dev first")
            ip(f"address add {HEAD}/32 dev lo")  # for when the pair has gone with the second namespace
            ip("link set first up")
            on_the_second(f"ip address add {SECOND}/30 dev second; ip link set second up")
            on_the_second("test $(ip route | wc -l) = 1")
            assert ip("route").split()[0] == "192.0.2.0/30" and len(ip("route").splitlines()) == 1

            head = ["--head", f"--node-ip-address={HEAD}", "--include-dashboard=false", f"--temp-dir={home}"]
            subprocess.run([*START, *head, "--num-cpus=2"], env=nodes | {"TEST_NODE": "head"}, check=True)
            on_the_second(shlex.join([*START, f"--address={ADDRESS}", f"--node-ip-address={SECOND}", "--num-cpus=1"]))
            yield second
            second.kill()


def opened_on(node):
    log = Path.home() / "opened"
    lines = log.read_text().splitlines() if log.exists() else []
    return [line.partition(" ")[2] for line in lines if line.startswith(node)]


def test_a_job_survives_a_lost_node_and_a_file_that_crashes_every_worker(tmp_path, second_node):
    top, output, hold = tmp_path / "in", tmp_path / "out", Path.home() / "hold"
    sources = [*many(top, 100), record(top / os.fsdecode(b"caf\xe9.wav"))]
    record(top / "crash.wav", 0.9)
    (top / "bad.mp3").write_text("no sound")
    hold.touch()
    arguments = [top, "-o", output, "-f", "json", "-m", MODEL, "-t", "1", "--ray", ADDRESS]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as job:
        wait_until(lambda: len(opened_on("second")) == 10 and opened_on("head") and any(output.glob("*/*.json")))
        second_node.kill()  # it has delivered one block, and is within its next
        hold.unlink()
        report = job.stderr.read()
    print(report)
    summary, *failures = report.splitlines()[-3:]
    assert (job.returncode, summary.startswith("101 transcribed"), summary.endswith("2 failed:")) == (1, True, True)
    assert "bad.mp3 is not audio" in min(failures) and "crash.wav crashed its worker 3 times" in max(failures)
    assert opened_on("head").count(str(top / "crash.wav")) == 4  # with its batch-mates, and then alone
    assert opened_on("second")[-1] in opened_on("head")
    check_transcripts(MODEL, sources, top, output)
    assert set(writings(output).values()) == {1}


def test_sigterm_ends_a_job_with_its_summary(tmp_path):
    source, hold = record(tmp_path / "a.wav"), Path.home() / "hold"
    hold.touch()
    arguments = [source, "-o", tmp_path / "out", "-m", MODEL, "--ray", ADDRESS]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as job:
        wait_until(lambda: str(source) in opened_on("head"))
        job.send_signal(signal.SIGTERM)
        report = job.stderr.read()
    hold.unlink()
    assert (job.returncode, outputs(tmp_path / "out")) == (130, set())
    assert report.splitlines()[-1] == "Interrupted; the same command goes on from here", report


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
