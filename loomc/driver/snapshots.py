"""Copies a module, so that passes can change one and leave the other."""

from __future__ import annotations

import copy

from xdsl.dialects.builtin import ModuleOp

from loomc.dialects import loom
from loomc.frontends.request import Request
from loomc.ir.core import Block, Op, Value


class Snapshot:
    """A module as it is now. It stands in for the front end that made it."""

    def __init__(self, module: ModuleOp) -> None:
        self._module = _duplicate(module)

    def __call__(self, request: Request) -> ModuleOp:
        return self.copy()

    def copy(self) -> ModuleOp:
        return _duplicate(self._module)


def _duplicate(module: ModuleOp) -> ModuleOp:
    values: dict[Value, Value] = {}
    twins: dict[Op, Op] = {}

    def pair(originals: tuple[Value, ...], copies: tuple[Value, ...]) -> None:
        for old, new in zip(originals, copies, strict=True):
            values[old] = new
            new.suggest_label(old.label)

    def fill(source: Block, target: Block) -> None:
        pair(source.params, target.params)
        for op in source.contents():
            blocks = [Block(each.type for each in block.params) for block in op.blocks]
            data = copy.copy(op.data) if isinstance(op.data, dict) else op.data
            twin = twins[op] = type(op)((), [each.type for each in op.outputs], data, blocks, op.span)
            target.insert(twin)
            pair(op.outputs, twin.outputs)
            for old, new in zip(op.blocks, blocks, strict=True):
                fill(old, new)

    result = ModuleOp([])
    fill(loom.top_level(module), loom.top_level(result))
    # A function may come before a global that it uses.
    for op, twin in twins.items():
        twin.set_args([values[each] for each in op.args])
    return result
