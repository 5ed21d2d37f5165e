"""The lattice builtins in each language and neighbour mode, against lattices that NumPy lays out."""

import json

import numpy as np
import pytest

import loomc
from loomc.cli.main import main
from tests.lib.lattice_oracle import coordinates_of, table_of

WGSL = """
@group(0) @binding(0) var<storage, read_write> out: array<u32>;
@compute @workgroup_size(64) fn survey(@builtin(global_invocation_id) id: vec3u) {
  let site = id.x;
  if site >= latticeVolume() { return; }
  for (var mu = 0; mu < 4; mu++) {
    let at = site * 13 + u32(mu) * 3;
    out[at] = latticeForward(site, mu);
    out[at + 1] = latticeBackward(site, mu);
    out[at + 2] = latticeCoordinate(site, mu);
  }
  out[site * 13 + 12] = latticeParity(site);
}
"""

FLOW = """
fn along(out, site, mu)
  out[site * 13 + mu * 3] = lattice_forward(site, mu)
  out[site * 13 + mu * 3 + 1] = lattice_backward(site, mu)
  out[site * 13 + mu * 3 + 2] = lattice_coordinate(site, mu)
end

kernel(64) fn survey(mut out: [u32])
  let site = global_id().x
  if site < lattice_volume()
    for mu in range(4)
      along(out, site, mu)
    end
    out[site * 13 + 12] = lattice_parity(site)
  end
end
"""


def survey(out: loomc.Array[loomc.u32, 2]):
    site = loomc.global_id().x
    if site < loomc.lattice_volume():
        for mu in range(4):
            out[site, mu * 3] = loomc.lattice_forward(site, mu)
            out[site, mu * 3 + 1] = loomc.lattice_backward(site, mu)
            out[site, mu * 3 + 2] = loomc.lattice_coordinate(site, mu)
        out[site, 12] = loomc.lattice_parity(site)


def kernel_in(language, **options):
    if language == "python":
        return loomc.jit(**options)(survey)
    return loomc.compile(WGSL if language == "wgsl" else FLOW, lang=language, **options)["survey"]


def expected_of(points):
    """Along an axis that the lattice lacks, a site is its own neighbour."""
    volume, axes = points.shape
    rows = np.zeros((volume, 4, 3), np.uint32)
    rows[:, :, :2] = np.arange(volume)[:, None, None]
    rows[:, :axes, :2], rows[:, :axes, 2] = table_of(points), points
    return np.column_stack([rows.reshape(volume, 12), points.sum(axis=1) % 2])


def surveyed(kernel, points, device, tables=False):
    out = np.zeros((len(points), 13), np.uint32)
    given = {"neighbors": table_of(points).astype(np.uint32), "coordinates": points.astype(np.uint32)}
    kernel(out, **(given if tables else {}), threads=len(points), device=device)
    return out


@pytest.mark.parametrize("language", ["wgsl", "flow", "python"])
@pytest.mark.parametrize("mode", ["inline", "table"])
def test_each_language_in_each_mode(device, language, mode):
    points = coordinates_of((6, 3, 4, 2), "even-odd")
    kernel = kernel_in(language, lattice=[6, 3, 4, 2], ordering="even-odd", neighbors=mode)
    np.testing.assert_array_equal(surveyed(kernel, points, device, mode == "table"), expected_of(points))


@pytest.mark.parametrize(
    ("dims", "ordering"),
    [
        ((7,), "lexicographic"),
        ((5,), "even-odd"),
        ((1, 1), "even-odd"),
        ((3, 10), "xt"),
        ((4, 3), "even-odd"),
        ((12, 8), "morton"),
        ((3, 5, 7), "even-odd:xyt"),
        ((2, 8, 4), "morton:yxt"),
        ((3, 1, 2, 5), "tzyx"),
        ((8, 4, 4, 4), "morton"),
        ((6, 5, 4, 12), "morton"),
    ],
)
def test_inline_orderings(reference, dims, ordering):
    points = coordinates_of(dims, ordering)
    # Unoptimised, the axis is a run-time value.
    kernel = kernel_in("flow", lattice=dims, ordering=ordering, opt=0)
    np.testing.assert_array_equal(surveyed(kernel, points, reference), expected_of(points))


