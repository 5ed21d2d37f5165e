"""Calling kernels: arguments, arrays, graphs, caches, threads and foreign binaries."""

import gc
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import loomc
from loomc.driver import cache
from loomc.jit import builtin_kernels, devices
from loomc.jit import module as modules
from loomc.runtime import DeviceError, DeviceUnavailable, OutOfMemory
from tests.conftest import ROOT, lacking

SAXPY = ROOT / "examples" / "saxpy.flow"
ADD = """
@group(1) @binding(0) var<storage, read_write> sum: array<f32>;
@group(0) @binding(5) var<storage> b: array<f32>;
@group(0) @binding(2) var<storage> a: array<f32>;
@compute @workgroup_size(4) fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x < arrayLength(&sum) { sum[id.x] = a[id.x] + b[id.x]; }
}
"""
PARTICLES = """
struct Settings { gravity: vec3f, steps: u32, turn: mat3x3f }
struct Particle { id: u32, position: vec3f }
struct Swarm { moved: u32, particles: array<Particle> }
@group(0) @binding(0) var<uniform> settings: Settings;
@group(0) @binding(1) var<storage, read_write> swarm: Swarm;
@group(0) @binding(2) var<storage, read_write> points: array<vec3f>;
@group(0) @binding(3) var<storage, read_write> copies: array<Particle>;
@compute @workgroup_size(1) fn main() {
  for (var i = 0u; i < arrayLength(&swarm.particles); i++) {
    swarm.particles[i].position += settings.gravity * f32(settings.steps);
    points[i] = settings.turn * points[i];
    copies[i] = swarm.particles[i];
    swarm.moved++;
  }
}
"""


@pytest.fixture
def saxpy():
    return loomc.load(SAXPY)["saxpy"]


def floats(count, start=0):
    return np.arange(start, start + count, dtype=np.float32)


def test_buffers_go_in_binding_order_or_by_name(device):
    add, out = loomc.compile(ADD)["main"], np.zeros(5, np.float32)
    assert add.parameters == ("a", "b", "sum")
    add(floats(5), sum=out, b=[10] * 5, threads=5, device=device)
    assert out.tolist() == [10, 11, 12, 13, 14]


def test_strided_and_repeated_arrays_are_updated_in_place(device):
    add, whole = loomc.compile(ADD)["main"], floats(12).reshape(3, 4)
    column = whole[:, 1]
    add(column, column, column, threads=3, device=device)
    assert whole.tolist() == [[0, 2, 2, 3], [4, 10, 6, 7], [8, 18, 10, 11]]


@pytest.mark.parametrize("as_records", [False, True])
def test_structs_take_dicts_and_structured_arrays(device, as_records):
    kernel = loomc.compile(PARTICLES)["main"]
    packed = np.dtype([("position", "f8", 3), ("id", "i8")])
    particles = [{"id": 7, "position": [1, 2, 3]}, {"id": 8, "position": (0, 0, 0.5)}]
    if as_records:
        particles = np.array([(each["position"], each["id"]) for each in particles], packed)
    settings = {"gravity": (0, -1, 0), "steps": 2, "turn": np.eye(3)[[1, 2, 0]]}
    swarm, points = {"moved": 10, "particles": particles}, floats(6).reshape(2, 3)
    copies = device.zeros(2, kernel.dtype("copies"))
    kernel(settings, swarm, points, copies, groups=1)
    assert swarm["moved"] == 12
    assert [list(each["position"]) for each in swarm["particles"]] == [[1, 0, 3], [0, -2, 0.5]]
    assert points.tolist() == [[2, 0, 1], [5, 3, 4]]
    assert copies.numpy()["id"].tolist() == [7, 8]
    assert (copies.dtype.itemsize, copies.dtype.fields["position"][1]) == (32, 16)


def test_immediates_go_one_by_one_or_as_a_dict(device):
    kernel = loomc.compile(
        """struct P { n: i32, v: vec2f }  var<immediate> p: P;
        @group(0) @binding(0) var<storage, read_write> out: vec2f;
        @compute @workgroup_size(1) fn main() { out += p.v * f32(p.n); }"""
    )["main"]
    out = np.zeros(2, np.float32)
    kernel(out, -1, (1, 2), groups=1, device=device)
    kernel(out, {"n": 10, "v": [1, 2]}, groups=1, device=device)
    kernel(out, p={"n": 100, "v": np.float32([1, 2])}, groups=1, device=device)
    assert out.tolist() == [109, 218]


