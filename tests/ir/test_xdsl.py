"""xDSL's own tools and passes work on the IR, and keep its meaning."""

import subprocess
import sys

import numpy as np
import pytest
from xdsl.context import Context
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
from xdsl.transforms.dead_code_elimination import DeadCodeElimination

import loomc
from loomc.cli.main import main
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options
from loomc.ir.cloning import clone_module
from loomc.passes.canonical.localize_privates import LocalizePrivatesPass
from loomc.plugin import loom, parse_module, print_module, run_passes
from loomc.support.sources import read_source
from tests.conftest import ROOT
from tests.driver.test_cases import CASES, header


def cleaned(module):
    for each in (CommonSubexpressionElimination(), DeadCodeElimination()):
        each.apply(Context(), module)
    module.verify()
    return module


def answer(text, path, device):
    source, expected = np.uint32(header(path, "src")), header(path, "dst")
    result = np.zeros(len(expected), np.uint32)
    loomc.compile(text, "mlir")["main"](source.tobytes(), result, groups=header(path, "groups"), device=device)
    return result.tolist(), expected


@pytest.mark.parametrize("stage", ["lowered", "optimized"])
@pytest.mark.parametrize("path", sorted(CASES.glob("run/*.wgsl")), ids=lambda path: path.stem)
def test_its_passes_keep_the_answers(path, stage, reference):
    module = getattr(Compilation(read_source(path), "wgsl", Options()), stage)()
    found, expected = answer(print_module(cleaned(module.clone())), path, reference)
    assert found == expected


def test_xdsl_opt_finds_the_dialects(tmp_path, vulkan):
    path = ROOT / "tests" / "cases" / "run" / "inline_multi_return.wgsl"
    assert main([str(path), "-O0", "--emit", "mlir", "-o", str(tmp_path / "k.mlir")]) == 0
    command = [sys.executable, "-m", "xdsl.tools.xdsl_opt", "-p", "cse,dce", tmp_path / "k.mlir"]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert text.count("\n") < (tmp_path / "k.mlir").read_text().count("\n")
    found, expected = answer(text, path, vulkan)
    assert found == expected


FRAME = """%a = loom.global<name = a, group = 0, binding = 0> : ptr<storage, u32>
loom.func<name = f> (%x: u32, %c: bool) {{ {} loom.return }}"""
LOADS = "%p = loom.load(%a) : u32 {} %q = loom.load(%a) : u32 %s = loom.add(%p, %q) : u32 loom.store(%a, %s)"
SUM = "%{0} = loom.subgroup<add, off>(%x) : u32 loom.store(%a, %{0})"


@pytest.mark.parametrize(
    ("body", "name", "left"),
    [
        (LOADS.format(""), "load", 1),
        (LOADS.format("loom.store(%a, %x)"), "load", 2),
        (LOADS.format("loom.barrier<[storage]>"), "load", 2),
        (LOADS.format("%o = loom.atomic<load>(%a) : u32"), "load", 2),
        (LOADS.format("loom.if(%c) { loom.store(%a, %x) loom.yield } { loom.yield }"), "load", 2),
        ("%p = loom.load(%a) : u32", "load", 0),
        ("%v = loom.var(%x) : ptr<function, u32>", "var", 0),
        ("loom.if(%c) { %n = loom.not(%x) : u32 loom.yield } { loom.yield }", "if", 0),
        ("loom.if(%c) { loom.return } { loom.yield } loom.store(%a, %x)", "if", 1),
        ('loom.require<IndexError, "no">(%c)', "require", 1),
        (f"{SUM.format('p')} loom.if(%c) {{ {SUM.format('q')} loom.yield }} {{ loom.yield }}", "subgroup", 2),
        (
            "%p = loom.constant<0.0> : f32 %q = loom.constant<-0.0> : f32 %r = loom.constant<0.0> : f32 "
            "%v = loom.construct(%p, %q, %r) : vec3<f32> %w = loom.var(%v) : ptr<function, vec3<f32>> "
            "loom.store(%w, %v)",
            "constant",
            2,
        ),
        (
            "%v = loom.var(%x) : ptr<function, u32> %w = loom.var(%x) : ptr<function, u32> "
            "loom.store(%v, %x) loom.store(%w, %x)",
            "var",
            2,
        ),
    ],
)
def test_what_its_passes_remove_and_keep(body, name, left):
    assert [op.name for op in cleaned(parse_module(FRAME.format(body))).walk()].count(f"loom.{name}") == left


@pytest.mark.parametrize("clone", [lambda module: module.clone(), clone_module], ids=["xdsl", "loomc"])
def test_a_clone_is_the_same_and_apart(clone):
    module = Compilation(read_source(ROOT / "benchmarks" / "kernels" / "softmax.wgsl"), "wgsl", Options()).lowered()
    before, copy = print_module(module, locations=True), clone(module)
    assert print_module(copy, locations=True) == before
    run_passes(copy, "assume-noalias", "inline", "build-ssa", "unroll", "dce")
    assert loom.kernels(copy)[0].noalias and print_module(module, locations=True) == before


def test_a_pass_may_be_the_first_to_look_at_a_clone():
    module = Compilation(read_source(ROOT / "benchmarks" / "kernels" / "softmax.wgsl"), "wgsl", Options()).lowered()
    copy = module.clone()
    for each in (module, copy):
        LocalizePrivatesPass().apply(Context(), each)
    assert print_module(copy) == print_module(module)
