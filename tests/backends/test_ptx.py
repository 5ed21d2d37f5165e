"""What only the PTX back end has to get right. Without a GPU, ptxas and the reference device check what they can."""

import math
import random
import re
import shutil
from fractions import Fraction

import numpy as np
import pytest

import loomc
from loomc.backends import reference
from loomc.backends.ptx import ptxas
from loomc.backends.reflection import buffers_of
from loomc.cli.main import main
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options
from loomc.support.diagnostics import Report, Source
from tests.conftest import CUDA, ROOT

SAXPY = ROOT / "examples" / "saxpy.flow"


@pytest.fixture(scope="module")
def assemble():
    if not shutil.which("ptxas"):
        pytest.skip("ptxas comes with the CUDA toolkit, which is a large download")
    return lambda module: ptxas.validate(module.ptx.encode())


def shader(body, declarations="", size=64):
    return f"""enable subgroups; diagnostic(off, subgroup_uniformity); {declarations}
        @group(0) @binding(0) var<storage, read_write> data: array<u32>;
        @compute @workgroup_size({size}) fn main(@builtin(local_invocation_index) i: u32) {{ {body} }}"""


@pytest.fixture(params=["ptxas", *CUDA])
def agree(request):
    """On a GPU, a kernel must give what the reference device gives. Elsewhere it must assemble."""
    if request.param == "ptxas":
        assemble = request.getfixturevalue("assemble")
        return lambda source, opt: assemble(loomc.compile(source, opt=opt))

    def check(source, opt):
        found, expected = np.tile(np.random.default_rng(0).integers(0, 1000, 256, np.uint32), (2, 1))
        loomc.compile(source, opt=opt)["main"](found, groups=1, device="cuda")
        loomc.compile(source, opt=0)["main"](expected, groups=1, device="reference")
        assert found.tolist() == expected.tolist()

    return check


@pytest.mark.parametrize(
    "path",
    [*sorted(ROOT.glob("tests/cases/run/*.wgsl")), SAXPY, ROOT / "benchmarks" / "kernels" / "transpose.wgsl"],
    ids=lambda path: path.stem,
)
def test_ptxas_takes_it(path, assemble):
    assert assemble(loomc.load(path)) is None


def test_the_command_writes_what_python_gives(tmp_path, capsys):
    assert main([str(SAXPY), "-o", str(tmp_path / "k.ptx")]) == main([str(SAXPY), "--emit", "ptx"]) == 0
    assert (tmp_path / "k.ptx").read_text() == capsys.readouterr().out == loomc.load(SAXPY).ptx
    assert main([str(ROOT / "examples" / "filters.flow"), "--emit", "ptx", "-o", f"{tmp_path}/each/"]) == 0
    assert {path.stem for path in tmp_path.glob("each/*.ptx")} == set(loomc.load(ROOT / "examples" / "filters.flow"))


