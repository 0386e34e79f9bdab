"""Ray listens on every interface and by default calls out, so its cases run in network namespaces with no way out."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import program
from hypothesis import given
from hypothesis import strategies as st

import transcribe_ggml as tg
from transcribe_ggml.archives import cluster
from transcribe_ggml.archives.tree import InputFile

ISOLATED = ["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.mark.slow
def test_a_real_cluster(tiny_gguf):
    unshare = [program("unshare"), *ISOLATED, "sh", "-c", f'{program("ip")} link set lo up && "$@"', "sh"]
    if subprocess.run([*unshare, "true"]).returncode and not os.environ.get("CI"):
        pytest.skip("this system allows no network namespace")
    cases = [
        sys.executable,
        "-m",
        "pytest",
        "-qx",
        "-rP",
        "--durations=4",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name("ray_cases.py"),
    ]
    subprocess.run([*unshare, *cases], env=os.environ | {"TEST_MODEL": str(tiny_gguf)}, check=True)


@pytest.mark.parametrize(
    ("nodes", "device", "threads", "expected"),
    [
        ([{"CPU": 16}, {"CPU": 64}, {}], "auto", None, (20, 4, 0)),
        ([{"CPU": 2}, {"CPU": 16}], "auto", None, (9, 2, 0)),
        ([{"CPU": 2}, {"CPU": 16}], "cpu", 8, (2, 8, 0)),
        ([{"CPU": 16, "GPU": 8}, {"CPU": 1}], "auto", None, (8, 2, 1)),
        ([{"CPU": 16, "GPU": 8}], "cpu", None, (4, 4, 0)),
        ([{}], "auto", None, (1, 4, 0)),  # an autoscaler has yet to add machines
    ],
)
def test_actors_fill_the_machines(nodes, device, threads, expected):
    count, resources = cluster.actors(nodes, device, threads)
    assert (count, resources["num_cpus"], resources["num_gpus"]) == expected


@pytest.mark.parametrize(("device", "threads"), [("cuda", None), ("cpu", 9)])
def test_actors_that_could_never_start_are_refused(device, threads):
    with pytest.raises(tg.DeviceError):
        cluster.actors([{"CPU": 8}], device, threads)


@given(st.lists(st.integers(0, 2 * cluster.BLOCK_BYTES)), st.integers(0, 9))
def test_every_file_is_in_one_block(sizes, most):
    files = [InputFile(str(i), size=size) for i, size in enumerate(sorted(sizes, reverse=True))]
    blocks = list(cluster.blocks(files, most))
    assert [file for block in blocks for file in block.files] == files
    assert all(sum(file.size for file in block.files[1:]) < cluster.BLOCK_BYTES for block in blocks)
