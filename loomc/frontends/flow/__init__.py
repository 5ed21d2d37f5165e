"""The .flow front end."""

from __future__ import annotations

from collections.abc import Callable

from loomc.frontends.flow import module
from loomc.frontends.request import Request
from loomc.ir import ModuleOp

__all__ = ["lower"]


def lower(request: Request, assemble: Callable[[ModuleOp], bytes]) -> ModuleOp:
    if not request.report.recovers:
        return module.lower(request, assemble)
    from loomc.frontends.flow.checking import check

    return check(request, assemble)
