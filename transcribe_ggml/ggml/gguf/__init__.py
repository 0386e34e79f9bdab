"""Reading and mapping GGUF files."""
