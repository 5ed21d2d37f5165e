"""Finds the fastest variant of a launch: first among the user's values, then among the optimiser's passes."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loomc.driver import options
from loomc.jit.agreement import Comparator, Contents, depends_on_order
from loomc.jit.arrays import Device
from loomc.jit.assemblers import ASSEMBLER, LOOMC
from loomc.jit.harness import Dispatch, Harness
from loomc.jit.parameters import BufferParameter, HostCopy
from loomc.jit.tunables import Config, TunableFunction, TunableKernel
from loomc.runtime import DeviceError, DeviceLost, OutOfMemory
from loomc.runtime.grids import Grid
from loomc.runtime.profiling import unprofiled
from loomc.support.diagnostics import CompileError

Tunable = TunableKernel | TunableFunction
TunedGrid = Grid | Callable[[Config], Grid] | None

#: A pass is left out only for a gain that is more than noise.
_WORTHWHILE = 0.97


class Call(NamedTuple):
    args: tuple[Any, ...]
    groups: TunedGrid
    threads: TunedGrid
    device: Device

    def grid(self, config: Config) -> tuple[Grid | None, Grid | None]:
        """Its `groups` and `threads` with these values."""
        _, groups, threads, _ = self
        return groups(config) if callable(groups) else groups, threads(config) if callable(threads) else threads


#: The number of a config, and the passes that are left out.
_Choice = tuple[int, tuple[str, ...]]


class Outcome(NamedTuple):
    config: int
    disabled: tuple[str, ...]
    seconds: float | None = None
    refusal: str | None = None


class Search:
    def __init__(self, tunable: Tunable, configs: Sequence[Config], call: Call, may_differ: Collection[str]) -> None:
        self._tunable, self._configs, self._call, self._may_differ = tunable, configs, call, may_differ
        self._harness = Harness(call.device._backend)
        self._uploaded: list[HostCopy] = []
        self._parameters: dict[Hashable, Sequence[BufferParameter]] = {}
        #: Variants with the same binary and grid are one candidate.
        self._candidates: dict[Hashable, Dispatch] = {}
        self._identities: dict[_Choice, Hashable] = {}
        self._seconds: dict[Hashable, float] = {}
        self._refused: dict[_Choice, Exception] = {}

    @unprofiled()
    def run(self) -> list[Outcome]:
        """Return every variant that was tried: the chosen one, and then the others from the fastest."""
        accepted = self._compile([(number, ()) for number in range(len(self._configs))])
        if not accepted:
            raise next(iter(self._refused.values()))
        self._check_workgroups()
        accepted = self._check_results(accepted)
        best = accepted[0]
        # The reference device's times say nothing of a kernel.
        if self._call.device.kind != "reference":
            seconds = self._measure(accepted)
            best = self._drop_passes(min(accepted, key=seconds.__getitem__))
        found = [Outcome(*variant, self._seconds.get(candidate)) for variant, candidate in self._identities.items()]
        found.sort(key=lambda each: (each[:2] != best, each.seconds or 0))
        return found + [Outcome(*variant, None, str(error)) for variant, error in self._refused.items()]

    def _drop_passes(self, plain: _Choice) -> _Choice:
        """Try leaving out each optional pass alone, and then all those whose absence helped."""
        singles = self._compile([(plain[0], (name,)) for name in options.OPTIONAL_PASSES])
        singles = [each for each in singles if self._identities[each] != self._identities[plain]]
        if not singles:
            return plain
        seconds = self._measure([plain, *singles])
        gains = [each for each in singles if seconds[each] < seconds[plain] * _WORTHWHILE]
        if len(gains) > 1:
            gains += self._compile([(plain[0], tuple(name for _, (name,) in gains))])
            seconds = self._measure(gains)
        # The user did not ask for these variants, so one that gives another result is only passed over.
        for each in sorted(gains, key=seconds.__getitem__):
            if not (difference := self._difference(plain, self._results(plain), each)):
                return each
            self._pass_over(each, difference)
        return plain

    def _pass_over(self, variant: _Choice, difference: str) -> None:
        identity = self._identities[variant]
        for each in [each for each, other in self._identities.items() if other == identity]:
            del self._identities[each]
            self._refused[each] = ValueError(f"it changes the result: {difference}")

    def _compile(self, variants: Sequence[_Choice]) -> list[_Choice]:
        """Compile and load variants, and return those that the compiler and the device accept."""
        for variant in variants:
            try:
                self._identities[variant] = self._prepare(*variant)
            except (DeviceLost, OutOfMemory):
                raise
            except (CompileError, DeviceError) as error:
                self._refused[variant] = error
        return [each for each in variants if each in self._identities]

    def _prepare(self, number: int, disabled: tuple[str, ...]) -> Hashable:
        call = self._call
        kernel, args = self._tunable.variant(number, call.args)
        kernel = kernel._as_tuned(disabled, self._configs[number].get(ASSEMBLER), call.device)
        if kernel._has_views(args):
            kernel, args, _ = kernel._adapt(args, call.device)
        assert kernel._variant is not None
        grid = kernel._grid(*call.grid(self._configs[number]))
        # The reference device has no code to tell its variants by.
        identity = kernel._variant._replace(noalias=True).artifact(call.device._backend).code or number, grid
        if identity not in self._candidates:
            immediates = kernel._pack_slowly(args[kernel._count :])
            route, buffers, _ = kernel._prepare(args[: kernel._count], call.device, self._uploaded)
            self._candidates[identity] = self._harness.on_copies(Dispatch(route.pipeline, buffers, immediates, grid))
            self._parameters[identity] = kernel._buffers
        return identity

    def _check_workgroups(self) -> None:
        sizes = {candidate.pipeline.signature.workgroup_size for candidate in self._candidates.values()}
        if len(sizes) > 1 and self._call.groups is not None and not callable(self._call.groups):
            problem = "differ in workgroup size, so one number of groups cannot suit them all"
            advice = "give threads=, or a function of the tuned values as groups="
            raise ValueError(f"the variants of {self._tunable.name} {problem}: {advice}")

    def _check_results(self, accepted: Sequence[_Choice]) -> list[_Choice]:
        """Return those that agree. The driver's assembler sets the standard, and only loomc's may fall short of it."""
        is_own = {each: self._configs[each[0]].get(ASSEMBLER) == LOOMC for each in accepted}
        first, *others = {self._identities[each]: each for each in sorted(accepted, key=is_own.__getitem__)}.values()
        expected = self._results(first) if others else {}
        for other in others:
            if (difference := self._difference(first, expected, other)) and is_own[other] and not is_own[first]:
                self._pass_over(other, difference)
            elif difference:
                values = " and ".join(str(dict(self._configs[number])) for number, _ in (first, other))
                problem = f"the variants of {self._tunable.name} disagree: with {values}, {difference}"
                advice = "If a buffer may depend on the tuned values, name it in autotune's may_differ"
                raise ValueError(f"{problem}. {advice}")
        return [each for each in accepted if each in self._identities]

    def _results(self, variant: _Choice) -> dict[str, Contents]:
        """What the parameters that it writes hold after the launch."""
        candidate = self._candidates[self._identities[variant]]
        self._harness.reset(candidate)
        self._call.device._backend.dispatch(*candidate)
        return {each.name: each for each in self._contents(variant, only_written=True)}

    def _contents(self, variant: _Choice, only_written: bool) -> list[Contents]:
        identity = self._identities[variant]
        pairs = zip(self._parameters[identity], self._candidates[identity].buffers, strict=True)
        wanted = [(each, buffer) for each, buffer in pairs if each.binding.written or not only_written]
        return [Contents(each.name, each.layout, self._harness.read(buffer)) for each, buffer in wanted]

    def _difference(self, first: _Choice, expected: dict[str, Contents], second: _Choice) -> str | None:
        """How the second variant's results differ from the first's, if by more than is legitimate."""
        found = self._results(second)
        same = {name for name in expected.keys() & found if np.array_equal(expected[name].raw, found[name].raw)}
        if not (differing := (expected.keys() | found) - same - set(self._may_differ)):
            return None
        self._harness.reset(self._candidates[self._identities[first]])
        inputs = self._contents(first, only_written=False)
        comparator = Comparator(inputs)
        for before in (each for each in inputs if each.name in differing):
            ours, theirs = (before._replace(raw=each.get(before.name, before).raw) for each in (expected, found))
            difference = comparator.difference(ours, theirs)
            reordered = difference and comparator.is_permutation(ours, theirs)
            if difference and not (reordered and any(map(self._depends_on_order, (first, second)))):
                return difference
        return None

    def _depends_on_order(self, choice: _Choice) -> bool:
        variant = self._tunable.variant(choice[0], self._call.args)[0]._variant
        assert variant is not None
        return depends_on_order(variant.builds.ir(variant.name, variant.options(self._call.device._backend), False))

    def _measure(self, variants: Sequence[_Choice]) -> dict[_Choice, float]:
        """Time these variants together. Only times from one such measurement are compared."""
        identities = list(dict.fromkeys(self._identities[each] for each in variants))
        times = self._harness.measure([self._candidates[each] for each in identities])
        self._call.device._backend.raise_failures()
        seconds = dict(zip(identities, times, strict=True))
        for candidate, taken in seconds.items():
            self._seconds[candidate] = min(taken, self._seconds.get(candidate, math.inf))
        return {each: seconds[self._identities[each]] for each in variants}
