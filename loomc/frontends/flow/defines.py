"""Sets top-level `let`s from -D. A name keeps the type that it has without it."""

from __future__ import annotations

import math
from dataclasses import replace

from loomc.frontends.flow.kernels import FlowKernels
from loomc.frontends.flow.loader import Unit
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.intrinsics import TYPES
from loomc.frontends.request import Define, Request
from loomc.frontends.typed.program import Program
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT
from loomc.ir import BOOL, Scalar, Type
from loomc.support.diagnostics import CompileError, Report

_LITERALS = {bool: BOOL, int: ABSTRACT_INT, float: ABSTRACT_FLOAT}


def apply_defines(unit: Unit, request: Request) -> list[str]:
    """Give the top-level `let`s that -D names their new values. Returns the names that it could set."""
    lets = [(index, node) for index, node in enumerate(unit.statements) if isinstance(node, nodes.Let)]
    settable = [(index, node) for index, node in lets if node.kind in ("let", "mut")]
    # Names of types come first, since the others' types may depend on them.
    for index, node in sorted(settable, key=lambda each: request.defines.get(each[1].name) not in TYPES):
        if node.name in request.defines:
            unit.statements[index] = node._replace(value=_value(node, request.defines[node.name], unit, request))
    return [node.name for _, node in settable]


def _value(let: nodes.Let, given: Define, unit: Unit, request: Request) -> nodes.Expression:
    def refusal(what: str) -> CompileError:
        return CompileError(f"'{let.name}' {what}, so it cannot be set to {given}", let.span)

    kernels = FlowKernels(unit, Program(Report()), replace(request))
    kernels.constants.quiet = True
    if isinstance(let.value, nodes.Name) and let.value.text in TYPES and given not in TYPES:
        raise refusal("names a type")
    old = None if isinstance(let.value, nodes.Literal) else let.value
    try:
        type_: Type | None = kernels.top_level().type(let.type) if let.type else kernels.evaluate(let).type
    except CompileError:
        type_, old = _apparent_type(let, kernels.constants.lets, given), None
    if type_ is None:
        return nodes.Literal(let.span, str(given))
    if not isinstance(type_, Scalar):
        raise refusal("is not one number")
    what = "a number" if type_.kind == "f" else "a bool" if type_ is BOOL else "an int" if type_.abstract else type_
    if isinstance(given, str) or not abs(given) < (1 << 64 if isinstance(given, int) else math.inf):
        raise refusal(f"is {what}")
    lowest, highest = (0, 1) if type_ is BOOL else (type_.lowest, type_.highest)
    if type_.kind != "f" and (given != int(given) or not lowest <= given <= highest):
        raise refusal(f"is {what}")
    convert = float if type_.kind == "f" else bool if type_ is BOOL else int
    literal = nodes.Literal(let.span, convert(given))
    if old and type_ is ABSTRACT_INT:
        # It may come from a length, which is an integer in a kernel and a float at compile time. This keeps both.
        nothing = nodes.Binary(let.span, "*", old, nodes.Literal(let.span, 0))
        return nodes.Binary(let.span, "+", nothing, literal)
    if let.type or type_.abstract or type_ is BOOL:
        return literal
    return nodes.Call(let.span, nodes.Name(let.span, str(type_)), [literal])


def _apparent_type(let: nodes.Let, lets: dict[str, nodes.Let], given: Define) -> Type | None:
    """The type of a value that a kernel cannot compute, as far as its text shows. None stands for a string."""
    kinds: set[type] = set()
    seen, pending = {let.name}, [let.value]
    while pending:
        node = pending.pop()
        if isinstance(node, nodes.Literal):
            kinds.add(type(node.value))
        elif isinstance(node, nodes.Call) and node.name in ("int", "float", "f32", "str"):
            kinds.add({"int": int, "str": str}.get(node.name, float))
        elif isinstance(node, nodes.Name) and node.text in lets and node.text not in seen:
            seen.add(node.text)
            pending.append(lets[node.text].value)
        elif isinstance(node, nodes.Unary):
            pending.append(node.operand)
        elif isinstance(node, nodes.Binary) and node.operator in "+-*/%":
            pending += [node.left, node.right]
        elif isinstance(node, nodes.Conditional):
            pending += [node.then, node.otherwise]
        else:
            kinds.add(type(given))
    return _LITERALS.get(next((kind for kind in (str, float, int, bool) if kind in kinds), type(given)))
