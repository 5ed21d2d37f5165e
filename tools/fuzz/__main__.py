"""Run random WGSL programs on the reference device, on a driver at -O0 and -O2, and through naga.

    python -m tools.fuzz --count N --seed S [--jobs J] [--seconds T] [--extended | --passes-only | --variants [--short]]

Program k has the seed S + k. Each disagreement is printed, and its program is saved.

If "legalized" is the odd one out, a pass is at fault. If only O0 or O2 is, run that seed on another
driver: Mesa 22.3 miscounts the runs of some loops, such as one that tests its counter after stepping it.
"""

from __future__ import annotations

import argparse
import multiprocessing
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import gettempdir

from tools.fuzz.compare import batches
from tools.fuzz.sass import ROUTES
from tools.fuzz.workers import Settings, check_all


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tools.fuzz", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no more programs after this long")
    parser.add_argument(
        "--extended", action="store_true", help="leave naga out; add wild indices, 64-bit types and aliased buffers"
    )
    parser.add_argument(
        "--passes-only", action="store_true", help="extended programs on the reference device alone, which is faster"
    )
    parser.add_argument(
        "--variants", action="store_true", help="compare kernels over a grid with their specialised, coarsened variants"
    )
    parser.add_argument("--short", action="store_true", help="with --variants, take short kernels and one variant each")
    parser.add_argument("--device", choices=("vulkan", "cuda", *ROUTES), default="vulkan")
    parser.add_argument("--registers", type=int, default=0, metavar="N", help="for SASS, cap them to force spills")
    parser.add_argument("--verify", action="store_true", help="verify the IR after every pass")
    parser.add_argument("--save", type=Path, default=Path(gettempdir(), "loomc-fuzz"), metavar="FOLDER")
    arguments = parser.parse_args()
    if min(arguments.count, arguments.jobs) < 1 or arguments.seed < 0:
        parser.error("--count and --jobs must be positive, and --seed not negative")
    start, done = time.monotonic(), 0
    tally: Counter[str] = Counter()
    device = None if arguments.passes_only else arguments.device
    if arguments.variants if device in ROUTES else arguments.registers:
        parser.error("--registers is only for the SASS back end, and --variants only for the others")
    if arguments.short and not arguments.variants:
        parser.error("--short is only for --variants")
    extended = arguments.extended or device in (None, *ROUTES)
    settings = Settings(extended, arguments.verify, device, arguments.variants, arguments.registers, arguments.short)
    work = batches(arguments.seed, arguments.count)
    for seeds, found in check_all(work, settings, arguments.jobs, start + arguments.seconds):
        done += len(seeds)
        for each in found:
            name, odd = "+".join(map(str, each.seeds)), ", ".join(each.odd)
            path = arguments.save / f"{'extended-' * settings.extended}{'grid-' * settings.variants}{name}.wgsl"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(each.text)
            tally[odd] += 1
            print(f"seed {name}: odd one out: {odd}; saved as {path}\n  {each.detail}", flush=True)
        if done // 1000 > (done - len(seeds)) // 1000:
            print(f"{done} programs after {time.monotonic() - start:.0f} s", flush=True)
    seconds = time.monotonic() - start
    print(f"{done} programs in {seconds:.0f} s ({done / seconds:.1f} a second), {tally.total()} disagreements")
    for odd, count in tally.most_common():
        print(f"  {count} with {odd} as the odd one out")
    return int(bool(tally))


if __name__ == "__main__":
    sys.exit(main())
