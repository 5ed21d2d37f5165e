"""Compiles a kernel for what is known of its launches, in several ways, and finds the fastest with the same bits."""

from __future__ import annotations

import json
import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from loomc.driver import cache
from loomc.driver.job import Job
from loomc.jit import builtin_kernels, worker
from loomc.jit.harness import Dispatch, Harness
from loomc.jit.variants import KernelVariant, load_artifact
from loomc.runtime import DeviceError, OutOfMemory
from loomc.runtime.device import Buffer, Device, Pipeline, Triple
from loomc.runtime.failures import Status
from loomc.runtime.wrappers import ImplicitArgs
from loomc.support.cache import read, write
from loomc.support.plans import Launch, Plan

#: A variant must take less than this share of the general kernel's time.
_WORTHWHILE = 0.98
#: A timing of less than this many seconds is noisy, so a shorter launch is repeated, if that is safe, and timed again.
_STEADY, _MOST_REPEATS, _ROUNDS = 5e-4, 16, 2
#: A variant that takes this many times as long as the best is not timed again.
_CLOSE = 1.5
#: What the host adds to each timing, in seconds, and what a driver for CPUs adds to a pipeline's first run.
_OVERHEAD, _FIRST_RUN = 2e-4, 0.3
#: The bytes that a modest GPU copies in a second, and a CPU.
_BANDWIDTH = {True: 2e11, False: 5e9}


@dataclass(frozen=True, eq=False)
class Candidate:
    """Each launch looks one up, so it hashes by its identity."""

    #: None is the kernel with its constants, as it stands.
    plan: Plan | None
    pipeline: Pipeline
    #: The workgroups to dispatch in place of the launch's, if they differ.
    grid: Triple | None

    @property
    def label(self) -> str:
        return _label(self.plan)

    def standing_for(self, general: Dispatch) -> Dispatch:
        return general._replace(pipeline=self.pipeline, grid=self.grid or general.grid)


class Specialization:
    """It starts compiling at once, in the background. When it is `ready`, `choose` settles what is `chosen`."""

    def __init__(self, variant: KernelVariant, device: Device, launch: Launch, assume: Mapping[str, int]) -> None:
        builds, self._name, self._device = variant.builds, variant.name, device
        entry = variant.name if len(builds.first.kernels) > 1 else builds.job.options.entry
        options = replace(variant.fitted(device), entry=entry, launch=launch, assume=dict(assume))
        self._job, self._cached = builds.job._replace(options=options), builds.cached
        machine = device.kind, device.name, device.chip, device.limits
        self._entry = cache.entry_for(cache.key_for(self._job.key, self._name, machine)) if builds.cached else None
        self._candidates: list[Candidate] = []
        #: None is the general kernel.
        self.chosen: Candidate | None = None
        #: What became of each variant, in words.
        self.outcomes: dict[str, str] = {}
        #: Whether the choice is one from the disk cache, and so needs no timing.
        self.is_recalled = False
        #: Whether a variant was refused for what may be a passing reason, so that the choice is not one to keep.
        self._is_partial = False
        self.ready = threading.Event()
        try:
            threading.Thread(target=self._prepare, name="loomc-specialize", daemon=True).start()
        except RuntimeError as error:
            # Python may be at its limit of threads, or on its way out.
            self.refuse(error)
            self.ready.set()

    def refuse(self, reason: object) -> None:
        """Settle for the general kernel."""
        self._candidates, self.chosen, self.outcomes = [], None, {"every variant": f"refused: {reason}"}

    def job_for(self, plan: Plan | None) -> Job:
        return self._job._replace(options=replace(self._job.options, plan=plan))

    def _prepare(self) -> None:
        try:
            if self._entry and (stored := read(self._entry)):
                plans, self.outcomes = json.loads(stored)
                self._load([each and Plan.from_json(each) for each in plans])
                self.is_recalled = True
            else:
                self._load([Plan.from_json(each) for launch in self._load([None]) for each in launch["plans"]])
            if self._candidates:
                builtin_kernels.prepare(self._device)
        except Exception as error:
            # No caller would see it, and the general kernel needs nothing from here.
            self.refuse(error)
        finally:
            self.ready.set()

    def _load(self, plans: Sequence[Plan | None]) -> list[dict[str, Any]]:
        """Add the candidates that the compiler and the device accept, and return how they are launched."""
        found = []
        for plan, build in zip(plans, worker.build_all([*map(self.job_for, plans)], self._cached), strict=True):
            try:
                if isinstance(build, Exception):
                    raise build
                artifact = build.kernels[self._name]
                launch = artifact.reflection["entry_points"][0]["launch"]
                grid = self._device.check_grid(launch["grid"]) if plan and launch["grid"] else None
                self._candidates.append(Candidate(plan, load_artifact(self._device, artifact), grid))
                found.append(launch)
            except (DeviceError, worker.BuildFailed, ChildProcessError) as error:
                self.outcomes[_label(plan)] = f"refused: {error}"
                self._is_partial |= isinstance(error, (OutOfMemory, ChildProcessError))
        return found

    def cost(self, launch: Dispatch, seconds: float) -> float:
        """About how long `choose` takes, for a launch that takes so long. Each run comes with a copy."""
        runs = (len(self._candidates) + 2) * (2 + _ROUNDS * (seconds < _STEADY * 4))
        run = max(seconds, _STEADY)
        cold = len(self._candidates) * _FIRST_RUN * (not self._device.is_gpu)
        return 0 if self.is_recalled else runs * (run + max(run, copying_time(launch)) + _OVERHEAD) + cold

    def choose_untimed(self, is_final: bool) -> None:
        """Take the choice that was recalled, or else the constants alone, which are hardly ever a loss."""
        if self._candidates and (self.is_recalled or self._candidates[0].plan is None):
            self.chosen = self._candidates[0]
            self.outcomes.setdefault(self.chosen.label, "not timed")
        self._candidates = [] if is_final else self._candidates

    def choose(self, general: Dispatch, may_repeat: bool) -> None:
        """Time the candidates on a launch's data. `may_repeat` says that no data can make the kernel run for long."""
        if not (candidates := self._candidates):
            return
        trial = Trial(general)
        runs = [trial.prepare(each) for each in (general, *(each.standing_for(general) for each in candidates))]
        first = trial.set_standard(runs[0])
        repeats = repeats_for(first) if may_repeat else 1
        # A pipeline's first run is cold, so that one only checks the results.
        seconds = [first, *(trial.harness.time(run, repeats) if trial.agrees(run) else math.inf for run in runs[1:])]
        for _ in range(_ROUNDS if first < _STEADY * 4 else 0):
            pairs, close = zip(runs, seconds, strict=True), _CLOSE * min(seconds)
            seconds = [min(known, trial.harness.time(run, repeats)) if known < close else known for run, known in pairs]
        for label, taken in zip(["general", *(each.label for each in candidates)], seconds, strict=True):
            self.outcomes[label] = f"{taken * 1e6:,.1f} us" if taken < math.inf else "refused: it gives other bits"
        best = min(range(len(candidates)), key=lambda at: seconds[at + 1])
        self.chosen = candidates[best] if seconds[best + 1] < seconds[0] * _WORTHWHILE else None
        self._candidates = []
        # Other bits may only show that another thread wrote to the buffers meanwhile.
        if self._entry and not self._is_partial and max(seconds) < math.inf:
            write(self._entry, json.dumps([[self.chosen.plan] if self.chosen else [], self.outcomes]).encode())


