"""Gives the values of a running program the types that it declares, as a kernel would."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from loomc.frontends.flow import values
from loomc.frontends.flow.loader import Unit
from loomc.frontends.flow.values import UNSET, Fault, KernelOnly, Record, Remote, Sized
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.intrinsics import GENERATORS, TYPES
from loomc.ir import BOOL, F32, I64, Scalar, constants

#: The types that only a running program has.
_KINDS = ("string", "array", "map")
_FEW_ARRAYS = 16


class Annotations:
    def __init__(
        self, unit: Unit, evaluate: Callable[[nodes.Expression], Any], spend: Callable[[int], None], compiling: bool
    ) -> None:
        self.unit, self.evaluate, self.spend = unit, evaluate, spend
        self._place = "code that runs at compile time" if compiling else "code outside kernels"
        self._sweep_at = _FEW_ARRAYS
        #: By id, the arrays that nothing changes. Giving one a type makes a copy.
        self.fixed: dict[int, list[Any]] = {}
        #: By id, each array that has been given a type, with that of its elements.
        self.typed: dict[int, tuple[list[Any], nodes.Type]] = {}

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
        type_ = TYPES.get(name)
        if isinstance(type_, Scalar) and (type_.kind != "f" or type_ is F32):
            return type_
        if type_ or name in GENERATORS:
            raise KernelOnly(f"{self._place} has no {name}: its numbers are f32s and integers")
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
        if wanted is None or value is UNSET:
            return value
        made = self._array(value, wanted, role) if isinstance(wanted, nodes.ArrayType) else self._named(value, wanted)
        if made is None:
            given = values.show(value) if type(value) in (int, float) else values.article(value)
            raise Fault(f"{role} must be {wanted.span.text}, not {given}")
        return made

    def element(self, container: Any, value: Any) -> Any:
        """A value as an array takes it."""
        typed = self.typed.get(id(container))
        return self.declared(value, typed[1], "an element of this array") if typed else value

    def store(self, container: Any, index: Any, value: Any) -> None:
        if type(value) is int and type(container) is list:
            value = values.replacing(values.element(container, index), value)
        values.set_element(container, index, self.element(container, value))

    def keeping_types(self, name: str, builtin: Callable[..., Any]) -> Callable[..., Any]:
        """A builtin that gives what it adds to an array the type of that array's elements."""
        if name == "push":
            return lambda items, value: builtin(items, self.element(items, value))
        if name == "extend":
            return lambda items, more: builtin(
                items, [self.element(items, each) for each in values.array(more)] if id(items) in self.typed else more
            )
        return builtin

    def construct(self, struct: nodes.Struct, *args: Any) -> Record:
        pairs = zip(struct.params, args, strict=True)
        return Record(struct.name, {f.name: self.declared(arg, f.type, f"member '{f.name}'") for f, arg in pairs})

    def _array(self, value: Any, wanted: nodes.ArrayType, role: str) -> Any:
        if not isinstance(value, (list, Remote)):
            return None
        if wanted.length and len(value) != self.evaluate(wanted.length):
            raise Fault(f"{role} must be {wanted.span.text}, not an array of length {len(value)}")
        if isinstance(value, Remote):
            # Checking its elements would fetch them. A kernel's launch checks them instead.
            return value
        if id(value) in self.typed and self.typed[id(value)][1].span.text == wanted.element.span.text:
            return value
        self.spend(len(value))
        elements = [self.declared(each, wanted.element, f"each element of {role}") for each in value]
        if id(value) in self.fixed:
            return elements
        value[:] = elements
        self.typed[id(value)] = value, wanted.element
        if len(self.typed) > self._sweep_at:
            self._sweep()
        return value

    def _sweep(self) -> None:
        """Forget the arrays that only `typed` keeps alive. A list can have no weak reference."""
        for key in [key for key, entry in self.typed.items() if sys.getrefcount(entry[0]) <= 2]:
            del self.typed[key]
        self._sweep_at = 2 * len(self.typed) + _FEW_ARRAYS

    def _named(self, value: Any, wanted: nodes.NamedType) -> Any:
        name = wanted.text
        if isinstance(self.unit.definitions.get(name), nodes.Struct):
            return value if isinstance(value, Record) and value.title == name else None
        if name in _KINDS:
            return value if values.kind_of(value) == name else None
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
