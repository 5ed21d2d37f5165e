"""`loomc zip`: compress a file."""

from __future__ import annotations

import argparse
import math
import os
import time

from loomc.cli.archives import SUFFIX, base_parser, file_for, output_of, reported, summarise
from loomc.lib import octozip


def _error(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number that is finite and not negative, not '{text}'")


def _block_size(text: str) -> int:
    if not text.isdecimal() or not 256 <= int(text) <= 65536:
        raise argparse.ArgumentTypeError(f"expected a count from 256 to 65536, not '{text}'")
    return int(text)


def parser() -> argparse.ArgumentParser:
    description = "Compress a file, without loss unless an error is given. .npy, .safetensors and GGUF are known."
    made = base_parser("zip", description, f"IN{SUFFIX}")
    add = made.add_argument
    add("--abs-error", metavar="E", type=_error, help="let each float be off by at most E")
    add("--rel-error", metavar="E", type=_error, help="the same, as a share of its array's range")
    add("--block-size", metavar="WORDS", type=_block_size, help="32-bit words in a block, 256 to 65536 (the default)")
    return made


def run(arguments: argparse.Namespace) -> int:
    output, started = output_of(arguments, arguments.input + SUFFIX), time.monotonic()
    chosen = {name: getattr(arguments, name) for name in ("abs_error", "rel_error", "block_size", "device")}
    with reported(arguments, output) as progress, file_for(output) as path:
        octozip.zip_file(arguments.input, path, progress=progress, **chosen)
        # What went to a pipe, or after other output, cannot be opened again.
        if not arguments.quiet and os.path.isfile(path) and not path.startswith(("/dev/std", "/dev/fd/")):
            with octozip.open(path) as archive:
                summarise(archive, arguments.input, output, started)
    return 0
