"""No pass moves, merges or drops an access across an op that it has never heard of."""

import numpy as np
import pytest

import loomc
from loomc import passes, plugin
from loomc.backends.reference import execute
from loomc.backends.spirv import SpirvBackend
from loomc.driver import pipeline
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options
from loomc.passes.lower.expand_ops import LOWERINGS, ExpandOpsPass
from loomc.plugin import loom
from loomc.support.diagnostics import Report, Source


class Undeclared(plugin.Op):
    """Stores its first operand where its second points."""

    name = "mine.undeclared"


class Declared(plugin.Op):
    name = "mine.declared"
    traits = plugin.traits_def(plugin.Writes(1))


class Peek(plugin.Op):
    name = "mine.peek"
    traits = plugin.traits_def(plugin.Reads(0))


FRAME = """
@group(0) @binding(0) var<storage, read_write> x: array<u32>;
@group(0) @binding(1) var<storage, read_write> y: array<u32>;
var<private> own: u32;
var<workgroup> tile: array<u32, 32>;
@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {{ let i = id.x * 4; let n = y[31]; {} }}
"""
_WORK = " + ".join(f"(v ^ {k}u) * {k}" for k in range(2, 32))

#: Each with the first words of y afterwards. x starts as 10, 11, 12 and so on, and n is 20.
CASES = {
    "repeated load": ("let a = x[i]; poke(&x[i], 7); y[0] = a; y[1] = x[i];", [10, 7]),
    "neighbouring loads": (
        "let a = x[i]; let b = x[i + 1]; poke(&x[i + 2], 7); let c = x[i + 2]; let d = x[i + 3]; y[0] = a + b + c + d;",
        [10 + 11 + 7 + 13],
    ),
    "neighbouring stores": ("x[i] = 1; x[i + 1] = 2; poke(&x[i], 7); x[i + 2] = 3; x[i + 3] = 4; y[0] = x[i];", [7]),
    "stores and a reader": ("x[i] = 1; x[i + 1] = 2; let a = peek(&x[i]); x[i + 2] = 3; x[i + 3] = 4; y[0] = a;", [1]),
    "slow chain first": (
        "let a = x[x[x[i] - 10] - 10]; poke(&x[1], a + 1000); let b = x[1]; let c = x[b - 1008]; y[0] = b + c;",
        [1010 + 12],
    ),
    "invariant load": ("var s = 0u; for (var k = 0u; k < n; k++) { s += x[i]; poke(&x[i], k); } y[0] = s;", [181]),
    "load of the next iteration": (
        f"var s = 0u; for (var k = 0u; k < n; k++) {{ let v = x[k]; s += v; y[2] = {_WORK}; "
        "poke(&x[k + 1], 1); } y[0] = s;",
        [10 + 19],
    ),
    "load under a branch": (
        "if n > 1 { poke(&x[i], 7); y[0] = x[i] + 1; } if n > 2 { poke(&x[i], 9); y[1] = x[i] + 1; }",
        [8, 10],
    ),
    "variable": ("var v = 1u; let a = v; poke(&v, 7); y[0] = a; y[1] = v;", [1, 7]),
    "local array": ("var v = array(1u, 2u); let a = v[1]; poke(&v[1], 7); y[0] = a; y[1] = v[1];", [2, 7]),
    "variable that only it reads": ("var v = 1u; v = n; y[0] = peek(&v);", [20]),
    "private": ("let a = own; poke(&own, 7); y[0] = a; y[1] = own;", [0, 7]),
    "workgroup": ("let a = tile[n]; poke(&tile[n], 7); y[0] = a; y[1] = tile[n]; y[2] = peek(&tile[3]);", [0, 7, 0]),
    "out of bounds": ("poke(&tile[n + 12], 7); y[0] = peek(&x[n * 100]) + tile[0] + 1;", [1]),
}


