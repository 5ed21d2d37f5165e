"""The arguments that loomc adds to those that a kernel declares: where the grid ends, and where to report failures."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from loomc.runtime import failures
from loomc.runtime.device import Binding, Pipeline, Signature, Triple
from loomc.runtime.failures import Check, Status
from loomc.runtime.transfers import Command
from loomc.runtime.wrappers import Wrapper

_LAST_IDS = ("last_x", "last_y", "last_z")
_WORD = struct.Struct("<I")
_HIGHEST = (1 << 32) - 1
_SIGNED_IDS = 1 << 31


class ImplicitArgs(Wrapper):
    """Appends the status buffer and the implicit push constants to the arguments that the source declares."""

    def __init__(self, inner: Pipeline, declared: Signature, launch: Mapping[str, Any]) -> None:
        """`launch` is the "launch" part of the kernel's reflection."""
        super().__init__(inner, declared)
        device = self.device
        checks = [Check(declared.entry, *(each[key] for key in Check._fields[1:])) for each in launch["checks"]]
        #: Where it reports a failed check, if it has any checks.
        self.status = device.status() if checks else None
        sizes = declared.workgroup_size
        #: The device's limits, lowered if the kernel's ids are i32 and would overflow.
        self.max_groups: Triple = device.limits.max_groups
        if launch["signed_ids"]:
            x, y, z = (min(most, _SIGNED_IDS // size) for most, size in zip(self.max_groups, sizes, strict=True))
            self.max_groups = x, y, z
        self.check_grid = partial(_check_grid, declared.entry, _SIGNED_IDS if launch["signed_ids"] else math.inf, sizes)
        offsets = {name: at - declared.immediate_bytes for name, at in launch["words"].items()}
        blank = bytearray(inner.signature.immediate_bytes - declared.immediate_bytes)
        if checks:
            _WORD.pack_into(blank, offsets["first_check"], failures.register(checks))
        #: Takes the three workgroup counts and the `threads` of a `Cover`, and gives the push constants to append.
        self.implicit_immediates = lru_cache(64)(partial(_pack_implicit, self.check_grid, bytes(blank), offsets))

    def command(self, name: str, buffers: tuple[Any, ...], *rest: Any) -> Command:
        """A shortcut gets its immediates later, so its caller must append `implicit_immediates` to them."""
        if rest:
            grid = rest[1] if name == "dispatch" else (1, 1, 1)
            rest = rest[0] + self.implicit_immediates(*grid, getattr(grid, "threads", None)), *rest[1:]
        return self.inner.command(name, (*buffers, self.status.buffer) if self.status else buffers, *rest)

    def reporting_to(self, status: Status) -> ImplicitArgs:
        """A copy of this pipeline that reports its failures to another status word."""
        twin = object.__new__(ImplicitArgs)
        vars(twin).update(vars(self), status=status)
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


def _check_grid(kernel: str, most: float, sizes: Triple, groups: Triple) -> None:
    if any(count * size > most for count, size in zip(groups, sizes, strict=True)):
        raise OverflowError(f"the ids of kernel '{kernel}' are i32, so it can have 2^31 invocations along an axis")


def _pack_implicit(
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


def load_with_implicit_args(
    load: Callable[[Signature], Pipeline], declared: Signature, launch: Mapping[str, Any]
) -> Pipeline:
    """Load a kernel with the implicit arguments that the "launch" part of its reflection lists."""
    if not launch["words"] and not launch["signed_ids"]:
        return load(declared)
    slot = launch["status"]
    status = [Binding("loomc's status", slot[0], slot[1], False, True)] if slot else []
    whole = declared._replace(bindings=(*declared.bindings, *status), immediate_bytes=launch["immediate_bytes"])
    return ImplicitArgs(load(whole), declared, launch)
