"""Arrays bound to textures, against NumPy. tests/backends/test_wgpu_textures.py has real textures to compare with."""

import re

import numpy as np
import pytest

import loomc
from loomc.backends import spirv_tools as tools
from loomc.driver.options import Options
from loomc.jit.textures import as_hosted
from loomc.runtime import Pool, Session, SessionError
from loomc.support.textures import FORMATS

OUT = "var<storage, read_write> out: array<vec4f>"


def module_of(declarations, body, functions="", **options):
    bound = "".join(f"@group(0) @binding({at}) {each};\n" for at, each in enumerate(declarations))
    head = "@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u)"
    return loomc.compile(f"{bound}{functions}\n{head} {{ let i = id.x;\n{body} }}", **options)


def reader():
    body = (
        "let w = textureDimensions(t).x; if i < arrayLength(&out) { out[i] = textureLoad(t, vec2(i % w, i / w), 0); }"
    )
    return module_of(["var t: texture_2d<f32>", OUT], body)["main"]


def sampler():
    functions = (
        "fn at(t: texture_2d<f32>, s: sampler, p: vec4f) -> vec4f { return textureSampleLevel(t, s, p.xy, p.z); }"
    )
    body = "let same = t; if i < arrayLength(&out) { out[i] = at(same, s, out[i]); }"
    return module_of(["var s: sampler", "var t: texture_2d<f32>", OUT], body, functions)["main"]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16, np.float16, np.float32])
def test_the_dtype_and_the_channels_give_the_format(device, dtype):
    rng = np.random.default_rng(1)
    for shape in (3, 5), (3, 5, 2), (8, 8, 4):
        if np.dtype(dtype).kind == "f":
            values = image = rng.standard_normal(shape).astype(dtype)
        else:
            image = rng.permutation(1 << 16)[: np.prod(shape)].astype(dtype).reshape(shape)
            values = np.maximum(image / np.iinfo(dtype).max, -1)
        expected = np.tile(np.float32([0, 0, 0, 1]), (shape[0] * shape[1], 1))
        expected[:, : values.size // len(expected)] = values.reshape(len(expected), -1)
        for given in image, device.array(image):
            reader()(given, out := np.zeros_like(expected), threads=len(out), device=device)
            np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    "pair", [(np.inf, 1), (1, -np.inf), (np.inf, np.inf), (np.nan, 1), (3e38, -3e38), (1e9, 1), (0.1, 0.1)], ids=str
)
def test_a_filter_weighs_texels_of_any_size(device, pair):
    shares, image = np.array([2**-10, 0.3125, 0.5, 1 - 2**-23]), np.float32([pair])
    out = np.float32([(0.25 + each / 2, 0.5, 0, 0) for each in shares])
    sampler()(loomc.Sampler("linear"), image, out, groups=1, device=device)
    expected = (1 - shares) * float(image[0, 0]) + shares * float(image[0, 1])
    np.testing.assert_allclose(out[:, 0], expected.astype(np.float32), rtol=0 if pair[0] == pair[1] else 1e-6)


def bilinear(image, points, mode):
    height, width = image.shape
    padded = np.pad(image.astype(float), ((2 * height,) * 2, (2 * width,) * 2), mode)
    x, y = ((points[:, :2] + 2) * (width, height) - 0.5).T
    rows = np.array([np.interp(x, np.arange(5 * width), row) for row in padded])
    return np.array([np.interp(at, np.arange(5 * height), column) for at, column in zip(y, rows.T, strict=True)])


@pytest.mark.parametrize(
    ("address", "mode"), [("clamp-to-edge", "edge"), ("repeat", "wrap"), ("mirror-repeat", "symmetric")]
)
def test_trilinear_filtering(device, address, mode):
    rng = np.random.default_rng(2)
    levels = [rng.random(shape, np.float32) for shape in ((5, 7), (2, 3), (1, 1))]
    points = rng.uniform((-1, -1, -0.5, 0), (2, 2, 2.5, 1), (64, 4)).astype(np.float32)
    columns = np.array([bilinear(each, points, mode) for each in levels]).T
    expected = [np.interp(point[2], range(3), column) for point, column in zip(points, columns, strict=True)]
    for given in levels, [device.array(each) for each in levels]:
        sampler()(loomc.Sampler("linear", address), given, out := points.copy(), groups=1, device=device)
        np.testing.assert_allclose(out[:, 0], expected, atol=2e-6)
        assert (out[:, 1:] == [0, 0, 1]).all()


