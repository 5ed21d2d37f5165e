"""Chooses the format of each matrix, so that a model fits its budget with the least error."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from loomc.lib.llm._description import Description
from loomc.lib.llm._errors import TOKENS, Errors
from loomc.lib.llm._plan import measuring_bytes, plans_for, resident_bytes
from loomc.lib.llm._tensors import FORMATS, Format, ModelError, Tensor
from loomc.support.sizes import memory_size

#: What a matrix can be rounded to, and the square of each format's step as a share of Q4_0's. Errors go with that.
_SQUARED_STEPS = {FORMATS["Q8_0"]: (8 / 127) ** 2, FORMATS["Q5_0"]: 1 / 4, FORMATS["Q4_0"]: 1.0}

_Step = tuple[str, Format]


def smaller_formats(tensor: Tensor) -> list[Format]:
    """From the largest."""
    return [each for each in _SQUARED_STEPS if tensor._replace(format=each).nbytes < tensor.nbytes]


def _steps(matrices: dict[str, Tensor], errors: Errors) -> list[_Step]:
    """Each takes a matrix to its next smaller format. Those that add the least error for a byte saved come first."""
    priced = []
    for name, tensor in matrices.items():
        price = 0.0
        ways = [
            (tensor, 0.0),
            *((tensor._replace(format=each), _SQUARED_STEPS[each]) for each in smaller_formats(tensor)),
        ]
        for (larger, less), (smaller, more) in pairwise(ways):
            # A matrix's steps must stay in their order.
            price = max(price, errors[name] * (more - less) / (larger.nbytes - smaller.nbytes))
            priced.append((price, name, smaller.format))
    return [(name, form) for _, name, form in sorted(priced, key=lambda each: each[0])]


def _fewest(steps: list[_Step], fits: Callable[[list[_Step]], bool]) -> list[_Step]:
    """The first steps that fit. The last of those may be large, and then it spares some that came before it."""
    count = bisect_left(range(len(steps)), True, key=lambda each: fits(steps[:each]))
    last = steps[count - 1 : count]
    return steps[: bisect_left(range(count - 1), True, key=lambda each: fits(steps[:each] + last))] + last


def fitted(
    model: Description,
    draft: Description | None,
    budget: float,
    driver: int,
    context: int | None,
    remembered: Callable[[], Errors | None],
    measure: Callable[[], Errors],
) -> tuple[Description, int]:
    """A model with as little rounding as lets it be resident, and its context. If none does, all is rounded."""
    contexts = []
    with suppress(ModelError):
        contexts.append((plan := plans_for(model, draft, budget, driver, context)[0]).context)
        if not plan.streamed:
            return model, plan.context
    matrices = model.named_matrices()
    least = model.rounded({name: forms[-1] for name, each in matrices.items() if (forms := smaller_formats(each))})
    length = min([plans_for(least, draft, budget, driver, context)[0].context, *contexts])
    room = budget - driver - (resident_bytes(draft, length) if draft else 0)
    if resident_bytes(least, length) > room:
        return least, length
    if (errors := remembered()) is None:
        if (needed := driver + measuring_bytes(replace(model, tiled=False), TOKENS)) > budget:
            problem = f"measuring its errors needs {memory_size(needed)}"
            raise ModelError(model.path, f"a budget of {memory_size(budget)} is too small: {problem}")
        errors = measure()
    steps = _fewest(_steps(matrices, errors), lambda some: resident_bytes(model.rounded(dict(some)), length) <= room)
    return model.rounded(dict(steps)), length
