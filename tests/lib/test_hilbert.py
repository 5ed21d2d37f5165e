"""Hilbert order, in the builtins and in lattices. The curve is known by its properties, and by its recursion in 2D."""

import numpy as np
import pytest

import loomc
from loomc.lib import lattice
from tests.dialects.test_lattice_builtins import expected_of, kernel_in, surveyed
from tests.lib import lattice_oracle as oracle

SOURCE = """
@group(0) @binding(0) var<storage> codes: array<u32>;
@group(0) @binding(1) var<storage, read_write> out: array<array<u32, 7>>;
const_assert hilbertEncode(vec2u(65535, 0)) == 0xFFFFFFFF && all(hilbertDecode2(2) == vec2u(1));

@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
  let flat = hilbertDecode2(codes[id.x]);
  let deep = hilbertDecode3(codes[id.x]);
  // Bits that a code has no room for are ignored.
  let back = vec2(hilbertEncode(flat + vec2u(1 << 16, 0)), hilbertEncode(deep + vec3u(0, 1 << 10, 1 << 31)));
  out[id.x] = array(flat.x, flat.y, deep.x, deep.y, deep.z, back.x, back.y);
}"""


def on_curve(code, side):
    """Four copies of the smaller curve, of which the first and the last are reflected in a diagonal."""
    if side == 1:
        return 0, 0
    half = side // 2
    x, y = on_curve(code % half**2, half)
    return [(y, x), (x, y + half), (x + half, y + half), (side - 1 - y, half - 1 - x)][code // half**2]


def assert_is_a_hilbert_curve(points):
    """Each step is to a neighbour, and every aligned cube is filled before it is left."""
    points, axes = points.astype(int), points.shape[1]
    assert (np.abs(np.diff(points, axis=0)).sum(axis=1) == 1).all()
    assert len(np.unique(points, axis=0)) == len(points)
    for bits in range((len(points).bit_length() - 1) // axes + 1):
        assert not np.ptp(points.reshape(-1, 1 << bits * axes, axes) >> bits, axis=1).any()


def test_the_builtins(device):
    starts = np.random.default_rng(0).integers(0, 1 << 26, 6) << 6
    codes = np.concatenate([np.arange(512), *(each + np.arange(64) for each in starts)]).astype(np.uint32)
    # The last codes of a cube and the first of the next, at every level.
    codes = np.append(codes, np.resize([[8**level - 1, 8**level] for level in range(1, 10)], 64)).astype(np.uint32)
    out = np.zeros((len(codes), 7), np.uint32)
    loomc.compile(SOURCE, lang="wgsl")["main"](codes, out, threads=len(codes), device=device)
    assert out[:, :2].tolist() == [list(on_curve(each, 1 << 16)) for each in codes.tolist()]
    assert np.array_equal(out[:, 5], codes) and np.array_equal(out[:, 6], codes % (1 << 30)) and not out[0].any()
    for run in (out[:512], *out[512:-64].reshape(-1, 64, 7), *out[-64:].reshape(-1, 2, 7)):
        assert_is_a_hilbert_curve(run[:, 2:5])


def test_python_kernels_have_them_and_other_vectors_are_refused(reference):
    @loomc.jit
    def place(out: loomc.Array[loomc.u32]):
        out[0] = loomc.hilbert_encode(loomc.hilbert_decode2(out[0]).yx)

    place(out := np.uint32([1]), threads=1, device=reference)
    assert on_curve(int(out[0]), 1 << 16) == on_curve(1, 1 << 16)[::-1]
    with pytest.raises(loomc.CompileError, match="a Hilbert code is made from vec2<u32> or vec3<u32>, not vec4"):
        loomc.compile("const code = hilbertEncode(vec4u());", lang="wgsl")


def test_a_square_lattice_follows_the_curve():
    expected = [list(on_curve(each, 32)) for each in range(1024)]
    assert lattice.site_coordinates((32, 32), "hilbert").tolist() == expected
    assert lattice.site_coordinates((32, 32), "hilbert:xt")[:, ::-1].tolist() == expected


@pytest.mark.parametrize(
    ("dims", "order", "side"),
    [
        ((12,), "t", 4),
        ((3, 5), "tx", 1),
        ((24, 16), "xt", 8),
        ((8, 8, 8), "txy", 8),
        ((4, 3, 12, 8), "ztxy", 4),
        ((4, 4, 4, 4), "txyz", 4),
        ((2, 6, 1), "txy", 2),
    ],
)
def test_a_lattice_has_mortons_cubes_with_a_curve_in_each(reference, dims, order, side):
    points, even = lattice.site_coordinates(dims, f"hilbert:{order}").astype(int), np.array(dims) % 2 == 0
    sides, morton = np.where(even, side, 1), oracle.coordinates_of(dims, f"morton:{order}")
    assert np.array_equal(points // sides, morton // sides)
    for cube in points.reshape(-1, sides.prod(), len(dims)) if even.any() else ():
        assert_is_a_hilbert_curve(cube[:, even])
    assert np.array_equal(lattice.neighbor_table(dims, f"hilbert:{order}"), oracle.table_of(points).ravel())
    kernel = kernel_in("flow", lattice=dims, ordering=f"hilbert:{order}", opt=0)
    assert np.array_equal(surveyed(kernel, points, reference), expected_of(points))


def test_the_plaquette_does_not_depend_on_the_order(native):
    dims = 4, 8
    links = oracle.exponential(oracle.random_momenta((32, 2), np.random.default_rng(1)))
    order = np.ravel_multi_index(lattice.site_coordinates(dims, "hilbert").T, dims)
    found = lattice.plaquette(links[order], dims, ordering="hilbert", device=native)
    assert found == pytest.approx(lattice.plaquette(links, dims, device="reference"), abs=1e-12)
