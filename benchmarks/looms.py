"""Measures what the Support Loom gains: looms side by side, a pipeline, the reactive example, and a priority."""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import loomc
from loomc.runtime import DeviceUnavailable, Pool, Program, Stack

#: Each invocation takes as long as `rounds` says, whatever else the device does. Word 0 counts the dispatches.
_KERNEL = """
kernel(128) fn churn(mut globals: [u32], rounds: u32)
  let i = global_id().x
  let mut x = globals[i]
  for k in range(rounds)
    x = (x ^ x >> 7) * 1664525 + k
  end
  globals[i] = if i == 0 then globals[i] + 1 else x
end
"""
_WORKGROUP = 128
_EXAMPLE = Path(__file__).parents[1] / "examples" / "reactive_pipeline.py"


class Bench:
    def __init__(self, groups: int, rounds: int, repeats: int) -> None:
        self.kernel = loomc.compile(_KERNEL, lang="flow")["churn"]
        self.groups, self.rounds, self.repeats = groups, rounds, repeats

    def stage(self, pool: Pool, dispatches: int, priority: int = 0) -> tuple[Stack, Program]:
        stack = pool.stack(priority=priority)
        loom = stack.boot(globals_size=self.groups * _WORKGROUP, precision="u32")
        for _ in range(dispatches):
            loom.dispatch(self.kernel, self.rounds, groups=self.groups)
        return stack, loom.build()

    def seconds(self, work: Callable[[], object]) -> float:
        """The median, after a run that compiles."""
        return statistics.median([_seconds_of(work) for _ in range(self.repeats + 1)][1:])

    def check(self, stack: Stack, dispatches: int) -> None:
        if (counted := int(stack.main.globals[:1].numpy()[0])) != dispatches:
            sys.exit(f"error: a loom counted {counted} dispatches, not {dispatches}")

    def side_by_side(self, pool: Pool) -> None:
        stages = [self.stage(pool, 8) for _ in range(8)]

        def together() -> None:
            with pool.paused():
                for stack, program in stages:
                    stack.submit(program)
            for stack, _ in stages:
                stack.wait()

        in_turn, at_once = self.seconds(lambda: [program.run() for _, program in stages]), self.seconds(together)
        _report("eight looms: in turn, together", in_turn, at_once, "at least 4")
        stack, program = stages[0]
        _report(
            "one loom: its program, as a stack", self.seconds(program.run), self.seconds(lambda: stack.run(program))
        )
        for stack, _ in stages:
            self.check(stack, stack.main.dispatches)

    def pipeline(self, pool: Pool, messages: int) -> None:
        stages = [self.stage(pool, 4) for _ in range(3)]
        for (producer, _), (consumer, _) in pairwise(stages):
            producer.chain(consumer)

        def streamed() -> None:
            for _ in range(messages):
                stages[0][0].submit(stages[0][1])
            stages[-1][0].wait()

        in_turn = self.seconds(lambda: [stack.run(program) for _ in range(messages) for stack, program in stages])
        for stack, program in stages[1:]:
            stack.stream(program)
        _report("three stages: in turn, streamed", in_turn, self.seconds(streamed), "at least 2.2")
        self.check(stages[-1][0], stages[0][0].main.dispatches + 8)

    def priority(self, pool: Pool) -> None:
        long, chain = self.stage(pool, 200)
        whole = self.seconds(lambda: long.run(chain))
        urgent, short = self.stage(pool, 2, priority=1)
        _report("a long stack: in slices, whole", self.seconds(lambda: long.run(chain)), whole)
        alone, times = self.seconds(lambda: urgent.run(short)), list[float]()
        while len(times) < 3 * self.repeats:
            if len(times) % 3 == 0:
                long.wait()
                long.submit(chain)
            time.sleep(0.003)
            times.append(_seconds_of(lambda: urgent.run(short)))
        _report("a short stack: beside a long one, alone", statistics.median(times), alone, "at most 3")
        long.wait()
        self.check(long, 200 * (3 * self.repeats + 2))


def _seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _report(label: str, first: float, second: float, goal: str = "") -> None:
    print(f"{label:42}{first * 1e3:10.3f}{second * 1e3:10.3f}{first / second:8.2f}  {goal}".rstrip(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="short kernels and few repeats, for a CPU")
    parser.add_argument("--groups", type=int, help="workgroups in a dispatch (default: 13, a tenth of an H100's SMs)")
    options = parser.parse_args()
    try:
        device = loomc.device()
    except DeviceUnavailable as error:
        sys.exit(f"error: {error}")
    bench = Bench(options.groups or 1, 1000, 2) if options.small else Bench(options.groups or 13, 20_000, 9)
    print(f"{device.kind} ({device.name})\n{'':42}{'ms':>10}{'ms':>10}{'ratio':>8}  goal on a GPU")
    with Pool(device) as pool:
        bench.side_by_side(pool)
    with Pool(device) as pool:
        bench.pipeline(pool, 8 if options.small else 32)
    with Pool(device) as pool:
        bench.priority(pool)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(_EXAMPLE), "-o", f"{folder}/frames.png", *["--small"] * options.small]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    print("\n" + "\n".join(line for line in done.stdout.splitlines() if not line.startswith("wrote")))
    sys.exit(done.returncode)


if __name__ == "__main__":
    main()
