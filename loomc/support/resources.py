"""What a device offers the invocations of a workgroup for working together, which decides how tiles are lowered."""

from __future__ import annotations

import re
from collections.abc import Set
from typing import NamedTuple, Protocol

from loomc.support import limits


class MatrixShape(NamedTuple):
    """An m x k by k x n product that a subgroup has an instruction for. It is written as `f16_f32_16x16x8`."""

    operand: str
    accumulator: str
    product: tuple[int, int, int]

    def __str__(self) -> str:
        return "{}_{}_{}x{}x{}".format(self.operand, self.accumulator, *self.product)

    @classmethod
    def parse(cls, text: str) -> MatrixShape:
        found = re.fullmatch(r"(\w+)_(\w+)_([1-9]\d*)x([1-9]\d*)x([1-9]\d*)", text)
        if not found:
            raise ValueError(f"a matrix shape is written as f16_f32_16x16x8, not {text}")
        return cls(found[1], found[2], (int(found[3]), int(found[4]), int(found[5])))


class Resources(NamedTuple):
    workgroup_bytes: int = limits.VARIABLE_BYTES
    #: 0 if it is not known.
    subgroup_size: int = 0
    #: Whether each subgroup is known to be a run of local indices, so that shuffles can reach a neighbour.
    shuffles: bool = False
    #: Each is a `MatrixShape`.
    matrices: tuple[str, ...] = ()
    #: The bytes that each row of a subgroup's matrix must be aligned to in memory.
    row_alignment: int = 16

    def without(self, features: Set[str]) -> Resources:
        """Less the matrices whose operands need one of some device features."""
        kept = [each for each in self.matrices if features.isdisjoint(_NEEDS.get(each.partition("_")[0], ()))]
        return self._replace(matrices=tuple(kept))


_NEEDS = {"f16": ["f16"], "f64": ["f64"], "bf16": ["int16", "storage16"]}
_NEEDS |= {name: ["int8", "storage8"] for name in ("i8", "u8")}
_VOLTA = ("f16_f32_16x16x16", "f16_f16_16x16x16")
_TURING = (*_VOLTA, "i8_i32_16x16x16", "u8_i32_16x16x16", "u8_u32_16x16x16")
_AMPERE = (*_TURING, "bf16_f32_16x16x16", "f64_f64_8x8x4")
#: What `wmma` multiplies on each target. PTX for any other runs on Volta.
_WMMA = {"turing": _TURING, "ampere": _AMPERE, "ada": _AMPERE, "hopper": _AMPERE}


def for_backend(backend: str, target: str | None) -> Resources:
    """What code can count on wherever it is loaded."""
    if backend == "ptx":
        return Resources(subgroup_size=32, shuffles=True, matrices=_WMMA.get(target or "", _VOLTA), row_alignment=32)
    return Resources(subgroup_size=32, shuffles=True) if backend == "reference" else Resources()


class _Limits(Protocol):
    @property
    def workgroup_bytes(self) -> int: ...
    @property
    def subgroup_size(self) -> int: ...
    @property
    def matrices(self) -> tuple[str, ...]: ...


def for_device(backend: str, target: str, own: _Limits) -> Resources:
    """`target` is the device's own, whichever the kernel is tuned for."""
    found = for_backend(backend, target)._replace(workgroup_bytes=own.workgroup_bytes)
    return found._replace(subgroup_size=own.subgroup_size, matrices=own.matrices) if own.matrices else found
