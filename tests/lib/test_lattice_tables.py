"""Tables of neighbours, NERSC files and error estimates: the parts of `loomc.lib.lattice` that need no kernel."""

import pickle
import struct
from itertools import product

import numpy as np
import pytest

from loomc.lib import lattice
from tests.lib import lattice_oracle as oracle

DIMS = (3, 2, 4, 5)


@pytest.mark.parametrize("dims", [(7,), (1, 6), (4, 3), (3, 5, 3), (2, 8, 4), (4, 4, 4, 4), (6, 3, 1, 4), (3, 4, 2, 5)])
@pytest.mark.parametrize("ordering", ["lexicographic", "even-odd", "morton", "{}", "even-odd:{}", "morton:{}"])
def test_tables_and_coordinates(dims, ordering):
    ordering = ordering.format("txyz"[1 : len(dims)] + "t")
    points, table = oracle.coordinates_of(dims, ordering), lattice.neighbor_table(dims, ordering)
    np.testing.assert_array_equal(lattice.site_coordinates(dims, ordering), points.astype(np.uint32), strict=True)
    np.testing.assert_array_equal(table, oracle.table_of(points).ravel().astype(np.uint32), strict=True)
    lattice.validate_table(table, len(dims))


def test_t_is_direction_0_and_z_runs_fastest():
    assert lattice.neighbor_table((3, 4, 5, 6))[:8].tolist() == [120, 240, 30, 90, 6, 24, 1, 5]


def test_an_ordering_as_a_permutation():
    order = np.random.default_rng(1).permutation(120)
    expected = oracle.table_of(oracle.coordinates_of(DIMS)[order])
    np.testing.assert_array_equal(lattice.neighbor_table(DIMS, order), expected.ravel())


@pytest.mark.parametrize(
    ("ordering", "message"),
    [
        ("peano", "there is no ordering 'peano'"),
        ("ttyz", "there is no ordering 'ttyz'"),
        ((0, 3, 2, 1), "a name, such as 'zyxt', or a permutation of the 120 sites"),
        (np.arange(1, 121), "not a permutation: it lacks 0"),
        (np.arange(120.0), "not float64"),
    ],
)
def test_wrong_orderings(ordering, message):
    with pytest.raises(ValueError, match=message):
        lattice.neighbor_table(DIMS, ordering)


def refusal(table):
    with pytest.raises(lattice.TableError) as caught:
        lattice.validate_table(table)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert f"wrong at site {copy.site}:" in str(copy)
    return copy.site, str(copy).partition(": ")[2]


@pytest.mark.parametrize("value", [120, -1, 1 << 32])
def test_an_entry_out_of_range(value):
    table = lattice.neighbor_table(DIMS).astype(np.int64)
    table[[37 * 8 + 5, 90 * 8]] = value
    assert refusal(table) == (37, f"its backward neighbour along mu = 2 is {value}, and the sites are 0 to 119")


def test_backward_must_undo_forward():
    table = lattice.neighbor_table(DIMS)
    table[36 * 8 + 6] = 99
    assert refusal(table) == (36, "its forward neighbour along mu = 3 is site 99, whose backward neighbour is site 98")


def test_squares_must_close():
    table = lattice.neighbor_table(DIMS).reshape(-1, 4, 2)
    # The last line along z runs the wrong way, which only its neighbours can tell.
    table[115:, 3] = table[115:, 3, ::-1].copy()
    site, message = refusal(table)
    assert site == 75
    assert message == "its square does not close: mu = 0 and then 3 lead to site 119, but 3 and then 0 to site 116"


def test_any_one_changed_entry_is_caught():
    rng, good = np.random.default_rng(2), lattice.neighbor_table(DIMS, "even-odd")
    for at in rng.choice(good.size, 100):
        table = good.copy()
        table[at] = (table[at] + rng.integers(1, 120)) % 120
        site, message = refusal(table)
        assert site == at // 8 or (site == good[at] and f"is site {at // 8}," in message)


def test_a_table_of_the_wrong_form():
    table = lattice.neighbor_table(DIMS)
    for wrong in (table[:-1], table.reshape(8, -1), table[:0]):
        with pytest.raises(ValueError, match="needs 8 entries for each site"):
            lattice.validate_table(wrong)
    with pytest.raises(TypeError, match="holds integers, not float64"):
        lattice.validate_table(table.astype(float))


@pytest.fixture(scope="module")
def links():
    return oracle.random_links(DIMS, np.random.default_rng(3))


