"""Lets a library save and restore the state of looms, in a file format of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Self

from loomc.runtime.looms import snapshot
from loomc.runtime.looms.resource import Resource
from loomc.runtime.looms.snapshot import Bits, Form
from loomc.runtime.looms.words import Words


class Checkpointer:
    """Reads and restores the state of looms, mailboxes, stacks and pools. `octozip.checkpoint` is built on it.

    Use it in a `with` block. There no other thread can launch the resources' programs or move their mail, so all that
    is read belongs to one moment.
    """

    def __init__(self, resources: Iterable[Resource]) -> None:
        self._at_rest = snapshot.at_rest(list(resources))
        self._stored: dict[object, str] = {}

    def __enter__(self) -> Self:
        """Lock the resources' pools, and raise if a resource is closed or a stack is running."""
        self._at_rest.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._at_rest.__exit__(None, None, None)

    def describe(self, resource: Resource, name: str, store: Callable[[str, Words], str]) -> Form:
        """Return a resource's state as a dict that JSON can hold.

        `store` is called with a suggested name and the words of each buffer, and returns the name that it has saved
        them under. A heap that several looms share is stored only once.
        """

        def store_once(suggested: str, words: Words) -> str:
            key = words._find(), words._start
            if key not in self._stored:
                self._stored[key] = store(suggested, words)
            return self._stored[key]

        return snapshot.describe(resource, name, store_once)

    def prepare_restore(
        self, states: Iterable[tuple[Resource, str, Form]], load: Callable[[str], Bits]
    ) -> Callable[[], None]:
        """Check that saved states fit their resources, and return a function that restores them all.

        Each state is a resource, its name for messages, and a dict from `describe`. `load` returns the uint32 array
        that was stored under a name. Nothing changes until the returned function is called.
        """
        restoration = snapshot.Restoration(load)
        for resource, name, form in states:
            restoration.add(resource, name, form)
        return restoration.apply
