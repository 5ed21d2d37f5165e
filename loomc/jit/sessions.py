"""Shows a module to a session, which then checks arguments as a launch does without knowing the compiler."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from loomc.driver.artifacts import Artifact
from loomc.jit.arrays import DeviceArray
from loomc.jit.kernel import Kernel
from loomc.jit.layouts import HostArray, Mismatch
from loomc.jit.parameters import HostCopy
from loomc.jit.variants import Builds
from loomc.runtime.device import Device, Pipeline, Triple
from loomc.runtime.errors import DeviceError
from loomc.runtime.sessions.configuration import Configuration, Json, Routine
from loomc.support.diagnostics import CompileError

_T = TypeVar("_T")


def configuration(kernels: Mapping[str, Kernel], whole: Callable[[], Artifact], builds: Builds | None) -> Configuration:
    """Describe a module's kernels to a session. `whole` compiles them into one binary, if a backend asks for it."""

    def binary(back_end: str | None) -> tuple[bytes, Json]:
        with _as_device_errors():
            artifact = _beside_reference(builds, back_end) if builds and back_end else whole()
        return artifact.code, copy.deepcopy(artifact.reflection)

    routines = {name: _Routine(kernel) for name, kernel in kernels.items()}
    return Configuration(routines, binary, _reference if all(each._variant for each in kernels.values()) else None)


def _beside_reference(builds: Builds, back_end: str) -> Artifact:
    """A back end's binary of the very IR that the reference device runs, with its run-time checks."""
    build = builds.get(replace(builds.suited(_reference()), backend=back_end, specialize=False))
    code, reflection = build.whole("pick one with entry=NAME")
    # A cached build's checks have moved with their source only in the kernels' own reflections.
    entries = [each.reflection["entry_points"][0] for each in build.kernels.values()]
    return Artifact(code, {**reflection, "entry_points": entries})


@contextmanager
def _as_device_errors() -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        raise DeviceError(str(error)) from error


def _reference() -> Device:
    from loomc.jit.reference import ReferenceDevice

    return ReferenceDevice()


class _Routine(Routine):
    def __init__(self, kernel: Kernel) -> None:
        self.name, self.signature, self._kernel = kernel.name, kernel._signature, kernel

    def arrange(self, args: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
        if self._kernel._textures:
            raise TypeError(f"{self.name} has textures or samplers, and a session binds only buffers")
        arranged = self._kernel._arrange(args, named)
        for name, arg in zip(self._kernel.parameters, arranged, strict=True):
            if isinstance(arg, DeviceArray):
                problem = "is a device array, and a session takes host values or the arrays that it has mapped"
                raise self._kernel._error(name, Mismatch(TypeError, problem))
        return arranged

    def stage(self, index: int, value: Any) -> HostCopy:
        return self._checked(index, self._kernel._buffers[index].stage, value)

    def accept(self, index: int, array: HostArray) -> None:
        self._checked(index, self._kernel._buffers[index].accept, array)

    def pack(self, scalars: Sequence[Any]) -> bytes:
        return self._kernel._pack_any(scalars)

    def grid(self, groups: Any, threads: Any) -> Triple:
        return self._kernel._grid(groups, threads)

    def load(self, device: Device, noalias: bool) -> Pipeline:
        # The kernel's own table of pipelines would keep the session's device for as long as the module lives.
        with _as_device_errors():
            return self._kernel._load(device, noalias)

    def check_sizes(self, device: Device, sizes: Sequence[int]) -> None:
        for index, (parameter, size) in enumerate(zip(self._kernel._buffers, sizes, strict=True)):
            self._checked(index, self._kernel._check_length, device, parameter, size)

    def _checked(self, index: int, check: Callable[..., _T], *args: Any) -> _T:
        """Call `check`, and name the argument if it finds a mismatch."""
        try:
            return check(*args)
        except Mismatch as problem:
            raise self._kernel._error(self._kernel.parameters[index], problem) from None
