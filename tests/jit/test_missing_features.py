"""A device that lacks f64 or some atomics gives the same answers, or says what it lacks."""

import math

import numpy as np
import pytest

import loomc
from loomc.driver.compiler import Compilation
from loomc.lib import ops
from loomc.runtime import DeviceError
from loomc.runtime.device import Chip
from loomc.runtime.devices import open_device
from loomc.support import targets
from tests.conftest import need

ATOMICS = {"f32_atomics", "workgroup_f32_atomics", "workgroup_int64_atomics"}
EDGES = [0, -0.0, math.inf, -math.inf, math.nan, 1e300, 1e-60, math.pi, -5e-324, 1 + 2**-52, 1, -0.9, 2.0**31 - 0.5]
EDGES += [
    2.0**-149 * 1.5,
    2.0**-150,
    2.0**-126 - 2.0**-150,
    2.0**128 - 2.0**103,
    1 + 2**-24,
    1 + 2**-11 + 2**-40,
    -(2.0**63),
]


@pytest.fixture(scope="module", params=["vulkan", "wgpu"])
def poor(request):
    with open_device(request.param) as backend:
        backend.features -= {"f64", *ATOMICS}
        yield loomc.Device(backend)


def doubles():
    rng = np.random.default_rng(0)
    scaled = rng.standard_normal(2000) * np.exp2(rng.uniform(-160, 140, 2000))
    return np.concatenate([EDGES, scaled, rng.integers(-(2**63), 2**63, 500).view(float)])