def _label(plan: Plan | None) -> str:
    return str(plan or "constants alone")


def repeats_for(seconds: float) -> int:
    return min(math.ceil(_STEADY / max(seconds, 1e-6)), _MOST_REPEATS)


def copying_time(launch: Dispatch) -> float:
    """A launch may touch very little of a large buffer, and is still timed on a copy of it all."""
    return sum(each.nbytes for each in launch.written) / _BANDWIDTH[launch.pipeline.device.is_gpu]


class Trial:
    """Runs variants of a launch on copies, where neither their writes nor their failed checks reach the program."""

    def __init__(self, general: Dispatch) -> None:
        self._device = device = general.pipeline.device
        # There are two sets of copies, and room for a third is left to the program.
        if (free := device.free_bytes()) is not None and 3 * sum(each.nbytes for each in general.written) > free:
            raise OutOfMemory("there is no room for copies")
        self.harness, self._status = Harness(device), Status(device)
        #: What the general kernel writes, unless that differs from run to run.
        self._expected: list[Buffer] = []

    def prepare(self, dispatch: Dispatch) -> Dispatch:
        pipeline = dispatch.pipeline
        if isinstance(pipeline, ImplicitArgs) and pipeline.status:
            pipeline = pipeline.reporting_to(self._status)
        return self.harness.on_copies(dispatch._replace(pipeline=pipeline))

    def set_standard(self, general: Dispatch) -> float:
        """Keep the general kernel's results, and return its time."""
        first = self.harness.time(general)
        self._expected = [self._device.allocate(each.nbytes) for each in general.written]
        for source, target in zip(general.written, self._expected, strict=True):
            builtin_kernels.copy(self._device, source, target)
        second = self.harness.time(general)
        if self._differs(general):
            self._expected = []
        return min(first, second)

    def agrees(self, candidate: Dispatch) -> bool:
        self.harness.time(candidate)
        return not self._differs(candidate)

    def _differs(self, run: Dispatch) -> bool:
        return builtin_kernels.differ(self._device, list(zip(run.written, self._expected, strict=False)))
