"""Files of every version open for ever, and damaged or false ones are refused."""

import hashlib
import io
import warnings
from collections import defaultdict

import numpy as np
import pytest

from loomc import KernelWarning
from loomc.lib import octozip
from loomc.lib.octozip import _decoder, _digest, _format, _writer
from tests.lib.octozip import oracle
from tests.lib.octozip.samples import FIXTURE, FIXTURE_ERROR, fixture_arrays, version_2_arrays

DATA = FIXTURE.read_bytes()


def test_version_1_decodes_to_the_same_bits_on_every_device(device):
    expected, given = oracle.read(DATA), fixture_arrays()
    with octozip.open(FIXTURE, device=device) as archive, warnings.catch_warnings():
        warnings.simplefilter("error", KernelWarning)
        assert list(archive) == list(given) and archive.metadata == {"note": "é"}
        assert archive["rows"].metadata == {"unit": "m"}
        assert {*(codec for each in archive.values() for codec in each.codecs)} == {
            *("holder", "repeat", "delta", "planes", "fractal")
        }
        encoded = archive.upload()
        decoded = encoded.decode().numpy().tobytes()
        for name, entry in archive.items():
            assert decoded[encoded.offsets[name] :][: entry.nbytes] == expected[name], name
            assert (entry.dtype, entry.shape) == (given[name].dtype, given[name].shape)
            if entry.bound:
                back = np.frombuffer(expected[name], entry.dtype).reshape(entry.shape)
                np.testing.assert_allclose(back, given[name], rtol=0, atol=FIXTURE_ERROR)
            else:
                assert expected[name] == given[name].tobytes()


def test_version_2_decodes_and_gives_the_plain_hash(native):
    path, expected = (
        FIXTURE.with_name("version2.octozip"),
        {name: x.tobytes() for name, x in version_2_arrays().items()},
    )
    assert oracle.parts(path.read_bytes())[0][1] == 2 and oracle.read(path.read_bytes()) == expected
    with octozip.open(path, device=native) as archive:
        assert archive.source_hash == hashlib.sha256(b"".join(expected.values())).hexdigest()
    forged = oracle.forged(path.read_bytes(), lambda header, table, content, body: body.__setitem__(80, 9))
    with pytest.raises(octozip.FormatError, match="source's hash"):
        octozip.Archive(io.BytesIO(forged), "test", native).verify()


@pytest.mark.parametrize("size", [0, 1, 64, 256, 257, 9001])
def test_the_digest_does_not_depend_on_its_pieces(monkeypatch, size):
    monkeypatch.setattr(_digest, "CHUNK_BYTES", 64)
    rng = np.random.default_rng(size)
    data, digest = rng.integers(256, size=size, dtype=np.uint8), _digest.Digest(2)
    for part in np.split(data, np.sort(rng.integers(size + 1, size=9))):
        digest.update(np.array_split(part, 3))
    chunks = b"".join(hashlib.sha256(data[at : at + 64]).digest() for at in range(0, size, 64))
    assert digest.digest() == hashlib.sha256(chunks).digest()


@pytest.mark.parametrize(("count", "error", "version"), [(900, None, 1), (2000, None, 2), (2000, 0.1, 1)])
def test_only_a_large_lossless_archive_has_version_2(native, path, monkeypatch, count, error, version):
    monkeypatch.setattr(_writer, "BATCH_BYTES", 4096)
    np.save(source := path.with_name("x.npy"), values := np.arange(count, dtype="f4"))
    with octozip.cached(source, path, abs_error=error, device=native) as archive:
        assert oracle.parts(path.read_bytes())[0][1] == version and oracle.read(path.read_bytes())
        assert archive.source_hash == hashlib.sha256(source.read_bytes()).hexdigest()
        assert not octozip.is_stale(archive, source)
        np.save(source, values[::-1])
        assert octozip.is_stale(archive, source)


