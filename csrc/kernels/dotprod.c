// NEON with the dot product, which multiplies four inputs by their weights for four outputs.
#include "neon.h"

const struct tg_kernels tg_dotprod_kernels = KERNEL_TABLE;

// A macro, because the lane must be a literal.
#define MULTIPLY_LANE(lane)                                                                                   \
    UNROLL for (int i = 0; i < TILE_VECTORS; i++) {                                                           \
        const int8x16_t four = vld1q_s8(weights + (lane * TG_PANEL + i * LANES) * WEIGHT_RUN);                \
        UNROLL for (int r = 0; r < rows; r++) tile[r][i] = vdotq_laneq_s32(tile[r][i], four, inputs[r], lane); \
    }

INLINE void multiply_tile(int rows, bool adds, const InputGroup *x, const WeightGroup *w, Sums sums, const char *ahead,
                          int pace) {
    for (int first = 0; first < PANEL_VECTORS; first += TILE_VECTORS) {
        int32x4_t tile[TG_TILE_ROWS][TILE_VECTORS] = {0};
        const int8_t *weights = (const int8_t *)w->values[0][0][first * LANES], *values = x->values[0];
        for (int k = 0; k < TG_GROUP; k += STEP_DEPTH, weights += STEP_DEPTH * TG_PANEL, values += STEP_DEPTH) {
            __builtin_prefetch(ahead += pace, 0, 2);
            int8x16_t inputs[TG_TILE_ROWS];
            UNROLL for (int r = 0; r < rows; r++) inputs[r] = vld1q_s8(values + r * TG_GROUP);
            MULTIPLY_LANE(0) MULTIPLY_LANE(1) MULTIPLY_LANE(2) MULTIPLY_LANE(3)
        }
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int i = 0; i < TILE_VECTORS; i++)
                keep_sums(adds, sums[r] + first + i, tile[r][i], x->scales[r]);
    }
}