def same_bits(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    bits = f"u{found.itemsize}"
    return found.dtype == expected.dtype and np.all(
        (found.view(bits) == expected.view(bits)) | (found != found) & (expected != expected)
    )


def evaluate(device, expression, a, b=None, result="f64"):
    given = f"{a.dtype.kind}{8 * a.itemsize}"
    text = f"""kernel fn k(x: [{given}], y: [{given}], mut out: [{result}])
      let a = x[global_id().x]
      let b = y[global_id().x]
      out[global_id().x] = {expression}
    end"""
    out = np.zeros(len(a), f"{result[0]}{int(result[1:]) // 8}")
    loomc.compile(text, lang="flow")["k"](a, a if b is None else b, out, threads=len(a), device=device)
    return out


@pytest.mark.parametrize("poor", ["vulkan"], indirect=True)
def test_the_array_functions_keep_the_bits_of_doubles(poor, monkeypatch):
    monkeypatch.setattr(Compilation, "paranoid", False)
    x = np.array([1e300, 1e-60, math.pi, -5e-324, 1 + 2**-52, 1.0])
    held = poor.array(x)
    assert same_bits(ops.sort(held).numpy(), np.sort(x))
    assert (ops.min(held), ops.max(held)) == (-5e-324, 1e300)
    assert same_bits(ops.where(ops.greater(held, 1.0), held, 1e-310).numpy(), np.where(x > 1, x, 1e-310))
    assert same_bits(ops.full(2, 1e300, np.float64, device=poor).numpy(), [1e300] * 2)
    assert same_bits(ops.arange(0.1, 0.5, 0.1, np.float64, device=poor).numpy(), np.arange(0.1, 0.5, 0.1))
    edges = [0, 1e-100, 1 + 2**-52, 1e301]
    assert ops.histogram(held, edges)[0].numpy().tolist() == np.histogram(x, edges)[0].tolist()


def test_comparisons_are_exact(poor):
    a, b = (np.append(each, doubles()) for each in np.meshgrid(EDGES, EDGES))
    b[-2000:] = np.nextafter(np.nan_to_num(a[-2000:]), 0)
    found = evaluate(poor, "u32(a < b) + 2 * u32(a <= b) + 4 * u32(a == b) + 8 * u32(a != b)", a, b, "u32")
    assert np.array_equal(found, (a < b) + 2 * (a <= b) + 4 * (a == b) + 8 * (a != b))
    quiet = np.where(np.isnan(a), math.nan, a)
    found = evaluate(poor, "max(min(a, b), -abs(b))", quiet, b)
    np.testing.assert_array_equal(found, np.fmax(np.fmin(quiet, b), -abs(b)))


def test_conversions_of_floats_are_exact(poor):
    a = doubles()
    with np.errstate(all="ignore"):
        assert same_bits(evaluate(poor, "f32(a)", a, result="f32"), singles := a.astype(np.float32))
        assert same_bits(evaluate(poor, "f64(a)", singles), singles.astype(float))
        if "f16" in poor.features:
            normal = a[(abs(a) > 2**-14) & (abs(a) < 65504)]
            assert same_bits(evaluate(poor, "f16(a)", normal, result="f16"), normal.astype(np.float16))


@pytest.mark.parametrize("scalar", ["i32", "u32", "i64", "u64"])
def test_conversions_of_integers_are_exact(poor, scalar):
    limits, rng = np.iinfo(f"{scalar[0]}{int(scalar[1:]) // 8}"), np.random.default_rng(1)
    whole = rng.integers(limits.min, limits.max, 999, limits.dtype) >> rng.integers(0, limits.bits, 999, limits.dtype)
    whole = np.append(whole, np.array([0, limits.min, limits.max], limits.dtype))
    assert same_bits(evaluate(poor, "f64(a)", whole), whole.astype(float))
    a, highest = doubles(), limits.max if limits.bits == 32 else int(math.nextafter(limits.max, 0))
    expected = [0 if math.isnan(each) else int(min(max(each, limits.min), highest)) for each in a.tolist()]
    assert evaluate(poor, f"{scalar}(a)", a, result=scalar).tolist() == expected


def test_pairs_must_be_asked_for():
    with open_device("vulkan") as backend:
        backend.features -= {"f64"}
        device = loomc.Device(backend)
        x = device.array(np.array([math.pi, 1e300]))
        with pytest.raises(DeviceError, match=r"(?s)needs f64.*f64='df64'.*allow_df64.*\.flow:\d+:\d+"):
            ops.add(x, x)
        device.allow_df64()
        assert ops.add(x, x).numpy()[0] == pytest.approx(2 * math.pi, rel=2**-44, abs=0)
        assert ops.max(x) == 1e300


SUMS = """struct Totals { sum: atomic<f32>, last: atomic<f32>, plain: vec2f }
@group(0) @binding(0) var<storage, read_write> totals: Totals;
@group(0) @binding(1) var<storage, read_write> olds: array<f32>;
var<workgroup> partial: array<atomic<f32>, 2>;
@compute @workgroup_size(32) fn main(@builtin(global_invocation_id) id: vec3u) {
    atomicSub(&partial[id.x % 2], 0.25);
    workgroupBarrier();
    olds[id.x] = atomicAdd(&totals.sum, -atomicLoad(&partial[1]));
    if id.x == 0 { atomicExchange(&totals.last, totals.plain.y); totals.plain *= 2; }
}"""


@pytest.mark.parametrize("opt", [0, 2])
def test_f32_atomics_fall_back_on_compare_exchange(poor, opt):
    totals, olds = np.float32([0, 0, 1.5, 2.5]), np.zeros(320, np.float32)
    kernel = loomc.compile(SUMS, opt=opt)["main"]
    kernel(totals.view(np.uint8), olds, groups=10, device=poor)
    assert totals.tolist() == [1280, 2.5, 3, 5] and sorted(olds) == list(range(0, 1280, 4))
    assert "f32_atomics" not in kernel._variant.artifact(poor._backend).reflection["features"]


def test_workgroup_atomics_on_64_bits_need_their_own_feature(poor, tmp_path):
    need(poor, "int64")
    module = loomc.compile("""@group(0) @binding(0) var<storage, read_write> out: u64; var<workgroup> most: atomic<u64>;
        @compute @workgroup_size(1) fn main() { atomicMax(&most, out); out = atomicLoad(&most); }""")
    (tmp_path / "k.spv").write_bytes(module.spirv)
    for each in (module, loomc.load(tmp_path / "k.spv", unchanged=True)):
        with pytest.raises(DeviceError, match="needs workgroup_int64_atomics, which"):
            each["main"](np.zeros(1, np.uint64), groups=1, device=poor)


@pytest.mark.parametrize("target", [None, "hopper"])
@pytest.mark.parametrize("driver", ["NVIDIA", "Dozen", "NVK", "venus", ""])
def test_only_nvidias_own_driver_is_trusted_to_fuse(vulkan, monkeypatch, driver, target):
    monkeypatch.setattr(vulkan._backend, "chip", Chip(0x10DE, 0x2684, driver))
    variant = loomc.compile("@compute @workgroup_size(1) fn main() {}", target=target)["main"]._variant
    machine = variant.options(vulkan._backend).machine
    assert [getattr(machine, each) for each in targets.PROMISES] == [driver == "NVIDIA"] * len(targets.PROMISES)


def test_a_binary_that_counts_on_fusing_says_so(vulkan, monkeypatch, tmp_path):
    monkeypatch.setattr(vulkan._backend, "features", vulkan.features - {"fused_fma"})
    x, source = np.float32([1 + 2**-12]), "kernel(1) fn k(mut x: [f32])\n x[0] = two_product(x[0], x[0]).error\nend"
    for target in ("hopper", "generic"):
        (tmp_path / f"{target}.spv").write_bytes(loomc.compile(source, lang="flow", target=target).spirv)
    with pytest.raises(DeviceError, match="needs fused_fma"):
        loomc.load(tmp_path / "hopper.spv")["k"](x, groups=1, device=vulkan)
    loomc.load(tmp_path / "generic.spv")["k"](x, groups=1, device=vulkan)
    assert x[0] == 2**-24
