// NEON with the int8 matrix product, which multiplies eight inputs of two rows by their weights for two outputs.
#define WEIGHT_RUN 8
#include "neon.h"

const struct tg_kernels tg_i8mm_kernels = KERNEL_TABLE;

INLINE void multiply_tile(int rows, bool adds, const InputGroup *x, const WeightGroup *w, Sums sums, const char *ahead,
                          int pace) {
    const int pairs = PARTS(rows, 2);  // an odd row's partner is whatever lies there, and its sums are dropped
    int8x16_t inputs[TG_GROUP / WEIGHT_RUN][TG_TILE_ROWS / 2];
    for (int k = 0; k < TG_GROUP; k += 2 * WEIGHT_RUN)
        UNROLL for (int p = 0; p < pairs; p++) {
            const int64x2_t a = (int64x2_t)vld1q_s8(x->values[2 * p] + k);
            const int64x2_t b = (int64x2_t)vld1q_s8(x->values[2 * p + 1] + k);
            inputs[k / WEIGHT_RUN][p] = (int8x16_t)vzip1q_s64(a, b);
            inputs[k / WEIGHT_RUN + 1][p] = (int8x16_t)vzip2q_s64(a, b);
        }
    for (int first = 0; first < PANEL_VECTORS; first += TILE_VECTORS) {
        int32x4_t tile[TG_TILE_ROWS / 2][2 * TILE_VECTORS] = {0};
        const int8_t *weights = (const int8_t *)w->values[0][0][first * LANES];
        for (int k = 0; k < TG_GROUP / WEIGHT_RUN; k += STEP_DEPTH / WEIGHT_RUN, weights += STEP_DEPTH * TG_PANEL) {
            __builtin_prefetch(ahead += pace, 0, 2);
            UNROLL for (int run = 0; run < STEP_DEPTH / WEIGHT_RUN; run++)
                UNROLL for (int i = 0; i < 2 * TILE_VECTORS; i++) {
                    const int8x16_t two = vld1q_s8(weights + (run * TG_PANEL + 2 * i) * WEIGHT_RUN);
                    UNROLL for (int p = 0; p < pairs; p++) tile[p][i] = vmmlaq_s32(tile[p][i], inputs[k + run][p], two);
                }
        }
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int i = 0; i < TILE_VECTORS; i++) {
                const int64x2_t left = (int64x2_t)tile[r / 2][2 * i], right = (int64x2_t)tile[r / 2][2 * i + 1];
                const int64x2_t row = r % 2 ? vzip2q_s64(left, right) : vzip1q_s64(left, right);
                keep_sums(adds, sums[r] + first + i, (int32x4_t)row, x->scales[r]);
            }
    }
}
