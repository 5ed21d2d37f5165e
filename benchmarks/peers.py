"""The ways to run a benchmark kernel: through loomc, and through the compilers that it is measured against."""

from __future__ import annotations

import functools
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import twins
from environment import Lacking, cuda_seconds, import_cupy
from problems import Array, Kernel, Problem
from webgpu import WebGpuTrial

import loomc
from loomc.driver.job import Job
from loomc.driver.options import Options
from loomc.jit.module import build_module
from loomc.runtime import DeviceUnavailable
from loomc.runtime.device import Binding, Buffer, Device, Pipeline, Recording, Signature
from loomc.support.sources import binary_source, read_source


class Trial(Protocol):
    """A compiled kernel with its inputs in place."""

    device_name: str
    #: An invocation's "registers" and "local_bytes", where the driver tells.
    statistics: dict[str, int]

    def outputs(self) -> list[Array]:
        """What one dispatch makes of the problem's outputs. It is called before `run`."""

    def run(self, count: int) -> float:
        """The seconds, by the device's clock, that this many dispatches take."""


class Resident:
    """A problem on one of loomc's devices, which any number of binaries can take turns on."""

    def __init__(self, kernel: Kernel, problem: Problem, kind: str) -> None:
        self.owner = owner = _open(kind)
        self.device = device = device_of(kind)
        if missing := kernel.features - device.features:
            raise Lacking(f"{device.name} lacks {', '.join(sorted(missing))}")
        self.signature, self.groups = _signature(kernel, problem), problem.groups
        self.immediates = b"".join(each.tobytes() for each in kernel.scalars(problem)) if kernel.function else b""
        self._initial = [owner.array(each) for each in problem.outputs]
        self._outputs = [owner.empty(each.shape, each.dtype) for each in problem.outputs]
        self._found = [np.empty_like(each) for each in problem.outputs]
        uniforms = [] if kernel.function else problem.uniforms
        self.arrays = [*map(owner.array, problem.inputs), *self._outputs, *map(owner.array, uniforms)]
        self.buffers = [each._buffer for each in self.arrays]

    def reset(self) -> None:
        for initial, output in zip(self._initial, self._outputs, strict=True):
            self.device.copy(initial._buffer, 0, output._buffer, 0, output.nbytes)

    def read(self) -> list[Array]:
        """The outputs, in arrays that the next call overwrites."""
        for output, found in zip(self._outputs, self._found, strict=True):
            self.device.read(output._buffer, found)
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
        resident = self._resident
        for _ in range(count):
            self._device.dispatch(self._pipeline, resident.buffers, resident.immediates, resident.groups)


class Launch(NamedTuple):
    """An entry that is called from Python, on one of loomc's devices."""

    kind: str
    target: str | None = None
    disable: tuple[str, ...] = ()


class LaunchTrial:
    """It records calls of the kernel, so it gets whichever variant loomc would choose for a user's launches."""

    def __init__(self, kernel: Kernel, problem: Problem, launch: Launch, resident: Resident) -> None:
        self._resident, self._device = resident, resident.owner
        if launch.target or launch.disable:
            job = job_of(kernel)
            options = replace(job.options, target=launch.target, disable=launch.disable)
            (called,), scalars = build_module(job._replace(options=options), True).values(), kernel.scalars(problem)
        else:
            called, scalars = kernel.function or loomc.load(kernel.source("wgsl"))["main"], problem.parameters
        numbers = [each.item() for each in scalars if kernel.function]
        self._launch = functools.partial(called, *resident.arrays, *numbers, groups=problem.groups)
        self._graphs: dict[int, loomc.Graph] = {}
        self.device_name: str = self._device.name
        self.statistics: dict[str, int] = {}

    def outputs(self) -> list[Array]:
        """It may be called again after `run`, to check the variant that is in use by then."""
        self._resident.reset()
        # Unlike a recorded launch, a timed one is known to have its data.
        self._device.time(self._launch)
        graph = self._device.record(self._launch)
        self._resident.reset()
        graph.replay()
        for _, (pipeline, *_) in graph._recording.commands:
            if isinstance(pipeline, Pipeline):
                self.statistics |= pipeline.statistics()
        return self._resident.read()

    def run(self, count: int) -> float:
        if count not in self._graphs:
            self._graphs[count] = self._device.record(lambda: [self._launch() for _ in range(count)])
        return self._device.time(self._graphs[count].replay)


class CupyTrial:
    _launch: Callable[[], object]

    def __init__(self, problem: Problem) -> None:
        self._cupy = cupy = import_cupy()
        self.device_name: str = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
        self.statistics: dict[str, int] = {}
        self._inputs, self._outputs = ([*map(cupy.asarray, arrays)] for arrays in (problem.inputs, problem.outputs))

    def outputs(self) -> list[Array]:
        self._launch()
        return [each.get() for each in self._outputs]

    def run(self, count: int) -> float:
        return cuda_seconds(self._cupy, self._launch, count)


