"""A GGUF file for a caller that runs the model itself, a tensor or a layer at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

import loomc
from loomc import DeviceArray
from loomc.formats.files import open_regular
from loomc.lib.llm import _gguf
from loomc.lib.llm._engine import Engine
from loomc.lib.llm._kernels import STORE, aligned, kernel
from loomc.lib.llm._plan import driver_bytes, in_parts, plans_for
from loomc.lib.llm._tensors import Floats, ModelError, Tensor, tensors_in
from loomc.lib.llm._tokenizer import Tokenizer
from loomc.lib.llm._vocabulary import tokenizer_of, tokens_of
from loomc.lib.llm._weights import CHUNK_BYTES, Matrix, Products, chunks, parted_layout, upload

#: So many bytes of the densest format give 40 MiB of floats, which every device can bind.
_DECODED_BYTES = 2 << 20


class Piecewise:
    """Only `run_layer` needs an architecture that is supported, and a tensor's format matters only if it is used."""

    def __init__(self, path: str, device: Callable[[], loomc.Device]) -> None:
        self._path, self._device = path, device
        with open_regular(path) as file:
            self._settings, listed = _gguf.read_header(path, file)
        self._listed = {each.name: each for each in listed}
        #: The parts of each matrix that has been multiplied by.
        self._uploaded: dict[str, list[tuple[DeviceArray, list[Matrix]]]] = {}
        self._engine: Engine | None = None
        #: The context that the engine was made for, and the positions that each of its layers has cached.
        self._context, self._filled = 0, dict[int, int]()

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return tokenizer_of(self._settings)

    def tokens(self) -> list[str]:
        return tokens_of(self._settings)

    def tensor(self, name: str, row: int | None = None) -> Tensor:
        if name not in self._listed:
            raise ModelError(self._path, f"it has no tensor {name!r:.80}")
        tensor = tensors_in(self._path, [self._listed[name]])[name]
        if row is not None and not (len(tensor.shape) == 2 and 0 <= row < tensor.shape[0]):
            raise ModelError(self._path, f"the tensor {name!r} has the shape {tensor.shape}, and so no row {row}")
        return tensor if row is None else tensor.rows(row, row + 1)

    def decode(self, tensor: Tensor) -> Floats:
        """All its numbers, in one dimension."""
        if tensor.format.file == "floats":
            return tensor.floats()
        device, form, parts = self._device(), tensor.format, [np.empty(0, np.float32)]
        for start, stop in chunks(tensor, _DECODED_BYTES):
            # The kernel is that of the embeddings, whose records start after 16 bytes.
            raw = np.pad(tensor.read(start, stop), (16, aligned(stop - start) - (stop - start)))
            words, units = (
                device.array(raw.view(np.uint32)),
                (stop - start) // form.nbytes(32 * form.units) * form.units,
            )
            out = device.empty(32 * units)
            kernel(device, "packing", "embed", form, RAW=True, EMBEDDING_SCALE=1.0)(
                words, words, out, units, threads=units
            )
            parts.append(out.numpy())
        return np.concatenate(parts)

    def multiply(self, name: str, x: Floats) -> Floats:
        """The product of a matrix and a vector. The matrix stays on the device until it is evicted."""
        device, tensor = self._device(), self.tensor(name)
        if tensor.shape[1:] != x.shape or not tensor.nbytes:
            problem = f"the tensor {name!r} has the shape {tensor.shape}, and cannot multiply {len(x)} numbers"
            raise ModelError(self._path, problem)
        if name not in self._uploaded:
            room = device.empty(min(CHUNK_BYTES, aligned(tensor.nbytes)) // 4, np.uint32)
            layouts = [(each, parted_layout([each])) for each in in_parts(tensor)]
            self._uploaded[name] = [(upload(room, [each], layout), layout.matrices) for each, layout in layouts]
        # This is the order of `placed` in common.flow.
        placed = device.array(np.ascontiguousarray(x.reshape(-1, 8, 4).swapaxes(0, 1)))
        out, column = device.empty((1, tensor.shape[0])), 0
        for words, matrices in self._uploaded[name]:
            Products(device, len(x))(words, matrices, placed, out, 1, STORE, column)
            column += matrices[0].rows
        return out.numpy().reshape(-1)

    def evict(self, layer: int) -> None:
        """Free those of a layer's matrices that `multiply` has kept."""
        self._uploaded = {name: each for name, each in self._uploaded.items() if not name.startswith(f"blk.{layer}.")}

    def run_layer(self, layer: int, state: Floats, position: int, context: int) -> Floats:
        """What a layer makes of a token's state. It attends to the tokens that it was given at earlier positions."""
        engine = self._engine if self._engine and context == self._context else self._load(context)
        model, filled = engine.model, self._filled.get(layer, 0)
        if not 0 <= layer < model.layers:
            raise ModelError(self._path, f"it has no layer {layer}: there are {model.layers}")
        if len(state) != model.width:
            raise ModelError(self._path, f"a layer takes {model.width} numbers, not {len(state)}")
        if not 0 <= position < engine.plan.context:
            raise ModelError(self._path, f"a context of {engine.plan.context:,} tokens has no position {position}")
        if position > filled:
            raise ModelError(self._path, f"layer {layer} cannot have position {position} before position {filled}")
        result = engine.run_layer(layer, state, position)
        self._filled[layer] = position + 1
        return result

    def _load(self, context: int) -> Engine:
        if context < 1:
            raise ModelError(self._path, f"a context cannot have {context} tokens")
        self._engine, self._filled, self._context = None, {}, context
        device, model = self._device(), _gguf.describe(self._settings, tensors_in(self._path, self._listed.values()))
        # The caller will multiply by the output matrix itself.
        budget = math.inf if device.free_bytes is None else device.free_bytes - model.output.nbytes
        plan, _ = plans_for(model, None, budget, driver_bytes(device), min(context, model.context))
        self._engine = Engine(model, device, plan, lambda: None)
        return self._engine
