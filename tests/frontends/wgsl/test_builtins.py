"""Every builtin function, at run time and in constant expressions, against NumPy or the specification's formula."""

import re
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import loomc
from loomc.frontends.typed.builtins import BUILTINS
from tests.conftest import ROOT, need
from tools import accuracy

ROWS, CONSTANT_ROWS = 16, 3
DTYPES = {"f16": "f2", "f32": "f4", "f64": "f8", "i32": "i4", "u32": "u4", "i64": "i8", "u64": "u8", "bool": "?"}
FEATURES = {"f16": {"f16", "storage16"}, "f64": {"f64"}, "i64": {"int64"}, "u64": {"int64"}}


class Case(NamedTuple):
    """An expression in a, b, c and d. `types` reads like "T3 T -> bool3": a scalar and its shape, or T for any.

    Float arguments are multiples of 1/16 within `span`. `error` is absolute, in epsilons of the result.
    """

    expression: str
    types: str
    formula: object
    error: float = 0
    span: tuple[float, float] = (-2, 2)


def parse(text, generic):
    scalar, shape = re.fullmatch(r"(T|bool|[fiu]\d\d)(.*)", text).groups()
    return generic if scalar == "T" else scalar, tuple(int(each) for each in shape.split("x") if each)


def spell(scalar, shape):
    return f"{'vec' if len(shape) == 1 else 'mat'}{'x'.join(map(str, shape))}<{scalar}>" if shape else scalar


def draw(rng, scalar, shape, span):
    size = (ROWS, *shape)
    if scalar == "bool":
        return rng.random(size) < 0.5
    if scalar[0] == "f":
        values = rng.integers(span[0] * 16, span[1] * 16, size, endpoint=True) / 16
        return np.where(values == 0, span[1], values)
    info = np.iinfo(DTYPES[scalar])
    edges = np.array([0, 1, 200, info.max, info.min, max(info.min, -1), max(info.min, -200)], info.dtype)
    return np.where(
        rng.random(size) < 0.5, rng.choice(edges, size), rng.integers(info.max, size=size, dtype=info.dtype)
    )


def literal(scalar, value, abstract):
    if scalar == "bool":
        return str(value).lower()
    if scalar[1:] == "64" and scalar != "f64":
        return f"bitcast<{scalar}>({int(value) % 2**64}lu)"
    return f"({value})" if abstract else f"{scalar}({value})"


def check(cases, generic, device, mode):
    """One kernel for all the cases. `mode` is "run time", "constant", or "abstract" for literals without types."""
    memory, lines, outputs = {}, [], []

    def slot(scalar, column):
        rows = memory.setdefault("u32" if scalar == "bool" else scalar, [])
        rows.append(column)
        return len(rows) - 1

    def cell(scalar, index, row):
        return f"{'u32' if scalar == 'bool' else scalar}s[{index}][{row}]"

    for case in cases:
        rng = np.random.default_rng(zlib.crc32(case.expression.encode()))
        *given, (scalar, shape) = [parse(each, generic) for each in case.types.split() if each != "->"]
        args = [draw(rng, *each, case.span) for each in given]
        with np.errstate(all="ignore"):
            expected = np.array([case.formula(*row) for row in zip(*args, strict=True)]).astype(DTYPES[scalar])
        results = [slot(scalar, np.full(ROWS, 7)) for _ in np.ndindex(shape)]
        outputs.append((case, scalar, results, expected))
        for row in ["i"] if mode == "run time" else range(CONSTANT_ROWS):
            keyword, text = "let" if row == "i" else "const", ""
            for name, (held, form), arg in zip("abcd", given, args, strict=False):
                if row == "i":
                    lanes = [f"{held}({cell(held, slot(held, lane), row)})" for lane in arg.reshape(ROWS, -1).T]
                else:
                    lanes = [literal(held, lane, mode == "abstract") for lane in arg[row].flat]
                maker = spell(held, form).partition("<")[0] if form else ""
                text += f"{keyword} {name} = {maker}({', '.join(lanes)}); "
            text += f"{keyword} r: {spell(scalar, shape)} = {case.expression}; "
            for index, path in zip(results, np.ndindex(shape), strict=True):
                part = "r" + "".join(f"[{each}]" for each in path)
                text += f"{cell(scalar, index, row)} = {f'u32({part})' if scalar == 'bool' else part}; "
            lines.append(f"{{ {text}}}")
    source = "enable f16;\n" + "".join(
        f"@group(0) @binding({index}) var<storage, read_write>\n"
        f"{scalar}s: array<array<{scalar}, {ROWS}>, {len(rows)}>;\n"
        for index, (scalar, rows) in enumerate(memory.items())
    )
    source += f"@compute @workgroup_size({ROWS}) fn main(@builtin(local_invocation_index) i: u32) {{\n"
    buffers = {scalar: np.array([row.astype(DTYPES[scalar]) for row in rows]) for scalar, rows in memory.items()}
    module = loomc.compile(source + "\n".join(lines) + "}", strict=True, opt=2 if mode == "run time" else 0)
    module["main"](*buffers.values(), groups=1, device=device)
    wrong = {}
    for case, scalar, results, expected in outputs:
        found = buffers["u32" if scalar == "bool" else scalar][results].T.reshape(expected.shape)
        error = case.error
        if mode != "run time":
            found, expected, error = found[:CONSTANT_ROWS], expected[:CONSTANT_ROWS], min(error, 32)
        if scalar == "f16":
            error = min(error, 64)
        if not (np.abs(found - expected) <= error * np.finfo(found.dtype).eps if error else found == expected).all():
            wrong[f"{case.expression} on {case.types}"] = found.tolist(), expected.tolist()
    assert wrong == {}


