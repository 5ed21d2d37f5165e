"""Bools, 8- and 16-bit integers and bf16 in kernels and arrays, against NumPy and ml_dtypes."""

import ctypes
import math
import shutil
from fractions import Fraction
from importlib import import_module
from typing import NamedTuple

import numpy as np
import pytest

import loomc
from loomc.backends import spirv_tools as spirv_val
from loomc.backends.ptx import ptxas
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options
from loomc.jit import dlpack
from loomc.lib import ops
from loomc.support.diagnostics import Source
from tests.conftest import KINDS, lacking, need

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FEATURES = {"storage8", "storage16", "int8", "int16"}


@pytest.fixture(params=[*KINDS, "vulkan as words"])
def anywhere(request, monkeypatch):
    device = request.getfixturevalue(request.param.split()[0])
    if "words" in request.param:
        monkeypatch.setattr(device._backend, "features", device.features - FEATURES)
    return device


@pytest.fixture
def bf16():
    try:
        return np.dtype(import_module("ml_dtypes").bfloat16)
    except ImportError:
        lacking("ml_dtypes")


def integers(dtype, count, seed):
    """The ends of the range, and then any numbers."""
    limits = np.iinfo(dtype)
    found = np.random.default_rng(seed).integers(limits.min, limits.max, count, dtype, endpoint=True)
    found[:9] = np.array([limits.min, limits.max, -1 if limits.min else 2] * 3)[:: 1 if seed else -1]
    return found


def assert_same_floats(found, expected):
    found, expected = (np.asarray(each).astype("f8") for each in (found, expected))
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found) | np.isnan(found), np.signbit(expected) | np.isnan(expected))


def operators(a, b):
    """A result of too wide a type would not wrap."""
    return (
        a + b, a - b, a * b, a // (b | 1), a % (b | 1), a & b, a | b, a ^ b,
        a << (b & 31), a >> (b & 31), a ** (b & 3), np.minimum(a, b) * 99, np.where(a < b, a, b) * 99,
        -a, ~a, abs(a), a * 100 + 27, a + (a < b), np.gcd(a, a >> 2), np.sign(a), np.bitwise_count(a),
    )  # fmt: skip


@loomc.jit
def apply_operators(x: loomc.Array, y: loomc.Array, out: loomc.Array[loomc.i32, 2]):
    i = loomc.global_id().x
    results = operators(x[i], y[i])
    for k, result in enumerate(results):
        out[k, i] = result


def check_operators(device, left, right):
    x, y = integers(left, 301, 0), integers(right, 301, 1)
    expected = np.array(operators(x, y), "i4")
    out = np.zeros_like(expected)
    apply_operators(x, y, out, threads=len(x), device=device)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("dtype", ["i1", "u2"])
def test_integers_wrap(anywhere, dtype):
    check_operators(anywhere, dtype, dtype)


@pytest.mark.parametrize("pair", ["u1 u1", "i2 i2", "i1 u1", "u1 i2", "u2 i1", "u1 u2", "i2 i4", "i4 u1"])
def test_integers_are_promoted_as_in_numpy(reference, pair):
    check_operators(reference, *pair.split())


def test_python_numbers_are_wide(device):
    table = np.uint8([200, 100])

    @loomc.jit
    def k(x: loomc.Array[loomc.u8], s: loomc.Array[loomc.i8], n: loomc.u8, out: loomc.Array[loomc.i32]):
        total, kept, grown = 0, x[0], x[0]
        for j in range(n):
            total += x[j % 3]
            kept += x[j % 3]
            if j == 3:
                grown = -1000
        out[0], out[1], out[2] = total, kept, grown
        out[3], out[4], out[5] = int(x[0]) * 2, x[0] + 300, x[0] + table[x[2]]
        out[6], out[7], out[8] = min(x[0], 1000), max(x[0], s[0]) * 200, int(s[0] / s[1])
        out[9], out[10], out[11] = x[s[1]], x[0] > -1, math.comb(x[0], 2)
        out[12], out[13] = np.uint8(s[0]), loomc.i8(out[0])

    out = np.zeros(14, "i4")
    k(np.uint8([250, 9, 1]), np.int8([-128, -1]), 255, out, threads=1, device=device)
    total = 85 * 260
    expected = [total, (250 + total) % 256, -1000, 500, 550, 94, 250, 50000 - 65536, 128, 1, 1, 31125, 128, total % 256]
    assert out.tolist() == expected


