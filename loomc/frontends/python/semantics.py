"""What Python kernels add to those of .flow: its arithmetic, tuples, and arrays of several dimensions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp

from loomc.diagnostics import CompileError, Span, plural, suggest
from loomc.dialects import arith, loom, types
from loomc.dialects.types import BOOL, F64, I32, U32, Array, Field, Struct, Type
from loomc.frontends.kernels import intrinsics, nodes
from loomc.frontends.kernels.functions import Kernels
from loomc.frontends.python import arithmetic
from loomc.frontends.python.arithmetic import Promoting
from loomc.frontends.python.catalogue import BOOLEAN, FLOAT_TYPE, SHAPE, TUPLE, UNPACK, indices_of
from loomc.frontends.python.functions import operators
from loomc.frontends.python.functions.lowering import Lowering
from loomc.frontends.request import Request
from loomc.frontends.typed.builtins import BUILTINS, lattice
from loomc.frontends.typed.program import Program
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, Const, Ref, Term

_TUPLE = "tuple"


def extent_name(array: str, axis: int) -> str:
    """The scalar parameter in which a launch passes the length of an axis."""
    return f"{array}.shape[{axis}]"


def lower(
    kernel: nodes.Function, definitions: dict[str, nodes.Definition], dimensions: Mapping[str, int], request: Request
) -> ModuleOp:
    """`dimensions` has the arrays of more than one. Their extents are among the kernel's parameters."""
    program = Program(request.report)
    _PythonKernels(definitions, program, dimensions).kernel(kernel)
    return program.module


