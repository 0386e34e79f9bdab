// The products with vpdpbusd and vpdpwssd. An instruction set defines ENCODING, the prefix that selects their form.
#pragma once
#include "tile_x86.h"

INLINE Ints add_pair_products(Ints sum, Ints a, Ints b) {
    __asm__(ENCODING "vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));  // GCC copies the intrinsic's sum at every step
    return sum;
}

INLINE Floats input_extent(const Floats v[4]) { return largest_squares(v); }
INLINE Floats weight_extent(const Floats v[4]) { return largest_squares(v); }

INLINE void keep_offsets(InputGroup *group, int row) {
    const Ints *bytes = (const Ints *)group->values[row], zeros = (Ints){0} + (int32_t)(WEIGHT_ZERO * 0x01010101u);
    Ints total = {0};
    UNROLL for (int i = 0; i < QUARTER; i++)
        __asm__(ENCODING "vpdpbusd %2, %1, %0" : "+v"(total) : "v"(zeros), "v"(bytes[i]));
    group->offsets[0][row] = -lane_total(total);
}

#define START(r, i, sum, weights) "vpbroadcastd %c[offsets] + " #r " * 4(%[x]), " VECTOR #sum "\n"
#define LOAD(r, i, sum, weights) "vmovups " #i " * %c[lanes] * 4(%[w]), " VECTOR #weights "\n"
#define STEP(r, i, sum, weights) ENCODING "vpdpbusd " SPARE ", " VECTOR #weights ", " VECTOR #sum "\n"
#define START_ROW(r, ...) IF_ROW(r, EACH_SUM(START, r, __VA_ARGS__))
#define STEP_ROW(r, ...) \
    IF_ROW(r, "vpbroadcastd " #r " * %c[group](%[x], %[k]), " SPARE "\n" EACH_SUM(STEP, r, __VA_ARGS__))

INLINE void multiply_tile(int rows, bool adds, const InputGroup *x, const WeightGroup *w, Sums sums, const char *ahead,
                          int pace) {
    for (int pass = 0; pass < PASSES; pass++) {
        const void *weights = w->values[pass];
        int64_t k = 0;
        __asm__ volatile(EACH_ROW(START_ROW)
                         ".p2align 5\n1:\n" PREFETCH
                         ".rept %c[passes]\n"
                         EACH_SUM(LOAD, , , , , ) EACH_ROW(STEP_ROW)
                         "add $%c[step], %[w]\n"
                         "add $4, %[k]\n"
                         ".endr\n"
                         "cmp $%c[group], %[k]\n"
                         "jne 1b\n"
                         EACH_ROW(FINISH_ROW)
                         : [w] "+&r"(weights), [k] "+&r"(k), [ahead] "+&r"(ahead)
                         : TILE_OPERANDS, [passes] "i"(PASSES), [step] "i"(sizeof w->values[0][0])
                         : "cc", "memory", CLOBBERS);
    }
}