def test_a_store_does_not_narrow_in_silence(device):
    @loomc.jit
    def k(out: loomc.Array[loomc.u8], s: loomc.i8, n: loomc.i32):
        out[0] = s
        out[1] = n

    out = np.zeros(2, "u1")
    k(out, 127, 255, threads=1, device=device)
    assert out.tolist() == [127, 255]
    for s, n in ((-1, 0), (0, 256)):
        with pytest.raises(OverflowError, match="does not fit in u8"):
            k(out, s, n, threads=1, device=device)
    with pytest.raises(ValueError, match=r"'s' of k has a value that does not fit in int8"):
        k(out, 128, 0, threads=1, device=device)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("x[0] = len(x)", "must be u8, not u32"),
        ("for i in range(4)\n x[i] = i\n end", "must be u8, not i32"),
        ("x[0] = 256", "256 does not fit in u8"),
        ("x[0] = x[1] + i8(1)", "cannot add u8 and i8"),
        ("atomic_add(x[0], 1)", "an atomic operation needs 32 or 64 bits, not u8"),
    ],
)
def test_flow_refusals(line, problem):
    with pytest.raises(loomc.CompileError, match=rf"(?s):[23]:.*{problem}"):
        loomc.compile(f"kernel fn k(mut x: [u8])\n {line}\nend", lang="flow")


BITS = """kernel(64) fn k(x: [i8], f: [f32], mut out: [vec4<i8>], mut words: [vec4u], mut short: [vec3<u16>])
  let i = global_id().x
  let a = x[i]
  let mut total = 0
  for j in range(3)
    total += x[i + j]
  end
  out[2 * i] = vec4(count_one_bits(a), reverse_bits(a), count_leading_zeros(a), a << 9 + i)
  out[2 * i + 1] = vec4(a / x[i + 1], a % x[i + 1], i8(f[i]), i8(subgroup_broadcast_first(a) * 0 + a))
  let four = vec4(a, x[i + 1], x[i + 2], -a)
  words[i] = vec4(bitcast(four, u32), u32(bitcast(four.xy, u16)), u32(total), u32(a))
  short[i] = vec3(u16(f[i]), u16(a), bitcast(i16(a) * 257, u16))
end"""


def test_flow_follows_wgsl_at_the_narrow_width(anywhere):
    x, f = integers("i1", 66, 0), np.linspace(-300, 70000, 64, dtype="f4")
    x[20], f[:6] = 0, [np.nan, np.inf, -np.inf, -1.9, 127.9, -128.9]
    out, words, short = np.zeros((64, 8), "i1"), np.zeros((64, 4), "u4"), np.zeros((64, 4), "u2")
    loomc.compile(BITS, lang="flow")["k"](x, f, out, words, short, groups=1, device=anywhere)
    a, b, raw = x[:64], np.where(x[1:65] == 0, 1, x[1:65]).astype("i4"), x[:64].view("u1")
    expected = [np.bitwise_count(raw), np.packbits(np.unpackbits(raw, bitorder="little"))]
    expected += [[8 - int(each).bit_length() for each in raw], a << (np.arange(64) + 1) % 8, np.trunc(a / b)]
    expected += [np.fmod(a, b), np.clip(np.nan_to_num(f), -128, 127), a]
    np.testing.assert_array_equal(out.T, np.array(expected).astype("i4").astype("i1"))
    four = np.stack([a, x[1:65], x[2:], -a], 1)
    expected = [four.view("u4")[:, 0], four.view("u2")[:, 0], four[:, :3].sum(1), a]
    np.testing.assert_array_equal(words.T, np.array(expected).astype("u4"))
    expected = [np.clip(np.nan_to_num(f), 0, 65535), a, a.astype("i2") * 257, a * 0]
    np.testing.assert_array_equal(short.T, np.array(expected).astype("i4").astype("u2"))


