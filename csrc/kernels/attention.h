// Attention in 16-bit integers, a few queries at a time, so that scores stay in the cache and masked keys cost nothing.
// Every row has a scale of its own, so a result does not depend on the batch or on how the work is shared out.
#pragma once
#include "rows.h"

enum { QUERIES = 6, TASK_QUERIES = 96, VALUE_STEPS = 2047 };

// Each lane of `Ints` holds two int16 here. An instruction set defines PAIR_TILE_VECTORS to fit QUERIES in registers.
INLINE Ints add_pair_products(Ints sum, Ints a, Ints b);
INLINE Ints paired(Floats low, Floats high) { return (rounded(low) & 0xffff) | rounded(high) << 16; }
typedef int32_t Pair __attribute__((may_alias));
typedef int16_t Shorts __attribute__((vector_size(2 * LANES), aligned(2), may_alias));

// out[rows][vectors] = a[rows][depth] times b[vectors][depth]. The strides of `a` and `out` count lanes.
INLINE void pair_tile(int rows, int vectors, int depth, const Pair *a, int a_stride, const Ints *b, int b_stride,
                      Pair *out, int out_stride) {
    typedef int32_t Sum __attribute__((vector_size(4 * LANES)));
    Sum sums[QUERIES][PAIR_TILE_VECTORS] = {0};
    for (int k = 0; k < depth; k++)
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int i = 0; i < vectors; i++)
                sums[r][i] = add_pair_products(sums[r][i], (Ints){0} + a[r * a_stride + k], b[i * b_stride + k]);
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int i = 0; i < vectors; i++) ((Ints *)(out + r * out_stride))[i] = sums[r][i];
}

// Unless `rows` is 1, it does QUERIES of them.
static __attribute__((noinline)) void pair_product(int rows, int vectors, int depth, const Pair *a, int a_stride,
                                                   const Ints *b, int b_stride, Pair *out, int out_stride) {
#define PAIR_TILE(rows, count) pair_tile(rows, done = count, depth, a, a_stride, b, b_stride, out, out_stride)
    for (int done; vectors > 0; vectors -= done, b += done * b_stride, out += done * LANES)
        if (vectors >= PAIR_TILE_VECTORS && rows == 1) PAIR_TILE(1, PAIR_TILE_VECTORS);
        else if (vectors >= PAIR_TILE_VECTORS) PAIR_TILE(QUERIES, PAIR_TILE_VECTORS);
        else if (vectors >= 2) PAIR_TILE(QUERIES, 2);
        else PAIR_TILE(QUERIES, 1);
}

// Some rows of one head of one clip.
typedef struct { const float *data; int64_t stride; int count, width; } Rows;

INLINE Rows head_rows(const struct ggml_tensor *x, int clip, int column, int width, int first, int end) {
    const char *start = (const char *)x->data + clip * x->nb[2] + first * x->nb[1];
    return (Rows){(const float *)start + column, x->nb[1] / sizeof(float), end - first, width};
}

INLINE Floats row_vector(Rows x, int row, int column) {
    return load(x.data + row * x.stride + column, row < x.count ? x.width - column : 0);
}

// A head's rows lie too far apart for the processor to foresee.
INLINE void prefetch_row(Rows x, int row) {
    for (int i = 0; i < x.width; i += CACHE_LINE / sizeof(float)) __builtin_prefetch(x.data + row * x.stride + i, 0, 2);
}

// The factor that brings a row within `steps`; `*step` undoes it.
INLINE float row_gain(Rows x, int row, float steps, float *step) {
    Floats top = splat(SMALLEST_RANGE);
    for (int i = 0; i < x.width; i += LANES) top = larger(top, magnitude(row_vector(x, row, i)));
    *step = lane_max(top) * (1 / steps);
    return 1 / *step;
}

INLINE int pairs_in(int width) { return PARTS(width, 2 * LANES) * LANES; }

