"""Chooses the instructions that make each product, and the form in which they want its operands."""

from __future__ import annotations

import math
from typing import NamedTuple

from loomc.dialects import loom, matrix, tile
from loomc.dialects.chunk import CHUNK
from loomc.dialects.tile import type_of
from loomc.ir import BF16, F16, F32, F64, Op, Value
from loomc.ir.tiles import Tile, fragment
from loomc.passes.lower.lower_tiles import layouts
from loomc.passes.lower.lower_tiles.layouts import Layout
from loomc.passes.lower.lower_tiles.staging import Form
from loomc.support.reachability import reachable
from loomc.support.resources import REGISTER_FILE, MatrixShape, Resources

#: Multiply-adds in each invocation, fragments that are opaque or whose layout is known, and Hopper's two instructions.
SCALAR, FRAGMENTS, EXPOSED, MMA, WGMMA = "scalar", "fragments", "exposed", "mma", "wgmma"
#: The most registers of an invocation that a left operand may keep while a loop runs.
_RESIDENT_WORDS = 64
#: The most registers that an invocation can have, and those of them that `wgmma` must leave to other values.
_MOST_REGISTERS, _SPARE_REGISTERS = 256, 48


class Operand(NamedTuple):
    """Every method can read a matrix by columns, so a transposition costs nothing."""

    source: Value
    transposed: bool
    form: Form


class Method(NamedTuple):
    kind: str
    layout: Layout
    operands: tuple[Operand, ...]
    #: Whether its left operand is to be made in registers, before the loop, and to stay there.
    keeps_left: bool = False

    def left_layout(self, depth: int) -> Layout:
        """That in which `wgmma` and exposed fragments can take their left operand from registers."""
        return Layout((self.layout.axes[0], layouts.spread(depth, layouts.MMA_COLUMNS)))


def choose(op: tile.MatmulOp, kernel: loom.FuncOp, resources: Resources) -> Method:
    """The product's accumulator has no part in the choice."""
    size, element = math.prod(kernel.workgroup_size), type_of(op.args[0]).element
    sources = [(each.op.args[0], True) if each.op and _is_transposition(each.op) else (each, False) for each in op.args]
    per = CHUNK.size // element.size if str(element) in resources.chunks else 0
    subgroup = resources.subgroup_size
    has_subgroups = not op.exact and subgroup and kernel.workgroup_size[0] % subgroup == 0
    is_hopper = has_subgroups and resources.hopper and per and size.bit_count() == 1

    def method(kind: str, layout: Layout, forms: list[Form]) -> Method:
        return Method(kind, layout, tuple([Operand(*pair, form) for pair, form in zip(sources, forms, strict=False)]))

    if is_hopper and (layout := _for_wgmma(op, size)):
        return method(WGMMA, layout, [Form(chunked=True, swizzled=True)] * 2)
    if is_hopper and (layout := _for_mma(op, size)):
        return method(MMA, layout, [Form(for_matrices=True)] * 2)
    if has_subgroups and per and size.bit_count() == 1 and (layout := _for_exposed(op, kernel, resources)):
        (left, is_transposed), digits = sources[0], layout.axes[1].digits
        is_invariant = left.op is not None and left.op.block is not op.block and not is_transposed
        is_small = type_of(left).elements <= 2 * _RESIDENT_WORDS * layout.lanes
        found = method(EXPOSED, layout, [Form(chunked=True, for_matrices=True)] * 2)
        return found._replace(keeps_left=is_invariant and is_small and digits == (layouts.MMA_COLUMNS,))
    if has_subgroups and (layout := _for_fragments(op, size, resources)) and layout.fragment:
        is_whole = bool(per) and not any(each % per for each in layout.fragment.product)
        return method(FRAGMENTS, layout, [Form(is_whole, for_matrices=True)] * 2)
    chunked = [bool(per) and type_of(source).shape[1] % per == 0 for source, _ in sources[:2]]
    # The result has runs along an axis only where one read gives an operand's elements along it.
    runs = per if chunked[0] and sources[0][1] else 1, 1 if sources[1][1] else CHUNK.size // element.size
    return method(SCALAR, layouts.blocked(type_of(op.result), size, runs), [*map(Form, chunked)])