@pytest.mark.parametrize("dims", [(9,), (4, 3), (2, 3, 4)])
@pytest.mark.filterwarnings("error")
def test_tables_of_fewer_axes_in_any_order(native, reference, dims):
    """The reference device would warn if an axis that the lattice lacks were looked up past a table's end."""
    points = np.random.default_rng(1).permutation(coordinates_of(dims))
    kernel = kernel_in("wgsl", lattice=dims, neighbors="table")
    for device in (native, reference):
        np.testing.assert_array_equal(surveyed(kernel, points, device, tables=True), expected_of(points))


@pytest.mark.parametrize("dims", [(192, 96, 96, 96), (127, 131, 137, 139), (3, 7, 25_000_001), (178_956_970, 3)])
def test_large_extents_divide_exactly(reference, dims):
    source = """
    kernel fn split(sites: [u32], mut out: [vec4u])
      for mu in range(4)
        out[global_id().x][mu] = lattice_coordinate(sites[global_id().x], mu)
      end
    end"""
    volume, rng = np.prod(dims), np.random.default_rng(2)
    rows = rng.integers(1, volume // dims[-1], 1024) * dims[-1]
    sites = np.concatenate([rows, rows - 1, rng.integers(volume, size=1024), volume - 1 - np.arange(1024)])
    out = np.zeros((len(sites), 4), np.uint32)
    split = loomc.compile(source, lang="flow", lattice=dims)["split"]
    split(sites.astype(np.uint32), out, threads=len(sites), device=reference)
    np.testing.assert_array_equal(out.T[: len(dims)], np.unravel_index(sites, dims))


def ask(out: loomc.Array[loomc.i32], site: loomc.i64, mu: loomc.i32):
    out[0] = loomc.lattice_forward(site, mu)


def colour(out: loomc.Array[loomc.i32], site: loomc.i32):
    out[0] = loomc.lattice_parity(site)


@pytest.mark.parametrize("mode", ["inline", "table"])
def test_a_site_or_an_axis_out_of_range(native, mode):
    points, out = coordinates_of((2, 4)), np.zeros(1, np.int32)
    tables = {"neighbors": table_of(points).astype(np.uint32)} if mode == "table" else {}
    launch = {"threads": 1, "device": native, **tables}
    checked, zero = (loomc.jit(ask, lattice=(2, 4), neighbors=mode, **each) for each in ({}, {"bounds": "zero"}))
    for site in (-1, 8, 11, 2**30, 2**32 + 1):
        with pytest.raises(IndexError, match=r"builtins.py:\d+: the site is not on the lattice"):
            checked(out, site, 1, **launch)
        out[0] = 9
        zero(out, site, 1, **launch)
        assert out[0] == 0
    for mu in (-1, 4):
        with pytest.raises(IndexError, match="the axis is not from 0 to 3"):
            checked(out, 0, mu, **launch)
    for mu, expected in enumerate([3, 4, 7, 7]):
        checked(out, 7, mu, **launch)
        assert out[0] == expected


@pytest.mark.filterwarnings("error")
def test_a_table_that_is_short_or_has_no_site(reference):
    out, launch = np.zeros(1, np.int32), {"threads": 1, "device": reference}
    steps, colours = (loomc.jit(each, lattice=(4,), neighbors="table") for each in (ask, colour))
    with pytest.raises(IndexError, match="not on the lattice"):
        steps(out, 2, 0, neighbors=np.uint32([1, 3, 2, 0, 3]), **launch)
    with pytest.raises(OverflowError, match="the table's entry"):
        steps(out, 0, 0, neighbors=np.uint32([2**32 - 1, 0]), **launch)
    colours(out, 1, coordinates=np.uint32([0, 1]), **launch)
    assert out[0] == 1
    with pytest.raises(IndexError, match="not on the lattice"):
        colours(out, 2, coordinates=np.uint32([0, 1]), **launch)


def test_a_python_kernel_takes_only_the_tables_that_it_reads(native):
    def hop(out: loomc.Array[loomc.i32], mu: loomc.i32):
        site = loomc.global_id().x
        if site < len(out):
            out[site] = loomc.lattice_backward(site, mu) - site

    table, out = table_of(coordinates_of((2, 3, 2, 2))).astype(np.uint32), np.zeros(24, np.int32)
    kernel = loomc.jit(neighbors="table")(hop)
    kernel(out, 1, neighbors=table, threads=24, device=native)
    np.testing.assert_array_equal(out, table[:, 1, 1] - np.arange(24))
    with pytest.raises(TypeError, match="argument 'neighbors' of hop"):
        kernel(out, 1, threads=24, device=native)
    with pytest.raises(loomc.CompileError, match="hop uses lattice builtins, and has no lattice"):
        loomc.jit(hop)(out, 1, threads=24, device=native)


@pytest.mark.parametrize(
    ("params", "call", "message"),
    [
        ("", "lattice_forward(0, 4)", "2:12: error: an axis must be from 0 to 3, not 4"),
        ("", "lattice_parity(1.5)", "a site must be an integer, not abstract-float"),
        ("", "lattice_forward(global_id(), 0)", "a site must be an integer, not vec3<u32>"),
        (", neighbors: [u32]", "lattice_forward(0, 0)", "needs a table called 'neighbors', and the kernel has its own"),
        (", coordinates: u32", "lattice_parity(0)", "needs a table called 'coordinates', and the kernel has its own"),
    ],
)
def test_faults_in_the_source(params, call, message):
    with pytest.raises(loomc.CompileError, match=message):
        loomc.compile(f"kernel fn k(mut out: [u32]{params})\n  out[0] = {call}\nend", lang="flow")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lattice": (4, 0)}, "one to four positive extents"),
        ({"lattice": (2,) * 5}, "one to four positive extents"),
        ({"lattice": (4.0, 4)}, "extents are one to four integers"),
        ({"lattice": (1024,) * 3}, "at most 536,870,912 sites"),
        ({"lattice": (4, 4), "ordering": "txyz"}, "there is no ordering 'txyz'"),
        ({"ordering": "morton"}, "need the lattice's extents"),
        ({"neighbors": "inline"}, "need the lattice's extents"),
        ({"neighbors": np.arange(8)}, "the table itself is an argument of the launch"),
    ],
)
def test_faults_in_the_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        loomc.compile(WGSL, **options)


