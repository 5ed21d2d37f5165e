"""Finds the names that always hold one type of value, so that their uses need no checks."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence

from loomc.frontends.flow.loader import Unit
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.bindings import open_names
from loomc.support.stack import recursive

#: `float`, `int`, `str` or `list`, exactly. None is anything.
Kind = type | None
Binding = nodes.Let | nodes.For | nodes.Assign

_RESULTS: dict[str, type] = {
    **dict.fromkeys(("float", "sqrt", "exp", "log", "sin", "cos", "ord", "contains", "map_has"), float),
    **dict.fromkeys(("str", "chr", "char_at", "substr", "join"), str),
    **dict.fromkeys(("split", "array_new"), list),
    "int": int,
}
#: These give a float for a float, and an int for an int.
_KEEPING = ("abs", "floor", "ceil", "round")
_MOST_ITERATIONS = 8


def of_binary(operator: str, left: Kind, right: Kind) -> Kind:
    if operator in nodes.COMPARISONS or operator in ("&&", "||"):
        return float
    if left is right is int:
        return int
    if operator == "+" and str in (left, right):
        return str
    if float in (left, right) and (operator in ("-", "*", "/", "%") or {left, right} <= {int, float}):
        return float
    return None


def of_builtin(name: str, args: Sequence[Kind]) -> Kind:
    if name == "len":
        return float if args and args[0] in (list, str) else None
    if name in _KEEPING:
        return args[0] if args and args[0] in (int, float) else None
    return _RESULTS.get(name)


def bindings(statements: Sequence[nodes.Statement]) -> Iterator[Binding]:
    """In source order."""
    pending = list(reversed(statements))
    while pending:
        node = pending.pop()
        if isinstance(node, nodes.If):
            pending += reversed([each for _, body in node.clauses for each in body] + node.otherwise)
        elif isinstance(node, (nodes.While, nodes.For)):
            pending += reversed(node.body)
        if isinstance(node, Binding) and (not isinstance(node, nodes.Assign) or isinstance(node.target, nodes.Name)):
            yield node


def declared_in(statements: Sequence[nodes.Statement]) -> set[str]:
    return {each.name for each in bindings(statements) if not isinstance(each, nodes.Assign)}


def assigned_by_functions(unit: Unit, names: Container[str]) -> set[str]:
    """Those of some top-level names that a function may assign to."""
    found: set[str] = set()
    for function in unit.definitions.values():
        if isinstance(function, nodes.Function):
            assigns = [each for each in bindings(function.body) if isinstance(each, nodes.Assign)]
            uses = open_names(function) if any(each.name in names for each in assigns) else {}
            found.update(each.name for each in assigns if each.name in names and each.target in uses)
    return found


class Inference:
    def __init__(self, is_ordinary: Callable[[str], bool], outer: Callable[[nodes.Name], tuple[Kind] | None]) -> None:
        """`is_ordinary` tells a builtin that nothing hides. `outer` gives the kind of a name that is not just local."""
        self.is_ordinary, self.outer = is_ordinary, outer
        self.kinds: dict[str, Kind] = {}

    def solve(self, statements: Sequence[nodes.Statement], unknown: Container[str]) -> Mapping[str, Kind]:
        """Guess each name's kind from its first value, and withdraw guesses until all that are left hold."""
        found = [each for each in bindings(statements) if each.name not in unknown]
        for each in found:
            if not isinstance(each, nodes.Assign) and each.name not in self.kinds:
                self.kinds[each.name] = self._bound(each)
        for _ in range(_MOST_ITERATIONS):
            settled = True
            for each in found:
                if self.kinds.get(each.name) and self._bound(each) is not self.kinds[each.name]:
                    self.kinds[each.name], settled = None, False
            if settled:
                return self.kinds
        return {}

    def _bound(self, node: Binding) -> Kind:
        if isinstance(node, nodes.Let):
            return None if node.type or node.value is None else self.of(node.value)
        if isinstance(node, nodes.Assign):
            value = self.of(node.value)
            return of_binary(node.operator, self.of(node.target), value) if node.operator else value
        if isinstance(node.source, nodes.Call) and node.source.name == "range" and self.is_ordinary("range"):
            limits = {self.of(each) for each in node.source.args}
            return float if float in limits else int if limits == {int} else None
        return None

    @recursive
    def of(self, node: nodes.Expression) -> Kind:
        if isinstance(node, nodes.Literal):
            return float if isinstance(node.value, bool) else type(node.value)
        if isinstance(node, nodes.Name):
            return (self.outer(node) or (self.kinds.get(node.text),))[0]
        if isinstance(node, nodes.Binary):
            spine = node.spine()
            kind = self.of(spine[0].left)
            for link in spine:
                kind = of_binary(link.operator, kind, self.of(link.right))
            return kind
        if isinstance(node, nodes.Unary):
            kind = float if node.operator == "!" else self.of(node.operand)
            return kind if kind in (int, float) else None
        if isinstance(node, nodes.Call) and self.is_ordinary(node.name):
            return of_builtin(node.name, [self.of(each) for each in node.args[:1]])
        return list if isinstance(node, nodes.Array) else None
