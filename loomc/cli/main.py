"""The `loomc` command."""

from __future__ import annotations

import atexit
import gc
import sys
from collections.abc import Sequence
from importlib import import_module

from loomc.cli.console import guarded

SUBCOMMANDS = ("chat", "check", "devices", "run", "unzip", "zip")


def main(argv: Sequence[str] | None = None) -> int:
    args = list(sys.argv[1:] if argv is None else argv)
    name = args.pop(0) if args and args[0] in SUBCOMMANDS else "compile"
    if argv is None and name != "run":
        # The process is the command, so Python's last search for garbage, through all of xDSL, would be wasted.
        # A program's kernels need that search, to be freed while their modules are whole.
        atexit.register(gc.freeze)
    command = import_module(f"loomc.cli.{name}")
    return guarded(lambda: command.run(command.parser().parse_args(args)))
