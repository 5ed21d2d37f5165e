"""The reference device as a debugger: what it reports, on which line, and what it lets pass."""

import re
import warnings
from fractions import Fraction

import numpy as np
import pytest

import loomc
from loomc import Array, f64, i32
from loomc.runtime import DeviceError

PRELUDE = """enable subgroups;
@group(0) @binding(0) var<storage, read_write> data: array<u32>;
var<workgroup> tile: array<u32, 64>;
var<workgroup> pair: vec2u;
var<workgroup> total: atomic<u32>;
fn fetch(i: u32) -> u32 { return data[i]; }
@compute @workgroup_size(64)
fn main(@builtin(local_invocation_index) i: u32, @builtin(global_invocation_id) id: vec3u) {
_ = &data;
"""
FIRST = PRELUDE.count("\n") + 1


def reports(lines, reference, groups=1, opt=2):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*non-uniform control flow")
        kernel = loomc.compile(PRELUDE + "\n".join(lines) + "\n}", opt=opt)["main"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", loomc.KernelWarning)
        kernel(np.arange(100, dtype=np.uint32), groups=groups, device=reference)
    return [str(each.message) for each in caught]


def headlines(report):
    """Each message of a report, with its line counted from the kernel's first."""
    return [(int(line) - FIRST, text) for line, text in re.findall(r"^<wgsl>:(\d+):\d+: \w+: (.*)", report, re.M)]


def test_a_report_shows_the_source_line(reference):
    assert reports(["data[id.x] = i;"], reference, groups=2) == [
        "<wgsl>:10:1: warning: out-of-bounds write: index 100 of 'data', which has 100 elements, "
        "in invocation (100, 0, 0)\n"
        "data[id.x] = i;\n"
        "^^^^^^^^^^^^^^"
    ]


#: The kernel's lines, the line at fault, and the access, index, variable, length and invocation.
STRAYS = {
    "a buffer": (["let k = i + 37;", "tile[i] = data[k];"], 1, ("read", 100, "data", 100, 63)),
    "a negative index": (["data[i] = tile[i32(i) - 1];"], 0, ("read", -1, "tile", 64, 0)),
    "workgroup memory": (["", "tile[i * 2] = 1;"], 1, ("write", 64, "tile", 64, 32)),
    "a local array": (["var a: array<u32, 4>;", "a[i] = 1;", "data[i] = a[0];"], 1, ("write", 4, "a", 4, 4)),
    "an inlined function": (["tile[i] = fetch(i * 2);"], 6 - FIRST, ("read", 100, "data", 100, 50)),
    "every run of an unrolled loop": (
        ["for (var k = 0u; k < 4; k++) {", "tile[i] += data[select(i, 200 + k * i, i == 0)];", "}"],
        1,
        ("read", 200, "data", 100, 0),
    ),
    "the last run of an unrolled loop": (
        ["var a: array<u32, 4>;", "for (var k = 0; k <= 4; k++) {", "a[k] = i;", "}", "data[i] = a[3];"],
        2,
        ("write", 4, "a", 4, 0),
    ),
    "a local vector": (["var v = vec4(i);", "v[i] = 1;", "data[i] = v.x;"], 1, ("write", 4, "v", 4, 4)),
}


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("name", STRAYS)
def test_an_access_out_of_bounds_is_reported_once(name, opt, reference):
    lines, line, (access, index, variable, length, invocation) = STRAYS[name]
    message = f"out-of-bounds {access}: index {index} of '{variable}', which has {length} elements"
    found = [headlines(each) for each in reports(lines, reference, opt=opt)]
    assert found == [[(line, f"{message}, in invocation ({invocation}, 0, 0)")]]


#: The kernel's lines, the barrier's line, and the first invocation that misses it.
DIVERGENT = {
    "in a branch": (["if i < 10 {", "workgroupBarrier();", "}"], 1, 10),
    "after a return": (["if id.x >= 100 { return; }", "storageBarrier();"], 1, 100),
    "in a loop that some leave": (["for (var k = 0u; k < 1 + i / 60; k++) {", "workgroupBarrier();", "}"], 1, 0),
    "of a subgroup": (["if i != 33 {", "subgroupBarrier();", "}"], 1, 33),
}


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("name", DIVERGENT)
def test_a_divergent_barrier_is_reported(name, opt, reference):
    lines, line, invocation = DIVERGENT[name]
    message = f"divergent barrier: invocation ({invocation}, 0, 0) does not reach it with the others"
    assert [headlines(each) for each in reports(lines, reference, 2, opt)] == [[(line, message)]]


#: The kernel's lines, the variable, the later access's line, and the earlier one's kind and line.
RACES = {
    "a read after a write": (["tile[i] = i;", "data[i] = tile[63 - i];"], "tile", 1, "write", 0),
    "a write after a read": (["data[i] = tile[(i + 1) % 64];", "tile[i] = 1;"], "tile", 1, "read", 0),
    "two writes": (["tile[i] = 1;", "tile[i ^ 1] = 2;"], "tile", 1, "write", 0),
    "one write by many": (["", "tile[0] = i;"], "tile", 1, "write", 1),
    "a lane and its vector": (["if i == 0 { pair.y = 1; }", "data[i] = (pair * 2).x;"], "pair", 1, "write", 0),
    "a storage barrier only": (["tile[i] = i;", "storageBarrier();", "data[i] = tile[i ^ 1];"], "tile", 2, "write", 0),
    "a subgroup barrier only": (
        ["tile[i] = i;", "subgroupBarrier();", "data[i] = tile[63 - i];"],
        "tile",
        2,
        "write",
        0,
    ),
    "a loop that lacks its second barrier": (
        ["for (var k = 0u; k < 3; k++) {", "tile[i] = k;", "workgroupBarrier();", "data[i] += tile[i ^ 1];", "}"],
        "tile",
        1,
        "read",
        3,
    ),
}


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("name", RACES)
def test_a_race_is_reported_with_both_lines(name, opt, reference):
    lines, variable, line, kind, other = RACES[name]
    found = [headlines(each) for each in reports(lines, reference, opt=opt)]
    assert len(found) == 1
    (at, message), note = found[0]
    assert (at, note) == (line, (other, f"the other's {kind} is here"))
    assert re.fullmatch(
        rf"race in workgroup memory: invocation \(\d+, 0, 0\) and another use .* '{variable}' .*", message
    )


CORRECT = {
    "a guarded access": "if id.x < arrayLength(&data) { data[id.x] += 1; }",
    "a guard by &&": "if i < 4 && data[i * 30] > 0 { tile[i] = 1; }",
    "a pointer that is not used": "let p = &data[id.x]; if id.x < 100 { *p = 1; }",
    "its own element": "tile[i] = i; tile[i] += 1; if id.x < 64 { data[i] = tile[i]; }",
    "a read by all": "tile[i] = i; workgroupBarrier(); if id.x < 64 { data[i] = tile[0] + tile[63 - i]; }",
    "a write of one value by all": "pair = vec2(1, 2); workgroupBarrier(); tile[i] = pair.x;",
    "different lanes of a vector": "if i < 2 { pair[i] = i; }",
    "atomics": "atomicAdd(&total, i); tile[i] = atomicLoad(&total); atomicStore(&total, 0);",
    "a uniform load": "if i == 0 { pair.x = 5; } let n = workgroupUniformLoad(&pair); if i == 1 { pair = n + 1; }",
    "a barrier that whole workgroups skip": "if id.x >= 64 { return; } workgroupBarrier();",
    "a barrier that whole subgroups skip": "if i < 32 { subgroupBarrier(); }",
    "an exchange within a subgroup": "tile[i] = i; subgroupBarrier(); if id.x < 64 { data[i] = tile[i ^ 1]; }",
    "a tree of sums": """tile[i] = i;
        for (var s = 32u; s > 0; s >>= 1) { workgroupBarrier(); if i < s { tile[i] += tile[i + s]; } }
        if i == 0 { data[id.x / 64] = tile[0]; }""",
}


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_kernel_is_not_reported(name, opt, reference):
    assert reports([CORRECT[name]], reference, 2, opt) == []


#: The kernel's lines, its workgroups, the later access's line, and the earlier one's kind and line.
BUFFER_RACES = {
    "a shift in place": (["let v = data[i + 1];", "data[i] = v;"], 1, 1, "read", 0),
    "a sum without atomics": (["", "data[0] += 1;"], 1, 1, "read", 1),
    "one write by many": (["data[0] = i + 1;"], 1, 0, "write", 0),
    "a write by each workgroup": (["if i == 0 { data[0] = id.x + 1; }"], 2, 0, "write", 0),
    "workgroups of different batches": (["if id.x % 40000 == 0 { data[0] = id.x + 1; }"], 700, 0, "write", 0),
    "a write of the value that was there": (
        ["if i == 0 { data[5] = 5; }", "if i == 1 { data[5] = 6; }"],
        1,
        1,
        "write",
        0,
    ),
    "a workgroup barrier only": (["data[i] = 7;", "workgroupBarrier();", "tile[i] = data[i ^ 1];"], 1, 2, "write", 0),
    "a barrier, but two workgroups": (
        ["if id.x == 0 { data[0] = 7; }", "storageBarrier();", "tile[i] = data[0];"],
        2,
        2,
        "write",
        0,
    ),
}


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("name", BUFFER_RACES)
def test_a_race_in_a_buffer_is_reported_with_both_lines(name, opt, reference):
    lines, groups, line, kind, other = BUFFER_RACES[name]
    [[(at, message), note]] = map(headlines, reports(lines, reference, groups, opt))
    assert (at, note) == (line, (other, f"the other's {kind} is here"))
    assert re.fullmatch(
        r"race in a buffer: invocation .* and another, invocation .*, use element \d+ of 'data'", message
    )


def test_a_buffer_that_is_bound_twice_races_with_itself(reference):
    @loomc.jit(workgroup=(2, 2))
    def transpose(a: loomc.Array[loomc.f32, 2], b: loomc.Array[loomc.f32, 2]):
        at = loomc.global_id()
        if at.x + at.y == 3 and at.x * at.y == 0:
            b[at.x, at.y] = a[at.y, at.x]

    a = reference.array(np.arange(16, dtype=np.float32).reshape(4, 4))
    with pytest.warns(loomc.KernelWarning, match=r"\(3, 0, 0\) and another, invocation \(0, 3, 0\), use element 12 of"):
        transpose(a, a, threads=(4, 4))


SHARING = """
struct Body { position: vec3f, mass: f32, force: f32 }
@group(0) @binding(0) var<storage, read_write> data: array<u32>;
@group(0) @binding(1) var<storage, read_write> counter: atomic<u32>;
@group(0) @binding(2) var<storage, read_write> bodies: array<Body>;
@compute @workgroup_size(8)
fn main(@builtin(local_invocation_index) i: u32, @builtin(global_invocation_id) id: vec3u) {
_ = &data; _ = &counter; _ = &bodies;
"""
ORDERED = {
    "equal values": "data[0] = 9; data[id.x + 1] = data[0];",
    "equal values from two lines": "if i == 0 { data[0] = 9; } if i == 1 { data[0] = 9; }",
    "a storage barrier": "data[id.x] = i; storageBarrier(); let v = data[id.x ^ 1]; storageBarrier(); data[id.x] = v;",
    "a read before any barrier": "let v = data[id.x ^ 1]; workgroupBarrier(); data[id.x] = v + 1;",
    "places claimed by an atomic": "data[atomicAdd(&counter, 1)] = id.x;",
    "the last to arrive": "data[id.x] = i; if atomicAdd(&counter, 1) == 15 { data[16] = data[1] + data[9]; }",
    "other members of a struct": "let b = bodies[15 - id.x]; var own = bodies[id.x]; own.force = b.mass + 1;"
    "bodies[id.x] = own;",
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("name", ORDERED)
def test_sharing_a_buffer_rightly_is_not_reported(name, opt, reference):
    kernel, data = loomc.compile(SHARING + ORDERED[name] + "}", opt=opt)["main"], np.zeros(20, np.uint32)
    kernel(data, np.zeros(1, np.uint32), bodies := np.zeros(16, kernel.dtype("bodies")), groups=2, device=reference)
    assert data.any() or bodies["force"].all()


@pytest.mark.parametrize(("row", "column"), [(1, 4), (-3, 0)])
def test_a_bad_index_is_named_as_it_was_written(row, column, reference):
    def fetch(a: loomc.Array[loomc.f32, 2], out: loomc.Array[loomc.f32], i: int, j: int):
        if loomc.global_id().x == 2:
            out[0] = a[i, j]

    args, written = (np.ones((2, 4), np.float32), np.ones(1, np.float32), row, column), f"a[{row}, {column}]"
    with pytest.raises(
        IndexError, match=re.escape(f"invocation (2, 0, 0) asks for {written}, where the shape is (2, 4)")
    ):
        loomc.jit(fetch)(*args, threads=3, device=reference)
    with pytest.warns(
        loomc.KernelWarning, match=re.escape(f"read: {written}, where the shape is (2, 4), in invocation")
    ):
        loomc.jit(bounds="zero")(fetch)(*args, threads=3, device=reference)


def test_a_grid_of_several_batches_runs_whole(reference):
    source = """
        @group(0) @binding(0) var<storage, read_write> sums: array<u32>;
        var<workgroup> total: atomic<u32>;
        @compute @workgroup_size(5)
        fn main(@builtin(global_invocation_id) id: vec3u, @builtin(workgroup_id) group: vec3u) {
            atomicAdd(&total, id.x);
            workgroupBarrier();
            sums[group.x] = atomicLoad(&total);
        }"""
    sums = np.zeros(3000, np.uint32)
    loomc.compile(source)["main"](sums, groups=3000, device=reference)
    np.testing.assert_array_equal(sums, np.arange(15000).reshape(-1, 5).sum(1))


def locked(state: Array[i32], spins: Array[i32]):
    tries = 0
    while loomc.atomic_exchange(state[0], 1) == 1:
        tries += 1
    print("in", loomc.global_id().x)
    state[1] = state[1] * 2 + 1
    loomc.atomic_store(state[0], 0)
    spins[loomc.global_id().x] = tries


@pytest.mark.filterwarnings("error")
def test_a_lock_between_workgroups_is_finished(reference, capsys):
    state = np.zeros(2, np.int32)
    loomc.jit(locked, workgroup=1)(state, np.zeros(3, np.int32), groups=3, device=reference)
    assert state.tolist() == [0, 7] and len(capsys.readouterr().out.splitlines()) == 3


def test_a_lock_within_a_workgroup_raises(reference):
    line = locked.__code__.co_firstlineno + 2
    with pytest.raises(DeviceError, match=rf"py:{line}:\d+: invocation \(1, 0, 0\) never leaves this loop"):
        loomc.jit(locked, workgroup=2)(np.zeros(2, np.int32), np.zeros(4, np.int32), groups=2, device=reference)


@pytest.mark.parametrize("opt", [0, 2])
def test_a_long_loop_is_not_taken_for_an_endless_one(reference, opt):
    @loomc.jit(workgroup=1, opt=opt)
    def patient(state: Array[i32]):
        tries = 0
        while loomc.atomic_load(state[0]) == 0 and tries < 200:
            tries += 1
        while loomc.atomic_load(state[1]) < tries:
            loomc.atomic_add(state[1], 1)

    patient(state := np.zeros(2, np.int32), groups=1, device=reference)
    assert state[1] == 200


def test_an_f64_fma_rounds_once(reference):
    @loomc.jit
    def fused(x: Array[f64], y: Array[f64], z: Array[f64]):
        i = loomc.global_id().x
        z[i] = loomc.fma(x[i], y[i], z[i])

    rng, tiny = np.random.default_rng(3), 2.0**-52
    x, y = np.ldexp(rng.uniform(-2, 2, (2, 600)), rng.integers(-540, 510, (2, 600)))
    z = -(x * y) * rng.choice([1, 1 + tiny, 2.0**53, 2.0**-53, 0.3], 600).clip(None, 1e300 / np.maximum(abs(x * y), 1))
    # Just short of a tie, beyond the range of a product or of a split, and subnormal.
    edges = [
        (1 + tiny, (1 - tiny) * tiny / 2, 1 + tiny),
        (1e308, 2, -1e308),
        (1e305, 0.1, -1e304),
        (5e-324, 0.5, 5e-324),
    ]
    x, y, z = np.hstack([[x, y, z], np.transpose(edges)])
    expected = [float(Fraction(a) * Fraction(b) + Fraction(c)) for a, b, c in zip(x, y, z, strict=True)]
    fused(x, y, z, threads=len(z), device=reference)
    assert z.tolist() == expected
    x, y, z = np.array([(1e308, 10, -np.inf), (1e308, 10, 1), (-0.0, 1, -0.0), (1, -1, 1), (np.inf, 0, 1)]).T.copy()
    fused(x, y, z, threads=len(z), device=reference)
    assert str(z.tolist()) == "[-inf, inf, -0.0, 0.0, nan]"
