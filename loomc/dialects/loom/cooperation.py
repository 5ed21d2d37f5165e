"""The ops that several invocations take part in."""

from __future__ import annotations

from loomc.ir import BOOL, SHARED_SPACES, U32, Barrier, Convergent, Op, Property, traits_def, vector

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


class BarrierOp(Op):
    """Waits for the workgroup, and orders its accesses to some address spaces."""

    name = "loom.barrier"
    traits = traits_def(
        Barrier(lambda op: (*op.spaces, "workgroup") if "workgroup" not in op.spaces else op.spaces),
        Convergent(lambda op: op.scope),
    )
    spaces: Property[tuple[str, ...]] = Property(tuple, positional=True)
    #: The invocations that it waits for.
    scope: Property[str] = Property(("workgroup", "subgroup"), "workgroup")
    #: It starts a reduction or a scan, whose result would be wrong if an invocation did not reach it.
    collective: Property[bool] = Property(bool, False)

    def check(self) -> None:
        self.expect(set(self.spaces) <= {*SHARED_SPACES, "handle"}, "needs a list from storage, workgroup and handle")
        self.expect_types([], [])


class MemoryBarrierOp(Op):
    """Orders an invocation's accesses to some address spaces, and waits for no other invocation.

    It counts as convergent, since code that uses one may rely on a subgroup to run in step.
    """

    name = "loom.memory_barrier"
    traits = traits_def(Barrier(lambda op: op.spaces), Convergent(lambda op: "subgroup"))
    spaces: Property[tuple[str, ...]] = Property(tuple, positional=True)
    #: The invocations that see the accesses in order.
    scope: Property[str] = Property(("workgroup", "device"), "workgroup")

    def check(self) -> None:
        self.expect(
            bool(self.spaces) and set(self.spaces) <= {*SHARED_SPACES}, "needs a list from storage and workgroup"
        )
        self.expect_types([], [])


class SubgroupOp(Op):
    """One of `SUBGROUP_OPS`, over the subgroup's active invocations."""

    name = "loom.subgroup"
    traits = traits_def(Convergent(lambda op: "subgroup"))
    operation: Property[str] = Property(SUBGROUP_OPS, positional=True)
    #: How to report a use in non-uniform control flow.
    severity: Property[str] = Property(("error", "warning", "off"), "error", positional=True)

    def check(self) -> None:
        kinds, count = SUBGROUP_OPS[self.operation]
        given = self.args[0].type if count else BOOL
        self.expect(not count or given.kind in kinds, f"cannot take {given}")
        self.expect_types([given, U32][:count], [vector(U32, 4) if self.operation == "ballot" else given])
