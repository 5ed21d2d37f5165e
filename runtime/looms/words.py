"""Ranges of 32-bit words in device memory, and the numbers that they hold."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from loomc.runtime.device import Buffer, upload
from loomc.runtime.looms.binder import Binder
from loomc.runtime.looms.resource import Resource
from loomc.runtime.waiting import Deadline
from loomc.support.masks import unmasked


class Precision(NamedTuple):
    per_word: int
    integer: bool
    lowest: float
    #: For floats, the greatest number that does not round to an infinity.
    highest: float


def _floats(per_word: int, overflow: float) -> Precision:
    highest = float(np.nextafter(np.float32(overflow), np.float32(0)))
    return Precision(per_word, False, -highest, highest)


#: The words themselves, which go with any precision and are never converted.
BITS = "u32"
PRECISIONS = {
    BITS: Precision(1, True, 0, (1 << 32) - 1),
    "f32": _floats(1, np.inf),
    "f16": _floats(2, 65520),
    "bf16": _floats(2, (2 - 2.0**-8) * 2.0**127),
    "int8": Precision(4, True, -128, 127),
    "int4": Precision(8, True, -8, 7),
    "ternary": Precision(16, True, -1, 1),
    "binary": Precision(32, True, -1, 1),
}

_RANGES = struct.Struct("<4I")
_MOST_GROUPS = 1 << 15


def words_for(numbers: int, precision: str) -> int:
    return -(-numbers // PRECISIONS[precision].per_word)


def needs_conversion(source: str, target: str) -> bool:
    return source != target and BITS not in (source, target)


class Words:
    """A view of one of a loom's buffers. Its length and its slices count words, whatever the precision."""

    def __init__(
        self, binder: Binder, find: Callable[[], Buffer], start: int, count: int, precision: str, loom: Resource | None
    ) -> None:
        """`find` raises once the memory is gone, so that a view keeps none alive."""
        self._first_binder, self._find, self._start, self._count = binder, find, start, count
        self._precision, self._loom = precision, loom

    @property
    def _binder(self) -> Binder:
        """A view follows its loom from one device to another."""
        return self._first_binder if self._loom is None else self._loom._binder

    @property
    def precision(self) -> str:
        """The format of the numbers in the words, such as "f32" or "int8"."""
        return self._precision

    @property
    def bits(self) -> Words:
        """A view of the same words as raw uint32."""
        return self._view(0, self._count, BITS)

    def __len__(self) -> int:
        """The number of 32-bit words."""
        return self._count

    def __repr__(self) -> str:
        return f"<{self._count} words of {self._precision}>"

    def __getitem__(self, part: slice) -> Words:
        """A view of a slice of the words. Unlike with a list, a slice that reaches outside raises `IndexError`."""
        if not isinstance(part, slice) or part.step not in (None, 1):
            raise TypeError(f"words take a slice without a step, not {part!r}")
        count = self._count
        start = 0 if part.start is None else operator.index(part.start)
        stop = count if part.stop is None else operator.index(part.stop)
        first, end = start + count * (start < 0), stop + count * (stop < 0)
        if not 0 <= first <= end <= count:
            raise IndexError(f"words {start} to {stop} are not within these {count}")
        return self._view(first, end - first, self._precision)

    def __setitem__(self, part: slice, values: ArrayLike | Words) -> None:
        """Overwrite a slice of the words, as `assign` does."""
        self[part].assign(values)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """Copy the numbers to the host, so that `np.asarray(words)` works."""
        if copy is False:
            raise ValueError("words can only be copied to the host")
        return np.asarray(self.numpy(), dtype)

    def numpy(self) -> NDArray[Any]:
        """Wait for earlier work, and copy the numbers to the host as float32. A `bits` view gives uint32."""
        self._settle()
        device, buffer, result = self._binder.device, self._find(), np.empty(*self._on_host())
        if result.size == self._count:
            device.read(buffer, result, 4 * self._start)
            return result
        wide = over(self._binder, device.allocate(result.nbytes), "f32")
        wide.assign(self, convert=True)
        device.read(wide._find(), result)
        return result

    def assign(self, values: ArrayLike | Words, *, convert: bool = False) -> None:
        """Overwrite all the words, after earlier work, with host values, a device array or other words.

        Floats from the host are rounded, and a number that does not fit is refused. Values on the device are copied
        there. If their precision differs, pass `convert`: integers then round and saturate, and floats may overflow.
        """
        source = values if isinstance(values, Words) else of_array(self._binder, values)
        self._settle()
        if source is None:
            self._upload(values)
            return
        if needs_conversion(source._precision, self._precision) and not convert:
            raise TypeError(f"these words hold {self._precision}, not {source._precision}, and converting is not on")
        if (needed := source._size_as(self._precision)) != self._count:
            raise ValueError(f"cannot assign {needed} words to {self._count}")
        source._settle()
        origin = source._binder.device
        if origin is not self._binder.device:
            if not (source._loom and self._loom and source._loom._context is self._loom._context):
                raise ValueError("the words are on another device, and not in the same pool")
            origin.synchronize()
        self._copy(source)

    def _settle(self, deadline: Deadline | None = None) -> None:
        if (loom := self._loom) is None:
            return
        loom._settle(deadline)
        for stack in loom._users():
            stack._report()
        if loom._device.is_recording and not loom._is_recorded:
            with loom._lock, loom._context.scheduler.regrouping(loom._users()):
                loom._is_recorded = True

    def _copy(self, source: Words) -> None:
        """Copy or convert words that fit. Those of another device pass through the host, which waits for them."""
        device, origin, target = self._binder.device, source._find(), self._find()
        if origin.device is not device:
            bits = np.empty(source._count, np.uint32)
            origin.device.fetch(origin, bits, 4 * source._start)
            if not needs_conversion(source._precision, self._precision):
                device.write(target, bits, 4 * self._start)
                return
            origin = upload(device, bits, uniform=False)
            source = over(self._binder, origin, source._precision)
        if not needs_conversion(source._precision, self._precision):
            device.copy(origin, 4 * source._start, target, 4 * self._start, 4 * self._count)
        elif self._count:
            pipeline = self._binder.converter(source._precision, self._precision)
            ranges = _RANGES.pack(source._start, source._count, self._start, self._count)
            groups = min(-(-self._count // pipeline.signature.workgroup_size[0]), _MOST_GROUPS)
            device.dispatch(pipeline, [origin, target], ranges, (groups, 1, 1))

    def _size_as(self, precision: str) -> int:
        """The words that these numbers take in a precision."""
        if not needs_conversion(self._precision, precision):
            return self._count
        return words_for(self._count * PRECISIONS[self._precision].per_word, precision)

    def _on_host(self) -> tuple[tuple[int], np.dtype[Any]]:
        """The shape and the dtype of `numpy()`."""
        dtype = np.dtype(np.uint32 if self._precision == BITS else np.float32)
        return (self._count * PRECISIONS[self._precision].per_word,), dtype

    def _view(self, first: int, count: int, precision: str) -> Words:
        return Words(self._binder, self._find, self._start + first, count, precision, self._loom)

    def _upload(self, values: Any) -> None:
        device, buffer, per_word = self._binder.device, self._find(), PRECISIONS[self._precision].per_word
        numbers = _checked(values, self._precision)
        if not numbers.ndim:
            numbers = np.full(self._count * per_word, numbers)
        if (needed := words_for(numbers.size, self._precision)) != self._count:
            raise ValueError(f"cannot assign {needed} words to {self._count}")
        numbers = np.ascontiguousarray(numbers)
        if per_word == 1:
            device.write(buffer, numbers, 4 * self._start)
        else:
            wide = device.allocate(numbers.nbytes)
            device.write(wide, numbers)
            self.assign(over(self._binder, wide, "f32"), convert=True)


def over(binder: Binder, buffer: Buffer, precision: str) -> Words:
    return Words(binder, lambda: buffer, 0, buffer.nbytes // 4, precision, None)


def of_array(binder: Binder, values: Any) -> Words | None:
    """The words of a device array. Anything else gives None."""
    if (buffer := binder.buffer_of(values)) is None:
        return None
    if values.dtype not in (np.float32, np.uint32):
        raise TypeError(f"a loom takes device arrays of float32, or of uint32 as bits, not of {values.dtype}")
    if buffer.device is not binder.device:
        raise ValueError(f"the array is on {buffer.device!r}, but the loom is on {binder.device!r}")
    return over(binder, buffer, "f32" if values.dtype == np.float32 else BITS)


def _checked(values: Any, name: str) -> NDArray[Any]:
    """The values as float32, or as uint32 for bits. Raises if the precision `name` cannot hold one of them."""
    given, precision = unmasked(values, "the array"), PRECISIONS[name]
    if given.dtype.kind not in "biuf":
        raise TypeError(f"words hold real numbers, not {given.dtype}")
    dtype = np.uint32 if name == BITS else np.float32
    if given.dtype == dtype and precision.per_word == 1:
        return given
    with np.errstate(over="ignore", invalid="ignore"):
        numbers = given.astype(dtype)
        fits = (numbers >= precision.lowest) & (numbers <= precision.highest)
        if precision.integer:
            fits &= (numbers == given) & (given % 1 == 0) & ((given != 0) | (name != "binary"))
        elif given.dtype.kind == "f":
            fits |= ~np.isfinite(given)
        else:
            # An integer that f32 would round was most likely meant as a bit pattern.
            fits &= numbers == given
    if not fits.all():
        index = int(np.argmin(fits))
        hint = "; to store it as it is, assign to .bits" * (given.dtype.kind in "iu" and name == "f32")
        raise ValueError(f"element {index} is {given.flat[index]}, which {name} cannot hold{hint}")
    return numbers