def frozen():
    array = floats(4)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("args", "named", "error", "message"),
    [
        ((np.zeros(4), floats(4), 1), {}, TypeError, "'x' of saxpy .* needs an array of float32, not .* float64"),
        ((np.zeros(4, np.uint8), floats(4), 1), {}, TypeError, "'x' of saxpy .* not an array of uint8"),
        ((floats(4).astype(">f4"), floats(4), 1), {}, TypeError, "'x' of saxpy"),
        ((b"12345", floats(4), 1), {}, ValueError, "'x' of saxpy has 5 bytes"),
        ((1.0, floats(4), 1), {}, TypeError, "'x' of saxpy needs an array, not float"),
        ((None, floats(4), 1), {}, TypeError, "'x' of saxpy needs an array, not NoneType"),
        ((floats(4), frozen(), 1), {}, ValueError, "'y' of saxpy is written by the kernel, but it is read-only"),
        ((floats(4), [1.0], 1), {}, TypeError, "'y' of saxpy is written by the kernel, but it is a list"),
        ((floats(4), floats(4), "2"), {}, TypeError, "'a' of saxpy needs numbers"),
        ((floats(4), floats(4), 1e300), {}, ValueError, "'a' of saxpy has a value that does not fit in float32"),
        ((floats(4), floats(4)), {}, TypeError, "saxpy needs a value for 'a'"),
        ((floats(4), floats(4), 1, 2), {}, TypeError, r"saxpy takes 3 arguments \(x, y, a\), not 4"),
        ((floats(4), floats(4), 1), {"x": 1}, TypeError, "'x' of saxpy is given twice"),
        ((floats(4), floats(4), 1), {"thread": 1}, TypeError, "did you mean 'threads'"),
        ((floats(4), floats(4), 1), {"groups": 1}, TypeError, "either groups= or threads="),
        ((floats(4), floats(4), 1), {"threads": -1}, ValueError, "threads must be"),
        ((floats(4), floats(4), 1), {"threads": 2.5}, TypeError, "threads must be an integer"),
        ((floats(4), floats(4), 1), {"threads": (1, 1 << 20)}, DeviceError, "the grid needs max_groups"),
    ],
)
def test_a_wrong_call_names_its_argument(device, saxpy, args, named, error, message):
    with pytest.raises(error, match=message):
        saxpy(*args, **{"threads": 4, "device": device, **named})


