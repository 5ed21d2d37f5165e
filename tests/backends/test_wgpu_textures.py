"""wgpu's own textures, running the source, say what loomc's launches and its exported code must give."""

from importlib import import_module

import numpy as np
import pytest

import loomc
from loomc.backends import spirv_tools as tools

COUNT = 64
FEATURES = {"float32-filterable", "texture-adapter-specific-format-features"}


@pytest.fixture(scope="module")
def gpu():
    adapter = import_module("wgpu").gpu.request_adapter_sync()
    return adapter.request_device_sync(required_features=[each for each in adapter.features if each in FEATURES])


def real_texture(gpu, layout, levels, format_):
    dimension, axes = layout["dimension"], {"1d": 1, "2d": 2, "cube-array": 4}.get(layout["dimension"], 3)

    def size(level):
        *outer, height, width = (1, *level.shape[:axes])
        return width, height, int(np.prod(outer))

    texture = gpu.create_texture(
        size=size(levels[0]),
        dimension=dimension if dimension in ("1d", "3d") else "2d",
        format=format_,
        mip_level_count=len(levels),
        usage=f"COPY_DST|COPY_SRC|{'STORAGE' if layout['format'] else 'TEXTURE'}_BINDING",
    )

    def copy(number):
        _, height, depth = extent = size(levels[number])
        rows = {"bytes_per_row": levels[number].nbytes // height // depth, "rows_per_image": height}
        return {"texture": texture, "mip_level": number}, rows, extent

    for number, level in enumerate(levels):
        place, rows, extent = copy(number)
        gpu.queue.write_texture(place, level, rows, extent)
    return texture.create_view(dimension=dimension), lambda: gpu.queue.read_texture(*copy(0))


def run_real(gpu, code, bindings, args, format_, options):
    """Gives what the last argument holds afterwards."""
    stage = {"module": gpu.create_shader_module(code=code), "entry_point": "main"}
    pipeline, entries = gpu.create_compute_pipeline(layout="auto", compute=stage), []
    for binding, arg in zip(bindings, args, strict=True):
        layout = binding["layout"]
        if layout["type"] == "texture":
            resource, read = real_texture(gpu, layout, arg if isinstance(arg, list) else [arg], format_)
        elif layout["type"] == "sampler":
            modes = dict(zip(("address_mode_u", "address_mode_v", "address_mode_w"), options["address"], strict=True))
            filters = {
                each: options.get(each, options["filter"]) for each in ("mag_filter", "min_filter", "mipmap_filter")
            }
            resource = gpu.create_sampler(**modes, **filters, compare=options.get("compare"))
        else:
            buffer = gpu.create_buffer_with_data(data=arg, usage="STORAGE|COPY_SRC")
            resource, read = {"buffer": buffer}, lambda buffer=buffer: gpu.queue.read_buffer(buffer)
        entries.append({"binding": binding["binding"], "resource": resource})
    encoder = gpu.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline)
    compute.set_bind_group(0, gpu.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries))
    compute.dispatch_workgroups(1)
    compute.end()
    gpu.queue.submit([encoder.finish()])
    return np.frombuffer(read(), args[-1].dtype).reshape(args[-1].shape)


def source_of(declarations, body):
    bound = "".join(f"@group(0) @binding({at}) {each};\n" for at, each in enumerate(declarations))
    return f"{bound}@compute @workgroup_size({COUNT}) fn main(@builtin(local_invocation_index) i: u32) {{ {body} }}"


def compare(gpu, devices, source, args, format_, settings=(None,), tolerance=0.0):
    module, for_naga = loomc.compile(source), loomc.compile(source, target="wgpu").spirv
    bindings = module.reflection["entry_points"][0]["bindings"]
    tools.validate(module.spirv)
    for options in settings:
        expected = run_real(gpu, source, bindings, args, format_, options)
        assert not np.array_equal(expected, args[-1])
        for code in (module.wgsl, for_naga):
            np.testing.assert_array_equal(run_real(gpu, code, bindings, args, format_, options), expected)
        for device in devices:
            found, given = args[-1].copy(), [loomc.Sampler(**options) if each is None else each for each in args[:-1]]
            module["main"](*given, found, groups=1, device=device)
            np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0, err_msg=f"{device} {options}")


