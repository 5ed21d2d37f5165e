"""What the Python objects that a kernel mentions stand for: types, builtins, functions and constants."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from enum import StrEnum
from types import FunctionType
from typing import Any, get_args, get_origin

import numpy as np

from loomc.frontends.kernels import intrinsics, nodes
from loomc.frontends.python.annotations import evaluate_annotation
from loomc.frontends.python.functions.table import INSTEAD, NAN
from loomc.frontends.python.objects import Closure, Operand, check_struct, key_of
from loomc.frontends.python.sources import Definition
from loomc.frontends.python.statics import check_table, guard_of
from loomc.frontends.python.surface import Array, ArrayOf, Intrinsic
from loomc.ir import ALL_SCALARS, BF16, BOOL, BOOL8
from loomc.support import limits
from loomc.support.diagnostics import CompileError, Span
from loomc.support.stack import recursive

#: The annotations `float` and `complex`, whose floats are f32 or f64 as the kernel's parameters decide.
PLAIN_NAMES = FLOAT_TYPE, COMPLEX_TYPE = "(float type)", "(complex type)"

_NUMBERS = [each for each in ALL_SCALARS.values() if each not in (BOOL, BOOL8, BF16)]
#: By the name of each dtype. That of bf16 is from ml_dtypes.
_NUMPY_TYPES = {np.dtype(f"{each.kind}{each.size}").name: each.text for each in _NUMBERS}
_NUMPY_TYPES |= {"bool": "bool", "bfloat16": "bf16", "complex64": "complex64", "complex128": "complex128"}
_PLAIN_TYPES = {int: "i32", float: FLOAT_TYPE, complex: COMPLEX_TYPE, bool: "bool"}
_FOREIGN = ("numpy", "loomc")
_NO_VALUES = {
    type(None): "test it with 'is None' first",
    str: 'a string can only be shown, as in print("x is", x) or print(f"x is {x}")',
}


class Marker(StrEnum):
    """Calls that the translation makes, under names that no program can spell."""

    TUPLE, UNPACK, SHAPE, BOOLEAN = "(tuple)", "(unpack)", "(shape)", "(bool)"
    #: A new list of an array's elements, the array `[x] * n`, and numbers in the dtype that its second argument names.
    LIST, REPEAT, TYPED = "(list)", "(repeat)", "(typed)"
    #: Among a host function's arguments, NONE is `None`, and KEYWORD followed by a name holds that keyword's value.
    NONE, KEYWORD = "(none)", "="
    #: The dtype of a value, and a call of a dtype.
    DTYPE, CONVERT = "(dtype)", "(convert)"
    #: An owner, a method's name, and the call for each struct's title. ERROR stands for one that cannot be made.
    METHOD, ERROR = "(method)", "(error)"
    #: A value, and a lambda that uses it.
    LET = "(let)"
    #: An array of the elements that EACH gives with a lambda for each position, if every WHEN around them holds.
    COMPREHENSION, EACH, WHEN, TUPLE_OF = "(comprehension)", "(each)", "(when)", "(tuple of)"
    #: The length of what is looped over, that of a strict `zip`, and a range's bound.
    LENGTH, EQUAL_LENGTHS, INTEGER = "(length)", "(equal lengths)", "(integer)"
    #: The first of a range's bounds less the second, and its step. Both are checked.
    DISTANCE, STEP = "(distance)", "(step)"


_Listener = Callable[[type, str], None]
#: Makes a helper of this name, for the objects among its operands, and as a closure if it is one.
Translate = Callable[["Catalogue", Definition, str, Mapping[str, Operand], Closure | None], nodes.Function]


def call(span: Span, name: str, *args: nodes.Expression) -> nodes.Call:
    return nodes.Call(span, nodes.Name(span, name), list(args))


def apart(span: Span) -> Span:
    """The same place as another key, for a node that the source does not have. Inference keeps its hints by place."""
    span.source.position(0)
    return span._replace(source=copy(span.source))


def with_lets(lets: Sequence[nodes.Let], body: nodes.Expression) -> nodes.Expression:
    """An expression that first binds some names."""
    for span, name, _, _, value in reversed(lets):
        assert value is not None
        body = call(body.span, Marker.LET, value, nodes.Lambda(span, [nodes.Param(span, name, False, None)], body))
    return body


def property_name(struct: str, name: str) -> str:
    return f"{struct}.{name}"


def function_of(thing: Any) -> FunctionType | None:
    """The user's own function that something is, or has been made from by `loomc.jit`."""
    known = getattr(thing, "_definition", None)
    function = known.function if isinstance(known, Definition) else thing
    is_own = isinstance(function, FunctionType) and str(function.__module__).partition(".")[0] not in _FOREIGN
    return function if is_own else None


