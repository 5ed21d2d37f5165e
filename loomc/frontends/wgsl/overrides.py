"""Keeps overrides for the host to set, where the output is WGSL again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.terms import Const, Ref
from loomc.frontends.wgsl import nodes
from loomc.frontends.wgsl.declarations import Declarations
from loomc.frontends.wgsl.expressions import Expressions, Override
from loomc.support.reachability import reachable


def declared(scope: Declarations) -> list[str]:
    return [name for name, node in scope.by_name.items() if getattr(node, "keyword", "") == "override"]


def kept(scope: Declarations) -> list[str]:
    """Those that `-D` has not fixed, and on which no size depends. A default may not mention a struct."""
    overrides = declared(scope) if scope.request.keeps_overrides else []
    opaque = (
        name for name in overrides if any(isinstance(scope.by_name[x], nodes.Struct) for x in _uses(scope, [name]))
    )
    fixed = {*scope.defined, *_uses(scope, [*scope.sizing, *opaque])}
    return [name for name in overrides if name not in fixed]


def _uses(scope: Declarations, names: Iterable[str]) -> Iterator[str]:
    return reachable(names, scope.uses.__getitem__)


def initialize_variables(scope: Declarations, kernel: loom.FuncOp, needed: Iterable[str]) -> None:
    """Start a kernel by setting each private variable whose first value depends on an override."""
    body, overrides = Body(scope.program, kernel), set(kept(scope))
    with body.ir.at_top():
        for name in needed:
            node, meaning = scope.by_name[name], scope.resolve(name)
            first = node.value if isinstance(node, nodes.Binding) else None
            if first and isinstance(meaning, Ref) and not overrides.isdisjoint(scope.uses[name]):
                value = body.coerce(Expressions(scope, body).term(first), meaning.type)
                body.ir.store(meaning.pointer, body.value(value))


def settle(scope: Declarations, functions: Iterable[loom.FuncOp]) -> None:
    """Make constants of the overrides that are not kept, and give each kernel the declarations of the rest."""
    overrides = dict.fromkeys(kept(scope))
    preamble = [("", f"enable {each};") for each in sorted(scope.directives & {"f16", "subgroups"})]
    copied = set(_uses(scope, overrides))
    preamble += [(name, _declaration(scope, name, name in overrides)) for name in scope.by_name if name in copied]
    for function in functions:
        b = Builder(function)
        for op in function.body.find(loom.OverrideOp):
            if op.symbol not in overrides and isinstance(meaning := scope.resolve(op.symbol), Override):
                op.replace_with(b.constant(meaning.value.type, meaning.value.value))
        if function.is_kernel:
            function.preamble = tuple(preamble)


def _declaration(scope: Declarations, name: str, is_kept: bool) -> str:
    node, meaning = scope.by_name[name], scope.resolve(name)
    if isinstance(node, nodes.Alias):
        return f"alias {name} = {meaning};"
    assert isinstance(node, nodes.Binding)
    value = f" = {node.value.span.text}" if node.value else ""
    if isinstance(meaning, Const):
        return f"const {name}{f': {meaning.type}' if node.type else ''}{value};"
    assert isinstance(meaning, Override)
    if not is_kept:
        return f"const {name}: {meaning.value.type} = {str(meaning.value.value).lower()};"
    number = next((f"@id({key}) " for key, each in scope.override_ids.items() if each is node), "")
    return f"{number}override {name}: {meaning.value.type}{value};"
