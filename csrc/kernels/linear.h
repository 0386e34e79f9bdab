// The int8 product, with everything that follows it: bias, activation, scale, residual and quantising.
#pragma once
#include "rows.h"

typedef Floats Sums[TG_TILE_ROWS][PANEL_VECTORS];

// From the instruction set: adds one group's products, times their rows' scales, to `sums`. At each of its
// TG_GROUP / 4 steps it prefetches `ahead`, which it moves on by `pace` bytes.
INLINE void multiply_tile(int rows, const InputGroup *x, const WeightGroup *w, Sums sums, const char *ahead, int pace);

static __attribute__((noinline)) void multiply_panel(int rows, int groups, const InputGroup *x, const WeightGroup *w,
                                                     Sums sums, const char *ahead, int pace) {
    UNROLL for (int i = 0; i < TG_TILE_ROWS * PANEL_VECTORS; i++) ((Floats *)sums)[i] = splat(0);
    for (int g = 0; g < groups; g++, ahead += pace * TG_GROUP / 4) switch (rows) {
        case 1: multiply_tile(1, x + g, w + g, sums, ahead, pace); break;
        case 2: multiply_tile(2, x + g, w + g, sums, ahead, pace); break;
        case 3: multiply_tile(3, x + g, w + g, sums, ahead, pace); break;
        case 4: multiply_tile(4, x + g, w + g, sums, ahead, pace); break;
        case 5: multiply_tile(5, x + g, w + g, sums, ahead, pace); break;
        default: multiply_tile(6, x + g, w + g, sums, ahead, pace);
    }
}

// A task is a strip of columns over a band of rows. Its weights stay in the second-level cache while the rows pass,
// and meanwhile the next task's weights are fetched from memory. A strip is a panel, or a group if it is quantised.
static void linear(struct ggml_tensor *result, int thread, int threads, void *options) {
    struct tg_options *o = options;
    const InputGroup *input = result->src[0]->data;
    const char *weights = result->src[1]->data;
    const float *bias = floats(result->src[2]), *residual = floats(result->src[3]);
    const int groups = PARTS(o->depth, TG_GROUP), halves = o->activation == TG_GLU ? 2 : 1;
    const int64_t panel_size = panel_bytes(o->depth), tiles = PARTS(o->rows, TG_TILE_ROWS);
    const int width = o->quantized ? TG_GROUP : TG_PANEL, strips = PARTS(o->columns, width);
    const int bands = MIN(tiles, PARTS(4 * threads, strips)), tasks = strips * bands;

    for (int task = claim_task(o, tasks, threads), next; task < tasks; task = next) {
        next = claim_task(o, tasks, threads);
        const int first_column = task / bands * width, next_column = MIN(next, tasks - 1) / bands * width;
        const int64_t first_tile = tiles * (task % bands) / bands, end_tile = tiles * (task % bands + 1) / bands;
        const int steps = groups * TG_GROUP / 4, pace = MIN(CACHE_LINE, PARTS(panel_size, steps * (end_tile - first_tile)));

        for (int64_t tile = first_tile; tile < end_tile; tile++) {
            const int64_t first_row = tile * TG_TILE_ROWS, fetched = MIN(panel_size, (tile - first_tile) * steps * pace);
            const int rows = MIN(TG_TILE_ROWS, o->rows - first_row);
            _Alignas(CACHE_LINE) Floats out[TG_TILE_ROWS][GROUP_VECTORS];

            for (int place = 0; place < width && first_column + place < o->columns; place += TG_PANEL) {
                const int column = first_column + place;
                _Alignas(CACHE_LINE) Sums sums[2];
                for (int r = 0; residual && r < rows; r++)
                    for (int i = 0; i < TG_PANEL; i += CACHE_LINE / sizeof(float))
                        __builtin_prefetch(residual + (first_row + r) * o->columns + column + i);

                for (int half = 0; half < halves; half++) {  // GLU's gates lie `columns` after its values
                    const int output = column + half * o->columns;
                    const WeightGroup *panel = (const WeightGroup *)(weights + output / TG_PANEL * panel_size);
                    const char *ahead = (const char *)panel + (next_column - first_column) / TG_PANEL * panel_size;
                    multiply_panel(rows, groups, input + tile * groups, panel, sums[half], ahead + fetched, pace);
                    for (int i = 0; i < PANEL_VECTORS; i++) {
                        const Floats step = ((const Floats *)(panel + groups))[i];
                        const Floats shift = load_optional(bias, output + i * LANES, o->columns - column - i * LANES);
                        for (int r = 0; r < rows; r++) sums[half][r][i] = sums[half][r][i] * step + shift;
                    }
                }
                for (int r = 0; r < rows; r++)
                    for (int i = 0; i < PANEL_VECTORS; i++) {
                        const int at = column + i * LANES;
                        const Floats y = halves == 2 ? gated(sums[0][r][i], sums[1][r][i]) : activate(sums[0][r][i], o->activation);
                        out[r][place / LANES + i] =
                            y * o->scale + load_optional(residual, (first_row + r) * o->columns + at, o->columns - at);
                    }
            }
            for (int r = 0; r < rows; r++) emit(result, o, first_row + r, first_column, width, out[r]);
        }
    }
}
