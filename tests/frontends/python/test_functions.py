"""`math`, NumPy, the numeric builtins, `//`, `%` and `**` in Python kernels, against the host and mpmath."""

import itertools
import math
import re
import runpy
from fractions import Fraction
from functools import cache

import mpmath
import numpy as np
import pytest

import loomc
from loomc.driver.compiler import Compilation
from tests.conftest import CUDA, need

HOST = {"math": math, "np": np, "mp": mpmath, "inf": math.inf, "nan": math.nan}
FEATURES = {"float16": ["f16"], "float64": ["f64"], "int64": ["int64"], "uint64": ["int64"]}


@pytest.fixture
def kernel(tmp_path, verified, monkeypatch):
    """Makes a kernel of some lines, which have the arrays `xs`, `ys`, `ns` and `out`, and an element of each input."""
    # Verifying these large kernels after every pass would take most of the time.
    monkeypatch.setattr(Compilation, "paranoid", False)
    files = (tmp_path / f"kernel{number}.py" for number in itertools.count())

    def make(*lines, **options):
        head = f"import math\nimport numpy as np\nimport loomc\n@loomc.jit(workgroup=32, **{options})\n"
        head += "def run(xs: loomc.Array, ys: loomc.Array, ns: loomc.Array, out: loomc.Array[None, 2]):\n"
        body = ["i = loomc.global_id().x", "x, y, n = xs[i], ys[i], ns[i]", *lines]
        (path := next(files)).write_text(head + "".join(f"    {line}\n" for line in body))
        return runpy.run_path(str(path))["run"]

    return make


