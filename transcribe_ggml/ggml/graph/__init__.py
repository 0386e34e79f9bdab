"""Tensors and their operations: what model code is written in."""
