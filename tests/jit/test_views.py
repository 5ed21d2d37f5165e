"""Views, and rows of three, as the arguments of kernels."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import loomc
import loomc.array_api as xp
from loomc import Array, f32
from loomc.dialects import arith
from loomc.jit import view_arguments

DOUBLE = """
@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x < arrayLength(&x) { x[id.x] += 1; y[id.x] = 2 * x[id.x]; }
}"""


def numbers(*shape):
    return np.arange(np.prod(shape), dtype="f4").reshape(shape)


@pytest.fixture
def no_copies(monkeypatch):
    monkeypatch.delattr(view_arguments, "copied")


def last(values):
    return values[-1]


@loomc.jit
def blend(source: Array[f32, 2], flat: Array[f32], out: Array[f32, 2]):
    j, i, _ = loomc.global_id()
    total = 0.0
    for value in flat:
        total += value
    out[i, j] = source[i, j] + source[-1, 0] * len(flat) + last(flat) + total


def test_a_python_kernel_takes_views_in_place(device, no_copies):
    host, wide = numbers(6, 8), numbers(5, 9)
    x, y = device.array(host), device.array(wide)
    blend(x.T[1::2, ::-2], x[1:3, ::3], y[1:, 2:5], threads=(3, 4))
    source, flat = host.T[1::2, ::-2], host[1:3, ::3]
    wide[1:, 2:5] = source + source[-1, 0] * flat.size + flat[-1, -1] + flat.sum()
    assert_array_equal(y, wide)


@loomc.jit(workgroup=4)
def shift(x: Array[f32, 2]):
    i = loomc.global_id().x
    x[i, i] = x[i + 1, i]


def test_a_view_s_own_bounds_are_checked_and_its_indices_are_not_divided(reference, no_copies):
    x = reference.array(numbers(6, 6))
    shift(x[:3, 1:4], threads=3)
    with pytest.raises(IndexError, match="axis 0 of 'x' is out of range"):
        reference.synchronize()
    ((strided,),) = [[*each.kernel._with_strides.values()] for each in shift._specializations._entries.values()]
    variant = strided._variant
    function = variant.builds.ir(variant.name, variant.options(reference._backend), False)
    assert not function.body.find(arith.Div, arith.Rem)


def test_zero_bounds_stop_at_the_view(native, no_copies):
    @loomc.jit(bounds="zero")
    def around(x: Array[f32], out: Array[f32]):
        i = loomc.global_id().x
        out[i] = x[i - 1] + x[i + 1]

    x = native.array(numbers(12))
    around(x[1:4], x[6:9], threads=5)
    assert x.tolist() == [0, 1, 2, 3, 4, 5, 2, 4, 2, 9, 10, 11]


@loomc.jit
def turn(points: Array[loomc.vec3f]):
    i = loomc.global_id().x
    points[i] = points[i].zxy * len(points)
    points[i].y += points[i][i % 3]


def turned(host):
    host[:] = host[:, [2, 0, 1]] * len(host)
    host[:, 1] += host[np.arange(len(host)), np.arange(len(host)) % 3]


@pytest.mark.parametrize("shape", [(5, 3), (5, 8)])
def test_rows_of_three_are_vec3s(device, no_copies, shape):
    host = numbers(*shape)
    x = device.array(host)
    turn(x[:, -3:], threads=5)
    turned(host[:, -3:])
    assert_array_equal(x, host)


def test_structs_and_matrices_are_taken_in_place(reference, no_copies):
    class Pair(NamedTuple):
        n: loomc.u32
        x: f32

    @loomc.jit
    def mix(pairs: Array[Pair], turns: Array[loomc.mat3x3f]):
        i = loomc.global_id().x
        pairs[i].x = (turns[i] @ loomc.vec3f(1, 0, 0)).z + turns[i][1][0]
        loomc.atomic_add(pairs[i].n, 1)

    pairs = reference.zeros(4, [("n", "u4"), ("x", "f4")])
    mix(pairs[::-2], reference.array(numbers(2, 3, 3)), threads=2)
    assert pairs.tolist() == [(0, 0), (1, 23), (0, 0), (1, 5)]


def test_a_whole_array_keeps_its_kernel_and_its_shortcut(native, monkeypatch):
    x = native.array(numbers(4, 4))
    turn(x, threads=4)
    monkeypatch.delattr(loomc.Kernel, "_has_views")
    turn(x[:], threads=4)


def test_a_kernel_that_swaps_its_arrays_gets_copies(reference):
    @loomc.jit
    def swapped(a: Array[f32], b: Array[f32], turns: int):
        for _ in range(turns):
            a, b = b, a
        a[1] = b[0]

    x = reference.array(numbers(6))
    swapped(x[::2], x[1::2], 1, threads=1)
    assert x.tolist() == [0, 1, 2, 0, 4, 5]


def test_a_wgsl_kernel_gets_copies(native):
    kernel, host = loomc.compile(DOUBLE)["main"], numbers(4, 3)
    x = native.array(host)
    kernel(x[:, 0], x[::-1, 2], groups=1)
    kernel(x[:, 1], x[:, 1], groups=1)
    host[:, :2] += 1
    host[::-1, 2], host[:, 1] = 2 * host[:, 0], 2 * host[:, 1]
    assert_array_equal(x, host)
    with pytest.raises(ValueError, match="'y' of main overlaps 'x', and the kernel writes both"):
        kernel(x[1:], x, groups=1)
    with pytest.raises(ValueError, match=r"'x' of main is written .* a broadcast view"):
        kernel(xp.broadcast_to(x[0], (4, 3)), native.zeros(12), groups=1)
    with pytest.raises(TypeError, match="needs an array of float32, not an array of int32"):
        kernel(native.zeros(4, "i4")[1:], x, groups=1)


def test_a_wgsl_kernel_gets_rows_of_three_padded(reference):
    kernel = loomc.compile("""@group(0) @binding(0) var<storage, read_write> x: array<vec3f>;
        @compute @workgroup_size(1) fn main() { x[1] = x[0].zyx; }""")["main"]
    kernel(x := reference.array(numbers(2, 3)), groups=1)
    assert x.tolist() == [[0, 1, 2], [2, 1, 0]]


def test_tuning_takes_views_and_leaves_them(reference):
    @loomc.autotune(WIDTH=[1, 2])
    @loomc.jit(workgroup="WIDTH")
    def add_one(x: Array[f32], WIDTH: loomc.Const):
        x[loomc.global_id().x] += 1

    x = reference.zeros(4)
    add_one.tune(x[::2], threads=2)
    add_one(x[::2], threads=2)
    assert x.tolist() == [1, 0, 1, 0]


def test_a_strided_tensor_on_the_gpu_is_taken_in_place(cuda, no_copies):
    torch = pytest.importorskip("torch", reason="torch is a large download")
    host = numbers(3, 5)
    tensor = torch.tensor(host, device="cuda")
    turn(tensor.T, threads=5)
    turned(host.T)
    assert_array_equal(tensor.cpu(), host)
    before = loomc.from_dlpack(tensor.T) + 1
    tensor.zero_()
    assert_array_equal(before, host.T + 1)
