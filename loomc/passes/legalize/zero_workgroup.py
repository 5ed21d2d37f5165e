"""Zeroes workgroup memory."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from loomc.analysis.first_writes import read_before_written
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import Atomic, Struct, Type, Value
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import FoldingBuilder

#: The way from a variable to a family of its scalars or vectors: a member's index, or None for any element.
_Path = tuple[int | None, ...]


class ZeroWorkgroupPass(FunctionPass):
    """Starts a kernel by zeroing, with all its invocations, each workgroup variable that it may read
    before writing. It needs calls inlined. Results do not change.
    """

    name = "zero-workgroup"

    def run(self, function: loom.FuncOp) -> None:
        used = loom.globals_used(function, "workgroup") if function.is_kernel else []
        used = [each for each in used if not loom.global_of(each).uninitialized]
        unsafe = read_before_written(function, used) if used else set()
        families = defaultdict(list)
        for variable in used:
            if variable in unsafe and variable.op:
                remark(variable.op, "zeroed, since it is not provably written before it is read")
                for path, count in _families(loom.pointee_of(variable)):
                    families[count].append((variable, path))
        if not families:
            return
        b = FoldingBuilder(function)
        b.before(next(op for op in function.body.contents() if not isinstance(op, loom.ConstantOp)))
        b.span = function.span
        lane, lanes = b.builtin("local_invocation_index"), math.prod(function.workgroup_size)
        for count, members in families.items():
            clear = partial(_clear, b, members, count)
            if count > lanes:
                b.count(lane, count, lanes, clear)
            elif count == lanes:
                clear(lane)
            else:
                with b.only_if(b.op(arith.Lt, lane, count)):
                    clear(lane)
        b.barrier()


def _families(held: Type) -> Iterator[tuple[_Path, int]]:
    if isinstance(held, Struct):
        for index, member in enumerate(held.members):
            yield from (((index, *path), count) for path, count in _families(member.type))
    elif held.is_aggregate:
        yield from (((None, *path), count * held.count) for path, count in _families(held.part(0)))
    else:
        yield (), 1


def _clear(b: Builder, members: list[tuple[Value, _Path]], count: int, position: Value) -> None:
    for address, path in members:
        rest, span = position, count
        for index in path:
            if index is None:
                span //= loom.pointee_of(address).count
                address = b.access(address, b.op(arith.Div, rest, span))
                rest = b.op(arith.Rem, rest, span)
            else:
                address = b.access(address, index)
        held = loom.pointee_of(address)
        if isinstance(held, Atomic):
            b.atomic("store", address, b.zero(held.element))
        else:
            b.store(address, b.zero(held))