SETTINGS = [
    {"filter": "nearest", "address": ("repeat", "mirror-repeat", "clamp-to-edge")},
    {"filter": "linear", "address": ("mirror-repeat", "clamp-to-edge", "repeat")},
    {"filter": "linear", "address": ("repeat",) * 3, "min_filter": "nearest", "mipmap_filter": "nearest"},
]
#: The type, the format, the shape of the first level, the axes that shrink, and the calls.
SAMPLED = [
    (
        "texture_2d<f32>",
        "rgba8unorm",
        (6, 9, 4),
        (0, 1),
        "textureSampleLevel(t, s, p.xy, p.w, vec2(-3, 2)); textureGather(2, t, s, p.xy, vec2(1, -8));"
        "textureSampleBaseClampToEdge(t, s, p.xy); textureLoad(t, vec2(i % 4, i % 3), 1);"
        "textureSampleGrad(t, s, p.xy, vec2(4.0 / 9, 0), vec2(0, 0.1));"
        "vec4f(vec2f(textureDimensions(t, 2)), f32(textureNumLevels(t)), 0)",
    ),
    (
        "texture_2d_array<f32>",
        "rg16float",
        (3, 5, 8, 2),
        (1, 2),
        "textureSampleLevel(t, s, p.xy, i32(i % 5) - 1, p.w); textureGather(3, t, s, p.xy, i % 4);"
        "textureLoad(t, vec2(i % 2, 0), i % 3, i % 3)",
    ),
    ("texture_3d<f32>", "r32float", (4, 5, 7), (0, 1, 2), "textureSampleLevel(t, s, p.xyz, p.w, vec3(1, 0, -2))"),
    (
        "texture_cube<f32>",
        "rgba32float",
        (6, 8, 8, 4),
        (1, 2),
        "textureSampleLevel(t, s, d, min(p.w, 1)); textureGather(1, t, s, d)",
    ),
    ("texture_cube_array<f32>", "r32float", (2, 6, 4, 4), (2, 3), "textureSampleLevel(t, s, d, i % 3, 0)"),
    ("texture_2d<i32>", "rg16sint", (4, 4, 2), (0, 1), "vec4f(textureLoad(t, vec2(i % 4, i / 16), 0))"),
    ("texture_1d<u32>", "r8uint", (7,), (), "vec4f(textureLoad(t, i % 7, 0))"),
    (
        "texture_depth_2d",
        "depth16unorm",
        (5, 6),
        (0, 1),
        "vec4(textureSampleCompareLevel(t, s, p.xy, fract(p.z))); textureGatherCompare(t, s, p.xy, fract(p.z));"
        "vec4(textureLoad(t, vec2(i % 6, i % 5), 0))",
    ),
]


def random_texels(rng, format_, shape):
    bits = "".join(filter(str.isdigit, format_))
    if "float" in format_:
        return rng.random(shape).astype(f"float{bits}")
    limits = np.iinfo(f"{'' if format_.endswith(('sint', 'snorm')) else 'u'}int{bits}")
    return rng.integers(limits.min, limits.max, shape, limits.dtype, endpoint=True)


@pytest.mark.parametrize(("type_", "format_", "shape", "shrinking", "calls"), SAMPLED, ids=[x[0] for x in SAMPLED])
def test_sampled_textures(wgpu, vulkan, reference, spirv_tools, gpu, type_, format_, shape, shrinking, calls):
    rng, calls = np.random.default_rng(1), calls.split(";")
    shapes = [[max(n >> level, 1) if at in shrinking else n for at, n in enumerate(shape)] for level in range(3)]
    levels = [random_texels(rng, format_, each) for each in shapes[: 3 if shrinking else 1]]
    points = rng.uniform((-1.5, -1.5, -1.5, -1), (2.5, 2.5, 2.5, 3), (COUNT, 4)).astype(np.float32)
    # Hardware may round a level to sixteenths, so none is nearer than that to where the filter or the mip changes.
    points[:, 3] = (np.floor(points[:, 3] * 8) + 0.5) / 8
    # Directions cross the edges of a cube but keep off its corners, where implementations may differ.
    body = "let p = points[i]; let e = vec3(p.x - 0.5, p.y - 0.5, 0.2 * (p.z - 0.5) * length(p.xy - 0.5));"
    body += "let d = select(select(e, e.zxy, i % 3 == 1), e.yzx, i % 3 == 2);"
    body += "".join(f"out[i * {len(calls)} + {at}] = {call};" for at, call in enumerate(calls))
    compares, samples = "depth" in type_, ", s, " in body
    declarations = [f"var t: {type_}", *[f"var s: sampler{'_comparison' * compares}"] * samples]
    declarations += ["var<storage> points: array<vec4f>", "var<storage, read_write> out: array<vec4f>"]
    settings = [{**each, "compare": "greater"} if compares else each for each in SETTINGS[: 3 if samples else 1]]
    args = [levels, *[None] * samples, points, np.zeros((COUNT * len(calls), 4), np.float32)]
    # Hardware weighs texels with about 8 bits.
    compare(gpu, (vulkan, wgpu, reference), source_of(declarations, body), args, format_, settings, 0.012 * samples)


