// AVX-512 with VNNI.
#include <immintrin.h>

#define LANES 16
#define EACH_LANE(f, a)                                                                                    \
    f(0, a), f(1, a), f(2, a), f(3, a), f(4, a), f(5, a), f(6, a), f(7, a), f(8, a), f(9, a), f(10, a), f(11, a), \
        f(12, a), f(13, a), f(14, a), f(15, a)
#define FLOAT_TILE_VECTORS 4
#include "operations.h"

const struct tg_kernels tg_avx512_kernels = KERNEL_TABLE;

INLINE Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Floats smaller(Floats a, Floats b) { return _mm512_min_ps(a, b); }

INLINE Floats load(const float *source, int count) {
    if (__builtin_expect(count >= LANES, 1)) return *(const Floats *)source;
    return count > 0 ? (Floats)_mm512_maskz_loadu_ps((1u << count) - 1, source) : splat(0);
}

INLINE void store(float *target, Floats values, int count) {
    if (__builtin_expect(count >= LANES, 1)) *(Floats *)target = values;
    else if (count > 0) _mm512_mask_storeu_ps(target, (1u << count) - 1, values);
}

// VNNI multiplies unsigned by signed bytes, so activations carry an extra 128, which the weights' offsets undo.
INLINE void store_activations(int8_t *target, const Floats v[4]) {
    const __m512i low = _mm512_packs_epi32(_mm512_cvtps_epi32(v[0]), _mm512_cvtps_epi32(v[1]));
    const __m512i high = _mm512_packs_epi32(_mm512_cvtps_epi32(v[2]), _mm512_cvtps_epi32(v[3]));
    const __m512i order = (__m512i)(LANE_NUMBERS % 4 * 4 + LANE_NUMBERS / 4);
    const __m512i bytes = _mm512_permutexvar_epi32(order, _mm512_packs_epi16(low, high));
    _mm512_storeu_si512(target, bytes ^ _mm512_set1_epi8(-128));
}

INLINE void multiply_tile(int rows, const InputGroup *x, const WeightGroup *w, Sums sums, const char *ahead, int pace) {
    __m512i dots[TG_TILE_ROWS][PANEL_VECTORS];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int i = 0; i < PANEL_VECTORS; i++) dots[r][i] = _mm512_loadu_si512(w->offsets + i * LANES);
    _Pragma("GCC unroll 2") for (int k = 0; k < TG_GROUP / 4; k++, ahead += pace) {
        __m512i weights[PANEL_VECTORS];
        UNROLL for (int i = 0; i < PANEL_VECTORS; i++) weights[i] = _mm512_loadu_si512(w->values[k][i * LANES]);
        _mm_prefetch(ahead, _MM_HINT_T1);
        UNROLL for (int r = 0; r < rows; r++) {
            const __m512i four = _mm512_broadcastd_epi32(_mm_loadu_si32(x->values[r] + 4 * k));
            // In assembly because GCC copies the intrinsic's accumulator at every step.
            UNROLL for (int i = 0; i < PANEL_VECTORS; i++)
                __asm__("vpdpbusd %2, %1, %0" : "+v"(dots[r][i]) : "v"(four), "v"(weights[i]));
        }
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int i = 0; i < PANEL_VECTORS; i++) sums[r][i] += _mm512_cvtepi32_ps(dots[r][i]) * x->scales[r];
}
