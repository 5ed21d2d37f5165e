"""What the tuning passes must keep right on a device, and what `--stats` says of them."""

from pathlib import Path

import numpy as np
import pytest

import loomc
from loomc import targets
from loomc.backends.spirv_tools import disassemble
from loomc.cli.main import main

KERNELS = Path(__file__).parents[1] / "benchmarks" / "kernels"

SHUFFLE = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(8) fn main(@builtin(global_invocation_id) id: vec3u) {
  for (var k = 0u; k < 8; k++) { y[id.x * 8 + (k + SHIFT) % 8] = x[id.x * 8 + k] * 2 + f32(k); }
}"""


def shuffled(x, y, shift):
    for row in range(0, 64, 8):
        for k in range(8):
            value = (x[row + k] if row + k < len(x) else 0) * 2 + k
            if row + (k + shift) % 8 < len(y):
                y[row + (k + shift) % 8] = value
    return y


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("length", [64, 59])
def test_vectors_hold_across_the_end_and_for_a_buffer_bound_twice(device, tmp_path, recwarn, shift, length):
    module, x = (
        loomc.compile(SHUFFLE.replace("SHIFT", str(shift)), target="generic"),
        np.arange(length, dtype=np.float32),
    )
    (path := tmp_path / "k.spv").write_bytes(module.spirv)
    for kernel in [module["main"], *[loomc.load(path)["main"]] * (device.kind == "vulkan")]:
        apart, both = np.zeros(length - 1, np.float32), device.array(x)
        kernel(x, apart, groups=1, device=device)
        np.testing.assert_array_equal(apart, shuffled(x, np.zeros(length - 1), shift))
        if device.kind != "wgpu":
            kernel(both, both, groups=1)
            np.testing.assert_array_equal(both, shuffled(expected := x.copy(), expected, shift))


def test_a_binary_is_wide_and_read_only_where_that_is_safe(spirv_tools):
    same, shifted = (disassemble(loomc.compile(SHUFFLE.replace("SHIFT", each)).spirv) for each in "01")
    assert "OpLoad %v4float" in same and "NonWritable" in same
    assert "OpLoad %v4float" not in shifted and "NonWritable" not in shifted and "Aliased" in shifted
    assert "OpLoad %v2double" in disassemble(loomc.load(KERNELS / "plaquette.wgsl").spirv)


def test_naga_takes_a_binary_for_the_wgpu_target(wgpu, tmp_path):
    (path := tmp_path / "k.spv").write_bytes(loomc.compile(SHUFFLE.replace("SHIFT", "0"), target="wgpu").spirv)
    x, y = np.ones((2, 64), np.float32)
    loomc.load(path)["main"](x, y, groups=1, device=wgpu)
    np.testing.assert_array_equal(y, shuffled(x, np.zeros(64), 0))


@pytest.mark.parametrize("target", targets.TARGETS)
def test_every_target_transposes(vulkan, target):
    source = np.random.default_rng(0).random((45, 70), np.float32)
    result = np.zeros((70, 45), np.float32)
    kernel = loomc.load(KERNELS / "transpose.wgsl", target=target)["main"]
    kernel(source, result, {"rows": 45, "columns": 70}, groups=(3, 2), device=vulkan)
    np.testing.assert_array_equal(result, source.T)


def test_the_reflection_counts_the_padding():
    (entry,) = loomc.load(KERNELS / "transpose.wgsl").reflection["entry_points"]
    assert entry["workgroup_bytes"] == (31 * 33 + 32) * 4


@pytest.mark.parametrize(("count", "length"), [(0, 9), (7, 9), (8, 8), (29, 40), (40, 29), (40, 3)])
def test_an_unrolled_loop_stops_at_its_count_and_at_the_buffers_end(vulkan, count, length):
    text = "kernel(1) fn k(x: [u32], mut y: [u32], n: u32)\n for i in range(n)\n y[0] = y[0] * 3 + x[i + 1]\n end\nend"
    x, y, expected = np.arange(1, length + 1, dtype=np.uint32), np.ones(1, np.uint32), 1
    for i in range(count):
        expected = (expected * 3 + (i + 2 if i + 1 < length else 0)) % 2**32
    loomc.compile(text, lang="flow", target="generic")["k"](x, y, count, groups=1, device=vulkan)
    assert y[0] == expected


def test_conversions_survive_the_drivers_shortcuts(vulkan):
    text = """enable f16;
    @group(0) @binding(0) var<storage, read_write> x: array<f32>;
    @compute @workgroup_size(1) fn main() {
      x[0] = f32(f16(x[0]));
      x[1] = f32(vec2h(vec2(x[5], x[1])).y);
      x[2] = unpack2x16float(pack2x16float(vec2(x[2], x[5])) & 0xffff).x;
      x[3] = f32(i32(round(x[3])));
      x[4] = f32(i32(round(x[4])));
    }"""
    x = np.float32([600.015625] * 3 + [np.nan, -7.25, 1])
    loomc.compile(text)["main"](x, groups=1, device=vulkan)
    assert x.tolist() == [600, 600, 600, 0, -7, 1]


def test_stats_say_by_line_what_was_done_and_declined(tmp_path, capsys):
    path = KERNELS / "sgemm.wgsl"
    assert main([str(path), "--stats", "--target", "hopper", "-o", str(tmp_path / "k.spv")]) == 0
    said = capsys.readouterr().err
    for start in ("8: spread-banks: rows of 128 padded", "16: prefetch: 8 loads", "16: unroll: not unrolled: "):
        assert f"{path}:{start}" in said
    assert "live registers, of 255 on hopper" in said
    steps = {line.split()[0] for line in said.split("\n\n")[1].splitlines()}
    assert {"unroll", "schedule", "total"} <= steps and "sink" not in steps
    assert (tmp_path / "k.spv").read_bytes() == loomc.load(path, target="hopper").spirv
