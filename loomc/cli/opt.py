"""The `loomc-opt` command: run chosen passes, and print the IR."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial

from xdsl.passes import ModulePass, PassPipeline
from xdsl.utils.exceptions import ArgSpecParseError

from loomc import passes
from loomc.cli.console import guarded, show
from loomc.cli.outputs import STDIN, check_outputs, write_output
from loomc.driver import plugins
from loomc.driver.job import Job
from loomc.driver.options import Options, language_of
from loomc.ir.text import print_module
from loomc.support import limits
from loomc.support.sources import decode, make_source, read_input


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        prog="loomc-opt",
        description="Run passes on IR, or on what a front end makes of a source file, and print the result.",
        epilog=f"passes: {', '.join([*passes.NAMES, *passes.ADDED])}",
        allow_abbrev=False,
    )
    add = made.add_argument
    kinds = "a .mlir, .wgsl, .flow or .spv file"
    add("file", metavar="FILE", nargs="?", default="-", help=f"{kinds} (default: IR on standard input)")
    add("-p", "--passes", default="", metavar="PASS,PASS", help="each may have options, as in unroll{budget=64}")
    add("-o", dest="output", metavar="OUT", default="-")
    add("--locations", action="store_true", help="print where each op came from")
    add("--generic", action="store_true", help="print MLIR's generic form")
    return made


def main(argv: Sequence[str] | None = None) -> int:
    return guarded(partial(_run, argv))


def _run(argv: Sequence[str] | None) -> int:
    plugins.load()
    flags = parser()
    arguments = flags.parse_args(argv)
    if re.search(r"(^|,)(machine|sass)-", arguments.passes):
        from loomc.backends.sass.pipeline import register

        passes.ADDED.update(register())
    try:
        known: dict[str, Callable[[], type[ModulePass]]] = {
            name: partial(passes.find, name) for name in (*passes.NAMES, *passes.ADDED)
        }
        pipeline = PassPipeline.parse_spec(known, arguments.passes)
    except (ValueError, ArgSpecParseError) as error:
        flags.error(str(error))
    if arguments.file == "-":
        text = decode(STDIN, sys.stdin.buffer.read(limits.SOURCE_BYTES + 1))
        job = Job(make_source(STDIN, text), "mlir", Options())
    else:
        job = Job(read_input(arguments.file), language_of(arguments.file), Options())
    check_outputs([arguments.output], job)
    with job.compiling(show) as compilation:
        compilation.request.checking = True
        compilation.run(pipeline.passes, verified=True)
        module = compilation.lowered()
        write_output(arguments.output, print_module(module, arguments.locations, arguments.generic).encode())
    return 0
