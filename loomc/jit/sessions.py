"""Shows a module to a session, which then checks arguments as a launch does without knowing the compiler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from loomc.jit import devices
from loomc.jit.arrays import DeviceArray
from loomc.jit.kernel import Kernel
from loomc.jit.layouts import HostArray, Mismatch
from loomc.jit.parameters import HostCopy
from loomc.runtime.device import Device, Pipeline, Triple
from loomc.runtime.devices.loop_probe import load_probed
from loomc.runtime.errors import DeviceError
from loomc.runtime.sessions.configuration import Configuration, Json, Routine
from loomc.support.diagnostics import CompileError

if TYPE_CHECKING:
    from loomc.jit.module import Module


def configuration(module: Module) -> Configuration:
    def whole() -> tuple[bytes, Json]:
        try:
            return module.spirv, module.reflection
        except CompileError as error:
            raise DeviceError(str(error)) from error

    routines = {name: _Routine(kernel) for name, kernel in module.items()}
    return Configuration(routines, whole, _reference if module._builds else None)


def _reference() -> Device:
    from loomc.jit.reference import ReferenceDevice

    return ReferenceDevice()


class _Routine(Routine):
    def __init__(self, kernel: Kernel) -> None:
        self.name, self.signature, self._kernel = kernel.name, kernel._signature, kernel

    def arrange(self, args: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
        arranged = self._kernel._arrange(args, named)
        for name, arg in zip(self._kernel.parameters, arranged, strict=True):
            if isinstance(arg, DeviceArray):
                problem = "is a device array, and a session takes host values or the arrays that it has mapped"
                raise self._kernel._error(name, Mismatch(TypeError, problem))
        return arranged

    def stage(self, index: int, value: Any) -> HostCopy:
        parameter = self._kernel._buffers[index]
        try:
            return parameter.stage(value)
        except Mismatch as problem:
            raise self._kernel._error(parameter.name, problem) from None

    def accept(self, index: int, array: HostArray) -> None:
        parameter = self._kernel._buffers[index]
        try:
            parameter.accept(array)
        except Mismatch as problem:
            raise self._kernel._error(parameter.name, problem) from None

    def pack(self, scalars: Sequence[Any]) -> bytes:
        return self._kernel._pack_any(scalars)

    def grid(self, groups: Any, threads: Any) -> Triple:
        return self._kernel._grid(groups, threads)

    def load(self, device: Device, noalias: bool) -> Pipeline:
        # The kernel's own table of pipelines would keep the session's device for as long as the module lives.
        origin = self._kernel._origin
        if origin is None:
            return load_probed(device, self._kernel._code, self.signature)
        try:
            return origin._replace(noalias=noalias).load(device)
        except CompileError as error:
            raise DeviceError(str(error)) from error

    def check_sizes(self, device: Device, sizes: Sequence[int]) -> None:
        for parameter, size in zip(self._kernel._buffers, sizes, strict=True):
            try:
                self._kernel._check_length(devices.Device(device), parameter, size)
            except Mismatch as problem:
                raise self._kernel._error(parameter.name, problem) from None
