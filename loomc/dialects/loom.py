"""The `loom` dialect's structure: functions, memory, composites and control flow.

Control flow is structured. A value is visible after its op, in the same block and in the blocks
nested there; it leaves a block only as an operand of the terminator. Pointers never do, so every
pointer traces back through `access` ops to a variable or a function's parameter.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Dialect, OpTraits
from xdsl.traits import IsTerminator

from loomc.dialects import arith
from loomc.ir import constants
from loomc.ir.core import Block, Op, Value, types_of
from loomc.ir.syntax import DataAttr
from loomc.ir.types import BOOL, I32, U32, Array, Atomic, Pointer, Scalar, Struct, Type, TypeSyntax, vector
from loomc.support.diagnostics import Span

BUILTINS: dict[str, Type] = {
    "global_invocation_id": vector(U32, 3),
    "local_invocation_id": vector(U32, 3),
    "local_invocation_index": U32,
    "workgroup_id": vector(U32, 3),
    "num_workgroups": vector(U32, 3),
    "subgroup_invocation_id": U32,
    "subgroup_size": U32,
    "subgroup_id": U32,
    "num_subgroups": U32,
}

INSIDE = "inside"
UNINITIALIZED = "uninitialized"

#: The Python exceptions that a run-time check can raise.
ERRORS = ("IndexError", "OverflowError", "UnboundLocalError", "ValueError", "ZeroDivisionError")

#: What a hosted kernel has beyond its source's interface. Its push constants are a struct named `LAUNCH`, with the
#: declared ones, the last global id that runs on each axis, and what the host adds to the numbers of its checks.
LAUNCH, DECLARED, FIRST_CHECK = "loomc.Launch", "declared", "first_check"
LAST_IDS = ("last_x", "last_y", "last_z")
#: Its last buffer, where it reports a failed check.
STATUS = "loomc.status"

#: The error and the message of a `require`, and its file, line and column.
Check = tuple[str, str, str, int, int]

#: How many operands each atomic takes after its pointer.
ATOMICS = dict.fromkeys(("store", "exchange", "add", "sub", "min", "max", "and", "or", "xor"), 1)
ATOMICS |= {"load": 0, "compare_exchange": 2}

#: The element kinds that each subgroup operation takes, and how many operands.
SUBGROUP_OPS = {
    "elect": ("", 0),
    **dict.fromkeys(("all", "any", "ballot"), ("b", 1)),
    **dict.fromkeys(("and", "or", "xor"), ("iu", 1)),
    **dict.fromkeys(("add", "mul", "min", "max", "broadcast_first"), ("iuf", 1)),
    **dict.fromkeys(("inclusive_add", "inclusive_mul", "exclusive_add", "exclusive_mul"), ("iuf", 1)),
    **dict.fromkeys(("quad_swap_x", "quad_swap_y", "quad_swap_diagonal"), ("iuf", 1)),
    **dict.fromkeys(("broadcast", "shuffle", "shuffle_xor", "shuffle_up", "shuffle_down"), ("iuf", 2)),
    "quad_broadcast": ("iuf", 2),
}


def accesses_memory(op: Op) -> bool:
    """Whether the op reads or writes through its first operand."""
    return isinstance(op, (LoadOp, StoreOp, AtomicOp))


def writes_memory(op: Op) -> bool:
    return isinstance(op, StoreOp) or (isinstance(op, AtomicOp) and op.data[0] != "load")


def pointer_type(pointer: Value) -> Pointer:
    return cast(Pointer, pointer.type)


def signature_problem(op: Op, args: Sequence[Type], results: Sequence[Type]) -> str | None:
    def listed(types: Sequence[Type]) -> str:
        return f"({', '.join(map(str, types))})"

    if types_of(op.args) != list(args):
        return f"needs operands {listed(args)}, not {listed(types_of(op.args))}"
    if types_of(op.outputs) != list(results):
        return f"needs results {listed(results)}, not {listed(types_of(op.outputs))}"
    return None


def _holds(type_: Type, value: Any) -> bool:
    if isinstance(type_, Scalar):
        python_type = {"b": bool, "f": float}.get(type_.kind, int)
        return type(value) is python_type and constants.fit(type_, value) == value
    if not isinstance(value, tuple) or not type_.constructible:
        return False
    if not value:
        return type_.is_aggregate
    return len(value) == type_.count and all(_holds(type_.part(i), each) for i, each in enumerate(value))


class GlobalOp(Op):
    """A module's variable; the result points to it.

    `data` has its `name`, for a buffer its `group` and `binding`, and for a private variable maybe
    its `initial` value. Private and workgroup variables otherwise start as zeros. `untyped` marks a
    buffer of 32-bit words that the host may fill with any type.

    One with an operand is a view: the same storage buffer as that global, under another type.
    """

    name = "loom.global"

    def problem(self) -> str | None:
        held = pointer_type(self.result)
        if held.space == "function" or not isinstance(self.data["name"], str):
            return "needs a name, and an address space other than function"
        if (held.space in ("uniform", "storage")) != ({"group", "binding"} <= self.data.keys()):
            return "has a group and a binding if, and only if, it is a buffer"
        if "initial" in self.data and not _holds(held.pointee, self.data["initial"]):
            return f"has an initial value that is no {held.pointee}"
        if self.args and (len(self.args) > 1 or {held.space, pointer_type(self.args[0]).space} != {"storage"}):
            return "can only be a view of one storage buffer"
        return None


class FuncOp(Op):
    """A function, or with a `workgroup_size` in its `data`, a kernel.

    `data` has its `name`, maybe the type that it `returns`, maybe another name to `export` it
    under, and maybe `exact`, which asks for its own float arithmetic to be so. A kernel's
    operands are the globals that the host binds, whether or not it uses them. It may be
    `noalias`, if no buffer is bound twice, and list the slots of its `read_only` buffers. It is
    `trimmable` if its language lets a launch end within a workgroup, and has `signed_ids` if no
    launch has more than 2^31 invocations along an axis.
    """

    name = "loom.func"

    @property
    def body(self) -> Block:
        return self.blocks[0]

    @property
    def symbol(self) -> str:
        return cast(str, self.data["name"])

    @property
    def exported(self) -> str:
        return cast(str, self.data.get("export", self.symbol))

    @property
    def is_kernel(self) -> bool:
        return "workgroup_size" in self.data

    @property
    def workgroup_size(self) -> tuple[int, int, int]:
        return cast("tuple[int, int, int]", self.data["workgroup_size"])

    @property
    def returns(self) -> list[Type]:
        return [self.data["returns"]] if "returns" in self.data else []

    def problem(self) -> str | None:
        if len(self.blocks) != 1 or self.outputs or not isinstance(self.symbol, str):
            return "needs a name and one region, and has no results"
        if self.is_kernel:
            if self.body.params or self.returns:
                return "is a kernel, so it has no parameters and returns nothing"
            if len(self.workgroup_size) != 3 or min(self.workgroup_size) < 1:
                return "needs three positive numbers as its workgroup size"
        return None


class CallOp(Op):
    """Calls the function that `data` names. Nothing may call itself, even through others."""

    name = "loom.call"
    effectful = True


class ConstantOp(Op):
    """`data` is the value: a number, a bool, or a list of its parts, which for an aggregate of zeros may be empty."""

    name = "loom.constant"
    pure = True

    def __init__(
        self,
        args: Sequence[Value] = (),
        types: Sequence[Type] = (),
        data: Any = None,
        blocks: Sequence[Block] = (),
        span: Span | None = None,
    ) -> None:
        super().__init__(args, types, data, blocks, span)
        for output in self.outputs:
            output.constant = data

    def problem(self) -> str | None:
        if not _holds(self.result.type, self.data):
            return f"has a value that is no {self.result.type}"
        return signature_problem(self, [], [self.result.type])


class BuiltinOp(Op):
    """Reads the one of `BUILTINS` that `data` names."""

    name = "loom.builtin"
    pure = True

    def problem(self) -> str | None:
        return signature_problem(self, [], [BUILTINS[self.data]])


class ConstructOp(Op):
    """A vector or an aggregate, from one operand for each part."""

    name = "loom.construct"
    pure = True

    def problem(self) -> str | None:
        made = self.result.type
        if not made.count or len(self.args) != made.count:
            return f"needs one operand for each part of {made}"
        return signature_problem(self, [made.part(index) for index in range(made.count)], [made])


class ExtractOp(Op):
    """The part of a vector or an aggregate whose index is `data`."""

    name = "loom.extract"
    pure = True

    def problem(self) -> str | None:
        whole = self.args[0].type
        if not 0 <= self.data < whole.count:
            return f"asks for part {self.data} of {whole}"
        return signature_problem(self, [whole], [whole.part(self.data)])


class VarOp(Op):
    """A new variable each time it runs, which starts as its operand.

    With the `data` "uninitialized", the operand only gives its type: each part is stored before it is used.
    """

    name = "loom.var"

    def problem(self) -> str | None:
        held = self.args[0].type
        return signature_problem(self, [held], [held.derive(Pointer, "function", True)])


class AccessOp(Op):
    """A pointer to one part of what a pointer points to. A struct's index is a constant.

    An index may be out of bounds. Through such a pointer a load or an atomic gives zeros, and
    nothing is stored. With the `data` "inside", it is in bounds wherever the pointer is used.
    """

    name = "loom.access"
    pure = True

    def problem(self) -> str | None:
        base = pointer_type(self.args[0])
        index = self.args[1].constant
        if isinstance(base.pointee, Struct) and index is None:
            return "needs a constant index into a struct"
        if self.data not in (None, INSIDE):
            return "can only be marked <inside>"
        return signature_problem(self, [base, U32], [base.to(base.pointee.part(index or 0))])


class LengthOp(Op):
    """The number of elements in the runtime-sized array that its operand points to."""

    name = "loom.length"
    pure = True

    def problem(self) -> str | None:
        base = pointer_type(self.args[0])
        if not isinstance(base.pointee, Array) or base.pointee.sized:
            return "needs a pointer to a runtime-sized array"
        return signature_problem(self, [base], [U32])


class WrapIndexOp(Op):
    """The position that a signed index stands for among as many elements as its second operand says.

    A negative index counts from the end. The position is out of bounds if the index is.
    """

    name = "loom.wrap_index"
    pure = True

    def problem(self) -> str | None:
        return signature_problem(self, [I32, U32], [U32])


class LoadOp(Op):
    """The value that its operand points to."""

    name = "loom.load"

    def problem(self) -> str | None:
        base = pointer_type(self.args[0])
        if not base.pointee.constructible:
            return f"cannot load {base.pointee}"
        return signature_problem(self, [base], [base.pointee])


class StoreOp(Op):
    """Writes its second operand where its first points."""

    name = "loom.store"
    effectful = True

    def problem(self) -> str | None:
        base = pointer_type(self.args[0])
        if not base.writable:
            return "stores through a read-only pointer"
        return signature_problem(self, [base, base.pointee], [])


class AtomicOp(Op):
    """One of `ATOMICS` on a scalar in storage or workgroup memory. It gives the old value.

    `data` is (operation, ordering). "relaxed" orders nothing else; "ordered" acquires what it reads
    and releases what it writes. compare_exchange takes the expected value, then the new one, and
    never fails spuriously.
    """

    name = "loom.atomic"
    effectful = True

    def problem(self) -> str | None:
        operation, ordering = self.data
        base = pointer_type(self.args[0])
        held = base.pointee.element if isinstance(base.pointee, Atomic) else base.pointee
        if base.space not in ("storage", "workgroup") or not isinstance(held, Scalar) or held is BOOL:
            return "needs a pointer to a number in storage or workgroup memory"
        if ordering not in ("relaxed", "ordered"):
            return f"has the unknown ordering {ordering}"
        return signature_problem(self, [base] + [held] * ATOMICS[operation], [] if operation == "store" else [held])


class BarrierOp(Op):
    """Waits for the workgroup, and orders its accesses to the address spaces that `data` lists.

    With "subgroup" among them, it waits for the subgroup only.
    """

    name = "loom.barrier"
    effectful = True

    def problem(self) -> str | None:
        if not isinstance(self.data, tuple) or set(self.data) - {"workgroup", "storage", "subgroup"}:
            return "needs a list from workgroup, storage and subgroup"
        return signature_problem(self, [], [])


class SubgroupOp(Op):
    """One of `SUBGROUP_OPS`, over the subgroup's active invocations, so it never moves or merges.

    `data` is (operation, severity), which says how to report a use in non-uniform control flow:
    "error", "warning" or "off".
    """

    name = "loom.subgroup"

    def problem(self) -> str | None:
        operation, _ = self.data
        kinds, count = SUBGROUP_OPS[operation]
        if not count:
            return signature_problem(self, [], [BOOL])
        given = self.args[0].type
        if given.kind not in kinds:
            return f"cannot take {given}"
        return signature_problem(self, [given, U32][:count], [vector(U32, 4) if operation == "ballot" else given])


class UniformOp(Op):
    """Its operand, with the promise that the whole workgroup has the same value."""

    name = "loom.uniform"
    pure = True

    def problem(self) -> str | None:
        return signature_problem(self, [self.result.type], [self.result.type])


class RegionOp(Op):
    """With the `data` "begin" or "end", a bound of the ops that the source asks to have scheduled for latency.

    It does nothing. The scheduler removes it.
    """

    name = "loom.region"
    effectful = True

    def problem(self) -> str | None:
        return signature_problem(self, [], []) if self.data in ("begin", "end") else "is either <begin> or <end>"


class RequireOp(Op):
    """A run-time check. If its operand is false, the launch fails, and the host raises an error at its next wait.

    `data` is (error, message), with one of `ERRORS`. The invocation goes on, so later ops cannot count on the
    operand, but from then on it may leave any loop early and its results are unspecified.
    """

    name = "loom.require"
    effectful = True

    def problem(self) -> str | None:
        error, message = self.data
        if error not in ERRORS or not isinstance(message, str):
            return f"needs one of {', '.join(ERRORS)}, and a message"
        return signature_problem(self, [BOOL], [])

    @property
    def check(self) -> Check:
        span = self.span
        place = (span.source.name, *span.source.position(span.start)) if span else ("", 0, 0)
        return self.data[0], self.data[1], *place


class BranchOp(Op):
    """Runs one of its blocks, whose `yield` gives the results."""

    def chosen(self, selector: int) -> Block:
        """The block that runs for this value of its operand."""
        if isinstance(self, IfOp):
            return self.blocks[0 if selector else 1]
        return self.blocks[next((index for index, values in enumerate(self.data) if selector in values), -1)]


class IfOp(BranchOp):
    """Runs its first block if its operand is true, and else its second. That block's `yield` gives the results."""

    name = "loom.if"

    def problem(self) -> str | None:
        if len(self.blocks) != 2 or any(block.params for block in self.blocks):
            return "needs two regions without parameters"
        return signature_problem(self, [BOOL], types_of(self.outputs))


