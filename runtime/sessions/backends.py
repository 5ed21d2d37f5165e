"""What a session needs of a backend, and the backends that are devices."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loomc.runtime.device import Buffer, Device, Pipeline, Triple, upload
from loomc.runtime.devices import KINDS
from loomc.runtime.sessions.configuration import Array, Configuration


class Launch(NamedTuple):
    """One invocation, checked and reduced to bytes."""

    #: Its name in the configuration, and that of its entry point in the reflection.
    kernel: str
    entry: str
    #: Flat uint8 arrays in binding order. A buffer that is bound twice, or that `map` gave, is that very object.
    buffers: Sequence[Array]
    written: Sequence[bool]
    immediates: bytes
    groups: Triple
    #: The caller's hint, which a backend may ignore.
    core: int | None
    #: Whether anyone wants its timestamps.
    timed: bool


REGISTERED: dict[str, type[Backend]] = {}


class Backend(ABC):
    """The base class of anything that runs kernels for a session, such as a simulator.

    Defining `class Simulator(Backend, name="sim")` makes `Session("sim:connection")` work. One thread makes the backend
    and calls all of its methods, so it needs no locks.
    """

    #: The services that it offers. A session uses "host_memory", "timestamps" and "cycles". A caller may require any.
    services: frozenset[str] = frozenset()
    #: The most words that a configuration may have, if there is a limit.
    capacity: int | None = None
    #: The back end that compiles a module into its configuration, if that is not the module's own binary.
    _back_end: str | None = None

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name is not None:
            if not name or ":" in name or name in (*KINDS, "reference"):
                raise ValueError(f"a backend cannot be named {name!r}")
            REGISTERED[name] = cls

    def __init__(self, connection: str) -> None:  # noqa: B027
        """Connect. `connection` is whatever followed the first colon in the session's backend."""

    @abstractmethod
    def configure(self, configuration: Configuration) -> None:
        """Load a configuration in place of the current one."""

    @abstractmethod
    def run(self, launch: Launch) -> tuple[int, int] | None:
        """Run a kernel, and update the written buffers in place. Return its start and end in nanoseconds, or None."""

    def read_back(self) -> Array | None:
        """Return the configuration's words as the backend holds them, for the session to verify, or None."""
        return None

    def map(self, nbytes: int) -> Array | None:
        """Return a flat uint8 array that kernels use in place, or None. Only "host_memory" needs this."""
        raise NotImplementedError('a backend that offers "host_memory" must implement map')

    def flush(self, memory: Array) -> None:  # noqa: B027
        """Make what the host has written to mapped memory visible to kernels."""

    def unmap(self, memory: Array) -> None:  # noqa: B027
        """Free what `map` gave."""

    def reset(self) -> None:  # noqa: B027
        """Forget the configuration."""

    def close(self) -> None:  # noqa: B027
        """Free everything, mapped memory included. It is called once, also after a fatal error."""


class DeviceBackend(Backend):
    """A backend that owns one device. None stands for the reference device, which the configuration supplies."""

    def __init__(self, device: Device | None) -> None:
        self._device = device
        self._configuration: Configuration | None = None
        self._pipelines: dict[tuple[str, bool], Pipeline] = {}
        self._mapped: dict[int, Buffer] = {}
        self._is_reference = device is None
        if device is not None:
            offered = {"host_memory": device.allocate_mapped(0) is not None, "timestamps": device._has_clock}
            self.services = frozenset(name for name in offered if offered[name])

    def configure(self, configuration: Configuration) -> None:
        self.reset()
        device = self._device = self._device or configuration.open_reference()
        self._pipelines = {(name, True): each.load(device, True) for name, each in configuration.routines.items()}
        self._configuration = configuration

    def run(self, launch: Launch) -> tuple[int, int] | None:
        device, configuration = self._device, self._configuration
        assert device is not None and configuration is not None
        routine, keys = configuration.routines[launch.kernel], [id(each) for each in launch.buffers]
        routine.check_sizes(device, [each.size for each in launch.buffers])
        written = {id(raw): raw for raw, writes in zip(launch.buffers, launch.written, strict=True) if writes}
        variant = launch.kernel, all(keys.count(key) == 1 for key in written)
        if variant not in self._pipelines:
            self._pipelines[variant] = routine.load(device, variant[1])

        buffers = {key: self._mapped[key] for key in keys if key in self._mapped}
        shares_memory = bool(buffers)
        for binding, raw in zip(routine.signature.bindings, launch.buffers, strict=True):
            if id(raw) not in buffers:
                buffers[id(raw)] = upload(device, raw, binding.uniform)

        def work() -> None:
            device.dispatch(self._pipelines[variant], [buffers[key] for key in keys], launch.immediates, launch.groups)

        stamps = None
        if launch.timed:
            stamps = device.stamps(work)
        else:
            work()
            # Otherwise a read below waits for the kernel, in one submission with it.
            if shares_memory or not any(raw.size for raw in written.values()):
                device.synchronize()
        for key, raw in written.items():
            if key not in self._mapped:
                device.read(buffers[key], raw)
        return stamps

    def map(self, nbytes: int) -> Array:
        buffer = self._device.allocate_mapped(nbytes) if self._device else None
        assert buffer is not None and buffer.host is not None
        memory = np.frombuffer(buffer.host, np.uint8)
        self._mapped[id(memory)] = buffer
        return memory

    def unmap(self, memory: Array) -> None:
        del self._mapped[id(memory)]

    def reset(self) -> None:
        self._configuration, self._pipelines = None, {}
        if self._is_reference:
            self._device = None

    def close(self) -> None:
        device, self._device = self._device, None
        self._mapped.clear()
        self.reset()
        if device is not None:
            device.close()
