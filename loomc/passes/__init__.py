"""The passes, one a file, in four groups: `fuse-fma` is `FuseFmaPass` in `optimize/fuse_fma.py`."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

#: The group of each pass.
GROUPS = {
    module.name.replace("_", "-"): group
    for group in ("canonical", "optimize", "lower", "legalize")
    for module in iter_modules([Path(__file__).with_name(group)])
}
NAMES = tuple(sorted(GROUPS))
#: Those that plug-ins have added.
ADDED: dict[str, type[ModulePass]] = {}


def find(name: str) -> type[ModulePass]:
    if name in ADDED:
        return ADDED[name]
    if name not in GROUPS:
        raise ValueError(f"there is no pass '{name}'")
    module = import_module(f"{__name__}.{GROUPS[name]}.{name.replace('-', '_')}")
    found: type[ModulePass] = getattr(module, name.title().replace("-", "") + "Pass")
    return found
