"""`loomc.lib.ops`, against NumPy."""

import gc
import math
import weakref

import numpy as np
import pytest

import loomc
from loomc.lib import _kernels, ops
from loomc.lib.ops import _matmul
from loomc.runtime import DeviceError
from tests.tiles.conftest import reference_with

pytestmark = pytest.mark.filterwarnings("error::loomc.KernelWarning")

RNG = np.random.default_rng(11)


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def sample(shape, dtype="f4"):
    if np.dtype(dtype).kind == "f":
        return RNG.standard_normal(shape).astype(dtype)
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def whole(shape, dtype="f4"):
    """Numbers whose sums and products are exact in any order."""
    return RNG.integers(0, 8, shape).astype(dtype)


def extremes(dtype):
    if np.dtype(dtype).kind == "f":
        most = np.finfo(dtype).max
        return np.array([0.0, -0.0, 1, -1, 2.5, -0.5, most, -most, np.inf, -np.inf, np.nan, -np.nan], dtype)
    limits = np.iinfo(dtype)
    return np.array([0, 1, 2, 7, limits.max, limits.max - 1, *([-1, -7, limits.min] if limits.min else [])], dtype)


def pairs(dtype):
    x, y = np.meshgrid(extremes(dtype), extremes(dtype))
    return np.append(x, sample(1001, dtype)), np.append(y, sample(1001, dtype))


def same(found, expected, ulps=0, zeros=True):
    """The dtypes, shapes, values and signs of zeros agree."""
    assert isinstance(found, loomc.DeviceArray)
    found, expected = found.numpy(), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if ulps:
        limits = np.finfo(expected.dtype)
        np.testing.assert_allclose(found, expected, rtol=ulps * limits.eps, atol=limits.tiny)
    else:
        np.testing.assert_array_equal(found, expected)
    if zeros:
        np.testing.assert_array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))


# Creation


@pytest.mark.parametrize(("value", "dtype"), [(-0.0, "f4"), (np.nan, "f4"), (0.1, "f8"), (2**32 - 1, "u4")])
def test_full(device, value, dtype):
    for shape in (0, (), (3, 1025)):
        same(ops.full(shape, value, dtype, device=device), np.full(shape, value, dtype))
    out = device.zeros(5, dtype)
    assert ops.full(5, value, out=out) is out
    same(out, np.full(5, value, dtype))


def test_arange(device):
    for bounds in [(0,), (1,), (5, 2), (2049,), (10, -7, -3), (-(2**31), 2**31 - 1, 2**32 - 2)]:
        same(ops.arange(*bounds, device=device), np.arange(*bounds).astype("i4"))
    for bounds in [(0.3, 200.0, 0.1), (1.0, -1.0, -0.3), (-0.0, 2.0), (1000.0, 1001.0, 1e-4), (0.5, 0.6)]:
        same(ops.arange(*bounds, device=device), np.arange(*bounds).astype("f4"))
        same(ops.arange(*bounds, dtype="f8", device=device), np.arange(*bounds))
    same(ops.arange(9, 0, -2, "u4", device=device), np.uint32([9, 7, 5, 3, 1]))


def test_arange_without_f64(reference, monkeypatch):
    monkeypatch.setattr(reference._backend, "features", reference.features - {"f64"})
    for bounds in [(1000.0, 1001.0, 1e-4), (-0.0, 2.0), (0.5, 0.6)]:
        same(ops.arange(*bounds, device=reference), np.arange(*bounds).astype("f4"))


def threefry(count, seed):
    keys = [np.uint32(each) for each in (seed & 0xFFFFFFFF, seed >> 32, (seed ^ seed >> 32) & 0xFFFFFFFF ^ 0x1BD11BDA)]
    x, y = np.arange(count, dtype="u4") + keys[0], np.full(count, keys[1])
    for number in range(20):
        by = (13, 15, 26, 6, 17, 29, 16, 24)[number % 8]
        x += y
        y = (y << by | y >> 32 - by) ^ x
        if number % 4 == 3:
            stage = number // 4 + 1
            x, y = x + keys[stage % 3], y + keys[(stage + 1) % 3] + stage
    return x, y


