"""Sessions on the real devices: arguments, mapped memory, many threads, reports and traces."""

import json
import random
import re
import struct
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import loomc
from loomc.runtime.sessions import Policy, Session, connection
from tests.conftest import KINDS
from tests.runtime.devices.conftest import _assert_silent, _open
from tests.runtime.sessions.test_session_backends import module, on_threads, refused, simulated, words

_WGSL = """
struct Particle { position: vec3f, mass: f32, tag: u32 }
struct Step { by: vec3f }
struct Totals { count: u32, mass: f32 }
@group(0) @binding(0) var<storage, read_write> particles: array<Particle>;
@group(0) @binding(1) var<uniform> step: Step;
@group(0) @binding(2) var<storage, read_write> totals: Totals;
@compute @workgroup_size(1)
fn shift() {
  for (var i = 0u; i < arrayLength(&particles); i++) {
    particles[i].position += step.by;
    totals.count += 1;
    totals.mass += particles[i].mass;
  }
}
"""

_COUNTING = """
kernel(1) fn count(mut hits: [u32], mut echo: [u32], at: u32)
  hits[at] = hits[at] + 1
  echo[0] = at
end
"""

PARTICLE = np.dtype([("position", "f4", 3), ("mass", "f4"), ("tag", "u4")])


@cache
def particles():
    return loomc.compile(_WGSL)


