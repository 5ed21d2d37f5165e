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


WHOLES = """
def cell(x): return math.floor(x)
def cells(x, y): return math.floor(x), round(y)
def area(a, b): return a * b
def magnitude(x): return 10 ** (math.floor(math.log10(x)) - 1)
def clipped(x):
    if x < 0:
        return 0.5
    return math.ceil(x) + 1
def p10(n): return 10**n
def bit(n): return 1 << n
def mask(n): return (1 << n) - 1
"""
FLOATS, COUNTS = np.float32([2**24, 1e9, 1e20, 0.03, -0.25]), np.int32([2**24 + 1, 40, 12, 31, 3])


@pytest.mark.parametrize(
    "lines",
    [
        "n = math.floor(x[0])\n" + each_of("(n + 1) - n", "n + 1 > n", "k[0] - n", "int(round(x[1]) + 1) % 10"),
        "a, b = cells(x[0], x[1])\n" + each_of("cell(x[0]) + 1 - a", "b // 3 - 333333000", "abs(max(a, b)) - 1 < b"),
        "p = [math.ceil(x[0]), 0]\nfor i in range(k[4]):\n    p[i % 2] += 1\n" + each_of("p[0] - 2**24"),
        each_of("math.floor(x[2]) + 1", "round(x[2]) * 2", "(round(x[1]) + 1) * 64", "1 - math.ceil(x[2])"),
        each_of("magnitude(x[3])", "clipped(x[0]) - 1", "clipped(x[4])", "math.copysign(1, round(x[4]) * -2)"),
        each_of("x[cell(x[3])]", "(round(x[1]) * 1000 ^ 5) & 1023", "area(round(x[0]), int(k[2])) * 0.5"),
        "n = int(k[1])\n" + each_of("x[1] / (1 << n)", "(3 << n) - 1", "1 / -(1 << n)", "int(k[0] / (1 << n))"),
        each_of("p10(int(k[4])) * x[0]", "bit(30) / bit(int(k[4]))", "mask(int(k[3])) / 2", "3 ** int(k[2]) < 1e6"),
        each_of("math.factorial(k[2]) * math.factorial(k[2]) / 2", "(2 ** int(k[1])) ** 2 * 0.5"),
    ],
)
def test_a_whole_number_is_exact_beside_an_integer(agree, lines):
    agree(lines, "f4", head=WHOLES, x=FLOATS, k=COUNTS, rtol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        *("x[0] * p10(int(k[2]))", "x[0] / bit(int(k[3]))", "mask(int(k[1])) / 2", "[2 ** int(k[1]), 0][k[4] % 2 - 1]"),
        *("x[1] < 10 ** int(k[2])", "10 ** int(k[2]) < 1e9", "int(10 ** int(k[2]) / 3)", "round(x[1]) * 1000 > 5"),
        *("int(round(x[1]) * 3) > 0", "math.floor(x[2]) + 1 > 0", "area(round(x[1]), 1000)"),
    ],
)
def test_a_whole_number_that_would_wrap_raises(agree, text):
    with pytest.raises(OverflowError, match=r"lines.py:\d+.*does not fit in i32"):
        agree(f"o[0] = {text}", "f4", head=WHOLES, x=FLOATS, k=COUNTS)


def test_a_whole_double_has_64_bits(agree):
    lines = each_of("math.floor(t[0]) // 1000 % 60", "cell(t[0]) + 1")
    agree(lines, "f8", head=WHOLES, t=np.float64([1_700_000_050_000.5]))


def test_a_float_that_is_floored_among_floats_needs_no_check(agree):
    agree(each_of("x[2] - math.floor(x[2])", "cell(x[2]) * 0.5", "round(x[2]) * 2 - 0.5"), "f4", head=WHOLES, x=FLOATS)
    assert "cvt.rzi" not in agree.compiled.ptx


