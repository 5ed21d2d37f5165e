"""How much code an op becomes."""

from __future__ import annotations

from loomc.dialects import arith
from loomc.ir import Op

#: About how many instructions the usual way through an accurate function takes, and through a division or a root.
_FUNCTION, _DIVISION = 30, 8


def size_of(op: Op) -> int:
    """In plain ops. An accurate one is a single op until its library is linked."""
    if not isinstance(op, arith.ArithOp) or op.fp_mode != arith.ACCURATE:
        return 1
    return (_FUNCTION if isinstance(op, arith.TRANSCENDENTAL) else _DIVISION) * (op.result.type.count or 1)
