// Floats to int8, for activations and weights.
#pragma once
#include "vector.h"

#define SMALLEST_RANGE 1e-12f  // so that zeros have a scale too

enum { QUARTER = GROUP_VECTORS / 4 };

INLINE void butterflies(Floats *v, int count, int stride) {
    UNROLL for (int distance = 1; distance < count; distance *= 2)
        UNROLL for (int i = 0; i < count; i++)
            if (!(i & distance)) {
                const Floats a = v[i * stride], b = v[(i + distance) * stride];
                v[i * stride] = a + b, v[(i + distance) * stride] = a - b;
            }
}

// Multiplies a group by fixed signs and a Hadamard matrix, which spreads an outlier over all 256 values. Both sides
// of a product turn alike, so it only grows by TG_GROUP. The signs keep a shared offset from piling up in one value.
// Returns the largest extent. It works on a few vectors at a time, which stay in registers.
INLINE float rotate(const Floats in[GROUP_VECTORS], Floats out[GROUP_VECTORS], bool are_weights) {
    static const uint32_t signs[TG_GROUP / 32] = {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344,
                                                  0xa4093822, 0x299f31d0, 0x082efa98, 0xec4e6c89};  // digits of pi
    UNROLL for (int first = 0; first < QUARTER; first++) {
        UNROLL for (int i = first; i < GROUP_VECTORS; i += QUARTER) {
            const Ints flip = ((int32_t)(signs[i * LANES / 32] >> i * LANES % 32) >> LANE_NUMBERS) << 31;
            Floats x = (Floats)((Ints)in[i] ^ flip);
#define BUTTERFLY(partner, distance) x = x * choose((LANE_NUMBERS & distance) != 0, splat(-1), splat(1)) + partner
            FOR_EACH_EXCHANGE(x, BUTTERFLY);
            out[i] = x;
        }
        butterflies(out + first, 4, QUARTER);
    }
    Floats top = splat(SMALLEST_RANGE * SMALLEST_RANGE);
    UNROLL for (int first = 0; first < GROUP_VECTORS; first += QUARTER) {
        butterflies(out + first, QUARTER, 1);
        UNROLL for (int i = first; i < first + QUARTER; i += 4)
            top = larger(top, are_weights ? weight_extent(out + i) : input_extent(out + i));
    }
    return sqrtf(lane_max(top));
}

static void quantize_group(const Floats values[GROUP_VECTORS], InputGroup *group, int row) {
    Floats v[GROUP_VECTORS];
    const float range = rotate(values, v, false), steps = 127 / range;
    UNROLL for (int i = 0; i < GROUP_VECTORS; i += 4) {
        Ints four[4];
        UNROLL for (int j = 0; j < 4; j++) four[j] = rounded(v[i + j] * steps);
        store_bytes(group->values[row] + i * LANES, four);
    }
    group->scales[row] = range * (1.f / 127);
    keep_offsets(group, row);
}

INLINE InputGroup *group_at(struct ggml_tensor *result, const struct tg_options *o, int64_t row, int column) {
    return (InputGroup *)result->data + row / TG_TILE_ROWS * PARTS(o->columns, TG_GROUP) + column / TG_GROUP;
}

// Writes the group of a row that starts at `column`, as floats or as int8.
INLINE void emit(struct ggml_tensor *result, const struct tg_options *o, int64_t row, int column, Floats *v) {
    const int count = o->columns - column;
    if (!o->quantized) {
        float *target = (float *)result->data + row * o->columns + column;
        for (int i = 0; i < GROUP_VECTORS; i++) store(target + i * LANES, v[i], count - i * LANES);
        return;
    }
    for (int i = count / LANES; i < GROUP_VECTORS; i++) v[i] = choose(LANE_NUMBERS < count - i * LANES, v[i], splat(0));
    quantize_group(v, group_at(result, o, row, column), row % TG_TILE_ROWS);
}

static float load_rotated(const float *source, int count, Floats v[GROUP_VECTORS]) {
    for (int i = 0; i < GROUP_VECTORS; i++) v[i] = load(source + i * LANES, count - i * LANES);
    return rotate(v, v, true);
}

static void pack(const float *weight, int outputs, int depth, void *packed) {
    const int groups = PARTS(depth, TG_GROUP);
    memset(packed, 0, packed_bytes(outputs, depth));
    for (int output = 0; output < outputs; output++) {
        const float *row = weight + (int64_t)output * depth;
        WeightGroup *panel = (WeightGroup *)((char *)packed + output / TG_PANEL * panel_bytes(depth));
        const int place = output % TG_PANEL;
        Floats v[GROUP_VECTORS];
        float range = 0;
        for (int g = 0; g < groups; g++) range = fmaxf(range, load_rotated(row + g * TG_GROUP, depth - g * TG_GROUP, v));
        const float steps = 127 / range;
        ((float *)(panel + groups))[place] = 1 / (steps * TG_GROUP);
        for (int g = 0; g < groups; g++) {
            load_rotated(row + g * TG_GROUP, depth - g * TG_GROUP, v);
            for (int i = 0; i < TG_GROUP; i++)
                panel[g].values[place / WEIGHT_WIDTH][i / WEIGHT_RUN][place % WEIGHT_WIDTH][i % WEIGHT_RUN] =
                    WEIGHT_ZERO + lrintf(((const float *)v)[i] * steps);
        }
    }
}
