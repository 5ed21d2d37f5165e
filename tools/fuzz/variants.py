"""Runs a kernel over a grid as it stands and as several variants, which must all give the same bits."""

from __future__ import annotations

import math
import struct
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random
from typing import Any, NamedTuple

import numpy as np

from loomc.driver.job import Job
from loomc.driver.options import Options
from loomc.frontends import wgsl
from loomc.jit.variants import Builds, load_artifact
from loomc.runtime.device import upload
from loomc.runtime.devices import open_device
from loomc.support.plans import Launch, Plan
from loomc.support.sources import make_source
from tools.fuzz import grids
from tools.fuzz.compare import Disagreement, Outcomes, judge


class Case(NamedTuple):
    values: dict[str, int]
    groups: tuple[int, ...]
    buffers: dict[str, Any]
    is_aliased: bool


def _case(random: Random, size: Sequence[int]) -> Case:
    """The extents are often ragged, and the grid is sometimes larger or smaller than they need."""
    counts = [random.choice([1, 2, 4, 9, 16]), random.choice([1, 1, 3, 8]), random.choice([1, 1, 1, 2])]
    extents = [max(count * each - random.choice([0, 0, 1, 3, -2]), 1) for count, each in zip(counts, size, strict=True)]
    others = random.choice([0, 1, 1, 2]), random.choice([0, 1, 3, 4, 8, 21]), random.randint(0, 2)
    rng, cells = np.random.default_rng(random.getrandbits(32)), math.prod(extents)
    count = random.choice([cells, cells, 4 * cells + 64, cells // 2 + 1])
    buffers = {
        "a": (rng.normal(size=count) * (rng.random(count) < 0.9)).astype(np.float32),
        "keys": rng.integers(0, 1 << 32, cells, np.uint32),
        "out": rng.normal(size=2 * cells - random.choice([0, 0, 0, 1])).astype(np.float32),
        "mirror": rng.normal(size=2 * cells).astype(np.float32),
        "bins": rng.integers(-9, 9, grids.BINS, np.int32),
    }
    return Case(
        dict(zip(grids.INTEGERS, (*extents, *others), strict=True)), tuple(counts), buffers, random.random() < 0.3
    )


def _variant(random: Random, general: Options, case: Case) -> Options:
    """It knows some of the launch. One of the values that it assumes may have changed since."""
    assume = {name: value for name, value in case.values.items() if random.random() < 0.85}
    if assume and random.random() < 0.15:
        assume[random.choice(list(assume))] += 1
    sizes = {name: each.nbytes for name, each in case.buffers.items()}
    sizes["mirror"] = sizes["out" if case.is_aliased else "mirror"]
    launch = Launch((), tuple(sizes.items()), case.groups if random.random() < 0.9 else ())
    adjacent = random.choice([(1, 1, 1), (2, 1, 1), (4, 1, 1), (4, 2, 1), (1, 3, 1), (2, 1, 2)])
    strided = random.choice([(1, 1, 1), (2, 1, 1), (3, 1, 1), (2, 2, 1), (1, 2, 1)][: 2 if adjacent[0] > 2 else 5])
    size = random.choice([(), (), (32, 1, 1), (4, 4, 1)])
    plan = Plan(adjacent, strided, size, random.choice([1, 1, 1, 3]), random.choice([0, 0, 4]))
    return replace(general, assume=assume, launch=launch, plan=plan, disable=("partial-unroll",) * random.randint(0, 1))


class VariantBench:
    """Like `Bench`, for these kernels. A `short` one gets one variant instead of two."""

    def __init__(self, device: str, announce: Callable[[str], object] = lambda way: None, short: bool = False) -> None:
        self.device, self.announce, self.short = open_device(device), announce, short

    def close(self) -> None:
        self.device.close()

    def check(self, seeds: Sequence[int]) -> list[Disagreement]:
        texts = {seed: grids.generate(seed, self.short).text for seed in seeds}
        verdicts = {seed: judge(self.outcomes(text, seed)) for seed, text in texts.items()}
        return [Disagreement([seed], *verdict, texts[seed]) for seed, verdict in verdicts.items() if verdict]

    def outcomes(self, text: str, seed: int) -> Outcomes:
        random = Random(seed)
        case = _case(random, grids.generate(seed).workgroup_size)
        asked = Options(target=random.choice([None, "hopper"]), fp=random.choice(["contract"] * 5 + ["strict"]))
        # As .flow, its divisions and functions are accurate. lavapipe can take minutes to compile those.
        language = random.choice(["wgsl", "wgsl", "flow" if self.device.is_gpu else "wgsl"])
        builds = Builds(Job(make_source(f"{seed}.wgsl", text), language, asked, lower=wgsl.lower), False, self.device)
        general = replace(builds.suited(self.device), noalias=not case.is_aliased)
        ways = {"general": general}
        ways |= {f"variant {at}": _variant(random, general, case) for at in ((1,) if self.short else (1, 2))}
        outcomes: Outcomes = {}
        for name, options in ways.items():
            self.announce(name)
            try:
                outcomes[name] = self._run(builds, options, case)
            except Exception:
                outcomes[name] = f"{options.plan}: {traceback.format_exc(limit=-2)}"
        return outcomes

    def _run(self, builds: Builds, options: Options, case: Case) -> Any:
        device, artifact = self.device, builds.get(options).kernels["main"]
        buffers = {name: upload(device, each, False) for name, each in case.buffers.items()}
        buffers["p"] = upload(device, struct.pack("<6if", *case.values.values(), 0.37), True)
        bound = buffers | {"mirror": buffers["out"]} if case.is_aliased else buffers
        pipeline, grid = load_artifact(device, artifact), artifact.reflection["entry_points"][0]["launch"]["grid"]
        device.dispatch(pipeline, [bound[each.name] for each in pipeline.signature.bindings], b"", grid or case.groups)
        found = {name: np.empty_like(case.buffers[name]) for name in ("out", "mirror", "bins")}
        for name, values in found.items():
            device.read(buffers[name], values)
        # Which NaN an op gives is the hardware's choice.
        floats = [np.where(np.isnan(found[name]), np.float32("nan"), found[name]) for name in ("out", "mirror")]
        return np.concatenate([each.view(np.uint32) for each in (*floats, found["bins"])])[None]