def test_a_hash_wraps_though_it_becomes_a_float(reference):
    @loomc.jit(workgroup=1)
    def kernel(o: loomc.Array[loomc.f32], u: loomc.u32, s: loomc.i32, n: loomc.i32):
        o[0] = (u * 31**n ^ 1 << n + 11) >> 8
        o[1] = (s + (1 << n)) * 1103515245 + 12345
        o[2] = loomc.i32(7**n)
        o[3] = 7**n & 0xFFFF

    out = np.zeros(4, np.float32)
    kernel(out, 77, 99, 20, threads=1, device=reference)
    signed = [(each + 2**31) % 2**32 - 2**31 for each in ((99 + 2**20) * 1103515245 + 12345, 7**20)]
    np.testing.assert_array_equal(out, np.float32([(77 * 31**20 ^ 2**31) % 2**32 >> 8, *signed, 7**20 & 0xFFFF]))


def test_a_root_is_rounded_and_compared_exactly(agree, native):
    roots = np.array([0, 1, 2, 4097, 46339, 46340, 65535])
    near = np.unique(np.abs([roots**2 + step for step in (-1, 0, 1, roots, roots + 1)]))
    forms = "int(r)", "math.floor(r)", "np.ceil(n**0.5)", "round(r)", "r == int(r)", "math.floor(r) != r"
    for dtype in (np.int32, np.uint32):
        a = near[near <= np.iinfo(dtype).max].astype(dtype)
        sums = "".join(f"\n    o[{at}] += (i + 1) * int({text})" for at, text in enumerate(forms))
        lines = f"for i in range(len(a)):\n    n = int(a[i])\n    r = math.sqrt(n){sums}"
        assert "f64" not in agree(lines, "i4", a=a, device=native)


def test_a_quotient_is_compared_exactly(agree, native):
    pairs = np.int32([2**24 + 1, 2, 3 * (2**24 + 1), 3, -(2**31), 2, 2**31 - 1, -2, 0, 5, 7, 7, 2**31 - 1, 2**31 - 2])
    lines = "for i in range(7):\n    a, b = p[2 * i], p[2 * i + 1]\n"
    lines += "    o[i] = int(a / b == a // b) + 2 * int(int(a / b) != a / b) + 4 * int(a / b == 1)"
    agree(lines, "i4", p=pairs, device=native)


DOUBLES = """
SMALL, WIDE = np.array([6.62607015e-34, 1.380649e-23, 3e8]), np.array([1e-50, 1e60, 2.0])
TAILS, WINDOW = (1e-50, 2.0), np.sin(np.linspace(0, np.pi, 4)) ** 2
def times(a, b): return a * b
"""


@pytest.mark.parametrize(
    "lines",
    [
        "h, k = SMALL[i], SMALL[j]\n" + each_of("h * h / (k * k)", "h**2 / k", "times(h, h) / times(k, k) * x"),
        each_of("WIDE[i] * WIDE[j]", "WIDE[i] * x", "math.log(WIDE[j])", "times(x, WIDE[i])", "WIDE[i] > 0"),
        each_of(
            "x * 1e-50", "x / 1e60", "x * (SMALL[0] * SMALL[0])", "x * TAILS[i]", "j * 1e-50 * x", "WIDE[j] ** -0.5"
        ),
        "p = [1e-50, 2.0]\np[1] = x\n" + each_of("p[i] * x", "(1e-50 if j else 1.0) * x", "math.pow(1e-50, j / 2)"),
        "p, total = 1e-50, 0.0\nfor n in range(j + 1):\n    p *= 10\n    total += x * TAILS[n]\n"
        + each_of("p * x", "total + x"),
    ],
)
def test_a_double_keeps_its_range(agree, lines):
    head = "i, j, x = a[0], a[1], float(f[0])\n"
    agree(head + lines, "f4", head=DOUBLES, a=np.int32([0, 1]), f=np.float32([1e30]), rtol=1e-6)


def test_a_double_that_f32_can_hold_needs_no_f64(agree):
    lines = each_of("WINDOW[a[0]] * 2 * f[0]", "f[0] + 1e-300", "max(f[0], 1e-300)", "SMALL[a[0]] * f[0]")
    assert "f64" not in agree(lines, "f4", head=DOUBLES, a=np.int32([1]), f=np.float32([3]), rtol=1e-6)


WEIGHTS = """
GAUSS, HANN = np.exp(-np.arange(16.0) ** 2), np.sin(np.linspace(0, np.pi, 8)) ** 2
PLANE, MIXED = np.outer(GAUSS[::3], GAUSS[::3]), np.array([6.6e-34, 1.4e-23, 1.0])
"""


