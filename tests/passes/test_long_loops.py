"""Loops get all their iterations, also on a driver that gives an invocation's loops 65,535 between them."""

import numpy as np
import pytest

import loomc
from loomc.driver.options import Options
from loomc.runtime import DeviceError, Pool, wrappers
from loomc.runtime.devices import drivers
from tests.conftest import CUDA, need
from tests.runtime.kernels import glsl


@pytest.fixture(params=["vulkan", "wgpu", *CUDA])
def device(request):
    """The reference device would take minutes."""
    return request.getfixturevalue(request.param)


def compiled(body, size=8, declarations="", **options):
    source = f"""{declarations}
        @group(0) @binding(0) var<storage, read_write> data: array<u32>;
        var<immediate> n: u32;
        @compute @workgroup_size({size})
        fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) lane: u32,
                @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) grid: vec3u) {{
            let i = id.x; {body}
        }}"""
    return loomc.compile(source, **options)["main"]


def run(device, body, n, size=8, groups=1, **rest):
    data = np.zeros(size * groups, np.uint32)
    compiled(body, size, **rest)(data, n, groups=groups, device=device)
    return data.tolist()


def test_a_python_kernel_sums_a_million_pairs(device):
    @loomc.jit(workgroup=1)
    def pairs(out: loomc.Array[loomc.f32], x: loomc.Array[loomc.f32]):
        for a in x:
            for b in x:
                out[0] += a * b

    out = np.zeros(1, np.float32)
    pairs(out, np.ones(1000, np.float32), threads=1, device=device)
    assert out[0] == 1_000_000


def test_a_flow_kernel_counts_past_the_limit(device):
    source = """kernel(1) fn count(mut out: [u32], n: u32)
      for k in range(n)
        out[0] += k
      end
    end"""
    out = np.zeros(1, np.uint32)
    loomc.compile(source, lang="flow")["count"](out, 90_000, groups=1, device=device)
    assert out[0] == sum(range(90_000))


@pytest.mark.parametrize("options", [{"opt": 0}, {"target": "hopper"}])
def test_lanes_take_turns_at_long_loops(device, options):
    """No lane has many iterations, but the subgroup has their sum."""
    body = """for (var turn = 0u; turn < 8; turn++) {
        if turn != lane { continue; }
        for (var k = 0u; k < n; k++) { if k % 3 == 0 { continue; } data[i] += 1; }
    }"""
    assert run(device, body, 12_000, **options) == [8000] * 8


def test_constant_bounds_count_too(device):
    body = "_ = n; for (var a = 0; a < 300; a++) { for (var b = 300; b > 0; b--) { data[i] += 1; } }"
    assert run(device, body, 0) == [90_000] * 8


def test_variables_of_every_kind_survive(device):
    body = """
        var small: array<u32, 5>; var large: array<vec2<bool>, 300>; var pair = Pair(i % 2 == 0, vec3f(0.5));
        var k = 0u;
        loop {
            if i == 3 && k == 40000 { data[i] = 7; return; }
            switch k % 2 { case 0 { small[k % 5] += 1; } default { large[k % 300].y = !large[k % 300].y; } }
            steps += 2;
            continuing { pair.sum.z += 1; k++; break if k == n; }
        }
        data[i] = small[i % 5] + u32(large[i].y) + u32(pair.even) * 2 + u32(pair.sum.z) + steps;"""
    declarations = "struct Pair { even: bool, sum: vec3f } var<private> steps = 1u;"
    expected = [7 if i == 3 else 6990 + i % 2 + 2 * (i % 2 == 0) + 69_900 + 139_801 for i in range(8)]
    assert run(device, body, 69_900, declarations=declarations) == expected


@pytest.mark.parametrize("size", [12, 32])
def test_a_workgroup_keeps_its_barriers_and_its_memory(device, size):
    body = f"""
        ring[lane] = i;
        for (var round = 0u; round < {size} + 1; round++) {{
            workgroupBarrier();
            var next = ring[(lane + 1) % {size}];
            if lane == round {{ for (var k = 0u; k < n; k++) {{ next += k % 2; }} }}
            workgroupBarrier();
            ring[lane] = next;
            if lane == 0 {{ odd = !odd; }}
        }}
        workgroupBarrier();
        data[i] = ring[lane] + u32(odd);"""
    expected = np.arange(2 * size).reshape(2, size)
    for turn in range(size + 1):
        expected = np.roll(expected, -1, 1) + 5000 * (np.arange(size) == turn)
    shared = f"var<workgroup> ring: array<u32, {size}>; var<workgroup> odd: bool;"
    assert run(device, body, 10_000, size, 2, declarations=shared) == (expected.ravel() + 1).tolist()


def test_barriers_order_workgroup_memory_where_it_has_moved(device):
    """A driver that carried the zero across the barrier would fold the addition, and keep the sign."""
    body = """
        tile[lane] += bitcast<f32>(data[i] | 0x80000000);
        workgroupBarrier();
        for (var k = 0u; k < n; k++) { data[i] = bitcast<u32>(tile[31 - lane]); }"""
    assert run(device, body, 1, 32, declarations="var<workgroup> tile: array<f32, 32>;") == [0] * 32


