"""Times the kernels of examples/tile_kernels.py beside Triton and cuBLAS, where those can run, and checks each result.

loomc and Triton each get the best of a few sizes of tile. Several processes compile at once, and then take turns.
"""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from environment import default_device, sized_parser

import loomc
from loomc.runtime import DeviceUnavailable

sys.path.append(str(Path(__file__).parents[1] / "examples"))
kernels = import_module("tile_kernels")
#: How many rows of each result are checked, how many launches are timed at once, and for how many seconds.
_CHECKED, _LAUNCHES, _SECONDS = 8, 3, 0.06
_PROCESSES_A_COLUMN, _PEERS = 4, ("Triton", "cuBLAS")
#: The Const parameters to try, by kernel, type and device.
_SIZES: dict[tuple[str, str, str], list[tuple[int, ...]]] = {
    ("matmul", "float16", "cuda"): [(128, 256, 64, 256), (128, 128, 64, 256)],
    ("matmul", "float16", "vulkan"): [(128, 128, 64, 128), (128, 256, 32, 256)],
    ("matmul", "float32", "cuda"): [(128, 128, 32, 256)],
    ("matmul", "float32", "vulkan"): [(128, 128, 16, 256)],
    ("matmul", "float64", "cuda"): [(64, 128, 16, 128)],
    ("matmul", "float64", "vulkan"): [(64, 64, 16, 128)],
    ("attention", "float16", "cuda"): [(64, 64, 128)],
    ("attention", "float16", "vulkan"): [(64, 64, 128), (32, 32, 128)],
}
_SMALL_SIZES = {"matmul": (16, 16, 8, 32), "attention": (16, 16, 64)}

#: Gives the seconds of one launch.
Timer = Callable[[], float]


class Problem(NamedTuple):
    #: The name of its kernel, for loomc and for the peers.
    name: str
    dtype: str
    #: That of the result.
    shape: tuple[int, ...]

    def inputs(self) -> list[np.ndarray]:
        """They repeat a prime number of values, since the host is slow."""
        dtype = import_module("ml_dtypes").bfloat16 if self.dtype == "bfloat16" else self.dtype
        others = {"matmul": [self.shape], "attention": [self.shape] * 2, "layer_norm": [self.shape[1:]] * 2}
        shapes, rng = [self.shape, *others.get(self.name, [])], np.random.default_rng(0)
        return [np.resize(rng.standard_normal(100_003).astype(dtype), shape) for shape in shapes]

    def expected(self, inputs: list[np.ndarray]) -> np.ndarray:
        """The last rows of the result."""
        first, *others = (each[-1] if each.ndim == 3 else each for each in inputs)
        last, others = first[-_CHECKED:].astype(np.float64), [each.astype(np.float64) for each in others]
        if self.name == "attention":
            seen = np.tri(_CHECKED, len(first), len(first) - _CHECKED, bool)
            scores = np.where(seen, last @ others[0].T / math.sqrt(self.shape[-1]), -np.inf)
            return np.asarray(kernels.softmax_on_host(scores) @ others[1])
        if self.name == "layer_norm":
            return np.asarray(kernels.layer_norm_on_host(last, *others, 1e-5))
        return np.asarray(last @ others[0] if others else kernels.softmax_on_host(last))

    def launches(self, kind: str, small: bool) -> Iterator[dict[str, Any]]:
        """The Const parameters and the grid of each way to launch it."""
        *_, rows, columns = self.shape
        if self.name not in _SMALL_SIZES:
            epsilon = {"epsilon": 1e-5} if self.name == "layer_norm" else {}
            yield from ({"N": columns, "W": w, "groups": rows} | epsilon for w in ([16] if small else [128, 512]))
            return
        for sizes in [_SMALL_SIZES[self.name]] if small else _SIZES[self.name, self.dtype.lstrip("b"), kind]:
            down = kernels.blocks(rows, sizes[0])
            if self.name == "attention":
                yield dict(zip("MNW", sizes, strict=True), D=columns, groups=(down, self.shape[0]))
            else:
                total = np.float64 if self.dtype == "float64" else np.float32
                yield dict(zip("MNKW", sizes, strict=True), T=total, groups=(kernels.blocks(columns, sizes[1]), down))


def problems(small: bool) -> list[Problem]:
    size, heads, width = (64, 1, 16) if small else (4096, 16, 128)
    halves = [("float16", size), *[("bfloat16", size)] * bool(find_spec("ml_dtypes")), ("float16", size - 8)]
    products = [
        *halves,
        ("float16", size - 3),
        *((each, n) for each in ("float32", "float64") for n in (size, size - 3)),
    ]
    return [
        *(Problem("matmul", dtype, (n, n)) for dtype, n in ([("float16", size - 3)] if small else products)),
        Problem("attention", "float16", (heads, size, width)),
        *(Problem(name, "float32", (4 * size, size)) for name in ("softmax", "layer_norm")),
    ]


