"""The adjoints of kernels, against NumPy's differences and against derivatives by hand."""

import cmath
import math
import shutil
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

import loomc
from loomc import Array, CompileError, Const, f16, f32, f64, i32, u32, vec3f
from loomc.backends.ptx import ptxas
from loomc.dialects import loom
from loomc.jit import adjoints, backward
from loomc.jit.adjoints import adjoints_of
from loomc.support.differentiation import Differentiation
from tests.conftest import CUDA
from tests.gradients.support import assert_matches, by_tape, uniform
from tools.fuzz.gradients import disagreement


def adjoint_ops(kernel, device):
    """The name of each op, or the operation of each atomic, in the one adjoint that a kernel has had."""
    known = adjoints_of(kernel, device._backend)._compiled.items()
    (compiled,) = {id(x): x for key, x in known if key[0].result == "adjoint"}.values()
    variant = compiled.variant
    ops = variant.builds.ir(variant.name, variant.options(device._backend), False).body.walk()
    spaces = [f"{loom.space_of(op.args[0])} {op.operation}" for op in ops if isinstance(op, loom.AtomicOp)]
    return [getattr(op, "operation", op.name) for op in ops] + spaces, [each.name for each in compiled.bindings]


@pytest.mark.parametrize("seed", [134, 151, 156])
def test_random_kernels_match_finite_differences(seed, reference):
    assert disagreement(seed, reference) == ""


def functions(a, b):
    # fmt: off
    return (
        math.exp2(a), math.expm1(a), math.log2(b), math.log10(b), math.log1p(a), math.asin(a), math.acos(a),
        math.sinh(a), math.cosh(a), math.acosh(1 + b), math.atanh(a), math.erf(a), math.erfc(a), b**a, a % b,
        math.cbrt(a), math.hypot(a, b), math.copysign(b, a), math.fmod(7 * a, b), math.lgamma(b), a**7,
    )
    # fmt: on


def special_cases(a, b):
    """Each takes a path of its own for whole numbers."""
    return (a + 2) ** b, a**7, np.logaddexp(a, b - 2), np.sinc(b), math.log(b, a + 10), math.remainder(a, b)


@pytest.mark.heavy
@pytest.mark.parametrize(("function", "point"), [(functions, (-0.4, 1.3)), (special_cases, (0.0, 2.0))])
def test_functions_have_their_derivatives(function, point, reference):
    @loomc.jit
    def each(x: Array[f64, 2], y: Array[f64]):
        i = loomc.global_id().x
        y[i] = function(x[i, 0], x[i, 1])[i]

    def on_host(x):
        return np.array([function(*row)[at] for at, row in enumerate(x)])

    count = len(function(*point))
    assert_matches(partial(each, threads=count), on_host, [np.tile(point, (count, 1))], reference, 1e-7)


def test_complex_functions_have_their_derivatives_at_their_special_cases(reference):
    @loomc.jit
    def each(z: Array[np.complex128], y: Array[np.complex128]):
        y[0], y[1], y[2], y[3] = abs(z[0]), cmath.exp(z[1]), cmath.sqrt(z[2]), z[3] ** z[4]

    z = np.array([1 + 1j, 2, complex(4, -0.0), 2 + 1j, 0])
    (found,) = by_tape(partial(each, threads=1), [z, np.zeros(4, complex)], np.full(4, 1 + 2j), reference)
    expected = [z[0] / abs(z[0]), *(1 + 2j) * np.conj([np.exp(2), 0.25, 0, np.log(2 + 1j)])]
    np.testing.assert_allclose(found, expected)


def test_a_row_of_workgroups_may_be_longer_than_the_device_allows(reference, monkeypatch):
    @loomc.jit(workgroup=2)
    def powers(x: Array[f32], y: Array[f32]):
        i, product = loomc.global_id().x, 1.0
        for _ in range(i):
            product *= x[i]
        y[i] = loomc.workgroup_add(product)

    monkeypatch.setattr(reference._backend, "limits", reference._backend.limits._replace(max_groups=(2, 9, 9)))
    (found,) = by_tape(
        partial(powers, groups=5), [np.full(10, 2, np.float32), np.zeros(10, np.float32)], np.ones(10), reference
    )
    assert found.tolist() == [i * 2**i for i in range(10)]


