"""Specialising, coarsening and the passes around them keep a kernel's results."""

from dataclasses import replace

import numpy as np
import pytest

from loomc.analysis.trip_counts import is_oblivious
from loomc.backends.reference import execute
from loomc.dialects import loom
from loomc.driver.compiler import Compilation
from loomc.driver.job import Job
from loomc.driver.options import Options
from loomc.jit.variants import Builds, load_artifact
from loomc.runtime.device import upload
from loomc.support.diagnostics import Report, Source
from loomc.support.plans import Launch, Plan

FRAME = """
struct Params {{ n: u32, m: u32, v: vec2u }}
@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<storage, read_write> y: array<u32>;
@group(0) @binding(2) var<uniform> p: Params;
{}
@compute @workgroup_size(8) fn main(
    @builtin(global_invocation_id) id: vec3u,
    @builtin(local_invocation_index) lane: u32,
    @builtin(workgroup_id) w: vec3u,
) {{
    let i = id.x;
    _ = p.n;
    {}
}}"""
COUNTS = "@group(0) @binding(3) var<storage, read_write> z: array<atomic<u32>>;"
GRID = 5, 1, 1
LAUNCH = Launch((), (("x", 160), ("y", 160), ("z", 64)), GRID)
VARIANTS = {
    "interleaved": Options(launch=LAUNCH, assume={"n": 4}, plan=Plan((2, 1, 1), (2, 1, 1)), noalias=True),
    "wrongly assumed": Options(launch=LAUNCH, assume={"n": 5}, plan=Plan(strided=(3, 1, 1), rounds=2)),
}
KERNELS = {
    "workgroup memory under a divergent branch": (
        "var<workgroup> s: array<u32, 8>;",
        "if x[i] > 3 { s[lane] = x[i]; for (var k = 0u; k < p.m; k++) { s[lane] += k; } y[i] = s[lane]; }",
    ),
    "a loop that only returns": ("", "loop { y[i] += 2; if y[i] > x[i] + p.n { return; } }"),
    "an endless loop that nothing enters": ("", "if x[i] == 50 { loop { y[i] += 1; } } y[i] = 3;"),
    "exits from a switch": (
        "",
        """for (var k = 0u; k < p.m; k++) {
            switch x[i] + k { case 3 { continue; } case 9 { return; } default { y[i]++; } }
        }""",
    ),
    "exits from a loop with barriers": (
        "var<workgroup> s: u32;",
        """for (var k = 0u; k < p.m; k++) {
            if lane == 0 { s = x[w.x + k]; }
            let t = workgroupUniformLoad(&s);
            if t == 3 { return; }
            if t == 7 { continue; }
            y[i] += t;
        }""",
    ),
    "a struct that ends in an array": (
        "struct Z { a: u32, b: array<vec2u> } @group(0) @binding(3) var<storage, read_write> z: Z;",
        "z.b[i] = vec2(i, arrayLength(&z.b)); y[i] = z.b[i].y;",
    ),
    "atomics after a return": (COUNTS, "if i >= p.m { return; } atomicAdd(&z[x[i] * 2], 1);"),
}


def inputs():
    zeros = {"y": np.zeros(40, np.uint32), "z": np.zeros(16, np.uint32)}
    return {"x": np.arange(40, dtype=np.uint32) * 7 % 11, "p": np.uint32([4, 37, 2, 3]), **zeros}


def compiled(declarations, body, options=None):
    """The kernel as a back end gets it, or without options, as its source has it."""
    compilation = Compilation(Source("a.wgsl", FRAME.format(declarations, body)), "wgsl", options or Options(0))
    return loom.kernels(compilation.legalized() if options else compilation.lowered())[0]


def interpret(kernel, buffers, grid=GRID, leftovers=0):
    report, variables = Report(), (op for op in kernel.block.contents() if isinstance(op, loom.GlobalOp))
    memory = {op.result: buffers[op.symbol].view(np.uint8) for op in variables if op.slot and not op.args}
    execute(kernel, memory, kernel.grid or grid, report, leftovers)
    return {name: each.tolist() for name, each in buffers.items()}, [each.message for each in report.warnings]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", KERNELS)
def test_a_variant_has_the_results_of_its_source_and_no_race(name, variant):
    expected, _ = interpret(compiled(*KERNELS[name]), inputs())
    assert interpret(compiled(*KERNELS[name], VARIANTS[variant]), inputs(), leftovers=0x41) == (expected, [])


