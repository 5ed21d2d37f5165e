"""Turns the integers, the lengths and the grid of a launch into constants."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from loomc.analysis.pressure import reads_parameter
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import U32, Op, Scalar, Sequential, Struct, Value, constants, scalar_of
from loomc.passes.support import versions
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.regions import can_nest

#: A global's name, and an offset in it.
_Place = tuple[str, int]


@dataclass(frozen=True)
class SpecializePass(FunctionPass):
    """Replaces integers in uniform buffers and push constants by values, each given as `GLOBAL+OFFSET=VALUE`.
    The host promises those that are `known`, the `sizes` of buffers as `GLOBAL=BYTES`, and the `groups` and the
    `threads` of the grid. The kernel itself tests those that are `assumed`, and keeps its body as a fallback.

        for k in range(p.n): ...      ->      if p.n == 64: for k in range(64): ...
                                              else: for k in range(p.n): ...

    It needs calls inlined, and `insert-fences`. Results do not change while the promises hold.
    """

    name = "specialize"
    known: tuple[str, ...] = ()
    assumed: tuple[str, ...] = ()
    sizes: tuple[str, ...] = ()
    groups: tuple[int, ...] = ()
    threads: tuple[int, ...] = ()

    def run(self, function: loom.FuncOp) -> None:
        if not function.is_kernel:
            return
        b, known = FoldingBuilder(function), _places(self.known)
        self._fix_lengths(b)
        if self.groups:
            ends = self._fix_grid(b)
            _substitute(b, function.body.walk(), ends, are_declared=False)
        _substitute(b, function.body.walk(), known)
        assumed = _places(self.assumed)
        if any(_assumed_lanes(op, assumed) for op in function.body.walk()) and can_nest(function, 4):
            _version(function, assumed)

    def _fix_lengths(self, b: Builder) -> None:
        sizes = {name: int(size) for name, _, size in (each.rpartition("=") for each in self.sizes)}
        for buffer in b.function.args:
            variable, held, start = loom.global_of(buffer), loom.pointee_of(buffer), 0
            if isinstance(held, Struct):
                _, held, start = held.members[-1]
            if variable.symbol in sizes and isinstance(held, Sequential) and not held.sized:
                variable.length = max(sizes[variable.symbol] - start, 0) // held.stride
        for op in b.function.body.find(loom.LengthOp):
            if length := loom.length_of(op.args[0]):
                op.replace_with(b.constant(U32, length))

    def _fix_grid(self, b: Builder) -> dict[_Place, int]:
        """Returns the push constants that say where the grid ends."""
        kernel = b.function
        kernel.grid = self.groups
        for op in kernel.body.find(loom.BuiltinOp):
            if op.builtin == "num_workgroups":
                op.replace_with(b.constant(op.result.type, self.groups))
        lasts = dict(zip(loom.LAST_IDS, [each - 1 for each in self.threads] or [U32.highest] * 3, strict=True))
        pushed = (loom.global_of(each).symbol for each in kernel.args if loom.space_of(each) == "immediate")
        return {(symbol, at): lasts[name] for symbol in pushed for name, at in kernel.words if name in lasts}


def _places(texts: tuple[str, ...]) -> dict[_Place, int]:
    found = {}
    for text in texts:
        place, _, value = text.rpartition("=")
        symbol, _, offset = place.rpartition("+")
        found[symbol, int(offset)] = int(value)
    return found


def _assumed_lanes(op: Op, values: Mapping[_Place, int]) -> dict[int, int]:
    """The value of each lane that has one, if the op loads integers that the host passes."""
    if not reads_parameter(op) or op.result.type.kind not in "iu":
        return {}
    offset, type_ = 0, op.result.type
    for step in loom.path_of(op.args[0]):
        whole, index = loom.pointee_of(step.args[0]), step.args[1].constant
        if index >= whole.count:
            return {}
        offset += whole.offset(index)
    symbol, scalar = loom.global_of(loom.root_of(op.args[0])).symbol, scalar_of(type_)
    places = {lane: (symbol, offset + lane * scalar.size) for lane in range(type_.count or 1)}
    return {lane: constants.fit(scalar, values[place]) for lane, place in places.items() if place in values}


def _substitute(b: Builder, ops: list[Op], values: Mapping[_Place, int], are_declared: bool = True) -> None:
    for op in ops:
        if lanes := _assumed_lanes(op, values):
            if are_declared:
                remark(op, f"took a parameter to be {', '.join(map(str, lanes.values()))}")
            b.before(op)
            type_, loaded = op.result.type, b.load(op.args[0])
            parts = [b.number(x.type, lanes[at]) if at in lanes else x for at, x in enumerate(_lanes(b, loaded))]
            op.replace_with(parts[0] if isinstance(type_, Scalar) else b.construct(type_, parts))


def _lanes(b: Builder, value: Value) -> list[Value]:
    return b.parts(value) or [value]


def _version(kernel: loom.FuncOp, assumed: Mapping[_Place, int]) -> None:
    versions.single_exit(kernel)
    b, ops = FoldingBuilder(kernel), versions.work_in(kernel.body)
    loads = [op for op in kernel.body.walk() if _assumed_lanes(op, assumed)]
    if loads:
        b.before(ops[0])
        branch = versions.duplicate(b, b.reduce(arith.And, list(_tests(b, loads, assumed))), ops)
        versions.make_fallback(branch)
        _substitute(b, loads, assumed)


def _tests(b: Builder, loads: list[Op], assumed: Mapping[_Place, int]) -> Iterator[Value]:
    for op in loads:
        pointer = loom.root_of(op.args[0])
        for step in loom.path_of(op.args[0]):
            pointer = b.access(pointer, step.args[1].constant)
        lanes = _lanes(b, b.load(pointer))
        yield from (b.op(arith.Eq, lanes[at], value) for at, value in _assumed_lanes(op, assumed).items())
