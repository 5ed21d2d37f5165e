"""Checkpoints: a program's state as one archive, whose metadata has the state's tree and names the arrays in it."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import loomc
from loomc import Checkpointer, Device, DeviceArray
from loomc.formats.files import FormatError, PathLike
from loomc.lib.lattice import HMC
from loomc.lib.octozip._archive import open
from loomc.lib.octozip._arrays import sources_of, stored_as
from loomc.lib.octozip._format import is_storable
from loomc.lib.octozip._layouts import DType, bytes_of
from loomc.lib.octozip._writer import Options, checked_metadata, write
from loomc.runtime import Loom, Mailbox, Pool, Stack, Words
from loomc.support.paths import replacing

VERSION = 1
MOST_DEPTH = 64
_MEMBERS = ("loom", "mailbox", "stack", "pool")
Resource = Loom | Mailbox | Stack | Pool
#: What lives on a device, and so is resumed in place.
_Resident = Resource | DeviceArray | HMC
#: The keys and indices that lead to a value.
_Place = tuple[str | int, ...]


def _name(place: _Place) -> str:
    return ".".join(map(str, place))


def _residents(value: Any, place: _Place = ()) -> Iterator[tuple[_Place, _Resident]]:
    if len(place) > MOST_DEPTH:
        raise ValueError(f"'{place[0]}' holds itself, or nests more than {MOST_DEPTH} deep")
    if isinstance(value, _Resident):
        yield place, value
    elif isinstance(value, (Mapping, list, tuple)):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            if not isinstance(each, (int, float, str)):
                yield from _residents(each, (*place, key))


def residents_of(state: Mapping[str, Any]) -> dict[_Place, _Resident]:
    if not isinstance(state, Mapping):
        raise TypeError(f"a state is a dict, such as {{'loom': loom, 'step': 0}}, not {type(state).__name__}")
    return dict(_residents(state))


def _members(residents: Mapping[_Place, _Resident]) -> list[Resource]:
    return [each for each in residents.values() if isinstance(each, Resource)]


def _device(residents: Mapping[_Place, _Resident]) -> Device | None:
    """One that the state is on already."""
    for each in residents.values():
        # A pool on a bare runtime device has none.
        with suppress(TypeError):
            return each.devices[0] if isinstance(each, HMC) else loomc.device_of(each)
    return None


class Snapshot:
    """A state as it was at one moment, on the host. Any thread may save it later."""

    def __init__(
        self,
        state: Mapping[str, Any],
        device: Device | str | None = None,
        *,
        reusing: Snapshot | None = None,
        rehearsal: bool = False,
    ) -> None:
        """It overwrites the memory of `reusing`. A `rehearsal` checks the state and allocates, but copies nothing."""
        residents = residents_of(state)
        self._device, self._rehearsal = device or _device(residents), rehearsal
        self._arrays: dict[str, NDArray[Any]] = {}
        self._spare = reusing._arrays if reusing else {}
        with Checkpointer(_members(residents)) as self._looms:
            self._tree = self._node(state, ())
        self._spare = {}

    def touch(self) -> None:
        """Take the page faults of a rehearsal's memory."""
        for each in self._arrays.values():
            if each.nbytes:
                bytes_of(each).fill(0)

    def save(self, path: PathLike, compress: bool = True) -> None:
        metadata = checked_metadata({"checkpoint": VERSION, "state": self._tree})
        with replacing(Path(path), durable=True) as file:
            write(file, sources_of(self._arrays, None), Options(None, None, None, compress), metadata, self._device)

    def _keep(self, name: str, shape: tuple[int, ...], dtype: DType, fill: Callable[[NDArray[Any]], object]) -> str:
        if dtype.name != "bfloat16" and not is_storable(dtype):
            raise TypeError(f"a checkpoint cannot hold an array of {dtype}, which '{name}' is")
        while name in self._arrays:
            name += "'"
        room = self._spare.get(name)
        if room is None or (room.shape, room.dtype) != (shape, dtype):
            room = np.empty(shape, dtype)
        if not self._rehearsal:
            fill(room)
        self._arrays[name] = room
        return name

    def _keep_words(self, name: str, words: Words) -> str:
        dtype = stored_as(words)[0]
        shape = (4 * len(words) // dtype.itemsize,)
        return self._keep(name, shape, dtype, lambda room: self._looms.read(words, room.view(np.uint32)))

    def _node(self, value: Any, place: _Place) -> Any:
        """JSON's own values stand for themselves, except that every object says what kind of value it is."""
        if isinstance(value, Resource):
            return self._looms.describe(value, _name(place), self._keep_words)
        if isinstance(value, HMC):
            return {"kind": "HMC", "state": self._node(value.state(), place)}
        if isinstance(value, DeviceArray):
            return {"kind": "device array", "array": self._keep(_name(place), value.shape, value.dtype, value.get)}
        if type(value) in (np.ndarray, np.memmap, np.recarray) or isinstance(value, np.generic):
            kind = "scalar" if isinstance(value, np.generic) else "records" if type(value) is np.recarray else "array"
            array = np.asarray(value)
            name = self._keep(_name(place), array.shape, array.dtype, lambda room: np.copyto(room, array))
            return {"kind": kind, "array": name}
        if type(value) is float and not math.isfinite(value):
            return {"kind": "float", "bits": struct.pack(">d", value).hex()}
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) in (list, tuple):
            items = [self._node(each, (*place, at)) for at, each in enumerate(value)]
            return items if type(value) is list else {"kind": "tuple", "items": items}
        if isinstance(value, Mapping) and all(type(key) is str for key in value):
            return {"kind": "dict", "items": {key: self._node(each, (*place, key)) for key, each in value.items()}}
        what = "a dict whose keys are not all strings" if isinstance(value, Mapping) else type(value).__name__
        raise TypeError(f"a checkpoint cannot hold {what}" + f", which '{_name(place)}' is" * bool(place))


