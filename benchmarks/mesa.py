"""Compiles kernels with one of Mesa's GPU drivers, on a machine that has no such GPU.

A driver needs its own C library and a shim that stands in for the kernel's interface. `compile_all` therefore starts
another Python, through the loader of the folder that `tools/mesa-compilers.sh` has filled.
"""

from __future__ import annotations

import functools
import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

LIBRARIES = "usr/lib/x86_64-linux-gnu"
LOADER = f"{LIBRARIES}/ld-linux-x86-64.so.2"


class Chip(NamedTuple):
    title: str
    #: loomc's target for it.
    target: str
    #: The names of its Vulkan driver and of its shim, and the variables that make the shim report this chip.
    driver: str
    shim: str
    variables: dict[str, str]


_NVK = {"NVK_I_WANT_A_BROKEN_VULKAN_DRIVER": "1"}
CHIPS = {
    "navi21": Chip("RADV, RDNA 2", "rdna", "radeon", "amdgpu", {"AMDGPU_GPU_ID": "navi21"}),
    "navi31": Chip("RADV, RDNA 3", "rdna", "radeon", "amdgpu", {"AMDGPU_GPU_ID": "navi31"}),
    "volta": Chip("NVK, Volta", "nvk", "nouveau", "nouveau", _NVK | {"NOUVEAU_CHIPSET": "140"}),
    "ampere": Chip("NVK, Ampere", "nvk", "nouveau", "nouveau", _NVK | {"NOUVEAU_CHIPSET": "172"}),
    "lnl": Chip("ANV, Lunar Lake", "intel", "intel", "intel", {"INTEL_STUB_GPU_PLATFORM": "lnl"}),
}


class Shader(NamedTuple):
    #: SPIR-V, or WGSL for naga. The entry point is `main`.
    code: bytes | str
    #: The group, the binding number and whether it is a uniform, for each buffer.
    slots: tuple[tuple[int, int, bool], ...]


class Compiled(NamedTuple):
    #: Under the driver's own names.
    statistics: dict[str, int]
    assembly: str


def compile_all(folder: Path, chip: Chip, shaders: Sequence[Shader]) -> list[Compiled]:
    """Raises `RuntimeError`, with the driver's last words, if it fails."""
    libraries = folder / LIBRARIES
    shim = libraries / f"lib{chip.shim}_noop_drm_shim.so"
    with tempfile.TemporaryDirectory() as dumps:
        variables = chip.variables | {
            "VK_DRIVER_FILES": str(folder / f"usr/share/vulkan/icd.d/{chip.driver}_icd.json"),
            "VK_LOADER_LAYERS_DISABLE": "~all~",
            "MESA_SHADER_CACHE_DISABLE": "true",
            "MESA_SPIRV_DUMP_PATH": dumps,
            "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
        }
        loader = [str(folder / LOADER), "--library-path", str(libraries), "--preload", str(shim)]
        command = [*loader, sys.executable, "-c", "import mesa; mesa.serve()"]
        asked = pickle.dumps([tuple(each) for each in shaders])
        done = subprocess.run(command, input=asked, capture_output=True, env=os.environ | variables)
        if done.returncode:
            raise RuntimeError(f"status {done.returncode}: {done.stderr.decode(errors='replace')[-600:].strip()}")
        return [Compiled(*each) for each in json.loads(Path(dumps, "results.json").read_text())]


@functools.cache
def _wgpu_device() -> Any:
    import_module("wgpu.backends.wgpu_native.extras").set_instance_extras(
        backends=["Vulkan"], flags=["AllowUnderlyingNoncompliantAdapter"]
    )
    (adapter,) = import_module("wgpu").gpu.enumerate_adapters_sync()
    return adapter.request_device_sync(required_features=sorted({"shader-f64"} & adapter.features))


def _through_naga(source: str, dumps: Path) -> bytes:
    """The SPIR-V that wgpu hands to this very driver, which Mesa writes to `dumps`."""
    device = _wgpu_device()
    stage = {"module": device.create_shader_module(code=source), "entry_point": "main"}
    before = set(dumps.iterdir())
    device.create_compute_pipeline(layout="auto", compute=stage)
    (dump,) = set(dumps.iterdir()) - before
    return dump.read_bytes()


@functools.cache
def _vulkan_device(robust: bool) -> Any:
    from loomc.runtime.devices.vulkan.instance import Instance

    return Instance().adapters()[0].open(robust)[0]


def _compile(code: bytes, slots: tuple[tuple[int, int, bool], ...], robust: bool) -> Compiled:
    # Importing these loads Vulkan, which the parent process can do without.
    from loomc.runtime.devices.vulkan.api import NULL, check, create, ffi, lib, struct, text, vk
    from loomc.runtime.devices.vulkan.descriptors import Layout

    device, made = _vulkan_device(robust), ffi.new("VkPipeline*")
    module = create(device, "ShaderModule", codeSize=len(code), pCode=ffi.from_buffer("uint32_t[]", code))
    name, compute = ffi.new("char[]", b"main"), vk.VK_SHADER_STAGE_COMPUTE_BIT
    stage = struct("PipelineShaderStageCreateInfo", stage=compute, module=module, pName=name)
    flags = vk.VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR
    flags |= vk.VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR
    info = struct("ComputePipelineCreateInfo", flags=flags, stage=stage[0], layout=Layout(device, slots, 0).handle)
    check(lib.vkCreateComputePipelines(device, NULL, 1, info, NULL, made), "compile a kernel")
    executable, count = struct("PipelineExecutableInfoKHR", pipeline=made[0]), ffi.new("uint32_t*")

    def query(noun: str, items: Any = NULL) -> Any:
        name = f"vkGetPipelineExecutable{noun}sKHR"
        function = ffi.cast(f"PFN_{name}", lib.vkGetDeviceProcAddr(device, name.encode()))
        if items == NULL:
            check(function(device, executable, count, NULL), f"call {name}")
            items = ffi.new(f"VkPipelineExecutable{noun}KHR[]", [struct(f"PipelineExecutable{noun}KHR")[0]] * count[0])
        check(function(device, executable, count, items), f"call {name}")
        return items

    statistics = {text(each.name): each.value.u64 for each in query("Statistic")}
    listings = query("InternalRepresentation")
    texts = [ffi.new("char[]", each.dataSize + 1) for each in listings]
    for each, room in zip(listings, texts, strict=True):
        each.pData = room
    query("InternalRepresentation", listings)
    assembly = [text(room) for each, room in zip(listings, texts, strict=True) if "assembly" in text(each.name).lower()]
    return Compiled(statistics, "".join(assembly))


def serve() -> None:
    """The side of `compile_all` that has the driver."""
    dumps, results = Path(os.environ["MESA_SPIRV_DUMP_PATH"]), []
    for code, slots in pickle.load(sys.stdin.buffer):
        # wgpu leaves the bounds checks of buffers to the driver, and loomc makes its own.
        robust = isinstance(code, str)
        results.append(_compile(_through_naga(code, dumps) if robust else code, slots, robust))
    (dumps / "results.json").write_text(json.dumps(results))
