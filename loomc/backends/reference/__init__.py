"""Executes the IR with NumPy, and reports what a GPU would let pass in silence."""

from loomc.backends.reference.machine import execute
from loomc.backends.reference.subgroups import SUBGROUP_SIZE

__all__ = ["SUBGROUP_SIZE", "execute"]
