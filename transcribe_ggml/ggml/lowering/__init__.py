"""From tensors to ggml's nodes, or to our own kernels."""
