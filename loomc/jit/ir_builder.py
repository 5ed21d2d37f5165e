"""The `ir_*` builder of .flow, for Python programs that generate kernels."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from loomc.driver.job import Job
from loomc.frontends.graphs import FUNCTIONS, Graph, GraphError, import_graph
from loomc.frontends.graphs.graph import SETTINGS, TYPE_CODES, small_count
from loomc.frontends.python.sources import Callers
from loomc.frontends.python.surface import intrinsic
from loomc.frontends.request import Request
from loomc.frontends.typed.program import Program
from loomc.jit.module import Module, build_module, make_options
from loomc.support.diagnostics import CompileError, suggest

_CODES = {id(intrinsic(str(scalar))): code for code, scalar in TYPE_CODES.values()} | {id(bool): TYPE_CODES["BOOL"][0]}


class IrBuilder:
    """Builds a kernel one operation at a time, as the `ir_*` builtins of .flow do.

    Each `ir_x(...)` of .flow is the method `x(...)` here, and `ir_not` is `bit_not`. Binding `input_count` is the
    output. Types are named as `loomc.f32`, `loomc.u32`, `loomc.u64` and `bool`.
    """

    def __init__(
        self, name: str = "main", *, input_count: int = 1, shared_size: int = 0, workgroup_size: int = 256
    ) -> None:
        self._name = name
        self._finished = False
        self._callers = Callers()
        self._span = self._callers.span(sys._getframe(1))
        self._graph = Graph(lambda: self._span)
        given = zip(SETTINGS.items(), map(_plain, (input_count, shared_size, workgroup_size)), strict=True)
        try:
            self._settings = [small_count(value, setting, most, least) for (setting, (_, least, most)), value in given]
        except GraphError as error:
            raise ValueError(str(error)) from None

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = FUNCTIONS.get("not" if name == "bit_not" else name)
        if function is None:
            near = suggest(name, FUNCTIONS)
            raise AttributeError(f"IrBuilder has no '{name}'" + (f"; {near}" if near else ""))

        def call(*args: Any, **named: Any) -> Any:
            self._span = self._callers.span(sys._getframe(1))
            if self._finished:
                note = "start another IrBuilder"
                raise CompileError("this kernel has been compiled, so it cannot change", self._span, note)
            if named:
                raise CompileError(f"{name} takes its arguments by position, not as '{min(named)}='", self._span)
            for number, each in enumerate(args, 1):
                if getattr(each, "graph", self._graph) is not self._graph:
                    raise CompileError(f"argument {number} of {name} belongs to another IrBuilder", self._span)
            try:
                return function(self._graph, *map(_plain, args))
            except GraphError as error:
                raise CompileError(str(error), self._span) from None

        return call

    def __dir__(self) -> list[str]:
        return sorted({*FUNCTIONS, "bit_not", "compile"} - {"not"})

    def compile(self, **options: Any) -> Module:
        """Finish the kernel. The options are `opt`, `fp`, `f64`, `unchecked` and `strict`."""
        self._span, self._finished = self._callers.span(sys._getframe(1)), True
        job = Job(self._span.source, "python", make_options(options, ("entry", "defines")), (), self._lower)
        return build_module(job, cached=False)

    def _lower(self, request: Request) -> ModuleOp:
        program = Program(request.report)
        import_graph(program, self._graph, self._name, *self._settings)
        return program.module


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else _CODES.get(id(value), value)
