"""Lists are references. The same function run by Python is the oracle."""

import copy
import re
from typing import NamedTuple

import numpy as np
import pytest

import loomc
from loomc import Array, f32, f64, i32
from tools.fuzz import python_kernels

ORIGIN = [0, 0]


def rebound_in_a_loop(o, n):
    position = [0, 1]
    for k in range(n):
        before = position
        position = [position[0] + position[1], position[1] * 2]
        before[1] = 100
        o[k] = position[0] - before[0] + position[1]


def rotated(o, n):
    a, b, c = [1, 2], [3, 4], [5, 6]
    first = a
    for k in range(n):
        a[k % 2] += b[0] * c[1]
        a, b, c = b, c, a
    o[0], o[1], o[2], o[3] = a[0], b[1], first[0], first[1]


def kept_in_a_branch(o, n):
    best = [0, 0]
    for k in range(4):
        candidate = [k * 7 % 5, k]
        if candidate[0] > best[0] and k < n:
            best = candidate
        candidate[1] += 10
    o[0], o[1] = best


def pivoted(o, n):
    rows = [[1, 2], [3, 4], [5, 6], [7, 8], [9, 10], [11, 12]]
    top = rows[0]
    rows[0], rows[n] = rows[n], rows[0]
    top[0] = -1
    for k in range(n):
        old = rows[k]
        rows[k] = [old[1], k]
        top[1] += old[0]
    for row in rows:
        row[0] *= 2
    o[0], o[1], o[2], o[3] = rows[0][0], rows[n][0], rows[n][1], rows[1][1]


def repeated_rows(o, n):
    grid = [[0] * 2] * 3
    grid[0][1] = n
    row = [n, 1]
    twice = [row, row]
    twice[1][0] += 1
    o[0], o[1], o[2] = grid[2][1], twice[0][0], row[0]


def longer(a, b):
    return (a, b) if a[0] > b[0] else (b, a)


def replace_first(rows, row):
    rows[0] = row
    row = [0, 0]
    row[1] = 5


def through_helpers(o, n):
    a, b = [n, 1], [2, 2]
    big, small = longer(a, b)
    big[1] = 50
    rows = [[7, 7], small]
    replace_first(rows, a)
    rows[0][0] += 1
    o[0], o[1], o[2], o[3] = a[0], a[1], b[1], rows[1][0]


def copied(o, n):
    a = [1, n]
    b = list(a)
    for value in list(a):
        a[1] += value
    o[0], o[1] = a[1], b[1]


def zeros():
    return [0, 0]


def add_half(values, at):
    values[at] += 0.5


def grown(o, n):
    a, b, c = zeros(), [0, 0], [0, 0]
    a[0] = n / 4
    add_half(b, n % 2)
    for _ in range(n):
        c = [c[1] + 0.25, c[0]]
    o[0], o[1], o[2] = a[0], b[1], c[0]


def from_outside(o, n):
    best = ORIGIN
    for k in range(n):
        best = [best[1] + 1, k]
    o[0], o[1] = best


CASES = [rebound_in_a_loop, rotated, kept_in_a_branch, pivoted, repeated_rows, through_helpers, copied, grown]


@pytest.mark.parametrize("function", [*CASES, from_outside])
def test_a_list_is_a_reference(device, function):
    @loomc.jit(workgroup=5)
    def kernel(out: Array[f32]):
        n = loomc.global_id().x
        own = loomc.local(f32, 4)
        function(own, n)
        for k in range(4):
            out[4 * n + k] = own[k]

    found, expected = np.zeros((2, 5, 4), np.float32)
    kernel(found, groups=1, device=device)
    for n, row in enumerate(expected):
        function(row, n)
    assert found.tolist() == expected.tolist()


def test_random_kernels_agree_with_python(native, reference):
    """NVIDIA's Vulkan driver confused two remainders in the last two."""
    seeds = [0, 1, 2, 3, 11, 65, 142]
    assert [python_kernels.disagreement(seed, [reference, native]) for seed in seeds] == [None] * len(seeds)


def test_buffers_and_workgroup_arrays_can_trade_names(device):
    @loomc.jit(workgroup=8)
    def scan(x: Array[i32], y: Array[i32], rounds: int):
        now = loomc.shared(i32, 8)
        later = loomc.shared(i32, 8)
        i = loomc.local_id().x
        if rounds > 2:
            x, y = y, x
        now[i] = x[i]
        for k in range(rounds):
            loomc.barrier()
            later[i] = now[i] + (now[i - (1 << k)] if i >= 1 << k else 0)
            now, later = later, now
        y[i] = now[i] * len(y)

    x, y = np.zeros(8, np.int32), np.arange(9, dtype=np.int32)
    scan(x, y, 3, groups=1, device=device)
    assert x.tolist() == (np.cumsum(np.arange(8)) * 8).tolist()


