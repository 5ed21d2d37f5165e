"""Splits a function into basic blocks."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.frontends.graphs.blocks import BasicBlock
from loomc.frontends.spirv.binary import Instruction, damaged, expect, unsupported
from loomc.frontends.spirv.declarations import Declarations
from loomc.ir import Scalar, constants

_TERMINATORS = ("Branch", "BranchConditional", "Switch", "Return", "ReturnValue", "Unreachable")
_DONT_UNROLL = 2


class SpirvBlock(BasicBlock):
    def __init__(self, label: Instruction) -> None:
        super().__init__(f"%{label.id}", label.span)
        self.id = label.id
        #: Each with the id of its value, by the label of the block that control comes from.
        self.phis: list[tuple[Instruction, dict[int, int]]] = []
        #: The last is its terminator.
        self.instructions: list[Instruction] = []


def entry_block(declared: Declarations, instructions: Sequence[Instruction]) -> SpirvBlock:
    """The instructions start with a label."""
    blocks = {each.id: SpirvBlock(each) for each in instructions if each.name == "Label"}
    block: SpirvBlock | None = None
    for each in instructions:
        with each:
            if each.name.isdigit():
                raise unsupported(each.title, each.span)
            if (block is None) != (each.name == "Label"):
                raise damaged("a block lacks its label or its terminator", each.span)
            if block is None:
                block = blocks[each.id]
            elif each.name == "Phi":
                block.phis.append((each, dict(zip(each.operands[1::2], each.operands[::2], strict=True))))
            elif each.name == "SelectionMerge":
                block.merge = blocks[each.operands[0]]
            elif each.name == "LoopMerge":
                block.merge, block.continuing = blocks[each.operands[0]], blocks[each.operands[1]]
                block.nounroll = bool(each.operands[2] & _DONT_UNROLL)
            else:
                block.instructions.append(each)
                if each.name in _TERMINATORS:
                    block.targets = tuple([blocks[label] for label in _targets(declared, block, each)])
                    block.end_span, block = each.span, None
    if block is not None:
        raise damaged("a block lacks its terminator", block.span)
    return blocks[instructions[0].id]


def _targets(declared: Declarations, block: SpirvBlock, terminator: Instruction) -> Sequence[int]:
    name, operands = terminator.name, terminator.operands
    if name != "Switch":
        return [operands[0]] if name == "Branch" else [operands[1], operands[2]] if name == "BranchConditional" else []
    selector = declared.type(declared.binary.definitions[operands[0]].type).ir
    assert isinstance(selector, Scalar) and selector.kind in "iu" and block.merge and not block.continuing
    step = selector.size // 4 + 1
    expect(not len(operands[2:]) % step)
    literals = (operands[at : at + step - 1] for at in range(2, len(operands), step))
    block.cases = tuple([constants.fit(selector, words[0] | sum(words[1:]) << 32) for words in literals])
    return operands[1::step]
