"""Builtins on memory and between invocations: lengths, atomics, barriers and subgroups."""

from __future__ import annotations

from functools import partial

from loomc.dialects import arith, loom
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.builtins.numeric import pair
from loomc.frontends.typed.builtins.table import builtin
from loomc.frontends.typed.terms import Const, Ref, Term
from loomc.ir import BOOL, F32, U32, Array, Atomic, Scalar, Value, vector

_FLOAT_ATOMICS = ("load", "store", "exchange", "add", "sub")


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
    if not isinstance(scalar, Scalar) or not (scalar.kind in "iu" or scalar is F32):
        wanted = "an integer or an f32" if b.lenient else "a pointer to an atomic"
        raise b.error(f"an atomic operation needs {wanted}, not {held.pointee if b.lenient else held}")
    if scalar.has_narrow:
        raise b.error(f"an atomic operation needs 32 or 64 bits, not {Ref(address).type}")
    if held.space not in ("storage", "workgroup") or not (held.writable or operation == "load"):
        raise b.error("an atomic operation needs a writable buffer, or workgroup memory")
    if scalar is F32 and operation not in _FLOAT_ATOMICS:
        raise b.error(f"there is no atomic {operation.replace('_', '-')} for f32")
    values = [b.value(b.coerce(each, scalar, "the atomic's operand")) for each in operands]
    op = b.ir.atomic(operation, address, *values)
    if operation == "compare_exchange":
        exchanged = b.op(arith.Eq, op.result, values[0])
        return pair(b, "__atomic_compare_exchange_result", old_value=op.result, exchanged=exchanged)
    return op.result if op.outputs else None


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
