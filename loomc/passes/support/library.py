"""Links functions of loomc's own WGSL libraries into a module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path

from xdsl.context import Context

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import F16, ModuleOp, Pointer, Scalar, Type, Value, scalar_of, top_level, types_of, with_scalar
from loomc.ir.cloning import clone_module
from loomc.passes.canonical.build_ssa import TO_REGISTERS
from loomc.passes.canonical.dce import DcePass
from loomc.passes.canonical.mark_exact import MarkExactPass
from loomc.passes.canonical.simplify import SimplifyPass
from loomc.passes.lower.lower_precision import LowerPrecisionPass, round_f16
from loomc.passes.optimize.unroll import UnrollPass
from loomc.passes.support.base import PassContext, ReadWgsl
from loomc.support.diagnostics import Source
from loomc.support.sources import read_source

_UNROLL = UnrollPass(budget=64, gainful_budget=256)
#: None of these changes a function's arithmetic, on which its error analysis rests.
_PREPARATION = (MarkExactPass(), *TO_REGISTERS, _UNROLL, *TO_REGISTERS, SimplifyPass(), DcePass())

_BUFFER = "@group(0) @binding(0) var<storage> passed_buffer: array<u32>;"

_read = cache(read_source)


class Library:
    """Collects calls, and then adds the functions that they need.

    Their arithmetic is exact, since their error analysis allows no change to it. But in a function whose name starts
    with `rough_`, a division is approximate.
    """

    def __init__(self, title: str, files: Sequence[Path], fuses: bool = False, **facts: bool) -> None:
        """`fuses` promises that `fma` rounds once. The files have it as the constant FUSES, and each fact likewise."""
        #: No kernel's name has a dot.
        self._prefix = f"{title}."
        self._files = tuple(files)
        self._facts = {"fuses": fuses, **facts}
        self._needed: dict[str, list[Type]] = {}

    def call(self, b: Builder, name: str, args: Sequence[Value], result: Type) -> Value:
        """An argument is a value, or a pointer to a read-only buffer of u32."""
        self._needed[name] = types_of(args)
        return b.add(loom.CallOp, args, (result,), callee=self._prefix + name).result

    def replace(self, module: ModuleOp, wanted: Callable[[arith.ArithOp], bool], scalars: Sequence[Scalar]) -> None:
        """Turn the wanted ops on some scalars into a call for each lane, as of `f64_exp`, in the last scalar."""

        def widened(type_: Type) -> Type:
            return with_scalar(type_, scalars[-1]) if type_.kind == "f" else type_

        for function in loom.functions(module):
            b = Builder(function)
            for op in function.body.find(arith.ArithOp):
                if op.args[0].type.scalar in scalars and wanted(op):
                    b.before(op)
                    type_, args = widened(op.result.type), [b.convert(each, widened(each.type)) for each in op.args]
                    rows = list(zip(*map(b.parts, args), strict=True)) if type_.count else [tuple(args)]
                    lanes = [self.call(b, f"{scalars[-1]}_{op.short}", row, scalar_of(type_)) for row in rows]
                    value = b.construct(type_, lanes) if type_.count else lanes[0]
                    if op.result.type.scalar is F16:
                        value = round_f16(b, type_, value)
                    op.replace_with(b.convert(value, op.result.type))

    def link(self, ctx: Context, module: ModuleOp) -> bool:
        """Says whether there were any calls."""
        if not self._needed:
            return False
        needed = sorted(self._needed.items())
        # The front end keeps only the functions that a kernel reaches.
        calls = "".join(f"{name}({', '.join(map(_argument, given))});" for name, given in needed)
        facts = "".join(f"const {name.upper()} = {str(holds).lower()};" for name, holds in self._facts.items())
        root = f"{facts} {_BUFFER} @compute @workgroup_size(1) fn main() {{ {calls} }}"
        assert isinstance(ctx, PassContext)
        library = clone_module(_compile(ctx.read_wgsl, self._prefix, self._files, root, self._facts["fuses"]))
        top = top_level(module)
        top.take(top_level(library).contents(), top.first)
        return True


def _argument(type_: Type) -> str:
    return "&passed_buffer" if isinstance(type_, Pointer) else f"{type_}()"


@lru_cache(64)
def _compile(read_wgsl: ReadWgsl, prefix: str, files: tuple[Path, ...], root: str, fuses: bool) -> ModuleOp:
    library = read_wgsl(Source("library", root), [*map(_read, files)])
    main = loom.kernels(library)[0]
    for unwanted in (main, *map(loom.global_of, main.args)):
        unwanted.remove()
    for function in loom.functions(library):
        for op in function.body.walk():
            if isinstance(op, loom.CallOp):
                op.callee = prefix + op.callee
            elif isinstance(op, arith.Div) and function.symbol.startswith("rough_"):
                op.fp_mode = arith.APPROXIMATE
        function.symbol = prefix + function.symbol
    for each in (LowerPrecisionPass(fuses=fuses, bounded=True), *_PREPARATION):
        each.apply(Context(), library)
    return library
