"""Runs a transformer on a device, and remembers the tokens whose keys and values it has cached."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import loomc
from loomc import DeviceArray
from loomc.lib.llm._description import EMBEDDINGS, MATRICES, OUTPUT_NORM, Description
from loomc.lib.llm._kernels import ADD, GATE, GATED, SPLITS, STORE, TILE, aligned, kernel
from loomc.lib.llm._plan import Plan, host_bytes, output_parts, scratch_shapes, staging_bytes
from loomc.lib.llm._streaming import LayerStreamer, feed_of
from loomc.lib.llm._tensors import Floats, ModelError
from loomc.lib.llm._weights import Matrix, Products, parted_layout, raw_layout, upload

#: About how many times slower a GPU's link is than its memory.
_LINK_COST = 30


class _Layer(NamedTuple):
    #: None for a layer that is streamed.
    words: DeviceArray | None
    matrices: list[Matrix]
    attention_gains: DeviceArray
    feed_forward_gains: DeviceArray
    biases: DeviceArray
    keys: DeviceArray
    values: DeviceArray


class Engine:
    def __init__(
        self, model: Description, device: loomc.Device, plan: Plan, quantized: bool, advance: Callable[[], object]
    ) -> None:
        """With `quantized`, every matrix is rounded to Q4_0. `advance` is called after each layer is loaded."""
        self.model, self.plan, self._device = model, plan, device
        self._cached: list[int] = []
        self._graph: loomc.Graph | None = None
        self._multiply = Products(device, model.width)
        shapes = scratch_shapes(model, plan.context)
        self._arrays = SimpleNamespace(**{name: device.zeros(shape) for name, shape in shapes.items()})
        angles = np.outer(np.arange(plan.context), model.frequencies)
        self._arrays.turns.put(np.stack([np.cos(angles), np.sin(angles)], axis=-1).astype(np.float32))

        # The embeddings stay on the host, and each pass takes its tokens' rows along, after its position.
        embeddings = model.tensors[EMBEDDINGS]
        self._embeddings = embeddings.read(0, embeddings.nbytes).reshape(model.vocabulary, -1)
        self._batch = len(self._arrays.state)
        self._step = device.zeros(aligned(16 + self._batch * self._embeddings.shape[1]) // 4, np.uint32)
        self._embed = kernel(device, "packing", "embed", embeddings.format, RAW=True)
        self._biased = any(name.endswith(".bias") for name in model.tensors)
        sizes = {"WIDTH": model.width, "HEADS": model.heads, "KV_HEADS": model.kv_heads, "HEAD": model.head}
        self._normalize, self._rotate, self._attend, self._merge = (
            kernel(device, "layers", name, **sizes, HALVED=model.halved, BIASED=self._biased)
            for name in ("normalize", "rotate", "attend", "merge")
        )

        room = device.empty(staging_bytes(model) // 4, np.uint32)
        self._output_gains = device.array(model.tensors[OUTPUT_NORM].floats())
        self._output = []
        for part in output_parts(model):
            layout = parted_layout([part], quantized)
            self._output.append((upload(room, [part], layout), layout.matrices))
        self._layers, feeds, pinnable = [], [], host_bytes(device, plan)
        for index in range(model.layers):
            tensors = model.matrices(index)
            if index in plan.streamed:
                words, layout = None, raw_layout(tensors)
                pinnable -= layout.nbytes
                feeds.append(feed_of(device, tensors, pinnable >= 0, plan.encoded))
            else:
                layout = parted_layout(tensors, quantized)
                words = upload(room, tensors, layout)
            self._layers.append(self._layer(index, words, layout.matrices))
            advance()
        self._streamer = LayerStreamer(device, feeds, plan.rooms) if feeds else None
        #: What crosses the link for each pass.
        self.streamed_bytes = sum(each.nbytes for each in feeds)
        #: The time of a pass, in that of reading a byte of the device's memory.
        self.cost = _LINK_COST * self.streamed_bytes + sum(words.nbytes for words, _ in self._output)
        self.cost += sum(each.words.nbytes for each in self._layers if each.words is not None)

    def _layer(self, index: int, words: DeviceArray | None, matrices: list[Matrix]) -> _Layer:
        model, device = self.model, self._device
        gains = [device.array(model.tensors[f"blk.{index}.{each}_norm.weight"].floats()) for each in ("attn", "ffn")]
        biases = gains[0]
        if self._biased:
            found = [model.tensors.get(f"blk.{index}.{name}.bias") for name in MATRICES[:3]]
            parts = [each.floats() if each else np.zeros(at.rows) for each, at in zip(found, matrices, strict=False)]
            biases = device.array(np.concatenate(parts), np.float32)
        keys, values = (device.empty(self.plan.context * model.kv_heads * model.head // 2, np.uint32) for _ in "kv")
        return _Layer(words, matrices, gains[0], gains[1], biases, keys, values)

    def known(self, tokens: Sequence[int]) -> int:
        """How many of the first tokens are cached."""
        count = min(len(tokens), len(self._cached))
        if tokens[:count] == self._cached[:count]:
            return count
        return next(i for i in range(count) if tokens[i] != self._cached[i])

    def logits(self, tokens: list[int], count: int = 1) -> Floats:
        """A row for each of the last `count` tokens. It computes only those and the ones that are not cached."""
        wanted, rows = len(tokens) - count, []
        del self._cached[min(self.known(tokens), wanted) :]
        for start in range(len(self._cached), len(tokens), self._batch):
            batch = tokens[start : start + self._batch]
            self._send(start, batch)
            if len(batch) == 1 and not self._streamer:
                self._graph = self._graph or self._device.record(self._run_one)
                self._graph.replay()
                rows.append(self._arrays.logits.numpy())
            else:
                self._run(len(batch))
                for first in range(max(wanted - start, 0), len(batch), TILE):
                    taken = min(TILE, len(batch) - first)
                    rows.append(self._project(first, taken).numpy()[:taken])
            self._cached += batch
        logits = rows[0] if len(rows) == 1 else np.concatenate(rows)
        if not np.isfinite(logits).all():
            raise ModelError(self.model.path, "the model gives numbers that are not finite, so its weights are damaged")
        return logits

    def _send(self, position: int, tokens: list[int]) -> None:
        rows = self._embeddings[tokens].reshape(-1)
        words = np.zeros(aligned(16 + len(rows)) // 4, np.uint32)
        words[0], words.view(np.uint8)[16 : 16 + len(rows)] = position, rows
        self._step.put(words)

    def _run_one(self) -> None:
        self._run(1)
        self._project(0, 1)

    def _run(self, tokens: int) -> None:
        units = tokens * self.model.width // 32
        self._embed(self._step, self._step, self._arrays.state, units, threads=units)
        if self._streamer is None:
            self._run_layers(self._layers, tokens, None)
            return
        # The first layer is streamed, and each that is streamed leads the resident ones after it.
        starts = self.plan.streamed
        for index, (start, stop) in enumerate(zip(starts, [*starts[1:], None], strict=True)):
            self._streamer.run(index, partial(self._run_layers, self._layers[start:stop], tokens))

    def _run_layers(self, layers: Sequence[_Layer], tokens: int, streamed: DeviceArray | None) -> None:
        model, a, step, context = self.model, self._arrays, self._step, self.plan.context
        for layer in layers:
            words = streamed if layer.words is None else layer.words
            assert words is not None
            multiply, matrices = partial(self._multiply, words), layer.matrices
            self._normalize(a.state, layer.attention_gains, a.normed, 0, model.epsilon, groups=tokens)
            multiply(matrices[:3], a.normed, a.products, tokens, STORE)
            cache = layer.keys, layer.values
            turning = a.products.shape[1] // 8, tokens
            self._rotate(step, a.products, layer.biases, a.turns, a.queries, *cache, context, threads=turning)
            self._attend(step, a.queries, *cache, a.partial, context, groups=(model.heads, SPLITS, tokens))
            self._merge(step, a.partial, a.attended, threads=(a.attended.shape[1], tokens))
            multiply(matrices[3:4], a.attended, a.state, tokens, ADD)
            self._normalize(a.state, layer.feed_forward_gains, a.normed, 0, model.epsilon, groups=tokens)
            multiply(matrices[4:5], a.normed, a.hidden, tokens, GATE)
            multiply(matrices[5:6], a.normed, a.hidden, tokens, GATED)
            multiply(matrices[6:], a.hidden, a.state, tokens, ADD)

    def _project(self, first: int, tokens: int) -> DeviceArray:
        a, column = self._arrays, 0
        out: DeviceArray = a.logits if tokens == 1 else a.many_logits
        self._normalize(a.state, self._output_gains, a.normed, first, self.model.epsilon, groups=tokens)
        for words, matrices in self._output:
            self._multiply(words, matrices, a.normed, out, tokens, STORE, column)
            column += matrices[0].rows
        return out