def test_random_is_threefry_on_every_device(device):
    # Random123's known answer for a zero key and counter.
    assert [each[0] for each in threefry(1, 0)] == [0x6B200159, 0x99BA4EFE]
    count, seed = 2051, 0x123456789ABCDEF0
    x, y = threefry(count, seed)
    unit = (np.stack([x, y], 1).ravel()[:count] >> 8).astype("f4") / 2**24
    same(ops.random(count, seed=seed, device=device), unit)
    same(ops.random((7, 3), seed=seed, device=device), unit[:21].reshape(7, 3))
    same(ops.random(count, -1.5, 5.5, seed=seed, device=device), unit * 7 - 1.5)
    same(ops.random(count, -1.5, 5.5, "f8", seed=seed, device=device), ((x >> 8) / 2**24 + (y >> 3) / 2**53) * 7 - 1.5)
    same(ops.random(count, dtype="u4", seed=seed, device=device), x)
    scaled = [((int(high) << 32 | int(low)) * 3_000_000_005 >> 64) - 10**9 for high, low in zip(x, y, strict=True)]
    same(ops.random(count, -(10**9), 2_000_000_005, "i4", seed=seed, device=device), np.int32(scaled))
    assert ops.random(0, seed=1, device=device).shape == (0,)


def test_random_never_gives_its_upper_limit(device):
    assert set(ops.random(999, 2**23, 2**23 + 2, seed=3, device=device).numpy()) == {2**23, 2**23 + 1}


# Element-wise functions

ARITHMETIC = {
    "f4": "negative abs floor ceil add subtract minimum maximum",
    "f8": "multiply minimum",
    "i4": "abs ceil multiply floor_divide remainder",
    "u4": "negative maximum",
}


@pytest.mark.parametrize("dtype", ARITHMETIC)
def test_arithmetic(device, dtype):
    hosts = pairs(dtype)
    arrays = [device.array(each) for each in hosts]
    for name in ARITHMETIC[dtype].split():
        theirs = getattr(np, name)
        expected = theirs(*hosts[: theirs.nin]).astype(dtype)
        # Which of two zeros NumPy picks depends on the processor.
        same(getattr(ops, name)(*arrays[: theirs.nin]), expected, zeros=name not in ("minimum", "maximum"))


def test_negative_zero_is_the_lesser_zero(device):
    x, y = device.array([0.0, -0.0], "f4"), device.array([-0.0, 0.0], "f4")
    same(ops.minimum(x, y), np.float32([-0.0, -0.0]))
    same(ops.maximum(x, y), np.float32([0.0, 0.0]))


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_division_and_roots(device, dtype):
    x, y = pairs(dtype)
    same(ops.divide(device.array(x), y), x / y, ulps=3)
    same(ops.sqrt(device.array(x)), np.sqrt(x), ulps=3)


