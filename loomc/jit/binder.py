"""Lets the runtime's looms, which know no compiler, dispatch the JIT's kernels."""

from __future__ import annotations

import weakref
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from loomc.jit import builtin_kernels
from loomc.runtime.device import Device, Pipeline
from loomc.runtime.looms.binder import Binder, Need

#: As convert.flow numbers them.
_FORMATS = ("f32", "f16", "bf16", "int8", "int4", "ternary", "binary")

#: A pipeline, its packed scalars, and what it needs of each buffer.
LoomCall = tuple[Pipeline, bytes, Sequence[Need]]


class Dispatchable:
    """What a loom can dispatch: a module's kernel, or a `@loomc.jit` function.

    It does not derive from `ABC`, whose `isinstance` would add a fifth to the time of a dispatch.
    """

    @abstractmethod
    def _on_loom(self, device: Device, args: Sequence[Any], named: dict[str, Any]) -> LoomCall:
        """Prepare a dispatch. The arguments are only the scalars, since the loom supplies the buffers."""


class KernelBinder(Binder):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._needs: weakref.WeakKeyDictionary[Pipeline, Sequence[Need]] = weakref.WeakKeyDictionary()
        self._last: Pipeline | None = None

    def bind(self, kernel: Any, args: Sequence[Any], named: dict[str, Any]) -> tuple[Pipeline, bytes]:
        if isinstance(kernel, Pipeline):
            return super().bind(kernel, args, named)
        if not isinstance(kernel, Dispatchable):
            raise TypeError(f"a loom takes a module's kernel or a @loomc.jit function, not {type(kernel).__name__}")
        pipeline, immediates, needs = kernel._on_loom(self.device, args, named)
        if pipeline is not self._last:
            self._needs[pipeline], self._last = needs, pipeline
        return pipeline, immediates

    def needs(self, pipeline: Pipeline) -> Sequence[Need]:
        return self._needs.get(pipeline) or super().needs(pipeline)

    def converter(self, source: str, target: str) -> Pipeline:
        formats = {"SOURCE": _FORMATS.index(source), "TARGET": _FORMATS.index(target)}
        return builtin_kernels.load(self.device, "convert.flow", **formats)

    def guard(self) -> Pipeline:
        return builtin_kernels.load(self.device, "guard.flow")
