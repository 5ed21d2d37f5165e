"""The values of a running .flow program.

A float is a Python float that f32 holds exactly, unless it is `Exact`. An int is an i64, unless it is `Sized`.
Strings, arrays and maps are Python's own.
"""

from __future__ import annotations

import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from ctypes import c_float
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from loomc.frontends.kernels import nodes
from loomc.ir import ALL_SCALARS, I64, U64, Scalar, constants
from loomc.support import limits

#: Up to here, f32 holds every integer.
EXACT_FLOATS = 1 << 24
#: The value of a parameter that was given none, which is an error only if it is used.
UNSET = object()
_LOWEST, _HIGHEST = int(I64.lowest), int(I64.highest)
#: What each whole literal that f32 may round was written as, by its float's identity, which arithmetic does not keep.
_WRITTEN: dict[int, float] = {}


class Fault(Exception):
    """An error in a running program: a message, and any notes. The interpreter gives it its place."""

    def __str__(self) -> str:
        return str(self.args[0])


class KernelOnly(Fault):
    """The program used a type that only kernels have."""


class Remote(ABC):
    """An array whose elements are somewhere else."""

    kind = "array"

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def item(self, index: int) -> Any: ...

    @abstractmethod
    def part(self, which: slice) -> list[Any] | Remote:
        """A copy of a slice of them."""

    @abstractmethod
    def items(self) -> list[Any]:
        """All of them, only to be read."""

    @abstractmethod
    def mutable(self) -> list[Any]:
        """All of them, as a list that is the array from now on."""


@dataclass(eq=False, repr=False)
class Function:
    """A function as a value. `code` takes the depth of the call first, which `call` finds for a builtin."""

    kind = "function"
    node: nodes.Function | nodes.Lambda
    code: Callable[..., Any]
    call: Callable[[Function, Sequence[Any]], Any]
    captured: dict[str, Any]

    def __call__(self, *args: Any) -> Any:
        return self.call(self, args)


class Stage(NamedTuple):
    """One `|>` of a running program, with the values of its arguments."""

    node: nodes.Call
    args: tuple[Any, ...]

    @classmethod
    def of(cls, node: nodes.Call, held: Any, *args: Any) -> Stage:
        """`held` is the value of a variable with the stage's name, if there is one. A function there is mapped."""
        if not isinstance(held, Function):
            return cls(node, args)
        if args:
            raise Fault(f"the stage '{node.name}' is a variable, so it cannot take arguments", "call it within map")
        return cls(nodes.Call(node.span, nodes.Name(node.span, "map"), [node.callee]), (held,))


@dataclass(eq=False, repr=False)
class KernelName:
    """A `kernel fn` or a pipeline, as a value."""

    kind = "kernel"
    name: str


def is_callable(value: Any) -> bool:
    return isinstance(value, (Function, KernelName))


def stage_argument(value: Any, source: Any) -> Any:
    """What a pipeline's parameter without a type holds: a float, as in a kernel, unless the pipeline is on an int."""
    is_on_int = isinstance(source, int) and type(source) is not Exact
    return f32(value) if isinstance(value, int) and not is_on_int else value


class Record(NamedTuple):
    """A struct's value."""

    title: str
    fields: dict[str, Any]


def outcome(value: Any, error: str | None = None) -> Record:
    """What `try` gives."""
    return Record("result", {"ok": float(error is None), "value": value, "error": error or ""})


class Sized(int):
    """An integer that the program gave a type. Arithmetic keeps the type, and wraps as it does in a kernel."""

    scalar: Scalar


_SIZED = {each: type(name, (Sized,), {"scalar": each}) for name, each in ALL_SCALARS.items() if each.kind in "iu"}


def sized(scalar: Scalar, value: int) -> int:
    made: int = _SIZED[scalar](constants.fit(scalar, value))
    return made


class Exact(int):
    """A whole number from data that is too long for f32, such as 20240131. It is a float that has kept its digits.

    A plain int would not do, since `/` would then truncate in just those rows whose numbers happen to be large.
    """


def exact(value: int) -> Any:
    """A whole number as a float, with all its digits if they fit in 64 bits."""
    return Exact(value) if abs(value) > EXACT_FLOATS and _LOWEST <= value <= U64.highest else f32(value)