def test_exp_and_log(device):
    x = np.concatenate([extremes("f4"), sample(999) * 10, np.float32([88.5, 89, -87, -200])])
    same(ops.exp(device.array(x)), np.exp(x), ulps=200)
    np.testing.assert_allclose(ops.log(device.array(x)), np.log(x), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sines_hold_for_any_angle(device, name):
    scattered = sample(3000) * 10.0 ** RNG.uniform(-20, 37, 3000)
    x = np.concatenate([extremes("f4"), scattered, sample(999), np.arange(999) * np.pi / 2]).astype("f4")
    same(getattr(ops, name)(device.array(x)), getattr(np, name)(x.astype("f8")).astype("f4"), ulps=3)


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_comparisons(device, dtype):
    x, y = pairs(dtype)
    for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"):
        same(getattr(ops, name)(device.array(x), y), getattr(np, name)(x, y).astype("u4"))


def test_clip_and_where(device):
    x, y = pairs("f4")
    on = device.array(x)
    for low, high in [(-0.5, 2), (3, 1), (np.nan, 1), (None, y), (y, None)]:
        same(ops.clip(on, low, high), np.clip(x, low, high), zeros=False)
    same(ops.where(x < y, on, y), np.where(x < y, x, y))
    same(ops.where(on, 1, -1), np.where(x, 1, -1).astype("i4"))


def test_astype(device):
    for source, target in [("i4", "f8"), ("f8", "f4"), ("i4", "u8")]:
        x = pairs(source)[0]
        same(ops.astype(device.array(x), target), x.astype(target))
    x = device.array([-1.9, 2.9, np.nan, -1e30, 1e30], "f8")
    same(ops.astype(x, "i4"), np.int32([-1, 2, 0, -(2**31), 2**31 - 1]))


def test_broadcasting(device):
    shapes = [(), (1,), (5,), (3, 1), (3, 5), (2, 1, 1), (2, 1, 5), (1, 2, 3, 1), (4, 1, 3, 1), (0, 1, 1, 1)]
    x = sample((1, 2, 3, 5))
    for shape in shapes:
        y = sample(shape)
        same(ops.subtract(device.array(x), y), x - y)
    column, row = sample((37, 1)), sample(41)
    same(ops.subtract(device.array(column), row), column - row)
    same(ops.subtract(2, device.array(row)), 2 - row)
    same(ops.subtract(2, row, out=device.empty((3, 41))), np.tile(2 - row, (3, 1)))


def test_out_may_be_an_operand(device):
    x, square = whole(5000), whole((70, 70))
    for function, host, expected in [
        (lambda a: ops.add(a, a, out=a), x, x + x),
        (lambda a: ops.cumsum(a, out=a), x, np.cumsum(x)),
        (lambda a: ops.sort(a, out=a), x[:2000], np.sort(x[:2000])),
        (lambda a: ops.matmul(a, a, out=a), square, square @ square),
    ]:
        array = device.array(host)
        assert function(array) is array
        same(array, expected)


# Reductions and scans


@pytest.mark.parametrize(("dtype", "names"), [("f4", "sum min max"), ("f8", "sum"), ("i4", "sum"), ("u4", "max")])
def test_reductions(device, dtype, names):
    for count in (1, 257, 4096, 9001):
        x = whole(count, dtype) - 9 if dtype[0] == "f" else sample(count, dtype)
        for name in names.split():
            found, expected = getattr(ops, name)(device.array(x)), getattr(np, name)(x).item()
            assert (found, type(found)) == (expected, type(expected))
    assert ops.sum(device.empty(0, dtype)) == 0


def test_reductions_of_special_values(device):
    for special in ([np.nan], [np.inf], [-np.inf], [np.inf, -np.inf], [np.inf, -np.nan]):
        x = np.insert(whole(5000), 4500, special)
        for name in ("sum", "min", "max"):
            np.testing.assert_equal(getattr(ops, name)(device.array(x)), getattr(np, name)(x).item())
    zeros = np.full(4096, -0.0, "f4")
    same(ops.sum(zeros, out=device.empty(())), np.sum(zeros))
    same(ops.cumsum(device.array(zeros)), zeros)
    x = np.float32([1, np.inf, 2, -np.inf, 3]).repeat(1000)
    same(ops.cumsum(device.array(x)), np.cumsum(x))


def test_reductions_along_an_axis(device):
    x = whole((3, 19, 300))
    on = device.array(x)
    for axis in (0, 1, -1):
        same(ops.sum(on, axis), x.sum(axis))
        same(ops.max(on, axis, keepdims=True), x.max(axis, keepdims=True))
        same(ops.mean(on, axis), x.mean(axis), ulps=3)
    same(ops.sum(on, keepdims=True), x.sum(keepdims=True))
    for shape in [(2, 4100), (40, 17), (3, 0), (0, 3)]:
        x = whole(shape)
        same(ops.sum(device.array(x), 1), x.sum(1))


def test_mean_and_the_dtype_of_sums(device):
    x = sample(5001, "i4")
    assert ops.mean(device.array(x)) == x.mean()
    assert ops.mean(device.array([1, 2, 3], "f4")) == 2
    assert math.isnan(ops.mean(device.empty(0)))
    assert ops.sum(device.array(x), dtype="i4") == x.sum(dtype="i4")


def test_float_sums_are_pairwise(device):
    x = np.full(100_001, 0.1, "f4")
    exact = np.cumsum(x, dtype="f8")
    assert abs(np.cumsum(x)[-1] / exact[-1] - 1) > 1e-4
    assert ops.sum(device.array(x)) == pytest.approx(exact[-1], rel=3e-7)
    np.testing.assert_allclose(ops.cumsum(device.array(x)), exact, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_cumsum(device, dtype):
    for shape in (0, (), 1792, 3840, (3, 2567)):
        x = whole(shape, dtype) if dtype[0] == "f" else sample(shape, dtype)
        same(ops.cumsum(device.array(x)), np.cumsum(x))


# Sorting, histograms and products


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_sort(device, dtype):
    x = RNG.permutation(np.append(extremes(dtype).repeat(20), sample(4000, dtype)))
    for count in (0, 1, len(x)) if dtype == "f4" else (len(x),):
        assert ops.sort(device.array(x[:count])).numpy().tobytes() == np.sort(x[:count], kind="stable").tobytes()


def test_argsort_is_stable(device):
    x = RNG.choice(np.append(extremes("i4"), sample(50, "i4")), 3001)
    on = device.array(x)
    same(ops.argsort(on), np.argsort(x, kind="stable").astype("u4"))
    same(on, x)


def test_sort_on_a_device_with_little_workgroup_memory(reference, monkeypatch):
    monkeypatch.setattr(reference._backend, "limits", reference._backend.limits._replace(workgroup_bytes=16 << 10))
    x = sample(700, "f8")
    same(ops.argsort(reference.array(x)), np.argsort(x, kind="stable").astype("u4"))


def check_histogram(device, x, *args):
    (counts, edges), expected = ops.histogram(device.array(x), *args), np.histogram(x, *args)
    same(counts, expected[0].astype("u4"))
    np.testing.assert_array_equal(edges, expected[1])


@pytest.mark.parametrize(("dtype", "bins"), [("f4", 300), ("f4", 5000), ("f8", 37)])
def test_histogram_puts_edges_where_numpy_does(device, dtype, bins):
    edges = np.histogram_bin_edges(np.empty(0, dtype), bins, (-0.7, 1.3))
    near = [edges, np.nextafter(edges, 9), np.nextafter(edges, -9), extremes(dtype), sample(2000, dtype)]
    check_histogram(device, np.resize(np.concatenate(near), 40_000), bins, (-0.7, 1.3))


def test_histogram_of_nearly_equal_bins(native):
    for dtype, scale in ("f4", 1), ("i4", 10**7):
        edges = ((np.arange(-100, 101) + RNG.uniform(-0.2, 0.2, 201)) * scale).astype(dtype)
        x = (RNG.uniform(-210, 210, 40_000) * scale).astype(dtype)
        check_histogram(native, np.concatenate([edges, edges - 1, edges + 1, extremes(dtype), x]), edges)


def test_histogram_of_other_ranges_and_edges(device):
    for x in (sample(999), sample(0), np.full(5, 2, "f4")):
        check_histogram(device, x)
    check_histogram(device, whole(999), 3, (2, 2))
    check_histogram(device, np.append(whole(999, "f8"), -0.0), [-np.inf, 0, 0, 1, 2.5, 6])
    check_histogram(device, whole(999, "i4") - 3, 4, (-2, 3))


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_matmul(device, dtype):
    make = sample if dtype == "i4" else whole
    a, b = make((67, 21), dtype), make((21, 130), dtype)
    same(ops.matmul(device.array(a), b), a @ b)


def test_matmul_shapes(device):
    for left, right in [
        ((5000,), (5000,)),
        ((5, 300), (300,)),
        ((2, 5, 9), (9, 1)),
        ((40,), (2, 40, 3)),
        ((2, 3, 9), (2, 9, 4)),
        ((2, 1, 9), (2, 9, 1)),
        ((3, 9), (2, 9, 4)),
        ((2, 3, 9), (9, 4)),
        ((3, 1), (1, 4)),
        ((3, 0), (0, 4)),
        ((0, 3), (3, 4)),
    ]:
        a, b = whole(left), whole(right)
        same(ops.matmul(device.array(a), b), a @ b)


def test_matmul_in_large_tiles_and_slices(device, monkeypatch):
    monkeypatch.setattr(_matmul, "_FEWEST_LARGE_TILES", 1)
    monkeypatch.setattr(_matmul, "_SPAN", 32)
    monkeypatch.setattr(_matmul, "_FEWEST_FOR_PADDING", 1)
    a, b = whole((2, 131, 37)), whole((2, 37, 133))
    a[0, 5, 36], b[1, 0, 132] = np.inf, np.nan
    same(ops.matmul(device.array(a), b), a @ b)


@pytest.mark.parametrize("dtype", [loomc.f16, pytest.param(loomc.bf16, marks=pytest.mark.heavy)], ids=["f16", "bf16"])
def test_matmul_of_halves_rounds_only_the_result(native, dtype, monkeypatch):
    monkeypatch.setattr(_matmul, "_SPAN", 64)
    for left, right in ((19, 300), (300, 35)), ((5, 300), (300,)), ((3, 0), (0, 4)):
        a, b = whole(left), whole(right)
        found = ops.matmul(
            *(each.astype(loomc.as_dtype(dtype)) for each in (a, b)), out=native.empty((a @ b).shape, dtype)
        )
        assert np.array_equal(found.numpy(), (a @ b).astype(found.dtype))


@pytest.mark.heavy
def test_matmul_takes_smaller_tiles_where_workgroup_memory_is_short(monkeypatch):
    device = reference_with(workgroup_bytes=8192)
    monkeypatch.setattr(device._backend, "is_gpu", True)
    monkeypatch.setattr(_matmul, "_FEWEST_LARGE_TILES", 1)
    a, b = whole((40, 19)), whole((19, 35))
    same(ops.matmul(device.array(a), b), a @ b)
    assert _matmul._suited(device, a.dtype, tilings := _matmul._tilings(device.array(a), 1, 40, 35)) == [tilings[1]]


@pytest.mark.heavy
def test_matmul_does_not_keep_its_device_alive():
    x = reference_with().array(np.eye(2, dtype=np.float32))
    assert ops.matmul(x, x).numpy().tolist() == [[1, 0], [0, 1]]
    device = weakref.ref(x.device)
    del x
    gc.collect()
    assert device() is None


def test_matmul_in_f64(native):
    a, b = sample((67, 21), "f8"), sample((21, 130), "f8")
    np.testing.assert_allclose(ops.matmul(native.array(a), b), a @ b, rtol=0, atol=1e-13)


# Lengths, recording and errors


def test_grids_fold_into_two_dimensions(device, monkeypatch):
    monkeypatch.setattr(_kernels, "_GRID_WIDTH", 2)
    x, a = whole(33_000), whole((190, 5))
    on = device.array(x)
    same(ops.add(on, on), x + x)
    same(ops.arange(3000, device=device), np.arange(3000, dtype="i4"))
    same(ops.cumsum(on), np.cumsum(x))
    same(ops.sort(device.array(x[:5000])), np.sort(x[:5000]))
    same(ops.matmul(device.array(a), a.T), a @ a.T)
    assert ops.sum(on) == x.sum()
    check_histogram(device, x, 8, (0, 8))


def test_long_arrays(native):
    x = RNG.integers(0, 8, (65_537, 257), "u1").astype("f4")
    same(ops.sum(native.array(x), 1), x.sum(1))
    x = sample(3_220_001, "i4")
    same(ops.cumsum(native.array(x)), np.cumsum(x))
    x = sample(470_001)
    same(ops.sort(native.array(x)), np.sort(x))
    a, b = whole((2, 70_001)), whole((70_001, 3))
    same(ops.matmul(native.array(a), b), a @ b)


def test_more_elements_than_one_row_of_workgroups_covers(native):
    count = 65_535 * 1024 + 77
    try:
        x = ops.arange(count, device=native)
    except DeviceError as error:
        pytest.skip(str(error))
    assert ops.sum(ops.add(x, x)) == count * (count - 1)
    same(ops.sort(ops.negative(x)), np.arange(1 - count, 1, dtype="i4"))


def test_recording(device):
    x, kept = device.zeros(4000), {}

    def work():
        doubled = ops.add(x, x)
        kept["running"] = ops.cumsum(ops.sort(doubled))
        kept["mean"] = ops.mean(doubled, out=device.empty(()))
        kept["dot"] = ops.matmul(x, ops.full(4000, 3.0, device=device))
        kept["counts"], _ = ops.histogram(x, 8, (0, 8))

    graph = device.record(work)
    for _ in range(2):
        x.assign(host := whole(4000))
        graph.replay()
        same(kept["running"], np.cumsum(np.sort(2 * host)))
        same(kept["mean"], np.mean(2 * host), ulps=3)
        same(kept["dot"], 3 * host.sum())
        same(kept["counts"], np.histogram(host, 8, (0, 8))[0].astype("u4"))
    with pytest.raises(DeviceError, match="while recording"):
        device.record(lambda: ops.sum(x))


def test_host_arrays_go_to_the_default_device(monkeypatch, reference):
    monkeypatch.setenv("LOOMC_DEVICE", "reference")
    x = sample((4, 6))
    found = ops.add(x.T, x.T.astype(">f4"))
    assert found.device is reference
    same(found, 2 * x.T)


def test_another_librarys_array_is_copied_only_from_the_host(reference):
    class Guest:
        def __init__(self, kind):
            self.__dlpack_device__ = lambda: (kind, 0)

        def __dlpack__(self, **options):
            return np.ones(3, "f4").__dlpack__(**options)

        def __array__(self, dtype=None, copy=None):
            return np.ones(3, "f4")

    same(ops.add(reference.zeros(3), Guest(1)), np.ones(3, "f4"))
    with pytest.raises(TypeError, match=r"add needs .* loomc\.from_dlpack"):
        ops.add(reference.zeros(3), Guest(2))


def test_out_may_be_a_view_of_an_operand(native):
    a = whole((130, 130))
    on = native.array(a.ravel())
    same(ops.matmul(on.reshape(a.shape), a, out=on.reshape(a.shape)), a @ a)


def test_arrays_must_share_a_device(native, reference):
    with pytest.raises(ValueError, match="add needs its arrays on one device"):
        ops.add(native.zeros(3), reference.zeros(3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, n: ops.add(x, n), TypeError, "add needs arrays of one dtype, not float32 and int32"),
        (lambda x, n: ops.add(x, np.ones(3, "f2")), TypeError, "add takes float32, .* not float16"),
        (lambda x, n: ops.add(x, np.ones(4, "f4")), ValueError, r"cannot broadcast the shapes \(3,\) and \(4,\)"),
        (lambda x, n: ops.add(x, np.ma.ones(3, "f4")), TypeError, "masked array"),
        (lambda x, n: ops.add(n, 0.5), TypeError, "cannot use the float 0.5 with int32"),
        (lambda x, n: ops.add(n, 2**31), OverflowError, "out of bounds for int32"),
        (lambda x, n: ops.add(x, x, out=n), TypeError, "out of add must have the dtype float32, not int32"),
        (lambda x, n: ops.add(x, x, out=np.ones(3, "f4")), TypeError, "must be a device array"),
        (lambda x, n: ops.add(x, x, out=x.device.empty(1)), ValueError, r"must have the shape \(3,\), not \(1,\)"),
        (lambda x, n: ops.remainder(x, 2), TypeError, "remainder takes integers"),
        (lambda x, n: ops.sum(x, 1), np.exceptions.AxisError, "axis 1 is out of bounds"),
        (lambda x, n: ops.sum(x, (0,)), TypeError, "one integer or None"),
        (lambda x, n: ops.sum(x, dtype="i4"), TypeError, "cannot add up float32 as int32"),
        (lambda x, n: ops.mean(n, dtype="i4"), TypeError, "must be float32 or float64"),
        (lambda x, n: ops.min(x.device.empty(0)), ValueError, "min of no elements"),
        (lambda x, n: ops.sort(x.device.empty((2, 2))), ValueError, "one dimension"),
        (lambda x, n: ops.matmul(x, x.device.empty((2, 3))), ValueError, "cannot multiply the shapes"),
        (lambda x, n: ops.matmul(x.device.empty((2, 1, 1)), x.device.empty((3, 1, 1))), ValueError, "leading shape"),
        (lambda x, n: ops.histogram(x, 0), ValueError, "at least one bin"),
        (lambda x, n: ops.histogram(x, [2, 1]), ValueError, "must not fall"),
        (lambda x, n: ops.histogram(x, 4, (0, np.inf)), ValueError, "not finite"),
        (lambda x, n: ops.arange(0, 3, 0, out=n), ValueError, "a step that is not 0"),
        (lambda x, n: ops.arange(2**31 - 2, 2**31 + 1, out=n), OverflowError, "out of bounds for int32"),
        (lambda x, n: ops.full(2**31 + 1, 0, device=x.device), ValueError, r"up to 2\*\*31 elements"),
        (lambda x, n: ops.random(3, seed=-1, out=x), ValueError, "the seed of random"),
        (lambda x, n: ops.random(3, 1, 1, seed=0, out=x), ValueError, "low below high"),
        (lambda x, n: ops.random(3, 1, 1, seed=0, out=n), ValueError, "high above 1"),
        (lambda x, n: ops.random(3, 1, seed=0, out=x), TypeError, "both low and high"),
    ],
)
def test_refusals(reference, call, error, message):
    with pytest.raises(error, match=message):
        call(reference.zeros(3), reference.zeros(3, "i4"))


def test_scalar_types_are_dtypes(reference):
    x = ops.arange(5, dtype=loomc.u32, device=reference)
    same(ops.astype(x, loomc.f64), np.arange(5.0))
    same(ops.cumsum(x, dtype=loomc.u32), np.arange(5).cumsum(dtype="u4"))