def test_a_loop_saves_its_values_in_a_kernel_that_has_a_rule(reference):
    def rule(x, d):
        return 2 * d

    @loomc.jit(gradient=rule)
    def doubled(x):
        return 2 * x

    @loomc.jit
    def power(x: Array[f32], y: Array[f32], n: loomc.i32):
        product = 1.0
        for _ in range(n):
            product *= x[0]
        y[0] = doubled(product) * math.copysign(1.0, x[0])

    (found,) = by_tape(partial(power, n=3, threads=1), [np.float32([-2]), np.float32([0])], None, reference)
    assert found.tolist() == [-2 * 3 * 2**2]


def test_functions_that_put_a_sign_on_zero_keep_their_slope(reference):
    @loomc.jit
    def each(x: Array[f32], y: Array[f32]):
        y[0] = x[0] % 2 + math.modf(x[1])[0]

    (found,) = by_tape(partial(each, threads=1), [np.float32([-4, -1]), np.float32([0])], None, reference)
    assert found.tolist() == [1, 1]


def test_flow_has_the_slope_of_an_odd_power_at_zero(reference):
    kernel = loomc.compile("kernel fn f(x: [f32], mut y: [f32])\ny[0] = pow(x[0], 7) + pow(x[1], 7)\nend", "flow")["f"]
    (found,) = by_tape(partial(kernel, threads=1), [np.float32([0, -1]), np.float32([0])], None, reference)
    np.testing.assert_allclose(found, [0, 7], rtol=1e-5)


class Particle(NamedTuple):
    at: vec3f
    weight: f32


def pushed(particle, by):
    if by < -0.5:
        return particle
    return Particle(particle.at * by + loomc.cross(particle.at, vec3f(1.0, by, 0.0)), particle.weight * by)


def test_control_flow_lists_and_structs(device):
    @loomc.jit(workgroup=4)
    def walk(x: Array[f32], y: Array[f32], n: i32):
        i = loomc.global_id().x
        if i == 2:
            return
        particle, seen = Particle(vec3f(x[i], 0.5, x[0]), 1.0), [0.0] * 3
        for k in range(i, n):
            if x[k] > 0.8:
                break
            if k % 3 == 1:
                continue
            particle = pushed(particle, x[k])
            seen[k % 3] += particle.at.x * seen[(k + 1) % 3] + particle.weight
        y[i] = seen[0] * seen[2] + loomc.length(particle.at)

    def on_host(x):
        y = np.zeros(6)
        for i in {*range(6)} - {2}:
            at, weight, seen = np.array([x[i], 0.5, x[0]]), 1, np.zeros(3)
            for k in range(i, len(x)):
                if x[k] > 0.8:
                    break
                if k % 3 != 1:
                    if x[k] >= -0.5:
                        at, weight = at * x[k] + np.cross(at, [1, x[k], 0]), weight * x[k]
                    seen[k % 3] += at[0] * seen[(k + 1) % 3] + weight
            y[i] = seen[0] * seen[2] + np.linalg.norm(at)
        return y

    x = np.float32([0.3, -0.2, -0.7, 0.6, 0.9, 0.4, -0.3, 0.2, 0.7])
    assert_matches(partial(walk, n=len(x), threads=6), on_host, [x], device)


def test_workgroup_memory_and_atomic_adds(device):
    @loomc.jit(workgroup=8)
    def products(x: Array[f32], totals: Array[f32]):
        shared = loomc.shared(f32, 8)
        t = loomc.local_index()
        shared[t] = x[loomc.global_id().x]
        width = len(x) // 6
        while width > 0:
            loomc.barrier()
            if t < width:
                shared[t] *= shared[t + width]
            width //= 2
        if t == 0:
            loomc.atomic_add(totals[loomc.workgroup_id().x % 2], shared[0])

    def on_host(x):
        return np.bincount([0, 1, 0], x.reshape(3, 8).prod(1))

    assert_matches(partial(products, groups=3), on_host, [uniform(24, low=0.5, high=1.5)], device)


