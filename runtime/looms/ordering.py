"""Which stacks may run in the background, and which must move for another to go on.

Stacks that are joined only by mailboxes with one sender and one receiver form a Kahn process network, whose results do
not depend on when each stack runs. Any other sharing makes the order visible. Such stacks are *held*: they take turns
in a fixed order, and only when the program asks for that.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from loomc.support.reachability import reachable


class Claim(NamedTuple):
    """A stack's use of a loom, or of one end of a mailbox."""

    resource: object
    end: str = ""
    #: Whether the program can use the same memory without the pool seeing that.
    is_exposed: bool = False


class Node(Protocol):
    """`runs.Runner` says what each method does."""

    def _claims(self) -> Iterable[Claim]: ...
    def _blockers(self) -> Sequence[Any]: ...
    def _is_ready(self) -> bool: ...


_N = TypeVar("_N", bound=Node)


def linked(stacks: Iterable[_N], chosen: Iterable[_N]) -> set[_N]:
    """The chosen stacks, and those of `stacks` that a path of shared looms and mailboxes joins to them."""
    users: dict[object, list[_N]] = defaultdict(list)
    for stack in stacks:
        for claim in stack._claims():
            users[claim.resource].append(stack)
    return set(reachable(chosen, lambda stack: [each for own in stack._claims() for each in users[own.resource]]))


def held_among(stacks: Sequence[_N]) -> set[_N]:
    claimants: dict[Claim, set[_N]] = defaultdict(set)
    for stack in stacks:
        for claim in stack._claims():
            claimants[claim].add(stack)
    rivals = [each for claim, own in claimants.items() if claim.is_exposed or len(own) > 1 for each in own]
    return linked(stacks, rivals) if rivals else set()


def ready_for(stacks: Iterable[_N]) -> list[_N]:
    """Those that need no mail to go on, among these stacks and the ones that they wait for."""
    return [each for each in reachable(stacks, lambda stack: stack._blockers()) if each._is_ready()]
