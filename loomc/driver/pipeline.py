"""The passes, in order, as three stages."""

from __future__ import annotations

from xdsl.passes import ModulePass

from loomc.driver.options import Options
from loomc.passes.canonical.assume_noalias import AssumeNoaliasPass
from loomc.passes.canonical.build_ssa import BuildSsaPass
from loomc.passes.canonical.cse import CsePass
from loomc.passes.canonical.dce import DcePass
from loomc.passes.canonical.drop_requires import DropRequiresPass
from loomc.passes.canonical.hoist_parameters import HoistParametersPass
from loomc.passes.canonical.inline import InlinePass
from loomc.passes.canonical.localize_privates import LocalizePrivatesPass
from loomc.passes.canonical.mark_exact import MarkExactPass
from loomc.passes.canonical.simplify import SimplifyPass
from loomc.passes.canonical.split_aggregates import SplitAggregatesPass
from loomc.passes.canonical.split_copies import SplitCopiesPass
from loomc.passes.legalize.bind_immediates import BindImmediatesPass
from loomc.passes.legalize.bind_tables import BindTablesPass
from loomc.passes.legalize.check_bounds import CheckBoundsPass
from loomc.passes.legalize.driver_workarounds import DriverWorkaroundsPass
from loomc.passes.legalize.emulate_atomics import EmulateAtomicsPass
from loomc.passes.legalize.emulate_f16 import EmulateF16Pass
from loomc.passes.legalize.expand_copies import ExpandCopiesPass
from loomc.passes.legalize.flatten_halves import FlattenHalvesPass
from loomc.passes.legalize.flatten_uniforms import FlattenUniformsPass
from loomc.passes.legalize.hide_operands import HideOperandsPass
from loomc.passes.legalize.legalize_arithmetic import LegalizeArithmeticPass
from loomc.passes.legalize.suspend_loops import SuspendLoopsPass
from loomc.passes.legalize.zero_workgroup import ZeroWorkgroupPass
from loomc.passes.lower.lower_bitwise import LowerBitwisePass
from loomc.passes.lower.lower_checks import LowerChecksPass
from loomc.passes.lower.lower_heap import LowerHeapPass
from loomc.passes.lower.lower_lattice import LowerLatticePass
from loomc.passes.lower.lower_precision import LowerPrecisionPass
from loomc.passes.lower.lower_switches import LowerSwitchesPass
from loomc.passes.lower.trim_workgroups import TrimWorkgroupsPass
from loomc.passes.optimize.elide_checks import ElideChecksPass
from loomc.passes.optimize.expose_offsets import ExposeOffsetsPass
from loomc.passes.optimize.fuse_fma import FuseFmaPass
from loomc.passes.optimize.licm import LicmPass
from loomc.passes.optimize.mark_read_only import MarkReadOnlyPass
from loomc.passes.optimize.merge_checks import MergeChecksPass
from loomc.passes.optimize.partial_unroll import PartialUnrollPass
from loomc.passes.optimize.prefetch import PrefetchPass
from loomc.passes.optimize.reduce_strength import ReduceStrengthPass
from loomc.passes.optimize.schedule import SchedulePass
from loomc.passes.optimize.simplify_ranges import SimplifyRangesPass
from loomc.passes.optimize.sink import SinkPass
from loomc.passes.optimize.split_branches import SplitBranchesPass
from loomc.passes.optimize.spread_banks import SpreadBanksPass
from loomc.passes.optimize.unroll import UnrollPass
from loomc.passes.optimize.vectorize import VectorizePass
from loomc.passes.optimize.version_checks import VersionChecksPass
from loomc.support.targets import TARGETS

_TO_REGISTERS = (SplitAggregatesPass(), BuildSsaPass())


def _chosen(passes: list[ModulePass], options: Options, kept: tuple[ModulePass, ...] = ()) -> list[ModulePass]:
    off = options.machine.off
    return [each for each in passes if each.name not in off or each in kept]


def normalize(options: Options) -> list[ModulePass]:
    """One function for each kernel, in SSA form, with the source's control flow: what the checks need."""
    exact = MarkExactPass(everywhere=options.fp == "strict")
    # Functions are put in SSA form before they are copied, and again after for what their pointers reach.
    passes = [exact, SplitCopiesPass(), *_TO_REGISTERS, InlinePass(), *_TO_REGISTERS, LowerHeapPass()]
    # Only loomc's own runtime looks for failed checks, and says where a grid ends.
    reports = options.hosted and not options.unchecked
    return [*[DropRequiresPass()] * (not reports), *passes, *[TrimWorkgroupsPass()] * options.hosted]


