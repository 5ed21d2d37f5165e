"""The functions and type names that kernels have: WGSL's, in snake case, and those of .flow itself."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import partial

from loomc.dialects import arith, types
from loomc.dialects.types import F32, F64, I32, U32, Type
from loomc.frontends.kernels.inference import Inferring
from loomc.frontends.typed import builtins
from loomc.frontends.typed.program import check_type
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, Const, Term

_SUFFIXES = {"f": F32, "d": F64, "h": types.F16, "i": I32, "u": U32}
_SIZES = (2, 3, 4)

TYPES: dict[str, Type] = {
    **types.SCALARS,
    **{f"vec{n}{suffix}": types.vector(scalar, n) for n in _SIZES for suffix, scalar in _SUFFIXES.items()},
    **{f"mat{c}x{r}{s}": types.matrix(_SUFFIXES[s], c, r) for c in _SIZES for r in _SIZES for s in "fdh"},
}
GENERATORS = {*(f"vec{n}" for n in _SIZES), *(f"mat{c}x{r}" for c in _SIZES for r in _SIZES)}

#: Each name for one of WGSL's builtins. `len` stands in for arrayLength.
SHARED = {re.sub(r"(?<!\dx)(?=[A-Z])", "_", name).lower(): name for name in builtins.BUILTINS}
del SHARED["array_length"], SHARED["texture_barrier"]
SHARED |= {
    "barrier": "workgroupBarrier",
    "popcount": "countOneBits",
    "rsqrt": "inverseSqrt",
    "ln": "log",
    "lerp": "mix",
    "atomic_compare_exchange": SHARED.pop("atomic_compare_exchange_weak"),
}

INPUTS = {
    "global_id": "global_invocation_id",
    "local_id": "local_invocation_id",
    "local_index": "local_invocation_index",
    "subgroup_lane": "subgroup_invocation_id",
    **{name: name for name in ("workgroup_id", "num_workgroups", "subgroup_size", "subgroup_id", "num_subgroups")},
}
_LARGEST_POWER = 64


def as_whole(term: Term) -> Term:
    """A literal such as 4.0 as an integer, where .flow wants one. Other terms stay as they are."""
    if isinstance(term, Const) and term.type is ABSTRACT_FLOAT and term.value.is_integer() and abs(term.value) < 2**63:
        return Const(ABSTRACT_INT, int(term.value))
    return term


def call_shared(b: Inferring, name: str, args: Sequence[Term], spelling: str) -> Term:
    result = builtins.call(b, name, args, spelling)
    assert result is not None
    return result


def _convert(abstract: types.Scalar, scalar: types.Scalar, b: Inferring, x: Term) -> Term:
    if x.type.kind == "-":
        raise b.error(f"cannot convert {x.type} to a number")
    return b.cast(x, abstract if x.type.abstract else scalar)


def power(b: Inferring, base: Term, exponent: Term) -> Term:
    """A GPU's pow is undefined for a negative base, so a whole exponent is multiplied out."""
    times = as_whole(exponent)
    if isinstance(times, Const) and times.type is ABSTRACT_INT and abs(times.value) <= _LARGEST_POWER:
        rounds_once = isinstance(base, Const) and base.type.kind == "f"
        if not rounds_once and (base.type.kind == "f" or (base.type.kind in "iu" and times.value >= 0)):
            result = base if times.value else b.construct(base.type, [Const(ABSTRACT_INT, 1)])
            for bit in f"{abs(times.value):b}"[1:]:
                result = b.op(arith.Mul, result, result)
                result = b.op(arith.Mul, result, base) if bit == "1" else result
            return result if times.value >= 0 else b.op(arith.Div, 1, result)
    return call_shared(b, "pow", [base, exponent], "pow")


def _array_new(b: Inferring, count: Term, value: Term) -> Term:
    count = as_whole(count)
    if not isinstance(count, Const) or count.type.kind not in "iu" or count.type.count or count.value < 1:
        raise b.error("in a kernel, an array's length must be a positive constant")
    shape = check_type(types.array(value.type, count.value), b.span)
    if isinstance(value, Const) and str(value.value) in ("0", "0.0", "False"):
        return b.construct(shape, [])
    return b.construct(shape, [value] * min(count.value, 1 << 17))


def _bits_to_float(b: Inferring, bits: Term) -> Term:
    return builtins.bits.bitcast(b, types.with_scalar(bits.type, F64 if bits.type.scalar is types.U64 else F32), bits)


def _float_to_bits(b: Inferring, x: Term) -> Term:
    return builtins.bits.bitcast(b, types.with_scalar(x.type, types.U64 if x.type.scalar is F64 else U32), x)


def _workgroup_size(b: Inferring) -> Term:
    if not b.ir.function.is_kernel:
        raise b.error("only a kernel knows its workgroup's size", "pass it as an argument")
    return Const(types.vector(U32, 3), b.ir.function.workgroup_size)


#: Builtins of .flow that take values, with how many.
OWN: dict[str, tuple[int, Callable[..., Term]]] = {
    **{name: (0, partial(lambda builtin, b: b.ir.builtin(builtin), builtin)) for name, builtin in INPUTS.items()},
    "workgroup_size": (0, _workgroup_size),
    "int": (1, partial(_convert, ABSTRACT_INT, I32)),
    "float": (1, partial(_convert, ABSTRACT_FLOAT, F32)),
    "pow": (2, power),
    "log10": (1, lambda b, x: b.op(arith.Mul, call_shared(b, "log2", [x], "log10"), math.log10(2))),
    "clone": (1, lambda b, array: array),
    "array_new": (2, _array_new),
    "float_to_bits": (1, _float_to_bits),
    "bits_to_float": (1, _bits_to_float),
}

NAMES = {*TYPES, *GENERATORS, *SHARED, *OWN, "len", "bitcast"}
