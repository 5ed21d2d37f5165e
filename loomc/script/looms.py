"""The `loom_*` and `vm_*` builtins: a table over the runtime's objects. This file has those of looms and the pool."""

from __future__ import annotations

import functools
import time
from functools import partial
from typing import Any

import numpy as np

from loomc.frontends.flow import values
from loomc.frontends.flow.library import Builtin
from loomc.frontends.flow.values import Fault, counted, number, whole
from loomc.runtime import Loom, LoomError, Program, Words
from loomc.runtime.looms.loom import STATUS_WORDS
from loomc.runtime.looms.words import BITS, PRECISIONS, of_array, words_for
from loomc.script import archive_streams, archives, arrays, checkpoints, loom_mail, loom_stacks, loom_tasks, octopress
from loomc.script.context import Host
from loomc.script.engine import REFUSED, Engine, in_time, part, pipeline_of, seconds, shape
from loomc.support.diagnostics import plural

_LIVE_KERNELS = 256

#: Every `loom_` builtin is also `vm_` and the same name. These have one more.
_ALIASES = {
    "write": "write_globals",
    "read": "read_register",
    "run": "execute",
    "launch": "execute_async",
    "dispatch": "dispatch_jit dispatch_mem",
    "dispatch_indirect": "dispatch_indirect_mem",
    "write_control": "write_control_live",
}


def builtins(host: Host) -> dict[str, Builtin]:
    engine = Engine(host)
    looms = _Looms(engine)
    table = _pool(engine) | looms.table() | loom_mail.table(engine) | loom_stacks.table(engine, looms.dispatch)
    table |= loom_tasks.table(engine)
    table |= {alias: table[name] for name, aliases in _ALIASES.items() for alias in aliases.split()}
    prefixed = {
        "loom_": table,
        "vm_": table,
        "octozip_": archives.table(engine) | archive_streams.table(host) | checkpoints.table(engine),
        "octopress_": octopress.table(host),
    }
    return {prefix + name: _guarded(each) for prefix, own in prefixed.items() for name, each in own.items()}


def _guarded(builtin: Builtin) -> Builtin:
    """It gives 0 where it has no result, and the runtime's refusals become the program's errors."""

    @functools.wraps(builtin)
    def call(*args: Any) -> Any:
        try:
            result = builtin(*args)
        except (LoomError, IndexError, OverflowError, TimeoutError) as error:
            raise Fault(str(error)) from None
        return 0.0 if result is None else result

    return call


def _pool(engine: Engine) -> dict[str, Builtin]:
    def boot(instances: Any, reg_size: Any, globals_size: Any, precision: Any = "f32") -> float:
        return engine.make(engine.pool.boot, *shape(instances, reg_size, globals_size, precision))

    def auto_spawn(first: Any, second: Any, third: Any = None, precision: Any = "f32") -> float:
        if third is None:
            first, second, third = 1, first, second
        return engine.make(engine.pool.acquire, *shape(first, second, third, precision))

    def warm(looms: Any, instances: Any, reg_size: Any, globals_size: Any) -> float:
        for booted in range(whole(looms)):
            if (handle := boot(instances, reg_size, globals_size)) == REFUSED:
                return float(booted)
            engine.loom(handle).park()
        return float(max(whole(looms), 0))

    known: dict[Loom, float] = {}

    def scale(wanted: Any, instances: Any, reg_size: Any, globals_size: Any, precision: Any = "f32") -> list[float]:
        looms, refusal = engine.pool._scale(whole(wanted), *shape(instances, reg_size, globals_size, precision))
        if refusal:
            engine.host.warn(refusal)
        for loom in [each for each in known if each.closed]:
            del known[loom]
        return [known.get(each) or known.setdefault(each, engine.handles.add(each)) for each in looms]

    def shutdown_all() -> None:
        with engine.pool._lock:
            engine.pool._release()

    def info() -> dict[str, Any]:
        pool, idle = engine.pool, parked()
        figures = {"active": len(pool.looms) - idle, "parked": idle, "max_vms": pool.max_looms}
        figures |= {"vram_used": pool.nbytes, "vram_budget": pool.budget or 0, "threads": pool.threads}
        return {name: counted(each) for name, each in figures.items()}

    def parked() -> int:
        return sum(each.parked for each in engine.pool.looms)

    return {
        "boot": boot,
        "auto_spawn": auto_spawn,
        "auto_scale": scale,
        "pool_warm": warm,
        "park": lambda vm: engine.loom(vm).park(),
        "auto_release": lambda vm: engine.loom(vm).park(),
        "unpark": lambda vm: engine.loom(vm).unpark(),
        "shutdown": lambda vm: engine.handles.remove(vm, Loom, "loom").close(),
        "shutdown_all": shutdown_all,
        "max_vms": lambda limit: setattr(engine.pool, "max_looms", whole(limit)),
        "vram_budget": lambda nbytes: setattr(engine.pool, "budget", whole(nbytes)),
        "vram_used": lambda: counted(engine.pool.nbytes),
        "vm_count": lambda: counted(len(engine.pool.looms)),
        "pool_size": lambda: counted(parked()),
        "pool_info": info,
    }


