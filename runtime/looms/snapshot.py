"""What looms, mailboxes, stacks and pools hold, as plain data, and the way to put it back.

A snapshot is a form, which JSON can hold, and arrays of words that the form names.
Checkpoints store both, so a later release must take every form that an earlier one gave.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from loomc.runtime.errors import OverBudget
from loomc.runtime.looms.loom import BUFFERS, Loom
from loomc.runtime.looms.mailbox import Mailbox
from loomc.runtime.looms.resource import Container, Resource
from loomc.runtime.looms.stack import Owner, Stack
from loomc.runtime.looms.words import PRECISIONS, Words

Form = dict[str, Any]
Bits = NDArray[np.uint32]


class Checkpointer:
    """Reads and restores the state of looms, mailboxes, stacks and pools. `octozip.checkpoint` is built on it.

    Use it in a `with` block. There no other thread can launch the resources' programs or move their mail, so all that
    is read belongs to one moment.
    """

    def __init__(self, resources: Iterable[Resource]) -> None:
        self._resources = list(resources)
        self._stored: dict[object, str] = {}

    def __enter__(self) -> Self:
        """Lock the resources' pools, and raise if a resource is closed or a stack has a run that cannot go on."""
        contexts, members = sorted({each._context for each in self._resources}, key=id), set(self._resources)
        with ExitStack() as locks:
            for context in contexts:
                locks.enter_context(context.lock)
                context.check_not_recording()
            for resource in self._resources:
                resource._check()
                resource._settle()
                if isinstance(resource, Owner):
                    resource._check_idle()
                    members.update(resource._walk())
            for context in contexts:
                locks.callback(setattr, context, "frozen", context.frozen)
                context.frozen = context.frozen | members
            self._locks = locks.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._locks.close()

    def describe(self, resource: Resource, name: str, store: Callable[[str, Words], str]) -> Form:
        """Return a resource's state as a dict that JSON can hold.

        `store` is called with a suggested name and the words of each buffer, and returns the name that it has saved
        them under. A heap that several looms share is stored only once.
        """

        def keep(part: str | int, words: Words) -> str:
            key = words._find(), words._start
            if key not in self._stored:
                self._stored[key] = store(f"{name}.{part}", words)
            return self._stored[key]

        if isinstance(resource, Loom):
            buffers = {each: keep(each, getattr(resource, each)) for each in BUFFERS}
            resource._check_results()
            return {**_outline(resource), "dispatches": resource.dispatches, "buffers": buffers}
        if isinstance(resource, Mailbox):
            waiting = enumerate(resource._waiting())
            mail = [{"words": keep(at, each), "precision": each.precision} for at, each in waiting]
            return {**_outline(resource), "sent": resource.sent, "mail": mail}
        assert isinstance(resource, Owner)
        if isinstance(resource, Stack):
            resource._check_healthy()
        inner = [self.describe(each, f"{name}.{at}", store) for at, each in enumerate(resource._children)]
        return {**_outline(resource), "members": inner}

    def read(self, words: Words, out: Bits) -> None:
        """Copy the bits of some words into a uint32 array of the same length, after earlier work.

        A `store` that keeps its arrays from one checkpoint to the next is spared the page faults of new ones.
        """
        if out.dtype != np.uint32 or out.shape != (len(words),):
            raise ValueError(f"{len(words)} words cannot be read into {out.dtype} {out.shape}")
        words._settle()
        words._binder.device.read(words._find(), out, 4 * words._start)

    def prepare_restore(
        self, states: Iterable[tuple[Resource, str, Form]], load: Callable[[str], Bits]
    ) -> Callable[[], None]:
        """Check that saved states fit their resources, and return a function that restores them all.

        Each state is a resource, its name for messages, and a dict from `describe`. `load` returns the uint32 array
        that was stored under a name. Nothing changes until the returned function is called.
        """
        restoration = _Restoration(load)
        for resource, name, form in states:
            restoration.add(resource, name, form)
        return restoration.apply


def _outline(resource: Resource) -> Form:
    """What must be the same in the resource that is saved and in the one that is restored."""
    if isinstance(resource, Loom):
        return {"kind": "loom", **resource._shape._asdict()}
    if isinstance(resource, Mailbox):
        return {"kind": "mailbox", "slot_size": resource.slot_size, "slots": resource._slots}
    return {"kind": resource._noun}


class _Restoration:
    """Checks that snapshots fit their resources, and changes nothing until `apply`."""

    def __init__(self, find: Callable[[str], Bits]) -> None:
        self._find = find
        self._steps: list[Callable[[], None]] = []
        #: The bytes that each loom's heap gains.
        self._growth: dict[Loom, int] = {}
        #: Saved heaps and buffers, each with the other. Looms must share heaps now as they did then.
        self._heaps: dict[object, object] = {}

    def add(self, resource: Resource, name: str, form: Form) -> None:
        for key, own in _outline(resource).items():
            if form[key] != own:
                raise ValueError(f"the {key} of '{name}' is {own!r}, and in the checkpoint it is {form[key]!r}")
        if isinstance(resource, Loom):
            self._add_loom(resource, name, form)
        elif isinstance(resource, Mailbox):
            mail = [(self._find(each["words"]), each["precision"]) for each in form["mail"]]
            fits = all(0 < len(words) <= resource.slot_size and precision in PRECISIONS for words, precision in mail)
            if not fits or len(mail) > min(resource._slots, form["sent"]):
                raise ValueError(f"the checkpoint's mail does not fit in '{name}'")
            self._steps.append(partial(resource._restore, mail, int(form["sent"])))
        elif isinstance(resource, Owner):
            if isinstance(resource, Stack):
                resource._check_healthy()
            own = ", ".join(each._noun for each in resource._children)
            saved = ", ".join(each["kind"] for each in form["members"])
            if own != saved:
                raise ValueError(f"'{name}' holds [{own}], and in the checkpoint it holds [{saved}]")
            for at, inner in enumerate(resource._children):
                self.add(inner, f"{name}.{at}", form["members"][at])

    def _add_loom(self, loom: Loom, name: str, form: Form) -> None:
        buffers = {each: self._find(form["buffers"][each]) for each in BUFFERS}
        loom._check_fit(name, buffers)
        saved, own = form["buffers"]["heap"], loom.heap._find()
        if self._heaps.setdefault(saved, own) is not own or self._heaps.setdefault(own, saved) != saved:
            raise ValueError(f"'{name}' does not share its heap with the same looms as in the checkpoint")
        self._growth[loom] = max(buffers["heap"].nbytes - own.nbytes, 0)
        self._steps += partial(loom._restore, buffers), partial(setattr, loom, "_dispatches", int(form["dispatches"]))

    def apply(self) -> None:
        needs: Counter[Container] = Counter()
        for loom, nbytes in self._growth.items():
            assert loom._owner is not None
            needs[loom._owner._payer()] += nbytes
        for payer, nbytes in needs.items():
            if payer.budget is not None and (total := payer._committed() + nbytes) > payer.budget:
                raise OverBudget(f"the saved heaps would take the {payer._noun} over its budget, to {total} bytes")
        for step in self._steps:
            step()
