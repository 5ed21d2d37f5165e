"""What neither loomc nor a driver may do to float arithmetic by default, and what `fast` and WGSL leave to hardware."""

import itertools
import math

import numpy as np
import pytest

import loomc
from loomc import Array, f32
from loomc.backends.spirv_tools import disassemble
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options
from loomc.support.diagnostics import Source
from loomc.support.targets import FLOAT_CONTROLS
from tests.conftest import need

#: Each expression, which both languages spell alike, with IEEE's result.
SPECIAL = {
    "T(abs(nan) >= 0)": 0,
    "T(-abs(nan) <= 0)": 0,
    "T(nan != nan)": 1,
    "T(nan == nan)": 0,
    "T(nan * nan >= 0)": 0,
    "T(!(nan < 1))": 1,
    "select(nan, 1, nan > 1)": np.nan,
    "max(min(nan, 1), 0)": 1,
    "min(max(nan, 0), 1)": 0,
    "nan * 0": np.nan,
    "huge * 0": np.nan,
    "huge - huge": np.nan,
    "huge / huge": np.nan,
    "-zero + 0": 0.0,
    "0 - zero": 0.0,
    "zero * -1": -0.0,
}


def kernel(lang, scalar, expressions, names):
    lines = [f"let {name} = x[{at}]" for at, name in enumerate(names)]
    lines += [f"y[{at}] = {each}" for at, each in enumerate(expressions)]
    if lang == "flow":
        return "\n".join([f"let T = {scalar}", "kernel(1) fn k(x: [T], mut y: [T])", *lines, "end"])
    return f"""alias T = {scalar};
        @group(0) @binding(0) var<storage> x: array<T>;
        @group(0) @binding(1) var<storage, read_write> y: array<T>;
        @compute @workgroup_size(1) fn k() {{ {"; ".join(lines)}; }}"""


def results(device, lang, dtype, expressions, **values):
    x, y = np.array([*values.values()], dtype), np.zeros(len(expressions), dtype)
    loomc.compile(kernel(lang, f"f{8 * x.itemsize}", expressions, values), lang=lang)["k"](
        x, y, groups=1, device=device
    )
    return dict(zip(expressions, map(repr, y.tolist()), strict=True))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("lang", ["wgsl", "flow"])
def test_special_values_are_not_assumed_away(device, lang, dtype):
    found = results(device, lang, dtype, [*SPECIAL, "exp2(nan)", "T(exp2(nan) > -1)"], nan=np.nan, huge=np.inf, zero=0)
    # WGSL's f32 functions are the driver's, and SwiftShader's give a number here. The comparison must see that value.
    power, compared = float(found.pop("exp2(nan)")), float(found.pop("T(exp2(nan) > -1)"))
    assert compared == (power > -1) and (np.isnan(power) or (lang, dtype) == ("wgsl", "f4"))
    assert found == {text: repr(float(value)) for text, value in SPECIAL.items()}


def extremes(out, x, y):
    """Each line has its own operands, so that no two share a comparison."""
    out[0] = min(x[0], y[0])
    out[1] = max(x[1], y[1])
    out[2] = x[2] if x[2] <= y[2] else y[2]
    out[3] = min(max(x[3], 0.0), 1.0)
    out[4] = max(-2.0, min(2.0, x[4]))
    best = y[5]
    if not x[5] < best:
        best = x[5]
    out[5] = best
    out[6] = -x[6] if x[6] < 0 else x[6]
    out[7], out[8], out[9], out[10] = x[7] * math.inf, x[8] - math.inf, x[9] / math.inf, -math.inf / x[10]
    out[11], out[12], out[13] = float(x[11] < math.inf), float(x[12] == -math.inf), float(abs(x[13]) <= math.inf)


def test_a_clamp_keeps_nan_without_float_controls(vulkan, monkeypatch):
    @loomc.jit
    def clamps(x: Array[loomc.f32]):
        x[0], x[1], x[2] = max(x[0], 0.0), min(max(x[1], 0.0), 1.0), max(min(x[2], 1.0), 0.0)

    monkeypatch.setattr(vulkan._backend, "features", vulkan._backend.features - FLOAT_CONTROLS)
    clamps(x := np.full(3, np.nan, np.float32), threads=1, device=vulkan)
    assert np.isnan(x).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_choices_and_infinite_constants_keep_special_values(driver, dtype):
    @loomc.jit
    def rows(out: Array[None, 2], x: Array[None, 2], y: Array[None, 2]):
        i = loomc.global_id().x
        extremes(out[i], x[i], y[i])

    pairs = np.array([*itertools.product([np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -3], repeat=2)], dtype)
    x, y = (np.repeat(each[:, None], 14, 1) for each in pairs.T)
    found, expected = np.zeros_like(x), np.zeros_like(x)
    rows(found, x, y, threads=len(x), device=driver)
    with np.errstate(all="ignore"):
        for row in zip(expected, x, y, strict=True):
            extremes(*row)
    np.testing.assert_array_equal(found.astype(str), expected.astype(str))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("lang", ["wgsl", "flow"])
