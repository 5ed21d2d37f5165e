"""The passes, in order, by stage."""

from __future__ import annotations

from dataclasses import fields, replace

from xdsl.passes import ModulePass

from loomc.backends.interface import Backend, Settings
from loomc.driver.options import Options
from loomc.passes.canonical.assume_noalias import AssumeNoaliasPass
from loomc.passes.canonical.build_ssa import TO_REGISTERS, BuildSsaPass
from loomc.passes.canonical.cse import CsePass
from loomc.passes.canonical.dce import DcePass
from loomc.passes.canonical.drop_requires import DropRequiresPass
from loomc.passes.canonical.hoist_parameters import HoistParametersPass
from loomc.passes.canonical.inline import InlinePass
from loomc.passes.canonical.localize_privates import LocalizePrivatesPass
from loomc.passes.canonical.mark_exact import MarkExactPass
from loomc.passes.canonical.scalarize_integers import ScalarizeIntegersPass
from loomc.passes.canonical.simplify import SimplifyPass
from loomc.passes.canonical.split_copies import SplitCopiesPass
from loomc.passes.legalize.check_bounds import CheckBoundsPass
from loomc.passes.legalize.emulate_atomics import EmulateAtomicsPass
from loomc.passes.legalize.flatten_narrow import FlattenNarrowPass
from loomc.passes.legalize.lower_fences import LowerFencesPass
from loomc.passes.legalize.subtract_paddings import SubtractPaddingsPass
from loomc.passes.legalize.widen_narrow import WidenNarrowPass
from loomc.passes.legalize.zero_workgroup import ZeroWorkgroupPass
from loomc.passes.lower.differentiate import DifferentiatePass
from loomc.passes.lower.expand_ops import LOWERINGS, ExpandOpsPass
from loomc.passes.lower.fold_grid import FoldGridPass
from loomc.passes.lower.inline_libraries import InlineLibrariesPass
from loomc.passes.lower.link_f32 import LinkF32Pass
from loomc.passes.lower.link_f64 import LinkF64Pass
from loomc.passes.lower.lower_bitwise import LowerBitwisePass
from loomc.passes.lower.lower_checks import LowerChecksPass
from loomc.passes.lower.lower_df64 import LowerDf64Pass
from loomc.passes.lower.lower_heap import LowerHeapPass
from loomc.passes.lower.lower_lattice import LowerLatticePass
from loomc.passes.lower.lower_precision import LowerPrecisionPass
from loomc.passes.lower.lower_subgroup_matrices import LowerSubgroupMatricesPass
from loomc.passes.lower.lower_textures import LowerTexturesPass
from loomc.passes.lower.lower_tiles import LowerTilesPass
from loomc.passes.lower.pack_buffers import PackBuffersPass
from loomc.passes.lower.promote_narrow import PromoteNarrowPass
from loomc.passes.lower.trim_workgroups import TrimWorkgroupsPass
from loomc.passes.optimize.canonicalize_loops import CanonicalizeLoopsPass
from loomc.passes.optimize.coarsen import CoarsenPass
from loomc.passes.optimize.coarsen_products import CoarsenProductsPass
from loomc.passes.optimize.coarsen_streams import CoarsenStreamsPass
from loomc.passes.optimize.convert_ifs import ConvertIfsPass
from loomc.passes.optimize.elide_checks import ElideChecksPass
from loomc.passes.optimize.forward_stores import ForwardStoresPass
from loomc.passes.optimize.fuse_fma import FuseFmaPass
from loomc.passes.optimize.gather_atomics import GatherAtomicsPass
from loomc.passes.optimize.guess_windows import GuessWindowsPass
from loomc.passes.optimize.hoist_reciprocals import HoistReciprocalsPass
from loomc.passes.optimize.insert_fences import InsertFencesPass
from loomc.passes.optimize.jam import JamPass
from loomc.passes.optimize.licm import LicmPass
from loomc.passes.optimize.mark_read_only import MarkReadOnlyPass
from loomc.passes.optimize.merge_checks import MergeChecksPass
from loomc.passes.optimize.narrow_induction import NarrowInductionPass
from loomc.passes.optimize.partial_unroll import PartialUnrollPass
from loomc.passes.optimize.prefetch import PrefetchPass
from loomc.passes.optimize.promote_accesses import PromoteAccessesPass
from loomc.passes.optimize.rebase_indices import RebaseIndicesPass
from loomc.passes.optimize.reduce_strength import ReduceStrengthPass
from loomc.passes.optimize.remove_barriers import RemoveBarriersPass
from loomc.passes.optimize.schedule import SchedulePass
from loomc.passes.optimize.select_elements import SelectElementsPass
from loomc.passes.optimize.simplify_ranges import SimplifyRangesPass
from loomc.passes.optimize.sink import SinkPass
from loomc.passes.optimize.sink_stores import SinkStoresPass
from loomc.passes.optimize.specialize import SpecializePass
from loomc.passes.optimize.split_branches import SplitBranchesPass
from loomc.passes.optimize.split_grid import SplitGridPass
from loomc.passes.optimize.spread_banks import SpreadBanksPass
from loomc.passes.optimize.swizzle_ids import SwizzleIdsPass
from loomc.passes.optimize.unroll import UnrollPass
from loomc.passes.optimize.unswitch import UnswitchPass
from loomc.passes.optimize.vectorize import VectorizePass
from loomc.passes.optimize.version_alignment import VersionAlignmentPass
from loomc.passes.optimize.version_checks import VersionChecksPass
from loomc.support import resources
from loomc.support.differentiation import MEASURE, PRIMAL
from loomc.support.plans import Launch, Plan
from loomc.support.targets import Target

