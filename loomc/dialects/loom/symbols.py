"""Functions and kernels, calls, and the run-time checks that a kernel reports."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.dialects.loom.control import IfOp
from loomc.dialects.loom.memory import GlobalOp, space_of
from loomc.dialects.loom.reports import ReportOp, place_of
from loomc.ir import (
    Block,
    ModuleOp,
    Observable,
    Op,
    Property,
    Terminator,
    Value,
    VerifyException,
    top_level,
    traits_def,
    types_of,
)
from loomc.ir.types import BOOL, Type

#: The Python exceptions that a run-time check can raise.
ERRORS = ("IndexError", "OverflowError", "UnboundLocalError", "ValueError", "ZeroDivisionError")

#: What a hosted kernel has beyond its source's interface. Its push constants are a struct named `LAUNCH`, with the
#: declared ones, the last global id that runs on each axis, and what the host adds to the numbers of its checks.
LAUNCH, DECLARED, FIRST_CHECK = "loomc.Launch", "declared", "first_check"
LAST_IDS = ("last_x", "last_y", "last_z")
#: The number of workgroups in a grid of one row that is dispatched as several.
GROUPS = "groups"
#: Its last buffer, where it reports a failed check.
STATUS = "loomc.status"

#: The error and the message of a `require`, and its file, line and column. A `report` adds its types, and has no
#: error if it only prints.
Check = tuple[str, str, str, int, int] | tuple[str, str, str, int, int, tuple[str, ...]]


class FuncOp(Op):
    """A function, or with a `workgroup_size`, a kernel.

    A kernel's operands are the globals that the host binds, whether or not it uses them.
    """

    name = "loom.func"
    is_top_level = has_regions = True
    symbol: Property[str] = Property(str, key="name")
    workgroup_size: Property[tuple[int, ...]] = Property(tuple, ())
    return_type: Property[Type | None] = Property(Type, None, key="returns")
    #: The name of its entry point, if that is not its own.
    export: Property[str] = Property(str, "")
    #: Nothing may fuse or reorder its own float arithmetic.
    exact: Property[bool] = Property(bool, False)
    #: The driver is to keep subnormal numbers.
    subnormals: Property[bool] = Property(bool, False)
    #: Its language lets a launch end within a workgroup.
    trimmable: Property[bool] = Property(bool, False)
    #: No launch has more than 2^31 invocations along an axis.
    signed_ids: Property[bool] = Property(bool, False)
    #: No buffer that it writes is bound twice.
    noalias: Property[bool] = Property(bool, False)
    #: The group and the binding of each buffer that the driver may treat as constant, once a pass has found them.
    read_only: Property[tuple[tuple[int, int], ...] | None] = Property(tuple, None)
    #: The name and the offset of each push constant that the runtime fills in.
    words: Property[tuple[tuple[str, int], ...]] = Property(tuple, ())
    #: The checks that it can fail, once they are lowered.
    checks: Property[tuple[Check, ...] | None] = Property(tuple, None)
    #: The numbers of workgroups that it must be dispatched with, if it has been specialised for them.
    grid: Property[tuple[int, ...]] = Property(tuple, ())
    #: From WGSL to WGSL, the name and the text of each declaration to be copied. A directive has the name "".
    preamble: Property[tuple[tuple[str, str], ...] | None] = Property(tuple, None)
    #: The function that is its rule for gradients, which takes its arguments and then the gradient of its result.
    gradient: Property[str] = Property(str, "")
    #: With such a rule, the position that each parameter has in the source, and then how many the source has.
    parameters: Property[tuple[int, ...]] = Property(tuple, ())
    #: How many of its workgroups are meant to share a multiprocessor, which bounds their registers, or 0.
    resident: Property[int] = Property(int, 0)

    @property
    def body(self) -> Block:
        return self.blocks[0]

    @property
    def exported(self) -> str:
        return self.export or self.symbol

    @property
    def is_kernel(self) -> bool:
        return bool(self.workgroup_size)

    @property
    def returns(self) -> list[Type]:
        return [self.return_type] if self.return_type else []

    def defines(self) -> str:
        return self.symbol

    def check(self) -> None:
        self.expect(len(self.blocks) == 1 and not self.outputs, "needs one region, and has no results")
        if self.is_kernel:
            is_bare = not self.body.params and not self.returns
            self.expect(is_bare, "is a kernel, so it has no parameters and returns nothing")
            is_sized = len(self.workgroup_size) == 3 and min(self.workgroup_size) >= 1
            self.expect(is_sized, "needs three positive numbers as its workgroup size")


class CallOp(Op):
    """Calls a function. Nothing may call itself, even through others."""

    name = "loom.call"
    callee: Property[str] = Property(str, positional=True)

    def refers_to(self) -> str:
        return self.callee

    def verify_reference(self, target: Op | None) -> None:
        if not isinstance(target, FuncOp) or target.is_kernel:
            raise VerifyException(f"needs a function, and '{self.callee}' is none")
        self.expect_types(types_of(target.body.params), target.returns)


class ReturnOp(Terminator):
    """Leaves the function, with its result if it has one."""

    name = "loom.return"

    def destination(self) -> Sequence[Type]:
        return function_around(self).returns


def function_around(op: Op) -> FuncOp:
    while not isinstance(op, FuncOp):
        op = op.block.parent_op()
    return op


class RequireOp(Op):
    """A run-time check. If its operand is false, the launch fails, and the host raises an error at its next wait.

    The invocation goes on, so later ops cannot count on the operand, but from then on it may leave any loop early and
    its results are unspecified.
    """

    name = "loom.require"
    traits = traits_def(Observable())
    error: Property[str] = Property(ERRORS, positional=True)
    message: Property[str] = Property(str, positional=True)

    def check(self) -> None:
        self.expect_types([BOOL], [])

    @property
    def failure(self) -> Check:
        return self.error, self.message, *place_of(self)


def functions(module: ModuleOp) -> list[FuncOp]:
    return [op for op in top_level(module).contents() if isinstance(op, FuncOp)]


def kernels(module: ModuleOp) -> list[FuncOp]:
    return [function for function in functions(module) if function.is_kernel]


def globals_used(function: FuncOp, space: str) -> list[Value]:
    """The globals of an address space that a function's own ops mention, in order of first use."""
    own = {op.result for op in function.block.contents() if isinstance(op, GlobalOp) and space_of(op.result) == space}
    return list({arg: None for op in function.body.walk() for arg in op.args if arg in own}) if own else []


def fallback_of(kernel: FuncOp) -> IfOp | None:
    """The branch that holds a kernel's specialised version and its general one, if it has both."""
    first, *rest = [op for op in kernel.body.contents() if op.blocks or op.has_side_effects]
    return first if isinstance(first, IfOp) and first.fallback and len(rest) == 1 else None


def hot_block(kernel: FuncOp) -> Block:
    """The version of a kernel's body that is meant to run."""
    return (fallback_of(kernel) or kernel).blocks[0]


def checks_of(kernel: FuncOp) -> tuple[Check, ...]:
    """The checks that a kernel can fail, which are numbered from 1. It needs calls inlined."""
    ops: list[RequireOp | ReportOp] = kernel.body.find(RequireOp, ReportOp)
    found = {op.failure: None for op in ops}
    return tuple(found) if kernel.checks is None else kernel.checks
