"""Times plain Python kernels through each device, beside their CUDA twins at the same accuracy where there is CuPy."""

from __future__ import annotations

import math
import statistics
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from environment import cuda_seconds, default_device, small_and_cupy

import loomc
from loomc import Array, f32

#: How often the kernels that arithmetic bounds repeat their formula.
STEPS = 256


@loomc.jit(specialize=False)
def saxpy(out: Array[f32], x: Array[f32], y: Array[f32]) -> None:
    i = loomc.global_id().x
    if i < len(out):
        out[i] = 2.5 * x[i] + y[i]


@loomc.jit(specialize=False)
def stencil(out: Array[f32, 2], x: Array[f32, 2], y: Array[f32, 2]) -> None:
    j, i = loomc.global_id().x, loomc.global_id().y
    if 0 < i < out.shape[0] - 1 and 0 < j < out.shape[1] - 1:
        out[i, j] = 0.25 * (x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1]) + y[i, j]


@loomc.jit(specialize=False)
def product(out: Array[f32, 2], x: Array[f32, 2], y: Array[f32, 2]) -> None:
    j, i = loomc.global_id().x, loomc.global_id().y
    if i < out.shape[0] and j < out.shape[1]:
        total = 0.0
        for k in range(x.shape[1]):
            total += x[i, k] * y[k, j]
        out[i, j] = total


@loomc.jit(specialize=False)
def options(out: Array[f32], x: Array[f32], y: Array[f32]) -> None:
    i = loomc.global_id().x
    if i < len(out):
        price, years, total = x[i], y[i], 0.0
        for _ in range(STEPS):
            spread = 0.3 * math.sqrt(years)
            d = (math.log(price) + 0.065 * years) / spread
            total += price * (1 + math.erf(0.7071068 * d))
            total -= math.exp(-0.02 * years) * (1 + math.erf(0.7071068 * (d - spread)))
            price, years = price + 0.001, years + 0.01
        out[i] = total


@loomc.jit(specialize=False)
def waves(out: Array[f32], x: Array[f32], y: Array[f32]) -> None:
    i = loomc.global_id().x
    if i < len(out):
        phase, rate, total = x[i], y[i], 0.0
        for _ in range(STEPS):
            total += math.atan2(math.sin(phase) + 2, math.cos(3 * phase))
            phase += rate
        out[i] = total


@loomc.jit(specialize=False)
def powers(out: Array[f32], x: Array[f32], y: Array[f32]) -> None:
    i = loomc.global_id().x
    if i < len(out):
        base, exponent, total = x[i], y[i], 0.0
        for _ in range(STEPS):
            total += math.tanh(math.pow(base, exponent) - 1) + math.log1p(base)
            base, exponent = base + 0.01, exponent - 0.001
        out[i] = total


@loomc.jit(specialize=False)
def gravity(out: Array[f32], x: Array[f32], y: Array[f32]) -> None:
    i = loomc.global_id().x
    if i < len(out):
        u, v, total = x[i], y[i], 0.0
        for k in range(STEPS):
            du, dv = x[k] - u + 2, y[k] - v
            square = du * du + dv * dv
            total += du / (square * math.sqrt(square))
        out[i] = total


@loomc.jit(specialize=False)
def fractions(out: Array[f32], x: Array[f32], y: Array[f32]) -> None:
    i = loomc.global_id().x
    if i < len(out):
        a, b, value = x[i], y[i], 1.0
        for _ in range(STEPS):
            value = a / (b + value)
        out[i] = value


class Case(NamedTuple):
    kernel: Any
    #: The side of the square arrays, on a GPU.
    side: int
    #: The twin's body. It has the arrays, their side n, and i, or for a kernel of two axes i and j.
    twin: str
    axes: int = 1


def _repeated(start: str, step: str) -> str:
    return f"if (i < n * n) {{ float {start}; for (int k = 0; k < {STEPS}; k++) {{ {step} }} out[i] = total; }}"


