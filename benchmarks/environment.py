"""What the benchmark scripts need of the machine and of their command lines."""

from __future__ import annotations

import argparse
from importlib import import_module
from typing import Any


class Lacking(Exception):
    """This machine cannot run a peer."""


def import_cupy() -> Any:
    try:
        cupy = import_module("cupy")
        cupy.cuda.Device().synchronize()
    except (ImportError, RuntimeError) as error:
        raise Lacking(f"CuPy cannot reach a CUDA device ({error})") from None
    return cupy


def sized_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--small", action="store_true", help="use sizes that suit a CPU")
    return parser


def small_and_cupy(description: str | None) -> tuple[bool, Any]:
    """Whether the command line asks for small sizes, and CuPy, or None where it cannot run."""
    small = sized_parser(description).parse_args().small
    try:
        return small, import_cupy()
    except Lacking:
        return small, None
