"""Calls kernels from Python: modules, argument binding, arrays and launches."""
