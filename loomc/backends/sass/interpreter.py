"""Runs the machine dialect with NumPy, as it is decoded from a cubin. It knows nothing of time.

Lanes that part stay apart until a convergence barrier joins them, and registers and memory start as rubbish. So a
missing barrier or a value that was lost shows, as does an access that is misaligned or out of bounds.
"""

from __future__ import annotations

import math
import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from loomc.backends.machine.flow import label_positions
from loomc.backends.machine.verifier import VerifySchedulePass
from loomc.backends.reference.values import Array
from loomc.backends.sass import cubin, encoder
from loomc.backends.sass.architectures import GRID, HIDDEN_REGISTERS, STACK_TOP, TABLES, WARP
from loomc.backends.sass.semantics import RESULTS, SUMS, bits_of, typed
from loomc.dialects import sass
from loomc.dialects.machine import Const, ExitOp, FuncOp, Imm, Instruction, JumpOp, LabelOp, Operand, Reg

_RUBBISH = 0x41414141
#: Each buffer has a range of addresses that is this many bits wide.
_RANGE = 40
_TOP, _DESCRIPTOR = 0xFFFDC0, 0x1234 << 32
_SIZES = {"U8": "u1", "S8": "i1", "U16": "u2", "S16": "i2"}
_UPDATES: dict[str, Callable[[Any, Any], Any]] = {"ADD": np.add, "MIN": np.minimum, "MAX": np.maximum}
_UPDATES |= {"AND": np.bitwise_and, "OR": np.bitwise_or, "XOR": np.bitwise_xor, "EXCH": lambda old, new: new}
_LOADS = (sass.Ldg, sass.LdgConstant, sass.LdgStrong, sass.Lds, sass.Ldl, sass.Ldc)
_STORES = (sass.Stg, sass.StgStrong, sass.Sts, sass.Stl)
_ATOMICS = (sass.Atomg, sass.AtomgCas, sass.Red, sass.Atoms, sass.Reds, sass.AtomsCas)
_IGNORED = (LabelOp, sass.Membar, sass.Errbar, sass.Cgaerrbar, sass.Cctl, sass.Nop, sass.Bclear)


class Fault(Exception):
    """The code did what would fault or hang on a GPU."""


class Program:
    """One kernel of a cubin, whose schedule it verifies. Its launches provide `workgroup_bytes` if it has none."""

    def __init__(self, raw: bytes, name: str, workgroup_bytes: int = 0) -> None:
        self.architecture, kernels, tables = cubin.read(raw)
        self.kernel = next(each for each in kernels if each.name == name)
        self.code = encoder.decode(self.architecture.number, self.kernel.code)
        VerifySchedulePass().run(FuncOp.of(self.code, symbol=name, isa=self.architecture.name))
        self.labels, self.tables = label_positions(self.code), np.frombuffer(tables, np.uint8)
        self.workgroup_bytes = self.kernel.workgroup_bytes or workgroup_bytes
        used = [each.number + each.width for op in self.code for each in op.defs if each.file == "R"]
        if max(used, default=0) + HIDDEN_REGISTERS > self.kernel.registers:
            raise Fault("it uses more registers than it declares")

    def run(self, buffers: Sequence[Array], immediates: bytes, groups: Sequence[int], steps: int = 10**7) -> None:
        """Each buffer is an array of bytes. It is a fault if a workgroup runs more than `steps` instructions."""
        architecture = self.architecture
        bank = bytearray(architecture.parameters)
        struct.pack_into("<3I", bank, GRID, *groups)
        struct.pack_into("<I", bank, STACK_TOP, _TOP)
        if architecture.descriptor:
            struct.pack_into("<Q", bank, architecture.descriptor, _DESCRIPTOR)
        bank += b"".join(struct.pack("<QQ", k << _RANGE, each.size) for k, each in enumerate(buffers, 2)) + immediates
        if len(bank) != architecture.parameters + sum(self.kernel.parameters):
            raise Fault("the launch has the wrong parameters")
        banks = {0: np.frombuffer(bytes(bank), np.uint8), TABLES: np.array([1 << _RANGE], "u8").view(np.uint8)}
        with np.errstate(all="ignore"):
            for group in product(*map(range, groups[::-1])):
                _Workgroup(self, [self.tables[:0], self.tables, *buffers], banks, group[::-1]).run(steps)


