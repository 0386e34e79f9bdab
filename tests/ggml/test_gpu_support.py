"""Asks CUDA and Metal, with no card, whether they take each node. Their functions are compiled from ggml's source."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from conftest import OTHER_FORMS
from references import FAMILIES, ParakeetTdt
from speech import babble

import transcribe_ggml as tg
from transcribe_ggml.families.base import Options
from transcribe_ggml.files import CACHE_VARIABLE
from transcribe_ggml.ggml.native import FOLDER, ffi, lib, text
from transcribe_ggml.ggml.runtime import backend

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="links to the package as ELF does")]

VENDOR = Path(__file__).parents[2] / "vendor"
USUAL_CACHE = os.environ.get(CACHE_VARIABLE, "")  # where the build left the source
# What the functions know of an H100 and of an Apple M1, and stand-ins for what they ask about other operations.
CARDS = """
#include <climits>
#include <cstring>
#include "ggml-impl.h"
#include "ggml-metal/ggml-metal-common.h"
#define QK_K 256
#define GGML_CUDA_CC_IS_NVIDIA(cc) true
#define GGML_CUDA_CC_AMPERE 800
#define OP_LIGHTNING_INDEXER_DK 0
#define ggml_cuda_op_mul_mat_use_fwht(...) false
#define ggml_cuda_should_use_mmvf(...) false
#define ggml_cuda_lightning_indexer_supported(...) false
#define ggml_cuda_flash_attn_ext_supported(device, op) (op->src[0]->ne[0] == 64 || op->src[0]->ne[0] == 128)
struct { int device = 0; } context, *dev_ctx = &context;
struct Info { struct { int cc = 900; size_t smpb = 49152; } devices[1]; };
Info ggml_cuda_info() { return {}; }
struct { struct { bool has_tensor = false; size_t max_theadgroup_memory_size = 32768; } props; } m1, *dev = &m1;
const bool has_simdgroup_mm = true, has_simdgroup_reduction = true, has_bfloat = true;
"""
# ggml lets such a product through, and cuBLAS then aborts.
SHORT_ROWS = """
for (const ggml_tensor *x : {op->src[0], op->src[1]})
    if (op->op == GGML_OP_MUL_MAT && x->nb[1] < ggml_row_size(x->type, x->ne[0])) return false;
"""
CARD_NAMES = {"cuda": "NVIDIA H100", "metal": "Apple M1"}
ANSWERS = {
    "cuda": ("ggml-cuda/ggml-cuda.cu", "ggml_backend_cuda_device_supports_op"),
    "metal": ("ggml-metal/ggml-metal-device.m", "ggml_metal_device_supports_op"),
}


@pytest.fixture(scope="module")
def supports(tmp_path_factory):
    fetch = [sys.executable, VENDOR / "fetch.py", VENDOR / "ggml"]
    source = Path(subprocess.check_output(fetch, text=True, env=os.environ | {CACHE_VARIABLE: USUAL_CACHE}).strip())
    code, folder, base = CARDS, tmp_path_factory.mktemp("supports"), FOLDER / "libtranscribe_ggml_base.so"
    for kind, (file, function) in ANSWERS.items():
        whole = (source / "src" / file).read_text()
        helpers = "".join(re.findall(r"static bool ggml_metal_supports_mul_mat.*?\n\}", whole, re.S))
        body = re.search(rf"bool {function}\(.*?(switch \(op->op\).*?\n\}})", whole, re.S)[1]
        body = SHORT_ROWS * (kind == "cuda") + body
        code += f'{helpers}\nextern "C" [[gnu::visibility("default")]] bool {kind}(const ggml_tensor *op) {{ {body}\n'
    (folder / "supports.cpp").write_text(code)
    private = re.findall(r"transcribe_(\w+)", subprocess.check_output(["nm", "-D", "--defined-only", base], text=True))
    options = [f"-I{source}/include", f"-I{source}/src", *(f"-D{name}=transcribe_{name}" for name in private)]
    options += ["-shared", "-fPIC", "-fvisibility=hidden", "-ffunction-sections", "-Wl,--gc-sections"]
    files = [folder / "supports.cpp", source / "src/ggml-metal/ggml-metal-common.cpp", base]
    subprocess.run(["c++", *options, *files, "-o", folder / "supports.so"], check=True)
    library = ctypes.CDLL(folder / "supports.so")
    library.cuda.restype = library.metal.restype = ctypes.c_bool
    return lambda kind, node: getattr(library, kind)(ctypes.c_void_p(int(ffi.cast("uintptr_t", node))))


def refused(supports, device, path, forms=None):
    """Runs the graphs that the device would get, on the CPU."""
    lacking, lower = set(), backend.StockLowering

    class Lowering(lower):
        def graph(self, inputs, outputs):
            graph, nodes = super().graph(inputs, outputs)
            every = ffi.unpack(lib.ggml_graph_nodes(graph), lib.ggml_graph_n_nodes(graph))
            lacking.update(text(lib.ggml_op_desc(node)) for node in every if not supports(device.kind, node))
            return graph, nodes

    with mock.patch.object(backend, "StockLowering", lambda resident, _, forms: Lowering(resident, device, forms)):
        family = tg.load(path, kernels="stock", forms=forms)._family
        for clips in [babble(1)], [babble(2.7), babble(1.9, 1)]:
            family.recognize(clips, Options(decoding=tg.Decoding(beam_size=len(clips))))
        if decoder := family.streaming_decoder(Options(), None):
            decoder.feed(babble(3), last=True)
    return lacking


@pytest.mark.parametrize("kind", ANSWERS)
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_no_node_is_refused(supports, built, family, kind):
    device = tg.Device(f"{kind}:0", CARD_NAMES[kind], 0)
    assert refused(supports, device, built(family).path) == set()


def test_cuda_takes_the_other_forms_too(supports, built):
    device = tg.Device("cuda:0", CARD_NAMES["cuda"], 0)
    assert refused(supports, device, built(ParakeetTdt).path, OTHER_FORMS) == set()


@pytest.mark.parametrize("kind", ANSWERS)
def test_our_own_kernels_would_be_refused(supports, tiny, kind):
    tiny._family.recognize([babble(1)], Options())
    graph = next(iter(tiny._family.backend._plans.values())).graph
    assert not all(supports(kind, x) for x in ffi.unpack(lib.ggml_graph_nodes(graph), lib.ggml_graph_n_nodes(graph)))
