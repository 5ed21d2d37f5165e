"""A kernel as a WGSL entry point. What a region passes on goes through a `var`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from loomc.backends.wgsl.arithmetic import Expression
from loomc.backends.wgsl.declarations import INFINITY_BITS, to_stored
from loomc.backends.wgsl.inlining import inlined_in
from loomc.backends.wgsl.instructions import InstructionWriter
from loomc.dialects import loom
from loomc.ir import Block, Op, Terminator, Value, constants
from loomc.support.stack import recursive

#: A block of one statement goes on one line, if that is no longer than this.
_SHORT = 100
#: Deeper blocks are indented no further, or the text would grow as the square of the source.
_MOST_INDENTED = 24


class KernelWriter(InstructionWriter):
    def write(self, name: str) -> str:
        kernel = self.kernel
        self._depth = 0
        #: For the statement `if c { break; }`, the condition under which the loop goes on.
        self._guards: dict[str, str] = {}
        self.module.names.start_function()
        used = {arg for op in kernel.body.walk() for arg in op.args}
        # A host that asks for the automatic layout binds whatever the source mentions.
        unused = [each for each in kernel.args if each not in used]
        for each in unused:
            self.prologue.append(f"_ = {'&' * (loom.space_of(each) in ('uniform', 'storage'))}{self.of(each).text};")
        for variable in loom.globals_used(kernel, "private"):
            if constants.has_infinity(initial := loom.global_of(variable).initial):
                held = loom.pointee_of(variable)
                self.prologue.append(
                    f"{self.of(variable).text} = {to_stored(held, self.module.constant(held, initial)).text};"
                )
        lines = self._nested(kernel.body)
        lines = [*self.prologue, *(lines[:-1] if lines[-1:] == ["return;"] else lines)]
        if any(INFINITY_BITS in each for each in lines):
            lines.insert(0, f"var {INFINITY_BITS} = 0x7f800000u;")
        params = [f"@builtin({builtin}) {param}: {loom.BUILTINS[builtin]}" for builtin, param in self.inputs.items()]
        listed = "".join(params) if len(params) < 2 else "\n" + "".join(f"    {each},\n" for each in params)
        size = ", ".join(map(str, kernel.workgroup_size)).removesuffix(", 1").removesuffix(", 1")
        return "\n".join([f"@compute @workgroup_size({size})", *self._braced(f"fn {name}({listed})", lines)])

    def _braced(self, opener: str, lines: Sequence[str]) -> list[str]:
        if len(lines) == 1 and not lines[0].endswith("}") and len(opener) + len(lines[0]) < _SHORT and self._depth:
            return [f"{opener} {{ {lines[0]} }}"]
        return [f"{opener} {{", *self._indented(lines), "}"]

    def _indented(self, lines: Sequence[str]) -> Sequence[str]:
        return [f"    {each}" for each in lines] if self._depth < _MOST_INDENTED else lines

    @recursive
    def _nested(self, block: Block) -> list[str]:
        outer, self.lines, inlined = self.lines, [], inlined_in(block)
        self._depth += 1
        for op in block.contents():
            if isinstance(op, Terminator):
                self._leave(op)
            elif isinstance(op, loom.LoopOp):
                self._loop(op)
            elif isinstance(op, loom.IfOp):
                self._if(op)
            elif isinstance(op, loom.SwitchOp):
                self._switch(op)
            else:
                self.instruction(op, bool(op.outputs) and op.result in inlined)
        self._depth -= 1
        inner, self.lines = self.lines, outer
        return inner

    def _declare(self, slot: Value, first: Value | None = None) -> None:
        initial = self.of(first) if first else self.module.constant(slot.type, constants.zero(slot.type))
        name = self.module.names.fresh(slot.label)
        self.lines.append(f"var {name} = {initial.text};")
        self.values[slot] = Expression(name)

    def _leave(self, op: Op) -> None:
        if isinstance(op, loom.JumpOp):
            self._assign([(self.of(slot), self.of(each)) for slot, each in zip(op.targets(), op.args, strict=True)])
        is_last = isinstance(op, loom.ContinueOp) and isinstance(op.block.parent_op(), loom.LoopOp)
        if isinstance(op, (loom.BreakOp, loom.ContinueOp, loom.ReturnOp)) and not is_last:
            self.lines.append(f"{op.name.removeprefix('loom.')};")

    def _assign(self, pairs: Sequence[tuple[Expression, Expression]]) -> None:
        """All at once, so a variable that a later value mentions is set last."""
        pairs = [(slot, value) for slot, value in pairs if slot.text != value.text]
        last_read = {name: at for at, (_, value) in enumerate(pairs) for name in re.findall(r"\w+", value.text)}
        late = []
        for at, (slot, value) in enumerate(pairs):
            if last_read.get(slot.text, 0) > at:
                late.append(f"{slot.text} = {self.let(value, f'next_{slot.text}').text};")
            else:
                self.lines.append(f"{slot.text} = {value.text};")
        self.lines += late

    def _if(self, op: loom.IfOp) -> None:
        condition, blocks = self.of(op.args[0]), list(op.blocks)
        if isinstance(blocks[0].first, loom.YieldOp) and not isinstance(blocks[1].first, loom.YieldOp):
            condition, blocks = condition.negated(), blocks[::-1]
        # What an empty block would yield is what the results start as.
        defaults = blocks.pop().terminator.args if isinstance(blocks[1].first, loom.YieldOp) else None
        for at, slot in enumerate(op.outputs):
            self._declare(slot, defaults[at] if defaults else None)
        first, *rest = map(self._nested, blocks)
        lines = self._braced(f"if {condition.text}", first)
        if rest and rest[0]:
            lines = [f"if {condition.text} {{", *self._indented(first), "} else {", *self._indented(rest[0]), "}"]
        elif first == ["break;"] and len(lines) == 1:
            self._guards[lines[0]] = condition.negated().text
        self.lines += lines

    def _switch(self, op: loom.SwitchOp) -> None:
        for slot in op.outputs:
            self._declare(slot)
        cases = [", ".join(self.module.constant(op.args[0].type, each).text for each in case) for case in op.cases]
        labels = [each and f"case {each}:" for each in cases] + ["default:"]
        arms = [
            self._braced(label, self._nested(block)) for label, block in zip(labels, op.blocks, strict=True) if label
        ]
        self.lines += self._braced(f"switch {self.of(op.args[0]).text}", [line for arm in arms for line in arm])

    def _loop(self, op: loom.LoopOp) -> None:
        for param, first in zip(op.body.params, op.args, strict=True):
            self._declare(param, first)
        breaks = [each for each in loom.loop_exits(op.body) if isinstance(each, loom.BreakOp)]
        for at, slot in enumerate(op.outputs):
            given = {each.args[at] for each in breaks}
            if len(given) == 1 and given <= set(op.body.params):
                self.values[slot] = self.of(given.pop())
            else:
                self._declare(slot)
        for slot in op.blocks[1].params if len(op.blocks) == 2 else ():
            self._declare(slot)
        lines, opener = self._nested(op.body), "loop"
        if not breaks:
            # WGSL refuses a loop without a way out.
            lines.insert(0, "if false { break; }")
        if len(op.blocks) == 2:
            lines += self._braced("continuing", self._nested(op.blocks[1]))
        elif lines and lines[0] in self._guards:
            opener = f"while {self._guards[lines.pop(0)]}"
        self.lines += self._braced(opener, lines)
