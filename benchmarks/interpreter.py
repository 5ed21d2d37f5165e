"""Times .flow programs under `loomc run`, beside the same programs in plain Python, and checks that they agree."""

from __future__ import annotations

import io
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from environment import sized_parser

from loomc.cli.main import main

_PROGRAM = Path(__file__).with_name("interpreter.flow")


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def calls(n: int) -> int:
    total = 0
    for _ in range(n // 2000):
        total += fibonacci(15)
    return total


def sieve(n: int) -> int:
    composite, count = [0] * n, 0
    for i in range(2, n):
        if composite[i] == 0:
            count += 1
            j = i * i
            while j < n:
                composite[j] = 1
                j += i
    return count


def floats(n: int) -> float:
    """Its numbers are exact in f32, which Python does not have to round to."""
    x, total, i = [], 0.0, 0.0
    while i < n:
        x.append(i % 4.0 * 0.5)
        i += 1.0
    i = 0.0
    while i < len(x):
        total += x[int(i)] * x[int(i)] - 0.25
        i += 1.0
    return total


def words(n: int) -> int:
    counts: dict[str, int] = {}
    for i in range(n // 4):
        key = "w" + str(i * 7919 % 1000)
        counts[key] = counts[key] + 1 if key in counts else 1
    return counts["w0"]


def in_flow(name: str, size: int) -> float:
    with redirect_stdout(io.StringIO()) as output:
        status = main(["run", str(_PROGRAM), name, str(size)])
    if status:
        raise SystemExit(status)
    return float(output.getvalue())


def best(work: Callable[[], float], repeats: int) -> tuple[float, float]:
    """The result, and the least processor time. A .flow program's includes parsing and translating it."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


if __name__ == "__main__":
    size, repeats = (4000, 1) if sized_parser(__doc__).parse_args().small else (1_000_000, 5)
    print("| Program | .flow, ms | Python, ms | Ratio |\n|---|---|---|---|")
    for twin in (calls, sieve, floats, words):
        got, ours = best(partial(in_flow, twin.__name__, size), repeats)
        expected, theirs = best(partial(twin, size), repeats)
        if got != expected:
            raise SystemExit(f"{twin.__name__} gives {got} in .flow and {expected} in Python")
        print(f"| `{twin.__name__}` | {ours * 1e3:.0f} | {theirs * 1e3:.0f} | {ours / max(theirs, 1e-9):.1f} |")