def test_wrong_structs_name_their_member(reference):
    kernel = loomc.compile(PARTICLES)["main"]
    rest = {"moved": 0, "particles": []}, np.zeros((1, 3), np.float32), np.zeros(1, kernel.dtype("copies"))
    good = {"gravity": (0, 0, 0), "steps": 1, "turn": np.eye(3)}
    for change, message in [
        ({"steps": -1}, "does not fit in uint32, in member 'steps'"),
        ({"steps": 1.5}, r"needs integers \(uint32\), not float, in member 'steps'"),
        ({"gravity": 1}, r"needs the shape \(3,\), not \(\), in member 'gravity'"),
        ({"extra": 1}, "has the unknown member 'extra'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=f"'settings' of main .*{message}"):
            kernel(good | change, *rest, groups=1, device=reference)
    with pytest.raises(ValueError, match="'settings' of main has 8 bytes, and Settings needs 64"):
        kernel(bytes(8), *rest, groups=1, device=reference)


def test_arrays_of_two_devices_do_not_mix(vulkan, reference, saxpy):
    here, there = vulkan.zeros(4), reference.zeros(4)
    saxpy(here, here, 1, threads=4)
    saxpy(there, there, 1, threads=4)
    with pytest.raises(ValueError, match=r"'y' of saxpy is on <reference device"):
        saxpy(here, there, 1, threads=4)
    with pytest.raises(TypeError, match=r"'x' of saxpy .* not an array of int32"):
        saxpy(vulkan.zeros(4, np.int32), here, 1, threads=4)


def test_a_missing_feature_is_named(device, monkeypatch):
    if device.kind in ("cuda", "reference"):
        pytest.skip("this kind of device always has every feature")
    monkeypatch.setattr(device._backend, "features", device.features - {"int64"})
    kernel = loomc.compile("kernel fn k(mut y: [i64])\n y[0] = 1\nend", lang="flow", cache=False)["k"]
    with pytest.raises(DeviceError, match="kernel 'k' needs int64"):
        kernel(np.zeros(1, np.int64), groups=1, device=device)


def test_device_arrays(device):
    values = np.arange(6).reshape(2, 3).T
    array = device.array(values, np.int32)
    assert (array.shape, array.dtype, len(array), array.size, array.nbytes) == ((3, 2), np.int32, 3, 6, 24)
    copy = device.array(array)
    array.assign(np.ones((3, 2), np.int16))
    assert np.array_equal(copy, values)
    assert array.numpy().tolist() == [[1, 1]] * 3
    assert device.zeros((0, 4)).numpy().shape == (0, 4)
    with pytest.raises(ValueError, match="cannot assign the shape"):
        array.assign([1, 2])
    with pytest.raises(OutOfMemory):
        device.empty(1 << 60)


@pytest.mark.parametrize("nbytes", [16, 8192, 40_963, 100_000])
def test_a_gpu_copies_large_arrays_with_a_kernel(vulkan, monkeypatch, nbytes):
    monkeypatch.setattr(builtin_kernels, "KERNEL_BYTES", 16)
    monkeypatch.setattr(builtin_kernels, "_ROW_GROUPS", 4)
    monkeypatch.setattr(vulkan._backend, "is_gpu", True)
    values = np.random.default_rng(nbytes).integers(1, 256, nbytes, np.uint8)
    source, target, neighbour = vulkan.array(values), vulkan.zeros(nbytes, np.uint8), vulkan.zeros(nbytes, np.uint8)
    graph = vulkan.record(lambda: target.assign(source))
    assert graph._recording.commands[0][0] == "dispatch"
    graph.replay()
    assert np.array_equal(target, values)
    assert not neighbour.numpy().any()


def test_a_launch_like_an_earlier_one_is_still_checked(vulkan, reference, saxpy):
    for _ in range(2):
        x, y = vulkan.array(floats(4)), vulkan.zeros(4)
        saxpy(x, y, 2, threads=4)
        assert y.numpy().tolist() == [0, 2, 4, 6]
    with pytest.raises(ValueError, match="but the launch is on <reference"):
        saxpy(x, y, 2, threads=4, device=reference)
    with pytest.raises(TypeError, match="not an array of uint32"):
        saxpy(x, vulkan.zeros(4, np.uint32), 2, threads=4)
    for grid, error in [((1, -1), ValueError), ((1, 1.0), TypeError), ((1, 1, 1, 1), ValueError), (-1, ValueError)]:
        with pytest.raises(error, match="groups must be"):
            saxpy(x, y, 2, groups=grid)


def test_a_graph_replays_on_present_contents(device, saxpy):
    x, y = device.array(floats(8)), device.zeros(8)

    def work():
        saxpy(x, y, 2, threads=8)
        saxpy(y, y, 1, threads=8)

    graph = device.record(work)
    assert not y.numpy().any()
    graph.replay()
    x.assign(np.ones(8, np.float32))
    graph.replay()
    assert y.numpy().tolist() == ((4 * floats(8) + 2) * 2).tolist()
    with pytest.raises(DeviceError, match=r"argument 'x' of saxpy is a host value, .* while recording"):
        device.record(lambda: saxpy(floats(8), y, 1, threads=8))


def test_eight_threads_launch_at_once(device, saxpy):
    def work(number):
        y = device.zeros(100)
        for _ in range(25):
            saxpy(device.array(floats(100, number)), y, 1, threads=100)
        return y.numpy()

    with ThreadPoolExecutor(8) as pool:
        assert np.array_equal(list(pool.map(work, range(8))), [25 * floats(100, number) for number in range(8)])


def test_allocating_launching_and_freeing_holds_nothing(vulkan, saxpy):
    def rounds(count):
        for _ in range(count):
            y = vulkan.zeros(1 << 14)
            saxpy(y, y, 1, threads=1)
        vulkan.synchronize()
        gc.collect()
        return vulkan._backend.reserved_bytes, len(gc.get_objects())

    reserved, objects = rounds(2000)
    after = rounds(4000)
    assert after[0] <= reserved + (64 << 20)
    assert after[1] <= objects + 1000


def test_a_live_module_is_reused_until_it_is_pushed_out(monkeypatch):
    monkeypatch.setattr(modules, "_live", modules.LruCache(2))
    first = loomc.compile(ADD)
    assert loomc.compile(ADD) is first
    assert loomc.compile(ADD, fp="strict") is not first
    loomc.compile(ADD, opt=0)
    assert loomc.compile(ADD) is not first
    assert loomc.compile(ADD).spirv == first.spirv


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOMC_CACHE", str(tmp_path))
    monkeypatch.setattr(modules, "_live", modules.LruCache(0))
    monkeypatch.setattr(devices, "_opened", {})
    return lambda: sorted(tmp_path.glob("builds/*/*"))


@pytest.mark.parametrize("damage", [lambda raw: b"", lambda raw: raw[:-4], lambda raw: raw[:-1] + b"\xff"])
def test_a_damaged_entry_is_rebuilt(entries, damage):
    code = loomc.compile(ADD).spirv
    (entry,) = entries()
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert loomc.compile(ADD).spirv == code
    assert entry.read_bytes() == whole


def test_the_disk_cache_is_versioned_and_bounded(entries, monkeypatch):
    loomc.compile(ADD)
    monkeypatch.setattr(cache, "_compiler_identity", lambda: "another release")
    loomc.compile(ADD)
    assert len(entries()) == 2
    monkeypatch.setattr("loomc.support.cache.MOST_BYTES", 16 * 5000)
    for number in range(60):
        loomc.compile(f"{ADD} // {number}")
    assert 0 < len(entries()) <= 16


def test_an_edited_module_is_not_served_from_the_cache(entries, tmp_path):
    (tmp_path / "main.flow").write_text("use sizes\nkernel(N) fn k()\nend")
    for size in (8, 16):
        (tmp_path / "sizes.flow").write_text(f"let N = {size}")
        assert loomc.load(tmp_path / "main.flow")["k"].workgroup_size == (size, 1, 1)


def test_processes_share_the_cache_and_a_hit_needs_no_compiler(entries):
    script = f"import loomc, sys; print(loomc.load({str(SAXPY)!r}).spirv.hex(), 'xdsl' in sys.modules)"
    racing = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) for _ in range(3)]
    codes = {each.communicate()[0].split()[0] for each in racing}
    later = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert later.stdout.split() == [*codes, "False"]


