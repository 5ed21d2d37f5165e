"""Runs a kernel's WGSL through naga or Tint, whose packages `wgpu` and `wgpudawn` have one interface.

loomc's own wgpu device is not used: its clock would count the time that Python takes to encode each dispatch.
"""

from __future__ import annotations

import functools
from importlib import import_module
from typing import Any

import numpy as np
from environment import Lacking
from problems import Array, Kernel, Problem

_RANKS = {"DiscreteGPU": 0, "IntegratedGPU": 1, "CPU": 3}


class WebGpuTrial:
    def __init__(self, package: str, kernel: Kernel, problem: Problem, exported: bytes | None = None) -> None:
        """`exported` is WGSL that runs in place of the source, and whose overrides are already set."""
        self._device = device = _open(package)
        self._problem, self._tick = problem, _tick(package, device)
        self.device_name: str = device.adapter.info["device"]
        self.statistics: dict[str, int] = {}
        if "f64" in kernel.features and "shader-f64" not in device.features:
            raise Lacking(f"{package} has no f64 on {self.device_name}")
        module = device.create_shader_module(code=exported.decode() if exported else kernel.source("wgsl").read_text())
        stage = {"module": module, "entry_point": "main", "constants": {} if exported else problem.defines}
        self._pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
        inputs, self._outputs, uniforms = (
            [device.create_buffer_with_data(data=each, usage=usage) for each in arrays]
            for arrays, usage in (
                (problem.inputs, "STORAGE"),
                (problem.outputs, "STORAGE|COPY_SRC"),
                (problem.uniforms, "UNIFORM"),
            )
        )
        buffers = *inputs, *self._outputs, *uniforms
        entries = [{"binding": at, "resource": {"buffer": each}} for at, each in enumerate(buffers)]
        self._group = device.create_bind_group(layout=self._pipeline.get_bind_group_layout(0), entries=entries)
        self._queries = device.create_query_set(type="timestamp", count=2)
        self._stamps = device.create_buffer(size=16, usage="QUERY_RESOLVE|COPY_SRC")

    def run(self, count: int) -> float:
        encoder = self._device.create_command_encoder()
        writes = {"query_set": self._queries, "beginning_of_pass_write_index": 0, "end_of_pass_write_index": 1}
        compute = encoder.begin_compute_pass(timestamp_writes=writes)
        compute.set_pipeline(self._pipeline)
        compute.set_bind_group(0, self._group)
        for _ in range(count):
            compute.dispatch_workgroups(*self._problem.groups)
        compute.end()
        encoder.resolve_query_set(self._queries, 0, 2, self._stamps, 0)
        self._device.queue.submit([encoder.finish()])
        start, end = self._device.queue.read_buffer(self._stamps).cast("Q")
        return float(end - start) * self._tick

    def outputs(self) -> list[Array]:
        self.run(1)
        pairs = zip(map(self._device.queue.read_buffer, self._outputs), self._problem.outputs, strict=True)
        return [np.frombuffer(data, like.dtype).reshape(like.shape) for data, like in pairs]


@functools.cache
def _open(package: str) -> Any:
    try:
        api = import_module(package)
        if package == "wgpudawn":
            # Dawn rounds its clock for the sake of browsers.
            extras = import_module("wgpudawn.backends.dawn.extras")
            extras.set_instance_extras(disable_toggles=["timestamp_quantization"])
        adapters = api.gpu.enumerate_adapters_sync()
    except (ImportError, OSError) as error:
        raise Lacking(f"the package {package} cannot be loaded ({error})") from None
    usable = [each for each in adapters if "GL" not in each.info["backend_type"] and "timestamp-query" in each.features]
    if not usable:
        raise Lacking(f"{package} accepts no adapter that has a clock")
    best = min(usable, key=lambda each: _RANKS.get(each.info["adapter_type"], 2))
    wanted = {"timestamp-query", "shader-f64", "shader-int64"}
    return best.request_device_sync(required_features=sorted(wanted & best.features))


def _tick(package: str, device: Any) -> float:
    """The seconds in a unit of the clock. Dawn counts nanoseconds, and wgpu what the driver does."""
    if package == "wgpudawn":
        return 1e-9
    native = import_module("wgpu.backends.wgpu_native").lib
    return float(native.wgpuQueueGetTimestampPeriod(device.queue._internal)) * 1e-9
