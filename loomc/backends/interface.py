"""The interface of every back end."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from xdsl.passes import ModulePass

from loomc.dialects import bitwise, loom
from loomc.ir import Op
from loomc.passes.legalize.bind_immediates import BindImmediatesPass
from loomc.passes.legalize.legalize_arithmetic import LegalizeArithmeticPass
from loomc.support.diagnostics import CompileError
from loomc.support.targets import Target


class Settings(NamedTuple):
    """What a back end may go by."""

    #: The target, with only the float controls that the kernels ask for.
    machine: Target
    #: The level of optimisation, from 0 to 2.
    opt: int
    #: Whether the driver may rewrite float arithmetic that is not exact.
    fast: bool
    #: Whether f16 is to be computed in f32.
    emulates_f16: bool
    #: The features that the device is known not to have.
    missing: tuple[str, ...]
    #: Whether it is for loomc's own runtime, on one known device.
    hosted: bool


class Binary(NamedTuple):
    """What a back end makes of some kernels."""

    code: bytes
    #: What a device must have to load it.
    features: Sequence[str] = ()


class Backend(ABC):
    """Turns kernels into code. A subclass sets `name` and implements `emit`; the rest has defaults."""

    #: What `--emit` and a device call it.
    name: ClassVar[str]
    #: The target to tune for when none is asked for.
    default_target: ClassVar[str | None] = None
    #: Whether it takes the IR after legalisation, with bounds checked and libraries linked, or else before.
    legalizes: ClassVar[bool] = True
    #: The float ops for which it has an accurate instruction, and those of GLSL.std.450 for which it has none.
    accurate_ops: ClassVar[tuple[str, ...]] = ()
    missing_ops: ClassVar[tuple[str, ...]] = ()
    #: What its exported code cannot count on, whatever the target, in the words of `Settings.missing`.
    missing: ClassVar[tuple[str, ...]] = ()
    #: Whether its exported code has WGSL's overrides.
    keeps_overrides: ClassVar[bool] = False
    #: Whether its exported code has textures and samplers. A hosted build has buffers in their place.
    _exports_textures: ClassVar[bool] = False
    #: Whether it has atomic addition of f64.
    _adds_f64: ClassVar[bool] = False
    #: Whether every device that takes its code rounds an `fma` once.
    _always_fuses: ClassVar[bool] = False

    def machine(self, target: Target) -> Target:
        """The target, with whatever more this back end can promise of it."""
        return target

    def lowering(self, settings: Settings) -> list[ModulePass]:
        """The passes that leave only what it can express. They run before the last `cse`, and scheduling."""
        return [LegalizeArithmeticPass(settings.machine.miscompares_widened)]

    def finishing(self, settings: Settings) -> list[ModulePass]:
        """The passes that fit a kernel to its driver. They run last."""
        return [BindImmediatesPass()] * ("immediates" in settings.missing)

    def supports(self, op: Op) -> bool:
        """Whether `emit` can take an op. The driver reports any other, unless this raises a better error."""
        if isinstance(op, loom.FuncOp) and not self._exports_textures:
            for variable in map(loom.global_of, filter(loom.is_handle, op.args)):
                problem = f"the {self.name} back end cannot export textures or samplers, such as '{variable.symbol}'"
                raise CompileError(problem, variable.span, "export SPIR-V or WGSL, or launch the kernel from Python")
        if isinstance(op, loom.OverrideOp):
            return self.keeps_overrides
        return op.name.startswith("loom.") or isinstance(op, (bitwise.Dot4I8, bitwise.Dot4U8))

    @abstractmethod
    def emit(self, kernels: Sequence[loom.FuncOp], settings: Settings, exact: bool) -> Binary:
        """Write one binary for some kernels. `exact` says that their source asked for exact arithmetic."""

    def symbol(self, kernel: loom.FuncOp) -> str | None:
        """The name of a kernel in the binary, if that is not the name which it is exported under."""
        return None

    def program(self, kernel: loom.FuncOp) -> object:
        """What a device in this process takes in place of a binary. By default, it is the kernel's IR."""
        return kernel

    def validate(self, code: bytes) -> None:  # noqa: B027
        """Check a binary with an outside tool, for `--validate`, and raise a `CompileError` if it is wrong."""
