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
    #: The scalars whose bits the `chunk` dialect can move.
    chunks: tuple[str, ...] = ()
    #: Whether buffers start at multiples of 16 bytes.
    aligned: bool = True
    #: Whether it can copy chunks to workgroup memory asynchronously.
    copies: bool = False
    #: Whether it has `matrix.mma` and `matrix.group_multiply`.
    hopper: bool = False
    #: Whether it has `matrix.pack` and `matrix.unpack`.
    exposed: bool = False

    def without(self, features: Set[str]) -> Resources:
        """Less what needs one of some device features."""

        def kept(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple([each for each in names if features.isdisjoint(_NEEDS.get(each.partition("_")[0], ()))])

        chunks = () if "views" in features else kept(self.chunks)
        aligned, exposed = "alignment" not in features, self.exposed and "mma_fragments" not in features
        return self._replace(matrices=kept(self.matrices), chunks=chunks, aligned=aligned, exposed=exposed)


#: The 32-bit registers of a multiprocessor of NVIDIA's.
REGISTER_FILE = 65536
_CHUNKS = ("f16", "bf16", "f32", "f64", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64")
_NEEDS = {"f16": ["f16", "storage16"], "f64": ["f64"], "i16": ["storage16"], "u16": ["storage16"]}
_NEEDS |= {"bf16": ["int16", "storage16"]}
_NEEDS |= {name: ["int8", "storage8"] for name in ("i8", "u8")}
_VOLTA = ("f16_f32_16x16x16", "f16_f16_16x16x16")
_TURING = (*_VOLTA, "i8_i32_16x16x16", "u8_i32_16x16x16", "u8_u32_16x16x16")
_AMPERE = (*_TURING, "bf16_f32_16x16x16", "f64_f64_8x8x4")
#: What `wmma` multiplies on each target. PTX for any other runs on Volta.
_WMMA = {"turing": _TURING, "ampere": _AMPERE, "ada": _AMPERE, "hopper": _AMPERE}


def for_backend(backend: str, target: str | None) -> Resources:
    """What code can count on wherever it is loaded."""
    found = Resources(chunks=_CHUNKS if backend in ("spirv", "ptx", "reference") else ())
    if backend == "ptx":
        found = found._replace(matrices=_WMMA.get(target or "", _VOLTA), row_alignment=32)
    return found._replace(subgroup_size=32, shuffles=True) if backend in ("ptx", "reference", "sass") else found


class _Limits(Protocol):
    @property
    def workgroup_bytes(self) -> int: ...
    @property
    def subgroup_size(self) -> int: ...
    @property
    def matrices(self) -> tuple[str, ...]: ...


def for_device(backend: str, target: str, own: _Limits, chip: tuple[int, int, str]) -> Resources:
    """`target` is the device's own, whichever the kernel is tuned for. CUDA's chip has its compute capability."""
    found, (_, number, driver) = for_backend(backend, target)._replace(workgroup_bytes=own.workgroup_bytes), chip
    if driver == "CUDA":
        # Code for `sm_90a` runs on no later chip.
        found = found._replace(copies=number >= 80, hopper=number == 90)
    if driver == "NVIDIA":
        shuffles = found.shuffles or backend == "spirv"
        # A kernel that counts on the layout of fragments is not loaded until the device has been probed.
        exposed = bool(own.matrices) and own.subgroup_size == 32
        found = found._replace(subgroup_size=own.subgroup_size, shuffles=shuffles, exposed=exposed)
    return found._replace(subgroup_size=own.subgroup_size, matrices=own.matrices) if own.matrices else found
