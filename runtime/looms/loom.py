"""A loom: five buffers, and the dispatches that are recorded on them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from loomc.runtime.device import Buffer, Pipeline, Triple, check_immediates
from loomc.runtime.errors import LoomError
from loomc.runtime.grids import Grid, workgroups
from loomc.runtime.looms import words
from loomc.runtime.looms.binder import Binder, Need, Source
from loomc.runtime.looms.dispatches import Bound, DispatchList, Guard
from loomc.runtime.looms.program import Launcher, LoomStatus, Program
from loomc.runtime.looms.resource import Container, at_least
from loomc.runtime.looms.words import Words
from loomc.runtime.wrappers import ImplicitArgs
from loomc.support.masks import unmasked

#: In the order of their bindings.
BUFFERS = ("registers", "metrics", "globals", "control", "heap")
REGISTERS = 32
_HEAP = BUFFERS.index("heap")
#: The words of metrics, and of control, for each instance.
STATUS_WORDS = 8
_MOST_BOUND = 256
#: No kernel has a limit of its own below this.
_FEW_GROUPS = 1 << 20
#: A kernel's indices are i32.
_MOST_NUMBERS = (1 << 31) - 1
#: The attributes of a loom that belong to its device.
_PLACED = ("_binder", "_device", "_buffers", "_bound", "_pending", "_guard", "_status", "_most_groups")


class Shape(NamedTuple):
    instances: int
    reg_size: int
    globals_size: int
    precision: str

    def sizes(self) -> list[int]:
        """The bytes of each buffer at boot."""
        status = STATUS_WORDS * self.instances
        return [4 * each for each in (self.instances * REGISTERS * self.reg_size, status, self.globals_size, status, 0)]


def shape_of(instances: int, reg_size: int, globals_size: int, precision: str) -> Shape:
    if precision not in words.PRECISIONS:
        raise ValueError(f"the precision must be one of {', '.join(words.PRECISIONS)}, not {precision!r}")
    sizes = at_least(0, "reg_size", reg_size), at_least(0, "globals_size", globals_size)
    return Shape(at_least(1, "instances", instances), *sizes, precision)


class Loom(Launcher):
    """A set of five buffers on the device, and the dispatches that are recorded on them.

    `Pool.boot` makes one, and any thread may use it.
    """

    _noun = "loom"

    def __init__(self, owner: Container, binder: Binder, shape: Shape, number: int) -> None:
        super().__init__(owner, binder, number)
        self._shape, device = shape, self._device
        self._buffers = [device.allocate(size) for size in shape.sizes()]
        for buffer in self._buffers:
            device.clear(buffer)
        self._shares_heap = False
        #: The smallest heap that the kernels dispatched so far can take.
        self._least_heap = 0
        #: Whether one of them indexes the heap by narrow numbers.
        self._unpacks_heap = False
        self._bound: dict[Pipeline, Bound] = {}
        self._pending, self._most_groups = DispatchList(), min(device.limits.max_groups[0], _FEW_GROUPS)

    def __repr__(self) -> str:
        state = "closed " if self._closed else "parked " if self.parked else ""
        return "<{}loom: {} instances, registers of {}, {} globals, {}>".format(state, *self._shape)

    @property
    def registers(self) -> Words:
        """The registers of all instances, 32 for each, at binding 0."""
        return self._words("registers", self.precision)

    @property
    def metrics(self) -> Words:
        """Eight f32 words for each instance, at binding 1, in which kernels report to the host."""
        return self._words("metrics", "f32")

    @property
    def globals(self) -> Words:
        """The words that all instances share, at binding 2."""
        return self._words("globals", self.precision)

    @property
    def control(self) -> Words:
        """Eight words for each instance, at binding 3. Indirect dispatches read their workgroup counts here."""
        return self._words("control", "f32")

    @property
    def heap(self) -> Words:
        """The words at binding 4. There are none until `set_heap` is called."""
        return self._words("heap", self.precision)

    @property
    def precision(self) -> str:
        """The format of the numbers in the registers, the globals and the heap."""
        return self._shape.precision

    @property
    def nbytes(self) -> int:
        """The bytes of device memory that it holds, not counting a heap that is a shared device array."""
        return sum(each.nbytes for each in self._buffers[: _HEAP if self._shares_heap else None])

    def register(self, instance: int, number: int) -> Words:
        """A view of one register of one instance."""
        instances, size = self._shape.instances, self._shape.reg_size
        if not (0 <= instance < instances and 0 <= number < REGISTERS):
            last = f"the last is {REGISTERS - 1} of {instances - 1}"
            raise IndexError(f"there is no register {number} of instance {instance}: {last}")
        start = (REGISTERS * instance + number) * size
        return self.registers[start : start + size]

    def set_heap(self, values: ArrayLike | Words) -> None:
        """Replace the heap, also for programs that are already built. A device array is shared, and not copied."""
        self._check()
        shared = words.of_array(self._binder, values)
        if shared is not None:
            if words.needs_conversion(shared.precision, self.precision):
                raise TypeError(f"a heap of {self.precision} can share an array of uint32, not of float32")
            self._replace_heap(4 * len(shared), shared._find(), self.precision)
        elif isinstance(values, Words):
            self._replace_heap(4 * values._size_as(self.precision), values, self.precision)
        else:
            numbers = unmasked(values, "the heap")
            self._replace_heap(4 * words.words_for(numbers.size, self.precision), numbers, self.precision)

    def dispatch(
        self, kernel: Any, /, *args: Any, groups: Grid | Words | None = None, threads: Grid | None = None, **named: Any
    ) -> None:
        """Add a dispatch to the next program. The loom supplies the kernel's buffers, and the caller its scalars.

        For an indirect dispatch, pass three words of this loom's `control` as `groups`. The device reads them as u32
        when it reaches the dispatch.
        """
        pipeline, immediates = self._binder.bind(kernel, args, named)
        if groups is None or threads is not None:
            groups = _grid(pipeline, groups, threads)
        self._add(pipeline, immediates, groups)

    def build(self) -> Program:
        """Turn the dispatches added since the last `build` into a program, which can run any number of times."""
        with self._lock:
            self._check()
            program = Program(self, self._pending)
            self._pending = DispatchList()
            return program

    def _words(self, name: str, precision: str) -> Words:
        find = partial(self._buffer, BUFFERS.index(name))
        return Words(self._binder, find, 0, find().nbytes // 4, precision, self)

    def _buffer(self, index: int) -> Buffer:
        buffers = self._buffers
        self._check()
        return buffers[index]

    def _add(self, pipeline: Pipeline, immediates: bytes, groups: Grid | Words) -> None:
        if len(immediates) != pipeline.signature.immediate_bytes:
            check_immediates(pipeline, immediates)
        with self._lock:
            if self._closed or self._parked_at is not None:
                self._check_active()
            bound = self._bound.get(pipeline) or self._bind(pipeline, self._binder.source(pipeline))
            if type(groups) is int and 0 < groups <= self._most_groups:
                self._pending.items += bound, immediates, _grid_1d(groups)
            elif isinstance(groups, Words):
                self._add_indirect(bound, immediates, groups)
            elif grid := self._device.check_grid(_grid(pipeline, groups, None)):
                if isinstance(pipeline, ImplicitArgs):
                    pipeline.check_grid(grid)
                self._pending.items += bound, immediates, grid

    def _bind(self, pipeline: Pipeline, source: Source | None) -> Bound:
        kernel, slots, packed = f"kernel '{pipeline.signature.entry}'", _slots(pipeline), list[int]()
        buffers = tuple(self._buffers[each] for each in slots)
        self._device.check_buffers(pipeline, buffers)
        needs = source._needs if source else [Need()] * len(slots)
        for at, (binding, slot, buffer) in enumerate(zip(pipeline.signature.bindings, slots, buffers, strict=True)):
            least, floats, is_generic = needs[at]
            if floats and BUFFERS[slot] not in ("metrics", "control") and words.needs_conversion("f32", self.precision):
                if not is_generic:
                    problem = f"{kernel} takes the {BUFFERS[slot]} as f32, but the loom holds {self.precision}"
                    raise TypeError(f"{problem}: only a plain array of f32, in a kernel that loomc compiles, can adapt")
                self._check_numbers(buffer.nbytes)
                self._unpacks_heap |= slot == _HEAP
                packed.append(at)
            # Existing binaries list binding 4 without using it, and get an empty array.
            if slot == _HEAP and (binding.written or binding.name == "heap"):
                least = max(least, 4)
            if slot == _HEAP and least and not buffer.nbytes:
                raise LoomError(f"{kernel} uses the heap, which has not been set")
            if buffer.nbytes < least:
                raise ValueError(f"{kernel} needs {least} bytes of {BUFFERS[slot]}, and the loom has {buffer.nbytes}")
            if slot == _HEAP:
                self._least_heap = max(self._least_heap, least)
        if len(self._bound) >= _MOST_BOUND:
            self._bound.clear()
        own = source._for_loom(self._device, self.precision, tuple(packed)) if source and packed else pipeline
        if isinstance(own, ImplicitArgs) and own.status:
            self._status = self._status or LoomStatus(self._device)
            own = own.reporting_to(self._status)
        return self._bound.setdefault(pipeline, Bound(own, buffers, source))

    def _check_numbers(self, nbytes: int) -> None:
        if (count := nbytes // 4 * words.PRECISIONS[self.precision].per_word) > _MOST_NUMBERS:
            raise ValueError(f"a kernel can index {_MOST_NUMBERS} numbers of {self.precision}, not {count}")

    def _add_indirect(self, bound: Bound, immediates: bytes, at: Words) -> None:
        control = self.control._find()
        if at._loom is not self or len(at) != 3 or at._find() is not control:
            raise ValueError("the counts of an indirect dispatch are three words of the loom's own control")
        if self._guard is None and (kernel := self._binder.guard()):
            self._context.check_not_recording()
            self._guard = Guard(self._device, kernel, control)
        if self._guard is None:
            self._pending.items += bound, immediates, (control, 4 * at._start)
        else:
            most = (bound.pipeline if isinstance(bound.pipeline, ImplicitArgs) else self._device.limits).max_groups
            check = self._guard.dispatch(at._start, most)
            self._pending.items += *check, bound, immediates, (self._guard.counts, 4 * at._start)

    def _replace_heap(self, size: int, values: Buffer | ArrayLike | Words, precision: str) -> None:
        self._settle()
        if isinstance(values, Words):
            values._settle()
        with self._lock, self._context.scheduler.regrouping(self._stacks if isinstance(values, Buffer) else ()):
            self._check()
            self._context.check_not_recording()
            assert self._owner is not None
            self._check_heap(size)
            old = self._buffers[_HEAP]
            if isinstance(values, Buffer):
                heap = values
            else:
                growth = size - (0 if self._shares_heap else old.nbytes)
                heap = self._owner._admit(growth, partial(self._device.allocate, size), sparing=self)
                Words(self._binder, lambda: heap, 0, size // 4, precision, self).assign(values)
            self._buffers[_HEAP], self._shares_heap = heap, heap is values
            self._bound.clear()
            self._pending = self._pending.rebound(old, heap) or self._pending
            for program in self._programs:
                if dispatches := program._dispatch_list.rebound(old, heap):
                    program._replace(dispatches)

    def _is_exposed(self) -> bool:
        """Whether the program can use its memory without the pool seeing that."""
        return not self._closed and (self._shares_heap or self._is_recorded)

    def _keeps_to_itself(self, part: Words) -> bool:
        return not self._closed and not (self._shares_heap and part._find() is self._buffers[_HEAP])

    def _check_heap(self, size: int) -> None:
        if self._unpacks_heap:
            self._check_numbers(size)
        if size < self._least_heap:
            raise ValueError(f"the loom's kernels need a heap of {self._least_heap} bytes, not {size}")
        if size > self._device.limits.storage_bytes:
            raise ValueError(f"a heap of {size} bytes is more than {self._device.name} can bind")

    def _check_fit(self, name: str, saved: Mapping[str, NDArray[Any]]) -> None:
        """Raise unless saved buffers fit this loom. Only a heap that is not shared may differ in size."""
        for each, buffer in zip(BUFFERS, self._buffers, strict=True):
            count = saved[each].size if each == "heap" and not self._shares_heap else buffer.nbytes // 4
            if saved[each].dtype != np.uint32 or saved[each].shape != (count,):
                raise ValueError(f"the checkpoint's '{name}.{each}' is not {count} words of uint32")
        self._check_heap(saved["heap"].nbytes)

    def _restore(self, saved: Mapping[str, NDArray[Any]]) -> None:
        for each, buffer in zip(BUFFERS, self._buffers, strict=True):
            if saved[each].nbytes == buffer.nbytes:
                self._words(each, words.BITS).assign(saved[each])
            else:
                self._replace_heap(saved[each].nbytes, saved[each], words.BITS)

    def _prepare_move(self, binder: Binder) -> Callable[[], None]:
        """Its dispatches are added again to a twin on the other device, which checks them against that device."""
        if self._shares_heap:
            raise LoomError("a loom whose heap is a device array cannot move: give set_heap the array's values instead")
        assert self._owner is not None
        twin, heap_bytes = Loom(self._owner, binder, self._shape, self._number), self._buffers[_HEAP].nbytes
        twin._buffers[_HEAP] = binder.device.allocate(heap_bytes)
        for name in BUFFERS:
            twin._words(name, words.BITS)._copy(self._words(name, words.BITS))
        programs = {each: twin._adopt(each._dispatch_list) for each in self._programs}
        twin._pending = twin._adopt(self._pending)

        def commit() -> None:
            vars(self).update({name: getattr(twin, name) for name in _PLACED})
            for program, dispatches in programs.items():
                program._replace(dispatches)

        return commit

    def _adopt(self, dispatches: DispatchList) -> DispatchList:
        """The dispatches of a loom on another device, as this loom's."""
        self._pending, items = DispatchList(), iter(dispatches.items)
        for (foreign, _, source, is_guard), immediates, grid in zip(items, items, items, strict=True):
            if is_guard:
                continue
            if source is None:
                raise LoomError(
                    f"kernel '{foreign.signature.entry}' is a bare pipeline, which cannot change its device"
                )
            if (pipeline := source._for_loom(self._device)) not in self._bound:
                self._bind(pipeline, source)
            self._add(pipeline, immediates, grid if len(grid) == 3 else self.control[grid[1] // 4 :][:3])
        return self._pending

    def _release(self) -> None:
        for program in list(self._programs):
            program.close()
        self._buffers, self._pending, self._bound, self._guard = [], DispatchList(), {}, None


@lru_cache(1024)
def _grid_1d(groups: int) -> Triple:
    """Dispatches share these, so that recording one gives the collector nothing to do."""
    return groups, 1, 1


def _slots(pipeline: Pipeline) -> list[int]:
    """The loom's buffer for each binding. They are matched by name if all names are a loom's, and else by number."""
    kernel, bindings = f"kernel '{pipeline.signature.entry}'", pipeline.signature.bindings
    if all(each.name in BUFFERS for each in bindings):
        return [BUFFERS.index(each.name) for each in bindings]
    for each in bindings:
        if each.group or each.binding >= len(BUFFERS):
            place = f"binding {each.binding} of group {each.group}"
            raise ValueError(f"{kernel} has '{each.name}' at {place}, and a loom has bindings 0 to 4 of group 0")
        if each.name in BUFFERS and each.name != BUFFERS[each.binding]:
            advice = f"move it, or name all of its buffers from {', '.join(BUFFERS)}"
            raise ValueError(f"{kernel} has '{each.name}' at the binding of {BUFFERS[each.binding]}: {advice}")
    return [each.binding for each in bindings]


def _grid(pipeline: Pipeline, groups: Any, threads: Any) -> Triple:
    return workgroups(pipeline.signature.entry, pipeline.signature.workgroup_size, groups, threads)
