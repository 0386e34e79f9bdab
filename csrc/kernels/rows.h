// Operations that make each row of their result on its own, as floats or straight as int8.
#pragma once
#include "quantize.h"

#define FOR_THIS_THREADS_ROWS(row) \
    for (int64_t row = o->rows * thread / threads; row < o->rows * (thread + 1) / threads; row++)

#define FILL_GROUP(columns_left, expression)                         \
    for (int i = 0; i < GROUP_VECTORS; i++) {                        \
        const int column = first + i * LANES, left = columns_left;   \
        v[i] = expression;                                           \
    }

// Emits a row whose vector at `column`, with `left` columns to go, is `expression`.
#define EMIT_ROW(row, expression)                                                                  \
    for (int first = 0; first < o->columns; first += TG_GROUP) {                                   \
        Floats v[GROUP_VECTORS];                                                                   \
        if (o->columns - first >= TG_GROUP) FILL_GROUP(LANES, expression)                          \
        else FILL_GROUP(o->columns - column, expression)                                           \
        emit(result, o, row, first, v);                                                            \
    }

INLINE Floats load_optional(const float *source, int64_t offset, int count) {
    return source ? load(source + offset, count) : splat(0);
}

INLINE Floats load_or(const float *source, int count, float filler) {
    return count >= LANES ? *(const Floats *)source : choose(LANE_NUMBERS < count, load(source, count), splat(filler));
}

INLINE float row_max(const float *x, int count) {
    Floats top = splat(-INFINITY);
    for (int i = 0; i < count; i += LANES) top = larger(top, load_or(x + i, count - i, -INFINITY));
    return lane_max(top);
}

INLINE float sum_of_exponentials(const float *x, int count, float top) {
    Floats sum = {0};
    for (int i = 0; i < count; i += LANES) sum += exponential(load_or(x + i, count - i, -INFINITY) - top);
    return lane_sum(sum);
}

static void copy(struct ggml_tensor *result, int thread, int threads, void *options) {
    const struct tg_options *o = options;
    FOR_THIS_THREADS_ROWS(row) {
        const float *x = floats(result->src[0]) + row * o->columns;
        const float *factors = result->src[1] ? floats(result->src[1]) + row * o->columns : NULL;
        EMIT_ROW(row, activate(load(x + column, left), o->activation) *
                          (factors ? load(factors + column, left) : splat(1)));
    }
}

INLINE Floats power(Floats x, bool squared) {
    if (squared) x *= x;
    return x;
}

// The mean of `x - centre`, or of its square. Four sums, so that none waits for its last addition.
INLINE float moment(const float *x, int count, float centre, bool squared) {
    Floats sums[4] = {0};
    int i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES)
        UNROLL for (int j = 0; j < 4; j++) sums[j] += power(((const Floats *)(x + i))[j] - centre, squared);
    for (; i < count; i += LANES) sums[0] += power(load_or(x + i, count - i, centre) - centre, squared);
    return lane_sum(sums[0] + sums[1] + (sums[2] + sums[3])) / count;
}

static void layer_norm(struct ggml_tensor *result, int thread, int threads, void *options) {
    const struct tg_options *o = options;
    const float *weight = floats(result->src[1]), *bias = floats(result->src[2]);
    const int n = o->columns;
    FOR_THIS_THREADS_ROWS(row) {
        const float *x = floats(result->src[0]) + row * n;
        const float mean = o->uncentred ? 0 : moment(x, n, 0, false);
        const float gain = 1 / sqrtf(moment(x, n, mean, true) + o->epsilon);
        EMIT_ROW(row, activate((load(x + column, left) - mean) * gain * load(weight + column, left) +
                                   load_optional(bias, column, left), o->activation));
    }
}

static void softmax(struct ggml_tensor *result, int thread, int threads, void *options) {
    const struct tg_options *o = options;
    FOR_THIS_THREADS_ROWS(row) {
        const float *x = floats(result->src[0]) + row * o->columns;
        const float top = row_max(x, o->columns), share = 1 / sum_of_exponentials(x, o->columns, top);
        for (int first = 0; first < o->columns; first += TG_GROUP) {
            Floats v[GROUP_VECTORS], mass = {0};
            for (int i = 0, left = o->columns - first; i < GROUP_VECTORS; i++, left -= LANES)
                mass += v[i] = exponential(load_or(x + first + i * LANES, left, -INFINITY) - top) * share;
            // A product skips groups of scale 0. Together they hold under a tenth of one int8 step of the row's mass.
            if (o->quantized && lane_sum(mass) * PARTS(o->columns, TG_GROUP) < 0.1f / 127)
                group_at(result, o, row, first)->scales[row % TG_TILE_ROWS] = 0;
            else emit(result, o, row, first, v);
        }
    }
}

