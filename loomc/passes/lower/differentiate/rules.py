"""The helpers that have a rule of their own for their gradient."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import Block, ModuleOp, Observable, Op, Pointer, Property, Type, Value, traits_def, types_of
from loomc.ir.builder import OpBuilder
from loomc.ir.cloning import Cloner
from loomc.passes.canonical.build_ssa import TO_REGISTERS
from loomc.passes.canonical.inline import InlinePass
from loomc.passes.lower.differentiate.preparation import drop_reports
from loomc.passes.lower.lower_heap import LowerHeapPass
from loomc.support.diagnostics import CompileError, Note
from loomc.support.reachability import reachable


@dataclass(eq=False)
class Rule:
    function: loom.FuncOp
    #: The part of its result that is for each argument of the helper, or None for the whole.
    parts: list[int | None]
    #: Copies of it and of all that it calls, which lie outside the module until they are needed.
    library: list[Op]

    def apply(self, b: Builder, arguments: Sequence[Value], gradients: Sequence[Value]) -> list[Value | None]:
        """From the leaves of the helper's arguments and of its result's gradient, the gradients of the former."""
        given, function = iter([*arguments, *gradients]), self.function
        operands = [_assembled(b, each.type, given) for each in function.body.params]
        call = b.add(loom.CallOp, operands, function.returns, callee=function.symbol)
        if not call.outputs:
            return [None] * len(arguments)
        found = (call.result if at is None else b.extract(call.result, at) for at in self.parts)
        return [leaf for each in found for leaf in _leaves(b, each)]


class RuleOp(Op):
    """Gives its first operands, the leaves of a helper's result. The others are the leaves of its arguments."""

    name = "differentiate.rule"
    traits = traits_def(Observable())
    rule: Property[Rule] = Property(object)


def mark(module: ModuleOp) -> None:
    functions = {each.symbol: each for each in loom.functions(module)}

    def reached(roots: Sequence[loom.FuncOp]) -> list[loom.FuncOp]:
        return [*reachable(roots, lambda each: [functions[call.callee] for call in each.body.find(loom.CallOp)])]

    callers = reached(loom.kernels(module))
    rules: dict[str, Rule] = {}
    for helper in (each for each in callers if each.gradient):
        if (rule := functions.get(helper.gradient)) is None or rule.is_kernel:
            raise CompileError(f"there is no function '{helper.gradient}' to be this one's gradient", helper.span)
        for each in reached([helper, rule]):
            _check_computes(each, helper)
        copies = Block()
        Cloner(OpBuilder(copies)).run(reached([rule]))
        first = copies.first
        assert isinstance(first, loom.FuncOp)
        rules[helper.symbol] = Rule(first, _parts(helper, rule), copies.contents())
    for function in callers:
        b = Builder(function)
        for call in function.body.find(loom.CallOp):
            if call.callee in rules:
                b.after(call)
                users, results = call.result.users(), _leaves(b, call.result)
                operands = [*results, *(leaf for each in call.args for leaf in _leaves(b, each))]
                marked = b.add(RuleOp, operands, types_of(results), rule=rules[call.callee])
                whole = _assembled(b, call.result.type, iter(marked.outputs))
                for user in users:
                    user.replace_arg(call.result, whole)


def inline(ctx: Context, module: ModuleOp, kernel: loom.FuncOp, rules: Sequence[Rule]) -> None:
    """Expand the calls that `Rule.apply` has made."""
    if not rules:
        return
    for function in {each.defines(): each for rule in rules for each in rule.library}.values():
        assert isinstance(function, loom.FuncOp)
        drop_reports(function)
        function.unlink()
        kernel.block.insert(function, kernel)
    for each in (*TO_REGISTERS, InlinePass(), *TO_REGISTERS, LowerHeapPass()):
        each.apply(ctx, module)


def _check_computes(function: loom.FuncOp, helper: loom.FuncOp) -> None:
    """A rule gives the gradients of arguments alone, so nothing else may reach the helper or leave it."""
    problem = "a helper with its own gradient, and that rule, can use only their arguments"
    if function is helper and any(
        isinstance(each, Pointer) or each.has_reference for each in (*types_of(helper.body.params), *helper.returns)
    ):
        raise CompileError(f"{problem}, which cannot be arrays, lists or pointers", helper.span)
    for op in function.body.walk():
        variables = [loom.pointer_type(each) for each in op.args if isinstance(each.op, loom.GlobalOp)]
        if op.convergence_scope() or any(each.writable or each.space != "private" for each in variables):
            raise CompileError(problem, op.span, Note("the helper is defined here", helper.span))


def _parts(helper: loom.FuncOp, rule: loom.FuncOp) -> list[int | None]:
    given = types_of(helper.body.params)
    if not helper.returns or types_of(rule.body.params) != [*given, *helper.returns]:
        wanted = ", ".join(map(str, [*given, *helper.returns]))
        problem = f"a rule takes its helper's arguments and then the gradient of its result, so this needs ({wanted})"
        raise CompileError(problem, rule.span)
    positions = helper.parameters or (*range(len(given)), len(given))
    parts: list[int | None] = [None] * len(given) if positions[-1] == 1 else [*positions[:-1]]
    for result in rule.returns:
        fits = positions[-1] in (1, result.count) and all(
            _form(result if at is None else result.part(at)) == _form(each)
            for at, each in zip(parts, given, strict=True)
        )
        if not fits:
            problem = f"a rule returns one gradient for each parameter of its helper, in its shape, and not {result}"
            raise CompileError(problem, rule.span)
    return parts


def _form(held: Type) -> object:
    return [_form(held.part(index)) for index in range(held.count)] if held.is_aggregate else held.count


def _leaves(b: Builder, value: Value) -> list[Value]:
    return [leaf for each in b.parts(value) for leaf in _leaves(b, each)] if value.type.is_aggregate else [value]


def _assembled(b: Builder, held: Type, leaves: Iterator[Value]) -> Value:
    if not held.is_aggregate:
        return b.convert(next(leaves), held)
    return b.construct(held, [_assembled(b, held.part(index), leaves) for index in range(held.count)])