def ours(kind: str, problem: Problem, inputs: list[np.ndarray], small: bool) -> Iterator[tuple[Timer, np.ndarray]]:
    """A timer and the result of each way to launch it."""
    device, kernel = loomc.device(kind), getattr(kernels, problem.name)
    if problem.name in _SMALL_SIZES:
        # Triton's products take their sizes at run time too, and its rows do not.
        kernel = loomc.jit(workgroup="W", specialize=False)(kernel.__wrapped__)
    arrays = [*map(device.array, inputs)]
    for launch in problem.launches(kind, small):
        out = device.zeros(problem.shape, inputs[0].dtype)

        def work(out: loomc.DeviceArray = out, launch: dict[str, Any] = launch) -> None:
            for _ in range(_LAUNCHES):
                kernel(*arrays, out, **launch)

        try:
            replay = device.record(work).replay
        except loomc.CompileError as error:
            if "workgroup memory" not in str(error):
                raise
            continue
        replay()
        yield (lambda replay=replay: device.time(replay)), out.numpy()  # type: ignore[misc]


_prepared: dict[tuple[str, Problem], tuple[list[Timer], bool]] = {}


def prepare(column: str, problem: Problem, small: bool) -> None:
    """Compile and check every way to run a problem. Like `measure`, it runs in a worker."""
    inputs, timers, is_right = problem.inputs(), [], True
    if column in _PEERS:
        ways = import_module("triton_tiles").ways(column, problem.name, inputs, problem.shape, _LAUNCHES)
    else:
        ways = ours(column, problem, inputs, small)
    expected, tolerance = problem.expected(inputs), {2: 1e-2, 4: 1e-4, 8: 1e-12}[inputs[0].itemsize]
    for timer, result in ways:
        last = result.reshape(-1, result.shape[-1])[-_CHECKED:].astype(np.float64)
        is_right &= bool(np.abs(last - expected).max() <= tolerance * np.abs(expected).max())
        timers.append(timer)
    _prepared[column, problem] = timers, is_right


def measure(column: str, problem: Problem) -> str:
    """The table's cell, with the least milliseconds. The first runs bring the GPU's clock up."""
    (timers, is_right), least = _prepared.pop((column, problem)), math.inf
    for timer in timers:
        end = time.monotonic() + _SECONDS
        while time.monotonic() < end:
            least = min(least, timer() / _LAUNCHES)
    return f"{1e3 * least:.3f}{'' if is_right else ' WRONG'}" if timers else ""


def columns() -> dict[str, str]:
    """Each device's kind and name, and then the peers."""
    found = {}
    for kind in ("cuda", "vulkan"):
        with suppress(DeviceUnavailable):
            if (device := loomc.device(kind))._backend.is_gpu:
                found[kind] = device.name
    if "cuda" in found and find_spec("torch") and find_spec("triton"):
        return found | dict.fromkeys(_PEERS, "")
    print("Triton and cuBLAS are left out: they need CUDA, PyTorch and Triton")
    return found or {each._backend.kind: each.name for each in [default_device()]}


def main() -> int:
    small, status = sized_parser(__doc__).parse_args().small, 0
    names, count = columns(), 1 if small else _PROCESSES_A_COLUMN
    print("".join(f"{kind}: {name}\n" for kind, name in names.items() if name), end="")
    print(f"{'milliseconds':32}", *(f"{each:>12}" for each in names), flush=True)
    with ExitStack() as stack:
        # The peers share their processes, since PyTorch is slow to load.
        owners = {column: _PEERS[0] if column in _PEERS else column for column in names}
        pools = {
            (owner, at): stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for owner in {*owners.values()}
            for at in range(count)
        }
        rows = {x: {each: pools[owners[each], at % count] for each in names} for at, x in enumerate(problems(small))}
        for job in [pool.submit(prepare, column, x, small) for x, row in rows.items() for column, pool in row.items()]:
            job.result()
        for problem, row in rows.items():
            cells = [pool.submit(measure, column, problem).result() for column, pool in row.items()]
            label = f"{problem.name} {problem.dtype} {'x'.join(map(str, problem.shape))}"
            print(f"{label:32}", *(f"{each:>12}" for each in cells), flush=True)
            status |= any("WRONG" in each for each in cells)
    return status


if __name__ == "__main__":
    sys.exit(main())
