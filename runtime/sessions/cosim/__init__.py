"""The `cosim` backend, which drives a design in an RTL simulator through CIRCT's ESI."""
