"""Which values may differ between invocations, and which code only some of them may reach.

This is WGSL's uniformity analysis, made on a kernel after inlining and SSA construction so that
every front end has it. A variable that is still in memory varies everywhere if it varies anywhere,
until the block that declares it overwrites it whole.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from loomc.dialects import loom
from loomc.ir import Block, Op, Terminator, Value
from loomc.support.stack import recursive

_UNIFORM_BUILTINS = {"workgroup_id", "num_workgroups", "subgroup_size", "num_subgroups"}
_SUBGROUP_WIDE = {"all", "any", "ballot", "and", "or", "xor", "add", "mul", "min", "max"}
_SUBGROUP_WIDE |= {"broadcast", "broadcast_first"}


class UniformityAnalysis:
    def __init__(self, kernel: loom.FuncOp, within_subgroup: bool = False) -> None:
        self.within_subgroup = within_subgroup
        #: Each value that varies, with the op that its variation comes from.
        self.varying: dict[Value, Op] = {}
        #: Each convergent op, `uniform` and loop body that only some may reach, with the branch that decides it.
        self.divergent: dict[Op, Op] = {}
        self._returned: Op | None = None
        #: For each variable, the op that last set all of it; and for such ops, why what they began varies.
        self._filled: dict[Value, Op] = {}
        self._contents: dict[Op, Op] = {}
        #: The values that vary if a value does. Following these at once saves a walk for each link of a chain.
        self._flows: defaultdict[Value, dict[Value, None]] = defaultdict(dict)
        settled = -1
        while settled < (settled := len(self.varying) + len(self.divergent) + len(self._contents)):
            self._returned = None
            self._block(kernel.body, None)

    def _taint(self, values: Iterable[Value], origin: Op | None) -> None:
        pending = list(values) if origin else []
        while pending and origin:
            value = pending.pop()
            if value not in self.varying:
                self.varying[value] = origin
                pending += self._flows.get(value, ())

    def _pass(self, jump: loom.JumpOp, split: Op | None) -> None:
        for value, target in zip(jump.args, jump.targets(), strict=True):
            self._flows[value][target] = None
            self._taint([target], self.varying.get(value) or (split and self.varying[split.args[0]]))

    @recursive
    def _block(self, block: Block, split: Op | None) -> Op | None:
        """`split` is the branch that has parted the invocations.

        Returns the branch, if any, by which only some of them leave for somewhere further out.
        """
        escape = None
        for op in block.contents():
            if isinstance(op, loom.BranchOp):
                inner = split or (op if op.args[0] in self.varying else None)
                for each in op.blocks:
                    escape = self._block(each, inner) or escape
            elif isinstance(op, loom.LoopOp):
                escape = self._loop(op, split) or escape
            elif isinstance(op, Terminator):
                escape = self._exit(op, split) or escape
            else:
                self._plain(op, split)
            split = split or escape
        return escape

    def _loop(self, loop: loom.LoopOp, split: Op | None) -> Op | None:
        self._pass(loop, None)
        earlier, self._returned = self._returned, None
        for block in loop.blocks:
            self._block(block, split or self.divergent.get(loop))
        returned, self._returned = self._returned, self._returned or earlier
        return returned

    def _exit(self, op: Op, split: Op | None) -> Op | None:
        if isinstance(op, loom.JumpOp):
            self._pass(op, split)
        if isinstance(op, loom.ContinueOp) and split:
            self.divergent.setdefault(loom.loops_around(op)[0], split)
        elif isinstance(op, loom.ReturnOp):
            self._returned = self._returned or split
        return split if isinstance(op, (loom.ContinueOp, loom.BreakOp, loom.ReturnOp)) else None

    def _plain(self, op: Op, split: Op | None) -> None:
        origin = next((self.varying[arg] for arg in op.args if arg in self.varying), None)
        if split and (op.convergent or isinstance(op, loom.UniformOp)):
            self.divergent.setdefault(op, split)
        if isinstance(op, loom.VarOp):
            self._filled[op.result] = op
            if origin:
                self._contents.setdefault(op, origin)
        elif op.accesses_memory:
            self._access(op, origin, split)
        elif isinstance(op, loom.SubgroupOp):
            self._taint(op.outputs, None if self.within_subgroup and op.operation in _SUBGROUP_WIDE else op)
        elif not isinstance(op, loom.UniformOp):
            for arg in op.args if not origin else ():
                self._flows[arg].update(dict.fromkeys(op.outputs))
            self._taint(op.outputs, op if self._is_source(op) else origin)

    def _access(self, op: Op, origin: Op | None, split: Op | None) -> None:
        for pointer in op.pointers_read():
            held, root = loom.pointer_type(pointer), loom.root_of(pointer)
            if root in self._filled:
                origin = origin or self._contents.get(self._filled[root])
            elif held.writable and held.space != "function":
                origin = op
        origin = op if op.outputs and (op.convergent or op.ordered_spaces()) else origin
        for arg in op.args if not origin else ():
            self._flows[arg].update(dict.fromkeys(op.outputs))
        self._taint(op.outputs, origin)
        for root in filter(self._filled.__contains__, map(loom.root_of, op.pointers_written())):
            if isinstance(op, loom.StoreOp) and op.args[0] is root and root.op and op.block is root.op.block:
                self._filled[root] = op
            if cause := op if op.opaque else origin or (split and self.varying[split.args[0]]):
                self._contents.setdefault(self._filled[root], cause)

    def _is_source(self, op: Op) -> bool:
        if isinstance(op, loom.BuiltinOp):
            return op.builtin not in _UNIFORM_BUILTINS and not (self.within_subgroup and op.builtin == "subgroup_id")
        return not op.pure
