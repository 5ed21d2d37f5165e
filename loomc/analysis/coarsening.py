"""Whether a kernel's invocations can be merged, and whether its atomics can be gathered."""

from __future__ import annotations

from loomc.analysis.trip_counts import is_given
from loomc.analysis.uniformity import UniformityAnalysis
from loomc.dialects import loom
from loomc.ir import I32, U32, Array, Op, Value
from loomc.support import limits

#: Coarsening and splitting put the body in at most this many more regions, and `jam` doubles the depth of its own.
_LEVELS = 16
#: Every device has this much workgroup memory.
SHARED_BYTES = 16 << 10
#: How many elements of a buffer whose length is not known can be gathered. A longer one is updated directly.
UNKNOWN_LENGTH = 1024
_COMMUTATIVE = ("add", "sub", "min", "max", "and", "or", "xor")


def cooperates(kernel: loom.FuncOp) -> bool:
    """Whether it matters which invocations are in one workgroup."""
    return bool(kernel.body.find(loom.BarrierOp) or loom.globals_used(kernel, "workgroup"))


def obstacle(kernel: loom.FuncOp) -> str:
    """Why its invocations cannot be merged, or "" if they can."""
    ops = kernel.body.walk()
    if any(op.opaque for op in ops) or any(x.writable for x in map(loom.pointer_type, _privates(kernel))):
        return "it has ops whose effects are not known"
    if any(_uses_subgroups(op) for op in ops):
        return "it uses subgroups"
    if any(isinstance(op, loom.ReportOp) and not op.fails for op in ops):
        return "it prints, and one invocation's failure must not cut short what another prints"
    if any(_may_wait(op) for op in ops):
        return "its invocations may wait for each other through atomics"
    if any(isinstance(op, loom.ScheduleMarkerOp) for op in ops):
        return "its source asks for a schedule"
    if _has_divergent_barrier(kernel, ops):
        return "it has a barrier in non-uniform control flow"
    if any(groups * size > 1 << 30 for groups, size in zip(kernel.grid, kernel.workgroup_size, strict=False)):
        return "its ids could overflow"
    if not any(op.has_side_effects and op.accesses_memory for op in ops):
        return "it writes nothing"
    return "it is nested too deep" if 2 * _height(ops) + _LEVELS > limits.REGION_DEPTH else ""


def _has_divergent_barrier(kernel: loom.FuncOp, ops: list[Op]) -> bool:
    barriers = [op for op in ops if not op.blocks and op.convergence_scope() == "workgroup"]
    return bool(barriers) and any(op in barriers for op in UniformityAnalysis(kernel).divergent)


def _privates(kernel: loom.FuncOp) -> list[Value]:
    return loom.globals_used(kernel, "private")


def _height(ops: list[Op]) -> int:
    depths: dict[object, int] = {}
    for op in ops:
        depths.update(dict.fromkeys(op.blocks, depths.get(op.block, 0) + 1))
    return max(depths.values(), default=0)


def _uses_subgroups(op: Op) -> bool:
    return op.convergence_scope() == "subgroup" or (isinstance(op, loom.BuiltinOp) and "subgroup" in op.builtin)


def _may_wait(op: Op) -> bool:
    """Whether it lets an invocation see what another workgroup does while both run."""
    if not isinstance(op, loom.AtomicOp) or loom.space_of(op.args[0]) != "storage":
        return False
    return op.ordering == "ordered" or any(each.first_use for each in op.outputs)


def gathered_buffers(kernel: loom.FuncOp) -> dict[Value, list[loom.AtomicOp]]:
    """The buffers whose updates can be put off until a workgroup ends, and fit its memory, with those updates."""
    ops = kernel.body.walk()
    accesses = [(op, each) for op in ops for each in op.pointers() if loom.space_of(each) == "storage"]
    found: dict[Value, list[loom.AtomicOp]] = {}
    for op, pointer in accesses:
        if isinstance(op, loom.AtomicOp):
            found.setdefault(loom.root_of(pointer), []).append(op)
    if not found or any(op.opaque or _may_wait(op) or "storage" in getattr(op, "spaces", ()) for op in ops):
        return {}
    # Hardware excuses an invocation that has returned from a barrier, but not one that waits at another.
    if _has_divergent_barrier(kernel, ops):
        return {}
    room = SHARED_BYTES - sum(loom.pointee_of(each).size + 16 for each in loom.globals_used(kernel, "workgroup"))
    for buffer, updates in list(found.items()):
        is_alone = sum(loom.root_of(pointer) is buffer for _, pointer in accesses) == len(updates)
        is_array = len(loom.path_of(updates[0].args[0])) == 1
        size = 4 * (loom.length_of(buffer) or UNKNOWN_LENGTH if is_array else 1)
        # A kernel whose invocations work together has most likely gathered the updates whose places it knows.
        is_busy = not any(op.convergent for op in ops) or not is_given([op.args[0] for op in updates])
        if is_alone and is_busy and size <= room and all(_is_update(op, updates[0]) for op in updates):
            room -= size + 16
        else:
            del found[buffer]
    if found and not kernel.noalias and not _come_last(found, accesses):
        return {}
    return found


def _is_update(op: loom.AtomicOp, first: loom.AtomicOp) -> bool:
    """Whether it is like another, and on a buffer that is one word or an array of them."""
    path, held = loom.path_of(op.args[0]), loom.pointee_of(loom.root_of(op.args[0]))
    is_word = op.operation in _COMMUTATIVE and op.args[1].type in (I32, U32)
    return is_word and op.operation == first.operation and (not path or (len(path) == 1 and isinstance(held, Array)))


def _come_last(updates: dict[Value, list[loom.AtomicOp]], accesses: list[tuple[Op, Value]]) -> bool:
    """Whether the updates commute and no other access can follow one, which might be to the same buffer bound twice."""
    own = [op for each in updates.values() for op in each]
    others = [op for op, _ in accesses if op not in own]
    loops = {loop for op in own for loop in loom.loops_around(op)}
    is_last = [op for op, _ in accesses[: len(others)]] == others
    is_alike = len({(op.operation, op.args[1].type) for op in own}) == 1
    return is_alike and is_last and not any(loop in loops for op in others for loop in loom.loops_around(op))