// `rows` rows as [rows][pairs], as fine as they can be without a product of two overflowing.
static void pair_rows(Rows x, int first, int rows, Pair *out, float *steps) {
    const float most = floorf(sqrtf(2.1e9f / MAX(4, x.width)));
    for (int r = 0; r < rows; r++) {
        prefetch_row(x, first + r + rows);
        const float gain = row_gain(x, first + r, most, steps + r);
        for (int i = 0; i < x.width; i += 2 * LANES, out += LANES)
            *(Ints *)out = paired(row_vector(x, first + r, i) * gain, row_vector(x, first + r, i + LANES) * gain);
    }
}

typedef struct { Ints *pairs; float *steps; } Operand;

// Keys or positions as [count / LANES][pairs], one in each lane.
static void pack_columns(Rows x, Pair *staging, Operand out) {
    const int pairs = pairs_in(x.width);
    for (int row = 0; row < x.count; row += LANES) {
        pair_rows(x, row, LANES, staging, out.steps + row);
        for (int column = 0; column < pairs; column += LANES, out.pairs += LANES) {
            Ints v[LANES], zipped[LANES];
            UNROLL for (int i = 0; i < LANES; i++) v[i] = *(Ints *)(staging + i * pairs + column);
            UNROLL for (int round = 1; round < LANES; round *= 2) {
                UNROLL for (int i = 0; i < LANES / 2; i++) {
                    zipped[2 * i] = SHUFFLE(v[i], v[i + LANES / 2], ZIPPED_LANE, 0);
                    zipped[2 * i + 1] = SHUFFLE(v[i], v[i + LANES / 2], ZIPPED_LANE, 1);
                }
                UNROLL for (int i = 0; i < LANES; i++) v[i] = zipped[i];
            }
            UNROLL for (int i = 0; i < LANES; i++) out.pairs[i] = v[i];
        }
    }
}

// Values as [width / LANES][stride], with two keys in each lane.
static void pack_values(Rows x, int stride, Operand out) {
    for (int row = 0; row < x.count; row += 2) {
        prefetch_row(x, row + 8), prefetch_row(x, row + 9);
        const float low = row_gain(x, row, VALUE_STEPS, out.steps + row);
        const float high = row_gain(x, row + 1, VALUE_STEPS, out.steps + row + 1);
        for (int i = 0; i < x.width; i += LANES)
            out.pairs[i / LANES * stride + row / 2] =
                paired(row_vector(x, row, i) * low, row_vector(x, row + 1, i) * high);
    }
}

// One query's integer products with some keys or positions, and the steps that make scores of them.
typedef struct { const Pair *dots; const float *steps; float query_step; } Scores;

INLINE Floats scores_at(Scores s, int j) {
    return __builtin_convertvector(*(const Ints *)(s.dots + j), Floats) * *(const Floats *)(s.steps + j) * s.query_step;
}

// The softmax over `count` keys, or those of them that are `seen`, times their values' steps, as int16. Returns what
// one of those is worth.
static float weigh(Scores content, const Scores *position, const float *seen, const float *value_steps, int count,
                   float *work, int16_t *out) {
    Floats top = splat(-INFINITY), total = {0}, sum = {0}, peak = {0};
    for (int j = 0; j < count; j += LANES) {
        const Floats score = scores_at(content, j) + (position ? scores_at(*position, j) : splat(0));
        const Ints counts = seen ? load(seen + j, count - j) > 0 : LANE_NUMBERS < count - j;
        top = larger(top, *(Floats *)(work + j) = choose(counts, score, splat(-INFINITY)));
    }
    const float highest = lane_max(top);
    for (int j = 0; j < count; j += LANES) {
        const Floats share = exponential(*(Floats *)(work + j) - highest);
        const Floats weight = *(Floats *)(work + j) = share * load(value_steps + j, count - j);
        total += share, sum += weight, peak = larger(peak, weight);
    }
    const float step = MAX(lane_max(peak) / INT16_MAX, lane_sum(sum) / (2e9f / VALUE_STEPS)), gain = 1 / step;
    for (int j = 0; j < count; j += LANES)
        *(Shorts *)(out + j) = __builtin_convertvector(rounded(*(Floats *)(work + j) * gain), Shorts);
    return count ? step / lane_sum(total) : 0;
}

