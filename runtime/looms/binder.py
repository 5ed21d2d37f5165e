"""What looms need of a compiler. It is handed in from above, with the device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from loomc.runtime.device import Buffer, Device, Pipeline
from loomc.runtime.errors import DeviceError


class Need(NamedTuple):
    """What a kernel asks of one buffer."""

    least_bytes: int = 0
    #: It is declared to hold f32 and nothing else.
    floats: bool = False
    #: It is an array of f32 of any length, for which `Source` can compile the kernel to hold narrow numbers.
    generic: bool = False


class Source(Protocol):
    """A kernel that can be loaded again, for another device or another precision."""

    @property
    def _needs(self) -> Sequence[Need]: ...

    def _for_loom(self, device: Device, precision: str = "f32", packed: tuple[int, ...] = ()) -> Pipeline:
        """`packed` has the positions of the generic buffers that hold numbers of this precision."""


class Binder:
    """Turns the caller's kernels and arrays into pipelines and buffers. This base class takes only pipelines."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def bind(self, kernel: Any, args: Sequence[Any], named: dict[str, Any]) -> tuple[Pipeline, bytes]:
        """A kernel and its scalars as `Device.dispatch` takes them."""
        if not isinstance(kernel, Pipeline):
            raise TypeError(f"expected a kernel, not {type(kernel).__name__}")
        if named or len(args) > 1 or (args and not isinstance(args[0], bytes)):
            raise TypeError("a pipeline takes its scalars as one bytes object")
        return kernel, args[0] if args else b""

    def source(self, pipeline: Pipeline) -> Source | None:
        """The kernel that `bind` has just turned into a pipeline. A bare pipeline has none."""
        return None

    def buffer_of(self, values: object) -> Buffer | None:
        """The memory of a device array, which also has a `dtype`. Anything else gives None."""
        return None

    def converter(self, source: str, target: str) -> Pipeline:
        """A kernel from words of one precision at binding 0 to words of another at binding 1, for a grid of any size.

        Its immediates are four u32: the first word and the count of words of the source, then of the target.
        """
        raise DeviceError(f"converting {source} to {target} needs a compiler: use a device from loomc.device")

    def guard(self) -> Pipeline | None:
        """The kernel that `dispatches.Guard` dispatches. Without one, the counts of indirect dispatches are trusted."""
        return None


class HasBinder(Protocol):
    @property
    def _binder(self) -> Binder: ...


def binder_of(device: Device | HasBinder) -> Binder:
    if isinstance(device, Device):
        return Binder(device)
    if not hasattr(device, "_binder"):
        raise TypeError(f"expected a device, such as loomc.device(), not {type(device).__name__}")
    return device._binder
