"""Prompts in tiles, against NumPy. The other tests take long ones so on a GPU, and these make any device do it."""

import numpy as np
import pytest

from loomc.lib import llm
from loomc.lib.llm import _engine, _model, _plan, _prompts
from tests.lib.llm.oracle import Tiny, assert_close, some_tokens
from tests.lib.llm.test_generation import answer, streamed
from tests.lib.llm.test_precisions import rounded

pytestmark = pytest.mark.heavy
TOKENS = some_tokens(41)


@pytest.fixture(autouse=True)
def in_tiles(native, monkeypatch):
    """A batch is 24 tokens, and a matrix is decoded in parts. A CPU compiles only small tiles quickly."""
    monkeypatch.setattr(_model, "has_tensor_cores", lambda _: True)
    monkeypatch.setattr(_plan, "_TILED_BATCH", 24)
    monkeypatch.setattr(_plan, "SHORT_PROMPT", 16)
    monkeypatch.setattr(_engine, "SHORT_PROMPT", 0)
    monkeypatch.setattr(_plan, "_EXPANDED_BYTES", 0)
    if not native.is_gpu:
        monkeypatch.setitem(_prompts._PRODUCTS, native.kind, [(64, 8, 16, 32)])
        monkeypatch.setitem(_prompts._ATTENTIONS, native.kind, [(64, 8, 8)])


def test_a_prompt_has_the_same_bits_in_any_batch_and_no_activation_overflows(native, tmp_path):
    tiny = Tiny("gemma3", layers=1, hidden=160, head=256 if native.is_gpu else 8, window=11)
    kind, gains = tiny.tensors["blk.0.ffn_norm.weight"]
    tiny.tensors["blk.0.ffn_norm.weight"] = kind, (gains.view(np.float32) * 1e5).view(np.uint8)
    model = llm.load(tiny.write(tmp_path / "m.gguf"), device=native)
    engine = model._engines[0]
    for layer in engine._layers:
        for each in layer.keys, layer.values:
            each.assign(np.full(each.shape, 0xFFFFFFFF, np.uint32))
    together = model.logits(TOKENS)
    assert_close(together, tiny.logits(TOKENS), 4e-3)
    for count in (1, 2, 13, 40, 41, 25):
        assert np.array_equal(engine.logits(TOKENS[:count], prompt=count)[0], together[count - 1])


def test_neither_the_budget_nor_a_draft_nor_an_earlier_answer_changes_one(native, tmp_path):
    path = Tiny("gemma3", layers=3, head=8, window=11).write(tmp_path / "m.gguf")
    plain, small = llm.load(path, device=native), streamed(path, native, 1, draft=path)
    first = answer(plain, 6, TOKENS[:9], temperature=1, seed=0)
    assert answer(small, 6, TOKENS[:9], temperature=1, seed=0) == first
    # The two have cached that answer, and the third has not.
    longer, fresh = TOKENS[:9] + first + TOKENS[:2], llm.load(path, device=native)
    found = [each._engines[0].logits([*longer, 5], 2, prompt=len(longer)) for each in (plain, small, fresh)]
    assert np.array_equal(found[0], found[1]) and np.array_equal(found[0], found[2])
    # Nor is what was read as a prompt taken for an answer.
    assert np.array_equal(
        plain._engines[0].logits(longer, prompt=9), small._engines[0].logits(longer, 8, prompt=9)[-1:]
    )


def scaled(tiny, **factors):
    for name, factor in factors.items():
        kind, raw = tiny.tensors[f"blk.0.{name}.weight"]
        tiny.tensors[f"blk.0.{name}.weight"] = kind, (raw.view(np.float32) * np.float32(factor)).view(np.uint8)
    return tiny


def test_queries_may_be_too_large_for_f16(native, tmp_path):
    """The keys are as small as f16 can keep them, so that several still share the attention."""
    tiny = scaled(Tiny("qwen3", layers=1, head=8), attn_q_norm=2**17, attn_k_norm=2**-13)
    model = llm.load(tiny.write(tmp_path / "m.gguf"), device=native)
    assert_close(model.logits(TOKENS), tiny.logits(TOKENS), 2e-2)
    assert np.abs(model._engines[0]._arrays.queries.numpy()).max() > 65504


def test_weights_may_be_too_large_for_f16(native, tmp_path):
    tiny = scaled(Tiny(kind="F32", layers=1, head=8), attn_norm=2**-22, attn_q=2**22, attn_k=2**22, attn_v=2**22)
    model = llm.load(tiny.write(tmp_path / "m.gguf"), device=native)
    for tokens in TOKENS, TOKENS[::-1]:
        assert_close(model.logits(tokens), tiny.logits(tokens))


def test_a_model_that_is_rounded_to_fit_reads_its_prompt_in_tiles(native, tmp_path):
    tiny = Tiny(kind="F16", layers=3, head=8)
    path = tiny.write(tmp_path / "m.gguf")
    budget = llm.load(path, device=native).device_bytes - 20_000
    model = llm.load(path, device=native, vram=budget, quantize=True)
    assert model.rounded and not model.streamed_layers and model.device_bytes <= budget
    assert_close(model.logits(TOKENS), rounded(tiny, model.rounded).logits(TOKENS), 6e-3)
    assert model._engines[0]._cached_in_tiles == len(TOKENS)
