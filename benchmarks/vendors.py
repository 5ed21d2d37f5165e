"""Reports what Mesa's compilers for AMD, NVIDIA and Intel make of loomc's output and of naga's. No kernel runs.

The exit status is 1 if a driver fails.
"""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import textbook
from mesa import CHIPS, LOADER, Compiled, Shader, compile_all
from peers import job_of
from problems import KERNELS, Kernel
from report import align

from loomc.driver.options import OPTIONAL_PASSES, Options
from loomc.support.targets import TARGETS


class Figures(NamedTuple):
    registers: int
    spills: int
    scratch: int | None
    occupancy: int
    instructions: int
    floats: int
    memory: int
    branches: int


#: Each driver's names for the first five figures. Intel's gives its scratch memory as 0 even when it spills.
_STATISTICS = {
    "radeon": ("VGPRs", "Spilled VGPRs", "Scratch size", "Subgroups per SIMD", "Instructions"),
    "nouveau": ("Number of GPRs", "Spills to memory", "SLM size", "Max warps/SM", "Instruction count"),
    "intel": ("Max live registers", "Spills", None, "Max dispatch width", "Instructions"),
}
#: The lines of each driver's assembly that count towards the other three.
_MIX = {
    "radeon": (
        r"\bv_(?!cmp|cvt)\w+_f(16|32|64)",
        r"\b(s_)?(buffer|global|scratch|flat|ds)_(?!gl)",
        r"\bs_c?branch",
    ),
    "nouveau": (r"= ([dfh](add|mul|fma|mnmx)|mufu)", r"\s(ld|st|atom)\.", r"\sbra "),
    "intel": (
        r"\b(add|mul|mad|math \w+)(\.\S+)?\(\d+\) +\S+>[DH]?F ",
        r"\b(ugm|slm) MsgDesc",
        r"\b(if|else|break|cont|while|halt|jmpi)\(",
    ),
}
_REPEATED = re.compile(r"(.*\n)\s*\(then repeated (\d+) times\)\n")


def figures_of(compiled: Compiled, driver: str) -> Figures:
    # AMD's disassembler writes a run of equal instructions once.
    lines = _REPEATED.sub(lambda found: found[1] * (1 + int(found[2])), compiled.assembly).splitlines()
    mix = (sum(bool(re.search(pattern, line)) for line in lines) for pattern in _MIX[driver])
    return Figures._make([*(name and compiled.statistics[name] for name in _STATISTICS[driver]), *mix])


def shaders_of(kernel: Kernel, options: Options) -> dict[str, Shader]:
    """What the driver gets from loomc, and from naga if that can compile the kernel."""
    job = job_of(kernel)._replace(options=options)
    code, reflection = job.build(lambda warning: None, cached=False).kernels["main"]
    bindings = reflection["entry_points"][0]["bindings"]
    slots = tuple((each["group"], each["binding"], each["space"] == "uniform") for each in bindings)
    peer = {} if "naga" in kernel.unable else {"naga": Shader(kernel.source("wgsl").read_text(), slots)}
    return {"loomc": Shader(code, slots)} | peer


def table(rows: dict[str, dict[str, Figures]]) -> list[str]:
    """Each cell has loomc's figure and then naga's."""
    lines = [["", *Figures._fields]]
    for name, row in rows.items():
        cells = zip(*row.values(), strict=True)
        lines.append([name, *(" / ".join(str(each) for each in cell if each is not None) for cell in cells)])
    return align(lines)


def is_worse(row: dict[str, Figures]) -> bool:
    ours, theirs = row["loomc"], row.get("naga", row["loomc"])
    return ours.spills > theirs.spills or (ours.scratch or 0) > (theirs.scratch or 0)


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="where tools/mesa-compilers.sh has put the drivers")
    add("--suite", choices=("classic", "textbook"), default="classic", help="which kernels (default classic)")
    add("--only", action="append", default=[], metavar="KERNEL", help="compile this kernel; repeatable")
    add("--chip", action="append", choices=CHIPS, help="compile for this chip; repeatable (default all)")
    add("--target", choices=TARGETS, metavar="T", help="loomc's target, in place of the chip's own")
    add("--disable", action="append", default=[], choices=OPTIONAL_PASSES, metavar="PASS", help="repeatable")
    add("--aot", action="store_true", help="compile as the loomc command does, for buffers that may overlap")
    options = parser.parse_args(arguments)
    if not (options.folder / LOADER).exists():
        parser.error(f"there are no drivers in {options.folder}: run tools/mesa-compilers.sh {options.folder}")
    suite = KERNELS if options.suite == "classic" else textbook.kernels(held_out=False)
    kernels = {name: each for name, each in suite.items() if not each.function}
    if unknown := [name for name in options.only if name not in kernels]:
        parser.error(f"unknown kernel '{unknown[0]}': choose from {', '.join(kernels)}")
    options.kernels = [kernels[name] for name in dict.fromkeys(options.only or kernels)]
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    options, status = parse_arguments(arguments), 0
    asked = Options(noalias=not options.aot, disable=tuple(options.disable))
    built: dict[str, dict[tuple[str, str], Shader]] = {}
    for chip in (CHIPS[name] for name in options.chip or CHIPS):
        target = options.target or chip.target
        if target not in built:
            made = {each.name: shaders_of(each, replace(asked, target=target)) for each in options.kernels}
            built[target] = {(name, peer): shader for name, row in made.items() for peer, shader in row.items()}
        print(f"{chip.title}, for the target {target}: loomc / naga", flush=True)
        try:
            results = compile_all(options.folder.resolve(), chip, list(built[target].values()))
        except RuntimeError as error:
            print(f"  FAILED with {error}\n")
            status = 1
            continue
        rows: dict[str, dict[str, Figures]] = {}
        for (name, peer), compiled in zip(built[target], results, strict=True):
            rows.setdefault(name, {})[peer] = figures_of(compiled, chip.driver)
        notes = [f"{name} has more spills or scratch than through naga" for name in rows if is_worse(rows[name])]
        print("".join(f"  {line}\n" for line in (*table(rows), *notes)))
    return status


if __name__ == "__main__":
    sys.exit(main())
