"""A pipeline that reads its own metrics in each frame and decides what to run, beside one that always runs it all.

Lamps come on and go off over a floor. The stages find the lit lamps, sum their light at each pixel, and develop the
picture. The sum is skipped when none is lit, gets a kernel of its own size when few are, and is split over more looms
when most are. Looms share the device's one queue, so splitting shows the mechanism and its cost, and gains no time.
"""

import itertools
import math
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from common import command_line, new_figure, run, save

import loomc
from loomc import Array, Const, f32, i32, vec4f
from loomc.runtime import Pool


@loomc.jit
def sense(heap: Array[vec4f], control: Array[f32], registers: Array[vec4f], metrics: Array[i32]):
    """A lamp is x, y and the level that lights it. The registers get all lamps, and then a list of the lit ones."""
    i = loomc.global_id().x
    if i < len(heap):
        lamp = vec4f(heap[i].x, heap[i].y, max(control[0] - heap[i].z, 0), 0)
        registers[i] = lamp
        if lamp.z > 0:
            registers[len(heap) + loomc.atomic_add(metrics[0], 1)] = lamp


def light(lamp, pixel, side):
    dx, dy = pixel % side / side - lamp.x, pixel // side / side - lamp.y
    return lamp.z / (1 + 2000 * (dx * dx + dy * dy))


@loomc.jit
def sum_all(registers: Array[vec4f], globals: Array[f32], lamps: int, side: int, first: int, stop: int):
    pixel, total = first + loomc.global_id().x, 0.0
    if pixel < stop:
        for k in range(lamps):
            total += light(registers[k], pixel, side)
        globals[pixel] = total


@loomc.jit
def sum_few(registers: Array[vec4f], metrics: Array[i32], globals: Array[f32], lamps: int, side: int, MOST: Const):
    pixel, total = loomc.global_id().x, 0.0
    if pixel < side * side:
        for k in range(MOST):
            if k < metrics[0]:
                total += light(registers[lamps + k], pixel, side)
        globals[pixel] = total


@loomc.jit
def develop(globals: Array[f32], metrics: Array[i32], pixels: int):
    """The picture follows the sums in the globals. This also clears the sums and the count for the next frame."""
    i = loomc.global_id().x
    if i < pixels:
        globals[pixels + i] = (globals[pixels + i] + globals[i] / (1 + globals[i])) / 2
        globals[i] = 0
    if i == 0:
        metrics[0] = 0


