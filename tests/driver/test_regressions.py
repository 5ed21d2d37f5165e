"""Faults that testing has found, and corners that random programs do not reach.

Expected values come from NumPy, Python or the WGSL specification.
"""

import re

import numpy as np
import pytest

import loomc
from loomc.dialects import loom
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options
from loomc.passes.optimize.unroll import UnrollPass
from loomc.support.sources import make_source

both_levels = pytest.mark.parametrize("opt", [0, 2])


def shader(body, declarations="", element="u32", size=8):
    return f"""{declarations}
        @group(0) @binding(0) var<storage, read_write> data: array<{element}>;
        @compute @workgroup_size({size})
        fn main(@builtin(local_invocation_index) i: u32) {{ {body} }}"""


def run(text, *arrays, device, opt=2):
    loomc.compile(text, opt=opt, cache=False)["main"](*arrays, groups=1, device=device)


FORBIDDEN = {
    "the pointer of this uniform load must be uniform": (
        "data[i] = workgroupUniformLoad(&tile[i]);",
        "var<workgroup> tile: array<u32, 8>;",
    ),
    "only a workgroup array's length can depend on an override": ("var a: array<u32, N>;", "override N = 4;"),
    "this constant division overflows i32": ("let q = vec2(1i, -2147483648) / -1;", ""),
    "ldexp's exponent must be at most 128": ("let x = ldexp(f32(i), 129);", ""),
    "a workgroup's sizes must have one type": ("", "@compute @workgroup_size(1u, 1i) fn other() {}"),
    "only an entry point's result has attributes": ("", "fn f() -> @location(0) u32 { return 1; }"),
    "a buffer that holds an atomic must be read_write": ("", "@group(0) @binding(1) var<storage> a: atomic<u32>;"),
    "this constant expression is not a finite f64": ("let nan = f64(0.0) / f64(0.0);", ""),
}


@pytest.mark.parametrize("message", FORBIDDEN)
def test_what_the_specification_forbids_warns_and_fails_only_if_strict(message):
    text = shader(*FORBIDDEN[message])
    with pytest.warns(loomc.KernelWarning, match=re.escape(message)):
        loomc.compile(text)
    with pytest.raises(loomc.CompileError, match=re.escape(message)):
        loomc.compile(text, strict=True)


@both_levels
def test_an_override_can_size_a_workgroup_array_through_an_alias_and_a_pointer(device, opt):
    declarations = """
        override N = 8u;
        alias Tile = array<u32, N>;
        var<workgroup> tile: Tile;
        fn mirrored(p: ptr<workgroup, array<u32, N>>, i: u32) -> u32 { return p[N - 1 - i]; }"""
    text = shader("tile[i] = i; workgroupBarrier(); data[i] = mirrored(&tile, i);", declarations)
    data = np.zeros(8, np.uint32)
    loomc.compile(text, opt=opt, strict=True)["main"](data, groups=1, device=device)
    assert data.tolist() == list(range(8))[::-1]


@both_levels
def test_constant_f64_division_by_zero_is_left_to_the_device(device, opt):
    data = np.zeros(3)
    body = "data[0] = f64(0.0) / f64(0.0); data[1] = 1.0lf / 0.0lf; data[2] = -1.0lf / 0.0lf;"
    with pytest.warns(loomc.KernelWarning, match="not a finite f64"):
        run(shader(body, element="f64", size=1), data, device=device, opt=opt)
    np.testing.assert_array_equal(data, [np.nan, np.inf, -np.inf])


def test_an_atomic_in_a_read_only_buffer_can_be_loaded_but_not_changed(device):
    declaration = "@group(0) @binding(1) var<storage> totals: array<atomic<u32>>;"
    data, totals = np.zeros(8, np.uint32), np.arange(8, dtype=np.uint32) ** 2
    with pytest.warns(loomc.KernelWarning, match="must be read_write"):
        run(shader("data[i] = atomicLoad(&totals[i]);", declaration), data, totals, device=device)
        with pytest.raises(loomc.CompileError, match="needs a writable buffer"):
            loomc.compile(shader("atomicAdd(&totals[i], 1u);", declaration))
    assert data.tolist() == totals.tolist()


