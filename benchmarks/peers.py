"""The ways to run a benchmark kernel: through loomc, and through the compilers that it is measured against."""

from __future__ import annotations

import functools
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from problems import Array, Kernel, Problem

from loomc.runtime import Device, DeviceUnavailable
from loomc.runtime.device import Binding, Buffer, Pipeline, Signature
from loomc.runtime.devices import open_device


class Lacking(Exception):
    """This machine cannot run a peer."""


class Trial(Protocol):
    """A compiled kernel with its inputs in place and its outputs poisoned."""

    device_name: str

    def run(self, count: int) -> float:
        """The seconds, by the device's clock, that this many dispatches take."""

    def outputs(self) -> list[Array]: ...


class DeviceTrial:
    def __init__(self, pipeline: Pipeline, problem: Problem) -> None:
        self._pipeline, self._problem, self._device = pipeline, problem, pipeline.device
        self.device_name = self._device.name
        self._buffers = [upload(self._device, each) for each in (*problem.inputs, *problem.outputs, *problem.uniforms)]

    def run(self, count: int) -> float:
        device = self._device

        def work() -> None:
            for _ in range(count):
                device.dispatch(self._pipeline, self._buffers, b"", self._problem.groups)

        recording = device.record(work)
        return device.time(lambda: device.replay(recording))

    def outputs(self) -> list[Array]:
        found = [np.empty_like(each) for each in self._problem.outputs]
        for buffer, out in zip(self._buffers[len(self._problem.inputs) :], found, strict=False):
            self._device.read(buffer, out)
        return found


class CudaTrial:
    def __init__(self, kernel: Kernel, problem: Problem) -> None:
        self._cupy = cupy = import_cupy()
        self.device_name: str = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
        self._function = cupy.RawKernel(kernel.source("cu").read_text(), kernel.name, tuple(_macros(problem.defines)))
        self._outputs = [cupy.asarray(each) for each in problem.outputs]
        self._launch = (
            problem.groups,
            kernel.workgroup_size,
            (*map(cupy.asarray, problem.inputs), *self._outputs, *problem.parameters),
        )

    def run(self, count: int) -> float:
        start, end = self._cupy.cuda.Event(), self._cupy.cuda.Event()
        start.record()
        for _ in range(count):
            self._function(*self._launch)
        end.record()
        end.synchronize()
        return float(self._cupy.cuda.get_elapsed_time(start, end)) / 1e3

    def outputs(self) -> list[Array]:
        return [each.get() for each in self._outputs]


def through_loomc(kernel: Kernel, problem: Problem) -> Trial:
    compiler: Any = import_module("loomc")
    return from_spirv(compiler.load(kernel.source("wgsl"), defines=problem.defines).spirv, kernel, problem)


def through_naga(kernel: Kernel, problem: Problem) -> Trial:
    device: Any = _device_for("wgpu", kernel)
    pipeline = device.load_wgsl(kernel.source("wgsl").read_text(), _signature(kernel, problem), problem.defines)
    return DeviceTrial(pipeline, problem)


def through_glslang(kernel: Kernel, problem: Problem) -> Trial:
    return from_spirv(compile_glsl(kernel.source("comp").read_text(), problem.defines), kernel, problem)


def from_spirv(code: bytes, kernel: Kernel, problem: Problem) -> Trial:
    return DeviceTrial(_device_for("vulkan", kernel).load(code, _signature(kernel, problem)), problem)


Peer = Callable[[Kernel, Problem], Trial]
PEERS: dict[str, Peer] = {"loomc": through_loomc, "naga": through_naga, "glslang": through_glslang, "cuda": CudaTrial}


def compile_glsl(source: str, defines: Mapping[str, int]) -> bytes:
    program = shutil.which("glslangValidator") or shutil.which("glslang")
    if program is None:
        raise Lacking("glslangValidator is not installed")
    with tempfile.TemporaryDirectory() as folder:
        text, binary = Path(folder, "kernel.comp"), Path(folder, "kernel.spv")
        text.write_text(source)
        command = [
            program,
            "-V",
            "--quiet",
            "--target-env",
            "vulkan1.1",
            *_macros(defines),
            "-o",
            str(binary),
            str(text),
        ]
        subprocess.run(command, check=True)
        return binary.read_bytes()


def import_cupy() -> Any:
    try:
        cupy = import_module("cupy")
        cupy.cuda.Device().synchronize()
    except (ImportError, RuntimeError) as error:
        raise Lacking(f"CuPy cannot reach a CUDA device ({error})") from None
    return cupy


def upload(device: Device, array: Array) -> Buffer:
    buffer = device.allocate(array.nbytes)
    device.write(buffer, array)
    return buffer


_shared_device = functools.cache(open_device)


def _device_for(kind: str, kernel: Kernel) -> Device:
    try:
        device = _shared_device(kind)
    except DeviceUnavailable as error:
        raise Lacking(str(error)) from None
    if missing := kernel.features - device.features:
        raise Lacking(f"{device.name} lacks {', '.join(sorted(missing))}")
    return device


def _signature(kernel: Kernel, problem: Problem) -> Signature:
    first = len(problem.inputs)
    bindings = tuple(Binding(f"binding {at}", 0, at, False, at >= first) for at in range(first + len(problem.outputs)))
    bindings += tuple(Binding("params", 0, len(bindings), True, False) for _ in problem.uniforms)
    return Signature("main", kernel.workgroup_size, kernel.workgroup_bytes, bindings, 0, kernel.features)


def _macros(defines: Mapping[str, int]) -> list[str]:
    return [f"-D{name}={value}" for name, value in defines.items()]
