"""Copies one buffer to another on a device."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from loomc.runtime.device import Buffer

if TYPE_CHECKING:
    from loomc.jit.devices import Device
    from loomc.jit.kernel import Kernel

#: A GPU's copy command can be five times slower than a kernel. Under this size that is not worth a compilation.
KERNEL_BYTES = 8 << 20
_GROUP_BYTES = 2 * 256 * 16
_ROW_GROUPS = 1 << 15

_SOURCE = """
@group(0) @binding(0) var<storage> source: array<vec4u>;
@group(0) @binding(1) var<storage, read_write> copied: array<vec4u>;
@compute @workgroup_size(256)
fn copy(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) grid: vec3u,
        @builtin(local_invocation_index) lane: u32) {
  // The bounds checks deal with the last workgroups.
  let i = (id.y * grid.x + id.x) * 512 + lane;
  let first = source[i];
  let second = source[i + 256];
  copied[i] = first;
  copied[i + 256] = second;
}
"""


@cache
def _kernel() -> Kernel:
    from loomc.jit.module import compile

    return compile(_SOURCE)["copy"]


def copy(device: Device, source: Buffer, target: Buffer) -> None:
    """They are two buffers of one size."""
    backend, nbytes, done = device._backend, source.nbytes, 0
    if backend.kind == "vulkan" and backend.is_gpu and KERNEL_BYTES <= nbytes <= backend.limits.storage_bytes:
        groups = -(-nbytes // _GROUP_BYTES)
        rows = -(-groups // _ROW_GROUPS)
        backend.dispatch(
            _kernel()._pipeline(device, noalias=True), [source, target], b"", (-(-groups // rows), rows, 1)
        )
        done = nbytes - nbytes % 16
    backend.copy(source, done, target, done, nbytes - done)
