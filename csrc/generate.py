"""usage: generate.py OUTPUT.c HEADER...   Writes the cffi module that exposes the headers' declarations."""

import re
import sys
from pathlib import Path

from cffi import FFI

output, *headers = sys.argv[1:]
ffi = FFI()
for header in headers:
    ffi.cdef(re.sub(r"(?m)^#(include|pragma).*", "", Path(header).read_text("utf-8")))
ffi.set_source(
    "_transcribe_ggml.native",
    '#include "gguf.h"\n#include "ggml-alloc.h"\n#include "shim.h"\n#include "kernels/kernels.h"',
)
ffi.emit_c_code(output)
