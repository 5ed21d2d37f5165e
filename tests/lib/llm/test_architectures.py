"""The architectures beside Llama and Qwen2, against NumPy."""

import json

import numpy as np
import pytest

from loomc.lib import llm, octozip
from loomc.lib.llm._sources import open_model
from tests.lib.llm.oracle import MODELS, ORIGINAL, Tiny, assert_close, some_tokens
from tests.lib.llm.test_generation import answer, streamed

TOKENS = some_tokens(150)
_SLOW = "gemma3", "qwen3", "mistral3"


# Mistral's logits are checked with the branches of test_generation.py.
@pytest.mark.parametrize("name", ["phi3", *(pytest.param(each, marks=pytest.mark.heavy) for each in _SLOW)])
def test_logits_are_numpys_and_have_the_same_bits_in_any_batch(native, name, tmp_path):
    tiny = Tiny(**MODELS[name])
    model = llm.load(tiny.write(tmp_path / "m.gguf"), device=native, context=150)
    together = model.logits(TOKENS)
    assert_close(together, tiny.logits(TOKENS), 4e-3)
    # A short prompt does not take tiles.
    for count in (150, 132, 131, 129, *((70, 33) if model._description.tiled else (21, 10, 9, 1))):
        assert np.array_equal(model._engines[0].logits(TOKENS[:count], prompt=count)[0], together[count - 1])


def summary(model):
    """All of a description that bears on the logits, but for which elements are paired."""
    window, layers = model.window, range(model.layers)
    rotaries = [each for each in (model.rotary, window and window.rotary) if each]
    facts = model.architecture, model.score_divisor, window and (window.size, list(map(window.covers, layers)))
    vectors = [each.floats() for _, each in sorted(model.tensors.items()) if len(each.shape) == 1]
    numbers = [each.turns(context).ravel() for each in rotaries for context in (ORIGINAL, ORIGINAL + 1)]
    matrices = {name: each.read(0, each.nbytes).tobytes() for name, each in model.tensors.items() if each.shape[1:]}
    return (facts, matrices), np.concatenate([*vectors, *numbers, model.sharpening or [], [model.logit_cap]])


def assert_alike(folder, file):
    found, expected = (summary(open_model(str(each), None)) for each in (folder, file))
    assert found[0] == expected[0]
    np.testing.assert_allclose(found[1], expected[1], atol=2e-5)


@pytest.mark.parametrize(
    "options",
    [
        *MODELS.values(),
        {"architecture": "gemma3", "layers": 62, "head": 8, "width": 64, "hidden": 32, "window": 4},
        {"architecture": "qwen2", "layers": 3, "window": 5, "windowed": [False, True, True]},
    ],
)
def test_a_folder_describes_the_same_model_as_its_gguf_file(options, tmp_path):
    tiny = Tiny(kind="F16", **options)
    assert_alike(tiny.write_folder(tmp_path / "m"), tiny.write(tmp_path / "m.gguf"))


@pytest.mark.parametrize("prefix", ["language_model.", "model.language_model."])
def test_the_language_model_is_taken_from_one_that_sees_images(prefix, tmp_path):
    tiny = Tiny(kind="F16", tied=True, **MODELS["gemma3"])
    others = {"vision_tower.mlp.fc2.weight": ("F16", np.zeros((3, 10), np.uint8))}
    folder, text = tiny.write_folder(tmp_path / "m", prefix=prefix, others=others), tiny.config()
    # This is how transformers 5 writes them.
    full = text.pop("rope_scaling") | {"rope_theta": text.pop("rope_theta")}
    text["rope_parameters"] = {"full_attention": full, "sliding_attention": {"rope_theta": 700}}
    del text["tie_word_embeddings"], text["model_type"]
    (folder / "config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": text}))
    assert_alike(folder, tiny.write(tmp_path / "m.gguf", {"gemma3.rope.freq_base_swa": 700.0}))

    (folder / "tokenizer_config.json").unlink()
    (folder / "chat_template.json").write_text('{"chat_template": "x"}')
    assert open_model(str(folder), None).tokenizer().prompt([]) == [ord("x")]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"use_sliding_window": True, "max_window_layers": 1}, [False, True, True]),
        ({"model_type": "llama"}, None),
        ({"model_type": "mistral"}, [True, True, True]),
        ({"model_type": "mistral", "sliding_window": None}, None),
    ],
)
def test_which_layers_of_a_folder_have_its_window(changes, expected, tmp_path):
    folder = Tiny("qwen2", "F16", layers=3, window=5).write_folder(tmp_path / "m", **changes)
    window = open_model(str(folder), None).window
    assert (window and list(map(window.covers, range(3)))) == expected


def test_settings_that_make_no_difference_are_accepted(tmp_path):
    neutral = {"attention.key_length_swa": 16, "attention.clamp_kqv": 0.0, "logit_scale": 1.0, "pooling_type": 3}
    path = Tiny(layers=1).write(tmp_path / "m.gguf", {f"llama.{key}": value for key, value in neutral.items()})
    assert open_model(str(path), None).layers == 1


def test_only_a_context_that_is_asked_for_takes_longropes_long_factors(native, tmp_path):
    tiny = Tiny(**MODELS["phi3"])
    model = llm.load(tiny.write(tmp_path / "m.gguf"), device=native)
    assert model.context == ORIGINAL
    assert_close(model.logits(TOKENS[:ORIGINAL]), tiny.logits(TOKENS[:ORIGINAL]), 4e-3)


@pytest.mark.heavy
def test_neither_the_budget_nor_a_draft_changes_an_answer_of_fused_matrices(native, tmp_path):
    source, path = Tiny(**MODELS["phi3"] | {"layers": 7}).write(tmp_path / "m.gguf"), tmp_path / "m.octozip"
    octozip.zip_file(source, path, device=native)
    plain, small, prompt = llm.load(source, device=native), streamed(path, native, 1, draft=source), TOKENS[:12]
    assert np.array_equal(small.logits(prompt), plain.logits(prompt))
    assert answer(small, 9, prompt, temperature=1, seed=0) == answer(plain, 9, prompt, temperature=1, seed=0)


@pytest.mark.heavy
def test_a_window_of_many_tiles_over_heads_with_biases_and_norms(native, tmp_path):
    tiny = Tiny("qwen3", layers=1, width=32, hidden=32, heads=2, kv_heads=1, context=1200, window=1030, biased=True)
    tokens = some_tokens(1200)
    assert_close(llm.load(tiny.write(tmp_path / "m.gguf"), device=native).logits(tokens), tiny.logits(tokens), 4e-3)
