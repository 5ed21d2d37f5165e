"""What an exported binary guesses about its launches changes no result, whether the guess is right or not."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from loomc.driver.job import Job
from loomc.driver.options import Options
from loomc.jit.variants import load_artifact
from loomc.passes.support.base import listener
from loomc.runtime.device import upload
from loomc.support.diagnostics import Source

FRAME = """
struct Params {{ rows: u32, columns: u32, n: u32 }}
@group(0) @binding(0) var<storage, read> a: array<u32>;
@group(0) @binding(1) var<storage, read> b: array<u32>;
@group(0) @binding(2) var<storage, read_write> c: array<{element}>;
@group(0) @binding(3) var<uniform> p: Params;
@compute @workgroup_size{size} fn main(
    @builtin(global_invocation_id) id: vec3u,
    @builtin(local_invocation_id) local: vec3u,
    @builtin(local_invocation_index) lane: u32,
    @builtin(workgroup_id) group: vec3u,
) {{
    _ = a[0]; _ = b[0]; _ = p.n;
    {body}
}}"""
WITHIN = "if id.y >= p.rows || id.x >= p.columns { return; } let at = id.y * p.columns + id.x;"


@pytest.fixture
def exported(vulkan):
    """Compiles a body, checks that a remark is made of it, and gives a function that runs it and returns `c`."""
    device = vulkan._backend

    def compile_(body, size, remark, element="u32"):
        said, source = [], Source("a.wgsl", FRAME.format(body=body, size=size, element=element))
        token = listener.set(lambda span, text: said.append(text))
        try:
            build = Job(source, "wgsl", Options()).build(lambda warning: None, False)
        finally:
            listener.reset(token)
        assert any(remark in each for each in said), said
        pipeline = load_artifact(device, build.kernels["main"])

        def run(a, b, c, parameters, extents):
            made = {id(each): upload(device, each, False) for each in (a, b, c)}
            buffers = [*(made[id(each)] for each in (a, b, c)), upload(device, np.uint32(parameters), True)]
            device.dispatch(pipeline, buffers, b"", tuple(-(-x // n) for x, n in zip(extents, size, strict=True)))
            device.read(buffers[2], found := np.empty_like(c))
            return found

        return run

    return compile_


def random(*shape, below=99):
    return np.random.default_rng(shape).integers(0, below, shape, np.uint32)


@pytest.mark.parametrize(
    "loop",
    [
        "var sum = 0u; for (var k = 0u; k < p.n; k++) { sum += TERM; } c[at] += sum;",
        "for (var k = 0u; k < p.n; k++) { c[at] += TERM; }",
    ],
    ids=["in a variable", "in place"],
)
def test_a_coarsened_product_is_right_on_any_grid(loop, exported):
    run = exported(WITHIN + loop.replace("TERM", "a[id.y * p.n + k] * b[k * p.columns + id.x]"), (4, 4, 1), "by 4 x 4")
    # In the last, `c` is as long as `a`, and some of their elements are equal.
    for rows, columns, n in (9, 14, 5), (1021, 1031, 7), (1024, 1024, 16), (70_000, 28, 28):
        a, b, c = random(rows, n), random(n, columns), random(rows + 1, columns)[1:]
        np.testing.assert_array_equal(run(a, b, c, (rows, columns, n), (columns, rows, 1)), c + a @ b)


def test_a_sum_in_place_sees_its_own_stores_through_another_binding(exported):
    run = exported("for (var k = 0u; k < p.n; k++) { c[id.x] += a[id.x] + k; }", (8, 1, 1), "prove to be distinct")
    c = random(40, below=3)
    a = c[::-1].copy()
    np.testing.assert_array_equal(run(a, a, c, (0, 0, 3), (40, 1, 1)), c + 3 * a + 3)
    np.testing.assert_array_equal(run(c, a, c, (0, 0, 3), (40, 1, 1)), 8 * c + 4)


def test_a_ragged_loop_sees_its_own_stores_through_another_binding(exported):
    loop = "for (var k = 0u; k < b[id.x]; k++) { let v = a[id.x * 16 + k]; c[id.x * 16 + v] = k + 1; }"
    run = exported(loop, (8, 1, 1), "under predicates")
    counts, start = random(40, below=16), random(40, 16, below=16)
    for is_aliased in False, True:
        expected = start.copy()
        for own, old, count in zip(expected, start, counts, strict=True):
            for k in range(count):
                own[(own if is_aliased else old)[k]] = k + 1
        found = run(start if is_aliased else start.copy(), counts, start, (0, 0, 0), (40, 1, 1))
        np.testing.assert_array_equal(found, expected)


def test_short_rows_are_right_on_any_grid(exported):
    sweep = "for (var k = lane; k < p.n; k += 32)"
    body = f"""let at = group.x * p.n; var sum = 0u; {sweep} {{ sum += a[at + k]; }}
        c[at + lane] = sum; storageBarrier(); let other = c[at + (lane ^ 1)]; storageBarrier();
        {sweep} {{ c[at + k] = other + b[k]; }}"""
    run = exported(body, (32, 1, 1), "coarsened by 2")
    for rows, n in (5, 300), (4097, 70):
        a, b = random(rows, n), random(n)
        sums = np.pad(a, ((0, 0), (0, -n % 32))).reshape(rows, -1, 32).sum(1)
        found = run(a, b, np.zeros_like(a), (0, 0, n), (rows * 32, 1, 1))
        np.testing.assert_array_equal(found, sums[:, np.arange(n) % 32 ^ 1] + b)


@pytest.mark.parametrize(
    "loop", ["k *= 2) { c[id.x] += a[k]; }", "k++) { sum += a[k + id.x]; } c[id.x] = sum;"], ids=["probed", "unrolled"]
)
def test_a_barrier_stays_in_uniform_control_flow_after_a_loop(loop):
    body = f"var sum = 0u; var k = 1u; for (; k < p.n; {loop} if k > 2 {{ storageBarrier(); c[id.x ^ 1] += 1; }}"
    text = FRAME.format(body=body, size=(8, 1, 1), element="u32")
    options, warnings = Options(backend="wgsl", target="wgpu"), []
    code, _ = Job(Source("a.wgsl", text), "wgsl", options).build(warnings.append, False).whole("")
    Job(Source("b.wgsl", code.decode()), "wgsl", options).build(warnings.append, False).whole("")
    assert b"storageBarrier" in code and not warnings


@pytest.mark.parametrize(
    ("loops", "widths"),
    [
        ("let r = i32(p.n); for (var v = y - r; v <= y + r; v++) { for (var u = x - r; u <= x + r; u++) {", (1, 2)),
        (
            "for (var i = 0u; i < p.n; i++) { for (var j = 0u; j < p.n; j++) {"
            "let v = y + i32(i) - i32(p.n / 2); let u = x + i32(j) - i32(p.n / 2);",
            (0, 1),
        ),
    ],
    ids=["radius", "width"],
)
def test_a_window_of_any_size_is_right(loops, widths, exported):
    term = "if u >= 0 && v >= 0 && u < i32(p.columns) && v < i32(p.rows) { sum += a[v * i32(p.columns) + u]; }"
    body = f"{WITHIN} let x = i32(id.x); let y = i32(id.y); var sum = 0u; {loops} {term} }} }} c[at] = sum;"
    run, a = exported(body, (8, 4, 1), "sizes a window"), random(21, 37)
    for n in range(1, 9):
        width = widths[0] + widths[1] * n
        sums = sliding_window_view(np.pad(a, [(width // 2, (width - 1) // 2)] * 2), (width, width)).sum((2, 3))
        np.testing.assert_array_equal(run(a, a, np.zeros_like(a), (21, 37, n), (37, 21, 1)), sums)


@pytest.mark.parametrize(
    ("size", "order", "shape"),
    [
        ((8, 8, 1), "zyx", "32 x 1"),
        ((4, 4, 4), "zyx", "32 x 1"),
        ((16, 16, 1), "zxy", "2 x 16"),
        ((32, 2, 2), "zxy", "2 x 16"),
    ],
)
def test_swizzled_invocations_have_each_id_once(size, order, shape, exported):
    at = f"((id.{order[0]} * p.rows + id.{order[1]}) * p.columns + id.{order[2]})"
    run = exported(
        f"c[{at}] += dot(group, vec3u(1, 16, 256)) + 4096 * (lane + dot(local, vec3u(3, 5, 7)));", size, shape
    )
    for groups in (1, 1, 1), (8, 8, 2), (11, 9, 3):
        extents = np.multiply(groups, size)
        ids = np.moveaxis(np.indices(extents), 0, -1).transpose(*("xyz".index(each) for each in order), 3)
        group, local = np.divmod(ids, size)
        expected = group @ (1, 16, 256) + 4096 * (local @ (1, size[0], size[0] * size[1]) + local @ (3, 5, 7))
        c = np.zeros(expected.shape, np.uint32)
        np.testing.assert_array_equal(run(random(1), random(2), c, (*c.shape[1:], 0), extents.tolist()), expected)


def test_a_workgroup_that_is_small_on_both_axes_is_swizzled_along_one(exported):
    body = "c[(id.z * p.rows + id.x) * p.columns + id.y] += a[(id.z * p.columns + id.y) * p.rows + id.x];"
    a, c = random(16, 36, 9), random(16, 9, 36)
    found = exported(body, (1, 4, 8), "each subgroup covers")(a, a, c, (9, 36, 0), (9, 36, 16))
    np.testing.assert_array_equal(found, c + a.transpose(0, 2, 1))


def test_a_histogram_is_right_on_any_grid(exported):
    run = exported("if id.x < p.n { atomicAdd(&c[a[id.x]], 2); }", (256, 1, 1), "16 rounds", "atomic<u32>")
    for count, bins in (1000, 99), ((1 << 20) + 777, 99), ((1 << 20) + 1, 2000):
        a, c = random(count, below=bins), random(bins)
        np.testing.assert_array_equal(run(a, a, c, (0, 0, count), (count, 1, 1)), c + 2 * np.bincount(a, None, bins))
