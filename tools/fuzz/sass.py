"""Holds the SASS back end to the reference device: in its interpreter, and then on a GPU if there is one."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from dataclasses import replace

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

    def _options(self, seed: int, uses_uniform: bool) -> Options:
        turn = seed // BATCH
        options = Options(0 if turn % 7 == 1 else 2, strict=True, noalias=interface.is_distinct(seed))
        if turn % 7 == 4:
            options = _specialized(seed, interface.inputs(seed), interface.bound(seed), uses_uniform)
        return replace(options, backend="sass", target=self.targets[turn % len(self.targets)], missing=())

    def _run(self, device: Device, code: bytes, kernel: loom.FuncOp, seed: int) -> Words:
        bound, slots = interface.bound(seed), [loom.global_of(each).binding for each in buffers_of(kernel)]
        used = tuple(Binding(bound[at], 0, at, bound[at] == "params", at > 1) for at in slots)
        pipeline = device.load(code, Signature("main", kernel.workgroup_size, 0, used, 0, frozenset()))
        return _dispatch(device, pipeline, interface.inputs(seed), kernel.grid or _GRID)

    def outcomes(self, text: str, seed: int) -> Outcomes:
        source, found = make_source(f"{seed}.wgsl", text), Outcomes()
        plain = Compilation(source, "wgsl", Options(0, strict=True))
        try:
            self.announce(way := "reference")
            found[way] = _interpret(plain, interface.inputs(seed), interface.bound(seed), 0, may_stray=True)
            self.announce(way := "interpreted")
            options = self._options(seed, any(loom.space_of(each) == "uniform" for each in plain.kernels()[0].args))
            # The reference has no more use for the front end's IR.
            compilation = Compilation(source, "wgsl", options, lower=lambda request: plain.lowered())
            (kernel,) = loom.kernels(compilation.legalized())
            code = assemble([kernel], architecture_for(compilation.settings.machine), registers=self.registers)
            found[way] = self._run(self.interpreter, code, kernel, seed)
            if self.device and not judge(found):
                self.announce(way := "GPU")
                found[way] = self._run(self.device, code, kernel, seed)
        except Exception:
            found[way] = traceback.format_exc(limit=-2)
        return found
