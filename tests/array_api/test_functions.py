"""The functions of `loomc.array_api`, and the operators and methods that call them, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import loomc
import loomc.array_api as xp
from loomc.array_api import _elementwise
from tests.array_api.conftest import same

RNG = np.random.default_rng(24)
ROUNDED = {*_elementwise._BUILTINS.split(), "atan2", "hypot", "logaddexp", "pow"} - {"sqrt"}
EXACT = sorted({*_elementwise._TEXTS, "round"} - ROUNDED - {"rint"})


def pairs(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = np.array([0, 1, 2, 7, 9, 33, 64, high, high - 1, *([-1, -7, low] if low else [])], dtype)
    else:
        values = np.array([0.0, -0.0, 1, -1, 2.5, -0.5, 0.1, 7, -3, 6e4, np.inf, -np.inf, np.nan]).astype(dtype)
    return [each.ravel() for each in np.meshgrid(values, values)]


def check_functions(device, names, dtype, ulps=0):
    hosts = pairs(dtype)
    arrays = [device.array(each) for each in hosts]
    for name in names:
        theirs = getattr(np, name)
        count = getattr(theirs, "nin", 1)
        try:
            expected = theirs(*hosts[:count])
        except TypeError:
            with pytest.raises(TypeError, match=f"{name} is not defined for"):
                getattr(xp, name)(*arrays[:count])
            continue
        if name == "reciprocal" and expected.dtype.kind in "iu":
            continue
        same(found := getattr(xp, name)(*arrays[:count]), expected, ulps, name)
        if expected.dtype.kind == "f" and name not in ("minimum", "maximum"):
            assert (np.signbit(found.numpy()) == np.signbit(expected))[expected == 0].all(), name


@pytest.mark.heavy
@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_exact_functions(reference, dtype):
    check_functions(reference, EXACT, dtype)


def test_rounded_functions(reference):
    check_functions(reference, sorted(ROUNDED), "f4", ulps=4)


@pytest.mark.parametrize(
    ("dtype", "names"),
    [
        ("f4", "floor_divide maximum not_equal"),
        ("f2", "multiply"),
        (ml_dtypes.bfloat16, "add"),
        ("i1", "bitwise_right_shift"),
        ("u8", "remainder"),
        ("?", "add"),
    ],
)
def test_other_dtypes_on_drivers(driver, dtype, names):
    check_functions(driver, names.split(), dtype)


def test_promotion_is_numpy_s(reference):
    dtypes = ["?", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
    for left in dtypes:
        host, array = np.ones(1, left), reference.zeros(1, left)
        for other in [True, 2, 2.0, np.float32(2), np.int64(2), *(np.ones(1, each) for each in dtypes)]:
            assert (array * other).dtype == (host * other).dtype and (array / other).dtype == (host / other).dtype
    assert isinstance(np.float32(2) * array, loomc.DeviceArray)
    with pytest.raises(OverflowError):
        reference.zeros(1, "u1") + 300


def test_integers_compare_by_value(reference):
    signed, unsigned = np.int64([-1, 5, 2**63 - 1]), np.uint64([2**64 - 1, 5, 1])
    x, y = reference.array(signed), reference.array(unsigned)
    same(
        xp.stack([x < y, y <= x, y > -1, x == 2**70]), [signed < unsigned, unsigned <= signed, [True] * 3, [False] * 3]
    )


def test_powers(reference):
    floats, integers = np.float32([-2, 0.1, 3, -np.inf]), np.int32([-2, 0, 3, 11])
    x, n = reference.array(floats), reference.array(integers)
    same(x**2 + x**-1, floats**2 + floats**-1)
    same(n ** abs(n), integers ** abs(integers))
    for exponent in (-1, n):
        with pytest.raises(ValueError, match="negative power"):
            n**exponent


CALLS = """
x[1:-1, ::-2].T.reshape(2, -1); x[None, ..., 1]; x.T.ravel(); x.flatten(); x.mT; x[:, :1].squeeze(); x[-1, 2]; x[5:]
x[[0, -1], 1:]; x[n % 4]; cube[1, :, [0, 2]]; cube[:, [[0], [1]], [1, 2]]; cube[[0], ..., [1]]; x[[]]; x[n[0] % 4]
x[x > 3]; x[x[:, 0] > 3, ::-1]; cube[:, cube[0] > 2]; x[x > 99]; x.take(n, mode="wrap"); x.take([9, -9], 1, mode="clip")
xp.take_along_axis(x, x.argmin(1, keepdims=True), axis=1); xp.stack(xp.nonzero(x > 3)); xp.count_nonzero(x, axis=0)
cube.sum((0, 2)); cube.mean(1, keepdims=True); n.prod(); x.argmax(); x.all(0); x[:0].sum(0); x.var(0, ddof=1); n.std()
xp.concat([x, n[None, :4]], axis=None); xp.roll(x, (1, -2), (0, 1)); xp.tile(n, (2, 2)); xp.repeat(x, 2, axis=0)
xp.flip(cube, axis=1); xp.moveaxis(cube, 0, -1); xp.expand_dims(x, axis=1); xp.broadcast_to(n, (2, 5)); xp.diff(x)
xp.unstack(x, axis=1)[2]; xp.broadcast_arrays(n, x[:1, :1])[1]; xp.meshgrid(n, x[0])[0]; xp.tril(x, k=1); xp.triu(x)
xp.full_like(n, 7); xp.ones_like(x); xp.zeros_like(x); (x / 7).round(2); n.clip(1, 3); xp.vecdot(x, x[0]); x.T @ x[:, 0]
xp.arange(9, -3, -4, **at); xp.arange(0.3, 2, 0.1, **at); xp.linspace(0, 1, 7, **at); xp.eye(3, 4, k=1, **at)
xp.cumulative_sum(n, include_initial=True); xp.asarray([[1, 2]], dtype="f4", **at)
"""


@pytest.mark.heavy
@pytest.mark.parametrize("line", CALLS.strip().splitlines(), ids=lambda line: line.partition(";")[0])
def test_calls(reference, line):
    rng = np.random.default_rng(1)
    hosts = {"x": rng.integers(0, 8, (4, 6)).astype("f4"), "n": np.int32([3, -2, 7, 3, 40])}
    hosts["cube"] = rng.integers(0, 8, (2, 3, 4)).astype("f4")
    arrays = {name: reference.array(each) for name, each in hosts.items()}
    for call in line.split("; "):
        found, expected = (
            eval(call, {"xp": xp, "at": {"device": reference}} | arrays),
            eval(call, {"xp": np, "at": {}} | hosts),
        )
        same(found, expected, 2 * any(name in call for name in ("var", "std")), call)


@pytest.mark.heavy
def test_sorting(reference):
    host = np.int32([3, -2, 7, 3, 40])
    n = reference.array(host)
    same(xp.argsort(n), np.argsort(host, kind="stable"))
    same(xp.argsort(n, descending=True), np.argsort(-host, kind="stable"))


def test_reductions_of_several_rounds(native):
    host = RNG.integers(-8, 8, (3, 4100)).astype("f4")
    x = native.array(host)
    same(x.sum(1), host.sum(1))
    same(x.T.sum(0), host.sum(1))
    host[1, [77, 4099]] = np.nan
    same(native.array(host).max(1), host.max(1))


def test_float_sums_are_pairwise_and_halves_are_summed_as_floats(reference):
    assert float(xp.full(100_001, 0.1, dtype="f4", device=reference).sum()) == pytest.approx(10_000.1, rel=3e-7)
    same(xp.full(70_000, 1.0, dtype="f2", device=reference).mean(), np.float16(1))


def test_the_first_nan_is_the_extreme(reference):
    same(reference.array(np.float32([1, 9, np.nan, 9, np.nan])).argmax(), np.intp(2))


def test_numpy_s_functions_still_work_on_the_host(reference, launches):
    host = np.arange(6.0).reshape(2, 3)
    x = reference.array(host)
    for function in (np.sum, np.amax, np.mean, np.std, np.transpose, np.argmax, np.sort, np.sqrt, np.argwhere, np.flip):
        assert type(function(x)) is type(function(host)) and np.array_equal(function(x), function(host))
    assert type(host + x) is np.ndarray and np.shape(x) == (2, 3) and not launches


def test_small_arrays_read_as_numbers(reference):
    x = reference.array(np.int32([5, 1]))
    assert (f"{x[0]:03}", str(x), "abc"[x[1]], x[0].item(), x.tolist()) == ("005", "[5 1]", "b", 5, [5, 1])
    assert x.__array_namespace__() is xp and x not in (None, "auto") and {x: 1}[x] == 1


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("x + x.T", ValueError, r"cannot broadcast the shapes \(2, 3\) and \(3, 2\)"),
        ("x[2]", IndexError, "index 2 is out of bounds for axis 0 with size 2"),
        ("x[[0], 3]", IndexError, "index 3 is out of bounds for axis 1 with size 3"),
        ("x[:, n - 4]", IndexError, "index -4 is out of bounds for axis 1 with size 3"),
        ("x[0, 0, 0]", IndexError, "too many indices"),
        ("x[0.5]", IndexError, "not float"),
        ("x[n > 0]", IndexError, r"a mask of the shape \(3,\)"),
        ("x[0] = x", ValueError, r"cannot assign the shape \(2, 3\) to the shape \(3,\)"),
        ("n += 0.5", TypeError, "gives float64, which an array of int32 cannot take"),
        ("x[0] += x", ValueError, "in place gives the shape"),
        ("xp.broadcast_to(n, (2, 3))[0:] = 1", ValueError, "read-only"),
        ("x * 1j", TypeError, "not complex128"),
        ("x & x", TypeError, "bitwise_and is not defined for float32 and float32"),
        ("x[:0].max()", ValueError, "max of no elements"),
        ("x.sum(2)", np.exceptions.AxisError, "axis 2 is out of bounds"),
        ("xp.sort(x)", ValueError, "one dimension"),
        ("xp.reshape(x.T, -1, copy=False)", ValueError, "without a copy"),
        ("x.T.reinterpret('u4')", ValueError, r"copy\(\)"),
        ("xp.concat([x, n])", ValueError, "cannot concatenate"),
    ],
)
def test_refusals(reference, line, error, message):
    with pytest.raises(error, match=message):
        exec(line, {"xp": xp, "x": reference.zeros((2, 3)), "n": reference.zeros(3, "i4")})


def test_an_integer_on_the_device_selects_a_view(reference):
    x = reference.array([[1, 2], [3, 4]], "f4")
    x[reference.array(1, "i4")].assign([5, 6])
    same(x.transpose(np.int64(1), 0)[0].transpose(np.int64(0)), np.float32([1, 5]))


def test_numpy_and_python_take_an_array_however_it_is_passed(reference):
    x = reference.array([1, np.inf], "f4")
    assert (np.min(a=x), np.nan_to_num(x, posinf=2).tolist()) == (1, [1, 2])
    with pytest.raises(ValueError, match="can only be copied"):
        np.nan_to_num(x, copy=False)
    assert complex(reference.array([2j])) == 2j
    same(xp.zeros_like(np.ones(2, "f4")), np.zeros(2, "f4"))
