"""whisper.cpp's commands, routes and Python module, translated onto the one pipeline."""
