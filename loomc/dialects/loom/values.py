"""Constants, composites, and the values that tell an invocation where it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from loomc.ir import U32, Block, Op, Property, Props, Pure, Scalar, Type, Value, constants, traits_def, vector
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


class ConstantOp(Op):
    """Its `value` is a number, a bool, or a list of its parts, which for an aggregate of zeros may be empty."""

    name = "loom.constant"
    traits = traits_def(Pure())
    value: Property[Any] = Property(object, positional=True)

    def __init__(
        self,
        args: Sequence[Value] = (),
        types: Sequence[Type] = (),
        props: Props = (),
        blocks: Sequence[Block] = (),
        span: Span | None = None,
    ) -> None:
        super().__init__(args, types, props, blocks, span)
        for output in self.outputs if props else ():
            output.constant = props[0]

    def check(self) -> None:
        self.expect(constants.is_of(self.result.type, self.value), f"has a value that is no {self.result.type}")
        self.expect_types([], [self.result.type])


class BuiltinOp(Op):
    """Reads one of `BUILTINS`."""

    name = "loom.builtin"
    traits = traits_def(Pure())
    builtin: Property[str] = Property(BUILTINS, positional=True)

    def check(self) -> None:
        self.expect_types([], [BUILTINS[self.builtin]])


class OverrideOp(Op):
    """A scalar that the host sets when it makes a pipeline. Only the WGSL back end gets one."""

    name = "loom.override"
    traits = traits_def(Pure())
    symbol: Property[str] = Property(str, positional=True)

    def check(self) -> None:
        self.expect(isinstance(self.result.type, Scalar), "must be a scalar")
        self.expect_types([], [self.result.type])


class ConstructOp(Op):
    """A vector or an aggregate, from one operand for each part."""

    name = "loom.construct"
    traits = traits_def(Pure())

    def check(self) -> None:
        made = self.result.type
        self.expect(made.count and len(self.args) == made.count, f"needs one operand for each part of {made}")
        self.expect_types([made.part(index) for index in range(made.count)], [made])


class ExtractOp(Op):
    """One part of a vector or an aggregate."""

    name = "loom.extract"
    traits = traits_def(Pure())
    index: Property[int] = Property(int, positional=True)

    def check(self) -> None:
        whole = self.args[0].type
        self.expect(0 <= self.index < whole.count, f"asks for part {self.index} of {whole}")
        self.expect_types([whole], [whole.part(self.index)])


class UniformOp(Op):
    """Its operand, with the promise that the whole workgroup has the same value."""

    name = "loom.uniform"
    traits = traits_def(Pure())

    def check(self) -> None:
        self.expect_types([self.result.type], [self.result.type])


class FenceOp(Op):
    """Its operand, which no arithmetic that uses the result may be folded with, even if it is a constant."""

    name = "loom.arithmetic_fence"
    traits = traits_def(Pure())

    def check(self) -> None:
        self.expect(self.result.type.kind in "fi", "needs floats, or exponents")
        self.expect_types([self.result.type], [self.result.type])
