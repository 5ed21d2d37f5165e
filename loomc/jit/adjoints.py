"""Compiles the adjoint of a kernel, and launches it."""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from loomc.driver import cache
from loomc.jit import builtin_kernels
from loomc.jit.arrays import ALIGNMENT
from loomc.jit.kernel import Kernel
from loomc.jit.layouts import kind_of, scalars_in
from loomc.jit.lru import LruCache
from loomc.jit.variants import KernelVariant, signature_of
from loomc.runtime import DeviceError
from loomc.runtime.device import Binding, Buffer, Device, Pipeline, Triple, upload
from loomc.runtime.grids import folded
from loomc.support.cache import read, write
from loomc.support.diagnostics import CompileError
from loomc.support.differentiation import ADJOINT, FIXED_DEPTH, GRADIENT, MEASURE, STACK, STACK_GROUPS, Differentiation
from loomc.support.sizes import ceil_div

#: A launch whose stack would be larger than this, for each 16 GiB of memory, runs a part of its workgroups at a time.
STACK_BYTES = 256 << 20
_SUBGROUP_FEATURES = {f"subgroup_{each}" for each in ("basic", "vote", "ballot", "arithmetic", "shuffle")}

#: The dtypes of the floats in some memory.
Floats = frozenset[np.dtype[Any]]
#: Gives the gradient of the buffer at a position, given whether the adjoint writes it.
Gradients = Callable[[int, bool], Buffer]


def floats_among(dtypes: Any) -> Floats:
    return frozenset(each for each in dtypes if kind_of(each) == "f")


def summing_size(device: Device) -> int:
    """The size of a subgroup, if one is to sum its gradients by an element before it adds them, and else 0.

    A CPU's atomics do not queue for an address, as a GPU's do. The reference device checks the GPUs' code.
    """
    gains = device.kind == "reference" or (device.is_gpu and device.kind != "wgpu")
    return device.limits.subgroup_size if gains and device.features >= _SUBGROUP_FEATURES else 0


class _Compiled(NamedTuple):
    variant: KernelVariant
    bindings: tuple[Binding, ...]
    pipelines: dict[tuple[bool, bool], Pipeline]


