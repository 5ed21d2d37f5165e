"""Each kind of file, sound and damaged."""

import json
import struct

import numpy as np
import pytest

from loomc.lib import llm, octozip
from loomc.lib.llm._sources import open_model
from tests.lib.llm.oracle import TOKENS, Tiny, assert_close, some_tokens, values_of

PROMPT = some_tokens(12)
_VECTOR = "F32", np.ones(64, np.float32).view(np.uint8)


@pytest.fixture(scope="module")
def halves():
    return Tiny(kind="F16", layers=1)


def test_a_folder_in_shards_with_llama_3_scaling(native, halves, tmp_path):
    scaling = {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64}
    folder = halves.write_folder(tmp_path / "m", shards=2, rope_scaling={"rope_type": "llama3", **scaling})
    wavelengths = 2 * np.pi * 500 ** (np.arange(8) / 8)
    smooth = (64 / wavelengths - 1) / 3
    divisors = np.select([wavelengths < 16, wavelengths > 64], [1, 8], 1 / ((1 - smooth) / 8 + smooth))
    model = llm.load(folder, device=native)
    assert_close(model.logits(PROMPT), halves.logits(PROMPT, halved=True, divisors=divisors))
    assert model.encode("<|im_start|> the") == [259, 258]


@pytest.mark.parametrize("start", ["", "<|im_start|>", "\ufeff<|im_start|>"])
def test_a_folders_prompt_starts_once_and_is_left_open(halves, tmp_path, start):
    folder = halves.write_folder(tmp_path / "m")
    marks = {each: {"id": each, "ids": [TOKENS.index(each)], "tokens": [each]} for each in TOKENS[-2:]}
    first, last = ({"SpecialToken": {"id": each, "type_id": 0}} for each in marks)
    a, b = ({"Sequence": {"id": each, "type_id": 0}} for each in "AB")
    around = {"type": "TemplateProcessing", "single": [first, a, last], "pair": [first, a, b], "special_tokens": marks}
    parts = json.loads((folder / "tokenizer.json").read_text())
    (folder / "tokenizer.json").write_text(json.dumps(parts | {"post_processor": around}))
    (folder / "special_tokens_map.json").write_text('{"eos_token": {"content": "<|im_end|>"}}')
    (folder / "chat_template.jinja").write_text(start + "{{ messages[0].content + eos_token }}>", "utf-8")
    words = open_model(str(folder), None).tokenizer()
    assert words.encode("x") == [259, ord("x")]
    assert words.prompt([{"role": "user", "content": "x"}]) == [259, ord("x"), 260, ord(">")]


def test_an_archive_of_safetensors_or_of_quantised_matrices_in_its_folder(native, halves, tmp_path):
    folder, expected = halves.write_folder(tmp_path / "m"), halves.logits(PROMPT, halved=True)
    octozip.zip_file(folder / "model.safetensors", folder / "m.octozip", device=native)
    assert_close(llm.load(folder / "m.octozip", device=native).logits(PROMPT), expected)

    with octozip.open(folder / "m.octozip", device=native) as archive:
        arrays = {name: entry.numpy() for name, entry in archive.items() if name[0] != "<"}
    calibration = octozip.Calibration()
    rounded = {name: calibration for name in arrays if "self_attn" in name}
    octozip.save_quantized(folder / "q.octozip", arrays, rounded, bits=8, device=native)
    assert_close(llm.load(folder / "q.octozip", device=native).logits(PROMPT), expected, 0.05)
    with pytest.raises(llm.ModelError, match=r"needs the model's config\.json beside it"):
        llm.load((folder / "m.octozip").rename(tmp_path / "m.octozip"), device=native)


def test_a_gguf_file_in_parts(vulkan, tiny, tmp_path):
    tiny.write(tmp_path / "m.gguf", split_max_tensors=20)
    first, second = sorted(tmp_path.iterdir())
    assert_close(llm.load(first, device=vulkan).logits(PROMPT), tiny.logits(PROMPT))
    with pytest.raises(llm.ModelError, match="one of 2 parts"):
        llm.load(second, device=vulkan)


