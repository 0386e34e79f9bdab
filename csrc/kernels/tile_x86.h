// The pieces of the product's innermost loop. It is assembly because the sums take nearly every register, and compilers
// spill them at the slightest change nearby. An instruction set defines, with registers by number:
//   VECTOR                the prefix of its registers
//   EACH_ROW(f)           f(row, EACH_SUM's arguments) for each row
//   EACH_SUM(f, r, ...)   f(r, vector, register of the sum, register of the weights) for each of TILE_VECTORS
//   SPARE, CLOBBERS       a register for broadcasts, and all those that it uses
#pragma once
#include <stddef.h>

#include "linear.h"

#define LOW_REGISTERS \
    "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", \
        "xmm13", "xmm14", "xmm15"
#define IF_ROW(r, code) ".if " #r " < %c[rows]\n" code ".endif\n"
#define SUM_AT(r, i) "(" #r " * %c[panel] + " #i " * %c[lanes]) * 4(%[sums])"
#define PREFETCH "prefetcht1 (%[ahead])\n add %[pace], %[ahead]\n"

// Turns the integer sums into floats, times their row's scale.
#define FINISH(r, i, sum, weights)                                                 \
    "vcvtdq2ps " VECTOR #sum ", " VECTOR #sum "\n"                                 \
    ".if %c[adds]\n vfmadd213ps " SUM_AT(r, i) ", " SPARE ", " VECTOR #sum "\n"    \
    ".else\n vmulps " SPARE ", " VECTOR #sum ", " VECTOR #sum "\n .endif\n"        \
    "vmovups " VECTOR #sum ", " SUM_AT(r, i) "\n"
#define FINISH_ROW(r, ...) \
    IF_ROW(r, "vbroadcastss %c[scales] + " #r " * 4(%[x]), " SPARE "\n" EACH_SUM(FINISH, r, __VA_ARGS__))

#define TILE_OPERANDS                                                                                         \
    [x] "r"(x), [sums] "r"(sums[0] + pass * TILE_VECTORS), [pace] "r"((int64_t)pace), [rows] "i"(rows),       \
        [adds] "i"(adds), [lanes] "i"(LANES), [panel] "i"(TG_PANEL), [group] "i"(TG_GROUP),                   \
        [scales] "i"(offsetof(InputGroup, scales)), [offsets] "i"(offsetof(InputGroup, offsets))

enum { PASSES = PANEL_VECTORS / TILE_VECTORS };
