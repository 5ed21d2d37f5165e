"""What a model is, whichever kind of file it came from. Tensors have GGUF's names."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loomc.lib.llm._tensors import ModelError, Tensor
from loomc.lib.llm._tokenizer import Tokenizer

ARCHITECTURES = ("llama", "qwen2")
#: A layer's matrices, in the order of their use.
MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
EMBEDDINGS, OUTPUT, OUTPUT_NORM = "token_embd.weight", "output.weight", "output_norm.weight"
_MOST_HEAD = 256


class Settings:
    """A file's metadata, whose values are checked as they are taken."""

    def __init__(self, path: str, values: Any) -> None:
        if not isinstance(values, Mapping):
            raise ModelError(path, "the settings are damaged")
        self.path, self.values = path, values

    def get(self, key: str, kind: type | tuple[type, ...], default: Any = ...) -> Any:
        value = self.values.get(key)
        if value is None and default is ...:
            raise ModelError(self.path, f"the setting {key!r} is missing")
        if value is not None and not isinstance(value, kind):
            raise ModelError(self.path, f"the setting {key!r} cannot be {value!r:.60}")
        return default if value is None else value

    def count(self, key: str, default: Any = ...) -> int:
        return int(self._positive(key, self.get(key, int, default), 1 << 30))

    def real(self, key: str, default: Any = ...) -> float:
        return float(self._positive(key, self.get(key, (int, float), default), 1e30))

    def _positive(self, key: str, value: float, most: float) -> float:
        if not 0 < value <= most:
            raise ModelError(self.path, f"the setting {key!r} cannot be {value!r:.60}")
        return value

    def refuse(self, what: str) -> ModelError:
        return ModelError(self.path, f"{what} is not supported")

    def architecture(self, key: str) -> str:
        if (name := self.get(key, str)) not in ARCHITECTURES:
            raise ModelError(self.path, f"the architecture {name!r:.60} is not supported: only llama and qwen2 are")
        return str(name)


@dataclass
class Description:
    path: str
    tensors: dict[str, Tensor]
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    head: int
    #: The most tokens that it was trained on.
    context: int
    epsilon: float
    #: Whether a head's elements turn with those half a head away, rather than with their neighbours.
    halved: bool
    #: The angle by which each pair turns from one position to the next.
    frequencies: NDArray[np.float64]
    tokenizer: Callable[[], Tokenizer]

    def __post_init__(self) -> None:
        """Check that it has all the tensors that it needs, and none that would be ignored."""
        if self.heads % self.kv_heads:
            raise ModelError(self.path, f"its {self.heads} heads cannot share {self.kv_heads} heads of keys evenly")
        if not np.isfinite(self.frequencies).all():
            raise ModelError(self.path, "its rotary frequencies are damaged")
        left = dict(self.tensors)

        def take(name: str, *shape: int, needed: bool = True) -> None:
            tensor = left.pop(name, None)
            if tensor is None and needed:
                raise ModelError(self.path, f"the tensor {name!r} is missing")
            if tensor is not None and (tensor.shape != shape or not math.prod(shape)):
                raise ModelError(self.path, f"the tensor {name!r} has the shape {tensor.shape}, and needs {shape}")

        embeddings = left.get(EMBEDDINGS)
        self.vocabulary = embeddings.shape[0] if embeddings and embeddings.shape else 0
        take(EMBEDDINGS, self.vocabulary, self.width)
        take(OUTPUT, self.vocabulary, self.width, needed=False)
        take(OUTPUT_NORM, self.width)
        queries, keys, width, hidden = self.heads * self.head, self.kv_heads * self.head, self.width, self.hidden
        shapes = [(queries, width), (keys, width), (keys, width), (width, queries)]
        shapes += [(hidden, width), (hidden, width), (width, hidden)]
        for layer in range(self.layers):
            for name, shape in zip(MATRICES, shapes, strict=True):
                take(f"blk.{layer}.{name}.weight", *shape)
                if name in MATRICES[:3]:
                    take(f"blk.{layer}.{name}.bias", shape[0], needed=False)
            take(f"blk.{layer}.attn_norm.weight", width)
            take(f"blk.{layer}.ffn_norm.weight", width)
        if left:
            raise ModelError(self.path, f"it has the tensor {next(iter(left))!r}, which is not supported")

    @property
    def output(self) -> Tensor:
        return self.tensors.get(OUTPUT) or self.tensors[EMBEDDINGS]

    def matrices(self, layer: int) -> list[Tensor]:
        return [self.tensors[f"blk.{layer}.{name}.weight"] for name in MATRICES]


def frequencies(settings: Settings, head: int, base: float) -> NDArray[np.float64]:
    if head % 8 or head > _MOST_HEAD:
        raise ModelError(settings.path, f"its heads have {head} elements, not a multiple of 8 up to {_MOST_HEAD}")
    return np.asarray(base ** -(np.arange(0, head, 2) / head), np.float64)