@loomc.jit(workgroup=64, bounds="zero")
def reverse(x: loomc.Array, out: loomc.Array, counts: loomc.Array[loomc.i32]):
    i = loomc.global_id().x
    out[i] = x[len(x) - 1 - i]
    counts[0], counts[1] = len(x), len(out)


@pytest.mark.filterwarnings("ignore:.*out-of-bounds")
@pytest.mark.parametrize("dtype", ["u1", "i2", "?"])
def test_neighbours_keep_their_writes_at_any_length(anywhere, dtype):
    for length in (0, 1, 2, 3, 4, 1021):
        x, counts = np.random.default_rng(length).integers(0, 2 if dtype == "?" else 127, length), np.zeros(2, "i4")
        out = anywhere.array(np.ones(length + 1, dtype))
        reverse(x.astype(dtype), out, counts, threads=length + 7, device=anywhere)
        assert (out.numpy().tolist(), counts.tolist()) == ([*x[::-1], 0], [length, length + 1])


def test_launches_on_device_arrays_repeat_and_replay(anywhere):
    @loomc.jit
    def bump(x: loomc.Array[loomc.u8]):
        x[len(x) - 1 - loomc.global_id().x] += 1

    x = anywhere.zeros(7, loomc.u8)
    for _ in range(3):
        bump(x, threads=7)
    graph = anywhere.record(lambda: bump(x, threads=5))
    graph.replay()
    assert x.numpy().tolist() == [3, 3, 4, 4, 4, 4, 4]


class Pixel(NamedTuple):
    red: loomc.u8
    seen: bool
    depth: loomc.i16
    last: loomc.i8


@loomc.jit(workgroup=32)
def shuffle(pixels: loomc.Array[Pixel], mask: loomc.Array[bool], blank: Pixel, flip: bool, step: loomc.u16):
    passed = loomc.shared(Pixel, 32)
    bytes_ = loomc.shared(loomc.u8, 33)
    history = loomc.local(loomc.i8, 70)
    i = loomc.local_index()
    passed[i] = pixels[i] if mask[i] else blank
    bytes_[i] = loomc.u8(step * loomc.u16(i))
    history[i] = pixels[i].last
    loomc.barrier()
    p = passed[31 - i]
    pixels[i] = Pixel(p.red + bytes_[i + 1], p.seen != flip, p.depth, history[i] + history[i + 1])
    mask[i] = pixels[i].seen and not mask[i]


def test_structs_workgroup_memory_and_scalars(anywhere):
    dtype = np.dtype([("red", "u1"), ("seen", "?"), ("depth", "i2"), ("last", "i1")], align=True)
    assert shuffle.compile()["shuffle"].dtype("pixels") == dtype
    pixels, mask, blank = np.zeros(32, dtype), np.arange(33) % 3 > 0, Pixel(255, True, -300, 0)
    for seed, name in enumerate(dtype.names):
        pixels[name] = integers("u1", 32, seed) > 128 if name == "seen" else integers(dtype[name], 32, seed)
    expected = np.where(mask[:32], pixels, np.array(tuple(blank), dtype))[::-1].copy()
    expected["red"] += np.uint8([*(np.arange(1, 32) * 1001 % 256), 0])
    expected["seen"], expected["last"] = ~expected["seen"], pixels["last"]
    marks = [*(expected["seen"] & ~mask[:32]), True]
    shuffle(pixels, mask, blank, True, 1001, groups=1, device=anywhere)
    assert (pixels.tolist(), mask.tolist()) == (expected.tolist(), marks)


AGGREGATES = """
kernel(1) fn k(mut flags: [bool; 3], mut pairs: [vec2<bool>], mut m: [mat2x2<bf16>], mut v: [vec4<u8>], at: u8)
  let old = clone(flags)
  for j in range(3)
    flags[j] = old[2 - j]
  end
  pairs[1].yx = !pairs[0]
  m[0] = m[0] * m[0]
  v[0][at] += v[1][at + 1]
end"""


def test_vectors_matrices_and_whole_arrays(anywhere, bf16):
    flags, pairs = np.array([True, True, False]), np.array([[True, False], [False, False]])
    m, v = np.array([[[1, 2], [3, 17]]], bf16), np.uint8([[1, 2, 3, 4], [5, 6, 255, 8]])
    loomc.compile(AGGREGATES, lang="flow")["k"](flags, pairs, m, v, 1, groups=1, device=anywhere)
    assert (flags.tolist(), pairs[1].tolist(), v[0].tolist()) == ([False, True, True], [True, False], [1, 1, 3, 4])
    assert m[0].tolist() == [[7, 36], [54, 294]]


