"""The `gpu_*` builtins on arrays. They take any array of numbers, compute in f32, and leave results on the device."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from loomc import DeviceArray
from loomc.frontends.flow.library import BUILTINS, Builtin
from loomc.frontends.flow.values import Exact, Fault, counted, f32, number, show, whole
from loomc.lib import ops
from loomc.script import algorithms, arrays
from loomc.script.arrays import GpuArray
from loomc.script.context import Host

_UNARY: dict[str, Callable[[DeviceArray], DeviceArray]] = {
    **{name: getattr(ops, name) for name in ("abs", "sqrt", "exp", "log", "sin", "cos", "floor", "ceil")},
    "cumsum": ops.cumsum,
    "sort": ops.sort,
    "negate": ops.negative,
    "round": partial(algorithms.mapped, "rounded"),
    "reverse": partial(algorithms.mapped, "reversed"),
}
_BINARY = {"add": ops.add, "sub": ops.subtract, "mul": ops.multiply, "div": ops.divide}
_REDUCTIONS: dict[str, Callable[[DeviceArray], Any]] = {
    **{name: getattr(ops, name) for name in ("sum", "min", "max", "mean")},
    "product": algorithms.product,
    "variance": algorithms.variance,
    "stddev": lambda x: math.sqrt(algorithms.variance(x)),
}
_MOST_ELEMENTS = 1 << 31


def _count(value: Any) -> int:
    if not 0 <= whole(value) <= _MOST_ELEMENTS:
        raise Fault(f"a count must be from 0 to {_MOST_ELEMENTS:,}, not {show(value)}")
    return whole(value)


def _scalar(value: Any) -> float:
    return f32(number(value))


class Gpu:
    def __init__(self, host: Host) -> None:
        self.host = host
        self._started: float | None = None

    def array(self, value: Any) -> DeviceArray:
        return arrays.to_device(self.host.device, value)

    def unchanged(self, value: Any) -> DeviceArray:
        """For a builtin that only moves the numbers, or takes them as indices."""
        if arrays.is_resident(value) and value.data.dtype.kind == "f":
            return self.array(value)
        return self.host.device.array(arrays.to_words(value))

    def alike(self, *given: Any) -> list[Any]:
        """Arrays of one length. All but one may be a number, which stands for every element."""
        if all(isinstance(each, (int, float)) for each in given):
            raise Fault("expected an array, not only numbers")
        operands = [_scalar(each) if isinstance(each, (int, float)) else self.array(each) for each in given]
        lengths = list(dict.fromkeys(each.size for each in operands if isinstance(each, DeviceArray)))
        if len(lengths) > 1:
            raise Fault(f"these arrays need one length, not {lengths[0]} and {lengths[1]}")
        return operands

    def unary(self, name: str) -> Builtin:
        operand = self.unchanged if name in ("sort", "reverse") else self.array
        return lambda x: GpuArray(_UNARY[name](operand(x)))

    def binary(self, name: str) -> Builtin:
        return lambda a, b: GpuArray(_BINARY[name](*self.alike(a, b)))

    def reduce(self, name: str, x: Any) -> float:
        """The sum and the extremes of the integers that a kernel has written are exact."""
        data = x.data if isinstance(x, GpuArray) else None
        is_whole = data is not None and data.dtype.kind != "f"
        has_digits = type(x) is list and name in ("sum", "mean", "min", "max") and Exact in map(type, x)
        if has_digits or (is_whole and name == "sum" and "int64" not in self.host.device.features):
            return cast(float, BUILTINS[name](x))
        if data is None or not is_whole or name not in ("sum", "min", "max"):
            data = self.array(x)
        if not data.size and name not in ("sum", "product"):
            raise Fault("this array is empty")
        result: float = arrays.from_numpy(np.asarray(_REDUCTIONS[name](data)))[0]
        return result

    def in_place_of(self, builtin: str) -> Builtin:
        """An ordinary builtin that does not fetch an array from the device."""
        ordinary, name = BUILTINS[builtin], builtin.removesuffix("_val")

        def one(x: Any) -> Any:
            result = self.reduce(name, x) if type(x) is GpuArray and x.data is not None else math.nan
            # The ordinary extremes pass over NaNs.
            return result if result == result else ordinary(x)

        return one if name not in ("min", "max") else lambda x, *rest: ordinary(x, *rest) if rest else one(x)

    def range(self, start: Any, end: Any, step: Any = 1) -> GpuArray:
        if not number(step):
            raise Fault("a range's step cannot be 0")
        # Counted in f32, so that the range from 0 to 1 by 0.1 has 10 elements whichever way 0.1 was rounded.
        steps = (number(end) - number(start)) / step
        steps = f32(steps) if abs(whole(steps)) < 1 << 20 else steps
        count = math.ceil(steps)
        if count != steps and float in map(type, (start, end, step)) and f32(start + (count - 1) * step) == end:
            count -= 1
        return GpuArray(algorithms.ramp(self.host.device, _count(max(0, count)), f32(start), f32(step)))

    def random(self, count: Any, low: Any = 0.0, high: Any = 1.0) -> GpuArray:
        seed, device = random.getrandbits(64), self.host.device
        if _scalar(low) == _scalar(high):
            return GpuArray(ops.full(_count(count), _scalar(low), device=device))
        return GpuArray(ops.random(_count(count), _scalar(low), _scalar(high), seed=seed, device=device))

    def matmul(self, a: Any, b: Any, m: Any, n: Any, k: Any) -> GpuArray:
        rows, columns, inner = _count(m), _count(n), _count(k)
        left, right = self._matrix(a, rows, inner, "first"), self._matrix(b, inner, columns, "second")
        return GpuArray(ops.matmul(left, right).reshape(rows * columns))

    def _matrix(self, value: Any, rows: int, columns: int, which: str) -> DeviceArray:
        data = self.array(value)
        if data.size != rows * columns:
            note = "gpu_matmul(a, b, m, n, k) multiplies m by k with k by n"
            raise Fault(f"the {which} matrix is {rows} by {columns}, but it has {data.size} elements", note)
        return data.reshape(rows, columns)

    def scatter(self, x: Any, indices: Any, length: Any) -> GpuArray:
        data, places = self.alike(GpuArray(self.unchanged(x)), GpuArray(self.unchanged(indices)))
        return GpuArray(algorithms.scatter(data, places, _count(length)))

    def largest(self, x: Any, count: Any) -> GpuArray:
        data = self.unchanged(x)
        descending = ops.negative(ops.sort(ops.negative(data)))
        return GpuArray(algorithms.joined((descending, 0, min(_count(count), data.size))))

    def concat(self, a: Any, b: Any) -> GpuArray:
        return GpuArray(algorithms.joined(*((each, 0, each.size) for each in map(self.unchanged, (a, b)))))

    def ema(self, x: Any, alpha: Any) -> GpuArray:
        return GpuArray(algorithms.recurrence(self.array(x), _scalar(alpha), 1 - _scalar(alpha)))

    def info(self) -> dict[str, Any]:
        backend = self.host.backend
        memory = counted(backend.limits.memory_bytes)
        known = {"mem_total": memory, "total_memory": memory} if memory else {}
        known["shader_float16_support"] = float("f16" in backend.features)
        return {"name": backend.name, "device_name": backend.name, "kind": backend.kind, "available": 1.0, **known}

    def start_timer(self) -> float:
        self.host.device.synchronize()
        self._started = time.perf_counter()
        return 0.0

    def read_timer(self) -> float:
        if self._started is None:
            raise Fault("gpu_timer_start has not been called")
        self.host.device.synchronize()
        return f32((time.perf_counter() - self._started) * 1e6)


def builtins(host: Host) -> dict[str, Builtin]:
    gpu = Gpu(host)
    table: dict[str, Builtin] = {
        **{name: gpu.unary(name) for name in _UNARY},
        **{name: gpu.binary(name) for name in _BINARY},
        **{name: partial(gpu.reduce, name) for name in _REDUCTIONS},
        "fill": lambda value, count: GpuArray(ops.full(_count(count), _scalar(value), device=host.device)),
        "range": gpu.range,
        "random": gpu.random,
        "scale": lambda x, factor: GpuArray(ops.multiply(gpu.array(x), _scalar(factor))),
        "pow": lambda x, exponent: GpuArray(algorithms.mapped("power", gpu.array(x), _scalar(exponent))),
        "clamp": lambda x, low, high: GpuArray(ops.clip(*gpu.alike(x, low, high))),
        "where": lambda condition, a, b: GpuArray(ops.where(*gpu.alike(condition, a, b))),
        "dot": lambda a, b: gpu.reduce("sum", GpuArray(ops.multiply(*gpu.alike(a, b)))),
        "count": BUILTINS["len"],
        "concat": gpu.concat,
        "gather": lambda x, indices: GpuArray(algorithms.gather(gpu.unchanged(x), gpu.unchanged(indices))),
        "scatter": gpu.scatter,
        "topk": gpu.largest,
        "topk_indices": lambda x, count: GpuArray(algorithms.largest(gpu.unchanged(x), _count(count))),
        "ema": gpu.ema,
        "matmul": gpu.matmul,
        "info": gpu.info,
        "timer_start": gpu.start_timer,
        "timer_end": gpu.read_timer,
    }
    ordinary = {name: gpu.in_place_of(name) for name in ("sum", "mean", "min", "max", "min_val", "max_val")}
    return {f"gpu_{name}": each for name, each in table.items()} | ordinary
