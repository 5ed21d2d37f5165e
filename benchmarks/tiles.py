"""Times the kernels of examples/tile_kernels.py beside Triton and cuBLAS, where those can run, and checks each result.

loomc and Triton each get the best of a few sizes of tile.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from environment import default_device, sized_parser
from report import align

import loomc
from loomc.runtime import DeviceUnavailable

sys.path.append(str(Path(__file__).parents[1] / "examples"))
kernels = import_module("tile_kernels")
#: How many rows of each result are checked, since the host is slow.
_CHECKED = 64


class Problem(NamedTuple):
    #: The name of its kernel, for loomc and for the peers.
    name: str
    inputs: tuple[np.ndarray, ...]
    output: tuple[int, ...]
    #: The Const parameters and the grid of each way to launch it.
    launches: list[dict[str, Any]]
    #: The last `_CHECKED` rows of the result.
    expected: np.ndarray


def problems(small: bool) -> Iterator[Problem]:
    rng, blocks = np.random.default_rng(0), kernels.blocks
    size, width = (64, 16) if small else (4096, 128)

    def random(dtype: Any, *shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32).astype(dtype)

    products: list[tuple[Any, int]] = [
        (np.float16, size),
        (np.float16, size - 3),
        (np.float32, size),
        (np.float64, size),
    ]
    with suppress(ImportError):
        products.insert(2, (import_module("ml_dtypes").bfloat16, size))
    for dtype, n in products[1:2] if small else products:
        a, b, total = random(dtype, n, n), random(dtype, n, n), np.float64 if dtype is np.float64 else np.float32
        tiles = [(128, 128, 32, 256), (128, 128, 16, 256), (128, 64, 32, 128), (64, 64, 32, 128), (64, 64, 16, 256)]
        launches = [
            {"M": rows, "N": columns, "K": depth, "W": w, "T": total, "groups": (blocks(n, columns), blocks(n, rows))}
            for rows, columns, depth, w in ([(16, 16, 8, 32)] if small else tiles)
        ]
        yield Problem("matmul", (a, b), (n, n), launches, a[-_CHECKED:].astype(np.float64) @ b.astype(np.float64))

    heads = 1 if small else 16
    q, k, v = (random(np.float16, heads, size, width) for _ in range(3))
    tiles = [(16, 16, 64)] if small else [(128, 64, 256), (64, 64, 256), (64, 32, 128), (32, 32, 128)]
    launches = [{"M": m, "N": n, "D": width, "W": w, "groups": (blocks(size, m), heads)} for m, n, w in tiles]
    yield Problem("attention", (q, k, v), q.shape, launches, kernels.attention_on_host(q[-1:], k[-1:], v[-1:])[0])

    x, gain, bias = random(np.float32, 4 * size, size), random(np.float32, size), random(np.float32, size)
    launches = [{"N": size, "W": w, "groups": len(x)} for w in ([16] if small else [128, 256, 512])]
    yield Problem("softmax", (x,), x.shape, launches, kernels.softmax_on_host(x[-_CHECKED:]))
    launches = [each | {"epsilon": 1e-5} for each in launches]
    yield Problem(
        "layer_norm", (x, gain, bias), x.shape, launches, kernels.layer_norm_on_host(x[-_CHECKED:], gain, bias, 1e-5)
    )


def is_right(problem: Problem, found: np.ndarray) -> bool:
    expected, tolerance = problem.expected[-_CHECKED:], {2: 1e-2, 4: 1e-4, 8: 1e-12}[problem.inputs[0].itemsize]
    last = found.reshape(-1, found.shape[-1])[-len(expected) :].astype(np.float64)
    return bool(np.abs(last - expected).max() <= tolerance * np.abs(expected).max())


def ours(device: loomc.Device, problem: Problem) -> tuple[float, bool]:
    """The least seconds, and whether every launch was right."""
    kernel, inputs, times, right = getattr(kernels, problem.name), [*map(device.array, problem.inputs)], [], True
    for launch in problem.launches:
        out = device.zeros(problem.output, problem.inputs[0].dtype)
        try:
            kernel(*inputs, out, **launch)
        except loomc.CompileError as error:
            if "workgroup memory" not in str(error):
                raise
            continue
        replay = device.record(lambda out=out, launch=launch: kernel(*inputs, out, **launch)).replay
        # The first runs bring the GPU's clock up.
        times.append(min(device.time(replay) for _ in range(2 if len(problem.launches) == 1 else 200)))
        right &= is_right(problem, out.numpy())
    return min(times), right


def peers() -> dict[str, Callable[..., tuple[float, np.ndarray] | None]]:
    try:
        module = import_module("triton_tiles")
    except ImportError as error:
        print(f"Triton and cuBLAS are left out: {error}")
        return {}
    return {"Triton": module.by_triton, "cuBLAS": module.by_cublas}


def gpus() -> list[loomc.Device]:
    found = []
    for kind in ("cuda", "vulkan"):
        with suppress(DeviceUnavailable):
            found += [each for each in [loomc.device(kind)] if each._backend.is_gpu]
    return found


def main() -> int:
    small = sized_parser(__doc__).parse_args().small
    devices, others, status = gpus() or [default_device()], peers(), 0
    rows = [["milliseconds", *(f"{each._backend.kind}: {each.name}" for each in devices), *others]]
    for problem in problems(small):
        results: list[tuple[float, bool] | None] = [ours(device, problem) for device in devices]
        for peer in others.values():
            timed = peer(problem.name, problem.inputs, problem.output)
            results.append(timed and (timed[0], is_right(problem, timed[1])))
        cells = [f"{1e3 * each[0]:.3f}{'' if each[1] else ' WRONG'}" if each else "" for each in results]
        rows.append([f"{problem.name} {problem.inputs[0].dtype} {'x'.join(map(str, problem.output))}", *cells])
        status |= not all(each[1] for each in results if each)
    print("\n".join(align(rows)))
    return status


if __name__ == "__main__":
    sys.exit(main())
