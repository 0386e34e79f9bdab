"""From recordings to samples, and from samples to features."""

SAMPLE_RATE = 16_000
