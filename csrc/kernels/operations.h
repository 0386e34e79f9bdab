// Every operation, written once. An instruction set includes this, supplies the primitives, and exports the table.
#pragma once
#include "cache.h"
#include "linear.h"

#define KERNEL_TABLE \
    {copy, layer_norm, softmax, likeliest, depthwise_conv, linear, attention, store_in_cache, attend_to_cache, \
     attention_scratch, cache_floats, pack, packed_bytes, quantized_bytes}
