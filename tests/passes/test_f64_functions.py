"""exp, log, pow and trigonometry in f64, against mpmath, and arithmetic that must stay exact."""

from pathlib import Path

import numpy as np
import pytest

import loomc
from loomc.backends.reference import execute
from loomc.backends.spirv_tools import disassemble
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options
from loomc.passes.lower import link_f64
from loomc.support.diagnostics import Report, Source
from tools import coefficients
from tools.accuracy import BOUNDS, arguments, errors, evaluate


def flushes_subnormals(device):
    x = np.array([2.0**-1022, 0.25])
    loomc.compile("kernel(1) fn k(mut x: [f64])\n x[0] *= x[1]\nend", lang="flow")["k"](x, groups=1, device=device)
    return x[0] == 0


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("name", BOUNDS)
def test_each_function_is_within_its_bound(driver, name, opt):
    args = arguments(name, 600, np.random.default_rng(opt))
    if flushes_subnormals(driver):
        # The driver flushes subnormals, which also costs the lowest normal numbers their error terms.
        sizes = np.abs([*args, evaluate(name, args, "reference")])
        args = args[:, ~((sizes > 0) & (sizes < 2.0**-960)).any(0)]
    found = errors(name, args, evaluate(name, args, driver, opt))
    assert args[:, found > BOUNDS[name]].T.tolist() == []