def test_the_command_line(tmp_path, capfd):
    path = tmp_path / "survey.wgsl"
    path.write_text(WGSL)

    def bindings(*flags):
        assert main([str(path), "--emit", "json", *flags]) == 0
        return [each["name"] for each in json.loads(capfd.readouterr().out)["entry_points"][0]["bindings"]]

    assert bindings("--lattice", "8x4x4x4", "--ordering", "morton") == ["out"]
    assert bindings() == bindings("--lattice", "8,4", "--neighbors", "table") == ["out", "neighbors", "coordinates"]
    for flags in (["--lattice", "8xx4"], ["--lattice", "8x0"], ["--neighbors", "inline"]):
        with pytest.raises(SystemExit, match="2"):
            main([str(path), *flags])
        assert "extents" in capfd.readouterr().err.splitlines()[-1]


def test_a_running_program_has_a_lattice(native, tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("LOOMC_DEVICE", native.kind)
    (path := tmp_path / "survey.flow").write_text(f"{FLOW}\nlet out = array_new(78, 0)\nsurvey(out)\nprint(out)")
    assert main(["run", str(path), "--lattice", "2x3", "--ordering", "xt"]) == 0
    assert json.loads(capfd.readouterr().out) == expected_of(coordinates_of((2, 3), "xt")).ravel().tolist()
