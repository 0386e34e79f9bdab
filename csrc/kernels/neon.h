// What the two Arm instruction sets share: everything but multiply_tile.
#pragma once
#include <arm_neon.h>

#define LANES 4
#define EACH_LANE(f, a) f(0, a), f(1, a), f(2, a), f(3, a)
#define PAIR_TILE_VECTORS 4
#define WEIGHT_ZERO 0
#include "operations.h"

INLINE Floats larger(Floats a, Floats b) { return vmaxnmq_f32(a, b); }
INLINE Floats smaller(Floats a, Floats b) { return vminnmq_f32(a, b); }

INLINE Floats load(const float *source, int count) {
    if (__builtin_expect(count >= LANES, 1)) return *(const Floats *)source;
    return count > 0 ? (Floats){source[0], count > 1 ? source[1] : 0, count > 2 ? source[2] : 0} : splat(0);
}

INLINE void store(float *target, Floats values, int count) {
    if (__builtin_expect(count >= LANES, 1)) *(Floats *)target = values;
    else UNROLL for (int i = 0; i < LANES - 1; i++) if (i < count) target[i] = values[i];
}

INLINE Ints rounded(Floats values) { return vcvtnq_s32_f32(values); }

INLINE void store_bytes(int8_t *target, const Ints v[4]) {
    const int16x8_t low = vuzp1q_s16((int16x8_t)v[0], (int16x8_t)v[1]);
    const int16x8_t high = vuzp1q_s16((int16x8_t)v[2], (int16x8_t)v[3]);
    vst1q_s8(target, vuzp1q_s8((int8x16_t)low, (int8x16_t)high));
}

INLINE Floats input_extent(const Floats v[4]) { return largest_squares(v); }
INLINE Floats weight_extent(const Floats v[4]) { return largest_squares(v); }
INLINE void keep_offsets(InputGroup *group, int row) {}

INLINE int16x8_t evens_then_odds(Ints pairs) {
    return (int16x8_t)vqtbl1q_u8((uint8x16_t)pairs, (uint8x16_t){0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15});
}

// A tile shuffles each operand once, which leaves two instructions for each sum.
INLINE Ints add_pair_products(Ints sum, Ints a, Ints b) {
    const int16x8_t x = evens_then_odds(a), y = evens_then_odds(b);
    __asm__("smlal %0.4s, %1.4h, %2.4h" : "+w"(sum) : "w"(x), "w"(y));  // the intrinsics cost extra copies
    __asm__("smlal2 %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(x), "w"(y));
    return sum;
}

// A pass covers this many vectors of outputs, so that its sums take 24 of the 32 registers. It prefetches once in
// each of its steps of STEP_DEPTH inputs.
enum { TILE_VECTORS = 4, STEP_DEPTH = 16 };

INLINE void keep_sums(bool adds, Floats *sums, int32x4_t products, float scale) {
    Floats scaled = vcvtq_f32_s32(products) * scale;
    if (adds) scaled += *sums;
    *sums = scaled;
}
