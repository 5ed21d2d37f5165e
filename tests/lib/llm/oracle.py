"""Tiny random models, their files, and their logits by NumPy in f64. The gguf package gives the weights' values."""

import json
import struct
from dataclasses import dataclass, field

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import quants

TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}<|im_start|>"
#: Where the f16 of a record are, and their size, in the formats that the gguf package cannot write.
_K_SCALES = {"Q4_K": {0: 2e-4, 2: 1.5e-3}, "Q5_K": {0: 1e-4, 2: 1.5e-3}, "Q6_K": {208: 4e-5}}
_FOLDER_NAMES = {
    **{"token_embd": "model.embed_tokens", "output": "lm_head", "output_norm": "model.norm"},
    **{"attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm", "attn_output": "self_attn.o_proj"},
    **{f"attn_{each}": f"self_attn.{each}_proj" for each in "qkv"},
    **{f"ffn_{each}": f"mlp.{each}_proj" for each in ("gate", "up", "down")},
}


def byte_tokens():
    """GPT-2's character for each byte."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = iter(range(256, 512))
    return [chr(each if each in plain else next(others)) for each in range(256)]


TOKENS = [*byte_tokens(), "he", "Ġt", "Ġthe", "<|im_start|>", "<|im_end|>"]
MERGES = ["h e", "Ġ t", "Ġt he"]


def random_matrix(rng, kind, rows, columns):
    """Its bytes, in rows."""
    if kind not in _K_SCALES:
        values = (rng.standard_normal((rows, columns)) / np.sqrt(columns)).astype(np.float32)
        return quants.quantize(values, Type[kind]).view(np.uint8)
    records = rng.integers(0, 256, (rows, columns // 256, gguf.GGML_QUANT_SIZES[Type[kind]][1]), np.uint8)
    for at, size in _K_SCALES[kind].items():
        records[..., at : at + 2] = (size * rng.uniform(0.5, 1.5, (*records.shape[:2], 1))).astype("f2").view("u1")
    return records.reshape(rows, -1)


def values_of(kind, raw):
    return quants.dequantize(raw, Type[kind]).astype(np.float64)


@dataclass
class Tiny:
    architecture: str = "llama"
    kind: str = "Q4_0"
    #: The formats of the matrices that have another, by a part of their names.
    kinds: dict = field(default_factory=dict)
    layers: int = 4
    width: int = 64
    hidden: int = 96
    heads: int = 4
    kv_heads: int = 2
    head: int = 16
    context: int = 160
    tied: bool = False
    seed: int = 0

    def __post_init__(self):
        rng, self.tensors = np.random.default_rng(self.seed), {}

        def matrix(name, rows, columns):
            kind = next((kind for part, kind in self.kinds.items() if part in name), self.kind)
            self.tensors[f"{name}.weight"] = kind, random_matrix(rng, kind, rows, columns)

        def vector(name, count, mean):
            self.tensors[name] = "F32", rng.normal(mean, 0.3, count).astype(np.float32).view(np.uint8)

        queries, keys = self.heads * self.head, self.kv_heads * self.head
        for name in ("token_embd", "output")[: 2 - self.tied]:
            matrix(name, len(TOKENS), self.width)
        vector("output_norm.weight", self.width, 3)
        for layer in range(self.layers):
            for name, rows in {"attn_q": queries, "attn_k": keys, "attn_v": keys}.items():
                matrix(f"blk.{layer}.{name}", rows, self.width)
                if self.architecture == "qwen2":
                    vector(f"blk.{layer}.{name}.bias", rows, 0)
            matrix(f"blk.{layer}.attn_output", self.width, queries)
            matrix(f"blk.{layer}.ffn_gate", self.hidden, self.width)
            matrix(f"blk.{layer}.ffn_up", self.hidden, self.width)
            matrix(f"blk.{layer}.ffn_down", self.width, self.hidden)
            vector(f"blk.{layer}.attn_norm.weight", self.width, 1)
            vector(f"blk.{layer}.ffn_norm.weight", self.width, 1)

    def settings(self):
        own = {
            **{"block_count": self.layers, "context_length": self.context, "embedding_length": self.width},
            **{"feed_forward_length": self.hidden, "rope.freq_base": 500.0, "attention.key_length": self.head},
            **{"attention.head_count": self.heads, "attention.head_count_kv": self.kv_heads},
            "attention.layer_norm_rms_epsilon": 1e-5,
        }
        kinds = [3 if each.startswith("<|") else 1 for each in TOKENS]
        words = {"model": "gpt2", "pre": "qwen2", "tokens": TOKENS, "merges": MERGES, "token_type": kinds}
        return {
            **{f"{self.architecture}.{key}": value for key, value in own.items()},
            **{f"tokenizer.ggml.{key}": value for key, value in words.items()},
            "tokenizer.ggml.eos_token_id": len(TOKENS) - 1,
            "tokenizer.chat_template": TEMPLATE,
        }

    def write(self, path, settings=(), tensors=(), **options):
        """As GGUF. `settings` and `tensors` replace its own, and None leaves one out."""
        writer = gguf.GGUFWriter(path, self.architecture, **options)
        for key, value in (self.settings() | dict(settings)).items():
            if value is not None:
                kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
                writer.add_key_value(key, value, kind)
        for name, tensor in (self.tensors | dict(tensors)).items():
            if tensor is not None:
                writer.add_tensor(name, tensor[1], raw_dtype=Type[tensor[0]])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    def write_folder(self, folder, shards=1, **changes):
        """As Hugging Face has it, where every model turns the halves of its heads."""
        folder.mkdir()
        config = {
            **{"model_type": self.architecture, "hidden_size": self.width, "intermediate_size": self.hidden},
            **{"num_hidden_layers": self.layers, "num_attention_heads": self.heads, "head_dim": self.head},
            **{"num_key_value_heads": self.kv_heads, "max_position_embeddings": self.context, "rope_theta": 500},
            **{"rms_norm_eps": 1e-5, "tie_word_embeddings": self.tied, "eos_token_id": len(TOKENS) - 1},
        }
        byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
        plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        vocabulary = {token: number for number, token in enumerate(TOKENS)}
        tokenizer = {
            "version": "1.0",
            "added_tokens": [
                {"id": vocabulary[each], "content": each, "special": True, **plain} for each in TOKENS[-2:]
            ],
            **{"normalizer": None, "post_processor": None, "pre_tokenizer": byte_level, "decoder": byte_level},
            "model": {"type": "BPE", "vocab": vocabulary, "merges": MERGES},
        }
        files = {"config": config | changes, "tokenizer": tokenizer, "tokenizer_config": {"chat_template": TEMPLATE}}
        index = {}
        for shard in range(shards):
            file, header, body = "model.safetensors" if shards == 1 else f"model-{shard}.safetensors", {}, b""
            for name, (kind, raw) in list(self.tensors.items())[shard::shards]:
                parts = [_FOLDER_NAMES.get(each, each) for each in name.replace("blk", "model.layers").split(".")]
                span = [len(body), len(body) + raw.size]
                header[".".join(parts)] = {"dtype": kind, "shape": values_of(kind, raw).shape, "data_offsets": span}
                index[".".join(parts)], body = file, body + raw.tobytes()
            text = json.dumps(header).encode()
            (folder / file).write_bytes(struct.pack("<Q", len(text)) + text + body)
        if shards > 1:
            files["model.safetensors.index"] = {"weight_map": index}
        for name, content in files.items():
            (folder / f"{name}.json").write_text(json.dumps(content))
        return folder

    def logits(self, tokens, halved=None, divisors=1):
        w = {name.removesuffix(".weight"): values_of(*tensor) for name, tensor in self.tensors.items()}
        count, half = len(tokens), self.head // 2
        turns = np.exp(1j * np.outer(np.arange(count), 500.0 ** (-np.arange(half) / half) / divisors))[:, None]
        halved = self.architecture == "qwen2" if halved is None else halved

        def normalized(x, name):
            return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[name]

        def heads(x, name):
            y = (x @ w[name].T + w.get(f"{name}.bias", 0)).reshape(count, -1, self.head)
            return y.repeat(self.heads // y.shape[1], axis=1)

        def turned(y):
            return (y[..., :half] + 1j * y[..., half:] if halved else y[..., ::2] + 1j * y[..., 1::2]) * turns

        x = w["token_embd"][tokens]
        for layer in (f"blk.{each}." for each in range(self.layers)):
            q, k, v = (heads(normalized(x, layer + "attn_norm"), f"{layer}attn_{each}") for each in "qkv")
            scores = (turned(q).transpose(1, 0, 2) @ turned(k).conj().transpose(1, 2, 0)).real / np.sqrt(self.head)
            weights = np.tril(np.exp(scores))
            attended = (weights / weights.sum(-1, keepdims=True)) @ v.transpose(1, 0, 2)
            x = x + attended.transpose(1, 0, 2).reshape(count, -1) @ w[layer + "attn_output"].T
            gate, up = (normalized(x, layer + "ffn_norm") @ w[f"{layer}ffn_{each}"].T for each in ("gate", "up"))
            x = x + (gate / (1 + np.exp(-gate)) * up) @ w[layer + "ffn_down"].T
        return normalized(x, "output_norm") @ w.get("output", w["token_embd"]).T

    def greedy(self, tokens, count):
        tokens = list(tokens)
        for _ in range(count):
            tokens.append(int(self.logits(tokens)[-1].argmax()))
        return tokens[-count:]


def some_tokens(count, seed=1):
    return np.random.default_rng(seed).integers(0, len(TOKENS) - 2, count).tolist()


def assert_close(found, expected, error=2e-3):
    """The error is that of keys and values in f16."""
    assert found.shape == expected.shape
    assert (np.linalg.norm(found - expected, axis=-1) <= error * np.linalg.norm(expected, axis=-1)).all()
