"""The WGSL that loomc writes, and the SPIR-V that it writes for wgpu, in a host that knows nothing of loomc."""

import math
import re

import numpy as np
import pytest

import loomc
from loomc import Array, f32, i32
from loomc.cli.main import main
from tests.conftest import ROOT
from tests.driver.test_cases import CASES, header


def source_of(declarations, body, scalar="u32"):
    return f"""{declarations}
        @group(0) @binding(0) var<storage, read_write> y: array<{scalar}>;
        @compute @workgroup_size(4) fn main(@builtin(local_invocation_index) lane: u32) {{ {body} }}"""


def exported(text, route, **options):
    return (
        loomc.compile(text, **options).wgsl if route == "wgsl" else loomc.compile(text, target="wgpu", **options).spirv
    )


def written(tmp_path, text, *flags):
    (tmp_path / "in.wgsl").write_text(text)
    assert main([str(tmp_path / "in.wgsl"), "-o", str(tmp_path / "out.wgsl"), *flags]) == 0
    return (tmp_path / "out.wgsl").read_text()


ROUTES = pytest.mark.parametrize("route", ["wgsl", "spirv"])
#: Declarations, a body, and what it makes of 1, 2, 3, 4.
AWKWARD = {
    "a swap": (
        "",
        "var a = y[lane]; var b = 9u; for (var k = 0u; k < lane; k++) { let t = a; a = b; b = t + a; } y[lane] = a;",
        [1, 9, 12, 22],
    ),
    "a load before a store": (
        "",
        "let i = lane; y[i] = y[i] + bump(i);} fn bump(i: u32) -> u32 { y[i] = 50; return 1;",
        [2, 3, 4, 5],
    ),
    "names that WGSL needs": (
        "",
        "let select = y[lane]; let t1 = select * 2; y[lane] = min(t1, 5) + t1 / select;",
        [4, 6, 7, 7],
    ),
    "a uniform load": (
        "var<workgroup> n: array<u32, 2>;",
        """if lane == 3 { n[1] = y[3]; } let count = workgroupUniformLoad(&n[arrayLength(&y) - 3]);
        for (var k = 0u; k < count; k++) { workgroupBarrier(); y[lane] += 1; }""",
        [5, 6, 7, 8],
    ),
    "a table that decides a barrier": (
        "const T = array(1u, 2u, 3u, 4u, 2u);",
        "for (var k = 0u; k < T[arrayLength(&y)]; k++) { workgroupBarrier(); y[lane] *= 2; }",
        [4, 8, 12, 16],
    ),
    "a loop that only returns": ("", "loop { y[lane] += 3; if y[lane] > 7 { return; } }", [10, 8, 9, 10]),
    "constants that do not fold": (
        "",
        """var z = 0.0; var big = 3e38;
        y[lane] = u32(1 / z > 9) + u32(big * 9 > big) + u32(ldexp(f32(y[lane]), 20) > 3e6);""",
        [2, 2, 3, 3],
    ),
    "comparisons side by side": (
        "",
        """let v = vec2((lane < y[lane] - 1), (y[lane] >> 1) > lane);
        y[lane] = dot(select(vec2u(), vec2(1u, 2u), !v), vec2(1u));""",
        [3, 3, 3, 3],
    ),
}


@ROUTES
@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_kernels_keep_their_results(host, name, route, opt):
    *parts, expected = AWKWARD[name]
    assert host(exported(source_of(*parts), route, opt=opt), np.uint32([1, 2, 3, 4]))[0].tolist() == expected


@pytest.mark.parametrize("name", AWKWARD)
def test_loomc_reads_what_it_writes(name, reference):
    *parts, expected = AWKWARD[name]
    y = np.uint32([1, 2, 3, 4])
    loomc.compile(loomc.compile(source_of(*parts)).wgsl, strict=True)["main"](y, groups=1, device=reference)
    assert y.tolist() == expected