def test_rows_of_a_local_array_are_views_and_clones_are_deep(device):
    @loomc.jit(workgroup=1)
    def kernel(out: Array[f64], k: int):
        grid = loomc.local(f64, (2, 2))
        top, bottom = grid
        grid[k] = [0.1, 2]
        bottom[1] += 1
        rows = [[1, 2], [3, 4]]
        other = loomc.clone(rows)
        other[k][0] = 9
        out[0], out[1], out[2], out[3] = bottom[0], grid[1, 1] + top[0], rows[1][0], other[1][0]

    out, other = np.zeros(4), copy.deepcopy([[1, 2], [3, 4]])
    other[1][0] = 9
    kernel(out, 1, groups=1, device=device)
    assert out.tolist() == [0.1, 3, 3, other[1][0]]


def test_a_list_that_is_only_rebound_stays_in_registers():
    @loomc.jit
    def kernel(out: Array[f32], n: int):
        rows = [[1.0, 0.0], [0.0, 1.0]]
        position = [out[0], out[1]]
        for _ in range(n):
            before = position
            position = [rows[0][0] * position[1], position[0] + rows[1][1]]
            for i in range(2):
                for j in range(2):
                    rows[i][j] += position[i] - before[j]
        out[0] = position[0]

    assert ".local" not in kernel.compile().ptx


def changes_a_constant(o):
    alias = ORIGIN
    alias[0] = o[0]


def may_change_a_constant(o):
    best = ORIGIN
    if o[0]:
        best = [1, 1]
    best[0] = 2
    o[1] = best[0]


def changes_length(o):
    a = [1, 2]
    if o[0]:
        a = [1, 2, 3]
    o[1] = a[0]


def keeps_a_view(o):
    grid = loomc.local(i32, (2, 2))
    row = grid[0]
    if o[0]:
        row = grid[1]
    o[1] = row[0]


class Particle(NamedTuple):
    x: f32
    v: f32


def kicks_a_copy(o):
    particles = [Particle(o[0], 0)] * 2
    for particle in particles:
        particle.v += 1
    o[1] = int(particles[0].v)


def reads_another_member(o):
    particles = [Particle(o[0], 0)] * 2
    particle = particles[o[1]]
    for _ in range(o[2]):
        particle.v += particle.x
    o[1] = int(particle.x)


def changes_an_alias(o):
    position = loomc.vec2i(o[0], o[1])
    alias = position
    alias.y = 0
    o[1] = position.y


def adds_to_each(o):
    for v in [loomc.vec2i(o[0], o[1])] * 2:
        v += 1


def double(v):
    v *= 2


def doubles_an_argument(o):
    vectors = loomc.local(loomc.vec2i, 2)
    double(vectors[0])


def changes_a_listed_copy(o):
    vectors = loomc.local(loomc.vec2i, 2)
    pair = [vectors[0], vectors[1]]
    pair[0][1] = 7


def adds_to_a_listed_copy(o):
    vectors = loomc.local(loomc.vec2i, 2)
    pair = [vectors[0], vectors[1]]
    pair[o[0]] += 7


def changes_a_copy_in_a_tuple(o):
    particles = [Particle(o[0], 0)] * 2
    pair = particles[0], particles[1]
    pair[0].v = 7


def doubles_a_tile(o):
    t = loomc.tile_load(o, 4)
    double(t)
    loomc.tile_store(o, t)


def adds_to_a_tile_in_a_loop(o):
    t = total = loomc.tile_load(o, 4)
    for _ in range(o[0]):
        total += t
    loomc.tile_store(o, t)


def widens_a_tile(o):
    t, _ = loomc.tile_load(o, 4), 0
    t += 0.5


def adds_in_a_loop(o):
    vectors = loomc.local(loomc.vec2i, 2)
    v = vectors[0]
    for k in range(o[0]):
        v += k