def archive(links, code=">d", rows=3, sites=None, **changes):
    """A NERSC file, number by number."""
    field, (nt, nx, ny, nz) = links.reshape(*DIMS, 4, 3, 3), DIMS
    sites = sites or [(t, x, y, z) for t, z, y, x in product(*map(range, (nt, nz, ny, nx)))]
    entries = [entry for site in sites for mu in (1, 2, 3, 0) for entry in field[site][mu, :rows].flat]
    data = b"".join(struct.pack(code, part) for entry in entries for part in (entry.real, entry.imag))
    header = {
        "DATATYPE": "4D_SU3_GAUGE" + "_3x3" * (rows == 3),
        **{f"DIMENSION_{at}": extent for at, extent in enumerate((nx, ny, nz, nt), 1)},
        "CHECKSUM": f"{sum(word for (word,) in struct.iter_unpack(code[0] + 'I', data)) % 2**32:x}",
        "LINK_TRACE": f"{np.trace(links, axis1=2, axis2=3).real.mean() / 3:.10f}",
        "PLAQUETTE": f"{oracle.plaquette(links, DIMS):.10f}",
        "FLOATING_POINT": f"IEEE{8 * struct.calcsize(code)}{'BIG' if code[0] == '>' else 'LITTLE'}",
    }
    lines = [f"{key} = {value}\n" for key, value in (header | changes).items() if value is not None]
    return "".join(["BEGIN_HEADER\n", *lines, "END_HEADER\n"]).encode() + data


@pytest.mark.parametrize(
    ("code", "rows", "changes"),
    [
        (">d", 3, {}),
        ("<d", 2, {"LINK_TRACE": None}),
        (">f", 2, {"FLOATING_POINT": None}),
        (">f", 3, {"FLOATING_POINT": "IEEE32"}),
        ("<f", 3, {"FLOATING_POINT": "IEEE32"}),
        ("<d", 3, {"FLOATING_POINT": "IEEE64SMALL", "DATATYPE": "4D_SU3_GAUGE_3X3"}),
    ],
)
def test_reading(tmp_path, links, code, rows, changes):
    (tmp_path / "u").write_bytes(archive(links, code, rows, ENSEMBLE_ID="a = b", **changes))
    found, dims, header = lattice.read_nersc(tmp_path / "u")
    assert (dims, header["ENSEMBLE_ID"], found.dtype) == (DIMS, "a = b", np.complex128)
    np.testing.assert_allclose(found, links, rtol=0, atol=2e-7 if code[1] == "f" else 0 if rows == 3 else 1e-14)


def test_a_header_from_windows(tmp_path, links):
    head, end, data = archive(links).partition(b"END_HEADER\n")
    (tmp_path / "u").write_bytes((head + end).replace(b"\n", b"\r\n") + data)
    np.testing.assert_array_equal(lattice.read_nersc(tmp_path / "u").links, links)


