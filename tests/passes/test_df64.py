"""f64 as pairs of f32, against NumPy's doubles and mpmath."""

import math
import operator

import mpmath
import numpy as np
import pytest

import loomc
from loomc.backends.spirv_tools import disassemble, validate
from loomc.cli.main import main
from tests.passes.test_f64_functions import fused
from tools.accuracy import BOUNDS

SPECIAL = [0, -0.0, math.inf, -math.inf, math.nan, 0.5, -0.5, 1, -1, 1.5, 2, -2, 2.5, 3, -3, 2.0**-60, 2.0**40]
ARITHMETIC = {"a + b": operator.add, "a - b": operator.sub, "a * b": operator.mul, "a / b": operator.truediv}


def held(x):
    """The nearest doubles that pairs hold exactly."""
    high = x.astype(np.float32).astype(float)
    return high + (x - high).astype(np.float32)


def operands(count):
    """Special values, then random ones: opposite, moderate, near 1, and of many scales."""
    rng = np.random.default_rng(3)
    unit = rng.uniform(-1, 1, (5, count))
    near_one = 1 + unit[1] * np.exp2(rng.uniform(-45, 0, count))
    a = np.concatenate([unit[0], unit[2] * 30, near_one, unit[3] * np.exp2(rng.uniform(-24, 24, count))])
    b = np.concatenate([-unit[0] * near_one, rng.uniform(-8, 8, 3 * count)])
    return [
        np.append(special, held(random)) for special, random in zip(np.meshgrid(SPECIAL, SPECIAL), (a, b), strict=True)
    ]


def paired(text, lang="wgsl", opt=2):
    module = loomc.compile(text, lang=lang, f64="df64", opt=opt)
    validate(module.spirv)
    assert "Float64" not in disassemble(module.spirv)
    return module["k"]


def evaluate(device, expression, a, b=None, given="f64", result="f64"):
    text = f"""kernel fn k(x: [{given}], y: [{given}], mut out: [{result}])
      let i = global_id().x
      let a = x[i]
      let b = y[i]
      out[i] = {expression}
    end"""
    out = np.zeros(len(a), f"{result[0]}{int(result[1:]) // 8}")
    paired(text, "flow")(a, a if b is None else b, out, threads=len(a), device=device)
    return out


def assert_special_values_agree(found, expected):
    special = ~np.isfinite(expected) | (expected == 0)
    assert list(map(repr, found[special].tolist())) == list(map(repr, expected[special].tolist()))


@pytest.mark.parametrize("expression", [*ARITHMETIC, "sqrt(a)"])
def test_arithmetic_is_within_its_bound(driver, expression):
    a, b = operands(20_000)
    found = evaluate(driver, expression, a, b)
    with np.errstate(all="ignore"):
        expected = ARITHMETIC[expression](a, b) if expression in ARITHMETIC else np.sqrt(a)
    assert_special_values_agree(found, expected)
    np.testing.assert_allclose(found, expected, rtol=2**-44)


@pytest.mark.parametrize("symbol", "*/")
def test_a_target_that_fuses_keeps_the_bound(symbol):
    a, b = operands(2000)
    with np.errstate(all="ignore"):
        expected = ARITHMETIC[f"a {symbol} b"](a, b)
    fused(f"kernel fn k(mut a: [f64], b: [f64])\n a[global_id().x] {symbol}= b[global_id().x]\nend", a, b, f64="df64")
    assert_special_values_agree(a, expected)
    np.testing.assert_allclose(a, expected, rtol=2**-44)


@pytest.mark.parametrize("name", BOUNDS)
def test_each_function_is_within_its_bound(driver, name):
    args = operands(150)[: 2 if name in ("pow", "atan2") else 1]
    found = evaluate(driver, f"{name}({', '.join('ab'[: len(args)])})", *args)
    with np.errstate(all="ignore"):
        expected = (getattr(np, name, None) or np.vectorize(getattr(math, name)))(*args)
    assert_special_values_agree(found, expected)
    periodic = name in ("sin", "cos", "tan")
    usable = (abs(expected) > 2.0**-100) & (abs(expected) < 2.0**126) & ~(periodic & (abs(args[0]) > 2**24))
    plain = usable & np.all([np.isfinite(each) & (each != 0) for each in args], axis=0)
    exact = {"exp2": lambda x: mpmath.power(2, x), "log2": lambda x: mpmath.log(x, 2), "pow": mpmath.power}
    with mpmath.workprec(100):
        rows = zip(*(each[plain].tolist() for each in args), strict=True)
        expected[plain] = [float((exact.get(name) or getattr(mpmath, name))(*row)) for row in rows]
    truth = expected[usable]
    scale = 1 + truth**2 if name == "tan" else 1 if periodic else abs(truth)
    assert np.max(abs(found[usable] - truth) / scale) < 2 ** (-38 if name in ("pow", "erfc") else -44)


@pytest.mark.parametrize("name", ["floor", "ceil", "round", "trunc", "abs"])
def test_rounding_is_exact(native, name):
    a = np.append(operands(500)[0], held(np.arange(-40, 40) / 4 + [[2.0**30], [2.0**-40], [-(2.0**-40)]]))
    found, expected = evaluate(native, f"{name}(a)", a), getattr(np, name)(a)
    assert_special_values_agree(found, expected)
    np.testing.assert_array_equal(found, expected)


