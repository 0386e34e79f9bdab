// Every operation, written once. An instruction set includes this, supplies the primitives, and exports the table.
#pragma once
#include "attention.h"
#include "linear.h"

#define KERNEL_TABLE {copy, layer_norm, softmax, likeliest, depthwise_conv, linear, attention, attention_scratch, pack}
