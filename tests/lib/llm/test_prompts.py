"""Prompts in tiles, against NumPy. The other tests take long ones so on a GPU, and these make any device do it."""

import numpy as np
import pytest

from loomc.lib import llm
from loomc.lib.llm import _engine, _model, _plan, _prompts
from tests.lib.llm.oracle import Tiny, assert_close, some_tokens
from tests.lib.llm.test_generation import answer, streamed

pytestmark = pytest.mark.heavy
TOKENS = some_tokens(41)


@pytest.fixture(autouse=True)
def in_tiles(native, monkeypatch):
    """A batch is 24 tokens, and a matrix is decoded in parts. A CPU compiles only small tiles quickly."""
    monkeypatch.setattr(_model, "has_tensor_cores", lambda _: True)
    monkeypatch.setattr(_plan, "_TILED_BATCH", 24)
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
