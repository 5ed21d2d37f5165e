"""What a mistake in a .flow file looks like."""

import pytest

import loomc

KERNEL = "kernel fn k(x: [f32], mut y: [f32], n: u32)\n{}\nend"
GRAPH = 'ir_new()\nlet a = ir_block("a")\nlet b = ir_block("b")\nlet c = ir_block("c")\n{}\nir_emit_spirv("k.spv")'
SPLIT = "ir_term_cond_branch(a, ir_uequ(a, ir_load_gid(a), 0), b, c)\n"


def error_of(source):
    with pytest.raises(loomc.CompileError) as caught:
        loomc.compile(source, lang="flow")
    return str(caught.value)


def test_a_type_error_in_full():
    assert error_of(KERNEL.format("  let sum = x[0]\n  let total = sum + n")) == (
        "<flow>:3:15: error: cannot add f32 and u32\n"
        "  let total = sum + n\n"
        "              ^^^^^^^\n"
        "note: convert one side, for example f32(n)"
    )


def test_an_error_in_a_function_shows_the_call():
    lines = error_of("fn f(v)\n  return v.w\nend\n" + KERNEL.format("  y[0] = f(n)")).splitlines()
    assert lines[0] == "<flow>:2:12: error: u32 has no member 'w'"
    assert lines[3] == "<flow>:5:10: note: in this call of 'f'"


