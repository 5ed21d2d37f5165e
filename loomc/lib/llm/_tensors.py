"""The formats of weights, and the tensors of a model before they are read."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loomc.formats.files import DTYPES, FormatError, Reader, TensorInfo, from_bf16, open_regular
from loomc.lib import octozip

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]


class ModelError(ValueError):
    """A model is damaged or of a kind that is not supported, or does not fit its budget or its context."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)
        #: The model's file or folder, and what is wrong with it.
        self.path, self.problem = path, problem

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


@contextmanager
def as_model_errors() -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise ModelError(error.path, error.problem) from None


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


_FORMATS = (
    Format("F32", "floats", 1, 8),
    Format("F16", "floats", 1, 4),
    Format("BF16", "floats", 1, 4),
    Format("Q8_0", "blocks", 1, 2, 1),
    Format("Q4_0", "blocks", 1, 1, 1),
    Format("Q4_1", "blocks", 1, 1, 2),
    Format("Q5_0", "blocks", 1, 1, 3),
    Format("Q5_1", "blocks", 1, 1, 4),
    Format("IQ4_NL", "iq4_nl", 1, 1, 1),
    Format("Q2_K", "q2_k", 8, 5, 2, rest_first=False),
    Format("Q3_K", "q3_k", 8, 6, 7, rest_first=False),
    Format("Q4_K", "q45_k", 8, 9),
    Format("Q5_K", "q45_k", 8, 11),
    Format("Q6_K", "q6_k", 8, 13, 1, rest_first=False),
    Format("TQ1_0", "tq1_0", 8, 3, 3, rest_first=False),
    Format("TQ2_0", "tq2_0", 8, 4, 1, rest_first=False),
)
FORMATS = {each.name: each for each in _FORMATS}
Q4_0 = FORMATS["Q4_0"]
_FLOATS = {name: DTYPES[name] for name in ("F32", "F16", "BF16")}


class Tensor(NamedTuple):
    format: Format
    shape: tuple[int, ...]
    #: Gives its bytes from one offset to another. Any thread may call it.
    read: Callable[[int, int], Bytes]
    #: The archive that holds these bytes encoded, if one does, and their name there.
    stored: tuple[octozip.Archive, str] | None = None
    #: The device memory that reading it takes for a moment.
    scratch: int = 0
    #: The format that it is rounded to if it is loaded to stay on the device.
    rounded: Format | None = None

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
        return from_bf16(values) if values.dtype.kind == "u" else values.astype("f4")


def format_of(path: str, name: str, kind: str, shape: tuple[int, ...]) -> Format:
    """The format of a tensor, if it is one that kernels can use."""
    allowed = FORMATS if len(shape) == 2 else _FLOATS
    if kind not in allowed:
        raise ModelError(path, f"the tensor {name!r} is {kind}, which is not supported: only {', '.join(allowed)} are")
    if len(shape) == 2 and shape[1] % (unit := 32 * FORMATS[kind].units):
        raise ModelError(path, f"the tensor {name!r} has {shape[1]} columns, and {kind} needs a multiple of {unit}")
    return FORMATS[kind]


def tensors_in(path: str, listed: Iterable[TensorInfo]) -> dict[str, Tensor]:
    """The tensors that a file's header lists. The file stays open for as long as any of them lives."""
    reader, tensors, size = Reader(file := open_regular(path), path), {}, os.path.getsize(path)
    weakref.finalize(reader, file.close)

    def read(offset: int, start: int, stop: int) -> Bytes:
        return reader.read(offset + start, stop - start)

    for name, kind, shape, offset in listed:
        tensors[name] = Tensor(format_of(path, name, kind, shape), shape, partial(read, offset))
        if offset + tensors[name].nbytes > size:
            raise ModelError(path, f"the file is cut short: it ends before the tensor {name!r} does")
    return tensors
