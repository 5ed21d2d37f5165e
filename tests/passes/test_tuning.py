"""What the tuning passes must keep right on a device, and what `--stats` says of them."""

import numpy as np
import pytest

import loomc
from loomc.backends.reference import execute
from loomc.backends.spirv_tools import disassemble
from loomc.cli.main import main
from loomc.dialects import loom
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options
from loomc.support import targets
from loomc.support.diagnostics import Report, Source
from tests.conftest import ROOT

KERNELS = ROOT / "benchmarks" / "kernels"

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
    for kernel in [module["main"], *[loomc.load(path, unchanged=True)["main"]] * (device.kind == "vulkan")]:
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
    loomc.load(path, unchanged=True)["main"](x, y, groups=1, device=wgpu)
    np.testing.assert_array_equal(y, shuffled(x, np.zeros(64), 0))


@pytest.mark.parametrize("target", targets.TARGETS)
def test_every_target_transposes(native, target):
    source = np.random.default_rng(0).random((45, 70), np.float32)
    result = np.zeros((70, 45), np.float32)
    kernel = loomc.load(KERNELS / "transpose.wgsl", target=target)["main"]
    kernel(source, result, {"rows": 45, "columns": 70}, groups=(3, 2), device=native)
    np.testing.assert_array_equal(result, source.T)


def test_the_reflection_counts_the_padding():
    (entry,) = loomc.load(KERNELS / "transpose.wgsl").reflection["entry_points"]
    assert entry["workgroup_bytes"] == (31 * 33 + 32) * 4


@pytest.mark.parametrize(("count", "length"), [(0, 9), (7, 9), (8, 8), (29, 40), (40, 29), (40, 3)])
def test_an_unrolled_loop_stops_at_its_count_and_at_the_buffers_end(native, count, length):
    text = "kernel(1) fn k(x: [u32], mut y: [u32], n: u32)\n for i in range(n)\n y[0] = y[0] * 3 + x[i + 1]\n end\nend"
    x, y, expected = np.arange(1, length + 1, dtype=np.uint32), np.ones(1, np.uint32), 1
    for i in range(count):
        expected = (expected * 3 + (i + 2 if i + 1 < length else 0)) % 2**32
    loomc.compile(text, lang="flow", target="generic")["k"](x, y, count, groups=1, device=native)
    assert y[0] == expected


def test_conversions_survive_the_drivers_shortcuts(native):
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
    loomc.compile(text)["main"](x, groups=1, device=native)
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


WORDS = """@group(0) @binding(0) var<storage, read> a: array<u32>;
@group(0) @binding(1) var<storage, read_write> o: array<u32>;
var<workgroup> w: array<u32, 4>;
@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) { var s = 0u; BODY }"""


def tuned(body, **options):
    compilation = Compilation(Source("k.wgsl", WORDS.replace("BODY", body)), "wgsl", Options(**options))
    compilation.legalized()
    return compilation.kernels()[0]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        # An exit that is reached and not taken, and one after the load.
        ("for (var k = 0u; k < a[0]; k++) { if k == 1 { if s > 999 { break; } } s += a[k]; WORK }", 3 + 5 + 7),
        ("var k = 0u; loop { s += a[k]; WORK k++; if k == arrayLength(&a) { break; } }", 3 + 5 + 7),
        ("for (var k = 0u; k < arrayLength(&a); k++) { s += a[k]; WORK }", 3 + 5 + 7),
    ],
)
def test_an_unchecked_prefetch_reads_what_the_source_does(body, expected):
    kernel = tuned(body.replace("WORK", "for (var j = 0u; j < s; j++) { w[0] ^= j; }") + " o[0] = s;", unchecked=True)
    buffers, report = [np.uint32([3, 5, 7]), np.zeros(1, np.uint32)], Report()
    execute(
        kernel, {arg: each.view(np.uint8) for arg, each in zip(kernel.args, buffers, strict=True)}, (1, 1, 1), report
    )
    assert (buffers[1][0], report.warnings) == (expected, [])


def test_rounds_keep_the_proofs_of_the_loop():
    kernel = tuned("for (var i = id.x; i < arrayLength(&a); i += 64) { s += a[i]; } o[0] = s;")
    loads = [op for op in kernel.body.walk() if isinstance(op, loom.LoadOp)]
    # Three loads of the remainder are under predicates.
    assert [type(op.block.parent_op()) for op in loads] == [loom.LoopOp] * 9 + [loom.IfOp] * 3 + [loom.LoopOp]


