"""Writes what the compiler makes, and never over what it was made from."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from loomc.driver.job import Job
from loomc.support.diagnostics import CompileError
from loomc.support.paths import write_whole
from loomc.support.sources import read_bytes
from loomc.support.wgsl_words import HEADER

STDIN = "<stdin>"
#: A file of these kinds is somebody's source, and would not hold what its name says.
_SOURCE_SUFFIXES = (".flow", ".wgsl", ".py")


def _inputs(job: Job) -> list[os.stat_result]:
    """The files that a job reads, by what they are, since links give one file many names."""
    sources = [job.source, *job.includes]
    if job.language == "flow" and any("use" in each.text for each in sources):
        from loomc.frontends.flow.loader import Unit

        sources = Unit(job.source, job.includes).sources
    found = []
    for each in sources:
        with suppress(OSError):
            found.append(os.stat(sys.stdin.fileno() if each.name == STDIN else each.name))
    return found


def check_outputs(paths: Collection[str], job: Job, is_wgsl: bool = False) -> None:
    existing = [path for path in paths if path != "-" and os.path.isfile(path)]
    inputs = _inputs(job) if existing else []
    for path in existing:
        if any(os.path.samestat(os.stat(path), each) for each in inputs):
            raise CompileError("the output would overwrite an input", path)
    for path in paths:
        if is_wgsl and {Path(each).suffix.lower() for each in (path, os.path.realpath(path))} == {".wgsl"}:
            _refuse_handwritten(path)
        else:
            refuse_source(path)


def _refuse_handwritten(path: str) -> None:
    if os.path.isfile(path) and not HEADER.encode().startswith(read_bytes(path)[: len(HEADER)]):
        raise CompileError(
            "loomc did not write this file, so it may be a source", path, "to replace it, delete it first"
        )


def refuse_source(path: str) -> None:
    for name in (path, os.path.realpath(path)):
        if (suffix := Path(name).suffix.lower()) in _SOURCE_SUFFIXES:
            raise CompileError(f"loomc does not write {suffix} files{' in this format' * (suffix == '.wgsl')}", path)


def write_output(path: str, content: bytes) -> None:
    """Write a file whole or not at all. "-" is standard output."""
    try:
        if path == "-":
            sys.stdout.buffer.write(content)
            sys.stdout.buffer.flush()
        else:
            write_whole(Path(path), content)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CompileError(f"cannot write the output: {error.strerror}", path) from None