class _Lowering(Lowering):
    module: _PythonKernels

    def operate(self, operator: str, left: Term, right: Term, span: Span, sides: Sequence[Span] = ()) -> Term:
        b = self.b
        b.span = span
        if operator == "@":
            if not left.type.is_aggregate and not right.type.is_aggregate:
                return intrinsics.call_shared(b, "dot", [left, right], "@")
            return b.binary("*", left, right, sides)
        if operator == "*" and left.type.count and right.type.count and "-" in (left.type.kind, right.type.kind):
            raise b.error(f"cannot multiply {left.type} by {right.type}", "for a matrix product, write @")
        if operator not in ("&", "|", "^", "==", "!="):
            left, right = (b.cast(each, I32) if each.type.kind == "b" else each for each in (left, right))
        if operator == "**":
            return operators.power(self, left, right, span)
        left, right = arithmetic.promote(b, operator, left, right, span)
        if operator in ("//", "%"):
            return operators.floor_divide(self, left, right, operator == "%", sides)
        return super().operate(operator, left, right, span, sides)

    def compares_by_value(self, signed: Term) -> bool:
        if isinstance(signed, Const) and signed.type.abstract:
            return not signed.type.count and signed.value < 0
        return signed not in self.b.weak or self.b.stays_signed(signed)

    def alternative(self, term: Term, earlier: Sequence[Term], span: Span) -> Term:
        b, both = self.b, [*earlier, term]
        if {each.type.kind for each in both if not each.type.abstract} in ({"i"}, {"u"}) and any(
            each.type is ABSTRACT_FLOAT for each in both
        ):
            b.hints.setdefault(span, ABSTRACT_FLOAT)
        return b.as_float(term, span) if b.hints.get(span, I32).kind == "f" else term

    def decides_counter(self, bound: Term) -> bool:
        return bound.type is not U32 and super().decides_counter(bound)

    def assignable(self, value: Term, target: Type) -> Term:
        return value

    def call(self, node: nodes.Call, first: Sequence[Term] = ()) -> Term | None:
        b, name = self.b, node.name
        if name == SHAPE:
            array = self.expression(node.args[0])
            b.span = node.span
            return self._tuple(self._extents(array) or self._local_shape(array))
        if name not in (TUPLE, UNPACK, BOOLEAN):
            result = super().call(node, first)
            counts = name in intrinsics.INPUTS or name == "workgroup_size" or intrinsics.SHARED.get(name) in lattice.OPS
            return arithmetic.signed(b, result) if result and counts else result
        args = [self.unshared(each) if name == TUPLE else self.term(each) for each in node.args]
        b.span = node.span
        if name == TUPLE:
            return self._tuple(args)
        if name == BOOLEAN:
            if args[0].type is not BOOL:
                raise b.error(f"outside a condition, 'and' and 'or' take bools, not {args[0].type}")
            return args[0]
        whole, index, count = args
        assert isinstance(index, Const) and isinstance(count, Const)
        if whole.type.count != count.value:
            raise b.error(f"cannot unpack {_shown(whole.type)} into {plural(count.value, 'name')}")
        return b.part(whole, index.value)

    def builtin(self, node: nodes.Call, name: str, args: list[Term]) -> Term | None:
        if name in ("min", "max") and sorted(each.type.kind for each in args) == ["i", "u"]:
            signed, unsigned = sorted(args, key=lambda each: each.type.kind)
            if self.compares_by_value(signed) and signed.type.count == unsigned.type.count:
                return arithmetic.extreme_of_mixed(self.b, name, signed, unsigned)
        entry = BUILTINS[name]
        numbers = [index for index, param in enumerate(entry.params[: len(args)]) if param in "TVSE"]
        if "f" in entry.kinds and ("i" not in entry.kinds or any(args[index].type.kind == "f" for index in numbers)):
            args = [self.b.as_float(arg, node.span) if index in numbers else arg for index, arg in enumerate(args)]
        return super().builtin(node, name, args)

    def unknown_function(self, node: nodes.Call, as_stage: bool) -> CompileError:
        return CompileError(f"{node.name} can only be looped over", node.span)

    def _tuple(self, elements: Sequence[Term]) -> Term:
        fields = [Field(str(index), each.type) for index, each in enumerate(elements)]
        if not all(field.type.constructible for field in fields):
            raise self.b.error("a tuple cannot hold an array parameter")
        if not all(isinstance(each, Const) for each in elements):
            elements = [self.b.concretize(each) for each in elements]
            fields = [Field(str(index), each.type) for index, each in enumerate(elements)]
        return self.b.compose(types.struct(_TUPLE, fields), elements)

    def _extents(self, array: Term | Ref) -> list[Term]:
        """The shape of an array parameter that has several dimensions. For anything else, nothing."""
        if (name := _parameter_name(array)) is None:
            return []
        scalars = Ref(loom.kernels(self.b.program.module)[0].args[-1])
        return [
            self.b.load(self.b.member(scalars, extent_name(name, axis)))
            for axis in range(self.module.dimensions.get(name, 0))
        ]

    def _local_shape(self, array: Term | Ref) -> list[Term]:
        extents, held = [self.length(array)], array.type.part(0)
        while isinstance(held, Array):
            extents.append(Const(ABSTRACT_INT, held.count))
            held = held.element
        return extents

    def length(self, array: Term | Ref) -> Term:
        if str(array.type) == _TUPLE:
            return Const(ABSTRACT_INT, array.type.count)
        extents = self._extents(array)
        return extents[0] if extents else arithmetic.signed(self.b, super().length(array))

    def expression(self, node: nodes.Expression) -> Term | Ref:
        if isinstance(node, nodes.Name) and node.text not in self.names:
            raise CompileError(
                f"'{node.text}' is used before it is assigned", node.span, suggest(node.text, self.names)
            )
        if not isinstance(node, nodes.Index):
            return super().expression(node)
        found, indices = self.expression(node.base), [self.term(each) for each in indices_of(node.position)]
        self.b.span = node.span
        for index in indices:
            if index.type.kind not in "iu" or index.type.count:
                note = "take one of its lanes, such as .x" if index.type.count else "convert it with int(...)"
                raise self.b.error(
                    f"an index must be an integer, not {index.type}", None if index.type.is_aggregate else note
                )
        if extents := self._extents(found):
            if len(indices) < len(extents):
                raise self.b.error(f"this array needs {len(extents)} indices at once, as in a[i, j]")
            indices[: len(extents)] = [self._flat_index(indices[: len(extents)], extents)]
        elif len(indices) > 1 and _parameter_name(found) and isinstance(found.type.part(0), types.Scalar):
            note = f"annotate it as loomc.Array[loomc.{found.type.part(0)}, {len(indices)}]"
            raise self.b.error(f"this array has one dimension, not {len(indices)}", note)
        for index in indices:
            found = self.element(found, index)
        return found

    def element(self, base: Term | Ref, index: Term) -> Term | Ref:
        b = self.b
        if isinstance(index, Const) and index.type.kind == "i" and not index.type.count and index.value < 0:
            index = b.binary("+", self.length(base), index)
        if isinstance(base.type, Struct) and base.type.title == _TUPLE:
            if isinstance(index, Const) and not 0 <= index.value < base.type.count:
                raise b.error(f"this index is out of bounds for {_shown(base.type)}")
            if isinstance(index, Const):
                return b.member(base, str(index.value))
            base = b.infer("array", b.parts(b.load(base)))
        return b.index(base, index)

    def _flat_index(self, indices: Sequence[Term], extents: Sequence[Term]) -> Term:
        """The position in C order, or one that is out of bounds if any index is."""
        b = self.b
        flat: Term = Const(U32, 0)
        inside: Term = Const(BOOL, True)
        for index, extent in zip(indices, extents, strict=True):
            if isinstance(index, Const) and index.value < 0:
                index = b.binary("+", extent, index)
            wide = types.U64 if index.type.size == 8 and not index.type.abstract else U32
            inside = b.op(arith.And, b.op(arith.Lt, b.cast(index, wide), b.cast(extent, wide)), inside)
            flat = b.op(arith.Add, b.op(arith.Mul, flat, b.cast(extent, U32)), b.cast(index, U32))
        return b.op(arith.Select, inside, flat, U32.highest)

    def iterable(self, source: nodes.Expression) -> Term | Ref:
        found = super().iterable(source)
        if self._extents(found):
            raise CompileError(
                "cannot loop over an array of several dimensions", source.span, "loop over range(len(...))"
            )
        return self.b.infer("array", self.b.parts(self.b.load(found))) if str(found.type) == _TUPLE else found


