"""Runs a transformer on a device, and remembers the tokens whose keys and values it has cached."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import loomc
from loomc import DeviceArray
from loomc.lib.llm._description import EMBEDDINGS, HEAD_NORMS, OUTPUT_NORM, POST_NORMS, Description
from loomc.lib.llm._kernels import ADD, GATE, GATED, SPLITS, STORE, TILE, aligned, kernel
from loomc.lib.llm._plan import SHORT_PROMPT, Plan, host_bytes, in_parts, scratch_shapes, staging_bytes
from loomc.lib.llm._prompts import PromptReader
from loomc.lib.llm._streaming import LayerStreamer, feed_of
from loomc.lib.llm._tensors import Floats, ModelError
from loomc.lib.llm._weights import Matrix, Products, parted_layout, raw_layout, upload

#: About how many times slower a GPU's link is than its memory.
_LINK_COST = 30


class Branch(NamedTuple):
    """A token that might stand at a position, instead of the one that does."""

    position: int
    token: int


class _Attention(NamedTuple):
    rotate: loomc.Kernel
    attend: loomc.Kernel
    merge: loomc.Kernel


class _Layer(NamedTuple):
    #: None for a layer that is streamed.
    words: DeviceArray | None
    #: Those of the queries, keys and values, and then the output of attention, the gate, up and down.
    matrices: list[Matrix]
    #: Those of the norms before attention and the feed-forward network, and of any after them.
    gains: list[DeviceArray]
    post_gains: list[DeviceArray | None]
    #: With the gains of the heads' norms after them.
    biases: DeviceArray
    turns: DeviceArray
    #: The size of its sliding window, or 0.
    window: int
    keys: DeviceArray
    values: DeviceArray


#: Takes a batch of tokens through a layer, whose matrices are in some words.
_Way = Callable[[_Layer, DeviceArray, int], None]


def _layer_constants(model: Description) -> dict[str, float]:
    """Those of layers.flow."""
    sharpening, step = model.sharpening or (0.0, 1)
    return {
        **{"WIDTH": model.width, "HEADS": model.heads, "KV_HEADS": model.kv_heads, "HEAD": model.head},
        **{"HALVED": model.halved, "TURNED": model.rotary.elements, "SCORE_DIVISOR": model.score_divisor},
        **{"SHARPENING": sharpening, "SHARPENING_STEP": step},
        "BIASED": any(name.endswith(".bias") for name in model.tensors),
        "HEAD_EPSILON": model.epsilon * model.architecture.head_norms,
    }


class Engine:
    def __init__(self, model: Description, device: loomc.Device, plan: Plan, advance: Callable[[], object]) -> None:
        """`advance` is called after each layer is loaded."""
        self.model, self.plan, self._device = model, plan, device
        #: The tokens that are cached, and how many of the first of those were read in tiles.
        self._cached: list[int] = []
        self._cached_in_tiles = 0
        self._graph: loomc.Graph | None = None
        self._multiply = Products(device, model.width, model.architecture.gelu)
        shapes = scratch_shapes(model, plan.context)
        self._arrays = SimpleNamespace(**{name: device.zeros(shape) for name, shape in shapes.items()})
        self._arrays.turns.put(model.rotary.turns(plan.context))
        self._reader = PromptReader(model, device, self._arrays) if model.tiled else None

        # The embeddings stay on the host, and each pass takes its tokens' rows along, after its position.
        embeddings = model.tensors[EMBEDDINGS]
        self._embeddings = embeddings.read(0, embeddings.nbytes).reshape(model.vocabulary, -1)
        self._step = device.zeros(aligned(16 + len(self._arrays.state) * self._embeddings.shape[1]) // 4, np.uint32)
        scale = math.sqrt(model.width) if model.architecture.scaled_embeddings else 1.0
        self._embed = kernel(device, "packing", "embed", embeddings.format, RAW=True, EMBEDDING_SCALE=scale)
        constants = _layer_constants(model)
        self._biased, self._kernel = constants["BIASED"], partial(kernel, device, "layers", **constants)
        self._normalize = self._kernel("normalize")
        self._attentions: dict[tuple[int, bool], _Attention] = {}
        if model.architecture.post_norms:
            self._add_normalized = self._kernel("normalize", ADDS=True)
        if model.window and model.window.rotary:
            self._arrays.window_turns.put(model.window.rotary.turns(plan.context))
        self._output_gains = device.array(model.tensors[OUTPUT_NORM].floats())
        self._output: list[tuple[DeviceArray, list[Matrix]]] = []
        self._load(advance)

    def _load(self, advance: Callable[[], object]) -> None:
        model, device, plan = self.model, self._device, self.plan
        room = device.empty(staging_bytes(model) // 4, np.uint32)
        for part in in_parts(model.output):
            layout = parted_layout([part])
            self._output.append((upload(room, [part], layout), layout.matrices))
        self._layers, feeds, pinnable = [], [], host_bytes(device, plan)
        for index in range(model.layers):
            tensors = model.matrices(index)
            if index in plan.streamed:
                words, layout = None, raw_layout(tensors)
                pinnable -= layout.nbytes
                feeds.append(feed_of(device, tensors, pinnable >= 0, plan.encoded))
            else:
                layout = parted_layout(tensors)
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
        model, device, architecture = self.model, self._device, self.model.architecture

        def vector(name: str, count: int = 0) -> Floats:
            found = model.tensors.get(f"blk.{index}.{name}")
            return found.floats() if found else np.zeros(count, np.float32)

        gains = [device.array(vector(f"{each}_norm.weight")) for each in ("attn", "ffn")]
        post_gains = [
            device.array(vector(f"{each}.weight")) if architecture.post_norms else None for each in POST_NORMS
        ]
        parts = [vector(f"{name}.bias", rows) for name, rows in model.projections(index).items() if self._biased]
        parts += [vector(f"{each}.weight") for each in HEAD_NORMS if architecture.head_norms]
        biases = device.array(np.concatenate(parts)) if parts else gains[0]
        if architecture.fused_gate:
            matrices = [*matrices[:-2], *matrices[-2].halves(), matrices[-1]]
        keys, values = (device.empty(self.plan.context * model.kv_heads * model.head // 2, np.uint32) for _ in "kv")
        window, turns, size = model.window, self._arrays.turns, 0
        if window and window.covers(index):
            turns = self._arrays.window_turns if window.rotary else turns
            size = window.size if window.size < model.context else 0
        # This compiles them, so that a prompt need not.
        self._attention(size, False)
        return _Layer(words, matrices, gains, post_gains, biases, turns, size, keys, values)

    def _attention(self, window: int, branched: bool) -> _Attention:
        if (window, branched) not in self._attentions:
            made = partial(self._kernel, BRANCHED=branched)
            attend, merge = (made(name, WINDOW=window) for name in ("attend", "merge"))
            self._attentions[window, branched] = _Attention(made("rotate"), attend, merge)
        return self._attentions[window, branched]

    def _in_tiles(self, prompt: int) -> int:
        """How many tokens of a prompt are read in tiles: all or none."""
        return prompt if self._reader and prompt > SHORT_PROMPT else 0

    def known(self, tokens: Sequence[int], prompt: int = 0) -> int:
        """How many of the first tokens are cached, by the kernels that `logits` would take for them."""
        count, tiled = min(len(tokens), len(self._cached)), self._in_tiles(prompt)
        if tiled != self._cached_in_tiles:
            count = min(count, tiled, self._cached_in_tiles)
        if tokens[:count] == self._cached[:count]:
            return count
        return next(i for i in range(count) if tokens[i] != self._cached[i])

    def logits(self, tokens: list[int], count: int = 1, branches: Sequence[Branch] = (), prompt: int = 0) -> Floats:
        """A row for each of the last `count` tokens. It computes only those and the ones that are not cached.

        A row for each branch follows. Branches stand at the positions of those tokens, of which there may then be 8,
        and each needs a place in the context.

        The first `prompt` tokens may be read in tiles. A row's bits depend only on that number and on the tokens.
        """
        wanted, rows, whole = len(tokens) - count, [], tokens + [each.token for each in branches]
        del self._cached[min(self.known(tokens, prompt), wanted) :]
        self._cached_in_tiles = tiled = self._in_tiles(prompt)
        backs = sum(len(tokens) - 1 - each.position << 4 * index for index, each in enumerate(branches))
        stop = len(self._cached)
        while (start := stop) < len(whole):
            if start < tiled:
                stop = min(start + len(self._arrays.state), tiled)
            else:
                stop = min(start + len(self._arrays.hidden), len(whole))
                # Branches must be in one batch with the tokens that they stand beside.
                stop = min(stop, wanted) if branches and stop < len(whole) else stop
            batch, branched = whole[start:stop], stop > len(tokens)
            self._send(start, batch, len(batch) - len(branches) * branched, backs)
            if start >= max(tiled, wanted) and len(batch) == 1 and not self._streamer:
                self._graph = self._graph or self._device.record(self._run_one)
                self._graph.replay()
                rows.append(self._arrays.logits.numpy())
            else:
                way = self._read_layer if start < tiled else partial(self._run_layer, branched=branched)
                self._run(way, len(batch))
                if start < tiled and self._reader and self._reader.has_overflowed():
                    # That depends on the weights alone, so this model reads no prompt in tiles.
                    self._reader = None
                    return self.logits(tokens, count, branches, prompt)
                for first in range(max(wanted - start, 0), len(batch), TILE):
                    taken = min(TILE, len(batch) - first)
                    rows.append(self._project(first, taken).numpy()[:taken])
            self._cached += tokens[start:stop]
        logits = rows[0] if len(rows) == 1 else np.concatenate(rows)
        if not np.isfinite(logits).all():
            raise ModelError(self.model.path, "the model gives numbers that are not finite, so its weights are damaged")
        cap = self.model.logit_cap
        return (cap * np.tanh(logits / np.float64(cap))).astype(np.float32) if cap else logits

    def run_layer(self, index: int, state: Floats, position: int) -> Floats:
        """What one layer makes of a token's state. That layer must have had all the positions before it."""
        self._cached.clear()
        self._send(position, [])
        self._arrays.state.put(state)
        run = partial(self._run_layers, self._run_layer, [self._layers[index]], 1)
        if self._streamer and index in self.plan.streamed:
            self._streamer.run(self.plan.streamed.index(index), run)
        else:
            run(None)
        return np.array(self._arrays.state.numpy()[0], np.float32)

    def _send(self, position: int, tokens: list[int], unbranched: int = 0, backs: int = 0) -> None:
        """`position_of` in layers.flow explains the numbers."""
        rows = self._embeddings[tokens].reshape(-1)
        words = np.zeros(aligned(16 + len(rows)) // 4, np.uint32)
        words[:3], words.view(np.uint8)[16 : 16 + len(rows)] = (position, unbranched, backs), rows
        self._step.put(words)

    def _run_one(self) -> None:
        self._run(self._run_layer, 1)
        self._project(0, 1)

    def _embed_tokens(self, tokens: int) -> None:
        units = tokens * self.model.width // 32
        self._embed(self._step, self._step, self._arrays.state, units, threads=units)

    def _run(self, way: _Way, tokens: int) -> None:
        self._embed_tokens(tokens)
        if self._streamer is None:
            self._run_layers(way, self._layers, tokens, None)
            return
        # The first layer is streamed, and each that is streamed leads the resident ones after it.
        starts = self.plan.streamed
        for index, (start, stop) in enumerate(zip(starts, [*starts[1:], None], strict=True)):
            self._streamer.run(index, partial(self._run_layers, way, self._layers[start:stop], tokens))

    def _run_layers(self, way: _Way, layers: Sequence[_Layer], tokens: int, streamed: DeviceArray | None) -> None:
        for layer in layers:
            words = streamed if layer.words is None else layer.words
            assert words is not None
            way(layer, words, tokens)

    def _rotate(self, layer: _Layer, tokens: int, branched: bool = False) -> None:
        a, rotate, context = self._arrays, self._attention(layer.window, branched).rotate, self.plan.context
        inputs, turning = (self._step, a.products, layer.biases, layer.turns), (a.products.shape[1] // 8, tokens)
        rotate(*inputs, a.queries, layer.keys, layer.values, context, threads=turning)

    def _run_layer(self, layer: _Layer, words: DeviceArray, tokens: int, branched: bool = False) -> None:
        model, a, step, context = self.model, self._arrays, self._step, self.plan.context
        multiply, (_, attend, merge) = partial(self._multiply, words), self._attention(layer.window, branched)
        *projections, output, gate, up, down = layer.matrices
        self._normalize(a.state, layer.gains[0], a.normed, 0, model.epsilon, groups=tokens)
        multiply(projections, a.normed, a.products, tokens, STORE)
        self._rotate(layer, tokens, branched)
        attend(step, a.queries, layer.keys, layer.values, a.partial, context, groups=(model.heads, SPLITS, tokens))
        merge(step, a.partial, a.attended, threads=(a.attended.shape[1], tokens))
        self._add_product(words, output, a.attended, layer.post_gains[0], tokens)
        self._normalize(a.state, layer.gains[1], a.normed, 0, model.epsilon, groups=tokens)
        multiply([gate], a.normed, a.hidden, tokens, GATE)
        multiply([up], a.normed, a.hidden, tokens, GATED)
        self._add_product(words, down, a.hidden, layer.post_gains[1], tokens)

    def _read_layer(self, layer: _Layer, words: DeviceArray, tokens: int) -> None:
        """The same in tiles."""
        a, reader, cache = self._arrays, self._reader, (layer.keys, layer.values)
        assert reader is not None
        *projections, output, gate, up, down = layer.matrices

        def add_product(matrix: Matrix, gains: DeviceArray | None) -> None:
            reader.multiply(words, [matrix], a.state if gains is None else a.normed, tokens, adds=gains is None)
            if gains is not None:
                self._add_normalized(a.normed, gains, a.state, 0, self.model.epsilon, groups=tokens)

        reader.narrow(a.state, tokens, layer.gains[0])
        reader.multiply(words, projections, a.products, tokens)
        self._rotate(layer, tokens)
        reader.attend(self._step, a.queries, cache, a.attended, tokens, layer.window)
        reader.narrow(a.attended, tokens)
        add_product(output, layer.post_gains[0])
        reader.narrow(a.state, tokens, layer.gains[1])
        reader.multiply(words, [gate, up], a.gates, tokens)
        reader.narrow(a.gates, tokens, gated=True)
        add_product(down, layer.post_gains[1])

    def _add_product(
        self, words: DeviceArray, matrix: Matrix, x: DeviceArray, gains: DeviceArray | None, tokens: int
    ) -> None:
        """Add a product to the state, after normalising it if there are gains for that."""
        a = self._arrays
        if gains is None:
            self._multiply(words, [matrix], x, a.state, tokens, ADD)
        else:
            self._multiply(words, [matrix], x, a.normed, tokens, STORE)
            self._add_normalized(a.normed, gains, a.state, 0, self.model.epsilon, groups=tokens)

    def _project(self, first: int, tokens: int) -> DeviceArray:
        a, column = self._arrays, 0
        out: DeviceArray = a.logits if tokens == 1 else a.many_logits
        self._normalize(a.state, self._output_gains, a.normed, first, self.model.epsilon, groups=tokens)
        for words, matrices in self._output:
            self._multiply(words, matrices, a.normed, out, tokens, STORE, column)
            column += matrices[0].rows
        return out