@pytest.mark.parametrize(
    ("function", "line", "message"),
    [
        (changes_a_constant, "alias[0] = o[0]", "cannot change a constant"),
        (may_change_a_constant, "best[0] = 2", "may change a constant"),
        (changes_length, "a = [1, 2, 3]", "array<i32, 2>"),
        (keeps_a_view, "row = grid[0]", "a row of an array can only"),
        (kicks_a_copy, "particle.v += 1", "nothing reads the change"),
        (reads_another_member, "particle.v += particle.x", "nothing reads the change"),
        (changes_an_alias, "alias.y = 0", "nothing reads the change"),
        (adds_to_each, "v += 1", "nothing reads the change"),
        (doubles_an_argument, "v *= 2", "nothing reads the change"),
        (changes_a_listed_copy, "pair[0][1] = 7", "nothing reads the change"),
        (adds_to_a_listed_copy, "pair[o[0]] += 7", "nothing reads the change"),
        (changes_a_copy_in_a_tuple, "pair[0].v = 7", "nothing reads the change"),
        (doubles_a_tile, "v *= 2", "nothing reads the change"),
        (adds_to_a_tile_in_a_loop, "total += t", "nothing reads the change"),
        (widens_a_tile, "t += 0.5", "nothing reads the change"),
        (adds_in_a_loop, "v += k", "nothing reads the change"),
    ],
)
def test_what_cannot_mean_the_same_is_refused_at_its_line(function, line, message):
    @loomc.jit
    def kernel(o: Array[i32]):
        function(o)

    with pytest.raises(loomc.CompileError, match=re.escape(message)) as caught:
        kernel.compile()
    assert str(caught.value).splitlines()[1].strip() == line


def test_a_copy_may_change_if_something_reads_it(reference):
    @loomc.jit(workgroup=1)
    def kernel(particles: Array[Particle], steps: int):
        particle = particles[0]
        for _ in range(steps):
            particle.x += particle.v
            particle.v += 1
        particles[0].x = particle.x

    particles = np.array([(1, 2)], [("x", "f4"), ("v", "f4")])
    kernel(particles, 3, groups=1, device=reference)
    assert particles.tolist() == [(1 + 2 + 3 + 4, 2)]


def test_a_tile_without_an_original_may_change_unread(reference):
    @loomc.jit(workgroup=4)
    def kernel(x: Array[f32], out: Array[f32]):
        at = loomc.tile_arange(4)
        at += 4
        loomc.tile_store(out, x[at])
        at += 4

    out = np.zeros(4, np.float32)
    kernel(np.arange(8, dtype=np.float32), out, groups=1, device=reference)
    assert out.tolist() == [4, 5, 6, 7]


def moved(points, n):
    position, pair = points[0], [points[1], points[2]]
    for _ in range(n):
        position += pair[0]
        pair[0] *= 2
    if n > 1:
        position -= 1
    pair[1][0] = 5
    points[0], points[1], points[2] = position, pair[0], pair[1]


def test_a_copy_that_is_changed_in_place_can_be_stored(reference):
    @loomc.jit(workgroup=1)
    def kernel(points: Array[loomc.vec2f], n: int):
        moved(points, n)

    points, expected = np.float32([[[1, 2], [3, 4], [5, 6]]] * 2)
    kernel(points, 3, groups=1, device=reference)
    moved(expected, 3)
    assert points.tolist() == expected.tolist()


def test_a_numpy_table_is_a_constant_of_its_dtype_until_it_changes(device):
    weights, keys = np.array([[0.25, np.inf], [0.1, 2]]), np.uint32([3, 2**32 - 1])

    @loomc.jit(workgroup=1)
    def kernel(out: Array[f32], k: int):
        out[0] = weights[k, 0] * out[0] + weights[1][1] * len(keys)
        out[1] = keys[k] * keys[0] % 1000
        for key in keys:
            out[2] += key >> 30

    for _ in range(2):
        out = np.float32([3, 0, 0])
        kernel(out, 1, groups=1, device=device)
        expected = [weights[1, 0] * 3 + 4, (keys[1:] * keys[:1])[0] % 1000, (keys >> 30).sum()]
        np.testing.assert_allclose(out, expected, rtol=1e-7)
        weights[1, 0], keys[0] = 7, 2**31


def test_a_builtin_gives_a_list_that_can_be_changed(device):
    @loomc.jit(workgroup=1)
    def kernel(words: Array[loomc.u32]):
        nibbles = loomc.unpack8xi4(words[0])
        same = nibbles
        same[1] = 5
        words[0] = loomc.pack8xi4(nibbles)

    words = np.uint32([0x1234_0671])
    kernel(words, groups=1, device=device)
    assert words[0] == 0x1234_0651


def test_lists_that_one_loop_carries_compile_to_the_same_bytes():
    def rotate(x: Array[f32]):
        a, b, c, d, e = [x[0]], [x[1]], [x[2]], [x[3]], [x[4]]
        for v in x:
            a, b, c, d, e = b, c, d, e, a if v else [v]
        x[0] = a[0]

    modules = [loomc.jit(opt=0, cache=False)(rotate).compile() for _ in range(3)]
    assert len({each.spirv for each in modules}) == 1