def _is_transposition(op: Op) -> bool:
    return isinstance(op, tile.TransposeOp) and op.axes == (1, 0)


def _divides(product: tuple[int, int, int], op: tile.MatmulOp) -> bool:
    extents = *type_of(op.result).shape, type_of(op.args[0]).shape[1]
    return not any(whole % part for whole, part in zip(extents, product, strict=True))


def _for_wgmma(op: tile.MatmulOp, size: int) -> Layout | None:
    """Four subgroups take 64 rows. Those go down the result if they can, which keeps each row within one subgroup."""
    made, groups = type_of(op.result), size // 128
    if type_of(op.args[0]).element not in (F16, BF16) or made.element is not F32 or not groups:
        return None
    down = math.gcd(groups, made.shape[0] // 64)
    across = groups // down
    registers = min(_MOST_REGISTERS, REGISTER_FILE // size) - _SPARE_REGISTERS
    fits = made.elements // size <= registers and made.shape[1] <= 256 * across
    if not fits or not _divides((64, 64 * across if across > 1 else 16, 16), op):
        return None
    return layouts.for_mma(made, 4 * down, across, made.shape[1] // across)


def _for_mma(op: tile.MatmulOp, size: int) -> Layout | None:
    made = type_of(op.result)
    if type_of(op.args[0]).element is not F64 or not _divides((16, 8, 8), op):
        return None
    rows, columns = _blocks(made, 8)
    return layouts.for_mma(made, *layouts.subgroup_grid(rows, columns, size // 32), 8)


def _blocks(made: Tile, width: int) -> list[int]:
    """The most subgroups down and across. Only powers of two, since a reduction takes those of the lanes."""
    return [math.gcd(whole // part, 1 << 16) for whole, part in zip(made.shape, (16, width), strict=True)]


def _for_exposed(op: tile.MatmulOp, kernel: loom.FuncOp, resources: Resources) -> Layout | None:
    """Where one product feeds another, subgroups go down the results if they can, so that rows stay within them."""
    made, element, subgroups = type_of(op.result), type_of(op.args[0]).element, math.prod(kernel.workgroup_size) // 32
    is_listed = str(MatrixShape(str(element), "f32", matrix.EXPOSED)) in resources.matrices
    if not resources.exposed or not is_listed or made.element is not F32 or not _divides(matrix.EXPOSED, op):
        return None
    rows, columns = _blocks(made, 16)
    if any(_follows_product(each.args[0]) for each in kernel.body.find(tile.MatmulOp)):
        columns = min(columns, max(1, subgroups // rows))
    return layouts.for_mma(made, *layouts.subgroup_grid(rows, columns, subgroups), 16)


def _follows_product(value: Value) -> bool:
    """Whether elementwise code makes it from one."""
    sources = reachable([value], lambda each: each.op.args if isinstance(each.op, tile.MapOp) else ())
    return any(isinstance(each.op, tile.MatmulOp) for each in sources)


def _for_fragments(op: tile.MatmulOp, size: int, resources: Resources) -> Layout | None:
    """With the largest of the device's matrices that fills the product."""
    made = type_of(op.result)
    fitting = [
        product
        for operand, accumulator, product in map(MatrixShape.parse, resources.matrices)
        if (operand, accumulator) == (str(type_of(op.args[0]).element), str(made.element)) and _divides(product, op)
    ]
    if not fitting:
        return None
    held = fragment(made.element, "accumulator", max(fitting, key=math.prod))
    return layouts.fragmented(made, held, size // resources.subgroup_size)


def products_of(value: Value, methods: dict[Op, Method]) -> list[Op]:
    """Its users, if those are all products that want it as an operand in one form."""
    aliases = [value, *(each.result for each in value.users() if _is_transposition(each))]
    users = [each for alias in aliases for each in alias.users() if alias is not value or not _is_transposition(each)]
    if not all(each in methods and each.args[2] not in aliases for each in users):
        return []
    forms = {form for each in users for source, _, form in methods[each].operands if source is value}
    return users if len(forms) == 1 else []


def form_of(value: Value, method: Method) -> Form:
    return next(form for source, _, form in method.operands if source is value)
