"""Kernels that use f16, on devices that are made to lack it, against NumPy's float16."""

import numpy as np
import pytest

import loomc
from loomc.runtime import DeviceError

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ARITHMETIC = {"f16", "uniform16", "immediate16", "subgroup_extended_types"}


@pytest.fixture(params=["vulkan", "vulkan without storage", "wgpu without storage"])
def missing(request, monkeypatch):
    device = request.getfixturevalue(request.param.split()[0])
    missing = ARITHMETIC | ({"storage16"} if "without" in request.param else set())
    monkeypatch.setattr(device._backend, "features", device.features - missing)
    return device


def run(text, *args, device, lang="wgsl", **grid):
    with pytest.warns(loomc.KernelWarning, match="has no f16, so kernel 'k' emulates f16"):
        loomc.compile(text, lang=lang, cache=False)["k"](*args, device=device, **grid)


def test_every_operation_rounds_to_f16(missing):
    text = """kernel(64) fn k(a: [f16], b: [f16], mut out: [vec4h], mut whole: [i32], step: f16)
      let i = global_id().x
      if i < len(a)
        out[i] = vec4(a[i] + b[i] + step, a[i] * b[i], min(a[i], -b[i]), f16(f32(a[i]) * 1.0009765625))
        whole[i] = i32(a[i] - b[i])
      end
    end"""
    a, b = np.random.default_rng(0).integers(2**16, size=(2, 1000), dtype="u2").view("f2")
    a, b, step = np.nan_to_num(a, nan=np.nan), np.where(np.isnan(b), 0, b), np.float16(0.3)
    out, whole = np.zeros((1000, 4), "f2"), np.zeros(1000, "i4")
    run(text, a, b, out, whole, step, lang="flow", threads=1000, device=missing)
    expected = [a + b + step, a * b, np.fmin(a * 1, -b), (a.astype("f4") * np.float32(1 + 2**-10)).astype("f2")]
    np.testing.assert_array_equal(out.T, expected)
    np.testing.assert_array_equal(whole, np.nan_to_num(a - b).astype("i4"))


LAYOUTS = """
enable f16, subgroups;
struct Item { tag: u32, half: f16, three: vec3h, wide: f64 }
struct Items { count: atomic<u32>, items: array<Item> }
@group(0) @binding(0) var<storage, read_write> table: Items;
@group(0) @binding(1) var<storage, read_write> halves: array<f16>;
@group(0) @binding(2) var<uniform> turn: mat2x2h;
var<workgroup> passed: array<Item, 2>;
var<private> weights = array(0.5h, 4h);

@compute @workgroup_size(2) fn k(@builtin(local_invocation_index) i: u32) {
    passed[i] = table.items[i];
    workgroupBarrier();
    var item = passed[1 - i];
    item.three = vec3(turn * item.three.xy, item.three.z * weights[i]);
    item.tag = bitcast<u32>(bitcast<vec4h>(vec2(item.tag, 0x3c00)).zy);
    item.wide += f64(item.half);
    table.items[i] = item;
    atomicAdd(&table.count, arrayLength(&table.items) + arrayLength(&halves));
    halves[i + 1] += subgroupAdd(item.half) + halves[100];
}"""


def test_memory_keeps_its_layout(missing):
    items = [{"tag": 0x40004200 + i, "half": 1.5 + i, "three": [1, 2 + i, 3], "wide": 0.1} for i in range(2)]
    formats, offsets = ["u4", "f2", "3f2", "f8"], [0, 4, 8, 16]
    dtype = np.dtype({"names": list(items[0]), "formats": formats, "offsets": offsets, "itemsize": 24})
    raw, halves = np.zeros(56, "u1"), np.arange(4, dtype="f2")
    found = raw[8:].view(dtype)
    found[:] = [tuple(item.values()) for item in items]
    run(LAYOUTS, raw, halves, np.array([[0, 1], [2, 0]], "f2"), groups=1, device=missing)
    assert raw[:4].view("u4") == [12]
    assert found["tag"].tolist() == [0x40003C00] * 2
    assert (found["half"].tolist(), found["wide"].tolist()) == ([2.5, 1.5], [0.1 + 2.5, 0.1 + 1.5])
    assert found["three"].tolist() == [[6, 1, 1.5], [4, 1, 12]]
    assert halves.tolist() == [0, 5, 6, 3]


def test_an_odd_length_works(missing):
    text, x = "kernel fn k(mut x: [f16])\n x[local_index()] += f16(len(x))\nend", np.ones(3, "f2")
    run(text, x, lang="flow", groups=1, device=missing)
    assert x.tolist() == [4, 4, 4]


def test_other_atomics_beside_f16_are_refused_without_storage(vulkan, monkeypatch):
    monkeypatch.setattr(vulkan._backend, "features", vulkan.features - {"f16", "storage16"})
    text = "struct S(n: i32, h: f16)\nkernel fn k(mut s: [S])\n atomic_min(s[0].n, 1)\nend"
    with pytest.raises(loomc.CompileError, match=r":3:.*atomics on u32 only"):
        run(text, np.zeros(8, "u1"), lang="flow", groups=1, device=vulkan)


def test_f16_and_f64_fall_back_together(vulkan, monkeypatch):
    monkeypatch.setattr(vulkan._backend, "features", vulkan.features - {"f16", "f64"})
    x, y = np.array([0.1], "f2"), np.array([1 / 3])
    monkeypatch.setattr(vulkan._backend, "allows_df64", True)
    source = "kernel(1) fn k(x: [f16], mut y: [f64])\n y[0] += f64(x[0] * 3)\nend"
    run(source, x, y, lang="flow", groups=1, device=vulkan)
    assert y[0] == pytest.approx(1 / 3 + float(x[0] * 3), rel=2**-44)


def test_a_binary_from_elsewhere_is_refused(vulkan, monkeypatch, tmp_path):
    (tmp_path / "k.spv").write_bytes(loomc.compile("kernel fn k(mut x: [f16])\n x[0] *= x[1]\nend", lang="flow").spirv)
    monkeypatch.setattr(vulkan._backend, "features", vulkan.features - {"f16"})
    with pytest.raises(DeviceError, match="needs f16"):
        loomc.load(tmp_path / "k.spv", unchanged=True)["k"](np.ones(2, "f2"), groups=1, device=vulkan)
