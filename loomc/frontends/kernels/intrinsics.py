"""The functions and type names that kernels have: WGSL's, in snake case, and those of .flow itself."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import partial

from loomc.dialects import arith
from loomc.dialects.arith import Add, Lt, Mul, Select
from loomc.frontends.kernels import complex_functions, matrices, random, tile_builtins
from loomc.frontends.kernels.collectives import COLLECTIVES
from loomc.frontends.kernels.inference import Inferring
from loomc.frontends.typed import builtins
from loomc.frontends.typed.complexes import COMPLEX_TYPES, is_complex
from loomc.frontends.typed.program import check_type
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, TYPE_GENERATORS, Const, Term, named_types
from loomc.ir import F32, F64, I32, U32, Value, constants, types

TYPES = named_types(f=F32, d=F64, h=types.F16, i=I32, u=U32)
TYPES |= {name: each for name, each in types.NARROW_SCALARS.items() if each is not types.BOOL8}
TYPES |= COMPLEX_TYPES
GENERATORS = set(TYPE_GENERATORS)


def snake_case(name: str) -> str:
    return re.sub(r"(?<!\dx)(?=[A-Z])", "_", name).lower()


#: Each name for one of WGSL's builtins. `len` stands in for arrayLength.
SHARED = {snake_case(name): name for name in builtins.BUILTINS}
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
#: The exponents for which a float is multiplied out, which keeps within the 4 ULP of `pow`.
SHORT_POWERS = range(-3, 7)
#: log10(2) as a sum. Its first part has so few bits that a product with any exponent is exact.
_LOG10_2 = 1233 / 4096, 4.605038981195214e-06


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


def multiplied_out(b: Inferring, base: Term, times: int) -> Term:
    result = base if times else b.construct(base.type, [Const(ABSTRACT_INT, 1)])
    for bit in f"{times:b}"[1:]:
        result = b.op(Mul, result, result)
        result = b.op(Mul, result, base) if bit == "1" else result
    return result


def log10(b: Inferring, x: Term) -> Term:
    """`k log10(2) + log10(m)` for `x = m 2^k` with `m` near 1, which is exact for the powers of ten."""
    if isinstance(x, Const) and x.type.kind in "iuf" and not x.type.count and x.value > 0:
        scalar = types.scalar_of(call_shared(b, "log", [x], "log10").type)
        return Const(scalar, constants.fit(scalar, math.log10(x.value)))
    if isinstance(x, Const) or x.type.kind != "f":
        return b.op(Mul, call_shared(b, "log", [x], "log10"), math.log10(math.e))
    if x.type.scalar in types.HALVES:
        return b.cast(log10(b, b.cast(x, F32)), types.scalar_of(x.type))
    m, k = b.op(arith.Mantissa, x), b.op(arith.Exponent, x)
    # Only positive normal numbers are sure to have these parts. The others stay whole.
    normal = b.op(arith.And, b.op(Lt, b.op(Mul, x, 0.5), x), b.op(Lt, -1021 if x.type.scalar is F64 else -125, k))
    low = b.op(Lt, m, math.sqrt(0.5))
    m = b.op(Select, normal, b.op(Select, low, b.op(Mul, m, 2), m), x)
    k = b.cast(b.op(Select, normal, b.op(arith.Sub, k, b.cast(low, I32)), 0), types.scalar_of(x.type))
    small = b.op(Mul, b.op(arith.OPS["log"], m), math.log10(math.e))
    result = b.op(Add, b.op(Mul, k, _LOG10_2[0]), b.op(Add, small, b.op(Mul, k, _LOG10_2[1])))
    return b.weaken(b.value(result), b.weak.get(x, ()))


def whole_power(b: Inferring, x: Value, times: int) -> Term:
    """A float to a constant power. The hardware's `pow`, which `--fp fast` gives, takes no negative base."""
    if x.type.scalar in types.HALVES and times not in (-1, 0, 1, 2):
        return b.cast(whole_power(b, b.value(b.cast(x, F32)), times), types.scalar_of(x.type))
    if times in SHORT_POWERS:
        # The reciprocal comes first, since the power may be out of range where its own is not.
        return multiplied_out(b, b.op(arith.Div, 1, x) if times < 0 else x, abs(times))
    size = b.op(arith.OPS["pow"], b.op(arith.Abs, x), times)
    if times % 2 == 0:
        return size
    at_zero = x if times > 0 else b.op(arith.Div, 1, x)
    if times > 0 and b.program.differentiates:
        at_zero = b.op(Mul, x, size)
    return b.op(Select, b.op(arith.Eq, x, 0), at_zero, b.op(Select, b.op(Lt, x, 0), b.op(arith.Neg, size), size))


def _power(b: Inferring, base: Term, exponent: Term) -> Term:
    if is_complex(base.type) or is_complex(exponent.type):
        return complex_functions.power(b, base, exponent)
    times = as_whole(exponent)
    if isinstance(times, Const) and times.type is ABSTRACT_INT:
        if base.type.kind in "iu" and times.value >= 0:
            return multiplied_out(b, base, times.value)
        if base.type.kind == "f" and isinstance(base, Value):
            return whole_power(b, base, times.value)
    return call_shared(b, "pow", [base, exponent], "pow")


def _array_new(b: Inferring, count: Term, value: Term) -> Term:
    count = as_whole(count)
    if not isinstance(count, Const) or count.type.kind not in "iu" or count.type.count or count.value < 1:
        raise b.error("in a kernel, an array's length must be a positive constant")
    type_ = check_type(types.array(value.type, count.value), b.span)
    if isinstance(value, Const) and str(value.value) in ("0", "0.0", "False"):
        return b.construct(type_, [])
    return b.construct(type_, [value] * min(count.value, 1 << 17))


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
    "pow": (2, _power),
    "log10": (1, log10),
    "clone": (1, lambda b, array: array),
    "array_new": (2, _array_new),
    "float_to_bits": (1, _float_to_bits),
    "bits_to_float": (1, _bits_to_float),
    "inverse": (1, matrices.inverse),
    "complex": (2, Inferring.complex),
    "conj": (1, complex_functions.conjugate),
    "phase": (1, complex_functions.phase),
    "random_bits": (2, random.bits),
    "random_integer": (4, random.integer),
    **{name: (1, build) for name, build in COLLECTIVES.items()},
}
#: Those whose result has the type that one more argument names, or else that of a plain float. They get it first.
TYPED: dict[str, tuple[int, Callable[..., Term]]] = {
    "random_uniform": (2, random.uniform),
    "random_normal": (2, random.normal),
}

NAMES = {*TYPES, *GENERATORS, *SHARED, *OWN, *TYPED, *tile_builtins.NAMES, "len", "bitcast"}
