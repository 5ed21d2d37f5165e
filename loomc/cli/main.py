"""The `loomc` command."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from loomc.cli.console import guarded, show
from loomc.support.diagnostics import Diagnostic, suggest

SUBCOMMANDS = ("chat", "check", "cosim", "devices", "run", "unzip", "zip")


def _is_unknown_command(args: Sequence[str]) -> bool:
    return bool(args) and args[0].isalpha() and not os.path.lexists(args[0])


def main(argv: Sequence[str] | None = None) -> int:
    args = list(sys.argv[1:] if argv is None else argv)
    name = args.pop(0) if args and args[0] in SUBCOMMANDS else "compile"
    if name == "compile" and _is_unknown_command(args):
        near = suggest(args[0], SUBCOMMANDS) or f"the commands are {', '.join(SUBCOMMANDS)}"
        show(Diagnostic("error", f"there is no command or file '{args[0]}'; {near}"))
        return 2
    if argv is None and name != "run":
        # The process is the command, so Python's last search for garbage, through all of xDSL, would be wasted.
        # A program's kernels need that search, to be freed while their modules are whole.
        atexit.register(gc.freeze)
    if argv is None and name == "compile":
        # A compilation's objects mostly live until it ends, and this process ends with it.
        gc.disable()
    command = import_module(f"loomc.cli.{name}")
    return guarded(lambda: command.run(command.parser().parse_args(args)))
