"""Top-level names in kernels, and the code that computes them. The expected values are worked by hand."""

import numpy as np
import pytest

import loomc

FILL = "fn fill(t)\n t[1] = 5.0\nend\nfn id(x)\n return x\nend\n"


def compiled(before, body, dtype="f32", **options):
    source = f"{before}\nkernel(1) fn k(n: [u32], mut out: [{dtype}])\n{body}\nend"
    return loomc.compile(source, lang="flow", entry="k", **options)


def result(device, before, body, dtype="f32", **options):
    out = np.zeros(1, f"{dtype[0]}{int(dtype[1:]) // 8}")
    compiled(before, body, dtype, **options)["k"](np.arange(4, dtype=np.uint32), out, groups=1, device=device)
    return out[0]


@pytest.mark.parametrize(
    "program",
    [
        "fill(T)",
        "fn init()\n fill(T)\nend\ninit()",
        "fn outer(a)\n let b = a\n fill(b)\nend\nlet done = outer(T)",
        "let mut U = T\nU[1] = 5.0",
        "fill(id(T))",
        "fill(if 1 then T else [0.0, 0.0])",
        "let both = [T, T]\nboth[0][1] = 5.0",
        "for row in [T]\n row[1] = 5.0\nend",
        "fn put(box, x)\n push(box, x)\nend\nlet box = []\nput(box, T)\nfill(first(clone(box)))",
        "struct S(t)\nlet s = S(T)\ns.t[1] = 5.0",
        "let f = fill\nf(T)",
        "map_each([T], fn(t) push(t, 1.0) end)",
        "fn f()\n T[1] = 5.0\n let T = 0\nend\nf()",
    ],
)
def test_a_table_that_the_program_changes_is_refused(program):
    with pytest.raises(loomc.CompileError, match="the program changes 'T'"):
        compiled(f"{FILL}let T = [0.0, 0.0]\n{program}", "out[0] = T[1]")


@pytest.mark.parametrize(
    "program",
    [
        "fill(clone(T))",
        "let U = [T[0], T[1]]\nfill(U)",
        "let U = [T, T]\nU[0] = 1",
        "let U = [0, 0]\nfill(U)\nlet a = id(U)\nlet b = id(T)",
        "fn f()\n let T = [0, 0]\n fill(T)\nend\nf()",
    ],
)
def test_a_table_that_is_only_read_is_a_constant(device, program):
    assert result(device, f"{FILL}let mut T = [1.0, 2.0]\n{program}", "out[0] = T[1]") == 2


@pytest.mark.parametrize(
    ("params", "argument"), [("d", "2"), ("d: f32", "2"), ("d", "n[2]"), ("d", "two"), ("d", "i32(2)")]
)
def test_a_pipeline_as_a_stage_takes_floats(device, params, argument):
    body = f"let mut two = 2\nout[0] = f32(n[3]) |> p({argument})"
    assert result(device, f"fn p({params}): scale(1 / d)", body) == 1.5


@pytest.mark.parametrize("stage", ["p(0.5)", "map(fn(x: u32) x end)"])
def test_a_stage_checks_its_types(stage):
    with pytest.raises(loomc.CompileError, match="must be u32"):
        compiled("fn p(d: u32): scale(f32(d))", f"out[0] = out[0] |> {stage}")


@pytest.mark.parametrize(
    ("let", "given", "expected"),
    [
        ("let N = 1.0 + 1.0", 4, 0.25),
        ("let N = sqrt(4.0)", 4, 0.25),
        ("let M = 2.0\nlet N = M", 4, 0.25),
        ("let N = id(2.0)", 4, 0.25),
        ("let N = f32(2)", 4, 0.25),
        ('let N = float(env("N"))', 4, 0.25),
        ("let N: f32 = 1", 0.5, 2),
        ("let N = int(2.5)", 4.0, 0),
    ],
)
def test_a_define_keeps_the_type(device, let, given, expected):
    assert result(device, FILL + let, "out[0] = 1 / N", defines={"N": given}) == expected


def test_a_define_keeps_a_conversion(device):
    assert result(device, "let N = u32(1)", "out[0] = f32(~N >> 28)", defines={"N": 4}) == 15


@pytest.mark.parametrize(
    ("let", "given"), [("= true", 2), ("= 1 + 1", 0.5), (": u32 = 1", -1), ("= [1, 2]", 3), ("= 1.0 + 1", "x")]
)
def test_a_define_must_fit(let, given):
    with pytest.raises(loomc.CompileError, match="so it cannot be set to"):
        compiled(f"let N {let}", "", defines={"N": given})


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("fn h(x: f32)\n return x / 2\nend\nlet N = h(3)", 1.5),
        ("fn h(x) -> f32\n return x\nend\nlet N = h(3) / 2", 1.5),
        ("let A: f32 = 3\nlet N = id(A / 2)", 1.5),
        ("let A: f32 = id(3)\nlet N = id(A / 2)", 1.5),
        ("fn h()\n let mut x: f32 = 1\n x = 3\n return x / 2\nend\nlet N = h()", 1.5),
        ("fn set(t)\n t[0] = 3\nend\nfn h()\n let t: [f32; 1] = [0]\n set(t)\n return t[0] / 2\nend\nlet N = h()", 1.5),
        ("fn h(t: [f32])\n return t[0] / 2\nend\nlet T = [3]\nlet N = h(T) + T[0] / 2", 2.5),
        ("struct P(x: f32)\nlet N = id(P(3)).x / 2", 1.5),
        ("let N = id(f32(3)) / 2", 1.5),
        ("let Real = f32\nlet N = Real(3) / 2", 1.5),
        ("let Real = f32\nfn h(x: Real)\n return x / Real(2)\nend\nlet N = h(3)", 1.5),
        ("let R = round(2.5)\nlet N = id(R) * 10 + R", 33),
        ("let N = round(id(2.5))", 3),
    ],
)
def test_types_hold_at_compile_time(device, program, expected):
    assert result(device, FILL + program, "out[0] = N") == expected


