"""The `with` statement, for objects that have a `close` method."""

from abc import ABC, abstractmethod
from typing import Self


class Closing(ABC):
    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        """Return the object itself. It is closed at the end of the `with` block."""
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
