"""`loomc check`: report errors and warnings."""

from __future__ import annotations

import argparse

from loomc.cli.arguments import add_source_flags, job_for
from loomc.cli.console import show
from loomc.support.diagnostics import CompileError


def parser() -> argparse.ArgumentParser:
    description = "Report errors and warnings, and write nothing."
    made = argparse.ArgumentParser(prog="loomc check", description=description, allow_abbrev=False)
    made.add_argument("files", metavar="FILE", nargs="+")
    add_source_flags(made)
    return made


def run(arguments: argparse.Namespace) -> int:
    status = 0
    for path in arguments.files:
        try:
            # Unrolling finds no errors, so it is left out.
            with job_for(path, arguments, opt=1).compiling(show) as compilation:
                compilation.check()
        except CompileError as error:
            show(error.diagnostic)
            status = 1
    return status
