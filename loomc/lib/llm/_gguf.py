"""Reads a model's description from GGUF."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import gguf
import numpy as np

from loomc.lib.llm._description import Description, Settings, frequencies
from loomc.lib.llm._tensors import File, ModelError, Tensor
from loomc.lib.llm._vocabulary import tokenizer_of

MAGIC = b"GGUF"
_LENGTH = struct.Struct("<Q")
_MOST_ITEMS = 1 << 24
_MOST_FIELDS = 1 << 16


class Listed(NamedTuple):
    name: str
    kind: str
    shape: tuple[int, ...]
    offset: int


class _Header(gguf.GGUFReader):
    """The package's reader trusts every length, and takes seconds over a vocabulary. This one stops at the tensors."""

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        if self.byte_order != "I":
            raise ValueError("it is big-endian")
        if int(offset) + int(count) * np.dtype(dtype).itemsize > len(self.data):
            raise ValueError("it is cut short")
        return np.frombuffer(self.data.data, dtype, int(count), int(offset))

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        """An array becomes one part."""
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        raw, at = self.data.data, orig_offs + 12
        kind, count = struct.unpack_from("<IQ", raw, orig_offs)
        if count > min(_MOST_ITEMS, len(raw) - at):
            raise ValueError(f"it has an array of {count:,} items")
        items: Any = []
        if kind == gguf.GGUFValueType.STRING:
            for _ in range(count):
                start = at + 8
                at = start + _LENGTH.unpack_from(raw, at)[0]
                if at > len(raw):
                    raise ValueError("it is cut short")
                items.append(raw[start:at])
        elif kind in self.gguf_scalar_to_np:
            items = self._get(at, self.gguf_scalar_to_np[kind], count)
            at += items.nbytes
        else:
            raise ValueError(f"it has an array of the type {kind}")
        return at - orig_offs, [items], [0], [gguf.GGUFValueType.ARRAY]

    def _build_fields(self, offs: int, count: int) -> int:
        return super()._build_fields(offs, _few(count))

    def _build_tensor_info(self, offs: int, count: int) -> Any:
        return super()._build_tensor_info(offs, _few(count))

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        names = {each.value: each.name for each in gguf.GGMLQuantizationType}
        self.listed = []
        for field in fields:
            extents, (kind,), (offset,) = (part.tolist() for part in field.parts[3:])
            if len(extents) > 4 or offset % int(self.alignment):
                raise ValueError(f"the entry of the tensor {field.name!r:.80} is impossible")
            name = names.get(kind, f"of the type {kind}")
            self.listed.append(Listed(field.name, name, tuple(extents[::-1]), int(start_offs) + offset))


def _few(count: int) -> int:
    if count > _MOST_FIELDS:
        raise ValueError(f"it lists {count:,} entries")
    return count


def _value(field: gguf.ReaderField) -> Any:
    if field.types != [gguf.GGUFValueType.ARRAY]:
        return field.contents()
    items: Any = field.parts[-1]
    return [str(each, "utf-8", "replace") for each in items] if isinstance(items, list) else items.tolist()


def read_header(path: str, file: str | BinaryIO) -> tuple[Settings, list[Listed]]:
    try:
        header = _Header(file)  # type: ignore[arg-type]
        values = {name: _value(field) for name, field in header.fields.items()}
    except (struct.error, OverflowError):
        raise ModelError(path, "the GGUF header is damaged: it is cut short") from None
    except (ValueError, LookupError) as error:
        raise ModelError(path, f"the GGUF header is damaged: {error}") from None
    if len({each.name for each in header.listed}) < len(header.listed):
        raise ModelError(path, "the GGUF header is damaged: it lists a tensor twice")
    return Settings(path, values), header.listed


def architecture(settings: Settings) -> str:
    name = settings.architecture("general.architecture")
    if settings.get(f"{name}.expert_count", int, 0):
        raise settings.refuse("a mixture of experts")
    return name


def _part(path: str) -> tuple[Settings, dict[str, Tensor]]:
    file, (settings, listed) = File(path), read_header(path, path)
    if "general.architecture" in settings.values:
        architecture(settings)
    tensors, end = {}, 0
    for each in sorted(listed, key=lambda each: each.offset):
        if each.offset < end:
            raise ModelError(path, f"the GGUF header is damaged: the tensor {each.name!r} overlaps another")
        tensors[each.name] = file.tensor(*each)
        end = each.offset + tensors[each.name].nbytes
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
