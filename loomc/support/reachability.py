"""The search of a graph that is given by a function."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

_T = TypeVar("_T")


def reachable(roots: Iterable[_T], successors: Callable[[_T], Iterable[_T]]) -> Iterator[_T]:
    """The roots and all that they lead to, once each, breadth first. Each comes before its successors are asked for."""
    found, seen = list(roots), set[_T]()
    for each in found:
        if each not in seen:
            seen.add(each)
            yield each
            found += successors(each)