@ROUTES
@pytest.mark.parametrize("path", sorted(CASES.glob("run/*.wgsl")), ids=lambda path: path.stem)
def test_the_cases_give_their_words(host, path, route):
    text, expected = path.read_text(), header(path, "dst")
    if route == "spirv" and "atomicCompareExchangeWeak" in text:
        with pytest.raises(loomc.CompileError, match=r"write WGSL instead"):
            exported(text, route)
        return
    arrays = np.array(header(path, "src"), np.uint32), np.zeros(len(expected), np.uint32)
    assert host(exported(text, route), *arrays, groups=header(path, "groups"))[1].tolist() == expected


@ROUTES
@pytest.mark.parametrize("name", ["exp", "log", "sin", "pow"])
def test_f64_functions_are_within_an_ulp(host, name, route):
    x = np.random.default_rng(0).uniform(0.01, 60, 256)
    call = f"{name}({', '.join(['y[i]'] * (1 + (name == 'pow')))})"
    text = source_of("", f"for (var i = lane; i < arrayLength(&y); i += 4) {{ y[i] = {call}; }}", "f64")
    expected = getattr(np, name)(*[x.astype(np.longdouble)] * (1 + (name == "pow")))
    assert (abs(host(exported(text, route), x)[0] - expected) <= np.spacing(abs(expected).astype(float))).all()


@ROUTES
@pytest.mark.parametrize("scalar", ["f32", "f64"])
def test_a_compensated_sum_survives(host, route, scalar):
    body = f"""if lane > 0 {{ return; }} var sum = {scalar}(); var lost = {scalar}();
        for (var i = 0u; i < arrayLength(&y); i++) {{
            let term = y[i] - lost; let next = sum + term; lost = (next - sum) - term; sum = next;
        }}
        y[0] = sum;"""
    dtype = np.dtype(f"float{scalar[1:]}")
    x = np.array([1] + [np.finfo(dtype).eps / 4] * 1024, dtype)
    assert host(exported(source_of("", body, scalar), route), x)[0][0] == math.fsum(x)


def test_a_shuffle_has_no_constant_that_tint_refuses():
    """WGSL bars constants from 128 on, which unrolling makes of this loop's variable."""
    body = "for (var d = 256u; d > 32; d /= 2) { if d < y[0] { y[lane] += subgroupShuffleXor(lane, d); } }"
    text = loomc.compile(source_of("enable subgroups; diagnostic(off, subgroup_uniformity);", body)).wgsl
    masks = re.findall(r"subgroupShuffleXor\(\w+, (\w+)\)", text)
    assert len(masks) == 3 and [each for each in masks if each[0].isdigit()] == ["64u"]


OVERRIDES = """
    const TEN = 10u; alias Word = u32;
    @id(7) override gain: u32 = 2; override offset = gain * Word(TEN); override step: u32; override idle = 1.5;
    override base = 1u; override count = base * 4; override fixed = 5u; override after = fixed + gain;
    var<private> start = offset + 1; var<workgroup> tile: array<u32, count>;"""
USES = "tile[lane] = y[lane] * gain; workgroupBarrier(); y[lane] = tile[3 - lane] + start + step + count + after;"


def test_only_overrides_that_are_fixed_or_size_something_go(tmp_path):
    text = written(tmp_path, source_of(OVERRIDES, USES), "-D", "fixed=100")
    assert re.findall(r"override (\w+)", text) == ["gain", "offset", "step", "idle", "after"]


@pytest.mark.parametrize(("constants", "gain", "offset"), [({}, 2, 20), ({"7": 3}, 3, 30), ({"offset": 0}, 2, 0)])
def test_the_host_sets_the_overrides(host, tmp_path, constants, gain, offset):
    text, y = written(tmp_path, source_of(OVERRIDES, USES), "-D", "fixed=100"), np.uint32([1, 2, 3, 4])
    (found,) = host(text, y, constants=constants | {"step": 1000, "idle": 2})
    assert found.tolist() == (y[::-1] * gain + offset + 1 + 1000 + 4 + 100 + gain).tolist()


