"""What can be tuned: the defines of a module's kernel, and the Const parameters of a `@loomc.jit` function."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from loomc.jit.function import Function
from loomc.jit.kernel import Kernel
from loomc.jit.module import build_module, make_options
from loomc.support.diagnostics import suggest

Config = Mapping[str, Any]


class TunableKernel:
    def __init__(self, kernel: Kernel, configs: Sequence[Config]) -> None:
        if kernel._variant is None:
            raise TypeError(f"{kernel.name} is an unchanged .spv file, so it cannot be compiled again to tune it")
        self.name, self._kernel, self._builds = kernel.name, kernel, kernel._variant.builds
        self.names = kernel.parameters
        if configs[0] and self._builds.job.lower:
            raise TypeError(f"{kernel.name} was not compiled from a file or a text, so it has no defines to tune")
        self._defines = [make_options({"defines": {**self._builds.asked.defines, **each}}).defines for each in configs]
        self._variants: dict[int, Kernel] = {}

    def bind(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        return self._kernel._arrange(args, named) if named or len(args) != self._kernel._arity else args

    def key(self, args: tuple[Any, ...]) -> Hashable:
        """What else of the arguments decides how it is compiled."""
        return None

    def variant(self, number: int, args: tuple[Any, ...]) -> tuple[Kernel, Sequence[Any]]:
        """The kernel of one config, and its arguments."""
        if number not in self._variants:
            self._variants[number] = self._compile(self._defines[number])
        return self._variants[number], args

    def _compile(self, defines: Config) -> Kernel:
        job, first = self._builds.job, self._builds.first
        # A front end that runs the user's code might make another kernel a second time.
        if repr(defines) == repr(job.options.defines) and (len(first.kernels) == 1 or first.snapshot is not None):
            return self._kernel
        # The module's other kernels need not be compiled again, and may not take these values.
        entry = self.name if len(first.kernels) > 1 else job.options.entry
        options = replace(job.options, defines=defines, entry=entry)
        kernel = build_module(job._replace(options=options), self._builds.cached)[self.name]
        if kernel.parameters != self._kernel.parameters:
            raise TypeError(f"with {dict(defines)}, {self.name} is {kernel!r} and takes other arguments")
        return kernel


class TunableFunction:
    """Its arguments are the function's, without those that are tuned."""

    def __init__(self, function: Function, configs: Sequence[Config]) -> None:
        self.name, self._function = function._name, function
        names = function._names
        self._tuned: Collection[str] = configs[0].keys()
        constants = [names[index] for index in function._layout.constants]
        for name in self._tuned:
            if name not in constants:
                hint = suggest(name, constants) or f"declare it as {name}: loomc.Const"
                raise TypeError(f"{self.name} has no Const parameter '{name}' to tune; {hint}")
        kept = [each for name, each in function._signature.parameters.items() if name not in self._tuned]
        self._signature, self._arity = function._signature.replace(parameters=kept), len(kept)
        self.names = tuple(self._signature.parameters)
        self._places = [[(at, each[name]) for at, name in enumerate(names) if name in each] for each in configs]

    def bind(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        if not named and len(args) == self._arity:
            return args
        if tuned := named.keys() & self._tuned:
            raise TypeError(f"argument '{min(tuned)}' of {self.name} is chosen by autotune, so a call leaves it out")
        return self._function._bind(self._signature, args, named)

    def key(self, args: tuple[Any, ...]) -> Hashable:
        function = self._function
        if len(function._layout.constants) == len(self._tuned):
            return None
        return function._key(self._whole(0, args))

    def variant(self, number: int, args: tuple[Any, ...]) -> tuple[Kernel, Sequence[Any]]:
        return self._function._resolve(self._whole(number, args))

    def _whole(self, number: int, args: tuple[Any, ...]) -> list[Any]:
        whole = list(args)
        for at, value in self._places[number]:
            whole.insert(at, value)
        return whole
