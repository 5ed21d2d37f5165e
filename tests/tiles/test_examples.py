"""The example kernels against NumPy, in sizes that no tile divides."""

import inspect

import ml_dtypes
import numpy as np
import pytest

import loomc

pytestmark = pytest.mark.filterwarnings("error::loomc.KernelWarning")
#: Each type of operand, with that of the sums.
TYPES = {
    "f16": (np.float16, np.float32),
    "f16_f16": (np.float16, np.float16),
    "bf16": (ml_dtypes.bfloat16, np.float32),
    "f32": (np.float32, np.float32),
    "f64": (np.float64, np.float64),
    "i8": (np.int8, np.int32),
    "u8": (np.uint8, np.uint32),
    "i32": (np.int32, np.int64),
}


def check_product(examples, device, name, tile=(16, 16, 16), size=32):
    """The floats are small whole numbers, so every order of summing gives the same."""
    (operand, total), rng, (m, n, k) = TYPES[name], np.random.default_rng(0), tile
    low, high = (np.iinfo(operand).min, np.iinfo(operand).max) if name in ("i8", "u8") else (-4, 5)
    a, b = (rng.integers(low, high, shape).astype(operand) for shape in ((m + 5, 2 * k + 3), (2 * k + 3, n + 3)))
    c = np.zeros((m + 5, n + 3), total)
    examples.matmul(a, b, c, M=m, N=n, K=k, W=size, T=total, groups=(3, 3), device=device)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64))


def check_attention(examples, device, dtype=np.float16, size=64):
    q, k, v = np.random.default_rng(1).standard_normal((3, 2, 37, 13)).astype(dtype)
    out = np.zeros_like(q)
    examples.attention(q, k, v, out, M=16, N=16, D=16, W=size, groups=(3, 2), device=device)
    np.testing.assert_allclose(out, examples.attention_on_host(q, k, v), atol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", ["f16", "bf16", "i8"])
def test_product(name, examples, target):
    check_product(examples, target, name, (8, 8, 4) if not target._backend.is_gpu else (32, 64, 32))


@pytest.mark.parametrize(
    ("name", "tile", "size"), [("f32", (7, 9, 5), 20), ("f64", (4, 6, 3), 4), ("i32", (3, 3, 1), 32)]
)
def test_product_with_odd_tiles(name, tile, size, examples, reference):
    check_product(examples, reference, name, tile, size)


@pytest.mark.parametrize("name", ["f16", "f16_f16", "bf16", "f64", "i8"])
def test_product_by_subgroups(name, examples, tensor_cores):
    check_product(examples, tensor_cores, name, (32, 16, 16), 96)


def test_attention(examples, target):
    check_attention(examples, target, np.float32, 256)


def test_attention_by_subgroups(examples, tensor_cores):
    check_attention(examples, tensor_cores)


def test_softmax_and_layer_norm(examples, target):
    rng = np.random.default_rng(2)
    x, (gain, bias) = 20 * rng.standard_normal((3, 75), np.float32), rng.standard_normal((2, 75), np.float32)
    y = np.zeros_like(x)
    examples.softmax(x, y, N=100, W=64, groups=3, device=target)
    np.testing.assert_allclose(y, examples.softmax_on_host(x), atol=1e-6)
    examples.layer_norm(x, gain, bias, y, 1e-5, N=100, W=64, groups=3, device=target)
    np.testing.assert_allclose(y, examples.layer_norm_on_host(x, gain, bias, 1e-5), atol=1e-5)


def test_the_same_source_runs_on_wgpu(examples, wgpu):
    check_attention(examples, wgpu, np.float32, 256)


def test_the_examples_are_short(examples):
    lines = [len(inspect.getsourcelines(each.__wrapped__)[0]) for each in (examples.matmul, examples.attention)]
    assert lines[0] < 30 and lines[1] < 60


def test_a_strict_product_rounds_each_step_in_order(tensor_cores):
    def product(a: loomc.Array[None, 2], c: loomc.Array[loomc.f32, 2]):
        t = loomc.tile_load(a, (16, 16))
        loomc.tile_store(c, t @ t.T)

    a, (c, expected) = np.float16(np.random.default_rng(3).standard_normal((16, 16))), np.zeros((2, 16, 16), np.float32)
    loomc.jit(workgroup=256, fp="strict")(product)(a, c, groups=1, device=tensor_cores)
    for column in a.T.astype(np.float32):
        expected += np.outer(column, column)
    np.testing.assert_array_equal(c, expected)
