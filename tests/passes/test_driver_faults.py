"""Valid kernels that NVIDIA's drivers get wrong, or crash on, unless loomc writes them another way."""

import numpy as np
import pytest

import loomc

pytestmark = [pytest.mark.parametrize("opt", [0, 2]), pytest.mark.filterwarnings("ignore:.*out-of-bounds")]

GIVEN = np.array([0x0F2D35F9, 0x80000001, 0xFFFF, 3, 0, 1, 2, 0xFFFFFFFE], np.uint32)
NUMBERS = list(enumerate(GIVEN.tolist()))
UNIFORM = 0xD75E32EB


def run(body, device, opt, declarations=""):
    source = f"""{declarations}
        struct Params {{ word: u32 }}
        @group(0) @binding(0) var<uniform> params: Params;
        @group(0) @binding(1) var<storage, read_write> data: array<u32>;
        @compute @workgroup_size(8) fn main(@builtin(local_invocation_id) id: vec3u) {{
            let i = id.x; let x = data[i]; _ = params; {body}
        }}"""
    data = GIVEN.copy()
    loomc.compile(source, opt=opt)["main"]({"word": UNIFORM}, data, groups=1, device=device)
    return data.tolist()


def test_a_loop_carries_a_bool_from_before_it(device, opt):
    body = """
        var flag = false;
        let small = f32(x & 7) == 3.0;
        for (var run = (x >> 6) & 1; run <= 3; run += 2) {
            flag = small;
            data[arrayLength(&data) + i] += min(run, 33);
        }
        data[i] = 3 * u32(flag);"""
    assert run(body, device, opt) == [3 * (x & 7 == 3) for _, x in NUMBERS]


def test_nested_loops_carry_a_bool_from_before_them(device, opt):
    body = """
        var flag = true;
        for (var outer = 0u; outer < 3; outer++) {
            let large = min(x, outer) >= x - 4;
            var run = params.word & 1;
            while run <= 2 && run > 0 { run += 2; flag = large; }
        }
        data[i] = u32(flag);"""
    assert run(body, device, opt) == [int(min(x, 2) >= (x - 4) % 2**32) for _, x in NUMBERS]


def test_an_array_of_one_uniform_is_indexed(device, opt):
    body = "let one = array<u32, 1>(params.word); data[i] = 3 * one[i * 2];"
    assert run(body, device, opt) == [3 * UNIFORM % 2**32] + [0] * 7


def test_a_table_of_constants_is_changed_after_it_is_read(device, opt):
    table = "var<private> table = array(vec4u(2, 0, 9, 8), vec4u(0, 9, 3, 7), vec4u(1, 1, 6, 5));"
    body = "data[i] = table[i % 3].w; workgroupBarrier(); table[2].w = 3;"
    assert run(body, device, opt, table) == [(8, 7, 5)[i % 3] for i in range(8)]
    again = f"{body} data[i] += 16 * table[x % 3].w;"
    assert run(again, device, opt, table) == [(8, 7, 5)[i % 3] + 16 * (8, 7, 3)[x % 3] for i, x in NUMBERS]
    looped = "data[i] = table[i % 3].w; for (var k = 0u; k < 2; k++) { table[k + 1][k + 2] = k; }"
    found = run(f"{looped} data[i] += 16 * table[i % 3].w;", device, opt, table)
    assert found == [(8 + 16 * 8, 7 + 16 * 7, 5 + 16 * 1)[i % 3] for i in range(8)]


