"""Copies a module, so that passes can change one and leave the other."""

from __future__ import annotations

from loomc.frontends.request import Request
from loomc.ir import ModuleOp
from loomc.ir.cloning import clone_module


class Snapshot:
    """A module as it is now. It stands in for the front end that made it."""

    def __init__(self, module: ModuleOp) -> None:
        self._module = clone_module(module)

    def __call__(self, request: Request) -> ModuleOp:
        return self.copy()

    def copy(self) -> ModuleOp:
        return clone_module(self._module)