// A bound on the keys, and on the offsets, that one task sees, with room for whole vectors at both ends.
static int task_reach(const struct tg_options *o, int keys) {
    const int64_t reach = MIN(2 * (int64_t)keys, 3 * (int64_t)o->chunk + TASK_QUERIES + o->left + o->right);
    return (PARTS(reach, 2 * LANES) + 1) * 2 * LANES;
}

typedef struct { Operand keys, offsets, values; Pair *staging, *by_key, *by_offset, *weights; float *work; } Scratch;

// Lays a thread's scratch out from `start`, and returns its size in floats.
static int64_t lay_out(Scratch *s, uintptr_t start, const struct tg_options *o, int keys) {
    const int64_t pairs = pairs_in(o->columns / o->heads), reach = task_reach(o, keys);
    uintptr_t end = PARTS(start, CACHE_LINE) * CACHE_LINE;
#define TAKE(count) (void *)((end += 4 * (count)) - 4 * (count))
    Operand *operands[] = {&s->keys, &s->offsets, &s->values};
    for (int i = 0; i < 3; i++) operands[i]->pairs = TAKE(reach * pairs), operands[i]->steps = TAKE(reach);
    s->staging = TAKE(2 * MAX(LANES, QUERIES) * pairs);
    s->by_key = TAKE(QUERIES * reach), s->by_offset = TAKE(QUERIES * reach), s->weights = TAKE(QUERIES * reach / 2);
    s->work = TAKE(reach);
    return (end - start + CACHE_LINE) / 4;
}

static int64_t attention_scratch(const struct tg_options *o, int keys) { return lay_out(&(Scratch){0}, 0, o, keys); }

static Scratch scratch_of(struct ggml_tensor *result, const struct tg_options *o, int thread, int keys) {
    Scratch s;
    lay_out(&s, (uintptr_t)(floats(result) + o->rows * o->columns + thread * attention_scratch(o, keys)), o, keys);
    return s;
}

// The products of up to QUERIES queries with the packed columns from `first` to `end`.
static void multiply_queries(Rows q, Operand columns, int first, int end, Pair *staging, Pair *out, int stride,
                             float *steps) {
    const int pairs = pairs_in(q.width), skipped = first / LANES;
    pair_rows(q, 0, QUERIES, staging, steps);
    pair_product(q.count, PARTS(end, LANES) - skipped, pairs, staging, pairs, columns.pairs + skipped * pairs, pairs,
                 out + skipped * LANES, stride);
}

// Writes one head of `rows` results: their weights times the values from `from`, which is even, to `to`.
static void mix_values(const struct tg_options *o, const Scratch *s, int reach, int rows, int from, int to,
                       const Ints *values, int stride, const float *worth, float *out) {
    const int width = o->columns / o->heads, wide = PARTS(width, LANES) * LANES;
    pair_product(rows, wide / LANES, PARTS(to - from, 2), s->weights + from / 2, reach / 2, values + from / 2, stride,
                 s->staging, wide);
    for (int r = 0; r < rows; r++, out += o->columns)
        for (int i = 0; i < width; i += LANES)
            store(out + i, __builtin_convertvector(*(Ints *)(s->staging + r * wide + i), Floats) * worth[r], width - i);
}