@pytest.fixture(scope="module", params=KINDS)
def shared(request):
    device = None if request.param == "reference" else _open(request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(connection, "open_device", lambda *_: device)
        session = Session(request.param)
    with session:
        yield session, request.param
    _assert_silent(device)


@pytest.fixture
def session(shared):
    """A session on each device, that of Vulkan under the validation layer."""
    shared[0].trace = shared[0].perf = False
    shared[0].load(module())
    return shared[0]


@pytest.fixture
def kind(shared):
    return shared[1]


def test_outputs_are_new_values_and_arguments_stay(session):
    x, y = np.arange(40, dtype=np.uint32), np.ones((5, 8), np.uint32)[::-1]
    y.flags.writeable = False
    result = session.invoke("add", x, n=3, y=y, threads=40)
    assert np.array_equal(result["y"], x.reshape(5, 8) + 4) and (y == 1).all()


def test_one_object_is_one_buffer(session):
    y = words(1, 2)
    assert session.invoke("add", y, y, 1, groups=1)["y"].tolist() == [3, 5]


def test_an_empty_grid_and_empty_arrays_do_nothing(session):
    assert session.invoke("add", words(1), words(2), 1, groups=0)["y"].tolist() == [2]
    with session.map(0, np.uint32) as y:
        assert session.invoke("add", words(), y, 1, groups=1)["y"][:].tolist() == []


def test_structs_are_packed_as_a_launch_packs_them(session):
    session.load(particles())
    given = np.array([([1, 2, 3], 0.5, 7), ([4, 5, 6], 1.5, 8)], PARTICLE)
    arguments = given, {"by": [10, 20, 30]}, {"count": 1, "mass": 0}
    result = session.invoke("shift", *arguments, groups=1)
    assert result["particles"]["position"].tolist() == [[11, 22, 33], [14, 25, 36]]
    assert result["totals"] == {"count": 3, "mass": 2.0}
    assert session.compare("shift", *arguments, groups=1, policy=Policy.exact()).count == 12


def test_mapped_arrays_are_direct_on_vulkan_and_cuda_and_copied_elsewhere(session, kind):
    with session.map((2, 4), np.uint32) as x, session.map(8, np.uint32) as y:
        x[1] = 1, 2, 3, 4
        for _ in range(3):
            session.invoke_async("add", x, y, 1, groups=1)
        assert np.asarray(y).tolist() == [3, 3, 3, 3, 6, 9, 12, 15]
        assert y.direct == ("host_memory" in session.services) == (kind in ("vulkan", "cuda"))
        assert (x.shape, x.dtype, len(x)) == ((2, 4), np.uint32, 2)
        kept = y[4:]
        with pytest.raises(IndexError):
            y[8]
    assert kept.tolist() == [6, 9, 12, 15] and session.state == "configured"


def test_a_comparison_with_the_reference_device_starts_from_the_same_mapped_contents(session):
    with session.map(2, np.uint32) as y:
        y[:] = 5, 6
        assert session.compare("add", y, y, 1, groups=1, policy=Policy.exact()).passed
        assert y[:].tolist() == [11, 13]


def test_a_binary_takes_and_gives_bytes(session, kind):
    code = module().ptx.encode() if kind == "cuda" else module().spirv
    binary = np.frombuffer(code + bytes(-len(code) % 4), np.uint32), module().reflection
    if kind == "reference":
        with refused("discovery", "not SPIR-V"):
            session.load(*binary)
        return
    session.load(*binary)
    same = struct.pack("<I", 2)
    assert session.invoke("add", same, same, same, groups=[1])["y"] == struct.pack("<I", 6)
    assert session.compare("add", same, same, same, groups=1, policy=Policy.exact(), reference=lambda *_: words(6))
    with refused("discovery", "not SPIR-V"):
        session.compare("add", same, same, same, groups=1, policy=Policy.exact())


def test_an_exceeded_limit_fails_one_invocation(session):
    with refused("device", "max_groups") as caught:
        session.invoke("add", words(1), words(2), 0, groups=(1, 1 << 31))
    assert not caught.value.fatal and session.invoke("add", words(1), words(2), 0, groups=1)["y"] == 3


def test_the_trace_has_epochs_and_device_timestamps(session, kind, tmp_path):
    session.invoke("add", words(1), words(2), 0, groups=1, id=1)
    session.trace = True
    results = [session.invoke("add", words(1), words(2), 0, groups=1, id=2)]
    session.load(module())
    results.append(session.invoke("add", words(1), words(2), 0, groups=1, id=3))
    session.invoke_async("add", words(1), words(2), 0, groups=(1, 1 << 31), id=4).exception()
    session.save_trace(tmp_path / "trace.json")

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = {(each["pid"], each["tid"]): each["args"]["name"] for each in events if each["name"] == "thread_name"}
    tracks = {name: [] for name in names.values()}
    for each in events:
        if each["ph"] != "M":
            assert each["ph"] == "X" and each["ts"] >= 0 and each["dur"] >= 0
            tracks[names[each["pid"], each["tid"]]].append(each)
    epochs, last = {each["args"]["epoch"]: each for each in tracks["epochs"]}, session.epoch
    assert list(epochs) == list(range(1, last + 1))
    on_host = [(each["args"]["invocation"], each["args"]["epoch"]) for each in tracks["dispatcher"]]
    assert on_host == [(2, last - 1), (3, last), (4, last)] and "max_groups" in tracks["dispatcher"][2]["args"]["error"]
    for each in tracks["dispatcher"]:
        epoch = epochs[each["args"]["epoch"]]
        assert epoch["ts"] <= each["ts"] <= each["ts"] + each["dur"] <= epoch["ts"] + epoch["dur"]
    stamps = [(each["args"]["device_start_ns"], each["args"]["device_end_ns"]) for each in tracks["kernels"]]
    assert stamps == [(each.start, each.end) for each in results if "timestamps" in session.services]
    if kind == "vulkan":
        assert 0 < stamps[0][0] <= stamps[0][1] <= stamps[1][0] <= stamps[1][1]


@pytest.mark.parametrize(
    ("category", "text", "call"),
    [
        ("discovery", "no kernel 'sub': the configuration has add", lambda s: s.invoke("sub", groups=1)),
        ("type", "'x' of add .* not an array of float64", lambda s: s.invoke("add", np.ones(1), words(1), 0, groups=1)),
        ("type", "'x' of add .* float32", lambda s: s.invoke("add", s.map(1), words(1), 0, groups=1)),
        ("type", "'n' of add .* does not fit", lambda s: s.invoke("add", words(1), words(1), -1, groups=1)),
        ("type", "needs a value for 'n'", lambda s: s.invoke("add", words(1), words(1), groups=1)),
        ("type", "either groups= or threads=", lambda s: s.invoke("add", words(1), words(1), 0)),
        ("type", "id must be", lambda s: s.invoke("add", words(1), words(1), 0, groups=1, id="a")),
        ("type", "core must be", lambda s: s.invoke("add", words(1), words(1), 0, groups=1, core=-1)),
        ("type", "'y' of add overlaps 'x'", lambda s: s.invoke("add", (y := words(1, 2)), y[:], 0, groups=1)),
        ("type", "device array", lambda s: s.invoke("add", loomc.device("reference").zeros(1), words(1), 0, groups=1)),
        ("type", "cannot hold an array of object", lambda s: s.map(1, object)),
        ("type", "cannot have the shape", lambda s: s.map(-1)),
        ("type", "a module or a binary, not a str", lambda s: s.load("add.spv")),
        ("type", "needs its reflection", lambda s: s.load(module().spirv)),
        ("type", "has its own reflection", lambda s: s.load(module(), module().reflection)),
        ("type", "32-bit words", lambda s: s.load(module().spirv[:-1], module().reflection)),
        ("discovery", "malformed", lambda s: s.load(module().spirv, {"features": [], "entry_points": [{}]})),
        ("discovery", "lists no kernel", lambda s: s.load(module().spirv, {"features": [], "entry_points": []})),
    ],
)
def test_a_wrong_call_is_refused_at_once_and_harms_nothing(category, text, call):
    with simulated() as (session, simulator):
        with refused(category, text):
            call(session)
        assert (session.state, session.epoch, simulator.launches) == ("configured", 1, [])


@pytest.mark.parametrize(
    ("text", "args", "options"),
    [
        ("'particles' of shift needs bytes", (np.zeros(8, np.float32), bytes(16), bytes(8)), {"groups": 1}),
        ("'totals' of shift has 4 bytes, and needs 8", (bytes(32), bytes(16), bytes(4)), {"groups": 1}),
        ("by position for: particles, step, totals", (bytes(32),), {"groups": 1}),
        ("needs groups=", (bytes(32), bytes(16), bytes(8)), {"threads": 1}),
    ],
)
def test_a_wrong_call_of_a_binary_is_refused(text, args, options):
    with simulated() as (session, _), refused("type", text):
        session.load(particles().spirv, particles().reflection)
        session.invoke("shift", *args, **options)


def test_a_feature_that_the_device_lacks_is_found_on_loading(vulkan):
    with Session("vulkan") as session, refused("device", "needs teleportation"):
        session.load(module().spirv, module().reflection | {"features": ["teleportation"]})
    assert session.epoch == 0


def test_16_threads_make_10000_invocations_and_each_runs_once(vulkan):
    def work(number):
        own = range(number, 10_000, 16)
        futures = [session.invoke_async("count", hits, words(0), at, groups=1) for at in own[:-25]]
        last = [session.invoke("count", hits, words(0), at, groups=1) for at in own[-25:]]
        return [(at, result) for at, result in zip(own, [each.result(0) for each in futures] + last, strict=True)]

    with Session("vulkan", deterministic=False) as session:
        session.load(loomc.compile(_COUNTING, lang="flow"))
        hits = session.map(10_000, np.uint32)
        results = [pair for pairs in on_threads(16, work) for pair in pairs]
        assert (hits[:] == 1).all()
    assert all(result["echo"][0] == at for at, result in results)
    assert sorted(result.id for _, result in results) == list(range(10_000))
    assert "count: 10000 done, 0 failed" in session.report()


def report_of_a_program(shuffle, workers, spoiled=None):
    """The tasks are the same every time, but not their order, or which thread gets which."""

    def task(n):
        x, y, id = words(n, n + 1), words(n == spoiled, 0), n if n % 2 else None
        if n % 10 > 1:
            return session.invoke("add", x, y, n, groups=1, id=id)
        return session.compare("add", x, y, n, groups=1, id=id, policy=Policy.exact(), reference=lambda x, y, n: x + 20)

    tasks = list(range(100))
    with Session("vulkan") as session:
        for _ in range(2):
            random.Random(shuffle).shuffle(tasks)
            session.load(module())
            with ThreadPoolExecutor(workers) as pool:
                list(pool.map(task, tasks))
    return session.report()


def test_two_runs_of_a_threaded_program_give_one_report_which_depends_on_every_output(vulkan):
    report = report_of_a_program(1, 16)
    assert report == report_of_a_program(2, 16) == report_of_a_program(3, 1)
    assert report != report_of_a_program(1, 1, spoiled=55)
    assert re.search(r"^epoch 2 add: 100 done, 0 failed, checksum [0-9a-f]{32}$", report, re.MULTILINE)
    assert "epoch 1 id 21: FAIL add under exact(): 2 of 2 differ\n  y[0] is 42, expected 41; y[1] is 43" in report
    assert report.endswith("FAIL: 2 of 40 comparisons passed, 0 invocations failed")
