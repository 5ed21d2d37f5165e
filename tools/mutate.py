"""Compile mutated copies of source files, and report each that crashes loomc or takes too long.

python -m tools.mutate FILE_OR_FOLDER... [--suffix .flow] [--seconds 600] [--seed 0]
"""

from __future__ import annotations

import argparse
import contextlib
import io
import random
import re
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from pathlib import Path

from loomc.driver.compiler import Compilation
from loomc.driver.job import Job
from loomc.driver.options import Options
from loomc.support.diagnostics import CompileError
from loomc.support.sources import make_source, read_source

_PIECE = re.compile(r'//[^\n]*|"[^"\n]*"|\d[\w.]*|\w+|[^\S\n]+|[-+*/%&|<>=!]+|.|\n')
_ODDITIES = [
    "0",
    "-1",
    "1e38",
    "1e400",
    "4294967296",
    "0x",
    "9" * 30,
    "1.5",
    "true",
    "é",
    "\0",
    '"',
    "/*",
    "_",
    "[]",
    "()",
]
_PATIENCE = 30


def mutate(text: str, others: Sequence[str], rng: random.Random) -> str:
    """Mostly one piece for another of its kind, since such a file gets past the parser."""
    pieces = [each for each in _PIECE.findall(text) if not each.startswith("//")]
    donors = pieces + _PIECE.findall(rng.choice(others)) + _ODDITIES
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        at = rng.choice([index for index, each in enumerate(pieces) if each.strip(" \t")] or [0])
        old, choice = "".join(pieces[at : at + 1]), rng.random()
        if choice < 0.6:
            alike = [each for each in donors if each[:1].isalnum() == old[:1].isalnum() and each.strip()]
            pieces[at : at + 1] = [rng.choice(alike)]
        elif choice < 0.7:
            del pieces[at : at + rng.choice((1, 1, 3, 20))]
        elif choice < 0.8:
            start = rng.randrange(len(donors))
            pieces[at:at] = donors[start : start + rng.choice((1, 3, 12))]
        elif choice < 0.98:
            lines = "".join(pieces).split("\n")
            line = rng.randrange(len(lines))
            lines.insert(rng.randrange(len(lines)), lines.pop(line) if choice < 0.9 else lines[line])
            pieces = _PIECE.findall("\n".join(lines))
        else:
            del pieces[at:]
    return "".join(pieces)


def compiles(name: str, text: str) -> bool:
    """Whether it compiles. Anything but that or a message raises."""
    job = Job(make_source(name, text), Path(name).suffix[1:], Options())
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            job.build(lambda warning: warning.render(), cached=False)
    except CompileError as error:
        str(error)
        return False
    return True


def _give_up(*_: object) -> None:
    raise TimeoutError(f"no answer after {_PATIENCE} s of processor time")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--suffix", default=".wgsl", choices=(".wgsl", ".flow", ".mlir"))
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, default=Path("build/mutants"), help="where the failing files go")
    arguments = parser.parse_args()
    paths = [
        each
        for path in arguments.paths
        for each in (sorted(path.rglob(f"*{arguments.suffix}")) if path.is_dir() else [path])
    ]
    texts = [read_source(path).text for path in paths]
    Compilation.paranoid = True
    signal.signal(signal.SIGVTALRM, _give_up)
    rng, end = random.Random(arguments.seed), time.monotonic() + arguments.seconds
    tried, accepted, faults = 0, 0, set()
    while time.monotonic() < end:
        index = rng.randrange(len(paths))
        text = mutate(texts[index], texts, rng)
        tried += 1
        signal.setitimer(signal.ITIMER_VIRTUAL, _PATIENCE)
        try:
            accepted += compiles(str(paths[index]), text)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1][:2], type(error)
            if place not in faults:
                faults.add(place)
                arguments.save.mkdir(parents=True, exist_ok=True)
                saved = arguments.save / f"{arguments.seed}-{tried}{arguments.suffix}"
                saved.write_text(text, encoding="utf-8")
                print(f"{saved}, from {paths[index]}:\n{traceback.format_exc(limit=-3)}", flush=True)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print(f"{tried:,} mutants, of which {accepted:,} compiled; {len(faults)} kinds of fault")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
