"""The builtins for arrays and maps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import cmp_to_key, reduce
from itertools import count, takewhile
from typing import Any

from loomc.frontends.flow import values
from loomc.frontends.flow.operators import equal
from loomc.frontends.flow.values import Fault, Remote, array, as_function, expect, mutable, number, show, whole


def _length(value: Any) -> float:
    return values.counted(len(value if isinstance(value, (str, dict, Remote)) else expect(value, list)))


def _push(items: Any, value: Any) -> float:
    values.check_length(len(mutable(items)) + 1)
    mutable(items).append(value)
    return 0.0


def _extend(items: Any, more: Any) -> float:
    values.check_length(len(array(items)) + len(array(more)))
    mutable(items).extend(array(more))
    return 0.0


def _end(items: Any, last: bool) -> Any:
    if isinstance(items, Remote) and len(items):
        return values.element(items, (len(items) - 1) * last)
    return values.filled(items)[-last]


def _find(sequence: Any, wanted: Any) -> float:
    if type(sequence) is str:
        return float(sequence.find(show(wanted)))
    return float(next((index for index, each in enumerate(array(sequence)) if equal(each, wanted)), -1))


def _slice(sequence: Any, start: Any, end: Any) -> Any:
    part = slice(max(0, whole(start)), max(0, whole(end)))
    if isinstance(sequence, Remote):
        return sequence.part(part)
    return (sequence if type(sequence) is str else expect(sequence, list))[part]


def _extract(items: Any, start: Any, length: Any) -> Any:
    size = whole(_length(items))
    if whole(start) < 0 or not 0 <= whole(length) <= size - whole(start):
        raise Fault(f"{show(length)} elements from {show(start)} are out of bounds for a length of {size}")
    return _slice(items, start, whole(start) + whole(length))


def _clone(value: Any) -> Any:
    return dict(value) if type(value) is dict else _slice(value, 0, _length(value))


def _unique(items: Any) -> list[Any]:
    found: dict[object, Any] = {}
    for each in array(items):
        found.setdefault(each if isinstance(each, (int, float, str)) else (id(each),), each)
    return list(found.values())


def _in_order(items: list[Any], keys: list[Any]) -> list[Any]:
    """The keys are all strings or all numbers. NaNs come last."""
    if not all(type(each) is str for each in keys):
        keys = [(False, each) if number(each) == each else (True, 0) for each in keys]
    return [items[index] for index in sorted(range(len(items)), key=keys.__getitem__)]


def _sort_by(items: Any, function: Any) -> list[Any]:
    """The function gives an element's key, or compares two elements as a difference does."""
    items = list(array(items))
    if len(as_function(function).node.params) == 2:
        return sorted(items, key=cmp_to_key(lambda a, b: number(function(a, b))))  # type: ignore[arg-type, return-value]
    return _in_order(items, [function(each) for each in items])


def count_from(start: Any, end: Any = None, step: Any = 1) -> Iterable[Any]:
    """The values of `range`, one at a time. They are floats if any argument is one."""
    start, end = (0, start) if end is None else (start, end)
    if not number(step):
        raise Fault("a range's step cannot be 0")
    if type(number(start)) is type(number(end)) is type(step) is int:
        return range(start, end, step)
    if isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
        return (values.like(each, start, end, step) for each in range(start, end, step))
    if abs(start) + abs(end) <= values.EXACT_FLOATS and start % 1 == step % 1 == 0:
        return map(float, range(int(start), math.ceil(end) if step > 0 else math.floor(end), int(step)))
    endless = (values.f32(start + index * step) for index in count())
    return takewhile(lambda x: x < end if step > 0 else x > end, endless)


def _range(start: Any, end: Any = None, step: Any = 1) -> list[Any]:
    if number(step):
        values.check_length(whole((number(start) if end is None else number(end) - number(start)) / step))
    return list(count_from(start, end, step))


def _map_set(table: Any, key: Any, value: Any) -> float:
    values.set_element(expect(table, dict), key, value)
    return 0.0


BUILTINS: dict[str, Callable[..., Any]] = {
    "len": _length,
    "count": _length,
    "contains": lambda sequence, wanted: float(_find(sequence, wanted) >= 0),
    "index_of": _find,
    "find": _find,
    "push": _push,
    "pop": lambda items: values.filled(mutable(items)).pop(),
    "extend": _extend,
    "first": lambda items: _end(items, False),
    "last": lambda items: _end(items, True),
    "slice": _slice,
    "array_extract": _extract,
    "clone": _clone,
    "reverse": lambda items: array(items)[::-1],
    "unique": _unique,
    "sort_array": lambda items: _in_order(array(items), array(items)),
    "sort_by": _sort_by,
    "array_new": lambda count, value: [value] * values.check_length(max(0, whole(count))),
    "range": _range,
    "range_array": _range,
    "map_each": lambda items, function: [as_function(function)(each) for each in list(array(items))],
    "filter": lambda items, keep: [each for each in list(array(items)) if values.truthy(as_function(keep)(each))],
    "reduce": lambda items, first, function: reduce(as_function(function), list(array(items)), first),
    "map": lambda: {},
    "map_get": lambda table, key: expect(table, dict).get(show(key)),
    "map_set": _map_set,
    "map_has": lambda table, key: float(show(key) in expect(table, dict)),
    "map_remove": lambda table, key: expect(table, dict).pop(show(key), None),
    "map_keys": lambda table: list(expect(table, dict)),
    "map_values": lambda table: list(expect(table, dict).values()),
}