@pytest.mark.parametrize(
    ("source", "place", "message"),
    [
        ("let x = (1 +\nlet y = 2", "1:9", "this '(' is never closed"),
        ("let x = 1 +", "1:12", "expected an expression, found the end of the line"),
        ("let x = 1 2", "1:11", "found '2'"),
        ('let s = "abc', "1:9", "this string is never closed"),
        ("let x = 1u", "1:9", "'1u' is not a number"),
        ("let x = 1 $ 2", "1:11", "unexpected character '$'"),
        ("let end = 1", "1:5", "'end' is a keyword"),
        ("let x = 1 < 2 < 3", "1:15", "comparisons cannot be chained"),
        ("if 1 and 2\nend", "1:6", "write &&"),
        ("fn f()\n  if 1\n    return 2\nend", "1:1", "this 'fn' has no 'end'"),
        ("fn f()\n  return 2\nfn g()\nend", "1:1", "functions cannot be nested"),
        ("fn f(a, a)\nend", "1:9", "'a' is already a parameter"),
        ("break", "1:1", "'break' must be in a loop"),
        ("use nowhere", "1:5", "cannot find the module 'nowhere'"),
        ("if 1\n" * 200 + "end\n" * 200, "128:1", "nested more than 127 deep"),
        ("let x = " + "-" * 600 + "1", "1:521", "nested more than 512 deep"),
        ("kernel fn k(x)\nend", "1:13", "a kernel's parameter needs a type"),
        ("kernel fn k(x: [float])\nend", "1:17", "write f32 or f64"),
        ("kernel fn k(mut n: u32)\nend", "1:17", "only an array parameter can be mut"),
        ("kernel(0) fn k()\nend", "1:8", "must be a positive whole number"),
        (KERNEL.format("x[0] = 1"), "2:1", "put mut before the kernel's parameter"),
        (KERNEL.format("let a = 1\na = 2"), "3:1", "declare it with let mut"),
        (KERNEL.format("y[0] = n"), "2:1", "must be f32, not u32"),
        (KERNEL.format("y[n / 2.0] = 1"), "2:3", "cannot divide u32 by abstract-float"),
        (KERNEL.format("y[0] = sqr(2.0)"), "2:8", "did you mean 'sqrt'?"),
        (KERNEL.format("let count = n\ny[cuont] = 1"), "3:3", "did you mean 'count'?"),
        (KERNEL.format('print_raw("x")'), "2:1", "'print_raw' cannot be used in a kernel"),
        (KERNEL.format("return 1"), "2:8", "a kernel cannot return a value"),
        (KERNEL.format("let mut a = [1, 2]\nlet mut b = [3, 4]\na = b"), "4:1", "use clone(...)"),
        (KERNEL.format("if n\nlet t = n\nelse\nlet t = x[0]\nend\ny[0] = t"), "5:5", "outlives its block"),
        (KERNEL.format("atomic_add(x[0], 1)"), "2:1", "needs a writable buffer"),
        ("fn f(v)\nreturn f(v)\nend\n" + KERNEL.format("y[0] = f(n)"), "2:8", "'f' calls itself"),
        ("fn f(v)\nif v\nreturn v\nend\nend\n" + KERNEL.format("f(n)"), "1:4", "on some paths but not on all"),
        ("let mut t = []\npush(t, 1.0)\n" + KERNEL.format("y[0] = t[0]"), "4:8", "the program changes 't'"),
        ("fn f(a)\na[0] = 1\nend\n" + KERNEL.format("let t = [1, 2]\nf(t)"), "1:6", "is a constant"),
        ("fn p: scale(2) |> ema(0.5)", "1:19", "needs the whole array"),
        ("fn p: scael(2)", "1:7", "did you mean 'scale'?"),
        ("fn p: q\nfn q: p", "1:7", "uses itself"),
        (GRAPH.format("ir_fgt(a, 1, 2)"), "5:1", "did you mean 'ir_fogt'?"),
        (GRAPH.format("ir_fadd(a, ir_load_gid(a), 1)"), "5:1", "must be f32, but ir_load_gid gives u32"),
        (GRAPH.format("ir_fadd(a, 1)"), "5:1", "takes a block and 2 operands, not 1"),
        (GRAPH.format("ir_const_u(a, -1)"), "5:1", "-1 does not fit in u32"),
        (GRAPH.format("ir_term_branch(a, b)"), "3:9", "the block 'b' has no terminator"),
        (GRAPH.format("ir_shared_load(a, 0)\nir_term_return(a)"), "5:1", "set ir_shared_size"),
        (GRAPH.format(SPLIT + "ir_term_branch(b, c)\nir_term_return(c)"), "4:9", "ir_selection_merge"),
        (
            GRAPH.format(SPLIT + "ir_term_branch(b, c)\nir_term_return(c)\nir_store_output(c, ir_fneg(b, 1))"),
            "8:1",
            "not on every path to 'c'",
        ),
        (
            GRAPH.format(SPLIT + "ir_term_branch(b, c)\nir_term_return(c)\nir_phi_add(ir_phi(c, 1), 1, a)"),
            "8:12",
            "no value from the block 'b'",
        ),
        (GRAPH.format("let v = [1, 2][2]"), "5:9", "index 2 is out of bounds for an array of length 2"),
        (GRAPH.format('let v = "a" * 2'), "5:9", "cannot multiply a string and an int"),
        (GRAPH.format("total = 1"), "5:1", "'total' is not declared"),
    ],
    ids=lambda value: value[:30],
)
def test_errors(source, place, message):
    text = error_of(source)
    assert text.startswith(f"<flow>:{place}: error: ")
    assert message in text


def test_a_file_without_kernels():
    assert error_of("fn f()\nend").startswith("<flow>: error: there is no kernel to compile")


def test_a_divergent_barrier_warns_and_is_an_error_when_strict():
    source = KERNEL.format("if global_id().x < n\n  barrier()\nend")
    with pytest.warns(loomc.KernelWarning, match="<flow>:3:3: warning: this barrier is in non-uniform control flow"):
        loomc.compile(source, lang="flow")
    with pytest.raises(loomc.CompileError, match="<flow>:3:3: error: this barrier"):
        loomc.compile(source, lang="flow", strict=True)


def test_a_define_must_name_a_constant():
    with pytest.raises(loomc.CompileError, match="did you mean 'SIZE'"):
        loomc.compile("let SIZE = 4\nkernel fn k()\nend", lang="flow", defines={"SIZ": 8})
