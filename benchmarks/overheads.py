"""Times the Vulkan device's own costs, launches and transfers, beside CuPy's where it is installed."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import numpy as np
from environment import Lacking, small_and_cupy
from peers import compile_glsl, upload

from loomc.runtime import DeviceUnavailable
from loomc.runtime.device import Binding, Device, Signature
from loomc.runtime.devices import open_device

_GLSL = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { uint x[]; };
layout(binding = 1) readonly buffer Y { uint y[]; };
layout(binding = 2) buffer Z { uint z[]; };
layout(push_constant) uniform P { uint a; };
void main() { uint i = gl_LocalInvocationIndex; z[i] += a * x[i] + y[i]; }
"""
_CUDA = """extern "C" __global__ void step(const unsigned* x, const unsigned* y, unsigned* z, unsigned a) {
  unsigned i = threadIdx.x; z[i] += a * x[i] + y[i];
}"""
_BINDINGS = tuple(Binding(name, 0, at, False, name == "z") for at, name in enumerate("xyz"))
_SIGNATURE = Signature("main", (64, 1, 1), 0, _BINDINGS, 4, frozenset())
REPEATS = 9

#: What is timed, and its seconds here and in CuPy.
Figure = tuple[str, float, float | None]


def median_seconds(work: Callable[[], object], synchronize: Callable[[], object]) -> float:
    """By the host's clock, until the device is done, after a round to warm up."""
    samples = []
    for _ in range(1 + REPEATS):
        start = perf_counter()
        work()
        synchronize()
        samples.append(perf_counter() - start)
    return statistics.median(samples[1:])


def launches(device: Device, cupy: Any, count: int) -> Iterator[Figure]:
    code, ones, grid = compile_glsl(_GLSL, {}), np.ones(64, np.uint32), (1, 1, 1)
    x, y, z = (upload(device, ones) for _ in range(3))
    first = device.load(code, _SIGNATURE), [x, y, z], np.uint32(1).tobytes()
    second = device.load(code, _SIGNATURE), [y, x, z], np.uint32(2).tobytes()

    def chain(*calls: Any) -> Callable[[], None]:
        def work() -> None:
            for shortcut, immediates in sequence:
                shortcut(immediates, 1, 1, 1)

        sequence = [(device.shortcut(*call[:2]), call[2]) for call in calls] * (count // len(calls))
        return work

    theirs = None
    if cupy:
        kernel, arguments = cupy.RawKernel(_CUDA, "step"), (*(cupy.asarray(ones) for _ in range(3)), np.uint32(1))

        def launch() -> None:
            for _ in range(count):
                kernel((1,), (64,), arguments)

        theirs = median_seconds(launch, cupy.cuda.Device().synchronize) / count
    yield "dispatch, repeated", median_seconds(chain(first), device.synchronize) / count, theirs
    yield "dispatch, all arguments changing", median_seconds(chain(first, second), device.synchronize) / count, None
    recording = device.record(lambda: [device.dispatch(*first, grid) for _ in range(count)])
    yield "dispatch in a replay", median_seconds(lambda: device.replay(recording), device.synchronize) / count, None
    device.read(z, out := ones * 0)
    # The first call adds 2 and the second 3, so the three chains add 2, 2.5 and 2 a dispatch.
    if (out != 1 + (1 + REPEATS) * count * 13 // 2).any():
        sys.exit("error: the dispatches gave a wrong result")


def transfers(device: Device, cupy: Any, nbytes: int) -> Iterator[Figure]:
    data = np.random.default_rng().integers(0, 1 << 32, nbytes // 4, np.uint32)
    out, buffer = np.zeros_like(data), device.allocate(nbytes)
    up = median_seconds(lambda: device.write(buffer, data), device.synchronize)
    down = median_seconds(lambda: device.read(buffer, out), device.synchronize)
    if not np.array_equal(out, data):
        sys.exit("error: a transfer gave a wrong result")
    their_up = their_down = None
    if cupy:
        twin, wait = cupy.asarray(data), cupy.cuda.Device().synchronize
        # One goes through the driver's staging and the other through CuPy's, and either may be the faster.
        their_up = min(median_seconds(lambda: twin.set(data), wait), median_seconds(lambda: cupy.asarray(data), wait))
        their_down = median_seconds(lambda: twin.get(out=out), wait)
    size = f"{nbytes >> 20} MiB" if nbytes >> 20 else f"{nbytes >> 10} KiB"
    yield f"write {size}", up, their_up
    yield f"read {size}", down, their_down


def main() -> None:
    small, cupy = small_and_cupy(__doc__)
    try:
        device = open_device("vulkan")
        figures = list(launches(device, cupy, 200 if small else 10_000))
    except (DeviceUnavailable, Lacking) as error:
        sys.exit(f"error: {error}")
    for bits in (12, 20) if small else (12, 20, 24, 30):
        figures += transfers(device, cupy, 1 << bits)
    print(f"{device.name:40} {'us':>10} {'CuPy, us':>10}")
    for label, ours, theirs in figures:
        print(f"{label:40} {ours * 1e6:10.2f} {'-' if theirs is None else f'{theirs * 1e6:.2f}':>10}")


if __name__ == "__main__":
    main()
