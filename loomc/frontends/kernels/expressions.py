"""Lowers the types and expressions of a kernel through the typed builder."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from loomc.dialects import arith
from loomc.frontends.kernels import complex_functions, intrinsics, matrices, nodes
from loomc.frontends.kernels.inference import Inferring
from loomc.frontends.kernels.intrinsics import GENERATORS, OWN, SHARED, TYPED, TYPES, as_whole
from loomc.frontends.typed import builtins
from loomc.frontends.typed.complexes import is_complex
from loomc.frontends.typed.program import check_type
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, TYPE_GENERATORS, Const, Ref, Term
from loomc.ir import BOOL, F32, U32, Array, Matrix, Scalar, Sequential, Type, constants, types
from loomc.support.diagnostics import CompileError, Span, plural, suggest
from loomc.support.stack import recursive

_BIT_OPERATORS = ("&", "|", "^", "<<", ">>")
_TYPE_ADVICE = {"float": "write f32 or f64", "int": "write i32 or u32", "array": "write [f32] or [f32; 16]"}


class NoValue(CompileError):
    """A call has been built, and gave nothing."""


class Binding(NamedTuple):
    meaning: Term | Ref
    span: Span
    mutable: bool = False


class Module(Protocol):
    """What a kernel's code needs of the rest of the program."""

    definitions: dict[str, nodes.Definition]

    def constant(self, name: nodes.Name) -> Term | Ref | None: ...
    def names(self) -> Iterable[str]: ...
    def type_name(self, name: str) -> str: ...
    def struct(self, node: nodes.Struct, wanted_at: Span) -> Type: ...
    def call(self, b: Inferring, function: nodes.Function, args: Sequence[Term | Ref], span: Span) -> Term | None: ...
    def shared(self, let: nodes.Let, held: Type) -> Ref: ...
    def spend(self, span: Span) -> None: ...


