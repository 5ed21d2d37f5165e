"""The builtins of mailboxes. They block only when they are given a timeout."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from loomc.frontends.flow.values import counted, truthy, whole
from loomc.runtime import Mailbox
from loomc.script.engine import REFUSED, Engine, Task, in_time, part, seconds

#: The slots of a mailbox that is given only one size.
_SLOTS = 16


def table(engine: Engine) -> dict[str, Callable[..., Any]]:
    def mailbox(first: Any, slots: Any = None, convert: Any = 0) -> float:
        sizes = (whole(first), _SLOTS) if slots is None else (whole(first), whole(slots))
        return REFUSED if min(sizes) < 1 else engine.make(engine.pool.mailbox, *sizes, convert=truthy(convert))

    return {
        "mailbox": mailbox,
        "mailbox_destroy": lambda box: engine.handles.remove(box, Mailbox, "mailbox").close(),
        "mail_send": lambda box, vm, offset, words, timeout=0: sending(engine, box, vm, offset, words, timeout)(),
        "mail_try_send": lambda box, vm, offset, words: sending(engine, box, vm, offset, words)(),
        "mail_recv": lambda box, vm, offset, timeout=0: receiving(engine, box, vm, offset, timeout)(),
        "mail_try_recv": lambda box, vm, offset: receiving(engine, box, vm, offset)(),
        "mail_poll": lambda box: float(engine.mailbox(box).depth > 0),
        "mail_depth": lambda box: counted(engine.mailbox(box).depth),
        "mail_seq": lambda box: counted(engine.mailbox(box).sent),
    }


def sending(engine: Engine, box: Any, vm: Any, offset: Any, words: Any, timeout: Any = 0) -> Task:
    mailbox, loom, limit = engine.mailbox(box), engine.loom(vm), seconds(timeout) or 0
    if whole(words) > mailbox.slot_size:
        return lambda: REFUSED
    return partial(in_time, mailbox.send, part(loom.globals, offset, words), limit)


def receiving(engine: Engine, box: Any, vm: Any, offset: Any, timeout: Any = 0) -> Task:
    mailbox, room, limit = engine.mailbox(box), part(engine.loom(vm).globals, offset), seconds(timeout) or 0

    def receive() -> float:
        try:
            return counted(mailbox.receive(room, limit))
        except TimeoutError:
            return 0.0

    return receive
