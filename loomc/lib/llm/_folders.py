"""Reads a model's description from a folder in Hugging Face's layout."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from loomc.formats import safetensors
from loomc.formats.files import open_regular
from loomc.lib.llm import _config
from loomc.lib.llm._description import Description
from loomc.lib.llm._settings import Settings
from loomc.lib.llm._tensors import ModelError, Tensor, tensors_in
from loomc.lib.llm._tokenizer import Tokenizer
from loomc.support.diagnostics import CompileError
from loomc.support.sources import read_source

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
_TOKENIZER, _TOKENIZER_CONFIG, _TEMPLATE = "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"
_GENERATION, _SPECIAL, _PROCESSOR_TEMPLATE = "generation_config.json", "special_tokens_map.json", "chat_template.json"
#: All that is read but the weights.
FILES = (CONFIG, INDEX, _TOKENIZER, _TOKENIZER_CONFIG, _TEMPLATE, _PROCESSOR_TEMPLATE, _GENERATION, _SPECIAL)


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
    return tensors_in(path, [each for each in listed if _config.is_needed(each.name)])


def check_architecture(folder: Path) -> None:
    _config.language_model(_settings(folder / CONFIG))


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


def describe(path: str, folder: Path, tensors: dict[str, Tensor]) -> Description:
    config = _settings(folder / CONFIG)
    return _config.describe(path, config, tensors, lambda: _tokenizer(folder, config))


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
    elif template is None:
        template = _settings(folder / _PROCESSOR_TEMPLATE, False).get("chat_template", str, None)

    def token(key: str) -> str:
        value = own.get(key, (str, dict), "") or special.get(key, (str, dict), "")
        return str(value.get("content", "") if isinstance(value, dict) else value)

    ends = [each.get("eos_token_id", (int, list), []) for each in (config, generation)]
    stops = [each for end in ends for each in (end if isinstance(end, list) else [end]) if isinstance(each, int)]
    parts = _settings(folder / _TOKENIZER)
    return Tokenizer(parts.path, parts.values, template, token("bos_token"), token("eos_token"), stops)
