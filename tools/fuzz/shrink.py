"""Cuts a random program down to the lines that a disagreement needs.

    python -m tools.fuzz.shrink SEED [SEED ...] [--extended] [--device D] [--seconds T]

Several seeds are one batch that fails only together. The smallest program is printed.
"""

from __future__ import annotations

import argparse
import re
import sys
import time
from collections.abc import Callable
from contextlib import closing

from tools.fuzz.interface import BATCH, kernel_text
from tools.fuzz.programs import generate
from tools.fuzz.workers import Referee, Settings

#: Lines that keep invocations off each other's memory. Without them a program would disagree by a race.
_NEEDED = re.compile(r"\blane = |Barrier\(|workgroupUniformLoad\(")


def _without(lines: list[str], at: int) -> list[str] | None:
    """The program without the statement or block that starts at a line, if it may go."""
    depth = 0
    for end in range(at, len(lines)):
        depth += lines[end].count("{") - lines[end].count("}")
        if depth < 0 or _NEEDED.search(lines[end]):
            break
        if not depth:
            return lines[:at] + lines[end + 1 :]
    return None


def shrink(text: str, still_fails: Callable[[str], bool], deadline: float = float("inf")) -> str:
    """Cut statements until none can go. The last go first, since they use the earlier ones."""
    lines, before = text.splitlines(keepends=True), None
    while lines != before:
        before = lines
        for at in reversed(range(len(lines))):
            cut = _without(lines, at)
            if cut and time.monotonic() < deadline and still_fails("".join(cut)):
                lines = cut
    return "".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tools.fuzz.shrink", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("seeds", type=int, nargs="+", metavar="SEED")
    parser.add_argument("--extended", action="store_true", help="as it was given to tools.fuzz")
    parser.add_argument("--device", choices=("vulkan", "cuda"), default="vulkan")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="try no more cuts after this long")
    arguments = parser.parse_args()
    seeds, deadline = sorted(set(arguments.seeds)), time.monotonic() + arguments.seconds
    if seeds[0] < 0 or seeds[0] // BATCH != seeds[-1] // BATCH:
        parser.error("the seeds must be of one batch, and not negative")
    text = kernel_text([generate(seed, arguments.extended) for seed in seeds])
    with closing(Referee(Settings(arguments.extended, verify=False, device=arguments.device), seeds)) as referee:
        odd = referee.odd(text)
        if not odd:
            print("every way of running it agrees", file=sys.stderr)
            return 1
        # A cut that makes an endless loop or an error fails on the reference device, which is another verdict.
        smallest = shrink(text, lambda cut: referee.odd(cut) == odd, deadline)
    print(f"// odd one out: {', '.join(odd)}\n{smallest}", end="")
    return 0


if __name__ == "__main__":
    sys.exit(main())
