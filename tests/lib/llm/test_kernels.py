"""Formats and logits, against the gguf package and NumPy."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from gguf import GGMLQuantizationType, quants

from loomc.lib import llm
from loomc.lib.llm import _plan, _weights
from loomc.lib.llm._kernels import STORE, kernel
from loomc.lib.llm._tensors import FORMATS, Tensor
from tests.lib.llm.oracle import Tiny, assert_close, random_matrix, some_tokens, values_of
from tests.tiles.conftest import reference_with


def tensor_of(kind, raw):
    return Tensor(FORMATS[kind], values_of(kind, raw).shape, lambda start, stop: raw.reshape(-1)[start:stop])


def product(device, words, matrices, x):
    units_last = np.zeros((-(-len(x) // 8) * 8, 8, x.shape[1] // 32, 4), np.float32)
    units_last[: len(x)] = x.reshape(len(x), -1, 8, 4).swapaxes(1, 2)
    out = device.array(np.full((len(x), sum(each.rows for each in matrices)), np.nan, np.float32))
    _weights.Products(device, x.shape[1])(words, matrices, device.array(units_last), out, len(x), STORE)
    return out.numpy()


def decoded(device, words, matrix):
    """All its rows but the first."""
    form, rows, columns, start, rests = matrix
    out, units = device.zeros((rows - 1) * columns // 2, np.uint32), columns // 32
    decode = kernel(device, "prompt", "decode", form, RAW=rests is None and form.rest > 0)
    overflow, place = device.zeros(1, np.uint32), (start // 16, (rests or 0) // 2, units, (rows - 1) * units)
    decode(words, words, out, overflow, *place, groups=-(-rows * units // 128))
    assert not overflow.numpy().any()
    return out.numpy().view(np.float16)


def uploaded(device, tensors, room=4096):
    layout = _weights.parted_layout(tensors)
    return _weights.upload(device.empty(room // 4, np.uint32), tensors, layout), layout.matrices


@pytest.mark.parametrize("kind", FORMATS)
def test_a_format_gives_the_same_right_product_in_every_layout_and_batch(native, kind, monkeypatch):
    monkeypatch.setattr(_weights, "CHUNK_BYTES", 4096)
    rng = np.random.default_rng(0)
    columns = 1280 if FORMATS[kind].units > 1 else 1184
    raws = [random_matrix(rng, kind, rows, columns) for rows in (16, 21, 3)]
    tensors, x = [tensor_of(kind, each) for each in raws], rng.standard_normal((11, columns)).astype(np.float32)
    parted = uploaded(native, tensors)
    assert parted[0].nbytes < sum(each.size for each in raws) + 32
    found = product(native, *parted, x[:1])
    assert_close(found, x[:1] @ values_of(kind, np.concatenate(raws)).T, 2e-6)

    words = native.array(np.concatenate([_weights.read_words(each, 0, each.nbytes) for each in tensors]))
    assert np.array_equal(product(native, words, _weights.raw_layout(tensors).matrices, x[:1]), found)
    # Tiles take the same weights in f16.
    if native.is_gpu or kind in ("Q5_1", "Q3_K"):
        expected = values_of(kind, raws[1])[1:].astype(np.float16).ravel()
        for array, matrices in parted, (words, _weights.raw_layout(tensors).matrices):
            np.testing.assert_allclose(decoded(native, array, matrices[1]), expected, rtol=1e-3, atol=1e-7)
    # A batch takes seconds to compile on a CPU, and shares the formats' code.
    if native.is_gpu or kind == "Q4_0":
        batch = product(native, *parted, x)
        assert_close(batch, x @ values_of(kind, np.concatenate(raws)).T, 2e-6)
        assert np.array_equal(batch[:1], found)
        assert np.array_equal(product(native, words, _weights.raw_layout(tensors).matrices, x), batch)


def test_a_gpus_tilings_on_any_device(vulkan, monkeypatch):
    tilings = _weights._tilings(SimpleNamespace(is_gpu=True), 4096)
    monkeypatch.setattr(_weights, "_tilings", lambda *_: tilings)
    rng = np.random.default_rng(0)
    raw, x = random_matrix(rng, "Q4_0", 19, 4256), rng.standard_normal((11, 4256)).astype(np.float32)
    parted = uploaded(vulkan, [tensor_of("Q4_0", raw)], room=1 << 16)
    batch = product(vulkan, *parted, x)
    assert_close(batch, x @ values_of("Q4_0", raw).T, 2e-6)
    assert np.array_equal(product(vulkan, *parted, x[9:10]), batch[9:10])


@pytest.mark.parametrize(
    ("kind", "target", "columns", "tolerance"),
    [("F16", "Q4_0", 256, 5e-3), ("Q6_K", "Q4_0", 256, 0.02), ("F16", "Q5_0", 224, 2e-3), ("F16", "Q8_0", 224, 2e-4)],
)
def test_a_copy_is_rounded_as_gguf_rounds(native, kind, target, columns, tolerance, monkeypatch):
    monkeypatch.setattr(_weights, "CHUNK_BYTES", 4096)
    rng = np.random.default_rng(0)
    raw, x = random_matrix(rng, kind, 25, columns), rng.standard_normal((1, columns)).astype(np.float32)
    raw[3] = 0
    rounded = quants.quantize(values_of(kind, raw).astype(np.float32), GGMLQuantizationType[target])
    # A weight that is on the edge between two integers may go either way.
    found = product(native, *uploaded(native, [tensor_of(kind, raw)._replace(rounded=FORMATS[target])] * 2), x)
    assert_close(found, np.tile(x @ values_of(target, rounded).T, 2), tolerance)


def test_logits_are_numpys(device, tmp_path):
    tiny, tokens = Tiny(layers=1), some_tokens(5)
    with llm.load(tiny.write(tmp_path / "m.gguf"), device=device) as model:
        assert_close(model.logits(tokens), tiny.logits(tokens))


def test_logits_have_the_same_bits_however_tokens_are_batched(native, tiny, path):
    tokens = some_tokens(137)
    model = llm.load(path, device=native)
    together = model.logits(tokens)
    assert_close(together, tiny.logits(tokens), 4e-3)
    engine = model._engines[0]
    engine.logits(some_tokens(3, seed=2))
    together = engine.logits(tokens, len(tokens)) if model._description.tiled else together
    for count in (1, 2, 3, 126, 127, 128, 129, 130, 137, 60):
        assert np.array_equal(engine.logits(tokens[:count])[0], together[count - 1])


def test_qwen2_with_odd_sizes_mixed_formats_and_a_long_context(native, tmp_path, monkeypatch):
    monkeypatch.setattr(_plan, "_PART_ROWS", 100)
    kinds = {"attn_v": "F16", "token_embd": "F16"}
    tiny = Tiny("qwen2", kinds=kinds, layers=1, width=32, hidden=32, kv_heads=1, head=24, context=1100, tied=True)
    tokens = some_tokens(1100)
    model = llm.load(tiny.write(tmp_path / "q.gguf"), device=native)
    assert_close(model.logits(tokens), tiny.logits(tokens))


def test_rotary_scaling_from_gguf(native, tiny, tmp_path):
    divisors, tokens = np.linspace(1, 8, 8, dtype=np.float32), some_tokens(20)
    settings = {"llama.rope.scaling.type": "linear", "llama.rope.scaling.factor": 2.0}
    tiny.write(tmp_path / "m.gguf", settings, {"rope_freqs.weight": ("F32", divisors.view(np.uint8))})
    assert_close(
        llm.load(tmp_path / "m.gguf", device=native).logits(tokens), tiny.logits(tokens, divisors=2 * divisors)
    )


def test_the_kernels_do_not_keep_a_device_alive():
    device, raw = reference_with(), random_matrix(np.random.default_rng(0), "Q4_0", 2, 32)
    words, (matrix,) = uploaded(device, [tensor_of("Q4_0", raw)])
    np.testing.assert_array_equal(decoded(device, words, matrix), np.float16(values_of("Q4_0", raw)[1]))
    alive = weakref.ref(device)
    del device, words
    gc.collect()
    assert alive() is None
