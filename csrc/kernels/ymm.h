// What the two instruction sets with 256-bit registers share: everything but the integer products.
#pragma once
#include <immintrin.h>

#define LANES 8
#define EACH_LANE(f, a) f(0, a), f(1, a), f(2, a), f(3, a), f(4, a), f(5, a), f(6, a), f(7, a)
#define PAIR_TILE_VECTORS 2
#define TILE_VECTORS 2
#define WEIGHT_WIDTH (TILE_VECTORS * LANES)
#include "operations.h"

INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Floats smaller(Floats a, Floats b) { return _mm256_min_ps(a, b); }

INLINE Floats load(const float *source, int count) {
    if (__builtin_expect(count >= LANES, 1)) return *(const Floats *)source;
    return count > 0 ? (Floats)_mm256_maskload_ps(source, (__m256i)(LANE_NUMBERS < count)) : splat(0);
}

INLINE void store(float *target, Floats values, int count) {
    if (__builtin_expect(count >= LANES, 1)) *(Floats *)target = values;
    else if (count > 0) _mm256_maskstore_ps(target, (__m256i)(LANE_NUMBERS < count), values);
}

INLINE Ints rounded(Floats values) { return (Ints)_mm256_cvtps_epi32(values); }

INLINE void store_bytes(int8_t *target, const Ints v[4]) {
    const __m256i low = _mm256_packs_epi32((__m256i)v[0], (__m256i)v[1]);
    const __m256i high = _mm256_packs_epi32((__m256i)v[2], (__m256i)v[3]);
    const __m256i order = (__m256i)(LANE_NUMBERS % 2 * 4 + LANE_NUMBERS / 2);
    _mm256_storeu_si256((__m256i *)target, _mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high), order));
}

#define VECTOR "%%ymm"
#define EACH_ROW(f) f(0, 0, 1) f(1, 2, 3) f(2, 4, 5) f(3, 6, 7) f(4, 8, 9) f(5, 10, 11)
#define EACH_SUM(f, r, a, b, ...) f(r, 0, a, 12) f(r, 1, b, 13)
#define SPARE "%%ymm14"
#define CLOBBERS LOW_REGISTERS
