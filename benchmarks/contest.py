"""Builds, checks and times all the entries for one kernel."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from environment import Lacking
from peers import EXPORTS, KINDS, SELF_CONTAINED, TRANSLATORS, BinaryTrial, Launch, LaunchTrial, Resident, Trial
from problems import Kernel, Problem
from webgpu import WebGpuTrial

_MOST_DISPATCHES = 1000

#: By label, a binary in the making, a launch from Python, or None for one of `SELF_CONTAINED`.
Entries = Mapping[str, Future[bytes] | Launch | None]


class Pace(NamedTuple):
    batches: int
    #: The least that a batch should last.
    seconds: float


@dataclass
class Row:
    device: str
    error: float
    statistics: dict[str, int]
    #: For a dispatch, in each batch. A wrong result is not timed.
    seconds: list[float] = field(default_factory=list)

    @property
    def median(self) -> float | None:
        return statistics.median(self.seconds) if self.seconds else None


class Contest:
    """Entries with the same binary share a row. One that is left out, or that fails, has a reason and no row."""

    def __init__(self, kernel: Kernel, problem: Problem, entries: Entries, pace: Pace) -> None:
        self.kernel, self.problem = kernel, problem
        self.rows: dict[str, Row] = {}
        self.left_out: dict[str, str] = {}
        self.failures: dict[str, str] = {}
        trials = self._load(entries)
        rows: dict[Trial, Row] = {}
        counts: dict[str, int] = {}
        for label, trial in trials.items():
            with self._blaming(label):
                if trial not in rows:
                    rows[trial] = Row(trial.device_name, problem.error(trial.outputs()), trial.statistics)
                    if rows[trial].error <= kernel.tolerance:
                        counts[label] = min(_MOST_DISPATCHES, math.ceil(pace.seconds / max(trial.run(1), 1e-9)))
                self.rows[label] = rows[trial]
        # Entries take turns, so that a drift of the clock rate affects all alike. The first round raises that rate.
        for turn in range(1 + pace.batches):
            for label, count in counts.items():
                if label in self.rows:
                    with self._blaming(label):
                        seconds = trials[label].run(count) / count
                        self.rows[label].seconds += [seconds] if turn else []
        # A kernel that is launched from Python may have changed its variant since it was checked.
        for label in counts:
            if label in self.rows and isinstance(trials[label], LaunchTrial):
                with self._blaming(label):
                    if not (error := problem.error(trials[label].outputs())) <= kernel.tolerance:
                        self.rows[label].error, self.rows[label].seconds = error, []

    @property
    def right(self) -> bool:
        return not self.failures and all(row.seconds for row in self.rows.values())

    def _load(self, entries: Entries) -> dict[str, Trial]:
        """The driver compiles the binaries side by side."""
        resident = cache(partial(Resident, self.kernel, self.problem))
        loading, trials = dict[bytes, Future[BinaryTrial]](), {}
        starts: dict[str, Callable[[], Trial]] = {}
        with ThreadPoolExecutor() as threads:
            for label, binary in entries.items():
                with self._blaming(label):
                    if label in self.kernel.unable:
                        raise Lacking(self.kernel.unable[label])
                    if binary is None:
                        starts[label] = partial(SELF_CONTAINED[label], self.kernel, self.problem)
                        continue
                    if isinstance(binary, Launch):
                        starts[label] = partial(LaunchTrial, self.kernel, self.problem, binary, resident(binary.kind))
                        continue
                    if label in EXPORTS:
                        package = TRANSLATORS[EXPORTS[label]]
                        starts[label] = partial(WebGpuTrial, package, self.kernel, self.problem, binary.result())
                        continue
                    if (code := binary.result()) not in loading:
                        kind = KINDS.get(label, "vulkan")
                        loading[code] = threads.submit(BinaryTrial, code, resident(kind))
                    starts[label] = loading[code].result
            for label, start in starts.items():
                with self._blaming(label):
                    trials[label] = start()
        return trials

    @contextmanager
    def _blaming(self, label: str) -> Iterator[None]:
        """Whatever goes wrong with one entry, the others still run."""
        try:
            yield
        except Lacking as reason:
            self.left_out[label] = str(reason)
        except Exception as error:
            self.failures[label] = str(error).strip() or type(error).__name__
            self.rows.pop(label, None)