class SwitchOp(BranchOp):
    """Like `if`, on an integer. `data` lists the values of each block but the last, which is the default."""

    name = "loom.switch"

    def problem(self) -> str | None:
        selector = self.args[0].type
        values = [value for case in self.data for value in case]
        if len(self.blocks) != len(self.data) + 1 or any(block.params for block in self.blocks):
            return "needs a region for each case and one for the default"
        if selector.kind not in "iu" or len(set(values)) < len(values):
            return "needs an integer selector and distinct cases"
        if not all(_holds(selector, value) for value in values):
            return f"has a case that is no {selector}"
        return signature_problem(self, [selector], types_of(self.outputs))


class LoopOp(Op):
    """Runs its body, with its operands as the first parameters, until a `break` gives the results.

    `continue` starts the body again with new parameters. If there is a second block, `continue`
    goes there instead, and that block's `next` starts the body again; it has no other exit.
    `data` is None, or how many runs of the body the source asks to have unrolled.
    """

    name = "loom.loop"

    @property
    def body(self) -> Block:
        return self.blocks[0]

    def problem(self) -> str | None:
        if len(self.blocks) not in (1, 2):
            return "needs a body, and at most one more region"
        if self.data is not None and (type(self.data) is not int or self.data < 1):
            return "can only be marked with a positive number of runs to unroll"
        return signature_problem(self, types_of(self.body.params), types_of(self.outputs))