@pytest.mark.parametrize(("rows", "bits"), [(3, 64), (2, 64), (3, 32), (2, 32)])
def test_writing(tmp_path, links, rows, bits):
    order = np.ravel_multi_index(oracle.coordinates_of(DIMS, "even-odd").T, DIMS)
    given = {"SEQUENCE_NUMBER": 7, "CHECKSUM": "stale", "CRC32HASH": "stale"}
    lattice.write_nersc(tmp_path / "u", links[order], DIMS, "even-odd", rows=rows, bits=bits, header=given)
    head, data = (tmp_path / "u").read_bytes().split(b"END_HEADER\n")
    wanted_head, wanted = archive(links, ">d" if bits == 64 else ">f", rows, SEQUENCE_NUMBER=7).split(b"END_HEADER\n")
    assert data == wanted
    assert b"stale" not in head
    header = dict(line.split(" = ") for line in head.decode().splitlines()[1:])
    for key, value in (line.split(" = ") for line in wanted_head.decode().splitlines()[1:]):
        assert header[key] == value or ("." in value and abs(float(header[key]) - float(value)) < 1e-7)
    np.testing.assert_allclose(lattice.read_nersc(tmp_path / "u", "even-odd").links, links[order], atol=2e-7)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda u: archive(u)[:-9] + b"\x55" + archive(u)[-8:], "it is damaged: the checksum of its links is"),
        (lambda u: archive(u, sites=list(np.ndindex(DIMS))), "the plaquette of its links is .* in another order"),
        (lambda u: archive(u, DIMENSION_1=4, DIMENSION_2=2), "the plaquette of its links"),
        (lambda u: archive(u, PLAQUETTE="1"), "the plaquette of its links"),
        (lambda u: archive(u, LINK_TRACE="0.123456"), "the link trace of its links"),
        (lambda u: archive(u * np.nan, PLAQUETTE="0.5"), "the plaquette of its links is nan"),
        (lambda u: archive(u)[:-1], "calls for 69,120 bytes of links, and it has 69,119"),
        (lambda u: archive(u) + b"\0", "and it has 69,121"),
        (lambda u: archive(u, DIMENSION_4=10**9), "calls for 23,040,000,000,000 bytes"),
        (lambda u: archive(u, DIMENSION_2=0), "DIMENSION_2 = 0, which cannot be read"),
        (lambda u: archive(u, DATATYPE="4D_SU2_GAUGE"), "DATATYPE = 4D_SU2_GAUGE, which cannot be read"),
        (lambda u: archive(u, PLAQUETTE="nan"), "PLAQUETTE = nan, which cannot be read"),
        (lambda u: archive(u, CHECKSUM=None), "its header has no CHECKSUM"),
        (lambda u: archive(u)[:100], "this is not a NERSC file"),
        (lambda u: b"", "this is not a NERSC file"),
    ],
)
def test_bad_files(tmp_path, links, damage, message):
    (tmp_path / "u").write_bytes(damage(links))
    with pytest.raises(ValueError, match=f"/u: .*{message}"):
        lattice.read_nersc(tmp_path / "u")


@pytest.mark.parametrize("by_table", [False, True])
def test_a_field_is_written_in_its_own_ordering(tmp_path, links, reference, by_table):
    points = oracle.coordinates_of(DIMS, "even-odd")
    sites = {"neighbors": oracle.table_of(points)} if by_table else {"dims": DIMS, "ordering": "even-odd"}
    with lattice.GaugeField(links[np.ravel_multi_index(points.T, DIMS)], device=reference, **sites) as field:
        field.write_nersc(tmp_path / "u", header={"SEQUENCE_NUMBER": 7})
    saved = lattice.read_nersc(tmp_path / "u")
    assert np.array_equal(saved.links, links) and (saved.dims, saved.header["SEQUENCE_NUMBER"]) == (DIMS, "7")


def test_a_refused_write_keeps_the_old_file(tmp_path, links):
    path, broken = tmp_path / "u", links.copy()
    path.write_bytes(b"old")
    broken[17, 2, 2] *= -1
    for given, options, message in (
        (broken, {}, r"the link at site 17, mu = 2, is not in SU\(3\)"),
        (links[1:], {}, "needs links of the shape"),
        (links, {"bits": 16}, "32 or 64 bits"),
        (links, {"header": {"NOTE": "two\nlines"}}, "cannot have the line"),
    ):
        with pytest.raises(ValueError, match=message):
            lattice.write_nersc(path, given, DIMS, **options)
    assert path.read_bytes() == b"old"
    with pytest.raises(FileNotFoundError, match="absent/u'"):
        lattice.write_nersc(tmp_path / "absent" / "u", links, DIMS)


@pytest.mark.parametrize("memory", [0, 0.9])
def test_errors_allow_for_autocorrelation(memory):
    rng = np.random.default_rng(4)
    chains = rng.standard_normal((4000, 200))
    for row in range(1, len(chains)):
        chains[row] += memory * chains[row - 1]
    _, errors, taus = np.mean([lattice.estimate(chain) for chain in chains.T], axis=0)
    assert errors == pytest.approx(1 / (1 - memory) / len(chains) ** 0.5, rel=0.05)
    assert taus == pytest.approx((1 + memory) / (1 - memory) / 2, rel=0.08)


@pytest.mark.parametrize("scale", [2.0**-700, 2.0**700])
def test_an_estimate_scales_with_its_series(scale):
    series = np.random.default_rng(5).random(100)
    mean, error, tau = lattice.estimate(series)
    assert lattice.estimate(scale * series) == (scale * mean, scale * error, tau)


def test_estimates_of_short_series():
    assert lattice.estimate([0.1] * 3) == (0.1, 0, 0.5)
    assert lattice.estimate([True, False]).mean == 0.5
    for series in ([1], [1, np.nan], [[1, 2]], ["a", "b"]):
        with pytest.raises(ValueError, match="at least two finite"):
            lattice.estimate(series)
