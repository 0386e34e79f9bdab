// The tuned CPU kernels, which run as ggml custom operations. docs/architecture.md explains the number format.
#pragma once
#include "ggml.h"

enum {
    TG_GROUP = 256,   // inputs that are rotated together and share a scale
    TG_PANEL = 64,    // outputs whose weights are stored together
    TG_TILE_ROWS = 6  // rows whose activations are stored together
};

enum tg_activation { TG_IDENTITY, TG_RELU, TG_SILU, TG_GELU, TG_SIGMOID, TG_TANH, TG_GLU };

// One node's settings.
struct tg_options {
    int64_t rows;    // of the result, over the whole batch
    int columns;     // of the result
    bool quantized;  // write the result as the input of `linear`, not as floats
    enum tg_activation activation;

    int depth;    // linear: the input's columns
    float scale;  // linear: applied after the activation, before the residual

    float epsilon;   // layer_norm
    bool uncentred;  // layer_norm: RMSNorm, which leaves the mean in

    int stride, padding, bin_padding;  // depthwise_conv: the padding before, and that at both ends of the bins

    int heads, chunk, left, right;  // attention
    int slots;                      // store and attend: of the cache

    int next_task;  // shared by the threads; 0 between runs
};

typedef void tg_op(struct ggml_tensor *result, int thread, int threads, void *options);

// The comments list each operation's sources; those in brackets may be null.
struct tg_kernels {
    tg_op *copy;            // x, [factors]
    tg_op *layer_norm;      // x, weight, [bias]
    tg_op *softmax;         // x
    tg_op *likeliest;       // logits
    tg_op *depthwise_conv;  // x, kernel, [bias]
    tg_op *linear;          // quantized x, packed weight, [bias], [residual]
    tg_op *attention;       // q, k, v, [position queries], [positions], [lengths], [starts]
    tg_op *store;           // cache, k, v, [slots]
    tg_op *attend;          // q, seen, cache, [the store that it waits for]

    // Floats that attention and attend need after their result, for each thread.
    int64_t (*attention_scratch)(const struct tg_options *options, int keys);

    // Floats in a cache for each head of each clip.
    int64_t (*cache_floats)(int slots, int width);

    // Packs [outputs, depth] floats, in a layout that is the instruction set's own.
    void (*pack)(const float *weight, int outputs, int depth, void *packed);
    int64_t (*packed_bytes)(int outputs, int depth);
    int64_t (*quantized_bytes)(int64_t rows, int depth);
};

// Null where the instruction set has no kernels.
const struct tg_kernels *tg_kernels_for(const char *instruction_set);
