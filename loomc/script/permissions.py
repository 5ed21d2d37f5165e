"""Which files a program may read and write."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from loomc.frontends.flow.values import Fault, expect


class Permissions(NamedTuple):
    """Each has the files and folders that are allowed. None allows everything."""

    readable: Sequence[str] | None = ()
    writable: Sequence[str] | None = ()

    def to_read(self, path: Any) -> Path:
        return _checked(path, self.readable, "reading", "--allow-read")

    def to_write(self, path: Any, entry: bool = False) -> Path:
        """With `entry`, it is the name that changes, and not what a link of that name leads to."""
        return _checked(path, self.writable, "writing", "--allow-write", entry)


def _checked(path: Any, allowed: Sequence[str] | None, action: str, flag: str, entry: bool = False) -> Path:
    if not expect(path, str) or "\0" in path:
        raise Fault(f"{path!r} is not a path")
    if allowed is not None:
        # Links and `..` are followed first, so neither leads out of an allowed folder.
        real = Path(os.path.realpath(Path(path).parent), Path(path).name) if entry else Path(os.path.realpath(path))
        if not any(real.is_relative_to(os.path.realpath(each)) for each in allowed):
            raise Fault(f"{action} {path} needs {flag}" + (f", which covers only {', '.join(allowed)}" * bool(allowed)))
    return Path(path)
