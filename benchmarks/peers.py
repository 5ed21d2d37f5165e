"""The ways to run a benchmark kernel: through loomc, and through the compilers that it is measured against."""

from __future__ import annotations

import functools
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

import numpy as np
from environment import Lacking, import_cupy
from problems import Array, Kernel, Problem
from webgpu import WebGpuTrial

from loomc.driver.job import Job
from loomc.driver.options import Options
from loomc.runtime import DeviceUnavailable
from loomc.runtime.device import Binding, Buffer, Device, Recording, Signature
from loomc.runtime.devices import open_device
from loomc.support.sources import read_source


class Trial(Protocol):
    """A compiled kernel with its inputs in place."""

    device_name: str
    #: An invocation's "registers" and "local_bytes", where the driver tells.
    statistics: dict[str, int]

    def outputs(self) -> list[Array]:
        """What one dispatch makes of the problem's outputs. It is called once, before `run`."""

    def run(self, count: int) -> float:
        """The seconds, by the device's clock, that this many dispatches take."""


class Resident:
    """A problem on one of loomc's devices, which any number of binaries can take turns on."""

    def __init__(self, kernel: Kernel, problem: Problem, kind: str) -> None:
        self.device = device = device_of(kind)
        if missing := kernel.features - device.features:
            raise Lacking(f"{device.name} lacks {', '.join(sorted(missing))}")
        self.signature, self.groups = _signature(kernel, problem), problem.groups
        self._initial = [upload(device, each) for each in problem.outputs]
        self._outputs = [device.allocate(each.nbytes) for each in problem.outputs]
        self._found = [np.empty_like(each) for each in problem.outputs]
        inputs, uniforms = ([upload(device, each) for each in arrays] for arrays in (problem.inputs, problem.uniforms))
        self.buffers = [*inputs, *self._outputs, *uniforms]

    def reset(self) -> None:
        for initial, output in zip(self._initial, self._outputs, strict=True):
            self.device.copy(initial, 0, output, 0, output.nbytes)

    def read(self) -> list[Array]:
        """The outputs, in arrays that the next call overwrites."""
        for output, found in zip(self._outputs, self._found, strict=True):
            self.device.read(output, found)
        return self._found


class BinaryTrial:
    def __init__(self, code: bytes, resident: Resident) -> None:
        self._resident, self._device = resident, resident.device
        self._pipeline = self._device.load(code, resident.signature)
        self._recordings: dict[int, Recording] = {}
        self.device_name, self.statistics = self._device.name, self._pipeline.statistics()

    def outputs(self) -> list[Array]:
        self._resident.reset()
        self._dispatch(1)
        return self._resident.read()

    def run(self, count: int) -> float:
        device = self._device
        if count not in self._recordings:
            self._recordings[count] = device.record(lambda: self._dispatch(count))
        return device.time(lambda: device.replay(self._recordings[count]))

    def _dispatch(self, count: int) -> None:
        for _ in range(count):
            self._device.dispatch(self._pipeline, self._resident.buffers, b"", self._resident.groups)


class CudaTrial:
    def __init__(self, kernel: Kernel, problem: Problem) -> None:
        self._cupy = cupy = import_cupy()
        self.device_name: str = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
        self._function = cupy.RawKernel(kernel.source("cu").read_text(), kernel.name, tuple(_macros(problem.defines)))
        self.statistics = {"registers": self._function.num_regs, "local_bytes": self._function.local_size_bytes}
        self._outputs = [cupy.asarray(each) for each in problem.outputs]
        arguments = *map(cupy.asarray, problem.inputs), *self._outputs, *problem.parameters
        self._launch = problem.groups, kernel.workgroup_size, arguments

    def outputs(self) -> list[Array]:
        self._function(*self._launch)
        return [each.get() for each in self._outputs]

    def run(self, count: int) -> float:
        start, end = self._cupy.cuda.Event(), self._cupy.cuda.Event()
        start.record()
        for _ in range(count):
            self._function(*self._launch)
        end.record()
        end.synchronize()
        return float(self._cupy.cuda.get_elapsed_time(start, end)) / 1e3


#: The peers that run what they compile. The others give SPIR-V, but for loomc's PTX.
SELF_CONTAINED: dict[str, Callable[[Kernel, Problem], Trial]] = {
    "naga": functools.partial(WebGpuTrial, "wgpu"),
    "tint": functools.partial(WebGpuTrial, "wgpudawn"),
    "cuda": CudaTrial,
}
RIVALS = ("naga", "tint", "glslang", "cuda")
PEERS = ("loomc", "ptx", *RIVALS)


def compile_wgsl(path: Path, options: Options) -> bytes:
    """Through loomc. Any exception comes back as its text, since this runs in another process."""
    try:
        build = Job(read_source(str(path)), "wgsl", options).build(lambda warning: None, cached=False)
    except Exception as error:
        raise RuntimeError(f"{type(error).__name__}: {error}") from None
    return build.kernels["main"].code


def compile_glsl(source: str, defines: Mapping[str, int]) -> bytes:
    program = shutil.which("glslangValidator") or shutil.which("glslang")
    if program is None:
        raise Lacking("glslangValidator is not installed")
    with tempfile.TemporaryDirectory() as folder:
        text, binary = Path(folder, "kernel.comp"), Path(folder, "kernel.spv")
        text.write_text(source)
        flags = "-V", "--quiet", "--target-env", "vulkan1.1", *_macros(defines)
        subprocess.run([program, *flags, "-o", str(binary), str(text)], check=True)
        return binary.read_bytes()


def upload(device: Device, array: Array) -> Buffer:
    buffer = device.allocate(array.nbytes)
    device.write(buffer, array)
    return buffer


@functools.cache
def device_of(kind: str) -> Device:
    try:
        return open_device(kind)
    except DeviceUnavailable as error:
        raise Lacking(str(error)) from None


def _signature(kernel: Kernel, problem: Problem) -> Signature:
    roles = ["input"] * len(problem.inputs) + ["output"] * len(problem.outputs) + ["uniform"] * len(problem.uniforms)
    bindings = (Binding(f"binding {at}", 0, at, role == "uniform", role == "output") for at, role in enumerate(roles))
    return Signature("main", kernel.workgroup_size, kernel.workgroup_bytes, tuple(bindings), 0, kernel.features)


def _macros(defines: Mapping[str, int]) -> list[str]:
    return [f"-D{name}={value}" for name, value in defines.items()]
