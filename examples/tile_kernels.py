"""A matrix product, causal attention, softmax and layer norm, written with tiles and checked against NumPy."""

import math

import numpy as np
from common import check, command_line, run

import loomc
from loomc import Array, Const, f32, tile_load, tile_max, tile_store, tile_sum


@loomc.jit(workgroup="W")
def matmul(
    a: Array[None, 2], b: Array[None, 2], c: Array[None, 2], M: Const, N: Const, K: Const, W: Const, T: Const = f32
):
    """c = a @ b, summed in the type T. Each workgroup makes an M x N tile of c, from K columns of a at a time."""
    row, column = loomc.workgroup_id().y * M, loomc.workgroup_id().x * N
    total = loomc.tile_zeros((M, N), T)
    for k in range(0, a.shape[1], K):
        total = loomc.tile_matmul(tile_load(a, (M, K), (row, k)), tile_load(b, (K, N), (k, column)), total)
    tile_store(c, total, (row, column))


@loomc.jit(workgroup="W")
def attention(
    q: Array[None, 3], k: Array[None, 3], v: Array[None, 3], out: Array[None, 3], M: Const, N: Const, D: Const, W: Const
):
    """Causal attention on arrays of (heads, tokens, at most D). Each workgroup takes M queries, and N keys at a time.

    The softmax is kept up to date as the keys go by, so the scores of a whole row never exist at once.
    """
    head, first = loomc.workgroup_id().y, loomc.workgroup_id().x * M
    queries = tile_load(q, (M, D), (head, first, 0))
    rows = first + loomc.tile_arange(M)
    scale = 1 / math.sqrt(q.shape[2])
    peak = loomc.tile_full(M, -math.inf, f32)
    weight = loomc.tile_zeros(M, f32)
    total = loomc.tile_zeros((M, D), f32)
    for start in range(0, min(first + M, k.shape[1]), N):
        scores = queries @ tile_load(k, (N, D), (head, start, 0)).T * scale
        columns = start + loomc.tile_arange(N)
        scores = np.where(columns[None, :] <= rows[:, None], scores, -math.inf)
        higher = np.fmax(peak, tile_max(scores, axis=1))
        shares = np.exp(scores - higher[:, None])
        decay = np.exp(peak - higher)
        weight = weight * decay + tile_sum(shares, axis=1)
        values = tile_load(v, (N, D), (head, start, 0))
        total = total * decay[:, None] + loomc.tile_astype(shares, v.dtype) @ values
        peak = higher
    tile_store(out, total / weight[:, None], (head, first, 0))


@loomc.jit(workgroup="W")
def softmax(x: Array[None, 2], y: Array[None, 2], N: Const, W: Const):
    """Each workgroup takes one row, of at most N numbers."""
    row = loomc.workgroup_id().x
    numbers = f32(tile_load(x, N, (row, 0), fill=-math.inf))
    powers = np.exp(numbers - tile_max(numbers))
    tile_store(y, powers / tile_sum(powers), (row, 0))


@loomc.jit(workgroup="W")
def layer_norm(x: Array[None, 2], gain: Array, bias: Array, y: Array[None, 2], epsilon: f32, N: Const, W: Const):
    """Each workgroup takes one row, of at most N numbers."""
    row, count = loomc.workgroup_id().x, x.shape[1]
    numbers = f32(tile_load(x, N, (row, 0)))
    centred = np.where(loomc.tile_arange(N) < count, numbers - tile_sum(numbers) / count, 0.0)
    scale = loomc.rsqrt(tile_sum(centred * centred) / count + epsilon)
    tile_store(y, centred * scale * tile_load(gain, N) + tile_load(bias, N), (row, 0))


def blocks(count: int, size: int) -> int:
    return -(-count // size)


def softmax_on_host(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True), dtype=np.float64)
    return powers / powers.sum(-1, keepdims=True)


def attention_on_host(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
    scores = q.astype(np.float64) @ k.mT / math.sqrt(q.shape[-1])
    return softmax_on_host(np.where(np.tri(q.shape[1], dtype=bool), scores, -np.inf)) @ v


def layer_norm_on_host(x: np.ndarray, gain: np.ndarray, bias: np.ndarray, epsilon: float) -> np.ndarray:
    x = x.astype(np.float64)
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon) * gain + bias


def main() -> None:
    small = command_line(__doc__, small="use sizes that suit a CPU").parse_args().small
    rng, size = np.random.default_rng(0), 45 if small else 1000
    print(f"device: {loomc.device().name}")

    a, b = rng.standard_normal((2, size, size)).astype(np.float16)
    c = np.zeros((size, size), np.float32)
    matmul(a, b, c, M=32, N=32, K=16, W=128, groups=(blocks(size, 32), blocks(size, 32)))
    check("the error of the product", np.abs(c - a.astype(np.float64) @ b).max(), 1e-2)

    q, k, v = rng.standard_normal((3, 2, size, 24)).astype(np.float16)
    out = np.zeros_like(q)
    attention(q, k, v, out, M=16, N=16, D=32, W=128, groups=(blocks(size, 16), len(q)))
    check("the error of attention", np.abs(out - attention_on_host(q, k, v)).max(), 1e-2)

    x, (gain, bias) = rng.standard_normal((size, size), np.float32), rng.standard_normal((2, size), np.float32)
    y = np.zeros_like(x)
    softmax(x, y, N=size, W=128, groups=size)
    check("the error of softmax", np.abs(y - softmax_on_host(x)).max(), 1e-6)
    layer_norm(x, gain, bias, y, 1e-5, N=size, W=128, groups=size)
    check("the error of layer norm", np.abs(y - layer_norm_on_host(x, gain, bias, 1e-5)).max(), 1e-5)


if __name__ == "__main__":
    run(main)
