"""Everything that changes what a source compiles to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath

from loomc.diagnostics import CompileError

LEVELS = (0, 1, 2)
FP_MODES = ("strict", "contract", "fast")
F64_MODES = ("native", "df64")
LANGUAGES = ("wgsl", "flow", "mlir")


@dataclass(frozen=True)
class Options:
    opt: int = 2
    fp: str = "contract"
    #: "df64" computes f64 on pairs of f32.
    f64: str = "native"
    #: Leave out bounds checks.
    unchecked: bool = False
    #: Refuse what the WGSL specification forbids, even where its meaning is clear.
    strict: bool = False
    entry: str | None = None
    defines: Mapping[str, bool | int | float | str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, choices in (("opt", LEVELS), ("fp", FP_MODES), ("f64", F64_MODES)):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {getattr(self, name)!r}")


def language_of(name: str) -> str:
    language = PurePath(name).suffix.lower().removeprefix(".")
    if language not in LANGUAGES:
        raise CompileError("cannot tell this file's language", name, "its name must end in .wgsl, .flow or .mlir")
    return language
