import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from conftest import relative_error, run
from speech import babble, save

import transcribe_ggml as tg
from transcribe_ggml import ggml
from transcribe_ggml.cli import main
from transcribe_ggml.files import CACHE_VARIABLE
from transcribe_ggml.ggml.hardware import cpus
from transcribe_ggml.ggml.native import FOLDER
from transcribe_ggml.ggml.runtime import choice


def test_every_kind_is_listed_or_has_a_reason():
    found = tg.devices()
    assert (found[0].name, found[0].memory > 2**28) == ("cpu", True)
    assert sorted({*found.absent, *(device.kind for device in found[1:])}) == ["cuda", "metal", "vulkan"]
    listing = CliRunner().invoke(main, ["devices"]).output
    assert all(f"{kind}  absent: {reason}" in listing for kind, reason in found.absent.items())


@pytest.mark.skipif(sys.platform != "linux", reason="links as ELF does")
def test_a_module_whose_driver_is_missing_leaves_the_cpu_working(tiny_gguf, tmp_path):
    package, driver = shutil.copytree(FOLDER, tmp_path / FOLDER.name), tmp_path / "libdriver.so"
    for output, *needs in [driver], [package / "transcribe_ggml_cuda.so", "-Wl,--no-as-needed", driver]:
        subprocess.run(["cc", "-shared", "-o", output, *needs, "-xc", "/dev/null"], check=True)
    driver.unlink()
    script = (
        "import sys; sys.path.insert(0, sys.argv[1]); import transcribe_ggml as tg\n"
        "print(tg.load(sys.argv[2], device='cpu').device.name, tg.devices().absent['cuda'])\n"
        "print(tg.load(sys.argv[2]).device.kind != 'cuda')\n"
        "tg.load(sys.argv[2], device='cuda')"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path, tiny_gguf], capture_output=True, text=True)
    assert re.fullmatch(r"cpu its driver or a library is missing .*libdriver.*\nTrue\n", done.stdout)
    assert "DeviceError: cuda cannot be used" in done.stderr


@pytest.fixture
def cards(monkeypatch, tmp_path):
    """Pretends that there are cards with these verdicts and free bytes, and notes each check that is run."""
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    state = SimpleNamespace(verdicts={}, free={}, checks=[], driver=1, lasting=True)
    found = [tg.Device(f"cuda:{index}", "a card", 2**33) for index in range(2)]

    def checked(check, device):
        state.checks.append((check, device.name))
        return state.verdicts.get((check, device.name), ""), state.lasting

    stand_ins = {
        "candidates": lambda: found,
        "gpus": lambda name: [device for device in found if device.name.startswith(name)],
        "checked": checked,
        "verdicts": {},
        "driver": lambda kind: state.driver,
        "module_path": lambda kind: Path(__file__),
        "native_device": lambda device: device,
        "free_and_total_memory": lambda device: (state.free.get(device.name, 2**33), 2**33),
    }
    for name, value in stand_ins.items():
        monkeypatch.setattr(choice, name, value)
    return state


@pytest.mark.parametrize("flaw", ["fault", "slowness", "memory"])
def test_auto_passes_over_a_flawed_card(cards, flaw):
    for name, expected in ("cuda:0", "cuda:1"), ("cuda:1", "cpu"):
        cards.verdicts[flaw, name], cards.driver = "flawed", name
        cards.free[name] = 2**31 if flaw == "memory" else 2**33
        assert choice.choose_device("auto", weight_bytes=2**31).name == expected


def test_a_named_card_may_be_slow_but_not_wrong_or_full(cards):
    cards.verdicts = {("slowness", "cuda:0"): "slow", ("fault", "cuda:1"): "its sums are off"}
    assert choice.choose_device("cuda:0").name == "cuda:0"
    with pytest.raises(tg.DeviceError, match="its sums are off"):
        choice.choose_device("cuda:1")
    with pytest.raises(tg.DeviceError, match=r"8\.0 GiB free.*its sums are off"):
        choice.choose_device("cuda", weight_bytes=2**33)


