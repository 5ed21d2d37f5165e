"""Turns a graph into structured IR, by following its merge annotations rather than its order of blocks."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from loomc.dialects import arith, loom
from loomc.frontends.graphs.dominance import check_graph
from loomc.frontends.graphs.graph import BasicBlock, Graph, Node
from loomc.frontends.graphs.instructions import INSTRUCTIONS, Resources
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.program import Program
from loomc.frontends.typed.terms import Term
from loomc.ir import F32, Value
from loomc.support.diagnostics import CompileError, Note
from loomc.support.stack import recursive


def import_graph(program: Program, graph: Graph, name: str, inputs: int, shared: int, workgroup: int) -> loom.FuncOp:
    """A kernel whose entry point is "main". Binding `inputs` is its output, and `shared` counts floats."""
    span = graph.locate()
    if not graph.blocks:
        raise CompileError("this kernel has no blocks", span, "start one with ir_block")
    if len(graph.blocks) == 1 and graph.blocks[0].targets is None:
        graph.term_return(graph.blocks[0])
    nodes = [node for block in check_graph(graph) for node in block.nodes]
    kernel = program.kernel(name, [workgroup], span)
    kernel.export = "main"
    body = Body(program, kernel)
    words = {node.args[0] for node in nodes if node.name in INSTRUCTIONS and INSTRUCTIONS[node.name].words}
    scalars = 1 + max((node.args[0] for node in nodes if node.name == "push_const"), default=-1)
    resources = Resources(body, span, inputs, words, scalars, shared)
    if reader := next((node for node in nodes if node.name == "load_input"), None):
        body.ir.span = reader.span
        resources.first_input = resources.load(0, resources.global_id(), F32)
    _Importer(body, resources).run(graph.blocks[0], _Exits(None))
    body.finish()
    kernel.set_args(resources.interface())
    return kernel


class _Exits(NamedTuple):
    """The blocks that the code being built may branch to without going on there."""

    #: Where reaching the end of the region leads.
    end: BasicBlock | None
    #: The header of the innermost loop, if its body is being built.
    loop: BasicBlock | None = None
    #: The header of the loop whose continue construct is being built, outside any selection.
    repeating: BasicBlock | None = None


class _Importer:
    """Phis, and values that are used outside their region, go through variables, which `build-ssa` removes."""

    def __init__(self, body: Body, resources: Resources) -> None:
        self.b = body
        self.resources = resources
        self.values: dict[Node, Value] = {}
        self.slots: dict[object, Value] = {}
        self.visited: set[BasicBlock] = set()

    def slot(self, key: object, node: Node) -> Value:
        if key not in self.slots:
            ir = self.b.ir
            assert node.type is not None
            with ir.at_top():
                self.slots[key] = ir.var(ir.zero(node.type))
        return self.slots[key]

    def value(self, node: Node) -> Value:
        ir = self.b.ir
        if node.block is None:
            assert node.type is not None
            return ir.constant(node.type, node.args[0])
        value = self.values[node]
        assert value.op is not None
        if value.op.block.is_ancestor(ir.block):
            return value
        if value not in self.slots:
            slot = self.slot(value, node)
            with ir.inside(value.op.block, value.op.following):
                ir.store(slot, value)
        return ir.load(self.slots[value])

    def instructions(self, block: BasicBlock) -> None:
        if block in self.visited:
            problem = f"the block '{block.label}' is reached in a way that is not structured"
            note = "paths may meet only at a block that ir_selection_merge or ir_loop_merge names"
            raise CompileError(problem, block.span, note)
        self.visited.add(block)
        for node in sorted(block.nodes, key=lambda each: each.name != "phi"):
            self.b.span = node.span
            ir, args = self.b.ir, [self.value(arg) if isinstance(arg, Node) else arg for arg in node.args]
            if node.name == "phi":
                self.values[node] = ir.load(self.slot(node, node))
            elif node.name == "select":
                self.values[node] = ir.op(arith.Select, *args)
            else:
                self.values[node] = INSTRUCTIONS[node.name].build(self.resources, *args)
        self.b.span = block.end_span

    def edge(self, source: BasicBlock, target: BasicBlock) -> None:
        for phi in target.nodes:
            if phi.name == "phi":
                value = self.value(phi.sources[source])
                self.b.ir.store(self.slot(phi, phi), value)

    @recursive
    def follow(self, source: BasicBlock, target: BasicBlock, exits: _Exits) -> Term | None:
        self.edge(source, target)
        return self.run(target, exits)

    def run(self, block: BasicBlock | None, exits: _Exits, entering: bool = False) -> Term | None:
        """Build from a block up to an exit. In a continue construct, gives the condition to leave the loop on."""
        b = self.b
        while block is not None and b.reachable:
            if not entering:
                if block is exits.end:
                    break
                if exits.loop and block in (exits.loop.merge, exits.loop.continuing):
                    (b.break_ if block is exits.loop.merge else b.continue_)()
                    break
                if block.continuing and block not in self.visited:
                    self.loop(block)
                    block = block.merge
                    continue
            entering = False
            self.instructions(block)
            targets = list(dict.fromkeys(block.targets or ()))
            if not targets:
                if exits.repeating:
                    raise CompileError("a loop's continue target cannot return", block.end_span)
                b.return_([])
            elif len(targets) == 1:
                self.edge(block, targets[0])
                block = targets[0]
            elif exits.repeating and set(targets) == {exits.repeating, exits.repeating.merge}:
                return self.last_test(block, targets, exits.repeating)
            else:
                block = self.branch(block, targets, exits)
        return None

    def last_test(self, block: BasicBlock, targets: list[BasicBlock], header: BasicBlock) -> Term:
        assert block.condition is not None
        condition = self.value(block.condition)
        self.b.branch(condition, *(partial(self.edge, block, target) for target in targets))
        return self.b.unary("!", condition) if targets[0] is header else condition

    def branch(self, block: BasicBlock, targets: list[BasicBlock], exits: _Exits) -> BasicBlock | None:
        """Build a conditional branch, and return the block at which its paths go on together."""
        assert block.condition is not None
        condition, loop = self.value(block.condition), exits.loop
        merge = None if block.continuing else block.merge
        leaving = [each for each in targets if loop and each in (loop.merge, loop.continuing) and each is not exits.end]
        if merge is None and len(leaving) == 1:
            (other,) = (each for each in targets if each not in leaving)
            arms = (partial(self.follow, block, each, exits) if each in leaving else None for each in targets)
            self.b.branch(condition, *arms)
            self.edge(block, other)
            return other
        inner = _Exits(merge or exits.end, loop)
        self.b.branch(condition, *(partial(self.follow, block, each, inner) for each in targets))
        return merge

    def loop(self, header: BasicBlock) -> None:
        if header.merge in (header, header.continuing):
            problem = "a loop's merge must differ from its header and its continue target"
            raise CompileError(problem, header.span, Note("the loop", header.end_span))

        def body() -> None:
            self.run(header, _Exits(header.continuing, header), entering=True)

        self.b.span = header.span
        repeat = partial(self.run, header.continuing, _Exits(header, None, header))
        self.b.loop(body, None if header.continuing is header else repeat)
