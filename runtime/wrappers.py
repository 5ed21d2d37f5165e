"""Pipelines that wrap another to supply the arguments that the compiler has added to those in a kernel's source.

They are a status word, push constants that say where the grid ends and how long some buffers are, and internal buffers:
tables, spilled immediates and the state of suspended loops.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import product
from typing import Any

from loomc.runtime.device import GRID, Binding, Buffer, Pipeline, Signature, Triple
from loomc.runtime.errors import DeviceError
from loomc.runtime.failures import Check, Status, checks_of, logs_of, register
from loomc.runtime.transfers import Command
from loomc.support import logs

#: What a resumable kernel's state starts with: whether an invocation has been suspended, whether the dispatch
#: resumes, the first workgroup of the dispatch, and the size of the whole grid.
_HEADER = struct.Struct("<2I3I3I")
#: A grid is dispatched in parts whose state fits in this many bytes. A part has at least one workgroup.
_STATE_BYTES = 8 << 20
_WORD = struct.Struct("<I")
_HIGHEST = (1 << 32) - 1
_SIGNED_IDS = 1 << 31
#: It stands for the status word among the logs, which are known by their capacities.
STATUS = 0


class Wrapper(Pipeline):
    """Has the signature that callers see, and supplies the remaining arguments of the `inner` pipeline itself."""

    def __init__(self, inner: Pipeline, signature: Signature) -> None:
        super().__init__(inner.device, signature)
        self.inner, self.device._has_wrappers = inner, True

    def statistics(self) -> dict[str, int]:
        return self.inner.statistics()


class InternalBuffer(Wrapper):
    """Supplies the last buffer of a pipeline, which is the same for every dispatch."""

    def __init__(self, inner: Pipeline, buffer: Buffer | None) -> None:
        super().__init__(inner, inner.signature._replace(bindings=inner.signature.bindings[:-1]))
        self._buffer = buffer

    def command(self, name: str, buffers: tuple[Any, ...], *rest: Any) -> Command:
        return self.inner.command(name, (*buffers, self._buffer), *rest)


class SpilledImmediates(InternalBuffer):
    """A kernel that takes its immediates in its last buffer, since the device has no room for them."""

    def __init__(self, inner: Pipeline, nbytes: int) -> None:
        super().__init__(inner, None)
        self.signature = self.signature._replace(immediate_bytes=nbytes)

    def command(self, name: str, buffers: tuple[Any, ...], *rest: Any) -> Command:
        if not rest:
            # A shortcut binds fixed buffers, and this one changes with every dispatch.
            return "", ()
        return self.inner.command(name, (*buffers, self.device.constant(rest[0])), b"", *rest[1:])


class Resumable(InternalBuffer):
    """A kernel that suspends itself before its driver would cut its loops short, and is dispatched until it is done.

    Its last buffer holds a header, and from `offset` on `stride` bytes for each workgroup of a dispatch.
    """

    def __init__(self, inner: Pipeline, offset: int, stride: int) -> None:
        super().__init__(inner, None)
        self._offset, self._stride = offset, stride
        device, needed = self.device, offset + stride
        if needed > device.limits.storage_bytes:
            problem = f"kernel '{self.signature.entry}' needs {needed} bytes for the variables of one workgroup"
            raise DeviceError(f"{problem}, but {device.name} allows {device.limits.storage_bytes}")

    def command(self, name: str, buffers: tuple[Any, ...], *rest: Any) -> Command:
        task = partial(self._run if name == "dispatch" else self._run_indirect, buffers, *rest)
        return "host_task", (task, self.signature.entry)

    def _run_indirect(self, buffers: Sequence[Buffer], immediates: bytes, grid: Buffer, offset: int) -> None:
        counts = bytearray(GRID.size)
        self.device.fetch(grid, counts, offset)
        if groups := self.device.check_grid(GRID.unpack(counts)):
            self._run(buffers, immediates, groups)

    def _run(self, buffers: Sequence[Buffer], immediates: bytes, groups: Triple) -> None:
        device = self.device
        room = max(min(_STATE_BYTES, device.limits.storage_bytes - self._offset) // self._stride, 1)
        x = min(groups[0], room)
        y = min(groups[1], room // x)
        z = min(groups[2], room // x // y)
        state, suspended = device._allocate(self._offset + x * y * z * self._stride), bytearray(4)
        for k, j, i in product(range(0, groups[2], z), range(0, groups[1], y), range(0, groups[0], x)):
            part, resumes = (min(x, groups[0] - i), min(y, groups[1] - j), min(z, groups[2] - k)), False
            while not resumes or any(suspended):
                device.write(state, _HEADER.pack(False, resumes, i, j, k, *groups))
                device.dispatch(self.inner, [*buffers, state], immediates, part)
                device.fetch(state, suspended)
                resumes = True


class ImplicitArgs(Wrapper):
    """Appends the status buffer, any logs and the implicit push constants to the arguments that the source declares."""

    def __init__(self, inner: Pipeline, declared: Signature, launch: Mapping[str, Any]) -> None:
        """`launch` is the "launch" part of the kernel's reflection."""
        super().__init__(inner, declared)
        device = self.device
        checks = checks_of(declared.entry, launch)
        #: Where it reports a failed check, if it has any checks.
        self.status = device.status() if checks else None
        self._reports, self._is_muted = reports_of(checks), False
        sizes = declared.workgroup_size
        #: The device's limits, lowered if the kernel's ids are i32 and would overflow.
        self.max_groups: Triple = device.limits.max_groups
        if launch["signed_ids"]:
            x, y, z = (min(most, _SIGNED_IDS // size) for most, size in zip(self.max_groups, sizes, strict=True))
            self.max_groups = x, y, z
        most_ids = _SIGNED_IDS if launch["signed_ids"] else math.inf
        first_check = register(checks) if checks else 0
        names = [f"bytes_{each.group}_{each.binding}" for each in declared.bindings]
        #: By position, the buffers of narrow types that are bound as whole words, and the words for their true sizes.
        sized = self._sized = {at: name for at, name in enumerate(names) if name in launch["words"]}

        # A row whose length changes with every launch misses the cache below, and differs only in one word.
        most_threads, head, rest = 0, b"", b""
        if "last_x" in launch["words"] and "groups" not in launch["words"] and not sized:
            row = implicit_words(launch, declared.immediate_bytes, 1, first_check=first_check)
            at = launch["words"]["last_x"] - declared.immediate_bytes
            most_threads, head, rest = _SIGNED_IDS - sizes[0], row[:at], row[at + _WORD.size :]

        # These two do not refer to `self`, so that a pipeline is freed as soon as it is dropped.
        def check_grid(groups: Triple) -> None:
            if any(count * size > most_ids for count, size in zip(groups, sizes, strict=True)):
                problem = f"the ids of kernel '{declared.entry}' are i32"
                raise OverflowError(f"{problem}, so it can have 2^31 invocations along an axis")

        @lru_cache(64)
        def implicit_immediates(
            x: int, y: int, z: int, threads: Triple | int | None, sizes: Sequence[int] = ()
        ) -> bytes:
            """The push constants to append for these workgroup counts, and for the `threads` that they cover."""
            if type(threads) is int and 0 < threads <= most_threads:
                return head + _WORD.pack(threads - 1) + rest
            if "groups" in launch["words"] and isinstance(threads, tuple):
                x, y = -(-threads[0] // declared.workgroup_size[0]), 1
            check_grid((x, y, z))
            given = dict(zip(sized.values(), sizes, strict=True), first_check=first_check, groups=x)
            return implicit_words(launch, declared.immediate_bytes, threads, **given)

        self.check_grid, self._implicit_immediates = check_grid, implicit_immediates

    def implicit_immediates(self, buffers: Sequence[Buffer]) -> Callable[..., bytes]:
        """What gives the push constants to append for these buffers, from the three counts and `threads`."""
        if not self._sized:
            return self._implicit_immediates
        return partial(self._implicit_immediates, sizes=tuple([buffers[at].nbytes for at in self._sized]))

    def command(self, name: str, buffers: tuple[Any, ...], *rest: Any) -> Command:
        """A shortcut gets its immediates later, so its caller must append `implicit_immediates` to them."""
        if rest:
            grid = rest[1] if name == "dispatch" else (1, 1, 1)
            rest = rest[0] + self.implicit_immediates(buffers)(*grid, getattr(grid, "threads", None)), *rest[1:]
        if self._sized:
            buffers = tuple([each.padded() if at in self._sized else each for at, each in enumerate(buffers)])
        command = self.inner.command(name, (*buffers, *map(self._report_buffer, self._reports)), *rest)
        if logs.OUTPUT in self._reports:
            return self.device.output().numbered(command, self.signature.entry, self._is_muted)
        return command

    def _report_buffer(self, report: int) -> Buffer:
        assert self.status is not None
        if report == logs.OUTPUT:
            return self.device.output().buffer
        return self.status.buffer if report == STATUS else self.status.log.buffer

    def reporting_to(self, status: Status | None, muted: bool = False) -> ImplicitArgs:
        """A copy of this pipeline that reports its failures to a status word, and if `muted` prints nothing."""
        twin = object.__new__(ImplicitArgs)
        vars(twin).update(vars(self), status=status, _is_muted=muted or self._is_muted)
        return twin

    @contextmanager
    def isolated(self) -> Iterator[ImplicitArgs]:
        """Give a launch that the block waits for its own status word, so that no other thread takes its failure."""
        spare = self.device._spare_statuses
        try:
            status = spare.pop()
        except IndexError:
            status = Status(self.device)
        yield self.reporting_to(status)
        failure = status.take()
        spare.append(status)
        if failure:
            # The failure of an earlier launch is raised first.
            self.device.raise_failures()
            raise failure


def reports_of(checks: Sequence[Check]) -> tuple[int, ...]:
    """The buffers that a kernel binds after those that its source declares, in order: `STATUS`, and then its logs."""
    return (STATUS, *logs_of(checks)) if checks else ()


def implicit_words(launch: Mapping[str, Any], declared: int, threads: Triple | int | None, **given: int) -> bytes:
    """The push constants that follow the `declared` bytes of the source."""
    x, y, z = (threads, 1, 1) if isinstance(threads, int) else threads or (0, 0, 0)
    values = {"last_x": x - 1, "last_y": y - 1, "last_z": z - 1, **given}
    words = bytearray(launch["immediate_bytes"])
    for name, offset in launch["words"].items():
        _WORD.pack_into(words, offset, values[name] if 0 <= values[name] < _HIGHEST else _HIGHEST)
    return bytes(words[declared:])


def load_wrapped(load: Callable[[Signature], Pipeline], declared: Signature, launch: Mapping[str, Any]) -> Pipeline:
    """Load a kernel with the arguments that the "launch" part of its reflection adds to its declared signature."""
    whole, has_implicit = declared, launch["words"] or launch["signed_ids"]
    if has_implicit:
        count = len(reports_of(checks_of(declared.entry, launch)))
        status = [status_binding(launch["status"][0], launch["status"][1] + at) for at in range(count)]
        whole = declared._replace(bindings=(*declared.bindings, *status), immediate_bytes=launch["immediate_bytes"])
    slots = [Binding(each["name"], each["group"], each["binding"], False, "stride" in each) for each in launch["own"]]
    pipeline = load(whole._replace(bindings=(*whole.bindings, *slots)))
    for each in reversed(launch["own"]):
        if "stride" in each:
            pipeline = Resumable(pipeline, each["offset"], each["stride"])
        elif "immediates" in each:
            pipeline = SpilledImmediates(pipeline, each["immediates"])
            # The kernel itself has no push constants, but the implicit ones still go at the end of these.
            launch = {**launch, "immediate_bytes": each["immediates"]}
        else:
            pipeline = InternalBuffer(pipeline, pipeline.device.constant(bytes.fromhex(each["contents"])))
    return ImplicitArgs(pipeline, declared, launch) if has_implicit else pipeline


def status_binding(group: int, binding: int) -> Binding:
    return Binding("loomc's status", group, binding, False, True)
