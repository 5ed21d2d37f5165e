"""What a model is, whichever kind of file it came from. Tensors have GGUF's names."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from loomc.lib.llm._architectures import Architecture
from loomc.lib.llm._rotary import Rotary
from loomc.lib.llm._settings import Settings
from loomc.lib.llm._tensors import Format, ModelError, Tensor
from loomc.lib.llm._tokenizer import Tokenizer

EMBEDDINGS, OUTPUT, OUTPUT_NORM = "token_embd.weight", "output.weight", "output_norm.weight"
HEAD_NORMS, POST_NORMS = ("attn_q_norm", "attn_k_norm"), ("post_attention_norm", "post_ffw_norm")
_MOST_HEAD = 256


class Window(NamedTuple):
    """A sliding window: in the layers that it covers, a token attends to only the last `size`, itself included."""

    size: int
    covers: Callable[[int], bool]
    #: The embedding of those layers, if they have their own.
    rotary: Rotary | None


def periodic(period: int) -> Callable[[int], bool]:
    """Covers all layers but the last of each period, or with 0 all of them."""
    return lambda layer: not period or (layer + 1) % period != 0


@dataclass
class Description:
    path: str
    architecture: Architecture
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
    rotary: Rotary
    window: Window | None
    #: Scores are divided by the root of this.
    score_divisor: float
    #: With (a, n), the scores of the token at p are multiplied by 1 + a ln(1 + p // n).
    sharpening: tuple[float, int] | None
    #: Unless it is 0, each logit x becomes cap tanh(x / cap).
    logit_cap: float
    tokenizer: Callable[[], Tokenizer]
    #: Whether it is loaded to read its prompts in tiles.
    tiled: bool = False

    def __post_init__(self) -> None:
        """Check that it has all the tensors that it needs, and none that would be ignored."""
        if self.heads % self.kv_heads:
            raise ModelError(self.path, f"its {self.heads} heads cannot share {self.kv_heads} heads of keys evenly")
        if not all(each.is_sound for each in (self.rotary, self.window and self.window.rotary) if each):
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
        norms = dict.fromkeys(("attn_norm", "ffn_norm", *POST_NORMS * self.architecture.post_norms), self.width)
        norms |= dict.fromkeys(HEAD_NORMS * self.architecture.head_norms, self.head)
        for layer in range(self.layers):
            for name, shape in self._shapes(layer).items():
                take(f"blk.{layer}.{name}.weight", *shape)
            for name, rows in self.projections(layer).items():
                take(f"blk.{layer}.{name}.bias", rows, needed=False)
            for name, count in norms.items():
                take(f"blk.{layer}.{name}.weight", count)
        if left:
            raise ModelError(self.path, f"it has the tensor {next(iter(left))!r}, which is not supported")

    @property
    def output(self) -> Tensor:
        return self.tensors.get(OUTPUT) or self.tensors[EMBEDDINGS]

    @property
    def short_context(self) -> int:
        """The context up to which a token's logits do not depend on how long the context is."""
        return min(self.rotary.long[0], self.context) if self.rotary.long else self.context

    def projections(self, layer: int) -> dict[str, int]:
        """The rows of the matrices that give the queries, keys and values. A file may fuse the three."""
        queries, keys = self.heads * self.head, self.kv_heads * self.head
        if f"blk.{layer}.attn_qkv.weight" in self.tensors:
            return {"attn_qkv": queries + 2 * keys}
        return {"attn_q": queries, "attn_k": keys, "attn_v": keys}

    def _shapes(self, layer: int) -> dict[str, tuple[int, int]]:
        width, hidden = self.width, self.hidden
        rising = {"ffn_up": 2 * hidden} if self.architecture.fused_gate else {"ffn_gate": hidden, "ffn_up": hidden}
        return {
            **{name: (rows, width) for name, rows in self.projections(layer).items()},
            "attn_output": (width, self.heads * self.head),
            **{name: (rows, width) for name, rows in rising.items()},
            "ffn_down": (width, hidden),
        }

    def matrix_names(self, layer: int) -> list[str]:
        """In the order of their use."""
        return [f"blk.{layer}.{name}.weight" for name in self._shapes(layer)]

    def matrices(self, layer: int) -> list[Tensor]:
        return [self.tensors[name] for name in self.matrix_names(layer)]

    def named_matrices(self) -> dict[str, Tensor]:
        """All that the device multiplies by."""
        names = (name for layer in range(self.layers) for name in self.matrix_names(layer))
        return {name: self.tensors[name] for name in names} | {OUTPUT: self.output}

    def rounded(self, formats: Mapping[str, Format]) -> Description:
        """The same model, with some of `named_matrices` to be rounded as they are loaded."""
        result, named = copy.copy(self), self.named_matrices()
        result.tensors = self.tensors | {name: named[name]._replace(rounded=form) for name, form in formats.items()}
        return result


def turning_elements(settings: Settings, architecture: Architecture, head: int, turning: int) -> int:
    """Checks the size of a head, and how many of its elements the settings say that the rotary embedding turns."""
    if not head or head % 8 or head > _MOST_HEAD:
        raise ModelError(settings.path, f"its heads have {head} elements, not a multiple of 8 up to {_MOST_HEAD}")
    if turning != head and not (architecture.partial_rotary and turning in range(4, head, 2)):
        raise settings.refuse(f"a rotary embedding of part of a head, {turning} of its {head} elements,")
    return turning
