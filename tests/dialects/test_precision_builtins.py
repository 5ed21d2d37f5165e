"""The builtins of the `precision` dialect: their folds, their lowerings and the three front ends, against NumPy."""

from fractions import Fraction

import numpy as np
import pytest

import loomc
from loomc.backends.spirv_tools import disassemble, validate
from loomc.dialects import arith, precision
from loomc.ir.types import F32, U32, vector

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ROWS = 256


def words(seed):
    edges = [0, 0xFFFFFFFF, 0x88888888, 0x77777777, 0xAAAAAAAA, 0x55555555, 0x80808080, 0x80000000, 1]
    return np.append(edges, np.random.default_rng(seed).integers(2**32, size=ROWS - len(edges))).astype("u4")


def fields(word, bits):
    return (word[:, None] >> np.arange(0, 32, bits) & 2**bits - 1).astype(int)


def joined(codes):
    bits = 32 // codes.shape[1]
    return ((codes % 2**bits) << np.arange(0, 32, bits)).sum(1)


#: Each format's calls, the numbers in its words, and the codes of numbers.
FORMATS = {
    "int4": (
        ("pack8xI4(n)", "unpack8xI4(a)", "dot8I4Packed(a, b)"),
        lambda word: (fields(word, 4) + 8) % 16 - 8,
        lambda numbers: numbers.clip(-8, 7),
    ),
    "ternary": (
        ("pack16x2ternary(n)", "unpack16x2ternary(a)", "dot16TernaryPacked(a, b)"),
        lambda word: (fields(word, 2) == 1) * 1 - (fields(word, 2) == 3),
        np.sign,
    ),
    "sign": (
        ("pack32x1sign(n)", "unpack32x1sign(a)", "dot32SignPacked(a, b)"),
        lambda word: (-1) ** fields(word, 1),
        lambda numbers: numbers < 0,
    ),
}


def integers(count):
    return np.random.default_rng(count).choice([*range(-10, 10), -(2**31), 2**31 - 1, 256], (ROWS, count))


@pytest.mark.parametrize("name", FORMATS)
def test_integer_words_on_devices(device, name):
    (pack, unpack, dot), values, codes = FORMATS[name]
    a, b = words(0), np.roll(words(1), 1)
    count = values(a).shape[1]
    source = f"""
    @group(0) @binding(0) var<storage, read_write> pairs: array<vec2u>;
    @group(0) @binding(1) var<storage, read_write> numbers: array<array<i32, {count}>>;
    @compute @workgroup_size({ROWS}) fn main(@builtin(local_invocation_index) i: u32) {{
        let a = pairs[i].x; let b = pairs[i].y; let n = numbers[i];
        pairs[i] = vec2({pack}, u32({dot}));
        numbers[i] = {unpack};
    }}"""
    pairs, numbers = np.stack([a, b], 1), integers(count).astype("i4")
    loomc.compile(source, strict=True)["main"](pairs, numbers, groups=1, device=device)
    np.testing.assert_array_equal(pairs[:, 0], joined(codes(integers(count))))
    np.testing.assert_array_equal(pairs[:, 1].view("i4"), (values(a) * values(b)).sum(1))
    np.testing.assert_array_equal(numbers, values(a))


def fold(kind, given, *values, to=None):
    return arith.evaluate(kind, kind.typing([given] * len(values), to), [given] * len(values), values)


@pytest.mark.parametrize(
    ("name", "ops"), [("int4", precision.INT4), ("ternary", precision.TERNARY), ("sign", precision.SIGN)]
)
def test_integer_words_fold(name, ops):
    (_, values, codes), a, b = FORMATS[name], words(0), words(1)
    shape = ops.unpack.typing([U32], None)
    assert [list(fold(ops.unpack, U32, each)) for each in a.tolist()] == values(a).tolist()
    assert [fold(ops.dot, U32, int(x), int(y)) for x, y in zip(a, b, strict=True)] == [*(values(a) * values(b)).sum(1)]
    numbers = integers(shape.count)
    assert [fold(ops.pack, shape, tuple(row)) for row in numbers.tolist()] == joined(codes(numbers)).tolist()


def hard_floats():
    """Ties and their neighbours for f16 and bf16, the ends of both ranges, and NaNs that rounding could lose."""
    rng = np.random.default_rng(2)
    exponents = rng.choice([*range(100, 145), 1, 254], 2000) << 23
    bits = exponents | rng.integers(2**11, size=2000) << 12
    bits = np.concatenate(
        [bits, bits & ~0x7FFF, bits + 1, bits - 1, [0, 0x7F7FFFFF, 0x7F800000, 0x7F800001, 2**31 - 1]]
    )
    sizes = np.append(bits.astype("u4").view("f4"), np.float32([65504, 65519.996, 65520, 2.0**-25, 3 * 2.0**-25]))
    return np.concatenate([sizes, -sizes])