# fmt: off
CASES = [
    Case(saxpy, 8192, "if (i < n * n) out[i] = 2.5f * x[i] + y[i];"),
    Case(stencil, 8192, """if (0 < i && i < n - 1 && 0 < j && j < n - 1) out[i * n + j] = y[i * n + j] +
        0.25f * (x[(i - 1) * n + j] + x[(i + 1) * n + j] + x[i * n + j - 1] + x[i * n + j + 1]);""", 2),
    Case(product, 2048, """if (i < n && j < n) { float total = 0;
        for (int k = 0; k < n; k++) total += x[i * n + k] * y[k * n + j];
        out[i * n + j] = total; }""", 2),
    Case(options, 2048, _repeated("price = x[i], years = y[i], total = 0", """
        float spread = 0.3f * sqrtf(years), d = (logf(price) + 0.065f * years) / spread;
        total += price * (1 + erff(0.7071068f * d));
        total -= expf(-0.02f * years) * (1 + erff(0.7071068f * (d - spread)));
        price += 0.001f; years += 0.01f;""")),
    Case(waves, 2048, _repeated("phase = x[i], rate = y[i], total = 0",
        "total += atan2f(sinf(phase) + 2, cosf(3 * phase)); phase += rate;")),
    Case(powers, 2048, _repeated("base = x[i], exponent = y[i], total = 0",
        "total += tanhf(powf(base, exponent) - 1) + log1pf(base); base += 0.01f; exponent -= 0.001f;")),
    Case(gravity, 2048, _repeated("u = x[i], v = y[i], total = 0", """
        float du = x[k] - u + 2, dv = y[k] - v, square = du * du + dv * dv;
        total += du / (square * sqrtf(square));""")),
    Case(fractions, 2048, _repeated("a = x[i], b = y[i], total = 1", "total = a / (b + total);")),
]
# fmt: on

_TWIN = """extern "C" __global__ void k(float* out, const float* x, const float* y, int n) {{
  int {} = blockIdx.x * 256 + threadIdx.x, {} = blockIdx.y;
  {}
}}"""

#: What gives the seconds of a launch, and what gives its results.
Timed = tuple[Callable[[], float], Callable[[], Any]]


def through_loomc(device: loomc.Device, case: Case, x: Any, y: Any) -> Timed:
    arrays = [device.array(each) for each in (np.zeros_like(x), x, y)]
    threads = x.shape if case.axes == 2 else x.size
    return partial(device.time, lambda: case.kernel(*arrays, threads=threads)), arrays[0].numpy


def through_cupy(cupy: Any, case: Case, x: Any, y: Any) -> Timed:
    # CuPy's own kernels always flush subnormals, which is less accurate than CUDA's default.
    nvrtc, module = import_module("cupy_backends.cuda.libs.nvrtc"), cupy.cuda.function.Module()
    program = nvrtc.createProgram(_TWIN.format(*("ji" if case.axes == 2 else "ij"), case.twin), "twin.cu", [], [])
    nvrtc.compileProgram(program, [f"-arch=sm_{cupy.cuda.Device().compute_capability}"])
    module.load(nvrtc.getCUBIN(program))
    kernel = module.get_function("k")
    args = (*(cupy.asarray(each) for each in (np.zeros_like(x), x, y)), np.int32(len(x)))
    grid = (-(-len(x) // 256), len(x)) if case.axes == 2 else (x.size // 256,)
    return partial(cuda_seconds, cupy, lambda: kernel(grid, (256,), args)), args[0].get


def main() -> int:
    small, cupy = small_and_cupy(__doc__)
    devices = [default_device(), *([loomc.device("cuda")] if cupy else [])]
    print(f"{devices[0].name}: milliseconds a launch")
    for case in CASES:
        x, y = np.random.default_rng(0).random((2, *[32 if small else case.side] * 2), np.float32) + 0.5
        peers = {device.kind: through_loomc(device, case, x, y) for device in devices}
        if cupy:
            peers["CUDA C"] = through_cupy(cupy, case, x, y)
        # The peers take turns, so that each meets the same clock rates.
        rounds = [[run() for run, _ in peers.values()] for _ in range(3 if small else 15)][2:]
        witness = peers["CUDA C"] if cupy else through_loomc(loomc.device("reference"), case, x, y)
        witness[0]()
        for _, results in peers.values():
            np.testing.assert_allclose(results(), witness[1](), rtol=1e-4, atol=1e-3)
        times = map(statistics.median, zip(*rounds, strict=True))
        cells = [f"{peer} {seconds * 1e3:8.3f}" for peer, seconds in zip(peers, times, strict=True)]
        print(f"  {case.kernel.__name__:12}{'  '.join(cells)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
