"""The formats of weights, and the tensors of a model before they are read."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loomc.lib import octozip
from loomc.support import forks

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]


class ModelError(ValueError):
    """A model is damaged or of a kind that is not supported, or does not fit its budget or its context."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)
        self.path, self.problem = path, problem

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


class Format(NamedTuple):
    """records.flow explains the fields."""

    name: str
    file: str
    units: int
    body: int
    rest: int = 0
    rest_first: bool = True

    def records(self, weights: int) -> int:
        return weights // (32 * self.units)

    def nbytes(self, weights: int) -> int:
        return self.records(weights) * (16 * self.body + 2 * self.rest)


FORMATS = {
    each.name: each
    for each in (
        Format("F32", "floats", 1, 8),
        Format("F16", "floats", 1, 4),
        Format("BF16", "floats", 1, 4),
        Format("Q8_0", "blocks", 1, 2, 1),
        Format("Q4_0", "blocks", 1, 1, 1),
        Format("Q5_0", "blocks", 1, 1, 3),
        Format("Q4_K", "q45_k", 8, 9),
        Format("Q5_K", "q45_k", 8, 11),
        Format("Q6_K", "q6_k", 8, 13, 1, rest_first=False),
    )
}
_FLOATS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class Tensor(NamedTuple):
    format: Format
    shape: tuple[int, ...]
    #: Gives its bytes from one offset to another. Any thread may call it.
    read: Callable[[int, int], Bytes]
    #: The archive that holds these bytes encoded, if one does, and their name there.
    stored: tuple[octozip.Archive, str] | None = None
    #: The device memory that reading it takes for a moment.
    scratch: int = 0

    @property
    def nbytes(self) -> int:
        count = math.prod(self.shape)
        dtype = _FLOATS.get(self.format.name)
        return count * np.dtype(dtype).itemsize if dtype else self.format.nbytes(count)

    def rows(self, start: int, stop: int) -> Tensor:
        """A part of a matrix."""
        offset, columns = start * self.format.nbytes(self.shape[1]), self.shape[1]
        return self._replace(
            shape=(stop - start, columns), read=lambda a, b: self.read(offset + a, offset + b), stored=None
        )

    def floats(self) -> Floats:
        values = self.read(0, self.nbytes).view(_FLOATS[self.format.name])
        return (values.astype(np.uint32) << 16).view(np.float32) if values.dtype.kind == "u" else values.astype("f4")


def format_of(path: str, name: str, kind: str, shape: tuple[int, ...]) -> Format:
    """The format of a tensor, if it is one that kernels can use."""
    allowed = FORMATS if len(shape) == 2 else _FLOATS
    if kind not in allowed:
        raise ModelError(path, f"the tensor {name!r} is {kind}, which is not supported: only {', '.join(allowed)} are")
    if len(shape) == 2 and shape[1] % (unit := 32 * FORMATS[kind].units):
        raise ModelError(path, f"the tensor {name!r} has {shape[1]} columns, and {kind} needs a multiple of {unit}")
    return FORMATS[kind]


class File:
    """It is read rather than mapped, so that one which shrinks meanwhile gives an error and not a crash."""

    def __init__(self, path: str) -> None:
        if Path(path).exists() and not Path(path).is_file():
            raise ModelError(path, "this is not a regular file")
        self.path, self._file, self._lock = path, Path(path).open("rb", buffering=0), forks.lock()  # noqa: SIM115
        self.size = os.fstat(self._file.fileno()).st_size
        weakref.finalize(self, self._file.close)

    def read(self, start: int, stop: int) -> Bytes:
        out, done = np.empty(stop - start, np.uint8), 0
        while done < len(out):
            if hasattr(os, "preadv"):
                count = os.preadv(self._file.fileno(), [out[done:].data], start + done)
            else:
                with self._lock:
                    self._file.seek(start + done)
                    count = self._file.readinto(out[done:].data)
            if not count:
                raise ModelError(self.path, "the file is cut short")
            done += count
        return out

    def tensor(self, name: str, kind: str, shape: tuple[int, ...], offset: int) -> Tensor:
        found = Tensor(format_of(self.path, name, kind, shape), shape, lambda a, b: self.read(offset + a, offset + b))
        if offset + found.nbytes > self.size:
            raise ModelError(self.path, f"the file is cut short: it ends before the tensor {name!r} does")
        return found
