"""How host values reach a kernel: shapes, padding, copying back, and kernels that must not go stale."""

import shutil
import subprocess
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import loomc
from loomc import Array, Const, f32
from tests.conftest import lacking

OUT = "@group(0) @binding(0) var<storage, read_write> out: array<f32>;"


def floats(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def run(kernel, *args, device="reference", **named):
    out = np.zeros(2, np.float32)
    kernel(out, *args, groups=1, device=device, **named)
    return out.tolist()


def wgsl(declarations, held, body):
    variable = f"@group(0) @binding(1) var<storage, read_write> m: {held};"
    return loomc.compile(f"{OUT} {declarations} {variable} @compute @workgroup_size(1) fn main() {{ {body} }}")["main"]


class Pair(NamedTuple):
    x: f32
    n: loomc.i32


def corner_of(element):
    @loomc.jit(workgroup=1)
    def corner(out: Array[f32], a: Array[element, 2]):
        if element is f32:
            out[0] = a[1, 0]
        else:
            out[0] = a[1, 0].x
        out[1] = a.shape[1]

    return corner


@pytest.mark.parametrize(
    ("element", "given"),
    [
        (f32, floats(2, 3)),
        (f32, floats(2, 3).tolist()),
        (loomc.vec2f, floats(2, 3, 2).view(np.complex64)[..., 0]),
        (loomc.vec3f, floats(2, 3, 3)),
        (loomc.vec3f, floats(2, 3, 3).tolist()),
        (loomc.vec3f, floats(2, 3, 4)),
        (Pair, [[Pair(3 * i + j, 0) for j in range(3)] for i in range(2)]),
    ],
)
def test_the_axes_of_an_element_follow_those_of_the_array(element, given):
    assert run(corner_of(element), given) == [np.ravel(given[1][0])[0].real, 3]


@pytest.mark.parametrize(
    ("element", "given"),
    [
        (f32, np.zeros((2, 2), np.complex64)),
        (f32, floats(4)),
        (f32, [1, 2]),
        (f32, [[1, 2], [3]]),
        (f32, [[[1, 2]], [[3, 4]]]),
        (loomc.vec4f, floats(2, 2, 3)),
        (loomc.vec4f, np.zeros((2, 2), np.complex64)),
        (loomc.vec2f, np.zeros((2, 2, 2), np.complex64)),
        (loomc.mat2x2f, floats(2, 2, 4, 2)),
    ],
)
def test_a_shape_that_does_not_match_the_elements_is_refused(element, given):
    @loomc.jit
    def kernel(out: Array[f32], a: Array[element, 2]):
        out[0] = a.shape[1]

    with pytest.raises(ValueError, match="argument 'a' of kernel"):
        run(kernel, given)


def test_an_image_of_three_channels_is_updated_in_place(device):
    @loomc.jit(workgroup=(3, 2))
    def brighten(image: Array[loomc.vec3f, 2]):
        at = loomc.global_id()
        image[at.y, at.x] += loomc.vec3f(at.x, at.y, 1)

    image = floats(2, 3, 3)
    brighten(image, groups=1, device=device)
    assert np.array_equal(image, floats(2, 3, 3) + [[(x, y, 1) for x in range(3)] for y in range(2)])


def test_the_rows_of_an_array_are_the_columns_of_a_matrix():
    @loomc.jit(workgroup=1)
    def apply(out: Array[f32], m: loomc.mat2x2f, v: loomc.vec2f):
        out[0], out[1] = (m @ v).x, (m @ v).y

    assert run(apply, floats(2, 2).T, (5, 7)) == (floats(2, 2) @ (5, 7)).tolist()


@pytest.mark.parametrize("given", [Pair(1.5, 2), {"x": 1.5, "n": 2}])
def test_a_struct_is_a_scalar_argument(device, given):
    @loomc.jit(workgroup=1)
    def kernel(out: Array[f32], x: Pair):
        out[0] = x.x * x.n

    assert run(kernel, given, device=device) == [3, 0]


def test_a_dict_in_a_structs_place_is_that_struct():
    source = "struct P(x, y)\nkernel(1) fn k(mut out: [f32], p: P, a: f32)\n out[0] = p.y * a\nend"
    kernel = loomc.compile(source, "flow")["k"]
    assert run(kernel, {"x": 1, "y": 2}, a=3) == run(kernel, {"p": {"x": 1, "y": 2}, "a": 3}) == [6, 0]


def test_a_changed_part_of_a_const_compiles_again():
    class Settings:
        scale = 2.0

    @loomc.jit(workgroup=1)
    def kernel(out: Array[f32], one: Const, several: Const):
        out[0] = one.scale
        out[1] = several[0].scale

    first, second = Settings(), Settings()
    assert run(kernel, first, (second,)) == [2, 2]
    first.scale = 3.0
    assert run(kernel, first, (second,)) == [3, 2]
    second.scale = 4.0
    assert run(kernel, first, (second,)) == [3, 4]


def test_an_outer_value_that_changes_its_type_or_a_part_compiles_again():
    factor, table, holders = 100000, [100000], (SimpleNamespace(n=1),)

    @loomc.jit(workgroup=1)
    def kernel(out: Array[f32], a: Array[loomc.i32]):
        out[0] = a[0] * factor
        out[1] = a[0] * table[0] * holders[0].n

    a, wrapped = np.int32([100000]), float(np.float32(10**10 % 2**32))
    assert run(kernel, a) == [wrapped, wrapped]
    factor = 100000.0
    assert run(kernel, a) == [1e10, wrapped]
    table[0] = 100000.0
    assert run(kernel, a) == [1e10, 1e10]
    holders[0].n = 2
    assert run(kernel, a) == [1e10, 2e10]
    assert kernel.compile() is kernel.compile()


def test_a_loaded_module_outlasts_edits_to_what_it_uses(device, tmp_path):
    (tmp_path / "lib.flow").write_text("let K = 1.0\nfn twice(x)\n return 2 * x\nend")
    (tmp_path / "main.flow").write_text("use lib\nkernel(1) fn k(mut out: [f32])\n out[0] = K\n out[1] = twice(K)\nend")
    kernel = loomc.load(tmp_path / "main.flow")["k"]
    (tmp_path / "lib.flow").write_text("let K = 5.0")
    assert run(kernel, device=device) == [1, 2]


def test_lengths_are_those_of_the_arrays(device):
    @loomc.jit(workgroup=1)
    def kernel(out: Array[f32], a: Array, b: Array[f32]):
        out[0], out[1] = len(a), len(b)

    for dtype in (np.float16, np.float32):
        for first, second in [(3, 0), (0, 2), (4, 1), (0, 0), (1, 0)]:
            assert run(kernel, np.ones(first, dtype), device.zeros(second), device=device) == [first, second]


def test_assigning_never_changes_an_integer(reference):
    array = reference.zeros(2, loomc.u32)
    array.assign([1, 2**32 - 1])
    assert array.numpy().tolist() == [1, 2**32 - 1]
    for values in (np.array([2**40 + 1, 3]), [-1, 0]):
        with pytest.raises(ValueError, match="does not fit in uint32"):
            array.assign(values)
    with pytest.raises(TypeError, match="needs integers"):
        array.assign([0.5, 1])
    records = reference.zeros(1, [("a", "i4"), ("b", "f4")])
    records.assign(np.array([(0.5, 7)], [("b", "f8"), ("a", "i8")]))
    assert records.numpy().tolist() == [(7, 0.5)]
    with pytest.raises(ValueError, match="does not fit in int32"):
        records.assign(np.array([(2**40, 0)], [("a", "i8"), ("b", "f4")]))


def test_scalar_types_are_dtypes(reference):
    assert reference.array([1], loomc.f64).dtype == np.float64
    assert reference.empty(np.array([2, 3]), loomc.i32).shape == (2, 3)
    with pytest.raises(TypeError, match=r"loomc\.vec4f is no scalar type"):
        reference.zeros(1, loomc.vec4f)


def test_what_a_kernel_writes_must_fit_the_host_value(reference):
    kernel = wgsl("struct S { n: u32, v: array<f32> }", "S", "out[0] = 1; m.n = 70000; m.v[0] = 0.75;")
    frozen = floats(2)
    frozen.flags.writeable = False
    for member, message in [
        (np.zeros(2, np.int64), "as float32, which int64 cannot hold"),
        (frozen, "read-only"),
        (reference.zeros(2), "DeviceArray"),
    ]:
        with pytest.raises((TypeError, ValueError), match=f"'m' of main .*{message}.* in member 'v'"):
            run(kernel, {"n": 0, "v": member})
    given = {"n": 0, "v": [0, 0]}
    run(kernel, given)
    assert given == {"n": 70000, "v": [0.75, 0]}
    with pytest.raises(TypeError, match="which int16 cannot hold, in member 'n'"):
        run(wgsl("struct S { n: u32 }", "array<S>", "out[0] = 1; m[0].n = 70000;"), np.zeros(1, [("n", "i2")]))


def test_a_named_tuple_in_a_written_dict_is_replaced():
    given = {"p": Pair(1.5, 2)}
    run(wgsl("struct P { x: f32, n: i32 } struct S { p: P }", "S", "out[0] = 1; m.p.n++;"), given)
    assert given["p"]._asdict() == {"x": 1.5, "n": 3}


def test_plain_numbers_are_bytes_only_where_they_include_the_padding():
    kernel = wgsl("struct S { p: vec3f, v: vec3f }", "array<S>", "out[0] = m[1].p.x;")
    assert run(kernel, floats(3, 8))[0] == 8
    for given in (floats(4, 6), floats(24)):
        with pytest.raises(TypeError, match="needs a dict or a structured array with p, v"):
            run(kernel, given)
    with pytest.raises(ValueError, match=r"needs the shape \(n, 3\), not \(12,\)"):
        run(wgsl("", "array<vec3f>", "out[0] = m[1].x;"), floats(12))


@pytest.fixture
def glsl(tmp_path):
    if not shutil.which("glslangValidator"):
        lacking("glslang")

    def load(text, **options):
        (tmp_path / "k.comp").write_text(f"#version 450\nlayout(binding = 0) buffer Out {{ float o[]; }};\n{text}")
        subprocess.run(["glslangValidator", "-V", "--quiet", "k.comp", "-o", "k.spv"], cwd=tmp_path, check=True)
        return loomc.load(tmp_path / "k.spv", **options)

    return load


@pytest.mark.parametrize("block", ["buffer B { float a[]; }", "uniform B { float a[8]; }"])
def test_std140_arrays_are_padded(vulkan, glsl, block):
    kernel = glsl(f"layout(std140, binding = 1) {block}; void main() {{ o[0] = a[1]; o[1] = a.length(); }}")["main"]
    padded = np.zeros(8, kernel.dtype("a"))
    padded[:, 0] = floats(8)
    assert run(kernel, floats(8), device=vulkan) == run(kernel, vulkan.array(padded), device=vulkan) == [1, 8]


def test_a_binarys_write_through_modf_is_copied_back(vulkan, glsl):
    module = glsl("layout(binding = 1) buffer E { float e[]; }; void main() { o[0] = modf(2.5 + o[1], e[0]); }")
    whole = floats(1)
    assert (run(module["main"], whole, device=vulkan)[0], whole[0]) == np.modf(2.5)


def test_a_block_named_after_its_member_takes_that_members_value(vulkan, glsl):
    module = glsl("layout(binding = 1) uniform U { float x; }; void main() { o[0] = x; }")
    assert run(module["main"], x=2.0, device=vulkan) == [2, 0]


@pytest.mark.parametrize(
    ("length", "count"),
    [("N * 2", 8), ("(N - 11) / 2 + 9", 6), ("N > 3 ? 1 << N : 2", 16), ("gl_WorkGroupSize.y * N + 1", 13)],
)
def test_a_length_may_be_computed_from_specialisation_constants(glsl, length, count):
    module = glsl(
        f"""layout(local_size_x_id = 0, local_size_y = 3) in; layout(constant_id = 1) const int N = 4;
        shared float s[{length}]; void main() {{ s[1] = 2; barrier(); o[0] = s[1]; }}"""
    )
    assert module.reflection["entry_points"][0]["workgroup_bytes"] == 4 * count


def test_wgpu_refuses_a_buffer_whose_length_a_binary_would_misread(wgpu, glsl):
    text = "layout(binding = 1) buffer B { float a[]; }; void main() { o[0] = a.length(); }"
    kernel = glsl(text, unchanged=True)["main"]
    with pytest.raises(ValueError, match="'a' of main has 0 bytes"):
        run(kernel, floats(0), device=wgpu)


def test_a_workgroup_size_must_name_a_const():
    @loomc.jit(workgroup="BLOK")
    def kernel(out: Array[f32], BLOCK: Const):
        out[0] = BLOCK

    with pytest.raises(loomc.CompileError, match=r"(?s)'BLOK' is no Const parameter of kernel.*'BLOCK'"):
        run(kernel, 4)


def test_an_ir_builder_names_a_keyword_and_a_foreign_handle():
    first, second = loomc.IrBuilder(), loomc.IrBuilder()
    with pytest.raises(loomc.CompileError, match="block takes its arguments by position, not as 'label='"):
        first.block(label="entry")
    with pytest.raises(loomc.CompileError, match="argument 2 of store_output belongs to another IrBuilder"):
        second.store_output(second.block("entry"), first.load_input(first.block("entry")))


def test_float_atomics_work_in_workgroup_memory(device):
    @loomc.jit(workgroup=64)
    def total(out: Array[f32], values: Array[f32]):
        sums = loomc.shared(f32, 2)
        i = loomc.global_id().x
        loomc.atomic_add(sums[i % 2], values[i])
        loomc.barrier()
        if i < 2:
            out[i] = sums[i]

    assert run(total, floats(64), device=device) == floats(32, 2).sum(0).tolist()


@pytest.mark.parametrize("on_host", [False, True])
def test_put_overwrites_a_run_and_nothing_else(device, on_host):
    array, other = device.empty((2, 4), np.uint16, on_host=on_host), device.empty(3, np.uint16, on_host=on_host)
    array.assign(np.zeros((2, 4), np.uint16))
    assert array.on_host == (on_host and device.kind in ("vulkan", "cuda"))
    other.assign([7, 8, 9])
    array.put(np.uint16([1, 2, 3]), 1)
    array.put(other, 5)
    other.assign([0, 0, 0])
    assert array.numpy().tolist() == [[0, 1, 2, 3], [0, 7, 8, 9]]
    with pytest.raises(ValueError, match="3 elements from 6 on do not fit in an array of 8"):
        array.put(other, 6)
    with pytest.raises(ValueError, match="from -1 on"):
        array.put(other, -1)
    with pytest.raises(TypeError, match="float64 into one of uint16"):
        array.put(np.zeros(1))
    with pytest.raises(ValueError, match="overlap"):
        array.put(array, during=list)


def test_a_copy_beside_launches_is_after_earlier_work_and_before_later_work(device):
    add = loomc.compile(
        "kernel fn add(x: [u32], mut y: [u32])\n y[global_id().x] = 3 * y[global_id().x] + x[global_id().x]\nend",
        lang="flow",
    )["add"]
    count = 1 << (22 if device.is_gpu else 10)
    parts = np.random.default_rng(0).integers(0, 1 << 32, (7, count), np.uint32)
    pinned = [device.empty(count, np.uint32, on_host=True) for _ in parts]
    for array, part in zip(pinned, parts, strict=True):
        array.assign(part)
    total, slots = device.zeros(count, np.uint32), [device.array(parts[0]), device.empty(count, np.uint32)]
    for source in [*pinned[1:-1], parts[-1]]:
        slots[1].put(source, during=lambda: add(slots[0], total, threads=count))
        slots.reverse()
    add(slots[0], total, threads=count)
    assert np.array_equal(total.numpy(), sum(part * np.uint32(3**k) for k, part in enumerate(parts[::-1])))

    with pytest.raises(ZeroDivisionError):
        total.put(pinned[2], during=lambda: 1 / 0)
    assert np.array_equal(total.numpy(), parts[2])
    with pytest.raises(loomc.runtime.DeviceError, match="while recording"):
        device.record(lambda: total.put(pinned[0], during=list))


def test_free_bytes_are_within_the_memory_or_unknown(device):
    if device.kind in ("wgpu", "reference"):
        assert device.free_bytes is None
    else:
        held = device.empty(64 << 20, np.uint8)
        assert 0 < device.free_bytes <= device._backend.limits.memory_bytes - held.nbytes


@pytest.mark.parametrize("length", [1, 3])
def test_a_struct_that_ends_in_an_array_stays_on_the_device(device, length):
    body = "m.count = arrayLength(&m.items); m.items[0].y += 5; out[0] = m.items[m.count - 1].x;"
    kernel = wgsl("struct Queue { count: u32, items: array<vec2f> }", "Queue", body)
    dtype, items, out = kernel.dtype("m", length), floats(length, 2), device.zeros(1)
    # WGSL aligns a vec2f to 8 bytes.
    assert (dtype.fields["items"][1], dtype.itemsize) == (8, 8 + 8 * length)
    queue = device.array({"count": 0, "items": items}, dtype)
    device.record(lambda: kernel(out, queue, groups=1)).replay()
    items[0, 1] += 5
    assert (queue.numpy()["count"], float(out)) == (length, items[-1, 0])
    assert np.array_equal(queue.numpy()["items"], items)
    packed = np.dtype([("count", "u4"), ("items", "f4", (length, 2))])
    for wrong in (device.zeros(2, dtype), device.zeros((), packed)):
        with pytest.raises(TypeError, match=r"one element of the kernel's dtype\('m', length\)"):
            kernel(out, wrong, groups=1)
    for arguments in (["m"], ["m", -1], ["out", 3]):
        with pytest.raises(ValueError, match="ends in an array of any length"):
            kernel.dtype(*arguments)