def like(value: int, *operands: Any) -> Any:
    """An integer result, in the type of its operands."""
    scalars = list(dict.fromkeys(each.scalar for each in operands if isinstance(each, Sized)))
    if len(scalars) > 1:
        raise Fault(f"these need one type, not {scalars[0]} and {scalars[1]}")
    if scalars:
        return sized(scalars[0], value)
    return exact(value) if Exact in map(type, operands) else wrap(value)


def replacing(old: Any, new: Any) -> Any:
    """A plain integer takes the type of the one that it replaces."""
    return like(new, old) if type(new) is int and isinstance(old, Sized) else new


def of_literal(given: bool | int | float | str) -> Any:
    if type(given) is float and given > EXACT_FLOATS and given.is_integer():
        return _long_literal(given)
    return given if isinstance(given, str) else wrap(given) if type(given) is int else f32(given)


@cache
def _long_literal(given: float) -> float:
    rounded = f32(given)
    _WRITTEN[id(rounded)] = given
    return rounded


def compared(a: Any, b: Any) -> tuple[Any, Any]:
    """Against an `Exact`, a literal such as a format's magic number has all the digits that it was written with."""
    return (_WRITTEN.get(id(a), a), _WRITTEN.get(id(b), b)) if Exact in (type(a), type(b)) else (a, b)


def f32(value: float) -> float:
    return c_float(value).value


def counted(count: int) -> float:
    """A float, which is what programs count in, unless it is too large for one to print and step exactly."""
    return float(count) if abs(count) <= EXACT_FLOATS else count


def from_u64(value: int) -> int:
    return value if value <= I64.highest else sized(U64, value)


def to_bits(value: float) -> int:
    """An f32's bits. A NaN's are moved by hand, since converting one may change them."""
    if value == value:
        return int.from_bytes(struct.pack("<f", f32(value)), "little")
    wide = int.from_bytes(struct.pack("<d", value), "little")
    return wide >> 63 << 31 | 0x7F800000 | wide >> 29 & 0x7FFFFF


def from_bits(bits: int) -> float:
    value: float = struct.unpack("<f", bits.to_bytes(4, "little"))[0]
    if value != value:
        (value,) = struct.unpack("<d", (bits >> 31 << 63 | 0x7FF << 52 | (bits & 0x7FFFFF) << 29).to_bytes(8, "little"))
    return value


def wrap(value: int) -> int:
    return value if _LOWEST <= value <= _HIGHEST else int(constants.fit(I64, value))


def kind_of(value: object) -> str:
    names = {float: "float", Exact: "float", int: "int", str: "string", list: "array", dict: "map", type(None): "none"}
    if isinstance(value, Record):
        return value.title
    if isinstance(value, Sized):
        return str(value.scalar)
    return names.get(type(value)) or getattr(value, "kind", "function")


def refusal(message: str, *given: Any) -> Fault:
    """Only kernels compute with vectors."""
    is_vector = any(isinstance(each, Record) and each.title in ("vec2", "vec3", "vec4") for each in given)
    return (KernelOnly if is_vector else Fault)(message)


def number(value: Any) -> float:
    if type(value) is not float and not isinstance(value, int):
        raise refusal(f"expected a number, not {article(value)}", value)
    return value


def whole(value: Any) -> int:
    """A number as an index, a count or bits: its fraction is dropped."""
    if type(value) is int:
        return value
    if not math.isfinite(value if type(value) is float else number(value)):
        raise Fault(f"expected a finite number, not {show(value)}")
    return int(value)


def expect(value: Any, wanted: type) -> Any:
    if type(value) is not wanted:
        raise refusal(f"expected {article(wanted())}, not {article(value)}", value)
    return value


def as_function(value: Any) -> Function:
    if not isinstance(value, Function):
        raise Fault(f"expected a function, not {article(value)}")
    return value


def array(value: Any) -> list[Any]:
    """An array's elements, only to be read."""
    return value if type(value) is list else value.items() if isinstance(value, Remote) else expect(value, list)