def test_a_large_grid_is_coarsened_without_being_known():
    kernel, groups = compiled("", "y[i] += i;", Options(plan=Plan(strided=(2, 1, 1)))), (1 << 14) + 1
    assert len(kernel.body.find(loom.StoreOp)) == 3
    found, _ = interpret(kernel, inputs() | {"y": np.ones(8 * groups + 8, np.uint32)}, (groups, 1, 1))
    assert found["y"] == [*range(1, 8 * groups + 1), *[1] * 8]


def test_barriers_stay_where_a_relaxed_atomic_hands_work_on():
    body = """
    if w.x == 0 {
        y[lane] = lane;
        storageBarrier();
        if lane == 0 { atomicStore(&z[0], 1); }
    } else {
        if lane == 0 { while atomicLoad(&z[0]) == 0 {} }
        storageBarrier();
        copy[i] = y[lane];
    }"""
    declarations = f"{COUNTS} @group(0) @binding(4) var<storage, read_write> copy: array<u32>;"
    assert len(compiled(declarations, body, Options(noalias=True)).body.find(loom.BarrierOp)) == 2


def test_invocations_that_return_before_a_barrier_wait_at_no_other():
    body = "if lane >= 6 { return; } s[lane] = x[i]; workgroupBarrier(); atomicAdd(&z[s[5 - lane]], 1);"
    kernel = compiled(f"{COUNTS} var<workgroup> s: array<u32, 8>;", body, Options())
    assert len(loom.globals_used(kernel, "workgroup")) == 1


@pytest.mark.parametrize(
    ("declarations", "body"),
    [
        (
            "@group(0) @binding(3) var<storage, read_write> z: array<f32>;",
            "if i > 0 { return; } z[p.n] = 0.3; let c = z[4];",
        ),
        ("var<workgroup> s: array<vec2f, 8>;", "if lane > 0 { return; } s[p.n] = vec2(0.3, f32(i)); let c = s[4].x;"),
        ("var<workgroup> s: array<f32, 8>;", "s[lane] = 0.3; let c = s[lane];"),
        ("struct S { a: f32, b: u32 } const T = array(S(0.3, 1), S(0.4, 2));", "let s = T[p.n & 1]; let c = s.a;"),
        ("", "var t = array(array(0.3, 0.4), array(0.5, 0.6)); let row = t[p.n & 1]; let c = row[0] + row[1];"),
        ("", "let c = f32(bitcast<u32>(ldexp(-1.5 - f32(i), i32(p.n) - 304)) >> 31);"),
    ],
    ids=["buffer", "workgroup", "one pointer", "struct", "row", "exponent"],
)
def test_a_float_that_becomes_a_constant_gives_the_same_bits(declarations, body, vulkan):
    body += "y[i] = dot(bitcast<vec4u>(vec4(exp(c), sin(c), log(c), tanh(c))), vec4u(1, 3, 7, 11));"
    device = vulkan._backend
    builds = Builds(Job(Source("a.wgsl", FRAME.format(declarations, body)), "wgsl", Options()), False, device)

    def run(options):
        pipeline, found = load_artifact(device, builds.get(options).kernels["main"]), np.empty(40, np.uint32)
        buffers = {name: upload(device, each, name == "p") for name, each in inputs().items()}
        device.dispatch(pipeline, [buffers[each.name] for each in pipeline.signature.bindings], b"", GRID)
        device.read(buffers["y"], found)
        return found.tolist()

    general = replace(builds.suited(device), noalias=True)
    assert run(replace(general, launch=LAUNCH, assume={"n": 4})) == run(general)


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("if x[k] == 3 { continue; }", True),
        ("if k > i { break; }", True),
        ("if x[k] == 3 { break; }", False),
        ("if x[k] == 3 { if k > i { return; } }", False),
    ],
)
def test_a_loop_that_data_can_end_is_not_oblivious(statement, expected):
    source = Source("a.wgsl", FRAME.format("", f"for (var k = 0u; k < p.m; k++) {{ {statement} y[i] += k; }}"))
    (kernel,) = loom.kernels(Compilation(source, "wgsl", Options()).optimized())
    assert is_oblivious(kernel) == expected
