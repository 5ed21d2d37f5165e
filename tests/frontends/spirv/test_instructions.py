"""Arithmetic and subgroups, against NumPy and against the driver's own reading of the binary."""

import numpy as np
import pytest

import loomc
from loomc.backends.spirv_tools import disassemble
from tests.conftest import need

pytestmark = pytest.mark.filterwarnings("error::loomc.KernelWarning")

FLOATS = """mod(a, b); mix(a, b, c); mix(a, b, lessThan(a, c)); step(a, b); smoothstep(a, a + 2, c); sign(a); fract(a);
clamp(a, -1, 0.5); roundEven(a); trunc(a); radians(a); degrees(a); atan(a, b); pow(abs(a), b); exp2(a); fma(a, b, c);
inversesqrt(abs(a)); normalize(a); vec4(normalize(a.x), length(a.y), distance(a, b), dot(a, c)); faceforward(a, b, c);
reflect(a, b); refract(normalize(a), normalize(b), 0.5); vec4(cross(a.xyz, b.wzy), reflect(a.x, b.x)); m * a; a * m;
(m * transpose(m))[2]; inverse(m)[1]; vec4(inverse(mat2(a + vec4(5, 0, 0, 5))));
vec4(inverse(mat3(m))[2], determinant(m));
outerProduct(a, b.xy)[1]; (m * 2)[i & 3]; vec4(a[i & 3]); modf(a, w) - w; frexp(a, e) + e; ldexp(a, ivec4(i & 7));
unpackSnorm4x8(packSnorm4x8(a)); unpackUnorm4x8(packUnorm4x8(a)); unpackHalf2x16(packHalf2x16(floor(a.xy))).xyxy;
vec4(isnan(vec2(uintBitsToFloat(0x7FC00000), a.x)), isinf(vec2(a.y, uintBitsToFloat(0xFF800000))));
vec4(greaterThanEqual(a, b)) + vec4(notEqual(a, c)); vec4(any(lessThan(a, b)), all(lessThan(a, b)), ivec2(a.xy * 9))"""
INTEGERS = """uvec4(s % (t >> 20 | 1)); uvec4(s / (t >> 20 | 1)); u % v; uvec4(s >> (v & 31)); u >> (t & 31);
u << (i & 31);
uvec4(abs(s) * sign(t)); uvec4(clamp(s, ivec4(-9), t & 0xFFF)); min(u, v); uvec4(findMSB(s)); uvec4(findMSB(u >> 9));
uvec4(findLSB(u << 7)); uvec4(bitCount(u)); bitfieldReverse(u); uvec4(bitfieldExtract(s, int(i & 15), 9));
bitfieldExtract(u, 3, int(i & 15)); bitfieldInsert(u, v, int(i & 15), 7); uaddCarry(u, v, x) + x * 77;
usubBorrow(u, v, x) + x * 77; high(u, v); uvec4(high(s, t)); uvec4(lessThan(s, t)) + uvec4(greaterThan(u, v)) * 2"""
GROUPS = """uvec4(subgroupAdd(u.x), subgroupInclusiveMul(u.y), subgroupMin(s.x), subgroupMax(u.x));
subgroupExclusiveAdd(u);
subgroupXor(u); subgroupBallot(s.x < 0); subgroupShuffle(u, v.x % gl_SubgroupSize); subgroupShuffleXor(u, 1);
subgroupBroadcast(u, 2); subgroupBroadcastFirst(u); subgroupQuadSwapVertical(u); subgroupQuadBroadcast(u, 3);
uvec4(subgroupElect(), subgroupAllEqual(i / 64), subgroupAllEqual(u), subgroupOr(s.x < 0));
uvec4(subgroupBallotBitCount(u), subgroupBallotInclusiveBitCount(u), subgroupBallotExclusiveBitCount(u), 0);
uvec4(subgroupBallotFindLSB(u | 8), subgroupBallotFindMSB(u | 1), subgroupBallotBitExtract(u, 3), 0);
uvec4(subgroupInverseBallot(uvec4(5))); gl_SubgroupEqMask; gl_SubgroupLtMask; gl_SubgroupLeMask; gl_SubgroupGeMask;
gl_SubgroupGtMask"""
FRAME = """{extensions}
layout(local_size_x = 16) in;
layout(binding = 0) readonly buffer In {{ {type} given[]; }};
layout(binding = 1) buffer Out {{ {type} results[]; }};
uvec4 high(uvec4 a, uvec4 b) {{ uvec4 h, l; umulExtended(a, b, h, l); return h + l; }}
ivec4 high(ivec4 a, ivec4 b) {{ ivec4 h, l; imulExtended(a, b, h, l); return h + l; }}
void main() {{
  uint i = gl_LocalInvocationIndex;
  vec4 a = given[i], b = given[i + 1], c = given[i + 2], w;
  uvec4 u = uvec4(given[i]), v = uvec4(given[i + 1]), x;
  ivec4 s = ivec4(u), t = ivec4(v), e;
  mat4 m = mat4(a, b, c, given[i + 3]) + mat4(9);
  {statements}
}}"""


