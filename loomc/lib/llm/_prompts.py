"""Launches the kernels of prompt.flow, which read prompts on tensor cores."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace

import numpy as np

import loomc
from loomc import DeviceArray
from loomc.lib._tilings import first_suited
from loomc.lib.llm._description import Description
from loomc.lib.llm._kernels import TILED_ROWS, TILED_TOKENS, kernel
from loomc.lib.llm._weights import Matrix, joined
from loomc.support.sizes import ceil_div

#: The constants of two kernels for each kind of device. Each takes the first for which there is the workgroup memory.
_PRODUCTS = {
    "cuda": [(128, TILED_TOKENS, TILED_ROWS, 64), (128, TILED_TOKENS, TILED_ROWS, 32)],
    "vulkan": [(256, TILED_TOKENS, TILED_ROWS, 64), (256, TILED_TOKENS, TILED_ROWS, 32)],
}
_ATTENTIONS = {
    "cuda": [(128, 64, 64), (128, 32, 32), (64, 16, 16)],
    "vulkan": [(128, 64, 32), (128, 32, 32), (64, 16, 16)],
}


def has_tensor_cores(device: loomc.Device) -> bool:
    """Without them, tiles are no faster than the kernels that write an answer, so those read the prompt too."""
    has_matrices = device.kind == "vulkan" and device.is_gpu and {"cooperative_matrix", "f16"} <= device.features
    return has_matrices or device.kind == "cuda"


class PromptReader:
    """The bits of a token's results depend neither on its batch nor on the layout of a matrix."""

    def __init__(self, model: Description, device: loomc.Device, arrays: SimpleNamespace) -> None:
        """The arrays are those of `scratch_shapes`."""
        self._model, self._kernel = model, partial(kernel, device, "prompt")
        self._products, self._attentions = [*_PRODUCTS[device.kind]], [*_ATTENTIONS[device.kind]]
        self._inputs, self._scales = arrays.inputs.reinterpret(np.float16), arrays.scales
        self._decoded, self._weights = (arrays.decoded.reinterpret(each) for each in (np.uint32, np.float16))
        self._overflow, self._is_sound = arrays.overflow.reinterpret(np.uint32), False

    def has_overflowed(self) -> bool:
        """Whether a weight is too large for f16. Ask after a pass: one decodes them all, so only the first waits."""
        self._is_sound = self._is_sound or not self._overflow.numpy().any()
        return not self._is_sound

    def narrow(self, x: DeviceArray, tokens: int, gains: DeviceArray | None = None, gated: bool = False) -> None:
        """Make `x` the input of the products that follow. It is normalised if there are gains."""
        model, columns = self._model, x.shape[1] // (1 + gated)
        launch = self._kernel("narrow", NORMALIZES=gains is not None, GATED=gated, GELU=model.architecture.gelu)
        launch(x, x if gains is None else gains, self._inputs, self._scales, columns, model.epsilon, groups=tokens)

    def multiply(
        self, words: DeviceArray, matrices: Sequence[Matrix], out: DeviceArray, tokens: int, adds: bool = False
    ) -> None:
        """The results of the matrices fill each row of `out`. Each overwrites the zeros after the one before."""
        column = 0
        for form, rows, columns, start, rests in joined(matrices):
            decode, units = self._kernel("decode", form, RAW=rests is None and form.rest > 0), columns // 32
            # The parts are about equal, and all but the last are whole tiles.
            tiles = ceil_div(rows, TILED_ROWS)
            step = TILED_ROWS * ceil_div(tiles, ceil_div(tiles, self._weights.size // (TILED_ROWS * columns)))
            for first in range(0, rows, step):
                count = min(step, rows - first)
                place = start // 16, (rests or 0) // 2, first * units, count * units
                decode(words, words, self._decoded, self._overflow, *place, groups=ceil_div(count * units, 128))
                first_suited(self._products, partial(self._product, out, count, columns, tokens, column + first, adds))
            column += rows

    def _product(
        self, out: DeviceArray, rows: int, columns: int, tokens: int, column: int, adds: bool, sizes: Sequence[int]
    ) -> None:
        tiling = dict(zip(("THREADS", "TOKENS", "ROWS", "DEPTH"), sizes, strict=True))
        launch, scalars = self._kernel("multiply", ADDS=adds, **tiling), (rows, columns, tokens, column, out.shape[1])
        groups = ceil_div(tokens, tiling["TOKENS"]), ceil_div(rows, tiling["ROWS"])
        launch(self._weights, self._inputs, self._scales, out, *scalars, groups=groups)

    def attend(
        self,
        step: DeviceArray,
        queries: DeviceArray,
        cache: Sequence[DeviceArray],
        out: DeviceArray,
        tokens: int,
        window: int,
    ) -> None:
        model, (keys, values) = self._model, (each.reinterpret(np.float16) for each in cache)
        part, context = min(ceil_div(model.head, 16) * 16, 128), keys.size // (model.kv_heads * model.head)
        shape = {"HEADS": model.heads, "KV_HEADS": model.kv_heads, "HEAD": model.head, "WINDOW": window, "PART": part}

        def launch(sizes: Sequence[int]) -> None:
            tiling = dict(zip(("THREADS", "QUERIES", "KEYS"), sizes, strict=True))
            groups = model.heads, ceil_div(tokens, tiling["QUERIES"]), ceil_div(model.head, part)
            self._kernel("attend", **tiling, **shape)(step, queries, keys, values, out, tokens, context, groups=groups)

        first_suited(self._attentions, launch)
