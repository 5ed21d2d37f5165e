"""`threads=n` runs exactly n invocations of a Python or .flow kernel that has no use for whole workgroups."""

import math

import numpy as np
import pytest

import loomc
from loomc import Array, u32
from loomc.runtime import Pool, Session
from tests.conftest import need

FLOW = "kernel(32) fn count(mut globals: [u32])\n  atomic_add(globals[0], 1)\nend\n"


@loomc.jit(workgroup=32)
def count(globals: Array[u32]):
    loomc.atomic_add(globals[0], 1)


@pytest.fixture(params=["python", "flow"])
def module(request):
    return count.compile() if request.param == "python" else loomc.compile(FLOW, lang="flow")


def test_calls_and_graphs(device, module):
    total, expected = device.zeros(1, u32), 0
    for threads in (1, 100, 100, 64, 0, 33, np.int64(7), (5, 2), [3, 2, 2]):
        module["count"](total, threads=threads)
        expected += math.prod(np.atleast_1d(threads))
        assert int(total) == expected
    module["count"](total, groups=2)
    graph = device.record(lambda: module["count"](total, threads=9))
    graph.replay()
    graph.replay()
    assert int(total) == expected + 64 + 18


def test_each_axis_ends_where_it_is_told(device):
    @loomc.jit(workgroup=(4, 2, 3))
    def mark(seen: Array[u32, 3]):
        at = loomc.global_id()
        seen[at.x, at.y, at.z] += 1

    for threads in ((5, 3, 4), (8, 1, 3), (3, 3), 6):
        seen, expected = np.zeros((8, 4, 6), np.uint32), np.zeros((8, 4, 6), np.uint32)
        expected[tuple(map(slice, (*np.atleast_1d(threads), 1, 1)[:3]))] = 1
        mark(seen, threads=threads, device=device)
        np.testing.assert_array_equal(seen, expected)


def test_looms(device, module):
    with Pool(device) as pool:
        loom = pool.boot(globals_size=1)
        loom.control.bits[:3] = [2, 1, 1]
        loom.dispatch(module["count"], threads=45)
        loom.dispatch(module["count"], groups=1)
        loom.dispatch(module["count"], groups=loom.control[0:3])
        loom.build().run()
        assert loom.globals.bits.numpy()[0] == 45 + 32 + 64


def test_sessions_and_the_autotuner(vulkan, module):
    with Session("vulkan") as session:
        session.load(module)
        assert session.invoke("count", np.zeros(1, np.uint32), threads=45)["globals"][0] == 45
    total = vulkan.zeros(1, u32)
    loomc.autotune()(module["count"])(total, threads=45)
    assert int(total) == 45


@pytest.mark.parametrize(
    "use",
    ["barrier()", "let n = num_workgroups()", "let n = local_index()", "let n = subgroup_add(1)", "tile[0] = 1"],
)
@pytest.mark.parametrize("opt", [0, 2])
def test_a_kernel_that_uses_workgroups_gets_whole_ones(reference, use, opt):
    source = "shared tile: [u32; 1]\n" + FLOW.replace("\nend", f"\n  {use}\nend")
    total = np.zeros(1, np.uint32)
    loomc.compile(source, lang="flow", opt=opt)["count"](total, threads=33, device=reference)
    assert total[0] == 64


def test_wgsl_and_exported_binaries_get_whole_workgroups(vulkan, module, tmp_path):
    (entry,) = module.reflection["entry_points"]
    assert entry["immediates"] is None
    (tmp_path / "count.spv").write_bytes(module.spirv)
    wgsl = loomc.compile("""
        @group(0) @binding(0) var<storage, read_write> total: atomic<u32>;
        @compute @workgroup_size(32) fn count() { atomicAdd(&total, 1u); }
    """)
    for each in (loomc.load(tmp_path / "count.spv"), wgsl):
        total = np.zeros(1, np.uint32)
        each["count"](total, threads=33, device=vulkan)
        assert total[0] == 64


@pytest.mark.parametrize(("scalar", "options"), [(loomc.f16, {}), (loomc.vec3f, {}), (loomc.f64, {"f64": "df64"})])
@pytest.mark.filterwarnings("ignore:.*emulates f16")
def test_scalars_keep_their_places(device, scalar, options):
    if options and device.kind == "wgpu":
        pytest.skip("wgpu refuses pairs")
    need(device, *["f64"] * bool(options))

    @loomc.jit(workgroup=32, **options)
    def fill(x: Array[loomc.f32], value: scalar):
        x[loomc.global_id().x] = loomc.vec3f(loomc.vec3(value)).z

    x, value = np.zeros(5, np.float32), (1, 2, 3) if scalar is loomc.vec3f else 3
    fill(x, value, threads=4, device=device)
    assert x.tolist() == [3, 3, 3, 3, 0]
    with pytest.raises(IndexError):
        fill(x, value, threads=6, device=device)


def test_scalars_may_fill_the_push_constants(device):
    words = min(device._backend.limits.immediate_bytes, 1024) // 4
    names = ", ".join(f"a{each}: u32" for each in range(words))
    source = FLOW.replace("[u32]", f"[u32], {names}").replace("[0], 1", f"[0], a{words - 1}")
    kernel, total = loomc.compile(source, lang="flow")["count"], device.zeros(1, u32)
    for last in (1, 100):
        kernel(total, *[last] * words, threads=5)
    device.record(lambda: kernel(total, *[1000] * words, threads=7)).replay()
    assert int(total) == 7505


def test_the_ids_of_a_python_kernel_do_not_overflow(reference):
    with pytest.raises(OverflowError, match="ids of kernel 'count' are i32"):
        count(np.zeros(1, np.uint32), threads=2**31 + 1, device=reference)
