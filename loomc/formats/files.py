"""What the readers of binary files share."""

from __future__ import annotations

import os
from io import BufferedIOBase, BufferedReader, BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loomc.support import forks

PathLike = str | os.PathLike[str]

CHANGED = "the file changed while it was being read"


class FormatError(ValueError):
    """A file is damaged or cut short, or is not one that this release can read."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)
        #: The file's name, and what is wrong with it.
        self.path, self.problem = path, problem

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


class TensorInfo(NamedTuple):
    """What the header of a GGUF or safetensors file says of a tensor."""

    name: str
    #: As the format names it, such as "F16" or "Q4_0".
    type: str
    #: In NumPy's order, with the contiguous axis last.
    shape: tuple[int, ...]
    #: Where its bytes start in the file.
    offset: int


#: The NumPy dtypes for the types that GGUF and safetensors name. Those that NumPy lacks become unsigned integers.
DTYPES = {
    **{"BOOL": "?", "BF16": "<u2", "C64": "<c8", "F8_E4M3": "u1", "F8_E5M2": "u1", "F8_E8M0": "u1"},
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}


def from_bf16(bits: NDArray[np.uint16]) -> NDArray[np.float32]:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def open_regular(path: PathLike) -> BufferedReader:
    """Open a file that can be read at any offset. Opening a pipe would wait for its other end."""
    if Path(path).exists() and not Path(path).is_file() and not Path(path).is_dir():
        raise FormatError(os.fspath(path), "this is a pipe or a device, not a regular file")
    return Path(path).open("rb")


class Reader:
    """Reads ranges of a file from any thread. With a memory map, a file that shrank would crash the process."""

    def __init__(self, file: BufferedIOBase, path: str) -> None:
        self.file, self.path, self.lock = file, path, forks.lock()

    def read_into(self, out: NDArray[np.uint8], offset: int) -> None:
        try:
            count = self._fill(out.data, offset)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.path) from None
        if count != len(out):
            raise FormatError(self.path, CHANGED)

    def _fill(self, out: memoryview, offset: int) -> int:
        with self.lock:
            if self.file.closed:
                raise ValueError(f"{self.path} is closed")
            if isinstance(self.file, BytesIO) or not hasattr(os, "preadv"):
                self.file.seek(offset)
                return self.file.readinto(out)
            # Reads that name their place can run side by side, also in a forked process, and may outlast `close`.
            descriptor = os.dup(self.file.fileno())
        try:
            done = 0
            while done < len(out) and (count := os.preadv(descriptor, [out[done:]], offset + done)):
                done += count
            return done
        finally:
            os.close(descriptor)

    def read(self, offset: int, length: int) -> NDArray[np.uint8]:
        self.read_into(out := np.empty(length, np.uint8), offset)
        return out
