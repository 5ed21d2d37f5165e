"""A number keeps the kind that it has in Python and NumPy. The same lines, run by Python, are the oracle."""

import runpy

import numpy as np
import pytest

import loomc
from tests.conftest import need

HEAD = """
import math
import numpy as np

def same(x): return x
def less(x): return x - 1
def first(u): return int(u[0])
def pair(u): return int(u[0]), 0
def put(items, x): items[0] = x
def find(u, wanted):
    for i in range(u[0]):
        if i == wanted:
            return i
    return -1
def last(u):
    for i in range(u[0]):
        if i == 2:
            return i
    return 0
"""


@pytest.fixture
def agree(tmp_path, reference):
    """Checks that some lines leave the same in `o` as a kernel and as Python. Gives the features that they need."""

    def check(lines, dtype, *, head="", rtol=0, device=reference, **arrays):
        params = ", ".join(f"{name}: Array" for name in ("o", *arrays))
        body = "".join(f"    {line}\n" for line in lines.split("\n"))
        (path := tmp_path / "lines.py").write_text(f"{HEAD}{head}\ndef run({params}):\n{body}")
        function = runpy.run_path(str(path), {"Array": loomc.Array})["run"]
        expected, out = np.zeros((2, 16), dtype)
        with np.errstate(all="ignore"):
            function(expected, *arrays.values())
        kernel = loomc.jit(workgroup=1)(function)
        kernel(out, *arrays.values(), threads=1, device=device)
        if rtol:
            np.testing.assert_allclose(out, expected, rtol)
        else:
            np.testing.assert_array_equal(out, expected)
        dtypes = {name: each.dtype for name, each in {"o": out, **arrays}.items()}
        check.compiled = kernel.compile(**dtypes)
        return set(check.compiled.reflection["features"])

    return check


def each_of(*expressions):
    return "\n".join(f"o[{at}] = {text}" for at, text in enumerate(expressions))


UNSIGNED = np.uint32([3, 5, 3_000_000_000, 3_000_000_007])


@pytest.mark.parametrize(
    "lines",
    [
        each_of("int(u[0]) - int(u[1])", "int(u[2]) - int(u[3])", "-int(u[2])", "~int(u[0])", "int(u[0]) - 5 < 0"),
        each_of(*(f"{each} - 9" for each in ("math.floor(u[0])", "round(u[0])", "math.gcd(u[0], u[1])"))),
        each_of("math.isqrt(u[1]) - 9", "math.comb(u[1], u[0]) - 99", "math.floor(u[0] / 2) - 9", "int(u[3] / 1)"),
        each_of("less(int(u[0]) // 4)", "same(int(u[0])) - 9", "first(u) - 9", "pair(u)[0] - 9", "last(u) - 9"),
        each_of("int(u[0]) if u[0] > 9 else -1", "find(u, 7)", "min(int(u[0]), 4) - 9", "-u[0]", "u[0] - u[1]"),
        "n = int(u[0])\nfor k in range(5):\n    n -= 1\n    o[k] = n",
        "p = [0, 0]\nq = p\nq[0] = int(u[0])\no[0] = p[0] - 9",
        "p = [0, 0]\nput(p, int(u[0]))\no[0] = p[0] - 9",
        "o[0] = int((int(u[0]) - int(u[3])) / 3)",
        "for i in range(u[0]):\n    p = [i, i]\n    o[i] = p[0] - 1",
        "for i in range(u[0]):\n    o[i] = (i if i < 9 else 0) - 1",
        "for i in range(u[0]):\n    o[i] = ~i",
        "for i in range(u[0], u[1]):\n    t = (i, 1)\n    o[i] = t[0] - 9",
        "for i in range(int(u[0]), int(u[1])):\n    o[i] = max(i, 1) - 9",
        "for i in range(3):\n    o[i + 3] = u[0] + i\n    o[i] = [i, 0][0] - 1",
        "for i in range(u[0]):\n    o[math.floor(u[0] * 0.5) + 4] = 1\n    o[i] = i - 1",
    ],
)
def test_an_int_is_signed_though_it_comes_from_a_u32(agree, lines):
    assert "f64" not in agree(lines, "i8", u=UNSIGNED)


def test_an_int_of_a_u64_is_signed_or_raises(agree):
    agree(each_of("int(u[0]) - 9", "int(u[1]) % 10"), "i8", u=np.uint64([3, 2**63 + 1]))
    with pytest.raises(OverflowError):
        agree("o[0] = int(u[0]) - 9", "u8", u=np.uint64([2**63 + 1]))


def test_an_int_that_cannot_be_negative_stays_in_32_bits(agree):
    lines = "for j in range(int(u[0]), int(u[1])):\n    o[j] = int(u[2]) // 7 + int(u[0]) % 2 + first(u)"
    assert not agree(lines, "u4", u=UNSIGNED)


def test_numpy_sums_integers_in_64_bits(agree):
    sums = "np.sum([a[0], a[0], a[0]])", "np.prod((a[0], a[1]))", "np.sum([[u[2], u[3]], [u[2], u[3]]])"
    agree(each_of(*sums, "np.sum((2**30, 2**30, a[0]))"), "i8", a=np.int32([2 * 10**9, -7]), u=UNSIGNED)


def test_a_widened_integer_needs_no_f64(agree):
    lines = each_of("np.sum([u[2], u[3]]) / 2", "(int(u[0]) - int(u[1])) * 0.5")
    assert "f64" not in agree(lines, "f4", u=UNSIGNED, rtol=1e-6)


@pytest.mark.parametrize(
    "lines",
    [
        each_of("float(h[0]) * float(h[0])", "math.pow(h[0], 2)", "math.exp(h[2])", "math.fabs(h[0]) * 300"),
        each_of("math.floor(h[0]) * 300", "round(h[0]) * 300", "math.dist((h[0], h[0]), (0, 0))", "math.log(h[0], 3)"),
        "s = float(h[1])\nfor i in range(3000):\n    s += float(h[1])\no[0] = s",
        "v = h[0]\nif v > 0:\n    v = float(v) * 1000\no[0] = v",
        each_of("h[0] * h[0]", "np.square(h[0])"),
    ],
)
def test_a_python_float_is_at_least_f32(agree, lines):
    assert "f64" not in agree(lines, "f4", h=np.float16([300, 1, 20]), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_spacing_is_that_of_the_type(agree, dtype):
    x = np.array([1, 100, -1, -1.5, 65504, -65504, np.inf, -np.inf, np.nan], dtype)
    agree("for i in range(len(x)):\n    o[i] = np.spacing(x[i])", "f4", x=x)


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8"])
def test_an_integer_and_a_float_are_compared_exactly(agree, device, dtype):
    need(device, "int64")
    top = np.iinfo(dtype).max
    a = np.array([2**24 + 1, 2**24 + 1, top, 7, 0, 0, 5, 5, -(2**24) - 1 if dtype != "u4" else 2**31], dtype)
    f = np.float32([2**24, 2**24 + 2, top, 7, 1e-30, -np.inf, np.nan, 5.0000005, -(2**24)])
    tests = "n < x", "x <= n", "n == x", "x != n", "n > 16777216.5", "16777217.5 >= n", "n == 7.0000001", "n < 1e30"
    packed = " + ".join(f"{1 << at} * int({test})" for at, test in enumerate(tests))
    lines = f"for i in range(len(a)):\n    n, x = int(a[i]), float(f[i])\n    o[i] = {packed}"
    assert "f64" not in agree(lines, "i4", a=a, f=f, device=device) or dtype == "i8"


def test_the_last_digits_of_an_integer_count(agree, device):
    close = "math.isclose(a[0], a[1])", "math.isclose(a[0], 20240132)", "np.isclose(a[0], a[1], 0, 0.5)"
    close += "math.isclose(a[0], f[1])", "math.isclose(a[2], a[2] + 1)"
    rests = "math.fmod(a[0], 2)", "math.fmod(-a[2], a[0])", "math.fmod(a[0], f[0])", "np.fmod(-a[2], 60.0)"
    rests += "-a[2] % 60.0", "math.remainder(a[0], 2)", "math.remainder(a[2], f[0])", "a[3] % f[0]"
    wholes = "int(np.rint(a[0])) - a[1]", "int(float(a[0])) - a[1]"
    a, f = np.int32([20240131, 20240132, 1_700_000_099, 9]), np.float32([2.5, 20240132])
    assert "f64" not in agree(each_of(*close, *rests, *wholes), "f4", a=a, f=f, device=device)


@pytest.mark.parametrize(
    "lines",
    [
        "n = math.floor(x[0])\n" + each_of("n * n % 2 == 1", "n ** 3 % 7", "n * n * n // 3 % 1000", "n * n / 2"),
        each_of("(round(x[1]) + 1) % 2", "math.floor(x[2]) * 0.5"),
        "s = 0\nfor i in range(3):\n    s += math.ceil(x[1]) + 1\no[0] = s % 10",
        each_of("math.floor(x[2]) % 7", "math.floor(x[2]) * 2"),
        "k = int(x[3])\n"
        + each_of("1.0 / (2**k + 1)", "(10**(k // 2) - 1) * 3 / 7", "(2**(k - 10) + 1 - 2**30) * 1.0"),
    ],
)
def test_a_whole_number_keeps_its_digits_and_its_range(agree, lines):
    assert "f64" not in agree(lines, "f4", x=np.float32([4097.5, 2**24, 1e20, 40]), rtol=1e-6)


TABLES = """
B, S, W = np.uint8([200, 100]), np.int8([[100, -128], [1, 2]]), np.uint16([60000, 9])
TIMES = np.array([1700000001.0, 1700000003.5, np.inf])
def add(x, y): return x + y
"""


@pytest.mark.parametrize(
    "lines",
    [
        each_of("B[i] + B[j]", "B[0] + B[j]", "~B[i]", "-B[i]", "B[i] << 4", "B[j] - B[i]", "B[i] ** 2", "B[i] / 3"),
        each_of("B[i] + W[0]", "W[i] * W[j]", "S[i, 0] * 2", "S[i][j] - 1", "B[i] + S[i, 0]", "B[i] * a[2]"),
        each_of("int(B[i]) * 256", "np.int32(B[i]) * 2", "add(B[i], B[j]) * 7", "np.sum([B[i], B[j]])"),
        each_of("(B[i] if i < j else B[j]) * 2", "max(B[i], B[j]) * 2", "np.sum(B)"),
        "t = B\ntotal = 0\nfor each in t:\n    total += each\no[0], o[1], o[2] = total, total * 9, t[0] + t[1]",
        "x = B[i]\nfor k in range(3):\n    o[k] = x * 2 if k else 0\n    x = a[2]",
        each_of("TIMES[j] - TIMES[i]", "TIMES[j] - TIMES[0]", "TIMES[j] - 1700000000", "TIMES[j + 1] - TIMES[i]"),
        each_of("TIMES[j] > TIMES[i]", "TIMES[j] == TIMES[i]", "TIMES[j] <= 1700000003", "TIMES[j] * 2"),
    ],
)
def test_an_outer_table_keeps_its_dtype_at_any_index(agree, lines):
    assert "f64" not in agree(f"i, j = a[0], a[1]\n{lines}", "f4", head=TABLES, a=np.int32([0, 1, 1000]), rtol=1e-6)


LONG_TABLES = """
A = np.arange(4096, dtype=np.float32)
B, ROWS, PLAIN = -A, np.stack([A, -A]), (A / 3).tolist()
def pick(k):
    if k:
        return A
    return B
def at(row, k): return row[k]
"""


@pytest.mark.parametrize(
    "lines",
    [
        "t = A if a[0] else B\no[0] = t[a[1]]",
        "s, t = A, B\nfor k in range(a[0]):\n    s, t = t, s\no[0] = t[a[1]]",
        each_of("pick(a[0])[a[1]]", "pick(a[0] - 1)[a[1]]", "(PLAIN if a[0] else B)[a[1]]"),
        "t = ROWS[a[0]]\ns = (A, B)[a[0]]\n" + each_of("t[a[1]]", "s[-1]", "at(ROWS[a[0]], a[1])"),
    ],
)
def test_a_long_table_is_chosen_without_a_copy(agree, device, lines):
    agree(lines, "f4", head=LONG_TABLES, a=np.int32([1, 4000]), device=device)
    assert ".local" not in agree.compiled.ptx


def test_a_row_of_a_long_table_is_copied_by_a_loop(agree, device):
    lines = "t = ROWS[a[0]] if a[0] else B\no[0] = t[a[1]]"
    # NVIDIA's Vulkan driver refuses 16 KiB of local arrays, and this kernel has five.
    agree(lines, "f4", head=LONG_TABLES.replace("4096", "512"), a=np.int32([1, 500]), device=device)


@pytest.mark.parametrize(
    "lines",
    [
        "for k, x in enumerate(a, 1):\n    o[k] = x\nfor k, x in enumerate((7, 8), start=a[0]):\n    o[k + 4] = x",
        "for n in range(2, 12):\n    for d in range(2, n):\n        if n % d == 0:\n            break\n"
        "    else:\n        o[n] = 1",
        "k = 0\nwhile k < a[0]:\n    k += 1\nelse:\n    o[0] = k",
        each_of("a[0] in [1, 3]", "a[0] not in (1, a[1])", "5 in [a[0], a[1]]", "a[1] + 95 in B", "a[0] in (0.5, 3.0)"),
        "p = [a[0], 2.5] * 2\nq = [[0], [1]] * 2\nq[0][0] = 9\n" + each_of("p[2]", "p[3]", "len(p)", "q[2][0]"),
        each_of("B.sum() + a[0]", "TIMES[:2].mean() * 2", "S.max() - a[0]"),
    ],
)
def test_everyday_python_is_accepted(agree, lines):
    agree(lines, "f4", head=TABLES, a=np.int32([3, 5]), rtol=1e-6)


def test_a_rounded_double_fills_an_i64(agree):
    agree(each_of("int(x[0])", "math.floor(x[0]) + 1", "round(x[1])"), "i8", x=np.float64([2**53 + 2, 1e15 + 0.5]))


def test_an_operator_on_whole_lists_is_refused_in_pythons_terms(agree):
    with pytest.raises(loomc.CompileError, match=r"cannot apply \+ to a whole list"):
        agree("o[0] = ([1, 2] + [a[0]])[2]", "i4", a=np.int32([3]))