def test_a_value_that_is_needed_after_a_write_is_not_read_only():
    before = "let x = a[id.x]; if id.y == 0 { o[id.x + 64] = x; } o[id.x] = 0;"
    assert tuned(before).read_only == ((0, 0),)
    assert tuned(before + " o[id.x + 64] = x + 1;").read_only == ()


def test_analyses_outlive_the_ops_that_passes_replace():
    narrowed = """var i = id.x % 64;
    for (var k = 0u; k < o[0]; k++) { o[(i * 2 | 1) % 64] = k; i += (id.x % 64 + 64) / 8; o[(i + k * 16) % 16] = 1; }"""
    lengths = """for (var i = 0u; i < id.x; i++) { s += a[i]; }
    for (var i = 0u; i < arrayLength(&a); i++) { s += a[i + 1]; } o[0] = s;"""
    for kernel in (tuned(narrowed), tuned(lengths, disable=("licm",))):
        assert any(isinstance(op, loom.StoreOp) for op in kernel.body.walk())


@pytest.mark.parametrize("opt", [0, 2])
def test_a_loop_goes_on_past_a_small_arrays_end(native, opt):
    body = "w[1] = a[0]; for (var k = 0u; k < o[1]; k++) { s += w[k] + 1; o[0] = s; }"
    o = np.uint32([0, 9])
    loomc.compile(WORDS.replace("BODY", body), opt=opt)["main"](np.uint32([100]), o, groups=1, device=native)
    assert o[0] == 109


def test_a_uniform_cannot_be_written_through_another_argument(device):
    text = """@group(0) @binding(0) var<uniform> u: vec4u; @group(0) @binding(1) var<storage, read_write> o: vec4u;
    @compute @workgroup_size(1) fn main() { o.x = 5; o.y = u.x; }"""
    both = device.zeros(4, np.uint32)
    with pytest.raises(ValueError, match="argument 'u' of main is a uniform"):
        loomc.compile(text)["main"](both, both, groups=1)


def test_large_doubles_round_and_truncate(native):
    text = """kernel fn k(x: [f64], mut y: [vec4<f64>])
      let v = x[global_id().x]
      y[global_id().x] = vec4(trunc(v), round(v), v % 3, f64(i64(v)))
    end"""
    x = np.array([0.3, 0.5, 1.5, 2.5, 2**24 + 0.5, 333333333.25, 1e9, 1e9 + 1.5, 2**51 + 0.5, 2**52 - 0.5])
    x = np.r_[x, -x]
    y = np.empty((x.size, 4))
    loomc.compile(text, lang="flow")["k"](x, y, threads=x.size, device=native)
    np.testing.assert_array_equal(y.T, [np.trunc(x), np.rint(x), np.fmod(x, 3), np.trunc(x)])


#: Each lane changes 100 words as many times as its count says.
CROWDED = """@group(0) @binding(0) var<storage, read> counts: array<u32, 16>;
@group(0) @binding(1) var<storage, read_write> rows: array<array<vec4u, 25>, 16>;
@compute @workgroup_size(16) fn main(@builtin(local_invocation_index) lane: u32) {
  var row = rows[lane];
  for (var k = 0u; k < counts[lane]; k++) { for (var i = 0; i < 25; i++) { row[i] = row[i] * 3 + k; } }
  rows[lane] = row;
}"""


def test_a_subgroup_that_leaves_a_crowded_loop_together_keeps_each_lanes_result(vulkan):
    counts, rows = np.arange(16, dtype=np.uint32) * 5 % 7, np.arange(1600, dtype=np.uint32).reshape(16, 25, 4)
    expected = rows.copy()
    for k in range(6):
        expected[counts > k] = expected[counts > k] * 3 + k
    module = loomc.compile(CROWDED, target="nvk")
    module["main"](counts, rows, groups=1, device=vulkan)
    np.testing.assert_array_equal(rows, expected)
    assert "subgroup_vote" in module.reflection["features"]
    assert "subgroup_vote" not in loomc.compile(CROWDED, target="rdna").reflection["features"]


def test_intel_keeps_the_loops_whose_shared_loads_would_spill(capsys, tmp_path):
    assert main([str(KERNELS / "plaquette.wgsl"), "--stats", "--target", "intel", "-o", str(tmp_path / "k.spv")]) == 0
    said = capsys.readouterr().err
    assert "not unrolled: the loads that its copies share need" in said and "a load waits" in said
