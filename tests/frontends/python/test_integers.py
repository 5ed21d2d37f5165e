"""Integers keep their values, ranges their lengths and sums their digits. Python's own numbers are the oracle."""

import itertools
import math

import numpy as np
import pytest

import loomc
from loomc import Array, Const, f16, f32, i32, i64, u32, u64
from tests.conftest import need

UNSIGNED, SIGNED = [0, 2, 2**31 + 5, 2**32 - 1], [-(2**31), -3, 1, 7, 2**31 - 1]


def mixed(u, s, k):
    last, least, below = u, 0, k - 2
    for _ in range(k):
        last, least = s, min(least, s)
    pair = [u, s]
    first = (u + s, s - u, u * s, u // s, u % s, s // (u | 1), u & s, u | s, u ^ s, k - u)
    return first, (last, least * u, below * u, u if k > 1 else s, pair[k % 2], min(u, s), s + 3_000_000_000, u * -2)


def test_signed_and_unsigned_meet_without_losing_a_sign(device):
    @loomc.jit(workgroup=20)
    def kernel(u: Array[u32], s: Array[i32], out: Array[i64, 2]):
        i = loomc.global_id().x
        a, b = mixed(u[i], s[i], i % 4)
        out[i, 0], out[i, 1], out[i, 2], out[i, 3], out[i, 4], out[i, 5], out[i, 6], out[i, 7], out[i, 8], out[i, 9] = a
        out[i, 10], out[i, 11], out[i, 12], out[i, 13], out[i, 14], out[i, 15], out[i, 16], out[i, 17] = b

    u, s = zip(*itertools.product(UNSIGNED, SIGNED), strict=True)
    out = np.zeros((20, 18), np.int64)
    kernel(np.uint32(u), np.int32(s), out, groups=1, device=device)
    assert out.tolist() == [[*itertools.chain(*mixed(u[i], s[i], i % 4))] for i in range(20)]


def scramble(i, seed):
    h = i * 747796405 + seed
    for k in range(1, 3):
        h = (h ^ h >> 16) * 2891336453 + k * seed & 0xFFFFFFFF
    return h


def test_ids_and_counters_stay_in_32_bits_beside_an_unsigned(device):
    @loomc.jit(workgroup=2)
    def kernel(out: Array[u32], seed: u32):
        i = loomc.global_id().x
        out[i] = scramble(i, seed)

    out = np.zeros(2, np.uint32)
    kernel(out, 2**31, groups=1, device=device)
    assert out.tolist() == [scramble(i, 2**31) for i in range(2)]
    assert "i64" not in kernel.compile().reflection["features"]


@pytest.mark.parametrize(
    ("source", "target"), [("i8", "i4"), ("i4", "u4"), ("u4", "i4"), ("u8", "i8"), ("i8", "u4"), ("i4", "u8")]
)
def test_a_store_keeps_an_integer_or_raises(device, source, target):
    @loomc.jit(workgroup=1)
    def kernel(x: Array, out: Array):
        out[0] = x[0]

    given, held, out = np.iinfo(source), np.iinfo(target), np.zeros(1, target)
    for value in {max(given.min, min(given.max, each)) for each in (held.min - 1, held.min, held.max, held.max + 1)}:
        if held.min <= value <= held.max:
            kernel(np.array([value], source), out, groups=1, device=device)
            assert out[0] == value
        else:
            with pytest.raises(OverflowError, match=r"test_integers.py:\d+.*does not fit"):
                kernel(np.array([value], source), out, groups=1, device=device)


def test_a_conversion_wraps_and_a_negative_cannot_meet_a_u64(device):
    @loomc.jit(workgroup=1)
    def kernel(out: Array[u64], s: int):
        out[0] = u32(s - 4)
        out[1] *= s

    out = np.ones(2, np.uint64)
    kernel(out, 3, groups=1, device=device)
    assert out.tolist() == [2**32 - 1, 3]
    with pytest.raises(OverflowError):
        kernel(out, -3, groups=1, device=device)


def test_a_shift_can_pass_the_width(device):
    @loomc.jit(workgroup=6)
    def kernel(counts: Array[i32], out: Array[i64, 2], u: u32, s: int):
        i = loomc.global_id().x
        out[i, 0], out[i, 1], out[i, 2] = u << counts[i], u >> counts[i], s >> counts[i]

    counts, out = np.int32([0, 5, 31, 32, 33, 1000]), np.zeros((6, 3), np.int64)
    kernel(counts, out, 2**31 + 9, -77, groups=1, device=device)
    assert out.tolist() == [[(2**31 + 9 << n) % 2**32, 2**31 + 9 >> n, -77 >> n] for n in counts.tolist()]
    with pytest.raises(ValueError, match="shift count is negative"):
        kernel(-counts, out, 1, 1, groups=1, device=device)


def test_a_wide_integer_divides_in_f64(device):
    @loomc.jit(workgroup=1)
    def kernel(times: Array[i64], out: Array[f32]):
        times[0] = i64(times[1] / 1000)
        out[0] = times[1] * 0.001 - times[2] / 1000

    times, out = np.int64([0, 1_700_000_050_000, 1_700_000_049_500]), np.zeros(1, np.float32)
    kernel(times, out, groups=1, device=device)
    assert (times[0], out[0]) == (1_700_000_050, pytest.approx(0.5, abs=1e-5))


def rounded(a, b):
    share = a / b
    return int(share), math.floor(share), int(np.ceil(a / b)), round(a / b), int(a / 60), a == 16777216.0


def test_a_quotient_of_integers_is_rounded_exactly(device):
    @loomc.jit(workgroup=64)
    def kernel(pairs: Array[i32, 2], out: Array[i32, 2]):
        i = loomc.global_id().x
        out[i, 0], out[i, 1], out[i, 2], out[i, 3], out[i, 4], out[i, 5] = rounded(pairs[i, 0], pairs[i, 1])

    pairs = [*itertools.product([1_700_000_099, -1_700_000_099, 2**24 + 1, 5, -7, 0], [1, 2, -2, 60, 2**31 - 1])]
    out = np.zeros((len(pairs), 6), np.int32)
    kernel(np.int32(pairs), out, threads=len(pairs), device=device)
    assert out.tolist() == [[*rounded(*each)] for each in pairs]


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8"])
def test_a_range_runs_as_often_as_pythons(device, dtype):
    @loomc.jit(workgroup=64)
    def kernel(bounds: Array[None, 2], out: Array[None, 2], up: Const, down: Const):
        i = loomc.global_id().x
        start, end = bounds[i, 0], bounds[i, 1]
        for k in range(start, end, bounds[i, 2]):
            out[i, 0], out[i, 1] = out[i, 0] + 1, k
        for k in range(start, end, up):
            out[i, 2], out[i, 3] = out[i, 2] + 1, k
        for k in range(start, end, down):
            out[i, 4], out[i, 5] = out[i, 4] + 1, k

    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    ends, step = [low, low + 3, (low + high) // 2, high - 1, high], high // 3 + 1
    bounds = [*itertools.product(ends, ends, [step, high, *[-step, low] * (low < 0)])]
    out = np.zeros((len(bounds), 6), dtype)
    kernel(np.array(bounds, dtype), out, step, -step, threads=len(bounds), device=device)
    ranges = [[range(start, end, by) for by in (own, step, -step)] for start, end, own in bounds]
    assert out.tolist() == [[n for each in row for n in (len(each), each[-1] if each else 0)] for row in ranges]


def test_ranges_of_mixed_types_and_a_step_of_zero(device):
    @loomc.jit(workgroup=1)
    def kernel(out: Array[i64], n: u32, step: int):
        for k in range(0, 5_000_000_000, 2_000_000_000):
            out[0] += k
        for k in range(n, -1, -(10**9)):
            out[1] += k
        for k in range(n, 0, step):
            out[2] += k
        for k in range(0, n, 10**9):
            out[3] += k
        for k in range(n // n, n % 10 + 2):
            out[4] += k - 3
        out[5] = max(step, n, -1)

    n, out = 3 * 10**9 + 1, np.zeros(6, np.int64)
    kernel(out, n, -(2**30), groups=1, device=device)
    ranges = range(0, 5 * 10**9, 2 * 10**9), range(n, -1, -(10**9)), range(n, 0, -(2**30)), range(0, n, 10**9)
    assert out.tolist() == [*map(sum, ranges), sum(k - 3 for k in range(1, 3)), n]
    with pytest.raises(ValueError, match="step is 0"):
        kernel(out, n, 0, groups=1, device=device)


def test_a_range_in_flow_ends_near_the_top_of_its_type(device):
    text = "kernel(1) fn k(mut out: [u32], stop: u32, step: u32)\nfor i in range(0, stop, step)\nout[0] += 1\nend\nend"
    out = np.zeros(1, np.uint32)
    loomc.compile(text, "flow")["k"](out, 4 * 10**9, 3 * 10**9, groups=1, device=device)
    assert out[0] == len(range(0, 4 * 10**9, 3 * 10**9))


def add(total, value):
    return total + value


def test_a_sum_of_halves_is_an_f32(device):
    need(device, "storage16")

    @loomc.jit(workgroup=1)
    def kernel(out: Array[f32], x: Array[f16]):
        total, whole, helped, listed = 0.0, 0, 0.0, [0.0] * 2
        for value in x:
            total += value
            whole = value + whole
            helped = add(helped, value)
            listed[1] += value
        straight = 0.0
        straight += x[0]
        straight += x[1]
        out[0], out[1], out[2], out[3], out[4] = total, whole, helped, listed[1], straight
        x[0] = total

    x, out = np.float16([2048, 1, 1, 1, 1]), np.zeros(5, np.float32)
    kernel(out, x, groups=1, device=device)
    assert (out.tolist(), x[0]) == ([2052] * 4 + [2049], 2052)


def scaled_down(n, k):
    return int(n / 10**k), math.floor(n / 10**k), math.ceil(n / 10**k), round(n / 10**k)


def test_a_quotient_is_rounded_rightly_when_its_power_of_ten_would_wrap(device):
    @loomc.jit(workgroup=35)
    def kernel(n: i32, out: Array[i32, 2]):
        k = loomc.global_id().x
        out[k, 0], out[k, 1], out[k, 2], out[k, 3] = scaled_down(n, k)

    out = np.zeros((35, 4), np.int32)
    for n in (1_999_999_999, -1_987_654_321):
        kernel(n, out, groups=1, device=device)
        assert out.tolist() == [list(scaled_down(n, k)) for k in range(35)]


def wrapped(place, offset):
    return (place + loomc.u32(0) + offset % 8) % 8


def test_a_helper_does_not_make_a_negative_argument_unsigned(device):
    @loomc.jit(workgroup=1)
    def kernel(out: Array[u32], place: u32):
        for d in range(1, 3):
            out[d] = wrapped(place, d) + 10 * wrapped(place, -d)

    out = np.zeros(3, np.uint32)
    kernel(out, 1, groups=1, device=device)
    assert out.tolist() == [0, 2 + 10 * 0, 3 + 10 * 7]
