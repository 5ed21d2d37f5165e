"""Complex numbers, determinants and inverses over the whole range of floats, held to NumPy and to mpmath."""

import cmath
import itertools
from functools import partial

import mpmath
import numpy as np
import pytest

import loomc
from loomc import Array, Const
from tests.conftest import CUDA, need
from tests.gradients.support import by_tape

#: A driver takes long to compile these kernels.
DEVICES = ["reference", *(pytest.param(each, marks=pytest.mark.heavy) for each in ("vulkan", *CUDA))]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=DEVICES)
def device(request):
    return request.getfixturevalue(request.param)


@loomc.jit
def evaluate(z: Array, w: Array, out: Array[None, 2], formula: Const):
    i = loomc.global_id().x
    for k, value in enumerate(formula(z[i], w[i])):
        out[i, k] = value


def functions(z, w):
    return [np.exp(z), np.sqrt(z), np.log(z), np.sinh(z), np.cosh(z), np.tanh(z), np.abs(z) + 0j]


def quotients(z, w):
    return [z / w, z**-2]


def flushes_subnormals(device, dtype):
    x = np.array([np.finfo(dtype).tiny, 0.25, 0], np.finfo(dtype).dtype)
    source = f"kernel(1) fn k(mut x: [f{8 * x.itemsize}])\n x[0] = x[0] * x[1] + x[2]\nend"
    loomc.compile(source, "flow")["k"](x, groups=1, device=device)
    return x[0] == 0


def grid(dtype, device, *others):
    """Complex numbers whose parts are near each end of the range, and near where an exponential overflows."""
    limits = np.finfo(dtype)
    edge = np.log(limits.max)
    sizes = [0, 1e-6, 1, np.pi / 2, 21, edge - 0.1, edge + 0.3, edge + 9, 2.02 * edge, 4 * edge, *others]
    sizes += [limits.max, 0.6 * limits.max, 1.1 * np.sqrt(limits.max), limits.tiny / limits.eps**2]
    sizes += [] if flushes_subnormals(device, dtype) else [limits.tiny, limits.smallest_subnormal * 3]
    parts = np.array([*sizes, *np.negative(sizes)], limits.dtype)
    return np.array([*itertools.product(parts, parts)]).view(dtype).ravel()


def assert_near(formula, z, w, device):
    """Each part is within a few ULP of the result's magnitude. One that overflows or is NaN must do the same."""
    need(device, *["f64"] * (z.dtype == "c16"))
    if np.finfo(np.longdouble).max <= np.finfo(z.dtype).max:
        pytest.skip("NumPy has no wider type here")
    exact = np.stack(formula(z.astype(np.clongdouble), w.astype(np.clongdouble)), 1)
    found, limits = np.zeros(exact.shape, z.dtype), np.finfo(z.dtype)
    evaluate(z, w, found, formula, threads=len(z), device=device)
    size = np.fmin(np.nan_to_num(np.fmax(abs(exact.real), abs(exact.imag))), limits.max)
    size = np.where(np.isfinite(exact.astype(z.dtype)), size, np.nan)
    least = 4 * limits.tiny if flushes_subnormals(device, z.dtype) else 2 * limits.smallest_subnormal
    for got, wanted in (found.real, exact.real), (found.imag, exact.imag):
        rounded = wanted.astype(got.dtype)
        bound = 8 * limits.eps * np.where(np.isnan(size) & (formula is functions), abs(wanted), size) + least
        # A quotient that overflows has no magnitude by which to judge its other part.
        is_near = np.where(
            np.isnan(bound), ~np.isnan(got), abs(np.clip(got, -limits.max, limits.max) - wanted) <= bound
        )
        is_right = np.where(np.isnan(wanted), np.isnan(got), (got == rounded) | (is_near & np.isfinite(rounded)))
        # C leaves the sign open where the other part is NaN.
        is_right |= np.isnan(exact) & (abs(got) == abs(rounded))
        assert [(k, z[i], w[i], found[i, k]) for i, k in np.argwhere(~is_right)[:9]] == []


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_functions(device, dtype):
    z = grid(dtype, device, np.inf, np.nan)
    assert_near(functions, z, z, device)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_quotients(device, dtype):
    z, rng = grid(dtype, device), np.random.default_rng(0)
    z = np.tile(z[abs(z) > 2 / np.sqrt(np.finfo(dtype).max)], 8)
    w = rng.choice(grid(dtype, device), len(z))
    assert_near(quotients, z[w != 0], w[w != 0], device)
    tiny = grid(dtype, device)
    tiny = tiny[(tiny != 0) & (abs(tiny) < 1e-20)]
    assert_near(lambda z, w: [z / w], tiny, rng.permutation(tiny), device)