class Expressions:
    def __init__(self, module: Module, b: Inferring) -> None:
        self.module = module
        self.b = b
        self.names: dict[str, Binding] = {}

    def type(self, node: nodes.Type, buffer: bool = False) -> Type:
        """Only a `buffer` may be an array without a length."""
        if isinstance(node, nodes.ArrayType):
            if node.length is None and not buffer:
                problem = "only a parameter's array can do without a length"
                raise CompileError(problem, node.span, "write it as [f32; 16]")
            count = self.count(node.length, "an array's length") if node.length else 0
            return check_type(types.array(self.type(node.element), count), node.span)
        definition = self.module.definitions.get(node.text)
        if node.text in GENERATORS and not isinstance(definition, nodes.Struct):
            element = self.type(node.element) if node.element else F32
            if not isinstance(element, Scalar) or (node.text[0] == "m" and element.kind != "f"):
                raise CompileError(f"{node.text} cannot hold {element}", node.span)
            return TYPE_GENERATORS[node.text](element)
        if node.element is None and isinstance(definition, nodes.Struct):
            return self.module.struct(definition, node.span)
        if node.element is None and (name := self.module.type_name(node.text)) in TYPES:
            return TYPES[name]
        advice = _TYPE_ADVICE.get(node.text) or suggest(node.text, [*TYPES, *self.module.definitions])
        raise CompileError(f"unknown type '{node.span.text}'", node.span, advice)

    def count(self, node: nodes.Expression, what: str) -> int:
        term = as_whole(self.term(node))
        if not isinstance(term, Const) or term.type.kind not in "iu" or term.type.count or term.value < 1:
            raise CompileError(f"{what} must be a positive whole number that is known at compile time", node.span)
        return int(term.value)

    def term(self, node: nodes.Expression) -> Term:
        found = self.expression(node)
        self.b.span = node.span
        return self.b.load(found)

    def unshared(self, node: nodes.Expression) -> Term:
        """A value in a position that cannot hold a place."""
        return self.held(self.argument(node), node.span)

    def held(self, found: Term | Ref, span: Span) -> Term:
        """An argument as a value that can be kept in another."""
        if isinstance(found, Ref):
            raise self.copied(span, "using it here")
        return found

    def copied(self, span: Span, action: str) -> CompileError:
        return CompileError(f"an array is a reference, but {action} would copy it", span, "to copy it, use clone(...)")

    def condition(self, node: nodes.Expression) -> Term:
        return self.truth(self.term(node))

    def truth(self, term: Term) -> Term:
        """Any number but zero is true."""
        return self.b.op(arith.Ne, term, 0) if term.type.kind in "iuf" and not term.type.count else term

    @recursive
    def expression(self, node: nodes.Expression) -> Term | Ref:
        b = self.b
        self.module.spend(node.span)
        if isinstance(node, nodes.Literal):
            return self._literal(node)
        if isinstance(node, nodes.Name):
            found = self.names[node.text].meaning if node.text in self.names else self.module.constant(node)
            if found is None:
                near = suggest(node.text, [*self.names, *self.module.names()])
                raise CompileError(f"unknown name '{node.text}'", node.span, near)
            return found
        if isinstance(node, nodes.Binary):
            return self._binary(node)
        if isinstance(node, nodes.Call):
            return self.valued(self.call(node), node)
        if isinstance(node, nodes.Index):
            base, index = self.expression(node.base), as_whole(self.term(node.position))
            b.span = node.span
            if index.type.kind == "f":
                index = b.cast(index, ABSTRACT_INT if isinstance(index, Const) else types.I32)
            return b.index(base, index)
        if isinstance(node, nodes.Member):
            base = self.expression(node.base)
            b.span = Span(node.span.source, node.span.end - len(node.text), node.span.end)
            return self.member(base, node.text)
        if isinstance(node, nodes.Unary):
            operand = self.term(node.operand)
            b.span = node.span
            return b.unary(node.operator, self.truth(operand) if node.operator == "!" else operand)
        if isinstance(node, nodes.Conditional):
            return self._conditional(node)
        if isinstance(node, nodes.Array):
            elements = [self.unshared(each) for each in node.elements]
            b.span = node.span
            return b.infer("array", elements)
        problem = "in a kernel, a function without a name can only be the argument of the map stage"
        raise CompileError(problem, node.span)

    def member(self, base: Term | Ref, name: str) -> Term | Ref:
        if name == "T" and isinstance(base.type, Matrix):
            return builtins.numeric.transpose(self.b, self.b.load(base))
        return self.b.member(base, name)

    def _literal(self, node: nodes.Literal) -> Const:
        if isinstance(node.value, str):
            raise CompileError("a kernel cannot use strings", node.span)
        if isinstance(node.value, int) and node.value > ABSTRACT_INT.highest:
            return Const(types.U64, node.value)
        return Const({bool: BOOL, int: ABSTRACT_INT, float: ABSTRACT_FLOAT}[type(node.value)], node.value)

    def valued(self, result: Term | None, node: nodes.Call) -> Term:
        if result is None:
            raise NoValue(f"'{node.name}' returns no value", node.span)
        return result

    def _conditional(self, node: nodes.Conditional) -> Term:
        b, condition = self.b, self.condition(node.condition)
        arms: list[Term] = []

        def arm(branch: nodes.Expression) -> Term:
            arms.append(self.alternative(self.unshared(branch), arms, node.span))
            hint = b.hints.get(node.span)
            return b.made_of(arms[-1], hint) if hint and arms[-1].type.abstract else arms[-1]

        b.span = node.span
        chosen = b.choose(condition, partial(arm, node.then), partial(arm, node.otherwise))
        plain = all(each.type.abstract or b.weak.get(each) == frozenset([node.span]) for each in arms)
        undecided = b.hints.get(node.span, ABSTRACT_FLOAT).abstract
        if plain and undecided and not isinstance(chosen, Const) and chosen.type.kind != "-":
            b.weaken(chosen, [node.span])
            if any(isinstance(each, Const) and each.type is ABSTRACT_INT and each.value < 0 for each in arms):
                b.keep_signed(chosen)
        return chosen

    def alternative(self, term: Term, earlier: Sequence[Term], span: Span) -> Term:
        """One value of a conditional, as the language adapts it to the other."""
        return term

    def _binary(self, node: nodes.Binary) -> Term:
        spine = node.spine()
        result = self.term(spine[0].left)
        for link in spine:
            if link.operator in ("&&", "||"):
                self.b.span = link.span
                result = self.b.short_circuit(link.operator, self.truth(result), partial(self.condition, link.right))
            else:
                sides = link.left.span, link.right.span
                result = self.operate(link.operator, result, self.term(link.right), link.span, sides)
        return result

    def operate(self, operator: str, left: Term, right: Term, span: Span, sides: Sequence[Span] = ()) -> Term:
        b = self.b
        b.span = span

        def adapted(term: Term, other: Term) -> Term:
            if term.type.kind == "b" and (other.type.kind in "iuf" or operator in "+-*/"):
                # A comparison counts as 1 or 0.
                undecided = other.type.abstract or other.type.kind == "b"
                return b.cast(term, F32 if undecided else types.scalar_of(other.type))
            if operator in _BIT_OPERATORS or (operator in nodes.COMPARISONS and other.type.kind in "iu"):
                term = as_whole(term)
            if operator in "&|^" and isinstance(term, Const) and term.type is ABSTRACT_INT and other.type.kind == "u":
                scalar = types.scalar_of(other.type)
                return Const(scalar, constants.fit(scalar, term.value)) if -scalar.highest <= term.value < 0 else term
            return term

        left, right = adapted(left, right), adapted(right, left)
        if operator in nodes.COMPARISONS and left.type.count == right.type.count:
            kinds = left.type.kind + right.type.kind
            if kinds in ("iu", "ui") and self.compares_by_value(left if kinds == "iu" else right):
                return b.compare_mixed(operator, left, right)
        if operator in ("<<", ">>") and isinstance(left, Const) and not isinstance(right, Const):
            left = b.soften(b.cast(left, U32) if left.type is ABSTRACT_INT and left.value >> 31 == 1 else left, span)
        return b.binary(operator, left, right, sides)

    def compares_by_value(self, signed: Term) -> bool:
        """Whether an integer keeps its sign when it is compared with an unsigned one."""
        return self.b.stays_signed(signed)

    def call(self, node: nodes.Call, first: Sequence[Term] = ()) -> Term | None:
        """`first` comes before the call's own arguments."""
        b, name = self.b, self.module.type_name(node.name)
        definition = self.module.definitions.get(name)
        if isinstance(definition, nodes.Pipeline):
            raise CompileError(f"'{name}' is a pipeline", node.callee.span, f"apply it with x |> {name}")
        if isinstance(definition, nodes.Function):
            if nodes.is_kernel(definition):
                raise CompileError(f"'{name}' is a kernel, so another kernel cannot call it", node.callee.span)
            return self.module.call(b, definition, [*first, *map(self.argument, node.args)], node.span)
        if definition is None and name not in intrinsics.NAMES:
            raise self.unknown_function(node, bool(first))
        takes_pointer = name in SHARED and builtins.BUILTINS[SHARED[name]].params[:1] == ("P",)
        if definition is None and (takes_pointer or name in ("len", "bitcast")):
            return self._special(node, first)
        if definition is None and name in TYPED:
            return self._typed_call(node, first)
        args = [*first, *map(self.term, node.args)]
        b.span = node.span
        if isinstance(definition, nodes.Struct):
            return b.construct(self.module.struct(definition, node.span), args)
        if name in TYPES:
            return b.construct(TYPES[name], args)
        if name in GENERATORS:
            return b.infer(name, args)
        if name in OWN:
            count, build = OWN[name]
            self.expect(node, len(args), count)
            return build(b, *args)
        return self.builtin(node, SHARED[name], args)

    def builtin(self, node: nodes.Call, name: str, args: list[Term]) -> Term | None:
        """Call one of WGSL's builtins."""
        if name in complex_functions.OVERLOADS and len(args) == 1 and is_complex(args[0].type):
            return complex_functions.OVERLOADS[name](self.b, args[0])
        if name == "determinant" and len(args) == 1:
            return matrices.determinant(self.b, args[0])
        return builtins.call(self.b, name, args, node.name)

    def unknown_function(self, node: nodes.Call, as_stage: bool) -> CompileError:
        near = suggest(node.name, [*intrinsics.NAMES, *self.module.definitions])
        return CompileError(f"unknown function '{node.callee.span.text}'", node.callee.span, near)

    def expect(self, node: nodes.Call, given: int, count: int) -> None:
        if given != count:
            raise CompileError(f"{node.name} takes {plural(count, 'argument')}, not {given}", node.span)

    def type_argument(self, node: nodes.Expression) -> Type:
        """The type that an argument names."""
        written = node.text if isinstance(node, nodes.Name) else node.span.text
        return self.type(nodes.NamedType(node.span, written, None))

    def _typed_call(self, node: nodes.Call, first: Sequence[Term]) -> Term:
        count, build = TYPED[node.name]
        if len(first) + len(node.args) not in (count, count + 1):
            raise CompileError(f"{node.name} takes {plural(count, 'argument')}, and may take a type too", node.span)
        values, named = node.args[: count - len(first)], node.args[count - len(first) :]
        args = [*first, *map(self.term, values)]
        type_ = self.type_argument(named[0]) if named else self.b.program.real
        self.b.span = node.span
        return build(self.b, type_, *args)

    def _special(self, node: nodes.Call, first: Sequence[Term]) -> Term | None:
        """The builtins whose first argument is a place, or whose last is a type."""
        b, name = self.b, node.name
        arity = {"len": 1, "bitcast": 2}.get(name) or len(builtins.BUILTINS[SHARED[name]].params)
        self.expect(node, len(first) + len(node.args), arity)
        subject, rest = (first[0], node.args) if first else (self.expression(node.args[0]), node.args[1:])
        if name == "bitcast":
            target = self.type_argument(rest[0])
            b.span = node.span
            return builtins.bits.bitcast(b, target, b.load(subject))
        operands = [self.term(each) for each in rest]
        b.span = node.span
        if name == "len":
            return self.length(subject)
        if not isinstance(subject, Ref) or subject.temporary or subject.lanes:
            raise CompileError(f"the first argument of {name} must be a place in memory, such as counts[i]", node.span)
        return builtins.call(b, SHARED[name], [subject.pointer, *operands], name)

    def length(self, array: Term | Ref) -> Term:
        if not isinstance(array.type, Sequential):
            raise self.b.error(f"len needs an array, not {array.type}")
        if array.type.count:
            return Const(ABSTRACT_INT, array.type.count)
        assert isinstance(array, Ref)
        return intrinsics.call_shared(self.b, "arrayLength", [array.pointer], "len")

    def argument(self, node: nodes.Expression) -> Term | Ref:
        """A value, or for an array its place: arrays are passed and bound by reference."""
        found = self.expression(node)
        self.b.span = node.span
        by_reference = isinstance(found, Ref) and isinstance(found.type, Array) and not found.temporary
        return found if by_reference else self.b.load(found)
