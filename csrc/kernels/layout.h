// How int8 activations and weights lie in memory: in the order that the product reads them.
#pragma once
#include "kernels.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define PARTS(count, size) (((count) + (size) - 1) / (size))

enum { CACHE_LINE = 64, WEIGHT_ZERO = 128 };

// Activations are [row tile][group] of these.
typedef struct {
    int8_t values[TG_TILE_ROWS][TG_GROUP];
    float scales[8];
    int32_t offsets[8];  // what the weights' WEIGHT_ZERO adds to a row's products, negated
} InputGroup;

// A panel of weights is [group] of these, then a float scale for each output. They are unsigned because x86
// multiplies unsigned bytes by signed ones.
typedef struct {
    uint8_t values[TG_GROUP / 4][TG_PANEL][4];
} WeightGroup;

static inline int64_t panel_bytes(int depth) {
    return PARTS(depth, TG_GROUP) * sizeof(WeightGroup) + TG_PANEL * sizeof(float);
}