def test_a_long_loop_that_data_may_end_is_not_unrolled():
    body = """
        var row: array<u32, 256>;
        for (var k = 0u; k < data[0] && k < 256u; k++) { row[k] = data[k]; }
        data[i] = row[data[i]];"""
    plain, optimized = (len(loomc.compile(shader(body), opt=opt).spirv) for opt in (0, 2))
    assert optimized <= 3 * plain


def test_nested_loops_of_two_runs_do_not_double_without_end():
    depth = 10
    opening = "".join(f"var k{n} = 0u; loop {{ " for n in range(depth))
    closing = "".join(f"continuing {{ k{n}++; break if k{n} == 2u; }} }} " for n in reversed(range(depth)))
    text = shader(f"var a = array(i, 1u, 2u); let p = data[0]; {opening} a[p] = a[i]; {closing} data[i] = a[0];")
    (kernel,) = loom.kernels(Compilation(make_source("nest.wgsl", text), "wgsl", Options(opt=1)).optimized())
    before = len(kernel.body.walk())
    UnrollPass(growth=300).run(kernel)
    assert before < len(kernel.body.walk()) <= before + 600


@both_levels
def test_a_chain_of_a_hundred_else_ifs(device, opt):
    arms = " else ".join(f"if x <= {n}u {{ data[i] = {n * n}u; {'return;' * (n % 3 == 0)} }}" for n in range(100))
    given = [0, 1, 31, 32, 33, 64, 99, 100]
    data = np.array(given, np.uint32)
    run(shader(f"let x = data[i]; {arms} else {{ data[i] = 7u; }} data[i] += 1u;"), data, device=device, opt=opt)
    assert data.tolist() == [x * x + (x % 3 != 0) if x < 100 else 8 for x in given]


@both_levels
def test_a_long_array_is_copied_whole_without_its_padding(device, opt):
    data = np.arange(260, dtype=np.uint32).reshape(2, 65, 2)
    expected = data.copy()
    expected[0, :, 0] = data[1, :, 0]
    text = shader("data[0] = data[1];", "struct Padded { @size(8) word: u32 }", "array<Padded, 65>", size=1)
    run(text, data, device=device, opt=opt)
    np.testing.assert_array_equal(data, expected)


@both_levels
def test_a_uniform_that_std140_forbids_keeps_the_layout_of_wgsl(device, opt):
    declarations = """
        enable f16;
        struct Mixed { halves: array<f16, 9>, doubles: array<f64, 8>, longs: array<vec2<i64>, 4> }
        @group(0) @binding(1) var<uniform> mixed: Mixed;"""
    halves, doubles, longs = np.arange(9, dtype="f2") / 4, np.arange(8) / 3, np.arange(8) * -(10**12)
    raw = halves.tobytes() + bytes(6) + doubles.tobytes() + bytes(8) + longs.tobytes()
    body = """
        data[i] = f64(mixed.halves[i + 1]);
        data[i + 8] = mixed.doubles[i];
        data[i + 16] = f64(mixed.longs[i / 2][i % 2]);"""
    data = np.zeros(24)
    run(shader(body, declarations, "f64"), data, raw, device=device, opt=opt)
    assert data.tolist() == [*halves[1:], *doubles, *longs]


@both_levels
def test_a_loop_unrolled_to_share_its_loads(device, opt):
    body = """
        var total = 0u;
        for (var k = 0u; k < 100u; k++) { total += (data[8] + data[9] * k) ^ (data[10] - data[11] * data[12 + k]); }
        data[i] = total + i;"""
    data = np.random.default_rng(0).integers(0, 1 << 32, 112, np.uint32)
    terms = (data[8:9] + data[9:10] * np.arange(100, dtype=np.uint32)) ^ (data[10:11] - data[11:12] * data[12:])
    run(shader(body), data, device=device, opt=opt)
    assert data[:8].tolist() == [(sum(terms.tolist()) + i) % 2**32 for i in range(8)]


def _refract(a, b, ratio):
    k = 1 - ratio**2 * (1 - (a @ b) ** 2)
    return ratio * a - (ratio * (a @ b) + np.sqrt(k)) * b if k >= 0 else 0 * a


def _smoothstep(low, high, x):
    t = np.clip((x - low) / (high - low), 0, 1)
    return t * t * (3 - 2 * t)


