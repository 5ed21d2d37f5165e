"""Times Python kernels, with their checks of indices, beside the same kernels in CUDA C. It needs CuPy for those.

python benchmarks/index_checks.py [--device cuda] [--small]
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

import loomc
from loomc import Array, f32, i32


def saxpy(x: Array[f32], y: Array[f32], a: f32):
    i = loomc.global_id().x
    if i < len(y):
        y[i] = a * x[i] + y[i]


def quads(x: Array[f32], y: Array[f32], a: f32):
    i = loomc.global_id().x * 4
    for k in range(4):
        y[i + k] = a * x[i + k]


def strided(x: Array[f32], y: Array[f32], a: f32):
    i = loomc.global_id().x
    while i < len(y):
        y[i] += a * x[i]
        i += loomc.num_workgroups().x * 256


def reduction(x: Array[f32], y: Array[f32], a: f32):
    tile = loomc.shared(f32, 256)
    lane, total = loomc.local_index(), 0.0
    for i in range(loomc.global_id().x, len(x), loomc.num_workgroups().x * 256):
        total += x[i]
    tile[lane] = total
    for level in range(8):
        loomc.barrier()
        if lane < 128 >> level:
            tile[lane] += tile[lane + (128 >> level)]
    if lane == 0:
        y[loomc.workgroup_id().x] = a * tile[0]


def stencil(x: Array[f32, 2], y: Array[f32, 2]):
    i, j = loomc.global_id().y, loomc.global_id().x
    if 0 < i < y.shape[0] - 1 and 0 < j < y.shape[1] - 1:
        y[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1] - 4 * x[i, j]


def product(a: Array[f32, 2], b: Array[f32, 2], c: Array[f32, 2]):
    i, j, total = loomc.global_id().y, loomc.global_id().x, 0.0
    for k in range(a.shape[1]):
        total += a[i, k] * b[k, j]
    c[i, j] = total


def tiled(a: Array[f32, 2], b: Array[f32, 2], c: Array[f32, 2]):
    left = loomc.shared(f32, (16, 16))
    right = loomc.shared(f32, (16, 16))
    y, x = loomc.local_id().y, loomc.local_id().x
    i, j, total = loomc.global_id().y, loomc.global_id().x, 0.0
    for start in range(0, a.shape[1], 16):
        left[y, x] = a[i, start + x]
        right[y, x] = b[start + y, j]
        loomc.barrier()
        for k in range(16):
            total += left[y, k] * right[k, x]
        loomc.barrier()
    c[i, j] = total


def sparse(starts: Array[i32], columns: Array[i32], values: Array[f32], x: Array[f32], y: Array[f32]):
    i, total = loomc.global_id().x, 0.0
    for k in range(starts[i], starts[i + 1]):
        total += values[k] * x[columns[k]]
    y[i] = total


#: Each takes the arguments of its twin, and then the side of the problem.
CUDA = r"""
#define I (int)(blockIdx.x * blockDim.x + threadIdx.x)
#define ROW (int)(blockIdx.y * blockDim.y + threadIdx.y)
#define IN const float* __restrict__
#define INDICES const int* __restrict__
extern "C" {
__global__ void saxpy(IN x, float* y, float a, int n) { int i = I; if (i < n) y[i] = a * x[i] + y[i]; }
__global__ void quads(const float4* __restrict__ x, float4* y, float a, int n) {
  float4 v = x[I];
  y[I] = make_float4(a * v.x, a * v.y, a * v.z, a * v.w);
}
__global__ void strided(IN x, float* y, float a, int n) {
  for (int i = I; i < n; i += gridDim.x * 256) y[i] += a * x[i];
}
__global__ void reduction(IN x, float* y, float a, int n) {
  __shared__ float tile[256];
  int lane = threadIdx.x;
  float total = 0;
  for (int i = I; i < n; i += gridDim.x * 256) total += x[i];
  tile[lane] = total;
  for (int half = 128; half; half /= 2) {
    __syncthreads();
    if (lane < half) tile[lane] += tile[lane + half];
  }
  if (lane == 0) y[blockIdx.x] = a * tile[0];
}
__global__ void stencil(IN x, float* y, int n) {
  int i = ROW, j = I, at = i * n + j;
  if (0 < i && i < n - 1 && 0 < j && j < n - 1) y[at] = x[at - n] + x[at + n] + x[at - 1] + x[at + 1] - 4 * x[at];
}
__global__ void product(IN a, IN b, float* c, int n) {
  int i = ROW, j = I;
  float total = 0;
  for (int k = 0; k < n; k++) total += a[i * n + k] * b[k * n + j];
  c[i * n + j] = total;
}
__global__ void tiled(IN a, IN b, float* c, int n) {
  __shared__ float left[16][16], right[16][16];
  int y = threadIdx.y, x = threadIdx.x, i = ROW, j = I;
  float total = 0;
  for (int start = 0; start < n; start += 16) {
    left[y][x] = a[i * n + start + x];
    right[y][x] = b[(start + y) * n + j];
    __syncthreads();
    for (int k = 0; k < 16; k++) total += left[y][k] * right[k][x];
    __syncthreads();
  }
  c[i * n + j] = total;
}
__global__ void sparse(INDICES starts, INDICES columns, IN values, IN x, float* y, int n) {
  int i = I;
  float total = 0;
  for (int k = starts[i]; k < starts[i + 1]; k++) total += values[k] * x[columns[k]];
  y[i] = total;
}
}
"""
VARIANTS: dict[str, dict[str, Any]] = {"default": {}, "zero": {"bounds": "zero"}, "unchecked": {"unchecked": True}}


class Problem(NamedTuple):
    function: Callable[..., None]
    workgroup: tuple[int, ...]
    threads: tuple[int, ...]
    side: int
    #: The last array is the one that it writes.
    arrays: list[Any]
    scalars: tuple[float, ...] = ()


def problems(small: bool) -> list[Problem]:
    rng = np.random.default_rng(0)
    count, grid, side, rows = (1 << 12, 64, 32, 256) if small else (1 << 26, 8192, 2048, 1 << 20)
    line, square = [rng.random(count, np.float32)] * 2, [rng.random((side, side), np.float32)] * 3
    few = (min(count // 4, 2048 * 256),)
    columns = (np.arange(rows)[:, None] + rng.integers(-99, 99, (rows, 16))).ravel().astype(np.int32) % rows
    matrix = [np.arange(0, 16 * rows + 1, 16, dtype=np.int32), columns, rng.random(16 * rows, np.float32)]
    return [
        Problem(saxpy, (256,), (count,), count, line, (2.0,)),
        Problem(quads, (256,), (count // 4,), count, line, (2.0,)),
        Problem(strided, (256,), few, count, line, (2.0,)),
        Problem(reduction, (256,), few, count, line, (2.0,)),
        Problem(stencil, (32, 8), (grid, grid), grid, [each.reshape(grid, grid) for each in line]),
        Problem(product, (32, 8), (side, side), side, square),
        Problem(tiled, (16, 16), (side, side), side, square),
        Problem(sparse, (256,), (rows,), rows, [*matrix, line[0][:rows], line[0][:rows]]),
    ]


def _sample(result: Any) -> Any:
    return result.ravel()[:: 1 + result.size // 99_991].copy()


def time_python(problem: Problem, device: loomc.Device, options: dict[str, Any]) -> tuple[float, Any]:
    """The least seconds of a launch, and a sample of the first one's result."""
    kernel = loomc.jit(workgroup=problem.workgroup, specialize=False, **options)(problem.function)
    arrays = [device.array(each) for each in problem.arrays]

    def launch(times: int) -> None:
        for _ in range(times):
            kernel(*arrays, *problem.scalars, threads=problem.threads)

    launch(1)
    result = _sample(arrays[-1].numpy())
    return min(device.time(lambda: launch(5)) for _ in range(8)) / 5, result


