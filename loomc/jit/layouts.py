"""Turns Python values into the bytes that a kernel's reflection describes, and back."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, MutableMapping
from importlib import import_module
from numbers import Number
from typing import Any

import numpy as np

from loomc.frontends.python.surface import Intrinsic
from loomc.support.masks import MASKED, has_mask

Layout = Mapping[str, Any]
HostArray = np.ndarray[Any, Any]

_SCALAR_NAMES = ("f16", "f32", "f64", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64")
#: The members of a complex number.
_COMPLEX = ["real", "imag"]


class _Scalars(dict[str, np.dtype[Any]]):
    """The dtype of each scalar type. Few programs need that of bf16, so its package is imported on first use."""

    def __missing__(self, name: str) -> np.dtype[Any]:
        if name != "bf16":
            raise KeyError(name)
        return self.setdefault(name, np.dtype(import_module("ml_dtypes").bfloat16))


SCALARS = _Scalars({name: np.dtype(f"{name[0]}{int(name[1:]) // 8}") for name in _SCALAR_NAMES}, bool=np.dtype(bool))


def is_bf16(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ == "bfloat16"


def kind_of(dtype: np.dtype[Any]) -> str:
    """NumPy's letter for a kind of dtype. To NumPy, bf16 is no float."""
    return "f" if is_bf16(dtype) else dtype.kind


class Mismatch(Exception):
    """A value that does not fit a layout. `error` is the class to raise once the argument can be named."""

    def __init__(self, error: type[Exception], message: str) -> None:
        super().__init__(message)
        self.error = error


def refuse_masks(value: object) -> None:
    if has_mask(value):
        raise Mismatch(TypeError, MASKED)


def as_dtype(given: Any) -> np.dtype[Any]:
    """Return the NumPy dtype for a kernel's scalar type, such as `loomc.f32`, or for whatever `numpy.dtype` takes."""
    if isinstance(given, Intrinsic) and given.name in ("complex64", "complex128"):
        return np.dtype(given.name)
    if isinstance(given, Intrinsic) and given.name not in (*SCALARS, "bf16"):
        raise TypeError(f"{given} is no scalar type: give that of its lanes, and make them the last axis of the shape")
    found: np.dtype[Any] = SCALARS[given.name] if isinstance(given, Intrinsic) else np.dtype(given)
    return found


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


def shape_of(layout: Layout) -> tuple[int, ...]:
    """The axes that one value has in an array without padding. A scalar and a struct have none."""
    return (layout["count"], *shape_of(layout["element"])) if "element" in layout else ()


def data_size(layout: Layout) -> int:
    """The bytes of a sized layout that are not padding."""
    if "members" in layout:
        return sum(data_size(each["layout"]) for each in layout["members"])
    return int(layout["count"] * data_size(layout["element"]) if "element" in layout else layout["size"])


