"""`loomc FILE.py`, and what else shows a Python kernel's IR and errors."""

import runpy
import traceback
from pathlib import Path

import pytest

import loomc
from loomc.cli.main import main
from loomc.plugin import parse_module

KERNELS = """
import loomc
from loomc import Array, Const, f32

print("imported")

@loomc.jit
def twice(v: f32):
    return 2 * v

@loomc.jit
def double(x: Array[f32]):
    x[loomc.global_id().x] = twice(x[loomc.global_id().x])

@loomc.autotune(N=[2, 4])
@loomc.jit(opt=0)
def fill(x: Array, N: Const = 3):
    for i in range(N):
        x[i] = 7

if __name__ == "__main__":
    raise SystemExit
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("kernels.py").write_text(KERNELS)


def test_the_ir_of_each_kernel_is_that_of_its_module(capsys):
    assert main(["kernels.py", "-D", "x=int32", "--stats"]) == 0
    out, err = capsys.readouterr()
    double, fill = out.split("// -----\n")
    assert double == runpy.run_path("kernels.py")["double"].compile().mlir
    assert parse_module(fill) and "array<i32>" in fill and "loom.loop" in fill
    assert "imported\nkernel double:\n" in err and "kernel fill:\nkernels.py:" in err


def test_flags_overrule_the_decorator(capsys):
    assert main(["kernels.py", "--entry", "fill", "-D", "x=float32", "-D", "N=2", "-O2"]) == 0
    assert capsys.readouterr().out.count("loom.store") == 2


def test_each_kernel_gets_a_binary():
    assert main(["kernels.py", "-D", "x=float32", "-o", "out/"]) == 0
    assert sorted(each.name for each in Path("out").iterdir()) == ["double.spv", "fill.spv"]
    assert Path("out/double.spv").read_bytes() == runpy.run_path("kernels.py")["double"].compile().spirv


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (KERNELS, [], "kernels.py:17:5: error: fill needs a value for 'x'"),
        (KERNELS, ["-D", "x=float32", "-o", "k.spv"], "several kernels: double, fill"),
        (KERNELS, ["-D", "M=1"], "-D M: there is no such Const"),
        (KERNELS, ["--entry", "doubel"], "did you mean 'double'?"),
        ("x = 1", [], "this file has no kernel"),
        ("\n1 / 0", [], "kernels.py:2:1: error: running the file raised ZeroDivisionError"),
        ("\ndef (", [], "kernels.py:2:1: error: running the file raised SyntaxError"),
    ],
    ids=range(7),
)
def test_errors(text, flags, message, capsys):
    Path("kernels.py").write_text(text)
    assert main(["kernels.py", *flags]) == 1
    assert message in capsys.readouterr().err


def test_a_compile_error_leaves_out_the_compilers_frames():
    def helper(v):
        return v.missing

    @loomc.jit
    def wrong(x: loomc.Array[loomc.f32]):
        x[0] = helper(helper(x[0]) + 1)

    with pytest.raises(loomc.CompileError, match=r"(?s)v\.missing.*in this call of 'helper'") as seen:
        wrong([1.0], threads=1)
    assert len(traceback.extract_tb(seen.value.__traceback__)) <= 3
