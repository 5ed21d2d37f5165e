"""The SPIR-V back end. It writes SPIR-V 1.3, for Vulkan 1.1, from legalised IR."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.passes import ModulePass

from loomc.backends import spirv_tools
from loomc.backends.interface import Backend, Binary, Settings
from loomc.backends.spirv import images
from loomc.backends.spirv.kernel import KernelWriter
from loomc.backends.spirv.matrices import MATRIX_OPS
from loomc.backends.spirv.module import ModuleWriter
from loomc.dialects import arith, loom, matrix
from loomc.ir import Op, Value
from loomc.ir.handles import Texture, handle_in
from loomc.passes.legalize.add_loop_exits import AddLoopExitsPass
from loomc.passes.legalize.bind_tables import BindTablesPass
from loomc.passes.legalize.demote_to_memory import DemoteToMemoryPass
from loomc.passes.legalize.driver_workarounds import DriverWorkaroundsPass
from loomc.passes.legalize.expand_chunks import ExpandChunksPass
from loomc.passes.legalize.expand_copies import ExpandCopiesPass
from loomc.passes.legalize.flatten_uniforms import FlattenUniformsPass
from loomc.passes.legalize.hide_operands import HideOperandsPass
from loomc.passes.legalize.mention_bindings import MentionBindingsPass
from loomc.passes.legalize.naga_workarounds import NagaWorkaroundsPass
from loomc.passes.legalize.suspend_loops import SuspendLoopsPass
from loomc.passes.lower.lower_switches import LowerSwitchesPass
from loomc.support.diagnostics import CompileError

_WRITE_WGSL = "write WGSL instead, with -o FILE.wgsl, which needs no target"


class SpirvBackend(Backend):
    name = "spirv"
    _exports_textures = True

    def lowering(self, settings: Settings) -> list[ModulePass]:
        machine, careful = settings.machine, not settings.fast
        passes = [ExpandChunksPass(), FlattenUniformsPass(), *super().lowering(settings)]
        rolled, packs = machine.miscounts_iterations, machine.mispacks_infinities
        workarounds = DriverWorkaroundsPass(keep_rolled=rolled, infinities=packs)
        passes += [LowerSwitchesPass(), workarounds]
        zeros = careful and machine.folds_zeros
        translated = machine.loses_exactness
        specials = careful and (translated or "specials32" not in machine.float_controls)
        passes += [
            HideOperandsPass(
                careful, zeros, specials, translated, careful and translated, careful and machine.folds_choices
            )
        ]
        return passes + [NagaWorkaroundsPass(spirv=self.name == "spirv")] * translated

    def finishing(self, settings: Settings) -> list[ModulePass]:
        # The other passes go by variables' initial values, and each of these adds loops that the next counts.
        passes = [ExpandCopiesPass(), *super().finishing(settings)]
        passes += [BindTablesPass()] * settings.hosted
        passes += [SuspendLoopsPass()] * ("long_loops" in settings.missing)
        passes += [AddLoopExitsPass()] * settings.machine.loses_loop_values
        for_naga = settings.machine.loses_exactness and self.name == "spirv"
        return passes + [DemoteToMemoryPass(), MentionBindingsPass()] * for_naga

    def supports(self, op: Op) -> bool:
        if isinstance(op, loom.OverrideOp) and not self.keeps_overrides:
            problem = "SPIR-V for wgpu cannot tell the length of an array whose elements are smaller than 4 bytes"
            raise CompileError(problem, op.span, _WRITE_WGSL)
        return isinstance(op, MATRIX_OPS) or super().supports(op)

    def emit(self, kernels: Sequence[loom.FuncOp], settings: Settings, exact: bool) -> Binary:
        if settings.machine.loses_exactness and not settings.hosted:
            _check_for_naga(kernels)
        has_matrices = any(kernel.body.find(matrix.MatrixOp) for kernel in kernels)
        module = ModuleWriter(_sharing(kernels, settings.machine.loses_exactness), settings.fast, has_matrices)
        functions = [KernelWriter(module, kernel).write() for kernel in kernels]
        if settings.emulates_f16:
            # Converting f16 on its way to and from buffers needs no f16 of the device.
            module.features.discard("f16")
        # An exact `fma` counts on rounding once. A hosted build's one device is known to fuse if its machine does.
        fmas = (op for kernel in kernels for op in kernel.body.find(arith.Fma))
        must_say = settings.machine.fuses and not settings.hosted
        if must_say and any(op.fp_mode == arith.EXACT for op in fmas):
            module.features.add("fused_fma")
        module.control_floats(functions, settings.machine.float_controls)
        return Binary(module.assemble(exact), sorted(module.features))

    def validate(self, code: bytes) -> None:
        spirv_tools.validate(code)


BACKEND = SpirvBackend()


def _check_for_naga(kernels: Sequence[loom.FuncOp]) -> None:
    for op in (op for kernel in kernels for op in (*map(loom.global_of, kernel.args), *kernel.body.walk())):
        if problem := _trips_naga(op):
            raise CompileError(problem, op.span, _WRITE_WGSL)


def _trips_naga(op: Op) -> str | None:
    if isinstance(op, loom.AtomicOp) and op.operation == "compare_exchange" and op.result.users():
        return "wgpu 29 crashes on SPIR-V that uses the result of a compare-exchange"
    if isinstance(op, loom.TextureQueryOp) and op.query == "layers":
        return "wgpu 29 refuses SPIR-V that counts the layers of a texture"
    held = handle_in(op.result.type) if isinstance(op, loom.GlobalOp) else None
    if isinstance(held, Texture) and held.format and not images.has_format(held):
        return f"SPIR-V has no name for the format {held.format}, and wgpu needs one"
    return None


def _sharing(kernels: Sequence[loom.FuncOp], for_naga: bool) -> dict[Value, list[str]]:
    """The decorations of each buffer and image. Without any, a driver may assume that nothing else is its memory."""
    # naga refuses `Coherent` unless the host has asked for a feature that WGSL does without.
    coherent = not for_naga and any(map(_shares_storage, kernels))
    users: dict[Value, list[loom.FuncOp]] = {}
    for kernel in kernels:
        for buffer in kernel.args:
            if loom.space_of(buffer) == "storage":
                users.setdefault(buffer, []).append(kernel)
    barriers = (op for kernel in kernels for op in kernel.body.find(loom.BarrierOp))
    handles = {each: held for kernel in kernels for each in kernel.args if (held := handle_in(each.type))}
    shares_images = bool(handles) and not for_naga and any("handle" in op.spaces for op in barriers)
    found = {each: images.decorations(held, shares_images) for each, held in handles.items()}
    for buffer, own in users.items():
        slot, declared = loom.global_of(buffer).slot, not loom.pointer_type(buffer).writable
        if all(declared if kernel.read_only is None else slot in kernel.read_only for kernel in own):
            found[buffer] = ["NonWritable"]
        else:
            viewed = any(isinstance(user, loom.GlobalOp) for user in buffer.users())
            aliased = viewed or not all(kernel.noalias for kernel in own)
            found[buffer] = ["Aliased"] * aliased + ["Coherent"] * coherent
    return found


def _shares_storage(kernel: loom.FuncOp) -> bool:
    """Whether invocations may read what others have stored in a buffer."""
    has_barrier = any("storage" in op.ordered_spaces() for op in kernel.body.find(loom.BarrierOp, loom.MemoryBarrierOp))
    return has_barrier or any(op.ordering == "ordered" for op in kernel.body.find(loom.AtomicOp))
