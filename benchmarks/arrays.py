"""Times a fused expression beside `torch.compile`, and `max`, `histogram`, `sort` and `argsort` beside PyTorch.

PyTorch is timed where it is installed and has a GPU. The data is made on the device. Each result, or a sample of a
long one, is checked against PyTorch's, or else NumPy's.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from environment import default_device, sized_parser
from overheads import median_seconds

import loomc.array_api as xp
from loomc.lib import ops

#: Calls to a round of timing, so that the wait at its end counts for little. A sort is long enough with fewer.
_CALLS, _SORTS = 50, 2
_BINS = 256
_SAMPLE_STEP = 257


class Case(NamedTuple):
    label: str
    #: The log of the count of elements, and how many arrays of that size it must read or write.
    bits: int
    passes: int
    ours: Callable[[Any, Any], Any]
    numpy: Callable[[Any, Any], Any]
    torch: Callable[[Any, Any], Any]
    tolerance: float = 0


def _chain(x: Any, y: Any) -> Any:
    return (abs(x * y - 0.25) * x).sum()


def _lazily_compiled(torch: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    compiled = cache(lambda: torch.compile(function))
    return lambda *arrays: compiled()(*arrays)


def _sample(result: Any) -> Any:
    return result[::_SAMPLE_STEP] if result.shape and len(result) > _SAMPLE_STEP**2 else result


def cases(torch: Any) -> list[Case]:
    return [
        # The driver's copy, which is the yardstick of bandwidth.
        Case("copy", 28, 2, lambda x, _: x.copy(), lambda x, _: x, lambda x, _: x.clone()),
        Case("max", 28, 1, lambda x, _: x.max(), lambda x, _: x.max(), lambda x, _: x.max()),
        Case(
            f"histogram, {_BINS} bins",
            28,
            1,
            lambda x, _: ops.histogram(x, _BINS, (0, 1))[0],
            lambda x, _: np.histogram(x, _BINS, (0, 1))[0],
            lambda x, _: torch.histc(x, _BINS, 0, 1),
        ),
        Case("sort", 28, 0, lambda x, _: xp.sort(x), lambda x, _: np.sort(x), lambda x, _: x.sort(stable=True)[0]),
        Case(
            "argsort",
            28,
            0,
            lambda x, _: ops.argsort(x),
            lambda x, _: np.argsort(x, kind="stable"),
            lambda x, _: x.argsort(stable=True),
        ),
        # It is last, since `torch.compile` takes longer than all the rest.
        Case("four operations and a sum", 26, 2, _chain, _chain, torch and _lazily_compiled(torch, _chain), 1e-5),
    ]


def torch_on_gpu() -> Any:
    try:
        torch = import_module("torch")
    except ImportError:
        return None
    return torch if torch.cuda.is_available() else None


def seconds(call: Callable[..., Any], arrays: list[Any], wait: Callable[[], object], calls: int) -> float:
    """By the host's clock, so that the time to build an expression counts where it exceeds the kernel's."""
    return median_seconds(lambda: [call(*arrays) is None for _ in range(calls)], wait) / calls


def main() -> None:
    small, device = sized_parser(__doc__).parse_args().small, default_device()
    torch = torch_on_gpu() if device.is_gpu else None
    print(f"{device.name[:36]:36} {'elements':>8} {'ms':>9} {'PyTorch':>9} {'ratio':>6} {'GB/s':>7} {'of copy':>8}")
    copy, wrong = 0.0, False
    for case in cases(torch):
        bits, calls = case.bits - 14 * small, 1 if small else _CALLS if case.passes else _SORTS
        ours, theirs = [ops.random(1 << bits, seed=seed, device=device) for seed in range(2)], None
        if torch:
            # A seed gives the same numbers on every device.
            tensors = [torch.from_dlpack(ops.random(1 << bits, seed=seed, device="cuda")) for seed in range(2)]
            expected = _sample(case.torch(*tensors)).cpu().numpy()
            theirs = seconds(case.torch, tensors, torch.cuda.synchronize, calls)
        else:
            expected = _sample(case.numpy(*map(np.asarray, ours)))
        right = np.allclose(_sample(case.ours(*ours)), expected, case.tolerance, 0)
        time = seconds(case.ours, ours, device.synchronize, calls)
        traffic = case.passes * ours[0].nbytes
        copy = copy or traffic / min(time, theirs or time)
        peer = f"{theirs * 1e3:9.3f} {time / theirs:6.2f}" if theirs else f"{'-':>9} {'-':>6}"
        rates = f" {traffic / time / 1e9:7.1f} {traffic / time / copy:8.0%}" if traffic else ""
        row = f"{case.label:36} {f'2^{bits}':>8} {time * 1e3:9.3f} {peer}{rates}"
        print(row + "  WRONG" * (not right), flush=True)
        wrong |= not right
    x, y = device.zeros(64), device.zeros(64)
    host = seconds(lambda: (x + y)._force(), [], device.synchronize, 100)
    print(f"\nx + y on small arrays takes {host * 1e6:.0f} microseconds, from the operator to the launch")
    sys.exit(int(wrong))


if __name__ == "__main__":
    main()