FORMULAS = {
    "mix(a, b, c)": lambda a, b, c: a * (1 - c) + b * c,
    "smoothstep(a - 2, b + 2, c)": lambda a, b, c: _smoothstep(a - 2, b + 2, c),
    "normalize(a) * distance(b, c)": lambda a, b, c: a / np.linalg.norm(a) * np.linalg.norm(b - c),
    "faceForward(a, b, c)": lambda a, b, c: a if b @ c < 0 else -a,
    "reflect(a, b)": lambda a, b, c: a - 2 * (a @ b) * b,
    "refract(a, b, 1.25)": lambda a, b, c: _refract(a, b, 1.25),
    "a * determinant(mat3x3(a, b, c))": lambda a, b, c: a * np.linalg.det([a, b, c]),
    "modf(a * 4).fract + modf(b * 4).whole": lambda a, b, c: np.modf(a * 4)[0] + np.modf(b * 4)[1],
    "frexp(a).fract + vec3f(frexp(b).exp)": lambda a, b, c: np.frexp(a)[0] + np.frexp(b)[1],
    "ldexp(a, vec3i(b * 4))": lambda a, b, c: np.ldexp(a, (b * 4).astype(int)),
    "(a * 8) % (b + 2)": lambda a, b, c: np.fmod(a * 8, b + 2),
    "saturate(degrees(a) / 40) + radians(b)": lambda a, b, c: np.clip(np.degrees(a) / 40, 0, 1) + np.radians(b),
    "quantizeToF16(a)": lambda a, b, c: a.astype(np.float16),
    "unpack4x8snorm(pack4x8snorm(vec4(a * 2, 0))).xyz": lambda a, b, c: np.round(np.clip(a * 2, -1, 1) * 127) / 127,
    "unpack2x16unorm(pack2x16unorm(a.xy)).yxy": lambda a, b, c: np.round(np.clip(a, 0, 1) * 65535)[[1, 0, 1]] / 65535,
}


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_float_builtin_follows_its_formula(formula, device):
    data = (np.random.default_rng(1).integers(-500, 500, (8, 3, 4)) * 2 + 1).astype(np.float32) / 1024
    expected = [FORMULAS[formula](*rows[:, :3].astype(float)) for rows in data]
    body = f"let a = data[i][0]; let b = data[i][1]; let c = data[i][2]; data[i][0] = {formula};"
    run(shader(body, element="mat3x3f"), data, device=device)
    np.testing.assert_allclose(data[:, 0, :3], expected, rtol=1e-5, atol=2e-6)


# Four invocations fit in one subgroup on every device.
COLLECTIVES = {
    "subgroupAdd(x)": [26] * 4,
    "subgroupExclusiveAdd(x)": [0, 5, 8, 19],
    "subgroupInclusiveMul(x)": [5, 15, 165, 1155],
    "subgroupMin(x) + subgroupMax(x) * 100": [1103] * 4,
    "subgroupXor(x)": [5 ^ 3 ^ 11 ^ 7] * 4,
    "subgroupBallot(x > 5).x": [0b1100] * 4,
    "subgroupBroadcast(x, 2) + subgroupBroadcastFirst(x) * 100": [511] * 4,
    "u32(subgroupElect()) + 2 * u32(subgroupAny(x == 3)) + 4 * u32(subgroupAll(x > 3))": [3, 2, 2, 2],
}


@pytest.mark.parametrize("formula", COLLECTIVES)
def test_a_subgroup_operation(formula, device):
    data = np.array([5, 3, 11, 7], np.uint32)
    run(shader(f"let x = data[i]; data[i] = {formula};", "enable subgroups;", size=4), data, device=device)
    assert data.tolist() == COLLECTIVES[formula]


@both_levels
def test_a_swizzle_is_assigned_from_the_old_value(device, opt):
    data = np.arange(32, dtype=np.uint32).reshape(8, 4)
    expected = data[:, [1, 0, 2, 3]] + data[:, [0, 0, 0, 1]] * [0, 0, 1, 1]
    body = "var v = data[i]; v.wz += v.yx; v.yx = v.xy; data[i].xyzw = v;"
    run(shader(body, element="vec4u"), data, device=device, opt=opt)
    np.testing.assert_array_equal(data, expected)
