"""`@loomc.jit`. Where it can be, the same function run by Python is the oracle."""

import linecache
import math
from typing import NamedTuple

import numpy as np
import pytest

import loomc
from loomc import Array, Const, f32, f64, i32, u32

RNG = np.random.default_rng(11)
SCALE = 2.0


@loomc.jit
def saxpy(x: loomc.Array[loomc.f32], y: loomc.Array[loomc.f32], a: loomc.f32):
    """y = a * x + y"""
    i = loomc.global_id().x
    if i < len(y):
        y[i] = a * x[i] + y[i]


def test_saxpy_on_device_arrays(device):
    xs, ys = RNG.standard_normal((2, 1000), np.float32)
    x, y = device.array(xs), device.array(ys)
    saxpy(x, y, 2.0, threads=len(ys))
    saxpy(y=y, a=1, x=x, threads=len(ys))
    np.testing.assert_allclose(y.numpy(), 3 * xs + ys, atol=1e-5)


def floors(a, b):
    return a // b, a % b, -a // 3, (a - 7) % 5


def collatz(a, b):
    n, steps = abs(a) + 1, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
        if steps > 20 and b > 0:
            break
    return steps, n, min(a, b, 3), max(a, -2)


def loops(a, b):
    total = 0
    for i in range(a, b):
        for j in range(3, -2, -2):
            if (i + j) & 1 or not i:
                continue
            total += i * j
    x, y = 0, 1
    for _ in range(abs(b)):
        x, y = y, x + y
    if -3 <= a < b != 4:
        kind = 1
    elif a == b:
        kind = 2
    else:
        kind = 3
    return total, x, kind, a**3 - 2 ** abs(b) + (a > b) + (~a >> 1 ^ b << 2)


def bump(values, at):
    values[at] += 10


def lists(a, b):
    first = [1, 2, 3]
    second = first
    second[a % 3] = b
    zeros = [0] * 2
    bump(zeros, b % 2)
    bump(first, 0)
    first[1], first[2] = first[2], first[1]
    return first[0], first[1], second[-1], zeros[0]


def floats(a, b):
    total = 0
    for k in (1, 2, 4):
        total += a / k
    return total, a / b, (a + 0.5) // b + (a * 0.25) % 1.5, math.sqrt(abs(a)) + float(b) ** 2 + (a * 0.1) ** 3


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(floors, np.int32), (collatz, np.int32), (loops, np.int32), (lists, np.int32), (floats, np.float64)],
)
@pytest.mark.parametrize("opt", [0, 2])
def test_a_function_means_what_it_does_in_python(device, function, dtype, opt):
    @loomc.jit(opt=opt)
    def apply(pairs: Array[i32, 2], out: Array[None, 2], fractional: Const):
        i = loomc.global_id().x
        if i >= out.shape[0]:
            return
        if fractional:
            out[i, 0], out[i, 1], out[i, 2], out[i, -1] = function(f64(pairs[i, 0]), f64(pairs[i, 1]))
        else:
            out[i, 0], out[i, 1], out[i, 2], out[i, -1] = function(pairs[i, 0], pairs[i, 1])

    pairs = np.array([(a, b) for a in range(-9, 10) for b in range(-6, 7) if b], np.int32)
    out = np.zeros((len(pairs), 4), dtype)
    apply(pairs, out, dtype == np.float64, threads=len(pairs), device=device)
    np.testing.assert_allclose(out, [function(*pair) for pair in pairs.tolist()], rtol=1e-13, atol=1e-13)


def test_numbers_reach_f64_without_passing_through_f32(device):
    terms = (0.1, 0.2, 0.7)

    @loomc.jit(workgroup=1)
    def kernel(out: Array[f64], n: int):
        total = 0
        for k in range(n):
            total += terms[k] * out[0]
        out[1] = total
        out[2] = 1 / n
        out[3] = n * 0.1
        out[4] = math.pi * float(n + 2**24)
        out[5] = min(math.inf, out[0])
        out[6] = math.sqrt(n) * max(n, 0.5)
        halves = [0.1, 0.3]
        halves[n - 2] += out[0]
        out[7] = halves[0] + halves[1]

    out = np.ones(8)
    kernel(out, 3, groups=1, device=device)
    expected = [1, sum(terms), 1 / 3, 3 * 0.1, math.pi * (3 + 2**24), 1, 3 * math.sqrt(3), 1.4]
    np.testing.assert_allclose(out, expected, rtol=1e-15)


