"""Gives the values of a running program the types that it declares, as a kernel would."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loomc.dialects import constants
from loomc.dialects.types import BOOL, F32, I64, Scalar
from loomc.frontends.flow import values
from loomc.frontends.flow.loader import Unit
from loomc.frontends.flow.values import Fault, Record, Sized
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.intrinsics import GENERATORS, TYPES

#: The types that only a running program has.
_KINDS = {"string": str, "array": list, "map": dict}


class Annotations:
    def __init__(self, unit: Unit, evaluate: Callable[[nodes.Expression], Any], spend: Callable[[int], None]) -> None:
        self.unit, self.evaluate, self.spend = unit, evaluate, spend
        #: By id, the arrays that nothing changes. Giving one a type makes a copy.
        self.fixed: dict[int, list[Any]] = {}
        #: By id, each array that has been given a type, with that of its elements.
        self._typed: dict[int, tuple[list[Any], nodes.Type]] = {}

    def fix(self, value: Any) -> None:
        pending = [value]
        while pending:
            value = pending.pop()
            if isinstance(value, Record):
                pending += value.fields.values()
            elif type(value) is list and id(value) not in self.fixed:
                self.fixed[id(value)] = value
                pending += value

    def scalar(self, name: str) -> Scalar | None:
        """The number type that a name stands for, or None if it is no builtin type."""
        name = self.unit.type_name(name) or name
        shape = TYPES.get(name)
        if isinstance(shape, Scalar) and (shape.kind != "f" or shape is F32):
            return shape
        if shape or name in GENERATORS:
            raise Fault(f"code that runs at compile time has no {name}: its numbers are f32s and integers")
        return None

    def convert(self, name: str, *args: Any) -> Any:
        """`u32(x)` and its like."""
        scalar = self.scalar(name)
        assert scalar is not None
        if len(args) > 1:
            raise Fault(f"{name} takes 1 argument, not {len(args)}")
        value = values.number(args[0]) if args else 0
        if scalar.kind in "fb":
            return values.f32(value) if scalar is F32 else float(value != 0)
        if value != value:
            raise Fault(f"cannot convert NaN to {scalar}")
        return values.sized(scalar, constants.convert(F32 if type(value) is float else I64, scalar, value))

    def declared(self, value: Any, wanted: nodes.Type | None, role: str) -> Any:
        if wanted is None:
            return value
        made = self._array(value, wanted, role) if isinstance(wanted, nodes.ArrayType) else self._named(value, wanted)
        if made is None:
            given = values.show(value) if type(value) in (int, float) else values.article(value)
            raise Fault(f"{role} must be {wanted.span.text}, not {given}")
        return made

    def element(self, container: Any, value: Any) -> Any:
        """A value as an array takes it."""
        typed = self._typed.get(id(container))
        return self.declared(value, typed[1], "an element of this array") if typed else value

    def _array(self, value: Any, wanted: nodes.ArrayType, role: str) -> Any:
        if type(value) is not list:
            return None
        if wanted.length and len(value) != self.evaluate(wanted.length):
            raise Fault(f"{role} must be {wanted.span.text}, not an array of length {len(value)}")
        if id(value) in self._typed and self._typed[id(value)][1].span.text == wanted.element.span.text:
            return value
        self.spend(len(value))
        elements = [self.declared(each, wanted.element, f"each element of {role}") for each in value]
        if id(value) in self.fixed:
            return elements
        value[:] = elements
        self._typed[id(value)] = value, wanted.element
        return value

    def _named(self, value: Any, wanted: nodes.NamedType) -> Any:
        name = wanted.text
        if isinstance(self.unit.definitions.get(name), nodes.Struct):
            return value if isinstance(value, Record) and value.title == name else None
        if name in _KINDS:
            return value if type(value) is _KINDS[name] else None
        scalar = {"float": F32, "int": I64}.get(name) or self.scalar(name)
        if scalar is None:
            raise Fault(f"unknown type '{wanted.span.text}'")
        if isinstance(value, Sized):
            return value if value.scalar is scalar else None
        if not isinstance(value, (int, float)):
            return None
        if scalar.kind in "fb":
            return None if scalar is BOOL and value not in (0, 1) else values.f32(value)
        if not scalar.lowest <= value <= scalar.highest or value != int(value):
            return None
        return int(value) if name == "int" else values.sized(scalar, int(value))
