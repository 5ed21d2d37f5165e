"""The buffers that every random program sees, and the kernel that holds a batch of programs."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from loomc.ir.types import F32, I32, U32, Field, Struct, Type, array, matrix, struct, vector

Words = np.ndarray[Any, np.dtype[np.uint32]]

#: Programs whose seeds differ only modulo this share a kernel, which spreads the driver's cost for each pipeline.
BATCH = 4
GROUPS = 2
#: No grid has more invocations.
LANES = 32
SOURCE_WORDS = 64
#: Each invocation of each program has this many words of `dst` to itself.
OWN_WORDS = 4
#: And this many of `field`, which ends part of the way through a vector after the last row.
ROW = 24
ROWS_END = BATCH * LANES * ROW
ATOMICS = ("Add", "Sub", "Max", "Min", "And", "Or", "Xor")
EDGES = (0, 1, 2, 3, 7, 8, 31, 32, 33, 255, 0xFFFF, 0x7FFFFFFF, 0x80000000, 0x80000001, 0xFFFFFFFE, 0xFFFFFFFF)

_SIZES = ((8, 1, 1), (4, 2, 1), (16, 1, 1), (3, 2, 2), (5, 1, 1))


def record(name: str, *types: Type) -> Struct:
    return struct(name, [Field(f"m{index}", each) for index, each in enumerate(types)])


def declare(held: Struct) -> str:
    return f"struct {held} {{ {', '.join(f'{each.name}: {each.type}' for each in held.members)} }}"


CELL = record("Cell", U32, vector(I32, 3), F32, matrix(F32, 3, 2), array(vector(U32, 2), 3))
PARAMS = record("Params", U32, matrix(F32, 3, 2), array(vector(I32, 4), 3), F32)

_HEADER = f"""{declare(CELL)}
{declare(PARAMS)}
@group(0) @binding(0) var<storage, read> src: array<u32>;
@group(0) @binding(1) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read_write> dst: array<u32>;
@group(0) @binding(3) var<storage, read_write> cells: array<Cell>;
@group(0) @binding(4) var<storage, read_write> counters: array<atomic<u32>>;
@group(0) @binding(5) var<storage, read_write> twin: array<u32>;
@group(0) @binding(6) var<storage, read_write> field: array<u32>;
@group(0) @binding(7) var<storage, read_write> mirror: array<u32>;
@group(0) @binding(8) var<storage, read> lens: array<u32>;
struct Quad {{ a: u32, b: i32, c: vec2u }}
@group(0) @binding(9) var<storage, read_write> quads: array<Quad>;
var<private> lane: u32; var<private> noise: vec3<u32>; var<private> digest: u32;
"""
#: The bindings that naga gets, and the buffer that each of the others may be again.
PLAIN = ("src", "params", "dst", "cells", "counters")
ALIASES = {"twin": "dst", "field": "field", "mirror": "field", "lens": "field", "quads": "quads"}
OUTPUTS = ("dst", "cells", "counters", "twin", "field", "mirror", "quads")


class Program(NamedTuple):
    seed: int
    declarations: list[str]
    body: list[str]
    #: The statement that stores its digest.
    report: str


def workgroup_size(seed: int) -> tuple[int, int, int]:
    return _SIZES[seed // BATCH % len(_SIZES)]


def is_distinct(seed: int) -> bool:
    """Whether no buffer is bound twice for a seed's batch."""
    return seed // BATCH % 3 == 0


def bound(seed: int) -> list[str]:
    """The buffer that each binding is given."""
    return [*PLAIN, *(ALIASES if is_distinct(seed) else ALIASES.values())]


def kernel_text(programs: Sequence[Program]) -> str:
    """The last program of a batch is the kernel's own body, where a `return` ends the invocation."""
    size = workgroup_size(programs[0].seed)
    lines = []
    main = [f"lane = wid.x * {math.prod(size)}u + lid; noise = vec3(src[lane], src[lane + {LANES}u], src[wid.x]);"]
    for seed, declarations, body, report in programs:
        lines += declarations
        if seed % BATCH == BATCH - 1:
            main += body
        else:
            lines += [f"fn program{seed}(lid: u32, xyz: vec3<u32>, wid: vec3<u32>) {{", *body, "}"]
            main.append(f"program{seed}(lid, xyz, wid);")
        main.append(report)
    lines += [
        f"@compute @workgroup_size{size}",
        "fn main(@builtin(local_invocation_index) lid: u32, @builtin(local_invocation_id) xyz: vec3<u32>,",
        "        @builtin(workgroup_id) wid: vec3<u32>) {",
        *main,
        "}",
    ]
    depth, indented = 0, []
    for line in lines:
        depth -= line.startswith("}")
        indented.append("  " * depth + line + "\n")
        depth += line.endswith("{")
    return _HEADER + "".join(indented)


def with_explicit_zeros(text: str) -> str:
    """wgpu-native turns naga's zeroing of workgroup memory off, so the kernel that it gets does its own."""
    stores = [
        f"atomicStore(&{name}, 0u);" if held.startswith("atomic") else f"{name} = {held}();"
        for name, held in re.findall(r"var<workgroup> (\w+): (.*);", text)
    ]
    zeroing = f"if lid == 0u {{ {' '.join(stores)} }} workgroupBarrier(); " if stores else ""
    return text.replace("lane = ", zeroing + "lane = ")


def _float_words(held: Type, at: int = 0) -> list[int]:
    if held.count:
        return [word for index in range(held.count) for word in _float_words(held.part(index), at + held.offset(index))]
    return [at // 4] if held is F32 else []


def inputs(seed: int) -> dict[str, Words]:
    """The buffers of the batch that a seed is in, with edge values, small values, and whole floats."""
    random = np.random.default_rng(seed // BATCH)

    def words(*shape: int) -> Words:
        choices = [random.choice(EDGES, shape), random.integers(0, 8, shape), random.integers(0, 1 << 32, shape)]
        return np.choose(random.integers(0, 3, shape), choices).astype(np.uint32)

    def records(held: Type, count: int) -> Words:
        rows, floats = words(count, held.size // 4), _float_words(held)
        rows[:, floats] = random.integers(-9, 10, (count, len(floats))).astype(np.float32).view(np.uint32)
        return rows.reshape(-1)

    return {
        "src": words(SOURCE_WORDS),
        "params": records(PARAMS, 1),
        "dst": words(BATCH * LANES * OWN_WORDS),
        "cells": records(CELL, BATCH * LANES),
        "counters": words(BATCH * len(ATOMICS)),
        "twin": words(BATCH * LANES * OWN_WORDS),
        **{name: words(ROWS_END + 7) for name in ("field", "mirror", "lens")},
        "quads": words(ROWS_END // 6 * 4),
    }


def results(buffers: dict[str, Words]) -> Words:
    """A row of words for each program of the batch. WGSL leaves the sign of a zero open, so it is dropped."""
    cells, floats = buffers["cells"].reshape(BATCH * LANES, -1), _float_words(CELL)
    cells[:, floats] = np.where(cells[:, floats] == 1 << 31, 0, cells[:, floats])
    return np.hstack([np.pad(buffers[each], (0, -buffers[each].size % BATCH)).reshape(BATCH, -1) for each in OUTPUTS])