class Adjoints:
    """What a tape needs of one kernel on one device. The push constants have the position after the last buffer."""

    def __init__(self, kernel: Kernel, device: Device) -> None:
        if kernel._variant is None or kernel._textures:
            reason = "it has textures or samplers" if kernel._textures else "it is a .spv file that runs unchanged"
            raise TypeError(f"a tape cannot record {kernel.name}, since {reason}: launch it under tape.paused()")
        self.name, self.device, self._variant = kernel.name, device, kernel._variant
        self._workgroup_size = kernel.workgroup_size
        self._positions = {(each.group, each.binding): at for at, each in enumerate(kernel._signature.bindings)}
        self._compiled: dict[tuple[Differentiation, bool], _Compiled] = {}
        #: For each launch whose stack has a depth that no buffer's contents decide, its bytes and its windows.
        self._stacks = LruCache[tuple[int, list[Buffer]]](64)
        summary = self._summary()
        self.reads: list[int] = [at for at in summary["reads"] if at < kernel._count]
        self.writes = [at for at, each in enumerate(kernel._signature.bindings) if each.written]
        #: From a position's floats (True) or integers (False) to another's.
        self.flows: list[tuple[int, bool, int, bool]] = summary["flows"]
        self.floats = [floats_among(each.scalars) for each in kernel._buffers]
        self.floats.append(floats_among(x for each in kernel._scalars for x in scalars_in(each["layout"])))

    def _summary(self) -> Any:
        """It is kept on disk, so that a program whose kernels are all there does not import the compiler."""
        variant = self._variant._replace(gradient=Differentiation(self._variant.name))
        builds, options = variant.builds, variant.options(self.device)
        entry = builds.cached and builds.first.reusable and cache.entry_for(builds.job_for(options).key)
        if entry and (known := read(entry)):
            return json.loads(known)
        from loomc.passes.lower.differentiate import activity, preparation

        kernel = builds.ir(variant.name, options, False)
        preparation.prepare(kernel)
        found = activity.summarize(kernel)
        if entry:
            write(entry, json.dumps(found).encode())
        return found

    def _compile(self, wanted: Differentiation, is_folded: bool) -> _Compiled:
        if (key := (wanted, is_folded)) not in self._compiled:
            whole = wanted._replace(kernel=self._variant.name, subgroup_size=summing_size(self.device))
            variant = self._variant._replace(gradient=whole, noalias=True, folded=is_folded)
            # Products take more workgroup memory, and not every loop can have the gradient of a shuffle.
            with suppress(*[CompileError] * (wanted.tunes_tiles and wanted.result == ADJOINT)):
                self._compiled[key] = _Compiled(variant, signature_of(variant.artifact(self.device)).bindings, {})
            if key not in self._compiled:
                self._compiled[key] = self._compile(wanted._replace(tunes_tiles=False), is_folded)
        return self._compiled[key]

    def launch(
        self,
        wanted: Differentiation,
        buffers: Sequence[Buffer],
        gradient: Gradients,
        immediates: bytes,
        grid: Triple,
    ) -> None:
        """`buffers` hold what the kernel read, and stay as they are."""
        device, limits = self.device, self.device.limits
        rows = folded(grid, self._workgroup_size, limits.max_groups)
        grid = rows or grid
        axes = tuple([axis for axis, count in enumerate(grid) if count > 1 or not axis])

        def run(compiled: _Compiled, own: dict[str, Buffer]) -> None:
            bound = self._bind(compiled.bindings, buffers, gradient, own)
            written = (each for each, binding in zip(bound, compiled.bindings, strict=True) if binding.written)
            key = all(bound.count(each) == 1 for each in written), not any(x.address % ALIGNMENT for x in bound)
            if key not in compiled.pipelines:
                compiled.pipelines[key] = compiled.variant._replace(noalias=key[0], aligned=key[1]).load(device)
            device.dispatch(compiled.pipelines[key], bound, immediates, grid)

        adjoint = self._compile(wanted._replace(axes=axes, tunes_tiles=True), bool(rows))
        if not any(each.name == STACK for each in adjoint.bindings):
            run(adjoint, {})
            return
        if device.is_recording:
            problem = f"the gradient of {self.name} saves values in a loop, and must wait to learn how many"
            raise DeviceError(f"{problem}, so it cannot be recorded in a graph")
        assert adjoint.variant.gradient
        measure = self._compile(adjoint.variant.gradient._replace(result=MEASURE), bool(rows))
        name = next(each.name for each in measure.bindings if each[1:3] not in self._positions)
        kind, *offsets = name.split()
        words = tuple([immediates[at : at + 4] for at in map(int, offsets)])
        key = id(measure), words, *grid, getattr(grid, "threads", None), *[each.nbytes for each in buffers]
        if not (known := self._stacks.get(key)):
            depth, word = upload(device, bytes(4), False), bytearray(4)
            run(measure, {name: depth})
            device.read(depth, word)
            known = self._stack_for(int.from_bytes(word, "little"), math.prod(grid))
            if kind == FIXED_DEPTH:
                self._stacks.put(key, known)
        stack = device.allocate(known[0])
        for window in known[1]:
            run(adjoint, {STACK: stack, STACK_GROUPS: window})

    def _stack_for(self, depth: int, groups: int) -> tuple[int, list[Buffer]]:
        """Its size, and for each dispatch the first and the number of the workgroups that it has room for."""
        device = self.device
        group_bytes, most = 4 * math.prod(self._workgroup_size) * max(depth, 1), device.limits.storage_bytes
        if group_bytes > most:
            problem = f"the gradient of {self.name} must save {group_bytes} bytes for one workgroup"
            raise DeviceError(f"{problem}, but {device.name} allows {most}: use smaller workgroups or shorter loops")
        room = min(STACK_BYTES * max(device.limits.memory_bytes >> 34, 1), most)
        count = ceil_div(groups, ceil_div(groups, max(room // group_bytes, 1)))
        return count * group_bytes, [device.constant(struct.pack("<2I", at, count)) for at in range(0, groups, count)]

    def _bind(
        self,
        bindings: Sequence[Binding],
        buffers: Sequence[Buffer],
        gradient: Gradients,
        own: dict[str, Buffer],
    ) -> list[Buffer]:
        """An adjoint that repeats the kernel's writes, to read them back, makes them to a copy."""
        primal = {x: buffers[self._positions[x.group, x.binding]] for x in bindings if x[1:3] in self._positions}
        copies = {each: snapshot(self.device, each) for each in {primal[x] for x in primal if x.written}}
        found = {x: copies.get(primal[x], primal[x]) for x in primal}
        # Two bindings may have one gradient, which moves when it is first to be written.
        for x in sorted(bindings, key=lambda each: not each.written):
            found[x] = found.get(x) or own.get(x.name) or gradient(int(x.name.removeprefix(GRADIENT)), x.written)
        return [found[x] for x in bindings]


_known: WeakKeyDictionary[Kernel, dict[Device, Adjoints]] = WeakKeyDictionary()


def adjoints_of(kernel: Kernel, device: Device) -> Adjoints:
    known = _known.setdefault(kernel, {})
    return known.get(device) or known.setdefault(device, Adjoints(kernel, device))


def snapshot(device: Device, buffer: Buffer) -> Buffer:
    made = device.allocate(buffer.nbytes)
    builtin_kernels.copy(device, buffer, made)
    return made