class Step(NamedTuple):
    dt: float
    count: int


class Body(NamedTuple):
    position: loomc.vec2d


def test_float_is_as_wide_as_the_kernels_data(native):
    @loomc.jit(workgroup=1)
    def scale(x: Array, a: float, step: Step):
        shift: float = 0.7
        x[0] = x[0] * a / step.dt - shift

    @loomc.jit(workgroup=1)
    def move(bodies: Array[Body], speeds: Array[float], dt: float):
        bodies[0].position.x = f64(dt) * speeds[0]

    for dtype in (np.float32, np.float64):
        x = np.ones(1, dtype)
        scale(x, 0.1, Step(0.3, 1), threads=1, device=native)
        assert float(x[0]) == pytest.approx(0.1 / 0.3 - 0.7, rel=4 * float(np.finfo(dtype).eps), abs=0)
    bodies = np.zeros(1, [("position", "f8", 2)])
    move(bodies, np.array([0.3]), 0.1, threads=1, device=native)
    assert bodies["position"][0, 0] == 0.1 * 0.3
    assert "f64" not in str(scale.compile(x=np.float32).reflection)


def test_signed_and_unsigned_mix(device):
    @loomc.jit(workgroup=4)
    def kernel(seeds: Array[u32], out: Array[u32, 2], n: u32):
        i = loomc.global_id().x
        h = seeds[i] * 747796405 + i * 2891336453
        out[i, 0] = h ^ h >> 16
        out[i, 1] = i - 1 < n
        out[i, 2] = (i - 1) % n
        out[i, 3] = seeds[i] % (i + 2)
        out[i, 4] = seeds[i] > i - 2

    seeds, out = [0, 1, 2**31 + 5, 2**32 - 1], np.zeros((4, 5), np.uint32)
    kernel(np.uint32(seeds), out, 3, groups=1, device=device)
    hashes = [(seed * 747796405 + i * 2891336453) % 2**32 for i, seed in enumerate(seeds)]
    expected = [
        [h ^ h >> 16, 1, (i - 1) % 3, s % (i + 2), s > i - 2]
        for i, (h, s) in enumerate(zip(hashes, seeds, strict=True))
    ]
    assert out.tolist() == expected


def neighbours(grid, row, column):
    rows, columns = grid.shape
    total = 0.0
    for i in range(max(0, row - 1), min(rows, row + 2)):
        for j in range(max(0, column - 1), min(columns, column + 2)):
            total += grid[i, j]
    return total


def test_arrays_of_several_dimensions(device):
    @loomc.jit(workgroup=(8, 4))
    def blur(weight: float, grid: Array[f32, 2], out: Array[f32, 3]):
        column, row, _ = loomc.global_id()
        if row < len(grid) and column < grid.shape[1]:
            out[1, row, column] = weight * neighbours(grid, row, column)

    grid, out = RNG.random((7, 13), np.float32), np.zeros((2, 7, 13), np.float32)
    blur(0.5, grid, out, threads=(13, 7), device=device)
    expected = [[0.5 * neighbours(grid, row, column) for column in range(13)] for row in range(7)]
    np.testing.assert_allclose(out, [np.zeros((7, 13)), expected], rtol=1e-5)
    with pytest.raises(ValueError, match=r"'grid' of blur needs 2 dimensions, and its shape is \(91,\)"):
        blur(0.5, grid.ravel(), out, threads=1, device=device)


def test_an_index_past_one_axis_does_not_reach_the_next_row(native):
    @loomc.jit(workgroup=4, bounds="zero")
    def kernel(grid: Array[i32, 2]):
        i = loomc.global_id().x
        grid[0, i] = grid[1, i - 1] + 10

    grid = np.int32([[1, 2], [3, 4]])
    kernel(grid, groups=1, device=native)
    assert grid.tolist() == [[10, 13], [3, 4]]