@pytest.mark.parametrize(
    "lines",
    [
        each_of("x * 1e-50", "1e-40 * x", "y + y * 1e-300", "y * 1e-30 / -1e-44", "(x - x) / 1e-300", "z * 1e-300"),
        "s = m = 1e-300\nfor n in range(j):\n    s += y\n    m = max(m, y)\n" + each_of("x / s", "x / m"),
        "s = 1e-40\nif j:\n    s += y\n" + each_of("x / s"),
        "w = 0.0\nfor n in range(j + 14):\n    o[0] += GAUSS[n] * y\n    w += GAUSS[n]\no[0] /= w",
        each_of("HANN[j] * HANN[j + 1] * y", "HANN[j] ** 4", "PLANE[j][i] * y", "GAUSS[j] * GAUSS[i] - y"),
    ],
)
def test_epsilons_and_weights_need_no_f64(agree, lines):
    head = "i, j, x, y, z = a[0], a[1], float(f[0]), float(f[1]), float(f[2])\n"
    assert not agree(head + lines, "f4", head=WEIGHTS, a=np.int32([0, 2]), f=np.float32([1e30, 3, np.inf]), rtol=1e-6)


def test_a_weight_that_is_scaled_up_keeps_its_range(agree):
    tails = "GAUSS[j + 12] / GAUSS[j + 11]", "PLANE[3][j + 2] * 1e70", "HANN[j + 6] * HANN[j + 6] * 1e38"
    lines = "j, h, k = a[1], MIXED[a[0]], MIXED[a[1]]\np = 1e-50\nfor n in range(j):\n    p *= float(f[0])\n"
    lines += each_of(*tails, "h * h / (k * k)", "p")
    agree(lines, "f4", head=WEIGHTS, a=np.int32([0, 1]), f=np.float32([1e30]), rtol=1e-6)


def test_a_clamped_whole_number_has_any_size(agree, native):
    forms = "min(max(round(v) + 3, -128), 127)", "max(0, min(math.floor(v), k[0]))", "np.clip(math.ceil(v) * 2, -9, 9)"
    lines = "for i in range(len(x)):\n    v = float(x[i])\n"
    lines += "\n".join(f"    o[3 * i + {at}] = {text}" for at, text in enumerate(forms))
    agree(lines, "i4", x=np.float32([2.5, -1.5, 1e12, -3e12, 2**24 + 2]), k=COUNTS, device=native)
    agree(
        each_of("min(max(round(x[0]) - k[0], -9), 9)", "max(min(round(x[4]) * k[4], 9), -9)"), "i4", x=FLOATS, k=COUNTS
    )


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("min(max(round(x[1]) + 1, 0), 9)", ValueError),
        ("max(round(x[0]) + 1, 0)", OverflowError),
        ("max(min(round(x[0]), round(x[0] * 2)), 0)", OverflowError),
    ],
)
def test_a_clamp_hides_no_error(reference, tmp_path, text, error):
    (path := tmp_path / "lines.py").write_text(f"def run(o: Array, x: Array):\n    o[0] = {text}")
    kernel = loomc.jit(runpy.run_path(str(path), {"Array": loomc.Array})["run"])
    with pytest.raises(error):
        kernel(np.zeros(1, np.int32), np.float32([1e12, np.nan]), threads=1, device=reference)


def test_a_periodic_wrap_needs_no_integer(agree):
    agree("n = int(k[2])\n" + each_of("x[3] - n * round(x[3] / n)"), "f4", x=FLOATS, k=COUNTS)
    assert "cvt.rzi" not in agree.compiled.ptx


def test_a_product_in_fixed_point_has_64_bits_and_an_index_has_32(agree):
    head = "a, b, n = round(x[0] * 65536), round(x[1] * 65536), int(k[2])\n"
    arrays = {"x": np.float32([3.3, -5.7]), "k": COUNTS}
    agree(head + each_of("a * b >> 16", "(a * b + 32768) >> 16"), "i4", **arrays)
    agree(head + each_of("k[(a * 73856093 + b * 19349663) % 5]"), "i4", **arrays)
    assert not agree(head + each_of("k[(a * n + b) % 5]", "a * 3 // 2", "(a * 73856093 >> 4) & 255"), "i4", **arrays)
