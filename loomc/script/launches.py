"""Launches kernels on a program's arrays: a call of a `kernel fn`, `gpu_launch` and `gpu_run`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from loomc import DeviceArray
from loomc.frontends.flow import values
from loomc.frontends.flow.library import Builtin
from loomc.frontends.flow.values import Fault, Record, article, show
from loomc.jit import layouts
from loomc.jit.parameters import BufferParameter
from loomc.script import algorithms, arrays
from loomc.script.arrays import GpuArray
from loomc.script.context import Host
from loomc.script.kernels import LoadedKernel, as_argument
from loomc.support.diagnostics import plural


def _is_array(value: Any) -> bool:
    return isinstance(value, (list, GpuArray))


def _threads(given: Any) -> tuple[int, ...]:
    counts = values.array(given) if _is_array(given) else [given]
    if not 1 <= len(counts) <= 3 or any(values.whole(each) != each or each < 0 for each in counts):
        raise Fault(f"the threads must be one to three whole numbers that are not negative, not {show(given)[:40]}")
    return tuple(map(int, counts))


def _from_element(item: Any, layout: layouts.Layout) -> Any:
    """One element of a structured array, as a program's value."""
    if "members" in layout:
        fields = {each["name"]: _from_element(item[each["name"]], each["layout"]) for each in layout["members"]}
        return Record(layout["name"], fields)
    if "element" in layout:
        parts = [_from_element(each, layout["element"]) for each in item[: layout["count"]]]
        is_vector = layout["type"] == "vector"
        return Record(f"vec{len(parts)}", dict(zip("xyzw", parts, strict=False))) if is_vector else parts
    return arrays.from_numpy(np.asarray(item))[0]


class _Bound:
    """An array on the device for one launch. Its numbers lie end to end, unless its elements have parts."""

    def __init__(self, host: Host, kernel: LoadedKernel, parameter: BufferParameter, value: Any, threads: int) -> None:
        if kernel.typed and "members" in parameter.layout:
            shown = layouts.describe(parameter.layout)
            raise Fault(f"it is the struct {shown}, and a program can bind only arrays: launch the kernel from Python")
        if not _is_array(value):
            raise Fault(f"expected an array, not {article(value)}")
        self.host, self.value, self.layout = host, value, parameter.layout
        element = self.layout.get("element", self.layout)
        has_parts = type(value) is list and bool(value) and isinstance(value[0], (list, Record))
        self.is_flat = not kernel.typed or not (has_parts or "members" in element)
        if self.is_flat and kernel.typed and parameter._padded and len(value):
            raise Fault(f"its elements are {layouts.describe(element)}, so it cannot be flat numbers")
        if not kernel.typed:
            self.data = arrays.to_device(host.device, value)
            # Existing binaries use each thread's element without a check, so the last workgroup needs room.
            spare = -threads % kernel.kernel.workgroup_size[0] + threads - len(value)
            if len(value) >= threads and spare > 0 and kernel.is_unchecked:
                self.data = algorithms.joined((self.data, 0, len(value)), (host.device.zeros(spare), 0, spare))
        elif self.is_flat:
            self.data = arrays.to_device(host.device, value, next(iter(parameter.scalars)))
        else:
            try:
                raw = layouts.pack(self.layout, as_argument(value, self.layout))
            except layouts.Mismatch as problem:
                raise Fault(f"it {problem}") from None
            self.data = host.device.array(np.frombuffer(raw, kernel.kernel.dtype(parameter.name)))

    def take_back(self) -> None:
        if self.is_flat and self.data.size > len(self.value):
            self.data = algorithms.joined((self.data, 0, len(self.value)))
        if self.is_flat and isinstance(self.value, GpuArray):
            self.value.replace(self.data)
            return
        fetched, annotations = self.data.numpy(), self.host.machine.annotations
        element = self.layout.get("element", self.layout)
        items = arrays.from_numpy(fetched) if self.is_flat else [_from_element(each, element) for each in fetched]
        if id(self.value) in annotations.typed:
            items = [annotations.element(self.value, each) for each in items]
        values.mutable(self.value)[:] = items