@pytest.fixture(params=[Undeclared, Declared], ids=["undeclared", "declared"])
def poke(request):
    """The ops are lowered only when a test asks, so that every pass meets them."""
    kind = request.param
    plugin.register_op(kind)
    plugin.register_op(Peek)
    plugin.register_builtin("poke", "P u32", lambda b, place, value: b.add(kind, (value, place)) and None)
    plugin.register_builtin("peek", "P", lambda b, place: b.add(Peek, (place,), (plugin.types.U32,)).result)
    LOWERINGS[kind] = "last", lambda b, op: b.store(op.args[1], op.args[0]) or ()
    LOWERINGS[Peek] = "last", lambda b, op: [b.load(op.args[0])]
    return kind


def buffers():
    return np.arange(10, 42, dtype=np.uint32), np.array([0] * 31 + [20], np.uint32)


def test_a_kernel_with_an_outside_store_is_not_differentiated(poke):
    module = Compilation(Source("k", FRAME.format("poke(&x[i], 7);")), "wgsl", Options()).optimized()
    with pytest.raises(plugin.CompileError, match=r"k:6:.* cannot differentiate a kernel that has mine\."):
        plugin.run_passes(module, "differentiate")


@pytest.mark.parametrize("case", CASES)
def test_each_pass_alone_keeps_the_answer(poke, case):
    body, expected = CASES[case]
    compilation = Compilation(Source("k", FRAME.format(body)), "wgsl", Options())
    compilation.run(pipeline.normalize(compilation.options))
    # These give the kernel an argument that only a device would bind, or make another kernel of it.
    for name in sorted({*passes.NAMES} - {"suspend-loops", "fold-grid", "differentiate"}):
        module = compilation.lowered().clone()
        plugin.run_passes(module, "assume-noalias", "simplify", name, ExpandOpsPass("last"))
        (kernel,), (x, y) = loom.kernels(module), buffers()
        given = {"x": x.view(np.uint8), "y": y.view(np.uint8)}
        execute(kernel, {each: given[each.op.symbol] for each in kernel.args}, (1, 1, 1), Report())
        assert y[: len(expected)].tolist() == expected, name


class LateBackend(SpirvBackend):
    name = "late"

    def finishing(self, settings):
        return [ExpandOpsPass("last"), *super().finishing(settings)]


@pytest.mark.parametrize("case", CASES)
def test_the_whole_pipeline_keeps_the_answer(poke, case, vulkan, tmp_path):
    (body, expected), (x, y) = CASES[case], buffers()
    plugin.register_backend(LateBackend())
    options = Options(backend="late", target="rdna", float_controls=(), missing=("dot4",))
    artifact = Compilation(Source("k", FRAME.format(body)), "wgsl", options).artifact()
    (tmp_path / "k.spv").write_bytes(artifact.code)
    kernel = loomc.load(tmp_path / "k.spv", unchanged=True)["main"]
    kernel(
        **{name: each for name, each in {"x": x, "y": y}.items() if name in kernel.parameters}, groups=1, device=vulkan
    )
    assert y[: len(expected)].tolist() == expected


def test_what_it_may_write_is_not_read_only(poke):
    plugin.register_backend(LateBackend())
    compilation = Compilation(
        Source("k", FRAME.format("poke(&x[i], n);")), "wgsl", Options(backend="late", noalias=True)
    )
    written = [each["written"] for each in compilation.artifact().reflection["entry_points"][0]["bindings"]]
    assert (written, compilation.kernels()[0].read_only) == (
        ([True, False], ((0, 1),)) if poke is Declared else ([True, True], ())
    )


def test_a_declared_op_leaves_other_memory_to_the_optimiser(poke):
    body = "let a = x[i]; poke(&tile[0], a); y[0] = x[i];"
    kernel = loom.kernels(Compilation(Source("k", FRAME.format(body)), "wgsl", Options()).optimized())[0]
    assert len(kernel.body.find(loom.LoadOp)) == (1 if poke is Declared else 2)


def test_a_convergent_op_must_be_reached_by_all():
    class Vote(plugin.Op):
        name = "mine.vote"
        traits = plugin.traits_def(plugin.Convergent(), plugin.Observable())

    plugin.register_op(Vote)
    plugin.register_builtin("vote", "", lambda b: b.add(Vote) and None)
    with pytest.raises(loomc.CompileError, match=r"this mine\.vote is in non-uniform control flow"):
        loomc.compile(FRAME.format("if n > 1 { vote(); }"), strict=True)
