"""Links functions of loomc's own WGSL libraries into a module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from loomc.diagnostics import Report, Source
from loomc.dialects import loom
from loomc.dialects.arith import ArithOp
from loomc.dialects.builder import Builder
from loomc.dialects.core import Value, types_of
from loomc.dialects.types import Scalar, Type, with_scalar
from loomc.driver import pipeline
from loomc.frontends.request import Request
from loomc.frontends.sources import read_source
from loomc.passes.lower_precision import LowerPrecisionPass
from loomc.passes.mark_exact import MarkExactPass

_read = cache(read_source)


class Library:
    """Collects calls, and then adds the functions that they need."""

    def __init__(self, title: str, files: Sequence[Path], fuses: bool = False, exact: bool = True) -> None:
        """`fuses` promises that `fma` rounds once. The files have it as the constant FUSES.

        `exact` says that their error analysis allows no change to their arithmetic.
        """
        #: No kernel's name has a dot.
        self._prefix = f"{title}."
        self._files = files
        self._fuses, self._exact = fuses, exact
        self._needed: dict[str, list[Type]] = {}

    def call(self, b: Builder, name: str, args: Sequence[Value], result: Type) -> Value:
        self._needed[name] = types_of(args)
        return b.add(loom.CallOp, args, (result,), self._prefix + name).result

    def replace(self, module: ModuleOp, wanted: Callable[[ArithOp], bool], scalars: Sequence[Scalar]) -> None:
        """Turn the wanted ops on some scalars into a call for each lane, as of `f64_exp`, in the last scalar."""
        wide = scalars[-1]
        for function in loom.functions(module):
            b = Builder(function)
            for op in function.body.everything():
                if isinstance(op, ArithOp) and (shape := op.result.type).scalar in scalars and wanted(op):
                    b.before(op)
                    args = [b.convert(each, with_scalar(shape, wide)) for each in op.args]
                    rows = list(zip(*map(b.parts, args), strict=True)) if shape.count else [tuple(args)]
                    lanes = [self.call(b, f"{wide}_{op.short}", row, wide) for row in rows]
                    op.replace_with(b.convert(b.construct(args[0].type, lanes) if shape.count else lanes[0], shape))

    def link(self, module: ModuleOp) -> bool:
        """Says whether there were any calls."""
        if not self._needed:
            return False
        from loomc.frontends import wgsl

        # The front end keeps only the functions that a kernel reaches.
        calls = "".join(f"{name}({''.join(f'{each}(),' for each in given)});" for name, given in self._needed.items())
        kernel = f"@compute @workgroup_size(1) fn root() {{ {calls} }}"
        root = Source("library", f"const FUSES = {str(self._fuses).lower()}; {kernel}")
        library = wgsl.lower(Request(root, Report(strict=True), [*map(_read, self._files)], {}, trusted=True))
        loom.kernels(library)[0].remove()
        for op in loom.top_level(library).everything():
            if isinstance(op, loom.FuncOp):
                op.data["name"] = self._prefix + op.symbol
            elif isinstance(op, loom.CallOp):
                op.data = self._prefix + op.data
        for each in (LowerPrecisionPass(fuses=self._fuses), *pipeline.prepare_library()):
            if self._exact or not isinstance(each, MarkExactPass):
                each.apply(Context(), library)
        top = loom.top_level(module)
        top.take(loom.top_level(library).contents(), top.first)
        return True
