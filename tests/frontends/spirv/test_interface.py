"""Layouts, bounds checks and specialisation constants."""

import numpy as np
import pytest

import loomc
from loomc.cli.main import main
from tests.conftest import need

pytestmark = pytest.mark.filterwarnings("error::loomc.KernelWarning")

LAYOUTS = """#extension GL_EXT_scalar_block_layout : require
struct Item {{ float weight; vec3 place; mat2x3 m; float pair[2]; }};
layout({layout}, binding = 0) {space} In {{ float before; Item items[2]; float table[70]; }} given;
layout({layout}, binding = 1) buffer Out {{ vec2 product; float last; Item copies[]; }} results;
layout(push_constant) uniform Scalars {{ layout(offset = 4) int chosen; vec2 v; }};
void main() {{
  Item item = given.items[chosen];
  results.copies[results.copies.length() - 1] = item;
  results.product = (given.items[chosen].m * v).xz;
  float table[70] = given.table;
  results.last = table[chosen + 68] + given.items[0].m[chosen][2];
}}"""


@pytest.mark.parametrize(
    ("layout", "space", "environment"),
    [
        ("std140", "uniform", "vulkan1.0"),
        ("std430", "readonly buffer", "vulkan1.2"),
        ("scalar", "readonly buffer", "vulkan1.1"),
        ("std430, row_major", "readonly buffer", "vulkan1.3"),
    ],
)
def test_layouts(device, glsl, layout, space, environment):
    kernel = loomc.load(glsl(LAYOUTS.format(layout=layout, space=space), environment=environment))["main"]
    # These are the columns, and a row-major matrix is an array of its rows.
    columns = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    stored = columns.transpose(0, 2, 1) if "row_major" in layout else columns
    items = {"weight": [1, 2], "place": [[3, 4, 5], [6, 7, 8]], "m": stored, "pair": [[9, 10], [11, 12]]}
    results = {"product": np.zeros(2), "last": 0.0, "copies": {key: np.zeros(np.shape(x)) for key, x in items.items()}}
    kernel({"before": 0, "items": items, "table": np.arange(70)}, results, 1, (1, 10), groups=1, device=device)
    assert (results["product"].tolist(), results["last"]) == ((columns[1].T @ (1, 10))[::2].tolist(), 69 + 5)
    for key, copied in results["copies"].items():
        np.testing.assert_array_equal(copied, [np.zeros_like(items[key][0]), items[key][1]])


def test_offsets_are_those_of_the_scalar_layout(vulkan, glsl):
    path = glsl("""#extension GL_EXT_scalar_block_layout : require
        #extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
        struct S { f16vec2 h; dvec2 d; vec3 v; };
        layout(scalar, binding = 0) buffer B { S s[]; };
        void main() { s[1].h.y = s[0].h.x; s[1].d = s[0].d.yx; s[1].v = s[0].v.zyx; }""")
    need(vulkan, "f64", "f16")
    dtype = np.dtype(
        {"names": ["h", "d", "v"], "formats": ["2f2", "2f8", "3f4"], "offsets": [0, 8, 24], "itemsize": 40}
    )
    data = np.array([((1, 2), (3, 0.1), (5, 6, 7)), ((8, 9), 0, 0)], dtype)
    loomc.load(path)["main"](data, groups=1, device=vulkan)
    assert [each.tolist() for each in data[1].item()] == [[8, 1], [0.1, 3], [7, 6, 5]]


@pytest.mark.parametrize("layout", ["std430", "std140"])
@pytest.mark.parametrize("index", [2, -1, 1 << 30])
def test_bounds_are_checked(driver, glsl, layout, index):
    path = glsl(f"""layout({layout}, binding = 0) buffer B {{ float sum; float pair[2]; float rest[]; }};
        layout(push_constant) uniform P {{ int i; }};
        void main() {{ sum = pair[i] + rest[i]; pair[i] = 7; rest[i] = 7; }}""")
    data = {"sum": 1.0, "pair": [2.0, 3.0], "rest": [4.0, 5.0]}
    loomc.load(path)["main"](data, index, groups=1, device=driver)
    assert data == {"sum": 0, "pair": [2, 3], "rest": [4, 5]}


def test_blocks_that_end_short_of_their_alignment(device, glsl):
    path = glsl("""layout(binding = 0) buffer B { vec3 v; } b; layout(binding = 1) uniform U { vec4 a; float c; };
        layout(push_constant) uniform P { vec3 p; }; void main() { b.v = a.xyz * c + p; }""")
    out = np.zeros(3, np.float32)
    loomc.load(path)["main"](out, {"a": (1, 2, 3, 4), "c": 2}, (10, 20, 30), groups=1, device=device)
    assert out.tolist() == [12, 24, 36]


CONSTANTS = """layout(local_size_x_id = 0) in;
layout(constant_id = 1) const int N = 4; layout(constant_id = 2) const float GAIN = 1.5;
layout(constant_id = 7) const bool NEGATE = false;
layout(binding = 0) buffer B { float data[]; };
const int LAST = N > 3 ? N * 2 - 1 : 0;
shared float s[LAST + 1];
void main() {
  if (gl_LocalInvocationIndex == 0) s[LAST] = GAIN;
  barrier();
  data[gl_LocalInvocationIndex] = (NEGATE ? -1 : 1) * s[LAST] * s.length();
}"""


@pytest.mark.parametrize("environment", ["vulkan1.1", "vulkan1.3"])
def test_specialisation_constants_are_set_by_name_or_id(reference, glsl, environment):
    path = glsl(CONSTANTS, environment=environment)
    for defines, expected in (({}, [12, 0, 0]), ({0: 2, "N": 5, "GAIN": 2, "7": True}, [-20, -20, 0])):
        data = np.zeros(3, np.float32)
        loomc.load(path, defines=defines)["main"](data, groups=1, device=reference)
        assert data.tolist() == expected


@pytest.mark.parametrize(
    ("define", "message"),
    [
        ("GAN=1", "did you mean 'GAIN'"),
        ("N=1.5", "'N' is i32, so it cannot be set to 1.5"),
        ("7=2", "'7' is bool"),
        ("GAIN=1e99", "'GAIN' is f32"),
        ("0=0", "size must be at least 1"),
        ("N=100000000", "the limit is 1,048,576"),
    ],
)
def test_a_wrong_define(glsl, capsys, define, message):
    assert main(["check", str(glsl(CONSTANTS)), "-D", define]) == 1
    assert message in capsys.readouterr().err
