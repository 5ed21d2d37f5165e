"""An index in a Python kernel means what it means to Python, which gives the expected values here."""

import random
import runpy
from types import SimpleNamespace

import numpy as np
import pytest

import loomc
from loomc import Array, f32, i32
from loomc.dialects import loom
from tests.conftest import need

TABLE = (10, 20, 30)


def in_table(x, i):
    return TABLE[i]


def in_tuple(x, i):
    return (x[0], x[1], x[2])[i]


def in_list(x, i):
    own = [x[0], x[1], x[2]]
    own[i] += 5
    return own[i] + 100 * own[2]


def in_rows(x, i):
    own = [[x[0], 1], [x[1], 2], [x[2], 3]]
    return own[i][i % 2 - 2]


def in_buffer(x, i):
    x[i] += 5
    return x[i] + 100 * x[2]


def in_vector(x, i):
    lanes = loomc.vec3i(x[0], x[1], x[2])
    lanes[i] += 5
    return (lanes + 0)[i] + 100 * lanes.z


def in_workgroup_memory(x, i):
    tile = loomc.shared(i32, 3)
    for k in range(3):
        tile[k] = x[k]
    loomc.atomic_add(tile[i], 5)
    return tile[i] + 100 * tile[2]


def in_atomic(x, i):
    loomc.atomic_add(x[i], 5)
    return x[i] + 100 * x[2]


def agrees(kernel, expected, device, indices):
    for index in indices:
        x, y = np.int32([7, 8, 9]), np.zeros(1, np.int32)
        if -3 <= index < 3:
            kernel(x.copy(), y, index, threads=1, device=device)
            assert y[0] == expected(x.tolist(), index), index
        else:
            with pytest.raises(IndexError):
                kernel(x, y, index, threads=1, device=device)
            assert x.tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    "read", [in_table, in_tuple, in_list, in_rows, in_buffer, in_vector, in_workgroup_memory, in_atomic]
)
def test_whatever_is_indexed(device, read):
    @loomc.jit(workgroup=1)
    def kernel(x: Array[i32], y: Array[i32], i: i32):
        y[0] = read(x, i)

    plain = in_buffer if read in (in_vector, in_workgroup_memory, in_atomic) else read
    agrees(kernel, plain, device, [*range(-4, 4), -(2**31), 2**31 - 1])


@pytest.mark.parametrize(
    ("scalar", "far"),
    [
        (loomc.u32, [2**32 - 1]),
        (loomc.i64, [-1, -3, -4, 2**32, -(2**32), -(2**32) - 1, -(2**63)]),
        (loomc.u64, [2**32 + 1, 2**64 - 1]),
    ],
)
def test_every_type_of_index(device, scalar, far):
    need(device, "int64")

    @loomc.jit(workgroup=1)
    def kernel(x: Array[i32], y: Array[i32], i: scalar):
        y[0] = in_buffer(x, i)

    agrees(kernel, in_buffer, device, [0, 2, 3, *far])


@pytest.mark.parametrize("opt", [0, 2])
def test_every_axis(device, opt):
    @loomc.jit(workgroup=1, opt=opt)
    def bump(a: Array[i32, 3], i: i32, j: i32):
        a[i, j, -2] += 1

    for i, j in ((1, 2), (-1, -3), (-2, 0), (0, 3), (0, -4), (2, 0), (-3, 2)):
        found, expected = np.zeros((2, 2, 3, 4), np.int32)
        try:
            expected[i, j, -2] += 1
        except IndexError:
            with pytest.raises(IndexError, match=f"axis {int(i == 0)} of 'a'"):
                bump(found, i, j, threads=1, device=device)
        else:
            bump(found, i, j, threads=1, device=device)
        np.testing.assert_array_equal(found, expected)


def test_constant_indices_of_a_buffer_and_values_that_nothing_uses(device):
    @loomc.jit(workgroup=1)
    def ends(x: Array[f32], y: Array[f32]):
        _ = y[2]
        x[-3] = 1

    ends(np.zeros(3, np.float32), np.zeros(3, np.float32), threads=1, device=device)
    for name, sizes in (("x", (2, 3)), ("y", (3, 2)), ("x", (0, 3))):
        with pytest.raises(IndexError, match=f"'{name}'"):
            ends(*(np.zeros(each, np.float32) for each in sizes), threads=1, device=device)


@loomc.jit(bounds="zero")
def padded(x, i):
    return x[i]


def test_the_rule_of_zeros_is_a_functions_own_and_a_kernels_helpers(vulkan):
    @loomc.jit(workgroup=1, bounds="zero")
    def lenient(x: Array[i32], y: Array[i32], i: i32):
        y[0] = in_table(x, i) + x[i] + x[-1]
        y[i] = 99

    @loomc.jit(workgroup=1)
    def strict(x: Array[i32], y: Array[i32], i: i32):
        y[-1] = padded(x, i) + x[i]

    x, y = np.int32([7, 8, 9]), np.zeros(1, np.int32)
    for i in (-1, 3):
        lenient(x, y, i, threads=1, device=vulkan)
        assert y[0] == 9
    strict(x, y, -2, threads=1, device=vulkan)
    assert y[0] == 8
    with pytest.raises(ValueError, match="bounds must be 'raise' or 'zero'"):
        loomc.jit(bounds="clamp")(in_table)


