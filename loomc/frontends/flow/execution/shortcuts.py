"""Python that does the common case of an operation in place. Each must give what its general function would."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from loomc.frontends.flow import values
from loomc.frontends.flow.execution.kinds import Kind
from loomc.frontends.flow.execution.writer import Site
from loomc.ir import I64
from loomc.support import limits


class Operand(NamedTuple):
    """A Python name or literal. With the kind `bool` it is any expression, true or false, to be written at `site`."""

    text: str
    kind: Kind = None
    #: Its value, if it is a literal number.
    number: float | None = None
    site: Site | None = None


#: The conditions that must all hold, and then the statements.
Case = tuple[list[str], str]

_OF_FLOAT = {
    "int": ("-9e18 < {0} < 9e18", "{out} = {0}.__trunc__()"),
    "float": ("", "{out} = {0}"),
    "abs": ("", "{out} = abs({0})"),
    "floor": ("0.0 < {0} < 1e30", "{out} = {0} // 1.0"),
    "sqrt": ("{0} >= 0.0", "F[0] = sqrt({0}); {out} = F[0]"),
}
_OF_MAP = {
    "map_get": "{out} = {0}.get({1})",
    "map_has": "{out} = 1.0 if {1} in {0} else 0.0",
    "map_set": "{0}[{1}] = {2}; {out} = 0.0",
}
#: What the code here needs. `F`, which rounds what is stored in it to f32, and `TYPED` are the interpreter's own.
NAMES = {each.__name__: each for each in (type, float, int, list, dict, len, abs, math.sqrt, values.wrap, values.Exact)}


def literal(number: float) -> Operand:
    text = repr(number) if math.isfinite(number) else repr(number).replace("inf", "1e999")
    return Operand(f"({text})", type(number), number)


def _are(kind: type, *operands: Operand) -> list[str] | None:
    """The checks that show operands to be of a kind, or None if one is not."""
    if any(each.kind not in (None, kind) for each in operands):
        return None
    return [f"type({each.text}) is {kind.__name__}" for each in operands if each.kind is None]


def _positive(operand: Operand, zero: str) -> list[str]:
    return [] if operand.number and operand.number > 0 else [f"{operand.text} > {zero}"]


def arithmetic(operator: str, out: str, a: Operand, b: Operand) -> list[Case]:
    cases: list[Case] = []
    if operator not in ("+", "-", "*", "/", "%"):
        checks = _are(int, a, b)
        if checks is not None and operator in ("&", "|", "^"):
            cases.append((checks, f"{out} = ({a.text} {operator} {b.text}) & 0xFFFFFFFF"))
        return cases
    checks = _are(float, *[each for each in (a, b) if each.kind is not int])
    if checks is not None and not (a.kind is b.kind is int):
        x, y = (each if each.number is None else literal(values.f32(each.number)) for each in (a, b))
        checks += [f"{-values.EXACT_FLOATS} <= {e.text} <= {values.EXACT_FLOATS}" for e in (x, y) if e.kind is int]
        if operator == "%":
            cases.append((checks + _positive(x, "0.0") + _positive(y, "0.0"), f"{out} = {x.text} % {y.text}"))
        else:
            checks += [y.text] * (operator == "/" and not y.number)
            cases.append((checks, f"F[0] = {x.text} {operator} {y.text}; {out} = F[0]"))
    if (checks := _are(int, a, b)) is not None:
        if operator in "/%":
            checks += [f"{a.text} >= 0", *_positive(b, "0")]
            cases.append((checks, f"{out} = {a.text} {operator.replace('/', '//')} {b.text}"))
        else:
            # Python compares small integers faster.
            fits = f"{-(2**30) + 1} < {out} < {2**30 - 1} or {I64.lowest} <= {out} <= {I64.highest}"
            cases.append((checks, f"{out} = {a.text} {operator} {b.text}; {out} = {out} if {fits} else wrap({out})"))
    # An int is likelier to meet another.
    return cases[::-1] if int in (a.kind, b.kind) else cases


def comparison(operator: str, a: Operand, b: Operand, general: str) -> str:
    """Python compares a number or a string as .flow does, or else raises. An `Exact` with a float is the exception."""
    plain, kinds = f"{a.text} {operator} {b.text}", {a.kind, b.kind}
    if kinds & {int, str} or kinds == {float} or a.number is not None or b.number is not None:
        return plain
    if float in kinds:
        return f"({plain} if type({(b if a.kind is float else a).text}) is not Exact else {general})"
    return f"({plain} if type({a.text}) is type({b.text}) is float or type({a.text}) is int else {general})"


def _position(array: Operand, index: Operand) -> tuple[list[str], str] | None:
    checks = _are(list, array)
    if checks is None or index.kind in (str, list):
        return None
    if index.number is not None:
        return (checks, str(int(index.number))) if 0 <= index.number < math.inf else None
    checks.append(f"{index.text} >= {0.0 if index.kind is float else 0}")
    return checks, index.text if index.kind is int else f"{index.text}.__trunc__()"


def load(out: str, array: Operand, index: Operand) -> list[Case]:
    """Python raises for an index that is too large, or is no number."""
    found = _position(array, index)
    cases = [(found[0], f"{out} = {array.text}[{found[1]}]")] if found else []
    return cases + _keyed(array, index, f"{out} = {array.text}.get({index.text})")


def _keyed(table: Operand, key: Operand, code: str) -> list[Case]:
    """Only where the key is known to be a string, so that code for arrays stays short."""
    return [([f"type({table.text}) is dict"], code)] if key.kind is str and table.kind is None else []


def store(array: Operand, index: Operand, value: Operand) -> list[Case]:
    found = _position(array, index)
    if not found:
        return _keyed(array, index, f"{array.text}[{index.text}] = {value.text}")
    checks, place = [*found[0], "not TYPED"], f"{array.text}[{found[1]}]"
    # A plain int takes the type of the element that it replaces.
    if value.kind in (None, int):
        checks.append(f"(type({value.text}) is float or type({place}) is int)")
    return [(checks, f"{place} = {value.text}")]


def builtin(name: str, out: str, args: Sequence[Operand]) -> list[Case]:
    cases: list[Case] = []
    first = args[0].text if args else ""
    if name in _OF_FLOAT and (checks := _are(float, *args)) is not None:
        check, code = (each.format(first, out=out) for each in _OF_FLOAT[name])
        cases.append((checks + [check] * bool(check), code))
    if name == "int" and (checks := _are(int, *args)) is not None:
        cases.append((checks, f"{out} = {first}"))
    if name == "len" and (checks := _are(list, *args)) is not None:
        cases.append((checks, f"{out} = len({first}) + 0.0"))
    if name in _OF_MAP:
        cases += _keyed(args[0], args[1], _OF_MAP[name].format(*(each.text for each in args), out=out))
    if name == "push" and (checks := _are(list, args[0])) is not None:
        checks += ["not TYPED", f"len({first}) < {limits.FLOW_VALUE_LENGTH}"]
        cases.append((checks, f"{first}.append({args[1].text}); {out} = 0.0"))
    return cases
