"""Times the public API and `loomc.lib.ops` beside CuPy, where it is installed, and checks every result."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from environment import cuda_seconds, default_device, small_and_cupy
from overheads import REPEATS, median_seconds

import loomc
from loomc.lib import ops

_SAXPY = Path(__file__).parents[1] / "examples" / "saxpy.flow"
_CUDA = """extern "C" __global__ void saxpy(const float* x, float* y, float a, unsigned n) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) y[i] = a * x[i] + y[i];
}"""
#: Calls to a round of timing, so that the wait at its end counts for little.
_CALLS = 10


class Figure(NamedTuple):
    label: str
    right: bool
    ours: float
    theirs: float | None = None
    #: The fewest bytes that it can read and write.
    traffic: int = 0


def launches(device: loomc.Device, cupy: Any, count: int) -> Iterator[Figure]:
    saxpy, ones = loomc.load(_SAXPY)["saxpy"], np.ones(256, np.float32)
    x, y = device.array(ones), device.array(ones)

    def chain() -> None:
        for _ in range(count):
            saxpy(x, y, 2.0, threads=256)

    def adds() -> None:
        for _ in range(count):
            ops.add(x, y, out=y)

    theirs: list[float | None] = [None] * 3
    if cupy:
        kernel, u, v = cupy.RawKernel(_CUDA, "saxpy"), cupy.asarray(ones), cupy.asarray(ones)
        arguments = u, v, np.float32(2), np.uint32(256)

        def their_chain() -> None:
            for _ in range(count):
                kernel((1,), (256,), arguments)

        def their_adds() -> None:
            for _ in range(count):
                cupy.add(u, v, out=v)

        wait = cupy.cuda.Device().synchronize
        direct = median_seconds(their_chain, wait)
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            their_chain()
            captured = stream.end_capture()
            replayed = median_seconds(captured.launch, wait)
        theirs = [each / count for each in (direct, replayed, median_seconds(their_adds, wait))]
    rows = (
        ("launch of saxpy", chain, 2),
        ("dispatch in a replay", device.record(chain).replay, 2),
        ("small add", adds, 1),
    )
    for (label, work, step), peer in zip(rows, theirs, strict=True):
        y.assign(ones)
        seconds = median_seconds(work, device.synchronize) / count
        yield Figure(label, bool((y.numpy() == 1 + step * count * (1 + REPEATS)).all()), seconds, peer)


def uploads(device: loomc.Device, cupy: Any, nbytes: int) -> Iterator[Figure]:
    data = np.random.default_rng().integers(0, 1 << 32, nbytes // 4, np.uint32)
    target = device.zeros(data.shape, data.dtype)
    # Small uploads are asynchronous, so a round holds several.
    calls = range(_CALLS if nbytes <= 1 << 24 else 1)

    def each_call(work: Callable[[], object], wait: Callable[[], object]) -> float:
        return median_seconds(lambda: [work() is None for _ in calls], wait) / len(calls)

    their_new = their_assign = None
    if cupy:
        twin, wait = cupy.asarray(data), cupy.cuda.Device().synchronize
        their_new, their_assign = each_call(lambda: cupy.asarray(data), wait), each_call(lambda: twin.set(data), wait)
    size = f"{nbytes >> 20} MiB" if nbytes >> 20 else f"{nbytes >> 10} KiB"
    seconds = each_call(lambda: device.array(data), device.synchronize)
    yield Figure(f"device.array, {size}", np.array_equal(device.array(data), data), seconds, their_new)
    seconds = each_call(lambda: target.assign(data), device.synchronize)
    yield Figure(f"assign, {size}", np.array_equal(target, data), seconds, their_assign)


class Case(NamedTuple):
    label: str
    #: Takes the module, `ops` or CuPy, and that module's arrays.
    call: Callable[..., Any]
    #: The elements that it reads and writes for each of the input's.
    touches: int = 0
    tolerance: float = 0


def _sample(values: Any) -> Any:
    """Only some elements of a large result are checked, since the host is slow."""
    return values.reshape(-1)[:: 251 if values.size > 1 << 20 else 1]


def measure(device: loomc.Device, cupy: Any, cases: list[Case], *arrays: tuple[Any, Any]) -> Iterator[Figure]:
    """Each case gets the same arrays. CuPy's result is the expected one, or NumPy's where there is no CuPy."""
    (ours, theirs), peer = zip(*arrays, strict=True), cupy or np
    for case in cases:
        # Results reuse the memory of earlier ones, which must not pass for them.
        ops.full(ours[0].shape, np.nan, device=device)
        found, expected = case.call(ops, *ours), case.call(peer, *theirs)
        right = found.shape == expected.shape
        right &= bool(peer.allclose(peer.asarray(np.asarray(_sample(found))), _sample(expected), case.tolerance, 0))
        del found, expected
        yield Figure(
            case.label,
            right,
            _seconds(device, lambda case=case: case.call(ops, *ours)),
            cupy and _their_seconds(cupy, lambda case=case: case.call(cupy, *theirs)),
            case.touches * ours[0].nbytes,
        )


def _seconds(device: loomc.Device, work: Callable[[], object]) -> float:
    samples = [device.time(lambda: [work() is None for _ in range(_CALLS)]) for _ in range(4)]
    return statistics.median(samples[1:]) / _CALLS


def _their_seconds(cupy: Any, work: Callable[[], object]) -> float:
    samples = [cuda_seconds(cupy, work, _CALLS) for _ in range(4)]
    return statistics.median(samples[1:]) / _CALLS


def _copy(module: Any, x: Any, _: Any) -> Any:
    if module is ops:
        return x.device.array(x)
    if module is np:
        return x.copy()
    # CuPy's own copy is an element-wise kernel, at under half the bandwidth of the driver's.
    result = module.empty_like(x)
    result.data.copy_from_device_async(x.data, x.nbytes)
    return result


def _reduce(name: str) -> Callable[..., Any]:
    """Into an array, since fetching a number would time a wait too."""
    return lambda module, x, _: getattr(module, name)(x, keepdims=True)


def _full(module: Any, x: Any, _: Any) -> Any:
    return module.full(x.shape, 1.5, np.float32, **({"device": x.device} if module is ops else {}))


def _argsort(module: Any, x: Any, _: Any) -> Any:
    return np.argsort(x, kind="stable") if module is np else module.argsort(x)


_ON_VECTORS = [
    Case("copy", _copy, 2),
    Case("add", lambda m, x, y: m.add(x, y), 3),
    Case("sum", _reduce("sum"), 1, 1e-5),
    Case("max", _reduce("max"), 1),
    Case("full", _full, 1),
    Case("multiply by a number", lambda m, x, y: m.multiply(x, 3.0), 2),
    Case("clip", lambda m, x, y: m.clip(x, 0.25, 0.75), 2),
    Case("exp", lambda m, x, y: m.exp(x), 2, 1e-6),
    Case("sin", lambda m, x, y: m.sin(x), 2, 1e-6),
    Case("cumsum", lambda m, x, y: m.cumsum(x), 2, 1e-4),
    Case("histogram, 256 bins", lambda m, x, y: m.histogram(x, 256, (0, 1))[0], 1),
    Case("sort", lambda m, x, y: m.sort(x)),
    Case("argsort", _argsort),
]
_ON_MATRICES = [
    Case("sum of rows", lambda m, a, v: m.sum(a, 1), 1, 1e-5),
    Case("sum of columns", lambda m, a, v: m.sum(a, 0), 1, 1e-4),
    Case("add a row", lambda m, a, v: m.add(a, v), 2),
    Case("matrix times vector", lambda m, a, v: m.matmul(a, v), 1, 1e-5),
]
#: The tolerance of a product in each dtype.
_PRODUCTS = {"float16": 2e-3, "float32": 1e-4, "float64": 1e-12}


def randoms(device: loomc.Device, cupy: Any, count: int) -> Figure:
    found = ops.random(count, seed=1, device=device)
    right = np.array_equal(found[:5000], ops.random(5000, seed=1, device="reference"))
    right &= abs(ops.mean(found) - 0.5) < 2 / count**0.5
    seconds = _seconds(device, lambda: ops.random(count, seed=1, device=device))
    theirs = cupy and _their_seconds(cupy, lambda: cupy.random.random(count, np.float32))
    return Figure("random", bool(right), seconds, theirs, found.nbytes)


def figures(device: loomc.Device, cupy: Any, small: bool) -> Iterator[Figure]:
    side, order = (128, 128) if small else (16_384, 4096)

    def random(shape: tuple[int, ...], seed: int, dtype: str = "float32") -> tuple[Any, Any]:
        """The same numbers for loomc and for its peer."""
        ours = ops.astype(ops.random(shape, seed=seed, device=device), dtype)
        return ours, (cupy or np).asarray(ours.numpy())

    for dtype, tolerance in _PRODUCTS.items():
        for n in (order, order - 3) if dtype != "float64" or "f64" in device.features else ():
            case = Case(f"matmul, {dtype}, {n}", lambda m, a, b: m.matmul(a, b), 0, tolerance)
            yield from measure(device, cupy, [case], random((n, n), 0, dtype), random((n, n), 1, dtype))
    x, y = random((side * side,), 2), random((side * side,), 3)
    yield from measure(device, cupy, _ON_VECTORS, x, y)
    yield randoms(device, cupy, side * side)
    matrices = [(x[0].reshape(side, side), x[1].reshape(side, side)), random((side,), 4)]
    yield from measure(device, cupy, _ON_MATRICES, *matrices)
    yield from launches(device, cupy, 200 if small else 10_000)
    for bits in (12, 20) if small else (12, 16, 20, 24, 28):
        yield from uploads(device, cupy, 1 << bits)


def main() -> None:
    small, cupy = small_and_cupy(__doc__)
    device = default_device()
    print(f"{device.name:36} {'us':>10} {'CuPy, us':>10} {'GB/s':>8} {'of copy':>8}")
    copy, wrong = 0.0, False
    for label, right, ours, theirs, traffic in figures(device, cupy, small):
        # The yardstick is the faster of the two copies.
        copy = copy or traffic / min(ours, theirs or ours)
        rates = f" {traffic / ours / 1e9:8.0f} {traffic / ours / copy:8.0%}" if traffic else ""
        peer = "-" if theirs is None else f"{theirs * 1e6:.2f}"
        print(f"{label:36} {ours * 1e6:10.2f} {peer:>10}{rates}{'' if right else '  WRONG'}", flush=True)
        wrong |= not right
    sys.exit(int(wrong))


if __name__ == "__main__":
    main()
