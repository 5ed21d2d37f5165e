"""What a program can add from outside, and what it is told when it gets that wrong."""

from dataclasses import dataclass

import numpy as np
import pytest

import loomc
from loomc import plugin
from loomc.plugin import arith, loom, types

KERNEL = """@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@compute @workgroup_size(1) fn main() {{ x[0] = {}; }}"""


def run(expression, device):
    x = np.float32([5, 3])
    loomc.compile(KERNEL.format(expression))["main"](x, groups=1, device=device)
    return x[0]


def test_an_op_with_the_short_name_of_ours_leaves_ours_alone(device):
    add = arith.define("mine.add", 2, "f", lambda scalar, a, b: a - b)
    plugin.register_op(add, lambda b, op: b.op(arith.Sub, *op.args))
    plugin.register_builtin("otherAdd", "T T", add, "f")
    assert [run(each, device) for each in ("otherAdd(x[0], x[1])", "otherAdd(1.0, 3.0)", "x[0] + x[1]")] == [2, -2, 8]


class Scale(plugin.Op):
    name = "mine.scale"
    traits = plugin.traits_def(plugin.Pure())
    by = plugin.Property(float, positional=True)
    negated = plugin.Property(bool, False)

    def check(self):
        self.expect_types([types.F32], [types.F32])


def scale(b, value):
    return b.add(Scale, (value,), (types.F32,), by=4.0).result


@pytest.mark.parametrize("generic", [False, True])
def test_an_outside_op_parses_back(generic):
    plugin.register_op(Scale)
    text = "loom.func<name = f, returns = :f32> (%x: f32) { %y = mine.scale<2.5, negated>(%x) : f32 loom.return(%y) }"
    (op,) = loom.functions(plugin.parse_module(plugin.print_module(plugin.parse_module(text), generic=generic)))[
        0
    ].body.find(Scale)
    assert (op.by, op.negated) == (2.5, True)


def test_a_new_lowering_is_not_served_from_a_cache(reference):
    plugin.register_builtin("scale", "f32", scale)
    plugin.register_op(Scale, lambda b, op: b.op(arith.Mul, op.args[0], op.by))
    assert run("scale(x[0])", reference) == 20
    del plugin.registry.OPS[Scale.name]
    plugin.register_op(Scale, lambda b, op: b.op(arith.Add, op.args[0], op.by))
    assert run("scale(x[0])", reference) == 9


def test_a_lowering_is_as_accurate_as_the_language_that_uses_it():
    plugin.register_builtin("scale", "f32", scale)
    plugin.register_op(Scale, lambda b, op: b.op(arith.Div, op.by, op.args[0]))
    assert "div.rn.f32" in loomc.compile("kernel fn k(mut x: [f32])\nx[0] = scale(x[0])\nend", "flow").ptx


@pytest.mark.parametrize(
    ("lowering", "message"),
    [
        (None, r"<wgsl>:2:48: error: the \w+ back end has no instruction for mine.scale"),
        (lambda b, op: b.convert(op.args[0], types.U32), "mine.scale must return f32, but it returned u32"),
        (lambda b, op: None, "mine.scale must return f32, but it returned nothing"),
        (lambda b, op: 3, "mine.scale returned 3, which is not a value of the IR"),
        (
            lambda b, op: b.op(arith.Add, b.convert(op.args[0], types.U32), 1.5),
            r"(?s):2:48: error: the lowering of mine.scale failed: TypeError: 1.5 cannot be a constant of the type u32"
            r".*raised at \S+test_registration.py:\d+",
        ),
        (lambda b, op: scale(b, op.args[0]), "the lowering of mine.scale leads back to that op"),
    ],
    ids=["none", "wrong type", "no return", "number", "exception", "endless"],
)
def test_an_op_that_is_not_lowered_is_an_error(lowering, message):
    plugin.register_builtin("scale", "f32", scale)
    plugin.register_op(Scale, lowering)
    with pytest.raises(loomc.CompileError, match=message):
        loomc.compile(KERNEL.format("scale(x[0])"))


def test_a_builtin_that_makes_a_bad_op_is_an_error_at_the_call():
    plugin.register_builtin("scale", "T", scale)
    with pytest.raises(loomc.CompileError, match=r":2:48: error: scale cannot take these arguments: mine.scale needs"):
        loomc.compile(KERNEL.format("scale(vec2(x[0])).x"))


