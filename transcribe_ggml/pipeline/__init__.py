"""What is written once above the families: cutting, batching, words and segments."""