def smoothstep(low, high, x):
    t = np.clip((x - low) / (high - low), 0, 1)
    return t * t * (3 - 2 * t)


def refract(incident, normal, ratio):
    k = 1 - ratio**2 * (1 - (normal @ incident) ** 2)
    return ratio * incident - (ratio * (normal @ incident) + np.sqrt(k)) * normal if k >= 0 else 0 * incident


norm, UNIT, POSITIVE = np.linalg.norm, (-1, 1), (0.25, 4)

FLOATS = [
    *(Case(f"{name}(a)", "T4 -> T4", getattr(np, name)) for name in ("abs", "ceil", "floor", "sign", "trunc")),
    Case("round(a * 4)", "T4 -> T4", lambda a: np.rint(a * 4)),
    Case("min(a, b)", "T2 T2 -> T2", np.minimum),
    Case("max(a, b)", "T T -> T", np.maximum),
    Case("clamp(a, -abs(b), abs(c))", "T3 T3 T3 -> T3", lambda a, b, c: np.clip(a, -abs(b), abs(c))),
    Case("saturate(a)", "T3 -> T3", lambda a: np.clip(a, 0, 1)),
    Case("fract(a)", "T3 -> T3", lambda a: a % 1),
    Case("step(a, b) + step(a, a)", "T3 T3 -> T3", lambda a, b: 1 + (a <= b)),
    Case("select(a, b, c)", "T3 T3 bool3 -> T3", lambda a, b, c: np.where(c, b, a)),
    Case("select(a, b, c)", "T3 T3 bool -> T3", lambda a, b, c: b if c else a),
    Case("fma(a, b, c)", "T2 T2 T2 -> T2", lambda a, b, c: a * b + c),
    Case("mix(a, b, c)", "T2 T2 T2 -> T2", lambda a, b, c: a + (b - a) * c, 16),
    Case("mix(a, b, c)", "T3 T3 T -> T3", lambda a, b, c: a + (b - a) * c, 16),
    Case("smoothstep(a - 4, b, c - 2)", "T3 T3 T3 -> T3", lambda a, b, c: smoothstep(a - 4, b, c - 2), 32, POSITIVE),
    Case("degrees(a) / 64", "T2 -> T2", lambda a: np.degrees(a) / 64, 4),
    Case("radians(a * 64)", "T2 -> T2", lambda a: np.radians(a * 64), 4),
    Case("sqrt(a)", "T2 -> T2", np.sqrt, 16, POSITIVE),
    Case("inverseSqrt(a)", "T2 -> T2", lambda a: a**-0.5, 8, POSITIVE),
    Case("modf(a).fract", "T3 -> T3", lambda a: np.modf(a)[0]),
    Case("modf(a).whole", "T -> T", lambda a: np.modf(a)[1]),
    Case("frexp(a).fract", "T3 -> T3", lambda a: np.frexp(a)[0]),
    Case("frexp(a).exp", "T3 -> i323", lambda a: np.frexp(a)[1]),
    Case("frexp(a - a).exp", "T -> i32", lambda a: 0),
    Case("ldexp(a, b % 8)", "T2 i322 -> T2", lambda a, b: np.ldexp(a, np.fmod(b, 8))),
    Case("dot(a, b)", "T4 T4 -> T", np.dot, 0, UNIT),
    Case("cross(a, b)", "T3 T3 -> T3", np.cross),
    Case("length(a)", "T3 -> T", norm, 32),
    Case("length(a)", "T -> T", abs, 16),
    Case("distance(a, b)", "T4 T4 -> T", lambda a, b: norm(a - b), 32, UNIT),
    Case("normalize(a)", "T3 -> T3", lambda a: a / norm(a), 16),
    Case("faceForward(a, b, c)", "T3 T3 T3 -> T3", lambda a, b, c: a if b @ c < 0 else -a, 0, UNIT),
    Case("reflect(a, b)", "T3 T3 -> T3", lambda a, b: a - 2 * (b @ a) * b, 16, UNIT),
    Case("refract(a, b, c * 2)", "T2 T2 T -> T2", lambda a, b, c: refract(a, b, c * 2), 64, UNIT),
    # An array here is a list of columns, which is the transpose of the matrix.
    Case("transpose(a)", "T2x3 -> T3x2", np.transpose),
    *(Case("determinant(a)", f"T{n}x{n} -> T", np.linalg.det, 32, UNIT) for n in (2, 3, 4)),
    Case("a * b", "T3x2 T4x3 -> T4x2", lambda a, b: (a.T @ b.T).T, 0, UNIT),
    Case("a * b", "T3x2 T3 -> T2", lambda a, b: a.T @ b, 0, UNIT),
    Case("a * b", "T2 T3x2 -> T3", lambda a, b: a @ b.T, 0, UNIT),
    Case("a + c * b - a * c", "T2x2 T2x2 T -> T2x2", lambda a, b, c: a + c * b - a * c, 0, UNIT),
]

