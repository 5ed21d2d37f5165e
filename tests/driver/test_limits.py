"""Past each limit that WGSL can reach there is a located error, and large input below it compiles."""

import numpy as np
import pytest

import loomc
from loomc.driver.compiler import Compilation
from loomc.support import limits
from loomc.support.diagnostics import Span


@pytest.fixture(autouse=True)
def unverified(monkeypatch):
    """Verifying after every pass would take most of the time on input of this size."""
    monkeypatch.setattr(Compilation, "paranoid", False)


def kernel(body, declarations=""):
    return f"""{declarations}
        @group(0) @binding(0) var<storage, read_write> io: u32;
        @compute @workgroup_size(1) fn main() {{ let x = io; {body} }}"""


def chain(first, link, count, backwards=False):
    """`link` defines number {i} in terms of number {j}, the one before it."""
    lines = [first, *(link.format(i=i, j=i - 1) for i in range(1, count + 1))]
    return "\n".join(lines[::-1] if backwards else lines)


def nested_ifs(count, inner):
    return "if x > 0 { " * count + inner + " }" * count


def braces(n):
    return kernel(nested_ifs(n - 1, "io = 7;"))


def parentheses(n):
    return kernel(f"io = {'(' * n}x{')' * n};")


def negations(n):
    return kernel(f"io = {'~' * n}x;")


def nested_calls(n):
    return kernel(f"io = {'max(1, ' * n}x{')' * n};")


def nested_arrays(n):
    return kernel(f"var a: {'array<' * n}u32{', 1>' * n}; a{'[0]' * n} = x; io = a{'[x - 3]' * n} + 1;")


def doubling_structs(n):
    types = chain("struct S0 { a: u32 }", "struct S{i} {{ a: S{j}, b: S{j} }}", n)
    return kernel(f"s{'.b' * n}.a = x; io = s{'.b' * n}.a + 1;", f"{types} var<private> s: S{n};")


def doubling_constants(n):
    constants = chain("const c0 = array(1u, 2u);", "const c{i} = array(c{j}, c{j});", n - 1)
    return kernel(f"io = c{n - 1}{'[1]' * n};", constants)


def doubling_calls(n):
    functions = chain("fn f0(x: u32) -> u32 { return x + 1; }", "fn f{i}(x: u32) -> u32 {{ return f{j}(f{j}(x)); }}", n)
    return kernel(f"io = f{n}(x);", functions)


def call_chain(n):
    functions = chain("fn f0(x: u32) -> u32 { return x; }", "fn f{i}(x: u32) -> u32 {{ return f{j}(x) + 1; }}", n - 2)
    return kernel(f"io = f{n - 2}(x);", functions)


def forward_constants(n):
    return kernel(f"io = c{n};", chain("const c0 = 0;", "const c{i} = c{j} + 1;", n, backwards=True))


