"""The builtins of stacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from loomc.frontends.flow.values import Fault, counted, expect, truthy, whole
from loomc.runtime import Loom, LoomError, Stack, Words
from loomc.script.engine import REFUSED, Engine, part, shape


class _Checkpoint(NamedTuple):
    words: dict[str, Any]


def table(engine: Engine, record: Callable[[Loom, Any, Any, Any], None]) -> dict[str, Callable[..., Any]]:
    stack, handles = engine.stack, engine.handles

    def new(outer: Any = 0, options: Any = None) -> float:
        if options is None and isinstance(outer, dict):
            outer, options = 0, outer
        given = {} if options is None else expect(options, dict)
        if unknown := given.keys() - {"budget", "priority", "quota"}:
            raise Fault(f"a stack has no option '{min(unknown)}': it takes budget, priority and quota")
        owner = engine.pool if outer == 0 else stack(outer)
        return engine.make(owner.stack, **{name: whole(each) for name, each in given.items()})

    def boot(handle: Any, instances: Any, reg_size: Any, globals_size: Any, precision: Any = "f32") -> float:
        return engine.make(stack(handle).boot, *shape(instances, reg_size, globals_size, precision))

    def globals_of(handle: Any, offset: Any, words: Any = None) -> Words:
        return part(stack(handle).main.globals, offset, words)

    def chain(a: Any, b: Any, offset: Any = 0, words: Any = None, target: Any = 0, convert: Any = 0) -> float:
        ends = globals_of(a, offset, words), globals_of(b, target)
        return handles.add(stack(a).chain(stack(b), *ends, convert=truthy(convert)))

    def send_to(handle: Any, box: Any, offset: Any = 0, words: Any = None) -> None:
        mailbox, rest = engine.mailbox(box), globals_of(handle, offset, words)
        stack(handle).send_to(mailbox, rest[: min(len(rest), mailbox.slot_size)] if words is None else rest)

    def recv_from(handle: Any, box: Any, offset: Any = 0, words: Any = None) -> None:
        stack(handle).receive_from(engine.mailbox(box), globals_of(handle, offset, words))

    def sync(a: Any, b: Any, box: Any) -> None:
        for handle in (a, b):
            if not any(each.mailbox is engine.mailbox(box) for each in stack(handle)._outputs):
                send_to(handle, box)

    def state(handle: Any, drive: Callable[[Stack], object]) -> float:
        """1 if it is done, 0 if not, and -1, with a warning, if it has failed."""
        chosen = stack(handle)
        try:
            return float(drive(chosen) is not False)
        except LoomError as error:
            if chosen.closed:
                raise
            if chosen.error is None:
                return 0.0
            engine.host.warn(str(error))
            return REFUSED

    def restore(handle: Any, saved: Any) -> None:
        stack(handle).restore(handles.get(saved, _Checkpoint, "checkpoint").words)

    def free(saved: Any) -> None:
        handles.remove(saved, _Checkpoint, "checkpoint")

    return {
        "stack_new": new,
        "stack_boot": boot,
        "stack_shutdown": lambda handle: handles.remove(handle, Stack, "stack").close(),
        "stack_chain": chain,
        "stack_sync": sync,
        "stack_send_to": send_to,
        "stack_recv_from": recv_from,
        "stack_dispatch": lambda handle, kernel, scalars, groups: record(stack(handle).main, kernel, scalars, groups),
        "stack_submit": lambda handle: stack(handle).submit(),
        "stack_run": lambda handle: state(handle, Stack.run),
        "stack_wait": lambda handle: state(handle, Stack.wait),
        "stack_poll": lambda handle: state(handle, Stack.poll),
        "stack_error": lambda handle: str(stack(handle).error or ""),
        "stack_vram": lambda handle: counted(stack(handle).nbytes),
        "stack_vm_count": lambda handle: counted(len(stack(handle).looms)),
        "stack_checkpoint": lambda handle: handles.add(_Checkpoint(stack(handle).checkpoint())),
        "stack_restore": restore,
        "checkpoint_free": free,
    }
