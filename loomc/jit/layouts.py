"""Turns Python values into the bytes that a kernel's reflection describes, and back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

Layout = Mapping[str, Any]
HostArray = np.ndarray[Any, Any]

SCALARS = {
    name: np.dtype(f"{name[0]}{int(name[1:]) // 8}") for name in ("f16", "f32", "f64", "i32", "u32", "i64", "u64")
}
SCALARS |= {name: np.dtype(f"{name[0]}{int(name[1:]) // 8}") for name in ("i8", "u8", "i16", "u16")}


class Mismatch(Exception):
    """A value that does not fit a layout. `error` is the class to raise once the argument can be named."""

    def __init__(self, error: type[Exception], message: str) -> None:
        super().__init__(message)
        self.error = error


def describe(layout: Layout) -> str:
    kind, count = layout["type"], layout.get("count")
    if kind == "array":
        return f"array<{describe(layout['element'])}{f', {count}' if count else ''}>"
    if kind == "matrix":
        return f"mat{count}x{describe(layout['element'])[3:]}"
    return f"vec{count}<{describe(layout['element'])}>" if kind == "vector" else str(layout.get("name", kind))


def scalars_in(layout: Layout) -> Iterator[np.dtype[Any]]:
    if "members" in layout:
        for member in layout["members"]:
            yield from scalars_in(member["layout"])
    elif "element" in layout:
        yield from scalars_in(layout["element"])
    else:
        yield SCALARS[layout["type"]]


def dtype_of(layout: Layout, room: int | None = None) -> np.dtype[Any]:
    """`room` is the stride of the array that holds it, which makes a vec3 four lanes wide."""
    if layout["size"] is None:
        raise TypeError(f"{describe(layout)} ends in an array of any length, so pass it as a dict")
    if "members" in layout:
        members = layout["members"]
        names, offsets = ([each[key] for each in members] for key in ("name", "offset"))
        formats = [dtype_of(each["layout"]) for each in members]
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": layout["size"]})
    if "element" not in layout:
        return SCALARS[layout["type"]]
    inner = dtype_of(layout["element"], layout["stride"])
    return np.dtype((inner.base, ((room or layout["size"]) // layout["stride"], *inner.shape)))


def extent(layout: Layout) -> tuple[int, int]:
    """The bytes before any runtime-sized array, and the stride of that array or 0."""
    if layout["size"] is not None:
        return layout["size"], 0
    if "members" not in layout:
        return 0, layout["stride"]
    last = layout["members"][-1]
    return last["offset"], last["layout"]["stride"]


def _views(layout: Layout, raw: HostArray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    """NumPy views of the data in `raw`, without its padding: an array, or for a struct a dict of these."""
    if "members" in layout:
        return {
            each["name"]: _views(each["layout"], raw, offset + each["offset"], shape, strides)
            for each in layout["members"]
        }
    if "element" in layout:
        count = layout["count"] or (raw.size - offset) // layout["stride"]
        return _views(layout["element"], raw, offset, (*shape, count), (*strides, layout["stride"]))
    if 0 in shape:
        return np.empty(shape, SCALARS[layout["type"]])
    return np.ndarray(shape, SCALARS[layout["type"]], raw, offset, strides)


def _field(value: Any, name: str, names: list[str]) -> Any:
    """One member of a dict, a structured array, or lists of these."""
    if isinstance(value, (list, tuple)):
        return [_field(each, name, names) for each in value]
    given = list(value) if isinstance(value, Mapping) else getattr(getattr(value, "dtype", None), "names", None)
    if given is None:
        raise Mismatch(TypeError, f"needs a dict or a structured array with {', '.join(names)}")
    for problem, extra, among in (("lacks the member", names, given), ("has the unknown member", given, names)):
        if odd := [each for each in extra if each not in among]:
            raise Mismatch(TypeError, f"{problem} '{odd[0]}'")
    return value[name]


def _length(layout: Layout, value: Any) -> int:
    """How many elements a value has for the runtime-sized array of a layout."""
    if "members" in layout:
        names = [each["name"] for each in layout["members"]]
        return _length(layout["members"][-1]["layout"], _field(value, names[-1], names))
    while isinstance(value, Mapping) and value:
        value = next(iter(value.values()))
    if not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0:
        raise Mismatch(TypeError, f"needs an array, not {type(value).__name__}")
    return len(value)


def numbers(value: Any, dtype: np.dtype[Any]) -> HostArray:
    """Numbers as an array of a type, unless that would change them by more than rounding a float."""
    try:
        given = np.asarray(value)
        if dtype.kind in "iu" and given.dtype.kind == "f" and not isinstance(value, np.ndarray):
            # NumPy makes floats of a list that mixes large and small integers.
            given = np.asarray(value, object)
    except ValueError:
        raise Mismatch(ValueError, "has rows of different lengths") from None
    whole = given.dtype.kind in "biu" or (given.dtype == object and all(isinstance(each, int) for each in given.flat))
    if not whole and (given.dtype.kind != "f" or dtype.kind != "f") and given.size:
        shown = type(value).__name__ if given.ndim == 0 else f"an array of {given.dtype}"
        raise Mismatch(TypeError, f"needs {'numbers' if dtype.kind == 'f' else 'integers'} ({dtype}), not {shown}")
    try:
        with np.errstate(over="raise"):
            result = given.astype(dtype)
        if dtype.kind == "f" or (result == given).all():
            return result
    except (OverflowError, FloatingPointError):
        pass
    raise Mismatch(ValueError, f"has a value that does not fit in {dtype}")


def _fill(target: Any, value: Any) -> None:
    if isinstance(target, dict):
        for name, part in target.items():
            member = _field(value, name, list(target))
            try:
                _fill(part, member)
            except Mismatch as problem:
                raise Mismatch(problem.error, f"{problem}, in member '{name}'") from None
        return
    given = numbers(value, target.dtype)
    # One structured record may come as an array of one.
    if given.shape not in (target.shape, (1, *target.shape)) and (given.size or target.size):
        raise Mismatch(ValueError, f"needs the shape {target.shape}, not {given.shape}")
    target[...] = given.reshape(target.shape)


def pack(layout: Layout, value: Any) -> HostArray:
    """The bytes of a value that is laid out otherwise: numbers, lists, dicts and arrays, nested as the layout is."""
    fixed, stride = extent(layout)
    raw = np.zeros(fixed + (stride and stride * _length(layout, value)), np.uint8)
    _fill(_views(layout, raw, 0, (), ()), value)
    return raw


def _drain(source: Any, value: Any) -> Any:
    """Put data into a value in place, or where that cannot be, return its replacement."""
    if isinstance(source, dict):
        if isinstance(value, (list, tuple)):
            return [_drain(_row(source, index), each) for index, each in enumerate(value)]
        for name, part in source.items():
            value[name] = _drain(part, value[name])
    elif isinstance(value, np.ndarray):
        value[...] = source.reshape(value.shape)
    else:
        return source.tolist()
    return value


def _row(source: Any, index: int) -> Any:
    return {name: _row(part, index) for name, part in source.items()} if isinstance(source, dict) else source[index]


def unpack(layout: Layout, raw: HostArray, value: Any) -> None:
    """The reverse of `pack`, into the array or dict that was packed."""
    _drain(_views(layout, raw, 0, (), ()), value)