class CudaTrial(CupyTrial):
    def __init__(self, kernel: Kernel, problem: Problem, flags: tuple[str, ...] = ()) -> None:
        super().__init__(problem)
        source, scalars = cuda_twin(kernel, problem)
        function = self._cupy.RawKernel(source, kernel.name, (*_macros(problem.defines), *flags))
        self.statistics = {"registers": function.num_regs, "local_bytes": function.local_size_bytes}
        arguments = *self._inputs, *self._outputs, *scalars
        self._launch = functools.partial(function, problem.groups, kernel.workgroup_size, arguments)


class CublasTrial(CupyTrial):
    def __init__(self, kernel: Kernel, problem: Problem) -> None:
        super().__init__(problem)
        self._launch = functools.partial(self._cupy.matmul, *self._inputs, out=self._outputs[0])


#: The package of each translator of WGSL.
TRANSLATORS = {"naga": "wgpu", "tint": "wgpudawn"}
#: The entries that give loomc's exported WGSL to a translator, each with the peer that gives it the source.
EXPORTS = {f"wgsl-{each}": each for each in TRANSLATORS}
#: The peers that run what they compile. The others give SPIR-V, but for loomc's PTX.
SELF_CONTAINED: dict[str, Callable[[Kernel, Problem], Trial]] = {
    **{peer: functools.partial(WebGpuTrial, package) for peer, package in TRANSLATORS.items()},
    "cuda": CudaTrial,
    "fast-math": functools.partial(CudaTrial, flags=("--use_fast_math",)),
    "cublas": CublasTrial,
}
#: loomc's own: through Vulkan, through PTX, as machine code, and ahead of time.
ROUTES = ("loomc", "ptx", "sass", "aot")
#: The device of each route that is not through Vulkan.
KINDS = {"ptx": "cuda", "sass": "sass"}
#: cuBLAS is no rival, since it does not run the same algorithm.
RIVALS = ("naga", "tint", "glslang", "cuda", "fast-math")
#: "spirv-in" is loomc on what glslang makes of the GLSL twin.
PEERS = (*ROUTES, "spirv-in", *EXPORTS, *RIVALS, "cublas")


def job_of(kernel: Kernel) -> Job:
    """Its source, with the default options."""
    if kernel.function:
        return kernel.function.compile()._builds.job
    return Job(read_source(str(kernel.source("wgsl"))), "wgsl", Options())


def cuda_twin(kernel: Kernel, problem: Problem) -> tuple[str, tuple[np.generic, ...]]:
    """Its source, and the arguments that follow the buffers."""
    if not kernel.textbook:
        return kernel.source("cu").read_text(), problem.parameters
    twin, arrays = twins.translate(job_of(kernel), kernel.name), [*problem.inputs, *problem.outputs]
    return twin.source, (*kernel.scalars(problem), *(np.uint32(arrays[at].nbytes // by) for at, by in twin.measured))


def compile_function(kernel: Kernel, options: Options) -> bytes:
    """A Python kernel's binary."""
    (artifact,) = job_of(kernel)._replace(options=options).build(lambda warning: None, cached=False).kernels.values()
    return artifact.code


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


def recompile_glsl(source: str, defines: Mapping[str, int], options: Options) -> bytes:
    """Through glslang, and then through loomc."""
    job = Job(binary_source("kernel.spv", compile_glsl(source, defines)), "spv", options)
    return job.build(lambda warning: None, cached=False).kernels["main"].code


def upload(device: Device, array: Array) -> Buffer:
    buffer = device.allocate(array.nbytes)
    device.write(buffer, array)
    return buffer


def keep_warm() -> None:
    """With only Vulkan open, an NVIDIA GPU drops its clock rate between batches. A CUDA context prevents that."""
    with suppress(Lacking):
        _open("cuda")
        return
    with suppress(Lacking):
        import_cupy()


def device_of(kind: str) -> Device:
    return _open(kind)._backend


def _open(kind: str) -> loomc.Device:
    try:
        return loomc.device("cuda", assembler="loomc") if kind == "sass" else loomc.device(kind)
    except DeviceUnavailable as error:
        raise Lacking(str(error)) from None


def _signature(kernel: Kernel, problem: Problem) -> Signature:
    roles = ["input"] * len(problem.inputs) + ["output"] * len(problem.outputs)
    if kernel.function:
        entry, pushed = kernel.function.__name__, 4 * len(kernel.scalars(problem))
    else:
        entry, pushed, roles = "main", 0, roles + ["uniform"] * len(problem.uniforms)
    bindings = (Binding(f"binding {at}", 0, at, role == "uniform", role == "output") for at, role in enumerate(roles))
    return Signature(entry, kernel.workgroup_size, kernel.workgroup_bytes, tuple(bindings), pushed, kernel.features)


def _macros(defines: Mapping[str, int]) -> list[str]:
    return [f"-D{name}={value}" for name, value in defines.items()]