def bfloat_operators(a, b, n):
    return a + b, a * b + a, a / b, a * 0.1, np.sqrt(a), np.maximum(a, -b), a * n, np.floor(a), np.nextafter(a, b)


def test_bf16_rounds_after_every_operation(anywhere, bf16):
    @loomc.jit
    def k(x: loomc.Array, y: loomc.Array, n: loomc.u8, scale: loomc.bf16, out: loomc.Array[loomc.f32, 2]):
        passed = loomc.shared(loomc.bf16, 256)
        i = loomc.global_id().x
        passed[loomc.local_index()] = x[i]
        loomc.barrier()
        for row, result in enumerate(bfloat_operators(passed[loomc.local_index()], y[i], n)):
            out[row, i] = result
        x[i] *= scale

    rng = np.random.default_rng(0)
    x, y = (rng.standard_normal((2, 512)) * 2.0 ** rng.integers(-9, 9, (2, 512))).astype(bf16)
    x[:7], y[:7] = [np.nan, np.inf, -0.0, 3e38, 1, 1, 257], [1, np.inf, 2, 3e38, 0, np.nan, 1]
    expected, scaled = np.array(bfloat_operators(x, y, np.uint8(201)), "f4"), x * bf16.type(0.3)
    expected[3] = x * bf16.type(0.1)
    out = np.zeros_like(expected)
    k(x, y, 201, 0.3, out, threads=512, device=anywhere)
    assert_same_floats(out, expected)
    assert_same_floats(x, scaled)


@loomc.jit
def store(x: loomc.Array, out: loomc.Array):
    out[loomc.global_id().x] = x[loomc.global_id().x]


@pytest.mark.parametrize("source", ["f4", "f8", "i4", "u8", "i8"])
def test_a_conversion_to_bf16_rounds_once(device, bf16, source):
    """The numbers are ties between two bf16s, and their neighbours."""
    kind, bits = source[0], 8 * int(source[1])
    need(device, *["int64"] * (source in ("i8", "u8")))
    ties = [(2 * digits + 1) << shift for digits in (128, 129, 255) for shift in range(bits - 9)]
    if kind == "f":
        ties = np.array([*ties, 511 * 2.0**119, 2.0**-100, np.inf, np.nan], source)
        x = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf)])
    else:
        x = np.array([each + step for each in ties for step in (-1, 0, 1)], source)
        x = np.concatenate([x, -x])
    out = np.zeros(len(x), bf16)
    store(x, out, threads=len(x), device=device)

    def nearest(number):
        step = 1 << max(abs(number).bit_length() - 8, 0)
        return float(round(Fraction(number, step)) * step)

    # ml_dtypes rounds a double twice, so it gets only what is a bf16 already, or too large for one.
    rounded = [nearest(int(each * 2**160)) / 2**160 if abs(each) < 2**128 else each for each in x.tolist()]
    with np.errstate(over="ignore"):
        assert_same_floats(out, np.array(rounded).astype(bf16))


def test_bf16_meets_other_types(reference, bf16):
    table = np.array([0.1, 3], bf16)

    @loomc.jit
    def k(x: loomc.Array[loomc.bf16], h: loomc.f16, out: loomc.Array[loomc.f32], whole: loomc.Array[loomc.i32]):
        total = 0.0
        for _ in range(1000):
            total += x[0]
        out[0], out[1], out[2], out[3] = total, x[0] + h, x[1] * table[whole[0]], np.finfo(x[0]).max
        whole[0], whole[1], whole[2] = loomc.i32(x[2]), loomc.u8(x[2]), loomc.bitcast(x[0], loomc.u16)

    x, out, whole = np.array([1, 3, 1e30], bf16), np.zeros(4, "f4"), np.zeros(3, "i4")
    k(x, 2.0**-20, out, whole, threads=1, device=reference)
    assert out.tolist() == [1000, 1 + 2.0**-20, x[1] * table[0], import_module("ml_dtypes").finfo(bf16).max]
    assert whole.tolist() == [2**31 - 2**23, 255, 0x3F80]