def test_a_subgroup_meets_again_after_a_long_loop(device):
    need(device, "subgroup_arithmetic")
    body = """for (var round = 0u; round < 8; round++) {
        var count = 1u;
        if lane == round { for (var k = 0u; k < n; k++) { count += k % 2; } }
        data[i] += subgroupAdd(count) * (round + 1);
    }"""
    width = run(device, "data[i] = subgroupAdd(n);", 1, declarations="enable subgroups;")[0]
    rounds = np.arange(1, 9).reshape(-1, width).sum(1).repeat(width)
    assert run(device, body, 20_000, declarations="enable subgroups;") == (10_000 * rounds + width * 36).tolist()


def test_a_grid_is_dispatched_in_parts(device, monkeypatch):
    monkeypatch.setattr(wrappers, "_STATE_BYTES", 400)
    body = """let at = (id.z * grid.y + id.y) * grid.x * 2 + id.x;
        for (var k = 0u; k < n; k++) { data[at] += group.x + 10 * group.y + 100 * group.z; }"""
    data = np.zeros((2, 3, 50, 2), np.uint32)
    compiled(body, 2)(data, 3, groups=(50, 3, 2), device=device)
    z, y, x, _ = np.indices(data.shape)
    assert np.array_equal(data, 3 * (x + 10 * y + 100 * z))


def test_later_work_waits_for_a_long_kernel(device):
    count = compiled("for (var k = 0u; k < n; k++) { data[i] += 1; }")
    double = compiled("data[i] *= n;")
    data = device.zeros(8, np.uint32)
    graph = device.record(lambda: (count(data, 70_000, groups=1), double(data, 2, groups=1)))
    double(data, 2, groups=1)
    count(data, 70_000, groups=1)
    double(data, 2, groups=1)
    graph.replay()
    copied = device.array(data)
    data.assign(np.ones(8, np.uint32))
    assert copied.numpy().tolist() == [420_000] * 8
    assert device.time(graph.replay) > 0 and data.numpy().tolist() == [140_002] * 8


def test_a_loom_runs_a_long_kernel(device):
    source = """@group(0) @binding(2) var<storage, read_write> globals: array<u32>; var<immediate> n: u32;
        @compute @workgroup_size(1) fn main() { for (var k = 0u; k < n; k++) { globals[0] += 1; } }"""
    with Pool(device) as pool:
        loom = pool.boot(globals_size=1, precision="u32")
        loom.dispatch(loomc.compile(source)["main"], 70_000, groups=1)
        loom.build().run()
        assert loom.globals.numpy().tolist() == [70_000]


@pytest.mark.parametrize("opt", [0, 2])
def test_loops_that_the_driver_would_unroll_wrongly(device, opt):
    loops, expected = "", 0
    for start, step, end in [(0, 1, 1), (0, 3, 7), (5, 2, 4), (1, 4, 9), (9, -2, 3), (2, -3, 1)]:
        for test in ("<", "<=") if step > 0 else (">", ">="):
            loops += f"{{ var k = {start}; loop {{ data[i] += 1; k += {step}; if !(k {test} {end}) {{ break; }} }} }}"
            expected += 1 + len(range(start + step, end + ("=" in test) * int(np.sign(step)), step))
    past = "var few = array(1u, 1, 1); for (var k = 0u; k < n; k++) { data[i] += 1000 + few[k]; few[i] = 1; }"
    assert run(device, loops + past, 5, opt=opt) == [expected + 5003] * 8


@pytest.mark.parametrize(
    ("name", "driver", "limit"),
    [
        ("llvmpipe (LLVM 15.0.6, 256 bits)", "Vulkan 1.3, llvmpipe Mesa 22.3.6 (LLVM 15.0.6)", 65_535),
        ("llvmpipe (LLVM 21.1.0, 256 bits)", "Mesa 26.2.0", 0),
        ("AMD Radeon RX 6800 (RADV NAVI21)", "radv Mesa 22.3.6", 0),
    ],
)
def test_the_limit_goes_by_the_driver(name, driver, limit):
    assert drivers.loop_iterations(name, driver) == limit


@pytest.mark.parametrize("made_by", ["loomc", "vulkan1.1", "vulkan1.3"])
def test_a_binary_gets_its_iterations_or_an_error(device, tmp_path, made_by):
    if device.kind == "cuda" or (device.kind, made_by) == ("wgpu", "vulkan1.3"):
        pytest.skip("the device does not take this binary")
    if made_by == "loomc":
        kernel = compiled("for (var k = 0u; k < n; k++) { data[i] += 1; }")
        code = kernel._variant.builds.get(Options()).kernels["main"].code
    else:
        source = """layout(binding = 0) buffer Data { uint data[]; }; layout(push_constant) uniform Scalars { uint n; };
            void main() { for (uint k = 0; k < n; k++) { if (i >= 8) return; data[i] += 1; } }"""
        code = glsl(source, made_by)
    (tmp_path / "count.spv").write_bytes(code)
    count, data = loomc.load(tmp_path / "count.spv", unchanged=True)["main"], np.zeros(8, np.uint32)
    count(data, 60_000, groups=1, device=device)
    assert data.tolist() == [60_000] * 8
    if device._backend.limits.loop_iterations:
        with pytest.raises(DeviceError, match="'main' needs more than the 65,535 loop iterations"):
            count(data.copy(), 600_000, groups=1, device=device)
    count(data, 5, groups=1, device=device)
    assert data.tolist() == [60_005] * 8


def test_a_later_return_does_not_bound_an_earlier_loop(device):
    body = "var s = 0u; for (var k = 0u; k < n; k++) { s += k ^ i; } data[i] = s; if n > 10 { return; } data[i] = 0;"
    assert run(device, body, 100_000, size=1) == [sum(range(100_000)) % 2**32]
