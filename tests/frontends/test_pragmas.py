"""`@unroll_hint` and `@ilp_region` reach the IR from each language, change no result, and warn when they are wrong."""

import importlib.util
import warnings

import numpy as np
import pytest

import loomc
from loomc.dialects import loom
from loomc.driver.job import Job
from loomc.driver.options import Options
from loomc.support.diagnostics import Source

_FRAMES = {
    "wgsl": (
        "@group(0) @binding(0) var<storage, read_write> v: array<i32>;\n@compute @workgroup_size(1) fn k() {\n",
        "\n}",
    ),
    "flow": ("\nkernel(1) fn k(mut v: [i32])\n", "\nend"),
    "python": ("import loomc\ndef k(v: loomc.Array[loomc.i32]):\n", "\n"),
}


def mark_of(op):
    return op.bound if isinstance(op, loom.ScheduleMarkerOp) else 1 if op.nounroll else op.unroll or None


@pytest.fixture
def build(tmp_path):
    """Compiles a kernel whose body starts on line 3, giving its module, its marks in order, and its warnings."""

    def build(lang, body, before=""):
        text = before + body.join(_FRAMES[lang])
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            if lang == "python":
                (path := tmp_path / f"k{len(list(tmp_path.iterdir()))}.py").write_text(text)
                spec = importlib.util.spec_from_file_location(path.stem, path)
                spec.loader.exec_module(python := importlib.util.module_from_spec(spec))
                module = loomc.jit(python.k, workgroup=1).compile()
                job = module._builds._job
            else:
                module, job = loomc.compile(text, lang=lang), Job(Source("k", text), lang, Options())
        with job.compiling(lambda warning: None) as compilation:
            ops = compilation.lowered().walk()
            marks = [mark_of(op) for op in ops if isinstance(op, (loom.LoopOp, loom.ScheduleMarkerOp))]
        return module, marks, [str(each.message).split("\n")[0].split(":", 1)[1] for each in caught]

    return build


SUMS = {
    "wgsl": """\
        var total = 0;
        // @unroll_hint 4
        for (var i = 1; i < v[0]; i++) {
            // @ilp_region begin: the loads are independent
            let a = v[i];
            for (var j = 0; j < 2; j++) { total += a * v[i + j]; }
            // @ilp_region end
        }
        //@unroll_hint 1 keeps it rolled

        // It halves the total.
        while total > 100 { total /= 2; }
        v[0] = total;""",
    "flow": """\
        let mut total = i32(0)
        // @unroll_hint 4
        for i in range(1, v[0])
          // @ilp_region begin: the loads are independent
          let a = v[i]
          for j in range(2)
            total += a * v[i + j]
          end
          // @ilp_region end
        end
        //@unroll_hint 1 keeps it rolled

        // It halves the total.
        while total > 100
          total /= 2
        end
        v[0] = total""",
    "python": """\
        total = 0
        # @unroll_hint 4
        for i in range(1, v[0]):
            # @ilp_region begin: the loads are independent
            a = v[i]
            for j in range(2):
                total += a * v[i + j]
            # @ilp_region end
        #@unroll_hint 1 keeps it rolled

        # It halves the total.
        while total > 100:
            total //= 2
        v[0] = total""",
}


@pytest.mark.parametrize("kind", ["reference", "vulkan", "wgpu"])
@pytest.mark.parametrize("lang", SUMS)
def test_pragmas_reach_the_ir_and_keep_the_result(build, request, lang, kind):
    module, marks, said = build(lang, SUMS[lang])
    assert (marks, said) == ([4, "begin", None, "end", 1], [])
    v = np.random.default_rng(0).integers(1, 50, 16, np.int32)
    v[0] = 12
    expected = (v[1:12] * (v[1:12] + v[2:13])).sum()
    while expected > 100:
        expected //= 2
    module["k"](v, groups=1, device=request.getfixturevalue(kind))
    assert v[0] == expected


#: Each language's comment mark, a statement, and a loop around another statement.
_WORDS = {
    "wgsl": ("//", "v[0] += 1;", "while v[1] < 3 {\n%s\n  v[1] += 1; }"),
    "flow": ("//", "v[0] += 1", "while v[1] < 3\n%s\n  v[1] += 1\nend"),
    "python": ("#", "v[0] += 1", "while v[1] < 3:\n%s\n  v[1] += 1"),
}


def written(lang, lines):
    """ "step" is a statement, "loop" a loop that starts with the pragma after it, if any, and the rest are pragmas."""
    comment, step, loop = _WORDS[lang]

    def one(line):
        if line.startswith("loop"):
            return loop % f"  {comment}{line[4:]}"
        return f"{step} {comment}{line[4:]}" if line.startswith("step") else f"{comment} {line}"

    return "\n".join("  " + each for line in lines for each in one(line).split("\n"))


HINT, BEGIN, END = "@unroll_hint 2", "@ilp_region begin", "@ilp_region end"
NO_NUMBER = "@unroll_hint needs a whole number from 1, of at most nine digits"