def nearest_bfloat(x):
    fraction, exponent = np.frexp(x.astype(float))
    return np.ldexp(np.rint(fraction * 256), exponent - 8).astype("f4")


def assert_same_floats(found, expected):
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))


ROUNDINGS = """
@group(0) @binding(0) var<storage, read_write> halves: array<vec2f>;
@group(0) @binding(1) var<storage, read_write> bfloats: array<vec2f>;
@group(0) @binding(2) var<storage, read_write> words: array<u32>;
@compute @workgroup_size(2) fn main(@builtin(global_invocation_id) id: vec3u) {
    halves[id.x] = quantizeToF16(halves[id.x]);
    words[id.x] = pack2x16bfloat(bfloats[id.x]);
    bfloats[id.x] = unpack2x16bfloat(words[id.x]);
}"""


def test_floats_round_to_nearest_even_on_devices(device):
    x = hard_floats()
    halves, bfloats, packed = x.copy(), x.copy(), np.zeros(x.size // 2, "u4")
    loomc.compile(ROUNDINGS)["main"](halves, bfloats, packed, threads=packed.size, device=device)
    assert_same_floats(halves, x.astype("f2").astype("f4"))
    assert_same_floats(bfloats, nearest_bfloat(x))
    assert_same_floats((packed.view("u2").astype("u4") << 16).view("f4"), nearest_bfloat(x))


def test_floats_fold_to_nearest_even():
    x = hard_floats()[::5]
    x = x[~np.isnan(x)]
    assert_same_floats(np.array([fold(precision.RoundF16, F32, each) for each in x.tolist()]), x.astype("f2"))
    packed = [fold(precision.PackBf16, vector(F32, 2), (1.0, each)) for each in x.tolist()]
    ones, found = np.array([fold(precision.UnpackBf16, U32, each) for each in packed]).T
    assert_same_floats(found, nearest_bfloat(x))
    assert set(ones) == {1}


ERROR_FREE = """
alias T = SCALAR;
@group(0) @binding(0) var<storage, read_write> v: array<vec4<T>>;
@compute @workgroup_size(256) fn main(@builtin(local_invocation_index) i: u32) {
    let sum = twoSum(v[i].x, v[i].y);
    let product = twoProduct(v[i].xy, v[i].yx);
    v[i] = vec4(sum.value, sum.error, product.value.x, product.error.y);
}"""


@pytest.mark.parametrize("scalar", ["f32", "f64"])
@pytest.mark.parametrize(("kind", "fp"), [("vulkan", "contract"), ("vulkan", "fast"), ("reference", "contract")])
def test_sums_and_products_lose_nothing(request, kind, fp, scalar):
    rng, dtype = np.random.default_rng(3), np.dtype(f"f{int(scalar[1:]) // 8}")
    v = (rng.standard_normal((ROWS, 4)) * np.exp2(rng.integers(-20, 20, (ROWS, 4)))).astype(dtype)
    v[0, :2] = np.finfo(dtype).max / 3, 0.7
    v[1, :2] = np.nextafter(dtype.type(2), 0)
    most = np.finfo(dtype).max
    v[2:6, :2] = [most, -0.7], [-0.99999, most], [np.nextafter(np.sqrt(most), 0)] * 2, [most / 1.5, 1.4999999]
    given = v[:, :2].copy()
    kernel = loomc.compile(ERROR_FREE.replace("SCALAR", scalar), fp=fp)["main"]
    kernel(v, groups=1, device=request.getfixturevalue(kind))
    np.testing.assert_array_equal(v[:, ::2], np.stack([given.sum(1), given.prod(1)], 1))
    for (a, b), (s, ds, p, dp) in zip(
        *([[*map(Fraction, row)] for row in each.tolist()] for each in (given, v)), strict=True
    ):
        assert (s + ds, p + dp) == (a + b, a * b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sum_with_the_largest_float_loses_nothing(vulkan, dtype):
    """Knuth's steps overflow here, although the sum does not."""
    most = np.finfo(dtype).max
    step = most - np.nextafter(most, 0)
    v = np.zeros((ROWS, 4), dtype)
    v[:2, :2] = [most, -1.5 * step], [-1.5 * step, most]
    loomc.compile(ERROR_FREE.replace("SCALAR", f"f{8 * v.itemsize}"))["main"](v, groups=1, device=vulkan)
    assert v[:2, :2].tolist() == [[most - step, -step / 2]] * 2


def test_a_product_is_one_fma_only_where_the_target_fuses(spirv_tools):
    source = ERROR_FREE.replace("SCALAR", "f32")
    binaries = [loomc.compile(source, target=name, opt=1).spirv for name in ("hopper", "generic")]
    counts = [disassemble(each).count(" Fma ") for each in binaries]
    assert counts == [1, 4]


def test_constants_are_evaluated():
    checks = """
    const_assert pack8xI4(array(1, -1, 7, -8, 100, -100, 0, 2)) == 0x208787f1;
    const_assert unpack8xI4(0x208787f1)[3] == -8;
    const_assert pack2x16bfloat(vec2(1.0, -2.5)) == 0xc0203f80;
    const_assert twoSum(1f, 0x1p-30f).error == 0x1p-30f;
    const_assert twoProduct(1lf + 0x1p-30, 1lf + 0x1p-30).error == 0x1p-60;
    @compute @workgroup_size(1) fn main() {}"""
    assert list(loomc.compile(checks, strict=True)) == ["main"]


FLOW = """kernel(1) fn k(mut n: [i32], mut x: [f32])
  let mut row: [i32; 8]
  for j in range(8)
    row[j] = n[j]
  end
  let word = pack8xi4(row)
  n[0] = unpack8xi4(word)[7]
  n[1] = dot8_i4_packed(word, word)
  n[2] = dot16_ternary_packed(word, pack16x2ternary(unpack16x2ternary(word)))
  n[3] = dot32_sign_packed(word, pack32x1sign(unpack32x1sign(~word)))
  x[0] = unpack2x16bfloat(pack2x16bfloat(vec2(x[0], 0))).x
  x[1] = two_sum(x[1], 1).error + two_product(x[1], x[1]).error
end"""


@loomc.jit(workgroup=1)
def k(n: loomc.Array[loomc.i32], x: loomc.Array[loomc.f32]):
    row = loomc.local(loomc.i32, 8)
    for j in range(8):
        row[j] = n[j]
    word = loomc.pack8xi4(row)
    n[0] = loomc.unpack8xi4(word)[7]
    n[1] = loomc.dot8_i4_packed(word, word)
    n[2] = loomc.dot16_ternary_packed(word, loomc.pack16x2ternary(loomc.unpack16x2ternary(word)))
    n[3] = loomc.dot32_sign_packed(word, loomc.pack32x1sign(loomc.unpack32x1sign(~word)))
    x[0] = loomc.unpack2x16bfloat(loomc.pack2x16bfloat(loomc.vec2(x[0], 0))).x
    x[1] = loomc.two_sum(x[1], 1).error + loomc.two_product(x[1], x[1]).error


@pytest.mark.parametrize("lang", ["flow", "python"])
def test_the_other_front_ends_have_them(native, lang):
    n, x = np.array([1, 0, 0, 0, 0, 0, 3, -7], "i4"), np.array([1 + 2**-7 + 2**-10, 2**-30], "f4")
    (k if lang == "python" else loomc.compile(FLOW, lang="flow")["k"])(n, x, groups=1, device=native)
    assert n[:4].tolist() == [-7, 1 + 9 + 49, 3, -32]
    assert x.tolist() == [1 + 2**-7, 2**-30]


@pytest.mark.parametrize("target", ["hopper", "generic"])
def test_bytes_use_the_dot_instruction_where_there_is_one(device, spirv_tools, target):
    source = """kernel fn k(mut w: [vec2u])
      let p = w[local_index()]
      w[local_index()] = vec2(u32(dot4_i8_packed(p.x, p.y)), dot4_u8_packed(p.x, p.y))
    end"""
    module, pairs = loomc.compile(source, lang="flow", target=target), np.stack([words(0), words(1)], 1)
    validate(module.spirv)
    assert ("OpSDot" in disassemble(module.spirv)) == ("integer_dot" in module.reflection["features"])
    assert ("integer_dot" in module.reflection["features"]) == (target == "hopper")
    expected = [pairs.view(byte).reshape(-1, 2, 4).prod(1, int).sum(1) for byte in ("i1", "u1")]
    module["k"](pairs, groups=1, device=device)
    np.testing.assert_array_equal(pairs.view("i4").T, expected)


@pytest.mark.parametrize(
    ("call", "f64", "message"),
    [
        ("pack8xi4(vec4(1, 2, 3, 4))", "native", "argument 1 of pack8xi4 must be array<i32, 8>"),
        ("two_sum(f16(x[0]), 1).error", "native", "takes f32 or f64, not f16"),
        ("two_sum(x[0], 1).error", "df64", "an error-free sum or product of f64 cannot run on pairs"),
    ],
)
def test_misuse_is_a_located_error(call, f64, message):
    with pytest.raises(loomc.CompileError, match=f":2:.*{message}"):
        loomc.compile(f"kernel fn k(mut x: [f64])\n x[0] = f64({call})\nend", lang="flow", f64=f64)
