"""Tiles in a kernel's expressions.

An operator or a builtin that meets a tile is lowered once more, inside a `tile.map`, with each tile's element in its
place. So it means for every element just what it means for a number in that language.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, cast

from loomc.dialects import loom
from loomc.dialects.tile import levels_of
from loomc.frontends.kernels import intrinsics, nodes, tile_builtins
from loomc.frontends.kernels.expressions import Binding
from loomc.frontends.kernels.statements import Statements
from loomc.frontends.typed import tiles
from loomc.frontends.typed.pragmas import Bound
from loomc.frontends.typed.terms import ABSTRACT_INT, Const, Ref, Term
from loomc.frontends.typed.tiles import is_tile
from loomc.ir import BOOL, Array, Block, Scalar, Value, component_types, pointer
from loomc.ir.tiles import Tile
from loomc.support.diagnostics import CompileError, Span
from loomc.support.reachability import reachable

_signature = cache(inspect.signature)
#: They take a place, or pass a whole value on. A name in parentheses is syntax.
_UNMAPPED = re.compile(r"atomic_\w+|workgroup_uniform_load|len|clone|array_new|range|\(.*")
#: Operands that have been lowered, by the names that stand for them in a copy of their expression.
_Operands = dict[str, Term | Ref]


class Tiles(Statements):
    #: The functions that combine the parts of their first argument, and the builtin that does so for a tile, if any.
    of_wholes: dict[str, tile_builtins.Builtin | None] = {
        **{name: tile_builtins.BUILTINS[f"tile_{name}"] for name in ("all", "any", "transpose")},
        **dict.fromkeys(("dot", "length", "distance", "normalize")),
    }

    def function(self, node: nodes.Function, args: Sequence[Term | Ref]) -> None:
        if node.workgroup is not None:
            self.b.program.has_tiles = self._reaches_tiles(node)
        super().function(node, args)

    def _reaches_tiles(self, kernel: nodes.Function) -> bool:
        definitions = self.module.definitions

        def called(root: object) -> list[str]:
            return [each.name for each in nodes.find(root, nodes.Call)]

        names = reachable(called(kernel.body), lambda name: called(definitions.get(name, [])))
        return any(name in tile_builtins.NAMES and name not in definitions for name in names)

    # What a language may do in its own way

    def array_extents(self, array: Ref) -> Sequence[Term]:
        extents, held = [Statements.length(self, array)], array.type.part(0)
        while isinstance(held, Array):
            extents.append(Const(ABSTRACT_INT, held.count))
            held = held.element
        return extents

    def whole_array(self, array: Term | Ref) -> tuple[Term | Ref, list[Term]]:
        """The array that something is a row of, and the row's indices. Anything else is its own."""
        return array, []

    def tile_index(self, index: Term, extent: int) -> Term:
        return index

    def is_grouping(self, node: nodes.Call) -> bool:
        """Whether a call is only syntax around its arguments, as a tuple or a keyword is."""
        return False

    def keyword_of(self, node: nodes.Expression) -> tuple[str | None, nodes.Expression | None]:
        """The keyword of an argument, if it has one, and its value, unless that stands for none."""
        return None, node

    def as_stored(self, term: Term, element: Ref) -> Value:
        """What an assignment would put in an element of an array. It is built, and its store taken out again."""
        b, array = self.b, loom.pointer_type(element.pointer)
        # A fill is converted in the same way for an array that cannot be written.
        stand_in = Block([pointer(array.space, array.pointee)]).params[0]
        b.store(Ref(stand_in), self.assignable(term, element, cast(Span, b.span)))
        (store,) = stand_in.users()
        value = store.args[1]
        store.remove()
        return value

    # Expressions

    def _may_be_tile(self, root: object) -> bool:
        def is_suspect(node: object) -> bool:
            if isinstance(node, nodes.Name) and node.text in self.names:
                return any(isinstance(each, Tile) for each in component_types(self.names[node.text].meaning.type))
            return isinstance(node, nodes.Call) and (
                node.name in tile_builtins.NAMES or node.name in self.module.definitions
            )

        return self.b.program.has_tiles and any(map(is_suspect, nodes.walk(root)))

    def _bind_operand(self, found: Term | Ref, span: Span, operands: _Operands) -> nodes.Name:
        name = f".operand{len(self.names)}"
        operands[name] = found = self.b.load(found) if is_tile(found) else found
        self.names[name] = Binding(found, span)
        return nodes.Name(span, name)

    def _lowered(self, node: nodes.Expression, operands: _Operands) -> nodes.Expression:
        if isinstance(node, nodes.Call) and self.is_grouping(node):
            return node._replace(args=[self._lowered(each, operands) for each in node.args])
        return self._bind_operand(self.argument(node), node.span, operands)

    def _mapped(self, operands: _Operands, span: Span, build: Callable[[], Term | Ref | None]) -> Term:
        """Build an expression with the name of each tile bound to one of its elements."""
        found = {name: cast(Value, each) for name, each in operands.items() if is_tile(each)}

        def element(*values: Value) -> Term | None:
            self.names.update({name: Binding(each, span) for name, each in zip(found, values, strict=True)})
            result = build()
            return self.b.load(result) if result else None

        self.b.span = span
        return tiles.elementwise(self.b, [*found.values()], element)

    def expression(self, node: nodes.Expression) -> Term | Ref:
        if not isinstance(node, (nodes.Unary, nodes.Index, nodes.Member)) or not self._may_be_tile(node):
            return super().expression(node)
        b, operands = self.b, _Operands()
        if isinstance(node, nodes.Unary):
            node = node._replace(operand=self._lowered(node.operand, operands))
            if any(isinstance(x.type, Tile) and x.type.element is BOOL for x in operands.values()):
                node = node._replace(operator=node.operator.replace("~", "!"))
        else:
            base = self.expression(node.base)
            if is_tile(base):
                return self._part(b.value(b.load(base)), node)
            node = node._replace(base=self._bind_operand(base, node.base.span, operands))
            if isinstance(node, nodes.Index):
                node = node._replace(position=self._lowered(node.position, operands))
        plain = partial(super().expression, node)
        return self._mapped(operands, node.span, plain) if any(map(is_tile, operands.values())) else plain()

    def _part(self, tile: Value, node: nodes.Index | nodes.Member) -> Term:
        index = self.term(node.position) if isinstance(node, nodes.Index) else None
        self.b.span = node.span
        if index:
            return tile_builtins.tile_extract(self, tile, index)
        if isinstance(node, nodes.Member) and node.text != "T":
            raise self.b.error(f"{tile.type} has no member '{node.text}'")
        return tiles.transpose(self.b, tile)

    def operate(self, operator: str, left: Term, right: Term, span: Span, sides: Sequence[Span] = ()) -> Term:
        if not isinstance(left.type, Tile) and not isinstance(right.type, Tile):
            return super().operate(operator, left, right, span, sides)
        b, plain, given = self.b, super().operate, (left, right)
        b.span, found = span, [self.b.value(each) for each in given if is_tile(each)]
        if operator == "@":
            if len(found) < 2:
                raise b.error(f"cannot multiply {left.type} by {right.type}", "a matrix product needs two tiles")
            return tiles.matmul(b, *found)

        def element(*values: Value) -> Term:
            return plain(operator, values[0] if is_tile(left) else left, values[-1] if is_tile(right) else right, span)

        return tiles.elementwise(b, found, element)

    def length(self, array: Term | Ref) -> Term:
        return Const(ABSTRACT_INT, array.type.shape[0]) if isinstance(array.type, Tile) else super().length(array)

    def statement(self, node: nodes.Statement | Bound) -> None:
        if isinstance(node, nodes.Assign) and node.target is not node.root and self.b.program.has_tiles:
            named = [each for each in nodes.find(node.target, nodes.Name) if each is node.root]
            named += [
                each.position for each in nodes.find(node.target, nodes.Index) if isinstance(each.position, nodes.Name)
            ]
            if any(each.text in self.names and is_tile(self.names[each.text].meaning) for each in named):
                advice = "tile_store writes a tile to an array, and a selection makes a tile with some elements changed"
                raise CompileError("cannot assign to an element of a tile, or through one", node.target.span, advice)
        super().statement(node)

    # Calls

    def call(self, node: nodes.Call, first: Sequence[Term] = ()) -> Term | None:
        name = node.name
        if name in self.module.definitions or not (self.b.program.has_tiles or name in tile_builtins.NAMES):
            return super().call(node, first)
        if not self.b.program.has_tiles:
            raise CompileError(f"only a kernel function, and what it calls, can use {name}", node.callee.span)
        operands: _Operands = {}
        whole = node._replace(args=[*(self._bind_operand(each, node.span, operands) for each in first), *node.args])
        if name == tile_builtins.MAP:
            return self._tile_map(whole)
        if name in tile_builtins.BUILTINS:
            return self._builtin(tile_builtins.BUILTINS[name], whole)
        if _UNMAPPED.fullmatch(name) or not self._may_be_tile(whole.args):
            return super().call(node, first)
        count = 1 if name == "bitcast" else len(whole.args)
        whole = whole._replace(args=[*(self._lowered(x, operands) for x in whole.args[:count]), *whole.args[count:]])
        if not any(map(is_tile, operands.values())):
            return super().call(whole)
        is_direct = any(
            isinstance(x, nodes.Name) and x.text in operands and is_tile(operands[x.text]) for x in whole.args
        )
        if self.combines_parts(whole, is_direct):
            if (instead := self.of_wholes[name]) is None:
                raise CompileError(f"{node.callee.span.text} cannot take a tile", node.span)
            return self._builtin(instead, whole)
        return self._mapped(operands, node.span, partial(super().call, whole))

    def combines_parts(self, node: nodes.Call, is_direct: bool) -> bool:
        """`is_direct` says that an argument is a tile, and not only a tuple with one."""
        return is_direct and node.name in self.of_wholes

    def _builtin(self, build: tile_builtins.Builtin, node: nodes.Call) -> Term | None:
        name, given = node.name, [self.keyword_of(each) for each in node.args]
        positional, named = [x for key, x in given if key is None], {key: x for key, x in given if key is not None}
        try:
            bound = _signature(build).bind(self, *positional, **named).arguments
        except TypeError as error:
            raise CompileError(f"cannot call {name}: {error}", node.span) from None
        values: dict[str, Any] = {}
        for _, argument in given:
            for key in (key for key, each in bound.items() if each is argument and argument):
                values[key] = self._read(name, key, cast(nodes.Expression, argument))
        for key, parameter in [*_signature(build).parameters.items()][1:]:
            if key not in values and parameter.default is not None:
                raise CompileError(f"{name} needs its '{key}'", node.span)
        self.b.span = node.span
        return build(self, **values)

    def _read(self, builtin: str, parameter: str, node: nodes.Expression) -> Term | Ref | Scalar:
        if parameter == "dtype":
            return self._scalar(node)
        found = self.expression(node) if parameter == "array" else self.term(node)
        if parameter not in tile_builtins.TILE_PARAMETERS:
            return found
        if not is_tile(found):
            raise CompileError(f"{builtin} needs a tile here, not {found.type}", node.span)
        return self.b.value(self.b.load(found))

    def _scalar(self, node: nodes.Expression) -> Scalar:
        """A type's name, or the `dtype` of a tile or an array."""
        found = None
        if isinstance(node, nodes.Name):
            found = intrinsics.TYPES.get(self.module.type_name(node.text))
        elif isinstance(node, nodes.Member) and node.text == "dtype":
            held = self.whole_array(self.expression(node.base))[0].type
            found = held.element if isinstance(held, Tile) else levels_of(held)[1]
        if found is None or not tiles.is_scalar(found) or found.abstract:
            raise CompileError("this must be a scalar type, such as f32, or a tile's or an array's dtype", node.span)
        return found

    def _tile_map(self, node: nodes.Call) -> Term:
        """The function gets an element of each tile among its arguments, and the others as they are."""
        function, operands = node.args[0] if node.args else None, _Operands()
        if not isinstance(function, (nodes.Name, nodes.Lambda)) or any(
            self.keyword_of(x) != (None, x) for x in node.args
        ):
            raise CompileError("tile_map takes a function, and then its arguments, without keywords", node.span)
        args: list[nodes.Expression] = [self._bind_operand(self.argument(x), x.span, operands) for x in node.args[1:]]
        if not any(map(is_tile, operands.values())):
            raise CompileError("tile_map needs a tile among the function's arguments", node.span)
        if isinstance(function, nodes.Name):
            return self._mapped(operands, node.span, partial(self.call, nodes.Call(node.span, function, args)))
        self.expect(node, len(node.args), 1 + len(function.params))
        return self._mapped(operands, node.span, partial(self._apply, function, [*operands]))

    def _apply(self, function: nodes.Lambda, args: Sequence[str]) -> Term:
        outer, own = self.names, {}
        for param, name in zip(function.params, args, strict=True):
            found = outer[name].meaning
            own[param.name] = self.b.coerce(self.b.load(found), self.type(param.type)) if param.type else found
        self.names = outer | {name: Binding(each, function.span) for name, each in own.items()}
        try:
            return self.term(function.body)
        finally:
            self.names = outer
