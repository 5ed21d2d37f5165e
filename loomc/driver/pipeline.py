"""The passes, in order, as three stages."""

from __future__ import annotations

from xdsl.passes import ModulePass

from loomc.driver.options import Options
from loomc.passes.assume_distinct import AssumeDistinctPass
from loomc.passes.avoid_faults import AvoidFaultsPass
from loomc.passes.bind_immediates import BindImmediatesPass
from loomc.passes.bind_tables import BindTablesPass
from loomc.passes.build_ssa import BuildSsaPass
from loomc.passes.check_bounds import CheckBoundsPass
from loomc.passes.cse import CsePass
from loomc.passes.dce import DcePass
from loomc.passes.drop_requires import DropRequiresPass
from loomc.passes.elide_checks import ElideChecksPass
from loomc.passes.emulate_atomics import EmulateAtomicsPass
from loomc.passes.emulate_f16 import EmulateF16Pass
from loomc.passes.expand_copies import ExpandCopiesPass
from loomc.passes.expose_offsets import ExposeOffsetsPass
from loomc.passes.flatten_halves import FlattenHalvesPass
from loomc.passes.flatten_uniforms import FlattenUniformsPass
from loomc.passes.fuse_fma import FuseFmaPass
from loomc.passes.hide_operands import HideOperandsPass
from loomc.passes.hoist_parameters import HoistParametersPass
from loomc.passes.inline import InlinePass
from loomc.passes.legalize_arithmetic import LegalizeArithmeticPass
from loomc.passes.licm import LicmPass
from loomc.passes.localize_privates import LocalizePrivatesPass
from loomc.passes.lower_bitwise import LowerBitwisePass
from loomc.passes.lower_checks import LowerChecksPass
from loomc.passes.lower_heap import LowerHeapPass
from loomc.passes.lower_lattice import LowerLatticePass
from loomc.passes.lower_precision import LowerPrecisionPass
from loomc.passes.lower_switches import LowerSwitchesPass
from loomc.passes.mark_exact import MarkExactPass
from loomc.passes.mark_read_only import MarkReadOnlyPass
from loomc.passes.merge_checks import MergeChecksPass
from loomc.passes.narrow import NarrowPass
from loomc.passes.partial_unroll import PartialUnrollPass
from loomc.passes.prefetch import PrefetchPass
from loomc.passes.reduce_strength import ReduceStrengthPass
from loomc.passes.schedule import SchedulePass
from loomc.passes.simplify import SimplifyPass
from loomc.passes.sink import SinkPass
from loomc.passes.split_aggregates import SplitAggregatesPass
from loomc.passes.split_branches import SplitBranchesPass
from loomc.passes.split_copies import SplitCopiesPass
from loomc.passes.spread_banks import SpreadBanksPass
from loomc.passes.suspend_loops import SuspendLoopsPass
from loomc.passes.trim_workgroups import TrimWorkgroupsPass
from loomc.passes.unroll import UnrollPass
from loomc.passes.vectorize import VectorizePass
from loomc.passes.version_checks import VersionChecksPass
from loomc.passes.zero_workgroup import ZeroWorkgroupPass
from loomc.targets import TARGETS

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
    passes += [NarrowPass(), ElideChecksPass(), simplify] * (options.opt == 2)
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
    return [FlattenHalvesPass(storage="storage16" in options.lacking), EmulateF16Pass(), LowerPrecisionPass()]


def _fit_driver(options: Options) -> list[ModulePass]:
    """These come last: the other passes go by variables' initial values, and each adds loops that the next counts."""
    spill: list[ModulePass] = [BindImmediatesPass()] * ("immediates" in options.lacking)
    if options.backend == "ptx":
        return spill
    passes = [ExpandCopiesPass(), *spill]
    passes += [BindTablesPass(infinities=options.target == "wgpu")] * options.hosted
    return passes + [SuspendLoopsPass()] * ("long_loops" in options.lacking)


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
    schedule = SchedulePass(target, regions_only=not tunes or SchedulePass.name in options.machine.off)
    passes: list[ModulePass] = [AssumeDistinctPass()] if options.distinct else []
    passes += [BuildSsaPass(lanes=True), ZeroWorkgroupPass(), MarkReadOnlyPass()]
    # The versions without checks are what the tuning passes can work on.
    passes += [*[VersionChecksPass()] * tunes, LowerChecksPass()]
    if tunes:
        # Until bounds are checked, an access is one op that can safely run early.
        passes += [LicmPass(target, checked), ReduceStrengthPass(target), unroll]
        passes += [PrefetchPass(target, checked=checked), SplitBranchesPass(), *[MergeChecksPass()] * checked]
    passes += [CheckBoundsPass()] * checked
    passes += [EmulateAtomicsPass("f32_atomics" in options.lacking, "workgroup_f32_atomics" in options.lacking)]
    # From here on, memory loses the declared types that bounds are checked on.
    passes += [SpreadBanksPass(target), VectorizePass()] if tunes and options.f16 == "native" else []
    # Until here a division or a function is one op, which tuning can move and copy.
    passes += [link, InlinePass(folds=True)]
    # The driver that limits loops has the faults of the `lavapipe` target, whichever target was asked for.
    faulty = TARGETS["lavapipe"] if "long_loops" in options.lacking else options.machine
    arithmetic = LegalizeArithmeticPass(faulty.miscompares_widened)
    if options.backend == "ptx":
        passes += [*[ExposeOffsetsPass()] * tunes, arithmetic, AvoidFaultsPass(ptx=True)]
    else:
        passes += [FlattenUniformsPass(), arithmetic, *_emulate_f16(options), LowerSwitchesPass()]
        passes += [AvoidFaultsPass(keep_rolled=faulty.guesses_runs), _hide_operands(options)]
    passes += [CsePass(), DcePass()] * bool(options.opt)
    passes += [schedule, *[SinkPass(target)] * tunes, *_fit_driver(options)]
    return _chosen(passes, options, kept=(unroll, schedule))
