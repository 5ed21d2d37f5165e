"""Holds the SASS back end to the reference device: in its interpreter, and then on a GPU if there is one."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from loomc.backends.reflection import buffers_of
from loomc.backends.sass import architecture_for, assemble
from loomc.dialects import loom
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options
from loomc.runtime.device import Binding, Device, Signature
from loomc.runtime.devices import open_device
from loomc.support import targets
from loomc.support.sources import make_source
from tools.fuzz import interface
from tools.fuzz.compare import _GRID, Bench, Outcomes, _dispatch, _interpret, _specialized, judge
from tools.fuzz.interface import BATCH, Words
from tools.sass_device import InterpreterDevice

#: The values of `--device`.
ROUTES = ("sass", "sass-interpreter")


class Built(NamedTuple):
    code: bytes
    signature: Signature
    grid: Any

    def run(self, device: Device, given: dict[str, Words]) -> Words:
        return _dispatch(device, device.load(self.code, self.signature), given, self.grid)


class SassBench(Bench):
    """A batch of extended programs is compiled only once. Batches take turns at -O2, at -O0 and as a variant, and
    without a GPU, at the three architectures. A GPU gets only code that has been right in the interpreter.
    """

    def __init__(self, route: str, registers: int = 0, announce: Callable[[str], object] = lambda way: None) -> None:
        super().__init__(False, None, announce)
        self.device = open_device("cuda") if route == "sass" else None
        self.registers, self.interpreter = registers, InterpreterDevice()
        self.targets = (
            [targets.for_device(self.device)] if self.device else ["hopper", "ampere", "hopper", "volta", "hopper"]
        )

    def build(self, text: str, seed: int, uses_uniform: bool) -> Built:
        bound, turn = interface.bound(seed), seed // BATCH
        options = Options(0 if turn % 7 == 1 else 2, strict=True, noalias=interface.is_distinct(seed))
        if turn % 7 == 4:
            options = _specialized(seed, interface.inputs(seed), bound, uses_uniform)
        options = replace(options, backend="sass", target=self.targets[turn % len(self.targets)], missing=())
        compilation = Compilation(make_source(f"{seed}.wgsl", text), "wgsl", options)
        compilation.legalized()
        (kernel,) = compilation.kernels()
        code = assemble([kernel], architecture_for(compilation.settings.machine), registers=self.registers)
        slots = [loom.global_of(each).binding for each in buffers_of(kernel)]
        used = tuple(Binding(bound[at], 0, at, bound[at] == "params", at > 1) for at in slots)
        return Built(code, Signature("main", kernel.workgroup_size, 0, used, 0, frozenset()), kernel.grid or _GRID)

    def outcomes(self, text: str, seed: int) -> Outcomes:
        given, found = interface.inputs(seed), Outcomes()
        plain = Compilation(make_source(f"{seed}.wgsl", text), "wgsl", Options(0, strict=True))
        try:
            self.announce(way := "reference")
            found[way] = _interpret(plain, given, interface.bound(seed), 0, may_stray=True)
            self.announce(way := "interpreted")
            self.built = self.build(
                text, seed, any(loom.space_of(each) == "uniform" for each in plain.kernels()[0].args)
            )
            found[way] = self.built.run(self.interpreter, given)
            if self.device and not judge(found):
                self.announce(way := "GPU")
                found[way] = self.built.run(self.device, given)
        except Exception:
            found[way] = traceback.format_exc(limit=-2)
        return found
