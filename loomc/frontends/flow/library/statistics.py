"""The builtins that sum up arrays of numbers. They work in double precision and round once."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from loomc.frontends.flow.values import Exact, Fault, array, counted, exact, f32, filled, number, show, whole, wrap


def _numbers(items: Any) -> list[float]:
    return [number(each) for each in array(items)]


def _sum(items: Any) -> Any:
    """That of ints is exact, so a large one is an int."""
    total = sum(numbers := _numbers(items))
    if Exact in map(type, numbers) and not total % 1:
        return exact(int(total))
    return counted(wrap(total)) if isinstance(total, int) else f32(total)


def _rounded(result: float, numbers: list[float]) -> Any:
    """A whole number keeps its digits if the numbers that it comes from have kept theirs."""
    is_long = any(isinstance(each, int) for each in numbers) and not result % 1
    return exact(int(result)) if is_long else f32(result)


def _average(items: Any) -> Any:
    total = sum(numbers := filled(_numbers(items)))
    if math.isfinite(total) and not total % len(numbers):
        return _rounded(total // len(numbers), numbers)
    return f32(_mean(numbers))


def _mean(numbers: list[float]) -> float:
    return float(sum(filled(numbers)) / len(numbers))


def _deviations(items: Any) -> list[float]:
    numbers = _numbers(items)
    mean = _mean(numbers)
    return [each - mean for each in numbers]


def _dot(a: list[float], b: list[float]) -> float:
    if len(a) != len(b):
        raise Fault(f"these arrays need one length, not {len(a)} and {len(b)}")
    return float(sum(map(operator.mul, a, b)))


def _norm(numbers: list[float]) -> float:
    return math.sqrt(_dot(numbers, numbers))


def _variance(items: Any) -> float:
    """That of a sample."""
    deviations = _deviations(items)
    return _dot(deviations, deviations) / max(1, len(deviations) - 1)


def _quantile(items: Any, fraction: Any) -> Any:
    if not 0 <= number(fraction) <= 1:
        raise Fault(f"a quantile must be from 0 to 1, not {show(fraction)}")
    numbers = sorted(filled(_numbers(items)))
    if any(map(math.isnan, numbers)):
        return math.nan
    index, weight = divmod(fraction * (len(numbers) - 1), 1)
    low = numbers[int(index)]
    high = numbers[int(index) + 1] if weight else low
    return _rounded(low if low == high else low * (1 - weight) + high * weight, [low, high])


def _correlation(a: Any, b: Any) -> float:
    x, y = _deviations(a), _deviations(b)
    product, scale = _dot(x, y), _norm(x) * _norm(y)
    return f32(product / scale) if scale else math.nan


def _normalize(items: Any) -> list[float]:
    numbers = _numbers(items)
    length = _norm(numbers) or 1
    return [f32(each / length) for each in numbers]


def _transpose(items: Any, rows: Any, columns: Any) -> list[Any]:
    cells, height, width = array(items), whole(rows), whole(columns)
    if height < 0 or height * width != len(cells):
        raise Fault(f"a {height} by {width} matrix cannot have {len(cells)} elements")
    return [cell for column in range(min(width, len(cells))) for cell in cells[column::width]]


BUILTINS: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "mean": _average,
    "median": lambda items: _quantile(items, 0.5),
    "quantile": _quantile,
    "variance": lambda items: f32(_variance(items)),
    "stddev": lambda items: f32(math.sqrt(_variance(items))),
    "correlation": _correlation,
    "dot": lambda a, b: f32(_dot(_numbers(a), _numbers(b))),
    "norm": lambda items: f32(_norm(_numbers(items))),
    "normalize": _normalize,
    "mat_transpose": _transpose,
}