def test_arithmetic_that_was_done_at_run_time_does_not_fail_when_overrides_are_set(host, tmp_path):
    body = "var k = K; var z = Z; var c = 0.0; y[0] = k << 31u; y[1] = u32(log(z) < -1); y[2] = u32(log(c) < -1);"
    text = written(tmp_path, source_of("override K = 3u; override Z = 0.0;", body))
    (found,) = host(text, np.uint32([9, 9, 9, 9]), constants={"K": 3})
    assert found.tolist() == [1 << 31, 1, 1, 9]


def test_an_override_that_sizes_something_needs_a_value(tmp_path, capsys):
    (tmp_path / "in.wgsl").write_text("override n: u32; @compute @workgroup_size(n) fn main() {}")
    assert main([str(tmp_path / "in.wgsl"), "--emit", "wgsl"]) == 1
    assert "the override 'n' has no value" in capsys.readouterr().err


INTERFACE = """
    struct Inner { @align(32) min: f32, m: mat3x2f }
    struct Outer { a: u32, @size(100) b: Inner, c: array<vec3f> }
    @group(0) @binding(0) var<storage, read_write> idle: Outer;
    @group(0) @binding(1) var<storage, read_write> x: array<atomic<u32>>;
    @compute @workgroup_size(2, 3) fn first() { _ = idle.a; atomicAdd(&x[0], 1); }
    @compute @workgroup_size(5) fn second() { atomicAdd(&x[1], 1); }"""


def test_the_interface_is_the_sources():
    def shape(layout):
        members = [(each["name"], each["offset"], shape(each["layout"])) for each in layout.get("members", ())]
        return layout["type"], layout["size"], layout.get("stride"), members

    def interface(module):
        return [
            (
                entry["name"],
                entry["workgroup_size"],
                each["name"],
                each["binding"],
                each["access"],
                shape(each["layout"]),
            )
            for entry in module.reflection["entry_points"]
            for each in entry["bindings"]
        ]

    source = loomc.compile(INTERFACE)
    assert interface(loomc.compile(source.wgsl, strict=True)) == interface(source)


@ROUTES
def test_a_binding_that_is_only_mentioned_is_still_bound(host, route):
    found = host(exported(INTERFACE, route), np.zeros(64, np.uint32), np.zeros(2, np.uint32), entry="first")
    assert found[1].tolist() == [6, 0]


def test_a_python_kernel_gets_its_scalars_in_a_uniform_buffer(host):
    @loomc.jit
    def filter(x: Array[f32], a: f32, n: i32):
        i = loomc.global_id().x
        if i < n:
            x[i] = a * x[-1] if x[i] > 1 else math.inf

    scalars = np.array([(2.5, 3)], "f4, i4").view(np.uint8)
    found = host(filter.compile().wgsl, np.float32([1, 2, 3, 4]), scalars, entry="filter_")
    assert found[0].tolist() == [math.inf, 10, 10, 4]


@pytest.mark.parametrize(("body", "name"), [("y[lane] = 1;", "min"), ("y[lane] = clamp(y[0], lane, 9u);", "min_")])
def test_an_entry_point_keeps_a_builtins_name_unless_that_is_called(body, name):
    text = loomc.compile(source_of("", body).replace("main", "min")).wgsl
    assert list(loomc.compile(text, strict=True)) == [name]


def test_an_override_may_not_hide_a_builtin_that_is_called():
    with pytest.raises(loomc.CompileError, match="needs WGSL's own 'min'"):
        loomc.compile(source_of("override min = 2u;", "y[lane] = clamp(y[0], min, 9u);")).emit("wgsl")


def test_only_its_own_wgsl_is_overwritten(tmp_path, capsys):
    saxpy, path = str(ROOT / "examples" / "saxpy.flow"), tmp_path / "saxpy.wgsl"
    assert [main([saxpy, "--emit", "wgsl", "-o", each]) for each in (str(path), f"{tmp_path}/")] == [0, 0]
    assert "fn saxpy(" in path.read_text()
    assert main([saxpy, "--emit", "spv", "-o", str(path)]) == 1
    path.write_text("// mine")
    assert main([saxpy, "-o", str(path)]) == 1
    assert path.read_text() == "// mine" and "may be a source" in capsys.readouterr().err
