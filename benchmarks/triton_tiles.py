"""The peers of benchmarks/tiles.py: the same algorithms in Triton, and PyTorch's call of cuBLAS.

Importing it raises `ImportError` where they cannot run.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

if not torch.cuda.is_available():
    raise ImportError("PyTorch finds no CUDA device")
# Neither side may round an f32.
torch.backends.cuda.matmul.allow_tf32 = False


def _configs(names: str, *rows: tuple[int, ...]) -> list[Any]:
    """Each row has the sizes, the number of warps and the depth of the pipeline."""
    return [triton.Config(dict(zip(names, row, strict=False)), num_warps=row[-2], num_stages=row[-1]) for row in rows]


@triton.autotune(
    _configs("MNK", (128, 256, 64, 8, 3), (128, 128, 64, 4, 4), (128, 128, 32, 8, 3), (64, 64, 16, 4, 3)), ["n"]
)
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


@triton.autotune(_configs("MN", (128, 128, 8, 3), (128, 64, 8, 3), (64, 64, 4, 3), (64, 32, 4, 2)), ["n"])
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


@triton.autotune(_configs("", (4, 1), (8, 1), (16, 1)), ["N"])
@triton.jit
def softmax(x, y, N: tl.constexpr):
    places = tl.program_id(0) * N + tl.arange(0, N)
    numbers = tl.load(x + places)
    powers = tl.exp(numbers - tl.max(numbers, 0))
    tl.store(y + places, powers / tl.sum(powers, 0))


@triton.autotune(_configs("", (4, 1), (8, 1), (16, 1)), ["N"])
@triton.jit
def layer_norm(x, gain, bias, y, N: tl.constexpr):
    columns = tl.arange(0, N)
    numbers = tl.load(x + tl.program_id(0) * N + columns)
    centred = numbers - tl.sum(numbers, 0) / N
    scale = tl.rsqrt(tl.sum(centred * centred, 0) / N + 1e-5)
    tl.store(y + tl.program_id(0) * N + columns, centred * scale * tl.load(gain + columns) + tl.load(bias + columns))


def _timed(work: Callable[..., object], inputs: tuple[np.ndarray, ...], shape: tuple[int, ...]) -> tuple[float, Any]:
    """The least seconds, and the result. As for loomc, each run follows the last with the caches as that left them."""
    dtype = getattr(torch, inputs[0].dtype.name)
    tensors = [torch.from_numpy(each.astype(np.float64)).to("cuda", dtype) for each in inputs]
    out, graph, times = torch.zeros(shape, dtype=dtype, device="cuda"), torch.cuda.CUDAGraph(), []
    work(*tensors, out)
    with torch.cuda.graph(graph):
        work(*tensors, out)
    for _ in range(200):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return min(times), out.double().cpu().numpy()


def by_triton(name: str, inputs: tuple[np.ndarray, ...], shape: tuple[int, ...]) -> tuple[float, Any]:
    n, total = shape[-2], tl.float64 if inputs[0].itemsize == 8 else tl.float32
    launches = {
        "matmul": lambda *args: matmul[lambda c: (triton.cdiv(n, c["N"]), triton.cdiv(n, c["M"]))](*args, n, total),
        "attention": lambda *args: attention[lambda c: (triton.cdiv(n, c["M"]), shape[0])](*args, n, shape[-1]),
        "softmax": lambda *args: softmax[n,](*args, shape[-1]),
        "layer_norm": lambda *args: layer_norm[n,](*args, shape[-1]),
    }
    return _timed(launches[name], inputs, shape)


def by_cublas(name: str, inputs: tuple[np.ndarray, ...], shape: tuple[int, ...]) -> tuple[float, Any] | None:
    return _timed(lambda a, b, c: torch.matmul(a, b, out=c), inputs, shape) if name == "matmul" else None
