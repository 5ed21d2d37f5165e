"""Turns an emitter's graph into a kernel."""

from __future__ import annotations

from collections.abc import Iterable

from loomc.dialects import arith, loom
from loomc.frontends.graphs.blocks import Dominators
from loomc.frontends.graphs.checks import check_graph
from loomc.frontends.graphs.graph import Graph, GraphBlock, Node
from loomc.frontends.graphs.instructions import INSTRUCTIONS, Resources
from loomc.frontends.graphs.structurizer import Structurizer
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.program import Program
from loomc.ir import F32, Value
from loomc.support.diagnostics import CompileError


def import_graph(program: Program, graph: Graph, name: str, inputs: int, shared: int, workgroup: int) -> loom.FuncOp:
    """A kernel whose entry point is "main". Binding `inputs` is its output, and `shared` counts floats."""
    span = graph.locate()
    if not graph.blocks:
        raise CompileError("this kernel has no blocks", span, "start one with ir_block")
    if len(graph.blocks) == 1 and graph.blocks[0].targets is None:
        graph.term_return(graph.blocks[0])
    dominators = check_graph(graph)
    nodes = [node for block in dominators.order for node in block.nodes]
    kernel = program.kernel(name, [workgroup], span)
    kernel.export = "main"
    body = Body(program, kernel)
    words = {node.args[0] for node in nodes if node.name in INSTRUCTIONS and INSTRUCTIONS[node.name].words}
    scalars = 1 + max((node.args[0] for node in nodes if node.name == "push_const"), default=-1)
    resources = Resources(body, span, inputs, words, scalars, shared)
    if reader := next((node for node in nodes if node.name == "load_input"), None):
        body.ir.span = reader.span
        resources.first_input = resources.load(0, resources.global_id(), F32)
    _Importer(body, dominators, resources).build()
    kernel.set_args(resources.interface())
    return kernel


class _Importer(Structurizer[GraphBlock]):
    MERGES = "ir_selection_merge or ir_loop_merge"

    def __init__(self, body: Body, dominators: Dominators[GraphBlock], resources: Resources) -> None:
        super().__init__(body, dominators)
        self.resources = resources
        self.values: dict[Node, Value] = {}

    def value(self, node: Node) -> Value:
        if node.block is None:
            assert node.type is not None
            return self.b.ir.constant(node.type, node.args[0])
        return self.visible(self.values[node])

    def instructions(self, block: GraphBlock) -> Value | None:
        for node in sorted(block.nodes, key=lambda each: each.name != "phi"):
            self.b.span = node.span
            ir, args = self.b.ir, [self.value(arg) if isinstance(arg, Node) else arg for arg in node.args]
            if node.name == "phi":
                assert node.type is not None
                self.values[node] = self.phi(node, node.type)
            elif node.name == "select":
                self.values[node] = ir.op(arith.Select, *args)
            else:
                self.values[node] = INSTRUCTIONS[node.name].build(self.resources, *args)
        return self.value(block.condition) if block.condition else None

    def incoming(self, source: GraphBlock, target: GraphBlock) -> Iterable[tuple[object, Value]]:
        return [(phi, self.value(phi.sources[source])) for phi in target.nodes if phi.name == "phi"]
