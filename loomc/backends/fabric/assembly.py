"""Gives code its registers, by linear scan, and encodes it."""

from __future__ import annotations

from collections.abc import Sequence
from heapq import heappop, heappush

from loomc.backends.fabric import contexts
from loomc.backends.fabric.code import Code, Instruction, Label, Register
from loomc.backends.fabric.contexts import Operation
from loomc.support.diagnostics import CompileError

_WITH_EFFECTS = (*contexts.WITHOUT_RESULT, Operation.COMPARE_EXCHANGE, Operation.CLAIM)


def assemble(kernels: Sequence[Code]) -> bytes:
    """The header, a jump to each kernel, and then the kernels."""
    whole, starts = Code(None), [Label() for _ in kernels]
    for start in starts:
        whole.jump(start)
    for start, kernel in zip(starts, kernels, strict=True):
        whole.lines += [start, *_live(_reachable(kernel.lines))]
    instructions: list[Instruction] = []
    positions: dict[Label, int] = {}
    for line in whole.lines:
        if isinstance(line, Label):
            positions[line] = len(instructions)
        else:
            instructions.append(line)
    if len(instructions) >= contexts.CONTEXTS:
        problem = f"the code needs {len(instructions) + 1:,}, and there are {contexts.CONTEXTS:,}"
        span = instructions[contexts.CONTEXTS - 1].span
        raise CompileError(f"the fabric has run out of contexts: {problem}", span, "-O1 leaves loops rolled")
    numbers = _allocate(instructions, _last_uses(instructions, positions))
    words = [contexts.HEADER]
    for operation, target, operands, _ in instructions:
        fields = {"operation": operation, "target": numbers[target] if target else 0}
        for name, operand in zip("abc", operands, strict=False):
            if isinstance(operand, Register):
                fields[name] = numbers[operand]
            else:
                immediate = positions[operand] + 1 if isinstance(operand, Label) else operand
                fields |= {name: contexts.IMMEDIATE, "immediate": immediate}
        words.append(contexts.encode(**fields))
    return b"".join(word.to_bytes(8, "little") for word in words)


def _reachable(lines: Sequence[Instruction | Label]) -> list[Instruction | Label]:
    """Without the code that no path leads to, such as that after an endless loop. It may read what nothing writes."""
    labels = {line: at for at, line in enumerate(lines) if isinstance(line, Label)}
    reached, pending = set(), [0]
    while pending:
        if (at := pending.pop()) not in reached:
            reached.add(at)
            if isinstance(line := lines[at], Instruction):
                pending += [labels[each] for each in line.operands if isinstance(each, Label)]
            if isinstance(line, Label) or line.operation not in (Operation.JUMP, Operation.HALT):
                pending.append(at + 1)
    return [lines[at] for at in sorted(reached)]


def _live(lines: Sequence[Instruction | Label]) -> list[Instruction | Label]:
    """Without the instructions whose results nothing needs, such as those for the unused lanes of a vector."""
    writers: dict[Register | None, list[Instruction]] = {}
    for line in lines:
        if isinstance(line, Instruction):
            writers.setdefault(None if line.operation in _WITH_EFFECTS else line.target, []).append(line)
    pending = writers.pop(None)
    while pending:
        for operand in pending.pop().operands:
            pending += writers.pop(operand, []) if isinstance(operand, Register) else []
    return [x for x in lines if isinstance(x, Label) or x.operation in _WITH_EFFECTS or x.target not in writers]


def _last_uses(instructions: Sequence[Instruction], positions: dict[Label, int]) -> dict[Register, int]:
    """A register that is live on entry to a loop stays live to its last jump back."""
    first: dict[Register, int] = {}
    last: dict[Register, int] = {}
    for at, (_, target, operands, _) in enumerate(instructions):
        for each in (*operands, target):
            if isinstance(each, Register):
                first.setdefault(each, at)
                last[each] = at
            elif isinstance(each, Label) and (top := positions[each]) <= at:
                last |= {register: at for register in last if first[register] < top <= last[register]}
    return last


def _allocate(instructions: Sequence[Instruction], last: dict[Register, int]) -> dict[Register, int]:
    """A core reads its operands before it writes, so a result may take the register of an operand that ends there."""
    numbers: dict[Register, int] = {}
    free = list(range(contexts.REGISTERS))
    taken: list[tuple[int, int]] = []
    for at, (_, target, _, span) in enumerate(instructions):
        while taken and taken[0][0] <= at:
            heappush(free, heappop(taken)[1])
        if target and target not in numbers:
            if not free:
                problem = f"more than {contexts.REGISTERS} numbers are live here"
                raise CompileError(f"the fabric has run out of registers: {problem}", span, "-O1 may need fewer")
            numbers[target] = heappop(free)
            heappush(taken, (last[target], numbers[target]))
    return numbers
