"""Starting another Python process."""

from __future__ import annotations

import os
import sys


def python_environment() -> dict[str, str]:
    """The environment in which a child imports what this process would, whatever folder it works in."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
