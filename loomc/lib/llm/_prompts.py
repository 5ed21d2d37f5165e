"""Launches the kernels of prompt.flow, which read prompts on tensor cores."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

import loomc
from loomc import DeviceArray
from loomc.lib.llm._description import Description
from loomc.lib.llm._kernels import kernel
from loomc.lib.llm._weights import Matrix, joined
from loomc.support.sizes import ceil_div

#: The constants of `multiply`.
_PRODUCT = {"THREADS": 256, "TOKENS": 128, "ROWS": 128, "DEPTH": 32}
FUSED = False


def has_tensor_cores(device: loomc.Device) -> bool:
    """Without them, tiles are no faster than the kernels that write an answer, so those read the prompt too."""
    return device.kind == "cuda" or (device.is_gpu and {"cooperative_matrix", "f16"} <= device.features)


class PromptReader:
    """The bits of a token's results depend neither on its batch nor on the layout of a matrix."""

    def __init__(self, model: Description, device: loomc.Device, inputs: DeviceArray, scales: DeviceArray) -> None:
        """The arrays are where `narrow` leaves a product's input."""
        self._model, self._kernel = model, partial(kernel, device, "prompt")
        self._inputs, self._scales = inputs.reinterpret(np.float16), scales
        self._decoded = device.empty(2 * model.hidden * model.width + 3 * model.width**2, np.float16)

    def narrow(self, x: DeviceArray, tokens: int, gains: DeviceArray | None = None, gated: bool = False) -> None:
        """Make `x` the input of the products that follow. It is normalised if there are gains."""
        model = self._model
        launch = self._kernel("narrow", NORMALIZES=gains is not None, GATED=gated, GELU=model.architecture.gelu)
        columns = x.shape[1] // (1 + gated)
        launch(x, x if gains is None else gains, self._inputs, self._scales, columns, model.epsilon, groups=tokens)

    def multiply(
        self, words: DeviceArray, matrices: Sequence[Matrix], out: DeviceArray, tokens: int, adds: bool = False
    ) -> None:
        """The results of the matrices fill each row of `out`. Each overwrites what the one before has left over."""
        column, x = 0, (self._inputs, self._scales)
        for form, rows, columns, start, rests in joined(matrices):
            raw, at, units = rests is None and form.rest > 0, (start // 16, (rests or 0) // 2), columns // 32
            groups = ceil_div(tokens, _PRODUCT["TOKENS"]), ceil_div(rows, _PRODUCT["ROWS"])
            if FUSED:
                launch = self._kernel("fused", form, RAW=raw, ADDS=adds, **_PRODUCT)
                launch(words, words, *x, out, *at, rows, units, tokens, column, out.shape[1], groups=groups)
            else:
                decoded = self._decoded.reinterpret(np.uint32)
                self._kernel("decode", form, RAW=raw)(words, words, decoded, *at, rows * units, threads=rows * units)
                launch = self._kernel("multiply", ADDS=adds, **_PRODUCT)
                launch(self._decoded, *x, out, rows, columns, tokens, column, out.shape[1], groups=groups)
            column += rows

    def attend(
        self,
        step: DeviceArray,
        queries: DeviceArray,
        cache: Sequence[DeviceArray],
        out: DeviceArray,
        tokens: int,
        context: int,
        window: int,
    ) -> None:
        model = self._model
        sizes = {"THREADS": 128, "QUERIES": 32, "KEYS": 32, "PART": min(ceil_div(model.head, 16) * 16, 128)}
        shape = {"HEADS": model.heads, "KV_HEADS": model.kv_heads, "HEAD": model.head, "WINDOW": window}
        groups = model.heads, ceil_div(tokens, sizes["QUERIES"]), ceil_div(model.head, sizes["PART"])
        keys, values = (each.reinterpret(np.float16) for each in cache)
        self._kernel("attend", **sizes, **shape)(step, queries, keys, values, out, tokens, context, groups=groups)