@pytest.mark.parametrize("tile", [4, 8])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_workgroup_memory_with_constants_that_specialise(device, tile, dtype):
    @loomc.jit(workgroup=("tile", "tile"))
    def matmul(a: Array[None, 2], b: Array[None, 2], c: Array[None, 2], element: Const, tile: Const = 16):
        assert tile * tile <= 256, "the tile is too large"
        left = loomc.shared(element, (tile, tile + 1))
        right = loomc.shared(element, (tile, tile))
        column, row = loomc.global_id().xy
        x, y = loomc.local_id().xy
        total = 0.0
        for start in range(0, a.shape[1], tile):
            left[y, x] = a[row, start + x]
            right[y][x] = b[start + y, column]
            loomc.barrier()
            for k in range(tile):
                total += left[y, k] * right[k, x]
            loomc.barrier()
        c[row, column] = total

    a, b = RNG.standard_normal((8, 24)).astype(dtype), RNG.standard_normal((24, 16)).astype(dtype)
    c = np.empty((8, 16), dtype)
    matmul(a, b, c, dtype, tile=tile, threads=(16, 8), device=device)
    np.testing.assert_allclose(c, a.astype(float) @ b, atol=100 * np.finfo(dtype).eps)
    with pytest.raises(loomc.CompileError, match="the tile is too large"):
        matmul(a, b, c, dtype, 32, threads=1, device=device)


class Particle(NamedTuple):
    position: loomc.vec3f
    mass: f32


def pushed(particle, by=0.5):
    return Particle(mass=particle.mass * 2, position=particle.position + by)


def test_vectors_structs_local_arrays_atomics_and_subgroups(device):
    @loomc.jit(workgroup=32)
    def kernel(particles: Array[Particle], out: Array[loomc.vec4f], count: Array[i32]):
        i = loomc.global_id().x
        particles[i] = pushed(particles[i])
        v = loomc.normalize(particles[i].position)
        v.y = -v.y
        out[i] = loomc.vec4(v, v @ loomc.vec3(1, 2, 3))
        bins = loomc.local(i32, 4)
        bins[i % 4] += i
        total = loomc.subgroup_add(bins[1] + loomc.bitcast(u32(2), i32))
        if loomc.subgroup_elect():
            loomc.atomic_add(count[0], total)

    particles = np.zeros(32, kernel.compile()["kernel"].dtype("particles"))
    particles["position"], particles["mass"] = RNG.random((32, 3)), 3
    moved, out, count = particles["position"] + 0.5, np.empty((32, 4), np.float32), np.zeros(1, np.int32)
    kernel(particles, out, count, groups=1, device=device)
    unit = moved / np.linalg.norm(moved, axis=1, keepdims=True) * [1, -1, 1]
    np.testing.assert_allclose(out, np.c_[unit, unit @ [1, 2, 3]], atol=1e-5)
    assert (particles["mass"] == 6).all()
    assert count[0] == sum(range(1, 32, 4)) + 64


def test_a_changed_outer_name_compiles_again(reference, monkeypatch):
    table = [1, 2]

    @loomc.jit(workgroup=1)
    def kernel(out: Array[f32]):
        out[0] = SCALE * table[1]

    out, seen = np.zeros(1, np.float32), []
    for change in (lambda: None, lambda: monkeypatch.setitem(globals(), "SCALE", 5), lambda: table.insert(0, 0)):
        change()
        kernel(out, groups=1, device=reference)
        seen.append(out[0])
    assert seen == [4, 10, 5]


def test_variants_are_kept_and_can_be_compiled_ahead(device):
    @loomc.jit(workgroup=1)
    def kernel(out: Array, value: Const):
        out[0] = value

    ahead = kernel.precompile(out=loomc.f32, value=-0.0, device=device).result()
    assert kernel.compile(out=np.float32, value=-0.0) is ahead
    assert kernel.compile(out=np.float32, value=0.0) is not ahead
    out = np.ones(1, np.float32)
    kernel(out, -0.0, groups=1, device=device)
    assert out.view(np.uint32)[0] == 0x80000000


def cell(text, monkeypatch):
    """Run code as a notebook does: its source is in `linecache` only."""
    name, lines = "<ipython-input-7-0c1f>", text.splitlines(keepends=True)
    monkeypatch.setitem(linecache.cache, name, (len(text), None, ["%matplotlib inline\n", *lines], name))
    names = {"__name__": "__main__", "loomc": loomc, "np": np, "LARGE": np.ones(65_001)}
    exec(compile("\n" + text, name, "exec"), names)
    return names


def test_it_works_in_a_notebook(reference, monkeypatch):
    text = "@loomc.jit\ndef k(y: 'loomc.Array[loomc.i32]'):\n    if loomc.global_id().x == 0:\n        y[0] = 7\n"
    out = np.zeros(1, np.int32)
    cell(text, monkeypatch)["k"](out, threads=1, device=reference)
    assert out[0] == 7