def test_validating_without_ptxas_says_so(monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    assert main([str(SAXPY), "--emit", "ptx", "--validate"]) == 1
    assert "cannot run ptxas" in capsys.readouterr().err


def test_unchanged_spirv_does_not_become_ptx(tmp_path):
    (tmp_path / "k.spv").write_bytes(loomc.load(SAXPY).spirv)
    with pytest.raises(TypeError, match="is SPIR-V"):
        _ = loomc.load(tmp_path / "k.spv", unchanged=True).ptx


NAMES = ("größe", "WARP_SZ", "A7", "function_name", "add", "ret", "buffer0", "_x")
NAMED = "@group(0) @binding(0) var<storage, read_write> x: u32;" + "".join(
    f"@compute @workgroup_size(1) fn {name}() {{ x = {at}; }}" for at, name in enumerate(NAMES)
)


def test_any_name_assembles(assemble):
    module = loomc.compile(NAMED)
    assemble(module)
    assert ".entry gr$f6$$df$e(" in module.ptx and ".entry add(" in module.ptx


def test_any_name_runs(cuda):
    x = np.zeros(1, np.uint32)
    for at, name in enumerate(NAMES):
        loomc.compile(NAMED)[name](x, groups=1, device=cuda)
        assert x[0] == at


def test_too_much_local_memory_is_a_located_error():
    source = shader("var a: array<u32, 200000>; a[data[0]] = 1; data[1] = a[data[2]];")
    with pytest.raises(loomc.CompileError, match=r"<wgsl>:3:\d+: error: .* needs 800000 bytes of local memory"):
        _ = loomc.compile(source).ptx


def test_code_does_not_grow_with_an_array():
    body = "var a: array<u32, N>; a[i] = i; let b = a; a[data[0]] = 2; data[i] = a[data[1]] + b[data[2]];"
    small, large = (loomc.compile(shader(body, f"const N = {n};")).ptx.count("\n") for n in (1000, 20000))
    assert small == large


LARGE = """
    struct Big { flags: array<bool, 70>, halves: array<vec3u, 66>, last: u32 }
    const TABLE = array(%s);
    var<private> kept: Big;
    var<workgroup> joint: Big;
    fn filled(seed: u32) -> Big {
        var made: Big;
        for (var k = 0u; k < 66; k++) { made.halves[k] = vec3(seed, k, seed * k); made.flags[k] = (seed + k) % 3 == 0; }
        made.last = seed;
        return made;
    }
    fn digest(big: Big, at: u32) -> u32 { return big.halves[at % 66].z + u32(big.flags[at % 70]) + 2 * big.last; }
""".replace("%s", ", ".join(f"{k * k}u" for k in range(100)))
SHAPES = {
    "large values change places in a loop": (
        """var a = filled(i); var b = filled(data[i]);
        for (var k = 0u; k < data[i] % 4; k++) { let t = a; a = b; b = t; b.last += k; }
        data[i] = digest(a, data[i]) + 7 * digest(b, i);""",
        LARGE,
    ),
    "a copy stays as it was": (
        """kept = filled(i); let before = kept; kept.last = 9; kept.halves[i].z = 1;
        var table = TABLE; table[i] += 1;
        data[i] = digest(before, i) + 3 * digest(kept, i) + TABLE[data[i] % 100] + table[data[i] % 100];""",
        LARGE,
    ),
    "a large value passes through workgroup memory": (
        "if i == 5 { joint = filled(data[100]); } workgroupBarrier(); data[i] = digest(joint, i);",
        LARGE,
    ),
    "lanes change places in a loop": (
        "var v = vec2(i, data[i]); for (var k = 0u; k < data[i] % 5; k++) { v = v.yx; } data[i] = v.x + 1000 * v.y;",
        "",
    ),
    "a term of an index wraps": ("data[i + 128] = data[(i - 3) + 5] + data[(i + 0x80000000) + 0x80000001];", ""),
    "more than 48 KiB of workgroup memory": (
        "a[i * 300] = data[i]; b[i] = vec4(i); workgroupBarrier(); data[i] = a[(63 - i) * 300] + b[i ^ 1].w;",
        "var<workgroup> a: array<u32, 19999>; var<workgroup> b: array<vec4u, 64>;",
    ),
}


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("name", SHAPES)
def test_values_in_memory(agree, name, opt):
    agree(shader(*SHAPES[name]), opt)


EQUAL = {
    "its complement": "if x == 3 { data[i] = ~x & y; } if x == 0 { data[i] = ~x | y; }",
    "a mask of ones": "var m = 0u; for (var k = 0; k < 32; k++) { m += m + 1; } if x == 3 { data[i] = (x ^ m) + y; }",
    "its upper half": "let w = x + 0x40004200; if w == 0x40004203 { data[i] = u32(unpack2x16float(w).y); }",
    "its upper word": "let w = u64(x) * 0x200000001; if w == 0x600000003 { data[i] = bitcast<vec2u>(w).y + y; }",
    "a case": "switch x { case 3 { data[i] = ~x & y; } case 0 { data[i] = u32(~u64(x) >> 8); } default {} }",
}


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("name", EQUAL)
def test_a_value_is_whole_where_it_equals_a_constant(agree, name, opt):
    source = shader(f"let x = data[i] % 4; let y = data[i + 64]; {EQUAL[name]}")
    assert not re.search(r"setp\.(eq|ne)\.", loomc.compile(source, opt=opt).ptx)
    agree(source, opt)


def test_a_bool_that_only_some_have_loaded_is_loaded_again(agree):
    source = shader("let both = data[i] % 3 == 1 && on; data[i] = u32(both) + 2 * u32(on);", "var<private> on = true;")
    assert not re.search(r"@%p\d+ setp", loomc.compile(source, opt=0).ptx)
    agree(source, 0)


def test_an_absolute_value_need_not_be_at_least_zero(agree):
    source = shader("""let low = i32(i << 31); let nan = bitcast<f32>(0x7fc00000 * (i & 1));
        let tests = array(abs(low) >= 0, abs(i64(i) << 63) >= 0, abs(low) / 4 > 0, abs(nan) >= 0, exp2(nan) > -1);
        data[i] = u32(tests[i / 2 % 5]);
        if abs(nan) > -1 { data[i + 64] = 0; }""")
    assert not re.search(r"abs\.s|setp\.l[te]\.f", loomc.compile(source).ptx)
    agree(source, 2)


@pytest.mark.parametrize("t", ["i32", "u32", "i64", "u64"])
def test_a_switch_tells_each_value_from_its_neighbours(agree, t):
    most = f"{t}({2 ** (int(t[1:]) - 1) - 1})" if t[0] == "i" else f"~{t}(0)"
    near = f"select({most}, {t}(0), i < 16) + {t}(i % 16) - 8"
    cases = [f"~{most}", f"{most}, 3, 4", "6", f"{most} - 2, 2"]
    arms = " ".join(f"case {case} {{ data[i] = {at} + 8 * subgroupAdd(i); }}" for at, case in enumerate(cases))
    agree(shader(f"switch {near} {{ {arms} default {{ data[i] = subgroupAdd(i); }} }}", size=32), 2)


def test_a_variable_that_is_never_written_keeps_the_sign_of_zero():
    source = shader("data[i] = bitcast<u32>(zero);", "var<private> zero = -0.0f;")
    assert f"= {{{1 << 31}}};" in loomc.compile(source, opt=0).ptx


def divergent_statements(rng, depth, in_loop):
    def test():
        return f"((x >> {rng.randrange(4)}) + i * {rng.randrange(3)}) % {rng.randrange(2, 5)} == 0"

    def block(in_loop=in_loop):
        return f"{{ {divergent_statements(rng, depth - 1, in_loop)} }}"

    votes = ["subgroupAdd(x)", "subgroupMin(x)", "subgroupExclusiveAdd(x)", "subgroupInclusiveMul(x | 1)"]
    votes += ["subgroupBroadcastFirst(x)", "u32(subgroupElect())", f"subgroupBallot({test()}).x"]
    exits = ["return;", *["break;", "continue;"] * 2 * in_loop]
    found = []
    for _ in range(rng.randrange(2, 4)):
        k = f"k{depth}"
        kind = rng.randrange(6 if depth else 2)
        if kind == 1:
            found.append(f"if {test()} && {test()} {{ data[i] = x; {rng.choice(exits)} }}")
        elif kind in (2, 3):
            found.append(f"if {test()} {block()} else {block()}")
        elif kind == 4:
            found.append(f"for (var {k} = i % 3; {k} < 3; {k}++) {block(True)}")
        elif kind == 5:
            found.append(f"switch x % 4 {{ case 0, 2 {block()} case 1 {block()} default {{}} }}")
        found.append(f"x = x * 3 + {rng.choice(votes)};")
    return " ".join(found)


@pytest.mark.parametrize("seed", range(40 if CUDA else 3))
def test_subgroup_operations_take_those_that_reach_them(agree, seed):
    body = divergent_statements(random.Random(seed), 2, False)
    agree(shader(f"var x = data[i]; {body} data[i] = x;", size=(64, 45, 7)[seed % 3]), seed % 2 * 2)


#: The most ULP of error for each of the functions that loomc links for PTX alone.
ELEMENTARY = {"asin": 4, "acos": 4, "atan": 4, "atan2": 4, "tanh": 8, "asinh": 6, "acosh": 6, "atanh": 6}
ELEMENTARY |= {"sinh": 8, "cosh": 8}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", ["reference", *CUDA])
@pytest.mark.parametrize("name", ELEMENTARY)
def test_inverse_and_hyperbolic_functions(name, kind):
    rng = np.random.default_rng(0)
    sizes = [0, 1, 10, 89.2, 90, 4096, 3e38, math.inf, math.nan, *np.exp2(rng.uniform(-30, 30, 500))]
    sizes += [*rng.uniform(0, 2, 500), *1 - np.exp2(-np.arange(24.0)), *1 + np.exp2(-np.arange(24.0))]
    x = np.float32([*sizes, *np.negative(sizes)])
    y = np.append(rng.permutation(x), x).astype("f4")
    x, args = np.tile(x, 2), "x[i], y[i]" if name == "atan2" else "x[i]"
    source = f"kernel fn k(x: [f32], mut y: [f32])\n let i = global_id().x\n y[i] = {name}({args})\nend"
    exact = getattr(np, name)(*[x.astype(float), y.astype(float)][: args.count("[")])
    if kind == "cuda":
        loomc.compile(source, lang="flow")["k"](x, y, threads=x.size, device=kind)
    else:
        compilation = Compilation(Source("k.flow", source), "flow", Options(backend="ptx"))
        compilation.legalized()
        (kernel,) = compilation.kernels()
        memory = dict(zip(buffers_of(kernel), (x.view("u1"), y.view("u1")), strict=True))
        reference.execute(kernel, memory, (-(-x.size // 256), 1, 1), Report())
    rounded = exact.astype("f4")
    special = ~np.isfinite(rounded) | (rounded == 0)
    assert list(map(repr, y[special])) == list(map(repr, rounded[special]))
    allowed = (ELEMENTARY[name] + (2 * abs(x) if name in ("sinh", "cosh") else 0)) * np.spacing(abs(rounded)).astype(
        float
    )
    assert x[~special & ~(abs(y - exact) <= allowed)].tolist() == []


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_ldexp_and_frexp_reach_the_subnormals(cuda, dtype):
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    x = rng.integers(0, 256, 4096 * limits.bits // 8, np.uint8).view(dtype).copy()
    x[:4], x[4:400] = (0, -0.0, np.inf, limits.max), limits.smallest_subnormal * np.arange(396, dtype=dtype)
    x = np.where(np.isnan(x), 1, x)
    n = rng.integers(-3 * limits.maxexp, 3 * limits.maxexp, x.size, np.int32)
    source = f"""enable f16; alias T = f{limits.bits};
        @group(0) @binding(0) var<storage, read_write> x: array<vec2<T>>;
        @group(0) @binding(1) var<storage, read_write> n: array<i32>;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {{
            let parts = frexp(x[id.x].x);
            x[id.x] = vec2(ldexp(x[id.x].x, n[id.x]), parts.fract);
            n[id.x] = parts.exp;
        }}"""
    found, exponents = np.stack([x, x], 1), n.copy()
    loomc.compile(source)["main"](found, exponents, threads=x.size, device=cuda)
    with np.errstate(all="ignore"):
        assert found.tobytes() == np.stack([np.ldexp(x, n), np.frexp(x)[0]], 1).tobytes()
    assert exponents.tolist() == np.frexp(x)[1].tolist()


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("scalar", ["u32", "i32", "u64", "i64"])
def test_division_by_constants(cuda, scalar, opt):
    limits, rng = np.iinfo(dtype := f"{scalar[0]}{int(scalar[1:]) // 8}"), np.random.default_rng(0)
    divisors = [1, 2, 3, 7, 10, 641, 1 << 20, limits.max // 2 + 2, limits.max, -3, -8, limits.min + 1]
    divisors = [each for each in divisors if each >= limits.min]
    x = np.array([limits.min, limits.max, limits.max - 1, *range(23), *divisors], dtype)
    x = np.append(x, rng.integers(limits.min, limits.max, 256 - x.size, dtype))
    rows = "".join(f"y[{k}][i] = vec2(x[i] / {each}, x[i] % {each});" for k, each in enumerate(divisors))
    source = f"""@group(0) @binding(0) var<storage> x: array<{scalar}>;
        @group(0) @binding(1) var<storage, read_write> y: array<array<vec2<{scalar}>, 256>>;
        @compute @workgroup_size(256) fn main(@builtin(local_invocation_index) i: u32) {{ {rows} }}"""
    if scalar == "u64":
        source = re.sub(r"([/%] \d+)", r"\1lu", source)
    found = np.zeros((len(divisors), 256, 2), dtype)
    loomc.compile(source, opt=opt)["main"](x, found, groups=1, device=cuda)
    quotients = [[int(Fraction(n, each)) for n in x.tolist()] for each in divisors]
    assert found[..., 0].tolist() == quotients
    assert found[..., 1].tolist() == [
        [n - q * each for n, q in zip(x.tolist(), row, strict=True)]
        for each, row in zip(divisors, quotients, strict=True)
    ]
