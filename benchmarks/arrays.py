"""Times a fused expression beside `torch.compile`, and `max`, `histogram`, `sort` and `argsort` beside PyTorch.

PyTorch is timed where it is installed and has a GPU. Every result is checked against PyTorch's, or else NumPy's.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from environment import default_device, sized_parser
from overheads import median_seconds

import loomc.array_api as xp
from loomc.lib import ops

#: Calls to a round of timing, so that the wait at its end counts for little.
_CALLS = 10
_BINS = 256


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


def cases(torch: Any) -> list[Case]:
    return [
        # The driver's copy, which is the yardstick of bandwidth.
        Case("copy", 28, 2, lambda x, _: x.copy(), lambda x, _: x, lambda x, _: x.clone()),
        Case("four operations and a sum", 26, 2, _chain, _chain, torch and torch.compile(_chain), 1e-5),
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
    torch, calls = torch_on_gpu() if device.is_gpu else None, 1 if small else _CALLS
    data = np.random.default_rng(0).random((2, 1 << (14 if small else 28)), np.float32)
    print(f"{device.name[:36]:36} {'elements':>8} {'ms':>9} {'PyTorch':>9} {'ratio':>6} {'GB/s':>7} {'of copy':>8}")
    copy, wrong = 0.0, False
    for case in cases(torch):
        bits = case.bits - 14 * small
        hosts = data[:, : 1 << bits]
        ours, theirs = [device.array(each) for each in hosts], None
        if torch:
            tensors = [torch.from_numpy(each).cuda() for each in hosts]
            expected = case.torch(*tensors).cpu().numpy()
            theirs = seconds(case.torch, tensors, torch.cuda.synchronize, calls)
        else:
            expected = case.numpy(*hosts)
        right = np.allclose(case.ours(*ours), expected, case.tolerance, 0)
        time = seconds(case.ours, ours, device.synchronize, calls)
        traffic = case.passes * hosts[0].nbytes
        copy = copy or traffic / min(time, theirs or time)
        peer = f"{theirs * 1e3:9.3f} {time / theirs:6.2f}" if theirs else f"{'-':>9} {'-':>6}"
        rates = f" {traffic / time / 1e9:7.1f} {traffic / time / copy:8.0%}" if traffic else ""
        print(f"{case.label:36} {f'2^{bits}':>8} {time * 1e3:9.3f} {peer}{rates}{'' if right else '  WRONG'}")
        wrong |= not right
    sys.exit(int(wrong))


if __name__ == "__main__":
    main()