def test_arrays_of_bf16(device, bf16):
    x = device.array([0.1, 1e38, -2], loomc.bf16)
    assert x.dtype == bf16 == device.zeros(1, bf16).dtype
    assert_same_floats(x.numpy(), np.array([0.1, 1e38, -2]).astype(bf16))
    assert device.array(x.numpy(), "f4").numpy()[2] == -2
    with pytest.raises(ValueError, match="does not fit in bfloat16"):
        x.assign([0, 0, 1e39])


def test_a_conversion_from_f64_to_f16_rounds_once(device):
    x, out = np.array([1 + 2**-11 + 2**-40, -1 - 3 * 2**-11 + 2**-40, 1e300, np.nan, -0.0]), np.zeros(5, "f2")
    store(x, out, threads=5, device=device)
    assert_same_floats(out, x.astype("f2"))


def test_ops_convert_them_and_otherwise_refuse(native, bf16):
    x = np.float32([-1.5, 0, 100.7, 300, 0.1])
    halves = ops.astype(native.array(x), loomc.bf16)
    assert_same_floats(halves.numpy(), x.astype(bf16))
    bytes_ = ops.astype(halves, np.uint8)
    assert bytes_.numpy().tolist() == [0, 0, 100, 255, 0]
    assert ops.where(ops.astype(bytes_, bool), x, 7).numpy().tolist() == [7, 7, x[2], 300, 7]
    with pytest.raises(TypeError, match=r"add takes float32, .* not uint8"):
        ops.add(bytes_, 1)


def test_neighbouring_bytes_are_joined_for_a_gpu(native):
    text = """kernel(64) fn k(mut x: [i8])
      for j in range(4)
        x[4 * global_id().x + j] *= i8(j + 2)
      end
    end"""
    module, x = loomc.compile(text, lang="flow", target="hopper", unchecked=True), integers("i1", 256, 0)
    expected = (x.reshape(-1, 4) * np.int8([2, 3, 4, 5])).ravel()
    module["k"](x, groups=1, device=native)
    np.testing.assert_array_equal(x, expected)
    assert "v4.s8" in module.ptx


def test_a_length_must_fit_in_an_i32(reference):
    with pytest.raises(ValueError, match=r"'x' of store has 2147483648 bytes, and with narrow types"):
        store(reference.empty(2**31, "u1"), reference.empty(1, "u1"), threads=1)


class Tensor:
    """Another library's tensor of bf16 on the host."""

    dtype = "library.bfloat16"

    def __init__(self, bits):
        self.bits = bits

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **options):
        capsule = self.bits.__dlpack__(**options)
        dlpack._unwrap(capsule)[0].code = 4  # kDLBfloat
        return capsule


def test_bf16_goes_through_dlpack(reference, bf16):
    x, bits = np.array([1.5, -3, 7], bf16), np.zeros(6, "u2")
    store(Tensor(x.view("u2")), Tensor(bits[::2]), threads=3, device=reference)
    assert bits.view(bf16).tolist() == [1.5, 0, -3, 0, 7, 0]
    capsule = reference.array(Tensor(bits)).__dlpack__(dl_device=(1, 0))
    tensor = dlpack._unwrap(capsule)[0]
    assert (tensor.code, tensor.bits, ctypes.string_at(tensor.data, 12)) == (4, 16, bits.tobytes())
    given = dlpack.give(dlpack.Shared(x.ctypes.data, (3,), bf16, False, x), 0, (1, 0))
    taken = dlpack.take(type("Tensor", (), {"__dlpack__": lambda *_, **__: given})(), 1)
    assert taken[:3] == (x.ctypes.data, (3,), bf16)


def test_bf16_is_shared_with_pytorch(device, bf16):
    torch = pytest.importorskip("torch")
    x = torch.tensor([1.5, -3, 7], dtype=torch.bfloat16, device="cuda" if device.kind == "cuda" else "cpu")
    out = torch.zeros_like(x)
    store(x, out, threads=3, device=device)
    assert out.tolist() == device.array(x.cpu()).numpy().tolist() == x.tolist()
    assert torch.from_dlpack(device.array([2.5], bf16).__dlpack__(dl_device=(1, 0))).tolist() == [2.5]