STORED = [
    ("2d", "rgba8unorm", (8, 8, 4)),
    ("2d_array", "rgba16float", (4, 2, 8, 4)),
    ("3d", "rgba8snorm", (4, 2, 8, 4)),
    ("1d", "rg32uint", (64, 2)),
    ("2d", "rg8sint", (8, 8, 2)),
]


@pytest.mark.parametrize(("dimension", "format_", "shape"), STORED, ids=[each[1] for each in STORED])
def test_storage_textures(wgpu, vulkan, reference, spirv_tools, gpu, dimension, format_, shape):
    rng = np.random.default_rng(2)
    place = {"1d": "J", "2d": "vec2(J % 8, J / 8)", "3d": "vec3(J % 8, J / 8 % 2, J / 16)"}.get(dimension)
    place = place or "vec2(J % 8, J / 8 % 2), J / 16"
    change = "/ 2 + 1" if "int" in format_ else "* 2"
    body = f"let x = textureLoad(a, {place.replace('J', '(63 - i)')});"
    body += f"textureStore(b, {place.replace('J', 'i')}, x.yxwz {change});"
    declarations = [
        f"var {name}: texture_storage_{dimension}<{format_}, {mode}>" for name, mode in (("a", "read"), ("b", "write"))
    ]
    args = [random_texels(rng, format_, shape) for _ in "ab"]
    compare(gpu, (vulkan, wgpu, reference), source_of(declarations, body), args, format_)


def test_loops_and_barriers_around_textures(wgpu, vulkan, reference, spirv_tools, gpu):
    declarations = ["var a: texture_2d<f32>", "var b: texture_storage_2d<r32float, read_write>"]
    body = """let own = vec2(i % 8, i / 8);
        for (var k = 0u; k < textureDimensions(a).x; k++) {
            if k != own.x { add(own, textureLoad(a, vec2(k, own.y), 0).x); }
            add(own, textureLoad(b, own).x);
        }
        for (var turn = 0; turn < 3; turn++) {
            textureBarrier();
            tile[i] = textureLoad(b, own.yx).x;
            textureBarrier();
            workgroupBarrier();
            add(own, tile[63 - i]);
            workgroupBarrier();
        }"""
    helpers = """var<workgroup> tile: array<f32, 64>;
        fn add(at: vec2u, x: f32) {
            textureStore(b, at, textureLoad(b, at) + x);
        }"""
    rng = np.random.default_rng(3)
    args = [rng.integers(9, size=shape).astype(np.float32) for shape in ((8, 11), (8, 8))]
    compare(gpu, (vulkan, wgpu, reference), source_of(declarations, body) + helpers, args, "r32float")


def test_exported_code_gives_zero_out_of_range(wgpu, vulkan, spirv_tools, gpu):
    image = np.arange(1, 17, dtype=np.float32).reshape(4, 4)
    body = "out[i] = textureLoad(t, vec2(i32(i % 8) - 2, 1), i32(i / 8) - 1);"
    source = source_of(["var t: texture_2d<f32>", "var<storage, read_write> out: array<vec4f>"], body)
    module, expected = loomc.compile(source, target="wgpu"), np.zeros((8, 8, 4), np.float32)
    expected[1, 2:6, 0], expected[2, 2:4, 0] = image[1], -image[1, :2]
    expected[..., 3] = expected[..., 0] != 0
    args, bindings = [[image, -image[:2, :2]], np.ones_like(expected)], module.reflection["entry_points"][0]["bindings"]
    for code in (module.wgsl, module.spirv):
        np.testing.assert_array_equal(run_real(gpu, code, bindings, args, "r32float", None), expected)


def test_textures_that_optimising_leaves_unused_stay_in_the_layout(wgpu, gpu):
    declarations = ["var t: texture_2d<f32>", "var<storage, read_write> out: array<u32>"]
    module = loomc.compile(source_of(declarations, "_ = textureLoad(t, vec2(i), 0); out[i] = i;"), target="wgpu")
    args, bindings = [np.ones((2, 2, 4), np.uint8), np.zeros(COUNT, np.uint32)], module.reflection["entry_points"][0]
    for code in (module.wgsl, module.spirv):
        assert run_real(gpu, code, bindings["bindings"], args, "rgba8unorm", None).tolist() == [*range(COUNT)]