def test_a_complex_power_may_have_parts_in_range_and_a_size_beyond_it(reference):
    z, w, out = np.complex64([2e19 * cmath.exp(0.4j)]), np.complex64([2]), np.zeros((1, 2), np.complex64)
    evaluate(z, w, out, lambda z, w: [z**w, cmath.rect(z.real * z.real, w.imag)], threads=1, device=reference)
    np.testing.assert_allclose(out[0, 0].astype(complex), complex(z[0]) ** 2, rtol=2e-5)
    assert out[0, 1].imag == 0


def solver(size, dtype):
    matrix = getattr(loomc, f"mat{size}x{size}{dtype}")

    @loomc.jit
    def solve(m: Array[matrix], inverses: Array[matrix], determinants: Array):
        i = loomc.global_id().x
        inverses[i], determinants[i] = np.linalg.inv(m[i]), np.linalg.det(m[i])

    def launch(m, device):
        inverses, determinants = np.zeros_like(m), np.zeros(len(m), m.dtype)
        solve(m, inverses, determinants, threads=len(m), device=device)
        return inverses, determinants

    return launch


@pytest.mark.parametrize(("size", "dtype"), [(2, "f"), (3, "d"), (4, "f")])
def test_matrices_of_any_scale(device, size, dtype):
    need(device, *["f64"] * (dtype == "d"))
    rng, limits = np.random.default_rng(size), np.finfo(dtype)
    # The last ones have several small singular values, on which cofactors lose every digit.
    plain = rng.standard_normal((40, size, size))
    plain[30:] = 1 + 1e-3 * plain[30:]
    plain, reach = plain.astype(dtype), limits.maxexp // 2 - 8
    rows, columns = rng.integers(-reach, reach, (2, 40, size))
    rows[::4], columns[::4], rows[1::4], columns[1::4] = 0, 0, rows[1::4, :1], rows[1::4, :1]
    powers = rows[:, :, None] + columns[:, None, :]
    inverses, determinants = solver(size, dtype)(np.ldexp(plain, powers), device)
    with mpmath.workdps(40):
        exact = [mpmath.matrix(each.tolist()) for each in plain]
        wanted = np.array([(each**-1).tolist() for each in exact], float)
        volumes = np.array([*map(mpmath.det, exact)], float)
    bounds = 16 * limits.eps * np.linalg.cond(plain)
    errors = abs(np.ldexp(inverses.astype(float), powers.mT) - wanted).max((1, 2)) / abs(wanted).max((1, 2))
    assert (errors < bounds).all()
    volumes = np.ldexp(volumes, rows.sum(1) + columns.sum(1)).astype(dtype)
    assert ((determinants == volumes) | (abs(determinants - volumes) <= bounds * abs(volumes) + limits.tiny)).all()


def test_matrices_of_small_integers_are_exact_and_singular_ones_have_no_inverse(device):
    m = np.float32([np.arange(1, 10), [0, 0, 0, 1, 2, 3, 4, 5, 7], [0] * 9, [40, 39, 0, 41, 40, 0, 0, 0, 1]])
    m = np.vstack([m, np.float32([1, 0, 0, 0, np.nan, 0, 0, 0, 1])]).reshape(-1, 3, 3)
    inverses, determinants = solver(3, "f")(m, device)
    np.testing.assert_array_equal(determinants, [0, 0, 0, 1, np.nan])
    assert np.isfinite(inverses).all((1, 2)).tolist() == [False, False, False, True, False]
    assert (inverses[3] @ m[3] == np.eye(3)).all()


def test_constant_and_half_matrices_in_flow(reference):
    source = """let SMALL = determinant(mat2x2f(1e30, 1e30, 1e10, 1.001e10))
    kernel(1) fn k(m: [mat3x3h], mut out: [f32])
      out[0] = SMALL
      out[1] = inverse(mat2x2f(1e-30, 0, 0, 2e-30))[1][1]
      out[2] = determinant(m[0])
    end"""
    out = np.zeros(3, np.float32)
    loomc.compile(source, "flow")["k"](np.diag(np.float16([1 / 512, 512, 512]))[None], out, groups=1, device=reference)
    np.testing.assert_allclose(out, [1e37, 5e29, 512], rtol=1e-3)


def test_a_determinant_has_its_gradient_at_every_matrix(reference):
    @loomc.jit
    def volume(m: Array[loomc.mat3x3d], out: Array[loomc.f64]):
        out[loomc.global_id().x] = np.linalg.det(m[loomc.global_id().x])

    m = np.random.default_rng(0).standard_normal((4, 3, 3))
    m[1], m[2], m[3, :, 0] = m[1] * 1e80, 1 + 1e-3 * m[2], 0
    padded = np.pad(m, ((0, 0), (0, 0), (0, 1)))
    (found,) = by_tape(partial(volume, threads=4), [padded, np.zeros(4)], np.ones(4), reference)
    np.testing.assert_allclose(found[..., :3], np.cross(np.roll(m, -1, 1), np.roll(m, -2, 1)), rtol=1e-9)
