"""Everything that changes what a source compiles to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

from loomc.support.diagnostics import CompileError
from loomc.support.differentiation import Differentiation
from loomc.support.geometry import LEXICOGRAPHIC, NEIGHBOR_MODES, extents_of, geometry_of
from loomc.support.plans import Launch, Plan
from loomc.support.resources import Resources
from loomc.support.targets import GENERIC, PROMISES, TARGETS, Target

LEVELS = (0, 1, 2)
FP_MODES = ("strict", "contract", "fast")
F64_MODES = ("native", "df64")
LANGUAGES = ("wgsl", "flow", "mlir", "spv")
#: The passes that only make code faster.
OPTIONAL_PASSES = (
    "hoist-parameters",
    "unroll",
    "simplify-ranges",
    "fuse-fma",
    "sink-stores",
    "unswitch",
    "promote-accesses",
    "forward-stores",
    "guess-windows",
    "hoist-reciprocals",
    "coarsen",
    "swizzle-ids",
    "gather-atomics",
    "remove-barriers",
    "convert-ifs",
    "version-alignment",
    "version-checks",
    "licm",
    "reduce-strength",
    "partial-unroll",
    "prefetch",
    "split-branches",
    "merge-checks",
    "spread-banks",
    "vectorize",
    "schedule",
    "sink",
)
#: The options that the JIT and the benchmarks set, through a `Job`. Users cannot.
PRIVATE = (
    "backend",
    "f16",
    "missing",
    "faults",
    "float_controls",
    "resources",
    "noalias",
    "packed",
    "disable",
    "hosted",
    "launch",
    "plan",
    "gradient",
)


@dataclass(frozen=True)
class Options:
    opt: int = 2
    fp: str = "contract"
    #: "df64" computes f64 on pairs of f32.
    f64: str = "native"
    #: Leave out bounds checks, and every other check that a kernel makes as it runs.
    unchecked: bool = False
    #: Refuse what the WGSL specification forbids, even where its meaning is clear.
    strict: bool = False
    entry: str | None = None
    defines: Mapping[str, bool | int | float | str] = field(default_factory=dict)
    #: The values that some integers in uniform buffers or the push constants usually have. Others are only slower.
    assume: Mapping[str, int] = field(default_factory=dict)
    #: Whether the JIT compiles a kernel again for the launches that it keeps getting.
    specialize: bool = True
    #: One of `TARGETS`. None is the back end's default, until the JIT knows the device.
    target: str | None = None
    #: The extents of the lattice that the `lattice` dialect asks about, and how its sites are numbered.
    lattice: tuple[int, ...] | None = None
    ordering: str = LEXICOGRAPHIC
    #: One of `NEIGHBOR_MODES`. None is "inline" if there are extents, and else "table".
    neighbors: str | None = None
    #: The name of a back end.
    backend: str = "spirv"
    #: "emulated" computes f16 in f32, for a device without it.
    f16: str = "native"
    #: The `Target` flags, "dot4" and `PROMISES`, that the device does not live up to; and for PTX, "alignment", if a
    #: buffer may start at any scalar. A device may also lack "f64", "f32_atomics", "workgroup_f32_atomics",
    #: "storage8", "storage16", "int8", "int16", "long_loops", "long_rows" of workgroups, and "large_variables".
    missing: tuple[str, ...] = ()
    #: Those of `FAULTS` that the device's driver has and the target does not know of.
    faults: tuple[str, ...] = ()
    #: The device's, in place of the target's.
    float_controls: tuple[str, ...] | None = None
    #: The device's, in place of what the back end can count on anywhere.
    resources: Resources | None = None
    #: No buffer that the kernel writes is bound twice.
    noalias: bool = False
    #: For a narrow loom: a kernel, a format, and the bindings of the arrays of f32 that are stored in that format.
    packed: tuple[str, str, tuple[int, ...]] | None = None
    #: Those of `OPTIONAL_PASSES` to leave out.
    disable: tuple[str, ...] = ()
    #: It is for loomc's own runtime, so it reports failed checks and runs exactly the invocations that are asked for.
    hosted: bool = False
    #: What the host has made sure of about each launch, and how to coarsen the kernel for it.
    launch: Launch | None = None
    plan: Plan | None = None
    #: The one kernel to differentiate, and by what.
    gradient: Differentiation | None = None

    @property
    def machine(self) -> Target:
        named = TARGETS[self.target] if self.target else GENERIC
        changes: dict[str, Any] = {flag: False for flag in ("dot4", *PROMISES) if flag in self.missing}
        changes |= dict.fromkeys(self.faults, True)
        if self.float_controls is not None:
            changes["float_controls"] = frozenset(self.float_controls)
        return replace(named, off=named.off | set(self.disable), **changes)

    @property
    def has_variants(self) -> bool:
        """Whether it is for a specialised kernel, or for a general one whose bits those must match."""
        is_adaptive = self.hosted and self.specialize and self.target != "wgpu" and not self.gradient
        return self.opt == 2 and bool(is_adaptive or self.assume or self.launch or self.plan)

    @property
    def guesses(self) -> bool:
        """Whether it must guess at the launches. The JIT sees them, and times its choices."""
        return self.opt == 2 and not self.hosted and not self.plan

    def for_any_device(self, target: str | None) -> Options:
        """Without what the JIT sets for a device that gives the same results."""
        plain = replace(self, target=target, backend="spirv", missing=(), float_controls=None, resources=None)
        return replace(plain, noalias=False, packed=None, disable=(), faults=(), hosted=False, gradient=None)

    def __post_init__(self) -> None:
        for name, choices in (("opt", LEVELS), ("fp", FP_MODES), ("f64", F64_MODES), ("target", (None, *TARGETS))):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {getattr(self, name)!r}")
        if self.neighbors is not None and not (isinstance(self.neighbors, str) and self.neighbors in NEIGHBOR_MODES):
            raise ValueError("neighbors must be 'inline' or 'table'; the table itself is an argument of the launch")
        if self.lattice is not None:
            object.__setattr__(self, "lattice", extents_of(self.lattice))
            geometry_of(self.lattice, self.ordering)
        elif self.neighbors == "inline" or self.ordering != LEXICOGRAPHIC:
            raise ValueError("inline neighbours and an ordering need the lattice's extents")


def language_of(name: str) -> str:
    language = PurePath(name).suffix.lower().removeprefix(".")
    if language not in LANGUAGES:
        raise CompileError("cannot tell this file's language", name, "its name must end in .wgsl, .flow, .mlir or .spv")
    return language
