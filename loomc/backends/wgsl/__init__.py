"""Writes legalised IR as WGSL, for the wgpu device.

wgpu translates every kernel again with naga, whose SPIR-V reader refuses or misreads much that
loomc emits. Its WGSL reader does not.
"""

from __future__ import annotations

from functools import partial

from loomc.backends.spirv import SpirvBackend
from loomc.backends.wgsl.kernel import ENTRY, emit
from loomc.dialects import loom


class WgslBackend(SpirvBackend):
    """It shares SPIR-V's legalisation, and its binary, which says what features the kernel needs."""

    name = "wgsl"

    def symbol(self, kernel: loom.FuncOp) -> str:
        return ENTRY

    def program(self, kernel: loom.FuncOp) -> object:
        """A function that writes the WGSL, given the bytes by which the device has padded each buffer."""
        return partial(emit, kernel)


BACKEND = WgslBackend()