# 4,096 epsilons are the 2^-11 that WGSL allows sin and cos. `test_arithmetic.py` has each one's own bound.
TRANSCENDENTALS = [
    *(
        Case(f"{name}(a)", "T2 -> T2", getattr(np, name), 8192, (-0.75, 0.75))
        for name in ("sin", "cos", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "atanh", "exp", "exp2")
    ),
    *(Case(f"{name}(a)", "T -> T", getattr(np, name), 64, (1.5, 4)) for name in ("log", "log2", "acosh")),
    Case("tan(a)", "T -> T", np.tan, 16384, (-0.75, 0.75)),
    Case("atan2(a, b)", "T2 T2 -> T2", np.atan2, 8192),
    Case("pow(a, b)", "T2 T2 -> T2", np.pow, 64, (0.25, 1.5)),
]


def on_bits(function):
    """A function of each lane's binary digits, lowest first, and of the lane itself."""

    def formula(lanes):
        bits = 8 * lanes.itemsize
        results = [function(f"{x % 2**bits:0{bits}b}"[::-1], x) % 2**bits for x in lanes.tolist()]
        return np.array(results, f"u{lanes.itemsize}").view(lanes.dtype)

    return formula


INTEGERS = [
    Case("abs(a)", "T4 -> T4", np.abs),
    Case("min(a, b)", "T2 T2 -> T2", np.minimum),
    Case("max(a, b)", "T2 T2 -> T2", np.maximum),
    Case("clamp(a, min(b, c), max(b, c))", "T T T -> T", lambda *args: sorted(args)[1]),
    Case("select(a, b, c)", "T2 T2 bool2 -> T2", lambda a, b, c: np.where(c, b, a)),
    Case("dot(a >> vec3(20), b % 9)", "T3 T3 -> T", lambda a, b: (a >> 20) @ np.fmod(b, 9)),
    Case("countOneBits(a)", "T2 -> T2", on_bits(lambda bits, x: bits.count("1"))),
    Case("reverseBits(a)", "T2 -> T2", on_bits(lambda bits, x: int(bits, 2))),
    Case("countLeadingZeros(a)", "T2 -> T2", on_bits(lambda bits, x: len(bits) - len(bits.rstrip("0")))),
    Case("countTrailingZeros(a)", "T2 -> T2", on_bits(lambda bits, x: len(bits) - len(bits.lstrip("0")))),
    Case("firstLeadingBit(a)", "T2 -> T2", on_bits(lambda bits, x: bits.rfind("0" if x < 0 else "1"))),
    Case("firstTrailingBit(a)", "T2 -> T2", on_bits(lambda bits, x: bits.find("1"))),
    Case("extractBits(a, 8 * (b % 4), 8)", "T u32 -> T", lambda a, b: np.array([a]).view(f"{a.dtype.kind}1")[b % 4]),
    Case("insertBits(a, b, 4, 8)", "T2 T2 -> T2", lambda a, b: a ^ (a ^ b << 4) & 0xFF0),
]


