"""Run random WGSL programs on the simulated fabric, and compare their bits with the reference device's.

    python -m tools.fuzz.fabric --count N [--seed S] [--channels]

They are the extended programs of `tools.fuzz`, without 64-bit types. Those that do not fit are left out.
"""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Iterator
from itertools import count, islice

import loomc
from loomc.cosim import Simulator
from loomc.runtime import Policy, Session, SessionError
from loomc.runtime.sessions.comparison import Comparison
from tools.fuzz import interface
from tools.fuzz.programs import Generator


class _Generator(Generator):
    def __init__(self, seed: int) -> None:
        super().__init__(seed, extended=True)
        self.scalars = [each for each in self.scalars if each.bits <= 32]


def verdicts(session: Session, first: int) -> Iterator[tuple[int, Comparison]]:
    """Each program that fits the fabric, by its seed, in an epoch of its own."""
    for seed in count(first):
        if "var<workgroup>" in (text := interface.kernel_text([_Generator(seed).program()])):
            continue
        buffers = {name: bytearray(words) for name, words in interface.inputs(seed).items()}
        bound = dict(zip((*interface.PLAIN, *interface.ALIASES), interface.bound(seed), strict=True))
        # Indices are out of bounds on purpose.
        with warnings.catch_warnings(action="ignore", category=loomc.KernelWarning):
            module = loomc.compile(text, opt=seed % 5 and 2, cache=False)
            try:
                session.load(module)
            except SessionError as error:
                if "the fabric has run out of" not in error.message:
                    raise
                continue
            args = [buffers[bound[name]] for name in module["main"].parameters]
            verdict = session.compare("main", *args, groups=interface.GROUPS, policy=Policy.exact())
        yield seed, verdict


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tools.fuzz.fabric", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--channels", action="store_true", help="build the fabric without host memory")
    arguments = parser.parse_args()
    wrong, seed = 0, arguments.seed - 1
    with Simulator(host_memory=not arguments.channels) as simulator, Session(simulator.address, timeout=60) as session:
        for seed, verdict in islice(verdicts(session, arguments.seed), arguments.count):
            if not verdict:
                wrong += 1
                print(f"seed {seed}: {verdict}", flush=True)
    unfit = seed + 1 - arguments.seed - arguments.count
    print(f"{arguments.count} programs, {wrong} disagreements; {unfit} more did not fit the fabric")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
