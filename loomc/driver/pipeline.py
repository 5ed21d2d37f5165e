"""The passes, in order, as three stages."""

from __future__ import annotations

from xdsl.passes import ModulePass

from loomc.driver.options import Options
from loomc.passes.build_ssa import BuildSsaPass
from loomc.passes.check_bounds import CheckBoundsPass
from loomc.passes.cse import CsePass
from loomc.passes.dce import DcePass
from loomc.passes.emulate_f16 import EmulateF16Pass
from loomc.passes.flatten_halves import FlattenHalvesPass
from loomc.passes.flatten_uniforms import FlattenUniformsPass
from loomc.passes.fuse_fma import FuseFmaPass
from loomc.passes.inline import InlinePass
from loomc.passes.legalize_arithmetic import LegalizeArithmeticPass
from loomc.passes.localize_privates import LocalizePrivatesPass
from loomc.passes.lower_bitwise import LowerBitwisePass
from loomc.passes.lower_precision import LowerPrecisionPass
from loomc.passes.lower_switches import LowerSwitchesPass
from loomc.passes.mark_exact import MarkExactPass
from loomc.passes.simplify import SimplifyPass
from loomc.passes.split_aggregates import SplitAggregatesPass
from loomc.passes.split_copies import SplitCopiesPass
from loomc.passes.unroll import UnrollPass
from loomc.passes.zero_workgroup import ZeroWorkgroupPass

_TO_REGISTERS = (SplitAggregatesPass(), BuildSsaPass())


def _chosen(passes: list[ModulePass], options: Options) -> list[ModulePass]:
    off = options.machine.off
    return [each for each in passes if each.name not in off]


def normalize(options: Options) -> list[ModulePass]:
    """One function for each kernel, in SSA form, with the source's control flow: what the checks need."""
    exact = MarkExactPass(everywhere=options.fp == "strict")
    # Functions are put in SSA form before they are copied, and again after for what their pointers reach.
    return [exact, SplitCopiesPass(), *_TO_REGISTERS, InlinePass(), *_TO_REGISTERS]


def optimize(options: Options) -> list[ModulePass]:
    """What every device gains from. The reference device runs the result."""
    lowerings = [LowerPrecisionPass(fuses=options.machine.fuses), LowerBitwisePass(dot4=options.machine.dot4)]
    if options.opt == 0:
        return [*lowerings]
    simplify = SimplifyPass(fast=options.fp == "fast")
    passes = [*lowerings, LocalizePrivatesPass(), *_TO_REGISTERS, simplify, DcePass()]
    # Unrolling makes indices constant, which frees arrays for SSA, whose values may bound further loops.
    passes += [UnrollPass(), *_TO_REGISTERS, simplify] * (2 if options.opt == 2 else 0)
    # Dead users must go before fusion, which takes only products that have one user.
    return _chosen([*passes, CsePass(), DcePass(), FuseFmaPass()], options)


def prepare_library() -> list[ModulePass]:
    """For the functions of `f64` and `df64`, whose error analysis allows no change to their arithmetic."""
    return [MarkExactPass(), *_TO_REGISTERS, UnrollPass(budget=64, gainful_budget=256), *_TO_REGISTERS, DcePass()]


def absorb_library(options: Options) -> list[ModulePass]:
    """Linking waits until now, so that constants have folded and no loop was judged by the library's size."""
    return [InlinePass(), *_TO_REGISTERS, *([SimplifyPass(), CsePass(), DcePass()] if options.opt else [])]


def _emulate_f16(options: Options) -> list[ModulePass]:
    """These come after the checks and guards, which go by the declared types."""
    if options.f16 == "native":
        return []
    return [FlattenHalvesPass(storage="storage16" in options.lacking), EmulateF16Pass(), LowerPrecisionPass()]


def legalize(options: Options) -> list[ModulePass]:
    """Makes hardware give the results that the IR defines."""
    checks = [] if options.unchecked else [CheckBoundsPass()]
    # Bounds are checked on the declared types, before uniforms lose them.
    passes = [
        BuildSsaPass(lanes=True),
        ZeroWorkgroupPass(),
        *checks,
        FlattenUniformsPass(),
        LegalizeArithmeticPass(),
        *_emulate_f16(options),
        LowerSwitchesPass(),
    ]
    return [*passes, CsePass(), DcePass()] if options.opt else passes
