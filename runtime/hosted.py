"""Pipelines that take more from the host than their source declares: where the grid ends, and where to report."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from loomc.runtime import failures
from loomc.runtime.device import Binding, Command, Pipeline, Signature, Triple
from loomc.runtime.failures import Check, Status

_LAST_IDS = ("last_x", "last_y", "last_z")
_WORD = struct.Struct("<I")
_HIGHEST = (1 << 32) - 1
_SIGNED_IDS = 1 << 31


class Hosted(Pipeline):
    """It has the signature that the source declares, and adds a last buffer and the last push constants itself."""

    def __init__(self, inner: Pipeline, declared: Signature, launch: Mapping[str, Any]) -> None:
        """`launch` is that part of the kernel's reflection."""
        super().__init__(inner.device, declared)
        device, self.inner = inner.device, inner
        device._has_closures = True
        checks = [Check(declared.entry, *(each[key] for key in Check._fields[1:])) for each in launch["checks"]]
        #: Where it reports a failed check, if it has any checks.
        self.status = device.status() if checks else None
        sizes = declared.workgroup_size
        #: The device's limits, and for a kernel whose ids are i32, what keeps them from overflowing.
        self.max_groups: Triple = device.limits.max_groups
        if launch["signed_ids"]:
            x, y, z = (min(most, _SIGNED_IDS // size) for most, size in zip(self.max_groups, sizes, strict=True))
            self.max_groups = x, y, z
        self.check_grid = partial(_check_grid, declared.entry, _SIGNED_IDS if launch["signed_ids"] else math.inf, sizes)
        offsets = {name: at - declared.immediate_bytes for name, at in launch["words"].items()}
        blank = bytearray(inner.signature.immediate_bytes - declared.immediate_bytes)
        if checks:
            _WORD.pack_into(blank, offsets["first_check"], failures.register(checks))
        #: The push constants that it adds for a grid, and for the threads that this covers if it is not whole.
        self.tail = lru_cache(64)(partial(_tail, self.check_grid, bytes(blank), offsets))

    def statistics(self) -> dict[str, int]:
        return self.inner.statistics()

    def command(self, name: str, buffers: tuple[Any, ...], *rest: Any) -> Command:
        """A shortcut's immediates come later, so its caller must add the `tail` to them."""
        if rest:
            grid = rest[1] if name == "dispatch" else (1, 1, 1)
            rest = rest[0] + self.tail(*grid, getattr(grid, "threads", None)), *rest[1:]
        return self.inner.command(name, (*buffers, self.status.buffer) if self.status else buffers, *rest)

    def reporting_to(self, status: Status) -> Hosted:
        twin = object.__new__(Hosted)
        vars(twin).update(vars(self), status=status)
        return twin

    @contextmanager
    def apart(self) -> Iterator[Hosted]:
        """For a launch that is waited for within the block, and whose failure no other thread's wait may take."""
        spare = self.device._spare_statuses
        try:
            status = spare.pop()
        except IndexError:
            status = Status(self.device)
        yield self.reporting_to(status)
        failure = status.take()
        spare.append(status)
        if failure:
            # An earlier launch's comes first.
            self.device.raise_failures()
            raise failure


def _check_grid(kernel: str, most: float, sizes: Triple, groups: Triple) -> None:
    if any(count * size > most for count, size in zip(groups, sizes, strict=True)):
        raise OverflowError(f"the ids of kernel '{kernel}' are i32, so it can have 2^31 invocations along an axis")


def _tail(
    check: Callable[[Triple], None],
    blank: bytes,
    offsets: Mapping[str, int],
    x: int,
    y: int,
    z: int,
    threads: Triple | int | None,
) -> bytes:
    check((x, y, z))
    counts = (threads, 1, 1) if isinstance(threads, int) else threads or (0, 0, 0)
    words = bytearray(blank)
    for name, count in zip(_LAST_IDS, counts, strict=True):
        if name in offsets:
            _WORD.pack_into(words, offsets[name], count - 1 if 0 < count <= _HIGHEST else _HIGHEST)
    return bytes(words)


def load_hosted(load: Callable[[Signature], Pipeline], declared: Signature, launch: Mapping[str, Any]) -> Pipeline:
    """Load a kernel with all that the "launch" of its reflection adds to its signature."""
    if not launch["words"] and not launch["signed_ids"]:
        return load(declared)
    slot = launch["status"]
    status = [Binding("loomc's status", slot[0], slot[1], False, True)] if slot else []
    whole = declared._replace(bindings=(*declared.bindings, *status), immediate_bytes=launch["immediate_bytes"])
    return Hosted(load(whole), declared, launch)
