"""Back ends: what a compiled module becomes. `interface.Backend` is what they have in common."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loomc.backends.interface import Backend

#: Each is imported on request: "ptx" is `BACKEND` in `ptx/__init__.py`.
NAMES = ("spirv", "ptx", "sass", "wgsl", "fabric", "reference")
#: Those that plug-ins have added.
ADDED: dict[str, Backend] = {}


def find(name: str) -> Backend:
    if name not in (*NAMES, *ADDED):
        raise ValueError(f"there is no back end '{name}'; there are {', '.join((*NAMES, *ADDED))}")
    return ADDED.get(name) or import_module(f"{__name__}.{name}").BACKEND
