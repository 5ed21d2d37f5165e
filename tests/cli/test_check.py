"""`loomc check`. In each program, « marks where an error starts and ⟦ where a warning does. There are no others."""

import json
import os
import random
import re
from pathlib import Path

import pytest

import loomc
from loomc.cli.main import main
from loomc.frontends.flow import library
from loomc.script.program import runner
from loomc.support import limits
from tests.conftest import ROOT
from tools.mutate import compiles, mutate

MAIN = "@compute @workgroup_size(1) fn main()"
EMITTER = """fn emit_scaled(path, factor)
  ir_new()
  let b = ir_block("entry")
  ir_store_output(b, ir_fmul(b, ir_load_input(b), ir_const_f(b, factor)))
  ir_term_return(b)
  ir_emit_spirv(path)
end
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def check(capsys):
    def run(name, text, *flags):
        Path(name).write_text(re.sub("[«⟦]", "", text), encoding="utf-8")
        status = main(["check", "--json", name, *flags])
        out, err = capsys.readouterr()
        found = json.loads(out)["diagnostics"]
        assert (status, err) == (any(each["severity"] == "error" for each in found), "")
        return found

    return run


def marks(text):
    return [
        ("error" if mark[0] == "«" else "warning", number, mark.start() - before + 1)
        for number, line in enumerate(text.split("\n"), 1)
        for before, mark in enumerate(re.finditer("[«⟦]", line))
    ]


def places(found):
    return [(each["severity"], each["line"], each["column"]) for each in found]


WGSL = {
    "statements": "fn f() {\n let a = 1 +«;\n let b = 2«\n g(1 «2);\n if a «= 1 { return; }\n let c = a «? 1 : 2;\n}",
    "one line": "fn f() { let a = «; let b = «; }",
    "semicolons": "const a = 1«\nconst b = 2«\nfn f() -> i32 { return a + b + «c; }",
    "members": "struct S {\n a: f32\n «b: f32,\n c «f32,\n}\nstruct T { a: f32«; b: f32; }\nfn f(s: S, t: T) {}",
    "no closing brace": "fn f() {\n if true {\n}\n«fn g() { f(); _ = «x; }",
    "no opening": "fn f() -> i32 {\n if true\n «return 1; }\n let a = 2;\n return a;\n}\nfn g() { _ = f() + «x; }",
    "a misspelt keyword": "«func f() {\n let a = 1;\n}\nfn g() { f(); }",
    "a broken heading": "fn max(a: f32«; b: f32) {}\nfn g() { max(1); }\n«compute @workgroup_size(1) fn main() {}",
    "a broken directive": "enable f16«\nconst a = 1h;",
    "operands": "fn f() { let a = «x + max(«y, 1) * «z; «g(«w); }",
    "poison": "fn f() { let a = «x; let b = a + 1; var c = b; c = a; c = «y; { let a = 1u; let d: f32 = «a; } }",
    "globals": "const a = b + 1; const b = «x; struct S { p: «P, q: «Q } var<private> s: S; fn f() { s.p = a; }",
    "signatures": "fn f(a: «A, p: ptr<function, f32>) -> «B { *p = a; «*p = 1u; return «x; } fn g() { f(); }",
    "inputs": "@compute fn «main(@builtin(local_invocation_id) i: «u32) { _ = i.x; _ = «x; }",
    "conditions": "fn f() { if «1 { _ = «a; } else if «b { _ = «c; } for (var i = «d; i < 2; i++) { _ = «e; } }",
    "switches": "fn f() -> i32 { switch «a { case 1: { return «b; } default: { return 1; } } }",
    "exits": "fn f() -> i32 { return «a; } fn g() { loop { if «b { break; } } } fn «h() -> i32 { _ = «c; }",
    "twice": "fn f(a: f32) {} fn «f(a: u32) {} fn g() { f(1u); let b = 1; let «b = true; if b {} }",
    "cycles": "const a = b; const b = «a; fn f() { «f(); } fn g() { «g(); }",
    "assertions": "enable «f17, f16; const_assert «1 > 2; const_assert «2h > 3h;",
    "with warnings": "fn f() { _ = «a; let ⟦class = 1; _ = «b; }",
    "not needed": f"fn f() {{ discard; }} override n: u32; fn g() {{ _ = 1 / (n - 1); }} {MAIN} {{ _ = «a; }}",
    "a sound kernel": "fn f() { _ = «a; }\n@compute @workgroup_size(2) fn main(@builtin(local_invocation_index) i: u32)"
    "{ if i > 0 { ⟦workgroupBarrier(); } }",
    "directives": "«#import a::{b, c}\n«#ifdef A\nfn f() {}\n#else\nfn f() { b($); }\n#endif\nconst n = «#{N};",
}
KERNEL = "kernel fn k(x: [f32], mut y: [f32], n: u32)\n{}\nend\n"
FLOW = {
    "syntax": "let a = 1 +«\nlet b = 1 «2\nlet c = «(1 +\nlet d = «$\nprint(«1u, «2u)\n«break\nprint(a + b)",
    "no end": "«fn f()\n if 1\n  return 1\nend\nfn g()\n «h(f(1, 2))\nend\ng()",
    "a misspelt keyword": "fn f()\n whlie «1\n  print(1)\n end\nend\nf()",
    "lists": 'let a = [\n 1 «2,\n 3,\n]\nprint(«"a)\n«nothing()',
    "a broken helper": "fn f(v)\n return v +«\nend\nlet N = «)\nlet M = f(N)\n" + KERNEL.format("y[N] = f(M) + «z"),
    "a broken stage": "fn warm: scale(2 «3)\nfn hot: warm |> «scal(2) |> «ofset(1)",
    "statements": KERNEL.format("let a = «p\ny[0] = a + «q\n«y[0] = n\n«x[0] = 1\nif «r\ny[«s] = «sqr(1.0)\nend"),
    "loops": KERNEL.format("for i in range(«m)\ny[i] = «p\nend\nwhile «q\ny[0] = «r\nend"),
    "parameters": "kernel(«0) fn k(a: «flaot, «b, mut y: [f32])\ny[0] = a + b\ny[1] = «c\nend",
    "helpers": "fn f(v)\nlet a = «p\nreturn «q\nend\n" + KERNEL.format("y[0] = f(n) + f(x[0])\ny[1] = f(n) + «r"),
    "inference": KERNEL.format("let mut i = 0\nlet a = «p\ni = n\nlet j: u32 = i"),
    "constants": "let N = «p\n" + KERNEL.format("y[0] = N\ny[1] = N") + "kernel fn j(mut y: [f32])\ny[N] = «q\nend",
    "calls": 'fn f(a)\n«prnt(a)\nend\nif 0\n«f(1, 2)\n«read_file()\n«sqrt(1, 2)\nprint(«"{lenn(1)}")\n«m.g()\nend',
    "calls in kernels": "fn f(v)\nreturn «sqr(v)\nend\n" + KERNEL.format("y[0] = f(x[0])"),
    "variables": "fn f(g)\nlet h = g\nreturn h(g(1))\nend\nlet k = fn(v) v(1) end\nmap_each([k], fn(p) p(f) end)",
    "kernels' builtins": "fn f(v)\nreturn dot(vec3(1.0), vec3f(v)) + f32(global_id().x)\nend\nprint(1)",
    "tried": 'print(try(⟦g(1)).ok)\nif 0\n⟦http_get("a")\nhttp_get("b")\nend',
    "a library": "let N = 1\nfn f()\nreturn ⟦g()\nend",
    "a missing module": "use «nowhere\ng()\n«len()",
    "streams": "let f = fn(v) v end\nlet a = [1.0]\nstream s = a |> f\nstream s = s |> scale(random()) |> add(a[0])",
    "random": EMITTER + 'print("hello")\nemit_scaled("a.spv", random() * vec2(1, 2).y)',
    "after random": EMITTER + 'emit_scaled("a.spv", random())\nlet a = «[1][2]',
    "files": EMITTER + '⟦write_file("out.txt", "a")\nemit_scaled("a.spv", 2)',
    "launches": EMITTER + KERNEL.format("") + '⟦k([1], [2], 3)\nemit_scaled("a.spv", 2)',
    "a stream's value": EMITTER + 'stream s = tap("a.csv")\nemit_scaled("a.spv", len(⟦s))',
    "an emitter and a kernel": EMITTER.replace("ir_fmul", "«ir_fmull")
    + 'emit_scaled("a", 2)\n'
    + KERNEL.format("«f()"),
}


@pytest.mark.parametrize("case", WGSL)
def test_wgsl(case, check):
    assert places(check("a.wgsl", WGSL[case])) == marks(WGSL[case])


@pytest.mark.parametrize("case", FLOW)
def test_flow(case, check):
    assert places(check("a.flow", FLOW[case])) == marks(FLOW[case])
    assert os.listdir() == ["a.flow"]


@pytest.mark.parametrize(("name", "text"), [("a.wgsl", WGSL["with warnings"]), ("a.flow", FLOW["a library"])])
def test_strict_makes_errors_of_violations_and_goes_on(name, text, check):
    assert places(check(name, text, "--strict")) == marks(text.replace("⟦", "«"))


def test_json_in_full(check):
    first, second = check("a.wgsl", "const é = 1;\nconst é = 2;", "missing.wgsl")
    place = {"file": "a.wgsl", "line": 2, "column": 7, "end_line": 2, "end_column": 8}
    note = {**place, "line": 1, "end_line": 1, "message": "it is declared here"}
    assert first == {**place, "severity": "error", "message": "'é' is already declared", "notes": [note]}
    assert second.keys() == first.keys()
    assert (second["file"], second["line"], second["end_column"]) == ("missing.wgsl", None, None)


def test_text_has_the_same_messages(capsys):
    Path("a.flow").write_text("prnt(1)\nlen()")
    assert main(["check", "a.flow"]) == 1
    assert capsys.readouterr() == (
        "",
        "a.flow:1:1: error: unknown function 'prnt'\nprnt(1)\n^^^^\nnote: did you mean 'print'?\n"
        "a.flow:2:1: error: len takes 1 argument, not 0\nlen()\n^^^^^\n",
    )


def test_a_module_is_checked_where_it_is_reached_and_reported_once(check):
    Path("m.flow").write_text("fn used()\n  a()\nend\nfn unused()\n  b()\nend")
    Path("b.flow").write_text("use m\nused()")
    found = check("a.flow", "c()\nuse m\nused()", "b.flow")
    assert [(each["file"], each["line"]) for each in found] == [("m.flow", 2), ("a.flow", 1)]


@pytest.mark.parametrize(
    ("name", "around", "line"),
    [
        ("a.wgsl", "fn f() {{\n{}}}", "let a = ;\n"),
        ("a.wgsl", "fn f() {{\n{}}}", "_ = a;\n"),
        ("a.flow", KERNEL, "y[0] = a\n"),
        ("a.flow", "{}", "f()\n"),
    ],
)
@pytest.mark.parametrize("count", [100, 300])
def test_it_stops_after_100_errors(name, around, line, count, check):
    found = check(name, around.format(line * count))
    assert len({each["line"] for each in found[:100]}) == 100
    assert ["more than 100 errors" in each["message"] for each in found[100:]] == [True] * (count > 100)


def test_a_function_that_fails_is_not_built_for_each_path_to_it(check):
    chain = "".join(f"fn f{n + 1}(v)\nlet a = f{n}(v)\nreturn f{n}(v)\nend\n" for n in range(40))
    text = "fn f0(v)\nreturn «w\nend\n" + chain + KERNEL.format("y[0] = f40(n)")
    assert places(check("a.flow", text)) == marks(text)


def test_an_emitter_may_take_longer_than_compile_time_allows(check, monkeypatch):
    monkeypatch.setattr(limits, "FLOW_STEPS", 1000)
    [found] = check("a.flow", EMITTER + 'for i in range(1000)\nend\nemit_scaled("a.spv", 2)')
    assert (found["severity"], found["line"]) == ("warning", 8)


def test_compile_time_knows_every_builtin_that_it_lacks():
    names = runner().builtins.keys() - library.BUILTINS.keys() - {"vec2", "vec3", "vec4"}
    assert [name for name in names if not name.startswith("ir_") and not library.is_host_builtin(name)] == []


@pytest.mark.parametrize("line", ["#import a::b", "#ifdef A", '#include "a.wgsl"', "#define N 4", "# if N > 1"])
def test_compiling_says_that_a_preprocessor_must_run(line):
    with pytest.raises(loomc.CompileError, match=r"<wgsl>:2:3: error: '#.*so a preprocessor must run first"):
        loomc.compile(f"// #define\n  {line}\n{MAIN} {{}}")


@pytest.mark.parametrize("pattern", ["tests/cases/run/*.wgsl", "examples/saxpy.flow", "examples/histogram.flow"])
def test_mutants_that_compile_pass_and_the_rest_get_messages(pattern, check):
    paths, rng = sorted(ROOT.glob(pattern)), random.Random(7)
    texts, name = [path.read_text() for path in paths], paths[0].name
    counts = set()
    for _ in range(60):
        text = mutate(rng.choice(texts), texts, rng)
        errors = [each for each in check(name, text) if each["severity"] == "error"]
        assert not (errors and compiles(name, text))
        counts.add(min(len(errors), 2))
    assert counts >= {1, 2}
