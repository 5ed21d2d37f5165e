"""What the fabric back end writes and refuses. tests/cosim runs its code."""

import pytest

import loomc
from loomc.cli.main import main
from tests.conftest import ROOT

FRAME = """enable subgroups; @group(0) @binding(0) var<storage, read_write> a: array<u32>;
@group(0) @binding(1) var<storage, read_write> x: array<f32>;
{}
@compute @workgroup_size(4) fn main(@builtin(local_invocation_index) i: u32) {{
  {}
}}"""
LIVE = (
    "".join(f"let v{k} = a[{k}];" for k in range(70)) + "a[i] = 0;" + "".join(f"a[{k}] = v{69 - k};" for k in range(70))
)


@pytest.mark.parametrize(
    ("declaration", "body", "line", "message"),
    [
        ("", LIVE, 5, "run out of registers: more than 63 numbers"),
        ("", "a[a[i]] += 1;" * 400, 5, "run out of contexts: the code needs .*, and there are 4,096"),
        ("", "var t: array<u32, 1025>; t[i] = 1; a[i] = t[a[i]];", 5, "run out of scratch memory: .* 1,025 words"),
        ("var<workgroup> w: u32;", "w = 1; workgroupBarrier(); a[i] = w;", 3, "no workgroup memory"),
        ("", "a[i] = 1; storageBarrier(); x[i] = f32(a[0]);", 5, "no unit for barrier"),
        ("", "x[i] = 1 / x[i];", 5, "no unit for div of f32"),
        ("", "x[i] = tanh(x[i]);", 5, "no unit for tanh of f32"),
        ("", "a[i] = subgroupAdd(i);", 5, "no unit for subgroup"),
        ("", "x[i] = f32(exp(f64(x[i])));", 5, "only 32-bit numbers, and this needs f64"),
        ("", "a[i] = u32((u64(a[i]) * u64(i)) >> 32);", 5, "only 32-bit numbers, and this needs u64"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_does_not_fit_is_refused_at_its_line(declaration, body, line, message):
    with pytest.raises(loomc.CompileError, match=f"<wgsl>:{line}:.* the fabric has {message}"):
        loomc.compile(FRAME.format(declaration, body)).emit("fabric")


@pytest.mark.parametrize("target", ["volta", "rdna"])
def test_a_target_with_packed_dot_products_makes_no_difference(target):
    source = FRAME.format("", "a[i] = dot4U8Packed(a[i], i) + u32(dot4I8Packed(a[i], i));")
    assert len(loomc.compile(source, target=target).emit("fabric")) > 8


def test_an_accurate_function_is_refused_by_its_own_name():
    with pytest.raises(loomc.CompileError, match=r"<flow>:2:.* no unit for sin of f32"):
        loomc.compile("kernel fn k(mut x: [f32])\n  x[0] = sin(x[1])\nend", "flow").emit("fabric")


def test_the_command_writes_whole_contexts_after_the_header(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main([str(ROOT / "examples" / "saxpy.flow"), "--emit", "fabric"]) == 0
    code = (tmp_path / "saxpy.fabric").read_bytes()
    assert code[:8][::-1] == b"fabric\0\1" and len(code) % 8 == 0
    assert code == loomc.load(ROOT / "examples" / "saxpy.flow").emit("fabric")


@pytest.mark.parametrize("element", ["bool", "u8", "i16", "bf16", "f16"])
def test_a_narrow_array_is_refused(element):
    with pytest.raises(loomc.CompileError, match=r"<flow>:2:.* the fabric has only 32-bit numbers"):
        loomc.compile(f"kernel fn k(mut x: [{element}])\n  x[0] = x[1]\nend", "flow").emit("fabric")
