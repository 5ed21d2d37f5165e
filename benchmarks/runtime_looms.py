"""Times a loom's chain of dispatches, from Python and from .flow, and the other costs of the runtime's objects."""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter

import loomc
from loomc.runtime import DeviceUnavailable, Pool

_KERNEL = """
kernel(1) fn add(mut globals: [u32], amount: u32)
  globals[0] += amount
end
"""
_PROGRAM = """
let COUNT = 1
let loom = loom_boot(1, 0, 1, "u32")
loom_prefetch(add)
let start = loom_elapsed_us()
for i in range(0, COUNT)
  loom_dispatch(loom, add, [i], 1)
end
let program = loom_build(loom)
let seconds = (loom_elapsed_us() - start) / 1000000.0
loom_run(program)
let total = loom_read(loom, 0, 1)[0]
print("{seconds:.6} {total}")
"""
ROUNDS = 5


def seconds_of(work: Callable[[], object]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start


def check(total: int, count: int) -> None:
    if total != (expected := count * (count - 1) // 2 % (1 << 32)):
        sys.exit(f"error: the chain gave {total}, not {expected}")


def from_python(pool: Pool, count: int) -> tuple[float, float]:
    kernel = loomc.compile(_KERNEL, lang="flow")["add"]
    with pool.boot(globals_size=1, precision="u32") as loom:
        loom.dispatch(kernel, 0, groups=1)
        loom.build().run()
        start = perf_counter()
        for amount in range(count):
            loom.dispatch(kernel, amount, groups=1)
        program = loom.build()
        built, ran = perf_counter() - start, seconds_of(program.run)
        check(int(loom.globals.numpy()[0]), count)
    return built, ran


def from_flow(count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "chain.flow").write_text(_KERNEL + _PROGRAM)
        command = [sys.executable, "-m", "loomc", "run", str(path), "-D", f"COUNT={count}"]
        seconds, total = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()
    check(int(total), count)
    return float(seconds)


def figures(pool: Pool, count: int, rounds: int) -> Iterator[tuple[str, float]]:
    built, ran = zip(*(from_python(pool, count) for _ in range(rounds)), strict=True)
    yield f"build {count:,} dispatches from Python", statistics.median(built)
    yield f"build {count:,} dispatches from .flow", statistics.median(from_flow(count) for _ in range(min(rounds, 3)))
    yield f"run {count:,} dispatches", statistics.median(ran)

    loom, mailbox, repeats = pool.boot(globals_size=2048), pool.mailbox(1024, 4), max(count // 100, 1)
    source, target, empty = loom.globals[:1024], loom.globals[1024:], loom.build()

    def mail() -> None:
        for _ in range(repeats):
            mailbox.send(source)
            mailbox.receive(target)
        empty.run()

    def boot() -> None:
        for _ in range(repeats):
            pool.boot(1, 256, 4096).close()
        empty.run()

    for label, work in ((f"send and receive {repeats:,} messages of 4 KiB", mail), (f"boot {repeats:,} looms", boot)):
        yield label, statistics.median(seconds_of(work) for _ in range(rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="one round of a short chain")
    count, rounds = (200, 1) if parser.parse_args().small else (100_000, ROUNDS)
    try:
        device = loomc.device()
    except DeviceUnavailable as error:
        sys.exit(f"error: {error}")
    print(f"{device.name:48} {'ms':>10}")
    with Pool(device) as pool:
        for label, seconds in figures(pool, count, rounds):
            print(f"{label:48} {seconds * 1e3:10.1f}")


if __name__ == "__main__":
    main()
