"""Compiling changes nothing for the process that does it, however deeply the source is nested."""

import gc
import runpy
import sys
import threading

import numpy as np
import pytest

import loomc
from loomc import plugin
from loomc.driver.compiler import Compilation
from loomc.driver.job import Job
from loomc.driver.options import Options
from loomc.support import limits
from loomc.support.diagnostics import Source
from tests.driver import test_limits as wgsl
from tests.driver.test_limits import chain

DEEP, CALLS, TERMS = limits.STATEMENT_DEPTH - 2, limits.CALL_DEPTH - 5, limits.EXPRESSION_DEPTH - 5


@pytest.fixture(autouse=True)
def untouched(monkeypatch):
    def refuse(*_):
        raise AssertionError("this would change the whole process")

    monkeypatch.setattr(Compilation, "paranoid", False)
    for module, name in (sys, "setrecursionlimit"), (gc, "disable"), (gc, "freeze"), (gc, "set_threshold"):
        monkeypatch.setattr(module, name, refuse)


def test_an_ordinary_kernel_needs_no_thread(monkeypatch):
    monkeypatch.delattr(threading.Thread, "start")
    assert loomc.compile(wgsl.nested_loops(4), cache=False).spirv


def nested_loops_with_barriers(n):
    loops = "".join(f"for (var i{k} = 0u; i{k} < w; i{k}++) {{" for k in range(n))
    body = f"let w = workgroupUniformLoad(&s) + 1; {loops} s = x; workgroupBarrier(); io = s + 4; {'}' * n}"
    return wgsl.kernel(body, "var<workgroup> s: u32;")


@pytest.mark.parametrize(
    "text",
    [wgsl.nesting_through_calls(limits.REGION_DEPTH), wgsl.nesting_through_else(240), nested_loops_with_barriers(DEEP)],
    ids=["calls", "else", "loops"],
)
def test_deep_regions_pass_through_every_back_end(text, reference):
    module, io = loomc.compile(text, cache=False), np.array([3], np.uint32)
    module["main"](io, groups=1, device=reference)
    assert io[0] == 7
    assert module.spirv and module.ptx
    options = Options(backend="wgsl", hosted=True, missing=("long_loops",))
    with Job(Source("deep", text), "wgsl", options).compiling(print) as compilation:
        printed = plugin.print_module(compilation.optimized())
        assert plugin.print_module(plugin.parse_module(printed)) == printed
        compilation.legalized()
        assert "fn main" in compilation.backend.program(compilation.kernels()[0])({})


def flow_kernel(body, before=""):
    return f"{before}\nkernel(1) fn k(mut io: [u32])\nlet x = io[0]\n{body}\nend"


FLOW = {
    "blocks": (flow_kernel("if x > 0\n" * DEEP + "io[0] = 7\n" + "end\n" * DEEP), 7),
    "nested calls": (flow_kernel(f"io[0] = {'max(1, ' * TERMS}x{')' * TERMS}"), 3),
    "sum": (flow_kernel(f"io[0] = {' + '.join(['x'] * 3000)}"), 9000),
    "helpers": (
        flow_kernel(
            f"io[0] = f{CALLS}(x)", chain("fn f0(x)\nreturn x\nend", "fn f{i}(x)\nreturn f{j}(x) + 1\nend", CALLS)
        ),
        3 + CALLS,
    ),
    "constants": (flow_kernel(f"io[0] = c{CALLS}", chain("let c0 = 0", "let c{i} = c{j} + 1", CALLS)), CALLS),
    "constant expression": (flow_kernel("io[0] = c", f"let c = {'max(1, ' * TERMS}5{')' * TERMS}"), 5),
    "constant blocks": (
        flow_kernel(
            "io[0] = c",
            "fn f(x)\n" + "if x > 0\n" * DEEP + "return 7\n" + "end\n" * DEEP + "return 0\nend\nlet c = f(1)",
        ),
        7,
    ),
    "recursion": (
        flow_kernel("io[0] = c", "fn f(n)\nif n < 1\nreturn 0\nend\nreturn f(n - 1) + 1\nend\nlet c = f(190)"),
        190,
    ),
    "callbacks": (
        flow_kernel(
            "io[0] = c",
            "fn f(n)\nif n < 1\nreturn 0\nend\nreturn sum(map_each([n], fn(m) f(m - 1) end)) + 1\nend\nlet c = f(95)",
        ),
        190,
    ),
}


@pytest.mark.parametrize("name", FLOW)
def test_deep_flow(name, reference):
    (text, expected), io = FLOW[name], np.array([3], np.uint32)
    loomc.compile(text, lang="flow", cache=False)["k"](io, groups=1, device=reference)
    assert io[0] == expected


def python_kernel(body, before=""):
    return f"import loomc\n{before}\n@loomc.jit\ndef k(io: loomc.Array[loomc.i32]):\n x = io[0]\n {body}\n"


PYTHON = {
    "blocks": python_kernel("".join(f"if x > 0:\n  {' ' * depth}" for depth in range(95)) + "io[0] = 7"),
    "elifs": python_kernel("el".join(f"if x == {600 - i}: io[0] = {i}\n " for i in range(600))),
    "nested calls": python_kernel(f"io[0] = {'max(1, ' * 150}x{')' * 150}"),
    "sum": python_kernel(f"io[0] = {' + '.join(['x'] * 1500)}"),
    "constant sum": python_kernel(f"io[0] = {' + '.join(['c'] * 400)}", "c = 2"),
    "conditionals": python_kernel(f"io[0] = {''.join(f'{i} if x == {i} else ' for i in range(200))} 0"),
    "helpers": python_kernel(
        f"io[0] = f{CALLS}(x)", chain("def f0(x): return x", "def f{i}(x): return f{j}(x) + 1", CALLS)
    ),
}


@pytest.mark.parametrize("name", PYTHON)
def test_deep_python(name, reference, tmp_path):
    (path := tmp_path / "deep.py").write_text(PYTHON[name])
    kernel, io, expected = runpy.run_path(str(path))["k"], np.array([3], np.int32), [3]
    kernel(io, threads=1, device=reference)
    kernel.__wrapped__(expected)
    assert io.tolist() == expected