class Pipeline:
    def __init__(self, pool: Pool, lamps: loomc.DeviceArray, side: int) -> None:
        self.pool, self.lamps, self.side, self.pixels = pool, lamps.shape[0], side, side * side
        self.shape = {"reg_size": self.lamps // 4 + 1, "globals_size": 2 * self.pixels}
        self.loom, self.programs = pool.boot(**self.shape), {}
        self.loom.set_heap(lamps)

    def program(self, *stages: str, most: int = 0):
        """Compiled and built when it is first wanted."""
        if (stages, most) not in self.programs:
            if "sense" in stages:
                self.loom.dispatch(sense, threads=self.lamps)
            if "all" in stages:
                self.loom.dispatch(sum_all, self.lamps, self.side, 0, self.pixels, threads=self.pixels)
            if "few" in stages:
                self.loom.dispatch(sum_few, self.lamps, self.side, most, threads=self.pixels)
            if "develop" in stages:
                self.loom.dispatch(develop, self.pixels, threads=self.pixels)
            self.programs[stages, most] = self.loom.build()
        return self.programs[stages, most]

    def fixed(self, level: float) -> None:
        self.loom.control[:1] = level
        self.program("sense", "all", "develop").run()

    def reactive(self, level: float) -> str:
        self.loom.control[:1] = level
        self.program("sense").launch()
        lit = int(self.loom.metrics.bits[:1].numpy()[0])
        # The pool boots looms for a demand that lasts, and parks those that stay idle.
        extra = self.pool.scale(3 if lit > 0.6 * self.lamps else 0, **self.shape)
        if lit == 0:
            self.program("develop").run()
            return "skip"
        if lit < 0.2 * self.lamps:
            self.program("few", "develop", most=4 ** math.ceil(math.log2(lit) / 2)).run()
            return "sparse"
        if not extra:
            self.program("all", "develop").run()
            return "dense"
        edges = np.linspace(0, self.pixels, len(extra) + 2, dtype=int)
        for loom, (first, stop) in zip([self.loom, *extra], itertools.pairwise(edges), strict=True):
            if loom in extra:
                loom.registers[:] = self.loom.registers
            loom.dispatch(sum_all, self.lamps, self.side, first, stop, threads=stop - first)
            loom.build().launch()
            if loom in extra:
                self.loom.globals[first:stop] = loom.globals[first:stop]
        self.program("develop").run()
        return "split"


def play(fixed: Pipeline, reactive: Pipeline, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's choice, and its milliseconds both ways. It compares every picture."""
    choices, times = [], []
    for frame, level in enumerate(levels):
        start = time.perf_counter()
        fixed.fixed(level)
        middle = time.perf_counter()
        choices.append(reactive.reactive(level))
        times.append((middle - start, time.perf_counter() - middle))
        found, expected = (each.loom.globals[each.pixels :].numpy() for each in (reactive, fixed))
        if not np.allclose(found, expected, rtol=1e-3, atol=1e-7):
            sys.exit(f"error: frame {frame} ({choices[-1]}) differs by {abs(found - expected).max():.2g}")
    return np.array(choices), 1e3 * np.array(times)


def plot(path: Path, levels: np.ndarray, choices: np.ndarray, times: np.ndarray) -> None:
    figure = new_figure(7, 5)
    above, below = figure.subplots(2, sharex=True, height_ratios=(1, 3))
    above.plot(100 * levels, "k")
    above.set(ylabel="Lamps lit, %", title=loomc.device().name)
    below.plot(times[:, 0], "k", linewidth=1, label="Fixed")
    for choice in dict.fromkeys(choices):
        below.bar(np.flatnonzero(choices == choice), times[choices == choice, 1], label=f"Reactive: {choice}")
    below.set(xlabel="Frame", ylabel="Milliseconds")
    figure.legend(loc="outside lower center", ncols=3)
    save(figure, path)


def main() -> None:
    small = "32 lamps and 24 pixels a side, not 4,096 and 512 on a GPU or 256 and 128 on a CPU"
    options = command_line(__doc__, small=small, picture="reactive_pipeline.png").parse_args()
    usual = (4096, 512, 120) if loomc.device().is_gpu else (256, 128, 120)
    count, side, frames = (32, 24, 28) if options.small else usual
    levels = np.interp(np.linspace(0, 1, frames), [0.05, 0.2, 0.35, 0.45, 0.65, 0.8], [0, 0.2, 1, 1, 0.2, 0])
    events = Counter()
    with Pool(loomc.device(), on_event=lambda event, _: events.update([event])) as pool:
        lamps = loomc.device().array(np.random.default_rng(1).random((count, 4), np.float32))
        pipelines = Pipeline(pool, lamps, side), Pipeline(pool, lamps, side)
        _, first_times = play(*pipelines, levels)
        events.clear()
        choices, times = play(*pipelines, levels)
    print(f"{count:,} lamps and {side} x {side} pixels on {loomc.device().name}: all {frames} pictures agree")
    print(f"{'ms a frame':<10}{'frames':>7}{'fixed':>10}{'reactive':>10}{'saved':>8}")
    rows = {choice: times[choices == choice] for choice in dict.fromkeys(choices)}
    for name, row in (rows | {"all": times}).items():
        fixed, reactive = row.mean(axis=0)
        print(f"{name:<10}{len(row):>7}{fixed:>10.3f}{reactive:>10.3f}{1 - reactive / fixed:>8.0%}")
    sizes = sorted(most for _, most in pipelines[1].programs if most)
    slowest = first_times[choices == "sparse", 1].max()
    print(f"kernels for at most {sizes} lamps; the first time through, a frame that made one took {slowest:.0f} ms")
    print(f"{events['open']} extra looms were taken from the pool, and {events['park']} were parked again")
    plot(options.output, levels, choices, times)


if __name__ == "__main__":
    run(main)