@pytest.mark.parametrize(
    ("line", "marked", "message"),
    [
        ("é = x[0] + y[0]", "x[0] + y[0]", "cannot add f32 and f64"),
        ("x[0] = totl", "totl", "name 'totl' is not defined"),
        ("x[0] = loomc.sqr(2.0)", "loomc.sqr", "did you mean 'sqrt'?"),
        ("x[0] = z; z = 1", "z", "'z' is used before it is assigned"),
        ("x[0] = x[1:][0]", "1:", "a slice cannot be used"),
        ("d = {x[k] for k in (0, 1)}", "{x[k] for k in (0, 1)}", "a set cannot be used"),
        ("x[0] = (t := x[1]) * t", "t := x[1]", "':=' cannot be used"),
        ("a, *b = x[0], x[1]", "*b", "write out its elements"),
        ("a = np.mean(x)", "np.mean", "write a loop"),
        ("x[0] = x[0.5]", "x[0.5]", "convert it with int(...)"),
        ("x[loomc.global_id()] = 1", "x[loomc.global_id()]", "one of its lanes, such as .x"),
        ("y[0] = y[0, 1]", "y[0, 1]", "annotate it as loomc.Array[loomc.f64, 2]"),
        ("force = np.zeros(3)", "np.zeros", "loomc.local(loomc.f32, 3)"),
        ("x[0] = np.random.rand()", "np.random.rand", "loomc.random_uniform"),
        ("x[0] = LARGE[len(x)]", "LARGE", "pass it as an argument"),
        ("x[0] = x.sum()", "x.sum", "has no method 'sum'"),
        ("x[0] = x[0] or 1.0", "x[0]", "'and' and 'or' take bools"),
        ("x[0] = LARGE[0]", "LARGE", "at most 65,000 numbers"),
        ("input(x[0])", "input", "'input' cannot be called in a kernel"),
        ("a, b = loomc.global_id()", "a", "cannot unpack vec3<i32> into 2 names"),
        ("raise ValueError", "raise ValueError", "'raise' cannot be used"),
        ("return x[0]", "x[0]", "a kernel cannot return a value"),
    ],
)
def test_errors_point_into_the_source(monkeypatch, line, marked, message):
    text = f"@loomc.jit\ndef k(x: loomc.Array[loomc.f32], y: loomc.Array[np.float64]):\n    {line}\n"
    with pytest.raises(loomc.CompileError) as caught:
        cell(text, monkeypatch)["k"].compile()
    first, shown, carets, *_ = str(caught.value).splitlines()
    assert first.startswith("<ipython-input-7-0c1f>:4:")
    assert message in str(caught.value)
    assert shown[carets.index("^") : len(carets)] == marked


def test_a_parameter_needs_an_annotation():
    with pytest.raises(loomc.CompileError, match=r"test_kernels.py:\d+:\d+: error: the parameter 'a' needs an"):
        loomc.jit(floors).compile()


def test_builtins_cannot_run_on_the_host():
    with pytest.raises(TypeError, match=r"loomc\.barrier can only be called in a kernel"):
        loomc.barrier()


def test_the_ir_builder(device):
    ir = loomc.IrBuilder("power")
    entry, head, body, done = map(ir.block, ("entry", "head", "body", "done"))
    ir.term_branch(entry, head)
    left, product = ir.phi(head, u32), ir.phi(head, f32)
    ir.phi_add(left, ir.ftou(entry, ir.push_const(entry, 0)), entry)
    ir.phi_add(product, 1.0, entry)
    ir.loop_merge(head, done, body)
    ir.term_cond_branch(head, ir.uequ(head, left, 0), done, body)
    ir.phi_add(left, ir.isub(body, left, np.uint32(1)), body)
    ir.phi_add(product, ir.fmul(body, product, ir.load_input(body)), body)
    ir.term_branch(body, head)
    ir.store_output(done, product)
    ir.term_return(done)
    with pytest.raises(loomc.CompileError, match=r"test_kernels.py:\d+:9: error: operand 1 of ir_fneg must be f32"):
        ir.fneg(done, left)
    x, out = np.arange(256, dtype=np.float32), np.empty(256, np.float32)
    ir.compile()["power"](x, out, 3, groups=1, device=device)
    assert out.tolist() == (x**3).tolist()


def centred_counter(o, a, u, b):
    for k in range(3):
        o[k] = k - 1
        o[3] += u[0] * k + (u[k] > k - 1)


def before(k):
    return k - 1


def counter_to_an_unsigned_bound(o, a, u, b):
    for k in range(u[1]):
        o[k] = before(k)


