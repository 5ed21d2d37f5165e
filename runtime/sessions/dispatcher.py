"""The one thread that touches a backend, and the watchdog that fails its requests when it is stuck.

Whoever takes a request out of the queue, or out of `_running`, settles its future, and only these two threads do.
So Ctrl-C, which strikes a submitting thread anywhere, cannot lose a request. For the same reason the submitting
side uses only primitives that are written in C.
"""

from __future__ import annotations

import logging
import math
import os
import threading
import traceback
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from queue import Empty, SimpleQueue
from random import Random
from time import monotonic
from typing import Any

from loomc.runtime.sessions.errors import Refusal, SessionError, Status
from loomc.support import forks

log = logging.getLogger("loomc.session")

#: How long a session that is cut short waits for the operation in progress, and for its backend to close.
GRACE_SECONDS = 2.0

_serving = threading.local()


def deadline() -> float:
    """On a dispatcher's thread, the time at which nobody waits any longer for the request that it is serving."""
    dispatcher: Dispatcher = _serving.dispatcher
    return dispatcher._deadline if dispatcher._running else -math.inf


@dataclass(eq=False)
class Request:
    work: Callable[[], Any]
    #: How long it may keep the dispatcher.
    timeout: float | None = None
    #: Runs with the queue locked just before the request joins it, and may raise a Refusal.
    admit: Callable[[Request], None] = lambda request: None
    #: Is called with the result or the error, before the future is settled.
    note: Callable[[Any], None] = lambda outcome: None
    #: Requests of different streams may overtake each other. A request with no stream keeps its place among all.
    stream: Hashable | None = None
    invocation: int | None = None
    future: Future[Any] = field(default_factory=Future)


class Schedule:
    """The requests that wait. Each stream keeps its order, and a seeded draw says whose turn it is."""

    def __init__(self, seed: int | None) -> None:
        self.arrivals: deque[Request] = deque()
        self._streams: dict[Hashable, deque[Request]] = {}
        self._random = Random(seed)

    def __iter__(self) -> Iterator[Request]:
        return chain(*self._streams.values(), self.arrivals)

    def take(self) -> Request | None:
        arrivals, streams = self.arrivals, self._streams
        while arrivals and arrivals[0].stream is not None:
            streams.setdefault(arrivals[0].stream, deque()).append(arrivals.popleft())
        if not streams:
            return arrivals.popleft() if arrivals else None
        stream = self._random.choice(list(streams))
        return streams[stream].popleft() if len(streams[stream]) > 1 else streams.pop(stream)[0]


