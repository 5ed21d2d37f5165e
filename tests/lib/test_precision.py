"""`loomc.lib.precision`'s packed arrays and their products, against NumPy."""

import numpy as np
import pytest

import loomc
from loomc.backends.spirv_tools import disassemble
from loomc.lib import precision
from loomc.lib.precision import _formats, _packing, _products
from tests.dialects.test_precision_builtins import assert_same_floats, hard_floats, nearest_bfloat

pytestmark = pytest.mark.filterwarnings("error::loomc.KernelWarning", "ignore::RuntimeWarning")

#: Each integer format's bits and numbers.
INTEGERS = {
    "int8": (8, range(-128, 128)),
    "int4": (4, range(-8, 8)),
    "ternary": (2, (-1, 0, 1)),
    "binary": (1, (-1, 1)),
}
ROUNDINGS = {"f32": lambda x: x, "f16": lambda x: x.astype("f2").astype("f4"), "bf16": nearest_bfloat}


def spread(formats):
    """Each format on Vulkan, and on one of the other two devices in turn."""
    pairs = [(kind, each) for at, each in enumerate(formats) for kind in ("vulkan", ("wgpu", "reference")[at % 2])]
    return pytest.mark.parametrize(("device", "format"), pairs, indirect=["device"])


@pytest.fixture(autouse=True)
def small_kernels(monkeypatch):
    """Compile time grows with the numbers that a step takes. The formats of 16 bits and more keep all their rows."""
    monkeypatch.setattr(_products, "_TERMS", 64)


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def held(format, shape, seed=0):
    """Numbers that a format holds exactly."""
    if format in ROUNDINGS:
        return ROUNDINGS[format](normal(shape, seed))
    return np.random.default_rng(seed).choice(INTEGERS[format][1], shape).astype("f4")


def decoded(packed):
    """The numbers, from the layout that the docs give."""
    words, columns = packed.words.numpy(), packed.shape[-1]
    if packed.format in ROUNDINGS:
        halves = (words.view("u2").astype("u4") << 16).view("f4")
        return {"f32": words.view("f4"), "f16": words.view("f2"), "bf16": halves}[packed.format][..., :columns]
    bits = INTEGERS[packed.format][0]
    codes = (words[..., None] >> np.arange(0, 32, bits) & 2**bits - 1).reshape(*words.shape[:-1], -1)
    assert not codes[..., columns:].any()
    numbers = 1 - 2 * codes if bits == 1 else codes - (codes >> bits - 1 << bits)
    scales = 1 if packed.block is None else packed.scales.numpy().astype(float).repeat(packed.block, -1)[..., :columns]
    return numbers[..., :columns] * scales


def assert_product(found, matrix, x):
    matrix, x = matrix.astype(float), x.astype(float)
    assert np.shape(found) == matrix.shape[:-1]
    assert np.all(abs(np.asarray(found) - matrix @ x) <= 1e-6 * (abs(matrix) @ abs(x)))


@spread([*ROUNDINGS, *INTEGERS])
def test_packed_numbers_come_back_and_multiply(device, format):
    for shape in (1, 1), (11, 131), (2, 3, 256), (37, 700):
        matrix, x = held(format, shape), normal(shape[-1], 1)
        packed = precision.pack(matrix, format, device=device)
        assert (packed.format, packed.shape, packed.scales) == (format, shape, None)
        np.testing.assert_array_equal(decoded(packed), matrix)
        np.testing.assert_array_equal(precision.unpack(packed), matrix)
        if len(matrix) > 1:
            assert_product(precision.matvec(packed, x), matrix, x)


def test_eight_int4_values_make_one_word(native):
    packed = precision.pack([1, -1, 7, -8, 0, 3, -2, 2], "int4", device=native)
    assert (packed.words.numpy().tolist(), packed.nbytes) == ([0x2E3087F1, 0, 0, 0], 16)
    assert precision.unpack(packed).numpy().tolist() == [1, -1, 7, -8, 0, 3, -2, 2]


