"""Which objects each reference may point to, and which references are live where an object is allocated.

An object is named by the result of the op that makes it: a `heap.alloc`, a variable or a global. So one name stands
for everything that an allocation in a loop makes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from loomc.dialects import heap, loom
from loomc.ir import Block, Op, Pointer, Reference, Type, Value
from loomc.support.stack import recursive


def _owner(pointer: Value) -> Value:
    """The reference or the variable that a pointer leads back to."""
    root = loom.root_of(pointer)
    return root.op.args[0] if isinstance(root.op, heap.DerefOp) else root


class PointsTo:
    """An inclusion-based analysis of a function without calls. It does not tell the parts of an object apart."""

    def __init__(self, function: loom.FuncOp) -> None:
        self.function = function
        #: The objects that the references in a value may point to.
        self.targets: defaultdict[Value, set[Value]] = defaultdict(set)
        #: The same for the references in an object.
        self.contents: defaultdict[Value, set[Value]] = defaultdict(set)
        ops = [op for op in function.body.walk() if any(v.type.has_reference for v in (*op.args, *op.outputs))]
        while any([self._propagate(op) for op in ops]):
            pass

    def objects(self, pointer: Value) -> set[Value]:
        """Those that a pointer may point into."""
        owner = _owner(pointer)
        return self.targets[owner] if isinstance(owner.type, Reference) else {owner}

    def held_by(self, objects: Iterable[Value]) -> set[Value]:
        return set().union(*(self.contents[each] for each in objects))

    def reachable(self, objects: set[Value]) -> set[Value]:
        """The objects, and all that they lead to. No type holds a reference to itself, so this ends."""
        return objects | self.reachable(self.held_by(objects)) if objects else objects

    def _propagate(self, op: Op) -> bool:
        """Says whether any set grew."""
        targets, contents = self.targets, self.contents
        if isinstance(op, loom.JumpOp):
            pairs = zip(op.targets(), op.args, strict=True)
            return any([_add(targets[target], targets[arg]) for target, arg in pairs])
        if isinstance(op, heap.AllocOp):
            return _add(targets[op.result], {op.result}) | _add(contents[op.result], targets[op.args[0]])
        if isinstance(op, heap.ReferOp):
            return _add(targets[op.result], {op.args[0]})
        if isinstance(op, loom.VarOp):
            return _add(contents[op.result], targets[op.args[0]])
        if isinstance(op, loom.StoreOp):
            return any([_add(contents[each], targets[op.args[1]]) for each in self.objects(op.args[0])])
        if isinstance(op, loom.LoadOp):
            return _add(targets[op.result], of_type(op.result.type, self.held_by(self.objects(op.args[0]))))
        if isinstance(op, (loom.ConstructOp, loom.ExtractOp)):
            given = set().union(*(targets[each] for each in op.args))
            return _add(targets[op.result], of_type(op.result.type, given))
        return False

    def live_at_allocations(self) -> dict[Op, set[Value]]:
        """For each allocation, the values and variables that hold references and are used by it or after it."""
        live_at: defaultdict[Block | Op, set[Value]] = defaultdict(set)
        found: dict[Op, set[Value]] = {}

        @recursive
        def visit(block: Block) -> bool:
            live, grew = set[Value](), False
            for op in reversed(block.contents()):
                if op.blocks:
                    grew |= _add(live_at[op], live)
                    grew |= any([visit(inner) for inner in op.blocks])
                if isinstance(op, loom.JumpOp):
                    targets, place = op.targets(), op.goes_to()
                    needed = [arg for arg, target in zip(op.args, targets, strict=True) if target in live_at[place]]
                    live = live_at[place].difference(targets).union(needed)
                elif op.blocks:
                    live = set().union(*(live_at[inner] for inner in op.blocks))
                elif not op.pure or not live.isdisjoint(op.outputs):
                    live.difference_update(op.outputs)
                    used = [_owner(each) if isinstance(each.type, Pointer) else each for each in op.args]
                    live.update(each for each in used if each.type.has_reference or self.contents.get(each))
                if isinstance(op, heap.AllocOp):
                    found[op] = set(live)
            return _add(live_at[block], live) | grew

        while visit(self.function.body):
            pass
        return found


def of_type(held: Type, objects: set[Value]) -> set[Value]:
    """Those of some objects that a value of a type can point to."""
    if not isinstance(held, Reference):
        return objects
    return {each for each in objects if each.type in (held, held.target)}


def _add(known: set[Value], more: set[Value]) -> bool:
    before = len(known)
    known |= more
    return len(known) > before
