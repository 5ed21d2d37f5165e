"""What Python kernels add to those of .flow: its arithmetic, tuples, and arrays of several dimensions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp

from loomc.diagnostics import CompileError, Span, plural, suggest
from loomc.dialects import loom, types
from loomc.dialects.types import BOOL, F64, I32, U32, Field, Type
from loomc.frontends.kernels import intrinsics, nodes
from loomc.frontends.kernels.functions import Kernels
from loomc.frontends.python import arithmetic
from loomc.frontends.python.arithmetic import Promoting
from loomc.frontends.python.catalogue import BOOLEAN, FLOAT_TYPE, SHAPE, TUPLE, UNPACK
from loomc.frontends.python.functions import operators
from loomc.frontends.python.functions.lowering import Lowering
from loomc.frontends.python.indexing import TUPLE_TITLE, Indexing, shown
from loomc.frontends.request import Request
from loomc.frontends.typed.builtins import BUILTINS, lattice
from loomc.frontends.typed.program import Program
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, Const, Ref, Term


def lower(
    kernel: nodes.Function, definitions: dict[str, nodes.Definition], dimensions: Mapping[str, int], request: Request
) -> ModuleOp:
    """`dimensions` has the arrays of more than one. Their extents are among the kernel's parameters."""
    program = Program(request.report)
    _PythonKernels(definitions, program, dimensions).kernel(kernel)
    return program.module


class _Lowering(Indexing, Lowering):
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
            return self.tuple_of(self.shape(array))
        if name not in (TUPLE, UNPACK, BOOLEAN):
            result = super().call(node, first)
            counts = name in intrinsics.INPUTS or name == "workgroup_size" or intrinsics.SHARED.get(name) in lattice.OPS
            return arithmetic.signed(b, result) if result and counts else result
        args = [self.unshared(each) if name == TUPLE else self.term(each) for each in node.args]
        b.span = node.span
        if name == TUPLE:
            return self.tuple_of(args)
        if name == BOOLEAN:
            if args[0].type is not BOOL:
                raise b.error(f"outside a condition, 'and' and 'or' take bools, not {args[0].type}")
            return args[0]
        whole, index, count = args
        assert isinstance(index, Const) and isinstance(count, Const)
        if whole.type.count != count.value:
            raise b.error(f"cannot unpack {shown(whole.type)} into {plural(count.value, 'name')}")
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

    def tuple_of(self, elements: Sequence[Term]) -> Term:
        fields = [Field(str(index), each.type) for index, each in enumerate(elements)]
        if not all(field.type.constructible for field in fields):
            raise self.b.error("a tuple cannot hold an array parameter")
        if not all(isinstance(each, Const) for each in elements):
            elements = [self.b.concretize(each) for each in elements]
            fields = [Field(str(index), each.type) for index, each in enumerate(elements)]
        return self.b.compose(types.struct(TUPLE_TITLE, fields), elements)

    def expression(self, node: nodes.Expression) -> Term | Ref:
        if isinstance(node, nodes.Name) and node.text not in self.names:
            raise CompileError(
                f"'{node.text}' is used before it is assigned", node.span, suggest(node.text, self.names)
            )
        return super().expression(node)

    def iterable(self, source: nodes.Expression) -> Term | Ref:
        found = super().iterable(source)
        if self.extents(found):
            raise CompileError(
                "cannot loop over an array of several dimensions", source.span, "loop over range(len(...))"
            )
        return self.b.infer("array", self.b.parts(self.b.load(found))) if str(found.type) == TUPLE_TITLE else found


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
        loom.kernels(self.program.module)[0].data["signed_ids"] = True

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