def mutable(value: Any) -> list[Any]:
    return value if type(value) is list else value.mutable() if isinstance(value, Remote) else expect(value, list)


def filled(value: Any) -> list[Any]:
    if not array(value):
        raise Fault("this array is empty")
    return array(value)


def iterable(value: Any) -> Iterable[Any]:
    return value if type(value) is str else array(value)


def article(value: object) -> str:
    kind = kind_of(value)
    vowel = kind[0] in "aeiouAEIOU" and kind not in ("u32", "u64")
    return kind if value is None else f"an {kind}" if vowel else f"a {kind}"


def check_length(length: int) -> int:
    if length > limits.FLOW_VALUE_LENGTH:
        raise Fault(f"a string or an array can have at most {limits.FLOW_VALUE_LENGTH:,} elements")
    return length


def truthy(value: Any) -> bool:
    if type(value) is float or isinstance(value, int):
        return value != 0
    if value is None or type(value) is str:
        return bool(value)
    raise Fault(f"a condition must be a number, not {article(value)}")


def show(value: Any) -> str:
    """A value as `print` and `str` give it."""
    if type(value) is str:
        return value
    if type(value) is float:
        return _float_text(value)
    if type(value) is int:
        return str(value)
    pieces: list[str] = []
    _show(value, pieces, 0)
    check_length(sum(map(len, pieces)))
    return "".join(pieces)


def show_rounded(value: Any, digits: int) -> str:
    if isinstance(value, int):
        return f"{value}.{'0' * digits}".removesuffix(".")
    return f"{value:.{digits}f}" if math.isfinite(number(value)) else show(value)


def _show(value: Any, pieces: list[str], depth: int) -> None:
    if depth > limits.TYPE_DEPTH or len(pieces) > limits.CONSTANT_ELEMENTS * 4:
        raise Fault("this value is too large or too deep to show")
    if type(value) is float:
        pieces.append(_float_text(value))
    elif isinstance(value, Remote):
        _show(value.items(), pieces, depth)
    elif isinstance(value, Record):
        _show_parts(f"{value.title}(", value.fields, ")", pieces, depth)
    elif isinstance(value, dict):
        _show_parts("{", value, "}", pieces, depth)
    elif isinstance(value, list):
        _show_parts("[", value, "]", pieces, depth)
    elif isinstance(value, (str, int)):
        pieces.append(str(value))
    else:
        pieces.append("none" if value is None else f"<{kind_of(value)}>")


def _show_parts(opener: str, parts: list[Any] | dict[str, Any], closer: str, pieces: list[str], depth: int) -> None:
    pieces.append(opener)
    for index, each in enumerate(parts):
        pieces.append(", " * bool(index) + (f"{each}: " if isinstance(parts, dict) else ""))
        _show(parts[each] if isinstance(parts, dict) else each, pieces, depth + 1)
    pieces.append(closer)


def _float_text(value: float) -> str:
    """The fewest digits that read back as the same f32, without an exponent."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    if value == int(value) and abs(value) <= 1 << 24:
        return f"{value:.0f}"
    from decimal import Decimal

    shortest = next(text for digits in range(9) if f32(float(text := f"{value:.{digits}e}")) == value)
    return f"{Decimal(shortest):f}"


def position(sequence: Any, index: Any) -> int:
    if not isinstance(sequence, (list, str, Remote)):
        raise Fault(f"cannot index {article(sequence)}")
    if not 0 <= (at := whole(index)) < len(sequence):
        raise Fault(f"index {show(index)} is out of bounds for {article(sequence)} of length {len(sequence)}")
    return at


def element(container: Any, index: Any) -> Any:
    if type(container) is dict:
        return container.get(index if type(index) is str else show(index))
    at = position(container, index)
    return container[at] if type(container) is list or type(container) is str else container.item(at)


def set_element(container: Any, index: Any, value: Any) -> None:
    if type(container) is dict:
        container[show(index)] = value
    else:
        mutable(container)[position(container, index)] = value


def field(record: Any, name: str) -> Any:
    if type(record) is dict:
        return record.get(name)
    if not isinstance(record, Record) or name not in record.fields:
        raise refusal(f"{article(record)} has no field '{name}'", record)
    return record.fields[name]
