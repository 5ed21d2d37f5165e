"""What Python kernels add to those of .flow: its arithmetic, tuples, and arrays of several dimensions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from loomc.dialects import heap, loom
from loomc.frontends.kernels import complex_functions, intrinsics, nodes
from loomc.frontends.kernels.expressions import NoValue
from loomc.frontends.kernels.functions import Kernels
from loomc.frontends.kernels.inference import Inferring
from loomc.frontends.python import arithmetic, pieces
from loomc.frontends.python.arithmetic import Promoting
from loomc.frontends.python.attributes import Attributes, named_by
from loomc.frontends.python.catalogue import COMPLEX_TYPE, FLOAT_TYPE, Marker
from loomc.frontends.python.comprehensions import Comprehensions
from loomc.frontends.python.copies import Copies
from loomc.frontends.python.dataflow import PythonProgram
from loomc.frontends.python.debugging import Debugging
from loomc.frontends.python.functions import operators, wholes
from loomc.frontends.python.functions.lowering import library_rule
from loomc.frontends.python.growth import Growth
from loomc.frontends.python.indexing import TUPLE_TITLE
from loomc.frontends.python.quotients import Quotients
from loomc.frontends.python.ranges import Ranges
from loomc.frontends.python.tiles import PythonTiles
from loomc.frontends.python.unbound import Unbound
from loomc.frontends.python.unbounded import guard_unbounded
from loomc.frontends.request import Request
from loomc.frontends.typed.builtins import BUILTINS, lattice
from loomc.frontends.typed.complexes import is_complex
from loomc.frontends.typed.pragmas import Bound
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ZERO, Const, Ref, Term
from loomc.ir import BOOL, F64, I32, Array, ModuleOp, Scalar, Value, component_types, promoted, scalar_of
from loomc.support.diagnostics import CompileError, Span, suggest
from loomc.support.reachability import reachable


def lower(
    kernel: nodes.Function, definitions: dict[str, nodes.Definition], dimensions: Mapping[str, int], request: Request
) -> ModuleOp:
    """`dimensions` has the arrays of more than one. Their extents are among the kernel's parameters."""
    integers, float_powers = dict[Span, Scalar](), set[Span]()
    while True:
        program = PythonProgram(request.report, dimensions)
        program.names_subscripts = request.names_subscripts
        program.differentiates = request.differentiates
        program.integers, program.float_powers = dict(integers), float_powers
        try:
            _PythonKernels(definitions, program).kernel(kernel)
            wholes.revise(program)
        except CompileError as error:
            if program.integers == integers:
                # A caller may need an integer from a helper.
                program.integers = dict.fromkeys(program.floors.values(), I32) | integers
            if program.integers == integers:
                # Python calls the types of literals int and float.
                error.diagnostic = error.diagnostic._replace(message=error.diagnostic.message.replace("abstract-", ""))
                raise
        if program.integers == integers:
            guard_unbounded(program)
            return program.module
        integers = program.integers