#: How many ops the unrolled copies of a loop may come to in a specialised kernel, after coarsening.
_UNROLLED = 12288
#: Ahead of time, how many workgroups' atomics one gathers.
_GATHERED_ROUNDS = 16
#: naga has no integers of these widths.
_NOT_IN_NAGA = ("storage8", "storage16")
#: The passes that plug-ins have put at each point of the pipeline.
EXTENSIONS: dict[str, list[ModulePass]] = {"start": [], "before-optimize": [], "after-optimize": []}


def _chosen(passes: list[ModulePass], off: frozenset[str], kept: tuple[ModulePass, ...] = ()) -> list[ModulePass]:
    return [each for each in passes if each.name not in off or each in kept]


def extensions(point: str) -> list[ModulePass]:
    """A plug-in's passes come before the lowering of its ops, so that they can still match those."""
    lowers = any(at == point for at, _ in LOWERINGS.values())
    return [*EXTENSIONS[point], *[ExpandOpsPass(point)] * lowers]


def settings_for(options: Options, backend: Backend, subnormals: bool) -> Settings:
    """`subnormals` says whether the kernels ask to have those kept."""
    machine, fast = options.machine, options.fp == "fast"
    kinds = ("specials",) * (not fast) + ("subnormals",) * subnormals
    controls = frozenset(each for each in machine.float_controls if each.startswith(kinds))
    machine = backend.machine(replace(machine, float_controls=controls))
    # A driver that may rewrite arithmetic would do so differently in each variant of a hosted kernel.
    fast = fast and not options.hosted
    return Settings(machine, options.opt, fast, options.f16 != "native", options.missing, options.hosted)


def normalize(options: Options) -> list[ModulePass]:
    """One function for each kernel, in SSA form, with the source's control flow: what the checks need."""
    exact = MarkExactPass(everywhere=options.fp == "strict")
    # Functions are put in SSA form before they are copied, and again after for what their pointers reach.
    passes = [exact, SplitCopiesPass(), *TO_REGISTERS, InlinePass(), *TO_REGISTERS, LowerHeapPass()]
    # Only loomc's own runtime looks for failed checks, and says where a grid ends.
    reports = options.hosted and not options.unchecked
    return [
        *[DropRequiresPass(prints=options.hosted)] * (not reports),
        *passes,
        *[TrimWorkgroupsPass()] * options.hosted,
        *[FoldGridPass()] * ("long_rows" in options.missing),
    ]


