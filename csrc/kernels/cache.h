// A cache holds keys and values as attention.h packs them, so a decoder's step reads each once and converts none.
#pragma once
#include "attention.h"

static int64_t cache_floats(int slots, int width) { return 2 * (int64_t)slots * (pairs_in(width) + 1); }

typedef struct { Operand keys, values; } CachedHead;

INLINE CachedHead cached_head(const struct ggml_tensor *cache, int clip, int head, int slots, int width) {
    float *keys = (float *)((char *)cache->data + clip * cache->nb[2] + head * cache->nb[1]);
    float *values = keys + cache_floats(slots, width) / 2;
    return (CachedHead){{(Ints *)(keys + slots), keys}, {(Ints *)(values + slots), values}};
}

static void store_row(CachedHead cached, Rows k, Rows v, int row, int slot, int slots, Pair *staging) {
    const int pairs = pairs_in(k.width);
    pair_rows(k, row, 1, staging, cached.keys.steps + slot);
    for (int i = 0; i < pairs; i++) ((Pair *)(cached.keys.pairs + slot / LANES * pairs + i))[slot % LANES] = staging[i];

    const float gain = row_gain(v, row, VALUE_STEPS, cached.values.steps + slot);
    for (int i = 0; i < v.width; i += LANES) {
        Ints *both = cached.values.pairs + i / LANES * (slots / 2) + slot / 2;
        const Ints value = rounded(row_vector(v, row, i) * gain);
        *both = slot % 2 ? (*both & 0xffff) | value << 16 : (*both & ~0xffff) | (value & 0xffff);
    }
}

static void store_in_cache(struct ggml_tensor *result, int thread, int threads, void *options) {
    const struct tg_options *o = options;
    const struct ggml_tensor *cache = result->src[0], *keys = result->src[1], *values = result->src[2];
    const float *slots = floats(result->src[3]);
    const int width = o->columns / o->heads, frames = keys->ne[1];
    Pair staging[LANES * pairs_in(width)];
    for (int task = thread; task < keys->ne[2] * o->heads; task += threads) {
        const int clip = task / o->heads, head = task % o->heads;
        const CachedHead cached = cached_head(cache, clip, head, o->slots, width);
        const int whole = slots ? 0 : frames / LANES * LANES;
        Rows k = head_rows(keys, clip, head * width, width, 0, whole);
        Rows v = head_rows(values, clip, head * width, width, 0, whole);
        pack_columns(k, staging, cached.keys);
        pack_values(v, o->slots / 2, cached.values);
        k.count = v.count = frames;
        for (int row = whole; row < frames; row++)
            store_row(cached, k, v, row, slots ? fmaxf(0, fminf(slots[row], o->slots - 1)) : row, o->slots, staging);
    }
}

static void attend_to_cache(struct ggml_tensor *result, int thread, int threads, void *options) {
    struct tg_options *o = options;
    const struct ggml_tensor *q = result->src[0], *mask = result->src[1], *cache = result->src[2];
    const int queries = q->ne[1], width = o->columns / o->heads, reach = task_reach(o, o->slots);
    const int tiles = PARTS(queries, QUERIES), tasks = q->ne[2] * o->heads * tiles;
    const Scratch s = scratch_of(result, o, thread, o->slots);
    for (int task; (task = claim_task(o, tasks, threads)) < tasks;) {
        const int clip = task / tiles / o->heads, head = task / tiles % o->heads, query = task % tiles * QUERIES;
        const int rows = MIN(QUERIES, queries - query);
        const CachedHead cached = cached_head(cache, clip, head * cache->ne[1] / o->heads, o->slots, width);
        const float *seen[QUERIES];
        int counts[QUERIES], end = 0;  // slots after the last that is seen cost nothing
        for (int r = 0; r < rows; r++) {
            seen[r] = floats(mask) + (clip * mask->ne[1] + (query + r) % mask->ne[1]) * mask->ne[0];
            for (counts[r] = mask->ne[0]; counts[r] && !(seen[r][counts[r] - 1] > 0);) counts[r]--;
            end = MAX(end, counts[r]);
        }
        float steps[QUERIES], worth[QUERIES];
        multiply_queries(head_rows(q, clip, head * width, width, query, query + rows), cached.keys, 0, end, s.staging,
                         s.by_key, reach, steps);
        for (int r = 0; r < rows; r++) {
            int16_t *weights = (int16_t *)s.weights + r * reach;
            memset(weights + counts[r], 0, (end + 1 - counts[r]) * sizeof *weights);
            const Scores scores = {s.by_key + r * reach, cached.keys.steps, steps[r] / sqrtf(width)};
            worth[r] = weigh(scores, NULL, seen[r], cached.values.steps, counts[r], s.work, weights);
        }
        float *out = (float *)result->data + (clip * queries + query) * o->columns + head * width;
        mix_values(o, &s, reach, rows, 0, end, cached.values.pairs, o->slots / 2, worth, out);
    }
}