def word(lanes, dtype):
    return np.asarray(lanes).astype(np.int64 if dtype[0] != "f" else dtype).astype(dtype).view("u4")[0]


def fields(x, dtype):
    return np.array([x], "u4").view(dtype)


def interleave(point):
    digits = [f"{x:032b}"[-(32 // len(point)) :] for x in point[::-1]]
    return int("".join(map("".join, zip(*digits, strict=True))), 2)


def deinterleave(code, axes):
    digits = f"{code:032b}"[::-1][: 32 // axes * axes]
    return [int(digits[axis::axes][::-1], 2) for axis in range(axes)]


def rotated(x, count):
    return int((f"{x:032b}" * 2)[count % 32 :][:32], 2)


WORDS = [
    Case("sign(a)", "i324 -> i324", np.sign),
    Case("all(a)", "bool2 -> bool", np.all),
    Case("any(a)", "bool2 -> bool", np.any),
    Case("any(a) != all(b)", "bool bool -> bool", np.not_equal),
    Case("pack4x8snorm(a)", "f324 -> u32", lambda a: word(np.floor(0.5 + 127 * a.clip(-1, 1)), "i1")),
    Case("pack4x8unorm(a)", "f324 -> u32", lambda a: word(np.floor(0.5 + 255 * a.clip(0, 1)), "u1")),
    Case("pack2x16snorm(a)", "f322 -> u32", lambda a: word(np.floor(0.5 + 32767 * a.clip(-1, 1)), "i2")),
    Case("pack2x16unorm(a)", "f322 -> u32", lambda a: word(np.floor(0.5 + 65535 * a.clip(0, 1)), "u2")),
    Case("pack2x16float(a)", "f322 -> u32", lambda a: word(a, "f2")),
    Case("pack4xI8(a)", "i324 -> u32", lambda a: word(a, "i1")),
    Case("pack4xU8(a)", "u324 -> u32", lambda a: word(a, "u1")),
    Case("pack4xI8Clamp(a)", "i324 -> u32", lambda a: word(a.clip(-128, 127), "i1")),
    Case("pack4xU8Clamp(a)", "u324 -> u32", lambda a: word(a.clip(0, 255), "u1")),
    Case("unpack4x8snorm(a ^ 0x80)", "u32 -> f324", lambda a: np.maximum(fields(a ^ 0x80, "i1") / 127, -1), 3),
    Case("unpack4x8unorm(a)", "u32 -> f324", lambda a: fields(a, "u1") / 255, 3),
    Case("unpack2x16snorm(a ^ 0x8000)", "u32 -> f322", lambda a: (fields(a ^ 0x8000, "i2") / 32767).clip(-1), 3),
    Case("unpack2x16unorm(a)", "u32 -> f322", lambda a: fields(a, "u2") / 65535, 3),
    Case(
        "unpack2x16float((a & 0xBFFFBFFF) | 0x4000400)",
        "u32 -> f322",
        lambda a: fields(a & 0xBFFFBFFF | 0x4000400, "f2"),
    ),
    Case("unpack4xI8(a)", "u32 -> i324", lambda a: fields(a, "i1")),
    Case("unpack4xU8(a)", "u32 -> u324", lambda a: fields(a, "u1")),
    Case("dot4I8Packed(a, b)", "u32 u32 -> i32", lambda a, b: fields(a, "i1").astype(int) @ fields(b, "i1")),
    Case("dot4U8Packed(a, b)", "u32 u32 -> u32", lambda a, b: fields(a, "u1").astype(int) @ fields(b, "u1")),
    Case("quantizeToF16(a)", "f323 -> f323", lambda a: a),
    # It may round either way, but no f16 between 512 and 1024 is an odd number of quarters.
    Case("fract(quantizeToF16(a + 0.015625) * 2)", "f32 -> f32", lambda a: 0, 0, (512, 1000)),
    Case("bitcast<vec2u>(a)", "f322 -> u322", lambda a: a.astype("f4").view("u4")),
    Case("bitcast<i32>(a)", "u32 -> i32", lambda a: a.view("i4")),
    Case("rotateLeft(a, b)", "u322 u32 -> u322", lambda a, b: [rotated(x, int(b)) for x in a]),
    Case("rotateRight(a, b)", "u32 u32 -> u32", lambda a, b: rotated(a, -int(b))),
    Case("mortonEncode(a)", "u322 -> u32", interleave),
    Case("mortonEncode(a)", "u323 -> u32", interleave),
    Case("mortonDecode2(a)", "u32 -> u322", lambda a: deinterleave(a, 2)),
    Case("mortonDecode3(a)", "u32 -> u323", lambda a: deinterleave(a, 3)),
]

HALF_BITS = [
    Case("bitcast<vec2u>(a)", "f164 -> u322", lambda a: a.astype("f2").view("u4")),
    Case("bitcast<vec2h>(pack2x16float(a))", "f322 -> f162", lambda a: a),
]
DOUBLE_BITS = [
    Case("bitcast<vec2u>(a + 0.1)", "f64 -> u322", lambda a: np.array([a + 0.1]).view("u4")),
    Case("bitcast<f64>(vec2(a, 0x3FF00000))", "u32 -> f64", lambda a: 1 + int(a) * 2.0**-52),
]

TABLES = {
    "f16": FLOATS + TRANSCENDENTALS + HALF_BITS,
    "f32": FLOATS + TRANSCENDENTALS + WORDS,
    "f64": FLOATS + DOUBLE_BITS,
    **dict.fromkeys(("i32", "u32", "i64", "u64"), INTEGERS),
}


@pytest.mark.parametrize("scalar", TABLES)
def test_at_run_time(scalar, device):
    need(device, *FEATURES.get(scalar, ()))
    check(TABLES[scalar], scalar, device, "run time")


@pytest.mark.parametrize("scalar", TABLES)
def test_in_constant_expressions(scalar, reference):
    check(TABLES[scalar], scalar, reference, "constant")


def test_abstract_floats_have_double_precision(reference):
    check(FLOATS + TRANSCENDENTALS, "f64", reference, "abstract")


ATOMICS = {
    "atomicAdd": np.add,
    "atomicSub": np.subtract,
    "atomicExchange": lambda old, new: new,
    "atomicMin": np.minimum,
    "atomicMax": np.maximum,
    "atomicAnd": np.bitwise_and,
    "atomicOr": np.bitwise_or,
    "atomicXor": np.bitwise_xor,
}


def atomic_inputs(scalar, device, count):
    need(device, *{"f32": ["f32_atomics"], "i64": ["int64_atomics"], "u64": ["int64_atomics"]}.get(scalar, []))
    rng, names = np.random.default_rng(1), list(ATOMICS)[: 3 if scalar == "f32" else None]
    if scalar == "f32":
        return names, rng.integers(-99, 99, (count, 64)).astype("f4")
    info = np.iinfo(DTYPES[scalar])
    return names, rng.integers(info.min, info.max, (count, 64), info.dtype)


@pytest.mark.parametrize("space", ["storage", "workgroup"])
@pytest.mark.parametrize("scalar", ["i32", "u32", "i64", "u64", "f32"])
def test_an_atomic_gives_the_old_value_and_leaves_the_new(scalar, space, device):
    names, (first, operand) = atomic_inputs(scalar, device, 2)
    steps = "".join(
        f"atomicStore(p, first[i]); out[{k}][0][i] = {name}(p, operand[i]); out[{k}][1][i] = atomicLoad(p);"
        for k, name in enumerate(names)
    )
    source = f"""
        @group(0) @binding(0) var<storage> first: array<{scalar}>;
        @group(0) @binding(1) var<storage> operand: array<{scalar}>;
        @group(0) @binding(2) var<storage, read_write> out: array<array<array<{scalar}, 64>, 2>>;
        @group(0) @binding(3) var<storage, read_write> in_storage: array<atomic<{scalar}>, 64>;
        var<workgroup> in_workgroup: array<atomic<{scalar}>, 64>;
        @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) i: u32) {{
            _ = &in_storage; let p = &in_{space}[i]; {steps}
        }}"""
    out = np.zeros((len(names), 2, 64), first.dtype)
    loomc.compile(source)["main"](first, operand, out, first.copy(), groups=1, device=device)
    np.testing.assert_array_equal(out, [[first, ATOMICS[name](first, operand)] for name in names])


@pytest.mark.parametrize("scalar", ["i32", "u32", "i64", "u64", "f32"])
def test_contended_atomics_lose_no_update(scalar, device):
    names, values = atomic_inputs(scalar, device, 3)
    names.remove("atomicExchange")
    source = f"""
        @group(0) @binding(0) var<storage> values: array<{scalar}>;
        @group(0) @binding(1) var<storage, read_write> totals: array<atomic<{scalar}>>;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {{
            {"".join(f"{name}(&totals[{k}], values[id.x]);" for k, name in enumerate(names))}
        }}"""
    totals = np.full(len(names), 77, values.dtype)
    loomc.compile(source)["main"](values, totals, groups=3, device=device)
    assert totals.tolist() == [ATOMICS[name].reduce(values.ravel(), dtype=values.dtype, initial=77) for name in names]


@pytest.mark.parametrize("scalar", ["i32", "u64"])
def test_compare_exchange_swaps_only_on_a_match(scalar, device):
    _, (held,) = atomic_inputs(scalar, device, 1)
    guess, out = held ^ (np.arange(64) % 2).astype(held.dtype), np.zeros((64, 2), held.dtype)
    source = f"""
        @group(0) @binding(0) var<storage, read_write> cells: array<atomic<{scalar}>>;
        @group(0) @binding(1) var<storage> guess: array<{scalar}>;
        @group(0) @binding(2) var<storage, read_write> out: array<vec2<{scalar}>>;
        @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) i: u32) {{
            let result = atomicCompareExchangeWeak(&cells[i], guess[i], 5);
            out[i] = vec2(result.old_value, {scalar}(result.exchanged));
        }}"""
    cells = held.copy()
    loomc.compile(source)["main"](cells, guess, out, groups=1, device=device)
    np.testing.assert_array_equal(out.T, [held, held == guess])
    np.testing.assert_array_equal(cells, np.where(held == guess, 5, held))


def test_barriers_order_memory(device):
    source = """
        enable subgroups;
        @group(0) @binding(0) var<storage, read_write> data: array<u32>;
        var<workgroup> tile: array<u32, 128>;
        @compute @workgroup_size(128) fn main(@builtin(local_invocation_index) i: u32) {
            data[i] += arrayLength(&data);
            storageBarrier();
            tile[i] = data[127 - i];
            workgroupBarrier();
            let next = tile[(i + 40) % 128];
            let first = workgroupUniformLoad(&tile[0]);
            textureBarrier();
            subgroupBarrier();
            data[128 + i] = next * first;
        }"""
    need(device, "subgroup_basic")
    data = np.arange(256, dtype="u4") * 3
    tile = data[127::-1] + 256
    loomc.compile(source, strict=True)["main"](data, groups=1, device=device)
    np.testing.assert_array_equal(data[128:], np.roll(tile, -40) * tile[0])


def ballot(flags):
    return sum(int(flag) << at for at, flag in enumerate(flags))


#: Each takes one subgroup's values and lane numbers. A masked lane's result is not defined.
SUBGROUP = {
    "subgroupAdd(x)": lambda x, lane: x.sum(),
    "subgroupMul(unit)": lambda x, lane: unit(x).prod(),
    "subgroupMin(x)": lambda x, lane: x.min(),
    "subgroupMax(x)": lambda x, lane: x.max(),
    "subgroupInclusiveAdd(x)": lambda x, lane: x.cumsum(),
    "subgroupExclusiveAdd(x)": lambda x, lane: x.cumsum() - x,
    "subgroupInclusiveMul(unit)": lambda x, lane: unit(x).cumprod(),
    "subgroupExclusiveMul(unit)": lambda x, lane: unit(x).cumprod() // unit(x),
    "subgroupBroadcast(x, 2)": lambda x, lane: x[2],
    "subgroupBroadcastFirst(x)": lambda x, lane: x[0],
    "subgroupShuffle(x, lane * 3 % size)": lambda x, lane: x[lane * 3 % len(x)],
    "subgroupShuffleXor(x, 3)": lambda x, lane: x[lane ^ 3],
    "subgroupShuffleUp(x, 1)": lambda x, lane: np.ma.array(np.roll(x, 1), mask=lane < 1),
    "subgroupShuffleDown(x, 2)": lambda x, lane: np.ma.array(np.roll(x, -2), mask=lane + 2 >= len(x)),
    "quadBroadcast(x, 1)": lambda x, lane: x[1::4].repeat(4),
    "quadSwapX(x)": lambda x, lane: x.reshape(-1, 2, 2)[:, :, ::-1].ravel(),
    "quadSwapY(x)": lambda x, lane: x.reshape(-1, 2, 2)[:, ::-1].ravel(),
    "quadSwapDiagonal(x)": lambda x, lane: x.reshape(-1, 4)[:, ::-1].ravel(),
    "subgroupElect()": lambda x, lane: lane == 0,
    "subgroupAll(x != 15)": lambda x, lane: (x != 15).all(),
    "subgroupAny(x == 15)": lambda x, lane: (x == 15).any(),
    "subgroupBallot(x > 4).x % 256": lambda x, lane: ballot(x > 4) % 256,
    "subgroupAnd(u32(abs(x)) | 6)": lambda x, lane: np.bitwise_and.reduce(abs(x) | 6),
    "subgroupOr(u32(abs(x)) & 9)": lambda x, lane: np.bitwise_or.reduce(abs(x) & 9),
    "subgroupXor(u32(abs(x)))": lambda x, lane: np.bitwise_xor.reduce(abs(x)),
    "odd_total(x, lane)": lambda x, lane: x[1::2].sum() * (lane % 2),
    "count * size": lambda x, lane: 128,
}


def unit(x):
    """Factors whose products stay small."""
    return 1 + (x > 13)


@pytest.mark.parametrize("scalar", ["i32", "u32", "f32", "f64"])
def test_subgroup_operations(scalar, device):
    kinds = ("basic", "vote", "ballot", "arithmetic", "shuffle", "shuffle_relative", "quad")
    need(device, *(f"subgroup_{kind}" for kind in kinds), *FEATURES.get(scalar, ()))
    source = f"""
        enable subgroups;
        alias T = {scalar};
        @group(0) @binding(0) var<storage> values: array<T>;
        @group(0) @binding(1) var<storage, read_write> out: array<array<T, 128>>;
        @diagnostic(off, subgroup_uniformity)
        fn odd_total(x: T, lane: u32) -> T {{ if lane % 2 == 1 {{ return subgroupAdd(x); }} return 0; }}
        @compute @workgroup_size(128)
        fn main(@builtin(subgroup_id) group: u32, @builtin(subgroup_invocation_id) lane: u32,
                @builtin(subgroup_size) size: u32, @builtin(num_subgroups) count: u32) {{
            let i = group * size + lane;
            let x = values[i];
            let unit = 1 + T(x > 13);
            {"".join(f"out[{k}][i] = T({each});" for k, each in enumerate([*SUBGROUP, "size"]))}
        }}"""
    values = np.random.default_rng(2).integers(0 if scalar == "u32" else -16, 16, 128)
    out = np.zeros((len(SUBGROUP) + 1, 128), DTYPES[scalar])
    loomc.compile(source, strict=True)["main"](values.astype(out.dtype), out, groups=1, device=device)
    size, wrong = int(out[-1, 0]), {}
    for (expression, formula), row in zip(SUBGROUP.items(), out, strict=False):
        for x, found in zip(values.reshape(-1, size), row.reshape(-1, size), strict=True):
            if not np.ma.allequal(found, expected := formula(x, np.arange(size))):
                wrong[expression] = found, expected
    assert wrong == {}


def test_every_builtin_is_tested():
    tested = " ".join(case.expression for cases in TABLES.values() for case in cases) + Path(__file__).read_text()
    for others in ("dialects/test_precision_builtins.py", "dialects/test_lattice_builtins.py", "lib/test_hilbert.py"):
        tested += (ROOT / "tests" / others).read_text()
    assert BUILTINS.keys() - {*ATOMICS, *accuracy.BOUNDS, *re.findall(r"(?<![.\w])(\w+)\(", tested)} == set()