class Misspelt(plugin.Op):
    name = "mine.misspelt"

    def check(self):
        self.expect_types([types.Float], [])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b, x: b.add(Scale, (x,), bye=1.0), r"the builtin scale failed: TypeError.*test_registration.py:\d+"),
        (lambda b, x: b.add(Misspelt, (x,)), r"has no attribute 'Float', raised at \S+test_registration.py:\d+"),
        (lambda b, x: 1.0, "returned 1.0, which is not a value"),
        (lambda b, x: (x, x), "returned 2 values"),
    ],
    ids=["exception", "exception in check", "number", "two values"],
)
def test_a_faulty_builtin_is_an_error_at_the_call(build, message):
    plugin.register_builtin("scale", "f32", build)
    with pytest.raises(loomc.CompileError, match=f"(?s):2:48: error: .*{message}"):
        loomc.compile(KERNEL.format("scale(x[0])"))


def test_an_op_that_is_returned_stands_for_its_results(reference):
    plugin.register_op(Scale, lambda b, op: b.op(arith.Mul, op.args[0], op.by).op)
    plugin.register_builtin("scale", "f32", lambda b, x: scale(b, x).op)
    plugin.register_builtin("put", "P f32", lambda b, *args: b.add(loom.StoreOp, args))
    x, source = np.float32([5]), "kernel fn k(mut x: [f32])\nput(x[0], scale(x[0]))\nend"
    loomc.compile(source, "flow")["k"](x, threads=1, device=reference)
    assert x[0] == 20


@dataclass(frozen=True)
class Breaking(plugin.FunctionPass):
    name = "breaking"

    def run(self, function):
        function.body.terminator.remove()


def test_a_pass_that_leaves_invalid_ir_is_named():
    plugin.register_pass(Breaking(), at="before-optimize")
    with pytest.raises(loomc.CompileError, match=r"(?s)does not end in a terminator.*the pass breaking left this"):
        loomc.compile(KERNEL.format("1"))


def test_passes_run_at_their_points():
    seen = {}

    @dataclass(frozen=True)
    class Look(plugin.FunctionPass):
        name = "look"
        at: str

        def run(self, function):
            seen[self.at] = len(function.body.find(loom.VarOp)), len(function.body.find(loom.LoopOp))

    for point in ("after-optimize", "start", "before-optimize"):
        plugin.register_pass(Look(point), at=point)
    loomc.compile(KERNEL.format("1; for (var i = 0; i < 2; i++) { x[i] *= 3; } x[1] = 2"))
    assert [*seen.items()] == [("start", (1, 1)), ("before-optimize", (0, 1)), ("after-optimize", (0, 0))]


MISTAKES = {
    "there is already an op 'loom.add'": lambda: arith.define("add", 2, "f", max),
    "one of loomc's own dialects": lambda: plugin.register_op(arith.define("bitwise.gray", 1, "u", max)),
    "must be a subclass of Op": lambda: plugin.register_op(plugin.Op),
    "the points of the pipeline are start,": lambda: plugin.register_op(Scale, at="end"),
    "'sin' cannot be a new builtin's name": lambda: plugin.register_builtin("sin", "T", scale),
    "'globalId' cannot be": lambda: plugin.register_builtin("globalId", "", scale),
    "'lambda' cannot be": lambda: plugin.register_builtin("lambda", "T", scale),
    "'shared' cannot be": lambda: plugin.register_builtin("shared", "T", scale),
    "the kinds are letters": lambda: plugin.register_builtin("scale", "T", scale, "u32"),
    "needs a function that adds it": lambda: plugin.register_builtin("scale", "f32", Scale),
    "needs a class attribute 'name'": lambda: plugin.register_pass(type("P", (plugin.FunctionPass,), {"run": id})()),
    "and not float": lambda: plugin.register_builtin("scale", "float", scale),
    "there is already a pass 'cse'": lambda: plugin.register_pass(type("P", (Breaking,), {"name": "cse"})()),
    "a pass is an instance": lambda: plugin.register_pass(Breaking),
    "there is no back end 'metal'": lambda: loomc.compile(KERNEL.format("1")).emit("metal"),
    "there is no pass 'csee'": lambda: plugin.run_passes(plugin.parse_module("builtin.module {}"), "csee"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused(message):
    with pytest.raises((ValueError, TypeError), match=message):
        MISTAKES[message]()
