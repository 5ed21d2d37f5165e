"""The kernels that arrays and looms are built on. They load straight onto a runtime device, without a `Module`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from loomc.runtime.device import Buffer, Device, Pipeline
from loomc.runtime.watchers import is_watched

#: A GPU's copy command can be five times slower than a kernel. Under this size that is not worth a compilation.
KERNEL_BYTES = 8 << 20
_GROUP_BYTES = 2 * 256 * 16
_ROW_GROUPS = 1 << 15


@lru_cache(256)
def load(device: Device, file: str, **defines: int | str) -> Pipeline:
    """Load a file of this folder, whose kernel has the file's name. No launch may bind one buffer twice."""
    # A program that only moves arrays should not pay for importing the compiler.
    from loomc.driver.job import Job
    from loomc.driver.options import Options, language_of
    from loomc.jit.variants import Builds, KernelVariant
    from loomc.support.sources import read_source

    path = Path(__file__).with_name(file)
    job = Job(read_source(path), language_of(file), Options(defines=dict(defines)), ())
    return KernelVariant(Builds(job, True, device), path.stem, noalias=True).load(device)


def copy(device: Device, source: Buffer, target: Buffer) -> None:
    """Copy a buffer to another of the same size."""
    nbytes, done = source.nbytes, 0
    if _copies_by_kernel(device) and KERNEL_BYTES <= nbytes <= device.limits.storage_bytes and not is_watched():
        groups = -(-nbytes // _GROUP_BYTES)
        rows = -(-groups // _ROW_GROUPS)
        device.dispatch(load(device, "copy.wgsl"), [source, target], b"", (-(-groups // rows), rows, 1))
        done = nbytes - nbytes % 16
    device.copy(source, done, target, done, nbytes - done)


def differ(device: Device, pairs: Sequence[tuple[Buffer, Buffer]]) -> bool:
    """Whether any pair of buffers differs in a whole word. It waits for earlier work, but raises no failed check."""
    flag, word = device.allocate(4), bytearray(4)
    device.clear(flag)
    for one, other in pairs:
        groups = min(max(one.nbytes >> 14, 1), device.limits.max_groups[0])
        device.dispatch(load(device, "differ.wgsl"), [one, other, flag], b"", (groups, 1, 1))
    device.fetch(flag, word)
    return any(word)


def prepare(device: Device) -> None:
    """Load the kernels that comparing variants needs."""
    for file in ["differ.wgsl", *["copy.wgsl"] * _copies_by_kernel(device)]:
        load(device, file)


def _copies_by_kernel(device: Device) -> bool:
    return device.kind == "vulkan" and device.is_gpu
