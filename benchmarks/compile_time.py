"""Times the compiler, each figure beside its goal. Times are CPU seconds, and the least of several runs."""

from __future__ import annotations

import argparse
import gc
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from time import process_time
from typing import NamedTuple

from loomc.driver.job import Job
from loomc.driver.options import Options
from loomc.support.diagnostics import CompileError, Source
from loomc.support.sources import read_source

_KERNELS = Path(__file__).parent / "kernels"
#: The parts of xDSL that any compiler on it needs, and lark.
_IMPORTS = "import xdsl.dialects.builtin, xdsl.parser, xdsl.printer, xdsl.passes, lark"
#: The kernel that the commands compile.
_COMMANDED = _KERNELS / "softmax.wgsl"

_HEAD = """@group(0) @binding(0) var<storage, read_write> data: array<f32>;
{functions}
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {{
  var x = data[id.x];
{body}
  data[id.x] = x;
}}"""
#: Ways for a source to grow: a function and a statement that are repeated, with their number for N.
_GROWTHS = {
    "arithmetic": ("", "let vN = x * N.5 + 1; x = vN * vN - x;"),
    "loads and stores": ("", "x += data[id.x + N]; data[id.x * N + 1] = x;"),
    "branches": ("", "var vN = x; if x > N { vN = data[N]; } else { x *= 2; } x += vN;"),
    "loops": ("", "for (var i = 0u; i < id.y; i++) { x = x * data[i + N] + 1; }"),
    "functions": ("fn stepN(x: f32) -> f32 { if x < N { return 1; } return x * x + N; }", "x = stepN(x);"),
}


class Figure(NamedTuple):
    label: str
    value: float
    unit: str
    goal: float | None = None


def build(source: Source) -> None:
    Job(source, "wgsl", Options()).build(lambda warning: None, cached=False)


def least(works: Sequence[Callable[[], object]], runs: int, clock: Callable[[], float] = process_time) -> list[float]:
    """The works take turns, so that a busy moment does not fall on one of them alone."""
    samples: list[list[float]] = [[] for _ in works]
    for _ in range(runs):
        for work, taken in zip(works, samples, strict=True):
            gc.collect()
            start = clock()
            work()
            taken.append(clock() - start)
    return [min(each) for each in samples]


def warm(sources: Sequence[Source], runs: int) -> list[float]:
    return least([lambda each=each: build(each) for each in sources], runs)


def own_kernels(runs: int) -> Iterator[Figure]:
    sources = [read_source(path) for path in sorted(_KERNELS.glob("*.wgsl"))]
    rates = []
    for source, seconds in zip(sources, warm(sources, runs), strict=True):
        name, lines = Path(source.name).name, source.text.count("\n")
        rates.append(seconds / lines)
        yield Figure(f"{name}, {lines} lines, warm", seconds * 1e3, "ms", 1500 if name == "sgemm.wgsl" else None)
    yield Figure("their median for 100 lines", statistics.median(rates) * 1e5, "ms", 50)


def shaders(folder: Path, runs: int) -> Iterator[Figure]:
    sources = []
    for path in sorted(folder.rglob("*.wgsl")):
        try:
            source = read_source(path)
            if 80 <= source.text.count("\n") <= 120:
                build(source)
                sources.append(source)
        except CompileError:
            continue
    if not sources:
        sys.exit(f"error: {folder} has no shader of 80 to 120 lines that compiles")
    seconds = sorted(warm(sources, runs))
    yield Figure(f"median of {len(sources)} shaders of 80 to 120 lines", statistics.median(seconds) * 1e3, "ms", 50)
    yield Figure("their 90th percentile", seconds[len(seconds) * 9 // 10] * 1e3, "ms")


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def commands(runs: int) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:

        def python(*args: object, cache: str = folder) -> None:
            # An installed package has its bytecode, which a checkout may lack.
            environment = os.environ | {"LOOMC_CACHE": cache, "PYTHONPYCACHEPREFIX": folder}
            environment.pop("PYTHONDONTWRITEBYTECODE", None)
            subprocess.run([sys.executable, *map(str, args)], env=environment, check=True)

        command = "-m", "loomc", _COMMANDED, "-o", Path(folder) / "out.spv"
        python(*command)
        works = [
            lambda: python("-c", _IMPORTS),
            lambda: python(*command, cache=tempfile.mkdtemp(dir=folder)),
            lambda: python(*command, "--no-cache"),
            lambda: python(*command),
        ]
        baseline, first, cold, cached = least(works, runs, _children_seconds)
    yield Figure("importing xDSL and lark", baseline * 1e3, "ms")
    yield Figure("the first command ever, which makes the parser", first / baseline, "x that")
    yield Figure("a cold command", cold / baseline, "x that", 2)
    yield Figure("a cached command", cached / baseline, "x that", 0.5)


def grown(growth: tuple[str, str], count: int) -> Source:
    functions, body = ("\n".join(part.replace("N", str(number)) for number in range(count)) for part in growth)
    return Source("grown.wgsl", _HEAD.format(functions=functions, body=body))


def peak_bytes(source: Source) -> int:
    gc.collect()
    tracemalloc.start()
    build(source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def scaling(count: int, runs: int) -> Iterator[Figure]:
    for name, growth in _GROWTHS.items():
        small, large = grown(growth, count), grown(growth, 10 * count)
        before, after = warm([small, large], runs)
        yield Figure(f"ten times the {name}: time", after / before, "x", 12)
        yield Figure(f"ten times the {name}: memory", peak_bytes(large) / peak_bytes(small), "x", 12)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shaders", type=Path, metavar="FOLDER", help="also time its WGSL of 80 to 120 lines")
    parser.add_argument("--runs", type=int, default=5, help="how many runs to take the least of (default: 5)")
    parser.add_argument("--lines", type=int, default=100, help="the size of the sources that grow (default: 100)")
    arguments = parser.parse_args()
    runs = max(arguments.runs, 1)
    groups = [own_kernels(runs), commands(runs), scaling(max(arguments.lines, 1), runs)]
    if arguments.shaders:
        groups.insert(1, shaders(arguments.shaders, runs))
    for group in groups:
        for label, value, unit, goal in group:
            verdict = "" if goal is None else f"goal {goal:g}{'' if value <= goal else ', MISSED'}"
            print(f"{label:48} {value:8.2f} {unit:7} {verdict}".rstrip(), flush=True)


if __name__ == "__main__":
    main()
