"""`Session`: the calls that any thread may make, each turned into a request for the dispatcher."""

from __future__ import annotations

import copy
import itertools
import math
import operator
import os
import secrets
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from time import perf_counter_ns
from typing import Any, Self, TypeVar

import numpy as np

from loomc.runtime.errors import DeviceError
from loomc.runtime.grids import Grid
from loomc.runtime.sessions.backends import Backend
from loomc.runtime.sessions.comparison import Comparison, Policy, compare, leaves
from loomc.runtime.sessions.configuration import Json, configuration_of
from loomc.runtime.sessions.connection import Connection, Epoch
from loomc.runtime.sessions.dispatcher import Dispatcher, Request, log
from loomc.runtime.sessions.errors import Refusal, SessionError, State, Status
from loomc.runtime.sessions.invocation import Invocation, Result
from loomc.runtime.sessions.memory import MappedArray, Region
from loomc.runtime.sessions.report import Report, digest
from loomc.runtime.sessions.telemetry import Span, Telemetry, Timing

T = TypeVar("T")


class Session:
    """A connection to one backend, which any number of threads may share.

    `backend` is "vulkan", "vulkan:1", "cuda", "wgpu", "reference", "cosim:HOST:PORT", or the name of a `Backend`
    subclass. Requests run in the order of their arrival. With `deterministic=False`, threads take turns in a random
    order that `seed` fixes. Opening fails if the backend lacks one of the services that `require` names.
    """

    def __init__(
        self,
        backend: str,
        *,
        deterministic: bool = True,
        seed: int | None = None,
        require: Collection[str] = (),
        timeout: float | None = None,
        trace: bool = False,
        perf: bool = False,
    ) -> None:
        if not isinstance(backend, str):
            raise TypeError(f"a session opens its own device, so it needs a name such as 'vulkan', not {backend!r}")
        if deterministic and seed is not None:
            raise ValueError("a seed is for deterministic=False")
        #: Whether invocations from now on are recorded for `save_trace`.
        self.trace = trace
        #: Whether invocations from now on are counted in `timings`.
        self.perf = perf
        self.timeout = timeout
        self._seed = None if deterministic else secrets.randbits(32) if seed is None else operator.index(seed)
        self._status, self._telemetry, self._report = Status(backend), Telemetry(backend), Report(backend, self._seed)
        self._connection = connection = Connection(self._status, self._telemetry)
        self._numbers = itertools.count()
        self._dispatcher = Dispatcher(self._status, self._seed, connection.release)
        required = [require] if isinstance(require, str) else list(require)
        try:
            self._dispatcher.start()
            request = Request(lambda: connection.connect(required), timeout)
            self._services: frozenset[str] = self._dispatcher.call(request)
            # At exit the latest finaliser runs first, so this one runs before that of the device.
            weakref.finalize(self, self._dispatcher.close, False)
        except BaseException:
            self._dispatcher.close(False)
            raise
        log.info("%s", self._report.heading)

    @property
    def state(self) -> State:
        """One of "connecting", "ready", "configured", "failed" and "closed"."""
        return self._status.state

    @property
    def epoch(self) -> int:
        """The number of configurations that have been loaded."""
        return self._status.epoch

    @property
    def services(self) -> frozenset[str]:
        """The names of the services that the backend offers, such as "timestamps"."""
        return self._services

    @property
    def timeout(self) -> float | None:
        """The seconds that the backend may take over each request from now on, before the session fails."""
        return self._timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        if seconds is not None and not 0 < seconds < math.inf:
            raise ValueError(f"a timeout is a positive number of seconds or None, not {seconds!r}")
        self._timeout = seconds

    def __repr__(self) -> str:
        return f"<session on {self._status.backend}: {self.state}, epoch {self.epoch}>"

    def __enter__(self) -> Self:
        """Use the session in a `with` block, which closes it. An exception cancels the requests that wait."""
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.close(cancel=kind is not None)

    def close(self, *, cancel: bool = False) -> None:
        """Finish the requests so far, and free everything. With `cancel`, requests that have not started fail."""
        self._dispatcher.close(not cancel, self._timeout)

    def load(self, module: Any, reflection: Json | None = None) -> int:
        """Load a `loomc.Module`, or a binary with its reflection. Returns the number of the new epoch."""
        with self._checking():
            configuration = configuration_of(module, reflection)

        def admit(request: Request) -> None:
            if self._dispatcher.has_invocations():
                raise Refusal("session", "cannot load a configuration while invocations are active")

        epoch: int = self._dispatcher.call(Request(lambda: self._connection.load(configuration), self._timeout, admit))
        return epoch

    def reset(self) -> None:
        """Unload the configuration, after the requests so far. This ends the epoch, but mapped arrays stay."""
        self._call(lambda backend: self._connection.reset())

    def invoke_async(
        self,
        kernel: str,
        /,
        *args: Any,
        groups: Grid | None = None,
        threads: Grid | None = None,
        id: int | None = None,
        core: int | None = None,
        **named: Any,
    ) -> Future[Result]:
        """Queue a kernel, and return a future. The arguments are copied: only mapped arrays are updated in place."""
        return self._dispatcher.submit(self._request(*self._bind(kernel, args, named, groups, threads, id, core)))

    def invoke(
        self,
        kernel: str,
        /,
        *args: Any,
        groups: Grid | None = None,
        threads: Grid | None = None,
        id: int | None = None,
        core: int | None = None,
        **named: Any,
    ) -> Result:
        """Like `invoke_async`, but wait for the result and return it."""
        request = self._request(*self._bind(kernel, args, named, groups, threads, id, core))
        result: Result = self._dispatcher.call(request)
        return result

    def compare(
        self,
        kernel: str,
        /,
        *args: Any,
        policy: Policy,
        reference: Callable[..., Any] | None = None,
        groups: Grid | None = None,
        threads: Grid | None = None,
        id: int | None = None,
        core: int | None = None,
        **named: Any,
    ) -> Comparison:
        """Invoke a kernel, and compare its outputs with those of the reference device or of a `reference` function.

        The function gets copies of the arguments. It may update them in place, return a dict of the outputs, or return
        the only output. Either kind of reference runs on the calling thread.
        """
        with self._checking(id):
            if not isinstance(policy, Policy):
                raise TypeError(f"policy must be a Policy, such as Policy.exact(), not {policy!r}")
            epoch, invocation, id = self._bind(kernel, args, named, groups, threads, id, core)
            routine = invocation.routine
            if not any(invocation.written):
                raise ValueError(f"{routine.name} writes nothing, so there is nothing to compare")
            oracle = epoch.reference if reference is None else None
            args, named = copy.deepcopy((args, named), {_identity(each): each[...] for each, _ in invocation.mapped()})
        result: Result = self._dispatcher.call(self._request(epoch, invocation, id))
        try:
            returned = None if reference is None else reference(*args, **named)
            with self._checking(result.id):
                given = routine.arrange(args, named)
                if oracle is not None:
                    expected = Invocation(routine, given, groups, threads, core).run(oracle, False)[0]
                else:
                    expected = _expected(invocation, given, returned)
                actual = {name: v[...] if isinstance(v, MappedArray) else v for name, v in result.outputs.items()}
                comparison = compare(routine.name, policy, actual, expected)
        except Exception as error:
            problem = f"there is no verdict, after a {type(error).__name__}"
            self._report.add(epoch.number, id, Comparison(routine.name, policy, 0, 0, (problem,)))
            raise
        self._report.add(epoch.number, id, comparison)
        return comparison

    def map(self, shape: int | Sequence[int], dtype: Any = np.float32) -> MappedArray:
        """Make an array of zeros that kernels update in place, until it is unmapped or the session ends."""
        with self._checking():
            element = np.dtype(dtype)
            region = Region((*(operator.index(each) for each in np.ravel(shape)), *element.shape), element.base)
        try:
            self._call(lambda backend: self._connection.map(region))
        except KeyboardInterrupt:
            # The request may have started, and nobody will hold its array.
            self._unmap(region, wait=False)
            raise
        return MappedArray(self, region)

    def report(self) -> str:
        """A text that lists the finished invocations and comparisons, and ends with the verdict."""
        return str(self._report)

    def timings(self) -> list[Timing]:
        """For each epoch and kernel, the totals of the invocations that were made with `perf` on."""
        return self._telemetry.timings()

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON trace for Perfetto, with the epochs and the invocations that were made with `trace` on."""
        self._telemetry.trace().save(path)

    def _call(self, work: Callable[[Backend], T]) -> T:
        result: T = self._dispatcher.call(Request(lambda: work(self._connection.backend), self._timeout))
        return result

    def _unmap(self, region: Region, wait: bool) -> None:
        request = Request(lambda: self._connection.unmap(region), self._timeout)
        try:
            (self._dispatcher.call if wait else self._dispatcher.submit)(request)
        except SessionError as error:
            # The end of a session frees it too.
            if error.category != "session" or error.state not in ("closed", "failed"):
                raise

    @contextmanager
    def _checking(self, id: int | None = None) -> Iterator[None]:
        """Gives context to the errors of what runs on the caller's thread."""
        self._dispatcher.check(id)
        try:
            yield
        except (Refusal, TypeError, ValueError, DeviceError, MemoryError) as cause:
            raise self._status.error(cause, id) from cause

    def _bind(
        self, kernel: str, args: Sequence[Any], named: dict[str, Any], groups: Any, threads: Any, id: Any, core: Any
    ) -> tuple[Epoch, Invocation, int | None]:
        with self._checking():
            id, core = _count("id", id), _count("core", core)
        with self._checking(id):
            epoch = self._connection.epoch
            if epoch is None:
                self._dispatcher.check(id)
                raise Refusal("session", "no configuration is loaded")
            routine = epoch.configuration.routine(kernel)
            invocation = Invocation(routine, routine.arrange(args, named), groups, threads, core)
            if any(each._session is not self for each, _ in invocation.mapped()):
                raise Refusal("session", "a mapped array belongs to another session")
        return epoch, invocation, id

    def _request(self, epoch: Epoch, invocation: Invocation, id: int | None) -> Request:
        thread, kernel, mapped = threading.current_thread(), invocation.routine.name, invocation.mapped()
        deterministic, trace, perf = self._seed is None, self.trace, self.perf
        submitted, checksum, number = perf_counter_ns(), 0, 0
        started: int | None = None
        stamps: tuple[int, int] | None = None

        def admit(request: Request) -> None:
            nonlocal number
            self._connection.check(epoch)
            for each, writes in mapped if deterministic else ():
                each._region.claim(epoch.number, thread, writes)
            number = request.invocation = next(self._numbers) if id is None else id

        def work() -> Result:
            nonlocal started, stamps, checksum
            started = perf_counter_ns()
            self._connection.check(epoch)
            outputs, stamps = invocation.run(self._connection.backend, trace or perf)
            if deterministic:
                values = {name: v._region.array if isinstance(v, MappedArray) else v for name, v in outputs.items()}
                checksum = digest((id, invocation.groups, invocation.immediates), leaves("", values))
            return Result(kernel, number, epoch.number, outputs, *(stamps or (None, None)))

        def note(outcome: Result | SessionError) -> None:
            failed = isinstance(outcome, SessionError)
            self._report.count(epoch.number, kernel, failed, digest(id) if failed else checksum)
            if started is not None and (trace or perf):
                times = submitted, (started, perf_counter_ns()), None if failed else stamps
                span = Span(epoch.number, kernel, number, thread.name, *times, str(outcome) if failed else None)
                self._telemetry.add(span, trace, perf)

        # Mapped memory is how invocations see each other, so those that use it keep their place.
        return Request(work, self._timeout, admit, note, None if deterministic or mapped else thread, id)


_identity = id


def _count(name: str, value: Any) -> int | None:
    if value is None:
        return None
    with suppress(TypeError):
        if operator.index(value) >= 0:
            return operator.index(value)
    raise ValueError(f"{name} must be an integer that is not negative, not {value!r}")


def _expected(invocation: Invocation, given: Sequence[Any], returned: Any) -> dict[str, Any]:
    """The outputs of a reference function, from what it returned or else from the arguments that it updated."""
    bindings = invocation.routine.signature.bindings
    updated = {binding.name: value for binding, value in zip(bindings, given, strict=False) if binding.written}
    if returned is None:
        return updated
    if len(updated) == 1 and not (isinstance(returned, Mapping) and returned.keys() == updated.keys()):
        return dict.fromkeys(updated, returned)
    if not isinstance(returned, Mapping):
        raise TypeError(f"the reference must return a dict with {', '.join(updated)}, or update its arguments")
    return dict(returned)
