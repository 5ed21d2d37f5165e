"""The textual form, the verifier and the identity of types."""

import re

import pytest

import loomc
from loomc.dialects import loom, registry
from loomc.ir import types
from loomc.ir.core import top_level
from loomc.ir.verifier import verify
from loomc.plugin import parse_module, print_module
from loomc.support.diagnostics import CompileError
from tests.conftest import ROOT

LIT = ROOT / "test" / "lit" / "dialects"
_NAMES = "arithmetic", "lattice", "structure", "subgroup_matrices", "tiles", "textures", "types"
SAMPLES = [LIT / f"{name}.mlir" for name in _NAMES]


def parse(text):
    return parse_module(text, "a.mlir")


def test_the_lit_files_show_every_op():
    shown = {op.name for path in SAMPLES for op in top_level(parse(path.read_text())).walk()}
    assert shown == {name for name in registry.OPS if not name.startswith("heap.")}


def test_the_lit_files_show_every_scalar_and_space():
    words = {word for path in SAMPLES[-2:] for word in re.findall(r"\w+", print_module(parse(path.read_text())))}
    assert words >= {*types.SCALARS, *types.SPACES}


@pytest.mark.parametrize("generic", [False, True], ids=["custom", "generic"])
@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_ops_and_their_locations_survive_printing(path, generic):
    def described(module):
        ops = top_level(module).walk()
        return [(op.name, repr(op.props), [each.type for each in (*op.args, *op.outputs)], str(op.span)) for op in ops]

    module = parse(path.read_text())
    assert described(parse(print_module(module, locations=True, generic=generic))) == described(module)


PRELUDE = """
%io = loom.global<name = io, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%s = loom.global<name = s> : ptr<workgroup, struct<S, 4, 4, {a: u32 at 0}>>
%w = loom.global<name = w> : ptr<workgroup, u32>
loom.func<name = g, returns = :u32> (%a: u32) { loom.return(%a) }
loom.func<name = k, workgroup_size = [1, 1, 1]> { loom.return }
loom.func<name = f> (%c: bool, %n: u32, %x: f32, %v: vec2<f32>, %p: ptr<function, u32>) {
"""

IN_A_FUNCTION = {
    "%r = loom.add(%n) : u32": "loom.add takes 2 operands and has one result",
    "%r = loom.add(%c, %c) : bool": "loom.add cannot make bool from bool, bool",
    "%r = loom.add<fast>(%x, %x) : f32": "loom.add needs one of exact, accurate, approximate as its fp_mode",
    "%r = loom.add<accurate>(%x, %x) : f32": "loom.add cannot be accurate",
    "%r = loom.neg(%n) : u32": "loom.neg cannot make u32 from u32",
    "%r = loom.lt(%v, %v) : bool": "loom.lt cannot make bool from vec2<f32>, vec2<f32>",
    "%r = loom.select(%c, %v, %v) : vec2<f32>": "loom.select cannot make vec2<f32> from bool, vec2<f32>, vec2<f32>",
    "%r = loom.convert(%v) : u32": "loom.convert cannot make u32 from vec2<f32>",
    "%r = loom.bitcast(%x) : f64": "loom.bitcast cannot make f64 from f32",
    "%r = bitwise.morton_encode(%n) : u32": "bitwise.morton_encode cannot make u32 from u32",
    "%r = lattice.neighbor(%n, %n) : u32": "lattice.neighbor needs its direction",
    "%r = lattice.parity(%x) : u32": "lattice.parity needs operands (u32), not (f32)",
    "%r = loom.constant<-1> : u32": "loom.constant has a value that is no u32",
    "%r = loom.constant<0.1> : f32": "loom.constant has a value that is no f32",
    "%r = loom.constant<[1]> : vec2<u32>": "loom.constant has a value that is no vec2<u32>",
    "%r = loom.builtin<workgroup_id> : u32": "loom.builtin needs results (vec3<u32>), not (u32)",
    "%r = loom.extract<first>(%v) : f32": "loom.extract needs an integer as its index",
    "%r = loom.extract<0, 1>(%v) : f32": "this op has no such property; it has index",
    "%r = loom.extract<0> : f32": "loom.extract has the wrong operands, results or properties",
    "loom.loop<unroll = 1> { loom.break }": "loom.loop can only unroll 2 or more iterations",
    "%r = loom.construct(%x) : vec2<f32>": "loom.construct needs one operand for each part of vec2<f32>",
    "%r = loom.extract<2>(%v) : f32": "loom.extract asks for part 2 of vec2<f32>",
    "%r = loom.var(%n) : u32": "loom.var needs results (ptr<function, u32>), not (u32)",
    "%r = loom.access(%s, %n) : ptr<workgroup, u32>": "loom.access needs a constant index into a struct",
    "%r = loom.length(%p) : u32": "loom.length needs a pointer to a runtime-sized array",
    "%r = loom.load(%io) : array<u32>": "loom.load cannot load array<u32>",
    "loom.store(%io, %n)": "loom.store stores through a read-only pointer",
    "loom.store(%p, %x)": "loom.store needs operands (ptr<function, u32>, u32), not (ptr<function, u32>, f32)",
    "%r = loom.atomic<load>(%p) : u32": ("loom.atomic needs a pointer to a number in storage or workgroup memory"),
    "%r = loom.atomic<load, strong>(%w) : u32": "loom.atomic needs one of relaxed, ordered as its ordering",
    "loom.barrier<[private]>": "loom.barrier needs a list from storage, workgroup and handle",
    "%r = loom.subgroup<xor, off>(%x) : f32": "loom.subgroup cannot take f32",
    "%r = loom.uniform(%x) : u32": "loom.uniform needs operands (u32), not (f32)",
    "loom.call<h>": "loom.call needs a function, and 'h' is none",
    "loom.call<k>": "loom.call needs a function, and 'k' is none",
    "%r = loom.call<g>(%x) : u32": "loom.call needs operands (u32), not (f32)",
    "loom.call<g>(%n)": "loom.call needs results (u32), not ()",
    "loom.if(%c) { loom.yield }": "loom.if needs two regions without parameters",
    "loom.if(%n) { loom.yield } { loom.yield }": "loom.if needs operands (bool), not (u32)",
    "loom.if(%c) { loom.yield } { loom.store(%p, %n) }": "loom.if has a region that does not end in a terminator",
    "%r = loom.if(%c) : u32 { loom.yield(%n) } { loom.yield }": "loom.yield needs operands (u32), not ()",
    "loom.if(%c) { loom.yield(%p) } { loom.yield }": "loom.yield cannot pass on a pointer",
    "loom.switch<[[1]]>(%n) { loom.yield }": "loom.switch needs a region for each case and one for the default",
    "loom.switch<[[1, 1]]>(%n) { loom.yield } { loom.yield }": (
        "loom.switch needs an integer selector and distinct cases"
    ),
    "loom.switch<[[-1]]>(%n) { loom.yield } { loom.yield }": "loom.switch has a case that is no u32",
    "loom.loop": "loom.loop needs a body, and at most one more region",
    "loom.loop(%n) { loom.break }": "loom.loop needs operands (), not (u32)",
    "loom.loop { loom.yield }": "loom.yield must end a region of an if or a switch",
    "loom.loop { loom.next }": "loom.next must end the second region of a loop",
    "loom.loop { loom.break(%n) }": "loom.break needs operands (), not (u32)",
    "loom.loop { loom.continue } (%i: u32) { loom.next }": "loom.continue needs operands (u32), not ()",
    "loom.if(%c) { loom.continue } { loom.yield }": "loom.continue must be in the body of a loop",
    "loom.if(%c) { loom.return(%n) } { loom.yield }": "loom.return needs operands (), not (u32)",
    "loom.return": "loom.return must end its block, and has no results",
    "%r = loom.not(%n) : u32 { loom.yield }": "loom.not has the wrong regions",
    "loom.func<name = h> { loom.return }": "loom.func cannot stand inside a function",
}