@pytest.mark.parametrize("lang", _WORDS)
@pytest.mark.parametrize(
    ("lines", "marks", "problems"),
    [
        ([HINT, BEGIN, "loop", END], ["begin", 2, "end"], {}),
        ([BEGIN, BEGIN, "step", END, "step", END], ["begin", "begin", "end", "end"], {}),
        (["see @unroll_hint 2", "@unroll_hints 2", "loop"], [None], {}),
        *(([f"@unroll_hint {n}", "loop"], [None], {3: NO_NUMBER}) for n in ("", 0, -1, 2.5, "4u", "N", "9" * 5000)),
        ([HINT, "@unroll_hint 3", "loop"], [2], {4: "there is already an @unroll_hint here"}),
        ([HINT, "step", "loop"], [None], {3: "@unroll_hint has no effect here"}),
        (["step", HINT], [], {4: "@unroll_hint has no effect here"}),
        ([f"step {HINT}", "loop"], [None], {3: "@unroll_hint has no effect here"}),
        (["@ilp_region start", "step"], [], {3: "@ilp_region needs begin or end"}),
        (["step", END], [], {4: "this @ilp_region has no begin in its block"}),
        ([BEGIN, BEGIN, "step", END], ["begin", "end"], {3: "this @ilp_region has no end in its block"}),
        (
            [BEGIN, f"loop {END}"],
            [None],
            {3: "this @ilp_region has no end in its block", 5: "this @ilp_region has no begin in its block"},
        ),
    ],
)
def test_what_is_wrong_is_ignored_with_a_warning_at_its_place(build, lang, lines, marks, problems):
    body = written(lang, lines)
    columns = {line: body.split("\n")[line - 3].index("@") + 1 for line in problems}
    said = [f"{line}:{columns[line]}: warning: {problem}" for line, problem in problems.items()]
    assert build(lang, body)[1:] == (marks, said)


@pytest.mark.parametrize(
    ("lang", "body"),
    [
        ("wgsl", f"if v[0] > 0 {{}}\n// {END}\nelse {{}}"),
        ("wgsl", f"switch v[0] {{\n// {END}\ndefault {{}} }}"),
        ("wgsl", f"for (;\n// {END}\nv[0] < 0;) {{}}"),
        ("wgsl", f"v[0] =\n// {END}\n1;"),
        ("flow", f"v[0] = max(1,\n// {END}\n2)"),
        ("flow", f"let a = f32(v[0])\n// {END}\n|> abs"),
        ("python", f"  v[0] = max(1,\n  # {END}\n  2)"),
        ("python", f"  if v[0]: v[1] = 1\n  # {END}\n  elif v[1]: v[0] = 1"),
    ],
)
def test_a_pragma_inside_a_statement_is_no_syntax_error(build, lang, body):
    _, marks, (said,) = build(lang, body)
    assert "end" not in marks and said.startswith("4:") and said.endswith("@ilp_region has no effect here")


@pytest.mark.parametrize(
    ("lang", "before"),
    [("wgsl", f"// {HINT}\n"), ("flow", f"// {HINT}\nfor i in range(2)\nend\n")],
)
def test_a_pragma_outside_functions_warns(build, lang, before):
    assert build(lang, "", before)[2] == ["1:4: warning: @unroll_hint has no effect here"]


@pytest.mark.parametrize(
    ("lang", "body", "before"),
    [
        ("wgsl", f"/* /* */\n// {HINT}\n*/ while v[0] < 0 {{}}", ""),
        ("flow", "while v[0] < 0\nend", f'let text = "// {HINT}"'),
        ("python", f'  """\n  # {HINT}\n  """\n  while v[0] < 0: pass', ""),
    ],
)
def test_text_that_is_no_line_comment_is_no_pragma(build, lang, body, before):
    assert build(lang, body, before)[1:] == ([None], [])


@pytest.mark.parametrize(
    ("lang", "body"),
    [
        ("wgsl", f"// {BEGIN}\nv[0] = 1;\nreturn;\n// {END}"),
        ("flow", f"// {BEGIN}\nv[0] = 1\nreturn\n// {END}"),
        ("python", f"  # {BEGIN}\n  v[0] = 1\n  return\n  # {END}"),
    ],
)
def test_a_region_that_ends_after_a_return_keeps_both_bounds(build, lang, body):
    assert build(lang, body)[1:] == (["begin", "end"], [])


def test_wgsl_loop_with_a_continuing_block(build):
    body = f"// {HINT}\nloop {{ if v[1] > 0 {{ continue; }} continuing {{\n// {BEGIN}\nv[0]++;\n// {END}\n"
    assert build("wgsl", body + "break if v[0] > 3; } }")[1:] == ([2, "begin", "end"], [])


def test_python_indentation_decides_the_block(build):
    body = f"  # {BEGIN}\n  for i in range(3):\n    # {BEGIN}\n    v[i] = i\n    # {END}\n  # {END}"
    assert build("python", body)[1:] == (["begin", None, "begin", "end", "end"], [])


def test_python_hints_reach_enumerate_and_an_if_under_else(build):
    body = f"  if v[0]: v[1] = 1\n  else:\n    # {BEGIN}\n    if v[1]:\n      # {HINT}\n"
    body += f"      for i, x in enumerate((3, 4)): v[i] = x\n    # {END}"
    assert build("python", body)[1:] == (["begin", 2, "end"], [])


def test_python_kernels_that_differ_only_in_a_hint_are_cached_apart(build):
    first, second = (build("python", written("python", [f"@unroll_hint {n}", "loop"]))[0] for n in (2, 3))
    assert first._builds._job.key != second._builds._job.key
