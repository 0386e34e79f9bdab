import shutil
import subprocess
import sys

import pytest
from speech import babble, save

import transcribe_ggml as tg
from transcribe_ggml import ggml
from transcribe_ggml.ggml import cpus
from transcribe_ggml.ggml.native import FOLDER


def test_the_cpu_is_listed():
    (cpu,) = tg.devices()
    assert (cpu.name, cpu.memory > 2**28) == ("cpu", True)


@pytest.mark.parametrize("options", [{"device": "cuda"}, {"device": "gpu9"}, {"threads": 0}, {"kernels": "fast"}])
def test_what_cannot_be_had_is_an_error(options):
    with pytest.raises(tg.DeviceError, match=str(*options.values())):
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


@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
@pytest.mark.parametrize(("cpu", "instruction_set"), [("Nehalem", "baseline"), ("Haswell", "avx2")])
def test_older_cpus_transcribe(cpu, instruction_set, tiny_folder, tmp_path):
    path = save(babble(1), tmp_path / "clip.wav")
    expected = tg.load(tiny_folder, quant="f32").transcribe(path).text
    script = (
        "import sys, transcribe_ggml as tg\n"
        "assert tg.load(sys.argv[1]).transcribe(sys.argv[2]).text\n"
        "print(tg.devices()[0].instruction_set, tg.load(sys.argv[1], quant='f32').transcribe(sys.argv[2]))"
    )
    command = ["qemu-x86_64", "-cpu", cpu, sys.executable, "-c", script, tiny_folder, path]
    assert subprocess.check_output(command, text=True).strip() == f"{instruction_set} {expected}"
