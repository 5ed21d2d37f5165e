"""The flags, progress and messages that `loomc zip` and `loomc unzip` share."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from loomc.cli.console import show
from loomc.cli.outputs import refuse_source
from loomc.lib import octozip
from loomc.runtime import DeviceError
from loomc.support.diagnostics import CompileError, Diagnostic, plural
from loomc.support.progress import Progress, progress_line
from loomc.support.sizes import file_size

SUFFIX = ".octozip"


def base_parser(name: str, description: str, default: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(prog=f"loomc {name}", description=description, allow_abbrev=False)
    made.add_argument("input", metavar="IN")
    made.add_argument("-o", dest="output", metavar="OUT", help=f"a file, or - for standard output (default: {default})")
    made.add_argument("--device", metavar="NAME", help="one that `loomc devices` lists")
    made.add_argument("-q", "--quiet", action="store_true", help="show no progress and no summary")
    return made


def output_of(arguments: argparse.Namespace, default: str) -> str:
    """A file that was not named is never replaced."""
    if arguments.output is not None and not os.path.basename(arguments.output):
        raise CompileError("the output needs a file's name, not only a folder's", arguments.output)
    if arguments.output is None and os.path.lexists(default):
        raise CompileError("this exists already", default, "to replace it, name it with -o")
    if arguments.output is not None and os.path.exists(arguments.output):
        refuse_source(arguments.output)
    return default if arguments.output is None else arguments.output


@contextmanager
def file_for(output: str) -> Iterator[str]:
    """The path to write. What is meant for standard output is gathered in a file, and sent once it is whole."""
    if output != "-":
        yield output
        return
    with tempfile.TemporaryDirectory() as folder:
        yield (path := os.path.join(folder, "output"))
        with open(path, "rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _describe(done: int, total: int, rate: float) -> str:
    return f"{done / total:4.0%} of {file_size(total)}, {file_size(rate)}/s, {(total - done) / rate:.0f} s left"


@contextmanager
def reported(arguments: argparse.Namespace, output: str) -> Iterator[Progress]:
    """Show progress on a terminal, and turn warnings and failures into messages."""
    try:
        with warnings.catch_warnings(), progress_line(_describe, arguments.quiet) as progress:
            warnings.showwarning = lambda message, *_: show(Diagnostic("warning", str(message)))
            yield progress
    except BrokenPipeError:
        raise
    except OSError as error:
        if error.filename is not None and Path(error.filename) == Path(arguments.input):
            raise CompileError(f"cannot read the file: {error.strerror}", arguments.input) from None
        raise CompileError(f"cannot write the output: {error.strerror}", output) from None
    except octozip.FormatError as error:
        raise CompileError(error.problem, error.path) from None
    except (ValueError, DeviceError) as error:
        raise CompileError(str(error), arguments.input) from None


def summarise(archive: octozip.Archive, source: str, target: str, started: float) -> None:
    codecs = Counter(codec for entry in archive.values() for codec in entry.codecs)
    bound = max((entry.bound for entry in archive.values()), default=0)
    loss = f"each float within {bound:.3g}" if bound else "lossless"
    sizes = f"{file_size(archive.nbytes)} in {file_size(archive.stored_bytes)}, {archive.ratio:.3f}x"
    blocks = ", ".join(f"{count:,} {codec}" for codec, count in codecs.most_common()) or "none"
    print(f"{source} -> {target}: {sizes}, {loss}, {time.monotonic() - started:.1f} s", file=sys.stderr)
    print(f"{plural(len(archive), 'array')}; blocks: {blocks}", file=sys.stderr)