def typed(plain: nodes.Expression, dtype: np.dtype[Any]) -> nodes.Expression:
    """Plain numbers in a NumPy dtype."""
    if dtype.kind not in "iuf" and scalar_name(dtype) != "bf16":
        return plain
    return call(plain.span, Marker.TYPED, plain, nodes.Literal(plain.span, dtype.name))


def indices_of(node: nodes.Expression) -> list[nodes.Expression]:
    """The elements of a tuple that is written out, or else the one expression."""
    return node.args if isinstance(node, nodes.Call) and node.name == Marker.TUPLE else [node]


def unlisted(node: nodes.Expression) -> nodes.Expression:
    """Where nothing can keep a list that is written out, its elements will do."""
    if isinstance(node, nodes.Call) and node.name == Marker.LIST and isinstance(node.args[0], nodes.Array):
        return node.args[0]
    return node


def scalar_name(dtype: Any) -> str | None:
    """The type for a NumPy dtype or scalar class."""
    is_dtype = isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic))
    return _NUMPY_TYPES.get(np.dtype(dtype).name) if is_dtype and np.dtype(dtype).isnative else None


def counts_as_literal(dtype: np.dtype[Any]) -> bool:
    """Whether an outer constant of this dtype is a plain number that only remembers to wrap, as `tables.py` says."""
    return dtype.kind in "iu" and dtype.itemsize < 4


