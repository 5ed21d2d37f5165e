"""The `loomc` command."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import import_module

from loomc.cli.console import guarded

SUBCOMMANDS = ("check", "devices")


def main(argv: Sequence[str] | None = None) -> int:
    args = list(sys.argv[1:] if argv is None else argv)
    name = args.pop(0) if args and args[0] in SUBCOMMANDS else "compile"
    command = import_module(f"loomc.cli.{name}")
    return guarded(lambda: command.run(command.parser().parse_args(args)))