def launch(host: Host, which: Any, threads: Any, *args: Any) -> Any:
    """Without `threads`, there is one for each element of the longest array."""
    loaded = host.kernels.load(which)
    kernel, count = loaded.kernel, len(loaded.kernel._buffers)
    if loaded.typed and len(args) != len(kernel.parameters):
        names = ", ".join(kernel.parameters)
        raise Fault(f"'{kernel.name}' takes {plural(len(kernel.parameters), 'argument')} ({names}), not {len(args)}")
    if loaded.typed:
        given, scalars = args[:count], args[count:]
    else:
        numbered, scalars = _split(args)
        given = tuple(_numbered(loaded, numbered, each) for each in kernel._buffers)
    if threads is None:
        if not given or kernel.workgroup_size[1:] != (1, 1):
            note = f"launch it with gpu_launch({kernel.name}, threads, ...)"
            raise Fault(f"the arguments of '{kernel.name}' do not tell how many threads it needs", note)
        threads = max(len(each) if _is_array(each) else 0 for each in given)
    grid, bound = _threads(threads), dict[int, _Bound]()
    for parameter, value in zip(kernel._buffers, given, strict=True):
        try:
            if id(value) not in bound:
                bound[id(value)] = _Bound(host, loaded, parameter, value, grid[0])
        except Fault as fault:
            raise Fault(f"argument '{parameter.name}' of {kernel.name}: {fault}") from None
    _dispatch(host, loaded, [bound[id(each)].data for each in given], scalars, grid)
    written = {id(value) for parameter, value in zip(kernel._buffers, given, strict=True) if parameter.binding.written}
    for key in written:
        bound[key].take_back()
    return 0.0


def _split(args: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The arrays that come first, and the rest."""
    count = next((index for index, each in enumerate(args) if not _is_array(each)), len(args))
    return tuple(args[:count]), tuple(args[count:])


def _numbered(loaded: LoadedKernel, given: Sequence[Any], parameter: BufferParameter) -> Any:
    binding = parameter.binding
    if binding.group or binding.binding >= len(given):
        place = f"binding {binding.binding}" + f" of set {binding.group}" * bool(binding.group)
        raise Fault(f"{loaded.kernel.name} uses {place}, and there are arrays for {plural(len(given), 'binding')}")
    return given[binding.binding]


def _dispatch(
    host: Host, loaded: LoadedKernel, buffers: Sequence[DeviceArray], scalars: Sequence[Any], threads: tuple[int, ...]
) -> None:
    kernel = loaded.kernel
    if loaded.typed:
        try:
            kernel(*buffers, *loaded.scalars(scalars), threads=threads, device=host.device)
        except TypeError as error:
            raise Fault(str(error)) from None
        return
    immediates, pipeline = loaded.pack(list(scalars)), kernel._pipeline(host.backend)
    host.backend.dispatch(pipeline, [each._buffer for each in buffers], immediates, kernel._grid(None, threads))


def _run(host: Host, which: Any, first: Any, *rest: Any) -> GpuArray:
    """The kernel's output is a new array as long as its first input, which follows its inputs."""
    if not _is_array(first):
        raise Fault(f"expected an array after the kernel, not {article(first)}")
    inputs, scalars = _split([first, *rest])
    loaded, output = host.kernels.load(which), GpuArray(host.device.zeros(len(first)))
    if not loaded.typed and not any(each.binding.binding == len(inputs) for each in loaded.kernel._buffers):
        raise Fault(f"after {plural(len(inputs), 'array')} the output is binding {len(inputs)}, which the kernel lacks")
    launch(host, which, len(first), *inputs, output, *scalars)
    return output


def _compute(host: Host, which: Any, data: Any) -> GpuArray:
    """The array may be given by its top-level name."""
    if type(data) is str and not _is_array(host.machine.peek(data)):
        raise Fault(f"there is no top-level array '{data}'")
    return _run(host, which, host.machine.peek(data) if type(data) is str else data)


def builtins(host: Host) -> dict[str, Builtin]:
    return {
        "gpu_launch": lambda kernel, threads, *args: launch(host, kernel, list(_threads(threads)), *args),
        "gpu_run": partial(_run, host),
        "gpu_compute": partial(_compute, host),
    }
