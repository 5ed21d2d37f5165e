"""Differential testing: random, well-defined WGSL programs must give the same results every way they are run."""
