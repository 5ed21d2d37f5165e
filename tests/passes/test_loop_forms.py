"""However a loop is spelled, it has the iterations that Python gives it, and it is tuned alike."""

import operator
from itertools import product

import numpy as np
import pytest

import loomc
from loomc.cli.main import main
from tests.conftest import need

FRAME = """
@group(0) @binding(0) var<storage, read> given: array<vec4<{0}>>;
@group(0) @binding(1) var<storage, read_write> found: array<vec2<{0}>>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {{
    if id.x >= arrayLength(&given) {{ return; }}
    let first = given[id.x].x; let n = given[id.x].y; let j = given[id.x].z; let m = given[id.x].w;
    var count: {0} = 0; var i = first;
    {1}
    found[id.x] = vec2(count, i);
}}"""
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "!=": operator.ne}
MOST = 12


def near_the_ends(kind):
    limits = np.iinfo(kind)
    return sorted({limits.min, limits.min + 2, 0, 3, limits.max - 2, limits.max})


def wrapped(number, kind):
    return (number - np.iinfo(kind).min) % 2**32 + np.iinfo(kind).min


def check(loop, kind, simulate, device):
    """`simulate` gives the count and the last `i`, or None if the loop is long."""
    expected = {row: simulate(*row) for row in product(near_the_ends(kind), repeat=4)}
    rows = [row for row, answer in expected.items() if answer]
    found = np.zeros((len(rows), 2), kind)
    kernel = loomc.compile(FRAME.format(f"{np.dtype(kind).kind}32", loop))["main"]
    kernel(np.array(rows, kind), found, threads=len(rows), device=device)
    assert len(rows) > 100 and dict(zip(rows, map(tuple, found.tolist()), strict=True)) == {
        row: expected[row] for row in rows
    }


@pytest.mark.parametrize("kind", [np.int32, np.uint32])
@pytest.mark.parametrize(
    ("step", "outer", "inner"),
    [(1, *pair) for pair in product(("<", "!=", "<="), ("<", "<=", "!="))]
    + [(-1, *pair) for pair in product((">", "!="), (">", ">=", "<"))],
)
def test_two_tests_near_the_ends_of_the_type(step, outer, inner, kind, native):
    def simulate(i, n, j, m):
        for count in range(MOST):
            if not (COMPARISONS[outer](i, n) and COMPARISONS[inner](wrapped(i + j, kind), m)):
                return count, i
            i = wrapped(i + step, kind)

    check(
        f"for (; i {outer} n && i + j {inner} m; i{'++' if step > 0 else '--'}) {{ count++; }}", kind, simulate, native
    )


@pytest.mark.parametrize("kind", [np.int32, np.uint32])
def test_a_test_at_the_bottom(kind, native):
    def simulate(i, n, j, m):
        for count in range(1, MOST):
            if (i := wrapped(i + 1, kind)) >= n:
                return count, i

    loop = "loop { count += given[0].x - given[0].y + 1; continuing { i++; break if i >= n; } }"
    check(loop, kind, simulate, native)


@pytest.mark.parametrize("kind", [np.int32, np.uint32])
@pytest.mark.parametrize(("test", "step"), [("<", 1), ("<=", 1), ("<", 3), (">", -1), (">=", -1)])
def test_a_wide_induction_variable_does_not_wrap_at_32_bits(test, step, kind, native):
    def simulate(i, n, j, m):
        for count in range(MOST):
            if not COMPARISONS[test](i, n):
                return count, wrapped(i * j, kind)
            i += step

    need(native, "int64")
    loop = f"var k = i64(first); for (; k {test} i64(n); k += {step}) {{ count++; }}"
    loop += f" i = {np.dtype(kind).kind}32(k * i64(j));"
    check(loop, kind, simulate, native)


SPELLINGS = {
    "plain": "for (var i = 0u; i < n; i++) { s += x[i]; }",
    "not equal": "for (var i = 0u; i != n; i++) { s += x[i]; }",
    "and": "for (var i = 0u; i < n && j + i < m; i++) { s += x[j + i]; }",
    "break": "for (var i = 0u; i < n; i++) { if j + i >= m { break; } s += x[j + i]; }",
    "continue": "for (var i = 0u; i < n; i++) { let v = x[i]; if v < 0 { continue; } s += v; }",
    "bottom": "var i = 0u; loop { s += x[i]; continuing { i++; break if i >= n; } }",
    "wide": "for (var i = u64(0); i < u64(n); i++) { s += x[u32(i * u64(m) + u64(j))]; }",
    "flag": "for (var i = 0u; i < n; i++) { if m > 1 { s += x[i]; } else { s -= x[2 * i]; } }",
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_is_unrolled_without_bounds_checks(name, tmp_path, capsys):
    (path := tmp_path / "k.wgsl").write_text(f"""
        @group(0) @binding(0) var<storage, read> x: array<f32>;
        @group(0) @binding(1) var<storage, read_write> y: array<f32>;
        @group(0) @binding(2) var<uniform> sizes: vec2u;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {{
            let n = sizes.x; let m = sizes.y; let j = id.x; var s = 0.0; {SPELLINGS[name]} y[j] = s;
        }}""")
    assert main([str(path), "--stats", "-o", str(tmp_path / "k.spv")]) == 0
    assert "partial-unroll: unrolled 8 times, and took out 1 bounds checks" in capsys.readouterr().err
