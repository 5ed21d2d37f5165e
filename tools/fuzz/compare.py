"""Runs one kernel every way there is, and says which ways disagree."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from random import Random
from typing import Any, NamedTuple

import numpy as np

from loomc.backends import reference, spirv_tools
from loomc.dialects import loom
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options
from loomc.runtime.device import Binding, Device, Pipeline, Signature
from loomc.runtime.devices import open_device
from loomc.support.diagnostics import Report
from loomc.support.plans import Launch, Plan
from loomc.support.sources import make_source
from tools.fuzz import interface
from tools.fuzz.interface import BATCH, GROUPS, Words
from tools.fuzz.programs import generate

#: What stands in for the leftovers that a GPU has in workgroup memory.
_LEFTOVERS = 0x41
_GRID = GROUPS, 1, 1

#: For each way of running, the results or why there are none.
Outcomes = dict[str, "Words | str"]


class Disagreement(NamedTuple):
    seeds: list[int]
    #: The ways of running that failed, or that differ from the largest group that agrees.
    odd: list[str]
    detail: str
    text: str


class Bench:
    """The devices of one process. Without `naga`, it runs the extended programs.

    `device` is "vulkan" or "cuda". With None it needs no driver, and only interprets the IR around the passes.
    `announce` hears of each way of running before it starts, so that a crash can be laid at its door.
    """

    def __init__(
        self, naga: bool, device: str | None = "vulkan", announce: Callable[[str], object] = lambda way: None
    ) -> None:
        self.device = open_device(device) if device else None
        self.backend = "ptx" if device == "cuda" else "spirv"
        self.announce = announce
        self.naga: Any = open_device("wgpu") if naga else None

    def close(self) -> None:
        for device in filter(None, (self.device, self.naga)):
            device.close()

    def check(self, seeds: Sequence[int]) -> list[Disagreement]:
        """Run programs of one batch together, and if anything is amiss, each alone."""
        text = interface.kernel_text([generate(seed, extended=not self.naga) for seed in seeds])
        verdict = judge(self.outcomes(text, seeds[0]))
        if verdict is None:
            return []
        alone = [found for seed in seeds for found in self.check([seed])] if len(seeds) > 1 else []
        return alone or [Disagreement(list(seeds), *verdict, text)]

    def outcomes(self, text: str, seed: int) -> Outcomes:
        given, source = interface.inputs(seed), make_source(f"{seed}.wgsl", text)
        # WebGPU forbids binding one buffer twice.
        bound = interface.PLAIN if self.naga else interface.bound(seed)
        levels = Options(0, strict=True), _tuned(seed)
        plain, optimized = (Compilation(source, "wgsl", replace(each, backend=self.backend)) for each in levels)
        bindings = [Binding(name, 0, index, name == "params", index > 1) for index, name in enumerate(bound)]
        signature = Signature("main", interface.workgroup_size(seed), 0, tuple(bindings), 0, frozenset())

        def compiled(device: Device, compilation: Compilation) -> Words:
            code, reflection = compilation.artifact()
            if self.backend == "spirv":
                spirv_tools.validate(code)
            used = tuple(bindings[each["binding"]] for each in reflection["entry_points"][0]["bindings"])
            (kernel,) = compilation.kernels()
            # A driver may crash on a type that it lacks.
            types = frozenset({"f16", "f64", "int64"}.intersection(reflection["features"]))
            own = signature._replace(bindings=used, workgroup_size=kernel.workgroup_size, features=types)
            return _dispatch(device, device.load(code, own), given, kernel.grid or _GRID)

        def legalized(compilation: Compilation) -> Words:
            compilation.legalized()
            return _interpret(compilation, given, bound, _LEFTOVERS, may_stray=False)

        @cache
        def variant() -> Compilation:
            uses_uniform = any(loom.space_of(each) == "uniform" for each in plain.kernels()[0].args)
            options = _specialized(seed, given, bound, uses_uniform)
            return Compilation(source, "wgsl", replace(options, backend=self.backend))

        ways: dict[str, Callable[[], Words]] = {
            # This one comes first, while the module is still as the front end made it.
            "reference": lambda: _interpret(plain, given, bound, 0, may_stray=not self.naga),
            # What the driver gets at -O2. It tells faults in passes from faults further down, and it sees
            # a missing bounds check or missing zeros even where the device happens to hide them.
            "legalized": lambda: legalized(optimized),
        }
        if device := self.device:
            ways |= {"O0": lambda: compiled(device, plain), "O2": lambda: compiled(device, optimized)}
        if not self.naga:
            ways["specialized"] = lambda: legalized(variant())
            ways |= {"variant": lambda: compiled(device, variant())} if device else {}

        def translated(backend: str) -> Words:
            exported = Options(0 if seed // BATCH % 4 == 3 else 2, strict=True, target="wgpu", backend=backend)
            code, reflection = Compilation(source, "wgsl", exported).artifact()
            used = tuple(bindings[each["binding"]] for each in reflection["entry_points"][0]["bindings"])
            own = signature._replace(bindings=used)
            pipeline = self.naga.load_wgsl(code.decode(), own) if backend == "wgsl" else self.naga.load(code, own)
            return _dispatch(self.naga, pipeline, given)

        if naga := self.naga:
            ways |= {f"exported {each}": partial(translated, each) for each in ("wgsl", "spirv")}
            ways["naga"] = lambda: _dispatch(
                naga, naga.load_wgsl(interface.with_explicit_zeros(text), signature), given
            )
        outcomes: Outcomes = {}
        for name, way in ways.items():
            self.announce(name)
            if name == "naga" and (verdict := judge(outcomes)):
                # naga aborts the process when it panics, which must not hide what has been found.
                self.announce(f"naga, after {verdict[0][0]} disagreed")
            try:
                outcomes[name] = way()
            except Exception:
                outcomes[name] = traceback.format_exc(limit=-2)
        return outcomes


def _tuned(seed: int) -> Options:
    """Batches take turns through the targets that tune most. None counts on what a device may lack."""
    target = ("generic", "hopper", "generic", "rdna")[seed // BATCH % 4]
    return Options(strict=True, target=target, missing=("dot4", "fuses"), noalias=interface.is_distinct(seed))


def _specialized(seed: int, given: dict[str, Words], bound: Sequence[str], uses_uniform: bool) -> Options:
    """For the launch that it gets, with a random plan. What it assumes of the uniform is sometimes wrong."""
    random = Random(seed // BATCH)
    sizes = [
        (name, given[buffer].nbytes) for name, buffer in zip([*interface.PLAIN, *interface.ALIASES], bound, strict=True)
    ]
    adjacent, strided = ((random.choice([1, 1, 2, 3]), random.choice([1, 1, 1, 2]), 1) for _ in range(2))
    size = random.choice([(), (), (4, 1, 1), (2, 2, 2)])
    plan = Plan(
        adjacent, strided if adjacent[1] == 1 else (1, 1, 1), size, random.choice([1, 1, 2]), random.choice([0, 2])
    )
    assume = {"m0": int(given["params"][0]) ^ (random.random() < 0.2)} if uses_uniform else {}
    return replace(_tuned(seed), launch=Launch((), tuple(sizes), _GRID), plan=plan, assume=assume)


def judge(outcomes: Outcomes) -> tuple[list[str], str] | None:
    """The odd ones out and what is odd about them, or None if all agree."""
    results = {name: each for name, each in outcomes.items() if not isinstance(each, str)}
    camps: dict[bytes, list[str]] = {}
    for name, words in results.items():
        camps.setdefault(words.tobytes(), []).append(name)
    # A variant has been through all the same passes, so it has no vote.
    votes = {name for name in outcomes if not name.startswith(("specialized", "variant", "exported"))}
    majority = max(camps.values(), key=lambda camp: (len(votes.intersection(camp)), "reference" in camp), default=[])
    odd = [name for name in outcomes if name not in majority]
    if not odd:
        return None
    found = outcomes[odd[0]]
    if isinstance(found, str):
        return odd, f"{odd[0]} failed: {found}"
    expected = results[majority[0]]
    at = tuple(np.argwhere(found != expected)[0])
    return odd, f"word {at[1]} is {found[at]:#x} for {odd[0]} and {expected[at]:#x} for {', '.join(majority)}"


def _interpret(
    compilation: Compilation, given: dict[str, Words], bound: Sequence[str], leftovers: int, may_stray: bool
) -> Words:
    buffers, report = {name: words.copy() for name, words in given.items()}, Report()
    (kernel,) = compilation.kernels()
    memory = {
        op.result: buffers[bound[op.binding]].view(np.uint8)
        for op in kernel.block.contents()
        if isinstance(op, loom.GlobalOp) and 0 <= op.binding < len(bound)
    }
    reference.execute(kernel, memory, kernel.grid or _GRID, report, leftovers)
    for warning in report.warnings:
        if not (may_stray and warning.message.startswith("out-of-bounds")):
            raise AssertionError(warning.render())
    return interface.results(buffers)


def _dispatch(device: Device, pipeline: Pipeline, given: dict[str, Words], grid: Any = _GRID) -> Words:
    buffers = {name: device.allocate(words.nbytes) for name, words in given.items()}
    for name, words in given.items():
        device.write(buffers[name], words)
    device.dispatch(pipeline, [buffers[each.name] for each in pipeline.signature.bindings], b"", grid)
    found = {name: np.empty_like(given[name]) for name in interface.OUTPUTS}
    for name, words in found.items():
        device.read(buffers[name], words)
    return interface.results(found)


def batches(first: int, count: int) -> list[range]:
    """The seeds from `first` on, cut where a batch ends."""
    starts = range(first - first % BATCH, first + count, BATCH)
    return [range(max(start, first), min(start + BATCH, first + count)) for start in starts]


def run(first: int, count: int, naga: bool, device: str = "vulkan") -> list[Disagreement]:
    """Check a run of seeds in this process."""
    with closing(Bench(naga, device)) as bench:
        return [found for seeds in batches(first, count) for found in bench.check(seeds)]
