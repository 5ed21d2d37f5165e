"""The flags that say how to read a source, which compiling and checking share."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from typing import Any, NoReturn

from loomc.driver.job import Job
from loomc.driver.options import Options, language_of
from loomc.frontends.request import Define
from loomc.support.geometry import LEXICOGRAPHIC, NEIGHBOR_MODES, SCHEMES
from loomc.support.sources import read_input, read_source

_INTEGER = re.compile(r"([-+]?(?:0[xX][0-9a-fA-F]{1,32}|[0-9]{1,40}))(?:l?[iu])?")
_FLOAT = re.compile(r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?:l?f|h)?")


def _define(text: str) -> tuple[str, Define]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not '{text}'")
    if match := _INTEGER.fullmatch(value):
        return name, int(match[1], 16 if "x" in value.lower() else 10)
    if match := _FLOAT.fullmatch(value):
        return name, float(match[1])
    return name, {"true": True, "false": False}.get(value, value)


def _assumption(text: str) -> tuple[str, int]:
    name, value = _define(text)
    if not isinstance(value, int):
        raise argparse.ArgumentTypeError(f"only an integer can be assumed, not '{value}'")
    return name, int(value)


def _extents(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]{1,10}([x,][0-9]{1,10})*", text):
        raise argparse.ArgumentTypeError(f"expected extents such as 16x8x8x8, not '{text}'")
    return tuple(map(int, re.split("[x,]", text)))


def add_define_flags(parser: argparse.ArgumentParser, purpose: str) -> None:
    add = parser.add_argument
    add("-D", dest="defines", metavar="NAME=VALUE", type=_define, action="append", default=[], help=purpose)
    add("--include", metavar="FILE", action="append", default=[], help="put a library before the source")


def add_assume_flag(parser: argparse.ArgumentParser) -> None:
    purpose = "be fastest when an integer in a uniform or the push constants has this value"
    parser.add_argument("--assume", metavar="NAME=VALUE", type=_assumption, action="append", default=[], help=purpose)


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--entry", metavar="NAME", help="take only this kernel")
    add_define_flags(parser, "set a WGSL override, a .flow constant, a specialisation constant or a Const")
    add("--strict", action="store_true", help="refuse what the WGSL specification forbids, instead of warning")
    add_lattice_flags(parser)


def add_lattice_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--lattice", metavar="TxXxYxZ", type=_extents, help="the one to four extents that lattice builtins go by")
    add("--ordering", default=LEXICOGRAPHIC, metavar="ORDER", help=f"of its sites: {', '.join(SCHEMES)}, or as in tzyx")
    add("--neighbors", choices=NEIGHBOR_MODES, help="compute them or read them (default: inline, given --lattice)")
    parser.set_defaults(misuse=parser.error)


def options_from(arguments: argparse.Namespace, **options: Any) -> Options:
    """With the defines and the lattice. Flags that do not go together are a wrong command line."""
    options |= {name: getattr(arguments, name) for name in ("lattice", "ordering", "neighbors")}
    try:
        return Options(defines=dict(arguments.defines), **options)
    except ValueError as error:
        misuse: Callable[[str], NoReturn] = arguments.misuse
        misuse(str(error))


def job_for(path: str, arguments: argparse.Namespace, **options: Any) -> Job:
    chosen = options_from(arguments, strict=arguments.strict, entry=arguments.entry, **options)
    return Job(read_input(path), language_of(path), chosen, [read_source(each) for each in arguments.include])
