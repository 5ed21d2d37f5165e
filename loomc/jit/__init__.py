"""Calls kernels from Python. `loomc.jit` names both this package and its decorator, so the package can be called."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any


class _Decorator(ModuleType):
    def __call__(self, *args: Any, **options: Any) -> Any:
        from loomc.jit.function import jit

        return jit(*args, **options)


sys.modules[__name__].__class__ = _Decorator
