"""Compiles the kernels on first use."""

from __future__ import annotations

from functools import cache

import loomc
from loomc.lib._kernels import load
from loomc.lib.llm._tensors import Format
from loomc.support.sizes import ceil_div

#: These are as in multiply.flow and layers.flow.
STORE, ADD, GATE, GATED = range(4)
SPLITS, MOST_BRANCHES = 8, 8
#: The most tokens that a product takes together.
TILE = 8
#: The same for a product of prompt.flow, which also takes at most so many rows of a matrix together.
TILED_TOKENS = TILED_ROWS = 128


def kernel(device: loomc.Device, file: str, name: str, form: Format | None = None, /, **defines: float) -> loomc.Kernel:
    """A kernel of one of the .flow files here, for weights of a format if it reads any."""
    return _compiled(device.kind == "wgpu", file, name, form, **defines)


@cache
def _compiled(for_wgpu: bool, file: str, name: str, form: Format | None, **defines: float) -> loomc.Kernel:
    included = ["common"]
    if form:
        included += ["records", form.file]
        defines |= {"UNITS": form.units, "BODY": form.body, "REST": form.rest, "REST_FIRST": form.rest_first}
        defines |= {"BRAIN": True} if form.name == "BF16" else {}
    # A driver must not reorder the sums of one variant otherwise than those of another. On wgpu that costs too much.
    # A strict product would not use tensor cores, so prompt.flow fuses all that could be fused itself.
    fp = "contract" if for_wgpu or file == "prompt" else "strict"
    include = [f"llm/{each}" for each in included]
    # A product's indices follow from shapes that have been checked, and checking them again costs it up to a fifth.
    unchecked = name == "multiply" or file == "prompt"
    return load(f"llm/{file}", name, include, defines=defines, fp=fp, unchecked=unchecked)[name]


def aligned(nbytes: int) -> int:
    return ceil_div(nbytes, 16) * 16
