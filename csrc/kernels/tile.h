// The innermost loop of the product. An instruction set defines TILE_VECTORS, the vectors of outputs that fit in
// its registers at once, and DOT(sum, weights, four), which adds four byte products to each lane of `sum`.
#pragma once
#include "linear.h"

// The sums are named variables, since GCC keeps an array of them in memory.
#define EACH_VECTOR(f, r) f(r, 0) f(r, 1) f(r, 2) f(r, 3)
#define EACH_ROW(f) f(0) f(1) f(2) f(3) f(4) f(5)
#define USED(r, i) (r < rows && i < TILE_VECTORS)

#define START(r, i) Ints dot##r##i = (Ints){0} + x->offsets[r];
#define ADD_PRODUCTS(r, i) if (USED(r, i)) DOT(dot##r##i, weights##i, four##r);
#define FINISH(r, i) if (USED(r, i)) sums[r][first + i] = \
    __builtin_convertvector(dot##r##i, Floats) * scale##r + (adds ? sums[r][first + i] : splat(-0.f));
#define LOAD_WEIGHTS(unused, i) const Ints weights##i = ((const Ints *)w->values[k])[first + i % TILE_VECTORS];

#define START_ROW(r) EACH_VECTOR(START, r)
#define STEP_ROW(r) const Ints four##r = (Ints){0} + ((const Word *)x->values[r])[k]; EACH_VECTOR(ADD_PRODUCTS, r)
#define FINISH_ROW(r) const Floats scale##r = splat(x->scales[r]); EACH_VECTOR(FINISH, r)

typedef int32_t Word __attribute__((may_alias));

INLINE void multiply_tile(int rows, bool adds, const InputGroup *x, const WeightGroup *w, Sums sums, const char *ahead,
                          int pace) {
    enum { PASSES = PANEL_VECTORS / TILE_VECTORS };
    for (int first = 0; first < PANEL_VECTORS; first += TILE_VECTORS) {
        EACH_ROW(START_ROW)
        for (int step = 0; step < TG_GROUP / 4; step += PASSES, ahead += pace) {
            __builtin_prefetch(ahead, 0, 2);
            UNROLL for (int k = step; k < step + PASSES; k++) {
                EACH_VECTOR(LOAD_WEIGHTS, )
                EACH_ROW(STEP_ROW)
            }
        }
        EACH_ROW(FINISH_ROW)
    }
}
