"""Keeps an integer that has any size in Python from wrapping where that would spoil a result.

These are the powers and shifts of literals, factorials, the results of `math.floor` and its kin, and the sums and
products with those. Where one is converted to a float, it is computed as a float too, so `x / (2**n + 1)` is right at
any size. Where it first goes through a variable, a call or another operator, it must fit its type instead.

A power or a shift that never becomes a float may wrap. So may a sum or a product of `math.floor`s, but only if it goes
into a bitwise operator, a conversion or an index. One that is clamped saturates.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cache

from loomc.dialects import arith
from loomc.frontends.kernels.inference import Inferring
from loomc.frontends.python.dataflow import Flow, PythonProgram
from loomc.frontends.typed.terms import Term
from loomc.ir import F32, F64, Op, Scalar, Value, constants, scalar_of
from loomc.support.stack import recursive

#: Their results are right modulo 2^bits, however often they wrap.
RING = arith.Add, arith.Sub, arith.Mul, arith.Neg
_OTHERS = arith.Div, arith.Rem, arith.Min, arith.Max, arith.Abs, arith.Select, arith.Convert


def integer_flow(program: PythonProgram, sources: Iterable[Value]) -> Flow:
    """It ends where only an integer's bits count, and where it meets an unsigned one."""

    def passes(op: Op) -> bool:
        if isinstance(op, RING):
            return op.result.type.kind == "i" or any(each.constant is not None for each in op.args)
        return isinstance(op, _OTHERS)

    return Flow(program, sources, lambda value: value.type.kind not in "fb" and value not in program.wrapped, passes)


def guard_unbounded(program: PythonProgram) -> None:
    if program.unbounded:
        _Guard(program).run()


def _conversions(value: Value) -> list[Op]:
    return [each for each in value.users() if isinstance(each, arith.Convert) and each.result.type.kind == "f"]


def _uses(value: Value) -> list[Op]:
    return [use for each in value.users() for use in (_uses(each.result) if _is_copy(each) else [each])]


def _clamps(value: Value) -> list[tuple[Op, ...]]:
    """The pairs of a `min` and a `max`, if it goes into nothing else."""
    pairs = [(a, b) for a in _uses(value) for b in (_uses(a.result) if isinstance(a, (arith.Min, arith.Max)) else [a])]
    return [*pairs] if all({type(a), type(b)} == {arith.Min, arith.Max} for a, b in pairs) else []


def _has_small_bound(op: Op) -> bool:
    return any(each.constant is not None and abs(each.constant) < 1 << 24 for each in op.args)


