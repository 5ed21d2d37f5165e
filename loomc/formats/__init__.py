"""Reads and writes the file formats of other programs: GGUF, safetensors, NumPy and CSV. No input is trusted."""
