"""Quantised matrices keep their products, at the size that was asked for."""

import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from loomc.lib import octozip

FIXTURE = Path(__file__).with_name("weights1.octozip")


def inputs(rng, count, size=96):
    """Like a model's activations: a few strong directions, a few strong elements, and a mean."""
    mixing = np.random.default_rng(size).standard_normal((size, size)) / np.arange(1, size + 1)[:, None]
    return (rng.standard_normal((count, size)) @ mixing + 0.5) * np.where(np.arange(size) % 32, 1, 8)


def calibration(seen=None, gradients=None):
    made = octozip.Calibration()
    for add, rows in ((made.add_inputs, seen), (made.add_gradients, gradients)):
        for batch in () if rows is None else np.array_split(rows, 2):
            add(batch)
    return made


@pytest.fixture
def through(native, path):
    """Gives matrices as they come back from a file, and the bits that a weight's codes took."""

    def save_and_decode(arrays, calibrations, **options):
        octozip.save_quantized(path, arrays, calibrations, device=native, **options)
        with octozip.open(path, device=native) as archive:
            back = {name: octozip.dequantize(archive, name).numpy() for name in calibrations}
            stored = sum(each.stored_bytes for name, each in archive.items() if name.endswith(("codes", "residual")))
        return back, 8 * stored / sum(each.size for each in back.values())

    return save_and_decode


def by_the_format(archive, name):
    """As docs/reference/octozip-format.md defines it, in f64."""
    codes, scales = archive[f"{name}.codes"].numpy().astype(float), archive[f"{name}.scales"].numpy().astype(float)
    if f"{name}.residual" in archive:
        codes += 256.0 * archive[f"{name}.residual"].numpy()
    rows, columns = np.split(scales, [len(codes)])
    return codes[:, : len(columns)] * rows[:, None] * columns


def relative(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def test_plain_rounding_takes_no_room_for_pairs_of_columns(through):
    weights = np.random.default_rng(1).standard_normal((2, 3000))
    through({"w": weights[:, :99]}, {"w": calibration()})
    tracemalloc.start()
    try:
        back, _ = through({"w": weights}, {"w": calibration()})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3000**2 and relative(back["w"], weights) < 0.2


@pytest.mark.parametrize("bits", [2, 3, 6])
def test_plain_rounding_has_the_size_and_the_error_that_theory_gives(through, bits):
    weights = np.random.default_rng(1).standard_normal((600, 96))
    back, used = through({"w": weights}, {"w": calibration()}, bits=bits)
    assert abs(used - bits) < 0.15
    # A uniform quantiser under an entropy coder is 1.53 dB from the Gaussian's bound.
    assert relative(back["w"], weights) == pytest.approx(2**-bits * (np.pi * np.e / 6) ** 0.5, rel=0.1)


def test_feedback_beats_rounding_on_inputs_that_it_has_not_seen(through):
    rng = np.random.default_rng(2)
    weights, seen, unseen = rng.standard_normal((600, 96)), inputs(rng, 512), inputs(rng, 512)
    results = [through({"w": weights}, {"w": each}) for each in (calibration(), calibration(seen))]
    plain, fed = (relative(unseen @ back["w"].T, unseen @ weights.T) for back, _ in results)
    assert fed < plain / 2.5 and abs(results[1][1] - results[0][1]) < 0.1


def test_gradients_move_bits_to_the_rows_and_matrices_that_matter(through):
    rng = np.random.default_rng(3)
    weights, seen = rng.standard_normal((200, 96)), inputs(rng, 256)
    gradients = rng.standard_normal((256, 200)) * np.where(np.arange(200) < 20, 10, 1)
    given = {
        "much": calibration(seen, 4 * gradients),
        "little": calibration(seen, gradients),
        "unknown": calibration(seen),
    }
    back, _ = through(dict.fromkeys(given, weights), given, bits=4)
    errors = {name: np.linalg.norm(seen @ (each - weights).T, axis=0) for name, each in back.items()}
    assert errors["little"].mean() / errors["much"].mean() == pytest.approx(4, rel=0.1)
    assert errors["much"].mean() < errors["unknown"].mean() < errors["little"].mean()
    assert errors["much"][:20].mean() < errors["much"][20:].mean() / 3


def test_inference_integration(through, native, tmp_path):
    """A GGUF layer is quantised from its inputs and decoded on the device, and still gives nearly the same output."""
    rng = np.random.default_rng(4)
    shapes = {"ffn_gate": (256, 96), "ffn_up": (256, 96), "ffn_down": (96, 256)}
    layer = {name: (rng.standard_normal(shape) / shape[1] ** 0.5).astype(np.float16) for name, shape in shapes.items()}
    (tmp_path / "layer.gguf").write_bytes(gguf_of(layer))
    with octozip.cached(tmp_path / "layer.gguf", device=native) as archive:
        loaded = {name: archive[name].decode().numpy() for name in layer}
    assert all(loaded[name].tobytes() == each.tobytes() for name, each in layer.items())

    def hidden(weights, x):
        gate = x @ weights["ffn_gate"].T
        return gate / (1 + np.exp(-gate)) * (x @ weights["ffn_up"].T)

    seen, x = inputs(rng, 1024), inputs(rng, 256)
    given = {"ffn_gate": calibration(seen), "ffn_up": calibration(seen), "ffn_down": calibration(hidden(layer, seen))}
    back, used = through(loaded, given)
    exact, ours, theirs = (
        hidden(each, x) @ each["ffn_down"].T
        for each in (layer, back, {name: q4_0(each) for name, each in layer.items()})
    )
    assert used < 3.2 and relative(ours, exact) < min(relative(theirs, exact), 0.15)


def gguf_of(tensors):
    """Version 3, of f16 matrices."""
    header, offset = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), 0), 0
    for name, each in tensors.items():
        header += struct.pack(f"<Q{len(name)}sI2QIQ", len(name), name.encode(), 2, *each.shape[::-1], 1, offset)
        offset += each.nbytes
    return header + bytes(-len(header) % 32) + b"".join(each.tobytes() for each in tensors.values())


