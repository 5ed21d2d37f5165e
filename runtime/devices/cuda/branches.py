"""Side streams, on which recordings that share no written buffer overlap.

A *branch* is work that has been forked from the main stream, and that the main stream does not follow yet. Whatever
must come after that work joins the branch first, so the device still behaves as one queue.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from loomc.runtime.devices.cuda.api import check, cu, is_done
from loomc.runtime.devices.hazards import Footprint, are_independent, union
from loomc.support import forks

#: For each of the GPU's priorities. No GPU has more hardware queues than this.
_MOST_STREAMS = 32


class _Branch(NamedTuple):
    footprint: Footprint
    priority: int


class Branches:
    """Its callers are within `with queue:`. A branch is listed before its work and until after its join, for Ctrl-C."""

    def __init__(self, trunk: Any, own: Callable[[Any, Any], Any], order: Callable[[Any, Any], None]) -> None:
        self._trunk, self._own, self._order = trunk, own, order
        #: By their streams.
        self.open: dict[Any, _Branch] = {}
        self._streams: dict[int, list[Any]] = defaultdict(list)
        self._lock = forks.lock()
        status, _, self._greatest = cu.cuCtxGetStreamPriorityRange()
        check((status,))

    def fork(self, footprint: Footprint, priority: int, launch: Callable[[Any], None]) -> None:
        """Call `launch` with a stream that follows the main one, and the branches that it has a hazard with."""
        with self._lock:
            hazards = self._hazards(footprint)
            stream = self._choose(hazards, priority)
            for each in (self._trunk, *hazards):
                if each is not stream:
                    self._order(each, stream)
            if earlier := self.open.get(stream):
                footprint, priority = union([earlier.footprint, footprint]), max(earlier.priority, priority)
            self.open[stream] = _Branch(footprint, priority)
            launch(stream)

    def join(self, footprint: Footprint | None) -> None:
        """Make the main stream follow the branches that a footprint has a hazard with, or all of them."""
        with self._lock:
            for each in self._hazards(footprint) if footprint else list(self.open):
                self._order(each, self._trunk)
                del self.open[each]

    def streams(self, priority: float) -> list[Any]:
        """Those of the branches of at least this priority."""
        return [stream for stream, branch in self.open.copy().items() if branch.priority >= priority]

    def _hazards(self, footprint: Footprint) -> list[Any]:
        return [stream for stream, branch in self.open.items() if not are_independent(branch.footprint, footprint)]

    def _choose(self, hazards: list[Any], priority: int) -> Any:
        """A stream whose work must come first anyway, or else an idle one."""
        for stream, branch in list(self.open.items()):
            if is_done(cu.cuStreamQuery(stream)):
                del self.open[stream]
            elif branch.priority == priority and stream in hazards:
                return stream
        # CUDA's priorities go down from 0, which is the default and the least.
        level = min(max(-priority, self._greatest), 0)
        streams = self._streams[level]
        if idle := [each for each in streams if each not in self.open]:
            return idle[0]
        if len(streams) < _MOST_STREAMS:
            streams.append(self._own(check(cu.cuStreamCreateWithPriority(0, level)), cu.cuStreamDestroy))
        else:
            streams.append(streams.pop(0))
        return streams[-1]