class _Guard:
    def __init__(self, program: PythonProgram) -> None:
        self.program = program
        live = {function: b for function, b in program.builders.items() if function.parent}
        builders = {op.result: b for function, b in live.items() for op in function.body.find(arith.ArithOp)}
        self.sources = {value: each for value, each in program.unbounded.items() if value in builders}
        self.flow = integer_flow(program, self.sources)
        self.of_floors = self.flow.after(self.sources.keys() & program.floors.keys())
        #: The integers that can be computed as floats too, in program order, and the builder of each one's function.
        self.nodes: dict[Value, Inferring] = {}
        #: Those with no run-time integer among their terms, and those whose sums with such an integer are nodes too.
        self.literal, self.mixing = set[Value](), set[Value]()
        self._estimates: dict[tuple[Value, Scalar], Term] = {}
        self._as_float = cache(self._convert)
        written = {each.span for each in program.operations if each.operator not in ("//", "%")}
        for value, b in builders.items():
            if value in self.flow.successors and self._classify(value, _op(value).span in written):
                self.nodes[value] = b

    def _classify(self, value: Value, is_written: bool) -> bool:
        """Whether it is a node. An op that the kernel has not written may be meant to wrap."""
        op, source = _op(value), self.sources.get(value)
        if source:
            literal, mixing = value not in self.of_floors or bool(source.fits), source.mixes
        elif _is_copy(op):
            if op.args[0] not in self.nodes:
                return False
            literal, mixing = op.args[0] in self.literal, op.args[0] in self.mixing
        elif ((isinstance(op, RING) and is_written) or isinstance(op, arith.Neg)) and not value.type.has_narrow:
            literal = all(each in self.literal or each.constant is not None for each in op.args)
            mixing = not self.mixing.isdisjoint(op.args)
            if not (literal or mixing or value in self.of_floors):
                return False
        else:
            return False
        self.literal.update([value] * literal)
        self.mixing.update([value] * mixing)
        return True

    def _saturate(self, value: Value) -> None:
        """Clamp the float in its place, where that is exact between the bounds."""
        b, source, clamps = self.nodes[value], self.sources.get(value), _clamps(value)
        ops = [op for pair in clamps for op in pair]
        if not ops or any(self.of_floors.issuperset(op.args) for op in ops):
            return
        if not source and not all(map(_has_small_bound, ops)):
            return
        number = self._as_float(value, source.exact_in if source and source.exact_in else F32)
        for op in dict.fromkeys(first for first, _ in clamps):
            with b.ir.inside(op.block, op):
                b.require(b.op(arith.Eq, number, number), ValueError, "cannot convert float NaN to integer")
                held = b.value(b.cast(number, scalar_of(value.type)))
            op.set_args([held if self._origin(each) is value else each for each in op.args])
        self._prune(value)

    def _prune(self, value: Value) -> None:
        """Take the unused copies of a node away."""
        for each in [each for each in value.users() if _is_copy(each)]:
            self._prune(each.result)
            if not each.result.users():
                del self.nodes[each.result]
                each.remove()

    def run(self) -> None:
        conversions = {value: _conversions(value) for value in self.flow.successors}
        for value in [each for each in self.nodes if each in self.of_floors and self._origin(each) is each]:
            if value not in self.literal and value.type.kind == "i" and not value.type.count:
                self._saturate(value)
        floating = self.flow.before([*filter(conversions.get, conversions), *self.program.compared])
        exempt, leaking = self.flow.before(self.program.may_wrap), set[Value]()
        checked: list[Value] = []
        for value in reversed(self.nodes):
            onward = self.flow.successors[value] if value.users() else []
            mixed = [each for each in onward if each in leaking and each not in self.literal]
            if mixed or value in self.program.compared or any(x in floating and x not in self.nodes for x in onward):
                leaking.add(value)
            others = [each for each in value.users() if each not in conversions[value]]
            escapes = any(not isinstance(each, arith.ArithOp) or each.result not in self.nodes for each in others)
            is_strict = value in self.of_floors and escapes and (value in leaking or value not in exempt)
            checked += [value] * (value in leaking if value in self.literal else is_strict)
        for value in dict.fromkeys(map(self._origin, checked)):
            self._require_fit(value)
        for value, b in self.nodes.items():
            for user in conversions[value]:
                user.set_args([b.value(self._as_float(value, F64 if user.result.type.scalar is F64 else F32))])
        for value in reversed(self.nodes):
            if value not in self.sources and not value.users():
                _op(value).remove()
            elif value in self.sources and value.users():
                with self._at(value):
                    self.sources[value].check()

    def _origin(self, value: Value) -> Value:
        while value in self.nodes and value not in self.sources and _is_copy(_op(value)):
            value = _op(value).args[0]
        return value

    def _at(self, value: Value, after: bool = False) -> AbstractContextManager[None]:
        b, op = self.nodes[value], _op(value)
        b.span = op.span
        return b.ir.inside(op.block, op.following if after else op)

    @recursive
    def _estimate(self, value: Value, scalar: Scalar) -> Term:
        """A node as computed in floats, which round but do not wrap."""
        value = self._origin(value)
        if (value, scalar) not in self._estimates:
            b, op, source = self.nodes[value], _op(value), self.sources.get(value)
            known = {} if source else {each: self._estimate(each, scalar) for each in op.args if each in self.nodes}
            with self._at(value):
                if source:
                    found = b.cast(source.as_float(scalar), scalar)
                else:
                    assert isinstance(op, arith.ArithOp)
                    found = b.op(type(op), *(known.get(each) or b.cast(each, scalar) for each in op.args))
            self._estimates[value, scalar] = found
        return self._estimates[value, scalar]

    def _wraps(self, value: Value, estimate: Term) -> tuple[Term, Term]:
        """An integer as a float, and the multiple of 2^bits that wrapping has taken from it."""
        b = self.nodes[value]
        held = b.cast(value, scalar_of(estimate.type))
        lost = b.op(arith.Mul, b.op(arith.Sub, estimate, held), 0.5 ** scalar_of(value.type).bits)
        return held, b.op(arith.Round, lost)

    def _is_exact(self, operand: Value, scalar: Scalar) -> bool:
        if operand.constant is not None:
            return all(constants.fit(scalar, each) == each for each in constants.lanes(operand.constant))
        source = self.sources.get(self._origin(operand))
        return source is not None and source.exact_in in (F32, scalar)

    @recursive
    def _convert(self, value: Value, scalar: Scalar) -> Term:
        value = self._origin(value)
        b, op = self.nodes[value], _op(value)
        if value in self.sources:
            return self._estimate(value, scalar)
        if isinstance(op, (arith.Mul, arith.Neg)):
            # Nothing cancels, so the integer is not needed. It has no negative zero.
            known = {each: self._as_float(each, scalar) for each in op.args if each in self.nodes}
            with self._at(value):
                return b.op(arith.Add, b.op(type(op), *(known.get(x) or b.cast(x, scalar) for x in op.args)), 0)
        estimate = self._estimate(value, scalar)
        with self._at(value, after=True):
            if not all(self._is_exact(each, scalar) for each in op.args):
                held, wraps = self._wraps(value, estimate)
                return b.op(arith.Add, held, b.op(arith.Mul, wraps, 2.0 ** scalar_of(value.type).bits))
            # It is rounded only once.
            return estimate

    def _require_fit(self, value: Value) -> None:
        b, source = self.nodes[value], self.sources.get(value)
        problem = f"this integer does not fit in {scalar_of(value.type)}: compute it from a float, as in 2.0 ** n"
        if source and source.fits:
            with self._at(value):
                b.require(source.fits(), OverflowError, problem)
        elif not source:
            estimate = self._estimate(value, F32)
            with self._at(value, after=True):
                b.require(b.op(arith.Eq, self._wraps(value, estimate)[1], 0), OverflowError, problem)


def _op(value: Value) -> Op:
    assert value.op is not None
    return value.op


def _is_copy(op: Op) -> bool:
    return isinstance(op, arith.Convert) and op.args[0].type is op.result.type
