// AVX-512 with VNNI.
#include <immintrin.h>

#define LANES 16
#define EACH_LANE(f, a)                                                                                    \
    f(0, a), f(1, a), f(2, a), f(3, a), f(4, a), f(5, a), f(6, a), f(7, a), f(8, a), f(9, a), f(10, a), f(11, a), \
        f(12, a), f(13, a), f(14, a), f(15, a)
#define PAIR_TILE_VECTORS 4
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

INLINE Ints rounded(Floats values) { return (Ints)_mm512_cvtps_epi32(values); }

INLINE void store_bytes(int8_t *target, const Ints v[4]) {
    const __m512i low = _mm512_packs_epi32((__m512i)v[0], (__m512i)v[1]);
    const __m512i high = _mm512_packs_epi32((__m512i)v[2], (__m512i)v[3]);
    const __m512i order = (__m512i)(LANE_NUMBERS % 4 * 4 + LANE_NUMBERS / 4);
    _mm512_storeu_si512(target, _mm512_permutexvar_epi32(order, _mm512_packs_epi16(low, high)));
}

#define TILE_VECTORS 4
#define VECTOR "%%zmm"
#define EACH_ROW(f) \
    f(0, 0, 1, 2, 3) f(1, 4, 5, 6, 7) f(2, 8, 9, 10, 11) f(3, 12, 13, 14, 15) f(4, 16, 17, 18, 19) f(5, 20, 21, 22, 23)
#define EACH_SUM(f, r, a, b, c, d) f(r, 0, a, 24) f(r, 1, b, 25) f(r, 2, c, 26) f(r, 3, d, 27)
#define SPARE "%%zmm28"
#define CLOBBERS                                                                                                  \
    LOW_REGISTERS, "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23", "xmm24", "xmm25", "xmm26", \
        "xmm27", "xmm28"
#define ENCODING ""
#include "vnni.h"