static void likeliest(struct ggml_tensor *result, int thread, int threads, void *options) {
    const struct tg_options *o = options;
    const int classes = result->src[0]->ne[0], count = o->columns / 2;
    FOR_THIS_THREADS_ROWS(row) {
        const float *x = floats(result->src[0]) + row * classes;
        struct Choice { float index, value; } *best = (struct Choice *)result->data + row * count;
        for (int i = 0; i < count; i++) best[i] = (struct Choice){0, -INFINITY};
        for (int first = 0; first < classes; first += TG_GROUP) {
            const int end = MIN(classes, first + TG_GROUP);
            if (row_max(x + first, end - first) <= best[count - 1].value) continue;
            for (int i = first; i < end; i++) {
                int place = count;
                for (; place && x[i] > best[place - 1].value; place--)
                    if (place < count) best[place] = best[place - 1];
                if (place < count) best[place] = (struct Choice){i, x[i]};
            }
        }
        const float top = best[0].value, share = 1 / sum_of_exponentials(x, classes, top);
        for (int i = 0; i < count; i++) best[i].value = expf(best[i].value - top) * share;
    }
}

// The taps of a kernel that fall inside its input, along one axis.
typedef struct { int64_t origin, first, end; } Taps;

INLINE Taps taps_at(int64_t output, int stride, int padding, int64_t taps, int64_t extent) {
    const int64_t origin = output * stride - padding;
    return (Taps){origin, MAX(0, -origin), MIN(taps, extent - origin)};
}

enum { CONVOLVED_VECTORS = 8 };  // whose sums stay in registers

// Some channels at one place. With one input channel, every channel reads it.
INLINE void convolve(int count, const float *x, int64_t bins, int planes, const float *kernel, int kernel_bins,
                     const struct tg_options *o, Taps time, Taps bin, const float *bias, Floats *out) {
    Floats v[CONVOLVED_VECTORS];
    UNROLL for (int i = 0; i < CONVOLVED_VECTORS; i++) v[i] = load_optional(bias, i * LANES, count - i * LANES);
    for (int64_t t = time.first; t < time.end; t++)
        for (int64_t b = bin.first; b < bin.end; b++) {
            const float *in = x + ((time.origin + t) * bins + bin.origin + b) * planes;
            const float *w = kernel + (t * kernel_bins + b) * o->columns;
            if (planes == 1) {
                UNROLL for (int i = 0; i < CONVOLVED_VECTORS; i++)
                    v[i] += *in * load(w + i * LANES, count - i * LANES);
            } else {
                UNROLL for (int i = 0; i < CONVOLVED_VECTORS; i++)
                    v[i] += load(in + i * LANES, count - i * LANES) * load(w + i * LANES, count - i * LANES);
            }
        }
    UNROLL for (int i = 0; i < CONVOLVED_VECTORS; i++) out[i] = activate(v[i], o->activation);
}

// The input is [batch][time][bins][planes], and the kernel [taps][taps][channels]. Over time alone there is one bin.
static void depthwise_conv(struct ggml_tensor *result, int thread, int threads, void *options) {
    const struct tg_options *o = options;
    const struct ggml_tensor *input = result->src[0], *kernel = result->src[1];
    const int64_t planes = input->ne[0], bins = input->ne[1], time = input->ne[2];
    const int64_t out_bins = (bins + o->bin_padding - kernel->ne[1]) / o->stride + 1;
    const int64_t frames = o->rows / input->ne[3] / out_bins;
    const float *bias = floats(result->src[2]);
    FOR_THIS_THREADS_ROWS(row) {
        const float *clip = floats(input) + row / out_bins / frames * time * bins * planes;
        const Taps in_time = taps_at(row / out_bins % frames, o->stride, o->padding, kernel->ne[2], time);
        const Taps in_bins = taps_at(row % out_bins, o->stride, o->bin_padding ? o->padding : 0, kernel->ne[1], bins);
        for (int first = 0; first < o->columns; first += TG_GROUP) {
            Floats v[GROUP_VECTORS];
#define CONVOLVE(count)                                                                                            \
    convolve(count, clip + (planes > 1) * column, bins, planes, floats(kernel) + column, kernel->ne[1], o, in_time, \
             in_bins, bias ? bias + column : NULL, v + i)
            for (int i = 0, column = first; i < GROUP_VECTORS; i += CONVOLVED_VECTORS, column = first + i * LANES)
                if (o->columns - column >= CONVOLVED_VECTORS * LANES) CONVOLVE(CONVOLVED_VECTORS * LANES);
                else CONVOLVE(o->columns - column);
            emit(result, o, row, first, v);
        }
    }
}
