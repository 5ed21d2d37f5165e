"""Wide accesses, pipelined loads and Hopper's products. The reference device sees a missing wait as a race."""

import re
import shutil

import ml_dtypes
import numpy as np
import pytest

import loomc
from loomc import Array, Const, f16, f32, tile_load, tile_store
from loomc.backends.ptx import ptxas
from loomc.backends.reference.chunks import Queue
from loomc.support import resources
from tests.tiles import test_matrices
from tests.tiles.conftest import reference_with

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
        c = np.ones((m, n), {np.float64: np.float64, np.int8: np.int32}.get(dtype, np.float32))
        operands = (np.ascontiguousarray(x.T if turned else x) for x, turned in ((a, ta), (b, tb)))
        product(*operands, c, S=tile, W=size, TA=ta, TB=tb, groups=2, device=device)
        np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize(
    ("dtype", "tile", "size", "ta", "tb"),
    [
        (np.float16, (64, 16, 32), 128, 0, 0),
        pytest.param(np.float64, (16, 16, 8), 64, 0, 0, marks=pytest.mark.heavy),
        pytest.param(ml_dtypes.bfloat16, (128, 32, 16), 128, 1, 1, marks=pytest.mark.heavy),
        pytest.param(np.float16, (64, 128, 128), 256, 0, 1, marks=pytest.mark.heavy),
        pytest.param(np.float16, (128, 128, 16), 512, 1, 0, marks=pytest.mark.heavy),
        pytest.param(np.float16, (64, 96, 48), 128, 0, 0, marks=pytest.mark.heavy),
        pytest.param(np.float16, (64, 48, 32), 128, 1, 0, marks=pytest.mark.heavy),
        pytest.param(np.int8, (16, 16, 16), 32, 0, 1, marks=pytest.mark.heavy),
        pytest.param(np.float64, (32, 16, 16), 128, 1, 1, marks=pytest.mark.heavy),
        pytest.param(np.float32, (16, 16, 8), 32, 1, 1, marks=pytest.mark.heavy),
        pytest.param(np.float16, (16, 32, 16), 64, 0, 1, marks=pytest.mark.heavy),
    ],
)
def test_asynchronous_products(dtype, tile, size, ta, tb, pipelined):
    check_product(pipelined, dtype, tile, size, ta, tb)


@pytest.mark.heavy
def test_products_that_prefetch_into_registers(target):
    check_product(target, np.float32, (16, 16, 8), 32)


def test_attention_keeps_its_scores_in_registers(examples, pipelined):
    q, k, v = np.random.default_rng(1).standard_normal((3, 1, 75, 16)).astype(np.float16)
    out = np.zeros_like(q)
    examples.attention(q, k, v, out, M=64, N=16, D=16, W=128, groups=(2, 1), device=pipelined)
    np.testing.assert_allclose(out, examples.attention_on_host(q, k, v), atol=1e-2)


@pytest.mark.parametrize(
    ("dtype", "tile", "size", "ta", "tb"),
    [
        (np.float16, (16, 32, 32), 64, 0, 0),
        pytest.param(ml_dtypes.bfloat16, (64, 16, 16), 64, 1, 1, marks=pytest.mark.heavy),
    ],
)
def test_products_of_exposed_fragments(dtype, tile, size, ta, tb, by_fragments):
    check_product(by_fragments, dtype, tile, size, ta, tb)


