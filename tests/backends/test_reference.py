"""The reference device as a debugger: what it reports, on which line, and what it lets pass."""

import re
import warnings

import numpy as np
import pytest

import loomc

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