@pytest.mark.parametrize("format", ["f16", "bf16"])
def test_floats_round_to_nearest_even(device, format):
    x = hard_floats()
    packed = precision.pack(x, format, check=False, device=device)
    assert_same_floats(decoded(packed), ROUNDINGS[format](x))
    assert_same_floats(precision.unpack(packed).numpy(), ROUNDINGS[format](x))


def quantized(x, format, block):
    """The scales that the docs give, and each number over its scale."""
    blocks = [abs(x[..., at : at + block]).astype(float) for at in range(0, x.shape[-1], block)]
    rule = {
        "int8": lambda sizes: sizes.max(-1) / 127,
        "int4": lambda sizes: sizes.max(-1) / 7,
        "ternary": lambda sizes: (sizes**2).sum(-1) / sizes.sum(-1),
        "binary": lambda sizes: sizes.mean(-1),
    }[format]
    scales = np.nan_to_num(np.stack([rule(each) for each in blocks], -1))
    return scales, scales.repeat(block, -1)[..., : x.shape[-1]]


@spread(INTEGERS)
def test_quantised_blocks_have_their_scales_and_multiply(device, format):
    matrix, x = normal((13, 555)) * np.float32(10.0) ** np.arange(-30, 35, 5, "f4")[:, None], normal(555, 1)
    matrix[3, 128:256] = 0
    for block in 128 // INTEGERS[format][0], 384, 555:
        packed = precision.quantize(matrix, format, block, device=device)
        scales, steps = quantized(matrix, format, block)
        np.testing.assert_allclose(packed.scales, scales, rtol=1e-5)
        # Each is as near as the nearest multiple of its scale that the format has.
        nearest = abs(matrix[..., None] - steps[..., None] * INTEGERS[format][1]).min(-1)
        assert np.all(abs(decoded(packed) - matrix) <= nearest + 1e-4 * steps)
        np.testing.assert_allclose(precision.unpack(packed), decoded(packed), rtol=1e-7)
        assert_product(precision.matvec(packed, x), decoded(packed), x)


@pytest.mark.parametrize("format", INTEGERS)
def test_the_ends_of_the_range_quantise(native, format):
    greatest = np.finfo("f4").max
    x = np.float32([[greatest, -greatest], [0.3, -0.3], [1e-30, -1e-30]])
    np.testing.assert_allclose(precision.unpack(precision.quantize(x, format, device=native)), x, rtol=1e-6)
    assert not precision.unpack(precision.quantize(np.float32([1e-44, 0]), format, device=native)).numpy().any()
    small = np.float32([3, -3]) * np.finfo("f4").tiny
    np.testing.assert_array_equal(precision.unpack(precision.quantize(small, format, device=native)), small)


@pytest.mark.parametrize("format", ["f16", *INTEGERS])
def test_two_packed_operands(native, format):
    convert = precision.pack if format == "f16" else precision.quantize
    matrix = convert(normal((9, 333)), format, device=native)
    x = convert(normal(333, 1), format, *([] if format == "f16" else [256]), device=native)
    assert_product(precision.matvec(matrix, x), decoded(matrix), decoded(x))


def test_operands_of_two_formats(native):
    matrix = precision.quantize(normal((9, 333)), "int4", device=native)
    x = precision.quantize(normal(333, 1), "int8", device=native)
    assert_product(precision.matvec(matrix, x), decoded(matrix), decoded(x))


@pytest.mark.parametrize("format", ["bf16", "binary"])
def test_dot_of_any_length(native, format):
    for length in 1, 129, 40_001:
        a, b = held(format, length), held(format, length, 1)
        left, right = (precision.pack(each, format, device=native) for each in (a, b))
        for found in precision.dot(left, right), precision.dot(a, right):
            assert isinstance(found, float)
            assert_product(found, a, b)


def test_long_rows_are_shared_out(native, monkeypatch):
    monkeypatch.setattr(_products, "_STEPS", 1)
    matrix, x, out = normal((3, 5000)), normal(5000, 1), native.empty(3)
    packed = precision.quantize(matrix, "int8", device=native)
    assert precision.matvec(packed, x, out=out) is out
    assert_product(out, decoded(packed), x)


