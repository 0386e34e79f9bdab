"""Choosing a device, and running graphs on it."""