class _Workgroup:
    """Its warps run side by side while they are at the same instruction. A mask says which lanes are active."""

    def __init__(
        self, program: Program, buffers: Sequence[Array], banks: dict[int, Array], group: Sequence[int]
    ) -> None:
        self.program, self.buffers, self.banks = program, buffers, banks
        (x, y, _), count = program.kernel.workgroup_size, math.prod(program.kernel.workgroup_size)
        self.index = index = np.arange(count + -count % WARP, dtype="u4")
        self.alive = index < count
        self.special = {"LANEID": index % WARP, "LTMASK": (1 << index % WARP) - 1}
        self.special |= {"TID_X": index % x, "TID_Y": index // x % y, "TID_Z": index // (x * y)}
        self.special |= {f"CTAID_{axis}": index * 0 + number for axis, number in zip("XYZ", group, strict=True)}
        self.files = {"R": np.full((255, index.size), _RUBBISH, "u4"), "U": np.full((63, index.size), _RUBBISH, "u4")}
        # Each lane has its own convergence barriers. One holds the step at which the lane joined it, or 0, so lanes
        # that come to a `bssy` apart do not meet at its `bsync`.
        self.files |= {"P": np.tile(index % 3 == 0, (7, 1)), "B": np.zeros((16, index.size), np.int64)}
        self.shared = np.full(program.workgroup_bytes, _RUBBISH & 255, np.uint8)
        self.local = np.full(index.size * program.kernel.frame_bytes, _RUBBISH & 255, np.uint8)
        self.literals: dict[Operand, Array] = {}

    def run(self, steps: int) -> None:
        code, labels, barriers = self.program.code, self.program.labels, self.files["B"]
        runnable, waiting = [(0, self.alive.copy())], defaultdict[int, list[Array]](list)
        while runnable:
            at, mask = runnable.pop()
            while True:
                op, kind, steps, at = code[at], type(code[at]), steps - 1, at + 1
                if steps < 0:
                    raise Fault("it does not end")
                active = mask & self.value(op, op.guard) if op.guard else mask
                if kind in _IGNORED or (op.guard and not active.any()):
                    continue
                if kind is JumpOp or kind is ExitOp:
                    if kind is JumpOp:
                        runnable.append((labels[op.label], active))
                    else:
                        self.alive &= ~active
                    if not (mask := mask & ~active).any():
                        break
                elif kind is sass.Bsync or kind is sass.Bar:
                    waiting[at].append(mask)
                    break
                elif kind is sass.Bssy or kind is sass.Break:
                    barriers[op.reads[0] & 15, active] = steps + 1 if kind is sass.Bssy else 0
                else:
                    self._execute(op, active)
            runnable = runnable or self._released(waiting)

    def _in_warps(self, mask: Array) -> Array:
        """The lanes of the warps that have a lane in a mask."""
        return np.repeat(mask.reshape(-1, WARP).any(1), WARP)

    def _released(self, waiting: dict[int, list[Array]]) -> list[tuple[int, Array]]:
        """The lanes that can go on, once all have stopped. Each waits just before the position that it is listed at."""
        code, arrived = self.program.code, {at: np.logical_or.reduce(masks) for at, masks in waiting.items()}
        for at in sorted(at for at in arrived if type(code[at - 1]) is sass.Bsync):
            barrier = self.files["B"][code[at - 1].reads[0] & 15]
            for party in np.unique(barrier[arrived[at]]):
                if not party:
                    raise Fault("a lane waits at a convergence barrier that it is not in")
                members = self.alive & (barrier == party)
                if (free := members & ~self._in_warps(members & ~arrived[at])).any():
                    barrier[free] = 0
                    del waiting[at]
                    if (rest := arrived[at] & ~free).any():
                        waiting[at] = [rest]
                    return [(at, free)]
        if any(type(code[at - 1]) is sass.Bsync for at in waiting):
            raise Fault("a warp waits for ever at a convergence barrier")
        if any((self._in_warps(mask) & self.alive & ~mask).any() for masks in waiting.values() for mask in masks):
            raise Fault("a warp has not converged at a workgroup barrier")
        waiting.clear()
        return list(arrived.items())

    def value(self, op: Instruction, source: Operand) -> Any:
        if type(source) is Reg:
            rows = self.files[source.file]
            found: Array = rows[source.number]
            if source.width == 2:
                found = rows[source.number + 1].astype("u8") << np.uint64(32) | found
        elif source in self.literals:
            found = self.literals[source]
        else:
            assert isinstance(source, (Imm, Const))
            raw = self.banks[source.bank][source.offset :][: 4 * source.width] if isinstance(source, Const) else None
            number = source[0] if raw is None else int.from_bytes(raw.tobytes(), "little")
            found = self.literals[source] = np.full(self.index.size, number, f"u{4 * source.width}")
        modifier = getattr(source, "modifier", "")
        if not modifier:
            return found
        if modifier in "!~":
            return ~found
        if type(op) in SUMS:
            return (~found).astype("u8") + 1
        sign = found.dtype.type(1 << 8 * found.itemsize - 1)
        return found ^ sign if modifier == "-" else found & ~sign if modifier == "|" else found | sign

    def _set(self, target: Reg, value: Array, active: Array) -> None:
        rows, where = self.files[target.file], active if target.file != "U" else True
        if target.width == 2:
            np.copyto(rows[target.number + 1], value >> np.uint64(32), "unsafe", where)
        np.copyto(rows[target.number], value, "unsafe", where)

    def _execute(self, op: Instruction, active: Array) -> None:
        kind = type(op)
        if kind in _LOADS or kind in _STORES or kind in _ATOMICS:
            self._access(op, np.flatnonzero(active))
            return
        sources = [self.value(op, each) for each in op.sources]
        if kind is sass.S2r:
            found = self.special[op.modifiers[0]]
        elif kind is sass.Vote:
            bits = (active & sources[0].astype(bool)).astype("u4") << self.index % WARP
            found = np.repeat(bits.reshape(-1, WARP).sum(1), WARP)
        elif kind is sass.Shfl:
            lane, other = (self.index % WARP).astype("i4"), (sources[1] % WARP).astype("i4")
            chosen = {"IDX": other, "UP": lane - other, "DOWN": lane + other, "BFLY": lane ^ other}[op.modifiers[0]]
            origin = self.index - lane + np.where((chosen >= 0) & (chosen < WARP), chosen, lane)
            found = np.where(active[origin], sources[0][origin], _RUBBISH)
        else:
            found = RESULTS[kind](op.modifiers, *sources)
        for target, value in zip(op.defs, found if len(op.defs) > 1 else [found], strict=True):
            self._set(target, value, active)

    def _located(self, op: Instruction, lanes: Array, size: int) -> tuple[Array, Array, Sequence[Operand]]:
        """The memory that an access is to, each lane's position in it, and the sources that follow the address."""
        kind, (base, *rest) = type(op), op.sources
        if isinstance(base, Const):
            return self.banks[base.bank], (self.value(op, rest[0])[lanes] + base.offset).astype("i8"), ()
        if op.unit == "global" and kind is not sass.AtomgCas:
            descriptor, *rest = rest
            if self.program.architecture.descriptor and self.value(op, descriptor)[0] != _DESCRIPTOR:
                raise Fault("a global access has the wrong descriptor")
        address, offset = self.value(op, base)[lanes], self.value(op, rest[0])[lanes]
        if op.unit == "global":
            address = address.view("i8") + offset.view("i4")
            number = int(address[0]) >> _RANGE
            return (
                self.buffers[number if 0 <= number < len(self.buffers) else 0],
                address - (number << _RANGE),
                rest[1:],
            )
        address = (address + offset).astype("i8")
        if kind not in (sass.Ldl, sass.Stl):
            return self.shared, address - self.program.architecture.shared_start, rest[1:]
        frame = self.program.kernel.frame_bytes
        address -= _TOP - frame
        return self.local, np.where((address < 0) | (address + size > frame), -size, address + lanes * frame), rest[1:]

    def _access(self, op: Instruction, lanes: Array) -> None:
        name = op.modifiers[-1]
        size = int(name.lstrip("USF")) // 8
        memory, positions, data = self._located(op, lanes, size)
        if positions.min() < 0 or positions.max() + size > memory.size or (positions % size).any():
            raise Fault(f"{op.name} {op.assembly()} is out of bounds or misaligned")
        element = np.dtype(_SIZES.get(name, "u8" if type(op) in _ATOMICS and size == 8 else "u4"))
        cells, first = (
            memory[: memory.size - memory.size % element.itemsize].view(element),
            positions // element.itemsize,
        )
        if type(op) in _ATOMICS:
            self._update(op, cells, first, lanes, [self.value(op, each) for each in data])
            return
        for k in range(size // element.itemsize):
            if op.defs:
                self.files["R"][op.defs[0].number + k, lanes] = cells[first + k].astype("u4")
            else:
                cells[first + k] = self.files["R"][data[0].number + k, lanes] if isinstance(data[0], Reg) else 0

    def _update(self, op: Instruction, cells: Array, positions: Array, lanes: Array, data: Sequence[Array]) -> None:
        found, active = np.zeros(self.index.size, cells.dtype), np.zeros(self.index.size, bool)
        for lane, at in zip(lanes, positions, strict=True):
            old, new = cells[at : at + 1], data[-1][lane : lane + 1]
            found[lane], active[lane] = old[0], True
            if len(data) == 1:
                operation, name = op.modifiers
                old[:] = bits_of(_UPDATES[operation](typed(name, old), typed(name, new)))
            elif old[0] == data[0][lane]:
                old[:] = new
        for target in op.defs:
            self._set(target, found, active)
