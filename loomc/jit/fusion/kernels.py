"""Writes and launches the kernel of an expression.

Sizes, offsets, numbers, and strides other than 0 and 1 are the kernel's arguments, so its text depends only on the form
of the expression. The text is the key under which the kernel is kept.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from loomc.jit import module
from loomc.jit.arrays import DeviceArray
from loomc.jit.fusion.nodes import U32, DType, Load, Memory, Node, Operation, Position, Scalar, cast, type_name, widened
from loomc.jit.kernel import Kernel
from loomc.jit.views import Shape, View, coalesced
from loomc.runtime.device import Buffer
from loomc.support.sizes import ceil_div

THREADS = 256
#: The elements that one invocation of a reduction combines.
REDUCED = 16
#: The elements that one invocation of any other kernel computes.
_ITEMS = 4
#: An invocation issues all its loads before it uses one, unless that would take more than this many registers.
_MOST_IN_FLIGHT = 64
#: Every device has room for this many bytes of scalars, beside those that the runtime adds. More go in a buffer.
_SCALAR_BYTES = 112
_FUNCTIONS = Path(__file__).with_name("functions.flow")


@lru_cache(256)
def _compile(text: str) -> Kernel:
    """Each operation is rounded by itself, so a result does not depend on which others it was fused with."""
    include = [_FUNCTIONS] * ("array_" in text)
    return next(iter(module.compile(text, "flow", include=include, fp="strict", specialize=False).values()))


class _Writer:
    """Collects the arguments of a kernel that writes `out`, and the lines that compute an expression of some shape."""

    def __init__(self, out: DeviceArray, root: Node, shape: Shape) -> None:
        self._out, self._nodes, self._shape = out, [*root.below, root], shape
        self._buffers: dict[tuple[Buffer, DType], str] = {(out._buffer, out.dtype): "out"}
        self._scalars: list[tuple[DType, Any]] = []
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
        extents, strides = coalesced(tuple([self._shape[axis] for axis in axes]), strides)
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
        for node in self._nodes:
            if isinstance(node, Scalar):
                name = self.scalar(node.value, node.dtype)
            elif isinstance(node, Position):
                name = f"({self.position(self._views[node])})"
            elif isinstance(node, Operation):
                name = f"v{len(steps)}"
                steps.append(f"let {name} = {node.text.format(*[self.names[each] for each in node.operands])}")
                node.is_computed = True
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
        root = self._nodes[-1]
        values = [self.names[each] for each in root.operands] if isinstance(root, Operation) else []
        steps.append(last.format(self.names[root], *values))
        head = [f"for k in range({items})", f"let i = first + u32(k) * {step}", f"if i < {count}", *located]
        apart = ["end", "end", *head] if loads and items > 1 and items * len(loads) <= _MOST_IN_FLIGHT else []
        return [*declarations, *head, *loads, *apart, *steps, "end", "end"]

    def launch(self, name: str, lines: list[str], groups: int) -> None:
        device = self._out.device
        arrays = [DeviceArray._whole(device, buffer, dtype) for buffer, dtype in self._buffers]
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
        kernel = (self._compiler or _compile)(text)
        if struct:
            record = np.zeros(1, kernel.dtype("arguments"))
            record[0] = tuple(values)
            values = [DeviceArray(device, (1,), record.dtype, device._backend.constant(record.tobytes()))]
        rows = ceil_div(groups, device._backend.limits.max_groups[0])
        kernel._launch([*arrays, *values], (ceil_div(groups, rows), rows), None, None)


def _for_each(name: str, writer: _Writer, shape: Shape, last: str, target: View | None = None) -> None:
    count = math.prod(shape)
    if target:
        writer.include(target)
    located = writer.locate("i", range(len(shape)))
    last = last.replace("TARGET", writer.position(target)) if target else last
    lines = [f"let first = group * {THREADS * writer.items} + local_index()"]
    lines += writer.loop(writer.items, THREADS, writer.scalar(count), located, last)
    writer.launch(name, lines, ceil_div(count, THREADS * writer.items))


def store(out: DeviceArray, root: Node) -> None:
    """Write an expression to a view. It may read `out`, but for each element only that same one."""
    _for_each("elementwise", _Writer(out, root, out.shape), out.shape, "out[TARGET] = {0}", out._placement)


def scatter(out: DeviceArray, pair: Operation, shape: Shape, statement: str) -> None:
    """Run a statement on the buffer `out` for each index of a shape. {1} and {2} are the operands of `pair`."""
    _for_each("scatter", _Writer(out, pair, shape), shape, statement)


def reduce(
    out: DeviceArray, root: Node, shape: Shape, axes: Sequence[int], combine: str, identity: np.generic, by_rows: bool
) -> None:
    """One round of a reduction: each piece of the axes becomes one element, combined as a tree of a fixed shape.

    With `by_rows` a workgroup takes a piece of THREADS * REDUCED elements, and the pieces are the last axis of `out`.
    Otherwise an invocation takes a piece of REDUCED, and they are the first.
    """
    writer, dtype = _Writer(out, root, shape), widened(identity.dtype)
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    outer, length = (math.prod([shape[axis] for axis in each]) for each in (kept, axes))
    start = writer.scalar(identity.item(), dtype)
    if by_rows:
        pieces = writer.scalar(out.size // outer)
        lines = [f"shared partial: [{type_name(dtype)}; {THREADS}]", "if group >= len(out)", "return", "end"]
        lines += [f"let o = group / {pieces}", f"let first = group % {pieces} * {THREADS * REDUCED} + local_index()"]
    else:
        outputs = writer.scalar(outer)
        lines = [f"let at = group * {THREADS} + local_index()", "if at >= len(out)", "return", "end"]
        lines += [f"let o = at % {outputs}", f"let first = at / {outputs} * {REDUCED}"]
    lines += writer.locate("o", kept)
    lines += [f"let mut tree: [{type_name(dtype)}; {2 * REDUCED - 1}]"]
    lines += [f"for k in range({REDUCED})", f"tree[k] = {start}", "end"]
    located, last = writer.locate("i", axes), f"tree[k] = {cast('{0}', root.dtype, dtype)}"
    lines += writer.loop(REDUCED, THREADS if by_rows else 1, writer.scalar(length), located, last)
    pair, top = combine.format("tree[2 * k]", "tree[2 * k + 1]"), f"tree[{2 * REDUCED - 2}]"
    lines += [f"for k in range({REDUCED - 1})", f"tree[{REDUCED} + k] = {pair}", "end"]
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
    writer.launch("reduction", lines, out.size if by_rows else ceil_div(out.size, THREADS))