@pytest.fixture
def evaluate(kernel):
    """Gives a row for each expression, with its value for each of the inputs."""

    def run(device, expressions, xs, ys, ns, dtype=None, **options):
        need(device, *FEATURES.get(xs.dtype.name, ()))
        count = len(xs)
        inputs = [np.resize(each, -(-count // 32) * 32) for each in (xs, ys, ns)]
        out = np.zeros((len(expressions), len(inputs[0])), dtype or xs.dtype)
        lines = [f"out[{row}, i] = {text}" for row, text in enumerate(expressions)]
        kernel(*lines, **options)(*inputs, out, threads=out.shape[1], device=device)
        return out[:, :count]

    return run


@cache
def float_inputs(dtype):
    """Every pair of the special values, and then pairs from the whole range, of like size, and with few digits."""
    rng, info = np.random.default_rng(18), np.finfo(dtype)
    special = [0.0, -0.0, 1, -1, 0.5, -2.5, 2, -3, 10, math.inf, -math.inf, math.nan, info.max]
    pairs = [*itertools.product(special, repeat=2)]
    # Drivers may flush subnormal numbers, so neither an operand nor its last digit is one.
    lowest = info.minexp + info.nmant + 1 if dtype != np.float16 else -12
    pairs += [*rng.choice([-1, 1], (60, 2)) * 2 ** rng.uniform(lowest, info.maxexp - 0.1, (60, 2))]
    pairs += [*rng.normal(0, 3, (60, 2)), *rng.uniform(-45, 45, (30, 2)), *rng.uniform(0.5, 3, (20, 2))]
    pairs += [*rng.integers(-2000, 2000, (40, 2)) * 5 / 10.0 ** rng.integers(0, 4, (40, 2))]
    pairs += [(1, 0.1), (6, 0.2), (2.675, 7), (1e4, 3), (-1e-3, 60), (125, -8), (8, 2), (1000, 10)]
    xs, ys = np.array(pairs).astype(dtype).T
    return xs.copy(), ys.copy(), rng.integers(-3, 6, len(xs), np.int32)


@cache
def expected_floats(dtype, oracle, fallback):
    """An oracle gets Python's floats as `x` and `y`, and NumPy's as `a` and `b`. Where it raises, the other counts."""
    codes, values = [compile(each, "oracle", "eval") for each in (oracle, fallback)], []
    with np.errstate(all="ignore"), mpmath.workprec(120):
        for a, b, n in zip(*float_inputs(dtype), strict=True):
            names = HOST | {"a": a, "b": b, "x": float(a), "y": float(b), "n": int(n)}
            try:
                values.append(float(eval(codes[0], names)))
            except (ArithmeticError, ValueError, TypeError):
                values.append(float(eval(codes[1], names)))
        return np.array(values).astype(dtype)


def exactly(*expressions):
    """Those that mean the same on the host, with NumPy's scalars."""
    return [(each, 0, re.sub(r"\by\b", "b", re.sub(r"\bx\b", "a", each)), "nan") for each in expressions]


def true_lgamma(x):
    return mpmath.log(abs(mpmath.gamma(x))) if abs(x) < 999 else math.lgamma(x)


def true_ulp(a):
    size = abs(a) if abs(a) != np.finfo(a).max else np.nextafter(abs(a), 0)
    return np.spacing(size) if np.isfinite(a) else size


HOST |= {"true_lgamma": true_lgamma, "true_ulp": true_ulp}

#: The expression, its bound in ULP, the oracle, and the answer where that raises.
EXACT = [
    *exactly("np.floor(x)", "np.ceil(x)", "np.trunc(x)", "np.rint(x)", "np.round(x)", "np.sign(x)", "np.signbit(x)"),
    *exactly("abs(x)", "math.fabs(x)", "np.negative(x)", "math.copysign(x, y)", "np.heaviside(x, y)"),
    *exactly("min(x, y)", "max(x, y)", "max(1.0, x, y)", "min([1.0, x, y])", "np.where(x, y, 7)", "np.max([x, 1])"),
    # Which of two zeros NumPy gives depends on the processor.
    *exactly(*(f"np.{name}(x, y) if x != y else 1" for name in ("maximum", "minimum", "fmax", "fmin"))),
    *exactly("np.clip(x, -1, y) if x != y else 1", "np.clip(x, None, 4.0)", "np.clip(x, min=0.25)"),
    *exactly("math.isnan(x)", "np.isinf(x)", "np.isfinite(x)", "np.isposinf(x)", "np.isneginf(x)", "np.nan_to_num(x)"),
    *exactly("np.nan_to_num(x, nan=3, neginf=-4)", "np.less_equal(x, y)", "np.logical_not(x)", "np.logical_xor(x, y)"),
    *exactly("math.isclose(x, y, rel_tol=0.5)", "np.isclose(x, y, 0.5, 0.25, equal_nan=True)", "math.isclose(x, y)"),
    *exactly("math.modf(x)[0]", "np.modf(x)[1]", "math.frexp(x)[0]", "np.frexp(x)[1]", "np.ldexp(x, n * n * n)"),
    *exactly("math.nan if n > 0 else x", "np.where(n > 0, np.nan, y)"),
    *((f"{name}(x)", 0, f"{name}(x)", "x") for name in ("math.floor", "math.ceil", "math.trunc", "round")),
    ("np.nextafter(x, y)", 0, "b if a == b else np.nextafter(a, b)", "nan"),
    ("math.ulp(x)", 0, "true_ulp(a)", "nan"),
]
DIVISION = [
    ("x % y", 0, "x % y", "a % b"),
    ("x // y", 1, "x // y", "a // b"),
    ("math.fmod(x, y)", 0, "math.fmod(x, y)", "nan"),
    ("math.remainder(x, y)", 0, "math.remainder(x, y)", "nan"),
    ("round(x, n)", 0, "round(x, n)", "x"),
    ("np.round(x, decimals=n)", 0, "np.round(a * np.float32(1), n)", "nan"),
    ("np.reciprocal(x)", 0, "1 / x", "1 / a"),
]
POWERS = [
    ("x ** y", 4, "x ** y", "np.power(x, y)"),
    ("x ** n", 4, "x ** n", "np.power(x, n)"),
    *((f"x ** {k}", 4, f"x ** {k}", f"np.power(x, {k})") for k in (0, 3, 6, -3, 0.5)),
    ("math.cbrt(x)", 1, "mp.cbrt(abs(x)) * math.copysign(1, x) or x", "nan"),
    ("math.hypot(x, y)", 2, "math.hypot(x, y)", "inf"),
    ("math.dist((x, y, 1), [0, 0, n])", 2, "math.dist((x, y, 1), [0, 0, n])", "inf"),
    ("np.rad2deg(x)", 1, "math.degrees(x)", "nan"),
    ("math.radians(x)", 1, "math.radians(x)", "nan"),
]
TRANSCENDENTAL = [
    ("math.log10(x)", 2, "math.log10(x)", "np.log10(x)"),
    ("math.log(x, y)", 4, "math.log(x, y)", "np.log(x) / np.log(y)"),
    ("np.logaddexp(abs(x), y)", 3, "np.logaddexp(abs(x), y)", "nan"),
    ("np.logaddexp2(abs(x), y)", 3, "np.logaddexp2(abs(x), y)", "nan"),
    ("np.sinc(x)", 4, "mp.sincpi(x) if abs(x) < inf else nan", "nan"),
    ("math.gamma(x)", 10, "mp.gamma(x) if abs(x) < 999 else math.gamma(x)", "np.copysign(inf, x) if x >= 0 else nan"),
    # Between these it has zeros, beside which no relative bound holds.
    ("math.lgamma(2 if -12 < x < -2 else x)", 8, "true_lgamma(2 if -12 < x < -2 else x)", "inf"),
]
GROUPS = {"exact": EXACT, "division": DIVISION, "powers": POWERS, "transcendental": TRANSCENDENTAL}


def on_devices(*dtypes):
    """Every type on the reference device and on a GPU. A driver for the CPU is slow to compile, so it gets one."""
    cases = [(kind, each) for kind in ["reference", *CUDA, *["vulkan"] * len(CUDA)] for each in dtypes]
    cases += [("vulkan", dtypes[0])] * (not CUDA)
    return pytest.mark.parametrize(("device", "dtype"), cases, indirect=["device"])


def mismatches(found, expected, ulps):
    with np.errstate(all="ignore"):
        tiny = np.finfo(found.dtype).tiny
        same = (found == expected) & (np.signbit(found) == np.signbit(expected))
        near = abs(found.astype(np.longdouble) - expected) <= ulps * np.spacing(np.nextafter(abs(expected), 0))
        flushed = (abs(expected) < tiny) & (expected != 0) & (found == 0) & (found.dtype != np.float16)
    return np.flatnonzero(~(same | (near & (found != expected)) | flushed | (np.isnan(found) & np.isnan(expected))))


@on_devices(np.float32, np.float16, np.float64)
@pytest.mark.parametrize("group", GROUPS)
def test_functions_of_floats(device, evaluate, group, dtype):
    rows, inputs = GROUPS[group], float_inputs(dtype)
    wrong = {}
    for (text, ulps, *oracles), found in zip(rows, evaluate(device, [row[0] for row in rows], *inputs), strict=True):
        expected = expected_floats(dtype, *oracles)
        if len(places := mismatches(found, expected, ulps)):
            wrong[text] = [[each[at].item() for each in (*inputs, found, expected)] for at in places[:3]]
    assert not wrong, "\n".join(f"{text}: x, y, n, found, expected = {cases}" for text, cases in wrong.items())


def test_numpys_names_for_single_ops(reference, evaluate):
    names = ["arcsin", "arccos", "arctan", "arcsinh", "arctanh", "log", "log1p", "exp2", "expm1", "deg2rad"]
    rows, xs = [*(f"np.{name}(x)" for name in names), "np.arccosh(1 / x)", "np.arctan2(x, 2)"], np.float32([0.25, 0.7])
    expected = [eval(text, HOST | {"x": xs}) for text in rows]
    np.testing.assert_allclose(evaluate(reference, rows, xs, xs, xs), expected, rtol=1e-6)


@on_devices(np.float32, np.float64)
def test_representable_results_are_exact(device, evaluate, dtype):
    digits = np.finfo(dtype).nmant + 1
    powers = [(b / 4, n) for b in range(-401, 402, 2) for n in range(2, 34) if 1 < abs(b) ** n < 2**digits]
    powers += [(10, n) for n in range(23) if 5**n < 2**digits] + [(b, n) for b in (-2, 0.5) for n in range(-99, 99, 7)]
    xs, ys = np.array(powers, dtype).T.copy()
    found = evaluate(device, ["x ** n", "x ** y"], xs, ys, ys.astype(np.int32))
    assert found.tolist() == [[float(Fraction(b) ** n) for b, n in powers]] * 2

    ns = np.arange(1, 256, dtype=np.int32)
    rows = {
        "math.cbrt(x * x * -x)": -ns,
        "math.hypot(2 * x, x * x - 1)": ns * ns + 1,
        "math.log10((x * 0 + 10) ** (n % 38))": ns % 38,
        "math.log(math.ldexp(x / x, n % 99), 2)": ns % 99,
        "math.gamma(x * 0 + n % 14 + 1)": [math.factorial(n % 14) for n in ns],
        "(x - x - 1) ** (n + 2**24)": (-1) ** ns,
    }
    found = evaluate(device, rows, ns.astype(dtype), ns.astype(dtype), ns)
    assert dict(zip(rows, found.tolist(), strict=True)) == {text: list(each) for text, each in rows.items()}


#: Each gets any `x`, a `y` that is not 0, and an `n` from 0 to 70.
OF_INTEGERS = [
    *(
        "x // y",
        "x % y",
        "divmod(x, y)[0]",
        "np.mod(x, 7)",
        "np.floor_divide(x, 8)",
        "abs(x)",
        "x**3",
        "x**0",
        "x**100",
    ),
    *("x**n", "np.power(y, n)", "min(x, y, 5)", "max((x, y))", "np.clip(x, 2, 90)", "np.square(x)", "np.sign(x)"),
    *("math.gcd(x, y)", "math.gcd(x)", "math.lcm(x % 99, y % 99, 6)", "math.isqrt(max(x, 0))", "np.bitwise_count(x)"),
    *("pow(x, n, y)", "pow(x, max(y, 0), mod=1000003)", "pow(x % 96 + 1, -n, 97)", "round(x // 2, 2 - n // 3)"),
    *("round(x)", "math.floor(x)", "np.where(x > y, x, 3)", "sum([x, y], 1)", "math.prod((x, y))", "any([x, n])"),
    *("math.factorial(n % 13)", "math.comb(n % 34, n // 4)", "math.perm(n % 12, n // 8)", "np.fmod(x, y)"),
]


@on_devices(np.int32, np.uint32, np.int64, np.uint64)
def test_functions_of_integers(device, evaluate, dtype):
    need(device, "int64")
    rng, info = np.random.default_rng(18), np.iinfo(dtype)
    root = math.isqrt(info.max)
    edges = [
        each for each in (info.min, -50, -7, -1, 0, 1, 2, 30, 50, root**2 - 1, root**2, info.max) if each >= info.min
    ]
    drawn = rng.integers(info.min, info.max, (100, 2), dtype) >> rng.integers(0, info.bits, (100, 2)).astype(dtype)
    pairs = [(x, y) for x, y in [*itertools.product(edges, repeat=2), *drawn.tolist()] if y]
    ns = rng.integers(0, 71, len(pairs), np.int32)
    found = evaluate(device, OF_INTEGERS, *np.array(pairs, dtype).T.copy(), ns)
    for text, row in zip(OF_INTEGERS, found.tolist(), strict=True):
        # NumPy's functions would take Python's integers as i64.
        given = dtype if "np." in text else int
        with np.errstate(all="ignore"):
            exact = [
                eval(text, HOST | {"x": given(x), "y": given(y), "n": int(n)})
                for (x, y), n in zip(pairs, ns, strict=True)
            ]
        assert row == [(int(each) - info.min) % 2**info.bits + info.min for each in exact], text


def test_powers_of_integer_literals(native, evaluate):
    ns = np.arange(-3, 70, dtype=np.int32)
    rows = ["(-1) ** n", "1**n", "2 ** abs(n)", "(-3) ** abs(n)", "0 ** abs(n)", "loomc.pow(3, abs(n))"]
    for dtype in (np.int32, np.int64):
        expected = [[int(eval(text.removeprefix("loomc."), {"n": n})) % 2**64 for n in ns.tolist()] for text in rows]
        found = evaluate(native, rows, ns.astype(dtype), ns, ns)
        assert found.tolist() == np.array(expected, np.uint64).astype(dtype).tolist()


def test_a_whole_result_is_a_float_or_an_integer_as_its_use_needs(reference, evaluate):
    xs, ys, ns = np.float32([2.5, -1.5, 0.25]), np.float32([3e20, -7e15, 1.5]), np.int32([25, 14, 2])
    rows = ["x * 10**n", "x / 2 ** (n + 20)", "x / math.factorial(n)", "3 ** (n - 20)", "y - math.ceil(y)"]
    for more in ("math.floor(y) * 1000", "xs[math.floor(x) % 3] * (round(x) << 2)"):
        names = [
            HOST | {"x": x, "y": y, "n": n, "xs": xs}
            for x, y, n in zip(*(e.tolist() for e in (xs, ys, ns)), strict=True)
        ]
        expected = [[float(eval(text, each)) for each in names] for text in (*rows, more)]
        np.testing.assert_allclose(evaluate(reference, [*rows, more], xs, ys, ns), expected, rtol=1e-6)


LANEWISE = [
    *("v % y", "v // w", "v ** n", "abs(v) ** w", "np.maximum(v, y)", "min(v, w)", "np.clip(v, -1, w)", "np.sign(v)"),
    *(
        "np.hypot(v, y)",
        "np.copysign(y, v)",
        "np.where(v > w, v, 0)",
        "np.modf(v)[0]",
        "np.frexp(v)[1]",
        "np.ldexp(v, n)",
    ),
    *(
        "np.round(v, 1)",
        "np.nextafter(v, w)",
        "np.isclose(v, w, atol=2)",
        "np.gcd(np.int32(v * 9), 6)",
        "np.log10(w * w)",
    ),
]


def test_vectors_go_lane_by_lane(reference, kernel):
    xs, ys = np.random.default_rng(18).normal(0, 3, (2, 32)).astype(np.float32)
    ns, out = np.arange(32, dtype=np.int32) % 5, np.zeros((2 * len(LANEWISE), 32), np.float32)
    lines = [f"out[{2 * row}, i], out[{2 * row + 1}, i] = loomc.vec2f({text})" for row, text in enumerate(LANEWISE)]
    kernel("v, w = loomc.vec2f(x, y), loomc.vec2f(y, 2)", *lines)(xs, ys, ns, out, threads=32, device=reference)
    names = HOST | {"v": np.stack([xs, ys]), "w": np.stack([ys, ys * 0 + 2]), "y": ys, "n": ns, "min": np.minimum}
    for text, found in zip(LANEWISE, out.reshape(-1, 2, 32), strict=True):
        np.testing.assert_allclose(found, eval(text, names), rtol=5e-7, err_msg=text)


def test_literals_keep_every_digit(reference, evaluate):
    """Python evaluates the first of each pair of calls, and the front end the second."""
    calls = [
        "math.hypot({}, 4)",
        "np.cbrt({})",
        "round({}, 2)",
        "{} % -0.3",
        "{} // 0.1",
        "{} ** 0.3",
        "math.gamma({})",
    ]
    calls += ["math.floor({})", "np.sign({})", "math.frexp({})[1]", "np.log({} - 3)", "np.log({} * 0)", "max(1, {})"]
    calls += ["-({} * math.inf)", "{} * math.inf * 0"]
    lines = [each.format(x) for each in calls for x in ("2.675", "(2.675, x)[0]")]
    with np.errstate(all="ignore"):
        expected = [eval(each, HOST | {"x": 0}) for each in lines]
    found = evaluate(reference, lines, *np.zeros((3, 1)))
    np.testing.assert_allclose(found[:, 0], expected, rtol=1e-15)


def test_a_result_takes_the_type_that_its_arguments_will(reference, kernel):
    """`t` starts as a literal, so it becomes the f64 that it meets through each call."""
    loop = "for _ in range(n): t = max(math.hypot(t, 1) % 7, 0)"
    ones, out = np.ones(32, np.float32), np.zeros((1, 32), np.float32)
    run = kernel("t = 0.1", loop, "out[0, i] = loomc.f64(x) * t * 1e9 % 1")
    run(ones, ones, np.full(32, 2, np.int32), out, threads=32, device=reference)
    assert out == pytest.approx(math.sqrt(2.01) * 1e9 % 1, abs=1e-5)


@pytest.mark.parametrize(
    ("expression", "x", "n", "error", "message"),
    [
        ("7 // n", 1, 0, ZeroDivisionError, "by zero"),
        ("np.fmod(i, n)", 1, 0, ZeroDivisionError, "by zero"),
        ("3**n + 1", 1, -1, ValueError, "negative power"),
        ("int(x)", math.nan, 1, ValueError, "NaN"),
        ("int(x)", 2**31, 1, OverflowError, "does not fit in i32"),
        ("np.uint32(x)", -1, 1, OverflowError, "does not fit in u32"),
        ("math.isqrt(n)", 1, -1, ValueError, "nonnegative"),
        ("math.factorial(n) + 1", 1, 13, OverflowError, "does not fit"),
        ("math.comb(34, n)", 1, 17, OverflowError, "does not fit"),
        ("pow(2, 3, n)", 1, 0, ValueError, "cannot be 0"),
        ("pow(2, -1, n)", 1, 4, ValueError, "not invertible"),
    ],
)
def test_what_has_no_value_raises(reference, evaluate, expression, x, n, error, message):
    xs = np.float32([x])
    with pytest.raises(error, match=rf"(?s)(?=.*kernel0.py:8)(?=.*{message})"):
        evaluate(reference, [expression], xs, xs, np.int32([n]))


def test_floats_at_the_ends_of_an_integer_convert(device, evaluate):
    xs = np.array([-(2**31) - 0.9, 2**31 - 0.1, -0.9])
    found = evaluate(device, ["int(x)", "int(np.float32(min(x, 0)))"], xs, xs, xs, np.int32)
    assert found.tolist() == [[-(2**31), 2**31 - 1, 0], [-(2**31), 0, 0]]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("math.hypot(x, [x, y])", "math.hypot takes numbers or vectors, not array"),
        ("np.hypot(x)", "np.hypot takes 2 arguments, not 1"),
        ("np.sqrt(x, out=y)", "np.sqrt cannot take the keyword 'out' in a kernel"),
        ("np.sqrt(None)", "np.sqrt cannot take None here"),
        ("max(x, y, key=None)", "cannot call max like this in a kernel: got an unexpected keyword argument 'key'"),
        ("max(x)", "max needs a list, a tuple or a vector here, not f32"),
        ("sum(xs)", "sum cannot take a whole array parameter"),
        ("math.gcd(n, x)", "math.gcd needs an integer here, not f32"),
        ("round(x, y)", "round needs an integer here, not f32"),
        ("np.maximum(x, loomc.f64(y))", "np.maximum needs arguments of one type, not f32 and f64"),
        ("np.fmax(loomc.vec2f(x), loomc.vec3f(y))", "np.fmax takes vectors of one size"),
        ("np.interp(x, xs, ys)", "use loomc.mix"),
    ],
)
def test_errors_point_at_the_call(kernel, expression, message):
    with pytest.raises(loomc.CompileError) as caught:
        kernel(f"out[0, i] = {expression}").compile(xs=np.float32, ys=np.float32, ns=np.int32, out=np.float32)
    assert "kernel0.py:8:" in str(caught.value).splitlines()[0]
    assert message in str(caught.value)
