"""What the benchmark scripts need of the machine and of their command lines."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import loomc
from loomc.runtime import DeviceUnavailable


class Lacking(Exception):
    """This machine cannot run a peer."""


def default_device() -> loomc.Device:
    try:
        return loomc.device()
    except DeviceUnavailable as error:
        sys.exit(f"error: {error}")


def cuda_seconds(cupy: Any, work: Callable[[], object], count: int = 1) -> float:
    """By the device's clock, for `count` calls of something that launches through CuPy."""
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    start.record()
    for _ in range(count):
        work()
    end.record()
    end.synchronize()
    return float(cupy.cuda.get_elapsed_time(start, end)) / 1e3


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