EXPORTED = """struct Item(tag: u8, seen: bool, weight: bf16)
kernel(64) fn k(x: [i8], mut y: [bf16], mut items: [Item], mut copy: [u8], step: u16)
  shared passed: [i16; 64]
  let i = global_id().x
  passed[local_index()] = i16(x[i])
  barrier()
  y[i] = y[i] * bf16(passed[63 - local_index()]) + bf16(step)
  items[i] = Item(7, !items[i].seen, y[0])
  if i < min(len(copy) / 4, 1000)
    for k in range(4)
      copy[4 * i + k] += 1
    end
  end
end"""


def exported(**options):
    return Compilation(Source("k.flow", EXPORTED), "flow", Options(**options)).artifact()


@pytest.mark.parametrize(("target", "opt"), [("generic", 0), ("hopper", 2)])
def test_exported_spirv_is_valid(spirv_tools, target, opt):
    artifact = exported(target=target, opt=opt)
    spirv_val.validate(artifact.code)
    assert set(artifact.reflection["features"]) == FEATURES - {"int8"}
    members = artifact.reflection["entry_points"][0]["bindings"][2]["layout"]["element"]["members"]
    assert [(each["layout"]["type"], each["offset"]) for each in members] == [("u8", 0), ("bool", 1), ("bf16", 2)]


def test_spirv_for_wgpu_takes_only_arrays_whose_length_it_can_tell():
    with pytest.raises(loomc.CompileError, match="cannot tell the length"):
        exported(target="wgpu")
    items = loomc.compile(
        f"{EXPORTED.splitlines()[0]}\nkernel fn k(mut x: [Item])\nx[0].tag = 1\nend", lang="flow", target="wgpu"
    )
    assert items.reflection["features"] == []


def test_ptx_loads_and_stores_narrow_numbers_itself():
    if not shutil.which("ptxas"):
        lacking("ptxas")
    code = exported(backend="ptx").code
    ptxas.validate(code)
    assert all(each in code for each in (b".s8 ", b"st.global.u16", b"st.shared.s16", b"st.global.u8"))
    assert b"atom" not in code


def test_naga_takes_the_exported_wgsl(wgpu):
    text = exported(backend="wgsl").code.decode()
    wgpu._backend._device.create_shader_module(code=text)
    assert "atomicAnd" in text


@pytest.mark.parametrize(("dtype", "has_atomics"), [("int16", False), ("float16", False), ("float16", True)])
def test_exported_wgsl_leaves_the_padding_out_of_a_length(wgpu, host, dtype, has_atomics):
    @loomc.jit(workgroup=1)
    def ends(x: loomc.Array[loomc.u8], y: loomc.Array, out: loomc.Array[loomc.i32]):
        last = loomc.atomic_add(y[-1], 1) if has_atomics else y[-1]
        out[0], out[1], out[2], out[3] = len(x), x[-1], len(y), int(last)

    need(wgpu, *["f16"] * (dtype == "float16"))
    text = ends.compile(y=np.dtype(dtype)).wgsl
    padded = np.uint8([1, 2, 3, 4, 5, 0, 0, 0]), np.array([7, 8, -9, 0], dtype), np.zeros(4, np.int32)
    with pytest.raises(Exception, match="padding_0_"):
        host(text, *padded, entry="ends")
    *_, found = host(text, *padded, entry="ends", constants={"padding_0_0": 3, "padding_0_1": 2})
    assert found.tolist() == [5, 5, 3, -9]


def test_dot_promotes_all_its_elements_first(reference):
    @loomc.jit
    def square(a: loomc.Array[loomc.u8], b: loomc.Array[loomc.i16], out: loomc.Array[loomc.i32]):
        out[0] = np.dot((a[0], b[0]), (a[0], b[0]))

    a, b, out = np.uint8([100]), np.int16([3]), np.zeros(1, np.int32)
    square(a, b, out, threads=1, device=reference)
    assert out[0] == np.dot((a[0], b[0]), (a[0], b[0])) == 10009
