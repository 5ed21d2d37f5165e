"""Moves large constant tables into a buffer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import Field, Type, constants, types
from loomc.passes.canonical.split_aggregates import MOST_LEAVES
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.interface import add_buffer
from loomc.passes.support.relocation import relocate, with_words


@dataclass(frozen=True)
class BindTablesPass(FunctionPass):
    """Moves each read-only private variable of more than `most` scalars and vectors into one more storage buffer,
    whose contents the reflection gives. SPIR-V has no constant memory, so a driver may fill a copy of a table in each
    invocation, and take minutes to compile that.

    It is for kernels that loomc's runtime loads, and needs calls inlined. Results do not change.
    """

    name = "bind-tables"
    most: int = MOST_LEAVES

    def run(self, function: loom.FuncOp) -> None:
        held = {each: loom.pointer_type(each) for each in loom.globals_used(function, "private")}
        tables = [each for each in held if not held[each].writable and held[each].pointee.leaves > self.most]
        if not tables:
            return
        fields = [Field(f"table{index}", with_words(held[each].pointee)) for index, each in enumerate(tables)]
        whole = types.struct("Tables", fields)
        contents = bytearray(types.round_up(whole.size, 4))
        _pack(contents, 0, whole, tuple([loom.global_of(each).initial_value for each in tables]))
        buffer, b = add_buffer(function, "tables", whole, False, contents=contents.hex()), Builder(function)
        with b.at_top():
            places = {each: b.access(buffer, index) for index, each in enumerate(tables)}
        relocate(b, places)


def _pack(contents: bytearray, offset: int, type_: Type, value: Any) -> None:
    if not type_.is_aggregate:
        contents[offset : offset + type_.size] = constants.to_bytes(type_, value)
    else:
        for index, each in enumerate(value):
            _pack(contents, offset + type_.offset(index), type_.part(index), each)
