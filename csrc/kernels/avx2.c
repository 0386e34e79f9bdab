// AVX2 with FMA.
#include <immintrin.h>

#define LANES 8
#define EACH_LANE(f, a) f(0, a), f(1, a), f(2, a), f(3, a), f(4, a), f(5, a), f(6, a), f(7, a)
#define FLOAT_TILE_VECTORS 2
#include "operations.h"

const struct tg_kernels tg_avx2_kernels = KERNEL_TABLE;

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

INLINE void store_activations(int8_t *target, const Floats v[4]) {
    const __m256i low = _mm256_packs_epi32(_mm256_cvtps_epi32(v[0]), _mm256_cvtps_epi32(v[1]));
    const __m256i high = _mm256_packs_epi32(_mm256_cvtps_epi32(v[2]), _mm256_cvtps_epi32(v[3]));
    const __m256i order = (__m256i)(LANE_NUMBERS % 2 * 4 + LANE_NUMBERS / 2);
    _mm256_storeu_si256((__m256i *)target, _mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high), order));
}

// vpmaddubsw multiplies unsigned by signed bytes into saturating pairs. With the weight's sign moved to the
// activation, both stay within 127 and no pair saturates.
INLINE void multiply_tile(int rows, const InputGroup *x, const WeightGroup *w, Sums sums, const char *ahead, int pace) {
    const __m256i ones = _mm256_set1_epi16(1);
    for (int i = 0; i < PANEL_VECTORS; i++) {
        __m256i dots[TG_TILE_ROWS] = {0};
        for (int first = 0; first < TG_GROUP / 4; first += PANEL_VECTORS, ahead += pace) {
            _mm_prefetch(ahead, _MM_HINT_T1);
            UNROLL for (int k = first; k < first + PANEL_VECTORS; k++) {
                const __m256i weights = _mm256_loadu_si256((const __m256i *)w->values[k][i * LANES]);
                const __m256i sizes = _mm256_abs_epi8(weights);
                UNROLL for (int r = 0; r < rows; r++) {
                    const __m256i four = _mm256_broadcastd_epi32(_mm_loadu_si32(x->values[r] + 4 * k));
                    const __m256i pairs = _mm256_maddubs_epi16(sizes, _mm256_sign_epi8(four, weights));
                    // In assembly because GCC would reorder the sums and run out of registers.
                    __asm__("vpaddd %1, %0, %0" : "+x"(dots[r]) : "x"(_mm256_madd_epi16(pairs, ones)));
                }
            }
        }
        UNROLL for (int r = 0; r < rows; r++) sums[r][i] += _mm256_cvtepi32_ps(dots[r]) * x->scales[r];
    }
}
