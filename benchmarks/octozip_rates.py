"""Times OctoZip from end to end: encoding, `zip`, `unzip`, streams and checkpoints. Files go under TMPDIR."""

from __future__ import annotations

import hashlib
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from environment import default_device, sized_parser
from numpy.typing import NDArray
from octozip import random_field, seconds

import loomc
from loomc.lib import octozip
from loomc.runtime import Pool


def row(device: loomc.Device, name: str, nbytes: int, work: Callable[[], object], output: Path | None = None) -> None:
    """The best of a few runs, the first of which may compile. Deleting the last run's output is not counted."""
    runs = []
    for _ in range(3 if device.is_gpu else 2):
        if output:
            output.unlink(missing_ok=True)
        runs.append(seconds(lambda: (work(), device.synchronize())))
    print(f"| {name} | {nbytes / 1e6:.4g} | {nbytes / min(runs) / 1e9:.3g} |", flush=True)


def write_weights(path: Path, count: int, nbytes: int) -> None:
    """A safetensors file of normal noise in bf16."""
    noise = np.random.default_rng(0).standard_normal(nbytes // 2, np.float32) / 50
    entries = {
        f"layer{at}": {"dtype": "BF16", "shape": [nbytes // 512, 256], "data_offsets": [at * nbytes, (at + 1) * nbytes]}
        for at in range(count)
    }
    header = json.dumps(entries).encode()
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for _ in range(count):
            file.write((noise.view(np.uint32) >> 16).astype(np.uint16).data)


def file_rows(device: loomc.Device, name: str, path: Path, folder: Path) -> None:
    packed, back, size = folder / "rates.octozip", folder / "back", path.stat().st_size

    def stream() -> None:
        with octozip.open(packed, device=device) as archive:
            sum(1 for _ in archive.stream())

    row(device, f"zip, {name}", size, lambda: octozip.zip_file(path, packed, device=device), packed)
    row(device, f"unzip, {name}", size, lambda: octozip.unzip_file(packed, back, device=device), back)
    row(device, f"stream, {name}", size, stream)


def ceiling_rows(device: loomc.Device, data: NDArray[np.float32], path: Path) -> None:
    def write() -> None:
        with path.open("wb") as file:
            file.write(data.data)
            file.flush()
            os.fsync(file.fileno())

    row(device, "SHA-256 on one core", data.nbytes, lambda: hashlib.sha256(data.data))
    row(device, "a plain write and fsync", data.nbytes, write, path)


@loomc.jit
def advance(globals: loomc.Array[loomc.f32]) -> None:
    i = loomc.global_id().x
    globals[i] = 0.9 * globals[i] + 1.0


def checkpoint_stalls(device: loomc.Device, values: NDArray[np.float32], path: Path, compress: bool) -> str:
    """The steps are short, so that whatever holds them up shows."""
    with Pool(device) as pool, octozip.Autosave(path, 3600, compress=compress) as autosave:
        loom = pool.boot(globals_size=values.size)
        loom.globals[:] = values.ravel()
        loom.dispatch(advance, threads=min(values.size, 1 << 16))
        program, state, stalls, steps, writes = loom.build(), {"loom": loom}, [], [0.0], []
        program.run()
        autosave.tick(state)
        autosave.wait()
        for _ in range(1 if compress and not device.is_gpu else 5):
            start = time.perf_counter()
            autosave.save(state)
            stalls.append((last := time.perf_counter()) - start)
            while not autosave._pending[0].done():
                program.run()
                steps.append(time.perf_counter() - last)
                last += steps[-1]
            writes.append(last - start)
    times = statistics.median(stalls), max(stalls), max(steps), statistics.median(writes)
    return f"| {compress} | {values.nbytes / 1e6:.3g} | {' | '.join(f'{1e3 * each:.3g}' for each in times)} |"


def main() -> None:
    parser = sized_parser(__doc__)
    parser.add_argument("files", metavar="FILE", nargs="*", type=Path, help="zip, unzip and stream these too")
    arguments, device = parser.parse_args(), default_device()
    # By default the field has 534 MB.
    edge, copies = (16, 2) if arguments.small else (161, 32)
    field = np.tile(random_field((edge,) * 3, 11 / 6, edge / 16), (copies, 1, 1))
    print(f"{device.name} ({device.kind})\n| Work | MB | GB/s |\n{'|---' * 3}|")
    arrays = {"field": device.array(field)}
    for error in (None, 1e-3):
        name = "encode, a smooth field on the device" + (f", within {error}" if error else "")
        row(device, name, field.nbytes, partial(octozip.encode, arrays, rel_error=error))
    with tempfile.TemporaryDirectory() as name:
        folder, part = Path(name), field.ravel()[:25_000_000]
        for count, nbytes in [(2, 16 << 10)] if arguments.small else [(256, 4 << 20), (4096, 16 << 10)]:
            write_weights(made := folder / "weights.safetensors", count, nbytes)
            file_rows(device, f"bf16 arrays of {nbytes >> 10} KiB", made, folder)
        for path in arguments.files:
            file_rows(device, path.name, path, folder)
        ceiling_rows(device, part, folder / "plain")
        print(
            "\n| A checkpoint is compressed | MB | Median stall, ms | Worst stall | Slowest step | On the disk after |"
        )
        print("|---" * 6 + "|")
        for compress in (False, True):
            print(checkpoint_stalls(device, part, folder / "checkpoint", compress), flush=True)


if __name__ == "__main__":
    main()