def test_a_host_matrix_goes_to_the_device_in_slabs(native, monkeypatch):
    matrix = normal((2, 5, 300))
    whole = precision.quantize(matrix, "int8", device=native)
    monkeypatch.setattr(_packing, "_SLAB", 1000)
    np.testing.assert_array_equal(decoded(precision.quantize(matrix, "int8", device=native)), decoded(whole))
    matrix[1, 4, 7] = np.inf
    with pytest.raises(ValueError, match=r"the number at \(1, 4, 7\)"):
        precision.quantize(matrix, "int8", device=native)


def test_int8_sums_do_not_overflow(native):
    # The sum is 2^32, past every integer type of the operands and i32.
    vector = precision.pack(np.full(1 << 18, -128), "int8", device=native)
    assert precision.dot(vector, vector) == 2**32


def test_only_a_result_that_is_too_large_overflows(native):
    small, large = (np.float32(each) * (1 + normal((3, 300)) / 8) for each in (1e-30, 1e38))
    for matrix, x in (small, np.where(np.arange(300) < 140, large[0], 1e33)), (large, small[0]):
        packed, other = (precision.quantize(each, "int8", device=native) for each in (matrix, x))
        assert_product(precision.matvec(packed, x), decoded(packed), x.astype(np.float32))
        assert_product(precision.matvec(packed, other), decoded(packed), decoded(other))


def test_f16_sums_are_in_f32(native):
    # In f16 the first would stop at 2048, and the second overflow.
    matrix = precision.pack(np.repeat([[1], [60000]], 100_000, 1), "f16", device=native)
    np.testing.assert_allclose(precision.matvec(matrix, np.ones(100_000)), [1e5, 6e9], rtol=1e-6)


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("format", ["ternary", "binary"])
def test_signs_are_never_multiplied(spirv_tools, format, paired):
    builds = _formats.kernel("products", "multiply", _formats.FORMATS[format], PAIRED=paired, ROWS=1)._variant.builds
    text = disassemble(builds.get(builds.asked).kernels["multiply"].code)
    # A chunk has 64 or 128 terms, and dividing an index may take a product of floats.
    assert text.count("OpFMul") + text.count(" Fma ") < 4
    assert ("OpBitCount" in text) == paired


def test_the_result_may_replace_the_vector_and_be_recorded(native):
    matrix, x = held("int4", (20, 20)), held("int4", 20, 1)
    packed, vector = precision.pack(matrix, "int4", device=native), native.array(x)
    graph = native.record(lambda: precision.matvec(packed, vector, out=vector))
    graph.replay()
    graph.replay()
    np.testing.assert_array_equal(vector, matrix @ matrix @ x)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (0, 0), (0,)])
def test_empty_arrays(device, shape):
    for packed in (
        precision.pack(np.zeros(shape), "f16", device=device),
        precision.quantize(device.zeros(shape), "int4"),
    ):
        assert precision.unpack(packed).shape == shape
        np.testing.assert_array_equal(
            precision.matvec(packed, np.ones(shape[-1])), np.zeros(shape[:-1], "f4"), strict=True
        )


def test_infinities_and_nan_reach_only_their_rows(device):
    matrix = precision.pack([[1, np.inf, 0], [np.nan, 1, 1], [1, 2, 3], [-np.inf, 0, 0]], "f16", device=device)
    np.testing.assert_array_equal(precision.matvec(matrix, [1, 1, 1]), [np.inf, np.nan, 6, -np.inf])
    signs = precision.pack([[1, -1], [1, 0], [0, 1]], "ternary", device=device)
    np.testing.assert_array_equal(precision.matvec(signs, [2, np.inf]), [-np.inf, 2, np.inf])


