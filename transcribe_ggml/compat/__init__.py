"""whisper.cpp's parameters, segments and formats, translated onto the one pipeline."""
