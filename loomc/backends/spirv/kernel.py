"""A kernel as a SPIR-V function: its regions become blocks with merge instructions and phis."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.backends.spirv import numbers
from loomc.backends.spirv.matrices import MatrixWriter
from loomc.backends.spirv.module import ModuleWriter, literal, put, text
from loomc.dialects import loom
from loomc.ir import Block, Op, Terminator, Value, scalar_of
from loomc.support.stack import recursive

_DONT_UNROLL = 2


class _Join:
    """A block that several may branch to, each bringing values for `params`."""

    def __init__(self, label: int, params: Sequence[Value]) -> None:
        self.label = label
        self.params = params
        self.edges: list[tuple[int, list[int]]] = []


class KernelWriter(MatrixWriter):
    def __init__(self, module: ModuleWriter, kernel: loom.FuncOp) -> None:
        super().__init__(module)
        self.kernel = kernel
        self.label = module.fresh()

    def write(self) -> int:
        """Gives the function's id."""
        module, kernel, first = self.module, self.kernel, self.label
        for variable in kernel.args:
            self.id(variable)
        self.block(kernel.body, None, {})
        function, void = module.fresh(), module.unique("OpTypeVoid")
        put(module.code, "OpFunction", void, function, 0, module.unique("OpTypeFunction", void))
        put(module.code, "OpLabel", first)
        module.code += self.variables + self.words
        put(module.code, "OpFunctionEnd")
        put(module.entry_points, "OpEntryPoint", numbers.GL_COMPUTE, function, *text(kernel.exported), *self.inputs)
        put(module.modes, "OpExecutionMode", function, numbers.LOCAL_SIZE, *kernel.workgroup_size)
        module.name(function, kernel.exported)
        return function

    def start(self, label: int) -> None:
        self.label = label
        put(self.words, "OpLabel", label)

    def jump(self, join: _Join, values: Sequence[Value] | None) -> None:
        join.edges.append((self.label, self.undefined(join.params) if values is None else self.ids_of(values)))
        put(self.words, "OpBranch", join.label)

    def undefined(self, like: Sequence[Value]) -> list[int]:
        return [self.compute("OpUndef", value.type) for value in like]

    def arrive(self, join: _Join) -> None:
        self.start(join.label)
        if len(join.edges) < 2:
            brought = join.edges[0][1] if join.edges else self.undefined(join.params)
            self.ids.update(zip(join.params, brought, strict=True))
            return
        for index, param in enumerate(join.params):
            sources = [word for label, values in join.edges for word in (values[index], label)]
            self.define(param, self.compute("OpPhi", param.type, *sources))

    @recursive
    def block(self, block: Block, end: _Join | None, exits: dict[type[Op], _Join]) -> None:
        """`end` is where a `yield` or a `next` goes, and `exits` where a `break` and a `continue` go."""
        for op in block.contents():
            if isinstance(op, loom.BranchOp):
                self.branch(op, exits)
            elif isinstance(op, loom.LoopOp):
                self.loop(op)
            elif not isinstance(op, Terminator):
                self.instruction(op)
            elif type(op) in exits:
                self.jump(exits[type(op)], op.args)
            elif isinstance(op, loom.ReturnOp) or end is None:
                put(self.words, "OpReturn")
            else:
                # `unreachable` takes the ordinary way out too, since a continue construct may have no other.
                self.jump(end, None if isinstance(op, loom.UnreachableOp) else op.args)

    def branch(self, op: loom.BranchOp, exits: dict[type[Op], _Join]) -> None:
        merge, selector = _Join(self.module.fresh(), op.outputs), op.args[0]
        labels = {block: self.module.fresh() for block in op.blocks}
        if isinstance(op, loom.IfOp):
            empty = next((block for block in op.blocks[::-1] if isinstance(block.first, loom.YieldOp)), None)
            if empty is not None:
                del labels[empty]
                merge.edges.append((self.label, self.ids_of(empty.terminator.args)))
            instruction, targets = "OpBranchConditional", [labels.get(block, merge.label) for block in op.blocks]
        else:
            assert isinstance(op, loom.SwitchOp)
            instruction, targets = "OpSwitch", [labels[op.blocks[-1]]]
            for values, block in zip(op.cases, op.blocks, strict=False):
                for value in values:
                    targets += (*literal(scalar_of(selector.type), value), labels[block])
                if not values:
                    del labels[block]
        put(self.words, "OpSelectionMerge", merge.label, 0)
        put(self.words, instruction, self.id(selector), *targets)
        for block, label in labels.items():
            self.start(label)
            self.block(block, merge, exits)
        self.arrive(merge)

    def loop(self, op: loom.LoopOp) -> None:
        fresh, params = self.module.fresh, op.body.params
        header, merge = _Join(fresh(), params), _Join(fresh(), op.outputs)
        continuing = _Join(fresh(), op.blocks[-1].params)
        self.jump(header, op.args)
        self.start(header.label)
        entered, firsts = header.edges[0]
        # The back edge's values and label are filled in once they are known.
        holes = []
        for param, first in zip(params, firsts, strict=True):
            self.define(param, self.compute("OpPhi", param.type, first, entered, 0, 0))
            holes.append(len(self.words) - 2)
        body = fresh()
        put(self.words, "OpLoopMerge", merge.label, continuing.label, _DONT_UNROLL if op.nounroll else 0)
        put(self.words, "OpBranch", body)
        self.start(body)
        self.block(op.body, merge, {loom.BreakOp: merge, loom.ContinueOp: continuing})
        self.arrive(continuing)
        if len(op.blocks) == 2:
            self.block(op.blocks[1], header, {})
        else:
            self.jump(header, params)
        repeated, nexts = header.edges[1]
        for hole, value in zip(holes, nexts, strict=True):
            self.words[hole : hole + 2] = value, repeated
        self.arrive(merge)
