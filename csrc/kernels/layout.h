// How int8 activations and weights lie in memory: in the order that the product reads them.
#pragma once
#include "kernels.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define PARTS(count, size) (((count) + (size) - 1) / (size))

enum { CACHE_LINE = 64 };

// An instruction set may define its own.
#ifndef WEIGHT_ZERO
#define WEIGHT_ZERO 128  // the byte of a weight of 0: x86 multiplies unsigned bytes by signed ones
#endif
#ifndef WEIGHT_RUN
#define WEIGHT_RUN 4  // one output's weights that lie together
#endif
#ifndef WEIGHT_WIDTH
#define WEIGHT_WIDTH TG_PANEL  // the outputs whose runs lie together
#endif
#ifndef BLOCKS
#define BLOCKS 1  // the parts of a group that are summed apart
#endif

// Activations are [row tile][group] of these.
typedef struct {
    int8_t values[TG_TILE_ROWS][TG_GROUP];
    float scales[8];
    int32_t offsets[BLOCKS][8];  // what the weights' WEIGHT_ZERO adds to a row's products, negated
} InputGroup;

// A panel of weights is [group] of these, then a float scale for each output.
typedef struct {
    uint8_t values[TG_PANEL / WEIGHT_WIDTH][TG_GROUP / WEIGHT_RUN][WEIGHT_WIDTH][WEIGHT_RUN];
} WeightGroup;

static inline int64_t panel_bytes(int depth) {
    return PARTS(depth, TG_GROUP) * sizeof(WeightGroup) + TG_PANEL * sizeof(float);
}

static inline int64_t packed_bytes(int outputs, int depth) { return PARTS(outputs, TG_PANEL) * panel_bytes(depth); }

static inline int64_t quantized_bytes(int64_t rows, int depth) {
    return PARTS(rows, TG_TILE_ROWS) * PARTS(depth, TG_GROUP) * sizeof(InputGroup);
}