def _lower_tiles(options: Options) -> LowerTilesPass:
    """A subgroup's matrices cannot hold a type that is emulated."""
    own = options.resources or resources.for_backend(options.backend, options.target)
    lacks = {*options.missing, *["f16"] * (options.f16 != "native"), *["f64"] * (options.f64 != "native")}
    lacks.update(_NOT_IN_NAGA * options.machine.loses_exactness)
    # naga refuses a second view of a buffer, and a packed buffer does not hold its elements' bits.
    lacks.update(["views"] * bool(options.machine.loses_exactness or options.packed))
    if options.gradient:
        # A subgroup's matrices have no derivative, and a buffer may be bound twice.
        aliases, tuned = options.gradient.aliases, options.gradient.tunes_tiles
        plain = LowerTilesPass(own.workgroup_bytes, own.subgroup_size, noalias=len(set(aliases)) == len(aliases))
        return replace(plain, shuffles=own.shuffles, chunks=own.without(lacks).chunks, defers=True) if tuned else plain
    return LowerTilesPass(*own.without(lacks), noalias=options.noalias)


def _lower_subgroup_matrices(options: Options) -> ModulePass:
    """They get the same hardware as tiles."""
    own = _lower_tiles(options)
    matrices = () if options.fp == "strict" else own.matrices
    return LowerSubgroupMatricesPass(own.workgroup_bytes, own.subgroup_size, own.shuffles, matrices, own.row_alignment)


def optimize(options: Options) -> list[ModulePass]:
    """What every device gains from. The reference device runs the result."""
    lowerings: list[ModulePass] = [
        _lower_tiles(options),
        _lower_subgroup_matrices(options),
        LowerLatticePass(options.lattice or (), options.ordering, options.neighbors == "table", not options.unchecked),
        # Its buffer comes after the lattice's tables, which callers pass.
        *[LowerTexturesPass()] * options.hosted,
        *([PackBuffersPass(*options.packed)] if options.packed else []),
        LowerPrecisionPass(fuses=options.machine.fuses, df64=options.f64 == "df64"),
        LowerBitwisePass(dot4=options.machine.dot4),
        PromoteNarrowPass(),
    ]
    if options.opt == 0:
        return lowerings
    simplify = SimplifyPass(fast=options.fp == "fast")
    passes = [*lowerings, LocalizePrivatesPass(), *TO_REGISTERS, HoistParametersPass()]
    passes += [simplify, ElideChecksPass(), DcePass()]
    # Unrolling makes indices constant, which frees arrays for SSA, whose values may bound further loops.
    unroll = [UnrollPass(options.machine.name), *TO_REGISTERS, simplify]
    # The loops that constants do not end are the ones whose form matters.
    passes += [*unroll, NarrowInductionPass(), CanonicalizeLoopsPass(), *unroll] * (options.opt == 2)
    # Dead users must go before fusion, which takes only products that have one user.
    passes += [SimplifyRangesPass(), ElideChecksPass(), simplify] * (options.opt == 2)
    return _chosen([*passes, CsePass(), DcePass(), FuseFmaPass()], options.machine.off)


def differentiate(options: Options) -> list[ModulePass]:
    """It comes after `optimize`, and fuses nothing more, so that the adjoint rounds as the kernel did."""
    if not (wanted := options.gradient) or wanted.result == PRIMAL:
        return []
    shared = {each.name: getattr(wanted, each.name) for each in fields(DifferentiatePass) if each.name != "measure"}
    adjoint = DifferentiatePass(**shared, measure=wanted.result == MEASURE)
    return [adjoint, *_chosen(optimize(options), frozenset([FuseFmaPass.name]))]


