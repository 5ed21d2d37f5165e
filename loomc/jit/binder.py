"""Shows the runtime's looms the kernels and arrays of the JIT, and compiles the kernels that they need."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from loomc.jit.arrays import DeviceArray
from loomc.jit.devices import Device
from loomc.jit.kernel import Kernel
from loomc.jit.module import load
from loomc.runtime.device import Buffer, Pipeline
from loomc.runtime.looms.binder import Binder, Need

_CONVERT = Path(__file__).with_name("convert.flow")
_GUARD = Path(__file__).with_name("guard.flow")
#: As convert.flow numbers them.
_FORMATS = ("f32", "f16", "bf16", "int8", "int4", "ternary", "binary")


class JitBinder(Binder):
    def __init__(self, device: Device) -> None:
        super().__init__(device._backend)
        self._outer = device
        self._needs: weakref.WeakKeyDictionary[Pipeline, list[Need]] = weakref.WeakKeyDictionary()
        self._converters: dict[tuple[str, str], Pipeline] = {}
        self._last: Pipeline | None = None

    def bind(self, kernel: Any, args: Sequence[Any], named: dict[str, Any]) -> tuple[Pipeline, bytes]:
        if isinstance(kernel, Pipeline):
            return super().bind(kernel, args, named)
        if not isinstance(kernel, Kernel):
            kernel, args = _resolved(kernel, args, named)
            named = {}
        # A loom never binds a buffer twice.
        pipeline = kernel._pipeline(self._outer, noalias=True)
        if pipeline is not self._last:
            if pipeline not in self._needs:
                self._needs[pipeline] = [
                    Need(each.fixed, not each.untyped and each.scalars == {np.dtype(np.float32)})
                    for each in kernel._buffers
                ]
            self._last = pipeline
        if len(args) == 1 and type(args[0]) is bytes and not named:
            return pipeline, args[0]
        if named or len(args) != len(kernel._scalars):
            if len(args) > len(kernel._scalars):
                names = ", ".join(kernel.parameters[kernel._count :]) or "none"
                raise TypeError(f"on a loom, {kernel.name} takes only its scalars ({names}), not {len(args)} arguments")
            args = kernel._arrange([None] * kernel._count + list(args), named)[kernel._count :]
        return pipeline, kernel._pack_any(args)

    def needs(self, pipeline: Pipeline) -> Sequence[Need]:
        return self._needs.get(pipeline) or super().needs(pipeline)

    def buffer_of(self, values: object) -> Buffer | None:
        return values._buffer if isinstance(values, DeviceArray) else None

    def converter(self, source: str, target: str) -> Pipeline:
        if (source, target) not in self._converters:
            module = load(_CONVERT, defines={"SOURCE": _FORMATS.index(source), "TARGET": _FORMATS.index(target)})
            self._converters[source, target] = module["convert"]._pipeline(self._outer, noalias=True)
        return self._converters[source, target]

    def guard(self) -> Pipeline:
        return load(_GUARD)["guard"]._pipeline(self._outer, noalias=True)


def _resolved(function: Any, args: Sequence[Any], named: dict[str, Any]) -> tuple[Kernel, Sequence[Any]]:
    """The kernel of a `@loomc.jit` function, and its scalars, from the arguments that are not arrays."""
    from loomc.jit.function import Function

    if not isinstance(function, Function):
        raise TypeError(f"a loom takes a module's kernel or a @loomc.jit function, not {type(function).__name__}")
    layout, parameters = function._layout, list(function._signature.parameters.values())
    if layout.shaped:
        raise TypeError(f"a loom's buffers are flat, but {function._name} has an array of several dimensions")
    others = [each for index, each in enumerate(parameters) if index not in layout.arrays]
    given = iter(function._bind(function._signature.replace(parameters=others), args, named))
    # An array that takes any dtype is compiled for f32.
    whole = [np.empty(0, np.float32) if index in layout.arrays else next(given) for index in range(len(parameters))]
    kernel, arranged = function._resolve(whole)
    return kernel, arranged[kernel._count :]
