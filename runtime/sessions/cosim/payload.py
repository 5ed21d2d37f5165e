"""An invocation as the words that a design gets."""

from __future__ import annotations

import numpy as np

from loomc.runtime.device import Triple
from loomc.runtime.sessions.configuration import Array
from loomc.support.cosim_ports import GROUPS, descriptor


class Payload:
    """The workgroup counts, a descriptor for each binding, the push constants, and then the buffers.

    Those that the kernel writes come last, from the word `outputs` on. A buffer that is bound twice is there once.
    """

    def __init__(self, groups: Triple, buffers: list[Array], written: list[bool], immediates: bytes) -> None:
        self._groups, self._bindings, self._immediates = groups, buffers, immediates
        self._written = {id(raw): raw for raw, writes in zip(buffers, written, strict=True) if writes}
        self._starts: dict[int, int] = {}
        self.length = descriptor(len(buffers)) + len(immediates) // 4
        self._place([each for each in buffers if id(each) not in self._written])
        self.outputs = self.length
        self._place(list(self._written.values()))

    def _place(self, buffers: list[Array]) -> None:
        for raw in buffers:
            if id(raw) not in self._starts:
                self._starts[id(raw)] = self.length
                self.length += -(-raw.size // 4)

    def pack(self) -> bytes:
        words = np.zeros(self.length, "<u4")
        words[GROUPS : GROUPS + 3] = self._groups
        words[descriptor(len(self._bindings)) :][: len(self._immediates) // 4] = np.frombuffer(self._immediates, "<u4")
        for binding, raw in enumerate(self._bindings):
            words[descriptor(binding) :][:2] = self._starts[id(raw)], raw.size
            words[self._starts[id(raw)] :].view(np.uint8)[: raw.size] = raw
        return words.tobytes()

    def unpack(self, outputs: bytes) -> None:
        """Update the written buffers from the words that the design has returned."""
        for key, raw in self._written.items():
            raw[:] = np.frombuffer(outputs, np.uint8, raw.size, 4 * (self._starts[key] - self.outputs))