class _Lowering(Debugging, Unbound, Growth, Copies, Attributes, Comprehensions, Ranges, Quotients):
    def operate(self, operator: str, left: Term, right: Term, span: Span, sides: Sequence[Span] = ()) -> Term:
        self.b.span, plain = span, partial(self._operate, operator, span=span, sides=sides)
        result = plain(left, right) if self.in_library else self.b.in_range(operator, left, right, plain)
        self.note_operation(operator, left, right, result, span)
        result = self.with_integers(operator, left, right, result)
        return self.b.with_residuals(operator, (left, right), self.b.wrapped(result, (left, right)))

    def _operate(self, operator: str, left: Term, right: Term, span: Span, sides: Sequence[Span]) -> Term:
        b = self.b
        if any(isinstance(each.type, Array) or str(each.type) == TUPLE_TITLE for each in (left, right)):
            advice = "write it for each element, as in [a[0], a[1], b[0]] or a[0] == b[0] and a[1] == b[1]"
            raise b.error(f"a kernel cannot apply {operator} to a whole list, tuple or array", advice)
        if is_complex(left.type) or is_complex(right.type):
            if operator == "**":
                return complex_functions.power(b, b.value(left) if isinstance(right, Value) else left, right)
            return b.binary(operator, left, right, sides)
        if operator in ("==", "!=") and named_by(left) and named_by(right):
            return Const(BOOL, (left.type is right.type) == (operator == "=="))
        if operator == "@":
            if not left.type.is_aggregate and not right.type.is_aggregate:
                return intrinsics.call_shared(b, "dot", [left, right], "@")
            return b.binary("*", left, right, sides)
        if operator == "*" and left.type.count and right.type.count and "-" in (left.type.kind, right.type.kind):
            raise b.error(f"cannot multiply {left.type} by {right.type}", "for a matrix product, write @")
        if operator not in ("&", "|", "^", "==", "!="):
            left, right = self._counted(left, right), self._counted(right, left)
        if operator == "**":
            return operators.power(self, left, right, span)
        folds = isinstance(left, Const) and isinstance(right, Const) and left.type.abstract
        if operator in ("<<", ">>") and {left.type.kind, right.type.kind} <= {"i", "u"} and not folds:
            return operators.shift(self, operator, left, right, span)
        left, right = (self._summand(each, other, span) for each, other in ((left, right), (right, left)))
        if operator in nodes.COMPARISONS:
            left = pieces.whole_bound(operator, left, right, is_right=False)
            right = pieces.whole_bound(operator, right, left, is_right=True)
        given, (left, right) = (left, right), arithmetic.promote(b, operator, left, right, span)
        if operator in nodes.COMPARISONS and left.type.kind == "f":
            left, right = pieces.comparable(b, given, (left, right))
        if operator == "%" and left.type.kind == "f":
            left = pieces.congruent(b, given[0], left, right)
        if operator in ("//", "%"):
            result = operators.floor_divide(self, left, right, operator == "%", sides)
            natural = result.type.kind == "i" and b.is_natural(right) and (operator == "%" or b.is_natural(left))
            return b.mark_natural(result) if natural else result
        return super().operate(operator, left, right, span, sides)

    def _counted(self, term: Term, other: Term) -> Term:
        """A bool as 0 or 1, which does not widen the other operand."""
        scalar = I32 if promoted(other.type) is other.type else scalar_of(other.type)
        return self.b.cast(term, scalar) if term.type.kind == "b" else term

    def _summand(self, term: Term, other: Term, span: Span) -> Term:
        """The literal that a sum starts as has at least 32 bits, in a loop or not."""
        if not isinstance(term, Const) or not term.type.abstract or promoted(other.type) is other.type:
            return term
        sums = {each.name for each in nodes.find(self.node.body, nodes.Let) if _is_update(each)}
        starts = any(self.names[name].meaning is term for name in sums & self.names.keys())
        if not starts or self.b.dtype_of(term) is not None:
            return term
        return self.b.soften(self.b.as_float(term, span) if other.type.kind == "f" else term, span)

    def statement(self, node: nodes.Statement | Bound) -> None:
        """A function that returns the call of one without a result has none itself, as `lambda i: print(i)` does."""
        try:
            super().statement(node)
        except NoValue as error:
            if not isinstance(node, nodes.Jump) or not node.value or error.diagnostic[2] != node.value.span:
                raise
            super().statement(node._replace(value=None))

    def truth(self, term: Term) -> Term:
        return self.b.binary("!=", term, ZERO) if is_complex(term.type) else super().truth(term)

    def compares_by_value(self, signed: Term) -> bool:
        if isinstance(signed, Const) and signed.type.abstract:
            return not signed.type.count and signed.value < 0
        return self.b.is_signed(signed)

    def _conditional(self, node: nodes.Conditional) -> Term:
        return self.b.as_choice(super()._conditional(node), node.span)

    def alternative(self, term: Term, earlier: Sequence[Term], span: Span) -> Term:
        b, term = self.b, self.b.as_alternative(self.chosen(term, span), span)
        both = [*earlier, term]
        kinds = {each.type.kind for each in both if not each.type.abstract}
        if kinds in ({"i"}, {"u"}) and any(each.type is ABSTRACT_FLOAT for each in both):
            b.hints.setdefault(span, ABSTRACT_FLOAT)
        return b.as_float(term, span) if b.hints.get(span, I32).kind == "f" else term

    def call(self, node: nodes.Call, first: Sequence[Term] = ()) -> Term | None:
        b, name = self.b, node.name
        if name == Marker.SHAPE:
            array = self.expression(node.args[0])
            b.span = node.span
            return self.tuple_of([b.mark_natural(each) for each in self.shape(array)])
        if name == Marker.BOOLEAN:
            value = self.term(node.args[0])
            if value.type is not BOOL:
                raise b.error(f"outside a condition, 'and' and 'or' take bools, not {value.type}")
            return value
        result = super().call(node, first)
        if isinstance(result, Value) and result.op and b.program.callees.get(result.op) in b.program.returning_ints:
            return b.as_int(result, node.span)
        counts = name in intrinsics.INPUTS or name in ("workgroup_size", "len")
        if result and (counts or intrinsics.SHARED.get(name) in lattice.OPS):
            return arithmetic.signed(b, result)
        return result

    def builtin(self, node: nodes.Call, name: str, args: list[Term]) -> Term | None:
        if name in ("min", "max") and sorted(each.type.kind for each in args) == ["i", "u"]:
            signed, unsigned = sorted(args, key=lambda each: each.type.kind)
            is_exact = unsigned.type.has_narrow
            if not is_exact and self.compares_by_value(signed) and signed.type.count == unsigned.type.count:
                return arithmetic.extreme_of_mixed(self.b, name, signed, unsigned)
        entry = BUILTINS[name]
        numbers = [index for index, param in enumerate(entry.params[: len(args)]) if param in "TVSE"]
        if "f" in entry.kinds and ("i" not in entry.kinds or any(args[index].type.kind == "f" for index in numbers)):
            args = [self.b.as_float(arg, node.span) if index in numbers else arg for index, arg in enumerate(args)]
        if name in lattice.OPS and len(args) == len(entry.params):
            return lattice.ask(name, self.b, *args, checked=not self.node.zero_bounds)
        return super().builtin(node, name, args)

    def unknown_function(self, node: nodes.Call, as_stage: bool) -> CompileError:
        return CompileError(f"{node.name} can only be looped over", node.span)

    def expression(self, node: nodes.Expression) -> Term | Ref:
        if isinstance(node, nodes.Name) and node.text not in self.names:
            near = suggest(node.text, self.names)
            raise CompileError(f"'{node.text}' is used before it is assigned", node.span, near)
        return super().expression(node)

    def iterable(self, source: nodes.Expression) -> Term | Ref:
        found = super().iterable(source)
        return self.b.infer("array", self.b.parts(self.b.load(found))) if str(found.type) == TUPLE_TITLE else found