@spread(INTEGERS)
@pytest.mark.parametrize("odd", [np.nan, -np.inf])
def test_a_block_that_is_not_finite_is_refused_or_nan(device, format, odd):
    x = np.ones((2, 256), "f4")
    x[1, [130, 200]] = odd
    with pytest.raises(
        ValueError, match=rf"quantize cannot make {format} of the number at \(1, 130\): it is not finite"
    ):
        precision.quantize(x, format, device=device)
    packed = precision.quantize(x, format, check=False, device=device)
    x[1, 128:] = np.nan
    np.testing.assert_allclose(precision.unpack(packed), x, rtol=1e-6)
    np.testing.assert_allclose(precision.matvec(packed, np.ones(256)), [256, np.nan], rtol=1e-6)


@pytest.mark.parametrize(
    ("format", "value", "nearest", "why"),
    [
        ("f16", 65520, np.inf, "it is beyond 65504"),
        ("bf16", -3.4e38, -np.inf, "it is beyond 3.38953e"),
        ("int8", 128, 127, "that holds the integers from -128 to 127"),
        ("int8", np.nan, 0, "that holds the integers"),
        ("int4", -9, -8, "that holds the integers from -8 to 7"),
        ("int4", 2.5, 2, "that holds the integers"),
        ("ternary", -2, -1, "that holds the integers from -1 to 1"),
        ("binary", 0, 1, "that holds -1 and 1"),
    ],
)
def test_a_number_that_does_not_fit_is_refused_or_the_nearest(native, format, value, nearest, why):
    with pytest.raises(ValueError, match=rf"pack cannot make {format} of the number at \(1,\): {why}"):
        precision.pack([1, value, value], format, device=native)
    assert precision.unpack(precision.pack([value], format, check=False, device=native)).numpy() == [nearest]


def test_other_shapes_reuse_the_kernels(native):
    precision.matvec(precision.quantize(normal((5, 100)), "int8", device=native), normal(100))
    compiled = _formats.kernel.cache_info().misses
    for shape in (2, 1), (300, 17), (7, 500):
        precision.matvec(precision.quantize(normal(shape), "int8", 32, device=native), normal(shape[1]))
    assert _formats.kernel.cache_info().misses == compiled


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: precision.pack([1], "fp8"), ValueError, "the format of pack must be one of 'binary'"),
        (lambda p: precision.pack(1.0, "f16", device=p.device), ValueError, "at least one dimension"),
        (lambda p: precision.pack([1j], "f16", device=p.device), TypeError, "real numbers, not complex128"),
        (lambda p: precision.pack([1e39], "bf16", device=p.device), OverflowError, "fit in float32"),
        (lambda p: precision.pack(p.words, "f16"), TypeError, "device arrays of float32, not uint32"),
        (lambda p: precision.pack(p, "f16", device=p.device), TypeError, "not a packed one"),
        (lambda p: precision.quantize([1], "f16"), ValueError, "f16 has no scales"),
        (lambda p: precision.quantize([1], "int8", 0), ValueError, "must be a positive integer"),
        (
            lambda p: precision.quantize([1] * 99, "int4", 48, device=p.device),
            ValueError,
            "a multiple of 32 or a whole",
        ),
        (lambda p: precision.unpack(p.words), TypeError, "needs a PackedArray"),
        (lambda p: precision.matvec([[1]], [1]), TypeError, "must be a PackedArray, not list"),
        (lambda p: precision.matvec(p, [1, 2]), ValueError, r"the shapes \(2, 3\) and \(2,\)"),
        (lambda p: precision.matvec(p, [1, 2, 3], out=p.device.empty(3)), ValueError, r"the shape \(2,\)"),
        (lambda p: precision.matvec(p, loomc.device("reference").zeros(3)), ValueError, "on one device"),
        (lambda p: precision.dot([1], [1]), TypeError, "on at least one side"),
        (lambda p: precision.dot(p, [1, 2, 3]), ValueError, "dot takes vectors"),
    ],
)
def test_a_wrong_call_says_why(native, call, error, message):
    with pytest.raises(error, match=message):
        call(precision.pack(np.ones((2, 3)), "f16", device=native))
