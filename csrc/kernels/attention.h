// Attention in float32, a few queries at a time, so that scores never leave the cache and masked keys cost nothing.
#pragma once
#include "rows.h"

enum { QUERIES = 6, TASK_QUERIES = 96 };  // an instruction set defines FLOAT_TILE_VECTORS to fit QUERIES in registers

// out[QUERIES][vectors] = a[QUERIES][depth] times b[vectors][depth]. Strides count floats, `b_stride` vectors.
INLINE void float_tile(int vectors, int depth, const float *a, int a_stride, const Floats *b, int b_stride, float *out,
                       int out_stride) {
    Floats sums[QUERIES][FLOAT_TILE_VECTORS] = {0};
    for (int k = 0; k < depth; k++)
        UNROLL for (int r = 0; r < QUERIES; r++)
            UNROLL for (int i = 0; i < vectors; i++) sums[r][i] += a[r * a_stride + k] * b[i * b_stride + k];
    UNROLL for (int r = 0; r < QUERIES; r++)
        UNROLL for (int i = 0; i < vectors; i++) ((Floats *)(out + r * out_stride))[i] = sums[r][i];
}

static void float_product(int vectors, int depth, const float *a, int a_stride, const Floats *b, int b_stride,
                          float *out, int out_stride) {
    for (int done; vectors > 0; vectors -= done, b += done * b_stride, out += done * LANES)
        if (vectors >= FLOAT_TILE_VECTORS) float_tile(done = FLOAT_TILE_VECTORS, depth, a, a_stride, b, b_stride, out, out_stride);
        else if (vectors >= 2) float_tile(done = 2, depth, a, a_stride, b, b_stride, out, out_stride);
        else float_tile(done = 1, depth, a, a_stride, b, b_stride, out, out_stride);
}

// One head's columns of one clip.
typedef struct { const float *data; int64_t stride; } Rows;

INLINE Rows head_rows(const struct ggml_tensor *x, int clip, int column, int first_row) {
    const char *start = (const char *)x->data + clip * x->nb[2] + first_row * x->nb[1];
    return (Rows){(const float *)start + column, x->nb[1] / sizeof(float)};
}

// `count` rows as columns: [count / LANES][width], with `width` rounded up to whole vectors.
static void transpose(Rows x, int count, int width, Floats *out) {
    for (int row = 0; row < count; row += LANES)
        for (int column = 0; column < width; column += LANES, out += LANES) {
            Floats v[LANES], zipped[LANES];
            UNROLL for (int i = 0; i < LANES; i++)
                v[i] = load(x.data + (row + i) * x.stride + column, row + i < count ? width - column : 0);
            UNROLL for (int round = 1; round < LANES; round *= 2) {
                UNROLL for (int i = 0; i < LANES / 2; i++) {
                    zipped[2 * i] = SHUFFLE(v[i], v[i + LANES / 2], ZIPPED_LANE, 0);
                    zipped[2 * i + 1] = SHUFFLE(v[i], v[i + LANES / 2], ZIPPED_LANE, 1);
                }
                UNROLL for (int i = 0; i < LANES; i++) v[i] = zipped[i];
            }
            UNROLL for (int i = 0; i < LANES; i++) out[i] = v[i];
        }
}

// The scaled products of `rows` queries with the transposed columns from `first` (a whole vector) to `end`.
static void score(Rows q, int rows, int width, float *tile, const Floats *columns, int first, int end, float *out,
                  int out_stride) {
    const int wide = PARTS(width, LANES) * LANES;
    const float scale = 1 / sqrtf(width);
    for (int r = 0; r < QUERIES; r++)
        for (int i = 0; i < wide; i += LANES)
            *(Floats *)(tile + r * wide + i) = load(q.data + r * q.stride + i, r < rows ? width - i : 0) * scale;
    float_product(PARTS(end - first, LANES), width, tile, wide, columns + first / LANES * wide, wide, out + first, out_stride);
}

// A bound on the keys, and on the offsets, that one task sees, with room for whole vectors at both ends.
static int task_reach(const struct tg_options *o, int keys) {
    const int64_t reach = MIN(2 * (int64_t)keys, 3 * (int64_t)o->chunk + TASK_QUERIES + o->left + o->right);
    return (PARTS(reach, LANES) + 2) * LANES;
}

static int64_t attention_scratch(const struct tg_options *o, int keys) {
    const int64_t wide = PARTS(o->columns / o->heads, LANES) * LANES, reach = task_reach(o, keys);
    return 3 * reach * wide + QUERIES * (2 * reach + wide) + CACHE_LINE;
}