class Catalogue:
    """Collects the functions and structs that one kernel reaches."""

    def __init__(self, translate: Translate) -> None:
        self.definitions: dict[str, nodes.Definition] = {}
        self.guards: list[Callable[[], bool]] = []
        self._translate = translate
        self._names: dict[object, str] = {}
        self._depth = 0
        #: The title of each NamedTuple's struct, and what is to be told of every such pair.
        self._structs: dict[type, str] = {}
        self._listeners: list[_Listener] = []
        self._attributes: set[str] = set()
        #: The options of the helpers that have their own, which their nested functions share.
        self._modes: dict[FunctionType, dict[str, Any]] = {}
        #: What the keys of `_names` have the ids of.
        self._alive: list[object] = []

    @recursive
    def _define(self, thing: Hashable, name: str, span: Span, make: Callable[[str], nodes.Definition]) -> str:
        if thing not in self._names:
            if self._depth > limits.CALL_DEPTH:
                raise CompileError(f"calls are nested more than {limits.CALL_DEPTH} deep", span)
            taken = name in intrinsics.NAMES or name == "range" or name in self._names.values()
            name = self._names[thing] = f"{name}#{len(self._names)}" if taken else name
            self._depth += 1
            try:
                self.definitions[name] = make(name)
            except CompileError:
                del self._names[thing]
                raise
            finally:
                self._depth -= 1
        return self._names[thing]

    def type(self, thing: Any, span: Span) -> nodes.Type:
        if isinstance(thing, ArrayOf) and thing.element is not None:
            return nodes.ArrayType(span, self.type(thing.element, span), None)
        if get_origin(thing) is tuple and len({*(elements := get_args(thing))}) == 1:
            return nodes.ArrayType(span, self.type(elements[0], span), nodes.Literal(span, len(elements)))
        name = self._type_name(thing, span)
        if name is None:
            note = "types are like loomc.f32, loomc.vec3f, loomc.Array[loomc.u32] or a NamedTuple of such"
            raise CompileError(f"{_shown(thing)} is not a type that a kernel can use", span, note)
        return nodes.NamedType(span, name, None)

    def _type_name(self, thing: Any, span: Span) -> str | None:
        if isinstance(thing, Intrinsic):
            return thing.name if thing.name in intrinsics.TYPES else None
        if not isinstance(thing, type) or not hasattr(thing, "_fields"):
            return scalar_name(thing) or (_PLAIN_TYPES.get(thing) if isinstance(thing, type) else None)

        def struct(name: str) -> nodes.Struct:
            check_struct(thing, span)
            fields = [(each, evaluate_annotation(thing, each, span)) for each in thing._fields]
            params = [nodes.Param(span, each, False, self.type(held, span)) for each, held in fields]
            return nodes.Struct(span, name, params, thing)

        title = self._define(thing, thing.__name__, span, struct)
        if thing not in self._structs:
            self._structs[thing] = title
            for listener in [*self._listeners]:
                listener(thing, title)
        return title

    def for_each_struct(self, listener: _Listener) -> None:
        """Tell of each NamedTuple and its title: at once for those that are known, and later for the others."""
        self._listeners.append(listener)
        for pair in [*self._structs.items()]:
            listener(*pair)

    def attribute_of(self, kind: Any, name: str) -> Any:
        """What a class has under a name, or None. The kernel is compiled again if that changes."""
        self.guards.append(guard_of(lambda: getattr(kind, name, None)))
        return inspect.getattr_static(kind, name, None)

    def use_attribute(self, name: str, span: Span) -> None:
        """Define the property of this name for every struct that has one."""

        def define(kind: Any, title: str) -> None:
            if isinstance(inspect.getattr_static(kind, name, None), property):
                getter = self.attribute_of(kind, name).fget
                self.definitions[property_name(title, name)] = self.definitions[self.callee(getter, span)[0]]

        if name not in self._attributes:
            self._attributes.add(name)
            self.for_each_struct(define)

    def closure(self, closure: Closure, operands: Mapping[str, Operand], span: Span) -> str:
        """The name to call, for the objects among its arguments and its captured variables."""
        definition = closure.definition

        def translate(name: str) -> nodes.Function:
            made = self._translate(self, definition, name, operands, closure)
            return made._replace(**self._modes.get(definition.function, {}))

        return self._define(self._key(definition.tree, operands), definition.tree.name, span, translate)

    def _key(self, function: Hashable, operands: Mapping[str, Operand]) -> Hashable:
        self._alive.append(operands)
        return function, *[(name, key_of(each)) for name, each in operands.items()]

    def callee(
        self, thing: Any, span: Span, objects: Mapping[str, Operand] | None = None
    ) -> tuple[str, inspect.Signature | None]:
        """The name to call, and for the user's own functions and structs, their signature."""
        if isinstance(thing, Intrinsic):
            return thing.name, None
        if thing is len or thing is range:
            return thing.__name__, None
        if name := self._type_name(thing, span):
            return name, None if name in (*intrinsics.TYPES, *PLAIN_NAMES) else inspect.signature(thing)
        known: Definition | None = getattr(thing, "_definition", None)
        if (function := function_of(thing)) is None:
            advice = INSTEAD.get(getattr(thing, "__name__", type(thing).__name__))
            raise CompileError(f"{_shown(thing)} cannot be called in a kernel", span, advice)

        def translate(name: str) -> nodes.Function:
            code = function.__code__
            # A notebook that reloads a module gives its functions new code in place.
            self.guards.append(lambda: function.__code__ is code)
            definition = known if known and known.code is code else Definition(function)
            modes = {"exact": thing._options.fp == "strict", "zero_bounds": thing._zero_bounds} if known else {}
            self._modes[function] = modes
            made = self._translate(self, definition, name, objects or {}, None)._replace(**modes)
            has_rule = known and thing._gradient
            return made._replace(gradient=self.callee(thing._gradient, span)[0]) if has_rule else made

        name = self._define(self._key(thing, objects or {}), function.__name__, span, translate)
        return name, inspect.signature(function, follow_wrapped=False)

    def constant(self, value: Any, span: Span, depth: int = 0) -> nodes.Expression:
        if isinstance(value, np.generic):
            plain = self.constant(value.item(), span)
            name = None if value.dtype.kind == "b" or counts_as_literal(value.dtype) else scalar_name(value.dtype)
            return call(span, name, plain) if name else typed(plain, value.dtype)
        if isinstance(value, complex):
            return call(span, "complex", self.constant(value.real, span), self.constant(value.imag, span))
        if isinstance(value, (Intrinsic, type, np.dtype)) and (name := self._type_name(value, span)):
            return call(span, Marker.DTYPE, call(span, name))
        if isinstance(value, (int, float)):
            if value != value:
                return call(span, NAN)
            if isinstance(value, int) and not -(1 << 63) <= value < 1 << 64:
                raise CompileError("a kernel cannot have the constant integer above 64 bits", span)
            plain_type = next(each for each in (bool, int, float) if isinstance(value, each))
            return nodes.Literal(span, plain_type(value))
        is_sequence = isinstance(value, (tuple, list)) and 0 < len(value) <= limits.CONSTANT_ELEMENTS
        if is_sequence and depth < limits.TYPE_DEPTH:
            elements = [self.constant(each, span, depth + 1) for each in value]
            if hasattr(value, "_fields"):
                return call(span, self.callee(type(value), span)[0], *elements)
            return nodes.Array(span, elements)
        if isinstance(value, np.ndarray):
            check_table(value, span)
            if not value.ndim:
                return self.constant(value[()], span)
            return typed(self.constant(value.tolist(), span), value.dtype)
        advice = _NO_VALUES.get(type(value), "it has numbers, bools, and tuples of them")
        raise CompileError(f"a kernel cannot use {_shown(value)} as a value", span, advice)


def as_array(annotation: Any) -> ArrayOf | None:
    return ArrayOf(None, 1) if annotation is Array else annotation if isinstance(annotation, ArrayOf) else None


def _shown(thing: Any) -> str:
    name = getattr(thing, "__name__", None)
    return f"'{name}'" if isinstance(name, str) else repr(thing)[:60]
