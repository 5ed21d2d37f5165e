"""Leaves a kernel with few kinds of op to differentiate. Its results do not change."""

from __future__ import annotations

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import Op, Terminator, Value, constants, scalar_of
from loomc.passes.canonical.build_ssa import BuildSsaPass
from loomc.passes.canonical.cse import CsePass
from loomc.passes.canonical.dce import DcePass
from loomc.passes.canonical.localize_privates import LocalizePrivatesPass
from loomc.passes.canonical.simplify import SimplifyPass
from loomc.passes.canonical.split_aggregates import SplitAggregatesPass
from loomc.passes.lower.differentiate import structure
from loomc.passes.support import regions
from loomc.passes.support.relocation import copy
from loomc.support import limits
from loomc.support.diagnostics import CompileError

_CLEANUP = (SplitAggregatesPass(), BuildSsaPass(lanes=True), SimplifyPass(), CsePass(), DcePass())
#: The levels of nesting that the adjoint and the later passes may add.
_HEADROOM = 16


def prepare(kernel: loom.FuncOp) -> None:
    """Afterwards every value is a scalar, a vector or a pointer, every variable is declared at the top with a
    constant, and control flow has the form that `structure` describes.
    """
    drop_reports(kernel)
    LocalizePrivatesPass().run(kernel)
    structure.restructure(kernel)
    if regions.height(kernel.body) > limits.REGION_DEPTH - _HEADROOM:
        raise CompileError(f"cannot differentiate '{kernel.symbol}': it has too many early exits", kernel.span)
    _demote_aggregates(kernel)
    clean(kernel)
    _Copies(kernel).expand()
    _recover_signs(kernel)
    clean(kernel)
    _Copies(kernel).hoist_variables()
    for op in kernel.body.walk():
        if isinstance(op, loom.LoopOp) and not structure.exit_of(op):
            raise CompileError("cannot differentiate a loop that never ends", op.span)
        is_known = not op.accesses_memory or isinstance(op, (loom.LoadOp, loom.StoreOp, loom.AtomicOp))
        if not is_known or any(each.type.is_aggregate and each.constant is None for each in op.args):
            raise CompileError(f"cannot differentiate a kernel that has {op.name}", op.span)


def drop_reports(function: loom.FuncOp) -> None:
    """The kernel itself has made its checks and its output, which the adjoint must not repeat."""
    for op in function.body.walk():
        is_report = op.has_side_effects and not (op.outputs or op.accesses_memory or op.convergent)
        if is_report and not isinstance(op, Terminator):
            op.remove()


def clean(kernel: loom.FuncOp) -> None:
    for each in _CLEANUP:
        each.run(kernel)


def _demote_aggregates(kernel: loom.FuncOp) -> None:
    b = Builder(kernel)
    for op in kernel.body.walk():
        if op.blocks and any(each.type.is_aggregate for each in op.defined_values()):
            structure.demote_results(b, op, lambda each: each.type.is_aggregate)
            if isinstance(op, loom.LoopOp):
                structure.demote_params(b, op, op.body, lambda each: each.type.is_aggregate)


class _Copies:
    """Copies aggregates from place to place, a scalar or a vector at a time."""

    def __init__(self, kernel: loom.FuncOp) -> None:
        self.b, self.kernel = Builder(kernel), kernel
        #: Where each aggregate that has been loaded is kept.
        self.places: dict[Value, Value] = {}

    def expand(self) -> None:
        b, places = self.b, self.places
        for op in self.kernel.body.walk():
            b.before(op)
            if isinstance(op, loom.LoadOp) and op.result.type.is_aggregate:
                places[op.result] = b.var(b.zero(op.result.type))
                copy(b, places[op.result], op.args[0])
            elif not op.args or not op.args[-1].type.is_aggregate:
                continue
            elif isinstance(op, loom.UniformOp):
                op.replace_with(*op.args)
            elif isinstance(op, loom.ExtractOp) and op.args[0] not in places:
                op.replace_with(b.extract(op.args[0], op.index))
            elif isinstance(op, loom.ExtractOp):
                places[op.result] = b.access(places[op.args[0]], op.index)
                if not op.result.type.is_aggregate:
                    op.replace_with(b.load(places[op.result]))
            elif isinstance(op, loom.StoreOp):
                self._store(*op.args)
                op.remove()
            elif isinstance(op, loom.VarOp) and op.args[0].constant is None:
                self._start_as_zero(op)

    def hoist_variables(self) -> None:
        body = self.kernel.body
        for op in body.find(loom.VarOp):
            if op.block is not body or op.args[0].constant is None:
                self._start_as_zero(op)
                with self.b.at_top():
                    body.take([op], self.b.anchor if self.b.anchor is not op else op.following)

    def _start_as_zero(self, variable: loom.VarOp) -> None:
        b, initial = self.b, variable.args[0]
        b.after(variable)
        if not variable.uninitialized:
            self._store(variable.result, initial)
        variable.set_args([b.zero(initial.type)])

    def _store(self, target: Value, value: Value) -> None:
        b = self.b
        if not value.type.is_aggregate:
            b.store(target, value)
        elif value in self.places or value.constant == constants.ZERO:
            copy(b, target, self.places.get(value))
        else:
            for index, part in enumerate(b.parts(value)):
                self._store(b.access(target, index), part)


def _recover_signs(kernel: loom.FuncOp) -> None:
    """Rewrite a float that is made of the bits of `x`, with another sign bit, as a choice of `x` or `-x`.

    `x` may be a constant.
    """
    b = Builder(kernel)
    for op in kernel.body.find(arith.Bitcast):
        if op.result.type.kind != "f" or op.result.type.count or op.args[0].type.kind != "u":
            continue
        b.before(op)
        *low, high = b.parts(op.args[0]) or op.args
        sign = 1 << scalar_of(high.type).bits - 1
        own = _without_sign_edits(high, sign)
        own = b.zero(own.type) if _is_sign(own, sign) else own
        source = _words_of([*low, own]) if low else own.op
        x = source.args[0] if isinstance(source, arith.Bitcast) else None
        if all(each.constant is not None for each in (*low, own)):
            x = b.op(arith.Bitcast, b.construct(op.args[0].type, [*low, own]) if low else own, to=op.result.type)
        if x and x.type is op.result.type:
            keeps = b.op(arith.Lt, b.op(arith.Xor, high, own), sign)
            op.replace_with(b.op(arith.Select, keeps, x, b.op(arith.Neg, x)))


def _words_of(words: list[Value]) -> Op | None:
    """The op whose result has these lanes."""
    ops = [each.op for each in words]
    wholes = {op.args[0] if isinstance(op, loom.ExtractOp) and op.index == at else None for at, op in enumerate(ops)}
    return whole.op if len(wholes) == 1 and (whole := wholes.pop()) else None


def _is_sign(value: Value, sign: int) -> bool:
    return value.constant == sign or (isinstance(value.op, arith.And) and value.op.args[1].constant == sign)


def _without_sign_edits(word: Value, sign: int) -> Value:
    while op := word.op:
        if isinstance(op, arith.And) and op.args[1].constant == sign - 1:
            word = op.args[0]
        elif isinstance(op, (arith.Or, arith.Xor)) and any(_is_sign(each, sign) for each in op.args):
            word = op.args[_is_sign(op.args[0], sign)]
        else:
            break
    return word
