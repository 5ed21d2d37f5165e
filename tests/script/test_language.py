"""The language as `loomc run` executes it. Expected numbers come from NumPy's float32 and Python's integers."""

import itertools
import math
import random
import statistics

import numpy as np
import pytest

from loomc.frontends.flow import library
from loomc.support import limits

INTS = [0, 3, -7, 2**24 + 1, 2**62 + 1]
FLOATS = [0.0, 0.1, -2.5, 3e38, 1e-44, math.inf, math.nan]


def literal(number):
    if isinstance(number, float) and not math.isfinite(number):
        return "(1.0 / 0.0)" if number > 0 else "(0.0 / 0.0)"
    return f"({number!r})"


def model(operator, a, b):
    if operator in ("<", "=="):
        x, y = (each if isinstance(each, int) else float(np.float32(each)) for each in (a, b))
        return np.float32(x < y if operator == "<" else x == y)
    if isinstance(a, int) and isinstance(b, int):
        quotient = b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
        exact = {"+": a + b, "-": a - b, "*": a * b, "/": quotient, "%": a - quotient * b}[operator]
        return (exact + 2**63) % 2**64 - 2**63
    function = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "%": np.fmod}[operator]
    with np.errstate(all="ignore"):
        return function(np.float32(a), np.float32(b))


@pytest.mark.parametrize("operator", ["+", "-", "*", "/", "%", "<", "=="])
def test_arithmetic_is_the_same_whatever_is_known_of_its_operands(run, operator):
    pairs = itertools.product(INTS + FLOATS, repeat=2)
    pairs = [(a, b) for a, b in pairs if not (operator in "/%" and isinstance(a + b, int) and not b)]
    lines = ["fn any(a, b)", f"return a {operator} b", "end", "let mut out = []", "fn main(id)"]
    for index, (a, b) in enumerate(pairs):
        x, y = literal(a), literal(b)
        lines += [f"let a{index} = {x}", f"let b{index} = {y}"]
        forms = [
            f"any({x}, {y})",
            f"a{index} {operator} b{index}",
            f"id({x}) {operator} {y}",
            f"{x} {operator} id({y})",
        ]
        lines.append(f"push(out, [{', '.join(forms)}])")
    run("\n".join([*lines, "end", "main(fn(x) x end)"]))
    for (a, b), results in zip(pairs, run.host.machine.get("out"), strict=True):
        expected = model(operator, a, b)
        assert list(map(repr, results)) == [repr(expected if isinstance(expected, int) else float(expected))] * 4, (
            a,
            b,
        )


def test_random_programs_agree_with_python(run):
    """Variables change between ints and floats, which is what the translator has to get right."""
    rng = random.Random(7)

    def expression(depth):
        if not depth:
            return rng.choice(["a", "b", "c", "a", "b", "i", "2", "0.5", "3"])
        return f"({expression(depth - 1)} {rng.choice('+-*')} {expression(rng.randrange(depth))})"

    class Number:
        def __init__(self, value):
            self.value = value.value if isinstance(value, Number) else value

    for name, operator in (("add", "+"), ("sub", "-"), ("mul", "*")):
        method = lambda a, b, operator=operator: Number(model(operator, a.value, b.value))  # noqa: E731
        setattr(Number, f"__{name}__", method)
    for _ in range(60):
        start = {name: rng.choice([1, 2, 1.5]) for name in "abc"}
        steps = [(rng.choice("abc"), expression(rng.randrange(3))) for _ in range(3)]
        names = {name: Number(value) for name, value in start.items()}
        for i in range(4):
            for name, text in steps:
                wrapped = text.replace("2", "N(2)").replace("3", "N(3)").replace("0.5", "N(0.5)")
                names[name] = eval(wrapped, {"N": Number, "i": Number(i)}, names)
        body = [f"let mut {name} = {value}" for name, value in start.items()]
        body += ["for i in range(4)", *(f"{name} = {text}" for name, text in steps), "end"]
        run("\n".join(["fn f()", *body, "return [a, b, c]", "end", "let local = f()", *body, "let top = [a, b, c]"]))
        expected = [repr(x if isinstance(x := names[name].value, int) else float(x)) for name in "abc"]
        assert [list(map(repr, run.host.machine.get(each))) for each in ("local", "top")] == [expected] * 2