def test_nothing_is_reassociated(driver, lang, dtype):
    big = float(np.finfo(dtype).max)
    wanted = {"(big + one) - big": "0.0", "one + 1e30 - 1e30": "0.0", "big * 4 * 0.25": "inf", "big * 3 / 3": "inf"}
    assert results(driver, lang, dtype, wanted, big=big, one=1) == wanted


def test_kahans_sum_survives(driver):
    @loomc.jit(workgroup=1)
    def compensated(out: Array[f32], x: Array[f32]):
        total, lost = 0.0, 0.0
        for value in x:
            term = value - lost
            larger = total + term
            lost = (larger - total) - term
            total = larger
        out[0] = total

    out = np.zeros(1, np.float32)
    compensated(out, np.float32([1] + [1e-8] * 50_000), threads=1, device=driver)
    assert out[0] == pytest.approx(1.0005, abs=1e-6)


def test_subnormals_are_kept_where_the_driver_can(native):
    # The lavapipe that limits loops keeps them unasked, and so does NVIDIA's driver, whose control is for f16.
    if native.kind == "vulkan" and not native._backend.limits.loop_iterations and "subnormals16" not in native.features:
        need(native, "subnormals32")
    wanted = {"tiny * half": repr(2.0**-141), "floor(-tiny)": "-1.0", "T(tiny > 0)": "1.0", "tiny / 4": repr(2.0**-142)}
    assert results(native, "flow", "f4", wanted, tiny=2.0**-140, half=0.5) == wanted


def test_doubles_have_exact_quotients_and_remainders_in_wgsl_too(device):
    wanted = {"a % a": "0.0", "a / a": "1.0", "big % a": repr(1e300 % 49), "sqrt(a)": "7.0"}
    assert results(device, "wgsl", "f8", wanted, a=49, big=1e300) == wanted


def assembly(lang, scalar, expression, **options):
    source = Source("k", kernel(lang, scalar, [expression], ["a", "b"]))
    return disassemble(Compilation(source, lang, Options(**options)).artifact().code)


@pytest.mark.parametrize(
    ("lang", "fp", "native"), [("wgsl", "contract", True), ("flow", "fast", True), ("flow", "contract", False)]
)
def test_hardware_approximates_only_for_wgsl_and_fast(spirv_tools, lang, fp, native):
    text = assembly(lang, "f32", "sin(a) % b + a", fp=fp, target="hopper")
    assert (" Sin " in text, "OpFRem" in text, "DenormPreserve" not in text) == (native,) * 3
    assert ("NoContraction" in text, "SignedZeroInfNanPreserve" in text) == (fp != "fast",) * 2


@pytest.mark.parametrize(("target", "trusted"), [("rdna", False), ("generic", False), ("hopper", True)])
def test_only_a_driver_that_is_known_to_divides_doubles(spirv_tools, target, trusted):
    assert ("OpFDiv %double" in assembly("wgsl", "f64", "a / b", target=target)) == trusted


def test_wgpu_runs_a_binary_that_is_not_strict(wgpu, tmp_path):
    source, path = Source("k", kernel("flow", "f32", ["a / b + a"], ["a", "b"])), tmp_path / "k.spv"
    path.write_bytes(Compilation(source, "flow", Options(target="wgpu")).artifact().code)
    y = np.zeros(1, np.float32)
    loomc.load(path, unchanged=True)["k"](np.float32([6, 3]), y, groups=1, device=wgpu)
    assert y[0] == 8
    path.write_bytes(Compilation(source, "flow", Options(target="wgpu", fp="strict")).artifact().code)
    with pytest.raises(loomc.runtime.DeviceError, match="exact"):
        loomc.load(path, unchanged=True)["k"](np.float32([6, 3]), y, groups=1, device=wgpu)
