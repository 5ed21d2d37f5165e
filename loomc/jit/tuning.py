"""`loomc.autotune`: a kernel that chooses its fastest variant for each size of problem, and remembers it."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from loomc.driver import cache
from loomc.jit import devices, dlpack_tensors, pending
from loomc.jit.arrays import Device, DeviceArray
from loomc.jit.assemblers import ASSEMBLER, DRIVER, check_assembler
from loomc.jit.function import Function
from loomc.jit.kernel import Kernel
from loomc.jit.search import Call, Outcome, Search, TunedGrid
from loomc.jit.tunables import Config, TunableFunction, TunableKernel
from loomc.runtime import DeviceError
from loomc.runtime.grids import Grid, triple
from loomc.runtime.watchers import unwatched
from loomc.support import forks
from loomc.support.cache import read, write
from loomc.support.diagnostics import CompileError, suggest

#: How many choices of one kernel stay in memory. The disk has the rest.
_CHOICES = 256


class Trial(NamedTuple):
    """A variant that the autotuner tried, with its tuned values and its time."""

    values: Mapping[str, Any]
    #: The passes of the optimiser that it leaves out.
    disabled: tuple[str, ...]
    #: None if it was not timed.
    seconds: float | None
    #: Why it could not be compiled, launched or chosen, if so.
    refusal: str | None


class Tuned:
    """A kernel under `loomc.autotune`. It is called like that kernel, without the values that are tuned."""

    def __init__(self, kernel: Kernel | Function, configs: Sequence[Config], may_differ: Sequence[str] = ()) -> None:
        if not isinstance(kernel, (Kernel, Function)):
            raise TypeError(f"autotune takes a kernel, or goes above @loomc.jit, and this is a {type(kernel).__name__}")
        self.__doc__ = kernel.__doc__ if isinstance(kernel, Function) else None
        own = [{name: value for name, value in each.items() if name != ASSEMBLER} for each in configs]
        tunable = TunableKernel(kernel, own) if isinstance(kernel, Kernel) else TunableFunction(kernel, own)
        self._tunable, self._configs, self._may_differ = tunable, configs, may_differ
        for name in may_differ:
            if name not in tunable.names:
                hint = suggest(name, tunable.names) or f"it takes {', '.join(tunable.names)}"
                raise TypeError(f"{tunable.name} has no argument '{name}' that may differ; {hint}")
        self._known: dict[Hashable, list[Outcome]] = {}
        self._tuning = forks.lock()

    def __repr__(self) -> str:
        return f"<tuned kernel {self._tunable.name}>"

    def __call__(
        self,
        /,
        *args: Any,
        groups: TunedGrid = None,
        threads: TunedGrid = None,
        device: Device | str | None = None,
        **named: Any,
    ) -> None:
        """Launch the fastest variant. `groups` or `threads` may be a function of the dict of tuned values."""
        args = self._tunable.bind(args, named)
        if any(map(dlpack_tensors.is_tensor, args)):
            with dlpack_tensors.borrowed(self._tunable.name, self._tunable.names, args) as views:
                self(*views, groups=groups, threads=threads, device=device)
            return
        call = Call(args, groups, threads, devices.chosen_by(args, device))
        kernel, arguments, groups, threads = self._chosen(call, self._outcomes(call)[0])
        kernel._launch(arguments, groups, threads, call.device)

    def _chosen(self, call: Call, choice: Outcome) -> tuple[Kernel, Sequence[Any], Grid | None, Grid | None]:
        kernel, arguments = self._tunable.variant(choice.config, call.args)
        config = self._configs[choice.config]
        return kernel._as_tuned(choice.disabled, config.get(ASSEMBLER), call.device), arguments, *call.grid(config)

    def tune(
        self,
        /,
        *args: Any,
        groups: TunedGrid = None,
        threads: TunedGrid = None,
        device: Device | str | None = None,
        **named: Any,
    ) -> list[Trial]:
        """Tune for such a call without launching it, and return the trials, with the chosen variant first."""
        with dlpack_tensors.borrowed(self._tunable.name, self._tunable.names, self._tunable.bind(args, named)) as views:
            outcomes = self._outcomes(call := Call(views, groups, threads, devices.chosen_by(views, device)))
            if not call.device._backend.is_recording:
                kernel, arguments, groups, threads = self._chosen(call, outcomes[0])
                kernel._tune(arguments, groups, threads, call.device)
        return [Trial(dict(self._configs[each.config]), *each[1:]) for each in outcomes]

    def _outcomes(self, call: Call) -> list[Outcome]:
        sizes = _grid_class("groups", call.groups), _grid_class("threads", call.threads), *map(_size_class, call.args)
        key = call.device, self._tunable.key(call.args), sizes
        if found := self._known.get(key):
            return found
        with self._tuning:
            if key not in self._known:
                if len(self._known) >= _CHOICES:
                    del self._known[next(iter(self._known))]
                self._known[key] = self._recall(call, sizes)
            return self._known[key]

    def _recall(self, call: Call, sizes: object) -> list[Outcome]:
        entry = self._entry(call, sizes)
        if entry and (stored := read(entry)):
            return [Outcome(config, tuple(disabled), *rest) for config, disabled, *rest in json.loads(stored)]
        if call.device._backend.is_recording:
            raise DeviceError(f"cannot tune {self._tunable.name} while recording: call its tune method beforehand")
        # A tape must see the expressions that the trials would evaluate, and not the trials.
        pending.force_all(call.device._backend)
        with unwatched():
            outcomes = Search(self._tunable, self._configs, call, self._may_differ).run()
        if entry and outcomes[0].seconds is not None:
            write(entry, json.dumps(outcomes).encode())
        return outcomes

    def _entry(self, call: Call, sizes: object) -> Path | None:
        """The first variant that compiles stands for the source, the options and the constants that are not tuned."""
        backend = call.device._backend
        machine = backend.kind, backend.name, backend.chip, backend.limits, sorted(backend.features)
        configs = re.sub(r" at 0x\w+", "", repr([dict(each) for each in self._configs]))
        for number in range(len(self._configs)):
            try:
                variant = self._tunable.variant(number, call.args)[0]._variant
            except CompileError:
                continue
            if variant and variant.builds.cached:
                key = cache.key_for(variant.builds.job.key, variant.name, configs, self._may_differ, machine, sizes)
                return cache.entry_for(key)
            break
        return None


def autotune(
    *configs: Config, may_differ: str | Iterable[str] = (), **choices: Iterable[Any]
) -> Callable[[Kernel | Function], Tuned]:
    """Tune a kernel over the optimiser's passes and over these values, which must all give the same result.

    The names are Const parameters of a `@loomc.jit` function, or defines of a module's kernel. Every combination
    of `choices` is tried with each of `configs`, which are dicts of values that go together. `may_differ` names
    the buffers, such as scratch memory, whose contents are allowed to depend on them.

    `assembler=["driver", "loomc"]` also tries loomc's own machine code on a cuda device.
    """
    for each in configs:
        if not isinstance(each, Mapping):
            raise TypeError(f"autotune takes dicts of values, not a {type(each).__name__}: use autotune(...)(kernel)")
        if each.keys() != configs[0].keys() or each.keys() & choices:
            raise ValueError("the dicts of autotune must all have the same names, and none that is also a keyword")
    lists: list[list[Any]] = []
    for name, values in choices.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(f"autotune needs a list of values for '{name}', not {values!r}")
        lists.append([(name, value) for value in values])
        if not lists[-1]:
            raise ValueError(f"autotune has no values for '{name}'")
    combinations = itertools.product(configs or [{}], *lists)
    combined = [MappingProxyType({**config, **dict(chosen)}) for config, *chosen in combinations]
    for each in combined:
        check_assembler(each.get(ASSEMBLER, DRIVER))
    exempt = [may_differ] if isinstance(may_differ, str) else sorted(may_differ)
    return lambda kernel: Tuned(kernel, combined, exempt)


@lru_cache(1024)
def _magnitudes(extents: tuple[int, ...]) -> tuple[int, ...]:
    """Sizes are of one class if they round up to the same power of two."""
    return tuple([(each - 1).bit_length() if each else -1 for each in extents])


def _size_class(arg: object) -> Hashable:
    if isinstance(arg, (DeviceArray, np.ndarray)):
        return arg.dtype, _magnitudes(arg.shape)
    return _magnitudes((len(arg),)) if isinstance(arg, (list, bytes, bytearray)) else None


def _grid_class(name: str, grid: Grid | Callable[[Config], Grid] | None) -> Hashable:
    return None if grid is None else "computed" if callable(grid) else _magnitudes(triple(name, grid))
