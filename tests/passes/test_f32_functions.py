"""Division and the functions of f32 and f16, against mpmath and IEEE's results."""

import math
from functools import cache

import numpy as np
import pytest

import loomc
from loomc.backends.reference import execute
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options
from loomc.passes.lower import link_f32
from loomc.support.diagnostics import Report, Source
from tests.passes.test_f64_functions import flushes_subnormals
from tools import accuracy, coefficients

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAMES = list(accuracy.bounds("f4"))
#: What lavapipe cannot run, since its fma rounds twice. That of the reference machine rounds once.
FUSING = {
    "nvidia": Options(target="hopper"),
    "flushing": Options(target="hopper", float_controls=("specials32",)),
    "others": Options(target="hopper", missing=("tight_approximations", "divides_f64")),
}


@pytest.fixture(autouse=True)
def verified():
    """The libraries are large, and `test_every_lane_is_computed` verifies their IR."""


@cache
def arguments(name, dtype):
    return accuracy.arguments(name, 20_000 if name in accuracy.ROUNDED else 300, np.random.default_rng(0), dtype)


@cache
def beyond(name, dtype, results):
    """Devices mostly agree to the bit, so their results are judged once."""
    args = arguments(name, dtype)
    found = accuracy.errors(name, args, np.frombuffer(results, dtype))
    return args[:, found > accuracy.bounds(dtype)[name]].T.tolist()


@pytest.mark.parametrize("name", NAMES)
def test_each_is_within_its_bound(device, name):
    assert beyond(name, "f4", accuracy.evaluate(name, arguments(name, "f4"), device).tobytes()) == []


@pytest.mark.parametrize(
    ("dtype", "name"),
    [("f2", name) for name in ("sin", "exp", "div", "rem", "ldexp")] + [("f8", name) for name in accuracy.ROUNDED],
)
def test_other_widths(device, dtype, name):
    wrong = beyond(name, dtype, accuracy.evaluate(name, arguments(name, dtype), device).tobytes())
    if wrong and dtype == "f8" and flushes_subnormals(device):
        # The bounds then hold only for arguments and results that are normal.
        args = np.array(wrong).T
        sizes = abs(np.array([*args, accuracy.evaluate(name, args, loomc.device("reference"))]))
        wrong = args[:, ~((sizes > 0) & (sizes < np.finfo(dtype).tiny)).any(0)].T.tolist()
    assert wrong == []


def as_compiled_for(options, name, args):
    compilation = Compilation(Source("k.flow", accuracy.source(name, args)), "flow", options)
    compilation.legalized()
    (kernel,), results = compilation.kernels(), np.zeros_like(args[0])
    buffers = {value: each.reshape(-1).view(np.uint8) for value, each in zip(kernel.args, (args, results), strict=True)}
    execute(kernel, buffers, (results.size // 256 + 1, 1, 1), Report())
    return results.tobytes()


@pytest.mark.parametrize(
    ("kind", "dtype", "name"),
    [("nvidia", "f4", name) for name in NAMES]
    + [("flushing", "f4", name) for name in ("exp", "pow", "div", "tan")]
    + [("others", dtype, name) for dtype in ("f4", "f8") for name in ("div", "sqrt", "rem")],
)
def test_targets_that_fuse_keep_the_bounds(kind, dtype, name):
    assert beyond(name, dtype, as_compiled_for(FUSING[kind], name, arguments(name, dtype))) == []


@pytest.mark.parametrize("opt", [0, 2])
def test_every_lane_is_computed(device, opt, monkeypatch):
    monkeypatch.setattr(Compilation, "paranoid", True)
    text = "kernel(1) fn k(mut v: [vec2f])\n v[0] = sin(v[0]) / 3 + v[1] % 7\nend"
    v = np.float32([[1e8, -1e30], [1e9, -1e20]])
    wanted = np.sin(v[0].astype(float)) / 3 + np.fmod(v[1], 7)
    loomc.compile(text, lang="flow", opt=opt)["k"](v, groups=1, device=device)
    np.testing.assert_allclose(v[0], wanted, rtol=3e-7)


def test_constants_give_what_variables_do(device):
    """Where the host has no answer to fold, the library computes it from constants."""
    calls = ["sin(big)", "big % 3", "exp(-big)", "exp(big)", "log(-big)", "log(zero)", "big / zero", "pow(zero, -1)"]
    lines = [f" y[{at}] = {call}" for at, call in enumerate(calls)]
    text = "\n".join(["kernel(1) fn k(mut y: [f32])", " let mut big = 1e8", " let mut zero = 0.0", *lines, "end"])
    y = np.zeros(len(calls), np.float32)
    loomc.compile(text, lang="flow")["k"](y, groups=1, device=device)
    np.testing.assert_array_equal(y, np.float32([math.sin(1e8), 1, 0, np.inf, np.nan, -np.inf, np.inf, np.inf]))


def test_python_kernels_are_accurate_too(device):
    @loomc.jit(workgroup=1)
    def far(x: loomc.Array[loomc.f32]):
        x[0], x[1], x[2], x[3] = math.sin(x[0]), math.sinh(x[1]), math.log(x[2]), x[3] / (x[3] * 2e30)

    x = np.float32([1e8, 1e-5, 1.0001, 1e8])
    wanted = [math.sin(x[0]), math.sinh(x[1]), math.log(x[2]), 0.5e-30]
    far(x, groups=1, device=device)
    np.testing.assert_allclose(x, wanted, rtol=3e-7)


def test_the_coefficients_are_what_the_script_writes():
    assert (link_f32.FOLDER / "coefficients.wgsl").read_text() == coefficients.f32_text()
