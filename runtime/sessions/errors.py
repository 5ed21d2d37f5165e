"""What a session raises: a category, and where the session stood."""

from __future__ import annotations

import builtins
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from loomc.runtime.errors import DeviceError, DeviceLost, DeviceUnavailable
from loomc.runtime.failures import is_failure

Category = Literal["transport", "discovery", "type", "session", "device", "kernel"]
State = Literal["connecting", "ready", "configured", "failed", "closed"]

#: The category of what a backend raises, and whether it is fatal. The first row that fits applies.
_KINDS: tuple[tuple[type[BaseException] | tuple[type[BaseException], ...], Category, bool], ...] = (
    (DeviceUnavailable, "discovery", False),
    ((DeviceLost, TimeoutError), "device", True),
    ((DeviceError, MemoryError, Warning), "device", False),
    ((OSError, EOFError), "transport", True),
    ((TypeError, ValueError), "type", False),
    # After a fault that nobody foresaw, nothing is known of the backend's state.
    (BaseException, "device", True),
)


@dataclass(eq=False)
class SessionError(RuntimeError):
    """A failure in a session. `__cause__` has the error beneath it, if there is one."""

    #: What went wrong, without the context that `str` adds.
    message: str
    #: One of "transport", "discovery", "type", "session", "device" and "kernel".
    category: Category = "session"
    #: The state of the session when the error happened.
    state: State = "ready"
    #: The number of configurations loaded so far.
    epoch: int = 0
    #: The id of the invocation that failed, if one did.
    invocation: int | None = None
    #: The backend's name, as the session was given it.
    backend: str = ""
    #: Whether the session ended with a fault, this one or an earlier one.
    fatal: bool = False
    #: The device's own number for the error, where it gives one.
    code: int | None = None

    def __post_init__(self) -> None:
        self.args = (self.message,)

    def __str__(self) -> str:
        invocation = "" if self.invocation is None else f", invocation {self.invocation}"
        code = "" if self.code is None else f", code {self.code}"
        where = f"backend {self.backend}, state {self.state}, epoch {self.epoch}{invocation}{code}"
        return f"{self.category} error: {self.message} ({where})"


@cache
def _kernel_error_class(name: str) -> type[SessionError]:
    """A subclass of SessionError and of the built-in exception that a plain launch would have raised."""
    return type(f"Session{name}", (SessionError, getattr(builtins, name)), {"__module__": __name__})


class Refusal(Exception):
    """A request that the session itself turns down, before its context is added."""

    def __init__(self, category: Category, message: str) -> None:
        super().__init__(message)
        self.category = category


class Status:
    """Where a session stands. It outlives the `Session` object, since the dispatcher shares it."""

    def __init__(self, backend: str) -> None:
        self.backend = backend
        self.epoch = 0
        self.phase: State = "connecting"
        self.closed = False
        #: The error that ended the session, if one did.
        self.fault: SessionError | None = None

    @property
    def state(self) -> State:
        return "failed" if self.fault else "closed" if self.closed else self.phase

    def error(self, cause: BaseException, invocation: int | None = None) -> SessionError:
        """The error to raise for a cause. A fatal one ends the session."""
        kind = _kernel_error_class(type(cause).__name__) if is_failure(cause) else SessionError
        error = kind(str(cause) or type(cause).__name__, "session", self.state, self.epoch, invocation)
        error.backend, error.__suppress_context__ = self.backend, True
        if isinstance(cause, Refusal):
            error.category = cause.category
            return error
        error.__cause__ = cause
        if kind is not SessionError:
            error.category = "kernel"
            return error
        error.category, error.fatal = next(row[1:] for row in _KINDS if isinstance(cause, row[0]))
        error.code = getattr(cause, "code", None) if isinstance(cause, DeviceError) else None
        if error.fatal:
            error.state = "failed"
            # A copy, since the one that is raised gathers its callers' frames.
            kept = replace(error)
            kept.__cause__ = cause
            self.fault = self.fault or kept
        return error

    def ended(self, invocation: int | None = None) -> SessionError:
        """The error for a request that comes, or still waits, when the session is over."""
        fault = self.fault
        message = f"the session has failed, so open a new one: {fault.message}" if fault else "the session is closed"
        error = self.error(Refusal("session", message), invocation)
        error.fatal, error.__cause__ = fault is not None, fault
        return error
