"""OctoZip from end to end: encoding, the commands, streams and checkpoints. `octozip.py` prints these figures."""

from __future__ import annotations

import hashlib
import json
import statistics
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

import loomc
from loomc.lib import octozip
from loomc.runtime import Pool


def host_seconds() -> float:
    """The CPU time of Python's threads. A driver that runs kernels on the CPU has threads of its own."""
    return sum(time.clock_gettime(time.pthread_getcpuclockid(each.ident or 0)) for each in threading.enumerate())


def row(device: loomc.Device, name: str, nbytes: int, work: Callable[[], object]) -> str:
    """A wait is a read from the device. The first run counts those and the launches, and compiles the kernels."""
    backend, call = device._backend, loomc.Kernel.__call__
    counts: dict[str, list[Any]] = {"launches": [], "waits": []}

    def counting(kind: str, real: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*args: Any, **named: Any) -> Any:
            counts[kind].append(None)
            return real(*args, **named)

        return counted

    with (
        mock.patch.object(loomc.Kernel, "__call__", counting("launches", call)),
        mock.patch.object(backend, "_read", counting("waits", backend._read)),
    ):
        work()
    runs = []
    for _ in range(5 if device.is_gpu else 1):
        device.synchronize()
        start, host = time.perf_counter(), host_seconds()
        work()
        device.synchronize()
        runs.append((time.perf_counter() - start, host_seconds() - host))
    (took, host), size = min(runs), nbytes / 1e6
    each = " | ".join(f"{len(counted) / size:.3g}" for counted in counts.values())
    return f"| {name} | {size:.3g} | {nbytes / took / 1e9:.3g} | {1e3 * host / size:.3g} | {each} |"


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
    packed, size = folder / "rates.octozip", path.stat().st_size

    def stream() -> None:
        with octozip.open(packed, device=device) as archive:
            sum(1 for _ in archive.stream())

    print(row(device, f"zip, {name}", size, lambda: octozip.zip_file(path, packed, device=device)))
    print(row(device, f"unzip, {name}", size, lambda: octozip.unzip_file(packed, folder / "back", device=device)))
    print(row(device, f"stream, {name}", size, stream), flush=True)


def array_rows(device: loomc.Device, field: NDArray[np.float32]) -> None:
    arrays = {"field": device.array(field)}
    for function in (octozip.encode, octozip.compress):
        for error in (None, 1e-3):
            name = f"{function.__name__}, a device array" + (f" within {error}" if error else "")
            print(row(device, name, field.nbytes, partial(function, arrays, rel_error=error)), flush=True)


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


def report(device: loomc.Device, field: NDArray[np.float32], files: list[Path], folder: Path) -> None:
    """The made files are as large as the field, and a checkpoint has up to 100 MB of it."""
    start = time.perf_counter()
    hashlib.sha256(field.data)
    print(f"\nSHA-256 limits zip, unzip and compress to {field.nbytes / (time.perf_counter() - start) / 1e9:.3g} GB/s")
    print(f"| Work | MB | GB/s | The host's CPU, ms a MB | Launches a MB | Waits a MB |\n{'|---' * 6}|")
    array_rows(device, field)
    for nbytes in (16 << 10, 1 << 20):
        if nbytes <= field.nbytes:
            write_weights(made := folder / "weights.safetensors", min(field.nbytes // nbytes, 4096), nbytes)
            file_rows(device, f"weights of {nbytes >> 10} KiB each", made, folder)
    for path in files:
        file_rows(device, path.name, path, folder)
    print("\n| A checkpoint is compressed | MB | Median stall, ms | Worst stall | Slowest step | On the disk after |")
    print("|---" * 6 + "|")
    for compress in (False, True):
        print(checkpoint_stalls(device, field.ravel()[:25_000_000], folder / "checkpoint", compress), flush=True)
