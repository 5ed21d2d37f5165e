"""Times each kernel through loomc and its peers, and checks every result against NumPy.

The exit status is 1 if a result is wrong or a peer fails, or if nothing could be run.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import sys
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import report
import roofline
import textbook
from contest import Contest, Entries, Pace
from environment import Lacking, sized_parser
from peers import (
    EXPORTS,
    KINDS,
    PEERS,
    SELF_CONTAINED,
    Launch,
    compile_function,
    compile_glsl,
    compile_wgsl,
    device_of,
    keep_warm,
    recompile_glsl,
)
from problems import KERNELS, Kernel, Problem

from loomc.driver.options import OPTIONAL_PASSES, Options
from loomc.support import targets

#: The ceilings come first, and an idle GPU takes about a second to reach its full clock rate.
_CEILING_PACE = Pace(15, 0.1)
#: Each suite's peers, unless others are asked for.
_SUITES = {
    "classic": ("loomc", "ptx", "naga", "tint", "glslang", "cuda"),
    "textbook": tuple(each for each in PEERS if each not in ("glslang", "spirv-in", "sass", *EXPORTS)),
}


def prepare(kernels: Sequence[Kernel], options: argparse.Namespace) -> dict[str, Future[tuple[Problem, Entries]]]:
    """All problems and binaries, made side by side and finished, so that nothing competes with the timing."""
    # A process that has opened a driver must not fork.
    processes = ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))

    target, ptx_target = (options.target or own_target(kind) for kind in ("vulkan", "cuda"))

    def build(kernel: Kernel, asked: Options) -> Future[bytes]:
        if kernel.function:
            return threads.submit(compile_function, kernel, asked)
        return processes.submit(compile_wgsl, kernel.source("wgsl"), asked)

    def launch(kernel: Kernel, problem: Problem, kind: str, disable: tuple[str, ...] = ()) -> Future[bytes] | Launch:
        if kernel.textbook and not options.general:
            return Launch(kind, options.target, disable)
        # As a launch from Python compiles it, once it sees that no buffer is bound twice.
        asked = Options(defines=problem.defines, target=target, noalias=True, disable=disable)
        backend = {"cuda": "ptx", "sass": "sass"}.get(kind)
        return build(kernel, replace(asked, backend=backend, target=ptx_target) if backend else asked)

    def one(kernel: Kernel) -> tuple[Problem, Entries]:
        problem, entries = kernel.prepare(options.small), dict[str, Future[bytes] | Launch | None]()
        exported: Future[bytes] | None = None
        contested = kernel not in roofline.CEILINGS.values()
        for peer in options.peers if contested else ["loomc"]:
            if (peer == "cublas" and not kernel.is_product) or (peer == "spirv-in" and "glslang" in kernel.unable):
                continue
            if peer in SELF_CONTAINED or peer in kernel.unable:
                entries[peer] = None
            elif peer == "glslang":
                entries[peer] = threads.submit(compile_glsl, kernel.source("comp").read_text(), problem.defines)
            elif peer == "spirv-in":
                twin, asked = kernel.source("comp").read_text(), Options(target=target, noalias=True)
                entries[peer] = threads.submit(recompile_glsl, twin, problem.defines, asked)
            elif peer in EXPORTS:
                exported = exported or build(kernel, Options(defines=problem.defines, backend="wgsl"))
                entries[peer] = exported
            elif peer == "aot":
                entries[peer] = build(kernel, Options(defines=problem.defines, target=options.target))
            else:
                entries[peer] = launch(kernel, problem, KINDS.get(peer, "vulkan"))
        for name in options.passes if contested else ():
            entries[report.WITHOUT + name] = launch(kernel, problem, "vulkan", (name,))
        for name, path in options.spirv:
            if name == kernel.name:
                entries[str(path)] = threads.submit(path.read_bytes)
        wait([each for each in entries.values() if isinstance(each, Future)])
        return problem, entries

    with processes, ThreadPoolExecutor() as threads, ThreadPoolExecutor(16) as own:
        return {kernel.name: own.submit(one, kernel) for kernel in kernels}


def names_among(choices: Sequence[str], noun: str, text: str) -> list[str]:
    names = [each for each in text.split(",") if each]
    if unknown := [each for each in names if each not in choices]:
        raise argparse.ArgumentTypeError(f"unknown {noun} '{unknown[0]}': choose from {', '.join(choices)}")
    return [each for each in choices if each in names]


def given_binary(text: str) -> tuple[str, Path]:
    kernel, _, path = text.partition("=")
    if not path:
        raise argparse.ArgumentTypeError("expected KERNEL=FILE")
    if not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {path}")
    return kernel, Path(path)


def parse_arguments() -> argparse.Namespace:
    parser = sized_parser(__doc__)
    add = parser.add_argument
    add("--suite", choices=_SUITES, default="classic", help="which kernels to run (default classic)")
    add("--held-out", action="store_true", help="also run the textbook kernels that are kept aside")
    add("--general", action="store_true", help="compile each textbook kernel once, with no variants")
    add("--only", action="append", default=[], metavar="KERNEL", help="run this kernel; repeatable")
    add(
        "--peers",
        type=lambda text: names_among(PEERS, "peer", text),
        metavar="A,B",
        help=f"of {','.join(PEERS)}",
    )
    add(
        "--passes",
        type=lambda text: names_among(OPTIONAL_PASSES, "pass", text),
        nargs="?",
        const=OPTIONAL_PASSES,
        default=(),
        metavar="A,B",
        help="also time loomc with each of these passes off in turn; without a list, with each pass",
    )
    add(
        "--spirv",
        action="append",
        type=given_binary,
        default=[],
        metavar="KERNEL=FILE",
        help="also time this binary, built for the same size and bindings; repeatable",
    )
    add("--target", choices=targets.TARGETS, metavar="T", help="loomc's target, in place of the device's own")
    add("--batches", type=int, default=5, metavar="N", help="time this many batches (default 5)")
    add("--batch-ms", type=float, default=20, metavar="MS", help="make a batch last this long (default 20)")
    add("--no-roofline", dest="roofline", action="store_false", help="do not measure the device's ceilings")
    add("--json", type=Path, metavar="FILE", help="save all figures")
    options = parser.parse_args()
    if options.held_out and options.suite != "textbook":
        parser.error("--held-out needs --suite textbook")
    options.kernels = textbook.kernels(options.held_out) if options.suite == "textbook" else KERNELS
    if options.peers is None:
        options.peers = _SUITES[options.suite]
    for name in (*options.only, *(name for name, _ in options.spirv)):
        if name not in options.kernels:
            parser.error(f"unknown kernel '{name}': choose from {', '.join(options.kernels)}")
    if options.batches < 1 or not 0 < options.batch_ms < float("inf"):
        parser.error("--batches and --batch-ms must be positive")
    if options.passes and "loomc" not in options.peers:
        parser.error("--passes needs loomc among --peers")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"cannot write {options.json}")
    return options


def own_target(kind: str) -> str:
    try:
        return targets.for_device(device_of(kind))
    except Lacking:
        return targets.GENERIC.name


def main() -> int:
    options = parse_arguments()
    pace, given = Pace(options.batches, options.batch_ms / 1e3), {name for name, _ in options.spirv}
    names, is_textbook = dict.fromkeys(options.only or options.kernels), options.suite == "textbook"
    kernels = [options.kernels[name] for name in names if options.peers or name in given]
    # The textbook kernels have no counts of operations.
    ceilings = roofline.CEILINGS if options.roofline and kernels and not is_textbook else {}
    keep_warm()
    prepared = prepare([*kernels, *ceilings.values()], options)
    target = options.target or own_target("vulkan")
    figures: report.Figures = {"target": target, "ceilings": {}, "kernels": {}, "mean_speed": None, "standings": {}}
    figures["exports"] = {}
    ran, right = False, True
    for name, kernel in ceilings.items():
        contest = Contest(kernel, *prepared.pop(kernel.name).result(), pace if options.small else _CEILING_PACE)
        if not contest.right:
            print(report.kernel_table(kernel.name, report.kernel_figures(contest, {})), flush=True)
            right = False
        elif contest.rows:
            figures["ceilings"][name] = roofline.rate(contest.problem, min(contest.rows["loomc"].seconds))
    for kernel in kernels:
        try:
            contest = Contest(kernel, *prepared.pop(kernel.name).result(), pace)
            ran, right = ran or bool(contest.rows), right and contest.right
            found = report.kernel_figures(contest, figures["ceilings"])
        except Exception as error:
            right, found = False, report.failed_figures(kernel, error)
        figures["kernels"][kernel.name] = found
        figures["mean_speed"] = report.mean_speed(figures["kernels"])
        figures["standings"] = report.standings(figures["kernels"])
        figures["exports"] = report.export_gains(figures["kernels"])
        print(report.kernel_table(kernel.name, found), flush=True)
        # After each kernel, so that a run that is cut short keeps what it has measured.
        if options.json:
            options.json.write_text(json.dumps(figures, indent=1) + "\n")
    print(report.textbook_summary(figures) if is_textbook else report.summary(figures))
    return int(not (ran and right))


if __name__ == "__main__":
    sys.exit(main())
