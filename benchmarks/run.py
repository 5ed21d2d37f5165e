"""Times each kernel through loomc and its peers, and checks every result against NumPy.

The exit status is 1 if a result is wrong or a peer fails, or if nothing could be run.
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

from peers import PEERS, Lacking, Peer, from_spirv
from problems import KERNELS, Kernel, Problem

from loomc.runtime import DeviceError

_BATCHES = 5
#: Long enough to hide the cost of a submission, and for a GPU's clock to rise.
_BATCH_SECONDS = 0.1
_MOST_DISPATCHES = 1000


class Row(NamedTuple):
    peer: str
    device: str
    error: float
    #: For a dispatch, in each batch. A wrong result is not timed.
    seconds: list[float]


def measure(name: str, peer: Peer, kernel: Kernel, problem: Problem) -> Row:
    if name in kernel.unable:
        raise Lacking(kernel.unable[name])
    trial = peer(kernel, problem)
    trial.run(1)
    error = problem.error(trial.outputs())
    if not error <= kernel.tolerance:
        return Row(name, trial.device_name, error, [])
    count = min(_MOST_DISPATCHES, math.ceil(_BATCH_SECONDS / max(trial.run(1), 1e-9)))
    trial.run(count)
    return Row(name, trial.device_name, error, [trial.run(count) / count for _ in range(_BATCHES)])


def print_table(rows: list[Row]) -> None:
    cuda = next((statistics.median(row.seconds) for row in rows if row.peer == "cuda" and row.seconds), None)
    width = max(len(row.peer) for row in rows)
    print(f"  {'':{width}} {'ms':>9} {'spread':>7} {'x CUDA':>7} {'error':>8}  device")
    for row in rows:
        timing = f"{'WRONG':>9} {'':7} {'':7}"
        if row.seconds:
            median = statistics.median(row.seconds)
            ratio = f"{median / cuda:.2f}" if cuda else "-"
            timing = f"{median * 1e3:9.3f} {(max(row.seconds) - min(row.seconds)) / median:7.1%} {ratio:>7}"
        print(f"  {row.peer:{width}} {timing} {row.error:8.1e}  {row.device}")


def peer_names(text: str) -> list[str]:
    names = [each for each in text.split(",") if each]
    if unknown := [each for each in names if each not in PEERS]:
        raise argparse.ArgumentTypeError(f"unknown peer '{unknown[0]}': choose from {', '.join(PEERS)}")
    return names


def given_binary(text: str) -> tuple[str, str, bytes]:
    kernel, _, path = text.partition("=")
    if kernel not in KERNELS or not path:
        raise argparse.ArgumentTypeError(f"expected KERNEL=FILE, where KERNEL is one of {', '.join(KERNELS)}")
    try:
        return kernel, path, Path(path).read_bytes()
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error.strerror}") from None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="use sizes that suit a CPU")
    parser.add_argument(
        "--only", action="append", choices=KERNELS, metavar="KERNEL", help="run this kernel; repeatable"
    )
    parser.add_argument("--peers", type=peer_names, default=list(PEERS), metavar="A,B", help=f"of {','.join(PEERS)}")
    parser.add_argument(
        "--spirv",
        action="append",
        type=given_binary,
        default=[],
        metavar="KERNEL=FILE",
        help="also time this binary, built for the same size and bindings; repeatable",
    )
    options = parser.parse_args()
    ran = failed = False
    for name in options.only or KERNELS:
        kernel = KERNELS[name]
        peers = [(each, PEERS[each]) for each in options.peers]
        peers += [(path, partial(from_spirv, code)) for target, path, code in options.spirv if target == name]
        if not peers:
            continue
        problem = kernel.prepare(options.small)
        print(f"{name}, {problem.label}", flush=True)
        rows, notes = [], []
        for label, peer in peers:
            try:
                rows.append(measure(label, peer, kernel, problem))
            except Lacking as reason:
                notes.append(f"  {label} is left out: {reason}")
            except DeviceError as error:
                notes.append(f"  {label} FAILED: {error}")
                failed = True
        if rows:
            print_table(rows)
        print(*notes, "", sep="\n", flush=True)
        ran |= bool(rows)
        failed |= any(not row.seconds for row in rows)
    return int(failed or not ran)


if __name__ == "__main__":
    sys.exit(main())