@pytest.mark.parametrize(
    ("dtype", "expression", "expected"),
    [
        ("u32", "x * 0x9E3779B9", 7 * 0x9E3779B9 % 2**32),
        ("u32", "(x - 8) / 2", 2**31 - 1),
        ("u32", "~x >> 4", 2**28 - 1),
        ("u32", "max(x, 9) - 10", 2**32 - 1),
        ("u32", "u32(f32(x) / 2)", 3),
        ("i32", "-x >> 1", -4),
        ("i32", "x * 0x40000000", -(2**30)),
    ],
)
def test_integers_wrap_at_compile_time(device, dtype, expression, expected):
    before = f"fn h(x: {dtype})\n return {expression}\nend\nlet N = h(7)"
    assert result(device, before, "out[0] = N", dtype) == expected


@pytest.mark.parametrize(
    ("param", "argument", "message"),
    [
        ("f64", "1", "has no f64"),
        ("u32", "-1", "must be u32, not -1"),
        ("u32", "0.5", "must be u32, not 0.5"),
        ("f32", "u32(1)", "must be f32, not a u32"),
        ("u32", "u32(1) * 0.5", "cannot multiply a u32 and a float"),
        ("[f32; 2]", "[1]", "not an array of length 1"),
        ("u32", "u32(1) / 4294967296", "does not fit in u32"),
        ("f32", "vec3(1, 2, 3).x", "has no vec3"),
        ("f3", "1", "unknown type 'f3'"),
    ],
)
def test_a_type_that_cannot_hold_at_compile_time_is_refused(param, argument, message):
    with pytest.raises(loomc.CompileError, match=f"<flow>:4:.*{message}"):
        compiled(f"fn h(x: {param})\n return 1\nend\nlet N = h({argument})", "out[0] = N")


@pytest.mark.parametrize(
    "body",
    [
        "if n[0] == 1\n let K = 2.0\nend\nout[0] = K",
        "if n[0] == 1\n let K = 2.0\nelse\n out[0] = K\nend",
        "for i in range(2)\n out[0] = K\n let K = 2.0\nend",
        "for K in range(n[0])\nend\nout[0] = f32(K)",
    ],
)
def test_a_name_that_may_be_either_is_refused(body):
    with pytest.raises(loomc.CompileError, match="'K' may be the top-level name here"):
        compiled("let K = 1.0", body)


@pytest.mark.parametrize(
    "body",
    [
        "let K = K * 2\nout[0] = K",
        "if n[0] == 1\n let K = 3.0\nelse\n let K = 2.0\nend\nout[0] = K",
        "if n[0] == 0\n let K = 2.0\nelse\n return\nend\nout[0] = K",
        "for i in range(2)\n let K = 2.0\n out[0] = K\nend",
    ],
)
def test_a_function_may_hide_a_top_level_name(device, body):
    assert result(device, "let K = 1.0", body) == 2


def test_a_kernels_variable_is_a_copy_of_a_table(device):
    assert result(device, "let T = [1.0, 2.0]", "let mut a = T\na[1] = 5.0\nout[0] = a[1] + T[1]") == 7


@pytest.mark.parametrize("seed", [2**24 + 1, 2**32 - 5])
@pytest.mark.parametrize("param", ["seed", "seed: u32"])
def test_an_emitters_integer_parameter_keeps_every_digit(device, param, seed):
    source = f"""
        fn emit_k(path, {param})
          ir_new()
          let b = ir_block("entry")
          ir_buf_store_u(b, 0, ir_load_gid(b), ir_const_u(b, seed))
          ir_term_return(b)
          ir_emit_spirv(path)
        end
    """
    out = np.zeros(256, np.uint32)
    loomc.compile(source, lang="flow", defines={"seed": seed})["k"](out, groups=1, device=device)
    assert out[0] == seed


def test_a_length_that_is_set_stays_a_float_in_an_emitter(reference):
    source = """
        let T = [1.0, 2.0]
        let N = len(T)
        fn emit_k(path)
          ir_new()
          let b = ir_block("entry")
          ir_buf_store_f(b, 0, ir_load_gid(b), ir_const_f(b, 1 / N))
          ir_term_return(b)
          ir_emit_spirv(path)
        end
    """
    out = np.zeros(256, np.float32)
    loomc.compile(source, lang="flow", defines={"N": 4})["k"](out, groups=1, device=reference)
    assert out[0] == 0.25