def legalized(function):
    origin = function.compile()[function.__name__]._variant
    return origin.builds.ir(origin.name, origin._replace(noalias=True).options(loomc.device()._backend), True)


def test_a_kernel_that_tests_its_indices_has_no_checks():
    @loomc.jit(workgroup=(8, 8))
    def smooth(x: Array[f32], a: Array[f32, 2]):
        i, j = loomc.global_id().y, loomc.global_id().x
        if 0 < i < a.shape[0] - 1 and j < a.shape[1]:
            a[i, j] = a[i - 1, j] + a[i + 1, j]
        for k in range(1, len(x)):
            x[k] += x[k - 1] * TABLE[k % 3]

    assert loom.checks_of(legalized(smooth)) == ()


def test_neighbours_still_make_a_vector():
    @loomc.jit(target="hopper")
    def quads(x: Array[f32]):
        for k in range(4):
            x[4 * loomc.global_id().x + k] *= 2

    assert "ld.global.v4" in quads.compile().ptx and "st.global.v4" in quads.compile().ptx


def random_kernel(rng):
    """Loops and runs of accesses whose indices are mostly affine, and which may meet through a negative one."""

    def index(names):
        terms = [f"{rng.choice([1, 1, 1, -1, 2])} * {each}" for each in rng.sample(names, rng.randint(1, 2))]
        return rng.choices([" + ".join([*terms, str(rng.randint(-4, 2))]), f"x[{rng.choice(names)}] % 4"], [9, 1])[0]

    def element(names):
        return rng.choice([f"x[{index(names)}]", f"y[{index(names)}]", f"m[{index(names)}, {index(names)}]"])

    def block(names, depth):
        lines = []
        for _ in range(rng.randint(1, 3)):
            kind, k = rng.randrange(7 if depth < 2 else 3), f"k{depth}"
            if kind < 3:
                base = index(names)
                values = [element(names), *(f"x[{base} + {each}]" for each in range(rng.randint(0, 4)))]
                lines.append(f"{rng.choice(['t', f'y[{index(names)}]'])} = (3 * t + {' + '.join(values)}) % 1000")
                continue
            inner = [f"    {each}" for each in block(names if kind == 3 else [*names, k, k], depth + 1)]
            if kind > 3 and rng.random() < 0.3:
                jump = rng.choice(["break", "return", *["continue"] * (kind > 4)])
                inner += ["    if t % 5 == 0:", f"        {jump}", f"    t += {element([k, k])}"]
            if kind == 3:
                lines += [f"if {rng.choice(['0 <', '0 <=', '1 <'])} {rng.choice(names)} < len(x) - 1:", *inner]
            elif kind == 4:
                lines += [f"{k} = a", f"while {k} < n:", *inner, f"    {k} += step"]
            else:
                ends = rng.choice(["n", "a, n", "n, a, -1", "a, n, 2", "3", "1, len(y) - 16"])
                lines += [f"for {k} in range({ends}):", *inner]
        return lines

    body = "\n    ".join(["t = 0", "i = loomc.global_id().x", *block(["i", "a", "b"], 0), "y[0] += t"])
    arrays = "x: loomc.Array[int], y: loomc.Array[int], m: loomc.Array[int, 2]"
    return f"import loomc\n\n\ndef kernel({arrays}, a: int, b: int, n: int, step: int):\n    {body}\n"


def check_random_kernel(seed, device, folder):
    rng, data = random.Random(seed), np.random.default_rng(seed)
    (path := folder / f"kernel{seed}.py").write_text(random_kernel(rng))
    plain = runpy.run_path(str(path))["kernel"]
    host = {"loomc": SimpleNamespace(global_id=lambda: SimpleNamespace(x=0))}
    compiled, in_python = loomc.jit(plain, workgroup=1, cache=False), type(plain)(plain.__code__, host)
    for _ in range(12):
        size = rng.choice([4, 17, 40, 40, 64])
        scalars = rng.randint(-3, 4), rng.randint(-2, 6), rng.randint(0, 20), rng.randint(1, 3)
        found = [data.integers(0, 99, shape, np.int32) for shape in (size, size, (size, size + 1))]
        expected = [each.copy() for each in found]
        try:
            in_python(*expected, *scalars)
        except IndexError as error:
            with pytest.raises(IndexError, match=f"{path.name}:{error.__traceback__.tb_next.tb_lineno}:"):
                compiled(*found, *scalars, threads=1, device=device)
        else:
            compiled(*found, *scalars, threads=1, device=device)
            np.testing.assert_array_equal(found[1], expected[1], path.read_text())


@pytest.mark.parametrize("seed", range(12))
def test_random_kernels_agree_with_python(native, seed, tmp_path):
    check_random_kernel(seed, native, tmp_path)
