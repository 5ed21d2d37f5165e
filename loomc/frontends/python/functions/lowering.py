"""Lowers calls of the host's functions, and of the library that some of them are written in."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping, Sequence
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from loomc.frontends.kernels import nodes
from loomc.frontends.python.attributes import named_by
from loomc.frontends.python.catalogue import Catalogue, Marker
from loomc.frontends.python.functions.calls import Call, Elementwise, Helper, Rule
from loomc.frontends.python.functions.complexes import OVERRIDES
from loomc.frontends.python.functions.table import FUNCTIONS, GIVING_INTS, HELPERS, name_of
from loomc.frontends.python.functions.wholes import Wholes
from loomc.frontends.python.sources import Definition
from loomc.frontends.python.translator import translate_helper
from loomc.frontends.typed.complexes import is_complex
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, Const, Term
from loomc.ir import BOOL, F32, F64
from loomc.support.diagnostics import CompileError, Span, plural

#: On the host, these could take any time, or wrap where a literal must not.
_NOT_ON_HOST = (pow, np.power, np.add, np.subtract, np.multiply, np.square, np.left_shift)
#: These take long only for a large argument.
_COUNTS, _LARGEST_COUNT = (math.factorial, math.perm, math.comb), 1000
_LITERALS = {bool: BOOL, int: ABSTRACT_INT, float: ABSTRACT_FLOAT}
_signature = cache(inspect.signature)


@cache
def _translated(helper: FunctionType) -> nodes.Function:
    return translate_helper(Catalogue(translate_helper), Definition(helper), name_of(helper) or "", {}, None)


def library_rule(name: str) -> nodes.Function | None:
    """The gradient of one of the library's functions, if its special cases would hide its derivative."""
    rule = HELPERS.get(f"gradients.{name.partition('.')[2]}") if name in HELPERS else None
    return _translated(rule) if rule and rule is not HELPERS[name] else None


class Lowering(Wholes):
    def helper(self, function: Helper, args: Sequence[Term], span: Span) -> Term:
        """Its literals have the type of its arguments, whatever a plain float is in the kernel."""
        program, real = self.b.program, self.b.program.real
        first = args[0].type.part(0) if args[0].type.count else args[0].type
        program.real = F64 if first is F64 else F32
        try:
            # No hint for the user's expression may reach into it, so it is called at a place of its own.
            result = self.module.call(self.b, _translated(function), args, span._replace(end=span.start))
        finally:
            program.real, self.b.span = real, span
        assert result is not None
        self.b.weak.pop(result, None)
        return result

    def call(self, node: nodes.Call, first: Sequence[Term] = ()) -> Term | None:
        if node.name in HELPERS:
            return self.helper(HELPERS[node.name], [self.term(each) for each in node.args], node.span)
        # `loomc.pow` is Python's too. Only the library calls the op itself.
        name = "builtins.pow" if node.name == "pow" and not self.in_library else node.name
        if name not in FUNCTIONS:
            return super().call(node, first)
        host, rule = FUNCTIONS[name]
        call = Call(self, name.removeprefix("builtins."), node.span)
        args: list[Term | None] = []
        keywords: dict[str, Term | None] = {}
        for each in node.args:
            if isinstance(each, nodes.Call) and each.name.startswith(Marker.KEYWORD):
                keywords[each.name.removeprefix(Marker.KEYWORD)] = self._operand(call, each.args[0])
            else:
                args.append(self._operand(call, each))
        self.b.span = node.span
        if any(each and is_complex(each.type) for each in args):
            rule = OVERRIDES.get(name, rule)
        _check_arguments(call, rule, args, keywords)
        # With a count of digits, `round` keeps NumPy's type.
        gives_int = host in GIVING_INTS and not (host is round and any([*args, *keywords.values()][1:]))
        if gives_int:
            args = [each and self.b.full_width(each) for each in args]
        result = self._on_host(host, args, keywords) or rule(call, *args, **keywords)
        return self.b.as_int(result, node.span) if gives_int and not self.in_library else result

    def _operand(self, call: Call, node: nodes.Expression) -> Term | None:
        if isinstance(node, nodes.Call) and node.name == Marker.NONE:
            return None
        found = self.expression(node)
        self.b.span = node.span
        self.refuse_row(found, node.span)
        if type_ := named_by(found):
            if call.name not in ("np.finfo", "np.iinfo"):
                raise call.error("cannot take a type in a kernel")
            return self.b.construct(type_, [])
        if not found.type.sized:
            advice = "write a loop, or call loomc.lib.ops outside the kernel"
            raise CompileError(f"in a kernel, {call.name} cannot take a whole array parameter", node.span, advice)
        return self.b.load(found)

    def _on_host(self, host: Any, args: Sequence[Term | None], keywords: Mapping[str, Term | None]) -> Term | None:
        """The result for literals, which keeps every digit. None where the host raises or gives NaN."""
        given = [each for each in (*args, *keywords.values()) if each]
        literal = all(isinstance(each, Const) and each.type in (ABSTRACT_INT, ABSTRACT_FLOAT) for each in given)
        if not literal or host in _NOT_ON_HOST or (isinstance(host, type) and host not in (int, float)):
            return None
        if host in _COUNTS and any(_value(each) > _LARGEST_COUNT for each in given):
            return None
        try:
            with np.errstate(all="ignore", divide="raise"):
                result = host(*map(_value, args), **{name: _value(each) for name, each in keywords.items()})
        except (ArithmeticError, TypeError, ValueError):
            return None
        parts = [np.asarray(each).item() for each in (result if isinstance(result, tuple) else [result])]
        if any(isinstance(each, complex) for each in parts):
            return None
        if any(each != each or (isinstance(each, int) and abs(each) > ABSTRACT_INT.highest) for each in parts):
            return None
        terms = [Const(_LITERALS[type(each)], each) for each in parts]
        return self.tuple_of(terms) if isinstance(result, tuple) else terms[0]


def _value(term: Term | None) -> Any:
    return term.value if isinstance(term, Const) else None


def _check_arguments(call: Call, rule: Rule, args: Sequence[Term | None], keywords: Mapping[str, Term | None]) -> None:
    if isinstance(rule, Elementwise):
        if keywords:
            raise call.error(f"cannot take the keyword '{next(iter(keywords))}' in a kernel")
        if len(args) != rule.arity:
            raise call.error(f"takes {plural(rule.arity, 'argument')}, not {len(args)}")
    signature = _signature(rule)
    try:
        bound = signature.bind(call, *args, **keywords).arguments
    except TypeError as error:
        raise CompileError(f"cannot call {call.name} like this in a kernel: {error}", call.span) from None
    for name, value in bound.items():
        required = signature.parameters[name].default is not None
        if (value is None and required) or (type(value) is tuple and None in value):
            raise call.error("cannot take None here")
