"""What Python adds to tiles: keywords, attributes, NumPy's reductions, negative indices, and arrays' axes and rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from loomc.dialects.arith import Ne, Select
from loomc.dialects.tile import type_of
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.tile_builtins import BUILTINS, Caller, Option, reduce
from loomc.frontends.kernels.tiles import Tiles
from loomc.frontends.python.attributes import dtype, named_by
from loomc.frontends.python.catalogue import Marker
from loomc.frontends.python.rows import Rows
from loomc.frontends.typed.terms import ABSTRACT_INT, Const, Ref, Term
from loomc.frontends.typed.tiles import convert, elementwise, is_tile
from loomc.ir import I64, U64, Scalar, Value, scalar_of
from loomc.ir.tiles import Tile

_EXTREMES = ("builtins.min", "builtins.max")


def _extreme(operation: str, c: Caller, tile: Value, axis: Option = None, keepdims: Option = None) -> Term:
    """NumPy's `min` or `max`, which is NaN if any element is."""
    b, found = c.b, reduce(operation, c, tile, axis, keepdims)
    if type_of(tile).element.kind != "f":
        return found

    def either(extreme: Term, nan: Term) -> Term:
        return b.op(Select, b.op(Ne, nan, nan), b.cast(nan, scalar_of(extreme.type)), extreme)

    nans = reduce("add", c, elementwise(b, [tile], lambda x: b.op(Select, b.op(Ne, x, x), x, 0)), axis, keepdims)
    return elementwise(b, [b.value(found), b.value(nans)], either) if is_tile(found) else either(found, nans)


def _accumulated(operation: str, c: Caller, tile: Value, axis: Option = None, keepdims: Option = None) -> Term:
    """NumPy's `sum` or `prod`, which take integers to 64 bits."""
    element = type_of(tile).element
    return reduce(operation, c, convert(c.b, tile, {"i": I64, "u": U64}.get(element.kind, element)), axis, keepdims)


class PythonTiles(Tiles, Rows):
    of_wholes = {
        **Tiles.of_wholes,
        **{f"np.{name}": BUILTINS[f"tile_{name}"] for name in ("all", "any", "transpose")},
        "np.sum": partial(_accumulated, "add"),
        "np.prod": partial(_accumulated, "mul"),
        **{f"np.{name}": partial(_extreme, name[-3:]) for name in ("min", "amin", "max", "amax")},
        "np.dot": BUILTINS["tile_matmul"],
        # On a NumPy array, these would go over the first axis alone.
        **dict.fromkeys(f"builtins.{name}" for name in ("sum", "min", "max", "all", "any")),
        **dict.fromkeys(("math.prod", "math.sumprod", "math.dist", "np.cross", "np.finfo", "np.iinfo")),
    }

    def combines_parts(self, node: nodes.Call, is_direct: bool) -> bool:
        """NumPy would stack a tuple of tiles, and combine all their elements."""
        is_whole = is_direct or node.name.startswith("np.")
        return super().combines_parts(node, is_whole) and not (node.name in _EXTREMES and node.args[1:])

    def is_grouping(self, node: nodes.Call) -> bool:
        return node.name in (Marker.TUPLE, Marker.NONE) or node.name.startswith(Marker.KEYWORD)

    def keyword_of(self, node: nodes.Expression) -> tuple[str | None, nodes.Expression | None]:
        if isinstance(node, nodes.Call) and node.name.startswith(Marker.KEYWORD):
            return node.name.removeprefix(Marker.KEYWORD), self.keyword_of(node.args[0])[1]
        return None, None if isinstance(node, nodes.Call) and node.name == Marker.NONE else node

    def _scalar(self, node: nodes.Expression) -> Scalar:
        """A variable may hold a dtype."""
        found = (
            named_by(self.names[node.text].meaning)
            if isinstance(node, nodes.Name) and node.text in self.names
            else None
        )
        return found if isinstance(found, Scalar) else super()._scalar(node)

    def _part(self, tile: Value, node: nodes.Index | nodes.Member) -> Term:
        held, name = type_of(tile), node.text if isinstance(node, nodes.Member) else None
        if name in ("size", "ndim"):
            return Const(ABSTRACT_INT, held.elements if name == "size" else held.rank)
        return dtype(held.element) if name == "dtype" else super()._part(tile, node)

    def whole_array(self, array: Term | Ref) -> tuple[Term | Ref, list[Term]]:
        whole = self.array_of(array)
        return (whole, self.b.parts(self.b.load(array))) if whole else (array, [])

    def array_extents(self, array: Ref) -> Sequence[Term]:
        return self.extents(array) or super().array_extents(array)

    def shape(self, array: Term | Ref) -> list[Term]:
        if isinstance(array.type, Tile):
            return [Const(ABSTRACT_INT, extent) for extent in array.type.shape]
        return super().shape(array)

    def tile_index(self, index: Term, extent: int) -> Term:
        length = Const(ABSTRACT_INT, extent)
        if isinstance(index, Const):
            return Const(ABSTRACT_INT, index.value + extent * (index.value < 0))
        position = self._position(self.b.value(self.b.full_width(index)), length)
        self._is_below(position, length, "the index of a tile is out of range")
        return position