def both_ways(glsl, device, expressions, given, extensions=()):
    """The results from loomc and from the driver alone, by expression."""
    expressions = [each.strip() for each in expressions.split(";")]
    text = FRAME.format(
        extensions="\n".join(f"#extension GL_KHR_shader_subgroup_{each} : require" for each in extensions),
        type="vec4" if given.dtype.kind == "f" else "uvec4",
        statements="".join(f"results[{16 * at} + i] = {each};\n" for at, each in enumerate(expressions)),
    )
    path, results = glsl(text), np.zeros((2, len(expressions), 16, 4), given.dtype)
    for unchanged, into in zip((False, True), results, strict=True):
        loomc.load(path, unchanged=unchanged)["main"](given, into, groups=1, device=device)
    return zip(expressions, *results, strict=True)


def test_floats_agree_with_the_driver(glsl, vulkan):
    given = np.random.default_rng(1).uniform(-2, 2, (20, 4)).astype(np.float32)
    for expression, ours, theirs in both_ways(glsl, vulkan, FLOATS, given):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4, err_msg=expression)


def test_integers_agree_with_the_driver(glsl, vulkan):
    given = np.random.default_rng(2).integers(1, 1 << 32, (20, 4), np.uint32)
    signed = given.view(np.int32)
    for expression, ours, theirs in both_ways(glsl, vulkan, INTEGERS, given):
        # Vulkan leaves the modulus of negative numbers undefined, and SPIR-V gives it the divisor's sign.
        wanted = (signed[:16] % (signed[1:17] >> 20 | 1)).view(np.uint32) if "s % " in expression else theirs
        np.testing.assert_array_equal(ours, wanted, expression)


def test_subgroups_agree_with_the_driver(glsl, vulkan):
    kinds = "vote", "ballot", "arithmetic", "shuffle", "quad"
    need(vulkan, *(f"subgroup_{each}" for each in kinds))
    given = np.random.default_rng(3).integers(1, 1 << 32, (20, 4), np.uint32)
    present = min(16, vulkan._backend.limits.subgroup_size)
    for expression, ours, theirs in both_ways(
        glsl, vulkan, GROUPS.replace("gl_SubgroupSize", str(present)), given, kinds
    ):
        np.testing.assert_array_equal(ours, theirs, expression)


@pytest.mark.parametrize(("name", "function"), [("Exp", np.exp), ("Sin", np.sin), ("Log", np.log)])
def test_the_f64_functions_that_naga_writes(native, assembly, name, function):
    need(native, "f64", "int64")
    path, x = (
        assembly(f"%y = OpExtInst %double %glsl {name} %x; OpStore %first %y; OpReturn", "double"),
        np.array([7.3]),
    )
    loomc.load(path)["main"](x, groups=1, device=native)
    np.testing.assert_array_max_ulp(x, function([7.3]), 1)


def test_precise_arithmetic_is_not_fused(glsl):
    text = "layout(binding = 0) buffer B {{ float x[]; }}; void main() {{ {} float y = x[0] * x[1] + x[2]; x[3] = y; }}"
    for qualifier in ("", "precise"):
        module = loomc.load(glsl(text.format(qualifier)))
        assert (
            ("Fma" not in disassemble(module.spirv)) == module.reflection["entry_points"][0]["exact"] == bool(qualifier)
        )


def test_what_drivers_agree_on_although_wgsl_differs(device, glsl):
    path = glsl("""layout(binding = 0) buffer B { vec4 x, square, fifth, steps; uint packed[2]; };
        void main() {
          square = pow(x, vec4(2)); fifth = pow(x, vec4(5)); steps = step(x, vec4(steps.x, -1, 0, 9));
          packed[0] = packSnorm4x8(x); packed[1] = packUnorm2x16(abs(x.xy));
        }""")
    x = np.float32([-0.5, -3, 0.25, 2])
    data = np.frombuffer(raw := bytearray(np.float32([*x, *[np.nan] * 14]).tobytes()), np.float32)
    loomc.load(path)["main"](raw, groups=1, device=device)
    assert data[4:16].tolist() == [*x**2, *x**5, 1, 1, 0, 1]
    assert data[16:].tobytes() == np.int8([-64, -127, 32, 127]).tobytes() + np.uint16([32768, 65535]).tobytes()
