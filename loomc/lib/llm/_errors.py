"""Measures what rounding each of a model's matrices costs, and remembers that in the disk cache."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace

import numpy as np

import loomc
from loomc import DeviceArray
from loomc.lib.llm._description import OUTPUT, Description
from loomc.lib.llm._engine import Engine
from loomc.lib.llm._kernels import TILE
from loomc.lib.llm._plan import Plan, in_parts, staging_bytes
from loomc.lib.llm._tensors import Q4_0, Floats, ModelError, Tensor
from loomc.lib.llm._weights import Matrix, parted_layout, upload
from loomc.support import cache

#: For each matrix, the mean square of the relative change that Q4_0 makes to what its layer gives.
Errors = dict[str, float]

TOKENS = 48
_TEXT = (
    "Why did the tide come in at 6:45 today? The Moon pulls on the sea, so the water rises twice a day.\n"
    'def mean(xs): return sum(xs) / len(xs)\n"Merci beaucoup," she said, and left for Kyoto.'
)
#: A change to the measurement needs another number here.
_VERSION = 1


class _Probe(Engine):
    """Takes a text through a model that holds one layer at a time, beside that layer's copy in Q4_0."""

    def _load(self, advance: Callable[[], object]) -> None:
        self._room = self._device.empty(staging_bytes(self.model) // 4, np.uint32)

    def _both(self, tensors: list[Tensor]) -> tuple[DeviceArray, list[Matrix], list[Matrix]]:
        both = [*tensors, *(each._replace(rounded=Q4_0) for each in tensors)]
        layout = parted_layout(both)
        return upload(self._room, both, layout), layout.matrices[: len(tensors)], layout.matrices[len(tensors) :]

    def measure(self, tokens: list[int], advance: Callable[[], object]) -> Errors:
        self._send(0, tokens)
        self._embed_tokens(len(tokens))
        errors: Errors = {}
        for index in range(self.model.layers):
            errors |= self._measure_layer(index, len(tokens))
            advance()
        # No part of the output matrix needs more memory than a layer.
        parts = in_parts(self.model.output, sum(each.nbytes for each in self.model.matrices(0)))
        exact, rounded = (np.hstack(each) for each in zip(*(self._scores(x, len(tokens)) for x in parts), strict=True))
        # Adding a number to all of a token's logits changes nothing.
        return errors | {OUTPUT: _change(*(each - each.mean(axis=1, keepdims=True) for each in (exact, rounded)))}

    def _measure_layer(self, index: int, tokens: int) -> Errors:
        """The state that it leaves is the exact one."""
        state = self._arrays.state
        before, (words, own, rounded) = state.numpy(), self._both(self.model.matrices(index))

        def run(matrices: list[Matrix]) -> Floats:
            state.assign(before)
            self._run_layer(self._layer(index, words, matrices), words, tokens)
            return np.asarray(state.numpy()[:tokens])

        changed = [run([*own[:at], each, *own[at + 1 :]]) for at, each in enumerate(rounded)]
        exact = run(own)
        return {name: _change(exact, each) for name, each in zip(self.model.matrix_names(index), changed, strict=True)}

    def _scores(self, part: Tensor, tokens: int) -> list[Floats]:
        """The logits that some rows of the output matrix give, as they are and rounded."""
        words, *ways = self._both([part])
        found = []
        for matrices in ways:
            self._output = [(words, matrices)]
            tiles = [(first, min(TILE, tokens - first)) for first in range(0, tokens, TILE)]
            found.append(np.vstack([self._project(*each).numpy()[: each[1], : part.shape[0]].copy() for each in tiles]))
        self._output = []
        return found


def _change(exact: Floats, changed: Floats) -> float:
    """Each token counts the same, although a few have states that are far larger than the others'."""
    with np.errstate(invalid="ignore"):
        sizes = np.square(exact, dtype=np.float64).sum(axis=1)
        return float(np.mean(np.square(changed - exact, dtype=np.float64).sum(axis=1) / np.maximum(sizes, 1e-300)))


def _key(model: Description) -> str:
    """Hashing all the weights would take as long as loading them. A wrong match could only cost some accuracy."""
    outline = _VERSION, [(name, each.format.name, each.shape) for name, each in sorted(model.tensors.items())]
    sampled = [model.output, *model.matrices(0), *model.matrices(model.layers - 1)]
    return cache.digest(repr(outline).encode(), *(x.read(0, min(x.nbytes, 4096)).tobytes() for x in sampled)).hex()


def remembered(model: Description) -> Errors | None:
    entry = cache.locate("precisions", _key(model))
    stored = cache.read(entry) if entry else None
    return dict(json.loads(stored)) if stored else None


def measure(model: Description, device: loomc.Device, advance: Callable[[], object]) -> Errors:
    """`advance` is called after each layer."""
    tokens = [each for each in model.tokenizer().encode(_TEXT) if each < model.vocabulary][: min(TOKENS, model.context)]
    if not tokens:
        raise ModelError(model.path, "its tokenizer gives no tokens to measure its errors with")
    errors = _Probe(replace(model, tiled=False), device, Plan(len(tokens), [], 0, False, 0), advance).measure(
        tokens, advance
    )
    if wrong := [name for name, each in errors.items() if not np.isfinite(each)]:
        raise ModelError(model.path, f"it gives numbers that are not finite when {wrong[0]!r} is rounded")
    if entry := cache.locate("precisions", _key(model)):
        cache.write(entry, json.dumps(errors).encode())
    return errors
