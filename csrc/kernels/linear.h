// The int8 product, with everything that follows it: bias, activation, scale, residual and quantising.
#pragma once
#include "rows.h"

typedef Floats Sums[TG_TILE_ROWS][PANEL_VECTORS];

// From the instruction set: sets `sums` to one group's products, times their rows' scales, or `adds` those to it.
// At each of its TG_GROUP / 4 steps it prefetches `ahead`, which it moves on by `pace` bytes.
INLINE void multiply_tile(int rows, bool adds, const InputGroup *x, const WeightGroup *w, Sums sums, const char *ahead,
                          int pace);

INLINE bool is_empty(int rows, const InputGroup *x) {
    for (int r = 0; r < rows; r++)
        if (x->scales[r] != 0) return false;
    return true;
}

INLINE void multiply_rows(int rows, int groups, const InputGroup *x, const WeightGroup *w, Sums sums, const char *ahead,
                          int pace) {
    multiply_tile(rows, false, x, w, sums, ahead, pace);
    for (int g = 1; g < groups; g++)
        if (!is_empty(rows, x + g))
            multiply_tile(rows, true, x + g, w + g, sums, ahead + g * pace * TG_GROUP / 4, pace);
}

static __attribute__((noinline)) void multiply_panel(int rows, int groups, const InputGroup *x, const WeightGroup *w,
                                                     Sums sums, const char *ahead, int pace) {
    switch (rows) {  // a constant, so that the sums stay in registers
        case 1: return multiply_rows(1, groups, x, w, sums, ahead, pace);
        case 2: return multiply_rows(2, groups, x, w, sums, ahead, pace);
        case 3: return multiply_rows(3, groups, x, w, sums, ahead, pace);
        case 4: return multiply_rows(4, groups, x, w, sums, ahead, pace);
        case 5: return multiply_rows(5, groups, x, w, sums, ahead, pace);
        default: return multiply_rows(6, groups, x, w, sums, ahead, pace);
    }
}

// One panel's sums and what they still need. GLU's gates come second.
typedef struct {
    _Alignas(CACHE_LINE) Sums sums[2];
    const Floats *steps[2];
    const float *bias[2];
} Products;

// `count` columns of each row, at most a panel's. Strides count floats.
INLINE void finish_as(enum tg_activation activation, int count, const Products *p, int rows, float scale,
                      const float *residual, int64_t residual_stride, float *out, int64_t out_stride) {
    Floats steps[2][PANEL_VECTORS], shifts[2][PANEL_VECTORS];
    UNROLL for (int half = 0; half <= (activation == TG_GLU); half++)
        UNROLL for (int i = 0; i < PANEL_VECTORS; i++) {
            steps[half][i] = p->steps[half][i];
            shifts[half][i] = load_optional(p->bias[half], i * LANES, count - i * LANES);
        }
    for (int r = 0; r < rows; r++)
        UNROLL for (int i = 0; i < PANEL_VECTORS; i++) {
            Floats y = p->sums[0][r][i] * steps[0][i] + shifts[0][i];
            y = activation == TG_GLU ? gated(y, p->sums[1][r][i] * steps[1][i] + shifts[1][i])
                                     : activate(y, activation);
            y = y * scale + load_optional(residual, r * residual_stride + i * LANES, count - i * LANES);
            store(out + r * out_stride + i * LANES, y, count - i * LANES);
        }
}

static void finish(const struct tg_options *o, int count, const Products *p, int rows, const float *residual,
                   float *out, int64_t out_stride) {
#define FINISH_AS(activation, count) \
    finish_as(activation, count, p, rows, o->scale, residual, o->columns, out, out_stride)
    if (count < TG_PANEL) FINISH_AS(o->activation, count);
    else if (o->activation == TG_IDENTITY) FINISH_AS(TG_IDENTITY, TG_PANEL);
    else if (o->activation == TG_SILU) FINISH_AS(TG_SILU, TG_PANEL);
    else if (o->activation == TG_GELU) FINISH_AS(TG_GELU, TG_PANEL);
    else FINISH_AS(o->activation, TG_PANEL);
}

// A task is a strip of columns over a band of rows. Its weights stay in the second-level cache while the rows pass,
// and meanwhile the next task's weights are fetched from memory. A strip is a panel, or a group if it is quantised.
static void linear(struct ggml_tensor *result, int thread, int threads, void *options) {
    struct tg_options *o = options;
    const InputGroup *input = result->src[0]->data;
    const char *weights = result->src[1]->data;
    const float *bias = floats(result->src[2]), *residuals = floats(result->src[3]);
    const int groups = PARTS(o->depth, TG_GROUP), steps = groups * TG_GROUP / 4;
    const int64_t panel_size = panel_bytes(o->depth), tiles = PARTS(o->rows, TG_TILE_ROWS);
    const int width = o->quantized ? TG_GROUP : TG_PANEL, strips = PARTS(o->columns, width);
    const int bands = MIN(tiles, PARTS(4 * threads, strips)), tasks = strips * bands;
    _Alignas(CACHE_LINE) Floats staged[TG_TILE_ROWS][GROUP_VECTORS];
    Products products;

    for (int task = claim_task(o, tasks, threads), next; task < tasks; task = next) {
        next = claim_task(o, tasks, threads);
        const int first_column = task / bands * width, end_column = MIN(o->columns, first_column + width);
        const int64_t to_next = (MIN(next, tasks - 1) / bands - task / bands) * (width / TG_PANEL) * panel_size;
        const int64_t first_tile = tiles * (task % bands) / bands, end_tile = tiles * (task % bands + 1) / bands;
        const int pace = MIN(CACHE_LINE, PARTS(panel_size, steps * (end_tile - first_tile)));

        for (int64_t tile = first_tile; tile < end_tile; tile++) {
            const int64_t row = tile * TG_TILE_ROWS, fetched = MIN(panel_size, (tile - first_tile) * steps * pace);
            const int rows = MIN(TG_TILE_ROWS, o->rows - row);
            for (int column = first_column; column < end_column; column += TG_PANEL) {
                const float *residual = residuals ? residuals + row * o->columns + column : NULL;
                float *out = o->quantized ? (float *)staged + column - first_column
                                          : (float *)result->data + row * o->columns + column;
                for (int r = 0; !o->quantized && r < rows; r++)
                    UNROLL for (int i = 0; i < TG_PANEL; i += CACHE_LINE / sizeof(float)) {
                        __builtin_prefetch(out + r * o->columns + i, 1, 2);
                        if (residual) __builtin_prefetch(residual + r * o->columns + i, 0, 2);
                    }
                for (int half = 0; half <= (o->activation == TG_GLU); half++) {
                    const int output = column + half * o->columns;
                    const WeightGroup *panel = (const WeightGroup *)(weights + output / TG_PANEL * panel_size);
                    const char *ahead = (const char *)panel + to_next + fetched;
                    multiply_panel(rows, groups, input + tile * groups, panel, products.sums[half], ahead, pace);
                    products.steps[half] = (const Floats *)(panel + groups);
                    products.bias[half] = bias ? bias + output : NULL;
                }
                finish(o, o->columns - column, &products, rows, residual, out, o->quantized ? TG_GROUP : o->columns);
            }
            for (int r = 0; o->quantized && r < rows; r++) emit(result, o, row + r, first_column, staged[r]);
        }
    }
}