def _parameter_name(array: Term | Ref) -> str | None:
    """The kernel's parameter that an array is, if it is one."""
    variable = array.pointer.op if isinstance(array, Ref) else None
    return variable.data["name"] if isinstance(variable, loom.GlobalOp) and "binding" in variable.data else None


def _shown(shape: Type) -> str:
    return f"a tuple of {shape.count}" if str(shape) == _TUPLE else str(shape)


class _PythonKernels(Kernels):
    lowering = _Lowering
    builder = Promoting

    def __init__(
        self, definitions: dict[str, nodes.Definition], program: Program, dimensions: Mapping[str, int]
    ) -> None:
        super().__init__(definitions, program)
        self.dimensions = dimensions

    def kernel(self, node: nodes.Function) -> None:
        """Beside f64 data, a plain float that was rounded to f32 would lose digits in silence."""
        if self._have_f64(node.params):
            self.program.real = F64
        super().kernel(node)

    def _have_f64(self, params: Sequence[nodes.Param]) -> bool:
        pending, seen = list(params), set[str]()
        while pending:
            names = {each.text for each in nodes.walk(pending.pop()) if isinstance(each, nodes.NamedType)} - seen
            seen |= names
            for name in names:
                if isinstance(struct := self.definitions.get(name), nodes.Struct):
                    pending += struct.params
        return any(intrinsics.TYPES[name].scalar is F64 for name in seen & intrinsics.TYPES.keys())

    def type_name(self, name: str) -> str:
        return str(self.program.real) if name == FLOAT_TYPE else name
