"""Reads a model's description from GGUF."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import BinaryIO

import numpy as np

from loomc.formats import gguf
from loomc.formats.files import TensorInfo, open_regular
from loomc.lib.llm import _rotary
from loomc.lib.llm._architectures import ARCHITECTURES, Architecture
from loomc.lib.llm._description import Description, Window, periodic, turning_elements
from loomc.lib.llm._rotary import Reals, Rotary
from loomc.lib.llm._settings import Settings
from loomc.lib.llm._tensors import ModelError, Tensor, tensors_in
from loomc.lib.llm._vocabulary import tokenizer_of

_ORIGINAL = "rope.scaling.original_context_length"
#: The settings of an architecture that may change its answers. One that is not known is refused, unless it is 0.
_BEARING = re.compile(r"(attention|rope)\..*|.*(_scale|capping)|nextn_predict_layers")
#: Those that are read below, or make no difference beside those that are.
_KNOWN = re.compile(
    r"""attention\.(head_count(_kv)?|(key|value)_length|layer_norm(_rms)?_epsilon|causal|sliding_window(_pattern)?)
    | attention\.temperature_scale | final_logit_softcapping | expert_weights_scale
    | rope\.(dimension_count|freq_base(_swa)?|scale_linear)
    | rope\.scaling\.(type|factor|attn_factor|original_context_length|finetuned)
    | rope\.scaling\.yarn_(beta_fast|beta_slow|log_multiplier|truncate)""",
    re.VERBOSE,
)
#: These make no difference if they are 1.
_FACTORS = re.compile(r"(embedding|logit|residual)_scale|rope\.freq_scale|rope\.scaling\.yarn_(ext|attn)_factor")


def read_header(path: str, file: BinaryIO) -> tuple[Settings, list[TensorInfo]]:
    try:
        metadata, listed = gguf.read_header(file)
    except ValueError as error:
        raise ModelError(path, f"the GGUF header is damaged: {error}") from None
    return Settings(path, metadata), listed


def architecture(settings: Settings) -> tuple[Architecture, Settings]:
    """A file's architecture, and the settings under its name."""
    found = settings.architecture("general.architecture", ARCHITECTURES)
    prefix = settings.get("general.architecture", str) + "."
    own = Settings(settings.path, settings.values, prefix)
    if own.get("expert_count", int, 0):
        raise own.refuse("a mixture of experts")
    if not own.get("attention.causal", bool, True):
        raise own.refuse("attention to later tokens")
    if settings.values.get("prism.hadamard.version"):
        raise own.refuse("a Hadamard transform of the weights")
    for key, value in settings.values.items():
        name = key.removeprefix(prefix)
        is_neutral = not value or (value == 1 and _FACTORS.fullmatch(name))
        is_neutral = is_neutral or (key.endswith("_swa") and value == settings.values.get(key.removesuffix("_swa")))
        if name != key and _BEARING.fullmatch(name) and not _KNOWN.fullmatch(name) and not is_neutral:
            raise own.refuse(f"the setting {key!r:.80}")
    return found, own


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


@np.errstate(all="ignore")
def _embedding(own: Settings, tensors: dict[str, Tensor], elements: int, original: int) -> Rotary:
    """It takes the tensors that it uses out of `tensors`."""
    scaling = own.get("rope.scaling.type", str, "linear")
    if scaling not in ("none", "linear", "yarn", "longrope"):
        raise own.refuse(f"the rotary scaling {scaling!r:.60}")
    turns = _rotary.frequencies(elements, own.real("rope.freq_base", 10000))
    magnitude = own.real("rope.scaling.attn_factor", 1)
    factor = own.optional_real("rope.scaling.factor") or own.optional_real("rope.scale_linear") or 1
    if scaling == "yarn":
        ends = own.real("rope.scaling.yarn_beta_slow", 1), own.real("rope.scaling.yarn_beta_fast", 32)
        turns = _rotary.yarn(turns, factor, original, *ends, own.get("rope.scaling.yarn_truncate", bool, True))
        weight = own.optional_real("rope.scaling.yarn_log_multiplier")
        magnitude *= _rotary.yarn_magnitude(factor) / _rotary.yarn_magnitude(factor, weight)
    elif scaling != "none":
        turns /= factor

    def divided(name: str) -> Reals:
        if (divisors := tensors.pop(name, None)) is None or divisors.shape != turns.shape:
            raise ModelError(own.path, f"it needs the tensor {name!r}, with the shape {turns.shape}")
        return turns / divisors.floats()

    short, long, only = "rope_factors_short.weight", "rope_factors_long.weight", "rope_freqs.weight"
    if scaling == "longrope" or long in tensors:
        return Rotary(divided(short), magnitude, (original, divided(long)))
    return Rotary(divided(only) if only in tensors else turns, magnitude)


def _window(own: Settings, found: Architecture, elements: int) -> Window | None:
    if not (size := own.optional_count("attention.sliding_window")):
        return None
    base = own.optional_real("rope.freq_base_swa") or found.window_base
    rotary = Rotary(_rotary.frequencies(elements, base)) if base else None
    key = "attention.sliding_window_pattern"
    pattern = own.get(key, (int, list), found.window_period)
    if isinstance(pattern, int) and pattern >= 0:
        return Window(size, periodic(pattern), rotary)
    if isinstance(pattern, int) or len(pattern) != own.count("block_count") or not isinstance(pattern[0], int):
        raise own.wrong(key, pattern)
    return Window(size, lambda layer: bool(pattern[layer]), rotary)


def describe(settings: Settings, tensors: dict[str, Tensor]) -> Description:
    found, own = architecture(settings)
    layers, width, heads = own.count("block_count"), own.count("embedding_length"), own.count("attention.head_count")
    head, context = own.count("attention.key_length", width // heads), own.count("context_length")
    elements = turning_elements(own, found, head, own.count("rope.dimension_count", head))
    original, sharpening = own.optional_count(_ORIGINAL) or context, own.optional_real("attention.temperature_scale")
    return Description(
        path=settings.path,
        architecture=found,
        tensors=tensors,
        layers=layers,
        width=width,
        hidden=own.count("feed_forward_length"),
        heads=heads,
        kv_heads=own.count("attention.head_count_kv", heads),
        head=head,
        context=context,
        epsilon=own.real("attention.layer_norm_rms_epsilon"),
        halved=found.halved,
        rotary=_embedding(own, tensors, elements, original),
        window=_window(own, found, elements),
        score_divisor=max(width // heads, 1) if layers == found.wide_scaled_layers else head,
        sharpening=(sharpening, original) if sharpening else None,
        logit_cap=own.optional_real("final_logit_softcapping"),
        tokenizer=lambda: tokenizer_of(settings),
    )