@pytest.mark.parametrize(("lasting", "checks"), [(True, [1, 1, 2, 3]), (False, [1, 2, 3, 4])])
def test_a_verdict_is_remembered_for_its_driver_and_settings(cards, monkeypatch, lasting, checks):
    cards.lasting, counts = lasting, []
    for cards.driver, setting in (1, "0"), (1, "0"), (2, "0"), (2, "1"):
        monkeypatch.setenv("GGML_SOME_SETTING", setting)
        choice.verdicts.clear()  # as in a new process
        choice.choose_device("cuda:0")
        counts.append(len(cards.checks))
    assert counts == checks


def test_a_check_that_dies_is_a_verdict_that_does_not_last():
    verdict, is_lasting = choice.checked("fault", tg.Device("cuda:99", "", 0))
    assert "failed on a small graph" in verdict
    assert not is_lasting


def test_a_form_must_be_one_of_its_choices():
    with pytest.raises(tg.DeviceError, match="flash, plain"):
        tg.Forms(attention="fast")


@pytest.mark.parametrize("name", ["attention", "pointwise", "depthwise", "subsampling", "products"])
def test_an_override_replaces_the_tuned_kernel_for_its_job(built, name):
    from references import ParakeetCtc

    forms = tg.Forms(**{name: tg.Forms.choices()[name][1]})
    usual, other = (run(tg.load(built(ParakeetCtc).path, forms=x), babble(6))[0]["enc.out"] for x in (None, forms))
    assert 0 < relative_error(other, usual) < 0.06


@pytest.mark.parametrize("options", [{"device": "cuda:99"}, {"device": "gpu9"}, {"threads": 0}, {"kernels": "fast"}])
def test_what_cannot_be_had_is_an_error(options):
    with pytest.raises(tg.DeviceError, match=str(*options.values()).partition(":")[0]):
        tg.load("granite-5", **options)


def test_threads_never_outnumber_the_usable_cpus():
    assert ggml.Backend(threads=10_000).threads == cpus.usable()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "max 100000\n"}, 8),
        ({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "250000 100000\n"}, 2),
        ({"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/cpu.max": "50000 100000\n"}, 1),
        (
            {
                "proc/self/cgroup": "5:memory:/docker/x\n4:cpu,cpuacct:/docker/x\n",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "300000\n",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            },
            3,
        ),
        ({f"sys/devices/system/cpu/cpu{i}/topology/thread_siblings_list": f"{i % 4},{i % 4 + 4}" for i in range(8)}, 4),
    ],
)
def test_default_threads_follow_quotas_and_physical_cores(files, expected, tmp_path, monkeypatch):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(cpus, "ROOT", tmp_path)
    monkeypatch.setattr(cpus, "allowed", lambda: set(range(8)))
    assert cpus.cores() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only ELF shares one namespace")
def test_no_symbol_can_meet_another_ggml():
    libraries = list(FOLDER.glob("*.so"))
    listing = subprocess.check_output(["nm", "-D", "--just-symbols", *libraries], text=True).split()
    shared = {
        name
        for name in listing
        if any(part in name for part in ("ggml", "gguf", "quantize")) and "transcribe_" not in name
    }
    assert len(libraries) >= 3
    assert shared == {"ggml_backend_init"}  # looked up by handle, never by name alone
    assert not list(FOLDER.glob("libggml*"))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
@pytest.mark.parametrize(("cpu", "instruction_set"), [("Nehalem", "baseline"), ("Haswell", "avx2")])
def test_older_cpus_transcribe(cpu, instruction_set, tiny_folder, tmp_path):
    python = ["qemu-x86_64", "-cpu", cpu, sys.executable, "-c"]
    if subprocess.run([*python, "import numpy"], capture_output=True).returncode:
        pytest.skip(f"numpy itself cannot be imported on {cpu}, as when OPENBLAS_CORETYPE names a newer CPU")
    path = save(babble(1), tmp_path / "clip.wav")
    expected = tg.load(tiny_folder, quant="f32").transcribe(path).text
    script = (
        "import sys, transcribe_ggml as tg\n"
        "assert tg.load(sys.argv[1]).transcribe(sys.argv[2]).text\n"
        "print(tg.devices()[0].instruction_set, tg.load(sys.argv[1], quant='f32').transcribe(sys.argv[2]))"
    )
    command = [*python, script, tiny_folder, path]
    assert subprocess.check_output(command, text=True).strip() == f"{instruction_set} {expected}"