// Queries `start` to `end` of one head of one clip.
static void attend(struct ggml_tensor *result, const struct tg_options *o, const Scratch *s, int clip, int head,
                   int start, int end) {
    const struct ggml_tensor *q = result->src[0], *k = result->src[1], *v = result->src[2];
    const struct ggml_tensor *position_q = result->src[3] ? result->src[3] : q, *positions = result->src[4];
    const float *lengths = floats(result->src[5]), *starts = floats(result->src[6]);
    const int keys = k->ne[1], past = keys - q->ne[1], reach = task_reach(o, keys);
    const int width = o->columns / o->heads, column = head * width;
    const int length = lengths ? fmaxf(0, fminf(ceilf(lengths[clip]), keys)) : keys;
    const int hidden = starts ? fmaxf(0, fminf(ceilf(starts[clip]), length)) : 0;
    const float scale = 1 / sqrtf(width);
#define FIRST_KEY(query) MIN(length, MAX(hidden, past + (query) / o->chunk * o->chunk - o->left))
#define END_KEY(query) MIN(length, MAX(hidden, past + ((query) / o->chunk + 1) * o->chunk + o->right))
#define OFFSET_ROW(query, key) ((key) - past - (query) + o->chunk - 1 + o->left)
#define END_OFFSET(query, key) MIN(positions->ne[1], OFFSET_ROW(query, key))

    const int base = FIRST_KEY(start), limit = END_KEY(end - 1), lowest = MAX(0, OFFSET_ROW(end - 1, base));
    pack_columns(head_rows(k, clip, column, width, base, limit), s->staging, s->keys);
    pack_values(head_rows(v, clip, column, width, base, limit), reach / 2, s->values);
    if (positions)
        pack_columns(head_rows(positions, 0, column % positions->ne[0], width, lowest, END_OFFSET(start, limit)),
                     s->staging, s->offsets);

    for (int query = start; query < end; query += QUERIES) {
        const int after = MIN(end, query + QUERIES), from = (FIRST_KEY(query) - base) & ~1,
                  to = END_KEY(after - 1) - base;
        float steps[QUERIES], position_steps[QUERIES] = {0}, worth[QUERIES];
        multiply_queries(head_rows(q, clip, column, width, query, after), s->keys, from, to, s->staging, s->by_key,
                         reach, steps);
        if (positions)
            multiply_queries(head_rows(position_q, clip, column, width, query, after), s->offsets,
                             MAX(0, OFFSET_ROW(after - 1, FIRST_KEY(query))) - lowest,
                             END_OFFSET(query, base + to) - lowest, s->staging, s->by_offset, reach, position_steps);
        for (int r = 0; r < after - query; r++) {
            const int first = FIRST_KEY(query + r) - base, count = END_KEY(query + r) - base - first;
            const int offset = OFFSET_ROW(query + r, base + first) - lowest;
            const Scores content = {s->by_key + r * reach + first, s->keys.steps + first, steps[r] * scale};
            const Scores position = {s->by_offset + r * reach + offset, s->offsets.steps + offset,
                                     position_steps[r] * scale};
            int16_t *weights = (int16_t *)s->weights + r * reach;
            memset(weights + from, 0, (to + 1 - from) * sizeof *weights);
            worth[r] = weigh(content, positions ? &position : NULL, NULL, s->values.steps + first, count, s->work,
                             weights + first);
        }
        float *out = (float *)result->data + (clip * q->ne[1] + query) * o->columns + column;
        mix_values(o, s, reach, after - query, from, to, s->values.pairs, reach / 2, worth, out);
    }
}

static void attention(struct ggml_tensor *result, int thread, int threads, void *options) {
    struct tg_options *o = options;
    const int queries = result->src[0]->ne[1], clips = result->src[0]->ne[2], keys = result->src[1]->ne[1];
    const Scratch scratch = scratch_of(result, o, thread, keys);
    int each = MIN(queries, PARTS(TASK_QUERIES, o->chunk) * o->chunk);
    while (each > 4 * QUERIES && clips * o->heads * PARTS(queries, each) < 2 * threads) each = PARTS(each, 2);
    const int tasks = PARTS(queries, each) * clips * o->heads;
    for (int task; (task = claim_task(o, tasks, threads)) < tasks;) {
        const int start = task / o->heads / clips * each;
        attend(result, o, &scratch, task / o->heads % clips, task % o->heads, start, MIN(queries, start + each));
    }
}
