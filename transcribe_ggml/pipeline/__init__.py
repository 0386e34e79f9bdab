"""What is written once above the families: source, signals, chunks, first pass, review, words, segments."""
