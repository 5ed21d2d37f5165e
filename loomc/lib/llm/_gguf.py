"""Reads a model's description from GGUF."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import pairwise
from typing import BinaryIO

import numpy as np

from loomc.formats import gguf
from loomc.formats.files import TensorInfo, open_regular
from loomc.lib.llm._description import Description, Settings, frequencies
from loomc.lib.llm._tensors import ModelError, Tensor, tensors_in
from loomc.lib.llm._vocabulary import tokenizer_of


def read_header(path: str, file: BinaryIO) -> tuple[Settings, list[TensorInfo]]:
    try:
        metadata, listed = gguf.read_header(file)
    except ValueError as error:
        raise ModelError(path, f"the GGUF header is damaged: {error}") from None
    return Settings(path, metadata), listed


def architecture(settings: Settings) -> str:
    name = settings.architecture("general.architecture")
    if settings.get(f"{name}.expert_count", int, 0):
        raise settings.refuse("a mixture of experts")
    return name


def _part(path: str) -> tuple[Settings, dict[str, Tensor]]:
    with open_regular(path) as file:
        settings, listed = read_header(path, file)
    if "general.architecture" in settings.values:
        architecture(settings)
    listed.sort(key=lambda each: each.offset)
    tensors = tensors_in(path, listed)
    for before, each in pairwise(listed):
        if each.offset < before.offset + tensors[before.name].nbytes:
            raise ModelError(path, f"the GGUF header is damaged: the tensor {each.name!r} overlaps another")
    return settings, tensors


def open_gguf(path: str) -> Description:
    """A model in several files is opened by its first."""
    settings, tensors = _part(path)
    if (count := settings.get("split.count", int, 1)) > 1:
        named = re.fullmatch(rf"(.*)-00001-of-{count:05}\.gguf", path, re.DOTALL)
        if not named:
            raise ModelError(path, f"this is one of {count} parts: give the one that ends in -00001-of-{count:05}.gguf")
        for number in range(2, count + 1):
            tensors |= _part(f"{named[1]}-{number:05}-of-{count:05}.gguf")[1]
    return describe(settings, tensors)


def describe(settings: Settings, tensors: dict[str, Tensor]) -> Description:
    name = architecture(settings)
    key: Callable[[str], str] = f"{name}.{{}}".format
    width, heads = settings.count(key("embedding_length")), settings.count(key("attention.head_count"))
    head = settings.count(key("attention.key_length"), width // heads)
    context = settings.count(key("context_length"))
    if settings.count(key("rope.dimension_count"), head) != head:
        raise settings.refuse("a rotary embedding of part of a head")
    if settings.real(key("rope.scaling.attn_factor"), 1) != 1:
        raise settings.refuse("a rotary embedding that scales attention")
    if not settings.get(key("attention.causal"), bool, True):
        raise settings.refuse("attention to later tokens")
    scaling = settings.get(key("rope.scaling.type"), str, "linear")
    if scaling not in ("none", "linear"):
        raise settings.refuse(f"the rotary scaling {scaling!r:.60}")
    turns = frequencies(settings, head, settings.real(key("rope.freq_base"), 10000))
    if scaling == "linear":
        factors = map(key, ("rope.scaling.factor", "rope.scale_linear"))
        turns /= next((settings.real(each) for each in factors if settings.values.get(each, 0) != 0), 1)
    if (divisors := tensors.get("rope_freqs.weight")) and divisors.shape == turns.shape:
        with np.errstate(all="ignore"):
            turns /= tensors.pop("rope_freqs.weight").floats()
    return Description(
        path=settings.path,
        tensors=tensors,
        layers=settings.count(key("block_count")),
        width=width,
        hidden=settings.count(key("feed_forward_length")),
        heads=heads,
        kv_heads=settings.count(key("attention.head_count_kv"), heads),
        head=head,
        context=context,
        epsilon=settings.real(key("attention.layer_norm_rms_epsilon")),
        halved=name == "qwen2",
        frequencies=turns,
        tokenizer=lambda: tokenizer_of(settings),
    )