def test_names_are_the_top_levels_until_a_function_binds_them(run):
    assert run("""
        let mut n = 1
        let mut kind = 1
        fn bump()
          n += 10
          kind = "text"
          return 100
        end
        fn hide(early)
          if early
            let n = 0.5
          end
          n = n * 2
          return n
        end
        for i in range(1)
          print(n + bump() + n, kind + 1, hide(1), n, hide(0), n)
        end
    """) == ["112 text1 1 11 22 22"]


def test_lambdas_copy_what_they_capture(run):
    assert run("""
        fn adders()
          let mut made = []
          for i in range(3)
            push(made, fn(x) fn(y) x + y + i + late end end)
          end
          return made
        end
        let mut k = 2
        let times = fn(x) x * k end
        k = 5
        let late = 100
        print(times(1), map_each(adders(), fn(f) f(10)(20) end))
    """) == ["2 [130, 131, 132]"]


def test_a_variable_hides_a_builtin_only_while_it_holds_a_function(run):
    assert run("""
        fn f(sum, a)
          let len = len(a)
          return sum(a) + len + len(a)
        end
        print(f(fn(a) 100 end, [1, 2]), f(0, [1, 2]))
    """) == ["104 7"]


def test_names_that_python_would_confuse(run):
    assert run(
        'let \ufb01 = 1\nlet fi = 2\nlet None = 3\nlet d = "v_x t1 <state>"\nprint("{\ufb01} {fi} {None} {d}")'
    ) == ["1 2 3 v_x t1 <state>"]


@pytest.mark.parametrize("within", ["{}", "fn f()\n{}\nend\nf()"])
def test_the_deepest_nesting(run, within):
    depth = limits.STATEMENT_DEPTH - 3
    inner = "if 1\n" * 70 + "n += 1\nif i == 1\ncontinue\nelif i == 3\nbreak\nend\nn += 10\n" + "end\n" * 70
    loops = "for j in range(1)\n" * (depth - 70) + f"for i in range(9)\n{inner}end\nprint(n, i)\nreturn\n"
    assert run(within.format("let mut n = 0\n" + loops + "end\n" * (depth - 70) + "print(0)")) == ["24 3"]


def test_long_and_deep_expressions(run):
    chain = "if n == 0\nreturn 0\n" + "".join(f"elif n == {k}\nreturn {k} * 2\n" for k in range(1, 400)) + "end"
    nested = "".join(f"if n == {k} then {k} else " for k in range(300)) + "-1"
    tries = "try(" * 40 + "[][n]" + ").value" * 39 + ").ok"
    program = f"fn f(n)\n{chain}\nend\nfn g(n)\nreturn [{nested}, {' + '.join('n' * 1000)}, {tries}]\nend"
    assert run(f"{program}\nprint(f(399), f(400), g(299))") == ["798 none [299, 299000, 1]"]


