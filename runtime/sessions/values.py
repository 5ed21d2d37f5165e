"""Takes the values that kernels write apart into plain arrays, without padding."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from loomc.runtime.sessions.configuration import Array


def leaves(path: str, value: Any) -> Iterator[tuple[str, Array]]:
    """The arrays of real numbers in a value, each with a name such as `particles.mass`."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        for name in sorted(value):
            yield from leaves(f"{path}.{name}", value[name])
    elif isinstance(value, (list, tuple)) and any(isinstance(v, Mapping) or hasattr(v, "_asdict") for v in value):
        for index, each in enumerate(value):
            yield from leaves(f"{path}[{index}]", each)
    elif (array := _as_array(value)).dtype.names:
        yield from leaves(path, {name: array[name] for name in array.dtype.names})
    elif array.dtype.kind == "c":
        yield from leaves(path, {"real": array.real, "imag": array.imag})
    elif array.dtype.kind in "biuf":
        yield path, array
    else:
        raise TypeError(f"'{path}' needs numbers, not {array.dtype}")


def _as_array(value: Any) -> Array:
    if isinstance(value, (bytes, bytearray)):
        return np.frombuffer(value, np.uint8)
    array = np.asarray(value)
    if isinstance(value, (list, tuple)) and array.dtype.kind == "f" and array.size:
        # NumPy makes floats of a list that mixes large and small integers.
        whole = np.asarray(value, object)
        if all(isinstance(each, int) and each >= 0 for each in whole.flat):
            return whole.astype(np.uint64)
    return array
