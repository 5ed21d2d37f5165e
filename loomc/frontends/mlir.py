"""The front end for the IR's own text, as `--emit mlir` writes it."""

from __future__ import annotations

from loomc.dialects import loom, registry
from loomc.frontends.request import Request
from loomc.ir import ModuleOp
from loomc.ir.text import parse_module
from loomc.support.diagnostics import CompileError


def lower(request: Request) -> ModuleOp:
    if request.includes:
        raise CompileError("IR cannot include other files", request.source.name)
    request.check_defines([], "constant")
    module = parse_module(request.source, registry.dialects())
    wanted = request.wanted(kernel.symbol for kernel in loom.kernels(module))
    if not wanted and not request.checking:
        raise CompileError("there is no kernel to compile", request.source.name)
    for kernel in loom.kernels(module):
        if kernel.symbol not in wanted:
            kernel.remove()
    return module
