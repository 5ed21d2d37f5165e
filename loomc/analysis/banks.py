"""What a subgroup's accesses to a workgroup array cost, under each way of laying the array out."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from loomc.analysis.affine import AffineAnalysis, AffineExpr
from loomc.analysis.evaluation import FOLDABLE, fold_all
from loomc.analysis.ranges import RangeAnalysis
from loomc.dialects import loom
from loomc.ir import Op, Value, constants
from loomc.support.targets import Target

_MOST_PATTERNS, _DEPTH = 12, 24
_VECTOR_BYTES = 16

#: Gives a quotient and a remainder, of numbers or of something that stands for them.
Divide = Callable[[Any, int], tuple[Any, Any]]


class Layout(NamedTuple):
    """With rows of `row` elements: "padded" puts `size` unused ones after each; "swizzled" shuffles the `runs` runs of
    `size` in each line of banks by the row's number; and "interleaved" merges each `size` rows, element by element.
    """

    kind: str
    row: int
    size: int
    runs: int = 0

    def place(self, index: Any, divide: Divide = divmod) -> Any:
        row, column = divide(index, self.row)
        if self.kind == "padded":
            return index + row * self.size
        if self.kind == "swizzled":
            return index ^ divide(row, self.runs)[1] * self.size
        block, within = divide(row, self.size)
        return block * (self.row * self.size) + column * self.size + within

    def length(self, count: int) -> int:
        return count + (count - 1) // self.row * self.size if self.kind == "padded" else count


PLAIN = Layout("padded", 1, 0)


class Lanes:
    """Values in each invocation of the first subgroup, in the first iteration of every loop. What is not known is 0."""

    def __init__(self, kernel: loom.FuncOp, target: Target) -> None:
        width, height, depth = kernel.workgroup_size
        self.count = min(target.subgroup_size, width * height * depth)
        ids = [(lane % width, lane // width % height, lane // width // height) for lane in range(self.count)]
        self._builtins: dict[str, list[Any]] = {"local_invocation_id": ids, "global_invocation_id": ids}
        self._builtins["local_invocation_index"] = self._builtins["subgroup_invocation_id"] = list(range(self.count))
        self._known: dict[Value, list[Any]] = {}
        self.banks, self.affine, self.ranges = target.banks, AffineAnalysis(), RangeAnalysis(kernel)
        self.ranges.walk(lambda op: None)

    def of(self, value: Value, depth: int = _DEPTH) -> list[Any]:
        if value not in self._known:
            op, found = value.op, None
            loop = value.owner.parent_op() if op is None else None
            if value.constant is not None:
                found = [value.constant] * self.count
            elif isinstance(op, loom.BuiltinOp):
                found = self._builtins.get(op.builtin)
            elif depth and isinstance(loop, loom.LoopOp) and value.owner is loop.body:
                found = self.of(loop.args[value.index], depth - 1)
            elif depth and isinstance(op, FOLDABLE):
                found = fold_all(op, [self.of(each, depth - 1) for each in op.args])
            self._known[value] = [constants.zero(value.type)] * self.count if not found or None in found else found
        return self._known[value]


class _Pattern(NamedTuple):
    """Accesses at constant distances from each other."""

    #: The first one's index in each lane, and then in lane 0 with each term some steps further on.
    lanes: list[int]
    others: list[int]
    #: From the first to the next few.
    distances: list[int]
    #: A guess at how often they run.
    weight: int


class Traffic:
    """The accesses to one array, each with its index into the flattened array."""

    def __init__(self, indices: Sequence[tuple[Op, AffineExpr]], counts: list[int], stride: int, lanes: Lanes) -> None:
        self._counts, self._stride, self._banks = counts, stride, lanes.banks
        affine, ranges = lanes.affine, lanes.ranges
        self._widths = [width for width in (4, 2) if width * stride <= _VECTOR_BYTES]
        families: defaultdict[object, list[tuple[AffineExpr, int]]] = defaultdict(list)
        for op, total in indices:
            families[type(op), total.terms].append((total, 8 ** len(loom.loops_around(op))))
        self._patterns = []
        for members in sorted(families.values(), key=lambda each: -sum(weight for _, weight in each))[:_MOST_PATTERNS]:
            factors, (first, *rest) = members[0][0].factors, sorted({total.constant for total, _ in members})
            columns = [[factor * each for each in lanes.of(value)] for value, factor in factors.items()]
            own = [sum(row) for row in zip([first] * lanes.count, *columns, strict=True)]
            others = [
                own[0] + (abs(factor) << bit)
                for value, factor in factors.items()
                for bit in range(affine.zeros(AffineExpr({value: 1}, 0)), min(ranges.of(value)[1].bit_length(), 12))
            ]
            distances = [each - first for each in rest[:3]]
            self._patterns.append(_Pattern(own, others, distances, sum(weight for _, weight in members)))

    def cycles(self, layout: Layout | None) -> float:
        """For each access on average: one to issue it, and as many as the busiest bank has words to serve.

        With no layout, as if no two words shared a bank.
        """
        total = 0.0
        for pattern in self._patterns:
            width = self._width(pattern, layout or PLAIN)
            starts = {(layout or PLAIN).place(index) * self._stride // 4 for index in pattern.lanes}
            words = [start + word for start in starts for word in range(-(-width * self._stride // 4))]
            busiest = max(Counter(word % self._banks for word in words).values())
            total += pattern.weight * (1 + (busiest if layout else -(-len(words) // self._banks))) / width
        return total / sum(pattern.weight for pattern in self._patterns)

    def _width(self, pattern: _Pattern, layout: Layout) -> int:
        """How many accesses a driver can join into one, because they lie side by side and aligned."""
        for width in self._widths:
            if len(pattern.distances) >= width - 1 and all(
                (start := layout.place(index)) % width == 0
                and all(layout.place(index + pattern.distances[k - 1]) == start + k for k in range(1, width))
                for index in (*pattern.lanes[:2], *pattern.others)
            ):
                return width
        return 1

    def layouts(self, room: int) -> Iterator[Layout]:
        """Those that might do better within this many more bytes, the simplest first."""
        count, line = math.prod(self._counts), max(1, self._banks * 4 // self._stride)
        if self.cycles(PLAIN) > self.cycles(None):
            powers = [1 << bits for bits in reversed(range(count.bit_length())) if line <= 1 << bits < count]
            inner = [math.prod(self._counts[axis:]) for axis in range(1, len(self._counts))]
            sizes = [size for size in (1, 2, 4, 8) if 4 <= size * self._stride <= _VECTOR_BYTES] or [1]
            for layout in (Layout("padded", row, size) for size in sizes for row in dict.fromkeys(inner + powers)):
                if (layout.length(count) - count) * self._stride + _VECTOR_BYTES <= room:
                    yield layout
            if line.bit_count() == 1 and count % line == 0:
                smaller = [size for size in sizes if size < line]
                yield from (Layout("swizzled", row, size, line // size) for size in smaller for row in powers)
        for row in dict.fromkeys(pattern.distances[0] for pattern in self._patterns if pattern.distances):
            if row > 1 and row.bit_count() == 1:
                yield from (Layout("interleaved", row, width) for width in self._widths if count % (row * width) == 0)
