"""expm1, log1p, erf and erfc in f32 and f16, against the C library's doubles."""

import math

import numpy as np
import pytest

import loomc
from loomc.driver import f32
from tools import f64_coefficients

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FUNCTIONS = {"expm1": np.expm1, "log1p": np.log1p, "erf": np.vectorize(math.erf), "erfc": np.vectorize(math.erfc)}
KERNEL = """let T = f32
kernel fn k(x: [T], mut y: [vec4<T>])
  let i = global_id().x
  if i < len(x)
    y[i] = vec4(expm1(x[i]), log1p(x[i]), erf(vec2(x[i])).y, erfc(x[i]))
  end
end"""


def bounds(x):
    """In ULP. Vulkan allows exp(y) 3 + 2 |y|, and the rounding of x^2 costs erfc up to x^2 more."""
    return {"expm1": 8 + 2 * abs(x), "log1p": 4, "erf": 4, "erfc": 10 + 3 * x * x}


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_each_is_within_its_bound(device, dtype):
    rng = np.random.default_rng(0)
    sizes = [0, 0.5, 1, 10.1, 88.72, 88.73, 3e38, np.inf, np.nan, *np.exp2(rng.uniform(-40, 40, 2000))]
    sizes = np.concatenate([sizes, rng.uniform(0, 2, 4000), rng.uniform(0, 10, 2000), 1 - np.exp2(-np.arange(25.0))])
    given = np.append(sizes, -sizes).astype(dtype)
    found, x, limits = np.zeros((given.size, 4), dtype), given.astype(float), np.finfo(dtype)
    kernel = loomc.compile(KERNEL, lang="flow", defines={"T": f"f{limits.bits}"})["k"]
    kernel(given, found, threads=given.size, device=device)
    for results, (name, function) in zip(found.T, FUNCTIONS.items(), strict=True):
        exact = function(x)
        rounded = exact.astype(dtype)
        special = ~np.isfinite(rounded) | (x == 0)
        # A driver may give the greatest f16 for one that overflows.
        special &= ~(np.isinf(rounded) & np.isfinite(exact) & (dtype == "f2"))
        assert list(map(repr, results[special])) == list(map(repr, rounded[special])), name
        allowed = (bounds(x)[name] if dtype == "f4" else 1) * np.spacing(abs(rounded)).astype(float) + float(
            limits.tiny
        )
        assert x[np.isfinite(rounded) & ~(abs(results - exact) <= allowed) & ~special].tolist() == [], name


def test_python_names_them_as_math_does(native):
    @loomc.jit(workgroup=1)
    def gelu(x: loomc.Array[loomc.f32]):
        x[0] = 0.5 * x[0] * (1 + math.erf(x[0] / math.sqrt(2)))

    x = np.ones(1, "f4")
    gelu(x, groups=1, device=native)
    assert x[0] == pytest.approx(0.5 * (1 + math.erf(0.5**0.5)), rel=1e-6)


def test_the_coefficients_are_what_the_script_writes():
    assert (f32.FOLDER / "coefficients.wgsl").read_text() == f64_coefficients.f32_text()
