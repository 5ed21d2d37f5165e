"""Executes the IR with NumPy, and reports what a GPU would let pass in silence."""

from loomc.backends.reference.machine import SUBGROUP_SIZE, execute

__all__ = ["SUBGROUP_SIZE", "execute"]