@pytest.mark.parametrize("nbytes", [100, 5000])
def test_the_cache_replaces_an_archive_whose_version_is_damaged(native, path, monkeypatch, nbytes):
    monkeypatch.setattr(_writer, "BATCH_BYTES", 4096)
    (source := path.with_name("x.bin")).write_bytes(bytes(nbytes))
    octozip.cached(source, path, device=native).close()
    good = path.read_bytes()
    path.write_bytes(good[:4] + bytes([good[4] ^ 3]) + good[5:])
    octozip.cached(source, path, device=native).close()
    assert path.read_bytes() == good


def test_the_fixtures_have_every_kind_of_block():
    found = defaultdict(set)
    for path in FIXTURE.parent.glob("*.octozip"):
        _, table, content = oracle.parts(path.read_bytes())
        rows = iter(table)
        for name, raw in oracle.read(path.read_bytes()).items():
            (array,) = (each for each in content["arrays"] if each["name"] == name)
            for _, (*_, recipe, parameter) in zip(range(0, len(raw), array["block_bytes"]), rows, strict=False):
                found["coders"].add((recipe & 3, bool(recipe & 4)))
                found["fields"].add(parameter if recipe & 3 == 2 else 1)
                found["residuals"].add(recipe >> 5 & 3)
                found["quantised"].add(recipe & 8 and array["layout"]["mantissa"])
                found["fractal"].add(recipe & 16 and array["layout"]["width"])
                found["axes"].update(axis for axis in range(4) if recipe >> 8 + 2 * axis & 3)
                found["records"].add(recipe == 3 and array["layout"]["record"])
    assert len(found["coders"]) == 8 and found["fields"] == {1, 2, 4} and found["quantised"] == {0, 7, 10, 23, 52}
    assert found["residuals"] == found["axes"] == {0, 1, 2, 3}
    assert found["fractal"] >= {4, 8} and found["records"] >= {2, 4, 18, 144}


def read_all(data):
    """All that comes before a kernel."""
    with octozip.Archive(io.BytesIO(data), "test", None) as archive:
        for batch in _decoder.batches(archive._directory.arrays):
            batch.read(archive._reader)


def test_every_truncation_is_refused():
    read_all(DATA)
    for length in range(len(DATA)):
        with pytest.raises(octozip.FormatError, match=r"^test: the file is cut short"):
            read_all(DATA[:length])
    with pytest.raises(octozip.FormatError, match="has more at its end"):
        read_all(DATA + b"\0")


