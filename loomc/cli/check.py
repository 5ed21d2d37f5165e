"""`loomc check`: report errors and warnings."""

from __future__ import annotations

import argparse
import json
from functools import cache

from loomc.cli.arguments import add_source_flags, job_for
from loomc.cli.console import show
from loomc.frontends.request import Runner
from loomc.support.diagnostics import CompileError, Diagnostic, Span, causes_of


def parser() -> argparse.ArgumentParser:
    description = "Report all errors and warnings, and write no file."
    made = argparse.ArgumentParser(prog="loomc check", description=description, allow_abbrev=False)
    made.add_argument("files", metavar="FILE", nargs="+")
    made.add_argument("--json", action="store_true", help="print the messages to standard output, as one JSON object")
    add_source_flags(made)
    return made


@cache
def _runner() -> Runner:
    from loomc.script import program

    return program.runner()


def _diagnose(path: str, arguments: argparse.Namespace) -> list[Diagnostic]:
    """In the order of the source, after those in its libraries. What is about the file as a whole comes last."""
    found: list[Diagnostic] = []
    try:
        # Unrolling finds no errors, so it is left out.
        with job_for(path, arguments, opt=1).compiling(found.append) as compilation:
            compilation.report.recovers, compilation.request.runner = True, _runner
            try:
                compilation.check()
            finally:
                found += compilation.report.errors
    except CompileError as error:
        found += [cause.diagnostic for cause in causes_of(error)]

    def order(each: Diagnostic) -> tuple[int, str, tuple[int, int]]:
        if not isinstance(each.where, Span):
            return 2, "", (0, 0)
        source = each.where.source
        return source.name == path, source.name, source.position(each.where.start)

    return [each._replace(where=each.where or path) for each in sorted(found, key=order)]


def run(arguments: argparse.Namespace) -> int:
    # Files that share a library would repeat its messages.
    reported: dict[tuple[str, str], Diagnostic] = {}
    for path in arguments.files:
        for each in _diagnose(path, arguments):
            if reported.setdefault((str(each.where), each.message), each) is each and not arguments.json:
                show(each)
    if arguments.json:
        print(json.dumps({"diagnostics": [each.as_json() for each in reported.values()]}, indent=2))
    return int(any(each.severity == "error" for each in reported.values()))
