"""A small kernel for each instruction and idiom. Each invocation gets `a`, `b` and `c`, and stores one result."""

from typing import NamedTuple

import numpy as np

import loomc

COUNT = 128
_DTYPES = {"u32": "u4", "i32": "i4", "u64": "u8", "i64": "i8", "f16": "f2", "f32": "f4", "f64": "f8"}
_KERNEL = """enable f16; enable subgroups; diagnostic(off, subgroup_uniformity);
alias T = {type};
@group(0) @binding(0) var<storage, read> src: array<T>;
@group(0) @binding(1) var<storage, read_write> dst: array<T>;
{declarations}
@compute @workgroup_size({size})
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) lane: u32,
        @builtin(num_workgroups) groups: vec3u) {{
  let i = id.x;
  let a = src[i]; let b = src[i + 128]; let c = src[i + 256];
  var r = T();
  {body}
  dst[i] = r;
}}"""


class Idiom(NamedTuple):
    type: str
    body: str
    declarations: str = ""
    #: If the hardware only approximates it, its operands are tame, and this is the error that it may have.
    tolerance: float = 0
    size: int = 64
    fp: str = "contract"
    opt: int = 2

    def inputs(self):
        rng, dtype = np.random.default_rng(1), np.dtype(_DTYPES[self.type])
        if self.tolerance:
            return rng.uniform(0.1, 1.4, 3 * COUNT).astype(dtype)
        if dtype.kind == "f":
            info = np.finfo(dtype)
            edges = np.array(
                [0, 1, -1, 0.5, -2.5, 3.5, info.max, info.tiny, info.smallest_subnormal, np.inf, np.nan], dtype
            )
            usual = (rng.standard_normal(3 * COUNT) * 10.0 ** rng.integers(-2, 4, 3 * COUNT)).astype(dtype)
        else:
            info = np.iinfo(dtype)
            edges = np.array([0, 1, 2, 7, 31, 32, 33, 63, info.max, info.max - 1, info.min, ~dtype.type(0)], dtype)
            usual = rng.integers(info.min, info.max, 3 * COUNT, dtype) >> rng.integers(0, info.bits, 3 * COUNT).astype(
                dtype
            )
        return np.where(rng.random(3 * COUNT) < 0.3, rng.choice(edges, 3 * COUNT), usual)

    def run(self, device):
        given = self.inputs()
        found = np.zeros(COUNT, given.dtype)
        module = loomc.compile(_KERNEL.format(**self._asdict()), fp=self.fp, opt=self.opt, specialize=False)
        cells = [found.copy()] * (self.declarations == STORAGE)
        module["main"](given, found, *cells, groups=COUNT // self.size, device=device)
        return found

    def agrees(self, found, expected):
        if found.dtype.kind != "f":
            return np.array_equal(found, expected)
        return np.allclose(found, expected, self.tolerance, self.tolerance, equal_nan=True)


def _each(types, expressions, **more):
    return [Idiom(type_, f"r = {text};", **more) for type_ in types.split() for text in expressions]


def _atomics(types, operations, space):
    """Each invocation has a cell of its own, so the order does not matter."""
    is_shared = space == "workgroup"
    cell = f"&cells[{'lane' if is_shared else 'i'}]"
    found = []
    for type_ in types.split():
        declared = "var<workgroup> cells: array<atomic<T>, 64>;"
        for name in operations.split():
            call = (
                f"atomicCompareExchangeWeak({cell}, select(a, c, b > c), b).old_value"
                if name == "Cas"
                else f"atomic{name}({cell}, b)"
            )
            unused = "" if name == "Cas" else f"atomic{name}({cell}, c);"
            found.append(
                Idiom(
                    type_,
                    f"atomicStore({cell}, a); r = {call}; {unused} r += atomicLoad({cell});",
                    declared if is_shared else STORAGE,
                    1e-6 * (type_[0] == "f"),
                )
            )
    return found


STORAGE = "@group(0) @binding(2) var<storage, read_write> cells: array<atomic<T>>;"
_TESTS = "T(a < b) + 2 * T(a <= b) + 4 * T(a == c) + 8 * T(a != b) + 16 * T(a > 3) + 32 * T(2 >= b)"
_INTEGERS = [
    "a + b - c",
    "a * b + c",
    "7 - a",
    "a / b",
    "a % b",
    "a / 7 + b % 10 + c / 16",
    "((a & b) ^ ~c) | 5",
    _TESTS,
]
_INTEGERS += [
    "a << u32(b)",
    "a >> u32(b)",
    "min(a, b) + max(c, 9)",
    "countOneBits(a) + firstLeadingBit(b)",
    "reverseBits(a)",
]
_INTEGERS += ["T(f32(a)) + T(f64(b))", "T(u32(a)) + T(i32(b)) + T(i64(c) >> 33)"]
_FLOATS = ["a + b", "a - abs(b)", "-a * b", "fma(a, -b, c)", "fma(a, 3, c)", "fma(a, b, 0.1)", "a + 0.1", "min(a, b)"]
_FLOATS += [
    "max(a, c)",
    _TESTS,
    "floor(a)",
    "ceil(a)",
    "trunc(a)",
    "round(a)",
    "select(-a, abs(b), c < 0)",
    "T(i32(a))",
]
_FLOATS += ["T(u32(a))", "T(i64(a))", "T(u64(a))", "T(f16(a))", "T(f32(a))", "T(f64(a) * 3)", "frexp(a).fract"]
_FUNCTIONS = [
    "a / b",
    "sqrt(a)",
    "inverseSqrt(a)",
    "exp(a)",
    "log(a)",
    "sin(a)",
    "cos(a)",
    "tan(a)",
    "pow(a, b)",
    "tanh(a)",
]
_SUBGROUP = [
    "subgroupAdd(a)",
    "subgroupInclusiveAdd(a)",
    "subgroupExclusiveMul(a)",
    "subgroupBroadcastFirst(a)",
    "subgroupMax(a)",
]
_SUBGROUP += ["subgroupBallot(a < b).x", "T(subgroupAny(a == 7)) + 2 * T(subgroupAll(a != 7)) + 4 * T(subgroupElect())"]
_SHUFFLES = [
    "subgroupShuffle(a, u32(b) % 32)",
    "subgroupShuffleXor(a, 5)",
    "quadBroadcast(a, 2) + quadSwapY(b)",
    "subgroupMin(a)",
]
_SHUFFLES += ["select(subgroupShuffleUp(a, 3), subgroupShuffleDown(b, 2), lane % 32 < 9)"]

IDIOMS = [
    *_each("u32", ["i", "groups.x + groups.y * arrayLength(&src)", "dot4U8Packed(a, b) + u32(dot4I8Packed(a, c))"]),
    *_each("u32 i32 u64 i64", _INTEGERS),
    *_each("i32 i64", ["abs(a) - (-b)", "a / -3"]),
    *_each("f16 f32 f64", _FLOATS),
    *_each("f32 f64", ["a / b", "sqrt(a)", "ldexp(a, i32(lane) * 9 - 200)"], fp="strict"),
    *_each("f32", _FUNCTIONS, tolerance=1e-5),
    *_each("f64", ["exp(a) + sin(b) + sqrt(c) + a % b"], tolerance=1e-14),
    *_each(
        "u32", ["pack2x16float(unpack2x16float(a & 0x3fff3fff).yx)", "bitcast<u32>(bitcast<vec2h>(a & 0x3fff3fff).yx)"]
    ),
    *_each("u32", _SUBGROUP),
    *_each("u32 i64", _SHUFFLES),
    *[Idiom("u32", f"if b % 3 != 1 {{ r = {each}; }}") for each in _SUBGROUP],
    Idiom("u32", "r = subgroupAdd(a);", size=16),
    Idiom(
        "u32",
        "s[lane] = a; workgroupBarrier(); let k = b % 16 * 4; r = s[k] + s[k + 1] * s[k + 2] - s[k + 3];",
        "var<workgroup> s: array<T, 64>;",
    ),
    Idiom(
        "u32",
        "s[lane * 250] = a; workgroupBarrier(); r = s[b % 64 * 250] + s[c % 16000];",
        "var<workgroup> s: array<T, 16000>;",
    ),
    Idiom(
        "f16",
        "s[lane] = vec3(a, b, c); workgroupBarrier(); r = s[63 - lane].y;",
        "var<workgroup> s: array<vec3<T>, 64>;",
    ),
    Idiom("u32", "var v: array<T, 600>; v[a % 600] = b; v[b % 600] += c; r = v[c % 600] + v[a % 600];"),
    Idiom("u64", "var v = array(vec2(a, b), vec2(b, c), vec2(c, a)); v[a % 3].x = 5; r = v[b % 3].x + v[c % 3].y;"),
    Idiom("f16", "r = f16(f64(a) * f64(b));"),
    Idiom("f16", "var v = array(vec2(a, b), vec2(b, c), vec2(c, a)); v[lane % 3].x = 5; r = v[i % 2].x;"),
    Idiom("u32", "var v = array(vec4(a, b, c, 1), vec4(c)); v[a % 2] += 5; r = dot(v[b % 2], vec4(1, 2, 3, 4));"),
    Idiom("u32", "var v = array(true, a > b, false); v[a % 3] = b > c; r = T(v[b % 3]);"),
    Idiom("u32", "r = TABLE[a % 5];", "const TABLE = array<T, 5>(2, 3, 5, 7, 11);"),
    Idiom("u32", "v[a % 70] = b; r = v[c % 70];", f"var<private> v = array<T, 70>({', '.join(map(str, range(70)))});"),
    *(
        each
        for space in ("storage", "workgroup")
        for each in _atomics("u32 i32 u64 i64", "Add Sub Min Max And Or Xor Exchange Cas", space)
    ),
    *(each for space in ("storage", "workgroup") for each in _atomics("f32", "Add", space)),
    Idiom(
        "u64", "atomicAdd(&total, a); workgroupBarrier(); r = atomicLoad(&total);", "var<workgroup> total: atomic<T>;"
    ),
]
