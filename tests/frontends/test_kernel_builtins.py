"""Builtins of both Python and .flow: random numbers, workgroup operations, atomics, complex numbers, inverses."""

import cmath
from typing import NamedTuple

import numpy as np
import pytest
from ml_dtypes import bfloat16

import loomc
from loomc import Array, Const, f32, f64, i32, u32
from loomc.backends.spirv_tools import validate
from tests.conftest import need

RNG = np.random.default_rng(8)
#: The known answers of Random123 for Threefry-4x32-20: the counter, the key and the result.
KNOWN = [
    [[0] * 4, [0] * 4, [0x9C6CA96A, 0xE17EAE66, 0xFC10ECD4, 0x5256A7D8]],
    [[0xFFFFFFFF] * 4, [0xFFFFFFFF] * 4, [0x2A881696, 0x57012287, 0xF6C7446E, 0xA16A6732]],
    [
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0, 0x082EFA98, 0xEC4E6C89],
        [0x59CD1DBB, 0xB8879579, 0x86B5D00C, 0xAC8B6D84],
    ],
]


def flow(text):
    return loomc.compile(text, "flow")["k"]


def test_random_bits_are_threefry(device):
    kernel = flow(
        "kernel(3) fn k(mut x: [[vec4u; 3]])\n let t = x[local_index()]\n t[2] = random_bits(t[1], t[0])\nend"
    )
    found = np.uint32(KNOWN) * np.uint32([1, 1, 0])[:, None]
    kernel(found, groups=1, device=device)
    assert found.tolist() == KNOWN


@loomc.jit
def draw(words: Array[loomc.vec4u], x: Array[f32, 2], n: Array[i32], seed: i32):
    i = loomc.global_id().x
    words[i] = loomc.random_bits(seed, i)
    x[i, 0] = loomc.random_uniform(seed, (i, 0))
    x[i, 1], x[i, 2] = loomc.random_normal(seed, i, loomc.vec2f)
    n[i] = loomc.random_integer(seed, i, -(10**9), 2 * 10**9)


def test_random_numbers_follow_from_the_bits(device, reference):
    words, x, n = np.zeros((4096, 4), np.uint32), np.zeros((4096, 3), np.float32), np.zeros(4096, np.int32)
    draw(words, x, n, -7, threads=len(n), device=device)
    same = np.zeros_like(words)
    draw(same, x.copy(), n.copy(), -7, threads=len(n), device=reference)
    assert (words == same).all()
    assert (x[:, 0] == (words[:, 0] >> 8) / 2**24).all()
    assert n.tolist() == [-(10**9) + ((a << 32 | b) * 3 * 10**9 >> 64) for a, b, _, _ in words.tolist()]
    normal = np.sqrt(-2 * np.log((words[:, 0] + 0.5) / 2**32)) * np.exp(2j * np.pi * ((words[:, 1] >> 8) / 2**24 - 0.5))
    np.testing.assert_allclose(x[:, 1] + 1j * x[:, 2], normal, atol=2e-5)
    assert abs(x[:, 1:].mean()) < 0.04 and abs(x[:, 1:].std() - 1) < 0.03


def test_random_numbers_of_64_bits(native):
    @loomc.jit
    def wide(words: Array[loomc.vec4u], x: Array[f64, 2], n: Array[loomc.i64], seed: loomc.i64):
        i = loomc.global_id().x
        words[i] = loomc.random_bits(-7, loomc.u64(i))
        x[i, 0], x[i, 1] = loomc.random_uniform(seed, i), loomc.random_normal(seed, i, loomc.vec3d).z
        n[i] = loomc.random_integer(seed, i, 5, 10**18)

    words, x, n = np.zeros((4096, 4), np.uint32), np.zeros((4096, 2)), np.zeros(4096, np.int64)
    wide(words, x, n, -7, threads=len(n), device=native)
    wholes = [a << 96 | b << 64 | c << 32 | d for a, b, c, d in words.tolist()]
    assert x[:, 0].tolist() == [(each >> 75) / 2**53 for each in wholes]
    assert n.tolist() == [5 + (each * (10**18 - 5) >> 128) for each in wholes]
    assert abs(x[:, 1].mean()) < 0.06 and abs(x[:, 1].std() - 1) < 0.04


@loomc.jit(workgroup=("width", "height"))
def gather(x: Array, out: Array[None, 2], width: Const, height: Const):
    i = loomc.workgroup_id().x * width * height + loomc.local_index()
    out[0, i], out[1, i], out[2, i] = loomc.workgroup_add(x[i]), loomc.workgroup_min(x[i]), loomc.workgroup_max(x[i])
    out[3, i], out[4, i] = loomc.workgroup_inclusive_add(x[i]), loomc.workgroup_exclusive_add(x[i])