def test_an_error_gives_its_line_and_the_calls(run):
    text = run.error("""
        fn pick(a, i)
          return a[i]
        end
        fn down(n)
          return if n then down(n - 1) else map_each([5], fn(i) pick([1], i) end)
        end
        down(3)
    """)
    assert text.splitlines()[::3] == [
        "main.flow:2:10: error: index 5 is out of bounds for an array of length 1",
        "main.flow:5:57: note: in this call of 'pick'",
        "main.flow:5:37: note: in this call of this function",
        "main.flow:5:20: note: in this call of 'down', 3 deep",
        "main.flow:7:1: note: in this call of 'down'",
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("let x = a[-1]", "index -1 is out of bounds"),
        ("let x = a[1.0 / 0.0]", "expected a finite number, not inf"),
        ("let x = a[s]", "expected a number, not a string"),
        ("a[2] = 1.0", "index 2 is out of bounds"),
        ("a[2] = 1", "index 2 is out of bounds"),
        ("a[a] += 1", "expected a number, not an array"),
        ("s[0] = 1", "expected an array, not a string"),
        ("let x = s < 1", "cannot compare a string and an int"),
        ("let x = a < a", "cannot compare an array and an array"),
        ("let x = !(1.0 > none) || 1", "cannot compare a float and none"),
        ("let x = a && 1", "a condition must be a number, not an array"),
        ("let x = a[0] / 0", "integer division by zero"),
        ("let x = int(0.0 / 0.0)", "expected a finite number, not NaN"),
        ("let x = ss", "unknown name 'ss'"),
        ("total = 1", "'total' is not declared"),
        ('print("{a[9]}")', "in {a[9]}: index 9"),
        ("len(a, a)", "len takes 1 argument, not 2"),
        ("min()", "min takes at least 1 argument, not 0"),
        ("f(1)", "'f' takes 2 arguments, not 1"),
        ("s(1)", "this is a string, not a function"),
        ("lne(a)", "unknown function 'lne'"),
        ("count_one_bits(1)", "only a kernel can call 'count_one_bits'"),
        ("let x = f64(1)", "code outside kernels has no f64"),
        ('http_get("x")', "'http_get' is out of scope: loomc run has no network access"),
        ('exec("x")', "loomc run has no shell commands"),
        ("window_poll()", "loomc run has no windows"),
        ("mem_get_ptr(1, 0)", "loomc run has no foreign functions"),
        ('assert(0, "why")', "assertion failed: why"),
        ("array_extract(a, 1, 2)", "out of bounds"),
        ('regex_find(s, "(")', "not a regular expression"),
        ('json_parse(repeat("[", 100000))', "nested at most 64 deep"),
        ("json_stringify([0.0 / 0.0])", "JSON cannot hold NaN"),
        ('hex_decode("zz")', "not UTF-8 text in hexadecimal"),
        ('format("%d %d", 1)', "needs 2 values, not 1"),
        ("array_new(1e9, 0)", "at most 16,777,216 elements"),
    ],
)
def test_errors(run, line, message):
    text = run.error(f'fn f(a, s)\n{line}\nend\nf([1, 2], "text")')
    assert text.startswith("main.flow:2:")
    assert message in text.splitlines()[0]


def test_recursion_has_a_limit_that_try_does_not_catch(run):
    down = "fn down(n)\nreturn if n > 1 then 1 + down(n - 1) else 1\nend\n"
    assert run(f"{down}print(down({limits.FLOW_RUN_CALL_DEPTH}))") == [str(limits.FLOW_RUN_CALL_DEPTH)]
    text = run.error(f"{down}let r = try(down({limits.FLOW_RUN_CALL_DEPTH + 1}))")
    assert "main.flow:2:26: error: calls are nested more than 10,000 deep" in text
    assert "more than 200 deep" in run.error("fn f(x)\nreturn sort_by([x], f)\nend\nf(1)")
    assert "more than 10,000 deep" in run.error("let f = fn(x) f(x) end\nf(1)")


def test_a_run_has_no_limit_on_steps(run, monkeypatch):
    monkeypatch.setattr(limits, "FLOW_STEPS", 100)
    assert run("let mut n = 0\nwhile n < 1000\nn += 1\nend\nprint(n)") == ["1000"]


def test_a_constant_for_kernels_is_an_error_only_where_it_is_used(run):
    constants = "let Real = f64\nlet A = Real(0.1)\nlet B = A * 2\nlet V = vec3(1, 2, 3) * 2\nshared s: [f32; 4]\n"
    assert run(constants + "print(vec2(1, 2).y)") == ["2"]
    assert run.error(constants + "print(B)").startswith("main.flow:6:7: error: code outside kernels has no f64")


def test_typed_arrays_keep_their_type_and_are_not_kept_alive(run):
    assert run("""
        fn grow(a: [u32])
          push(a, 1)
          extend(a, [2])
          a[0] = 3
          return a[0] + a[1] + a[2] - 7
        end
        for i in range(1000)
          let last = grow([0])
        end
        print(last)
    """) == [str(2**32 - 1)]
    assert len(run.host.machine.annotations.typed) < 50