def optimize(options: Options) -> list[ModulePass]:
    """What every device gains from. The reference device runs the result."""
    lowerings: list[ModulePass] = [
        LowerLatticePass(options.lattice or (), options.ordering, table=options.neighbors == "table"),
        LowerPrecisionPass(fuses=options.machine.fuses),
        LowerBitwisePass(dot4=options.machine.dot4),
    ]
    if options.opt == 0:
        return lowerings
    simplify = SimplifyPass(fast=options.fp == "fast")
    passes = [
        *lowerings,
        LocalizePrivatesPass(),
        *_TO_REGISTERS,
        HoistParametersPass(),
        simplify,
        ElideChecksPass(),
        DcePass(),
    ]
    # Unrolling makes indices constant, which frees arrays for SSA, whose values may bound further loops.
    passes += [UnrollPass(options.machine.name), *_TO_REGISTERS, simplify] * (2 if options.opt == 2 else 0)
    # Dead users must go before fusion, which takes only products that have one user.
    passes += [SimplifyRangesPass(), ElideChecksPass(), simplify] * (options.opt == 2)
    return _chosen([*passes, CsePass(), DcePass(), FuseFmaPass()], options)


def prepare_library() -> list[ModulePass]:
    """For the functions of `f32`, `f64` and `df64`, whose error analysis allows no change to their arithmetic."""
    unroll = UnrollPass(budget=64, gainful_budget=256)
    return [MarkExactPass(), *_TO_REGISTERS, unroll, *_TO_REGISTERS, SimplifyPass(), DcePass()]


def absorb_library(options: Options) -> list[ModulePass]:
    """Linking waits until now, so that constants have folded and no loop was judged by the library's size."""
    return [InlinePass(), *_TO_REGISTERS, *([SimplifyPass(), CsePass(), DcePass()] if options.opt else [])]


def _emulate_f16(options: Options) -> list[ModulePass]:
    """These come after the checks and guards, which go by the declared types."""
    if options.f16 == "native":
        return []
    return [FlattenHalvesPass(storage="storage16" in options.missing), EmulateF16Pass(), LowerPrecisionPass()]


def _fit_driver(options: Options) -> list[ModulePass]:
    """These come last: the other passes go by variables' initial values, and each adds loops that the next counts."""
    spill: list[ModulePass] = [BindImmediatesPass()] * ("immediates" in options.missing)
    if options.backend == "ptx":
        return spill
    passes = [ExpandCopiesPass(), *spill]
    passes += [BindTablesPass(infinities=options.target == "wgpu")] * options.hosted
    return passes + [SuspendLoopsPass()] * ("long_loops" in options.missing)


def _hide_operands(options: Options) -> ModulePass:
    careful, machine = options.fp != "fast", options.machine
    return HideOperandsPass(bounds=careful, zeros=careful and machine.folds_zeros, exact=machine.loses_exactness)


def legalize(options: Options, link: ModulePass) -> list[ModulePass]:
    """Tunes the code for the target, and makes hardware give the results that the IR defines.

    `link` adds the f32 library.
    """
    target, checked, tunes = options.machine.name, not options.unchecked, options.opt == 2
    # These two still do what the source asks for where they are off.
    unroll = PartialUnrollPass(target, checked=checked, hinted_only=PartialUnrollPass.name in options.machine.off)
    schedule = SchedulePass(target, marked_only=not tunes or SchedulePass.name in options.machine.off)
    passes: list[ModulePass] = [AssumeNoaliasPass()] if options.noalias else []
    passes += [BuildSsaPass(lanes=True), ZeroWorkgroupPass(), MarkReadOnlyPass()]
    # The versions without checks are what the tuning passes can work on.
    passes += [*[VersionChecksPass()] * tunes, LowerChecksPass()]
    if tunes:
        # Until bounds are checked, an access is one op that can safely run early.
        passes += [LicmPass(target, checked), ReduceStrengthPass(target), unroll]
        passes += [PrefetchPass(target, checked=checked), SplitBranchesPass(), *[MergeChecksPass()] * checked]
    passes += [CheckBoundsPass()] * checked
    passes += [EmulateAtomicsPass("f32_atomics" in options.missing, "workgroup_f32_atomics" in options.missing)]
    # From here on, memory loses the declared types that bounds are checked on.
    passes += [SpreadBanksPass(target), VectorizePass()] if tunes and options.f16 == "native" else []
    # Until here a division or a function is one op, which tuning can move and copy.
    passes += [link, InlinePass(folds=True)]
    # The driver that limits loops has the faults of the `lavapipe` target, whichever target was asked for.
    faulty = TARGETS["lavapipe"] if "long_loops" in options.missing else options.machine
    arithmetic = LegalizeArithmeticPass(faulty.miscompares_widened)
    if options.backend == "ptx":
        passes += [*[ExposeOffsetsPass()] * tunes, arithmetic, DriverWorkaroundsPass(ptx=True)]
    else:
        passes += [FlattenUniformsPass(), arithmetic, *_emulate_f16(options), LowerSwitchesPass()]
        passes += [DriverWorkaroundsPass(keep_rolled=faulty.guesses_runs), _hide_operands(options)]
    passes += [CsePass(), DcePass()] * bool(options.opt)
    passes += [schedule, *[SinkPass(target)] * tunes, *_fit_driver(options)]
    return _chosen(passes, options, kept=(unroll, schedule))
