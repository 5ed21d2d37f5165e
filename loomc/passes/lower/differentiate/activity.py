"""Activity analysis: which values both depend on an active input and reach an active output.

Comparisons, rounding and conversions to integers are constant almost everywhere, so nothing flows through them. The
bits of a float do flow, through whatever integers they become, so that an op that makes a float of them is refused.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from loomc.analysis.aliasing import AliasAnalysis
from loomc.dialects import arith, loom
from loomc.ir import Op, Value, component_types
from loomc.passes.lower.differentiate.rules import RuleOp
from loomc.support.diagnostics import CompileError
from loomc.support.reachability import reachable

#: A value, or a variable's floats (True) or its integers (False).
Node = Value | tuple[Value, bool]

_PIECEWISE_CONSTANT = (arith.Floor, arith.Ceil, arith.Trunc, arith.Round, arith.Exponent)


class Memory:
    """The variables of a kernel. A buffer that is bound twice goes by its first binding."""

    def __init__(self, kernel: loom.FuncOp, aliases: Sequence[int] = ()) -> None:
        self.kernel = kernel
        #: The buffers by their bindings, and then any push constants.
        self.arguments = sorted(kernel.args, key=lambda each: loom.global_of(each).slot or (1 << 32, 0))
        self._first = {each: self.arguments[at] for each, at in zip(self.arguments, aliases, strict=False)}
        self.reads: defaultdict[Value, list[Op]] = defaultdict(list)
        self.writes: defaultdict[Value, list[Op]] = defaultdict(list)
        for op in kernel.body.walk():
            for table, pointers in (self.reads, op.pointers_read()), (self.writes, op.pointers_written()):
                for each in pointers:
                    table[self.of(each)].append(op)

    def of(self, pointer: Value) -> Value:
        root = loom.buffer_of(pointer)
        return self._first.get(root, root)

    def is_fixed(self, op: Op) -> bool:
        """Whether an op is a load of memory that the kernel never writes."""
        return isinstance(op, loom.LoadOp) and not self.writes.get(self.of(op.args[0]))


def has_floats(variable: Value) -> bool:
    return any(each.kind == "f" for each in component_types(loom.pointee_of(variable)))


def _flows(memory: Memory, op: Op) -> Iterator[tuple[Node, Node]]:
    if isinstance(op, loom.JumpOp):
        yield from zip(op.args, op.targets(), strict=True)
    elif op.accesses_memory:
        for pointer in op.pointers_read():
            yield from (((memory.of(pointer), each.type.kind == "f"), each) for each in op.outputs)
        for pointer in op.pointers_written():
            yield from ((each, (memory.of(pointer), each.type.kind == "f")) for each in op.args[1:])
    elif isinstance(op, RuleOp):
        for result, own in zip(op.outputs, op.args, strict=False):
            yield from ((each, result) for each in (op.args[len(op.outputs) :] if own.type.kind == "f" else [own]))
    elif not (op.blocks or op.makes_pointer or isinstance(op, _PIECEWISE_CONSTANT)):
        for result in op.outputs:
            is_rounded = isinstance(op, arith.Convert) and op.args[0].type.kind == "f" != result.type.kind
            if result.type.kind != "b" and not is_rounded:
                yield from ((each, result) for each in op.args)


def _reach(edges: Iterable[tuple[Node, Node]], *searches: Iterable[Node]) -> list[set[Node]]:
    successors: defaultdict[Node, list[Node]] = defaultdict(list)
    for source, target in edges:
        successors[source].append(target)
    return [set(reachable(roots, successors.__getitem__)) for roots in searches]


def summarize(kernel: loom.FuncOp) -> dict[str, Any]:
    """The positions of the buffers that a kernel reads, and what flows where, as (position, is float) twice over."""
    memory = Memory(kernel)
    edges = [edge for op in kernel.body.walk() for edge in _flows(memory, op)]
    ends = {(each, kind): (at, kind) for at, each in enumerate(memory.arguments) for kind in (False, True)}
    reached = zip(ends, _reach(edges, *([each] for each in ends)), strict=True)
    return {
        "reads": [at for at, each in enumerate(memory.arguments) if memory.reads.get(each)],
        "flows": [[*ends[start], *ends[x]] for start, found in reached for x in ends if x in found and x != start],
    }


class Activity:
    def __init__(
        self, memory: Memory, active: Collection[int] | None, scalars: Collection[int] | None, encoded: Collection[int]
    ) -> None:
        self.memory, kernel = memory, memory.kernel
        chosen = [each for at, each in enumerate(memory.arguments) if active is None or at in active]
        self.arguments = {memory.of(each) for each in chosen if has_floats(each)}
        ops, aliases = kernel.body.walk(), AliasAnalysis(kernel)

        def is_excluded(op: Op) -> bool:
            if scalars is None or not isinstance(op, loom.LoadOp) or loom.space_of(op.args[0]) != "immediate":
                return False
            _, offset, terms, size = aliases.address(op.args[0])
            return not terms and not any(0 <= each - offset.constant < size for each in scalars)

        edges = [edge for op in ops if not is_excluded(op) for edge in _flows(memory, op)]
        ends: list[Node] = [(each, True) for each in self.arguments]
        (self._varied,) = _reach(edges, [*ends, *((memory.of(memory.arguments[at]), False) for at in encoded)])
        (useful,) = _reach([(target, source) for source, target in edges], ends)
        self._active = self._varied & useful
        for source, target in edges:
            is_decoded = isinstance(source, Value) and source.type.kind != "f" and source in self._varied
            if is_decoded and isinstance(target, Value) and self.has_gradient(target):
                problem = "cannot differentiate a float that is made from the bits of another"
                advice = "compute it from floats, or give this code a helper with a gradient of its own"
                raise CompileError(problem, target.op.span if target.op else kernel.span, advice)

    def has_gradient(self, value: Value) -> bool:
        return value.type.kind == "f" and value in self._active

    def has_shadow(self, op: Op) -> bool:
        """Whether an op accesses floats in a variable that has a gradient."""
        return loom.atomic_type(op.args[0]).kind == "f" and (self.memory.of(op.args[0]), True) in self._active