def time_cuda(problem: Problem) -> tuple[float, Any]:
    cupy = import_module("cupy")
    kernel, arrays = cupy.RawKernel(CUDA, problem.function.__name__), [cupy.array(each) for each in problem.arrays]
    grid = tuple(count // size for count, size in zip(problem.threads, problem.workgroup, strict=True))
    args = (*arrays, *map(np.float32, problem.scalars), np.int32(problem.side))
    kernel(grid, problem.workgroup, args)
    result, times = _sample(arrays[-1].get()), []
    for _ in range(8):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        for _ in range(5):
            kernel(grid, problem.workgroup, args)
        end.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end) * 1e-3 / 5)
    return min(times), result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--small", action="store_true", help="small problems, to see that it runs")
    arguments = parser.parse_args()
    device = loomc.device(arguments.device)
    has_peer = device.is_gpu and find_spec("cupy") is not None
    print(f"{'us on ' + device.kind:14}", *(f"{each:>10}" for each in (*VARIANTS, *["CUDA C"] * has_peer)))
    for problem in problems(arguments.small):
        peer = [time_cuda(problem)] if has_peer else []
        runs = [time_python(problem, device, options) for options in VARIANTS.values()] + peer
        for _, result in runs:
            np.testing.assert_allclose(result, runs[-1][1], rtol=1e-4, atol=1e-4)
        print(f"{problem.function.__name__:14}", *(f"{seconds * 1e6:10.1f}" for seconds, _ in runs))


if __name__ == "__main__":
    main()
