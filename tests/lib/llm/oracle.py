"""Tiny random models, their files, and their logits by NumPy in f64. The gguf package gives the weights' values.

test_peers.py holds these logits to llama.cpp's and to those of transformers, where they are installed.
"""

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
_K_SCALES |= {"Q2_K": {80: 4e-3, 82: 6e-3}, "Q3_K": {108: 1.2e-3}, "IQ4_NL": {0: 8e-4}}
_FOLDER_NAMES = {
    **{"token_embd": "model.embed_tokens", "output": "lm_head", "output_norm": "model.norm"},
    **{"attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm", "attn_output": "self_attn.o_proj"},
    **{f"attn_{each}": f"self_attn.{each}_proj" for each in ("q", "k", "v", "qkv")},
    **{"attn_q_norm": "self_attn.q_norm", "attn_k_norm": "self_attn.k_norm"},
    **{f"ffn_{each}": f"mlp.{each}_proj" for each in ("gate", "up", "down")},
}
_OWN_NAMES = {
    "phi3": {"ffn_up": "mlp.gate_up_proj"},
    "gemma3": {
        **{"post_attention_norm": "post_attention_layernorm", "post_ffw_norm": "post_feedforward_layernorm"},
        "ffn_norm": "pre_feedforward_layernorm",
    },
}
#: What the scaled rotary embeddings were first trained for.
ORIGINAL = 48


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
    weights, nbytes = gguf.GGML_QUANT_SIZES[Type[kind]]
    records = rng.integers(0, 256, (rows, columns // weights, nbytes), np.uint8)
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
    #: A sliding window, and the layers that have it if they are not the architecture's usual ones.
    window: int = 0
    windowed: list | None = None
    #: The elements of a head that turn, if not all, and "linear", "yarn" or "longrope".
    turned: int = 0
    scaling: str | None = None
    biased: bool = False
    logit_cap: float = 0.0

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
        is_phi, is_gemma = self.architecture == "phi3", self.architecture == "gemma3"
        projections = (
            {"attn_qkv": queries + 2 * keys} if is_phi else {"attn_q": queries, "attn_k": keys, "attn_v": keys}
        )
        for layer in range(self.layers):
            for name, rows in projections.items():
                matrix(f"blk.{layer}.{name}", rows, self.width)
                if self.architecture == "qwen2" or self.biased:
                    vector(f"blk.{layer}.{name}.bias", rows, 0)
            matrix(f"blk.{layer}.attn_output", self.width, queries)
            if not is_phi:
                matrix(f"blk.{layer}.ffn_gate", self.hidden, self.width)
            matrix(f"blk.{layer}.ffn_up", self.hidden * (1 + is_phi), self.width)
            matrix(f"blk.{layer}.ffn_down", self.width, self.hidden)
            for name in ("attn_norm", "ffn_norm", *("post_attention_norm", "post_ffw_norm") * is_gemma):
                vector(f"blk.{layer}.{name}.weight", self.width, 1)
            for name in "qk" * (self.architecture in ("qwen3", "gemma3")):
                vector(f"blk.{layer}.attn_{name}_norm.weight", self.head, 1)
        self.turned = self.turned or self.head
        self.factors = {"short": np.linspace(1, 2, self.turned // 2), "long": np.linspace(1.5, 9, self.turned // 2)}
        self.long_magnitude = float(np.sqrt(1 + np.log(self.context / ORIGINAL) / np.log(ORIGINAL)))
        self.sharpening = 0.3 * (self.architecture == "mistral3")
        # Gemma 3 27B is told by its layers.
        self.divisor = self.width // self.heads if is_gemma and self.layers == 62 else self.head

    def settings(self):
        own = {
            **{"block_count": self.layers, "context_length": self.context, "embedding_length": self.width},
            **{"feed_forward_length": self.hidden, "rope.freq_base": 500.0, "attention.key_length": self.head},
            **{"attention.head_count": self.heads, "attention.head_count_kv": self.kv_heads},
            **{"attention.layer_norm_rms_epsilon": 1e-5, "attention.value_length": self.head},
            **{"attention.sliding_window": self.window or None, "attention.sliding_window_pattern": self.windowed},
            **{
                "final_logit_softcapping": self.logit_cap or None,
                "attention.temperature_scale": self.sharpening or None,
            },
            "rope.dimension_count": self.turned if self.turned < self.head else None,
            "rope.scaling.original_context_length": ORIGINAL if self.scaling else None,
            "rope.scaling.yarn_log_multiplier": 0.5 if self.sharpening else None,
        }
        if self.scaling == "longrope":
            own["rope.scaling.attn_factor"] = self.long_magnitude
        elif self.scaling:
            own |= {"rope.scaling.type": self.scaling, "rope.scaling.factor": 4.0}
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
        factors = self.factors if self.scaling == "longrope" else {}
        rope = {f"rope_factors_{name}.weight": ("F32", each.astype("f4").view("u1")) for name, each in factors.items()}
        for name, tensor in (self.tensors | rope | dict(tensors)).items():
            if tensor is not None:
                writer.add_tensor(name, tensor[1], raw_dtype=Type[tensor[0]])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    def config(self):
        types = {"gemma3": "gemma3_text", "mistral3": "ministral3", "llama": "mistral" if self.window else "llama"}
        config = {
            **{"model_type": types.get(self.architecture, self.architecture), "vocab_size": len(TOKENS)},
            **{"hidden_size": self.width, "intermediate_size": self.hidden, "pad_token_id": None},
            **{"num_hidden_layers": self.layers, "num_attention_heads": self.heads, "head_dim": self.head},
            **{"num_key_value_heads": self.kv_heads, "max_position_embeddings": self.context, "rope_theta": 500},
            **{"rms_norm_eps": 1e-5, "tie_word_embeddings": self.tied, "eos_token_id": len(TOKENS) - 1},
            **{"sliding_window": self.window or None, "final_logit_softcapping": self.logit_cap or None},
            "partial_rotary_factor": self.turned / self.head,
        }
        if self.architecture == "gemma3":
            config["query_pre_attn_scalar"] = self.divisor
        if self.windowed:
            config["layer_types"] = ["sliding_attention" if each else "full_attention" for each in self.windowed]
            config["use_sliding_window"] = True
        if self.scaling == "longrope":
            factors = {f"{name}_factor": each.tolist() for name, each in self.factors.items()}
            config |= {"rope_scaling": {"type": "longrope", **factors}, "original_max_position_embeddings": ORIGINAL}
        elif self.scaling:
            config["rope_scaling"] = {"rope_type": self.scaling, "factor": 4.0}
        if self.scaling == "yarn":
            config["rope_scaling"]["original_max_position_embeddings"] = ORIGINAL
        if self.sharpening:
            config["rope_scaling"] |= {"llama_4_scaling_beta": self.sharpening, "mscale": 1.0, "mscale_all_dim": 0.5}
        return config

    def write_folder(self, folder, shards=1, prefix="", others=(), **changes):
        """As Hugging Face has it, where every model turns the halves of its heads. `others` are further tensors."""
        folder.mkdir()
        config, names, tensors = self.config(), _FOLDER_NAMES | _OWN_NAMES.get(self.architecture, {}), dict(others)
        for name, (kind, raw) in self.tensors.items():
            if self.architecture == "gemma3" and name.endswith("norm.weight"):
                raw = (raw.view(np.float32) - 1).view(np.uint8)
            parts = [names.get(each, each) for each in name.replace("blk", "model.layers").split(".")]
            tensors[prefix + ".".join(parts)] = kind, raw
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
            for name, (kind, raw) in list(tensors.items())[shard::shards]:
                span = [len(body), len(body) + raw.size]
                header[name] = {"dtype": kind, "shape": values_of(kind, raw).shape, "data_offsets": span}
                index[name], body = file, body + raw.tobytes()
            text = json.dumps(header).encode()
            (folder / file).write_bytes(struct.pack("<Q", len(text)) + text + body)
        if shards > 1:
            files["model.safetensors.index"] = {"weight_map": index}
        for name, content in files.items():
            (folder / f"{name}.json").write_text(json.dumps(content))
        return folder

    def _turns(self, count, divisors, is_local):
        """A complex factor for each position and pair."""
        half, magnitude = self.turned // 2, 1
        frequencies = (10000.0 if is_local else 500.0) ** (-np.arange(half) / half) / divisors
        scaling = None if is_local else self.scaling
        if scaling == "linear":
            frequencies /= 4
        elif scaling == "longrope":
            frequencies, magnitude = (
                frequencies / self.factors["long" if count > ORIGINAL else "short"],
                self.long_magnitude,
            )
        elif scaling == "yarn":
            # The pairs that turn 32 times and once within the original context.
            fast, slow = (half * np.log(ORIGINAL / (2 * np.pi * each)) / np.log(500) for each in (32, 1))
            frequencies *= np.interp(np.arange(half), [max(np.floor(fast), 0), np.ceil(slow)], [1, 1 / 4])
            magnitude = (1 + np.log(4) / 10) / (1 + np.log(4) / 20 if self.sharpening else 1)
        return magnitude * np.exp(1j * np.outer(np.arange(count), frequencies))[:, None]

    def logits(self, tokens, halved=None, divisors=1):
        """With LongRoPE, they are those of a context that just holds the tokens."""
        w = {name.removesuffix(".weight"): values_of(*tensor) for name, tensor in self.tensors.items()}
        count, half, is_gemma = len(tokens), self.turned // 2, self.architecture == "gemma3"
        halved = self.architecture not in ("llama", "mistral3") if halved is None else halved
        distances = np.subtract.outer(np.arange(count), np.arange(count))
        sharpness = 1 + self.sharpening * np.log1p(np.arange(count) // ORIGINAL)[:, None]

        def normalized(x, name):
            return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[name] if name in w else x

        def products(x, *names):
            return np.hstack([x @ w[each].T + w.get(f"{each}.bias", 0) for each in names if each in w])

        def turned(y, turns):
            y, still = y[..., : self.turned], y[..., self.turned :]
            pairs = y[..., :half] + 1j * y[..., half:] if halved else y[..., ::2] + 1j * y[..., 1::2]
            return np.concatenate([pairs * turns, still], axis=-1)

        def activated(y):
            return (
                y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))) if is_gemma else y / (1 + np.exp(-y))
            )

        x = w["token_embd"][tokens] * (np.sqrt(self.width) if is_gemma else 1)
        for index in range(self.layers):
            layer = f"blk.{index}."
            has_window = self.window and (self.windowed[index] if self.windowed else not is_gemma or index % 6 < 5)
            y = products(
                normalized(x, layer + "attn_norm"), *(f"{layer}attn_{each}" for each in ("q", "k", "v", "qkv"))
            )
            parts = np.split(y.reshape(count, -1, self.head), [self.heads, self.heads + self.kv_heads], axis=1)
            q, k, v = (each.repeat(self.heads // each.shape[1], axis=1) for each in parts)
            turns = self._turns(count, divisors, is_gemma and has_window)
            q, k = (
                turned(normalized(q, layer + "attn_q_norm"), turns),
                turned(normalized(k, layer + "attn_k_norm"), turns),
            )
            scores = (q.transpose(1, 0, 2) @ k.conj().transpose(1, 2, 0)).real * sharpness / np.sqrt(self.divisor)
            scores = np.where((distances >= 0) & (distances < (self.window if has_window else count)), scores, -np.inf)
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            attended = (weights / weights.sum(-1, keepdims=True)) @ v.transpose(1, 0, 2)
            y = products(attended.transpose(1, 0, 2).reshape(count, -1), layer + "attn_output")
            x = x + normalized(y, layer + "post_attention_norm")
            gate, up = np.hsplit(products(normalized(x, layer + "ffn_norm"), layer + "ffn_gate", layer + "ffn_up"), 2)
            x = x + normalized(products(activated(gate) * up, layer + "ffn_down"), layer + "post_ffw_norm")
        logits = normalized(x, "output_norm") @ w.get("output", w["token_embd"]).T
        return self.logit_cap * np.tanh(logits / self.logit_cap) if self.logit_cap else logits

    def greedy(self, tokens, count):
        tokens = list(tokens)
        for _ in range(count):
            tokens.append(int(self.logits(tokens)[-1].argmax()))
        return tokens[-count:]


#: A model of each architecture, with all that it may have. Their windows are shorter than the tests' prompts.
MODELS = {
    "qwen3": {"architecture": "qwen3", "layers": 2, "head": 24, "scaling": "yarn", "tied": True},
    "gemma3": {"architecture": "gemma3", "layers": 7, "head": 32, "window": 9, "scaling": "linear", "logit_cap": 8.0},
    "phi3": {"architecture": "phi3", "layers": 3, "turned": 12, "window": 131, "scaling": "longrope"},
    "mistral": {"layers": 2, "window": 20},
    "mistral3": {"architecture": "mistral3", "layers": 2, "scaling": "yarn"},
}


def some_tokens(count, seed=1):
    return np.random.default_rng(seed).integers(0, len(TOKENS) - 2, count).tolist()


def assert_close(found, expected, error=2e-3):
    """The error is that of keys and values in f16."""
    assert found.shape == expected.shape
    assert (np.linalg.norm(found - expected, axis=-1) <= error * np.linalg.norm(expected, axis=-1)).all()