def test_every_flipped_bit_is_refused(native, path):
    octozip.save(path, {"x": np.arange(300, dtype=np.int32)}, block_size=256, device=native)
    data = path.read_bytes()
    for bit in range(8 * len(data)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(octozip.FormatError, match=r"checksum is wrong|does not start with OZIP"):
            read_all(damaged)


def setting(part, *keys):
    *keys, last, value = keys

    def change(*parts):
        holder = parts[["header", "table", "content"].index(part)]
        for key in keys:
            holder = holder[key]
        holder[last] = value

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("header", 1, 3), "version 3 of the format"),
        (("header", 1, 2), "only version 1 has error bounds"),
        (("header", 2, 1 << 62), "cut short"),
        (("header", 3, 1 << 63), "do not fit"),
        (("header", 4, (1 << 64) - 1), "do not fit"),
        (("header", 5, 1 << 60), "do not have the header's"),
        (("table", 1, 0, 1 << 40), "do not follow one another"),
        (("table", 1, 1, 0xFFFFFFF0), "'repeat': block 0 has an impossible size"),
        (("table", 1, 3, 1 << 10), "impossible"),
        (("table", 1, 3, 0), "impossible"),
        (("table", 1, 4, 0), "impossible"),
        (("table", 1, 4, 200), "impossible"),
        (("table", 2, 4, 3), "impossible"),
        (("table", 3, 4, 0x100), "impossible"),
        (("table", 3, 4, 0xFF), "impossible"),
        (("content", "arrays", 0, "shape", [1 << 50]), "need more blocks than there are"),
        (("content", "arrays", 0, "shape", [0, 10**30]), "too large"),
        (("content", "arrays", 0, "shape", [-1]), "not counts"),
        (("content", "arrays", 0, "shape", [1] * 65), "not counts"),
        (("content", "arrays", 0, "dtype", "O"), "plain data"),
        (("content", "arrays", 0, "dtype", "no"), "not one of NumPy's"),
        (("content", "arrays", 0, "dtype", [[]]), "directory is wrong"),
        (("content", "arrays", 0, "block_bytes", 1 << 40), "a block cannot have"),
        (("content", "arrays", 0, "block_bytes", 0), "a block cannot have"),
        (("content", "arrays", 0, "name", "repeat"), "listed twice"),
        (("content", "arrays", 0, "bound", float("nan")), "bound"),
        (("content", "arrays", 0, "layout", "width", 3), "no number has its layout"),
        (("content", "arrays", 0, "layout", "record", 0), "a record cannot have"),
        (("content", "arrays", 0, "layout", "planes", [0, 0]), "planes"),
        (("content", "arrays", 0, "layout", "strides", [1 << 32]), "strides"),
        (("content", "arrays", 0, "layout", "strides", [0]), "strides"),
        (("content", "arrays", 5, "layout", "strides", []), "impossible"),
        (("content", "arrays", 8, "bound", 0), "impossible"),
        (("content", "arrays", []), "belong to no array"),
        (("content", "arrays", [7]), "'name' is missing"),
        (("content", "metadata", None), "'metadata' is missing"),
    ],
    ids=str,
)
def test_false_claims_with_right_checksums_are_refused(change, message):
    with pytest.raises(octozip.FormatError, match=message):
        read_all(oracle.forged(DATA, setting(*change)))


def test_forged_blocks_write_only_their_own_bytes(native, path):
    random = np.random.default_rng(0)

    def scramble(header, table, content, body):
        for at, size, *_ in table[1::2]:
            for place in random.integers(at, at + size, random.choice([2, size])):
                body[place] = random.choice([0, 255, random.integers(256)])

    expected = oracle.read(DATA)
    for _ in range(20):
        path.write_bytes(oracle.forged(DATA, scramble))
        with octozip.open(path, device=native) as archive:
            encoded = archive.upload()
            decoded = encoded.decode().numpy().tobytes()
            for name in [name for name in archive if expected[name]][::2]:
                assert decoded[encoded.offsets[name] :].startswith(expected[name])


def test_a_forged_block_fails_the_source_hash(native, path):
    octozip.save(path, {"x": np.arange(99, dtype=np.uint8)}, device=native)
    path.write_bytes(oracle.forged(path.read_bytes(), lambda header, table, content, body: body.__setitem__(80, 9)))
    with octozip.open(path, device=native) as archive, pytest.raises(octozip.FormatError, match="source's hash"):
        archive.verify()


def test_offsets_pass_4_gib(native, path):
    """The blocks before the last are holes in a sparse file, and are not read."""
    count, size, last = (1 << 14) + 2, 1 << 18, np.random.default_rng(1).integers(0, 256, 1 << 18, np.uint8)
    small = octozip.compress({"x": last}, device=native)._directory
    blocks = np.repeat(small.arrays[0].blocks, count)
    blocks["offset"] += size * np.arange(count, dtype=np.uint64)
    array = small.arrays[0].array._replace(shape=(count, size))
    with path.open("wb") as file:
        file.seek(int(blocks["offset"][-1]))
        file.write(last.data)
        _format.write_directory(file, small._replace(arrays=[_format.Stored(array, blocks)]))
    with octozip.open(path, device=native) as archive:
        assert archive.stored_bytes > archive.nbytes > 1 << 32 and np.array_equal(archive["x"].numpy(-1), last)
