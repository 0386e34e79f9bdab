import os
import shutil
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import transcribe_ggml as tg
from transcribe_ggml import ggml
from transcribe_ggml.checkpoints import hub
from transcribe_ggml.families.base import Options
from transcribe_ggml.files import CACHE_VARIABLE
from transcribe_ggml.ggml.hardware import cpus
from transcribe_ggml.ggml.hardware.device import ISA_VARIABLE, instruction_sets
from transcribe_ggml.ggml.lowering import packing
from transcribe_ggml.ggml.runtime import choice
from transcribe_ggml.pipeline import review

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

DOWNLOADING = {"granite", "base", "whisper_folder"}  # fixtures
TUNED = [name for name in instruction_sets() if packing.kernels_for(name)]  # the fastest first
OTHER_FORMS = ggml.Forms(attention="flash", pointwise="im2col", depthwise="im2col", subsampling="im2col")


def pytest_collection_modifyitems(items):
    for item in items:
        if DOWNLOADING & {*item.fixturenames}:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def quick_tests_stay_off_the_hub(request, monkeypatch, tmp_path_factory):
    if not request.node.get_closest_marker("slow"):
        settings = {"HF_HUB_OFFLINE": True, "HF_HUB_CACHE": str(tmp_path_factory.getbasetemp() / "hub")}
        for name, value in settings.items():
            monkeypatch.setenv(name, str(value))
            monkeypatch.setattr(hub.hub.constants, name, value)


def backend_on(instruction_set, kernels, threads=None, forms=None):
    if instruction_set not in instruction_sets():
        pytest.skip(f"this CPU lacks {instruction_set}")
    with mock.patch.dict(os.environ, {ISA_VARIABLE: instruction_set}), mock.patch.object(cpus, "usable", lambda: 64):
        return ggml.Backend(threads=threads or min(2, len(cpus.allowed())), kernels=kernels, forms=forms)


@pytest.fixture(
    scope="session",
    params=[
        *(f"tuned-{name}" for name in TUNED),
        *(f"stock-{name}" for name in instruction_sets()),
        *(f"stock-{name}-flash-im2col" for name in TUNED[-1:]),
    ],
)
def backend(request):
    kernels, instruction_set, *forms = request.param.split("-")
    return backend_on(instruction_set, kernels, forms=OTHER_FORMS if forms else None)


@pytest.fixture(scope="session")
def scratch_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(scratch_cache):
    """Everything is converted and packed anew by the code under test. Only the Hub's downloads are kept."""
    with mock.patch.dict(os.environ, {CACHE_VARIABLE: str(scratch_cache)}):
        yield


@pytest.fixture(name="cache")
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session", autouse=True)
def auto_means_cpu():
    """The tolerances are the CPU's. test_gpu.py asks for each GPU by name."""
    with mock.patch.object(choice, "candidates", tuple):
        yield


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """Builds each of the small checkpoints in references/ once."""
    return cache(lambda family: family(tmp_path_factory.mktemp(family.name)))


@pytest.fixture(scope="session")
def tiny_folder(built):
    from references import Granite5

    return built(Granite5).path


@pytest.fixture(scope="session")
def tiny_gguf(tiny_folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "tiny.gguf"
    tg.convert(tiny_folder, path)
    return path


@pytest.fixture(scope="session")
def tiny(tiny_gguf):
    return tg.load(tiny_gguf)


@pytest.fixture(scope="session")
def granite():
    return tg.load()


@pytest.fixture(scope="session", params=["granite-5", "parakeet-v3"])
def real(request, granite):
    """A CTC model and a transducer, on their publishers' weights."""
    return granite if request.param == "granite-5" else tg.load(request.param)


@pytest.fixture(scope="session")
def whisper_folder():
    from huggingface_hub import snapshot_download

    return Path(snapshot_download("openai/whisper-tiny", allow_patterns=["*.json", "model.safetensors"]))


@pytest.fixture(scope="session")
def whisper_bin(whisper_folder, tmp_path_factory):
    """whisper-tiny in whisper.cpp's format."""
    from legacy_writer import write_bin

    return write_bin(whisper_folder, tmp_path_factory.mktemp("legacy") / "ggml-tiny.bin")


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def nonsense_is_kept(monkeypatch):
    """The words of random weights would be dropped, as those of a language that the model lacks."""
    monkeypatch.setattr(review, "is_nonsense", lambda *_: False)


def run(model, *clips, **options):
    """The taps of one batch, and each clip's token ids."""
    with ggml.recording() as taps:
        results = model._family.recognize(clips, Options(**{"decoding": tg.Decoding(temperature_step=0), **options}))
    return taps, [[token.id for token in result.tokens] for result in results]


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual.astype(np.float64) - expected) / max(np.linalg.norm(expected), 1e-12)
