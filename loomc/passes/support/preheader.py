"""Builds, before a loop, what its induction variables start as and what they gain in each iteration."""

from __future__ import annotations

from collections.abc import Iterable

from loomc.analysis.affine import AffineExpr, combine
from loomc.analysis.induction import InductionAnalysis
from loomc.dialects import arith
from loomc.dialects.builder import Builder
from loomc.ir import U32, Op, Value
from loomc.passes.support.folding import FoldingCloner
from loomc.passes.support.regions import backward_slice


class Preheader:
    def __init__(self, b: Builder, induction: InductionAnalysis, values: Iterable[Value]) -> None:
        """`values` are those that `first` and `stride` will be asked about. Each is linear or invariant."""
        loop = induction.loop
        self._cloner = FoldingCloner(b)
        self._cloner.bind(loop.body.params, loop.args)
        factors = (each for step in induction.steps.values() for each in step.factors)
        ops = backward_slice([*values, *factors], induction.ops)
        self._cloner.run(ops)
        self._zero = b.zero(U32)
        self._strides: dict[Value, Value] = {}
        for param, step in induction.steps.items():
            terms = [(AffineExpr({self.first(each): 1}, 0), factor) for each, factor in step.factors.items()]
            self._strides[param] = combine(terms, step.constant).build(b)
        for op in ops:
            if op.result in induction.linear:
                self._strides[op.result] = self._derive(b, op, induction)

    def _derive(self, b: Builder, op: Op, induction: InductionAnalysis) -> Value:
        assert isinstance(op, arith.ArithOp)
        if isinstance(op, arith.Convert):
            return self.stride(op.args[0])
        if isinstance(op, (arith.Add, arith.Sub)):
            return b.op(type(op), *map(self.stride, op.args))
        moving, fixed = op.args if op.args[0] in induction.varying else op.args[::-1]
        return b.op(type(op), self.stride(moving), b.convert(self.first(fixed), U32))

    def first(self, value: Value) -> Value:
        return self._cloner.values.get(value, value)

    def stride(self, value: Value) -> Value:
        """What it gains in an iteration, as a u32 that wraps."""
        return self._strides.get(value, self._zero)
