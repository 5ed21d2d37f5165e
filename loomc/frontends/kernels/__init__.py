"""Kernel functions, which .flow and Python both have: one tree, and its way through the typed builder."""
