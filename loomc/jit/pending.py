"""The arrays whose expressions are still to be evaluated, and what keeps a later write from changing them.

Whatever writes a buffer calls `before_write` first. A buffer that others can write unseen is `expose`d instead, and no
expression that reads it is left pending.
"""

from __future__ import annotations

from collections.abc import Iterable
from threading import get_ident
from typing import Protocol
from weakref import WeakKeyDictionary, WeakSet, ref

from loomc.runtime.device import Buffer, Device
from loomc.runtime.transfers import TransferDevice
from loomc.runtime.watchers import notify
from loomc.support import forks


class Deferred(Protocol):
    #: The thread in whose recording the array was made, if any.
    _recorder: int | None

    def _force(self) -> None: ...


#: Held while an expression is built or evaluated.
lock = forks.rlock()
#: Some pending arrays and their devices, by their ids.
_Table = dict[int, tuple[ref[Deferred], Device]]
#: All of them. A launch only tests whether this is empty.
arrays: _Table = {}
_readers: WeakKeyDictionary[Buffer, _Table] = WeakKeyDictionary()
_exposed: WeakSet[Buffer] = WeakSet()
#: For each thread that is evaluating an expression, the thread that built it.
authors: dict[int, int] = {}


def author() -> int:
    """The thread that this one works for. Whoever evaluates an expression, it belongs on its author's tape."""
    thread = get_ident()
    return authors.get(thread, thread)


def recorder(device: Device) -> int | None:
    """This thread, if it is recording."""
    return get_ident() if device._recorders and device.is_recording else None


def add(array: Deferred, device: Device, inputs: Iterable[Buffer]) -> None:
    key, tables = id(array), [arrays]
    for buffer in inputs:
        tables.append(_readers.setdefault(buffer, {}))

    def forget(_: object) -> None:
        for table in tables:
            table.pop(key, None)

    entry = ref(array, forget), device
    for table in tables:
        table[key] = entry


def remove(array: Deferred, inputs: Iterable[Buffer]) -> None:
    arrays.pop(id(array), None)
    for buffer in inputs:
        if readers := _readers.get(buffer):
            readers.pop(id(array), None)


def before_write(buffer: Buffer) -> None:
    """Evaluate the expressions that read a buffer."""
    if arrays and (readers := _readers.get(buffer)):
        with lock:
            found = [array() for array, _ in readers.copy().values()]
            _force([each for each in found if each is not None], buffer.device)


def force_all(device: Device, only_recorded: bool = False) -> None:
    """Evaluate every expression of a device, or those that were built in a recording."""
    if arrays:
        with lock:
            found = [array() for array, owner in arrays.copy().values() if owner is device]
            _force([each for each in found if each is not None and (each._recorder or not only_recorded)], device)


def _force(found: Iterable[Deferred], device: TransferDevice) -> None:
    """What another thread is recording reads its inputs only when that is replayed."""
    for array in found:
        if array._recorder == get_ident() or array._recorder not in device._recorders:
            array._force()


def expose(buffer: Buffer) -> None:
    """From now on, a loom or another library may write the buffer at any time."""
    with lock:
        before_write(buffer)
        notify("share", buffer)
        _exposed.add(buffer)


def any_exposed(buffers: Iterable[Buffer]) -> bool:
    return bool(_exposed) and any(each in _exposed for each in buffers)