def q4_0(matrix):
    """4.5 bits a weight: in each block of 32, the largest is -8 steps."""
    blocks = matrix.astype(float).reshape(-1, 32)
    steps = np.take_along_axis(blocks, np.abs(blocks).argmax(1, keepdims=True), 1) / -8
    return (np.rint(blocks / steps).clip(-8, 7) * steps).reshape(matrix.shape)


def test_an_outlier_costs_a_residual_in_its_own_block_only(through, native, path, monkeypatch):
    weights = np.random.default_rng(5).standard_normal((3000, 97)).astype(np.float32)
    weights[2900, 5], weights[2901, 96] = 500, -300
    back, _ = through({"w": weights, "tame": weights[:9]}, {"w": calibration(), "tame": calibration()})
    assert np.abs(back["w"] - weights).max() < 0.3
    with octozip.open(path, device=native) as archive:
        residual = archive["w.residual"]
        assert "tame.residual" not in archive and residual.codecs[0] == "repeat" and residual.stored_bytes < 600
        assert (back["w"] == by_the_format(archive, "w")).all()
        # A device that binds too little for the whole matrix.
        monkeypatch.setattr(native._backend, "limits", native._backend.limits._replace(storage_bytes=500_000))
        halves = octozip.dequantize(archive, "w", out=native.empty(weights.shape, np.float16))
        assert halves.numpy().tobytes() == back["w"].astype(np.float16).tobytes()


def test_degenerate_matrices_and_inputs(through, native, path):
    rng = np.random.default_rng(6)
    weights, dead = rng.standard_normal((40, 7)), rng.standard_normal((3, 7)) * [1, 0, 0, 0, 0, 1e-12, 1e6]
    arrays = {"zero": 0 * weights, "one": weights[:1, :1], "tiny": 1e-25 * weights, "huge": 1e15 * weights}
    arrays |= {"dead": weights, "silent": weights, "norm": weights[0].astype(np.float16)}
    given = {name: calibration() for name in ("zero", "one", "tiny", "huge")}
    given |= {"dead": calibration(dead), "silent": calibration(0 * dead, np.zeros((2, 40)))}
    back, _ = through(arrays, given, bits=4, metadata={"layers": 1})
    assert not back.pop("zero").any() and relative(dead @ back.pop("dead").T, dead @ weights.T) < 0.01
    assert all(relative(each.astype(float), arrays[name]) < 0.2 for name, each in back.items())
    with octozip.open(path, device=native) as archive:
        assert archive["norm"].numpy().tobytes() == arrays["norm"].tobytes() and archive.metadata == {"layers": 1}


def test_version_1_decodes_to_the_same_bits_on_another_device(native, reference):
    plain = np.sin(np.arange(30.0)).reshape(5, 6)
    with octozip.open(FIXTURE, device=native) as archive:
        assert list(archive) == ["plain.codes", "plain.scales", "outlier.codes", "outlier.scales", "outlier.residual"]
        for name, given in (("plain", plain), ("outlier", plain + 1e3 * np.eye(5, 6, 5))):
            expected = by_the_format(archive, name)
            assert np.abs(expected - given).max() < 0.3
            assert (octozip.dequantize(archive, name).numpy() == expected).all()
        assert (octozip.dequantize(archive, name, out=reference.empty((5, 6))).numpy() == expected).all()


@pytest.mark.parametrize(
    ("arrays", "seen", "options", "message"),
    [
        ({"w": np.ones((2, 3))}, np.ones((2, 4)), {}, r"shape \(2, 3\), and its inputs have 4"),
        ({"w": np.ones(3)}, None, {}, "must be a matrix"),
        ({"w": np.ones((0, 3))}, None, {}, "cannot have the shape"),
        ({"w": [[1, np.nan]]}, None, {}, "must be finite"),
        ({"w": [[1.0]]}, [[1], [np.inf]], {}, "inputs must be finite"),
        ({"w": [[1.0]], "w.scales": 1}, None, {}, "needs the name 'w.scales'"),
        ({"v": [[1.0]]}, None, {}, "not one of the arrays"),
        ({"w": [[1.0]]}, None, {"bits": 0}, "bits must be from 1 to 8"),
    ],
)
def test_wrong_input_writes_nothing(path, arrays, seen, options, message):
    with pytest.raises(ValueError, match=message):
        octozip.save_quantized(path, arrays, {"w": calibration(seen)}, **options)
    assert not path.exists()


def test_wrong_files_and_targets_are_refused(native):
    def archive(version=1, scales=6):
        arrays = {"w.codes": np.ones((2, 4), np.int8), "w.scales": np.ones(scales, np.float32)}
        return octozip.compress(arrays, array_metadata={"w.codes": {"quantized": version}}, device=native)

    for call, error, message in [
        (lambda: octozip.dequantize(archive(), "v"), KeyError, "no quantised matrix 'v'"),
        (lambda: octozip.dequantize(archive(version=2), "w"), octozip.FormatError, "has version 2"),
        (lambda: octozip.dequantize(archive(scales=7), "w"), octozip.FormatError, "do not fit together"),
        (lambda: octozip.dequantize(archive(), "w", np.int32), TypeError, "not int32"),
        (lambda: octozip.dequantize(archive(), "w", out=native.empty((4, 2))), ValueError, r"needs float32 \(2, 4\)"),
    ]:
        with pytest.raises(error, match=message):
            call()
