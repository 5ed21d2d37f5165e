"""Writes and launches the kernel of an expression.

Sizes, offsets, numbers, and strides other than 0 and 1 are the kernel's arguments, so its text depends only on the form
of the expression. The text is the key under which the kernel is kept. To write it takes longer than to launch it, so a
`_Plan` of each launch is kept too, for the next expression that differs only in its buffers and its numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from loomc.jit import module
from loomc.jit.arrays import DeviceArray
from loomc.jit.fusion.nodes import (
    U32,
    DType,
    Load,
    Memory,
    Node,
    Operation,
    Position,
    Scalar,
    cast,
    type_name,
    whole_of,
    widened,
)
from loomc.jit.kernel import Kernel
from loomc.jit.views import Shape, View, coalesced
from loomc.runtime.device import Buffer
from loomc.support.sizes import ceil_div

THREADS = 256
#: The elements that one invocation of a reduction combines. It takes twice as many of a row that is too long for that.
REDUCED = 16
#: The elements that one invocation of any other kernel computes.
_ITEMS = 4
#: An invocation issues all its loads before it uses one, unless that would take more than this many registers.
_MOST_IN_FLIGHT = 64
#: Every device has room for this many bytes of scalars, beside those that the runtime adds. More go in a buffer.
_SCALAR_BYTES = 112
_MOST_PLANS = 256
_FUNCTIONS = Path(__file__).with_name("functions.flow")


@lru_cache(256)
def _compile(text: str, unchecked: bool) -> Kernel:
    """Each operation is rounded by itself, so a result does not depend on which others it was fused with."""
    include = [_FUNCTIONS] * ("array_" in text)
    built = module.compile(text, "flow", include=include, fp="strict", specialize=False, unchecked=unchecked)
    return next(iter(built.values()))


class _Plan(NamedTuple):
    kernel: Kernel
    #: The value of each scalar, and for those that are an expression's numbers, their places here and among its nodes.
    scalars: list[Any]
    numbers: list[tuple[int, int]]
    #: The struct of the scalars, if they go in a buffer.
    record: DType | None
    groups: int


_plans: dict[object, _Plan] = {}


def _launch(write: Callable[..., _Plan], out: DeviceArray, root: Node, shape: Shape, *options: Any) -> None:
    """`write` takes a `_Writer` and the options. It is called unless it has been for an expression of this form."""
    device, buffers, arrays = out._device, {(out._buffer, out._dtype): 0}, [whole_of(out)]
    nodes: list[Any] = [*root.below, root]
    places, form = dict[Node, int](), [write, out._placement, out._dtype, shape, options]
    for node in nodes:
        places[node] = len(places)
        form.append(node.form)
        if type(node) is Operation:
            form += map(places.__getitem__, node.operands)
            node.is_computed = True
        elif node.inputs:
            form.append(at := buffers.setdefault((node.buffer, node.dtype), len(buffers)))
            if at == len(arrays):
                arrays.append(node.whole)
    # The same text may mean something else to each compiler of its own.
    key = None if isinstance(root, Operation) and root.compiler else tuple(form)
    if (plan := _plans.get(key)) is None:
        plan = write(_Writer(out, root, shape), *options)
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        if key:
            _plans[key] = plan
    values = plan.scalars.copy()
    for at, place in plan.numbers:
        values[at] = nodes[place].value
    if plan.record is not None:
        record = np.zeros(1, plan.record)
        record[0] = tuple(values)
        values = [DeviceArray(device, (1,), plan.record, device._backend.constant(record.tobytes()))]
    rows = ceil_div(plan.groups, device._backend.limits.max_groups[0])
    plan.kernel._launch(arrays + values, plan.groups if rows == 1 else (ceil_div(plan.groups, rows), rows), None, None)


class _Writer:
    """Collects the arguments of a kernel that writes `out`, and the lines that compute an expression of some shape."""

    def __init__(self, out: DeviceArray, root: Node, shape: Shape) -> None:
        self.out, self.root, self.shape, self._nodes = out, root, shape, [*root.below, root]
        self._buffers: dict[tuple[Buffer, DType], str] = {(out._buffer, out.dtype): "out"}
        self._scalars: list[tuple[DType, Any]] = []
        self._numbers: list[tuple[int, int]] = []
        self._compiler = root.compiler if isinstance(root, Operation) else None
        self._views = {each: each.view.broadcast(shape) for each in self._nodes if isinstance(each, (Load, Position))}
        #: For each set of strides, the terms of an element's distance from the view's first.
        self._terms: dict[Shape, list[str]] = {view.strides: [] for view in self._views.values()}
        self._positions: dict[View, str] = {}
        #: The text of each node's value, once `loop` has run.
        self.names: dict[Node, str] = {}
        #: An operation with a compiler of its own is the user's code, which may be long, or may ask for its id.
        self.items = 1 if self._compiler else _ITEMS

    def scalar(self, value: Any, dtype: DType = U32) -> str:
        self._scalars.append((dtype, value))
        return f"s{len(self._scalars) - 1}"

    def include(self, view: View) -> None:
        """Have `locate` find the elements of one more view."""
        self._terms.setdefault(view.strides, [])

    def locate(self, index: str, axes: Sequence[int]) -> list[str]:
        """The lines that turn a flat index over some of the axes into its share of each view's position."""
        strides = [tuple([each[axis] for axis in axes]) for each in self._terms]
        extents, strides = coalesced(tuple([self.shape[axis] for axis in axes]), strides)
        lines, rest, coordinates = [], index, []
        for axis in range(len(extents) - 1, 0, -1):
            extent, quotient = self.scalar(extents[axis]), f"{index}_above{axis}"
            lines += [f"let {quotient} = {rest} / {extent}", f"let {index}_{axis} = {rest} - {quotient} * {extent}"]
            rest = quotient
            coordinates.append(f"{index}_{axis}")
        coordinates.append(rest)
        known: dict[Shape, list[str]] = {}
        for terms, steps in zip(self._terms.values(), strides, strict=True):
            if steps not in known:
                # A negative stride wraps, and so does the sum.
                pairs = zip(coordinates, reversed(steps), strict=True)
                known[steps] = [x if by == 1 else f"{x} * {self.scalar(by % (1 << 32))}" for x, by in pairs if by]
            terms += known[steps]
        return lines

    def position(self, view: View) -> str:
        if view not in self._positions:
            self._positions[view] = " + ".join([self.scalar(view.offset % (1 << 32)), *self._terms[view.strides]])
        return self._positions[view]

    def loop(self, items: int, step: int, count: str, located: list[str], last: str) -> list[str]:
        """Compute the expression for each `i = first + k * step` below `count`, and then do `last` with it as {0}."""
        declarations, loads, steps, loaded = list[str](), list[str](), list[str](), dict[str, str]()
        for place, node in enumerate(self._nodes):
            if isinstance(node, Scalar):
                self._numbers.append((len(self._scalars), place))
                name = self.scalar(None, node.dtype)
            elif isinstance(node, Position):
                name = f"({self.position(self._views[node])})"
            elif isinstance(node, Operation):
                name = f"v{len(steps)}"
                steps.append(f"let {name} = {node.text.format(*[self.names[each] for each in node.operands])}")
            else:
                assert isinstance(node, (Load, Memory))
                name = self._buffers.setdefault((node.buffer, node.dtype), f"in{len(self._buffers)}")
                if isinstance(node, Load):
                    element = f"{name}[{self.position(self._views[node])}]"
                    if element not in loaded:
                        declarations.append(f"let mut loaded{len(loaded)}: [{type_name(node.dtype)}; {items}]")
                        loaded[element] = f"loaded{len(loaded)}[k]"
                        loads.append(f"{loaded[element]} = {element}")
                    name = loaded[element]
            self.names[node] = name
        root = self.root
        values = [self.names[each] for each in root.operands] if isinstance(root, Operation) else []
        steps.append(last.format(self.names[root], *values))

        def version(test: str) -> list[str]:
            head = [f"for k in range({items})", f"let i = first + u32(k) * {step}", f"if {test}", *located]
            apart = ["end", "end", *head] if loads and items > 1 and items * len(loads) <= _MOST_IN_FLIGHT else []
            return [*declarations, *head, *loads, *apart, *steps, "end", "end"]

        if items <= REDUCED:
            return version(f"i < {count}")
        # Only the last workgroup of a long row needs its masks, which would take most of the instructions.
        return [f"if first + {(items - 1) * step} < {count}", *version("true"), "else", *version(f"i < {count}"), "end"]

    def plan(self, name: str, lines: list[str], groups: int) -> _Plan:
        params = [f"{'mut ' * (x == 'out')}{x}: [{type_name(dtype)}]" for (_, dtype), x in self._buffers.items()]
        scalars = [f"s{at}: {type_name(dtype)}" for at, (dtype, _) in enumerate(self._scalars)]
        values, struct = [value for _, value in self._scalars], []
        # A scalar of 8 bytes may have 4 of padding before it.
        if sum([12 if dtype.itemsize == 8 else 4 for dtype, _ in self._scalars]) > _SCALAR_BYTES:
            struct, scalars = [f"struct Arguments({', '.join(scalars)})"], ["arguments: [Arguments]"]
            lines = [*(f"let s{at} = arguments[0].s{at}" for at in range(len(values))), *lines]
        # A long row of workgroups is folded into two dimensions, so the last few may have nothing to do.
        group = "let group = workgroup_id().y * num_workgroups().x + workgroup_id().x"
        text = "\n".join([*struct, f"kernel fn {name}({', '.join(params + scalars)})", group, *lines, "end\n"])
        # A view lies within its buffer, so only indices that come from an array need bounds checks.
        is_inbounds = name != "scatter" and not any(isinstance(each, Memory) for each in self._nodes)
        kernel = self._compiler(text) if self._compiler else _compile(text, is_inbounds)
        return _Plan(kernel, values, self._numbers, kernel.dtype("arguments") if struct else None, groups)


