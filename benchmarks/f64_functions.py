"""Times exp, log and sin in f64, in a loop that arithmetic bounds, beside CUDA's own where there is CuPy."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable
from functools import partial

import numpy as np
from environment import Lacking, cuda_seconds, default_device, import_cupy, sized_parser
from problems import Array

import loomc

#: Each step feeds the next, and keeps its argument in an ordinary range. `c` differs between invocations, so in the
#: last one neighbours are in different quadrants.
STEPS = {"exp": "exp(-x)", "log": "log(x + 2.0)", "sin": "sin(x + 2.5)", "sin, scattered": "sin(0.5 * x + c)"}

_FLOW = """kernel fn k(start: [f64], mut end_: [f64], count: u32)
  let mut x = start[global_id().x]
  let c = 100 * x
  for i in range(count)
    x = {step}
  end
  end_[global_id().x] = x
end"""
_CUDA = """extern "C" __global__ void k(const double* start, double* end, unsigned count) {{
  unsigned id = blockIdx.x * 256 + threadIdx.x;
  double x = start[id], c = 100 * x;
  for (unsigned i = 0; i < count; i++) x = {step};
  end[id] = x;
}}"""

Timed = tuple[Callable[[], float], Callable[[], Array]]


def through_loomc(step: str, start: Array, count: int) -> Timed:
    device = loomc.device()
    kernel, x, y = loomc.compile(_FLOW.format(step=step), lang="flow")["k"], device.array(start), device.array(start)
    return partial(device.time, lambda: kernel(x, y, count, threads=start.size)), y.numpy


def through_cuda(step: str, start: Array, count: int) -> Timed:
    cupy = import_cupy()
    kernel, x, y = cupy.RawKernel(_CUDA.format(step=step), "k"), cupy.asarray(start), cupy.asarray(start)
    return partial(cuda_seconds, cupy, lambda: kernel((start.size // 256,), (256,), (x, y, np.uint32(count)))), y.get


def main() -> int:
    size, count = (1 << 12, 100) if sized_parser(__doc__).parse_args().small else (1 << 22, 1000)
    start = np.random.default_rng().random(size)
    print(f"{default_device().name}: picoseconds a call")
    for name, step in STEPS.items():
        expected, cells = start[:256], []
        for _ in range(count):
            expected = eval(step, vars(np), {"x": expected, "c": 100 * start[:256]})
        for peer, prepare in (("loomc", through_loomc), ("cuda", through_cuda)):
            try:
                run, results = prepare(step, start, count)
            except Lacking:
                continue
            seconds = statistics.median([run() for _ in range(7)][2:])
            np.testing.assert_allclose(results()[:256], expected, rtol=1e-11, atol=1e-12)
            cells.append(f"{peer} {seconds / size / count * 1e12:8.2f}")
        print(f"  {name:16}{'  '.join(cells)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