def test_a_value_that_all_invocations_store_counts_once(device):
    @loomc.jit
    def same(x: Array[f32], y: Array[f32]):
        y[0] = x[0] * x[1]

    (found,) = by_tape(partial(same, threads=300), [np.float32([2, 3]), np.float32([0])], None, device)
    assert found.tolist() == [3, 2]


@pytest.mark.parametrize("kind", ["vulkan", "reference", *CUDA])
def test_a_subgroup_sums_what_it_adds_to_one_element(kind, request, monkeypatch):
    @loomc.jit(workgroup=64)
    def prefixes(w: Array[f32], y: Array[f32]):
        i = loomc.global_id().x
        for k in range(i % 5 if i < 40 else 3):
            y[i] += w[k] * i

    device, counts = request.getfixturevalue(kind), np.where(np.arange(70) < 40, np.arange(70) % 5, 3)
    monkeypatch.setattr(adjoints, "summing_size", lambda device: device.limits.subgroup_size)
    (found,) = by_tape(partial(prefixes, threads=70), [uniform(5), np.zeros(70, np.float32)], np.ones(70), device)
    assert found.tolist() == [np.flatnonzero(counts > k).sum() for k in range(5)]
    assert "elect" in adjoint_ops(prefixes.compile()["prefixes"], device)[0]


class Body(NamedTuple):
    at: vec3f
    mass: f32


