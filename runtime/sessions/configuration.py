"""A configuration, and the kernels in it as a session sees them."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from loomc.runtime.device import Device, Pipeline, Signature, Triple
from loomc.runtime.devices.loop_probe import load_probed
from loomc.runtime.grids import triple
from loomc.runtime.sessions.errors import Refusal

Array = np.ndarray[Any, Any]
Json = Mapping[str, Any]


class Payload(Protocol):
    """A host value and the bytes that stand for it on a device."""

    value: Any
    raw: Array

    def restore(self) -> None:
        """Bring `value` up to date with `raw`."""

    def is_same_as(self, other: Any) -> bool:
        """Whether a kernel should see both as one buffer."""


class Routine(ABC):
    """One kernel of a configuration. Its checks raise TypeError or ValueError, and name the argument."""

    name: str
    signature: Signature

    @abstractmethod
    def arrange(self, args: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
        """The buffers' arguments in binding order, then the scalars."""

    @abstractmethod
    def stage(self, index: int, value: Any) -> Payload: ...

    @abstractmethod
    def accept(self, index: int, array: Array) -> None:
        """Check that an array can be bound as it lies in memory. This does not read it."""

    @abstractmethod
    def pack(self, scalars: Sequence[Any]) -> bytes: ...

    @abstractmethod
    def grid(self, groups: Any, threads: Any) -> Triple: ...

    @abstractmethod
    def load(self, device: Device, noalias: bool) -> Pipeline:
        """A `noalias` pipeline may be faster, but is wrong if a buffer that it writes is bound twice."""

    @abstractmethod
    def check_sizes(self, device: Device, sizes: Sequence[int]) -> None:
        """Refuse buffers that this device would show the kernel wrongly."""


class Configuration:
    """What `Session.load` was given. A backend reads `words` and `reflection`."""

    def __init__(
        self,
        routines: Mapping[str, Routine],
        whole: Callable[[str | None], tuple[bytes, Json]],
        reference: Callable[[], Device] | None = None,
        back_end: str | None = None,
    ) -> None:
        """`whole` gives a back end's binary of all the kernels, which may take a compilation that no device needs."""
        self.routines = routines
        self._whole = whole
        self._reference = reference
        self._back_end = back_end

    def compiled_by(self, back_end: str | None) -> Configuration:
        return Configuration(self.routines, self._whole, self._reference, back_end)

    @property
    def words(self) -> Array:
        """The binary as 32-bit words, in the order of their addresses."""
        return np.frombuffer(self._whole(self._back_end)[0], "<u4")

    @property
    def reflection(self) -> Json:
        """The reflection of the binary, which describes its entry points and their bindings."""
        return self._whole(self._back_end)[1]

    def routine(self, name: str) -> Routine:
        if isinstance(name, str) and name in self.routines:
            return self.routines[name]
        # An emitter's kernel goes by its file's name, and its entry point is "main".
        exported = [each for each in self.routines.values() if each.signature.entry == name]
        if len(exported) != 1:
            raise Refusal("discovery", f"there is no kernel {name!r}: the configuration has {', '.join(self.routines)}")
        return exported[0]

    def open_reference(self) -> Device:
        """The reference device executes the compiler's IR, so it comes with the module."""
        if self._reference is None:
            raise Refusal("discovery", "the reference device runs modules that loomc compiles from source, not SPIR-V")
        return self._reference()


def configuration_of(module: Any, reflection: Json | None) -> Configuration:
    """For a compiled module, which knows how to check its kernels' arguments, or for a binary and its reflection."""
    if hasattr(module, "_configuration"):
        if reflection is not None:
            raise TypeError("a module has its own reflection")
        found: Configuration = module._configuration()
        return found
    try:
        view = memoryview(module)
    except TypeError:
        raise TypeError(f"a configuration is a module or a binary, not a {type(module).__name__}") from None
    if reflection is None:
        raise TypeError("a binary needs its reflection")
    code = view.tobytes()
    if not code or len(code) % 4 or view.itemsize not in (1, 4):
        raise ValueError(f"a binary is one or more 32-bit words, not {len(code)} bytes in items of {view.itemsize}")
    try:
        routines = [_Binary(code, entry, reflection["features"]) for entry in reflection["entry_points"]]
    except (LookupError, TypeError, ValueError) as problem:
        raise Refusal("discovery", f"the reflection is malformed: {type(problem).__name__}: {problem}") from None
    if not routines:
        raise Refusal("discovery", "the reflection lists no kernel")
    return Configuration({each.name: each for each in routines}, lambda back_end: (code, reflection))


class _Bytes:
    def __init__(self, value: bytes | bytearray) -> None:
        self.value = value
        self.raw: Array = np.frombuffer(value, np.uint8)

    def restore(self) -> None:
        """Nothing, since `raw` is a view of the value."""

    def is_same_as(self, other: Any) -> bool:
        return self.value is other.value


class _Binary(Routine):
    """A kernel that came without the compiler. It takes only bytes, so that no type goes unchecked unnoticed."""

    def __init__(self, code: bytes, entry: Json, features: Sequence[str]) -> None:
        self.name, self.signature, self._code = entry["name"], Signature.reflected(entry, features), code
        self._least = [_least_bytes(each["layout"]) for each in entry["bindings"]]

    def arrange(self, args: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
        names = [each.name for each in self.signature.bindings] + ["its scalars"] * bool(self.signature.immediate_bytes)
        if named or len(args) != len(names):
            raise TypeError(f"{self.name} takes bytes by position for: {', '.join(names) or 'nothing'}")
        return args

    def stage(self, index: int, value: Any) -> Payload:
        if not isinstance(value, (bytes, bytearray)):
            raise TypeError(f"{self._argument(index)} needs bytes, since the kernel was loaded as a binary")
        payload = _Bytes(value)
        self.accept(index, payload.raw)
        return payload

    def accept(self, index: int, array: Array) -> None:
        if array.dtype != np.uint8:
            raise TypeError(f"{self._argument(index)} needs uint8, since the kernel was loaded as a binary")
        if array.nbytes < self._least[index]:
            raise ValueError(f"{self._argument(index)} has {array.nbytes} bytes, and needs {self._least[index]}")

    def pack(self, scalars: Sequence[Any]) -> bytes:
        packed, size = scalars[0] if scalars else b"", self.signature.immediate_bytes
        if not isinstance(packed, (bytes, bytearray)) or not size - 4 < len(packed) <= size:
            raise TypeError(f"the scalars of {self.name} need {size} bytes")
        return bytes(packed).ljust(size, b"\0")

    def grid(self, groups: Any, threads: Any) -> Triple:
        if groups is None or threads is not None:
            raise TypeError(f"{self.name} was loaded as a binary, so it needs groups=, as one to three counts")
        return triple("groups", groups)

    def load(self, device: Device, noalias: bool) -> Pipeline:
        return load_probed(device, self._code, self.signature)

    def check_sizes(self, device: Device, sizes: Sequence[int]) -> None:
        for index, size in enumerate(sizes):
            if device.kind == "wgpu" and (size % 4 or not size):
                raise ValueError(f"{self._argument(index)} has {size} bytes, and on wgpu it needs whole words")

    def _argument(self, index: int) -> str:
        return f"argument '{self.signature.bindings[index].name}' of {self.name}"


def _least_bytes(layout: Json) -> int:
    """The bytes before any runtime-sized array."""
    if layout["size"] is None:
        return operator.index(layout["members"][-1]["offset"]) if "members" in layout else 0
    return operator.index(layout["size"])
