"""Times matrix-vector products in each format of `loomc.lib.precision`, beside a copy and CuPy's in f16 and f32."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from environment import Lacking, cuda_seconds, default_device, import_cupy, sized_parser
from problems import Array

import loomc
from loomc.lib import ops, precision

_CALLS = 10
#: A GPU lowers its clock while the host prepares a matrix, so it works this long before it is timed.
_WARM_UP_SECONDS = 0.3
#: The matrix repeats after this many rows, so that NumPy can check them all quickly.
_PERIOD = 251
#: How far each format may move a product of uniform numbers: about twice what its step leads one to expect.
_ERRORS = {"f16": 4e-4, "bf16": 3e-3, "int8": 8e-3, "int4": 0.15, "ternary": 0.5, "binary": 0.7}
_COPY = """kernel fn copy(source: [vec4f], mut target: [vec4f])
  let i = (workgroup_id().y * num_workgroups().x + workgroup_id().x) * 256 + local_index()
  target[i] = source[i]
end"""


class Figure(NamedTuple):
    label: str
    seconds: float
    #: The bytes of the matrix, with its scales. A copy's count twice.
    traffic: int
    right: bool


def seconds_of(device: loomc.Device, work: Callable[[], object]) -> float:
    work()
    graph = device.record(lambda: [work() for _ in range(_CALLS)])
    start = time.perf_counter()
    while time.perf_counter() - start < _WARM_UP_SECONDS:
        device.time(graph.replay)
    return statistics.median([device.time(graph.replay) for _ in range(6)][1:]) / _CALLS


def within(found: Any, expected: Any, error: float) -> bool:
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    return bool(np.linalg.norm(found - expected) <= error * np.linalg.norm(expected))


def copy(matrix: loomc.DeviceArray) -> Figure:
    kernel, target = loomc.compile(_COPY, lang="flow")["copy"], matrix.device.zeros(matrix.shape)
    seconds = seconds_of(matrix.device, partial(kernel, matrix, target, groups=(64, matrix.size // (64 * 1024))))
    return Figure("copy", seconds, 2 * matrix.nbytes, ops.min(ops.equal(matrix, target)) == 1)


def products(device: loomc.Device, matrix: Array, x: Array) -> Iterator[Figure]:
    head = matrix[:_PERIOD]
    for format, error in _ERRORS.items():
        convert = partial(precision.pack if "f" in format else precision.quantize, format=format, device=device)
        packed, vectors = convert(matrix), {format: device.array(x)}
        if packed.block:
            vectors[f"{format}, x packed too"] = convert(x)
        for label, vector in vectors.items():
            out = ops.full(len(matrix), np.nan, device=device)
            seconds = seconds_of(device, partial(precision.matvec, packed, vector, out=out))
            plain = np.asarray(precision.unpack(vector) if label != format else vector, float)
            right = within(out, np.resize(precision.unpack(convert(head)).numpy() @ plain, len(out)), 1e-5)
            right &= within(out, np.resize(head @ plain, len(out)), error)
            yield Figure(label, seconds, packed.nbytes, right)


def sparse(matrix: loomc.DeviceArray, head: Array, x: Array) -> Figure:
    device = matrix.device
    adaptive = precision.AdaptiveMatrix(ops.where(ops.greater(matrix, 0.875), matrix, 0.0))
    out = ops.full(len(matrix), np.nan, device=device)
    seconds = seconds_of(device, partial(adaptive.matvec, device.array(x), out=out))
    right = within(out, np.resize(np.where(head > 0.875, head, 0) @ x, len(out)), 1e-5)
    return Figure("sparse, half the rows", seconds, adaptive.nbytes, right and adaptive.format == "sparse")


def through_cupy(shape: tuple[int, int], x: Array) -> Iterator[Figure]:
    try:
        cupy = import_cupy()
    except Lacking:
        return
    floats = cupy.random.random(shape, np.float32)
    for label, dtype in ("CuPy, f32", np.float32), ("CuPy, f16", np.float16):
        matrix, vector = floats.astype(dtype), cupy.asarray(x, dtype)
        samples = [cuda_seconds(cupy, partial(cupy.dot, matrix, vector), _CALLS) for _ in range(6)]
        seconds = statistics.median(samples[1:]) / _CALLS
        right = within(matrix.dot(vector).get()[:_PERIOD], matrix[:_PERIOD].get().astype(float) @ x, 0.01)
        yield Figure(label, seconds, matrix.nbytes, right)


def figures(device: loomc.Device, shape: tuple[int, int]) -> Iterator[Figure]:
    rng = np.random.default_rng(2)
    head, x = rng.uniform(-1, 1, (_PERIOD, shape[1])).astype(np.float32), rng.standard_normal(shape[1], np.float32)
    matrix = head[np.arange(shape[0]) % _PERIOD]
    # As floats, the whole matrix is more than a kernel can bind.
    half = device.array(matrix[: len(matrix) // 2])
    yield copy(half)
    yield from products(device, matrix, x)
    yield sparse(half, head, x)
    yield from through_cupy(shape, x)


def main() -> None:
    shape = (512, 1024) if sized_parser(__doc__).parse_args().small else (32_768, 16_384)
    device = default_device()
    print(f"{device.name}, {shape[0]} x {shape[1]}\n{'':24} {'us':>10} {'GB/s':>8} {'of copy':>8}")
    bandwidth, wrong = 0.0, False
    for label, seconds, traffic, right in figures(device, shape):
        rate = traffic / seconds
        bandwidth = bandwidth or rate
        figure = f"{seconds * 1e6:10.1f} {rate / 1e9:8.0f} {rate / bandwidth:8.0%}"
        print(f"{label:24} {figure}{'' if right else '  WRONG'}", flush=True)
        wrong |= not right
    sys.exit(int(wrong))


if __name__ == "__main__":
    main()