def test_out_of_range_loads_give_zero_and_stores_do_nothing(device):
    body = """let at = vec2(i32(i % 4) - 1, i32(i / 4 % 4) - 1); let layer = i32(i / 16) - 1;
        out[i] = textureLoad(a, at, layer, 0) + textureLoad(a, at, layer, 1);
        textureStore(b, at, layer, vec4(i));"""
    declarations = ["var a: texture_2d_array<f32>", "var b: texture_storage_2d_array<r32uint, write>", OUT]
    a, b, out = np.ones((2, 2, 2, 4), np.float32), np.zeros((2, 2, 2), np.uint32), np.ones((4, 4, 4, 4), np.float32)
    module_of(declarations, body)["main"](a, b, out, groups=1, device=device)
    np.testing.assert_array_equal(out, np.pad(a, [(1, 1)] * 3 + [(0, 0)]))
    np.testing.assert_array_equal(b, np.arange(64).reshape(4, 4, 4)[1:3, 1:3, 1:3])


def test_stores_convert_and_saturate(device):
    formats = ["r8unorm", "bgra8unorm", "rg16snorm", "r16float", "rgba8sint", "rg8uint"]
    declarations = [f"var t{at}: texture_storage_1d<{each}, write>" for at, each in enumerate(formats)]
    values = ["x"] * 4 + ["vec4i(x * 200)", "vec4u(x * 200)"]
    body = "let x = out[i % 7];" + "".join(f"textureStore(t{at}, i, {each});" for at, each in enumerate(values))
    kernel = module_of([*declarations, OUT], body)["main"]
    x = np.random.default_rng(3).uniform(-1.5, 1.5, (7, 4)).astype(np.float32)
    found = [np.ones(7, kernel.dtype(f"t{at}")) for at in range(len(formats))]
    kernel(*found, x, groups=1, device=device)
    unorm = np.rint(x.clip(0, 1) * 255)
    expected = [unorm[:, 0], unorm[:, [2, 1, 0, 3]], np.rint(x[:, :2].clip(-1, 1) * 32767), np.float16(x[:, 0])]
    expected += [np.trunc(x * 200).clip(-128, 127), np.trunc(x[:, :2] * 200).clip(0, 255)]
    for format_, ours, theirs in zip(formats, found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3 * ("float" in format_), err_msg=format_)


BARRIER = """let old = textureLoad(t, i); textureStore(t, i, old + 1); textureStore(t, i, textureLoad(t, i) * 2);
    textureBarrier(); let other = textureLoad(t, 63 - i); textureBarrier(); textureStore(t, i, other);"""


def test_a_barrier_orders_a_texture(device):
    t = np.arange(64, dtype=np.int32)
    module_of(["var t: texture_storage_1d<r32sint, read_write>"], BARRIER)["main"](t, groups=1, device=device)
    np.testing.assert_array_equal(t, (np.arange(64)[::-1] + 1) * 2)


def test_exported_accesses_keep_their_order(spirv_tools):
    module = module_of(["var t: texture_storage_1d<r32sint, read_write>"], BARRIER)
    order = "Load Store Load Store Barrier Load Barrier Store"
    assert " ".join(re.findall(r"texture(Load|Store|Barrier)", module.wgsl)) == order
    tools.validate(module.spirv)


def test_samples_layers_and_depths(device, spirv_tools):
    declarations = ["var m: texture_multisampled_2d<u32>", "var d: texture_depth_cube_array", "var s: sampler", OUT]
    body = """if i < 5 { out[i] = vec4(f32(textureLoad(m, vec2(1, 2), i).y), f32(textureNumSamples(m)),
        f32(textureNumLayers(d)), textureSampleLevel(d, s, vec3(0, -1, 0), i, 0)); }"""
    m, out = np.arange(72, dtype=np.uint8).reshape(3, 3, 4, 2), np.zeros((5, 4), np.float32)
    d, module = np.arange(18, dtype=np.float32).reshape(3, 6, 1, 1), module_of(declarations, body)
    module["main"](m, d, loomc.Sampler(), out, groups=1, device=device)
    assert out.T.tolist() == [[*m[2, 1, :, 1], 0], [4] * 5, [3] * 5, [*d[[0, 1, 2, 2, 2], 3, 0, 0]]]
    tools.validate(module.spirv)