@pytest.mark.parametrize("kind", ["vulkan", "reference", *CUDA])
def test_a_subgroup_sums_several_iterations_at_a_time(kind, request, monkeypatch):
    """The last subgroup is not whole, iterations are left over, and some invocations skip some."""

    @loomc.jit(workgroup=64)
    def pairs(bodies: Array[Body], w: Array[f32], y: Array[f32]):
        i, total = loomc.global_id().x, 0.0
        for j in range(len(bodies)):
            if j != i:
                total += bodies[j].mass * (bodies[j].at.x * i + bodies[j].at.z) + w[j // 2] * i
        y[i] = total

    device, rows = request.getfixturevalue(kind), np.arange(19 * 4, dtype="f4").reshape(19, 4) % 7
    monkeypatch.setattr(adjoints, "summing_size", lambda device: device.limits.subgroup_size)
    kernel = pairs.compile()["pairs"]
    arrays = [rows.view(kernel.dtype("bodies")).ravel(), uniform(10), np.zeros(70, np.float32)]
    by_body, by_w = by_tape(partial(pairs, threads=70), arrays, np.ones(70), device)
    others, (x, _, z, mass) = 69 * 35 - np.arange(19), rows.T
    assert np.array_equal(by_body.view("f4").reshape(19, 4).T, [mass * others, 0 * x, mass * 69, x * others + z * 69])
    assert np.array_equal(by_w, np.bincount(np.arange(19) // 2, others))
    assert "shuffle_xor" in adjoint_ops(kernel, device)[0]


@loomc.jit(workgroup=4)
def stores(x: Array[f32], y: Array[f32], form: Const):
    i = loomc.global_id().x
    if form == "once":
        y[i] = 3 * x[i]
    elif form == "twice":
        y[i] = x[i]
        if i >= 0 * len(x):
            y[i + 0 * len(x)] = 3 * x[i]
    elif form == "loop":
        for k in range(len(x) - 4):
            y[i] = k * x[i]
    else:
        y[i // 2] = 6 * x[i // 2]


@pytest.mark.parametrize("form", ["once", "twice", "loop", "shared"])
def test_large_gradients_are_neither_read_nor_written_needlessly(form, reference, monkeypatch):
    monkeypatch.setattr(backward, "LARGE_BYTES", 0)
    copies, snapshot = [], backward.snapshot
    monkeypatch.setattr(backward, "snapshot", lambda *args: copies.append(args) or snapshot(*args))
    seed = reference.array(np.arange(8, dtype="f4"))
    (found,) = by_tape(partial(stores, form=form, threads=8), [uniform(8), np.zeros(8, "f4")], seed, reference)
    assert found.tolist() == ([0, 6, 12, 18, 0, 0, 0, 0] if form == "shared" else [*range(0, 24, 3)])
    assert (seed.tolist(), len(copies)) == ([*range(8)], form != "once")


def test_a_stack_is_measured_again_only_if_its_depth_may_differ(reference, monkeypatch):
    @loomc.jit(workgroup=4)
    def powers(x: Array[f32], counts: Array[i32], y: Array[f32], scale: f32, n: i32, is_read: Const):
        i, product = loomc.global_id().x, scale
        for _ in range(counts[i] if is_read else n):
            product *= x[i]
        y[i] = product

    waits, read = [], reference._backend.read
    monkeypatch.setattr(reference._backend, "read", lambda *args: waits.append(args) or read(*args))
    for is_read, n, scale, measures in (0, 2, 1, 1), (0, 2, 3, 0), (0, 9, 3, 1), (1, 2, 1, 1), (1, 9, 1, 1):
        x, y = reference.array([1, 2], f32), reference.empty(2)
        with loomc.Tape() as tape:
            powers(x, reference.array([n, n], i32), y, scale, 0 if is_read else n, is_read, threads=2)
        waits.clear()
        tape.backward(y, 1)
        assert len(waits) == measures and tape.grad(x).tolist() == [scale * n, scale * n * 2 ** (n - 1)]


def test_a_value_that_has_no_effect_adds_nothing(reference):
    @loomc.jit
    def masked(x: Array[f32], w: Array[f32], y: Array[f32]):
        i = loomc.global_id().x
        product = x[i] * w[i]
        y[i] = np.where(x[i] > 0, np.sqrt(x[i]), 0.0) + (0.0 if math.isnan(w[i]) else product)

    arrays = np.float32([4, 0, -1]), np.float32([np.nan, 2, np.nan]), np.zeros(3, np.float32)
    assert by_tape(partial(masked, threads=3), arrays, np.ones(3), reference)[0].tolist() == [0.25, 2, 0]


def test_a_stack_too_large_for_one_dispatch_is_used_in_turns(vulkan, monkeypatch):
    @loomc.jit(workgroup=(4, 2))
    def powers(x: Array[f32, 2], y: Array[f32, 2]):
        j, i = loomc.global_id().x, loomc.global_id().y
        product = 1.0
        for _ in range(i + j):
            product *= x[i, j]
        y[i, j] = product

    monkeypatch.setattr(adjoints, "STACK_BYTES", 1000)
    x, times = uniform(5, 9, low=0.5, high=1.2), np.add.outer(np.arange(5), np.arange(9))
    (found,) = by_tape(partial(powers, threads=(9, 5)), [x, np.zeros_like(x)], np.ones_like(x), vulkan)
    np.testing.assert_allclose(found, times * x ** (times - 1), rtol=1e-5)


@loomc.jit(workgroup=(4, 2))
def indexed(x: Array[f32], a: Array[f32, 2], y: Array[f32, 2], form: Const):
    j, i = loomc.global_id().x, loomc.global_id().y
    if form == "element":
        y[i, j] = a[i, j] * a[i, j]
    elif form == "triples":
        y[i, j] = x[3 * j] * x[3 * j + 2]
    elif form == "neighbours":
        y[i, j] = x[3 * j] * x[3 * j + 3]
    else:
        y[i, j] = a[i, j] * a[j, i]


@pytest.mark.parametrize(
    ("form", "rows", "is_owned"),
    [("element", 4, True), ("triples", 4, False), ("neighbours", 4, False), ("transposed", 4, False)],
)
def test_only_elements_that_invocations_share_get_atomics(form, rows, is_owned, reference):
    arrays = uniform(16), uniform(4, 4), np.zeros((4, 4), np.float32)
    by_tape(partial(indexed, form=form, threads=(4, rows)), arrays, np.ones((4, 4)), reference)
    ops, _ = adjoint_ops(indexed.compile(form=form)["indexed"], reference)
    assert ("add" not in ops, "exchange" in ops) == (is_owned, False)


def test_rows_and_records_need_no_atomics_and_sums_no_stack(reference):
    @loomc.jit
    def rows(x: Array[f32], a: Array[f32, 2], y: Array[f32]):
        i, total = loomc.global_id().x, 0.0
        for k in range(a.shape[1]):
            for power in range(1, len(y)):
                total += math.sin(a[i, k] * power) * x[3 * i + 2]
        y[i] = total * x[3 * i]

    def on_host(x, a):
        return (np.sin(a) + np.sin(2 * a)).sum(1) * x[2::3] * x[::3]

    assert_matches(partial(rows, threads=3), on_host, [uniform(9), uniform(3, 4)], reference)
    ops, buffers = adjoint_ops(rows.compile()["rows"], reference)
    assert "loom.store" in ops and not {"add", "exchange"} & {*ops}
    assert "loomc.stack" not in buffers


@loomc.jit(workgroup=16)
def attend(q: Array[None, 2], k: Array[None, 2], y: Array[f32, 2]):
    row, total = loomc.workgroup_id().x * 4, loomc.tile_zeros((4, 8), f32)
    for at in range(0, q.shape[1], 4):
        total = loomc.tile_matmul(loomc.tile_load(q, (4, 4), (row, at)), loomc.tile_load(k, (4, 8), (at, 0)), total)
    powers = np.exp(total - loomc.tile_max(total, axis=1)[:, None])
    loomc.tile_store(y, powers / loomc.tile_sum(powers, axis=1)[:, None], (row, 0))


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float16, marks=pytest.mark.heavy)])
def test_tiles(dtype, native):
    q, k, seed = uniform(6, 7, dtype=dtype), uniform(7, 8, dtype=dtype), uniform(6, 8)
    found = by_tape(partial(attend, groups=2), [q, k, np.zeros((6, 8), np.float32)], seed, native)
    q, k = q.astype(np.float64), k.astype(np.float64)
    y = np.exp(q @ k) / np.exp(q @ k).sum(1, keepdims=True)
    scores = y * (seed - (seed * y).sum(1, keepdims=True))
    for ours, theirs in zip(found, (scores @ k.T, q.T @ scores), strict=True):
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_the_gradients_of_a_product_are_products_even_of_infinities(reference):
    @loomc.jit(workgroup=16)
    def product(a: Array[f32, 2], b: Array[f32, 2], y: Array[f32, 2]):
        loomc.tile_store(y, loomc.tile_load(a, (4, 4)) @ loomc.tile_load(b, (4, 4)))

    a, b, seed = uniform(4, 4), uniform(4, 4), uniform(4, 4)
    a[3, 1], seed[3] = np.inf, 0
    found = by_tape(partial(product, groups=1), [a, b, np.zeros((3, 4), np.float32)], seed[:3], reference)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(found, [seed @ b.T, a.T @ seed], atol=1e-5)


@loomc.jit(workgroup=32)
def chained(a: Array[f32, 2], b: Array[f32, 2], y: Array[f32, 2], N: Const):
    """A transposed factor, one that is a product, one that is used twice, and values that a loop saves."""
    left, total = loomc.tile_load(a, (8, N), (0, 0)), loomc.tile_zeros((8, N), f32)
    for at in range(0, b.shape[0], 8):
        right = loomc.tile_load(b, (8, N), (at, 0))
        total = loomc.tile_matmul(np.tanh(left @ right.T), right, np.sin(total))
    loomc.tile_store(y, total, (0, 0))


@pytest.mark.parametrize("width", [8, pytest.param(6, marks=pytest.mark.heavy)])
@pytest.mark.parametrize("kind", ["reference", pytest.param("vulkan", marks=pytest.mark.heavy), *CUDA])
def test_products_of_tiles(width, kind, request):
    """They need no atomics in workgroup memory, unless the workgroup does not divide them."""

    def on_host(a, b):
        total = np.zeros_like(a)
        for right in b[:8], b[8:]:
            total = np.tanh(a @ right.T) @ right + np.sin(total)
        return total

    device = request.getfixturevalue(kind)
    assert_matches(partial(chained, N=width, groups=1), on_host, [uniform(7, width), uniform(13, width)], device)
    assert ("workgroup add" in adjoint_ops(chained.compile(N=width)["chained"], device)[0]) == (width != 8)


@pytest.mark.heavy
def test_a_product_whose_gradient_has_no_room_in_workgroup_memory(reference, monkeypatch):
    @loomc.jit(workgroup=32)
    def thin(a: Array[f32, 2], b: Array[f32, 2], y: Array[f32, 2]):
        loomc.tile_store(y, loomc.tile_load(a, (32, 2), (0, 0)) @ loomc.tile_load(b, (2, 32), (0, 0)), (0, 0))

    monkeypatch.setattr(reference._backend, "limits", reference._backend.limits._replace(workgroup_bytes=3000))
    assert_matches(partial(thin, groups=1), np.matmul, [uniform(32, 2), uniform(2, 32)], reference)
    assert "workgroup add" in adjoint_ops(thin.compile()["thin"], reference)[0]


@pytest.mark.heavy
def test_ptxas_takes_an_adjoint(reference):
    """It has a stack, doubles, atomics in both memories, and sums over a subgroup and a workgroup."""

    @loomc.jit(workgroup=64)
    def mixed(x: Array[f64], y: Array[f64]):
        total = x[0]
        for k in range(len(x)):
            total *= x[k]
        y[loomc.global_id().x // 2] = loomc.workgroup_add(total)

    if not shutil.which("ptxas"):
        pytest.skip("ptxas comes with the CUDA toolkit, which is a large download")
    builds = mixed.compile()["mixed"]._variant.builds
    for result in "adjoint", "measure":
        wanted = Differentiation("mixed", result, (0, 1), axes=(0,), subgroup_size=32)
        code = builds.get(replace(builds.asked, backend="ptx", hosted=True, gradient=wanted)).kernels["mixed"].code
        ptxas.validate(code)
        assert b"red.relaxed" in code


def test_subgroup_operations(reference):
    source = """enable subgroups;
    @group(0) @binding(0) var<storage, read> x: array<f32>;
    @group(0) @binding(1) var<storage, read_write> y: array<f32>;
    @compute @workgroup_size(8) fn main(@builtin(local_invocation_index) t: u32) {
        let v = x[t];
        let moved = select(0, subgroupShuffleUp(v, 2), t >= 2) * select(1, subgroupShuffleDown(v, 1), t < 7);
        y[t] = subgroupAdd(v) * subgroupInclusiveAdd(v) + subgroupExclusiveAdd(v) * subgroupShuffleXor(v, 1) + moved
            + subgroupMax(v) * subgroupBroadcast(v, 3) * subgroupBroadcastFirst(v);
    }"""

    def on_host(x):
        moved = np.r_[0, 0, x[:-2]] * np.r_[x[1:], 1]
        return x.sum() * x.cumsum() + (x.cumsum() - x) * x[np.arange(8) ^ 1] + moved + x.max() * x[3] * x[0]

    assert_matches(partial(loomc.compile(source)["main"], groups=1), on_host, [uniform(8)], reference)


def clipped(a, scale, b, d):
    return min(d[0], 1.0) * scale, 0, d[1] * whole(a, scale, b)[0]


@loomc.jit(gradient=clipped)
def whole(a, scale, b):
    return np.floor(a * scale), b


def test_a_python_helper_has_its_own_rule(reference):
    @loomc.jit
    def uses(x: Array[f32], y: Array[f32]):
        for _ in range(len(x)):
            first, second = whole(x[0], 3, x[1])
            y[0] += 5 * first + second

    (found,) = by_tape(partial(uses, threads=1), [np.float32([1.5, 2]), np.float32([0])], None, reference)
    assert found.tolist() == [2 * 3, 2 * 4]


_RULES = {
    "wgsl": """
    @group(0) @binding(0) var<storage, read> x: array<f32>;
    @group(0) @binding(1) var<storage, read_write> y: array<f32>;
    // @gradient RULE
    fn rounded(a: f32, b: f32) -> f32 { return round(a * b); }
    fn smooth_(a: f32, b: f32, d: f32) -> vec2f { return d * vec2(b, a); }
    fn short(a: f32, b: f32, d: f32) -> f32 { return d; }
    @compute @workgroup_size(1) fn main() { y[0] = 2 * rounded(x[0], x[1]); }""",
    "flow": """
    // @gradient RULE
    fn rounded(a, b)
      return round(a * b)
    end
    fn smooth_(a, b, d)
      return [d * b, d * a]
    end
    fn short(a, b, d)
      return d
    end
    kernel fn main(x: [f32], mut y: [f32])
      y[0] = 2 * rounded(x[0], x[1])
    end""",
}


@pytest.mark.parametrize("lang", _RULES)
def test_a_comment_names_a_rule(lang, reference):
    def gradient(rule):
        kernel = loomc.compile(_RULES[lang].replace("RULE", rule), lang)["main"]
        return by_tape(partial(kernel, threads=1), [np.float32([1.25, 3]), np.float32([0])], None, reference)[0]

    assert gradient("smooth_").tolist() == [6, 2.5]
    with pytest.raises(CompileError, match="there is no function 'absent' to be this one's gradient"):
        gradient("absent")
    with pytest.raises(CompileError, match="a rule returns one gradient for each parameter"):
        gradient("short")


_REFUSED = {
    "y[i] = bitcast<f32>(bitcast<u32>(x[i]) + 1);": "a float that is made from the bits of another",
    "y[atomicAdd(&next, 1)] = x[i];": "what depends on the result of this atomic",
    "atomicAdd(&count, 1); y[i] = x[i] * f32(atomicLoad(&count));": "what depends on the result of this atomic",
    "y[i] = subgroupMul(x[i]);": "the subgroup operation mul",
    "y[i] = unpack2x16float(pack2x16float(vec2(x[i]))).x;": "a float that is made from the bits of another",
    "y[i] = scaled(x[i]);": "can use only their arguments",
}
_TEMPLATE = """enable subgroups; @group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<storage, read_write> next: atomic<u32>;
var<workgroup> count: atomic<u32>;
fn rule(a: f32, d: f32) -> f32 { return d; }
// @gradient rule
fn scaled(a: f32) -> f32 { return a * x[0]; }
@compute @workgroup_size(2) fn main(@builtin(local_invocation_index) i: u32) {
    _ = atomicLoad(&next); BODY
}"""


def launched(body, device):
    kernel, counter = loomc.compile(_TEMPLATE.replace("BODY", body))["main"], device.zeros(1, u32)
    arrays = np.float32([1, 2]), np.zeros(2, np.float32)
    return by_tape(lambda x, y: kernel(x, y, counter, groups=1), arrays, [1, 1], device)[0]


@pytest.mark.parametrize("body", _REFUSED)
def test_what_cannot_be_right_is_refused_at_its_line(body, reference):
    line = 7 if "scaled" in body else 9
    with pytest.raises(CompileError, match=rf"<wgsl>:{line}:\d+: error: .*{_REFUSED[body]}"):
        launched(body, reference)


def test_a_count_that_a_barrier_has_settled_can_be_repeated(reference):
    body = "atomicAdd(&count, 1); atomicAdd(&next, 1); workgroupBarrier(); y[i] = x[i] * f32(atomicLoad(&count));"
    assert launched(body, reference).tolist() == [2, 2]


def test_16_bit_floats_have_gradients_of_32(reference):
    @loomc.jit
    def halves(x: Array[f16], y: Array[f16]):
        y[loomc.global_id().x] = x[0] * x[1]

    arrays = np.float16([300, 400]), np.zeros(3000, np.float16)
    (found,) = by_tape(partial(halves, threads=3000), arrays, np.ones(3000), reference)
    assert (found.dtype, found.tolist()) == (np.float32, [1_200_000, 900_000])
