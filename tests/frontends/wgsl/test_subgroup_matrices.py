"""Tint's subgroup matrices against NumPy: emulated, and as the matrices that the reference device has of PTX's."""

import numpy as np
import pytest

import loomc
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options
from loomc.support import resources
from loomc.support.diagnostics import Source
from loomc.support.resources import Resources
from tests.conftest import CUDA
from tests.tiles.conftest import reference_with

HEADER = "enable chromium_experimental_subgroup_matrix; enable f16;\n"
#: One subgroup makes 2 x 1 matrices of the result, from a in workgroup memory and b in storage.
PRODUCT = """
alias Left = subgroup_matrix_left<{t}, {k}, {m}>;
alias Right = subgroup_matrix_right<{t}, {n}, {k}>;
alias Result = subgroup_matrix_result<{r}, {n}, {m}>;
@group(0) @binding(0) var<storage> a: array<{t}>;
@group(0) @binding(1) var<storage> b: array<{t}>;
@group(0) @binding(2) var<storage, read_write> c: array<{r}>;
@group(0) @binding(3) var<storage> shift: u32;
var<workgroup> staged: array<{t}, 2 * {m} * 64>;
var<private> sums: array<Result, 2>;

fn add(total: Result, left: Left, right: Right) -> Result {{
  return subgroupMatrixMultiplyAccumulate(left, right, total);
}}

@compute @workgroup_size(32)
fn main(@builtin(local_invocation_index) t: u32, @builtin(subgroup_id) subgroup: u32) {{
  for (var i = t; i < 2 * {m} * 64; i += 32) {{ staged[i] = a[i]; }}
  workgroupBarrier();
  if subgroup > 0 {{ return; }}
  sums[1] = subgroupMatrixMultiply<{r}>(Left(1), Right(2));
  for (var k = 0u; k < 32 + shift / 64; k += {k}) {{
    let right = subgroupMatrixLoad<Right, col_major>(&b, k, 33);
    for (var i = 0u; i < 2; i++) {{
      sums[i] = add(sums[i], subgroupMatrixLoad<Left>(&staged, i * {m} * 64 + k + shift, false, 64), right);
    }}
  }}
  subgroupMatrixStore(&c, 0, subgroupMatrixScalarMultiply(sums[0], 3), false, {n});
  subgroupMatrixStore<col_major>(&c, {m} * {n}, subgroupMatrixScalarSubtract(sums[1], 5), {m});
}}
"""
#: A word holds four of a's components, and a vector 16 of b's.
BYTES = """
@group(0) @binding(0) var<storage> a: array<i32>;
@group(0) @binding(1) var<storage> b: array<vec4u>;
@group(0) @binding(2) var<storage, read_write> c: array<vec2i>;
@compute @workgroup_size(32)
fn main(@builtin(subgroup_id) subgroup: u32) {
  let left = subgroupMatrixLoad<subgroup_matrix_left<i8, 16, 16>>(&a, 4, false, 20);
  let right = subgroupMatrixLoad<subgroup_matrix_right<i8, 16, 16>, row_major>(&b, 1, 2);
  let total = subgroupMatrixMultiply<i32>(left, right);
  let most = subgroupMatrixMultiplyAccumulate(subgroup_matrix_left<i8, 16, 16>(999), right, total);
  if subgroup == 0 { subgroupMatrixStore<row_major>(&c, 0, subgroupMatrixScalarAdd(most, -7), 8); }
}
"""


@pytest.fixture(scope="module")
def tensor_cores():
    return reference_with(matrices=resources.for_backend("ptx", "hopper").matrices)


@pytest.fixture(params=["vulkan", "tensor_cores", *CUDA])
def target(request):
    return request.getfixturevalue(request.param)


def product(t="f16", r="f32", m=16, n=16, k=16):
    return HEADER + PRODUCT.format(t=t, r=r, m=m, n=n, k=k)


def check_product(device, t="f16", r="f32", m=16, n=16, k=16):
    rng, kernel = np.random.default_rng(0), loomc.compile(product(t, r, m, n, k), strict=True)["main"]
    a, b = (rng.integers(-4, 5, shape).astype(loomc.as_dtype(getattr(loomc, t))) for shape in ((2 * m, 64), (n, 33)))
    # A device can load the first where it is, and not the second.
    for shift in 16, 3:
        c = device.zeros((2, m * n), getattr(loomc, r))
        kernel(a, b, c, np.uint32([shift]), groups=1)
        expected = a[:, shift : shift + 32].astype(float) @ b[:, :32].T.astype(float)
        assert np.array_equal(c.numpy()[0].reshape(m, n), 3 * expected[:m])
        assert np.array_equal(c.numpy()[1].reshape(n, m).T, expected[m:] + 2 * k - 5)


def test_an_emulated_product(native):
    check_product(native, "f32", "f32", 2, 8, 4)


@pytest.mark.heavy
def test_a_product_of_halves(target):
    size = 16 if target.is_gpu or target.kind == "reference" else 4
    for summed in ("f32", "f16") if target.is_gpu else ("f16",):
        check_product(target, "f16", summed, size, size, size)


@pytest.mark.heavy
def test_bytes_are_packed_and_each_form_has_its_own_units(target):
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 576), np.int8)
    c = target.zeros((128, 2), np.int32)
    loomc.compile(HEADER + BYTES)["main"](a.view(np.int32), b.view(np.uint32).reshape(-1, 4), c, groups=1)
    left, right = a[4:324].reshape(16, 20)[:, :16].astype(int), b[16:528].reshape(16, 32)[:, :16]
    assert np.array_equal(c.numpy().reshape(16, 16), (left + 127) @ right - 7)