static void attention(struct ggml_tensor *result, int thread, int threads, void *options) {
    struct tg_options *o = options;
    const struct ggml_tensor *q = result->src[0], *k = result->src[1], *v = result->src[2];
    const struct ggml_tensor *position_q = result->src[3] ? result->src[3] : q, *positions = result->src[4];
    const float *lengths = floats(result->src[5]);
    const int queries = q->ne[1], keys = k->ne[1], clips = q->ne[2], past = keys - queries;
    const int width = o->columns / o->heads, wide = PARTS(width, LANES) * LANES, reach = task_reach(o, keys);

    float *scratch = (float *)result->data + o->rows * o->columns + thread * attention_scratch(o, keys);
    Floats *key_columns = (Floats *)(PARTS((uintptr_t)scratch, CACHE_LINE) * CACHE_LINE);
    Floats *offset_columns = key_columns + reach * wide / LANES, *values = offset_columns + reach * wide / LANES;
    float *scores = (float *)(values + reach * wide / LANES), *by_offset = scores + QUERIES * reach;
    float *tile = by_offset + QUERIES * reach;

    int task_queries = MIN(queries, PARTS(TASK_QUERIES, o->chunk) * o->chunk);
    while (task_queries > 4 * QUERIES && clips * o->heads * PARTS(queries, task_queries) < 2 * threads)
        task_queries = PARTS(task_queries, 2);
    const int tasks = PARTS(queries, task_queries) * clips * o->heads;

    for (int task; (task = claim_task(o, tasks, threads)) < tasks;) {
        const int column = task % o->heads * width, clip = task / o->heads % clips;
        const int start = task / o->heads / clips * task_queries, end = MIN(queries, start + task_queries);
        const int length = lengths ? fmaxf(0, fminf(ceilf(lengths[clip]), keys)) : keys;
#define FIRST_KEY(query) MIN(length, MAX(0, past + (query) / o->chunk * o->chunk - o->left))
#define END_KEY(query) MIN(length, past + ((query) / o->chunk + 1) * o->chunk + o->right)
#define OFFSET_ROW(query, key) ((key) - past - (query) + o->chunk - 1 + o->left)
        const int base = FIRST_KEY(start), count = END_KEY(end - 1) - base;
        transpose(head_rows(k, clip, column, base), count, width, key_columns);
        const Rows value_rows = head_rows(v, clip, column, base);
        for (int j = 0; j < count; j++)
            for (int i = 0; i < wide; i += LANES)
                values[i / LANES * reach + j] = load(value_rows.data + j * value_rows.stride + i, width - i);
        const int first_offset = MAX(0, OFFSET_ROW(end - 1, base));
        if (positions) {
            const int offsets = MIN(positions->ne[1], OFFSET_ROW(start, base + count)) - first_offset;
            transpose(head_rows(positions, 0, column % positions->ne[0], first_offset), offsets, width, offset_columns);
        }

        for (int query = start; query < end; query += QUERIES) {
            const int rows = MIN(QUERIES, end - query), last = query + rows - 1;
            const int from = (FIRST_KEY(query) - base) / LANES * LANES, to = END_KEY(last) - base;
            score(head_rows(q, clip, column, query), rows, width, tile, key_columns, from, to, scores, reach);
            if (positions) {
                const int lowest = MAX(0, OFFSET_ROW(last, FIRST_KEY(query))) - first_offset;
                const int beyond = MIN(positions->ne[1], OFFSET_ROW(query, base + to)) - first_offset;
                score(head_rows(position_q, clip, column, query), rows, width, tile, offset_columns,
                      lowest / LANES * LANES, beyond, by_offset, reach);
            }
            float shares[QUERIES];
            for (int r = 0; r < rows; r++) {
                const int first = FIRST_KEY(query + r) - base, n = END_KEY(query + r) - base - first;
                float *row = scores + r * reach, *seen = row + first;
                const float *skewed = by_offset + r * reach + OFFSET_ROW(query + r, base + first) - first_offset;
                for (int j = 0; positions && j < n; j += LANES) *(Floats *)(seen + j) += load(skewed + j, n - j);
                const float top = row_max(seen, n);
                Floats sum = {0};
                for (int j = 0; j < n; j += LANES)
                    sum += *(Floats *)(seen + j) = exponential(load_or(seen + j, n - j, -INFINITY) - top);
                shares[r] = n ? 1 / lane_sum(sum) : 0;
                for (int j = from; j < first; j++) row[j] = 0;
                for (int j = first + n; j < to; j++) row[j] = 0;
            }
            float_product(wide / LANES, to - from, scores + from, reach, values + from, reach, tile, wide);
            for (int r = 0; r < rows; r++) {
                float *out = (float *)result->data + ((int64_t)clip * queries + query + r) * o->columns + column;
                for (int i = 0; i < wide; i += LANES) store(out + i, *(Floats *)(tile + r * wide + i) * shares[r], width - i);
            }
        }
    }
}
