"""Checks batches in worker processes, so that a driver which crashes or hangs costs only one batch."""

from __future__ import annotations

import gc
import multiprocessing
import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from loomc.driver.compiler import Compilation
from loomc.runtime import DeviceUnavailable
from tools.fuzz import grids
from tools.fuzz.compare import Bench, Disagreement, judge
from tools.fuzz.interface import kernel_text
from tools.fuzz.programs import generate
from tools.fuzz.sass import ROUTES, SassBench
from tools.fuzz.variants import VariantBench

_PATIENCE_SECONDS = 120
#: Cutting a line often makes a loop endless, so an edited program gets less.
_EDITED_SECONDS = 10
#: Drivers keep something of every pipeline, so a worker is replaced after this many batches.
_LIFETIME = 500
#: No program comes twice and each runs for microseconds, so caches, threads and wide vectors only cost time.
_DRIVER_SETTINGS = {
    "MESA_SHADER_CACHE_DISABLE": "true",
    "__GL_SHADER_DISK_CACHE": "0",
    "CUDA_CACHE_DISABLE": "1",
    "LP_NUM_THREADS": "1",
    "LP_NATIVE_VECTOR_WIDTH": "128",
    "LOOMC_CACHE": "",
}


class Settings(NamedTuple):
    extended: bool
    verify: bool
    device: str | None
    #: Whether to compare the variants of kernels over a grid instead.
    variants: bool = False
    #: For the SASS back end, the most registers that an invocation may have, or 0.
    registers: int = 0
    #: Whether those kernels over a grid are short ones.
    short: bool = False


def _serve(pipe: Connection, settings: Settings, stage: Any) -> None:
    for name, value in _DRIVER_SETTINGS.items():
        os.environ.setdefault(name, value)
    Compilation.paranoid = settings.verify

    def announce(way: str) -> None:
        stage.value = way.encode()

    bench: Bench | VariantBench
    try:
        if settings.device in ROUTES:
            bench = SassBench(settings.device, settings.registers, announce)
        elif settings.variants and settings.device:
            bench = VariantBench(settings.device, announce, settings.short)
        else:
            bench = Bench(not settings.extended, settings.device, announce)
    except DeviceUnavailable as error:
        raise SystemExit(f"error: {error}") from None
    # The IR is full of cycles, and looking for dead ones as often as Python does costs a tenth of the time.
    gc.set_threshold(100_000)
    with closing(bench):
        pipe.send(None)
        while True:
            seeds, text = pipe.recv()
            pipe.send(bench.check(seeds) if text is None else judge(bench.outcomes(text, seeds[0])))


class _Worker:
    def __init__(self, settings: Settings) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.stage: Any = context.RawArray("c", 64)
        self.process = context.Process(target=_serve, args=(theirs, settings, self.stage), daemon=True)
        self.process.start()
        theirs.close()
        #: The batch that it is on. There is none while it opens its devices.
        self.seeds: Sequence[int] = ()
        self.started, self.served = time.monotonic(), 0

    def give(self, seeds: Sequence[int], text: str | None = None) -> None:
        """A text takes the place of the seeds' programs, and gets their inputs."""
        self.seeds, self.started = seeds, time.monotonic()
        self.served += 1
        self.pipe.send((seeds, text))

    def culprit(self, fate: str) -> str:
        return f"{self.stage.value.decode()} ({fate})"

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


class Referee:
    """Judges edited texts of one batch, in a worker that it replaces as needed."""

    def __init__(self, settings: Settings, seeds: Sequence[int]) -> None:
        self._settings, self._seeds = settings, seeds
        self._worker: _Worker | None = None

    def odd(self, text: str) -> list[str]:
        if self._worker is None:
            self._worker = _Worker(self._settings)
            try:
                self._worker.pipe.recv()
            except (EOFError, OSError):
                raise SystemExit("a worker could not open its devices") from None
        worker, fate = self._worker, "hang"
        try:
            worker.give(self._seeds, text)
            if worker.pipe.poll(_EDITED_SECONDS):
                verdict = worker.pipe.recv()
                return list(verdict[0]) if verdict else []
        except (EOFError, OSError):
            fate = "crash"
        self.close()
        return [worker.culprit(fate)]

    def close(self) -> None:
        if self._worker:
            self._worker.stop()
        self._worker = None


def _text_of(seeds: Sequence[int], settings: Settings) -> str:
    if settings.variants:
        return "\n".join(grids.generate(seed, settings.short).text for seed in seeds)
    return kernel_text([generate(seed, settings.extended) for seed in seeds])


def check_all(
    batches: Sequence[Sequence[int]], settings: Settings, jobs: int, deadline: float
) -> Iterator[tuple[Sequence[int], list[Disagreement]]]:
    """Each batch with what was found in it."""
    pending = deque(batches)
    workers = [_Worker(settings) for _ in range(min(jobs, len(pending)))]
    while workers:
        ready = wait([each.pipe for each in workers], timeout=1)
        for worker in list(workers):
            seeds, fate = worker.seeds, None
            if worker.pipe in ready:
                try:
                    found = worker.pipe.recv()
                except (EOFError, OSError):
                    fate = "crash"
            elif time.monotonic() - worker.started > _PATIENCE_SECONDS:
                fate = "hang"
            else:
                continue
            if fate and not seeds:
                raise SystemExit("a worker could not open its devices")
            if fate:
                text = _text_of(seeds, settings)
                yield seeds, [Disagreement(list(seeds), [worker.culprit(fate)], "the worker did not answer", text)]
            elif seeds:
                yield seeds, found
            more = bool(pending) and time.monotonic() < deadline
            if more and not fate and worker.served < _LIFETIME:
                worker.give(pending.popleft())
                continue
            worker.stop()
            workers.remove(worker)
            if more:
                workers.append(_Worker(settings))