def fused(text, *arrays, **options):
    """Run a kernel as it is compiled for a target that fuses. The reference machine's fma does, and lavapipe's not."""
    compilation = Compilation(Source("k.flow", text), "flow", Options(target="hopper", **options))
    compilation.legalized()
    (kernel,) = compilation.kernels()
    buffers = {value: array.reshape(-1).view(np.uint8) for value, array in zip(kernel.args, arrays, strict=True)}
    execute(kernel, buffers, (arrays[-1].size // 256 + 1, 1, 1), Report())


@pytest.mark.parametrize("name", ["exp", "sin", "cos", "tan", "log", "log2", "erfc"])
def test_a_target_that_fuses_keeps_the_bounds(name):
    args = arguments(name, 600, np.random.default_rng(1))
    results = args[0].copy()
    fused(f"kernel fn k(mut y: [f64])\n y[global_id().x] = {name}(y[global_id().x])\nend", results)
    assert args[:, errors(name, args, results) > BOUNDS[name]].T.tolist() == []


def test_pow_keeps_its_bound_on_a_target_that_fuses():
    args = arguments("pow", 600, np.random.default_rng(1))
    x, y = args.copy()
    fused("kernel fn k(y: [f64], mut x: [f64])\n let i = global_id().x\n x[i] = pow(x[i], y[i])\nend", y, x)
    assert args[:, errors("pow", args, x) > BOUNDS["pow"]].T.tolist() == []


def test_powers_that_a_double_holds_are_exact(native):
    bases, powers = np.mgrid[1:90, 0:8].reshape(2, -1)
    assert evaluate("pow", np.array([bases, powers], float), native).tolist() == (bases**powers).tolist()
    assert evaluate("pow", np.array([bases**2, bases * 0 + 0.5]), native).tolist() == bases.tolist()


ROOTS = (
    "kernel fn k(mut x: [f64], mut y: [f64])\n let i = global_id().x\n y[i] = 1 / sqrt(x[i])\n x[i] = sqrt(x[i])\nend"
)


@pytest.mark.parametrize("where", ["emulated", "device"])
def test_roots_on_a_target_that_fuses_are_numpys(where, native):
    rng = np.random.default_rng(2)
    x = np.r_[arguments("log", 3000, rng)[0], np.arange(99.0) ** 2, rng.uniform(0, 4, 3000)]
    if where == "device" and flushes_subnormals(native):
        x = x[~(np.abs(x) < 2.0**-1022)]
    with np.errstate(all="ignore"):
        root, reciprocal = np.sqrt(x), 1 / np.sqrt(x)
    y = x.copy()
    if where == "emulated":
        fused(ROOTS, x, y)
    else:
        loomc.compile(ROOTS, lang="flow")["k"](x, y, threads=x.size, device=native)
    assert list(map(repr, x)) == list(map(repr, root))
    # A root just below a power of two has a reciprocal that is all but a tie.
    ties = np.frexp(root)[0] == 1 - 2**-53
    assert list(map(repr, y[~ties])) == list(map(repr, reciprocal[~ties]))
    np.testing.assert_allclose(y[ties], reciprocal[ties], rtol=2**-52)


@pytest.mark.parametrize("fp", ["strict", "contract", "fast"])
def test_vectors_and_constants_in_a_kernel_with_a_librarys_name(native, fp):
    text = """
    @group(0) @binding(0) var<storage, read_write> v: array<vec4<f64>>;
    @compute @workgroup_size(1) fn f64_exp() {
        for (var i = 0; i < 3; i++) { v[i] = exp(v[i]) * cos(1e22lf) + pow(v[i], vec4(v[3].x)); }
    }"""
    v = np.random.default_rng(0).random((4, 4))
    expected = np.exp(v[:3]) * 0.5232147853951389 + v[:3] ** v[3, 0]
    loomc.compile(text, fp=fp)["f64_exp"](v, groups=1, device=native)
    np.testing.assert_allclose(v[:3], expected, rtol=1e-15)


def test_only_the_functions_that_are_used_are_linked():
    def names(function):
        return loomc.compile(f"kernel fn k(mut y: [f64])\n y[0] = {function}(y[0])\nend", lang="flow").spirv

    assert b"table" in names("sin")
    assert b"table" not in names("exp")


def test_the_coefficients_are_what_the_script_writes():
    assert Path(link_f64.__file__).with_name("coefficients.wgsl").read_text() == coefficients.text()


TWO_SUM = {
    "wgsl": """
        // @no_fma
        @must_use fn error(a: f32, b: f32) -> f32 { let s = a + b; let t = s - a; return (a - (s - t)) + (b - t); }
        @group(0) @binding(0) var<storage, read_write> v: array<vec2f>;
        @compute @workgroup_size(64) fn k(@builtin(local_invocation_index) i: u32) {
            v[i] = vec2(error(v[i].x, v[i].y), v[i].x * v[i].y + 1);
        }""",
    "flow": """
        // @no_fma
        fn error(a, b)
          let t = a + b - a
          return (a - (a + b - t)) + (b - t)
        end
        kernel(64) fn k(mut v: [vec2f])
          let i = local_index()
          v[i] = vec2(error(v[i].x, v[i].y), v[i].x * v[i].y + 1)
        end""",
}


@loomc.jit(fp="strict")
def error(a, b):
    t = a + b - a
    return (a - (a + b - t)) + (b - t)


@loomc.jit(workgroup=64, fp="fast")
def k(v: loomc.Array[loomc.vec2f]):
    i = loomc.local_index()
    v[i] = loomc.vec2(error(v[i].x, v[i].y), v[i].x * v[i].y + 1)


@pytest.mark.parametrize("lang", ["wgsl", "flow", "python"])
def test_one_function_can_keep_its_arithmetic(native, spirv_tools, lang):
    module = k.compile() if lang == "python" else loomc.compile(TWO_SUM[lang], lang=lang, fp="fast")
    v = np.random.default_rng(0).standard_normal((64, 2), np.float32)
    expected = v.sum(1, float) - v.sum(1)
    module["k"](v, groups=1, device=native)
    assert v[:, 0].tolist() == expected.tolist()
    assert " Fma " in disassemble(module.spirv)


def test_a_stray_no_fma_warns():
    with pytest.warns(loomc.KernelWarning, match="2:4: warning: @no_fma has no effect here"):
        loomc.compile("kernel fn k()\n// @no_fma\nend", lang="flow")
