"""Lets the runtime's looms, which know no compiler, dispatch the JIT's kernels."""

from __future__ import annotations

import weakref
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from loomc.jit import builtin_kernels
from loomc.runtime.device import Device, Pipeline
from loomc.runtime.looms.binder import Binder, Source

#: As convert.flow numbers them.
_FORMATS = ("f32", "f16", "bf16", "int8", "int4", "ternary", "binary")

#: A pipeline, its packed scalars, and its kernel.
LoomCall = tuple[Pipeline, bytes, Source]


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
        #: A kernel holds its pipelines, so a strong reference to it would keep both for ever.
        self._sources: weakref.WeakKeyDictionary[Pipeline, weakref.ref[Source]] = weakref.WeakKeyDictionary()
        self._last: Pipeline | None = None

    def bind(self, kernel: Any, args: Sequence[Any], named: dict[str, Any]) -> tuple[Pipeline, bytes]:
        if isinstance(kernel, Pipeline):
            return super().bind(kernel, args, named)
        if not isinstance(kernel, Dispatchable):
            raise TypeError(f"a loom takes a module's kernel or a @loomc.jit function, not {type(kernel).__name__}")
        pipeline, immediates, source = kernel._on_loom(self.device, args, named)
        if pipeline is not self._last:
            self._sources[pipeline], self._last = weakref.ref(source), pipeline
        return pipeline, immediates

    def source(self, pipeline: Pipeline) -> Source | None:
        found = self._sources.get(pipeline)
        return found() if found else None

    def converter(self, source: str, target: str) -> Pipeline:
        formats = {"SOURCE": _FORMATS.index(source), "TARGET": _FORMATS.index(target)}
        return builtin_kernels.load(self.device, "convert.flow", **formats)

    def guard(self) -> Pipeline:
        return builtin_kernels.load(self.device, "guard.flow")