def test_a_vector_of_equal_integers_is_divided(device, opt):
    body = "data[i] = (max(vec2(i, x), vec2(3, 65535)) * (vec2(x) / vec2(7, 7))).y;"
    assert run(body, device, opt) == [max(x, 65535) * (x // 7) % 2**32 for _, x in NUMBERS]


def test_a_value_is_inverted_where_a_test_has_fixed_it(device, opt):
    body = "if i == 3 { data[i] = ~i & params.word; } else if i == 5 { data[i] = (i ^ 0xffffffff) | x; }"
    assert run(body, device, opt)[3:6] == [~3 & UNIFORM, 0, (~5 | 1) % 2**32]


@pytest.mark.parametrize(
    "inverse",
    [
        "~i",
        "i ^ 0xffffffff",
        "0xffffffff - i",
        "u32(-i32(i) - 1)",
        "u32(-(i32(i) + 1))",
        "u32(-i32(i)) - 1",
        "i ^ 0xffff ^ 0xffff0000",
        "5 - i - 6",
        "i * 0xffffffff - 1",
        "(~id).x",
        "(vec2(x, i) ^ vec2(7, 0xffffffff)).y",
    ],
)
def test_an_inverse_is_carried_past_a_test_that_fixes_its_operand(device, opt, inverse):
    body = f"""
        var word = x;
        if x % 3 != 1 {{
            word = {inverse};
            if i != 4 {{ data[i] = word; if i != 4 {{ data[i] = word; }} }}
        }}
        data[i] = word * 31 + x;"""
    assert run(body, device, opt) == [((~i if x % 3 != 1 else x) * 31 + x) % 2**32 for i, x in NUMBERS]


@pytest.mark.parametrize(
    "loop",
    [
        "loop { if r == 2 { break; } n++; if (x & 2) == 0 { continue; } n += 16; continuing { r++; break if r > 2; } }",
        "var done = false; while !done { if r == 2 { break; } n++; if (x & 2) != 0 { n += 16; } r++; done = r > 2; }",
    ],
)
def test_a_counter_starts_just_below_zero(device, opt, loop):
    found = run(f"var r = 4294967294u; var n = 0u; {loop} data[i] = n;", device, opt)
    assert found == [17 if x & 2 else 1 for _, x in NUMBERS]


def test_a_value_outlives_a_loop_that_its_neighbours_stay_in(native, opt):
    """SwiftShader loses it."""
    text = """@group(0) @binding(0) var<storage> x: array<u32, 16>;
        @group(0) @binding(1) var<storage, read_write> y: array<u32, 16>;
        @compute @workgroup_size(16) fn main(@builtin(local_invocation_index) i: u32) {
            var found = 0u;
            for (var k = i; ; k++) { found = x[k & 15]; if found % 5 == 0 { break; } }
            y[i] = found;
        }"""
    x, y = np.arange(15, 31, dtype=np.uint32), np.zeros(16, np.uint32)
    loomc.compile(text, opt=opt)["main"](x, y, groups=1, device=native)
    assert y.tolist() == (-(-x.astype(int) // 5) * 5).tolist()


def test_an_infinity_is_packed_as_one(device, opt):
    """SwiftShader makes a NaN of it, and changes its neighbour."""
    text = "kernel(4) fn k(x: [vec2f], mut y: [u32])\n y[local_index()] = pack2x16float(x[local_index()])\nend"
    x, y = np.float32([np.inf, 1.5, 65504, -np.inf, -np.inf, np.inf, np.nan, -2]), np.zeros(4, np.uint32)
    loomc.compile(text, lang="flow", opt=opt)["k"](x, y, groups=1, device=device)
    np.testing.assert_array_equal(y.view(np.float16), x)


@pytest.mark.parametrize("target", [None, "hopper", "rdna"])
def test_the_faults_of_a_devices_driver_are_avoided_for_any_target(native, opt, target):
    """lavapipe folds these as if there were no NaN and no signed zero."""
    text = "kernel(1) fn k(mut x: [f32])\n x[0] = x[0] * 0.0\n x[1] = x[1] + 0.0\nend"
    x = np.float32([np.inf, -0.0])
    loomc.compile(text, lang="flow", opt=opt, target=target)["k"](x, groups=1, device=native)
    assert np.isnan(x[0])
    assert x[1:].tobytes() == bytes(4)


def test_a_zero_that_a_branch_gives_away_is_not_folded(driver, opt):
    """lavapipe makes the product 0, and that of Mesa 26 leaves the quotient undefined."""
    if driver.kind == "wgpu" and driver.is_gpu:
        pytest.skip("WGSL lets a driver assume that there is no infinity")
    text = """@group(0) @binding(0) var<storage, read_write> x: array<f32>;
        @group(0) @binding(1) var<storage> n: array<u32>;
        @compute @workgroup_size(1) fn main() {
            let k = n[0];
            if k == 0 { x[0] *= -sqrt(f32(k)); x[1] /= select(x[0], 0, k == 0); }
            x[2] /= x[arrayLength(&x)];
        }"""
    x = np.float32([np.inf, -2, 3])
    loomc.compile(text, opt=opt, specialize=False)["main"](x, np.uint32([0]), groups=1, device=driver)
    np.testing.assert_array_equal(x, [np.nan, -np.inf, np.inf])