def nesting_through_calls(n):
    link = "fn f{i}(x: u32) {{ " + "if x > 0 {{ " * 10 + "f{j}(x);" + " }}" * 11
    return kernel(f"f{n // 10}(x);", chain("fn f0(x: u32) { io = 7; }", link, n // 10))


def nesting_through_else(n):
    return kernel(("if x == 0 {} " + "else if x == 1 {} " * 9 + "else { ") * (n // 10) + "io = 7;" + " }" * (n // 10))


def members(n):
    return kernel(
        f"var s: S; s.m{n - 1} = x; io = s.m{n - 1} + 1;", f"struct S {{ {chain('m0: u32,', 'm{i}: u32,', n - 1)} }}"
    )


def cases(n):
    return kernel(f"switch x {{ case {', '.join(map(str, range(n - 1)))}: {{ io = 7; }} default: {{}} }}")


def local_array(size):
    return kernel(f"var a: array<u32, {size // 4}>; a[x] = 7; io = a[3];")


def workgroup_array(size):
    return kernel("a[x] = 7; io = a[3];", f"var<workgroup> a: array<u32, {size // 4}>;")


def buffer_type(size):
    return kernel("io = 7;", f"alias Huge = array<u32, {size // 4}>;")


def invocations(n):
    return kernel("io = 7;").replace("workgroup_size(1)", f"workgroup_size({n})")


def long_sum(n):
    return kernel(f"io = {' + '.join(['x'] * n)};")


def long_conjunction(n):
    return kernel(f"io = u32({' && '.join(f'x != {i + 4}' for i in range(n))});")


def else_ifs(n):
    return kernel(" else ".join(f"if x == {n - i} {{ io = {i}; }}" for i in range(n)))


def early_returns(n):
    tests = "".join(f"if x == {n - i} {{ return {i}; }}" for i in range(n))
    return kernel("io = f(x);", f"fn f(x: u32) -> u32 {{ {tests} return 0; }}")


def nested_loops(n):
    """Unrolled whole, it would have 2^n copies of the body."""
    return kernel(
        "".join(f"for (var i{k} = 0; i{k} < 2; i{k}++) {{" for k in range(n))
        + "io = 7; if x == 3 { return; }"
        + "}" * n
    )


def table(n):
    return kernel(f"io = array({', '.join(f'{i * 2}u' for i in range(n))})[x];")


PAST = [
    ("STATEMENT_DEPTH", braces, limits.STATEMENT_DEPTH + 1, "braces are nested more than 127 deep"),
    ("EXPRESSION_DEPTH", parentheses, limits.EXPRESSION_DEPTH + 1, "this expression is nested more than 512 deep"),
    ("EXPRESSION_DEPTH", negations, 20_000, "this expression is nested more than 512 deep"),
    ("EXPRESSION_DEPTH", nested_calls, limits.EXPRESSION_DEPTH + 1, "this expression is nested more than 512 deep"),
    ("TYPE_DEPTH", nested_arrays, limits.TYPE_DEPTH + 1, "this type is nested more than 64 deep"),
    ("TYPE_MENTIONS", doubling_structs, 60, "this type has more than 100,000 nested members"),
    ("TYPE_BYTES", buffer_type, limits.TYPE_BYTES + 1, "this type takes 4,294,967,296 bytes, and the limit is 4 GiB"),
    ("CONSTANT_ELEMENTS", doubling_constants, 60, "a constructed value can have at most 65,000 elements"),
    ("VARIABLE_BYTES", local_array, limits.VARIABLE_BYTES + 4, "outside a buffer the limit is 1,048,576"),
    ("VARIABLE_BYTES", workgroup_array, limits.VARIABLE_BYTES + 4, "outside a buffer the limit is 1,048,576"),
    ("MEMBERS", members, limits.MEMBERS + 1, "a struct can have at most 16,383 members"),
    ("MEMBERS", cases, limits.MEMBERS + 1, "a switch can have at most 16,383 cases"),
    ("WORKGROUP_INVOCATIONS", invocations, limits.WORKGROUP_INVOCATIONS + 1, "at most 65,536 invocations"),
    ("REGION_DEPTH", nesting_through_else, limits.REGION_DEPTH + 10, "control flow is nested too deeply here"),
    ("REGION_DEPTH", nesting_through_calls, limits.REGION_DEPTH + 10, "has more than 255 levels of nesting"),
    ("CALL_DEPTH", call_chain, limits.CALL_DEPTH + 1, "has more than 255 levels of calls"),
    ("CALL_DEPTH", forward_constants, limits.CALL_DEPTH + 1, "more than 255 declarations in a row"),
    ("KERNEL_OPS", doubling_calls, 60, "has more than 500,000 operations"),
]

#: Each kernel is given 3, and leaves the last number.
BELOW = [
    (braces, limits.STATEMENT_DEPTH, 7),
    (parentheses, limits.EXPRESSION_DEPTH, 3),
    (negations, limits.EXPRESSION_DEPTH - 1, 2**32 - 4),
    (nested_calls, limits.EXPRESSION_DEPTH, 3),
    (nested_arrays, limits.TYPE_DEPTH, 4),
    (doubling_structs, 12, 4),
    (buffer_type, limits.TYPE_BYTES, 7),
    (doubling_constants, 15, 2),
    (local_array, limits.VARIABLE_BYTES, 7),
    (workgroup_array, limits.VARIABLE_BYTES, 7),
    (members, limits.MEMBERS, 4),
    (cases, limits.MEMBERS, 7),
    (invocations, limits.WORKGROUP_INVOCATIONS, 7),
    (nesting_through_else, limits.REGION_DEPTH - 10, 7),
    (nesting_through_calls, limits.REGION_DEPTH, 7),
    (call_chain, limits.CALL_DEPTH, limits.CALL_DEPTH + 1),
    (forward_constants, limits.CALL_DEPTH, limits.CALL_DEPTH),
    (doubling_calls, 10, 3 + 2**10),
    (long_sum, 3000, 9000),
    (long_conjunction, 600, 1),
    (else_ifs, 600, 597),
    (early_returns, 600, 597),
    (nested_loops, 40, 7),
    (table, 5000, 6),
]


@pytest.mark.parametrize(("shape", "size", "message"), [pytest.param(*row[1:], id=row[1].__name__) for row in PAST])
def test_past_a_limit_there_is_a_located_error(shape, size, message):
    with pytest.raises(loomc.CompileError) as caught:
        loomc.compile(shape(size))
    assert message in caught.value.diagnostic.message
    assert isinstance(caught.value.diagnostic.where, Span)
    assert len(str(caught.value)) < 1000


@pytest.mark.parametrize(("shape", "size", "expected"), [pytest.param(*row, id=row[0].__name__) for row in BELOW])
def test_large_input_below_the_limits_compiles_and_runs(shape, size, expected, reference):
    io = np.array([3], np.uint32)
    loomc.compile(shape(size))["main"](io, groups=1, device=reference)
    assert io[0] == expected


def test_the_size_of_a_source(tmp_path):
    path = tmp_path / "large.wgsl"
    path.write_text(kernel("").ljust(limits.SOURCE_BYTES))
    assert list(loomc.load(path, cache=False)) == ["main"]
    path.write_text(kernel("").ljust(limits.SOURCE_BYTES + 1))
    with pytest.raises(loomc.CompileError) as caught:
        loomc.load(path)
    assert str(caught.value) == f"{path}: error: the source is larger than 16 MiB"


@pytest.mark.parametrize("lang", ["wgsl", "flow"])
def test_too_many_tokens_are_refused_before_parsing(lang, monkeypatch):
    monkeypatch.setattr(limits, "SOURCE_TOKENS", 5000)
    with pytest.raises(loomc.CompileError, match=r":1:\d+: error: the source has more than 5,000 tokens"):
        loomc.compile("a + " * 4000, lang=lang)


def test_every_limit_is_tested():
    names = {name for name in vars(limits) if name.isupper() and not name.startswith("FLOW_")}
    # test_ptx.py, test_lattice_builtins.py and tests/tiles have these.
    names -= {"PTX_LOCAL_BYTES", "LATTICE_SITES", "TILE_AXES", "TILE_ELEMENTS", "TILE_SLOTS"}
    assert names == {"SOURCE_BYTES", "SOURCE_TOKENS", *(row[0] for row in PAST)}