AT_THE_TOP = {
    "%r = loom.constant<1> : u32": "loom.constant cannot stand outside a function",
    "%r = loom.global<name = r> : ptr<function, u32>": ("loom.global needs an address space other than function"),
    "%r = loom.global<name = r> : ptr<storage, u32>": (
        "loom.global has a group and a binding if, and only if, it is a buffer or a handle"
    ),
    "%r = loom.global<name = r, initial = 1.5> : ptr<private, u32>": "loom.global has an initial value that is no u32",
    "loom.func<name = f> { loom.return } loom.func<name = f> { loom.return }": "loom.func defines 'f' again",
    "loom.func<name = f> { loom.call<f> loom.return }": "loom.func calls itself",
    "loom.func<name = f, workgroup_size = [1, 0, 1]> { loom.return }": (
        "loom.func needs three positive numbers as its workgroup size"
    ),
    "loom.func<name = f, workgroup_size = [1, 1, 1]> (%n: u32) { loom.return }": (
        "loom.func is a kernel, so it has no parameters and returns nothing"
    ),
    "%r = loom.global<name = r> : ptr<private, float>": "unknown type 'float'",
    "%r = loom.global<name = r> : ptr<global, u32>": "unknown address space 'global'",
    "%r = loom.global<name = r> : ptr<private, vec2<vec2<u32>>>": "vec2 needs a scalar type",
}


def refusal(text):
    with pytest.raises(CompileError) as caught:
        parse(text)
    diagnostic = caught.value.diagnostic
    return diagnostic.where.source.position(diagnostic.where.start)[0], diagnostic.message


@pytest.mark.parametrize("line", IN_A_FUNCTION)
def test_a_bad_op_is_refused(line):
    assert refusal(f"{PRELUDE}{line}\nloom.return }}") == (PRELUDE.count("\n") + 1, IN_A_FUNCTION[line])


@pytest.mark.parametrize("line", AT_THE_TOP)
def test_a_bad_module_is_refused(line):
    assert refusal(line) == (1, AT_THE_TOP[line])


def test_a_value_cannot_escape_its_region():
    module = parse(PRELUDE + "loom.loop { %in = loom.not(%n) : u32 loom.break } loom.store(%p, %n) loom.return }")
    loop, store, _ = loom.functions(module)[-1].body.contents()
    store.set_args([store.args[0], loop.body.first.result])
    with pytest.raises(CompileError, match=r"loom\.store uses a value that is not visible here"):
        verify(module)


def test_equal_types_are_one_object():
    def made():
        return types.struct("S", [types.Field("m", types.array(types.matrix(types.F32, 2, 3), 4))])

    first = made()
    assert first is made()
    assert types.pointer("storage", first) is not types.pointer("storage", first, writable=False)


@pytest.mark.parametrize("ending", ["", '\\q"'])
def test_a_long_string_that_is_malformed_is_refused(ending):
    with pytest.raises(loomc.CompileError, match=r"<mlir>:2:23: .* does not end on its line"):
        loomc.compile(f'// a "comment\n%x = loom.global<name="{"x" * 200}{ending}\n', "mlir")