def test_comparisons_see_the_second_part(native):
    a, b = operands(500)
    random = slice(len(SPECIAL) ** 2, None)
    b[random] = held(a[random] * (1 + b[random] * 2**-47))
    found = evaluate(native, "u32(a < b) + 2 * u32(a <= b) + 4 * u32(a == b) + 8 * u32(a != b)", a, b, result="u32")
    np.testing.assert_array_equal(found, (a < b) + 2 * (a <= b) + 4 * (a == b) + 8 * (a != b))
    np.testing.assert_array_equal(evaluate(native, "min(a, b)", a, b), np.fmin(a, b))
    np.testing.assert_array_equal(evaluate(native, "max(a, b)", a, b), np.fmax(a, b))


def test_only_arithmetic_rounds_a_double_to_a_pairs_digits_and_range(native):
    a = np.random.default_rng(0).standard_normal(1000) * 1e9
    np.testing.assert_allclose(evaluate(native, "a * b", a, np.ones(1000)), a, rtol=2**-48)
    edges = np.array([1 - 2.0**-53, 2.0**-40 - 2, 1e39, -1e300, 1e-39, -5e-324])
    assert evaluate(native, "a * b", edges, np.ones(6)).tolist() == [
        1 - 2.0**-53,
        2.0**-40 - 2,
        math.inf,
        -math.inf,
        0,
        0,
    ]
    assert evaluate(native, "if b > 1 then a * b else a", edges, np.ones(6)).tolist() == edges.tolist()


@pytest.mark.parametrize("scalar", ["i32", "u32", "i64", "u64"])
def test_integers_convert_and_saturate(native, scalar):
    limits = np.iinfo(f"{scalar[0]}{int(scalar[1:]) // 8}")
    random = np.random.default_rng(1).integers(max(limits.min, -(2**47)), min(limits.max, 2**47), 500, limits.dtype)
    whole = np.append(random, np.array([0, 1, limits.min, limits.max], limits.dtype))
    np.testing.assert_array_equal(evaluate(native, "f64(a)", whole, given=scalar), whole.astype(float))
    a = np.append(held(random * 0.37), [math.nan, 1e30, -1e30, math.inf, -0.9, 2.0**31 - 2.0**-10])
    highest = limits.max if limits.bits == 32 else int(math.nextafter(limits.max, 0))
    expected = [0 if math.isnan(each) else int(min(max(each, limits.min), highest)) for each in a.tolist()]
    assert evaluate(native, f"{scalar}(a)", a, result=scalar).tolist() == expected


LAYOUTS = """
struct Body { at: vec3<f64>, mass: f64, tag: u32, turn: mat2x3<f64> }
struct Scalars { step: f64, shift: vec2<f64> }
@group(0) @binding(0) var<storage, read_write> bodies: array<Body>;
@group(0) @binding(1) var<uniform> pulls: array<vec3<f64>, 2>;
@group(0) @binding(2) var<storage, read_write> words: array<vec4u>;
var<immediate> scalars: Scalars;
var<workgroup> masses: array<f64, 2>;
var<private> weights = vec3(0.1lf, 0.2lf, 0.7lf);

@compute @workgroup_size(2) fn k(@builtin(local_invocation_index) i: u32) {
    var body = bodies[i];
    masses[i] = body.mass;
    workgroupBarrier();
    for (var n = 0u; n < body.tag; n++) { body.at += pulls[i] * scalars.step * weights[n]; }
    body.at += body.turn * scalars.shift;
    let parts = frexp(masses[1 - i]);
    body.mass = ldexp(parts.fract, parts.exp + 1) + bodies[i + 2].mass;
    bodies[i] = body;
    bodies[i].turn[1][i] = select(length(body.at), 0, body.tag > 5);
    words[i] = bitcast<vec4u>(bitcast<vec2<f64>>(words[i]).yx * 2);
}"""


@pytest.mark.parametrize("opt", [0, 2])
def test_every_address_space_keeps_its_layout(native, opt):
    kernel, rng = paired(LAYOUTS, opt=opt), np.random.default_rng(5)
    at, mass, turn, pulls = (rng.random(shape) + 1 for shape in [(2, 3), 2, (2, 2, 3), (2, 3)])
    bodies = np.zeros((2, 16))
    bodies[:, :3], bodies[:, 3], bodies[:, 8:11], bodies[:, 12:15] = at, mass, turn[:, 0], turn[:, 1]
    bodies.view(np.uint32)[:, 8] = 3
    expected, doubles = bodies.copy(), np.array([[1 + 2.0**-40, -3], [0.25, 7]])
    expected[:, :3] = at + pulls * 0.3 + turn[:, 0] * 0.6 + turn[:, 1] * 0.9
    expected[:, 3] = 2 * mass[::-1]
    expected[[0, 1], [12, 13]] = np.linalg.norm(expected[:, :3], axis=1)
    kernel(bodies.view(np.uint8), pulls, doubles.view(np.uint32), 0.3, (0.6, 0.9), groups=1, device=native)
    np.testing.assert_allclose(bodies, expected, rtol=2**-44)
    assert doubles.tolist() == [[-6, 2 + 2.0**-39], [14, 0.5]]


@pytest.mark.parametrize(
    ("statement", "status", "message"),
    [
        ("x[0] = x[1] + 1e-300", 0, "k.flow:2:8: warning: 1e-300 is outside the range of df64, and counts as zero"),
        ("x[0] = subgroup_add(x[1])", 1, "k.flow:2:8: error: subgroup arithmetic on f64 cannot run on pairs"),
    ],
)
def test_what_a_pair_cannot_do_is_reported(tmp_path, capsys, statement, status, message):
    (tmp_path / "k.flow").write_text(f"kernel fn k(mut x: [f64])\n{statement}\nend")
    assert main([str(tmp_path / "k.flow"), "--f64", "df64", "-o", str(tmp_path / "k.spv")]) == status
    assert message in capsys.readouterr().err
