"""loomc's own SPIR-V, and glslang's for the benchmarks' twins, against the same kernels from WGSL."""

from collections import Counter

import numpy as np
import pytest

import loomc
from loomc.cli.main import main
from loomc.dialects import arith, loom
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options, language_of
from loomc.support.sources import read_input
from tests.conftest import ROOT
from tests.driver.test_cases import CASES, header

KERNELS = ROOT / "benchmarks" / "kernels"
pytestmark = pytest.mark.filterwarnings("error::loomc.KernelWarning")


@pytest.mark.parametrize("path", sorted(CASES.glob("run/*.wgsl")), ids=lambda path: path.stem)
def test_gives_the_stated_words(path, reference, tmp_path, monkeypatch):
    monkeypatch.setattr(Compilation, "paranoid", False)
    (tmp_path / "k.spv").write_bytes(loomc.load(path).spirv)
    expected = header(path, "dst")
    src, dst = np.array(header(path, "src"), np.uint32), np.zeros(len(expected), np.uint32)
    loomc.load(tmp_path / "k.spv")["main"](src.tobytes(), dst, groups=header(path, "groups"), device=reference)
    assert dst.tolist() == expected


def test_two_variables_on_a_binding_are_one_buffer(device, tmp_path):
    source = """struct Item { a: f32, b: f32, c: u32, d: i32 }
        @group(0) @binding(0) var<storage, read_write> items: array<Item>;
        @compute @workgroup_size(4) fn main(@builtin(local_invocation_index) i: u32) {
          let old = items[i]; items[i] = Item(old.b, old.a, old.c + arrayLength(&items), -old.d);
        }"""
    (path := tmp_path / "k.spv").write_bytes(loomc.compile(source).spirv)
    module = loomc.load(path)
    (binding,) = module.reflection["entry_points"][0]["bindings"]
    assert (
        binding["untyped"] and [binding] == loomc.load(path, unchanged=True).reflection["entry_points"][0]["bindings"]
    )
    items = np.array([(k, 2, k, 5) for k in range(3)], module["main"].dtype("items"))
    module["main"](items, groups=1, device=device)
    assert items.tolist() == [(2, k, k + 3, -5) for k in range(3)]


def test_the_command_writes_every_format(tmp_path, monkeypatch, capsys, spirv_tools):
    monkeypatch.chdir(tmp_path)
    assert main([str(ROOT / "examples" / "saxpy.flow"), "-o", "k.spv"]) == main(["check", "k.spv"]) == 0
    assert main(["k.spv", "-o", "out.spv", "--validate"]) == 0
    for suffix, text in (("wgsl", "fn saxpy"), ("ptx", ".entry saxpy"), ("mlir", "loom.fma"), ("json", '"saxpy"')):
        assert main(["k.spv", "-o", f"out.{suffix}"]) == 0
        assert text in (tmp_path / f"out.{suffix}").read_text()
    assert main(["k.spv"]) == 1
    assert "would overwrite an input" in capsys.readouterr().err


def work_of(path):
    """The arithmetic, the loops and the accesses by their widths, as the back end gets them."""
    options = Options(target="hopper", noalias=True)
    compilation = Compilation(read_input(str(path)), language_of(path.name), options)
    compilation.legalized()
    body = compilation.kernels()[0].body
    accesses = Counter((op.name, op.args[0].type) for op in body.find(loom.LoadOp, loom.StoreOp))
    return accesses + Counter(op.name for op in body.find(arith.ArithOp, loom.LoopOp, loom.IfOp, loom.VarOp))


@pytest.mark.parametrize("name", ["sgemm", "stencil", "transpose", "reduction", "nbody"])
def test_a_glsl_twin_is_tuned_as_the_wgsl_is(name, glsl, monkeypatch):
    monkeypatch.setattr(Compilation, "paranoid", False)
    assert work_of(glsl((KERNELS / f"{name}.comp").read_text(), "-DN=4096")) == work_of(KERNELS / f"{name}.wgsl")


def test_each_of_several_kernels_takes_the_buffers_that_it_uses(vulkan, tmp_path):
    source = """@group(0) @binding(0) var<storage, read_write> floats: array<f32>;
        @group(0) @binding(0) var<storage, read_write> words: array<u32>;
        @group(1) @binding(2) var<uniform> step: u32;
        @compute @workgroup_size(1) fn halve() { floats[0] /= 2; }
        @compute @workgroup_size(1) fn count() { words[0] += step; }"""
    (path := tmp_path / "k.spv").write_bytes(loomc.compile(source).spirv)
    module, x, n = loomc.load(path, assume={"step": 3}), np.float32([5]), np.uint32([5])
    module["halve"](floats=x, groups=1, device=vulkan)
    module["count"](words=n, step=4, groups=1, device=vulkan)
    assert (x[0], n[0], list(loomc.load(path, entry="count"))) == (2.5, 9, ["count"])
