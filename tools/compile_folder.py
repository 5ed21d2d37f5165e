"""Compile every shader under a folder, validate the SPIR-V or PTX, and report the share that pass.

    python tools/compile_folder.py FOLDER [--at-least PERCENT] [--strict] [-O LEVEL] [--include FILE] [--ptx]
                                          [--round-trip]

An override without a default is set to 4.
"""

from __future__ import annotations

import argparse
import re
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from loomc.backends import spirv_tools
from loomc.backends.ptx import ptxas
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options, language_of
from loomc.support.diagnostics import CompileError
from loomc.support.sources import binary_source, read_input, read_source

_WITHOUT_DEFAULT = re.compile(r"^[^/\n]*?\boverride\s+(\w+)\s*:\s*(\w+)\s*;", re.MULTILINE)


def attempt(arguments: argparse.Namespace, path: Path) -> str | None:
    """Why a file does not compile to valid code, or None if it does."""
    Compilation.paranoid = arguments.verify
    try:
        source = read_input(str(path))
        defines = {name: 1 if kind == "bool" else 4 for name, kind in _WITHOUT_DEFAULT.findall(source.text)}
        backend = "ptx" if arguments.ptx else "spirv"
        first = "spirv" if arguments.round_trip else backend
        options = Options(opt=arguments.opt, strict=arguments.strict, defines=defines, backend=first)
        includes = [read_source(each) for each in arguments.include]
        compilation = Compilation(source, language_of(path.name), options, includes)
        for kernel in compilation.kernels():
            code = compilation.artifact(kernel).code
            if arguments.round_trip:
                again = Options(opt=arguments.opt, backend=backend)
                code = Compilation(binary_source(f"{path}.spv", code), "spv", again).artifact().code
            (ptxas if arguments.ptx else spirv_tools).validate(code)
    except CompileError as error:
        return str(error) if error.diagnostic.where else f"{path}: {error}"
    except Exception:
        return f"{path}: loomc crashed\n{traceback.format_exc(limit=-3)}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--suffix", default=".wgsl", choices=(".wgsl", ".flow", ".spv"))
    parser.add_argument("--at-least", type=float, default=0, metavar="PERCENT", help="fail if fewer pass")
    parser.add_argument("-O", dest="opt", type=int, default=2, choices=(0, 1, 2))
    parser.add_argument("--include", action="append", default=[], metavar="FILE")
    parser.add_argument("--strict", action="store_true")
    parser.add_argument("--verify", action="store_true", help="verify the IR after every pass")
    parser.add_argument("--ptx", action="store_true", help="write PTX, and check it with ptxas")
    parser.add_argument("--round-trip", action="store_true", help="read each kernel's SPIR-V back, and compile that")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth file")
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.rglob(f"*{arguments.suffix}"))[:: max(1, arguments.every)]
    if not paths:
        parser.error(f"no {arguments.suffix} files under {arguments.folder}")
    start = time.perf_counter()
    with ProcessPoolExecutor() as pool:
        failures = [each for each in pool.map(partial(attempt, arguments), paths, chunksize=8) if each]
    for failure in failures:
        print(failure, end="\n\n")
    passed = len(paths) - len(failures)
    share = 100 * passed / len(paths)
    print(f"{passed} of {len(paths)} ({share:.1f}%) compile and validate, in {time.perf_counter() - start:.0f} s")
    return int(share < arguments.at_least)


if __name__ == "__main__":
    sys.exit(main())