def dtype_of(layout: Layout, room: int | None = None) -> np.dtype[Any]:
    """`room` is the stride of the array that holds it, which makes a vec3 four lanes wide."""
    if "members" in layout:
        members = layout["members"]
        names, offsets = ([each[key] for each in members] for key in ("name", "offset"))
        formats = [dtype_of(each["layout"]) for each in members]
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": layout["size"]})
    if "element" not in layout:
        scalar, lanes = SCALARS[layout["type"]], (room or 0) // layout["size"]
        return np.dtype((scalar, (lanes,))) if lanes > 1 else scalar
    inner = dtype_of(layout["element"], layout["stride"])
    return np.dtype((inner.base, ((room or layout["size"]) // layout["stride"], *inner.shape)))


def is_open(layout: Layout) -> bool:
    """Whether it is a struct that ends in a runtime-sized array."""
    return layout["size"] is None and "members" in layout


def closed(layout: Layout, length: int) -> Layout:
    """An open struct whose last member has this many elements."""
    *others, last = layout["members"]
    tail = {**last["layout"], "count": length, "size": length * last["layout"]["stride"]}
    return {**layout, "members": [*others, {**last, "layout": tail}], "size": last["offset"] + tail["size"]}


def extent(layout: Layout) -> tuple[int, int]:
    """The bytes before any runtime-sized array, and the stride of that array or 0."""
    if layout["size"] is not None:
        return layout["size"], 0
    if "members" not in layout:
        return 0, layout["stride"]
    last = layout["members"][-1]
    return last["offset"], last["layout"]["stride"]


def views(
    layout: Layout, raw: HostArray, offset: int = 0, shape: tuple[int, ...] = (), strides: tuple[int, ...] = ()
) -> Any:
    """NumPy views of the data in `raw`, without its padding: an array, or for a struct a dict of these."""
    if "members" in layout:
        members = layout["members"]
        return {each["name"]: views(each["layout"], raw, offset + each["offset"], shape, strides) for each in members}
    if "element" in layout:
        count = layout["count"] or (raw.size - offset) // layout["stride"]
        return views(layout["element"], raw, offset, (*shape, count), (*strides, layout["stride"]))
    if 0 in shape:
        return np.empty(shape, SCALARS[layout["type"]])
    return np.ndarray(shape, SCALARS[layout["type"]], raw, offset, strides)


def _is_numbers(value: Any) -> bool:
    return not value.dtype.names if isinstance(value, np.ndarray) else isinstance(value, (Number, np.number))


def field(value: Any, name: str, names: list[str]) -> Any:
    """One member of a dict, a named tuple, a structured array, or lists of these."""
    if names == _COMPLEX and _is_numbers(value):
        return getattr(value, name)
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif isinstance(value, (list, tuple)):
        return [field(each, name, names) for each in value]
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
        return _length(layout["members"][-1]["layout"], field(value, names[-1], names))
    element = layout["element"]
    # An array of structs may come as a dict of arrays.
    while isinstance(value, Mapping) and "members" in element:
        names = [each["name"] for each in element["members"]]
        value, element = field(value, names[0], names), element["members"][0]["layout"]
    if not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0:
        raise Mismatch(TypeError, f"needs an array, not {type(value).__name__}")
    if not isinstance(value, np.ndarray):
        return len(value)
    if not value.size:
        return 0
    own = shape_of(element)
    leading = value.ndim - len(own)
    if leading < 1 or value.shape[leading:] != own:
        raise Mismatch(ValueError, f"needs the shape (n, {', '.join(map(str, own))}), not {value.shape}")
    return math.prod(value.shape[:leading])


def flatten(value: Any, dimensions: int) -> tuple[list[Any], list[int]]:
    """The elements of nested lists in one list, and the length at each depth."""
    elements = [value]
    extents: list[int] = []
    for _ in range(dimensions):
        for each in elements:
            is_row = isinstance(each, (list, tuple)) or (isinstance(each, np.ndarray) and each.ndim)
            if not is_row or hasattr(each, "_asdict"):
                raise Mismatch(ValueError, f"needs {dimensions} dimensions, and has {len(extents)}")
        lengths = {len(each) for each in elements} or {0}
        if len(lengths) > 1:
            raise Mismatch(ValueError, "has rows of different lengths")
        extents += lengths
        elements = [element for each in elements for element in each]
    return elements, extents


def numbers(value: Any, dtype: np.dtype[Any]) -> HostArray:
    """Numbers as an array of a type, unless that would change them by more than rounding a float."""
    try:
        given = np.asarray(value)
        if dtype.kind in "iu" and given.dtype.kind == "f" and not isinstance(value, np.ndarray):
            # NumPy makes floats of a list that mixes large and small integers.
            given = np.asarray(value, object)
    except ValueError:
        raise Mismatch(ValueError, "has rows of different lengths") from None
    is_float = kind_of(dtype) == "f"
    given = given.astype(np.float32) if is_bf16(given.dtype) and given.dtype != dtype else given
    whole = given.dtype.kind in "biu" or (given.dtype == object and all(isinstance(each, int) for each in given.flat))
    if not whole and (kind_of(given.dtype) != "f" or not is_float) and given.size:
        shown = type(value).__name__ if given.ndim == 0 else f"an array of {given.dtype}"
        wanted = "numbers" if is_float else "truth values" if dtype.kind == "b" else "integers"
        raise Mismatch(TypeError, f"needs {wanted} ({dtype}), not {shown}")
    try:
        with np.errstate(over="raise"):
            result = given.astype(dtype)
        # ml_dtypes does not report an overflow.
        overflows = is_bf16(dtype) and (np.isinf(result) > np.isinf(given.astype(np.float64))).any()
        if not overflows if is_float else (result == given).all():
            return result
    except (OverflowError, FloatingPointError):
        pass
    raise Mismatch(ValueError, f"has a value that does not fit in {dtype}")


def _fill(target: Any, value: Any) -> None:
    if isinstance(target, dict):
        for name, part in target.items():
            member = field(value, name, list(target))
            try:
                _fill(part, member)
            except Mismatch as problem:
                raise Mismatch(problem.error, f"{problem}, in member '{name}'") from None
        return
    given = numbers(value, target.dtype)
    # Several leading axes may stand for the first, and one structured record may come as an array of one.
    leading = max(given.ndim - target.ndim, 0) + 1
    fits = given.ndim >= target.ndim and given.shape[leading:] == target.shape[1:] and given.size == target.size
    if not fits and (given.size or target.size):
        raise Mismatch(ValueError, f"needs the shape {target.shape}, not {given.shape}")
    target[...] = given.reshape(target.shape)


def pack(layout: Layout, value: Any) -> HostArray:
    """The bytes of a value that is laid out otherwise: numbers, lists, dicts and arrays, nested as the layout is."""
    refuse_masks(value)
    fixed, stride = extent(layout)
    raw = np.zeros(fixed + (stride and stride * _length(layout, value)), np.uint8)
    _fill(views(layout, raw), value)
    return raw


def check_updatable(layout: Layout, value: Any) -> None:
    """Raise unless `unpack` can put whatever a kernel writes into a value that `pack` has accepted."""
    while "element" in layout:
        layout = layout["element"]
    if isinstance(value, (np.ndarray, np.void)) and not value.flags.writeable:
        raise Mismatch(ValueError, "is written by the kernel, but it is read-only")
    is_complex = [each["name"] for each in layout.get("members", ())] == _COMPLEX and _is_numbers(value)
    if is_complex or "members" not in layout:
        written = np.dtype(f"c{layout['size']}") if is_complex else SCALARS[layout["type"]]
        if isinstance(value, np.ndarray):
            if not np.can_cast(written, value.dtype):
                raise Mismatch(TypeError, f"is written by the kernel as {written}, which {value.dtype} cannot hold")
            return
        if isinstance(value, (list, tuple, int, float, complex, np.generic)):
            return
    elif isinstance(value, (MutableMapping, np.ndarray, np.void)) or hasattr(value, "_asdict"):
        whole: Any = np.asarray(value) if isinstance(value, np.void) else value
        names = [each["name"] for each in layout["members"]]
        for each in layout["members"]:
            try:
                check_updatable(each["layout"], field(whole, each["name"], names))
            except Mismatch as problem:
                raise Mismatch(problem.error, f"{problem}, in member '{each['name']}'") from None
        return
    elif isinstance(value, (list, tuple)):
        for each in value:
            check_updatable(layout, each)
        return
    shown = type(value).__name__
    raise Mismatch(TypeError, f"is written by the kernel, but it has a {shown}, which cannot be updated in place")


def _drain(source: Any, value: Any) -> Any:
    """Put data into a value in place, or where that cannot be, return its replacement."""
    if isinstance(source, dict) and list(source) == _COMPLEX and _is_numbers(value):
        source = np.stack([*source.values()], -1, dtype=np.float64).view(np.complex128)[..., 0]
    if isinstance(source, dict):
        if hasattr(value, "_asdict"):
            return value._replace(**_drain(source, value._asdict()))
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
    _drain(views(layout, raw), value)
