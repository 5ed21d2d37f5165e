"""Constant tables and local arrays of thousands of elements, which a driver must not be given element by element."""

import numpy as np
import pytest

import loomc
from loomc import Array, f32, u32
from loomc.backends.spirv_tools import disassemble
from loomc.support.limits import CONSTANT_ELEMENTS

TABLE = (np.arange(2048) * 0.5 + 0.25).tolist()
LISTED = ", ".join(map(str, TABLE))
INDICES = np.uint32([0, 1, 700, 2047, 5, 1024, 33, 2046])
EXPECTED = np.float32(TABLE)[INDICES].tolist()


def wgsl(declarations, body, **options):
    source = f"""{declarations}
        @group(0) @binding(0) var<storage, read_write> out: array<f32>;
        @group(0) @binding(1) var<storage> indices: array<u32>;
        @compute @workgroup_size(8) fn main(@builtin(local_invocation_index) i: u32) {{ let k = indices[i]; {body} }}"""
    return loomc.compile(source, **options)["main"]


def launched(kernel, device):
    out = np.zeros(8, np.float32)
    kernel(out, INDICES, groups=1, device=device)
    return out.tolist()


@pytest.mark.parametrize(
    ("declarations", "body"),
    [
        (f"const table = array<f32, 2048>({LISTED});", "out[i] = table[k];"),
        (f"var<private> table = array<f32, 2048>({LISTED});", "table[k ^ 1] = 0; out[i] = table[k];"),
        ("", f"var a = array<f32, 2048>({LISTED}); var b = a; a[k] = 1; b[k ^ 1] = 2; out[i] = a[k] * b[k];"),
        ("", "var a: array<f32, 2048>; a[k] = f32(k) / 2; out[i] = a[k] + a[k ^ 1] + 0.25;"),
    ],
    ids=["constant", "private", "copied", "zeroed"],
)
@pytest.mark.parametrize("opt", [0, 2])
def test_wgsl(device, declarations, body, opt):
    if "var b" in body and device._backend.chip.driver == "NVIDIA":
        pytest.skip("its driver refuses 16 KiB of local arrays")
    assert launched(wgsl(declarations, body, opt=opt), device) == EXPECTED


def test_wgpu_keeps_from_nvidia_the_arrays_that_would_lose_the_device(wgpu, monkeypatch):
    def kernel(count):
        body = f"var a: array<f32, 2048>; a[k] = 1;\nvar b: array<f32, {count}>; b[i] = 2; out[i] = a[i] + b[k];"
        return wgsl("", body, cache=False)

    assert launched(kernel(1023), wgpu) == [3, 3, 0, 0, 0, 0, 0, 0]
    monkeypatch.setattr(wgpu._backend, "chip", wgpu._backend.chip._replace(driver="NVIDIA"))
    monkeypatch.setattr(wgpu._backend, "limits", wgpu._backend.limits._replace(loop_iterations=0))
    with pytest.raises(loomc.CompileError, match=r":4:\d+: error: kernel 'main' has 12,288 bytes of local arrays"):
        launched(kernel(1024), wgpu)


def test_flow(device):
    source = f"""let TABLE: [f32; 2048] = [{LISTED}]
    kernel(8) fn main(mut out: [f32], indices: [u32])
      out[local_index()] = TABLE[indices[local_index()]]
    end"""
    assert launched(loomc.compile(source, lang="flow")["main"], device) == EXPECTED


def test_python(device):
    @loomc.jit(workgroup=8)
    def main(out: Array[f32], indices: Array[u32]):
        i = loomc.local_index()
        same = [out[i] + 1] * 2048
        same[indices[i] ^ 1] = 0
        out[i] = TABLE[indices[i]] * same[indices[i]]

    assert launched(main, device) == EXPECTED


def test_a_table_of_structs_with_bools(device):
    rows = ", ".join(f"Row({str(k % 3 == 0).lower()}, vec3({k}, 0, {-k}))" for k in range(2048))
    declarations = f"struct Row {{ odd: bool, at: vec3f }} const rows = array({rows});"
    kernel = wgsl(declarations, "let row = rows[k]; out[i] = select(row.at.x, row.at.z, row.odd);")
    assert launched(kernel, device) == [-k if k % 3 == 0 else k for k in INDICES.tolist()]


def test_the_largest_table_does_not_reach_the_driver_as_code(vulkan):
    numbers = ", ".join(map(str, range(CONSTANT_ELEMENTS)))
    kernel = wgsl(f"const table = array<f32, {CONSTANT_ELEMENTS}>({numbers});", "out[i] = table[k * 31];")
    assert launched(kernel, vulkan) == (INDICES * 31).tolist()
    assert disassemble(kernel._variant.artifact(vulkan._backend).code).count("\n") < 200


def test_a_kernel_with_a_table_is_first_launched_in_a_recording(device):
    kernel = wgsl(f"const table = array<f32, 2048>({LISTED});", "out[i] += table[k];", cache=False)
    out, indices = device.zeros(8), device.array(INDICES)
    graph = device.record(lambda: kernel(out, indices, groups=1))
    graph.replay()
    for _ in range(3):
        kernel(out, indices, groups=1)
    assert (out.numpy() / 4).tolist() == EXPECTED
