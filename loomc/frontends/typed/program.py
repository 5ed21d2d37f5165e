"""A module under construction: its globals, its functions and the limits on its types."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from loomc.dialects import loom
from loomc.frontends.typed.pragmas import exact_functions, gradient_rules
from loomc.frontends.typed.terms import ConstantError, concrete
from loomc.ir import F32, Block, ModuleOp, Op, Pointer, Type, Value, pointer, top_level
from loomc.support import limits
from loomc.support.diagnostics import CompileError, Report, Span


class Program:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.module = ModuleOp([])
        self._top = top_level(self.module)
        self._last_global: Op | None = None
        self._exact_functions = cache(partial(exact_functions, report=report))
        self._gradient_rules = cache(partial(gradient_rules, report=report))
        #: As for a `Request`.
        self.differentiates = False
        self._symbols: dict[str, int] = {}
        #: The number of invocations in a workgroup of the kernel that is being built.
        self.invocations = 1
        #: The workgroup memory that builtins use, by its type. Its size depends on `invocations`.
        self.scratches: dict[Type, Value] = {}
        #: The type of a float when nothing asks for another.
        self.real = F32
        #: Whether the kernel that is being built may make a tile.
        self.has_tiles = False

    def concrete(self, type_: Type) -> Type:
        return concrete(type_, self.real)

    def variable(self, name: str, held: Pointer, span: Span | None, **properties: Any) -> Value:
        if held.space in ("private", "workgroup"):
            check_variable(held.pointee, span)
        op = loom.GlobalOp((), (held,), loom.GlobalOp.props_of(symbol=name, **properties), (), span)
        self._top.insert(op, self._last_global.following if self._last_global else self._top.first)
        self._last_global = op
        return op.result

    def scratch(self, held: Type, span: Span | None) -> Value:
        if held not in self.scratches:
            self.scratches[held] = self.variable("scratch", pointer("workgroup", held), span)
        return self.scratches[held]

    def function(self, name: str, params: Sequence[Type], span: Span | None, **properties: Any) -> loom.FuncOp:
        """A function with an empty body. It gets a numbered symbol if its name is taken."""
        if span and span.start in self._exact_functions(span.source):
            properties["exact"] = True
        if span and (rule := self._gradient_rules(span.source).get(span.start)):
            properties["gradient"] = rule
        earlier = self._symbols[name] = self._symbols.get(name, -1) + 1
        props = loom.FuncOp.props_of(symbol=f"{name}.{earlier}" if earlier else name, **properties)
        op = loom.FuncOp((), (), props, [Block(params)], span)
        self._top.insert(op)
        return op

    def kernel(self, name: str, size: Sequence[int], span: Span | None, size_span: Span | None = None) -> loom.FuncOp:
        if min(size) < 1:
            raise ConstantError("a workgroup's size must be at least 1", size_span or span)
        if math.prod(size) > limits.WORKGROUP_INVOCATIONS:
            problem = f"a workgroup can have at most {limits.WORKGROUP_INVOCATIONS:,} invocations"
            raise ConstantError(problem, size_span or span)
        self.invocations = math.prod(size)
        return self.function(name, (), span, workgroup_size=(*size, 1, 1)[:3])


def check_type(type_: Type, span: Span | None) -> Type:
    if type_.depth > limits.TYPE_DEPTH:
        raise CompileError(f"this type is nested more than {limits.TYPE_DEPTH} deep", span)
    if type_.mentions > limits.TYPE_MENTIONS:
        raise CompileError(f"this type has more than {limits.TYPE_MENTIONS:,} nested members", span)
    if type_.size > limits.TYPE_BYTES:
        raise CompileError(f"this type takes {type_.size:,} bytes, and the limit is 4 GiB", span)
    return type_


def check_variable(type_: Type, span: Span | None) -> None:
    if type_.size > limits.VARIABLE_BYTES:
        problem = f"{type_} takes {type_.size:,} bytes, and outside a buffer the limit is {limits.VARIABLE_BYTES:,}"
        raise CompileError(problem, span)
