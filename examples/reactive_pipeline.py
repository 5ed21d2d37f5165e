"""A pipeline that reads its own metrics in each frame and decides what to run, beside one that always runs it all.

Lamps come on and go off over a floor. The stages find the lit lamps, sum their light at each pixel, and develop the
picture. The sum takes only the lit lamps, and is skipped while none is. The pool's balancer shares out its pixels among
more looms if frames are long, and goes back to one loom if it measures that this does not pay.
"""

import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from common import command_line, new_figure, run, save

import loomc
from loomc import Array, f32, i32, vec4f
from loomc.runtime import Loom, Pool, Program


@loomc.jit
def reset(metrics: Array[i32]):
    metrics[0] = 0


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
def sum_all(registers: Array[vec4f], globals: Array[f32], lamps: int, side: int):
    pixel, total = loomc.global_id().x, 0.0
    if pixel < side * side:
        for k in range(lamps):
            total += light(registers[k], pixel, side)
        globals[pixel] = total


@loomc.jit
def sum_lit(registers: Array[vec4f], metrics: Array[i32], globals: Array[f32], lamps: int, side: int, first: int):
    pixel, total = first + loomc.global_id().x, 0.0
    for k in range(lamps, lamps + metrics[0]):
        total += light(registers[k], pixel, side)
    globals[pixel] = total


@loomc.jit
def develop(globals: Array[f32], pixels: int):
    """The picture follows the sums in the globals. This also clears the sums for the next frame."""
    i = loomc.global_id().x
    if i < pixels:
        globals[pixels + i] = (globals[pixels + i] + globals[i] / (1 + globals[i])) / 2
        globals[i] = 0


class Pipeline:
    def __init__(self, pool: Pool, lamps: loomc.DeviceArray, side: int) -> None:
        self.lamps, self.count, self.side, self.pixels = lamps, lamps.shape[0], side, side * side
        self.loom = pool.boot(reg_size=self.count // 4 + 1, globals_size=2 * self.pixels)
        self.balancer, self.programs, self.lit = pool.balancer(self.loom, threshold=0.0005), {}, 0

    def program(self, loom: Loom, *stages: str, share: range = range(0)) -> Program:
        """Built when it is first wanted."""
        if (key := (loom, stages, share)) not in self.programs:
            if not loom.heap:
                loom.set_heap(self.lamps)
            if "sense" in stages:
                loom.dispatch(reset, threads=1)
                loom.dispatch(sense, threads=self.count)
            if "all" in stages:
                loom.dispatch(sum_all, self.count, self.side, threads=self.pixels)
            if "lit" in stages:
                loom.dispatch(sum_lit, self.count, self.side, share.start, threads=len(share))
            if "develop" in stages:
                loom.dispatch(develop, self.pixels, threads=self.pixels)
            self.programs[key] = loom.build()
        return self.programs[key]

    def count_lit(self) -> int:
        """This waits for what has been launched."""
        return int(self.loom.metrics.bits[:1].numpy()[0])

    def fixed(self, level: float) -> None:
        self.loom.control[:1] = level
        self.program(self.loom, "sense", "all", "develop").run()

    def reactive(self, level: float) -> str:
        def start(loom: Loom, share: range) -> Program:
            loom.control[:1] = level
            return self.program(loom, "sense", "lit", *["develop"] * (len(share) == self.pixels), share=share)

        def finish(loom: Loom, share: range) -> None:
            if loom is not self.loom:
                self.loom.globals[share.start : share.stop] = loom.globals[share.start : share.stop]
                if share.stop == self.pixels:
                    self.program(self.loom, "develop").launch()
            if share.stop == self.pixels:
                self.lit = self.count_lit()

        # Waiting for the count in the middle of a frame is worth it only after a dark one.
        if not self.lit:
            self.loom.control[:1] = level
            self.program(self.loom, "sense").launch()
            if not self.count_lit():
                self.program(self.loom, "develop").run()
                self.balancer.run([], start)
                return "skip"
        looms = len(self.balancer.run(range(self.pixels), start, finish))
        return "split" if looms > 1 else "sparse" if self.lit < 0.2 * self.count else "dense"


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
        # The first time through compiles the kernels.
        play(*pipelines, levels)
        choices, times = play(*pipelines, levels)
    print(f"{count:,} lamps and {side} x {side} pixels on {loomc.device().name}: all {frames} pictures agree")
    print(f"{'ms a frame':<10}{'frames':>7}{'fixed':>10}{'reactive':>10}{'saved':>8}")
    rows = {choice: times[choices == choice] for choice in dict.fromkeys(choices)}
    for name, row in (rows | {"all": times}).items():
        fixed, reactive = row.mean(axis=0)
        print(f"{name:<10}{len(row):>7}{fixed:>10.3f}{reactive:>10.3f}{1 - reactive / fixed:>8.0%}")
    print(f"{events['open'] - 2} more looms were booted, and the balancer parked one {events['park']} times")
    plot(options.output, levels, choices, times)


if __name__ == "__main__":
    run(main)