DATA = [2.5, -1.0, 7.0, 4.0, 4.0, 0.25]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("mean(a)", statistics.mean(DATA)),
        ("median(a)", statistics.median(DATA)),
        ("variance(a)", statistics.variance(DATA)),
        ("stddev(a)", statistics.stdev(DATA)),
        ("quantile(a, 0.75)", np.quantile(DATA, 0.75)),
        ("correlation(a, reverse(a))", statistics.correlation(DATA, DATA[::-1])),
        ("dot(a, a)", np.dot(DATA, DATA)),
        ("normalize(a)", DATA / np.linalg.norm(DATA)),
        ("mat_transpose(a, 2, 3)", np.reshape(DATA, (2, 3)).T.ravel()),
        ("sort_by(a, fn(x) abs(x) end)", sorted(DATA, key=abs)),
        ("sort_by(a, fn(x, y) y - x end)", sorted(DATA, reverse=True)),
        ("sort_array([2, 0.0 / 0.0, 1])", [1, 2, math.nan]),
        ("unique(a)", list(dict.fromkeys(DATA))),
        ("range(5.0, -0.5, -2)", [5, 3, 1]),
        ("range(0, 1, 0.25)", np.arange(0, 1, 0.25)),
        ("[bit_shl(1, 32), bit_shl(3, 2), bit_shr(8, 1), bit_test(4, 2), bit_xor(5, 1)]", [0, 12, 4, 1, 4]),
        ("pow(-1e30, 3)", -math.inf),
    ],
)
def test_numeric_builtins(run, call, expected):
    run(f"let a = {DATA}\nlet result = {call}")
    np.testing.assert_allclose(run.host.machine.get("result"), expected, rtol=2e-7)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        ('format("%03d %.2f%% %s", 7.0, 0.126, [1])', "007 0.13% [1]"),
        ('pad_left(42, 5, "0") + pad_right("a", 2) + "|"', "00042a |"),
        ('dirname("a/b.tar.gz"), basename("a/b/"), file_ext("a/b.tar.gz"), join_path("a", "b")', "a b gz a/b"),
        ('regex_find_all("a1b22", "([0-9])+"), regex_split("a1b", "([0-9])"), is_match("a", "b")', "[1, 22] [a, b] 0"),
        (r'regex_replace("a-b", "(.)-(.)", "$2\\$1$$"), capture_groups("ab", "(x)?(b)")', "b\\a$ [, b]"),
        (
            r'json_stringify(json_parse("{\"a\": {\"b\": [0.1, true, null, 7]}}"))',
            '{"a":{"b":[0.1,1,null,7]}}',
        ),
        ('base64_encode("foob"), base64_decode("Zm8="), hex_encode("\u00e9")', "Zm9vYg== fo c3a9"),
        ('add_hours(timestamp("2001-09-09T02:46:41+01:00"), 0.5)', str(10**9 + 1 + 1800)),
        ('diff_days(timestamp("2024-03-01"), timestamp("2024-02-01"))', "29"),
        ("float_to_bits(bits_to_float(0x7F800001))", str(0x7F800001)),
        ('"{9007199254740993:.1} {1.0 / 0.0:.2}"', "9007199254740993.0 inf"),
        ('5.0 & 4294967295.0, split(map_keys(json_parse("{\\"a,b\\": 1}")), ",")[0]', "5 a,b"),
        ("try(exec(1)).ok, try(1).value", "0 1"),
    ],
)
def test_text_builtins(run, call, text):
    assert run(f"print({call})") == [text]


def test_the_compiler_knows_which_builtins_it_lacks(run):
    run("")
    own = [name for name in run.host.machine.builtins.keys() - library.BUILTINS if name[:3] not in ("ir_", "vec")]
    assert [name for name in own if not library.is_host_builtin(name)] == []


def test_a_sum_is_rounded_once(run):
    assert run("""
        let a = array_new(1000, 1.0)
        a[0] = 16777216.0
        a[1] = 2.0
        print(sum(a), sum([4000000001, 2]), sum([1, 2]) / 2, sum([]))
    """) == [f"{2**24 + 1000} 4000000003 1.5 0"]


@pytest.mark.parametrize("size", [2**24, 2**24 + 2, 2**30])
def test_a_large_count_keeps_its_digits(run, size):
    with open("sparse", "wb") as file:
        file.truncate(size)
    program = f'print(file_size("sparse"), sum([{size}, 0]), sum([-{size}]), sum([{size}]) - 1)'
    assert run(program) == [f"{size} {size} {-size} {size - 1}"]


def test_int_neither_wraps_nor_loses_digits(run):
    assert run('print(int("+123456789012345678"), int(1e30), int(-1e30), int(" 2.9 "))') == [
        f"123456789012345678 {2**63 - 1} {-(2**63)} 2"
    ]
    assert "does not fit in an int" in run.error(f'int("{2**63}")')
    assert "expected an array" in run.error("array_extract(0, 1, -1)")