class Terminator(Op):
    traits = OpTraits(lambda: (IsTerminator(),))


class YieldOp(Terminator):
    """Leaves the `if` or `switch` whose block it ends."""

    name = "loom.yield"


class BreakOp(Terminator):
    """Leaves the innermost loop."""

    name = "loom.break"


class ContinueOp(Terminator):
    """Ends this run of the innermost loop's body."""

    name = "loom.continue"


class NextOp(Terminator):
    """Ends a loop's second block."""

    name = "loom.next"


class ReturnOp(Terminator):
    """Leaves the function, with its result if it has one."""

    name = "loom.return"


class UnreachableOp(Terminator):
    """Stands after an op that control never leaves."""

    name = "loom.unreachable"


def top_level(module: ModuleOp) -> Block:
    return Block.adopt(module.body.block)


def functions(module: ModuleOp) -> list[FuncOp]:
    return [op for op in module.ops if isinstance(op, FuncOp)]


def kernels(module: ModuleOp) -> list[FuncOp]:
    return [function for function in functions(module) if function.is_kernel]


def root_of(pointer: Value) -> Value:
    """The variable or parameter that a pointer points into."""
    while isinstance(pointer.op, AccessOp):
        pointer = pointer.op.args[0]
    return pointer


def buffer_of(pointer: Value) -> Value:
    """Its root, or if that is a view, what it is a view of."""
    root = root_of(pointer)
    return root.op.args[0] if isinstance(root.op, GlobalOp) and root.op.args else root


