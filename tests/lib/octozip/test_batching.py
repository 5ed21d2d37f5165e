"""Arrays share launches, and the device does the work around the trials."""

from fractions import Fraction

import numpy as np
import pytest

import loomc
from loomc.lib import octozip
from loomc.lib.octozip import _arrays, _encoder, _sources, _writer
from loomc.lib.octozip._kernels import launch
from loomc.lib.octozip._layouts import numbers
from loomc.runtime import Pool
from tests.lib.octozip import oracle
from tests.lib.octozip.samples import field


@pytest.fixture
def launches(monkeypatch):
    seen, call = [], loomc.Kernel.__call__
    monkeypatch.setattr(loomc.Kernel, "__call__", lambda *args, **named: seen.append(args[0]) or call(*args, **named))
    return seen


def small_arrays(count):
    random = np.random.default_rng(0)
    return {str(at): random.normal(0, 9, at % 5 * 301).astype(("f2", "i1", "f4")[at % 3]) for at in range(count)}


def test_small_arrays_share_their_launches(native, launches):
    arrays = small_arrays(200)
    archive = octozip.compress(arrays, device=native)
    expected = {name: each.tobytes() for name, each in arrays.items()}
    assert len(launches) <= 10 and oracle.read(archive._reader.file.getvalue()) == expected
    launches.clear()
    assert {name: each.numpy().tobytes() for name, each in archive.stream()} == expected and len(launches) <= 24
    names = ["7", "3", "5", "3", "4", "199", "1", "2", "0"]
    assert [each.numpy().tobytes() for _, each in archive.stream(names)] == [expected[each] for each in names]


def test_a_stream_gives_every_array_before_the_damaged_one(native, path):
    octozip.save(path, {str(at): np.arange(at, at + 99) for at in range(16)}, device=native)
    data = bytearray(path.read_bytes())
    data[oracle.parts(data)[1][13][0]] ^= 1
    path.write_bytes(data)
    with octozip.open(path, device=native) as archive, archive.stream() as stream:
        assert [next(stream)[1].numpy()[0] for _ in range(13)] == list(range(13))
        with pytest.raises(octozip.FormatError, match="block 0 of '13'"):
            next(stream)


@pytest.mark.parametrize("error", [None, 1e-3])
def test_where_an_array_lies_does_not_change_its_blocks(native, reference, monkeypatch, error):
    for module in (_arrays, _sources, _writer):
        monkeypatch.setattr(module, "BATCH_BYTES", 7168)
    monkeypatch.setattr(_arrays, "_RESIDENT_BATCH_BYTES", 0)
    arrays = {"words": field(30, 99).astype("f4").ravel(), "f8": field(31, 33), "f2": field(61, 71).astype("f2")}
    arrays |= small_arrays(7)
    arrays["words"][5:9], arrays["f2"][3] = [np.nan, np.inf, -np.inf, -7], np.inf
    options = {"rel_error": error, "block_size": 257, "device": native}
    expected = octozip.compress(arrays, **options)._reader.file.getvalue()
    with Pool(native) as pool:
        words = pool.boot(globals_size=30 * 99).globals
        words[:] = arrays["words"]
        moved = {name: native.array(each) for name, each in arrays.items()}
        moved |= {"words": words, "2": arrays["2"], "3": reference.array(arrays["3"])}
        assert octozip.compress(moved, **options)._reader.file.getvalue() == expected
        encoded = octozip.encode(moved, **options)
    decoded = encoded.decode().numpy().tobytes()
    assert all(decoded[encoded.offsets[name] :].startswith(raw) for name, raw in oracle.read(expected).items())


