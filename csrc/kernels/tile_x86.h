// The innermost loop of the product. It is assembly because the sums take nearly every register, and compilers spill
// them at the slightest change nearby. An instruction set defines, with registers by number:
//   VECTOR                the prefix of its registers
//   EACH_ROW(f)           f(row, EACH_SUM's arguments) for each row
//   EACH_SUM(f, r, ...)   f(r, vector, register of the sum, register of the weights) for each of TILE_VECTORS
//   SPARE, CLOBBERS       a register for broadcasts, and all those that it uses
//   DOT(sum, weights)     adds to each lane of `sum` the products of four weights and the four activations in SPARE
#pragma once
#include <stddef.h>

#include "linear.h"

#define LOW_REGISTERS \
    "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", \
        "xmm13", "xmm14", "xmm15"
#define IF_ROW(r, code) ".if " #r " < %c[rows]\n" code ".endif\n"
#define SUM_AT(r, i) "(" #r " * %c[panel] + " #i " * %c[lanes]) * 4(%[sums])"

#define START(r, i, sum, weights) "vpbroadcastd %c[offsets] + " #r " * 4(%[x]), " VECTOR #sum "\n"
#define LOAD(r, i, sum, weights) "vmovups " #i " * %c[lanes] * 4(%[w]), " VECTOR #weights "\n"
#define STEP(r, i, sum, weights) DOT(VECTOR #sum, VECTOR #weights)
#define FINISH(r, i, sum, weights)                                                 \
    "vcvtdq2ps " VECTOR #sum ", " VECTOR #sum "\n"                                 \
    ".if %c[adds]\n vfmadd213ps " SUM_AT(r, i) ", " SPARE ", " VECTOR #sum "\n"    \
    ".else\n vmulps " SPARE ", " VECTOR #sum ", " VECTOR #sum "\n .endif\n"        \
    "vmovups " VECTOR #sum ", " SUM_AT(r, i) "\n"

#define START_ROW(r, ...) IF_ROW(r, EACH_SUM(START, r, __VA_ARGS__))
#define STEP_ROW(r, ...) \
    IF_ROW(r, "vpbroadcastd " #r " * %c[group](%[x], %[k]), " SPARE "\n" EACH_SUM(STEP, r, __VA_ARGS__))
#define FINISH_ROW(r, ...) \
    IF_ROW(r, "vbroadcastss %c[scales] + " #r " * 4(%[x]), " SPARE "\n" EACH_SUM(FINISH, r, __VA_ARGS__))

INLINE void multiply_tile(int rows, bool adds, const InputGroup *x, const WeightGroup *w, Sums sums, const char *ahead,
                          int pace) {
    static const int16_t ones[16] __attribute__((aligned(32))) = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    enum { PASSES = PANEL_VECTORS / TILE_VECTORS };
    for (int first = 0; first < PANEL_VECTORS; first += TILE_VECTORS) {
        const uint8_t *weights = w->values[0][first * LANES];
        int64_t k = 0;
        __asm__ volatile(EACH_ROW(START_ROW)
                         ".p2align 5\n1:\n"
                         "prefetcht1 (%[ahead])\n"
                         "add %[pace], %[ahead]\n"
                         ".rept %c[passes]\n"
                         EACH_SUM(LOAD, , , , , ) EACH_ROW(STEP_ROW)
                         "add $%c[panel] * 4, %[w]\n"
                         "add $4, %[k]\n"
                         ".endr\n"
                         "cmp $%c[group], %[k]\n"
                         "jne 1b\n"
                         EACH_ROW(FINISH_ROW)
                         : [w] "+&r"(weights), [k] "+&r"(k), [ahead] "+&r"(ahead)
                         : [x] "r"(x), [sums] "r"(sums[0] + first), [pace] "r"((int64_t)pace), [ones] "m"(ones),
                           [rows] "i"(rows), [adds] "i"(adds), [passes] "i"(PASSES), [lanes] "i"(LANES),
                           [panel] "i"(TG_PANEL), [group] "i"(TG_GROUP), [scales] "i"(offsetof(InputGroup, scales)),
                           [offsets] "i"(offsetof(InputGroup, offsets))
                         : "cc", "memory", CLOBBERS);
    }
}
