"""The manual's examples run, its links lead somewhere, and its reference is current."""

import inspect
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scripted import CALL
from serving import running
from speech import SENTENCES, save, speak

import transcribe_ggml as tg

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
REFERENCE = runpy.run_path(str(ROOT / "scripts/reference.py"))
RECORDINGS = ("memo.m4a", "talk.mp3", "talk.mp4", "talk.mkv", "talk.wav", "rede.mp3", "a.wav", "b.wav", "clip.flac")
# What a test machine lacks, or would spend minutes on, and what stands in for it.
STAND_INS = {
    r"\b(cuda|vulkan)\b": "cpu",
    r"whisper-(small|base)|granite-5(?= -o)": "whisper-tiny",
    r"transcribe-ggml compare|transcribe-ggml bench": r"\g<0> -n 1",
    r"repeats=5": "repeats=1",
}
# These install, measure or never end. Ray's have their own tests, in a network namespace.
NOT_RUN = re.compile(r"\b(pip|pytest|benchmarks|scripts|ray|serve|whisper-server|live$|live +#|GGML_VK_\w+)\b|\.ci/")


def examples(page):
    """Each block of Python, and each line of a shell's."""
    for kind, block in re.findall(r"^```(python|sh|console)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        lines = block.replace("\\\n", "").splitlines()
        lines = [line[2:] for line in lines if line.startswith("$ ")] if kind == "console" else lines
        for example in [block] if kind == "python" else lines:
            if not NOT_RUN.search(example):
                for pattern, replacement in STAND_INS.items():
                    example = re.sub(pattern, replacement, example)
                yield kind, example


@pytest.fixture(scope="module")
def folder(tmp_path_factory, whisper_bin):
    folder = tmp_path_factory.mktemp("examples")
    (folder / "recordings").mkdir()
    for name in (*RECORDINGS, "recordings/a.wav"):
        save(speak(SENTENCES[3]), folder / name)
    for name in ("talk.txt", "said.txt"):
        (folder / name).write_text(SENTENCES[3])
    (folder / "talk.json").write_text(tg.formats.render(CALL, "json"))
    (folder / "names.csv").write_text("Kowloon")
    (folder / "models").mkdir()
    for name in ("ggml-base.en.bin", "ggml-small.bin"):
        shutil.copy(whisper_bin, folder / "models" / name)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with running(folder, "-m", "whisper-tiny", "--models", "models") as server:
        yield server


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_the_examples_run(page, folder, tmp_path, request, monkeypatch):
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "examples", copy_function=os.link))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    speech = speak(SENTENCES[3])
    names = {
        "tg": tg,
        "blocks": np.array_split(speech.repeat(3), 4),
        "samples": (32767 * speech).astype("<i2").tobytes(),
    }
    for kind, example in examples(page):
        if ":8080" in example:
            example = example.replace(":8080", f":{request.getfixturevalue('server').port}")
        if kind == "python":
            exec(example, names)
        else:
            example = example.replace("curl ", "curl --fail-with-body --noproxy '*' ")
            done = subprocess.run(["bash", "-eo", "pipefail", "-c", example], capture_output=True, text=True, input="")
            assert done.returncode == 0, (example, done.stdout, done.stderr)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_has_its_page_and_heading(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_is_current():
    assert REFERENCE["PAGE"].read_text("utf-8") == REFERENCE["page"](), "run scripts/reference.py"


@pytest.mark.parametrize(("name", "value"), [*REFERENCE["public"]()], ids=lambda x: x if isinstance(x, str) else "")
def test_a_public_name_explains_each_argument(name, value):
    explained = re.findall(r"^    \**(\w+): ", inspect.getdoc(value), re.M)
    assert {parameter.name for parameter in REFERENCE["parameters"](value)} <= set(explained)