@pytest.mark.parametrize("opt", [0, 2])
def test_matrices_in_structs_and_in_arrays_that_are_indexed_at_run_time(tensor_cores, opt):
    source = """
    struct Pair { count: u32, both: array<subgroup_matrix_left<f16, 2, 3>, 2> }
    @group(0) @binding(0) var<storage> words: array<u32>;
    @group(0) @binding(1) var<storage, read_write> out: array<f16>;
    @compute @workgroup_size(32) fn main(@builtin(workgroup_id) id: vec3u) {
      var pair: Pair;
      pair.both[id.x] = subgroupMatrixLoad<subgroup_matrix_left<f16, 2, 3>, col_major>(&words, 0, 2);
      subgroupMatrixStore<row_major>(&out, 6 * id.x, subgroupMatrixScalarAdd(pair.both[1], 0.5), 2);
    }"""
    x, out = np.arange(8, dtype=np.float16), tensor_cores.zeros(12, np.float16)
    loomc.compile(HEADER + source, opt=opt)["main"](x.view(np.uint32), out, groups=2)
    assert out.numpy().tolist() == [0.5] * 6 + (x.reshape(2, 4)[:, :3].T.ravel() + 0.5).tolist()


def compiled(source, **options):
    return Compilation(Source("k.wgsl", source), "wgsl", Options(**options)).artifact()


def test_hardware_is_used_where_it_has_the_product():
    assert b"wmma.mma.sync.aligned.row.col" in compiled(product(), backend="ptx", opt=1).code
    assert b"mma" not in compiled(product(m=1), backend="ptx", opt=0).code
    listed = Resources(subgroup_size=32, matrices=("f16_f32_16x16x16",))
    assert "cooperative_matrix" in compiled(product(), resources=listed, opt=0).reflection["features"]


_MATRIX = "subgroup_matrix_left<f32, 8, 8>"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("var m: subgroup_matrix_left<f32, 8>;", "wrong number of template arguments"),
        ("var m: subgroup_matrix_left<bool, 8, 8>;", "a subgroup matrix cannot hold bool"),
        ("var m: subgroup_matrix_left<f32, 0, 8>;", "must be at least 1"),
        ("var m: subgroup_matrix_left<f32, 8, 65>;", "at most 64 rows and columns"),
        (f"}} var<workgroup> m: array<{_MATRIX}, 2>; fn f() {{", "workgroup memory cannot hold a subgroup matrix"),
        (f"_ = {_MATRIX}(1, 2);", "one number or of none"),
        (f"_ = {_MATRIX}() + {_MATRIX}();", "subgroup_matrix_left<f32, 8, 8>"),
        (f"_ = {_MATRIX}()[0];", "cannot index"),
        (f"_ = subgroupMatrixLoad<{_MATRIX}>(&x, 0);", "is called as subgroupMatrixLoad<T, order>"),
        ("_ = subgroupMatrixLoad<f32>(&x, 0, false, 8);", "loads a subgroup matrix, not f32"),
        (f"_ = subgroupMatrixLoad<{_MATRIX}>(&t, 0, false, 8);", "has an address"),
        (f"_ = subgroupMatrixLoad<{_MATRIX}>(&x[0], 0, false, 8);", "a pointer to an array in storage"),
        (f"_ = subgroupMatrixLoad<{_MATRIX}>(&x, 0, t > 0, 8);", "must be a constant bool"),
        (f"_ = subgroupMatrixLoad<{_MATRIX}, major>(&x, 0, 8);", "'major' is not an order"),
        (f"_ = subgroupMatrixLoad<{_MATRIX}, row_major>(&x, -1, 8);", "must not be negative"),
        (f"subgroupMatrixStore(&x, t, {_MATRIX}(), false, 8);", "arguments of this subgroup matrix operation must be"),
        (f"if t > 0 {{ subgroupMatrixStore(&x, 0, {_MATRIX}(), false, 8); }}", "non-uniform control flow"),
        ("subgroupMatrixStore<row_major>(&x, 0, subgroup_matrix_left<i8, 8, 8>(), 8);", "is not supported"),
        (f"_ = subgroupMatrixMultiply<f32>({_MATRIX}(), {_MATRIX}());", "cannot multiply"),
        (f"_ = subgroupMatrixMultiply<i32>({_MATRIX}(), subgroup_matrix_right<f32, 8, 8>());", "summed in i32"),
    ],
)
def test_errors(code, message):
    source = f"""{HEADER} @group(0) @binding(0) var<storage, read_write> x: array<f32>;
    @compute @workgroup_size(32) fn main(@builtin(local_invocation_index) t: u32) {{ {code} }}"""
    with pytest.raises(loomc.CompileError, match=message):
        compiled(source, strict=True)


def test_tints_diagnostic_filter_is_honoured():
    source = f"""{HEADER} diagnostic(off, chromium.subgroup_matrix_uniformity);
    @group(0) @binding(0) var<storage, read_write> x: array<f32>;
    @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) t: u32) {{
      subgroupMatrixStore(&x, t / 32 * 64, {_MATRIX}(1), false, 8);
    }}"""
    assert "enable subgroups;" in compiled(source, strict=True, backend="wgsl", opt=0).code.decode()
