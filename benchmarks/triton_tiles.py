"""The peers of benchmarks/tiles.py: the same algorithms in Triton, and PyTorch's call of cuBLAS."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
import triton
import triton.language as tl

# Neither side may round an f32.
torch.backends.cuda.matmul.allow_tf32 = False
#: For each kernel, and a product's bytes an element: the sizes of tile, the number of warps and of stages to try.
_CONFIGS = {
    ("matmul", 2): [(128, 256, 64, 8, 3), (128, 256, 64, 8, 4), (128, 128, 64, 4, 4)],
    ("matmul", 4): [(128, 128, 32, 8, 3)],
    ("matmul", 8): [(64, 64, 16, 4, 3)],
    ("attention", 2): [(128, 128, 8, 3), (128, 64, 8, 3), (64, 64, 4, 3)],
    ("softmax", 4): [(4, 1), (8, 1), (16, 1)],
    ("layer_norm", 4): [(4, 1), (8, 1), (16, 1)],
}


@triton.jit
def matmul(a, b, c, n, T: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows = (tl.program_id(1) * M + tl.arange(0, M))[:, None]
    columns = (tl.program_id(0) * N + tl.arange(0, N))[None, :]
    total = tl.zeros((M, N), T)
    for start in range(0, n, K):
        k = start + tl.arange(0, K)
        left = tl.load(a + rows * n + k[None, :], (rows < n) & (k[None, :] < n), 0.0)
        right = tl.load(b + k[:, None] * n + columns, (k[:, None] < n) & (columns < n), 0.0)
        total = tl.dot(left, right, total, input_precision="ieee", out_dtype=T)
    tl.store(c + rows * n + columns, total.to(c.dtype.element_ty), (rows < n) & (columns < n))


@triton.jit
def attention(q, k, v, out, n, D: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
    first = tl.program_id(0) * M
    rows, along = (first + tl.arange(0, M))[:, None], tl.program_id(1) * n * D + tl.arange(0, D)[None, :]
    queries = tl.load(q + rows * D + along, rows < n, 0.0)
    peak = tl.full((M,), -float("inf"), tl.float32)
    weight = tl.zeros((M,), tl.float32)
    total = tl.zeros((M, D), tl.float32)
    for start in range(0, tl.minimum(first + M, n), N):
        keys = start + tl.arange(0, N)
        places, inside = keys[:, None] * D + along, keys[:, None] < n
        scores = tl.dot(queries, tl.trans(tl.load(k + places, inside, 0.0))) * D**-0.5
        scores = tl.where(keys[None, :] <= rows, scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        shares = tl.exp(scores - higher[:, None])
        decay = tl.exp(peak - higher)
        weight = weight * decay + tl.sum(shares, 1)
        total = tl.dot(shares.to(tl.float16), tl.load(v + places, inside, 0.0), total * decay[:, None])
        peak = higher
    tl.store(out + rows * D + along, (total / weight[:, None]).to(tl.float16), rows < n)


@triton.jit
def softmax(x, y, N: tl.constexpr):
    places = tl.program_id(0) * N + tl.arange(0, N)
    numbers = tl.load(x + places)
    powers = tl.exp(numbers - tl.max(numbers, 0))
    tl.store(y + places, powers / tl.sum(powers, 0))


@triton.jit
def layer_norm(x, gain, bias, y, N: tl.constexpr):
    columns = tl.arange(0, N)
    numbers = tl.load(x + tl.program_id(0) * N + columns)
    centred = numbers - tl.sum(numbers, 0) / N
    scale = tl.rsqrt(tl.sum(centred * centred, 0) / N + 1e-5)
    tl.store(y + tl.program_id(0) * N + columns, centred * scale * tl.load(gain + columns) + tl.load(bias + columns))


def _by_triton(name: str, config: tuple[int, ...], *arrays: torch.Tensor) -> None:
    (*sizes, warps, stages), (*heads, n, width) = config, arrays[-1].shape
    options = {"num_warps": warps, "num_stages": stages}
    if name == "matmul":
        total = tl.float64 if arrays[0].dtype is torch.float64 else tl.float32
        matmul[triton.cdiv(n, sizes[1]), triton.cdiv(n, sizes[0])](*arrays, n, total, *sizes, **options)
    elif name == "attention":
        attention[triton.cdiv(n, sizes[0]), *heads](*arrays, n, width, *sizes, **options)
    else:
        (softmax if name == "softmax" else layer_norm)[n,](*arrays, width, **options)


def _seconds(graph: torch.cuda.CUDAGraph, _arrays: object) -> float:
    """A graph does not keep its arrays alive."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def ways(
    peer: str, name: str, inputs: list[np.ndarray], shape: tuple[int, ...], launches: int
) -> Iterator[tuple[Callable[[], float], np.ndarray]]:
    """For each way that a peer has, what times so many launches, and the end of the result."""
    dtype = getattr(torch, inputs[0].dtype.name)
    arrays = [torch.from_numpy(each.view(np.uint8)).cuda().view(dtype) for each in inputs]
    works = [partial(_by_triton, name, each) for each in _CONFIGS[name, inputs[0].itemsize]]
    for work in works if peer == "Triton" else [lambda a, b, c: torch.matmul(a, b, out=c)] * (name == "matmul"):
        out, graph = torch.zeros(shape, dtype=dtype, device="cuda"), torch.cuda.CUDAGraph()
        work(*arrays, out)
        with torch.cuda.graph(graph):
            for _ in range(launches):
                work(*arrays, out)
        yield partial(_seconds, graph, (arrays, out)), out[..., -64:, :].double().cpu().numpy()
