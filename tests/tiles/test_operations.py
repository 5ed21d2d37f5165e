"""Each operation on tiles against NumPy. A race or a stray access on the reference device fails the test."""

import math

import numpy as np
import pytest

import loomc
from loomc import Array, Const, f32, i32, tile_load, tile_store

pytestmark = pytest.mark.filterwarnings("error::loomc.KernelWarning")
#: A tile's shape and a workgroup's size, with overhanging slots, idle invocations, and one invocation alone.
SHAPES = [((5, 7), 32), ((3, 40), 24), ((12, 2), 64), ((2, 3), 1)]


def integers(*shape):
    return np.random.default_rng(0).integers(-9, 10, shape, np.int32)


@loomc.jit(workgroup=16)
def shifted(x: Array[None, 2], y: Array[None, 2], row: i32, column: i32):
    tile_store(y, tile_load(x, (6, 12), (row, column), fill=7), (column, row))


def test_edges_are_masked_on_every_side(target):
    x = integers(13, 15)
    for row, column in (0, 0), (-2, 3), (9, -5), (5, 11), (40, 0), (-(2**31), 2**31 - 1):
        y = np.zeros((14, 13), np.int32)
        shifted(x, y, row, column, groups=1, device=target)
        expected = np.zeros_like(y)
        for i, j in np.ndindex(6, 12):
            if 0 <= column + i < 14 and 0 <= row + j < 13:
                expected[column + i, row + j] = (
                    x[row + i, column + j] if 0 <= row + i < 13 and 0 <= column + j < 15 else 7
                )
        np.testing.assert_array_equal(y, expected)


@loomc.jit(workgroup="W")
def combined(x: Array[i32, 2], out: Array[i32, 3], S: Const, W: Const):
    t = tile_load(x, S)
    tile_store(out, t - np.max(t, axis=1, keepdims=True) + np.sum(t, 0), (0, 0, 0))
    tile_store(out, loomc.tile_cumsum(t, 0) * loomc.tile_min(t) + loomc.tile_cumsum(t, axis=-1), (1, 0, 0))
    tile_store(out, loomc.tile_reshape(t.T, t.shape) + loomc.tile_any(t > 8, axis=1)[:, None] + t[-1, 1], (2, 0, 0))


@pytest.mark.parametrize(("shape", "size"), SHAPES)
def test_reductions_scans_and_changes_of_shape(shape, size, reference):
    check_combined(shape, size, reference)


def test_a_driver_reduces_and_scans(native):
    check_combined((3, 5), 12, native)


def check_combined(shape, size, target):
    x, out = integers(*shape), np.zeros((3, *shape), np.int32)
    combined(x, out, S=shape, W=size, groups=1, device=target)
    np.testing.assert_array_equal(out[0], x - x.max(1, keepdims=True) + x.sum(0))
    np.testing.assert_array_equal(out[1], x.cumsum(0) * x.min() + x.cumsum(1))
    np.testing.assert_array_equal(out[2], x.T.reshape(shape) + (x > 8).any(1)[:, None] + x[-1, 1])


def test_long_axes_and_three_of_them(reference):
    @loomc.jit(workgroup=300)
    def kernel(x: Array[i32], cube: Array[i32, 3], sums: Array[i32], turned: Array[i32, 3]):
        t = tile_load(x, 700)
        tile_store(sums, loomc.tile_cumsum(t) + loomc.tile_sum(t) + loomc.tile_prod(loomc.tile_arange(2, 9, 3)))
        c = loomc.tile_transpose(tile_load(cube, (2, 3, 5)), (2, 0, 1))
        tile_store(turned, c + loomc.tile_sum(c, 1, True))

    x, cube, sums, turned = integers(700), integers(2, 3, 5), np.zeros(700, np.int32), np.zeros((5, 2, 3), np.int32)
    kernel(x, cube, sums, turned, groups=1, device=reference)
    np.testing.assert_array_equal(sums, x.cumsum() + x.sum() + 2 * 5 * 8)
    np.testing.assert_array_equal(turned, (cube + cube.sum(0)).transpose(2, 0, 1))


def test_numpys_max_keeps_nan_and_tile_max_skips_it(target):
    @loomc.jit(workgroup=4)
    def kernel(x: Array[f32, 2], out: Array[f32]):
        t = tile_load(x, (2, 2))
        tile_store(out, np.max(t, axis=1))
        tile_store(out, loomc.tile_max(t, axis=1), 2)
        out[4] = np.min(t)

    kernel(np.float32([[-1, np.nan], [-3, -2]]), out := np.zeros(5, np.float32), groups=1, device=target)
    np.testing.assert_array_equal(out, [np.nan, -2, -1, -2, np.nan])


def collatz(n, limit):
    steps = 0
    while n > 1 and steps < limit:
        n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
    return steps


