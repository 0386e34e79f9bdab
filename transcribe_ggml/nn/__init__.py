"""Layers and encoders, as functions of weights and input."""
