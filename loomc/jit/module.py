"""Compiles source to a module of callable kernels."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from loomc.diagnostics import Diagnostic, KernelWarning, Source, suggest
from loomc.driver.artifacts import Build
from loomc.driver.job import Job
from loomc.driver.options import LANGUAGES, Options, language_of
from loomc.frontends.sources import make_source, read_source
from loomc.jit.kernel import Kernel

if TYPE_CHECKING:
    from loomc.dialects.loom import FuncOp

Path = str | os.PathLike[str]

_ADVICE = "pick one with entry=NAME"


class Module(Mapping[str, Kernel]):
    """The kernels of one source, by name. `loomc.load` and `loomc.compile` make one."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, build: Build, job: Job) -> None:
        self._build = build
        self._kernels = {name: Kernel(name, each, 0, partial(_ir, job, name)) for name, each in build.kernels.items()}

    @property
    def spirv(self) -> bytes:
        return self._build.whole(_ADVICE).spirv

    @property
    def reflection(self) -> dict[str, Any]:
        return copy.deepcopy(self._build.whole(_ADVICE).reflection)

    def __getitem__(self, name: str) -> Kernel:
        if name in self._kernels:
            return self._kernels[name]
        # An emitter's kernel goes by its file's name, and its entry point is "main".
        exported = [kernel for kernel in self._kernels.values() if kernel._signature.entry == name]
        if len(exported) == 1:
            return exported[0]
        hint = suggest(str(name), self._kernels) or f"its kernels are {', '.join(self._kernels)}"
        raise KeyError(f"{self._build.source_name} has no kernel {name!r}; {hint}")

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels)

    def __len__(self) -> int:
        return len(self._kernels)

    def __repr__(self) -> str:
        return f"<module {self._build.source_name}: {', '.join(self._kernels)}>"


def _ir(job: Job, name: str) -> FuncOp:
    """A kernel's optimised IR, which only the reference device needs, so it is made again on request."""
    with job.compiling(lambda warning: None) as compilation:
        compilation.optimized()
        return next(kernel for kernel in compilation.kernels() if kernel.symbol == name)


def load(path: Path, **options: Any) -> Module:
    """Compile a file. The options are those of `compile`."""
    source = read_source(path)
    return _module(source, options.pop("lang", None) or language_of(source.name), **options)


def compile(text: str, lang: str = "wgsl", **options: Any) -> Module:
    """Compile source text.

    The options mirror the command line: `defines`, `include`, `entry`, `opt`, `fp`, `unchecked`,
    `strict` and `cache`.
    """
    if not isinstance(text, str):
        raise TypeError(f"the source must be a str, not {type(text).__name__}; to compile a file, use loomc.load")
    return _module(make_source(f"<{lang}>", text), lang, **options)


def _module(
    source: Source,
    lang: str,
    defines: Mapping[str | int, Any] | None = None,
    include: Path | Sequence[Path] = (),
    cache: bool = True,
    **options: Any,
) -> Module:
    if lang not in LANGUAGES:
        raise ValueError(f"lang must be one of {', '.join(map(repr, LANGUAGES))}, not {lang!r}")
    if unknown := options.keys() - Options.__dataclass_fields__:
        name = min(unknown)
        hint = suggest(name, [*Options.__dataclass_fields__, "include", "cache"])
        raise TypeError(f"there is no option '{name}'" + (f"; {hint}" if hint else ""))
    values = {
        str(name): value.item() if isinstance(value, np.generic) else value for name, value in (defines or {}).items()
    }
    for name, value in values.items():
        if not isinstance(value, (bool, int, float, str)):
            raise TypeError(f"the define '{name}' must be a number, a bool or a string, not {type(value).__name__}")
    paths = [include] if isinstance(include, (str, os.PathLike)) else include
    job = Job(source, lang, Options(defines=values, **options), [read_source(each) for each in paths])
    found: list[Diagnostic] = []
    build = job.build(found.append, cache)
    for warning in found:
        warnings.warn(warning.render(), KernelWarning, stacklevel=3)
    return Module(build, job)
