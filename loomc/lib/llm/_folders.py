"""Reads a model's description from a folder in Hugging Face's layout."""

from __future__ import annotations

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loomc.formats import safetensors
from loomc.formats.files import open_regular
from loomc.lib.llm._description import EMBEDDINGS, MATRICES, OUTPUT, OUTPUT_NORM, Description, Settings, frequencies
from loomc.lib.llm._tensors import ModelError, Tensor, tensors_in
from loomc.lib.llm._tokenizer import Tokenizer
from loomc.support.diagnostics import CompileError
from loomc.support.sources import read_source

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
_TOKENIZER, _TOKENIZER_CONFIG, _TEMPLATE = "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"
_GENERATION, _SPECIAL = "generation_config.json", "special_tokens_map.json"
#: All that is read but the weights.
FILES = (CONFIG, INDEX, _TOKENIZER, _TOKENIZER_CONFIG, _TEMPLATE, _GENERATION, _SPECIAL)

_OUTER = {"model.embed_tokens.weight": EMBEDDINGS, "lm_head.weight": OUTPUT, "model.norm.weight": OUTPUT_NORM}
_INNER = {f"self_attn.{each}_proj": name for each, name in zip("qkvo", MATRICES, strict=False)}
_INNER |= {f"mlp.{each}_proj": f"ffn_{each}" for each in ("gate", "up", "down")}
_INNER |= {"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"}


def _settings(path: Path, needed: bool = True) -> Settings:
    if not path.is_file() and needed:
        raise ModelError(str(path.parent), f"the folder has no {path.name}")
    try:
        values = json.loads(path.read_bytes()) if path.is_file() else {}
    except (ValueError, RecursionError) as error:
        raise ModelError(str(path), f"its JSON is damaged: {error}") from None
    return Settings(str(path), values)


def _safetensors(path: str) -> dict[str, Tensor]:
    with open_regular(path) as file:
        try:
            listed = safetensors.read_header(file)
        except ValueError as error:
            raise ModelError(path, f"the safetensors header is damaged: {error}") from None
    return tensors_in(path, listed)


def check_architecture(folder: Path) -> None:
    _settings(folder / CONFIG).architecture("model_type")


def open_folder(folder: Path, chosen: str | None = None) -> Description:
    """`chosen` is a file with all the weights, or one of the shards."""
    check_architecture(folder)
    names = [WEIGHTS]
    if (folder / INDEX).is_file():
        names = sorted({Path(str(each)).name for each in _settings(folder / INDEX).get("weight_map", dict).values()})
    if chosen and chosen not in names:
        names = [chosen]
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise ModelError(str(folder), f"the folder has no {missing[0]}")
    tensors = {name: each for file in names for name, each in _safetensors(str(folder / file)).items()}
    return describe(str(folder), folder, tensors)


def _renamed(name: str) -> str:
    inner = re.fullmatch(r"model\.layers\.(\d+)\.(.+)\.(weight|bias)", name)
    return f"blk.{inner[1]}.{_INNER[inner[2]]}.{inner[3]}" if inner and inner[2] in _INNER else _OUTER.get(name, name)


def _frequencies(config: Settings, head: int) -> NDArray[np.float64]:
    rope = Settings(config.path, config.get("rope_scaling", dict, None) or config.get("rope_parameters", dict, {}))
    if rope.real("partial_rotary_factor", config.real("partial_rotary_factor", 1)) != 1:
        raise config.refuse("a rotary embedding of part of a head")
    turns = frequencies(config, head, rope.real("rope_theta", config.real("rope_theta", 10000)))
    kind = rope.get("rope_type", str, rope.get("type", str, "default"))
    if kind == "llama3":
        # Pairs that turn seldom within the first context are slowed, quick ones are not, and those between are blended.
        cycles = turns * rope.count("original_max_position_embeddings") / (2 * math.pi)
        kept = np.interp(cycles, [rope.real("low_freq_factor"), rope.real("high_freq_factor")], [0, 1])
        turns *= kept + (1 - kept) / rope.real("factor")
    elif kind == "linear":
        turns /= rope.real("factor")
    elif kind != "default":
        raise config.refuse(f"the rotary scaling {kind!r:.60}")
    return turns


def describe(path: str, folder: Path, tensors: dict[str, Tensor]) -> Description:
    config = _settings(folder / CONFIG)
    config.architecture("model_type")
    if (activation := config.get("hidden_act", str, "silu")) not in ("silu", "swish"):
        raise config.refuse(f"the activation {activation!r:.60}")
    if config.get("use_sliding_window", bool, False):
        raise config.refuse("attention in a sliding window")
    width, heads = config.count("hidden_size"), config.count("num_attention_heads")
    head = config.count("head_dim", width // heads)
    # Old checkpoints store the frequencies, which follow from the settings.
    tensors = {_renamed(name): each for name, each in tensors.items() if not name.endswith("rotary_emb.inv_freq")}
    if config.get("tie_word_embeddings", bool, False):
        tensors.pop(OUTPUT, None)
    elif OUTPUT not in tensors:
        raise ModelError(path, "the tensor 'lm_head.weight' is missing")
    return Description(
        path=path,
        tensors=tensors,
        layers=config.count("num_hidden_layers"),
        width=width,
        hidden=config.count("intermediate_size"),
        heads=heads,
        kv_heads=config.count("num_key_value_heads", heads),
        head=head,
        context=config.count("max_position_embeddings"),
        epsilon=config.real("rms_norm_eps", 1e-6),
        halved=True,
        frequencies=_frequencies(config, head),
        tokenizer=lambda: _tokenizer(folder, config),
    )


def _tokenizer(folder: Path, config: Settings) -> Tokenizer:
    own, generation, special = (_settings(folder / each, False) for each in (_TOKENIZER_CONFIG, _GENERATION, _SPECIAL))
    template: Any = own.get("chat_template", (str, list), None)
    if (folder / _TEMPLATE).is_file():
        try:
            template = read_source(folder / _TEMPLATE).text
        except CompileError as error:
            raise ModelError(str(error.diagnostic.where), error.diagnostic.message) from None
    elif isinstance(template, list):
        named = [Settings(own.path, each) for each in template]
        template = next((each.get("template", str) for each in named if each.get("name", str) == "default"), None)

    def token(key: str) -> str:
        value = own.get(key, (str, dict), "") or special.get(key, (str, dict), "")
        return str(value.get("content", "") if isinstance(value, dict) else value)

    ends = [each.get("eos_token_id", (int, list), []) for each in (config, generation)]
    stops = [each for end in ends for each in (end if isinstance(end, list) else [end]) if isinstance(each, int)]
    parts = _settings(folder / _TOKENIZER)
    return Tokenizer(parts.path, parts.values, template, token("bos_token"), token("eos_token"), stops)
