"""The adaptive JIT's policy: when a kernel is specialised, for which values, and which variant a launch gets."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from time import monotonic
from typing import Any

from loomc.jit.harness import Dispatch
from loomc.jit.launch_facts import GRID, Facts, GridKey, Parameters, grid_key, spellings
from loomc.jit.specialization import Candidate, Specialization, Trial, copying_time, repeats_for
from loomc.jit.variants import KernelVariant
from loomc.runtime import DeviceError, OutOfMemory
from loomc.runtime.device import Buffer, Pipeline
from loomc.runtime.profiling import unprofiled
from loomc.support import forks
from loomc.support.plans import Launch

#: A launch of fewer invocations than this is never looked at.
FEWEST_INVOCATIONS = 1024
#: A launch must take this many seconds to be worth specialising, and such launches this many between them, on a GPU.
#: On a CPU, compiling takes time from the kernels themselves.
_SHORTEST, _HOT = {True: 2e-5, False: 2e-3}, {True: 0.1, False: 1.0}
#: A launch that seems to take less than the first is timed again, on copies, if those take less than the second.
_DOUBTFUL, _BRIEF = 1e-4, 1e-3
#: A kernel's time is first measured after this many launches, or after this many seconds.
_WARM_LAUNCHES, _WARM_SECONDS = 64, 0.1
#: Timing variants may take this share of the time that the kernel has used. A wait allows it this many seconds more.
_SHARE, _PATIENCE = 0.1, 10.0
#: In the end, one launch in so many is looked at, and fewer while none can gain. They are prime, so as not to keep step
#: with a loop of the program.
_PERIOD, _IDLE_PERIOD = 127, 1021
#: A value is stable if so many samples in a row have it, and volatile for good once it has had so many values.
_STABLE, _VOLATILE = 4, 3
#: How many specialisations a kernel may have in all, and for one combination of buffer sizes.
MOST_PER_KERNEL, _MOST_PER_SITE = 32, 6
_from_bytes = int.from_bytes


class Variant:
    """What runs for the launches that have some facts."""

    def __init__(self, facts: Facts, site: Site, specialization: Specialization | None) -> None:
        """Without a specialisation, those launches are too short to be worth one."""
        self.facts, self.specialization = facts, specialization
        fields = [each for each in site.parameters.fields if each.name in facts]
        self.mask = sum((1 << each.bits) - 1 << each.shift for each in fields)
        self.words = sum((facts[each.name] & (1 << each.bits) - 1) << each.shift for each in fields)
        #: Each way to spell its grid, if it has one.
        self.grids = spellings(facts[GRID], site.general.signature.workgroup_size) if GRID in facts else ()
        #: None is the general kernel.
        self.candidate: Candidate | None = None
        #: Whether that was chosen for a recording whose data were not there yet, so that a wait should choose again.
        self.is_provisional = False

    def fits(self, words: int, grid: GridKey) -> bool:
        return words & self.mask == self.words and (not self.grids or grid in self.grids)


class Site:
    """The launches of a kernel on one device, with buffers of the same sizes.

    The host checks the sizes, the scalars and the grid that a variant counts on. It knows a uniform buffer only by its
    `shadow`, which may be stale, so the variant checks those values itself.
    """

    def __init__(
        self, variant: KernelVariant, general: Pipeline, parameters: Parameters, budget: Iterator[int]
    ) -> None:
        """`budget` counts the kernel's specialisations."""
        self._variant, self.general, self.parameters, self._budget = variant, general, parameters, budget
        self._fewest_groups = FEWEST_INVOCATIONS / math.prod(general.signature.workgroup_size)
        self._uniforms = parameters.uniforms
        self.variants: list[Variant] = []
        self.pending: Variant | None = None
        #: How many more launches may go by unseen, and how many were allowed to.
        self.countdown = self._period = 1
        #: The launches that no variant fits, since the last specialisation: how many, since when, and how long each is.
        self._launches, self._since = 0, monotonic()
        self.seconds: float | None = None
        self._samples: deque[Facts] = deque(maxlen=_STABLE)
        self._seen: dict[str, set[Any]] = {}
        self._lock = forks.lock()
        #: Whether it may still gain a variant.
        self.is_open = True
        #: Whether some variant is another pipeline than the general one.
        self.is_specialized = False
        #: Why the last launch that could have no variant could not.
        self.obstacle = ""

    @cached_property
    def _is_bounded(self) -> bool:
        """Whether no contents of its storage buffers can make the kernel run for long, or stray from them."""
        builds, options = self._variant.builds, self._variant.fitted(self.general.device)
        entry = builds.get(options).kernels[self._variant.name].reflection["entry_points"][0]
        return entry["launch"]["is_bounded"] and not options.unchecked

    @property
    def is_noalias(self) -> bool:
        return self._variant.noalias

    @property
    def volatile(self) -> list[str]:
        """The names of the facts that keep changing."""
        return [name for name, seen in self._seen.copy().items() if len(seen) >= _VOLATILE]

    def admit(
        self, immediates: bytes, arrays: Sequence[Any], grid: GridKey, is_counted: bool, waits: bool
    ) -> Candidate | None:
        """The quick way to a launch's candidate, for device arrays. It raises KeyError if `choose` must see it.

        Until the site is specialised, a shortcut counts down by itself, and `is_counted` says that it still does.
        """
        if not (self.is_specialized or is_counted):
            self.countdown = 0
            raise KeyError
        # This is `variant_of` without its calls, which would add a microsecond to each launch.
        words = _from_bytes(immediates, "little") if immediates else 0
        for at, start, size in self._uniforms:
            words |= _from_bytes((arrays[at]._memory.shadow or b"")[:size], "little") << start
        for each in self.variants:
            if words & each.mask == each.words and (grid in each.grids or not each.grids):
                if waits and each.is_provisional:
                    raise KeyError
                return each.candidate
        self.countdown -= not is_counted
        if self.countdown <= 0 or (waits and self.is_open and math.prod(grid[:3]) >= self._fewest_groups):
            raise KeyError
        return None

    def wants_time(self, launch: Dispatch) -> bool:
        """Whether a launch should be timed as it runs, and `seconds` set."""
        is_warm = self._launches >= _WARM_LAUNCHES or (self._launches > 1 and monotonic() - self._since > _WARM_SECONDS)
        return self.seconds is None and is_warm and self.may_gain(launch)

    def note(self, launch: Dispatch) -> Facts:
        facts = self.parameters.facts(launch)
        for name, value in facts.items():
            if len(seen := self._seen.setdefault(name, set())) < _VOLATILE:
                seen.add(value)
        return facts

    def variant_of(self, launch: Dispatch) -> Variant | None:
        words, grid = self.parameters.words(launch.immediates, launch.buffers), grid_key(launch.grid)
        return next((each for each in self.variants if each.fits(words, grid)), None)

    def matches(self, buffers: Sequence[Buffer]) -> list[bool]:
        """For each variant, whether some uniform buffers have the values that it is for."""
        words, start = self.parameters.words(b"", buffers), self._uniforms[0][1]
        return [not ((words ^ each.words) & each.mask) >> start for each in self.variants]

    def is_large(self, launch: Dispatch) -> bool:
        return math.prod(launch.grid) >= self._fewest_groups

    def may_gain(self, launch: Dispatch) -> bool:
        """Whether a launch has no variant yet, and may get one."""
        return self.is_open and self.is_large(launch) and not self.variant_of(launch)

    def needs_wait(self, launch: Dispatch, is_real: bool) -> bool:
        """Whether a wait could give a launch a better variant."""
        found = self.variant_of(launch)
        return found.is_provisional and is_real if found else self.may_gain(launch)

    def choose(self, launch: Dispatch, waits: bool, is_real: bool = True) -> Variant | None:
        """The variant for a launch, if there is one by now. If it `waits`, there will be.

        `is_real` says that the buffers hold what the launch is to run on.
        """
        is_due, unseen = self.countdown <= 0, self._period - self.countdown
        may_gain = self.needs_wait(launch, is_real) if waits else self.may_gain(launch)
        if is_due:
            self.countdown = self._period = min(self._period * 3 // 2 + 1, _PERIOD if may_gain else _IDLE_PERIOD)
        if (is_due or waits) and may_gain and self._lock.acquire(waits):
            try:
                self._launches += unseen * is_due
                self._samples.append(self.note(launch))
                self._advance(launch, waits, is_real)
            finally:
                self._lock.release()
        if not (found := self.variant_of(launch)) and not self.is_large(launch):
            self.obstacle = f"it has fewer than {FEWEST_INVOCATIONS:,} invocations"
        elif not found and not self.is_open:
            self.obstacle = "the kernel has as many variants as it may"
        return found

    def _may_run(self, launch: Dispatch) -> bool:
        """Whether it is safe to run a launch early, on whatever its buffers hold now."""
        pairs = zip(launch.buffers, launch.pipeline.signature.bindings, strict=True)
        return self._is_bounded and all(buffer.shadow for buffer, binding in pairs if binding.uniform)

    @unprofiled()
    def _advance(self, launch: Dispatch, waits: bool, is_real: bool) -> None:
        words, grid = self.parameters.words(launch.immediates, launch.buffers), grid_key(launch.grid)
        if self.pending and not self.pending.fits(words, grid) and (waits or self._is_stale(self.pending)):
            self.pending = None
        if (found := self.variant_of(launch)) and found.is_provisional and is_real:
            self.pending, self.seconds = found, self._time(launch)
        elif self.pending is None and self.may_gain(launch):
            self._start(launch, waits, is_real)
        if not (pending := self.pending) or not pending.fits(words, grid):
            return
        if specialization := pending.specialization:
            if not specialization.ready.wait(None if waits else 0):
                return
            seconds = self.seconds or 0
            is_affordable = (
                specialization.cost(launch, seconds) <= _SHARE * self._launches * seconds + _PATIENCE * waits
            )
            if not is_affordable and not waits:
                return
            is_early = not (is_real or specialization.is_recalled or self._may_run(launch))
            if is_affordable and not is_early and not specialization.is_recalled:
                try:
                    specialization.choose(launch, self._is_bounded)
                except OutOfMemory:
                    specialization.refuse("there is no memory for copies to time it on")
                except DeviceError as error:
                    specialization.refuse(error)
                    raise
            else:
                specialization.choose_untimed(is_final=not is_early)
            pending.candidate, pending.is_provisional = specialization.chosen, is_early
            self.is_specialized |= pending.candidate is not None
        self.variants, self.pending = list(dict.fromkeys([*self.variants, pending])), None
        self._launches, self._since, self.seconds = 0, monotonic(), None
        self.is_open &= len(self.variants) < _MOST_PER_SITE

    def _is_hot(self) -> bool:
        return self._launches * (self.seconds or 0) >= _HOT[self.general.device.is_gpu]

    def _is_stale(self, variant: Variant) -> bool:
        return not any(variant.facts.items() <= each.items() for each in self._samples)

    def _start(self, launch: Dispatch, waits: bool, is_real: bool) -> None:
        """Start on a variant for a launch, if the time has come."""
        device, facts, may_run = launch.pipeline.device, self._samples[-1], is_real or self._may_run(launch)
        facts = {name: value for name, value in facts.items() if len(self._seen[name]) < _VOLATILE}
        # A launch that is only recorded is never timed as it runs, and the time of a short one is mostly the host's.
        is_doubtful = self._is_hot() and (self.seconds or 0) < _DOUBTFUL and copying_time(launch) < _BRIEF
        if may_run and (waits or is_doubtful or (not is_real and self.wants_time(launch))):
            self.seconds = self._time(launch)
        if not waits:
            if self.seconds is None or len(self._samples) < _STABLE:
                return
            facts = {name: x for name, x in facts.items() if all(each.get(name) == x for each in self._samples)}
        if self.seconds is not None and self.seconds < _SHORTEST[device.is_gpu]:
            self.pending = Variant(facts, self, None)
        elif waits or self._is_hot():
            self.is_open = next(self._budget) < MOST_PER_KERNEL
            if self.is_open:
                self.pending = Variant(facts, self, self._specialize(launch, facts))

    def _specialize(self, launch: Dispatch, facts: Facts) -> Specialization:
        fields = [each for each in self.parameters.fields if each.name in facts]
        scalars = tuple([(each.name, facts[each.name]) for each in fields if each.buffer is None])
        sizes = tuple([(name, launch.buffers[at].nbytes) for at, name in self.parameters.storage])
        *groups, threads = facts.get(GRID, (None,))
        known = Launch(scalars, sizes, tuple(groups), threads or ())
        assumed = {each.name: facts[each.name] for each in fields if each.buffer is not None}
        return Specialization(self._variant, launch.pipeline.device, known, assumed)

    def _time(self, launch: Dispatch) -> float | None:
        """Its seconds, on copies, or what is known of them if there is no room for those."""
        try:
            trial = Trial(launch)
            run = trial.prepare(launch)
        except OutOfMemory:
            return self.seconds
        # The first run of a pipeline may be far slower than the rest.
        if (first := trial.harness.time(run)) >= _WARM_SECONDS:
            return first
        return min(first, trial.harness.time(run, repeats_for(first) if self._is_bounded else 1))