@pytest.mark.parametrize(("width", "height", "dtype"), [(64, 1, np.float32), (7, 3, np.int32), (1, 1, np.uint32)])
def test_workgroup_reductions_and_scans(device, width, height, dtype):
    x = RNG.integers(1, 99, (2, width * height)).astype(dtype)
    out = np.zeros((5, x.size), dtype)
    gather(x, out, width, height, groups=2, device=device)
    totals = [np.broadcast_to(each(x, 1, keepdims=True), x.shape) for each in (np.sum, np.min, np.max)]
    assert (out.reshape(5, *x.shape) == [*totals, x.cumsum(1), x.cumsum(1) - x]).all()


def test_a_helper_with_a_reduction_suits_each_kernel(reference):
    kernels = "".join(f"kernel({n}) fn k{n}(mut x: [vec2f])\n x[local_index()] = count()\nend\n" for n in (4, 9))
    module = loomc.compile("fn count()\n return workgroup_add(vec2(1.0, 2.0))\nend\n" + kernels, "flow")
    for n in (4, 9):
        x = np.zeros((n, 2), np.float32)
        module[f"k{n}"](x, groups=1, device=reference)
        assert (x == [n, 2 * n]).all()


@loomc.jit(workgroup=32)
def scatter(x: Array, total: Array, least: Array, most: Array):
    i, bins = loomc.global_id().x, len(total)
    mine = loomc.shared(x.dtype, 3)
    loomc.atomic_add(mine[i % bins], x[i])
    loomc.atomic_min(least[i % bins], x[i])
    loomc.atomic_max(most[i % bins], x[i])
    loomc.barrier()
    if loomc.local_index() < bins:
        loomc.atomic_sub(total[loomc.local_index()], mine[loomc.local_index()])


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
def test_atomics_on_every_float(device, dtype):
    need(device, *["f64", "int64_atomics", "workgroup_int64_atomics"] * (dtype is np.float64))
    need(device, *["f16"] * (dtype is np.float16))
    x = RNG.integers(-4, 5, (32, 3)).astype(dtype) + np.array([-5, 0, 2], dtype)
    total, least, most = np.ones((3, 3), dtype)
    scatter(x, total, least, most, threads=x.size, device=device)
    x = x.astype(float)
    assert np.array([total, least, most], float).tolist() == [[*1 - x.sum(0)], [*x.min(0)], [*x.max(0).clip(1)]]


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float64])
def test_atomics_export(spirv_tools, dtype):
    module = scatter.compile(x=dtype, total=dtype, least=dtype, most=dtype)
    validate(module.spirv)
    assert ("global.add.f64" in module.ptx) == (dtype is np.float64) and ".cas." in module.ptx


class Body(NamedTuple):
    force: loomc.vec3f
    hits: i32


@loomc.jit
def collide(x: Array[loomc.vec3f], bodies: Array[Body], top: Array[loomc.vec3i], z: Array[loomc.complex64]):
    i = loomc.global_id().x
    loomc.atomic_add(bodies[i % 2].force, x[i])
    loomc.atomic_add(bodies[i % 2].hits, 1)
    loomc.atomic_max(top[1], loomc.vec3i(x[i]))
    loomc.atomic_add(z[0], x[i].x + 1j)
    if i == 0:
        top[0] = loomc.vec3i(1, 2, 3)


def test_atomics_on_vectors(device):
    x, top, z = RNG.integers(-9, 99, (40, 3)).astype(np.float32), np.zeros((2, 3), np.int32), np.zeros(1, np.complex64)
    bodies = np.zeros(2, [("force", np.float32, 3), ("hits", np.int32)])
    collide(x, bodies, top, z, threads=len(x), device=device)
    assert (bodies["force"] == x.reshape(-1, 2, 3).sum(0)).all() and (bodies["hits"] == 20).all()
    assert (top == [[1, 2, 3], x.max(0)]).all() and z[0] == x[:, 0].sum() + 40j


def arithmetic(z, w):
    total = 0
    for k in range(3):
        total += z * (k + 0.5j)
    z -= 1
    chosen = z if z == w or z.real > 0 else 2
    return [total, z / w, 2 / w - z / 3, z**3 * w**-2, -z.conjugate() * chosen, complex(abs(z), w.imag), sum([z, w])]


def functions(z, w):
    size, angle = cmath.polar(w)
    return [np.exp(z), cmath.log(z), np.sqrt(z), z**w, np.sin(z), cmath.cos(z), np.tanh(z), cmath.rect(size, -angle)]


@loomc.jit
def evaluate(x: Array, out: Array[None, 2], w: complex, formula: Const):
    i = loomc.global_id().x
    for k, value in enumerate(formula(x[i], w)):
        out[i, k] = value


@pytest.mark.parametrize(("dtype", "formula"), [("c8", arithmetic), ("c16", arithmetic), ("c8", functions)])
def test_complex_numbers(device, dtype, formula):
    need(device, *["f64"] * (dtype == "c16"))
    x = np.array([*RNG.standard_normal((12, 2)) @ [2, 2j], complex(-4, 0.0), complex(-4, -0.0), 3j], dtype)
    expected = np.array([formula(complex(each), 0.5 - 1.25j) for each in x])
    out = np.zeros(expected.shape, dtype)
    evaluate(x, out, 0.5 - 1.25j, formula, threads=len(x), device=device)
    np.testing.assert_allclose(out, expected, rtol=50 * np.finfo(dtype).eps)