def _is_update(let: nodes.Let) -> bool:
    return let.value is not None and any(each.text == let.name for each in nodes.find(let.value, nodes.Name))


class _WithTiles(PythonTiles, _Lowering):
    """Tiles are met first, so that all the rest sees only their elements."""


class _PythonKernels(Kernels):
    lowering = _WithTiles
    builder = Promoting

    def kernel(self, node: nodes.Function) -> None:
        """Beside f64 data, a plain float that was rounded to f32 would lose digits in silence."""
        if self._have_f64(node.params):
            self.program.real = F64
        super().kernel(node)
        loom.kernels(self.program.module)[0].signed_ids = True

    def _have_f64(self, params: Sequence[nodes.Param]) -> bool:
        def types_in(root: object) -> list[str]:
            return [each.text for each in nodes.find(root, nodes.NamedType)]

        structs = {name: each for name, each in self.definitions.items() if isinstance(each, nodes.Struct)}
        seen = set(reachable(types_in(params), lambda name: types_in(structs.get(name, []))))
        return any(F64 in component_types(intrinsics.TYPES[name]) for name in seen & intrinsics.TYPES.keys())

    def passed(self, b: Inferring, param: nodes.Param, arg: Term | Ref) -> Term | Ref:
        """A list goes as its reference, which the function may keep."""
        arg = super().passed(b, param, arg)
        source = arg.pointer.op if isinstance(arg, Ref) else None
        return source.args[0] if isinstance(source, heap.DerefOp) else arg

    def rule_of(self, function: nodes.Function, name: str) -> nodes.Function | None:
        own = library_rule(function.name) if self.program.differentiates else None
        return own or super().rule_of(function, name)

    def type_name(self, name: str) -> str:
        if name == COMPLEX_TYPE:
            return f"complex{2 * self.program.real.bits}"
        return str(self.program.real) if name == FLOAT_TYPE else name
