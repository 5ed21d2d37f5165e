"""Shares out a budget of device memory: how long the context is, and which layers stay resident."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import loomc
from loomc.lib.llm._description import Description
from loomc.lib.llm._kernels import SPLITS, TILE, TILED_ROWS, TILED_TOKENS, aligned
from loomc.lib.llm._streaming import is_encoded
from loomc.lib.llm._tensors import Q4_0, ModelError, Tensor
from loomc.lib.llm._weights import CHUNK_BYTES, parted_layout, raw_layout
from loomc.support.host_memory import available_bytes
from loomc.support.sizes import ceil_div, memory_size

_MIB = 1 << 20
#: The tokens of a prompt that are taken in one pass, with tiles and without.
_TILED_BATCH, _BATCH = 512, 128
#: Up to so many tokens take less time than decoding the weights for tiles does. A draft's guesses are no more.
SHORT_PROMPT = 32
_USUAL_CONTEXT, _SHORT_CONTEXT = 4096, 512
#: Every Vulkan device can bind this much, and launch enough workgroups for so many rows.
_PART_BYTES, _PART_ROWS = 128 * _MIB, 1 << 17
#: What a GPU's driver takes for itself, and loses in blocks that are partly used.
_DRIVER_BYTES, _CUDA_BYTES = 256 * _MIB, 704 * _MIB
#: The most weights in f16 that tiles take at a time. With fewer, a product would have too few workgroups for a GPU.
_EXPANDED_BYTES = 96 * _MIB
#: The most that OctoZip decodes with one dispatch.
_DECODED_BYTES = 256 * _MIB


class Plan(NamedTuple):
    context: int
    #: The layers that are not resident, and how many of them the device has room for at once.
    streamed: list[int]
    rooms: int
    #: Whether they cross as OctoZip's blocks.
    encoded: bool
    #: The device memory that it takes, without the driver's own.
    nbytes: int


def driver_bytes(device: loomc.Device) -> int:
    return (_CUDA_BYTES if device.kind == "cuda" else _DRIVER_BYTES) * device.is_gpu


def host_bytes(device: loomc.Device, plan: Plan) -> float:
    """How much host memory may be pinned: three quarters of what is available.

    An integrated GPU is about to take its plan's bytes from the same memory.
    """
    return 0.75 * (available_bytes() - plan.nbytes * device.unified_memory)


def scratch_shapes(model: Description, context: int) -> dict[str, tuple[int, int]]:
    """The arrays of f32 that a pass works in."""
    most, own = ceil_div(context, TILE) * TILE, model.window and model.window.rotary
    batch, queries = min(_TILED_BATCH if model.tiled else _BATCH, most), model.heads * model.head
    untiled = min(SHORT_PROMPT, most) if model.tiled else batch
    return {
        "state": (batch, model.width),
        "normed": (batch, model.width),
        "products": (batch, queries + 2 * model.kv_heads * model.head),
        "queries": (batch, queries),
        "partial": (untiled, model.heads * SPLITS * (model.head + 2)),
        "attended": (batch, queries),
        "hidden": (untiled, model.hidden),
        "logits": (1, model.vocabulary),
        "many_logits": (TILE, model.vocabulary),
        "turns": (context, model.rotary.elements),
        **({"window_turns": (context, own.elements)} if own else {}),
        **(_tiled_shapes(model, batch) if model.tiled else {}),
    }


def _tiled_shapes(model: Description, batch: int) -> dict[str, tuple[int, int]]:
    """Each element of the first two holds two f16."""
    longest = max(model.width, model.hidden, model.heads * model.head)
    rows = max(2 * model.hidden, (model.heads + 2 * model.kv_heads) * model.head)
    decoded = max(min(2 * rows * model.width, _EXPANDED_BYTES), 2 * TILED_ROWS * longest)
    return {
        "decoded": (1, decoded // 4),
        "inputs": (ceil_div(batch, TILED_TOKENS) * TILED_TOKENS, longest // 2),
        "scales": (batch, 1),
        "overflow": (1, 1),
        "gates": (batch, 2 * model.hidden),
    }


def in_parts(matrix: Tensor, most_bytes: int = _PART_BYTES) -> list[Tensor]:
    """Rows of a matrix that may be too large to bind, as the output matrix is."""
    rows, columns = matrix.shape
    step = min(max(min(most_bytes, _PART_BYTES) // matrix.format.nbytes(columns) - 1, 1), _PART_ROWS)
    return [matrix.rows(start, min(start + step, rows)) for start in range(0, rows, step)]


def _cost(nbytes: int) -> int:
    """An allocator rounds a large array up, and leaves gaps between small ones."""
    return nbytes + (2 * _MIB if nbytes > 16 * _MIB else nbytes // 4 + 256)


def staging_bytes(model: Description) -> int:
    return min(CHUNK_BYTES, aligned(max(each.nbytes for each in model.tensors.values())))


def _working_bytes(model: Description, context: int) -> int:
    """All but the matrices and the cache."""
    shapes = scratch_shapes(model, context)
    arrays = [4 * rows * columns for rows, columns in shapes.values()]
    arrays += [4 * each.shape[0] for each in model.tensors.values() if len(each.shape) == 1]
    arrays += [staging_bytes(model), 16 + 4 * math.prod(shapes["state"])]
    arrays += [max(each.scratch for each in model.tensors.values())]
    return sum(map(_cost, arrays))


def resident_bytes(model: Description, context: int) -> int:
    return next(_Planner(model).plans(context)).nbytes


def measuring_bytes(model: Description, tokens: int) -> int:
    """That takes one layer at a time, or as much of the output matrix, together with its copy in Q4_0."""
    held = [model.matrices(each) for each in range(model.layers)]
    held.append(in_parts(model.output, sum(each.nbytes for each in held[0]))[:1])
    both = max(parted_layout([*each, *(x._replace(rounded=Q4_0) for x in each)]).nbytes for each in held)
    return _working_bytes(model, tokens) + _cost(both) + _Planner(model).cache_bytes(tokens) // model.layers


class _Planner:
    def __init__(self, model: Description) -> None:
        self._model = model
        layers = [model.matrices(each) for each in range(model.layers)]
        self._resident = [_cost(parted_layout(each).nbytes) for each in layers]
        self._raw = [raw_layout(each).nbytes for each in layers]
        self._encoded = all(map(is_encoded, layers))

    def cache_bytes(self, context: int) -> int:
        return 2 * self._model.layers * _cost(2 * context * self._model.kv_heads * self._model.head)

    def _fixed(self, context: int) -> int:
        output = sum(_cost(parted_layout([each]).nbytes) for each in in_parts(self._model.output))
        return _working_bytes(self._model, context) + output + self.cache_bytes(context)

    def plans(self, context: int) -> Iterator[Plan]:
        """From the fastest to the smallest."""
        fixed, count, largest = self._fixed(context), len(self._raw), max(self._raw)
        yield Plan(context, [], 0, False, fixed + sum(self._resident))
        # Blocks that do not shrink gain a little, and they need somewhere to be decoded.
        decoding = _cost(largest) + 2 * _cost(min(largest, _DECODED_BYTES)) + 2 * (largest // 128)
        ways = [(2, True)] * self._encoded + [(2, False), (1, False)]
        for rooms, encoded in ways:
            for streaming in range(rooms + 1, count + 1):
                # They are spread evenly, so that the resident layers' work hides behind transfers too.
                streamed = [k * count // streaming for k in range(streaming)]
                resident = sum(self._resident) - sum(self._resident[each] for each in streamed)
                # The device has page tables for pinned memory.
                tables = sum(self._raw[each] for each in streamed) // 512
                nbytes = fixed + resident + tables + rooms * _cost(largest) + decoding * encoded
                yield Plan(context, streamed, rooms, encoded, nbytes)


def plans_for(
    model: Description, draft: Description | None, budget: float, driver: int, context: int | None
) -> tuple[Plan, Plan | None]:
    """For a model and its draft, which is resident."""
    shortest = min(model, draft or model, key=lambda each: each.context)
    if context is not None and context > shortest.context:
        problem = f"a context of {context:,} tokens is more than the model's {shortest.context:,}"
        raise ModelError(shortest.path, problem)
    planner, drafter = _Planner(model), draft and _Planner(draft)
    # Only a context that was asked for may bear on the logits, so that neither the budget nor a draft does.
    length = context or min(model.short_context, shortest.context, _USUAL_CONTEXT)
    while True:
        draft_plan = next(drafter.plans(length)) if drafter else None
        taken = driver + (draft_plan.nbytes if draft_plan else 0)
        plan = next((each for each in planner.plans(length) if taken + each.nbytes <= budget), None)
        # A context that was not asked for gives way to the weights, until it has a quarter of the budget.
        caches = sum(each.cache_bytes(length) for each in (planner, drafter) if each)
        content = plan and (not plan.streamed or caches <= (budget - driver) / 4)
        if context or content or length <= _SHORT_CONTEXT:
            break
        length = max(length // 2, _SHORT_CONTEXT)
    if plan is None:
        least = taken + min(each.nbytes for each in planner.plans(length))
        parts = "one layer, the output matrix" + ", the whole draft" * bool(draft) + ", the driver" * bool(driver)
        problem = f"{parts} and a context of {length:,} tokens need {memory_size(least)}"
        raise ModelError(model.path, f"a budget of {memory_size(budget)} is too small: {problem}")
    return plan, draft_plan