@pytest.mark.parametrize(("head", "size"), [(16, 64), pytest.param(13, 128, marks=pytest.mark.heavy)])
def test_attention_on_exposed_fragments(head, size, examples, by_fragments):
    """The larger workgroup has more subgroups than blocks of rows, so its scores change hands."""
    q, k, v = np.random.default_rng(1).standard_normal((3, 1, 75, head)).astype(np.float16)
    out = np.zeros_like(q)
    examples.attention(q, k, v, out, M=32, N=size // 4, D=16, W=size, groups=(3, 1), device=by_fragments)
    np.testing.assert_allclose(out, examples.attention_on_host(q, k, v), atol=1e-2)


@pytest.mark.heavy
@pytest.mark.parametrize("columns", [24, 21])
def test_narrow_sums_are_stored_through_bands(columns, examples, exposed):
    a, b, c = integers(np.float16, 29, 16), integers(np.float16, 16, columns), np.ones((29, columns), np.float16)
    examples.matmul(a, b, c, M=32, N=32, K=16, W=32, groups=1, device=exposed)
    np.testing.assert_array_equal(c, a @ b)


@loomc.jit(workgroup="W")
def quantised(
    x: Array[f16, 2], codes: Array[loomc.u32, 2], scales: Array[f16, 2], y: Array[f32, 2], S: Const, W: Const
):
    """Each word has eight weights of four bits, and each 32 weights have a scale."""
    row, column = loomc.workgroup_id().x * S[0], loomc.workgroup_id().y * S[1]
    total, shifts = loomc.tile_zeros((S[0], S[1]), f32), loomc.u32(loomc.tile_arange(0, 32, 4))
    for k in range(0, x.shape[1], S[2]):
        words = tile_load(codes, (S[1], S[2] // 8), (column, k // 8))
        levels = loomc.tile_reshape(f32(words[:, :, None] >> shifts & 15) - 8, (S[1], -1, 32))
        weights = f16(levels * f32(tile_load(scales, (S[1], S[2] // 32), (column, k // 32)))[:, :, None])
        total += tile_load(x, (S[0], S[2]), (row, k)) @ loomc.tile_reshape(weights, (S[1], S[2])).T
    tile_store(y, total, (row, column))


def check_quantised(device, tile, size):
    x, scales, levels = integers(np.float16, 21, 160), integers(np.float16, 13, 5), integers(np.int64, 13, 160)
    codes = ((levels + 8).reshape(13, -1, 8) << np.arange(0, 32, 4)).sum(2).astype(np.uint32)
    quantised(x, codes, scales, y := np.zeros((21, 13), np.float32), S=tile, W=size, groups=2, device=device)
    np.testing.assert_array_equal(y, x @ (levels * scales.repeat(32, 1)).T)


@pytest.mark.heavy
def test_an_operand_is_decoded_while_the_last_is_multiplied(pipelined):
    check_quantised(pipelined, (64, 16, 32), 128)


@pytest.mark.heavy
def test_an_operand_is_decoded_into_a_single_stage(tensor_cores):
    check_quantised(tensor_cores, (32, 16, 32), 64)


def test_a_loop_that_writes_its_operand_does_not_load_ahead(pipelined):
    @loomc.jit(workgroup=32)
    def powers(x: Array[f32, 3], same: Array[f32, 3]):
        for n in range(1, len(x)):
            tile_store(same, tile_load(x, (4, 4), (n - 1, 0, 0)) @ tile_load(x, (4, 4), (0, 0, 0)), (n, 0, 0))

    x = pipelined.array(first := integers(np.float32, 5, 4, 4))
    powers(x, x, groups=1)
    np.testing.assert_array_equal(x.numpy(), [np.linalg.matrix_power(first[0], n) for n in range(1, 6)])


@pytest.mark.heavy
def test_nested_loops_with_uneven_steps_and_a_check_that_only_a_later_iteration_would_fail(pipelined):
    @loomc.jit(workgroup=32)
    def kernel(x: Array[f32, 3], table: Array[f32], y: Array[f32, 3]):
        for outer in range(len(y)):
            k, total = 1, loomc.tile_zeros((4, 4), f32)
            while k < 4 << outer:
                gathered = table[k + loomc.tile_arange(4)[:, None] * loomc.tile_arange(4)]
                total += tile_load(x, (4, 4), (k, 0, 0)) @ gathered
                k = 2 * k + 1
            tile_store(y, total, (outer, 0, 0))

    x, table, y = integers(np.float32, 16, 4, 4), integers(np.float32, 25), np.zeros((3, 4, 4), np.float32)
    kernel(x, table, y, groups=1, device=pipelined)
    terms = [x[k] @ table[k + np.outer(range(4), range(4))] for k in (1, 3, 7, 15)]
    np.testing.assert_array_equal(y, np.cumsum(terms, 0)[1:])


@pytest.mark.heavy
def test_a_pipelined_loop_takes_the_product_just_before_it(tensor_cores):
    @loomc.jit(workgroup=32)
    def kernel(x: Array[f16, 3], y: Array[f32, 2]):
        total = loomc.tile_zeros((16, 16), f32)
        for outer in range(2, len(x)):
            first = loomc.tile_matmul(tile_load(x[outer], (16, 16)), tile_load(x[outer - 1], (16, 16)))
            for n in range(outer):
                total += f16(first + f32(tile_load(x[n], (16, 16)))) @ tile_load(x[n + 1], (16, 16))
        tile_store(y, total)

    x, y = integers(np.float32, 4, 16, 16), np.zeros((16, 16), np.float32)
    kernel(np.float16(x), y, groups=1, device=tensor_cores)
    np.testing.assert_array_equal(y, sum(((x[n] @ x[n - 1] + x[:n]) @ x[1 : n + 1]).sum(0) for n in (2, 3)))


@pytest.mark.heavy
def test_a_kernel_without_room_for_stages_does_without():
    @loomc.jit(workgroup=16)
    def kernel(x: Array[f32, 3], y: Array[f32, 2]):
        total = loomc.tile_zeros((8, 8), f32)
        for n in range(0, len(x), 4):
            total += tile_load(x, (8, 8), (n, 0, 0)) @ tile_load(x, (8, 8), (n + 1, 0, 0))
            total += tile_load(x, (8, 8), (n + 2, 0, 0)) @ tile_load(x, (8, 8), (n + 3, 0, 0))
        tile_store(y, total)

    x, y = integers(np.float32, 8, 8, 8), np.zeros((8, 8), np.float32)
    kernel(x, y, groups=1, device=reference_with(workgroup_bytes=800))
    np.testing.assert_array_equal(y, (x[::2] @ x[1::2]).sum(0))


def test_the_reference_device_sees_a_copy_that_nobody_waits_for(hopper, monkeypatch):
    wait = Queue.wait
    monkeypatch.setattr(Queue, "wait", lambda queue, mask, pending: wait(queue, mask, pending + 1))
    a, c = integers(np.float64, 16, 40), np.zeros((16, 16))
    with pytest.warns(loomc.KernelWarning, match="race in workgroup memory"):
        product(a, a.T.copy(), c, S=(16, 16, 8), W=64, TA=0, TB=0, groups=1, device=hopper)


def test_the_reference_device_sees_a_copy_that_races_with_a_store(hopper):
    @loomc.jit(workgroup=16)
    def kernel(x: Array[f32, 2], y: Array[f32, 2]):
        x[loomc.local_index() // 4, loomc.local_index() % 4] = 1
        tile_store(y, tile_load(x, (4, 4)) @ tile_load(x, (4, 4)))

    with pytest.warns(loomc.KernelWarning, match="race in a buffer"):
        kernel(*np.zeros((2, 4, 4), np.float32), groups=1, device=hopper)


@pytest.mark.parametrize(
    ("operand", "total", "capability", "header", "instruction"),
    [
        ("bf16", "f32", 90, "8.0 sm_90a", "wgmma.wait_group.sync.aligned 1"),
        pytest.param("f64", "f64", 90, "7.8 sm_90", "mma.sync.aligned.m16n8k8", marks=pytest.mark.heavy),
        pytest.param("f16", "f32", 100, "7.0 sm_80", "cp.async.cg", marks=pytest.mark.heavy),
    ],
)
def test_ptx_for_a_device_is_only_as_new_as_it_must_be(operand, total, capability, header, instruction, hopper):
    own = resources.for_device("ptx", "hopper", hopper._backend.limits, (0, capability, "CUDA"))
    code = test_matrices.product(operand, total, rows=64, backend="ptx", resources=own, opt=1).code
    assert " ".join(re.findall(r"^\.(?:version|target) (\S+)", code.decode(), re.MULTILINE)) == header
    # The product of one iteration is still under way as the next starts.
    assert instruction.encode() in code and code.count(b"wgmma.wait_group.sync.aligned 0") <= 1
    if shutil.which("ptxas"):
        ptxas.validate(code)