def test_recordings_and_variants_keep_the_results(vulkan):
    rng, kernel, linear = np.random.default_rng(4), sampler(), loomc.Sampler("linear", "repeat")
    image, points = rng.integers(256, size=(9, 5, 4), dtype=np.uint8), rng.random((1 << 14, 4), np.float32)
    kernel(linear, image, expected := points.copy(), threads=len(points), device=vulkan)
    texture, out = vulkan.array(image), vulkan.array(points)
    vulkan.record(lambda: kernel(linear, texture, out, threads=len(points))).replay()
    np.testing.assert_array_equal(out.numpy(), expected)
    # The same memory in another shape is another texture.
    for given in texture, texture, texture.reshape(5, 9, 4):
        out.assign(points)
        kernel(linear, given, out, threads=len(points))
        assert np.array_equal(out.numpy(), expected) == (given is texture)


def test_autotune_takes_textures(reference):
    declarations = ["var t: texture_1d<f32>", "var w: texture_storage_1d<r32float, write>"]
    body = "for (var k = 0u; k < 4; k += STEP) { textureStore(w, i, 2 * textureLoad(t, i, 0)); }"
    tuned = loomc.autotune(STEP=[1, 2])(module_of(declarations, body, "override STEP = 1u;")["main"])
    t, w = np.float32([1, 2, 3]), np.zeros(3, np.float32)
    assert len(tuned.tune(t, w, groups=1, device=reference)) == 2
    tuned(t, w=w, groups=1, device=reference)
    assert w.tolist() == [2, 4, 6]


def test_the_reflection_describes_them():
    module = module_of(
        ["var t: texture_depth_2d_array", "var s: sampler_comparison", "var w: texture_storage_3d<rg32float, write>"],
        "textureStore(w, id, textureGatherCompare(t, s, vec2f(), i, 0.5));",
    )
    (entry,) = module.reflection["entry_points"]
    t, s, w = entry["bindings"]
    assert [(x["space"], x["access"], x["written"]) for x in (t, s, w)] == [
        *[("handle", "read", False)] * 2,
        ("handle", "write", True),
    ]
    assert (t["layout"]["dimension"], t["layout"]["sample_type"], t["layout"]["format"]) == ("2d-array", "depth", None)
    assert (s["layout"], w["layout"]["format"]) == ({"type": "sampler", "comparison": True}, "rg32float")
    hosted = module._builds.get(Options(hosted=True, backend="reference")).kernels["main"].reflection
    assert as_hosted(entry)["bindings"] == hosted["entry_points"][0]["bindings"]


def test_every_format_is_valid_spirv(spirv_tools):
    declarations = [f"var {each}_: texture_storage_2d<{each}, read_write>" for each in FORMATS]
    body = "".join(f"textureStore({each}_, id.xy, textureLoad({each}_, id.yx));" for each in FORMATS)
    code = module_of(declarations, body, opt=0).spirv
    tools.validate(code)
    assert np.count_nonzero(np.frombuffer(code, np.uint32) == 9 << 16 | 25) == len(FORMATS)  # OpTypeImage


IMAGE, NEAREST = np.zeros((4, 4, 4), np.uint8), loomc.Sampler()


@pytest.mark.parametrize(
    ("state", "image", "error", "message"),
    [
        (NEAREST, IMAGE[..., :3], ValueError, r"needs the shape \(height, width, 1 or 2 or 4\), not \(4, 4, 3\)"),
        (NEAREST, IMAGE[0, 0], ValueError, "needs the shape"),
        (NEAREST, IMAGE[:0], ValueError, "cannot be empty"),
        (NEAREST, IMAGE.astype(float), TypeError, "or float32, not of float64"),
        (NEAREST, [[1.0]], TypeError, "needs an array, not list"),
        (NEAREST, [IMAGE, IMAGE], ValueError, r"needs the shape \(2, 2, 4\) and uint8 at mip level 1"),
        (NEAREST, [IMAGE[:1, :1]] * 2, ValueError, "has 2 mip levels"),
        ("linear", IMAGE, TypeError, "argument 's' of main is a sampler, so it needs a loomc.Sampler, not str"),
        (loomc.Sampler(compare="less"), IMAGE, ValueError, "is a plain sampler"),
    ],
)
def test_wrong_arguments(reference, state, image, error, message):
    with pytest.raises(error, match=message):
        sampler()(state, image, np.zeros(4, np.float32), groups=1, device=reference)


