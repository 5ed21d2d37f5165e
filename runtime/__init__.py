"""Runs compiled kernels. It takes binaries and their signatures, and knows no compiler."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from loomc.runtime.errors import DeviceError, DeviceLost, DeviceUnavailable, LoomError, OutOfMemory, OverBudget

__all__ = [
    "Backend",
    "Balancer",
    "DeviceError",
    "DeviceLost",
    "DeviceUnavailable",
    "Loom",
    "LoomError",
    "Mailbox",
    "OutOfMemory",
    "OverBudget",
    "Parcel",
    "Policy",
    "Pool",
    "Program",
    "Session",
    "SessionError",
    "Stack",
    "Words",
]

if TYPE_CHECKING:
    from loomc.runtime.looms.balancer import Balancer
    from loomc.runtime.looms.loom import Loom
    from loomc.runtime.looms.mailbox import Mailbox
    from loomc.runtime.looms.parcels import Parcel
    from loomc.runtime.looms.pool import Pool
    from loomc.runtime.looms.program import Program
    from loomc.runtime.looms.stack import Stack
    from loomc.runtime.looms.words import Words
    from loomc.runtime.sessions import Backend, Policy, Session, SessionError

# These are imported when they are first used, so that the command line does not pay for NumPy.
_HOMES = {
    name: f"looms.{name.lower()}" for name in ("Balancer", "Loom", "Mailbox", "Pool", "Program", "Stack", "Words")
}
_HOMES["Parcel"] = "looms.parcels"
_HOMES |= dict.fromkeys(("Backend", "Policy", "Session", "SessionError"), "sessions")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return globals().setdefault(name, getattr(import_module(f"{__name__}.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return __all__
