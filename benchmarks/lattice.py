"""Times the kernels of `loomc.lib.lattice` beside the plaquette's CUDA twin, or measures the plaquette on 16^4."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import roofline
from environment import Lacking, default_device, sized_parser
from peers import CudaTrial
from problems import KERNELS, Kernel

import loomc
from loomc.lib import lattice
from loomc.lib.lattice._domain import PRECISIONS

_CALLS = 10
#: The mean plaquettes on 16^4 that a run must find, and how nearly.
_KNOWN, _WITHIN = {6.0: 0.5937, 5.7: 0.5492}, 5e-4
_LINK_BYTES, _MOMENTUM_BYTES, _PRODUCT_FLOPS = 144, 64, 27 * 8
#: For each site: the bytes that a kernel must move, and its arithmetic. A link's force takes 13 products.
_WORK = {
    "plaquette": (4 * _LINK_BYTES, 6 * (2 * _PRODUCT_FLOPS + 36)),
    "kick": (4 * (_LINK_BYTES + 2 * _MOMENTUM_BYTES), 4 * 13 * _PRODUCT_FLOPS),
    "drift": (4 * (2 * _LINK_BYTES + _MOMENTUM_BYTES), 4 * 2 * _PRODUCT_FLOPS),
}
_SCALARS: dict[str, dict[str, Any]] = {"plaquette": {}, "kick": {"first": 0, "scale": 1e-6}, "drift": {"step": 1e-6}}
_TITLES = {"plaquette": "plaquette", "kick": "force", "drift": "link update"}


class Entry(NamedTuple):
    label: str
    kernel: str
    #: Gives the seconds that `_CALLS` launches take.
    batch: Callable[[], float]


def ceiling(device: loomc.Device, kernel: Kernel, small: bool) -> float:
    problem, launch = kernel.prepare(small), loomc.load(kernel.source("wgsl"), specialize=False)["main"]
    arrays = [device.array(each) for each in (*problem.inputs, *problem.outputs, *problem.uniforms)]
    launch(*arrays, groups=problem.groups)
    graph = device.record(lambda: [launch(*arrays, groups=problem.groups) for _ in range(_CALLS)])
    # An idle GPU takes about a second to reach its full clock rate.
    end, best = time.perf_counter() + (0 if small else 1), device.time(graph.replay)
    while time.perf_counter() < end:
        best = min(best, device.time(graph.replay))
    return roofline.rate(problem, best / _CALLS)


def entry(field: lattice.GaugeField, label: str, kernel: str) -> Entry:
    """The kernel alone, as the twin is timed. The field's methods also wait for its result."""
    (domain,) = field._decomposition.domains.values()
    loom = domain.launched()
    for _ in range(_CALLS):
        domain.dispatch(kernel, **_SCALARS[kernel])
    return Entry(f"{_TITLES[kernel]}, {label}", kernel, partial(domain.device.time, loom.build().launch))


def turn(entry: Entry, seconds: float) -> float:
    """The median time of a launch. The first batch pays for the change from another entry's context."""
    entry.batch()
    end, batches = time.perf_counter() + seconds, [entry.batch()]
    while time.perf_counter() < end:
        batches.append(entry.batch())
    return statistics.median(batches) / _CALLS


def speeds(device: loomc.Device, small: bool, precisions: list[str]) -> bool:
    problem, entries = KERNELS["plaquette"].prepare(small), []
    links, table = problem.inputs[0].view(np.complex128), problem.inputs[1]
    dims, expected = (round(len(links) ** 0.25),) * 4, None
    try:
        twin = CudaTrial(KERNELS["plaquette"], problem)
        expected = twin.outputs()[0].mean() / 18
        entries.append(Entry("plaquette, CUDA twin", "plaquette", partial(twin.run, _CALLS)))
    except Lacking as reason:
        print(f"without the CUDA twin: {reason}")
    # The twin's sites have direction 0 fastest.
    modes: dict[str, Any] = {"inline": {"dims": dims, "ordering": "zyxt"}, "table": {"neighbors": table}}
    fields = {
        f"{precision} {mode}": lattice.GaugeField(links, precision=precision, device=device, domains=1, **options)
        for precision in precisions
        for mode, options in modes.items()
    }
    found = [field.plaquette() for field in fields.values()]
    right = np.allclose(found, found[0] if expected is None else expected, rtol=0, atol=1e-13)
    for kernel in _WORK:
        entries += [
            entry(field, label, kernel) for label, field in fields.items() if kernel != "drift" or "table" in label
        ]

    rates = {name: ceiling(device, roofline.CEILINGS[name], small) for name in ("bytes", "f64")}
    print(f"{dims[0]}^4; ceilings of {rates['bytes'] / 1e9:.0f} GB/s and {rates['f64'] / 1e12:.2f} TFLOP/s in f64")
    # Entries take turns, so that a drift of the clock rate affects all alike. Each keeps its best turn.
    turns = [[turn(each, 0 if small else 0.1) for each in entries] for _ in range(1 if small else 3)]
    print(f"{'':32} {'ms':>8} {'of roofline':>12}")
    for each, seconds in zip(entries, np.min(turns, axis=0), strict=True):
        traffic, flops = _WORK[each.kernel]
        least, bound = max((traffic / rates["bytes"], "memory"), (flops / rates["f64"], "arithmetic"))
        print(f"{each.label:32} {seconds * 1e3:8.3f} {least * len(links) / seconds:12.0%}  {bound}")
    return right


def physics(device: loomc.Device, small: bool, precision: str, count: int) -> bool:
    (side, settling), right = (4, 10) if small else (16, max(count // 10, 100)), True
    for beta, known in _KNOWN.items():
        with lattice.HMC("hot", beta, (side,) * 4, precision=precision, device=device, seed=round(10 * beta)) as hmc:
            hmc.run(settling, metropolis=False)
            hmc.run(settling)
            start, made = time.perf_counter(), hmc.run(count)
            seconds = (time.perf_counter() - start) / count
        plaquette, weight = lattice.estimate(made.plaquette), lattice.estimate(np.exp(-made.delta_h))
        print(
            f"{side}^4, {precision}, beta {beta}: plaquette {plaquette.mean:.6f} +- {plaquette.error:.6f} "
            f"(tau {plaquette.tau:.1f}), exp(-dH) {weight.mean:.4f} +- {weight.error:.4f}, "
            f"{made.accepted.mean():.0%} of {count} accepted, {seconds * 1e3:.2f} ms each",
            flush=True,
        )
        right &= small or abs(plaquette.mean - known) <= _WITHIN
    return right


def main() -> None:
    parser = sized_parser(__doc__)
    parser.add_argument("--precision", nargs="+", choices=PRECISIONS, default=["f64"])
    parser.add_argument("--physics", type=int, metavar="N", help="measure the plaquette over N trajectories instead")
    options = parser.parse_args()
    if options.physics is not None and options.physics < 2:
        parser.error("--physics needs at least 2 trajectories")
    device = default_device()
    print(f"{device.name} ({device.kind})")
    if options.physics:
        right = all([physics(device, options.small, each, options.physics) for each in options.precision])
    else:
        right = speeds(device, options.small, options.precision)
    sys.exit(0 if right else "error: a plaquette is wrong")


if __name__ == "__main__":
    main()
