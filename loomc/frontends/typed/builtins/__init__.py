"""The builtin functions, under their WGSL names.

Most are written out in terms of simpler ops. Since the builder folds those, one definition serves
both for constant evaluation and for code.
"""

from loomc.frontends.typed.builtins import bits, lattice, memory, numeric, precision
from loomc.frontends.typed.builtins.table import BUILTINS, call

__all__ = ["BUILTINS", "bits", "call", "lattice", "memory", "numeric", "precision"]
