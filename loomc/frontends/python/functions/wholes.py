"""Decides where `math.floor(x)` and its kin are integers, and notes what a kernel does with its integers.

Such a result starts as a float, which holds it exactly at any size. It becomes an integer, and the program is built
again, if it meets an integer in arithmetic or if the program does not compile without that.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from loomc.dialects import arith, tile
from loomc.frontends.kernels import nodes
from loomc.frontends.python.dataflow import Flow, Operation, PythonProgram, Unbounded
from loomc.frontends.python.functions.table import HELPERS
from loomc.frontends.python.rows import Rows
from loomc.frontends.python.unbounded import RING, integer_flow
from loomc.frontends.typed.terms import Const, Ref, Term
from loomc.ir import F64, I32, I64, Scalar, Value, scalar_of
from loomc.support.diagnostics import CompileError, Span
from loomc.support.reachability import reachable

_ARITHMETIC, _BITWISE = ("+", "-", "*", "//", "%", "**"), ("&", "|", "^", "<<", ">>")
_KEEPING = arith.Convert, arith.Select, arith.Min, arith.Max, arith.Abs, arith.Neg


class Wholes(Rows):
    @property
    def in_library(self) -> bool:
        return hasattr(self, "node") and self.node.name in HELPERS

    def function(self, node: nodes.Function, args: Sequence[Term | Ref]) -> None:
        program = self.b.program
        program.builders[self.b.ir.function] = self.b
        try:
            super().function(node, args)
        except CompileError:
            # A true error comes back.
            ops = self.b.ir.function.body.find(arith.ArithOp) if program.floors else []
            own = [program.floors[op.result] for op in ops if op.result in program.floors]
            program.integers |= dict.fromkeys(own, I32) | program.integers
            raise

    def whole(self, rounded: Value, site: Span, convert: Callable[[Scalar], Term]) -> Term:
        """The result of `math.floor` or its kin: the float, or the integer that `convert` makes of it."""
        b, scalar = self.b, self.b.program.integers.get(site)
        if scalar is I64 and rounded.type.scalar is not F64:
            scalar = scalar_of(b.widened(Const(I32, 0), site, I64).type)
        result = b.value(convert(scalar)) if scalar else rounded
        b.program.floors[result] = site
        return result

    def unbounded(self, integer: Term, source: Unbounded) -> Term:
        self.b.program.unbounded[self.b.value(integer)] = source
        return integer

    def is_unbounded(self, integer: Term) -> bool:
        """Whether it is such an integer, or a sum or a product with one."""
        program = self.b.program

        def operands(value: Value) -> Sequence[Value]:
            goes_on = isinstance(value.op, (*RING, arith.Convert)) and value not in program.wrapped
            return [each for each in value.op.args if each.type.kind in "iu"] if goes_on and value.op else ()

        roots = [integer] if program.unbounded and isinstance(integer, Value) else []
        return any(each in program.unbounded for each in reachable(roots, operands))

    def wrapping(self, integer: Term) -> Term:
        """An integer for what its bits hold, even if it has overflowed."""
        if not isinstance(integer, Value) or not self.b.program.unbounded:
            return integer
        self.b.program.may_wrap.add(integer)
        self.b.program.wrapped.add(copy := self.b.distinct(integer))
        return self.b.weaken(copy, self.b.weak.get(integer, ()))

    def subscript(self, found: Term | Ref, indices: Sequence[Term]) -> Term | Ref:
        self.b.program.may_wrap.update(indices)
        return super().subscript(found, indices)

    def note_operation(self, operator: str, left: Term, right: Term, result: Term, span: Span) -> None:
        program = self.b.program
        if self.in_library:
            return
        if operator in _BITWISE:
            program.may_wrap.update((left, right))
        if operator in (*_ARITHMETIC, ">>"):
            program.operations.append(Operation(operator, left, right, result, span))
        elif any(isinstance(each, Const) and each.type.kind == "f" for each in (left, right)):
            program.compared.update([left, right] if operator in nodes.COMPARISONS else [])


def revise(program: PythonProgram) -> None:
    """Find the results of `math.floor` and its kin that must be integers, or wider ones, in a program that is built."""
    floors = {value: site for value, site in program.floors.items() if value.op and value.op.parent}
    if floats := {value: site for value, site in floors.items() if _is_lone_float(value)}:
        _make_integers(program, floats)
    if integers := {value: site for value, site in floors.items() if value.type.scalar is I32}:
        flow = integer_flow(program, integers)

        def is_large(*factors: Term) -> bool:
            """A stride is not, so a cell's index needs no 64-bit integers, which some devices lack."""
            literals = [each.value for each in factors if isinstance(each, Const) and not each.type.count]
            return any(abs(each) >= 1 << 16 for each in literals) or all(each in flow.successors for each in factors)

        _widen(program, flow, integers, is_large)


def _is_lone_float(value: Value) -> bool:
    """Python has no such function for a vector or a tile, so it gives floats there, as NumPy's does."""
    in_tile = value.op is not None and isinstance(value.op.block.parent_op(), tile.MapOp)
    return value.type.kind == "f" and not value.type.count and not in_tile


def _make_integers(program: PythonProgram, floats: Mapping[Value, Span]) -> None:
    def holds(value: Value) -> bool:
        return value.type.kind not in "iub" and not (value.type.scalar and value.type.count)

    flow = Flow(program, floats, holds, lambda op: isinstance(op, _KEEPING))
    # `total = 0` was an integer in an earlier round of inference.
    on_integers = {each.span for each in program.operations if {each.left.type.kind, each.right.type.kind} & {*"iub"}}
    met: list[Term] = []
    for _ in program.operations:
        known = len(flow.successors), len(program.float_powers)
        for operator, left, right, result, span in program.operations:
            wholes = [each for each in (left, right) if isinstance(each, Value) and each in flow.successors]
            if not wholes or not (wholes[1:] or span in on_integers) or not isinstance(result, Value):
                continue
            if operator == "**" and not (isinstance(right, Const) and not right.type.count and right.value >= 0):
                # The exponent may be negative.
                program.float_powers.add(span)
            elif holds(result):
                flow.extend(wholes, result)
                is_exact = operator == "%" and isinstance(right, Const) and abs(right.value) <= 1 << 24
                met += [] if is_exact else wholes
        if known == (len(flow.successors), len(program.float_powers)):
            break
    for value in flow.before(met) & floats.keys():
        program.integers.setdefault(floats[value], I64 if value.type is F64 else I32)
    _widen(program, flow, floats, lambda *factors: True)


def _widen(program: PythonProgram, flow: Flow, floors: Mapping[Value, Span], is_large: Callable[..., bool]) -> None:
    """A large product that is divided takes 64 bits, since its quotient or its remainder may well fit in 32."""

    def operands(*operators: str) -> set[Value]:
        return flow.before(each.left for each in program.operations if each.operator in operators)

    divided, shifted = operands("//", "%"), operands(">>")
    products = [
        result
        for operator, left, right, result, _ in program.operations
        if operator in ("*", "**")
        # In fixed point, a shift divides the product of two. A hash has a literal for a factor, and is meant to wrap.
        and ((result in divided and is_large(left, right)) or {left, right, result} <= shifted)
    ]
    program.integers |= {floors[each]: I64 for each in flow.before(products) & floors.keys()}