def silu_and_sign(x):
    return x / (1 + np.exp(-x)), ~(x < 0)


def test_elementwise_code_means_what_it_does_for_numbers(reference):
    @loomc.jit(workgroup=8)
    def kernel(n: Array[i32], u: Array[loomc.u32], out: Array[f32, 2], flags: Array[bool]):
        t = tile_load(n, 11)
        smooth, natural = silu_and_sign(t / 4)
        tile_store(out, smooth, (0, 0))
        tile_store(out, np.clip(-t // 4 + t % 3, a_min=-1, a_max=None) ** 2, (1, 0))
        tile_store(out, loomc.tile_map(collatz, t, 12), (2, 0))
        tile_store(out, max(t, 2) + loomc.tile_map(math.hypot, t, 2.0) + loomc.f16(t / 3), (3, 0))
        tile_store(out, n[abs(t)] + (int(tile_load(u, 11)) - 5), (4, 0))
        tile_store(flags, natural & tile_load(flags, 11))

    n, u, out, flags = (
        integers(11),
        np.arange(11, dtype=np.uint32),
        np.zeros((5, 11), np.float32),
        np.arange(11) % 3 > 0,
    )
    expected = [
        n / 4 / (1 + np.exp(-n / 4)),
        np.clip(-n // 4 + n % 3, -1, None) ** 2,
        [collatz(int(each), 12) for each in n],
        np.maximum(n, 2) + np.hypot(n, 2) + np.float16(n / 3),
        n[abs(n)] + np.arange(11) - 5,
    ]
    kernel(n, u, out, flags, groups=1, device=reference)
    np.testing.assert_allclose(out, expected, rtol=1e-6)
    np.testing.assert_array_equal(flags, (n >= 0) & (np.arange(11) % 3 > 0))


def test_a_check_fails_only_for_a_real_element(reference):
    @loomc.jit(workgroup=8)
    def kernel(x: Array[i32]):
        tile_store(x, 60 // tile_load(x, 5))

    kernel(x := np.int32([1, 2, 3, 4, 5]), groups=1, device=reference)
    assert x.tolist() == [60, 30, 20, 15, 12]
    with pytest.raises(ZeroDivisionError):
        kernel(np.int32([1, 2, 3, 4]), groups=1, device=reference)


def test_tiles_go_round_loops_and_through_branches(target):
    @loomc.jit(workgroup=8)
    def kernel(x: Array[i32, 2], counts: Array[i32]):
        a, b = tile_load(x, (4, 4)), loomc.tile_full((4, 4), 1)
        for n in range(counts[loomc.workgroup_id().x]):
            if n == 1:
                continue
            a, b = b.T + a, a if n % 2 else -b
            if np.sum(abs(a)) > 300:
                break
        tile_store(x, a + b)

    for count in 0, 3, 50:
        a, b = x, _ = integers(4, 4), np.ones((4, 4), np.int32)
        for n in (n for n in range(count) if n != 1):
            a, b = b.T + a, a if n % 2 else -b
            if abs(a).sum() > 300:
                break
        expected = a + b
        kernel(x, np.int32([count]), groups=1, device=target)
        np.testing.assert_array_equal(x, expected)


def test_tiles_mix_with_the_code_of_each_invocation(target):
    @loomc.jit(workgroup=(4, 3))
    def kernel(out: Array[i32, 2], totals: Array[i32]):
        i = loomc.local_index()
        staging = loomc.shared(i32, (3, 4))
        sums = loomc.tile_cumsum(loomc.tile(i * i))
        out[0, i] = loomc.untile(sums)
        if i % 2:
            out[1, i] = sums[-i]
        tile_store(staging, loomc.tile_reshape(sums, (3, 4)))
        loomc.barrier()
        out[2, i] = staging[i % 3][i // 3]
        loomc.tile_atomic_add(totals, sums, -2)

    out, totals, sums = np.zeros((3, 12), np.int32), np.ones(12, np.int32), (np.arange(12) ** 2).cumsum()
    kernel(out, totals, groups=3, device=target)
    np.testing.assert_array_equal(out, [sums, sums[-np.arange(12)] * (np.arange(12) % 2), sums.reshape(3, 4).T.flat])
    np.testing.assert_array_equal(totals, [*(1 + 3 * sums[2:]), 1, 1])


def test_an_element_can_be_read_after_others_have_left(reference):
    def odd_ones(x, i):
        t = tile_load(x, 8)
        if i % 2 == 0:
            return 0
        return t[7 - i]

    @loomc.jit(workgroup=8)
    def kernel(x: Array[i32], y: Array[i32]):
        i = loomc.local_index()
        t, first = -tile_load(x, 8), odd_ones(x, i)
        if i >= len(y):
            return
        y[i] = first * 100 + t[7 - i] + t[6]

    kernel(x := integers(8), y := np.zeros(3, np.int32), groups=1, device=reference)
    assert y.tolist() == [-x[7] - x[6], 98 * x[6], -x[5] - x[6]]


def test_an_operand_of_two_products_is_not_overwritten_while_it_is_read(reference):
    @loomc.jit(workgroup=16)
    def kernel(x: Array[i32, 3], y: Array[i32, 2]):
        a = tile_load(x[0], (8, 8))
        p, q = a @ tile_load(x[1], (8, 8)), a @ tile_load(x[2], (8, 8))
        tile_store(y, np.transpose(p + q) + q)

    kernel(x := integers(3, 8, 8), y := np.zeros((8, 8), np.int32), groups=1, device=reference)
    np.testing.assert_array_equal(y, (x[0] @ (x[1] + x[2])).T + x[0] @ x[2])


def test_rows_attributes_and_numpys_wide_sums(reference):
    @loomc.jit(workgroup=4)
    def kernel(x: Array[i32, 2], y: Array[loomc.i64, 2]):
        t = loomc.tile_reshape(tile_load(x[-1], 4, -1, fill=3), (-1, 2))
        tile_store(y[1], np.sum(t, 0) + t.dtype(t.size * 10 + t.ndim))
        tile_store(y[0], np.prod(t, 1), 1)

    kernel(np.int32([[0] * 3, [2**30] * 3]), y := np.zeros((2, 3), np.int64), groups=1, device=reference)
    assert y.tolist() == [[0, 3 << 30, 1 << 60], [2**30 + 45, 2**31 + 42, 0]]


def test_a_store_checks_only_the_elements_that_it_keeps(reference):
    @loomc.jit(workgroup=4)
    def kernel(x: Array[i32, 2], y: Array[loomc.u8, 2]):
        tile_store(y, tile_load(x, (3, 4), (-1, 0)) - 10, (-1, 0))
        tile_store(y, loomc.tile_full(2, -1), (len(y), 0))

    kernel(np.int32([[10, 265]]), y := np.ones((1, 2), np.uint8), groups=1, device=reference)
    assert y.tolist() == [[0, 255]]
    with pytest.raises(OverflowError):
        kernel(np.int32([[10, 266]]), y, groups=1, device=reference)


def test_wgsl_is_told_which_loads_decide_for_the_whole_workgroup():
    @loomc.jit(workgroup=4)
    def kernel(x: Array[i32], counts: Array[loomc.u8], scales: Array[i32]):
        group, t = loomc.workgroup_id().x, tile_load(x, 4)
        for _ in range(counts[group]):
            if t[group] > 0:
                t = loomc.tile_cumsum(t) * scales[group]
        tile_store(x, t)

    assert kernel.compile().wgsl.count("workgroupUniformLoad") == 2


def test_extents_must_fit_their_array(reference):
    @loomc.jit(workgroup=4)
    def kernel(x: Array[i32], rows: i32, columns: i32):
        tile_store(x, tile_load(x, (2, 2), (1, 1), (rows, columns)).T, (0, 0), extents=(rows, columns))

    kernel(x := np.arange(9, dtype=np.int32), 3, 3, groups=1, device=reference)
    assert x.tolist() == [4, 7, 2, 5, 8, 5, 6, 7, 8]
    for extents in (3, 4), (1 << 16, 1 << 16), (-1, -1):
        with pytest.raises(IndexError, match="more elements than the array has"):
            kernel(x, *extents, groups=1, device=reference)


FLOW = """
fn gate(x, limit)
  if x > limit
    return limit
  end
  return x
end

kernel(16) fn mixed(a: [f32], b: [f32], mut c: [f32], m: u32, k: u32)
  let mut total = tile_zeros([8, 8], f32)
  for at in range(0, k, 4)
    total = tile_matmul(tile_load(a, [8, 4], [0, at], [m, k]), transpose(tile_load(b, [8, 4], [0, at], [m, k])), total)
  end
  total += tile_map(fn(x, y) x * y end, f32(tile_arange(8)), tile_sum(total, 1, true))
  let capped = tile_map(gate, total, 50) |> abs()
  tile_store(c, select(capped, -capped, total < total[[0, 1]]), [0, 0], [m, m])
end
"""


def test_flow_has_the_same_tiles(reference):
    (a, b), c = np.float32(integers(2, 7, 6)), np.zeros((7, 7), np.float32)
    loomc.compile(FLOW, lang="flow", strict=True)["mixed"](a, b, c, 7, 6, groups=1, device=reference)
    total = a @ b.T + np.arange(7) * (a @ b.T).sum(1, keepdims=True)
    np.testing.assert_array_equal(c, abs(np.minimum(total, 50)) * np.where(total < total[0, 1], -1, 1))