def store(out: DeviceArray, root: Node) -> None:
    """Write an expression to a view. It may read `out`, but for each element only that same one."""
    _launch(_for_each, out, root, out.shape, "elementwise", "out[TARGET] = {0}", out._placement)


def scatter(out: DeviceArray, pair: Operation, shape: Shape, statement: str) -> None:
    """Run a statement on the buffer `out` for each index of a shape. {1} and {2} are the operands of `pair`."""
    _launch(_for_each, out, pair, shape, "scatter", statement, None)


def reduce(
    out: DeviceArray,
    root: Node,
    shape: Shape,
    axes: Shape,
    combine: str,
    identity: np.generic,
    by_rows: bool,
    items: int,
) -> None:
    """One round of a reduction: each piece of the axes becomes one element, combined as a tree of a fixed shape.

    With `by_rows` a workgroup takes a piece of THREADS * items elements, and the pieces are the last axis of `out`.
    Otherwise an invocation takes a piece of `items`, and they are the first.
    """
    _launch(_reduction, out, root, shape, axes, combine, identity.item(), widened(identity.dtype), by_rows, items)


def _for_each(writer: _Writer, name: str, last: str, target: View | None) -> _Plan:
    count = math.prod(writer.shape)
    if target:
        writer.include(target)
    located = writer.locate("i", range(len(writer.shape)))
    last = last.replace("TARGET", writer.position(target)) if target else last
    lines = [f"let first = group * {THREADS * writer.items} + local_index()"]
    lines += writer.loop(writer.items, THREADS, writer.scalar(count), located, last)
    return writer.plan(name, lines, ceil_div(count, THREADS * writer.items))


