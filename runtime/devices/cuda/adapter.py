"""What the driver tells of a GPU."""

from __future__ import annotations

from loomc.runtime.device import Chip, Description, Limits
from loomc.runtime.devices.cuda.api import check, cu, start

_SUBGROUP = ("basic", "vote", "arithmetic", "ballot", "shuffle", "shuffle_relative", "quad", "extended_types")
FEATURES = frozenset(
    ["f16", "f64", "int8", "int16", "int64", "int64_atomics", "f32_atomics", "integer_dot"]
    + ["workgroup_int64_atomics", "workgroup_f32_atomics"]
    + ["storage8", "storage16", "uniform16", "immediate16"]
    + [f"subgroup_{each}" for each in _SUBGROUP]
)

_NVIDIA = 0x10DE
#: Kernels count on an index of words being under 2^31 by a margin.
_BUFFER_BYTES = (1 << 33) - (1 << 23)
#: A launch has 4 KiB of parameters, and a buffer takes 16 bytes of them.
_IMMEDIATE_BYTES, _STORAGE_BINDINGS, _UNIFORM_BINDINGS = 1024, 128, 64


class Adapter:
    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.handle = ordinal, check(cu.cuDeviceGet(ordinal))
        self.name: str = check(cu.cuDeviceGetName(256, self.handle)).partition(b"\0")[0].decode(errors="replace")
        capability = 10 * self._ask("COMPUTE_CAPABILITY_MAJOR") + self._ask("COMPUTE_CAPABILITY_MINOR")
        self.chip = Chip(_NVIDIA, capability, "CUDA")
        self.shares_memory = bool(self._ask("INTEGRATED"))

    def _ask(self, attribute: str) -> int:
        named = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{attribute}")
        return int(check(cu.cuDeviceGetAttribute(named, self.handle)))

    def problem(self) -> str | None:
        if self.chip.device < 70:
            return f"{self.name} is older than Volta"
        return None if self._ask("MEMORY_POOLS_SUPPORTED") else f"the driver of {self.name} has no memory pools"

    def limits(self) -> Limits:
        ask = self._ask
        return Limits(
            max_groups=(ask("MAX_GRID_DIM_X"), ask("MAX_GRID_DIM_Y"), ask("MAX_GRID_DIM_Z")),
            max_workgroup_size=(ask("MAX_BLOCK_DIM_X"), ask("MAX_BLOCK_DIM_Y"), ask("MAX_BLOCK_DIM_Z")),
            max_invocations=ask("MAX_THREADS_PER_BLOCK"),
            workgroup_bytes=ask("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            storage_bytes=_BUFFER_BYTES,
            uniform_bytes=_BUFFER_BYTES,
            immediate_bytes=_IMMEDIATE_BYTES,
            storage_bindings=_STORAGE_BINDINGS,
            uniform_bindings=_UNIFORM_BINDINGS,
            groups_bound=1 << 32,
            subgroup_size=ask("WARP_SIZE"),
            memory_bytes=check(cu.cuDeviceTotalMem(self.handle)),
        )


def describe() -> list[Description]:
    adapters, version = [Adapter(ordinal) for ordinal in range(start())], check(cu.cuDriverGetVersion())
    named = f"CUDA {version // 1000}.{version % 1000 // 10}"
    return [Description("cuda", each.ordinal, each.name, True, named) for each in adapters if not each.problem()]
