"""Finds the fastest variant of a launch: first among the user's values, then among the optimiser's passes."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loomc.driver import options
from loomc.jit.agreement import Contents, Judge, depends_on_order
from loomc.jit.devices import Device
from loomc.jit.races import Runner, Track
from loomc.jit.subjects import Config, FunctionSubject, KernelSubject
from loomc.runtime import DeviceError, DeviceLost, OutOfMemory
from loomc.runtime.grids import Grid
from loomc.support.diagnostics import CompileError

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
_Variant = tuple[int, tuple[str, ...]]


class Outcome(NamedTuple):
    config: int
    disabled: tuple[str, ...]
    seconds: float | None = None
    refusal: str | None = None


class Search:
    def __init__(
        self,
        subject: KernelSubject | FunctionSubject,
        configs: Sequence[Config],
        call: Call,
        may_differ: Collection[str],
    ) -> None:
        self._subject, self._configs, self._call, self._may_differ = subject, configs, call, may_differ
        self._track = Track(call.device)
        #: Variants with the same binary and grid are one runner.
        self._runners: dict[Hashable, Runner] = {}
        self._entered: dict[_Variant, Hashable] = {}
        self._seconds: dict[Hashable, float] = {}
        self._refused: dict[_Variant, Exception] = {}

    def run(self) -> list[Outcome]:
        """Every variant that was tried: the choice, and then the others from the fastest."""
        field = self._admit([(number, ()) for number in range(len(self._configs))])
        if not field:
            raise next(iter(self._refused.values()))
        self._check_workgroups()
        self._check_results(field)
        best = field[0]
        # The reference device's times say nothing of a kernel.
        if self._call.device.kind != "reference":
            seconds = self._race(field)
            best = self._drop_passes(min(field, key=seconds.__getitem__))
        found = [Outcome(*variant, self._seconds.get(runner)) for variant, runner in self._entered.items()]
        found.sort(key=lambda each: (each[:2] != best, each.seconds or 0))
        return found + [Outcome(*variant, None, str(error)) for variant, error in self._refused.items()]

    def _drop_passes(self, plain: _Variant) -> _Variant:
        """Each pass is left out alone, and then all those whose absence helped."""
        singles = self._admit([(plain[0], (name,)) for name in options.OPTIONAL_PASSES])
        singles = [each for each in singles if self._entered[each] != self._entered[plain]]
        if not singles:
            return plain
        seconds = self._race([plain, *singles])
        gains = [each for each in singles if seconds[each] < seconds[plain] * _WORTHWHILE]
        if len(gains) > 1:
            gains += self._admit([(plain[0], tuple(name for _, (name,) in gains))])
            seconds = self._race(gains)
        # The user did not ask for these variants, so one that gives another result is only passed over.
        for each in sorted(gains, key=seconds.__getitem__):
            if not (difference := self._difference(plain, self._results(plain), each)):
                return each
            del self._entered[each]
            self._refused[each] = ValueError(f"it changes the result: {difference}")
        return plain

    def _admit(self, variants: Sequence[_Variant]) -> list[_Variant]:
        """Those that compile, and that the device takes."""
        for variant in variants:
            try:
                self._entered[variant] = self._enter(*variant)
            except (DeviceLost, OutOfMemory):
                raise
            except (CompileError, DeviceError) as error:
                self._refused[variant] = error
        return [each for each in variants if each in self._entered]

    def _enter(self, number: int, disabled: tuple[str, ...]) -> Hashable:
        call = self._call
        kernel, args = self._subject.variant(number, call.args)
        kernel = kernel._without(disabled, call.device)
        assert kernel._origin is not None
        grid = kernel._grid(*call.grid(self._configs[number]))
        identity = kernel._origin._replace(noalias=True).artifact(call.device._backend).code, grid
        if identity not in self._runners:
            self._runners[identity] = self._track.enter(kernel, args, grid)
        return identity

    def _check_workgroups(self) -> None:
        sizes = {runner.pipeline.signature.workgroup_size for runner in self._runners.values()}
        if len(sizes) > 1 and self._call.groups is not None and not callable(self._call.groups):
            raise ValueError(
                f"the variants of {self._subject.name} differ in workgroup size, so one number of groups cannot suit "
                "them all: give threads=, or a function of the tuned values as groups="
            )

    def _check_results(self, field: Sequence[_Variant]) -> None:
        first, *others = {self._entered[each]: each for each in field}.values()
        expected = self._results(first) if others else {}
        for other in others:
            if difference := self._difference(first, expected, other):
                values = " and ".join(str(dict(self._configs[number])) for number, _ in (first, other))
                raise ValueError(
                    f"the variants of {self._subject.name} disagree: with {values}, {difference}. "
                    "If a buffer may depend on the tuned values, name it in autotune's may_differ"
                )

    def _results(self, variant: _Variant) -> dict[str, Contents]:
        return self._track.results(self._runners[self._entered[variant]])

    def _difference(self, first: _Variant, expected: dict[str, Contents], second: _Variant) -> str | None:
        """How the second variant's results differ from the first's, if by more than is legitimate."""
        found = self._results(second)
        same = {name for name in expected.keys() & found if np.array_equal(expected[name].raw, found[name].raw)}
        if not (doubtful := (expected.keys() | found) - same - set(self._may_differ)):
            return None
        inputs = self._track.inputs(self._runners[self._entered[first]])
        judge = Judge(inputs)
        for before in (each for each in inputs if each.name in doubtful):
            ours, theirs = (before._replace(raw=each.get(before.name, before).raw) for each in (expected, found))
            difference = judge.difference(ours, theirs)
            if difference and not (
                judge.is_permutation(ours, theirs) and any(map(self._depends_on_order, (first, second)))
            ):
                return difference
        return None

    def _depends_on_order(self, variant: _Variant) -> bool:
        origin = self._subject.variant(variant[0], self._call.args)[0]._origin
        assert origin is not None
        return depends_on_order(origin.builds.ir(origin.name, origin.options(self._call.device._backend), False))

    def _race(self, variants: Sequence[_Variant]) -> dict[_Variant, float]:
        """The seconds of each in this race. Only times from one race are compared."""
        noalias = list(dict.fromkeys(self._entered[each] for each in variants))
        seconds = dict(zip(noalias, self._track.race([self._runners[each] for each in noalias]), strict=True))
        for runner, taken in seconds.items():
            self._seconds[runner] = min(taken, self._seconds.get(runner, math.inf))
        return {each: seconds[self._entered[each]] for each in variants}
