"""The generations of NVIDIA's GPUs, as rows: their latencies, their limits and where their drivers put things.

The latencies are those that Mesa's NAK documents. Hopper's are at least the shortest distances that ptxas leaves.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from loomc.backends.machine.isa import KNOWN, OTHER, Isa, Unit
from loomc.dialects import sass
from loomc.dialects.machine import FuncOp, Imm, Instruction, Reg
from loomc.ir import round_up

WARP = 32
ZERO, TRUE = Imm(0), Imm(1)
#: The truth tables of the three sources of `lop3` and `plop3`. That of any function is that function of these.
A, B, C = 0xF0, 0xCC, 0xAA
STACK_POINTER = Reg("R", 1)
#: Where the driver puts the numbers of workgroups and the top of the stack, in bank 0.
GRID, STACK_TOP = 0xC, 0x28
#: The bank whose first 8 bytes are the address of the module's tables.
TABLES = 4
#: The hardware takes this many registers beyond those that the code names.
HIDDEN_REGISTERS = 2
#: A kernel with more workgroup memory than this must have its launch provide it.
STATIC_BYTES = 48 << 10
#: What a launch can have: invocations along each axis and in all, and bytes of parameters.
LARGEST_WORKGROUP, MOST_INVOCATIONS, MOST_PARAMETER_BYTES = (1024, 1024, 64), 1024, 4096
#: A multiprocessor has four schedulers, each with this many registers for each lane.
_SCHEDULERS, _REGISTERS = 4, 512
_MOST_WARPS, _MOST_WORKGROUPS, _MOST_REGISTERS = 64, 32, 255
#: More warps than this hide less latency than the registers that they cost.
_ENOUGH_WARPS = 48

_FLAGS = {"alu": 4, "fma": 5, OTHER: 13}
_AMPERE = {
    "alu": Unit({"alu": 4, "fma": 5, "wide": 5, "special": 4, "global": 5, "shared": 5, OTHER: 6}, _FLAGS, interval=2),
    "fma": Unit({"alu": 5, "fma": 4, "wide": 4, "special": 4, "global": 5, "shared": 5, OTHER: 6}),
    "wide": Unit({OTHER: 6}, interval=4),
    "vote": Unit({OTHER: 6}, interval=2),
    "f16": Unit({OTHER: 6}, interval=2),
    # Chips with few f64 units send these instructions away, so they need scoreboards as well as stalls.
    "f64": Unit({"f64": 6, OTHER: 10}, {"alu": 6, OTHER: 14}, estimate=10, interval=4, is_late=True),
    "uniform": Unit({"uniform": 7, OTHER: 12}, interval=2),
    "special": Unit(estimate=20, interval=2, is_late=True),
    "system": Unit(estimate=24, interval=2, is_late=True),
    "shared": Unit(estimate=32, interval=2, is_late=True),
    "global": Unit(estimate=400, interval=2, is_late=True),
    "setup": Unit(),
    "branch": Unit(stall=5),
    "fence": Unit(stall=6),
}
_VOLTA = _AMPERE | {
    "alu": Unit({"alu": 4, "fma": 6, "wide": 6, OTHER: 8}, {"alu": 5, OTHER: 13}, interval=2),
    "fma": Unit({"alu": 6, "fma": 4, "wide": 6, OTHER: 8}, interval=2),
    "wide": Unit({OTHER: 8}, interval=4),
    "vote": Unit({OTHER: 8}, interval=2),
    "f16": Unit({OTHER: 13}, estimate=13, interval=2, is_late=True),
    "f64": Unit({"f64": 8, OTHER: 13}, {OTHER: 15}, estimate=13, interval=4, is_late=True),
}
_HOPPER = _AMPERE | {"f64": Unit({"f64": 8, OTHER: 10}, {"alu": 6, OTHER: 14}, interval=2, is_late=True)}


@dataclass(frozen=True)
class Architecture(Isa):
    number: int
    units: Mapping[str, Unit]
    #: The offsets in bank 0 of a launch's parameters, and of the descriptor that global accesses need, if they do.
    parameters: int
    descriptor: int | None
    uniform_registers: int
    #: The workgroup memory of a multiprocessor, and the address where a kernel's own starts.
    shared_bytes: int
    shared_start: int = 0
    #: Whether arithmetic reads constants from their bank. Otherwise they go through uniform registers.
    reads_constants: bool = True

    data, predicates, predicate_count = "r", "p", 7
    banks, scoreboards, scoreboard_delay, longest_stall = 2, 6, 2, 15

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"sm_{self.number}"

    @property
    def most_workgroup_bytes(self) -> int:
        """From Ampere on, the driver keeps 1 KiB of each workgroup's share."""
        return self.shared_bytes - 1024 * (self.number >= 80)

    def budgets(self, function: FuncOp) -> Sequence[int]:
        return self._steps(function, _ENOUGH_WARPS)

    def headroom(self, function: FuncOp, used: int) -> int:
        return min(each for each in self._steps(function, _MOST_WARPS) if each >= used)

    def _steps(self, function: FuncOp, enough_warps: int) -> Sequence[int]:
        warps = -(-math.prod(function.workgroup_size) // WARP)
        by_memory = self.shared_bytes // (function.workgroup_bytes + self.shared_start or 1)
        most = max(min(-(-enough_warps // warps), _MOST_WARPS // warps, _MOST_WORKGROUPS, by_memory), 1)
        shares = (_REGISTERS // -(-groups * warps // _SCHEDULERS) // 8 * 8 for groups in range(1, most + 1))
        return sorted({min(each, _MOST_REGISTERS) - HIDDEN_REGISTERS for each in shares})

    def reserved(self, function: FuncOp) -> Sequence[int]:
        return [STACK_POINTER.number] * bool(function.frame_bytes)

    def conjunction(self, target: Reg, one: Reg, other: Reg) -> Instruction:
        return sass.Plop3.of([target], [one, other, TRUE, Imm(A & B)])

    def new_slot(self, function: FuncOp, spilled: Reg) -> int:
        """A predicate's is a virtual register, and any other is a word of the frame."""
        if spilled.file == self.predicates:
            return function.fresh(self.data).number
        start = round_up(function.frame_bytes, 4 * spilled.width)
        function.frame_bytes = start + 4 * spilled.width
        return start // 4

    def spill(self, source: Reg, slot: int) -> Instruction:
        if source.file == self.predicates:
            return sass.Sel.of([Reg(self.data, slot)], [ZERO, Imm(1), source.inverted()])
        return sass.Stl.of([], [STACK_POINTER, Imm(4 * slot), source], (str(32 * source.width),))

    def reload(self, target: Reg, slot: int) -> Instruction:
        if target.file == self.predicates:
            return sass.Isetp.of([target], [Reg(self.data, slot), ZERO, TRUE], ("NE", "U32", "AND"))
        return sass.Ldl.of([target], [STACK_POINTER, Imm(4 * slot)], (str(32 * target.width),))


SM70 = Architecture(70, _VOLTA, 0x160, None, 0, 96 << 10)
SM80 = Architecture(80, _AMPERE, 0x160, 0x118, 63, 164 << 10)
SM90 = Architecture(90, _HOPPER, 0x210, 0x208, 63, 228 << 10, shared_start=0x400, reads_constants=False)

ARCHITECTURES = {each.name: each for each in (SM70, SM80, SM90)}
#: Code runs on the later chips of its major version too.
FOR_TARGET = {"volta": SM70, "turing": SM70, "ampere": SM80, "ada": SM80, "hopper": SM90}
KNOWN.update(ARCHITECTURES)