class _Looms:
    def __init__(self, engine: Engine) -> None:
        self._host, self._handles, self._loom = engine.host, engine.handles, engine.loom
        self._pipeline = functools.lru_cache(_LIVE_KERNELS)(partial(pipeline_of, engine.host))
        self._began = time.perf_counter()

    def table(self) -> dict[str, Builtin]:
        loom, program = self._loom, self._program
        return {
            "write": lambda vm, offset, data: self._write(part(loom(vm).globals, offset), data),
            "write_metrics": lambda vm, offset, data: self._write(part(loom(vm).metrics, offset), data),
            "write_control": lambda vm, offset, data: self._write(part(loom(vm).control, offset), data),
            "write_control_u32": lambda vm, offset, data: self._write(part(loom(vm).control.bits, offset), data),
            "write_register": lambda vm, at, r, data: self._write(loom(vm).register(whole(at), whole(r)), data),
            "set_heap": self._set_heap,
            "read": self._read_either,
            "read_globals": lambda vm, offset, words: _read(part(loom(vm).globals, offset, words)),
            "read_metrics": lambda vm, offset, words: _read(part(loom(vm).metrics, offset, words)),
            "read_control": lambda vm, offset, words: _read(part(loom(vm).control, offset, words)),
            "poll_status": lambda vm, at: _read(part(loom(vm).metrics, STATUS_WORDS * whole(at), 1))[0],
            "copy": self._copy,
            "dispatch": self.dispatch,
            "dispatch_indirect": self._dispatch_indirect,
            "build": lambda vm: self._handles.add(loom(vm).build()),
            "launch": lambda handle: program(handle).launch(),
            "poll": lambda handle: float(program(handle).poll()),
            "wait": lambda handle, timeout=None: in_time(program(handle).wait, seconds(timeout)),
            "run": lambda handle, timeout=None: in_time(program(handle).run, seconds(timeout)),
            "free": lambda handle: self._handles.remove(handle, Program, "program").close(),
            "pace": lambda vm, microseconds: setattr(loom(vm), "pace", number(microseconds) / 1e6),
            "status": self._status,
            "vm_info": self._status,
            "prefetch": self._prefetch,
            "elapsed_us": lambda: values.f32((time.perf_counter() - self._began) * 1e6),
        }

    def dispatch(self, vm: Any, kernel: Any, scalars: Any, groups: Any) -> None:
        """Other builtins give it a loom in place of a handle, and words in place of counts."""
        loom = vm if type(vm) is Loom else self._handles.get(vm, Loom, "loom")
        loaded = self._host.kernels.load(kernel)
        if type(groups) is not int and type(groups) is not Words:
            groups = list(map(whole, groups)) if type(groups) is list else whole(groups)
        loom._add(self._pipeline(loaded), loaded.pack(scalars), groups)

    def _program(self, handle: Any) -> Program:
        return self._handles.get(handle, Program, "program")

    def _dispatch_indirect(self, vm: Any, kernel: Any, scalars: Any, offset: Any) -> None:
        loom = self._loom(vm)
        self.dispatch(loom, kernel, scalars, part(loom.control, offset, 3))

    def _write(self, room: Words, data: Any) -> None:
        if isinstance(data, arrays.GpuArray) and _goes_as_it_is(data, room.precision) and len(data) <= len(room):
            assert data.data is not None
            room[: len(data)] = data.data
            return
        numbers, most = _numbers(data, room.precision), len(room) * PRECISIONS[room.precision].per_word
        if len(numbers) > most:
            raise Fault(f"cannot write {plural(len(numbers), 'number')} where there is room for {most}")
        room[: words_for(len(numbers), room.precision)] = numbers

    def _set_heap(self, vm: Any, data: Any) -> None:
        loom, source = self._loom(vm), None
        if isinstance(data, arrays.GpuArray) and _goes_as_it_is(data, loom.precision):
            # As words it is copied, where the device array itself would be shared.
            source = of_array(self._host.device._binder, data.data)
        loom.set_heap(_numbers(data, loom.precision) if source is None else source)

    def _read_either(self, vm: Any, first: Any, second: Any, words: Any = None) -> list[Any]:
        loom = self._loom(vm)
        if words is None:
            return _read(part(loom.globals, first, second))
        # A read may run on into the registers that follow.
        return _read(part(loom.registers, loom.register(whole(first), whole(second))._start, words))

    def _copy(self, source: Any, source_offset: Any, target: Any, target_offset: Any, words: Any) -> None:
        origin, room = part(self._loom(source).globals, source_offset, words), self._loom(target).globals
        try:
            part(room, target_offset, words).assign(origin)
        except TypeError:
            raise Fault(f"cannot copy {origin.precision} to {room.precision}: a mailbox can convert it") from None

    def _status(self, vm: Any) -> dict[str, Any]:
        loom = self._loom(vm)
        sizes = loom._shape._asdict() | {"heap_size": len(loom.heap), "vram": loom.nbytes}
        figures = {name: counted(each) for name, each in sizes.items() if name != "precision"}
        figures |= {"dispatches": counted(loom.dispatches), "pace": values.f32(loom.pace * 1e6)}
        return figures | {"parked": float(loom.parked), "precision": loom.precision}

    def _prefetch(self, kernel: Any) -> None:
        try:
            self._pipeline(self._host.kernels.load(kernel))
        except Fault as fault:
            self._host.warn(f"cannot prefetch: {fault}")


def _goes_as_it_is(data: arrays.GpuArray, precision: str) -> bool:
    wanted = {"f32": np.float32, BITS: np.uint32}.get(precision)
    return data.data is not None and wanted is not None and data.data.dtype == wanted


def _numbers(data: Any, precision: str) -> arrays.HostArray:
    return arrays.to_numpy(data, np.dtype(np.uint32)) if precision == BITS else arrays.to_words(data)


def _read(words: Words) -> list[Any]:
    values.check_length(words._on_host()[0][0])
    return arrays.from_numpy(words.numpy())
