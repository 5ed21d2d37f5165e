"""NumPy's .npy and .npz files, for arrays that are too large to load, or that come a piece at a time."""

from __future__ import annotations

import io
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from loomc.formats.files import PathLike

MAGIC = b"\x93NUMPY"
_MOST_HEADER = 65535


@contextmanager
def _as_value_errors() -> Iterator[None]:
    """NumPy evaluates a header as Python, so a damaged one can raise many things."""
    try:
        yield
    except TokenError:
        raise ValueError("its header is cut short") from None
    except (EOFError, LookupError, AttributeError, OverflowError, RecursionError, SyntaxError, TypeError) as error:
        raise ValueError(str(error)) from None


def memory_map(path: PathLike) -> NDArray[Any]:
    """Map an .npy file for reading. A damaged one raises ValueError."""
    with _as_value_errors():
        return np.lib.format.open_memmap(path, "r")


def read_header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return the shape, whether the order is Fortran's, and the dtype, and leave the file at the first element."""
    version = np.lib.format.read_magic(file)
    if version not in ((1, 0), (2, 0), (3, 0)):
        raise ValueError(f"its version {version[0]}.{version[1]} is not known")
    length = int.from_bytes(file.read(2 if version == (1, 0) else 4), "little")
    if length > _MOST_HEADER:
        raise ValueError("its header is too long")
    # NumPy's public readers take Latin-1 only, and the header's strings may hold escapes.
    text = file.read(length).decode("utf-8" if version == (3, 0) else "latin-1").encode("latin-1", "backslashreplace")
    with _as_value_errors():
        return np.lib.format.read_array_header_2_0(io.BytesIO(len(text).to_bytes(4, "little") + text), len(text))


def header(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bytes:
    """Return all that comes before the elements of a C-contiguous array."""
    # NumPy's public writers take Latin-1 only, and a field may have any name.
    text = ascii({"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape})
    text += " " * (-(len(text) + 13) % np.lib.format.ARRAY_ALIGN) + "\n"
    return np.lib.format.magic(2, 0) + len(text).to_bytes(4, "little") + text.encode()


def member_name(name: str) -> str:
    """Return an array's name within an .npz file. `zipfile` would cut one at a NUL, and fail on a long one."""
    if "\0" in name or len(name.encode()) > 65535 - len(".npy"):
        raise ValueError(f"an .npz file cannot have an array named {reprlib.repr(name)}")
    return f"{name}.npy"
