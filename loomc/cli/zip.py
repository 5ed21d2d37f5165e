"""`loomc zip`: compress a file."""

from __future__ import annotations

import argparse
import os
import time

from loomc.cli.archives import SUFFIX, base_parser, file_for, output_of, reported, summarise
from loomc.cli.numbers import number, real
from loomc.lib import octozip

_block_size = number(int, "a count from 256 to 65536", lambda value: 256 <= value <= 65536)


def parser() -> argparse.ArgumentParser:
    description = "Compress a file, without loss unless an error is given. .npy, .safetensors and GGUF are known."
    made = base_parser("zip", description, f"IN{SUFFIX}")
    add = made.add_argument
    add("--abs-error", metavar="E", type=real, help="let each float be off by at most E")
    add("--rel-error", metavar="E", type=real, help="the same, as a share of its array's range")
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