def maxima(o, a, u, b):
    best, most, total, mean = -1, -1, a[0], a[0]
    for j in range(3):
        if b[j] > best:
            best = b[j]
        if u[j] > most:
            most = u[j]
        total = total + b[j]
        mean = mean / 2
    o[0], o[1], o[2], o[3] = best, most, total, mean


ROUND_KEYS = (0x428A2F98, 0xB5C0FBCF)


def hashes(o, a, u, b):
    x, h = a[0], 0x811C9DC5
    for j in range(2):
        x = (x * 1664525 + 3013904223) & 0xFFFFFFFF
        h = ((h ^ u[j]) * 16777619) & 0xFFFFFFFF
    o[0], o[1], o[2], o[3] = x, x >> 16, h, ROUND_KEYS[a[0] & 1]


def mixed_signs(o, a, u, b):
    o[0], o[1], o[2], o[3] = min(a[0], u[2]), max(a[1], u[2]), a[1] % 3000000000, int(b[0]) + (u[0] > -1)


def powers(o, a, u, b):
    o[0], o[1], o[2] = f64(f32(a[1]) ** f32(u[1])), f64(f32(a[2]) ** f32(a[2])), f64(f32(2 ** -a[0]))


def shared_lists(o, a, u, b):
    first = second = [0, 0]
    first[0] = a[0]
    left, right = [0, 0], [1, 1]
    other = left
    other[1] = a[1]
    k = 2
    if k < 2:
        o[3] = right[k]
    o[0], o[1], o[2] = second[0], left[1], right[0]


def enumerated(o, a, u, b):
    for j, value in enumerate(a):
        if value < 0:
            continue
        o[j] = value + j
    for j, weight in enumerate((0.25, 0.1)):
        o[3] += (j - 1) * weight


def third(n):
    return n / 3


def tenths(many):
    if many:
        return 0.7
    return 0.1


def first_above(values, floor):
    at = 0
    while True:
        if values[at] > floor:
            return at
        at += 1


def results_follow_their_use(o, a, u, b):
    o[0], o[1], o[2] = third(a[0]), tenths(a[0] > 0), first_above(u, 7)
    o[3] = a[0] if a[1] > 0 else 0.1


def thirds(n):
    return n / 3, 0.1


def floats_that_meet_no_other(o, a, u, b):
    o[0], o[1] = thirds(a[0])
    steps = [a[0] / 9, a[1] * 0.3]
    o[2] = steps[a[2]] + 2.0 ** -a[0]
    o[3] = int((a[0] + 2**24) / 1) + (a[0] * 0.1 > 0.7)


@pytest.mark.parametrize(
    "function",
    [
        floats_that_meet_no_other,
        centred_counter,
        counter_to_an_unsigned_bound,
        maxima,
        hashes,
        mixed_signs,
        powers,
        shared_lists,
        enumerated,
        results_follow_their_use,
    ],
)
def test_mixed_types_mean_what_they_do_in_python(device, function, monkeypatch):
    if device.kind == "wgpu" and function in (floats_that_meet_no_other, powers):
        pytest.skip("a power in f64 needs exact arithmetic")

    @loomc.jit(workgroup=1)
    def apply(o: Array[f64], a: Array[i32], u: Array[u32], b: Array[loomc.i64]):
        function(o, a, u, b)

    inputs = np.array([7, -3, 0], np.int32), np.array([7, 3, 4 * 10**9], np.uint32), np.array([2**40, 5, -7], np.int64)
    found, expected = np.zeros(4), [0] * 4
    apply(found, *inputs, groups=1, device=device)
    monkeypatch.setitem(globals(), "f32", float)
    monkeypatch.setitem(globals(), "f64", float)
    function(expected, *(each.tolist() for each in inputs))
    np.testing.assert_allclose(found, expected, rtol=1e-6 if function is powers else 1e-15)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_are_classified(device, dtype):
    @loomc.jit(workgroup=1)
    def classify(x: Array, out: Array[i32, 2]):
        i = loomc.global_id().x
        out[0, i], out[1, i], out[2, i] = math.isnan(x[i]), np.isinf(x[i]), math.isfinite(x[i])

    x = np.array([0, -1.5, np.finfo(dtype).max, np.inf, -np.inf, np.nan, -np.nan], dtype)
    out = np.zeros((3, len(x)), np.int32)
    classify(x, out, threads=len(x), device=device)
    np.testing.assert_array_equal(out, [np.isnan(x), np.isinf(x), np.isfinite(x)])
