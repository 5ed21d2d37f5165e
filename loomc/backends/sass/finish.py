"""The last steps before encoding, which need physical registers."""

from __future__ import annotations

from itertools import pairwise

from loomc.backends.machine.isa import MachinePass
from loomc.backends.sass.architectures import STACK_POINTER, STACK_TOP, TRUE, ZERO, A
from loomc.backends.sass.builder import WORD
from loomc.backends.sass.fields import kind_of
from loomc.dialects import sass
from loomc.dialects.machine import Const, CopyOp, FuncOp, Imm, Instruction, JumpOp, Reg
from loomc.ir import round_up
from loomc.support import limits
from loomc.support.diagnostics import CompileError

_REUSING = (sass.Ffma, sass.Dfma)


class FinishPass(MachinePass):
    """Sets the stack pointer if there is a frame, and gives copies and `lds_strong` their real instructions. Then it
    marks each source of an FMA that the next one reads in the same place, so that it comes from the operand cache and
    not from its bank.
    """

    name = "sass-finish"

    def run(self, function: FuncOp) -> None:
        code = _prologue(function)
        for op in function.code:
            code.append(_lowered(op, follows_alu=bool(code) and code[-1].unit == "alu"))
        for op, following in pairwise(code):
            if type(op) in _REUSING and type(following) is type(op) and _can_share(op, following):
                for slot, (one, other) in enumerate(zip(op.sources, following.sources, strict=True)):
                    if isinstance(one, Reg) and one[:3] == other[:3] and one.unit not in op.writes:
                        op.reuse |= 1 << slot
        function.code = code


def _prologue(function: FuncOp) -> list[Instruction]:
    if function.frame_bytes > limits.PTX_LOCAL_BYTES:
        problem = f"kernel '{function.symbol}' needs {function.frame_bytes} bytes of local memory"
        raise CompileError(f"{problem}, and CUDA allows {limits.PTX_LOCAL_BYTES}", function.span)
    function.frame_bytes = round_up(function.frame_bytes, 16)
    top = sass.Ldc.of([STACK_POINTER], [Const(0, STACK_TOP), ZERO], ("32",))
    own = sass.Iadd3.of([STACK_POINTER], [STACK_POINTER, Imm(-function.frame_bytes & WORD), ZERO])
    return [top, own] if function.frame_bytes else []


def _lowered(op: Instruction, follows_alu: bool) -> Instruction:
    if type(op) is JumpOp:
        op.modifiers = ()
    if type(op) not in (CopyOp, sass.LdsStrong):
        return op
    kind, sources = sass.Mov, op.sources
    if type(op) is sass.LdsStrong:
        kind = sass.Lds
    elif op.defs[0].file == "P":
        kind, sources = sass.Plop3, (*sources, TRUE, TRUE, Imm(A))
    elif follows_alu:
        # The ALU takes an instruction only every other cycle, and the multiplier is free meanwhile.
        kind, sources = sass.Imad, (ZERO, ZERO, *sources)
    made = kind.of(op.defs, sources, op.modifiers, op.guard)
    made.merges = op.merges
    return made


def _can_share(op: Instruction, following: Instruction) -> bool:
    """Other forms have their sources in other places."""
    is_plain = all(kind_of(each) in "RZ" for each in (*op.sources, *following.sources))
    return is_plain and not op.guard and not following.guard