@pytest.mark.parametrize("values", [[-3, -1.5, -2], [4, 1, 2], [-0.0, 0], [np.nan, -1, np.inf, 5, -np.inf], [np.nan]])
def test_the_range_is_that_of_the_finite_floats(native, values):
    finite = [each for each in values if np.isfinite(each)] or [0]
    arrays = {kind: np.array(values, kind) for kind in ("f2", "f4", "f8")}
    arrays |= {f"device {kind}": native.array(each) for kind, each in arrays.items()}
    bounds = {each.bound for each in octozip.compress(arrays, rel_error=0.5, device=native).values()}
    assert bounds == {(max(finite) - min(finite)) / 2}


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_the_device_compares_with_a_bound_exactly(native, dtype):
    random, kind, count = np.random.default_rng(1), np.finfo(dtype), 600
    powers = random.integers(kind.minexp - kind.nmant + 8, kind.maxexp - 5, count)
    bounds = np.ldexp(random.integers(128, 256, count) / 256, powers)
    with np.errstate(over="ignore"):
        given = (bounds * random.normal(size=count) * 2.0 ** random.integers(-40, 9, count)).astype(dtype)
        given[::7] = 0
        back = (given + bounds * random.choice([-1, 1], count)).astype(dtype)
    back = np.nextafter(back, np.choose(random.integers(0, 3, count), [back, given, kind.max]).astype(dtype))
    given[:4], back[:4] = [np.inf, np.inf, np.nan, 0.0], [np.inf, kind.max, -np.nan, -0.0]

    def is_wrong(a, b, bound):
        if not np.isfinite([a, b]).all():
            return a.tobytes() != b.tobytes()
        return abs(Fraction(float(a)) - Fraction(float(b))) > Fraction(bound)

    width, settings = kind.bits // 8, np.zeros((count, 20), np.int64)
    for at, bound in enumerate(bounds):
        settings[at, [0, 1, 2, 3, 7, 8]] = at, 2 * at, width, 1, width, kind.nmant
        settings[at, 11:13] = _encoder._last_places(numbers(width, kind.nmant), bound, 16)
    words = [each.view(f"u{width}").astype("u8").view("u4") for each in (given, back)]
    wrong, choices = native.zeros(count, np.uint32), np.full((count, 3), 8, np.uint32)
    launch("compare", *words, settings.astype(np.uint32), choices, wrong, blocks=count, wide=width == 8)
    expected = list(map(is_wrong, given, back, bounds))
    assert wrong.numpy().tolist() == expected and 100 < sum(expected) < 500


def test_only_a_block_that_decodes_wrongly_becomes_a_holder(native, monkeypatch):
    def damaging(name, *args, **named):
        launch(name, *args, **named)
        if name == "gather" and not done:
            done.append(args[-1].put(np.uint32([12345])))

    done, arrays = [], {"a": np.arange(600, dtype=np.int32), "b": np.zeros(99)}
    monkeypatch.setattr(_encoder, "launch", damaging)
    with pytest.warns(RuntimeWarning, match="encoded 1 blocks of 'a' wrongly"):
        archive = octozip.compress(arrays, block_size=256, device=native)
    assert [codec == "holder" for each in archive.values() for codec in each.codecs] == [True, False, False, False]
    assert oracle.read(archive._reader.file.getvalue()) == {name: each.tobytes() for name, each in arrays.items()}


def test_a_full_batch_of_bytes_fits_bindings_of_eight_times_its_size(native, monkeypatch):
    """Every Vulkan device can bind 8 times the real batch, and some no more."""
    monkeypatch.setattr(_writer, "BATCH_BYTES", 65536)
    monkeypatch.setattr(native._backend, "limits", native._backend.limits._replace(storage_bytes=8 * 65536))
    values = np.arange(70_000).astype(np.int8)
    assert np.array_equal(octozip.compress({"x": values}, block_size=4096, device=native)["x"].numpy(), values)


def test_device_arrays_of_odd_sizes_on_wgpu(wgpu):
    arrays = {"f": np.sin(np.arange(3001) / 50).astype("f2"), "odd": np.arange(1027, dtype="u1"), "one": np.int8([3])}
    archive = octozip.compress(
        {name: wgpu.array(each) for name, each in arrays.items()}, rel_error=0.01, block_size=257
    )
    assert archive["f"].bound == 0.02 and archive["f"].stored_bytes < 3001
    for name, each in archive.stream():
        assert np.abs(each.numpy().astype(float) - arrays[name]).max() <= archive[name].bound
