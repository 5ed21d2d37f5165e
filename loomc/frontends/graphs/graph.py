"""A control-flow graph under construction. Each `ir_*` function checks its operands as it is called."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from loomc.frontends.graphs.blocks import BasicBlock
from loomc.frontends.graphs.instructions import INSTRUCTIONS, TYPES
from loomc.ir import BOOL, F32, U32, U64, Scalar, constants
from loomc.support import limits
from loomc.support.diagnostics import Span, plural

#: The numbers by which `ir_select` and `ir_phi` name a type.
TYPE_CODES = {"FLOAT": (1, F32), "UINT": (2, U32), "BOOL": (3, BOOL), "UINT64": (5, U64)}
#: The settings that a program assigns, with their defaults, their least and their greatest values.
SETTINGS = {
    "ir_input_count": (1.0, 0, 1023),
    "ir_shared_size": (0.0, 0, limits.VARIABLE_BYTES // 4),
    "ir_workgroup_size": (256.0, 1, limits.WORKGROUP_INVOCATIONS),
}
_MOST_BINDINGS = 1024


class GraphError(Exception):
    """A wrong call of an `ir_*` function. Its caller knows where it was."""


class Node:
    """An instruction, and the handle of its value. A constant is in no block, so any block may use it."""

    kind = "IR value"

    def __init__(
        self, graph: Graph, name: str, type: Scalar | None, args: Sequence[Any], block: GraphBlock | None
    ) -> None:
        self.graph = graph
        self.name = name
        self.type = type
        #: Nodes and compile-time numbers. A phi has a value for each block that may precede its own.
        self.args = list(args)
        self.sources: dict[GraphBlock, Node] = {}
        self.block = block
        self.span = graph.locate()


class GraphBlock(BasicBlock):
    kind = "IR block"

    def __init__(self, graph: Graph, label: str) -> None:
        super().__init__(label, graph.locate())
        self.graph = graph
        self.nodes: list[Node] = []
        self.condition: Node | None = None


class Graph:
    def __init__(self, locate: Callable[[], Span | None]) -> None:
        """`locate` gives the place of the call that is being made."""
        self.locate = locate
        self.blocks: list[GraphBlock] = []
        self.size = 0

    def _grow(self) -> None:
        self.size += 1
        if self.size > limits.KERNEL_OPS:
            raise GraphError(f"this kernel has more than {limits.KERNEL_OPS:,} instructions and blocks")

    def _own(self, handle: Any, wanted: type[Node] | type[GraphBlock], role: str) -> Any:
        if not isinstance(handle, wanted):
            raise GraphError(f"{role} must be an {wanted.kind}, not {_shown(handle)}")
        if handle.graph is not self:
            raise GraphError(f"{role} belongs to an earlier kernel, from before the last ir_new")
        return handle

    def _block(self, handle: Any, role: str = "the first argument") -> GraphBlock:
        block: GraphBlock = self._own(handle, GraphBlock, role)
        return block

    def _operand(self, given: Any, wanted: Scalar, role: str) -> Node:
        if isinstance(given, (int, float)):
            return self._constant(wanted, given)
        node: Node = self._own(given, Node, role)
        if node.type is not wanted:
            raise GraphError(f"{role} must be {wanted}, but ir_{node.name} gives {node.type or 'no value'}")
        return node

    def _constant(self, scalar: Scalar, value: Any) -> Node:
        if not isinstance(value, (int, float)) or (isinstance(value, float) and math.isnan(value)):
            raise GraphError(f"a constant must be a number, not {_shown(value)}")
        if scalar.kind == "u":
            # As an f32, the largest u32 is rounded up to 2^32.
            if isinstance(value, float) and value == scalar.highest + 1:
                value = scalar.highest
            if not 0 <= value < scalar.highest + 1:
                raise GraphError(f"{value} does not fit in {scalar}")
            value = int(value)
        return Node(self, "const_" + scalar.kind, scalar, [constants.fit(scalar, value)], None)

    def _add(self, block: Any, name: str, result: Scalar | None, args: Sequence[Any]) -> Node:
        self._grow()
        node = Node(self, name, result, args, self._block(block))
        block.nodes.append(node)
        return node

    def instruction(self, block: Any, *operands: Any, name: str) -> Node:
        kind = INSTRUCTIONS[name]
        self._block(block)
        if len(operands) != len(kind.params):
            raise GraphError(f"ir_{name} takes a block and {plural(len(kind.params), 'operand')}, not {len(operands)}")
        args = [
            small_count(each, f"operand {index} of ir_{name}", _MOST_BINDINGS)
            if code == "k"
            else self._operand(each, TYPES[code], f"operand {index} of ir_{name}")
            for index, (code, each) in enumerate(zip(kind.params, operands, strict=True), 1)
        ]
        return self._add(block, name, kind.result, args)

    def const(self, block: Any, value: Any, *, scalar: Scalar) -> Node:
        return self._constant(scalar, value)

    def block(self, label: Any = "") -> GraphBlock:
        self._grow()
        self.blocks.append(GraphBlock(self, str(label)))
        return self.blocks[-1]

    def select(self, block: Any, code: Any, condition: Any, then: Any, otherwise: Any) -> Node:
        scalar = _type_of(code)
        choices = [self._operand(each, scalar, "each choice of ir_select") for each in (then, otherwise)]
        return self._add(block, "select", scalar, [self._operand(condition, BOOL, "the condition"), *choices])

    def phi(self, block: Any, code: Any) -> Node:
        return self._add(block, "phi", _type_of(code), [])

    def phi_add(self, phi: Any, value: Any, predecessor: Any) -> None:
        node: Node = self._own(phi, Node, "the first argument")
        if node.name != "phi" or node.type is None:
            raise GraphError(f"the first argument must come from ir_phi, not ir_{node.name}")
        source, given = self._block(predecessor, "the third argument"), self._operand(value, node.type, "the value")
        if node.sources.setdefault(source, given) is not given:
            raise GraphError(f"this phi already has a value from the block '{source.label}'")

    def _terminate(self, handle: Any, *targets: Any, condition: Node | None = None) -> None:
        block = self._block(handle)
        block.targets = tuple([self._block(each, "a branch's target") for each in targets])
        block.condition, block.end_span = condition, self.locate()

    def term_branch(self, block: Any, target: Any) -> None:
        self._terminate(block, target)

    def term_cond_branch(self, block: Any, condition: Any, then: Any, otherwise: Any) -> None:
        self._terminate(block, then, otherwise, condition=self._operand(condition, BOOL, "the condition"))

    def term_return(self, block: Any) -> None:
        self._terminate(block)

    def selection_merge(self, block: Any, merge: Any) -> None:
        header = self._block(block)
        header.merge, header.continuing = self._block(merge, "the merge"), None

    def loop_merge(self, block: Any, merge: Any, continuing: Any) -> None:
        self.selection_merge(block, merge)
        block.continuing = self._block(continuing, "the continue target")


def _shown(value: object) -> str:
    if isinstance(value, (Node, GraphBlock)):
        return f"an {value.kind}"
    return f"the number {value:g}" if isinstance(value, float) else "none" if value is None else repr(value)[:40]


def small_count(value: Any, role: str, most: int, least: int = 0) -> int:
    if not isinstance(value, (int, float)) or not least <= value <= most or value != int(value):
        raise GraphError(f"{role} must be a whole number from {least} to {most:,}, not {_shown(value)}")
    return int(value)


def _type_of(code: Any) -> Scalar:
    for number, scalar in TYPE_CODES.values():
        if isinstance(code, (int, float)) and code == number:
            return scalar
    raise GraphError(f"expected a type such as IR_TYPE_FLOAT, not {_shown(code)}")


#: Each `ir_*` function that works on the graph, without its prefix. It takes the graph first.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(Graph.instruction, name=name) for name in INSTRUCTIONS},
    "const_f": partial(Graph.const, scalar=F32),
    "const_u": partial(Graph.const, scalar=U32),
    **{name: getattr(Graph, name) for name in ("block", "select", "phi", "phi_add", "selection_merge", "loop_merge")},
    **{name: getattr(Graph, name) for name in ("term_branch", "term_cond_branch", "term_return")},
}
