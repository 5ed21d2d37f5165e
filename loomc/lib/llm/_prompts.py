"""Launches the kernels of prompt.flow, which read prompts on tensor cores."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace

import numpy as np

import loomc
from loomc import DeviceArray
from loomc.lib.llm._description import Description
from loomc.lib.llm._kernels import TILED_ROWS, TILED_TOKENS, kernel
from loomc.lib.llm._weights import Matrix, joined
from loomc.support.diagnostics import UnsuitedError
from loomc.support.sizes import ceil_div

#: The constants of `multiply`.
_PRODUCT = {"THREADS": 256, "TOKENS": TILED_TOKENS, "ROWS": TILED_ROWS, "DEPTH": 32}
#: The threads, queries and keys of `attend`. It takes the first for which the device has the workgroup memory.
_ATTENTIONS = (128, 64, 32), (128, 32, 32), (64, 16, 16)


def has_tensor_cores(device: loomc.Device) -> bool:
    """Without them, tiles are no faster than the kernels that write an answer, so those read the prompt too."""
    return device.kind == "cuda" or (device.is_gpu and {"cooperative_matrix", "f16"} <= device.features)


class PromptReader:
    """The bits of a token's results depend neither on its batch nor on the layout of a matrix."""

    def __init__(self, model: Description, device: loomc.Device, arrays: SimpleNamespace) -> None:
        """The arrays are those of `scratch_shapes`."""
        self._model, self._kernel, self._attentions = model, partial(kernel, device, "prompt"), [*_ATTENTIONS]
        self._inputs, self._scales = arrays.inputs.reinterpret(np.float16), arrays.scales
        self._decoded, self._weights = (arrays.decoded.reinterpret(each) for each in (np.uint32, np.float16))

    def narrow(self, x: DeviceArray, tokens: int, gains: DeviceArray | None = None, gated: bool = False) -> None:
        """Make `x` the input of the products that follow. It is normalised if there are gains."""
        model, columns = self._model, x.shape[1] // (1 + gated)
        launch = self._kernel("narrow", NORMALIZES=gains is not None, GATED=gated, GELU=model.architecture.gelu)
        launch(x, x if gains is None else gains, self._inputs, self._scales, columns, model.epsilon, groups=tokens)

    def multiply(
        self, words: DeviceArray, matrices: Sequence[Matrix], out: DeviceArray, tokens: int, adds: bool = False
    ) -> None:
        """The results of the matrices fill each row of `out`. Each overwrites the zeros after the one before."""
        multiply, column, side = self._kernel("multiply", ADDS=adds, **_PRODUCT), 0, _PRODUCT["ROWS"]
        for form, rows, columns, start, rests in joined(matrices):
            decode, units = self._kernel("decode", form, RAW=rests is None and form.rest > 0), columns // 32
            # The parts are about equal, and all but the last are whole tiles.
            tiles = ceil_div(rows, side)
            step = side * ceil_div(tiles, ceil_div(tiles, self._weights.size // (side * columns)))
            for first in range(0, rows, step):
                count = min(step, rows - first)
                place = start // 16, (rests or 0) // 2, first * units, count * units
                decode(words, words, self._decoded, *place, threads=count * units)
                sizes = count, columns, tokens, column + first, out.shape[1]
                groups = ceil_div(tokens, _PRODUCT["TOKENS"]), ceil_div(count, side)
                multiply(self._weights, self._inputs, self._scales, out, *sizes, groups=groups)
            column += rows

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
        while True:
            sizes = dict(zip(("THREADS", "QUERIES", "KEYS"), self._attentions[0], strict=True))
            groups = model.heads, ceil_div(tokens, sizes["QUERIES"]), ceil_div(model.head, part)
            try:
                launch = self._kernel("attend", **sizes, **shape)
                return launch(step, queries, keys, values, out, tokens, context, groups=groups)
            except UnsuitedError:
                if len(self._attentions) == 1:
                    raise
                del self._attentions[0]
