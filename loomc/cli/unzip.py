"""`loomc unzip`: give back the file that `loomc zip` compressed."""

from __future__ import annotations

import argparse
import os
import time

from loomc.cli.archives import SUFFIX, base_parser, file_for, output_of, reported, summarise
from loomc.lib import octozip
from loomc.support.diagnostics import CompileError
from loomc.support.sizes import file_size


def parser() -> argparse.ArgumentParser:
    description = f"Decompress an {SUFFIX} file. Arrays that were saved from Python become .npz, or one of them .npy."
    made = base_parser("unzip", description, f"IN without {SUFFIX}")
    made.add_argument("--list", action="store_true", help="list the arrays, and write nothing")
    made.add_argument("--test", action="store_true", help="decode and check everything, and write nothing")
    return made


def _list(archive: octozip.Archive) -> None:
    for name, entry in archive.items():
        shown = name if name.isprintable() else ascii(name)
        sizes = f"{file_size(entry.nbytes):>10} {entry.nbytes / max(entry.stored_bytes, 1):7.2f}x"
        loss = f", within {entry.bound:.3g}" if entry.bound else ""
        print(f"{sizes}  {shown}: {entry.format or entry.dtype} {entry.shape}{loss}")


def _default(path: str, archive: octozip.Archive) -> str:
    stem, suffix = os.path.splitext(path)
    if suffix != SUFFIX:
        raise CompileError(f"the name does not end in {SUFFIX}, so the output needs one", path, "give it with -o")
    return stem if archive.is_file else stem + ".npz"


def run(arguments: argparse.Namespace) -> int:
    path, started = arguments.input, time.monotonic()
    if arguments.output is not None and (arguments.list or arguments.test):
        parser().error("--list and --test write nothing, so they take no -o")
    with reported(arguments, path), octozip.open(path, device=arguments.device) as archive:
        if arguments.list:
            _list(archive)
        if arguments.test:
            archive.verify()
            output = "checked"
        elif arguments.list:
            return 0
        else:
            output = output_of(arguments, arguments.output or _default(path, archive))
            with reported(arguments, output) as progress, file_for(output) as target:
                octozip.unzip_file(path, target, device=arguments.device, progress=progress)
        if not arguments.quiet:
            summarise(archive, path, output, started)
    return 0
