"""A model's metadata, from a GGUF header or a JSON file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from loomc.lib.llm._tensors import ModelError

_T = TypeVar("_T")


class Settings:
    """Its values are checked as they are taken."""

    def __init__(self, path: str, values: Any, prefix: str = "") -> None:
        """`prefix` is put before every key."""
        if not isinstance(values, Mapping):
            raise ModelError(path, "the settings are damaged")
        self.path, self.values, self._prefix = path, values, prefix

    def get(self, key: str, kind: type | tuple[type, ...], default: Any = ...) -> Any:
        value = self.values.get(self._prefix + key)
        if value is None and default is ...:
            raise ModelError(self.path, f"the setting {self._prefix + key!r} is missing")
        if value is not None and not isinstance(value, kind):
            raise self.wrong(key, value)
        return default if value is None else value

    def count(self, key: str, default: Any = ...) -> int:
        return int(self._positive(key, self.get(key, int, default), 1 << 30))

    def real(self, key: str, default: Any = ...) -> float:
        return float(self._positive(key, self.get(key, (int, float), default), 1e30))

    def optional_count(self, key: str) -> int:
        """0 stands for one that is absent, here as in files."""
        return self.count(key) if self.get(key, int, 0) else 0

    def optional_real(self, key: str) -> float:
        return self.real(key) if self.get(key, (int, float), 0) else 0.0

    def _positive(self, key: str, value: float, most: float) -> float:
        if not 0 < value <= most:
            raise self.wrong(key, value)
        return value

    def wrong(self, key: str, value: object) -> ModelError:
        return ModelError(self.path, f"the setting {self._prefix + key!r} cannot be {value!r:.60}")

    def refuse(self, what: str) -> ModelError:
        return ModelError(self.path, f"{what} is not supported")

    def architecture(self, key: str, known: Mapping[str, _T]) -> _T:
        if (name := self.get(key, str)) not in known:
            raise ModelError(self.path, f"the architecture {name!r:.60} is not supported: only {', '.join(known)} are")
        return known[name]
