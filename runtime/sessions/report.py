"""The account of a session that does not depend on timing."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from loomc.runtime.sessions.comparison import Comparison
from loomc.runtime.sessions.configuration import Array
from loomc.support import forks

_DIGEST_BYTES = 16


def digest(label: object, arrays: Iterable[tuple[str, Array]] = ()) -> int:
    hashed = hashlib.sha256(repr(label).encode())
    for path, array in arrays:
        hashed.update(repr((path, array.dtype.str, array.shape)).encode())
        hashed.update(np.ascontiguousarray(array).data)
    return int.from_bytes(hashed.digest()[:_DIGEST_BYTES])


@dataclass
class _Tally:
    done: int = 0
    failed: int = 0
    #: The sum of the invocations' digests, which is the same in whatever order they ran.
    checksum: int = 0


class Report:
    """Nothing in it comes from a clock, a thread's identity or the order in which threads reached the queue."""

    def __init__(self, backend: str, seed: int | None) -> None:
        self._seed = seed
        policy = "deterministic, first in first out" if seed is None else f"random turns between threads, seed {seed}"
        # A simulator has another port in each run.
        self.heading = f"session on {'cosim' if backend.startswith('cosim:') else backend}: {policy}"
        self._lock = forks.lock()
        self._tallies: dict[tuple[int, str], _Tally] = {}
        self._comparisons: list[tuple[int, int, str, bool]] = []

    def count(self, epoch: int, kernel: str, failed: bool, digest: int) -> None:
        with self._lock:
            tally = self._tallies.setdefault((epoch, kernel), _Tally())
            tally.done += not failed
            tally.failed += failed
            tally.checksum = (tally.checksum + digest) % (1 << 8 * _DIGEST_BYTES)

    def add(self, epoch: int, id: int | None, comparison: Comparison) -> None:
        """`id` is the caller's own, since a number that the session gave out depends on the order of arrival."""
        with self._lock:
            self._comparisons.append((epoch, -1 if id is None else id, str(comparison), comparison.passed))

    def __str__(self) -> str:
        lines = [self.heading]
        with self._lock:
            for (epoch, kernel), tally in sorted(self._tallies.items()):
                checksum = f", checksum {tally.checksum:0{2 * _DIGEST_BYTES}x}" if self._seed is None else ""
                lines.append(f"epoch {epoch} {kernel}: {tally.done} done, {tally.failed} failed{checksum}")
            comparisons, failed = sorted(self._comparisons), sum(each.failed for each in self._tallies.values())
        lines += [f"epoch {epoch}{f' id {id}' * (id >= 0)}: {text}" for epoch, id, text, _ in comparisons]
        passed = sum(each[3] for each in comparisons)
        verdict = "FAIL" if failed or passed < len(comparisons) else "PASS" if passed else "UNCHECKED"
        lines.append(f"{verdict}: {passed} of {len(comparisons)} comparisons passed, {failed} invocations failed")
        return "\n".join(lines)
