"""`loomc run FILE.flow`: run a program."""

from __future__ import annotations

import argparse
import atexit
import os
import sys
from collections.abc import Iterable
from typing import Any

from loomc.cli.arguments import add_define_flags, add_lattice_flags, options_from
from loomc.cli.console import show
from loomc.support.diagnostics import CompileError, Diagnostic
from loomc.support.sources import read_source

_PERMISSIONS = ("--allow-read", "--allow-write")


class _Parser(argparse.ArgumentParser):
    def parse_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        """A permission takes a path only after `=`, so that it never swallows the program's name."""
        words = list(args or ())
        end = words.index("--") if "--" in words else len(words)
        if empty := next((each for each in words[:end] if each.endswith("=") and each[:-1] in _PERMISSIONS), None):
            self.error(f"{empty} needs a path")
        parsed = self.parse_intermixed_args([each + "=" * (each in _PERMISSIONS) for each in words[:end]], namespace)
        parsed.arguments += words[end + 1 :]
        return parsed

    def format_usage(self) -> str:
        return super().format_usage().replace(" [PATH]", "[=PATH]")

    def format_help(self) -> str:
        return super().format_help().replace(" [PATH]", "[=PATH]")


def parser() -> argparse.ArgumentParser:
    description = "Run a .flow program. LOOMC_DEVICE picks the device."
    made = _Parser(prog="loomc run", description=description, allow_abbrev=False)
    add = made.add_argument
    add("file", metavar="FILE")
    purpose = "what args() gives; put -- before any that starts with -"
    add("arguments", metavar="ARG", nargs="*", default=[], help=purpose)
    for flag in _PERMISSIONS:
        verb = flag.removeprefix("--allow-")
        add(flag, metavar="PATH", nargs="?", action="append", help=f"let it {verb} files; with =PATH, only those there")
    add_define_flags(made, "set a top-level let")
    add_lattice_flags(made)
    return made


def _report(warning: Diagnostic) -> None:
    sys.stdout.flush()
    show(warning)


def run(arguments: argparse.Namespace) -> int:
    from loomc.frontends.flow.loader import Unit
    from loomc.script import program
    from loomc.script.context import Host
    from loomc.script.permissions import Permissions

    if arguments.file.lower().endswith((".wgsl", ".spv", ".mlir")):
        note = "launch this kernel from one with gpu_run"
        raise CompileError("only a .flow program can be run", arguments.file, note)
    unit = Unit(read_source(arguments.file), [read_source(each) for each in arguments.include])
    allowed = [None if "" in (paths or ()) else paths or () for paths in (arguments.allow_read, arguments.allow_write)]
    host = Host(unit, options_from(arguments), Permissions(*allowed), arguments.arguments, None, _report)
    try:
        return program.run(host)
    except KeyboardInterrupt:
        if host.is_busy():
            # Python's exit would wait for thousands of launches whose results nobody will read.
            atexit.register(os._exit, 130)
        raise
    finally:
        # An error's message must come after what the program printed.
        sys.stdout.flush()