def path_of(pointer: Value) -> list[Op]:
    """The `access` ops that lead from a pointer's root to it."""
    path: list[Op] = []
    while isinstance(pointer.op, AccessOp):
        path.append(pointer.op)
        pointer = pointer.op.args[0]
    return path[::-1]


def globals_used(function: FuncOp, space: str) -> list[Value]:
    """The globals of an address space that a function's own ops mention, in order of first use."""
    mentioned = {arg: None for op in function.body.walk() for arg in op.args if isinstance(arg.op, GlobalOp)}
    return [each for each in mentioned if pointer_type(each).space == space]


def checks_of(kernel: FuncOp) -> tuple[Check, ...]:
    """The checks that a kernel can fail, which are numbered from 1. It needs calls inlined."""
    found = {op.check: None for op in kernel.body.walk() if isinstance(op, RequireOp)}
    return tuple(kernel.data.get("checks", found))


def loop_exits(block: Block) -> list[Op]:
    """The `break` and `continue` ops in a block that belong to no loop within it."""
    found: list[Op] = []
    for op in block.contents():
        if isinstance(op, BranchOp):
            for inner in op.blocks:
                found += loop_exits(inner)
        elif isinstance(op, (BreakOp, ContinueOp)):
            found.append(op)
    return found


def back_edges(loop: LoopOp) -> list[Op]:
    return [op for op in loop_exits(loop.body) if isinstance(op, ContinueOp)]


def yields(branch: Op) -> list[Op]:
    return [block.terminator for block in branch.blocks if isinstance(block.terminator, YieldOp)]


_STRUCTURE: list[type[Op]] = [GlobalOp, FuncOp, CallOp, ConstantOp, BuiltinOp, ConstructOp, ExtractOp]
_STRUCTURE += [VarOp, AccessOp, LengthOp, LoadOp, StoreOp, AtomicOp, BarrierOp, SubgroupOp, UniformOp, RegionOp]
_STRUCTURE += [WrapIndexOp, RequireOp]
_STRUCTURE += [IfOp, SwitchOp, LoopOp, YieldOp, BreakOp, ContinueOp, NextOp, ReturnOp, UnreachableOp]

Loom = Dialect(
    "loom", [*_STRUCTURE, *(op for op in arith.OPS.values() if op.name.startswith("loom."))], [TypeSyntax, DataAttr]
)