def _reduction(
    writer: _Writer, axes: Shape, combine: str, identity: float, dtype: DType, by_rows: bool, items: int
) -> _Plan:
    out, root, shape = writer.out, writer.root, writer.shape
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    outer, length = (math.prod([shape[axis] for axis in each]) for each in (kept, axes))
    start = writer.scalar(identity, dtype)
    if by_rows:
        pieces = writer.scalar(out.size // outer)
        lines = [f"shared partial: [{type_name(dtype)}; {THREADS}]", "if group >= len(out)", "return", "end"]
        lines += [f"let o = group / {pieces}", f"let first = group % {pieces} * {THREADS * items} + local_index()"]
    else:
        outputs = writer.scalar(outer)
        lines = [f"let at = group * {THREADS} + local_index()", "if at >= len(out)", "return", "end"]
        lines += [f"let o = at % {outputs}", f"let first = at / {outputs} * {items}"]
    lines += writer.locate("o", kept)
    lines += [f"let mut tree: [{type_name(dtype)}; {2 * items - 1}]"]
    lines += [f"for k in range({items})", f"tree[k] = {start}", "end"]
    located, last = writer.locate("i", axes), f"tree[k] = {cast('{0}', root.dtype, dtype)}"
    lines += writer.loop(items, THREADS if by_rows else 1, writer.scalar(length), located, last)
    pair, top = combine.format("tree[2 * k]", "tree[2 * k + 1]"), f"tree[{2 * items - 2}]"
    lines += [f"for k in range({items - 1})", f"tree[{items} + k] = {pair}", "end"]
    if by_rows:
        lines += [
            "let t = local_index()",
            f"partial[t] = {top}",
            "for level in range(4)",
            "let width = u32(64) >> 2 * level",
            "barrier()",
            "if t < width",
            f"let near = {combine.format('partial[t]', 'partial[t + width]')}",
            f"let far = {combine.format('partial[t + 2 * width]', 'partial[t + 3 * width]')}",
            f"partial[t] = {combine.format('near', 'far')}",
            "end",
            "end",
            "if t == 0",
            f"out[group] = {cast('partial[0]', dtype, out.dtype)}",
            "end",
        ]
    else:
        lines.append(f"out[at] = {cast(top, dtype, out.dtype)}")
    return writer.plan("reduction", lines, out.size if by_rows else ceil_div(out.size, THREADS))
