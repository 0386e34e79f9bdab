// Vector types in the compiler's portable notation. An instruction set defines LANES and EACH_LANE first.
#pragma once
#include <math.h>
#include <string.h>

#include "layout.h"

#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__  // given a count, it unrolls before inlining has made the bounds constant
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 64")
#endif

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

enum { GROUP_VECTORS = TG_GROUP / LANES, PANEL_VECTORS = TG_PANEL / LANES };

// What an instruction set provides, besides linear.h's multiply_tile.
INLINE Floats larger(Floats a, Floats b);
INLINE Floats smaller(Floats a, Floats b);
INLINE Floats load(const float *source, int count);  // lanes from `count` on are zero; any count will do
INLINE void store(float *target, Floats values, int count);
INLINE Ints rounded(Floats values);
INLINE void store_bytes(int8_t *target, const Ints values[4]);
// The square of what must be scaled to within 127, so that a tile cannot overflow.
INLINE Floats input_extent(const Floats v[4]);
INLINE Floats weight_extent(const Floats v[4]);
INLINE void keep_offsets(InputGroup *group, int row);

#define SAME_LANE(lane, unused) (lane)
#define OPPOSITE_LANE(lane, distance) ((lane) ^ (distance))
#define ZIPPED_LANE(lane, half) ((lane) / 2 + (half) * LANES / 2 + (lane) % 2 * LANES)
#define LANE_NUMBERS ((Ints){EACH_LANE(SAME_LANE, 0)})
#define SHUFFLE(a, b, pattern, argument) __builtin_shufflevector(a, b, EACH_LANE(pattern, argument))

// Runs `step(partner, distance)` with the lanes of `v` exchanged at each power of two.
#define FOR_EACH_EXCHANGE(v, step)                                                   \
    do {                                                                             \
        step(SHUFFLE(v, v, OPPOSITE_LANE, 1), 1);                                    \
        step(SHUFFLE(v, v, OPPOSITE_LANE, 2), 2);                                    \
        if (LANES > 4) step(SHUFFLE(v, v, OPPOSITE_LANE, 4 % LANES), 4);             \
        if (LANES > 8) step(SHUFFLE(v, v, OPPOSITE_LANE, 8 % LANES), 8);             \
    } while (0)

INLINE Floats splat(float value) { return value - (Floats){0}; }
INLINE Floats choose(Ints mask, Floats yes, Floats no) { return (Floats)((mask & (Ints)yes) | (~mask & (Ints)no)); }
INLINE Floats magnitude(Floats x) { return (Floats)((Ints)x & INT32_MAX); }

INLINE Floats largest_squares(const Floats v[4]) {
    return larger(larger(v[0] * v[0], v[1] * v[1]), larger(v[2] * v[2], v[3] * v[3]));
}

INLINE float lane_sum(Floats v) {
#define ADD(partner, distance) v += partner
    FOR_EACH_EXCHANGE(v, ADD);
    return v[0];
}

INLINE int32_t lane_total(Ints v) {
    FOR_EACH_EXCHANGE(v, ADD);
    return v[0];
}

INLINE float lane_max(Floats v) {
#define KEEP_LARGER(partner, distance) v = larger(v, partner)
    FOR_EACH_EXCHANGE(v, KEEP_LARGER);
    return v[0];
}

// Good to 3e-7 of the result. The range is cut either way, which keeps slow subnormal numbers out of products.
INLINE Floats power_of_two(Floats x) {
    const float rounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
    x = smaller(larger(x, splat(-86)), splat(86));
    const Floats shifted = x + rounder, r = x - (shifted - rounder);
    const Floats fit =
        1 + r * (0.693146978f + r * (0.240222421f + r * (0.0555073376f + r * (0.00967151361f + r * 0.00132647246f))));
    return (Floats)((Ints)fit + ((Ints)shifted << 23));
}

INLINE Floats exponential(Floats x) { return power_of_two(x * (float)M_LOG2E); }
INLINE Floats gated(Floats x, Floats gate) { return x / (1 + power_of_two(gate * (float)-M_LOG2E)); }

// The normal distribution is the sigmoid of an odd function, fitted here. The result is good to 1e-5.
INLINE Floats gelu(Floats x) {
    const Floats s = smaller(x * x, splat(36));
    const Floats fit = -2.30204804e+00f + s * (-1.05218514e-01f + s * (3.551679e-04f + s * (8.925545e-05f + s * -3.289058e-06f)));
    return x / (1 + power_of_two(x * fit));
}

INLINE Floats activate(Floats x, enum tg_activation activation) {
    if (activation == TG_GELU) return gelu(x);
    if (activation == TG_SIGMOID) return gated(splat(1), x);
    if (activation == TG_TANH) return gated(splat(2), 2 * x) - 1;
    return activation == TG_SILU ? gated(x, x) : activation == TG_RELU ? larger(x, splat(0)) : x;
}

INLINE const float *floats(const struct ggml_tensor *tensor) { return tensor ? tensor->data : NULL; }

// Hands out 0, 1, 2... A thread stops at its first number past the tasks, and the last of those resets the count.
INLINE int claim_task(struct tg_options *options, int tasks, int threads) {
    const int task = __atomic_fetch_add(&options->next_task, 1, __ATOMIC_RELAXED);
    if (task == tasks + threads - 1) __atomic_store_n(&options->next_task, 0, __ATOMIC_RELAXED);
    return task;
}