def link(options: Options, backend: Backend, machine: Target) -> list[ModulePass]:
    """f64 gets its functions only now, so that constants have folded and no loop was judged by a library's size."""
    paired, simplify = options.f64 == "df64", options.opt > 0
    # The libraries' own arithmetic is exact, and so needs no fences.
    fences = [InsertFencesPass(machine.tight_approximations)] * options.has_variants
    if paired or "f64" in options.missing:
        return [LowerDf64Pass(machine.fuses, paired, simplify), InlineLibrariesPass(simplify), *fences]
    functions = LinkF64Pass(machine.fuses, machine.divides_f64, options.fp == "fast", backend.accurate_ops)
    return [*fences, functions, InlineLibrariesPass(simplify)]


def prepare(options: Options, settings: Settings) -> list[ModulePass]:
    """Settles what each invocation does to memory, while it is still one invocation of the source."""
    checked = not options.unchecked
    passes: list[ModulePass] = [AssumeNoaliasPass()] if options.noalias else []
    passes += [BuildSsaPass(lanes=True), ZeroWorkgroupPass(), *[SinkStoresPass()] * (options.opt == 2)]
    passes += [MarkReadOnlyPass()]
    if options.opt == 2:
        passes += [UnswitchPass(), *[PromoteAccessesPass(options.guesses)] * checked]
        passes += [ForwardStoresPass(checked), RemoveBarriersPass()]
    return _chosen(passes, settings.machine.off)


#: They are never `fast`, since no variant of a kernel may round differently from another.
_BY_RANGES = (SimplifyPass(), CsePass(), SimplifyRangesPass(), ElideChecksPass(), SimplifyPass(), DcePass())


def specialize(launch: Launch, known: tuple[str, ...], assumed: tuple[str, ...]) -> list[ModulePass]:
    """Makes constants of what is known of a launch. Only a variant, or a build with assumptions, gets this stage."""
    sizes = tuple([f"{name}={size}" for name, size in launch.sizes])
    constants = SpecializePass(known, assumed, sizes, launch.groups, launch.threads)
    return [constants, ScalarizeIntegersPass(), *_BY_RANGES]


def guess_windows(options: Options, settings: Settings) -> list[ModulePass]:
    """Where nothing is known of the launch, this takes the place of `specialize`."""
    # The edges of the grid are not known either, so the loads under their tests can be merged only if they always run.
    passes: list[ModulePass] = [] if options.unchecked else [ConvertIfsPass()]
    passes += [GuessWindowsPass(), ScalarizeIntegersPass(), *_BY_RANGES]
    return [*_chosen(passes, settings.machine.off), *restructure(options, settings, Plan())]