class Dispatcher:
    def __init__(self, status: Status, seed: int | None, release: Callable[[], None]) -> None:
        """`release` is the dispatcher's last act, however the session ends."""
        self._status = status
        self._last = Request(release)
        self._schedule = Schedule(seed)
        self._lock = forks.lock()
        self._running: Request | None = None
        self._deadline = math.inf
        self._cut_short = self._finished = False
        # Unlike an Event, these may be signalled by a finaliser, and survive Ctrl-C.
        self._wakeup: SimpleQueue[None] = SimpleQueue()
        self._alarm: SimpleQueue[None] = SimpleQueue()
        #: Held while the watchdog works. Ctrl-C in Thread.join can make a thread that lives pass for ended.
        self._watching = threading.Lock()
        self._watching.acquire()
        self._process = os.getpid()
        self._worker = threading.Thread(target=self._serve, name="loomc-session-dispatcher", daemon=True)
        self._watchdog = threading.Thread(target=self._supervise, name="loomc-session-watchdog", daemon=True)

    def start(self) -> None:
        self._watchdog.start()

    def check(self, invocation: int | None = None) -> None:
        """Raise if the session takes no more requests."""
        if os.getpid() != self._process:
            raise self._status.error(Refusal("session", "a session does not survive fork"), invocation)
        if self._status.closed or self._status.fault:
            raise self._status.ended(invocation)

    def submit(self, request: Request) -> Future[Any]:
        with self._lock:
            self.check(request.invocation)
            try:
                request.admit(request)
            except Refusal as refusal:
                raise self._status.error(refusal, request.invocation) from None
            # A wake-up without a request is harmless, but a request without a wake-up would wait for ever.
            self._wakeup.put(None)
            self._schedule.arrivals.append(request)
        return forks.future(request.future, self._refused)

    def _refused(self, problem: str) -> SessionError:
        return self._status.error(Refusal("session", problem))

    def call(self, request: Request) -> Any:
        """Submit and wait. Ctrl-C withdraws the request, unless it has started."""
        if threading.current_thread() is self._worker:
            refusal = Refusal("session", "a future's callback cannot wait for its own session: use invoke_async")
            raise self._status.error(refusal, request.invocation)
        # Ctrl-C in Future.result could leave the future locked, and the dispatcher waiting for that lock.
        done: SimpleQueue[object] = SimpleQueue()
        request.future.add_done_callback(done.put)
        try:
            self.submit(request)
            done.get()
        except BaseException:
            request.future.cancel()
            raise
        return request.future.result()

    def has_invocations(self) -> bool:
        """Whether any waits or runs. This is for `admit`, which has the lock."""
        requests = chain([self._running] if self._running else [], self._schedule)
        return any(each.invocation is not None and not each.future.cancelled() for each in requests)

    def close(self, finish: bool, timeout: float | None = None) -> None:
        """Take no more requests, finish or fail those that wait, and release the backend.

        This leaves the queue's lock alone, since the collector may call it on a thread that holds that.
        """
        try:
            self._end(finish, timeout)
            is_own = threading.current_thread() in (self._worker, self._watchdog)
            if self._watchdog.ident and not is_own and os.getpid() == self._process:
                with self._watching:
                    self._watchdog.join()
        except BaseException:
            self._end(False, timeout)
            raise

    def _end(self, finish: bool, timeout: float | None) -> None:
        self._last.timeout = timeout
        self._status.closed = True
        if not finish:
            self._cut_short = True
        self._wakeup.put(None)
        self._alarm.put(None)

    def _serve(self) -> None:
        _serving.dispatcher = self
        try:
            while self._serve_one():
                pass
            with self._lock:
                self._begin(self._last)
            self._run(self._last)
            if error := self._last.future.exception():
                log.warning("the backend did not close cleanly: %s", error)
        finally:
            self._finished = True
            self._alarm.put(None)

    def _serve_one(self) -> bool:
        """Whether to go on. Returning drops the request, which may be all that keeps the session alive."""
        if not self._status.closed and not self._status.fault:
            self._wakeup.get()
        with self._lock:
            if self._cut_short or self._status.fault:
                return False
            request = self._schedule.take()
            if request is None:
                return not self._status.closed
            wanted = self._begin(request)
        if wanted:
            self._run(request)
        return True

    def _begin(self, request: Request) -> bool:
        if not request.future.set_running_or_notify_cancel():
            return False
        self._running = request
        self._deadline = math.inf if request.timeout is None else monotonic() + request.timeout
        if request.timeout is not None:
            self._alarm.put(None)
        return True

    def _run(self, request: Request) -> None:
        try:
            outcome = request.work()
        except BaseException as cause:
            outcome = self._status.error(_without_frames(cause), request.invocation)
            if outcome.fatal:
                self._alarm.put(None)
        with self._lock:
            abandoned, self._running = self._running is not request, None
        if not abandoned:
            _settle(request, outcome)

    def _supervise(self) -> None:
        try:
            self._worker.start()
            self._watch()
        except RuntimeError as cause:
            # The system has no thread to spare.
            self._status.error(cause)
        finally:
            self._fail_waiting()
            self._watching.release()

    def _watch(self) -> None:
        """Return when the dispatcher has ended, or is given up. It still releases the backend if it gets back."""
        give_up = math.inf
        while not self._finished:
            if self._cut_short or self._status.fault:
                give_up = min(give_up, monotonic() + GRACE_SECONDS)
                self._fail_waiting()
            with self._lock:
                left = min(give_up, self._deadline if self._running else math.inf) - monotonic()
                abandoned = self._abandon(monotonic() < give_up) if left <= 0 else None
            if left <= 0:
                if abandoned:
                    _settle(*abandoned)
                return
            with suppress(Empty):
                self._alarm.get(timeout=min(left, threading.TIMEOUT_MAX / 2))
        self._worker.join()

    def _abandon(self, timed_out: bool) -> tuple[Request, SessionError] | None:
        request, self._running = self._running, None
        if request is None:
            return None
        if not timed_out:
            return request, self._status.ended(request.invocation)
        cause = TimeoutError(f"the backend did not answer in {request.timeout} s")
        return request, self._status.error(cause, request.invocation)

    def _fail_waiting(self) -> None:
        with self._lock:
            waiting = list(iter(self._schedule.take, None))
        for request in waiting:
            if request.future.set_running_or_notify_cancel():
                _settle(request, self._status.ended(request.invocation))


def _without_frames(error: BaseException) -> BaseException:
    """A future may keep its error for long, and frames would keep device memory with it. Their text stays."""
    pending = [error]
    while pending:
        each = pending.pop()
        if each.__traceback__ is not None:
            each.add_note("On the dispatcher:\n" + "".join(traceback.format_tb(each.__traceback__)).rstrip())
            each.__traceback__ = None
            pending += filter(None, (each.__cause__, each.__context__))
    return error


def _settle(request: Request, outcome: Any) -> None:
    try:
        try:
            request.note(outcome)
        finally:
            (request.future.set_exception if isinstance(outcome, SessionError) else request.future.set_result)(outcome)
    except BaseException:
        # A future shields its caller from a callback's Exception, but not from its SystemExit.
        log.exception("a future's callback failed")
