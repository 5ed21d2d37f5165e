"""Runs a tape's entries backwards."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, cast

import numpy as np

from loomc.jit import builtin_kernels
from loomc.jit.adjoints import Floats, snapshot
from loomc.jit.journal import Copy, Journal, Launch
from loomc.jit.layouts import SCALARS
from loomc.jit.scalars import TapeScalar
from loomc.runtime.device import Buffer, Device
from loomc.support.diagnostics import CompileError
from loomc.support.differentiation import ADJOINT, Differentiation
from loomc.support.reachability import reachable
from loomc.support.sizes import ceil_div

#: A scalar, or a buffer's floats (True) or its integers (False).
_Node = TapeScalar | tuple[Buffer, bool]
_GROUP_FLOATS = 256
#: The push constants that the runtime adds after a kernel's own, which their gradient has room for too.
_IMPLICIT_BYTES = 256
#: From this size on, it is worth compiling an adjoint again so that it need not read or write a buffer's gradient.
LARGE_BYTES = 1 << 20


def gradient_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32) if dtype.itemsize == 2 and not dtype.names else dtype


class Backward:
    """A buffer is active if it both depends on an input and reaches an output, at any time on the tape. So the launches
    of one kernel in a loop all have the same adjoint.
    """

    def __init__(self, journal: Journal, inputs: Collection[Buffer | TapeScalar], outputs: Collection[Buffer]) -> None:
        self._entries = journal.entries
        #: The gradient of each buffer. One that is missing is all zeros.
        self.gradients: dict[Buffer, Buffer] = {}
        #: For each scalar, the buffers that have a share of its gradient, each with the offset and the dtype of that.
        self.shares: defaultdict[TapeScalar, dict[tuple[Buffer, int, np.dtype[Any]], None]] = defaultdict(dict)
        self._for_scalars: dict[object, Buffer] = {}
        #: The seeds that stand as gradients. They are the caller's, so each is copied before it is written.
        self._borrowed: set[Buffer] = set()
        self._formats = _shared_formats(journal)
        forwards, backwards = defaultdict[_Node, list[_Node]](list), defaultdict[_Node, list[_Node]](list)
        for source, target in self._edges():
            forwards[source].append(target)
            backwards[target].append(source)
        starts: list[_Node] = [each if isinstance(each, TapeScalar) else (each, True) for each in inputs]
        varied = set(reachable(starts, forwards.__getitem__))
        ends: list[_Node] = [(each, True) for each in outputs]
        self._active = varied.intersection(reachable(ends, backwards.__getitem__))
        if any(len(formats) > 1 and (each, True) in self._active for each, formats in self._formats.items()):
            problem = "a gradient would pass through memory that the tape has used as two different types"
            raise TypeError(f"{problem}, as after reinterpret() or in a kernel that takes untyped words")

    def _edges(self) -> set[tuple[_Node, _Node]]:
        found: set[tuple[_Node, _Node]] = set()
        for each in self._entries:
            if isinstance(each, Launch):
                count = len(each.buffers)
                for at, is_float, to, becomes_float in each.adjoints.flows:
                    sources: list[_Node] = [x[3] for x in each.scalars if x[0] == at and is_float]
                    sources += [(each.buffers[at], is_float)] if at < count else []
                    found.update((source, (each.buffers[to], becomes_float)) for source in sources)
            elif each.source:
                found.update(((each.source, kind), (each.target, kind)) for kind in (False, True))
        for buffer, formats in self._formats.items():
            found.update(((buffer, kind), (buffer, not kind)) for kind in (False, True) if len(formats) > 1)
        return found

    def is_active(self, buffer: Buffer) -> bool:
        return (buffer, True) in self._active

    def _floats(self, buffer: Buffer) -> Floats:
        return next(iter(self._formats.get(buffer, ())), frozenset())

    def _scale(self, buffer: Buffer) -> int:
        """The bytes of its gradient for each of its own."""
        return 2 if {each.itemsize for each in self._floats(buffer)} == {2} else 1

    def zeros_for(self, buffer: Buffer) -> Buffer:
        return _zeros(cast(Device, buffer.device), buffer.nbytes * self._scale(buffer))

    def gradient(self, buffer: Buffer) -> Buffer:
        """One that may be written."""
        if (found := self.gradients.get(buffer)) is None:
            self.gradients[buffer] = self.zeros_for(buffer)
        elif found in self._borrowed:
            self.gradients[buffer] = snapshot(cast(Device, buffer.device), found)
        return self.gradients[buffer]

    def gradient_as(self, buffer: Buffer, floats: Floats) -> Buffer:
        """For an array of these floats, which a buffer that was only copied has not been seen to hold."""
        if self._formats.setdefault(buffer, set()) - {floats}:
            raise TypeError("the tape has used this array's memory as another type, so it has no gradient as this one")
        self._formats[buffer].add(floats)
        return self.gradient(buffer)

    def seed(self, buffer: Buffer, gradient: Buffer, is_borrowed: bool) -> None:
        if is_borrowed:
            self._borrowed.add(gradient)
        self._add(gradient, buffer, 0, buffer.nbytes)

    def run(self, kept: Collection[Buffer], computed: Collection[Buffer]) -> None:
        """Only the gradients of the `kept` buffers outlast the first entry that uses them.

        Those among them that the tape has `computed` get the gradient by what their last write left.
        """
        found: dict[Buffer, Buffer] = {}
        firsts = {buffer: at for at, each in reversed([*enumerate(self._entries)]) for buffer in _buffers_of(each)}
        for at, entry in reversed([*enumerate(self._entries)]):
            ending = [each for each in _buffers_of(entry) if firsts[each] == at and each not in kept]
            for buffer in entry.written if computed else ():
                if buffer in computed and buffer not in found:
                    found[buffer] = snapshot(cast(Device, buffer.device), self.gradient(buffer))
            if isinstance(entry, Copy):
                self._copy(entry)
            else:
                try:
                    self._launch(entry, ending)
                except CompileError as error:
                    error.add(f"{entry.adjoints.name} was launched at {entry.caller}")
                    raise
            for buffer in ending:
                self.gradients.pop(buffer, None)
        self.gradients = {each: self.gradient(each) for each in [*self.gradients] if each in kept} | found
        # What it is asked from now on must not keep the other arrays alive.
        self._entries, self._active, self._borrowed = [], set(), set()
        self._formats = {each: formats for each, formats in self._formats.items() if each in kept}

    def _launch(self, launch: Launch, ending: Collection[Buffer]) -> None:
        """Nothing needs the gradients of the `ending` buffers afterwards."""
        adjoints, buffers, count = launch.adjoints, launch.buffers, len(launch.buffers)
        if not any(buffers[at] in self.gradients and self.is_active(buffers[at]) for at in adjoints.writes):
            return
        used = {*adjoints.reads, *adjoints.writes}
        scalars = [each for each in launch.scalars if each[3] in self._active]
        active = {at for at in used if self.is_active(buffers[at])} | {each[0] for each in scalars}
        encoded = tuple([at for at in adjoints.reads if (buffers[at], False) in self._active])
        aliases = tuple(map(buffers.index, buffers))
        offsets = tuple([offset for at, offset, _, _ in scalars if at == count])
        large = [at for at in sorted(used) if buffers[at].nbytes >= LARGE_BYTES and self.is_active(buffers[at])]
        zeroed = tuple([at for at in large if at not in adjoints.writes and buffers[at] not in self.gradients])
        discarded = tuple([at for at in large if at not in adjoints.reads and buffers[at] in ending])
        wanted = Differentiation("", ADJOINT, tuple(sorted(active)), offsets, encoded, aliases)
        wanted = wanted._replace(zeroed=zeroed, discarded=discarded) if large else wanted

        def gradient(at: int, is_written: bool) -> Buffer:
            own = [each for each in scalars if each[0] == at]
            if not own:
                return (None if is_written else self.gradients.get(buffers[at])) or self.gradient(buffers[at])
            # The launches that have the same scalars in the same places add to the same buffer.
            scale = 2 if {each.itemsize for each in adjoints.floats[at]} == {2} else 1
            nbytes = scale * (buffers[at].nbytes if at < count else len(launch.immediates) + _IMPLICIT_BYTES)
            key = adjoints, nbytes, *own
            if key not in self._for_scalars:
                made = self._for_scalars[key] = _zeros(adjoints.device, nbytes)
                for _, offset, name, scalar in own:
                    self.shares[scalar][made, scale * offset, gradient_dtype(SCALARS[name])] = None
            return self._for_scalars[key]

        contents = {buffers[at]: version.contents for at, version in launch.versions.items()}
        adjoints.launch(wanted, [contents.get(x, x) for x in buffers], gradient, launch.immediates, launch.grid)

    def _copy(self, copy: Copy) -> None:
        source, source_offset, target, offset, nbytes = copy
        if target not in self.gradients or not self.is_active(target):
            return
        device, scale, is_whole = cast(Device, target.device), self._scale(target), nbytes == target.nbytes
        if is_whole:
            moved = self.gradients.pop(target)
        else:
            moved = device.allocate(nbytes * scale)
            device.copy(self.gradients[target], offset * scale, moved, 0, moved.nbytes)
            device.copy(_zeros(device, moved.nbytes), 0, self.gradient(target), offset * scale, moved.nbytes)
        if source and self.is_active(source):
            self._add(moved, source, source_offset, nbytes)

    def _add(self, gradient: Buffer, buffer: Buffer, offset: int, nbytes: int) -> None:
        """Add to the gradient of a range of a buffer. The new share is not used again."""
        device, scale = cast(Device, buffer.device), self._scale(buffer)
        if buffer not in self.gradients and nbytes == buffer.nbytes:
            self.gradients[buffer] = gradient
            return
        if buffer not in self.gradients:
            device.copy(gradient, 0, self.gradient(buffer), offset * scale, nbytes * scale)
            return
        (size, *others) = {gradient_dtype(each).itemsize for each in self._floats(buffer)}
        if others:
            raise TypeError("a gradient cannot pass through a copy of structs that have floats of several sizes")
        count, kernel = nbytes * scale // size, builtin_kernels.load(device, "accumulate.flow", T=f"f{8 * size}")
        rows = ceil_div(groups := ceil_div(count, _GROUP_FLOATS), device.limits.max_groups[0]) or 1
        ranges = struct.pack("<2I", offset * scale // size, count)
        device.dispatch(kernel, [gradient, self.gradient(buffer)], ranges, (ceil_div(groups, rows), rows, 1))


def _shared_formats(journal: Journal) -> dict[Buffer, set[Floats]]:
    """A copy does not know its type, so buffers that are copied to one another have the formats of them all."""
    neighbours: defaultdict[Buffer, list[Buffer]] = defaultdict(list)
    for each in journal.entries:
        if isinstance(each, Copy) and each.source:
            neighbours[each.source].append(each.target)
            neighbours[each.target].append(each.source)
    found: dict[Buffer, set[Floats]] = {}
    for buffer in (*journal.formats, *neighbours):
        if buffer not in found:
            group = [*reachable([buffer], lambda each: neighbours.get(each, ()))]
            formats = {each for member in group for each in journal.formats.get(member, ())}
            found |= dict.fromkeys(group, formats)
    return found


def _buffers_of(entry: Launch | Copy) -> Sequence[Buffer]:
    return entry.buffers if isinstance(entry, Launch) else entry.read + entry.written


def _zeros(device: Device, nbytes: int) -> Buffer:
    made = device.allocate(nbytes)
    device.clear(made)
    return made