def restructure(options: Options, settings: Settings, plan: Plan) -> list[ModulePass]:
    """Shares out the work of a specialised kernel anew, and makes the most of its constants."""
    target, checked = settings.machine.name, not options.unchecked
    is_exact = settings.machine.fuses and "specials32" in settings.machine.float_controls
    passes: list[ModulePass] = [HoistReciprocalsPass()] * is_exact
    passes += [CoarsenPass(plan.adjacent, plan.strided, plan.size, plan.rounds), *_BY_RANGES]
    passes += [SplitGridPass(target), *_BY_RANGES, CanonicalizeLoopsPass(strided=True)]
    # What is unrolled here is copied again by `jam`.
    budget = max(_UNROLLED // plan.interleaved, _UNROLLED // 16)
    unroll = UnrollPass(target, budget=min(budget, 1024), gainful_budget=budget)
    passes += [unroll, *TO_REGISTERS, *_BY_RANGES] * 2
    passes += [SelectElementsPass(), *TO_REGISTERS, SinkStoresPass(), SimplifyPass(), DcePass()]
    passes += [ForwardStoresPass(checked), JamPass(checked, plan.unroll), SimplifyPass(), RebaseIndicesPass()]
    passes += [CsePass(), DcePass(), RemoveBarriersPass()]
    return _chosen(passes, settings.machine.off - {CoarsenPass.name})


def _narrow_types(settings: Settings) -> tuple[ModulePass, ModulePass]:
    """The passes that fit 8- and 16-bit numbers to a device."""
    missing = {*settings.missing, *_NOT_IN_NAGA * settings.machine.loses_exactness}
    as_words = tuple([bits for bits in (8, 16) if f"storage{bits}" in missing])
    kept = tuple([bits for bits in (8, 16) if bits not in as_words and f"int{bits}" not in missing])
    f16 = settings.emulates_f16
    return FlattenNarrowPass(as_words, f16, settings.hosted), WidenNarrowPass(f16, kept)


def legalize(options: Options, backend: Backend, settings: Settings) -> list[ModulePass]:
    """Tunes the code for the target, and makes hardware give the results that the IR defines."""
    machine = settings.machine
    target, checked, tunes = machine.name, not options.unchecked, options.opt == 2
    # These two still do what the source asks for where they are off.
    unroll = PartialUnrollPass(target, checked=checked, hinted_only=PartialUnrollPass.name in machine.off)
    schedule = SchedulePass(target, marked_only=not tunes or SchedulePass.name in machine.off)
    coarsens = options.guesses and CoarsenPass.name not in machine.off
    passes: list[ModulePass] = [CoarsenProductsPass(target, checked), CoarsenStreamsPass(checked)] * coarsens
    passes += [SwizzleIdsPass(target)] * options.guesses
    passes += [GatherAtomicsPass(_GATHERED_ROUNDS if coarsens else 1), *[ConvertIfsPass()] * checked] * tunes
    # The versions without checks are what the tuning passes can work on.
    passes += [*[VersionChecksPass()] * tunes, LowerChecksPass()]
    if tunes:
        # Until bounds are checked, an access is one op that can safely run early.
        passes += [LicmPass(target, checked), ReduceStrengthPass(target), unroll]
        passes += [PrefetchPass(target, checked=checked), SplitBranchesPass(), *[MergeChecksPass()] * checked]
    # naga's reader of SPIR-V cannot count the layers of a texture.
    bounds = CheckBoundsPass(layers=not (machine.loses_exactness and backend.name == "spirv"))
    passes += [*[bounds] * checked, LowerFencesPass(divides=machine.folds_choices)]
    passes += [SubtractPaddingsPass(backend.keeps_overrides)] * (machine.loses_exactness and not settings.hosted)
    f32_atomics = "f32_atomics" in options.missing, "workgroup_f32_atomics" in options.missing
    lanes, aligned = machine.loses_exactness, "alignment" not in options.missing
    passes += [EmulateAtomicsPass(*f32_atomics, not backend._adds_f64, lanes, settings.hosted, aligned)]
    vectorize = [VersionAlignmentPass(), VectorizePass()] * (VectorizePass.name not in machine.off)
    # From here on, memory loses the declared types that bounds are checked on.
    flatten, widen = _narrow_types(settings)
    # A buffer that becomes words can have no views.
    has_views = not settings.emulates_f16 and {"storage8", "storage16"}.isdisjoint(options.missing)
    passes += [SpreadBanksPass(target), *vectorize] if tunes and has_views else []
    # Until here a division or a function is one op, which tuning can move and copy.
    floats = machine.fuses, machine.tight_approximations, tuple(sorted(machine.float_controls))
    passes += [LinkF32Pass(*floats, backend.accurate_ops, backend.missing_ops), InlinePass(folds=True)]
    passes += [flatten, widen, *backend.lowering(settings), *[CsePass(), DcePass()] * bool(options.opt)]
    passes += [schedule, *[SinkPass(target)] * tunes, *backend.finishing(settings)]
    return _chosen(passes, machine.off, kept=(unroll, schedule))
