"""Wide accesses, pipelined loads and Hopper's products. The reference device sees a missing wait as a race."""

import ml_dtypes
import numpy as np
import pytest

import loomc
from loomc import Array, Const, f16, f32, tile_load, tile_store

pytestmark = pytest.mark.filterwarnings("error::loomc.KernelWarning")


def integers(dtype, *shape):
    """Small whole numbers, so that every order of summing gives the same."""
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


@loomc.jit(workgroup="W")
def product(a: Array[None, 2], b: Array[None, 2], c: Array[None, 2], S: Const, W: Const, TA: Const, TB: Const):
    row, total = loomc.workgroup_id().x * S[0], loomc.tile_zeros((S[0], S[1]), c.dtype)
    for k in range(0, a.shape[1 - TA], S[2]):
        left = tile_load(a, (S[2], S[0]), (k, row)).T if TA else tile_load(a, (S[0], S[2]), (row, k))
        right = tile_load(b, (S[1], S[2]), (0, k)).T if TB else tile_load(b, (S[2], S[1]), (k, 0))
        total = loomc.tile_matmul(left, right, total)
    tile_store(c, total, (row, 0))


def check_product(device, dtype, tile, size, ta=0, tb=0):
    """With rows that are aligned and rows that are not, and loops both longer and shorter than the pipeline."""
    for m, n, k in (tile[0] + 8, tile[1] - 8, 5 * tile[2] - 8), (tile[0] - 3, tile[1] - 1, tile[2] + 1), (8, 8, 0):
        a, b = integers(dtype, m, k), integers(dtype, k, n)
        c = np.ones((m, n), np.float64 if dtype is np.float64 else np.float32)
        operands = (np.ascontiguousarray(x.T if turned else x) for x, turned in ((a, ta), (b, tb)))
        product(*operands, c, S=tile, W=size, TA=ta, TB=tb, groups=2, device=device)
        np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize(
    ("dtype", "tile", "size", "ta", "tb"),
    [
        (np.float16, (64, 16, 32), 128, 0, 0),
        (np.float64, (16, 16, 8), 64, 0, 0),
        pytest.param(ml_dtypes.bfloat16, (128, 32, 16), 128, 1, 1, marks=pytest.mark.heavy),
        pytest.param(np.float16, (64, 128, 128), 256, 0, 1, marks=pytest.mark.heavy),
        pytest.param(np.float16, (128, 128, 16), 512, 1, 0, marks=pytest.mark.heavy),
        pytest.param(np.float64, (32, 16, 16), 128, 1, 1, marks=pytest.mark.heavy),
        pytest.param(np.float32, (16, 16, 8), 32, 1, 1, marks=pytest.mark.heavy),
        pytest.param(np.float16, (16, 32, 16), 64, 0, 1, marks=pytest.mark.heavy),
    ],
)
def test_asynchronous_products(dtype, tile, size, ta, tb, pipelined):
    check_product(pipelined, dtype, tile, size, ta, tb)


def test_products_that_prefetch_into_registers(target):
    check_product(target, np.float32, (16, 16, 8), 32)


def test_attention_keeps_its_scores_in_registers(examples, pipelined):
    q, k, v = np.random.default_rng(1).standard_normal((3, 1, 75, 16)).astype(np.float16)
    out = np.zeros_like(q)
    examples.attention(q, k, v, out, M=64, N=16, D=16, W=128, groups=(2, 1), device=pipelined)
    np.testing.assert_allclose(out, examples.attention_on_host(q, k, v), atol=1e-2)


@loomc.jit(workgroup="W")
def quantised(x: Array[f16, 2], codes: Array[loomc.u32, 2], scales: Array[f16, 2], y: Array[f32, 2], S: Const, W: Const):
    """Each word has eight weights of four bits, and each 32 weights have a scale."""
    row, column = loomc.workgroup_id().x * S[0], loomc.workgroup_id().y * S[1]
    total, shifts = loomc.tile_zeros((S[0], S[1]), f32), loomc.u32(loomc.tile_arange(0, 32, 4))
    for k in range(0, x.shape[1], S[2]):
        words = tile_load(codes, (S[1], S[2] // 8), (column, k // 8))
        levels = loomc.tile_reshape(f32(words[:, :, None] >> shifts & 15) - 8, (S[1], -1, 32))
        weights = f16(levels * f32(tile_load(scales, (S[1], S[2] // 32), (column, k // 32)))[:, :, None])
        total += tile_load(x, (S[0], S[2]), (row, k)) @ loomc.tile_reshape(weights, (S[1], S[2])).T
    tile_store(y, total, (row, column))


@pytest.mark.parametrize(("name", "tile", "size"), [("pipelined", (64, 16, 32), 128), ("tensor_cores", (16, 16, 32), 32)])
def test_an_operand_is_decoded_an_iteration_ahead(name, tile, size, pipelined, tensor_cores):
    x, scales, levels = integers(np.float16, 21, 160), integers(np.float16, 13, 5), integers(np.int64, 13, 160)
    codes, y = ((levels + 8).reshape(13, -1, 8) << np.arange(0, 32, 4)).sum(2).astype(np.uint32), np.zeros((21, 13), "f")
    quantised(x, codes, scales, y, S=tile, W=size, groups=2, device=pipelined if name == "pipelined" else tensor_cores)
    np.testing.assert_array_equal(y, x @ (levels * scales.repeat(32, 1)).T)