def test_what_has_no_textures_says_so(reference):
    with pytest.raises(ValueError, match="filter must be one of 'nearest', 'linear', not 'cubic'"):
        loomc.Sampler("cubic")
    module = module_of(["var t: texture_2d_array<f32>", OUT], "out[i].x = f32(textureNumLayers(t));")
    with pytest.raises(loomc.CompileError, match=r"(?s)1:27.*cannot export textures or samplers, such as 't'"):
        module.emit("ptx")
    with pytest.raises(loomc.CompileError, match="counts the layers"):
        _ = module_of(
            ["var t: texture_2d_array<f32>", OUT], "out[i].x = f32(textureNumLayers(t));", target="wgpu"
        ).spirv
    with pytest.raises(TypeError, match="a loom has only buffers"):
        Pool(reference).boot(globals_size=4).dispatch(module["main"], groups=1)
    with Session("reference") as session:
        session.load(module)
        with pytest.raises(SessionError, match="a session binds only buffers"):
            session.invoke("main", IMAGE, np.zeros(4, np.float32), groups=1)
    packed = module_of(["var t: texture_storage_1d<rgb10a2unorm, write>"], "textureStore(t, i, vec4f());")
    with pytest.raises(TypeError, match="can export that format"):
        packed["main"](IMAGE[0], groups=1, device=reference)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("_ = textureLoad(t, id.xy);", "with texture_2d<f32>, textureLoad takes (texture, coords, level), not 2"),
        ("_ = textureLoad(t, vec2f(), 0);", "'coords' of textureLoad must be vec2<i32> or vec2<u32>, not vec2<f32>"),
        ("_ = textureLoad(w, id.xy);", "textureLoad cannot take texture_storage_2d<r32uint, write>"),
        ("textureStore(w, id.xy, vec4f());", "'value' of textureStore must be vec4<u32>, not vec4<f32>"),
        ("_ = textureSampleLevel(t, t, vec2f(), 0);", "must be sampler, not texture_2d<f32>"),
        ("_ = textureSampleLevel(t, s, vec2f(), 0, vec2(8));", "'offset' of textureSampleLevel must be from -8 to 7"),
        ("_ = textureGather(i, t, s, vec2f());", "'component' of textureGather must be a constant expression"),
        ("_ = textureSample(t, s, vec2f());", "use textureSampleLevel"),
        ("_ = textureNumLayers(t);", "textureNumLayers cannot take texture_2d<f32>"),
        ("_ = textureDimensions(&t);", "a texture or a sampler has no address"),
        ("_ = *t;", "which is not a pointer"),
        ("_ = t.x;", "texture_2d<f32> has no member 'x'"),
        ("var copy = t;", "a variable cannot hold texture_2d<f32>"),
        ("_ = array<sampler, 2>();", "an array cannot hold sampler"),
        ("} fn f(x: texture_2d<bool>) {", "it can hold f32, i32 or u32"),
        ("} fn f(x: texture_storage_2d<rgba8, write>) {", "'rgba8' is not a texel format"),
        ("} var x: sampler; fn f() {", "sampler needs both @group and @binding"),
        ("} var<private> x: sampler; fn f() {", "sampler has no address space"),
        ("_ = x; } @group(1) @binding(0) var x: texture_external; fn f() {", "'texture_external' is not supported"),
    ],
)
def test_wrong_source(body, message):
    declarations = ["var t: texture_2d<f32>", "var s: sampler", "var w: texture_storage_2d<r32uint, write>"]
    with pytest.raises(loomc.CompileError, match=rf"(?s):6:\d+.*{re.escape(message)}"):
        module_of(declarations, body, strict=True)
