"""Builtins on memory and between invocations: lengths, atomics, barriers and subgroups."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from loomc.dialects import arith, loom
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.builtins.numeric import pair
from loomc.frontends.typed.builtins.table import builtin
from loomc.frontends.typed.complexes import is_complex
from loomc.frontends.typed.terms import Const, Ref, Term
from loomc.ir import BOOL, F32, HALVES, U32, Array, Atomic, Scalar, Value, Vector, vector

_FLOAT_ATOMICS = ("load", "store", "exchange", "add", "sub", "min", "max")


def _camel(name: str) -> str:
    return name.title().replace("_", "")


@builtin("arrayLength", "P")
def _array_length(b: Body, address: Value) -> Term:
    held = loom.pointee_of(address)
    if not isinstance(held, Array) or held.sized:
        raise b.error(f"arrayLength needs a pointer to a runtime-sized array, not to {held}")
    return b.ir.pure(loom.LengthOp, (address,), U32)


def _atomic(operation: str, b: Body, address: Value, *operands: Term) -> Term | None:
    held = loom.pointer_type(address)
    scalar = held.pointee.element if isinstance(held.pointee, Atomic) else held.pointee if b.lenient else None
    if scalar and scalar.count and (scalar.scalar or is_complex(scalar)):
        return _atomic_on_parts(operation, b, address, operands)
    if not isinstance(scalar, Scalar) or scalar.kind not in "iuf":
        wanted = "a number, a vector or a matrix" if b.lenient else "a pointer to an atomic"
        raise b.error(f"an atomic operation needs {wanted}, not {held.pointee if b.lenient else held}")
    if scalar.has_narrow and scalar.kind != "f":
        raise b.error(f"an atomic operation needs 32 or 64 bits, not {Ref(address).type}")
    if held.space not in ("storage", "workgroup") or not (held.writable or operation == "load"):
        raise b.error("an atomic operation needs a writable buffer, or workgroup memory")
    if scalar.kind == "f" and (operation not in _FLOAT_ATOMICS or (operation in ("min", "max") and not b.lenient)):
        raise b.error(f"there is no atomic {operation.replace('_', '-')} for {scalar}")
    if scalar in HALVES:
        operands = tuple([b.cast(each, scalar) if each.type in (F32, *HALVES) else each for each in operands])
    values = [b.value(b.coerce(each, scalar, "the atomic's operand")) for each in operands]
    op = b.ir.atomic(operation, address, *values)
    if operation == "compare_exchange":
        exchanged = b.op(arith.Eq, op.result, values[0])
        return pair(b, "__atomic_compare_exchange_result", old_value=op.result, exchanged=exchanged)
    return op.result if op.outputs else None


def _atomic_on_parts(operation: str, b: Body, address: Value, operands: Sequence[Term]) -> Term:
    """Each part is updated atomically, but another invocation may come between two parts."""
    held = Ref(address).type
    if operation in ("load", "store", "exchange", "compare_exchange") or (is_complex(held) and operation[0] == "m"):
        raise b.error(f"there is no atomic {operation.replace('_', '-')} for {held}", "apply it to each part")
    (given,) = operands
    if isinstance(held, Vector) and isinstance(given.type, Scalar):
        parts = [given] * held.count
    elif isinstance(held, Vector) and isinstance(given.type, Vector) and given.type.count == held.count:
        parts = b.parts(given)
    else:
        parts = b.parts(b.coerce(given, held, "the atomic's operand"))
    found = [_atomic(operation, b, b.ir.access(address, at), each) for at, each in enumerate(parts)]
    return b.compose(held, [each for each in found if each])


for _operation, _count in loom.ATOMICS.items():
    _name = f"atomic{_camel(_operation)}{'Weak' if _count == 2 else ''}"
    builtin(_name, "P" + " ?" * _count, must_use=False)(partial(_atomic, _operation))


builtin("workgroupBarrier", "", must_use=False)(lambda b: b.ir.barrier())
builtin("storageBarrier", "", must_use=False)(lambda b: b.ir.barrier(("storage",)))
builtin("subgroupBarrier", "", must_use=False)(lambda b: b.ir.barrier(scope="subgroup"))
builtin("textureBarrier", "", must_use=False)(lambda b: b.ir.barrier(("handle",)))


@builtin("workgroupUniformLoad", "P")
def _uniform_load(b: Body, address: Value) -> Term:
    held = loom.pointer_type(address)
    if held.space != "workgroup":
        raise b.error(f"workgroupUniformLoad needs workgroup memory, not {held.space}")
    b.ir.barrier()
    value = _atomic("load", b, address) if isinstance(held.pointee, Atomic) else b.load(Ref(address))
    b.ir.barrier()
    assert isinstance(value, Value)
    return b.ir.pure(loom.UniformOp, (value,), value.type)


def _subgroup(operation: str, b: Body, *args: Term) -> Term:
    values = [b.value(each) for each in args[:1]]
    if operation in ("all", "any", "ballot") and values[0].type is not BOOL:
        raise b.error(f"this subgroup operation takes a bool, not {values[0].type}")
    if len(args) == 2:
        lane, most = args[1], 4 if operation == "quad_broadcast" else 128
        if operation.startswith("shuffle_"):
            lane = b.coerce(lane, U32, "the second argument")
        if not isinstance(lane.type, Scalar) or lane.type.kind not in "iu":
            raise b.error(f"an invocation's index must be an integer, not {lane.type}")
        if isinstance(lane, Const) and not 0 <= lane.value < most:
            b.forbid(f"the second argument must be from 0 to {most - 1}", lane)
        if operation.endswith("broadcast") and not isinstance(lane, Const):
            if operation == "quad_broadcast":
                raise b.error("the invocation to broadcast from must be a constant")
            b.report.violation("the invocation to broadcast from must be a constant", b.span, "use a shuffle")
            operation = "shuffle"
        values.append(b.value(b.cast(lane, U32)))
    result = vector(U32, 4) if operation == "ballot" else values[0].type if values else BOOL
    return b.ir.add(loom.SubgroupOp, values, (result,), operation=operation, severity=b.subgroup_severity).result


for _operation, (_kinds, _count) in loom.SUBGROUP_OPS.items():
    _name = f"quad{_camel(_operation[5:])}" if _operation.startswith("quad") else f"subgroup{_camel(_operation)}"
    builtin(_name, "T ?"[: 2 * _count], _kinds)(partial(_subgroup, _operation))
