"""Arrays that stay with a backend from one invocation to the next."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np

from loomc.runtime.sessions.backends import Backend
from loomc.runtime.sessions.configuration import Array
from loomc.runtime.sessions.errors import Refusal
from loomc.support.masks import MASKED, has_mask


class Region:
    """A mapped array's memory. Only the dispatcher touches it, so nothing can use it once it is freed."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        if dtype.hasobject or not dtype.isnative or not dtype.itemsize:
            raise TypeError(f"a backend cannot hold an array of {dtype}")
        if min(shape, default=0) < 0:
            raise ValueError(f"an array cannot have the shape {shape}")
        #: A broadcast array with its shape and dtype, which takes no memory.
        self.form: Array = np.broadcast_to(np.zeros((), dtype), shape)
        #: Whether the backend uses the memory where it is. If not, each invocation copies it.
        self.direct = False
        self._raw: Array | None = None
        #: The epoch, the threads whose invocations have used it in that epoch, and whether any of them writes it.
        self._use: tuple[int, frozenset[threading.Thread], bool] = 0, frozenset(), False

    @property
    def raw(self) -> Array:
        if self._raw is None:
            raise Refusal("session", "the array is no longer mapped")
        return self._raw

    @property
    def array(self) -> Array:
        return self.raw.view(self.form.dtype).reshape(self.form.shape)

    def map(self, backend: Backend) -> None:
        nbytes = math.prod(self.form.shape) * self.form.itemsize
        mapped = backend.map(nbytes) if "host_memory" in backend.services else None
        self.direct, self._raw = mapped is not None, np.empty(nbytes, np.uint8) if mapped is None else mapped
        self._raw[:] = 0
        self.flush(backend)

    def flush(self, backend: Backend) -> None:
        if self.direct:
            backend.flush(self.raw)

    def unmap(self, backend: Backend | None) -> None:
        """Without a backend it only lets go of the memory."""
        raw, self._raw = self._raw, None
        if backend is not None and raw is not None and self.direct:
            backend.unmap(raw)

    def claim(self, epoch: int, thread: threading.Thread, writes: bool) -> None:
        """Refuse the sharing that would let the order between threads change a result."""
        _, threads, written = self._use if self._use[0] == epoch else (epoch, frozenset(), False)
        threads, written = threads | {thread}, written or writes
        if written and len(threads) > 1:
            message = "in deterministic mode, a mapped array that a kernel writes serves one thread in each epoch"
            raise Refusal("session", message)
        self._use = epoch, threads, written


class Mapper(Protocol):
    """What a mapped array needs of its session."""

    def _call(self, work: Callable[[Backend], object]) -> object: ...

    def _unmap(self, region: Region, wait: bool) -> None: ...


class MappedArray:
    """Host memory that kernels update in place. `Session.map` makes one.

    Indexing copies values out or in, after the invocations that were submitted before it.
    """

    def __init__(self, session: Mapper, region: Region) -> None:
        self._session, self._region = session, region

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array."""
        return tuple(self._region.form.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its elements."""
        dtype: np.dtype[Any] = self._region.form.dtype
        return dtype

    @property
    def direct(self) -> bool:
        """Whether kernels use the memory in place. If not, each invocation copies it."""
        return self._region.direct

    def __repr__(self) -> str:
        return f"<mapped array of {self.dtype}, shape {self.shape}>"

    def __len__(self) -> int:
        """The length of the first axis."""
        return len(self._region.form)

    def __getitem__(self, index: Any) -> Any:
        """Copy values out, with any NumPy index, after the invocations so far."""
        return self._access(lambda array: array[index].copy(), False)

    def __setitem__(self, index: Any, values: Any) -> None:
        """Copy values in, with any NumPy index, after the invocations so far."""
        if has_mask(values):
            raise TypeError(f"the array {MASKED}")
        given = values[...] if isinstance(values, MappedArray) else values
        self._access(lambda array: array.__setitem__(index, given), True)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Copy the whole array, so that `np.asarray(mapped)` works."""
        if copy is False:
            raise ValueError("a mapped array can only be copied")
        return np.asarray(self[...], dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """It is a handle, so the copy that an invocation makes of its arguments leaves it as it is."""
        return self

    def __enter__(self) -> Self:
        """Use the array in a `with` block, which unmaps it at the end."""
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        # After an exception, and Ctrl-C above all, nobody wants to wait for the queue.
        self._session._unmap(self._region, wait=kind is None)

    def unmap(self) -> None:
        """Free the array after the invocations so far. Doing so twice is harmless, and any other use is an error."""
        self._session._unmap(self._region, wait=True)

    def _access(self, action: Callable[[Array], Any], writes: bool) -> Any:
        def work(backend: Backend) -> Any:
            array = self._region.array
            try:
                outcome = action(array)
            except Exception as mistake:
                # A wrong index is the caller's error as NumPy words it, and its frames must not keep the memory.
                outcome = mistake.with_traceback(None)
            if writes:
                self._region.flush(backend)
            return outcome

        outcome = self._session._call(work)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome
