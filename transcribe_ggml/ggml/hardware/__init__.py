"""Devices, and what suits each."""