def test_complex_numbers_keep_their_range_and_their_zeros(reference):
    def extremes(z, w):
        return [z / (z * w), abs(z), np.sqrt(z), (z * 0) ** w, (z * 0) ** (w * 0), np.tanh(z.real + 1j), np.log(z)]

    x, out = np.complex64([3e30 + 4e30j, -3e-30 + 4e-30j]), np.zeros((2, 7), np.complex64)
    evaluate(x, out, 2, extremes, threads=2, device=reference)
    np.testing.assert_allclose(out, [extremes(complex(each), 2 + 0j) for each in x], rtol=1e-5, atol=1e-36)


def test_complex_numbers_and_inverses_in_flow(device):
    kernel = flow(
        """kernel(1) fn k(mut z: [complex64], mut m: [mat3x3f], w: complex64)
          z[0] = conj(z[1]) * w / complex(0, 2) + abs(w) - pow(w, 2) + phase(w)
          m[0] = inverse(m[1]).T * determinant(m[1])
        end"""
    )
    z, m, w = np.complex64([0, 1 + 2j]), RNG.standard_normal((2, 3, 3), np.float32), 3 - 4j
    kernel(z, m, w, groups=1, device=device)
    np.testing.assert_allclose(z[0], (1 - 2j) * w / 2j + 5 - w**2 + cmath.phase(w), rtol=1e-5)
    np.testing.assert_allclose(m[0], np.linalg.inv(m[1]).T * np.linalg.det(m[1]), atol=1e-5)


@pytest.mark.parametrize("size", [2, 4])
def test_numpy_on_matrices(reference, size):
    @loomc.jit
    def solve(m: Array[getattr(loomc, f"mat{size}x{size}d")]):
        m[0] = np.linalg.inv(m[1].T) * np.linalg.det(m[1]) * m[1].size

    m = RNG.standard_normal((2, size, size))
    solve(m, threads=1, device=reference)
    np.testing.assert_allclose(m[0], np.linalg.inv(m[1].T) * np.linalg.det(m[1]) * size**2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x[0] = random_uniform(1.5, 2)", "a seed must be an integer"),
        ("x[0] = random_normal(1, 2, i32)", "floats or vectors of floats, not i32"),
        ("x[0] = random_uniform(1)", "takes 2 arguments, and may take a type too"),
        ("x[0] = random_integer(1, 2, 0, x[0])", "must be integers of one type"),
        ("x[0] = workgroup_max(complex(1, 2))", "takes numbers or vectors"),
        ("x[0] = complex(x[0], 1)", "must be f32, not complex"),
        ("x[0] = complex(1, 2) < 1", "cannot apply < to a complex number"),
        ("let z: complex64 = complex128(1, 2)", "must be complex64, not complex128"),
        ("x[0] = inverse(mat2x3f())[0].x", "inverse takes a square matrix"),
        ("atomic_xor(x[0], 1)", "there is no atomic xor for f32"),
    ],
)
def test_errors(line, message):
    with pytest.raises(loomc.CompileError, match=f":2:.*{message}"):
        flow(f"kernel fn k(mut x: [f32])\n{line}\nend")


@loomc.jit(workgroup=2)
def number(out: Array[u32]):
    i = loomc.global_id().x
    out[i] += i + loomc.workgroup_id().x + loomc.global_id().y


@loomc.jit(workgroup=2)
def count(out: Array[u32]):
    loomc.atomic_add(out[0], 1)
    out[1] = loomc.num_workgroups().x * loomc.num_workgroups().y


def test_a_row_of_workgroups_may_be_longer_than_the_device_allows(driver):
    threads = 2 * min(driver._backend.limits.max_groups[0], 1 << 17) + 3
    out, counts = driver.zeros(threads + 9, np.uint32), driver.zeros(2, np.uint32)
    number(out, threads=threads)
    driver.record(lambda: number(out, threads=threads)).replay()
    number(out, threads=0)
    ids = np.arange(threads)
    assert (out.numpy() == np.pad(2 * (ids + ids // 2), (0, 9))).all()
    count(counts, groups=threads)
    assert counts.numpy().tolist() == [2 * threads, threads]
    with pytest.raises(OverflowError, match=r"2\^31 invocations"):
        count(counts, groups=(1 << 30) + 1)


def test_atomics_on_f64_cannot_run_on_pairs():
    with pytest.raises(loomc.CompileError, match="an atomic on f64 cannot run on pairs"):
        assert loomc.compile("kernel fn k(mut x: [f64])\natomic_add(x[0], 1)\nend", "flow", f64="df64").spirv


def test_a_workgroup_sum_after_an_early_return_is_refused():
    source = (
        "kernel fn k(mut x: [f32])\n  if global_id().x >= len(x)\n    return\n  end\n  x[0] = workgroup_add(1.0)\nend"
    )
    with pytest.raises(loomc.CompileError, match=r"<flow>:5:.* needs the whole workgroup"):
        loomc.compile(source, "flow")