def test_names_on_hugging_face(vulkan, tiny, halves, tmp_path, monkeypatch):
    import huggingface_hub

    halves.write_folder(tmp_path / "plain")
    (tmp_path / "packed").mkdir()
    (tmp_path / "packed" / "config.json").write_text('{"model_type": "llama"}')
    tiny.write(tmp_path / "packed" / "m-Q4_0.gguf")
    halves.write(tmp_path / "packed" / "m-F16.gguf")
    (tmp_path / "packed" / "mmproj-F16.gguf").touch()

    def folder(name, allow_patterns=None):
        return (tmp_path / name.removeprefix("owner/")).resolve(strict=True)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", folder)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda name: [each.name for each in folder(name).iterdir()])
    names = "owner/plain", "owner/packed:q4_0", "owner/packed:m-F16.gguf"
    assert [llm.load(name, device=vulkan).layers for name in names] == [1, 4, 1]
    with pytest.raises(llm.ModelError, match=r"names 2 models; name one after a colon: m-F16\.gguf, m-Q4_0\.gguf"):
        llm.load("owner/packed", device=vulkan)
    with pytest.raises(llm.ModelError, match="no such file, and Hugging Face does not give it"):
        llm.load("owner/absent", device=vulkan)
    with pytest.raises(FileNotFoundError):
        llm.load("owner/absent.gguf", device=vulkan)


@pytest.mark.parametrize(
    ("settings", "tensors", "message"),
    [
        ({"general.architecture": "gemma"}, {}, "architecture 'gemma' is not supported"),
        ({"llama.expert_count": 8}, {}, "mixture of experts"),
        ({"llama.rope.scaling.type": "ntk"}, {}, "scaling 'ntk' is not supported"),
        ({"llama.rope.scaling.type": "longrope"}, {}, "needs the tensor 'rope_factors_short.weight'"),
        ({}, {"rope_freqs.weight": ("F32", np.zeros(32, np.uint8))}, "rotary frequencies are damaged"),
        ({"llama.rope.dimension_count": 8}, {}, "part of a head"),
        ({"llama.rope.scaling.factor": -2.0}, {}, "factor' cannot be -2.0"),
        ({"llama.attn_logit_softcapping": 50.0}, {}, "'llama.attn_logit_softcapping' is not supported"),
        ({"llama.attention.max_alibi_bias": 8.0}, {}, "alibi_bias' is not supported"),
        ({"llama.rope.dimension_sections": [2, 3, 3, 0]}, {}, "sections' is not supported"),
        ({"llama.embedding_scale": 12.0}, {}, "embedding_scale' is not supported"),
        ({"prism.hadamard.version": 1}, {}, "Hadamard transform"),
        ({"llama.attention.sliding_window": 8, "llama.attention.sliding_window_pattern": [True]}, {}, "cannot be"),
        ({"llama.attention.causal": False}, {}, "later tokens is not supported"),
        ({"llama.block_count": None}, {}, "'llama.block_count' is missing"),
        ({"llama.block_count": 1 << 29}, {}, "'blk.4.attn_q.weight' is missing"),
        ({"llama.block_count": "four"}, {}, "cannot be 'four'"),
        ({"llama.attention.head_count": 0}, {}, "cannot be 0"),
        ({"llama.attention.head_count_kv": 3}, {}, "cannot share"),
        ({"llama.attention.key_length": 12}, {}, "heads have 12 elements"),
        ({"llama.feed_forward_length": 128}, {}, r"has the shape \(96, 64\), and needs \(128, 64\)"),
        ({}, {"blk.1.ffn_up.weight": ("MXFP4", np.zeros((96, 34), np.uint8))}, "'blk.1.ffn_up.weight' is MXFP4"),
        ({}, {"blk.0.attn_q_norm.weight": _VECTOR}, "'blk.0.attn_q_norm.weight', which is not supported"),
        ({}, {"token_embd.weight": None}, "'token_embd.weight' is missing"),
        ({}, {"output_norm.weight": ("F32", np.full(256, 255, np.uint8))}, "not finite"),
        ({"tokenizer.ggml.model": "bert"}, {}, "tokenizer 'bert' is not supported"),
        ({"tokenizer.ggml.pre": "falcon"}, {}, "pre-tokenizer 'falcon' is not supported"),
        ({"tokenizer.ggml.merges": ["no such"]}, {}, "tokenizer is damaged"),
        ({"tokenizer.ggml.token_type": [1]}, {}, "token_type' is damaged"),
        ({"tokenizer.ggml.eos_token_id": len(TOKENS)}, {}, "beyond the vocabulary"),
    ],
)
def test_what_is_wrong_with_a_gguf_file_is_named(vulkan, tiny, tmp_path, settings, tensors, message):
    with pytest.raises(llm.ModelError, match=rf"m\.gguf: .*{message}"):
        next(llm.load(tiny.write(tmp_path / "m.gguf", settings, tensors), device=vulkan).generate([1]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, "architecture 'gpt2'"),
        ({"hidden_act": "gelu"}, "activation 'gelu'"),
        ({"attn_logit_softcapping": 50}, "soft cap on the scores"),
        ({"use_bidirectional_attention": True}, "later tokens"),
        ({"layer_types": ["linear_attention"]}, "type 'linear_attention'"),
        ({"layer_types": []}, r"'layer_types' cannot be \[\]"),
        ({"rope_scaling": {"type": "longrope", "short_factor": [1]}}, r"'short_factor' cannot be \[1\]"),
        ({"model_type": "qwen3"}, "'blk.0.attn_q_norm.weight' is missing"),
        ({"model_type": "mistral3", "text_config": {"model_type": "mistral4"}}, "architecture 'mistral4'"),
        ({"rope_scaling": {"type": "dynamic"}}, "scaling 'dynamic'"),
        ({"hidden_size": [64]}, r"'hidden_size' cannot be \[64\]"),
    ],
)
def test_what_is_wrong_with_a_folder_is_named(vulkan, halves, tmp_path, changes, message):
    with pytest.raises(llm.ModelError, match=message):
        llm.load(halves.write_folder(tmp_path / "m", **changes), device=vulkan)


