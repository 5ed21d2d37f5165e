"""Profiles, and matrices that choose their format from them, against NumPy."""

import math

import numpy as np
import pytest

import loomc
from loomc.driver.compiler import Compilation
from loomc.lib.precision import AdaptiveMatrix, pack, profile
from tests.lib.test_precision import assert_product, held, normal, small_kernels  # noqa: F401

pytestmark = pytest.mark.filterwarnings("error::loomc.KernelWarning")

SHAPE = (48, 300)
X = normal(SHAPE[1], 9)


def thinned(x, zeros):
    return np.where(np.random.default_rng(5).random(x.shape) < zeros, 0, x)


def error(found, matrix, x):
    expected = matrix.astype(float) @ x
    return np.linalg.norm(found.numpy() - expected) / np.linalg.norm(expected)


SAMPLES = {
    "normal": normal((3, 5001)),
    "one": np.float32([-2.5]),
    "far from zero": normal(9000) + np.float32(1e6),
    "huge": normal(5000) * np.float32(5e37),
    "tiny": normal(5000) * np.float32(1e-30),
    "negative integers": -(held("int8", 5000) ** 2) - 1,
    "one fraction": np.append(np.arange(5000), 0.5).astype("f4"),
    "sparse": -thinned(normal(9000), 0.9),
    "not finite": np.append(np.full(4096, np.nan), [1, 0, -np.inf, 5]).astype("f4"),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_profile(device, name):
    x, found = SAMPLES[name], profile(SAMPLES[name], device=device)
    finite = x[np.isfinite(x)].astype(float)
    assert (found.size, found.min, found.max) == (x.size, finite.min(), finite.max())
    assert (found.sparsity, found.nonfinite) == (np.mean(x == 0), x.size - finite.size)
    assert found.integral == (finite.size == x.size and all(finite % 1 == 0))
    assert abs(found.mean - finite.mean()) <= 1e-6 * finite.std()
    assert found.variance == pytest.approx(finite.var(), rel=1e-5, abs=0)


@pytest.mark.parametrize("x", [[], [math.nan]])
def test_a_profile_of_no_finite_numbers(device, x):
    found = profile(x, device=device)
    assert (found.size, found.nonfinite, found.sparsity) == (len(x), len(x), 0)
    assert np.isnan([found.min, found.max, found.mean, found.variance]).all()


@pytest.mark.parametrize(
    ("matrix", "tolerance", "format"),
    [
        (held("binary", SHAPE), 0, "binary"),
        (held("ternary", SHAPE), 0, "ternary"),
        (held("int4", SHAPE), 0, "int4"),
        (held("int8", SHAPE), 0, "int8"),
        # Neither a small maximum nor a narrow range makes integers fit.
        (-abs(held("int8", SHAPE)), 0, "int8"),
        (held("int4", SHAPE) + 8, 0, "int8"),
        (held("int4", SHAPE) + 1000, 1e-5, "f16"),
        (held("binary", SHAPE) * 0.03, 1e-5, "binary"),
        (held("ternary", SHAPE) * 0.03, 1e-5, "ternary"),
        (normal(SHAPE), 0.2, "int4"),
        (normal(SHAPE), 0.02, "int8"),
        (normal(SHAPE), 1e-3, "f16"),
        (normal(SHAPE), 1e-5, "f32"),
        (normal(SHAPE), 0, "f32"),
        # f16 would overflow on these, and lose those.
        (normal(SHAPE) * 1e5, 3e-3, "bf16"),
        (normal(SHAPE) * 1e5, 1e-3, "f32"),
        (normal(SHAPE) * 1e-7, 1e-3, "f32"),
        (thinned(normal(SHAPE), 0.7), 1e-3, "f16"),
        (thinned(normal(SHAPE), 0.9), 0, "sparse"),
    ],
    ids=lambda value: "" if isinstance(value, np.ndarray) else str(value),
)
def test_known_distributions_get_their_format(native, matrix, tolerance, format):
    adaptive = AdaptiveMatrix(matrix, tolerance, device=native)
    assert adaptive.format == format
    assert error(adaptive.matvec(X), matrix, X) <= max(tolerance, 1e-6)


def test_the_choice_can_be_inspected(native):
    adaptive = AdaptiveMatrix(normal(SHAPE), 0.2, device=native)
    # The known distortions of a normal variable at 1 bit and at three levels.
    assert list(adaptive.errors) == ["binary", "ternary", "int4"]
    assert list(adaptive.errors.values())[:2] == pytest.approx([0.60, 0.44], rel=0.35)
    assert (
        repr(adaptive) == f"<AdaptiveMatrix (48, 300) in int4: its error of {adaptive.errors['int4']:.2} is within 0.2>"
    )
    assert (adaptive.profile.size, adaptive.nbytes) == (48 * 300, 48 * (160 + 3 * 4))


def with_outliers():
    """Each block has one number that takes all of int8's range, and that `QUIET` ignores."""
    matrix = normal(SHAPE)
    matrix[:, ::128] = 1000 * normal((SHAPE[0], 3), 1)
    return matrix


QUIET = np.where(np.arange(SHAPE[1]) % 128, X, 0)


def test_a_sample_that_a_format_fails_raises_it(native):
    assert AdaptiveMatrix(with_outliers(), 0.05, device=native).format in ("ternary", "int4", "int8")
    adaptive = AdaptiveMatrix(with_outliers(), 0.05, sample=QUIET, device=native)
    assert adaptive.errors["int8"] > 0.05
    assert adaptive.format == "bf16"
    assert error(adaptive.matvec(QUIET), with_outliers(), QUIET) <= 0.05


def test_a_recheck_in_f32_catches_drift(native):
    matrix = with_outliers()
    adaptive = AdaptiveMatrix(matrix, 0.05, recheck=3, device=native)
    errors = [error(adaptive.matvec(QUIET), matrix, QUIET) for _ in range(6)]
    assert min(errors[:2]) > 0.05 > errors[3] > 1e-6 > max(errors[2], errors[5])
    assert adaptive.format == "bf16"


def test_a_matrix_goes_sparse_and_back(native):
    dense = held("int4", SHAPE)
    adaptive = AdaptiveMatrix(dense, device=native)
    for matrix, format in (thinned(dense, 0.95), "sparse"), (dense * 0, "sparse"), (dense, "int4"):
        adaptive.update(matrix)
        assert adaptive.format == format
        assert_product(adaptive.matvec(X), matrix, X)


@pytest.mark.parametrize("shape", [(1, 9), (70, 70), (5, 9001)])
def test_sparse_rows_of_any_length(device, shape):
    matrix, x = thinned(normal(shape), 0.99), normal(shape[1], 1)
    matrix[0, : shape[1] // 6] = 2
    matrix[1:2] = 0
    adaptive, vector = AdaptiveMatrix(matrix, device=device), device.array(x)
    assert adaptive.format == "sparse"
    assert adaptive.nbytes <= 8 * np.count_nonzero(matrix) + 16 * len(matrix)
    assert_product(adaptive.matvec(vector, out=vector if shape[0] == shape[1] else None), matrix, x)
    assert_product(adaptive.matvec(pack(x, "f32", device=device)), matrix, x)


def test_matrices_that_are_empty_or_not_finite_stay_f32(native):
    adaptive = AdaptiveMatrix([[1, np.inf], [1, 2]], 0.5, device=native)
    assert (adaptive.format, adaptive.matvec([1, 1]).numpy().tolist()) == ("f32", [np.inf, 3])
    assert AdaptiveMatrix(np.zeros((2, 0)), device=native).matvec([]).numpy().tolist() == [0, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda on: AdaptiveMatrix([1, 2], device=on), "needs two dimensions"),
        (lambda on: AdaptiveMatrix([[1]], math.nan), "the tolerance must be"),
        (lambda on: AdaptiveMatrix([[1]], recheck=0), "recheck must be"),
        (lambda on: AdaptiveMatrix([[1]], sample=[1, 2], device=on), "vectors of 1 numbers"),
        (lambda on: AdaptiveMatrix([[1]], sample=[math.inf], device=on), "must be finite"),
        (lambda on: AdaptiveMatrix([[1]], device=on).update([[1, 2]]), r"needs the shape \(1, 1\)"),
        (lambda on: AdaptiveMatrix([[0]], device=on).matvec([1, 2]), "cannot multiply the shapes"),
    ],
)
def test_a_wrong_call_says_why(native, call, message):
    with pytest.raises(ValueError, match=message):
        call(native)


@loomc.jit(workgroup=1, cache=False)
def row_sum(x: loomc.Array, out: loomc.Array[loomc.f32]):
    for value in x:
        out[0] += loomc.f32(value)


def test_a_likely_precision_compiles_ahead_and_the_others_on_first_use(vulkan, monkeypatch):
    row_sum.precompile(device=vulkan, x=np.float16).result()
    compiled, start = [], Compilation.__init__
    monkeypatch.setattr(Compilation, "__init__", lambda *args, **named: compiled.append(1) or start(*args, **named))
    for dtype, compiles in ("f2", False), ("f4", True), ("f4", False):
        out, before = np.zeros(1, "f4"), len(compiled)
        row_sum(np.arange(100, dtype=dtype), out, groups=1, device=vulkan)
        assert (out[0], len(compiled) > before) == (4950, compiles)
