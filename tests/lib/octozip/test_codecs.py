"""What each codec achieves, and that nothing is lost beyond the bound."""

import hashlib
import warnings

import numpy as np
import pytest

from loomc import KernelWarning
from loomc.lib import octozip
from loomc.lib.octozip import _encoder
from tests.lib.octozip import oracle
from tests.lib.octozip.samples import field, takagi

DTYPES = [
    "?",
    "i1",
    "u1",
    "i2",
    "u2",
    "i4",
    "u4",
    "i8",
    "u8",
    "f2",
    "f4",
    "f8",
    "c8",
    "c16",
    ">f4",
    "M8[s]",
    "S3",
    "U5",
]


def ratio(entry):
    return entry.nbytes / entry.stored_bytes


def test_roundtrip(native, path):
    arrays = {"noise": np.random.default_rng(0).integers(0, 256, 5001, np.uint8), "field": field(50, 60).astype("f4")}
    octozip.compress(arrays, device=native).save(path)
    assert oracle.read(path.read_bytes()) == {name: each.tobytes() for name, each in arrays.items()}
    with octozip.open(path, device=native) as archive:
        assert archive["noise"].codecs == ("holder",)
        assert archive.source_hash == hashlib.sha256(b"".join(map(np.ndarray.tobytes, arrays.values()))).hexdigest()
        assert [each.numpy().tobytes() for each in archive.values()] == [each.tobytes() for each in arrays.values()]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_size_comes_back(native, path, dtype):
    random, size = np.random.default_rng(1), np.dtype(dtype).itemsize
    arrays = {"bits": random.integers(0, 256, 777 * size, np.uint8).view(dtype)}
    for shape in [(), (0,), (1,), (3,), (129,), (2, 0, 2), (41, 3), (23, 67), (5, 131)]:
        count = int(np.prod(shape))
        wave = 60 + 50 * np.sin(np.arange(count) / 30) + random.integers(0, 2, count)
        arrays[str(shape)] = (wave if np.dtype(dtype).kind in "fc" else wave.astype(int)).astype(dtype).reshape(shape)
    octozip.save(path, arrays, block_size=300, device=native)
    assert oracle.read(path.read_bytes()) == {name: each.tobytes() for name, each in arrays.items()}
    with octozip.open(path, device=native) as archive:
        for name, given in arrays.items():
            back = archive[name].numpy()
            assert (back.dtype, back.shape, back.tobytes()) == (given.dtype, given.shape, given.tobytes())


def test_records_and_views(squeeze):
    records = np.zeros(500, np.dtype([("a", "u1"), ("b", "f8", (2,)), ("c", [("d", "i2")])], align=True))
    records["b"], records["a"] = field(500, 2), np.arange(500) % 7
    large = np.arange(3000, dtype="u2").view("V2000")
    views = field(40, 30).T, np.arange(5000)[::-3], np.broadcast_to(np.float32(2), (70, 70))
    for given in (records, large, *views, field(2, 3).reshape(*[1] * 62, 2, 3).T):
        back = squeeze(given, block_size=256).numpy()
        assert back.dtype == given.dtype and np.array_equal(back, given)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_nan_payloads_and_signed_zeros_survive_prediction(squeeze, dtype):
    values = field(64, 64).astype(dtype)
    values.flat[:6] = np.nan, -np.nan, np.inf, -0.0, np.finfo(dtype).smallest_subnormal, -np.inf
    values.view(f"u{values.itemsize}").flat[:2] ^= 0x15
    entry = squeeze(values)
    assert entry.numpy().tobytes() == values.tobytes() and ratio(entry) > 1.2


