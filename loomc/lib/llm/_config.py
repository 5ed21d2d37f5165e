"""Reads a model's description from Hugging Face's config.json, as transformers does, and renames its tensors."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from loomc.lib.llm import _rotary
from loomc.lib.llm._architectures import ARCHITECTURES, Architecture
from loomc.lib.llm._description import (
    EMBEDDINGS,
    OUTPUT,
    OUTPUT_NORM,
    Description,
    Window,
    periodic,
    turning_elements,
)
from loomc.lib.llm._rotary import Reals, Rotary
from loomc.lib.llm._settings import Settings
from loomc.lib.llm._tensors import FORMATS, ModelError, Tensor
from loomc.lib.llm._tokenizer import Tokenizer

_ORIGINAL = "original_max_position_embeddings"
_QWEN = {"sliding_window": 4096, "max_window_layers": 28}
_MISTRAL = {"use_sliding_window": True, "sliding_window": 4096, "num_key_value_heads": 8}
_YARN = {"type": "yarn", "rope_theta": 1e6, "factor": 16, _ORIGINAL: 16384, "mscale": 1, "mscale_all_dim": 1}
_MINISTRAL3 = {**_MISTRAL, "sliding_window": None, "head_dim": 128, "rms_norm_eps": 1e-5}
_GEMMA3 = {
    **{"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256},
    **{"max_position_embeddings": 131_072, "rope_theta": 1e6, "tie_word_embeddings": True},
    **{"use_sliding_window": True, "sliding_window": 4096},
}
#: For each `model_type`, its architecture and what transformers assumes of the settings that a file leaves out.
_MODEL_TYPES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("llama", {}),
    "mistral": ("llama", _MISTRAL),
    "ministral": ("llama", _MISTRAL),
    "ministral3": ("mistral3", {**_MINISTRAL3, "rope_parameters": {**_YARN, "llama_4_scaling_beta": 0.1}}),
    "qwen2": ("qwen2", _QWEN),
    "qwen3": ("qwen3", {**_QWEN, "head_dim": 128}),
    "phi3": ("phi3", {"use_sliding_window": True, "rms_norm_eps": 1e-5, _ORIGINAL: 4096}),
    "gemma3_text": ("gemma3", _GEMMA3),
}
#: The types that also see images, with the usual type of the language model in their `text_config`.
_MULTIMODAL = {"gemma3": "gemma3_text", "mistral3": "mistral"}
_FULL, _SLIDING = "full_attention", "sliding_attention"

_OUTER = {"model.embed_tokens.weight": EMBEDDINGS, "lm_head.weight": OUTPUT, "model.norm.weight": OUTPUT_NORM}
_INNER = {f"self_attn.{each}_proj": f"attn_{each}" for each in ("q", "k", "v", "qkv")}
_INNER |= {f"self_attn.{each}_norm": f"attn_{each}_norm" for each in "qk"}
_INNER |= {f"mlp.{each}_proj": f"ffn_{each}" for each in ("gate", "up", "down")}
_INNER |= {"self_attn.o_proj": "attn_output", "mlp.gate_up_proj": "ffn_up"}
_INNER |= {"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"}
_WITH_POST_NORMS = _INNER | {"post_attention_layernorm": "post_attention_norm"}
_WITH_POST_NORMS |= {"pre_feedforward_layernorm": "ffn_norm", "post_feedforward_layernorm": "post_ffw_norm"}


def is_needed(tensor: str) -> bool:
    """Text needs no part that sees images. Old checkpoints store the frequencies, which follow from the settings."""
    return not re.match(r"(model\.)?(vision_tower|multi_modal_projector)\.|.*rotary_emb\.inv_freq$", tensor)


def language_model(config: Settings) -> tuple[Architecture, Settings]:
    """Its architecture, and its settings with their defaults."""
    if usual := _MULTIMODAL.get(config.get("model_type", str)):
        config = Settings(config.path, {"model_type": usual, **config.get("text_config", dict)})
    name, defaults = config.architecture("model_type", _MODEL_TYPES)
    return ARCHITECTURES[name], Settings(config.path, {**defaults, **config.values})


def _renamed(name: str, architecture: Architecture) -> str:
    name = re.sub(r"^(model\.)?language_model\.(model\.)?", "model.", name).replace("model.lm_head", "lm_head")
    inner = re.fullmatch(r"model\.layers\.(\d+)\.(.+)\.(weight|bias)", name)
    names = _WITH_POST_NORMS if architecture.post_norms else _INNER
    return f"blk.{inner[1]}.{names[inner[2]]}.{inner[3]}" if inner and inner[2] in names else _OUTER.get(name, name)


def _raised(gains: Tensor, offset: float) -> Tensor:
    return Tensor(FORMATS["F32"], gains.shape, lambda a, b: (gains.floats() + offset).view(np.uint8)[a:b])


def _rope_settings(config: Settings, layer_type: str) -> Settings:
    """Newer files have them all in `rope_parameters`, maybe for each type of layer. Older ones have some outside."""
    own = config.get("rope_parameters", dict, {})
    if _FULL in own or _SLIDING in own:
        own = Settings(config.path, own).get(layer_type, dict, {})
    elif layer_type == _SLIDING:
        own = {}
    outer = {"rope_theta": "rope_theta" if layer_type == _FULL else "rope_local_base_freq"}
    outer |= {"partial_rotary_factor": "partial_rotary_factor", _ORIGINAL: "max_position_embeddings"}
    values = {key: config.values.get(each) for key, each in outer.items()}
    values |= config.get("rope_scaling", dict, None) or own if layer_type == _FULL else own
    return Settings(config.path, values | {_ORIGINAL: config.values.get(_ORIGINAL) or values[_ORIGINAL]})


def _divisors(rope: Settings, key: str, count: int) -> Reals:
    given = rope.get(key, list)
    if len(given) != count or not all(isinstance(each, (int, float)) and 0 < each < 1e30 for each in given):
        raise rope.wrong(key, given)
    return np.array(given, np.float64)


@np.errstate(all="ignore")
def _embedding(rope: Settings, architecture: Architecture, head: int, context: int, base: float) -> Rotary:
    elements = turning_elements(rope, architecture, head, int(head * rope.real("partial_rotary_factor", 1)))
    plain, original = _rotary.frequencies(elements, rope.real("rope_theta", base)), rope.count(_ORIGINAL)
    kind = rope.get("rope_type", str, rope.get("type", str, "default"))
    if kind == "default":
        return Rotary(plain)
    if kind == "linear":
        return Rotary(plain / rope.real("factor"))
    if kind == "llama3":
        ends = rope.real("low_freq_factor"), rope.real("high_freq_factor")
        return Rotary(_rotary.llama3(plain, rope.real("factor"), original, *ends))
    factor = rope.real("factor", context / original)
    # Early files of Phi-3 have other names for LongRoPE.
    if kind in ("longrope", "su") or (kind == "yarn" and "long_factor" in rope.values):
        short, long = (plain / _divisors(rope, f"{each}_factor", len(plain)) for each in ("short", "long"))
        magnitude = math.sqrt(1 + math.log(max(factor, 1), max(original, 2)))
        return Rotary(short, rope.real("attention_factor", magnitude), (original, long))
    if kind != "yarn":
        raise rope.refuse(f"the rotary scaling {kind!r:.60}")
    above, below = rope.optional_real("mscale"), rope.optional_real("mscale_all_dim")
    above, below = (above, below) if above and below else (1, 0)
    magnitude = _rotary.yarn_magnitude(factor, above) / _rotary.yarn_magnitude(factor, below)
    ends = rope.real("beta_slow", 1), rope.real("beta_fast", 32)
    scaled = _rotary.yarn(plain, factor, original, *ends, rope.get("truncate", bool, True))
    return Rotary(scaled, rope.real("attention_factor", magnitude))


def _window(config: Settings, architecture: Architecture, head: int, context: int) -> Window | None:
    if not (size := config.get("use_sliding_window", bool, False) and config.optional_count("sliding_window")):
        return None
    rotary, base = None, architecture.window_base
    if base:
        rotary = _embedding(_rope_settings(config, _SLIDING), architecture, head, context, base)
    if (types := config.get("layer_types", list, None)) is not None:
        return Window(size, lambda layer: types[layer] == _SLIDING, rotary)
    first = config.optional_count("max_window_layers")
    covers = periodic(config.optional_count("sliding_window_pattern") or architecture.window_period)
    return Window(size, lambda layer: layer >= first and covers(layer), rotary)


def _check_supported(config: Settings, architecture: Architecture) -> None:
    key = "hidden_activation" if architecture.gelu else "hidden_act"
    known = ("gelu_pytorch_tanh", "gelu_new") if architecture.gelu else ("silu", "swish")
    if (activation := config.get(key, str, known[0])) not in known:
        raise config.refuse(f"the activation {activation!r:.60}")
    if config.values.get("attn_logit_softcapping"):
        raise config.refuse("a soft cap on the scores of attention")
    if config.values.get("use_bidirectional_attention") or not config.get("is_causal", bool, True):
        raise config.refuse("attention to later tokens")
    if (types := config.get("layer_types", list, None)) is not None:
        if len(types) < config.count("num_hidden_layers"):
            raise config.wrong("layer_types", types)
        if others := [each for each in types if each not in (_FULL, _SLIDING)]:
            raise config.refuse(f"a layer of the type {others[0]!r:.60}")
    if not architecture.window_base and {_FULL, _SLIDING} & set(config.get("rope_parameters", dict, {})):
        raise config.refuse("a rotary embedding for each type of layer")


def describe(path: str, whole: Settings, tensors: dict[str, Tensor], tokenizer: Callable[[], Tokenizer]) -> Description:
    architecture, config = language_model(whole)
    _check_supported(config, architecture)
    width, heads = config.count("hidden_size"), config.count("num_attention_heads")
    head, context = config.count("head_dim", width // heads), config.count("max_position_embeddings")
    tensors = {_renamed(name, architecture): each for name, each in tensors.items()}
    if offset := architecture.gain_offset:
        gains = [name for name, each in tensors.items() if name.endswith("norm.weight") and len(each.shape) == 1]
        tensors |= {name: _raised(tensors[name], offset) for name in gains}
    # A model that also sees images ties them unless it has both.
    if config.get("tie_word_embeddings", bool, "text_config" in whole.values and OUTPUT not in tensors):
        tensors.pop(OUTPUT, None)
    elif OUTPUT not in tensors:
        raise ModelError(path, "the tensor 'lm_head.weight' is missing")
    rope = _rope_settings(config, _FULL)
    sharpening = rope.optional_real("llama_4_scaling_beta")
    return Description(
        path=path,
        architecture=architecture,
        tensors=tensors,
        layers=config.count("num_hidden_layers"),
        width=width,
        hidden=config.count("intermediate_size"),
        heads=heads,
        kv_heads=config.count("num_key_value_heads", heads),
        head=head,
        context=context,
        epsilon=config.real("rms_norm_eps", 1e-6),
        halved=True,
        rotary=_embedding(rope, architecture, head, context, 10000),
        window=_window(config, architecture, head, context),
        score_divisor=config.real("query_pre_attn_scalar", head),
        sharpening=(sharpening, rope.count(_ORIGINAL)) if sharpening else None,
        logit_cap=config.optional_real("final_logit_softcapping"),
        tokenizer=tokenizer,
    )