def test_without_a_driver_the_reference_device_is_the_default_and_says_so_once():
    hidden = {"VK_ICD_FILENAMES": os.devnull, "VK_DRIVER_FILES": os.devnull, "LOOMC_DEVICE": ""}
    script = "import loomc; print(loomc.device().kind, loomc.device().kind)"
    run = subprocess.run([sys.executable, "-c", script], env=os.environ | hidden, capture_output=True, text=True)
    assert run.stdout.split() == ["reference"] * 2
    assert run.stderr.count("loomc is using its NumPy reference device") == 1


def test_devices_by_name(monkeypatch):
    monkeypatch.setenv("LOOMC_DEVICE", "reference")
    assert loomc.device() is loomc.device("reference")
    with pytest.raises(DeviceUnavailable, match="there is no device 'vulcan'"):
        loomc.device("vulcan")


GLSL = """#version 450
layout(local_size_x = 4, local_size_y = 2) in;
layout(binding = 0) uniform Settings { float gain; vec3 shift; float table[2]; } settings;
layout(binding = 1) readonly buffer In { float values[]; };
layout(binding = 3) buffer Out { vec4 results[]; };
layout(push_constant) uniform Scalars { uint count; float bias; };
void main() {
  uint i = gl_LocalInvocationIndex;
  if (i < count) results[i] = vec4(settings.shift + values[i] * settings.gain, settings.table[1] + bias);
}
"""


@pytest.mark.parametrize("environment", ["vulkan1.0", "vulkan1.2"])
def test_another_compilers_binary(vulkan, tmp_path, environment):
    if not shutil.which("glslangValidator"):
        lacking("glslang")
    (tmp_path / "k.comp").write_text(GLSL)
    command = ["glslangValidator", "-V", "--quiet", "--target-env", environment, "k.comp", "-o", "k.spv"]
    subprocess.run(command, cwd=tmp_path, check=True)
    kernel = loomc.load(tmp_path / "k.spv")["main"]
    assert (kernel.parameters, kernel.workgroup_size) == (("settings", "values", "results", "count", "bias"), (4, 2, 1))
    results = np.zeros((3, 4), np.float32)
    kernel({"gain": 2, "shift": (0, 10, 20), "table": (5, 6)}, frozen(), results, 2, 0.5, groups=1, device=vulkan)
    assert results.tolist() == [[0, 10, 20, 6.5], [2, 12, 22, 6.5], [0, 0, 0, 0]]


def test_loomcs_own_binary_loads_with_the_same_parameters(vulkan, tmp_path):
    (tmp_path / "k.spv").write_bytes(loomc.load(SAXPY).spirv)
    y = floats(4)
    loomc.load(tmp_path / "k.spv")["saxpy"](x=floats(4), y=y, a=2, threads=4, device=vulkan)
    assert y.tolist() == [0, 3, 6, 9]


@pytest.mark.parametrize("length", [0, 7, 20, 200])
def test_a_damaged_binary_is_refused(tmp_path, length):
    (tmp_path / "k.spv").write_bytes(loomc.load(SAXPY).spirv[:length])
    with pytest.raises(loomc.CompileError, match=r"k\.spv: error: this .*SPIR-V"):
        loomc.load(tmp_path / "k.spv")