def checkpoint(path: PathLike, state: Mapping[str, Any], *, device: Device | str | None = None) -> None:
    """Replace a file with a state, in one step and durably, so that a crash leaves the old checkpoint or the new.

    The state is a dict of looms, mailboxes, stacks, pools, HMC chains, arrays, and Python's plain values.
    """
    Snapshot(state, device).save(path)


class _Resumption:
    """Makes a state from its tree, and gathers the changes to what is resumed in place."""

    def __init__(self, arrays: dict[str, NDArray[Any]], residents: dict[_Place, _Resident], device: Device) -> None:
        self._arrays, self._device = arrays, device
        self.unused = dict(residents)
        self.members: list[tuple[Resource, str, Any]] = []
        self.steps: list[Callable[[], None]] = []

    def value(self, node: Any, place: _Place) -> Any:
        if isinstance(node, list):
            return [self.value(each, (*place, at)) for at, each in enumerate(node)]
        if not isinstance(node, dict):
            return node
        match kind := node["kind"]:
            case "dict":
                return {key: self.value(each, (*place, key)) for key, each in node["items"].items()}
            case "tuple":
                return tuple(self.value(node["items"], place))
            case "float":
                return struct.unpack(">d", bytes.fromhex(node["bits"]))[0]
            case "array" | "records" | "scalar":
                array = self._arrays[node["array"]]
                return array[()] if kind == "scalar" else array.view(np.recarray) if kind == "records" else array
            case "device array":
                return self._device_array(self._arrays[node["array"]], place)
            case "HMC":
                return self._chain(self.value(node["state"], place), place)
            case _ if kind in _MEMBERS:
                if not isinstance(member := self.unused.pop(place, None), Resource):
                    raise ValueError(f"'{_name(place)}' is a {kind} in the checkpoint: give one to resume it into")
                self.members.append((member, _name(place), node))
                return member
        raise KeyError(kind)

    def _device_array(self, saved: NDArray[Any], place: _Place) -> DeviceArray:
        own = self.unused.get(place)
        if not isinstance(own, DeviceArray):
            return self._device.array(saved, saved.dtype)
        if (own.dtype, own.shape) != (saved.dtype, saved.shape):
            found = f"{own.dtype} {own.shape}, and in the checkpoint it is {saved.dtype} {saved.shape}"
            raise ValueError(f"'{_name(place)}' is {found}")
        self.steps.append(partial(own.assign, saved))
        del self.unused[place]
        return own

    def _chain(self, state: dict[str, Any], place: _Place) -> HMC:
        own = self.unused.get(place)
        if not isinstance(own, HMC):
            return HMC(**state, device=self._device)
        self.steps.append(own.prepare_restore(state))
        del self.unused[place]
        return own


def _read(path: PathLike, device: Device) -> tuple[Any, dict[str, NDArray[Any]]]:
    with open(path, device=device) as archive:
        if (version := archive.metadata.get("checkpoint")) != VERSION:
            newer = f"the checkpoint has version {version}, and this loomc reads version {VERSION}"
            raise FormatError(os.fspath(path), "this is not a checkpoint" if version is None else newer)
        arrays = {
            name: np.empty(entry.shape, ml_dtypes.bfloat16 if entry.format == "bf16" else entry.dtype)
            for name, entry in archive.items()
        }
        rooms, left = (bytes_of(each) for each in arrays.values() if each.nbytes), np.empty(0, np.uint8)
        for chunk in archive._contents():
            room = left if len(left) else next(rooms)
            room[: len(chunk)], left = chunk, room[len(chunk) :]
    return archive.metadata.get("state"), arrays


def resume(
    path: PathLike, state: Mapping[str, Any] | None = None, *, device: Device | str | None = None
) -> dict[str, Any]:
    """Return the state that `checkpoint` saved. If the file is damaged or does not fit, nothing changes.

    Whatever `state` has on a device is overwritten in place and becomes part of the result. The rest of the result is
    new.
    """
    residents = residents_of({} if state is None else state)
    chosen = loomc.device(device or _device(residents))
    tree, arrays = _read(path, chosen)
    resumption = _Resumption(arrays, residents, chosen)
    with Checkpointer(_members(residents)) as looms:
        try:
            if type(result := resumption.value(tree, ())) is not dict:
                raise KeyError("state")
            restore = looms.prepare_restore(resumption.members, lambda name: arrays[name].view(np.uint32).reshape(-1))
        except (LookupError, TypeError, AttributeError, RecursionError, OverflowError, struct.error) as error:
            raise FormatError(os.fspath(path), f"the checkpoint's state is wrong: {error!r}") from None
        for place, each in resumption.unused.items():
            raise ValueError(f"the checkpoint has no {type(each).__name__} at '{_name(place)}'")
        for step in (restore, *resumption.steps):
            step()
    return result