@pytest.mark.parametrize(("dtype", "period"), [("f4", 1), ("f4", 64), ("f8", 1000), ("u1", 251), ("i2", 4097)])
def test_ratio(squeeze, dtype, period):
    pattern = np.random.default_rng(2).integers(0, 256, period * 8, np.uint8).view(dtype)[:period]
    values = np.resize(pattern, (1 << 18) // pattern.itemsize - 1)
    entry = squeeze(values)
    assert entry.codecs == ("repeat",) and ratio(entry) > 5 and entry.numpy().tobytes() == values.tobytes()


def test_a_sparse_pattern_is_found_and_a_broken_one_is_not(squeeze):
    values = np.zeros(20000, np.float32)
    values[37::50] = 3
    assert squeeze(values).codecs == ("repeat",)
    for broken in (np.insert(values, 15000, 1), np.append(values.view(np.uint8), np.uint8(1))):
        entry = squeeze(broken, block_size=1 << 15)
        assert entry.codecs != ("repeat",) and np.array_equal(entry.numpy(), broken)


def test_holder_fallback(native):
    archive = octozip.compress({"x": np.random.default_rng(3).integers(0, 256, 600_000, np.uint8)}, device=native)
    assert set(archive["x"].codecs) == {"holder"} and 0.99 < archive.ratio < 1


def test_noise_ends_its_trials_after_a_sample(squeeze, native, monkeypatch):
    seen = []

    def launch(name, *args, **named):
        real(name, *args, **named)
        if name == "analyse":
            seen.append(args[2].numpy())

    real = _encoder.launch
    monkeypatch.setattr(_encoder, "launch", launch)
    squeeze(np.random.default_rng(4).integers(0, 1 << 32, 9000, np.uint32))
    squeeze(np.arange(9000, dtype=np.uint32))
    assert [bool(each[0]) for each in seen] == [False, True]


def test_delta_blocks_hold_the_differences(native, path):
    walk = np.cumsum(np.random.default_rng(5).integers(-8, 8, 2000), dtype=np.int32)
    octozip.save(path, {"x": walk}, device=native)
    data = path.read_bytes()
    ((at, size, _, recipe, parameter),) = oracle.parts(data)[1]
    assert oracle.residuals(data[at : at + size], recipe, parameter, len(walk)) == [0, *np.diff(walk)]
    with octozip.open(path) as archive:
        assert archive["x"].codecs == ("delta",) and size < len(walk) / 2 + 64


@pytest.mark.parametrize("spread", [0.2, 3, 40])
def test_the_entropy_coder_is_near_the_entropy(squeeze, spread):
    codes = np.random.default_rng(6).normal(0, spread, 1 << 18).round().clip(-128, 127).astype(np.int8)
    counts = np.unique(codes, return_counts=True)[1]
    entropy = -(counts * np.log2(counts / codes.size)).sum() / 8
    entry = squeeze(codes)
    assert entropy < entry.stored_bytes < 1.005 * entropy + 1000 and np.array_equal(entry.numpy(), codes)


def test_smooth_fields_meet_their_ratios(squeeze):
    values = field(256, 256).astype(np.float32)
    assert ratio(squeeze(values)) > 1.25 and ratio(squeeze(values.ravel())) > 1.25
    entry = squeeze(values, rel_error=1e-3)
    assert entry.bound == 1e-3 * (float(values.max()) - float(values.min()))
    assert ratio(entry) > 8 and np.abs(entry.numpy() - values.astype(float)).max() <= entry.bound


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
def test_fields_of_vectors_are_predicted_along_every_axis(native, path, dtype):
    z, y, x = np.ogrid[0:2:9j, 0:5:30j, 0:5:31j]
    values = np.stack([np.sin(x + z) * np.cos(y), np.cos(x - y) * np.sin(z), np.sin(x + y + z)], -1).astype(dtype)
    octozip.save(path, {"x": values}, abs_error=0.002, device=native)
    back = np.frombuffer(oracle.read(path.read_bytes())["x"], dtype).reshape(values.shape)
    assert np.abs(back - values).max() <= 0.002 and values.nbytes / path.stat().st_size > 8


def test_fractal_blocks_win_on_a_self_affine_curve_only(squeeze):
    curve = takagi(1 << 14).astype(np.float32)
    entry = squeeze(curve, rel_error=1e-3)
    assert entry.codecs == ("fractal",) and ratio(entry) > 20 and np.abs(entry.numpy() - curve).max() <= entry.bound
    weights = np.random.default_rng(7).normal(size=1 << 14).astype(np.float32)
    assert squeeze(weights, rel_error=1e-3).codecs == ("planes",)


def test_the_longest_loops_end(squeeze):
    """A full block of single bytes, with maps: lavapipe cuts a kernel short after 65,535 iterations."""
    values = (takagi(1 << 18) >> 4).astype(np.uint8)
    assert np.array_equal(squeeze(values).numpy(), values)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8"])
def test_the_bound_holds_for_every_element(native, path, dtype):
    random, kind = np.random.default_rng(8), np.finfo(dtype)
    shapes = [field(20, 30).ravel(), takagi(512) / 3e4, random.uniform(-1, 1, 500), random.normal(size=400) ** 9 / 1e6]
    scales = [1, 100, float(kind.max) / 4, float(kind.tiny), float(kind.smallest_subnormal) * 50]
    for scale in scales:
        with np.errstate(over="ignore"):
            arrays = {
                f"{index} {offset}": ((shape + offset) * scale * (1 + 1j if dtype == "c8" else 1)).astype(dtype)
                for index, shape in enumerate(shapes)
                for offset in (0, 2.5)
            }
        bound = scale * 10 ** random.uniform(-4, 0.5) or scale
        octozip.save(path, arrays, abs_error=bound, device=native)
        for name, raw in oracle.read(path.read_bytes()).items():
            given, back = arrays[name], np.frombuffer(raw, dtype)
            finite = np.isfinite(given)
            assert np.all(np.abs(back[finite].astype(complex) - given[finite]) <= bound), (name, scale)
            assert back[~finite].tobytes() == given[~finite].tobytes()


def test_maps_do_not_diverge_and_what_is_not_finite_keeps_its_bits(squeeze):
    values = takagi(4096).astype(np.float32)
    values[100:300] = np.nan
    values[1024:2048] *= np.float32(1e34)
    values[2500], values[2600] = np.inf, -np.inf
    entry = squeeze(values, abs_error=20, block_size=1024)
    back, finite = entry.numpy(), np.isfinite(values)
    assert back[~finite].tobytes() == values[~finite].tobytes() and np.abs(back[finite] - values[finite]).max() <= 20
    # One pattern that is not finite still lets a block be quantised.
    assert not np.array_equal(back[:100], values[:100]) and entry.codecs[3] == "fractal"


def test_losses_do_not_stack(squeeze):
    """The bound is on the values as they are given, so those that were narrowed before lose no more than it allows."""
    halves = field(40, 40).astype(np.float16) + np.float16(4)
    assert squeeze(halves, abs_error=1e-3).numpy().tobytes() == halves.tobytes()
    once = squeeze(np.random.default_rng(9).normal(size=3000), abs_error=0.01).numpy()
    assert np.array_equal(squeeze(once, abs_error=0.01).numpy(), once)


def test_what_a_bound_applies_to(squeeze):
    counts, values = np.arange(1000) ** 2 % 1009, field(30, 30)
    assert squeeze(counts, abs_error=50).bound == 0 and np.array_equal(squeeze(counts, abs_error=50).numpy(), counts)
    assert squeeze(values, abs_error=1e-5, rel_error=0.1).bound == 1e-5
    assert [squeeze(np.full(9, each), rel_error=0.1).bound for each in (3.0, np.nan)] == [0, 0]
    assert np.isfinite(squeeze(np.array([-1e308, 1e308, 1] * 99), rel_error=10).numpy()).all()
    sparse = np.where(counts % 5, 0, counts + 0.3)
    assert np.array_equal(squeeze(sparse, abs_error=0.07).numpy() == 0, sparse == 0)


def test_a_block_that_fails_its_check_becomes_a_holder(squeeze, monkeypatch):
    real, values = _encoder._step, field(30, 30).astype(np.float32)
    monkeypatch.setattr(_encoder, "_step", lambda layout, bound: real(layout, 4 * bound))
    with pytest.warns(RuntimeWarning, match="wrongly, so they are stored as they are"):
        entry = squeeze(values, abs_error=0.01)
    assert entry.codecs == ("holder",) and np.array_equal(entry.numpy(), values)


def test_block_sizes(squeeze):
    values = np.zeros(70_000, np.float32)
    assert [len(squeeze(values, block_size=size).codecs) for size in (256, 4096, 65536, None)] == [274, 18, 2, 2]
    for size in (255, 65537, 0, -1):
        with pytest.raises(ValueError, match="a block has 256 to 65,536 words"):
            squeeze(values, block_size=size)


def test_the_reference_device_encodes_without_a_race_or_a_stray_access(reference, path):
    warnings.simplefilter("error", KernelWarning)
    arrays = {"curve": takagi(512).astype(np.float32), "codes": np.arange(900, dtype=np.int16) ** 2 % 7 * 1000}
    octozip.save(path, arrays, abs_error=30, device=reference)
    back = oracle.read(path.read_bytes())
    assert back["codes"] == arrays["codes"].tobytes() and path.stat().st_size < 1800
    assert np.abs(np.frombuffer(back["curve"], np.float32) - arrays["curve"]).max() <= 30