def test_damaged_safetensors(vulkan, halves, tmp_path):
    file = halves.write_folder(tmp_path / "m") / "model.safetensors"
    sound = file.read_bytes()
    lying = json.dumps({"x": {"dtype": "F32", "shape": [3], "data_offsets": [0, 8]}}).encode()
    for content in (
        b"",
        sound[:100],
        sound[:-1],
        b"\xff" * 8 + sound[8:],
        struct.pack("<Q", len(lying)) + lying + sound,
    ):
        file.write_bytes(content)
        with pytest.raises(llm.ModelError, match=r"cut short|damaged"):
            llm.load(file, device=vulkan)


def test_a_file_that_is_cut_anywhere_is_refused_and_one_with_a_damaged_header_never_crashes(path, tmp_path):
    sound, damaged, rng = path.read_bytes(), tmp_path / "m.gguf", np.random.default_rng(0)
    header = sound.index(b"blk.3.ffn_norm.weight") + 50
    for size in [*range(0, 30, 3), *rng.integers(0, header, 20), header + 99, len(sound) - 1]:
        damaged.write_bytes(sound[:size])
        with pytest.raises(llm.ModelError, match=r"cut short|damaged|not a GGUF"):
            open_model(str(damaged), None)
    refused = 0
    for at in [*range(4, 32), *rng.integers(0, 700, 60), *rng.integers(0, header, 100)]:
        damaged.write_bytes(sound[:at] + bytes([sound[at] ^ rng.choice([1, 128, 255])]) + sound[at + 1 :])
        try:
            open_model(str(damaged), None).tokenizer()
        except llm.ModelError:
            refused += 1
    assert refused > 120


def test_bf16_vectors_are_read(vulkan, tiny, path, tmp_path):
    gains = (values_of(*tiny.tensors["output_norm.weight"]).astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    tiny.write(tmp_path / "m.gguf", tensors={"output_norm.weight": ("BF16", gains.view(np.uint8))})
    assert_close(llm.load(tmp_path / "m.gguf", device=vulkan).logits(PROMPT), tiny.logits(PROMPT), 0.01)
