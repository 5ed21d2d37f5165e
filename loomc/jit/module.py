"""Compiles source to a module of callable kernels."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from loomc.driver.artifacts import Artifact, Build
from loomc.driver.job import Job
from loomc.driver.options import LANGUAGES, PRIVATE, Options, language_of
from loomc.jit import devices
from loomc.jit.kernel import Kernel
from loomc.jit.lru import LruCache
from loomc.jit.variants import Builds, KernelVariant
from loomc.support.diagnostics import CompileError, Source, suggest, without_compiler_frames
from loomc.support.sources import binary_source, make_source, read_bytes, read_source

if TYPE_CHECKING:
    from loomc.runtime.sessions.configuration import Configuration

Path = str | os.PathLike[str]

_ADVICE = "pick one with entry=NAME"
LIVE_MODULES = 256
_live: LruCache[Module] = LruCache(LIVE_MODULES)


class Module(Mapping[str, Kernel]):
    """The kernels of one source, by name. `loomc.load` and `loomc.compile` make one."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, build: Build, builds: Builds | None) -> None:
        self._build, self._builds = build, builds
        self._kernels = {
            name: Kernel(name, each, KernelVariant(builds, name) if builds else None)
            for name, each in build.kernels.items()
        }

    @property
    def spirv(self) -> bytes:
        """The SPIR-V binary of all the kernels."""
        return self._whole().code

    @property
    def ptx(self) -> str:
        """The PTX text of all the kernels, for NVIDIA's GPUs."""
        return self.emit("ptx").decode()

    @property
    def wgsl(self) -> str:
        """The WGSL text of all the kernels, for browsers and for hosts on wgpu or Dawn."""
        return self.emit("wgsl").decode()

    @property
    def mlir(self) -> str:
        """The optimised IR of all the kernels, as `loomc --emit mlir` writes it."""
        if self._builds is None:
            raise TypeError(f"{self._build.source_name} is SPIR-V that loomc has not compiled, so it has no IR")
        return self._builds.job_for(self._builds.asked).ir_text(lambda warning: None)

    def emit(self, backend: str) -> bytes:
        """All the kernels' code from a back end: `"spirv"`, `"ptx"`, `"sass"`, `"wgsl"`, `"fabric"`, or a plug-in's."""
        if self._builds is None:
            raise TypeError(
                f"{self._build.source_name} is SPIR-V that loomc has not compiled, so it has no {backend.upper()}"
            )
        if backend == "reference":
            raise ValueError(f"the {backend} back end makes no code for export")
        return self._builds.get(replace(self._builds.asked, backend=backend)).whole(_ADVICE).code

    @property
    def reflection(self) -> dict[str, Any]:
        """The kernels' interfaces, as a dict that JSON can hold: their bindings, layouts and workgroup sizes."""
        return copy.deepcopy(self._whole().reflection)

    def _whole(self) -> Artifact:
        """One binary of all the kernels, for the options that were asked for rather than for an open device."""
        return (self._builds.get(self._builds.asked) if self._builds else self._build).whole(_ADVICE)

    def _configuration(self) -> Configuration:
        """`Session.load` looks for this."""
        from loomc.jit.sessions import configuration

        return configuration(self, self._whole, self._builds)

    def __getitem__(self, name: str) -> Kernel:
        """Return the kernel of this name, or raise KeyError."""
        if name in self._kernels:
            return self._kernels[name]
        # An emitter's kernel goes by its file's name, and its entry point is "main".
        exported = [kernel for kernel in self._kernels.values() if kernel._signature.entry == name]
        if len(exported) == 1:
            return exported[0]
        hint = suggest(str(name), self._kernels) or f"its kernels are {', '.join(self._kernels)}"
        raise KeyError(f"{self._build.source_name} has no kernel {name!r}; {hint}")

    def __iter__(self) -> Iterator[str]:
        """Iterate over the kernels' names."""
        return iter(self._kernels)

    def __len__(self) -> int:
        """Return the number of kernels."""
        return len(self._kernels)

    def __repr__(self) -> str:
        return f"<module {self._build.source_name}: {', '.join(self._kernels)}>"


def load(path: Path, **options: Any) -> Module:
    """Compile a file, with the options of `compile`. With `unchanged=True`, a .spv file is taken as it is."""
    name = os.fspath(path)
    if "\n" in name and not os.path.exists(name):
        raise ValueError("load needs a file's path; to compile source text, use loomc.compile")
    lang = options.pop("lang", None)
    if lang == "spv" or (not lang and name.lower().endswith(".spv")):
        return load_binary(name, read_bytes(name), **options)
    return _from_source(read_source(name), lang or language_of(name), **options)


def load_binary(name: str, code: bytes, unchanged: bool = False, cache: bool = True, **options: Any) -> Module:
    """Compile SPIR-V. If that cannot be done, and no option asks for anything, it goes to the driver unchanged."""
    if unchanged:
        from loomc.jit.binaries import unchanged_build

        if options:
            raise TypeError(f"an unchanged .spv file is not compiled, so '{min(options)}' cannot apply")
        return Module(unchanged_build(name, code), None)
    try:
        return _from_source(binary_source(name, code), "spv", cache=cache, **options)
    except CompileError as error:
        from loomc.jit.binaries import fallback_build

        if options:
            raise
        return Module(fallback_build(name, code, error), None)


def compile(text: str, lang: str = "wgsl", **options: Any) -> Module:
    """Compile source text.

    The options mirror the command line: `defines`, `include`, `entry`, `opt`, `target`, `fp`, `f64`,
    `assume`, `unchecked`, `strict`, `lattice`, `ordering`, `neighbors` and `cache`. With `specialize=False`, its
    kernels are not compiled again for the launches that they keep getting.
    """
    if not isinstance(text, str):
        raise TypeError(f"the source must be a str, not {type(text).__name__}; to compile a file, use loomc.load")
    if lang == "spv":
        raise ValueError("SPIR-V is not text; to compile a .spv file, use loomc.load")
    return _from_source(make_source(f"<{lang}>", text), lang, **options)


def _from_source(
    source: Source, lang: str, include: Path | Sequence[Path] = (), cache: bool = True, **options: Any
) -> Module:
    if lang not in LANGUAGES:
        raise ValueError(f"lang must be one of {', '.join(map(repr, LANGUAGES))}, not {lang!r}")
    paths = [include] if isinstance(include, (str, os.PathLike)) else include
    return build_module(Job(source, lang, make_options(options), [read_source(each) for each in paths]), cache)


def make_options(given: Mapping[str, Any], excluded: Sequence[str] = ()) -> Options:
    known = [name for name in Options.__dataclass_fields__ if name not in (*excluded, *PRIVATE)]
    if unknown := given.keys() - known:
        near = suggest(min(unknown), [*known, "include", "cache"]) or f"the compiler's are {', '.join(known)}"
        raise TypeError(f"there is no option '{min(unknown)}'; {near}")
    for option in ("defines", "assume"):
        if not isinstance(values := given.get(option) or {}, Mapping):
            raise TypeError(f"{option} must be a dict of values by name, not {type(values).__name__}")
    defines = {}
    for name, value in (given.get("defines") or {}).items():
        plain = defines[str(name)] = value.item() if isinstance(value, np.generic) else value
        if not isinstance(plain, (bool, int, float, str)):
            raise TypeError(f"the define '{name}' must be a number, a bool or a string, not {type(value).__name__}")
    assume = {}
    for name, value in (given.get("assume") or {}).items():
        if not isinstance(value, (int, np.integer)):
            raise TypeError(f"only an integer can be assumed for '{name}', not {type(value).__name__}")
        assume[str(name)] = int(value)
    return Options(**{**given, "defines": dict(sorted(defines.items())), "assume": dict(sorted(assume.items()))})


@without_compiler_frames
def build_module(job: Job, cached: bool) -> Module:
    """Compile a job. If it is `cached`, a module that is still live is reused, with its kernels already loaded."""
    key = cached and (job.key, job.source.name, job.places)
    if key and (module := _live.get(key)):
        return module
    builds = Builds(job, cached, devices.latest())
    module = Module(builds.first, builds)
    return _live.put(key, module) if key and builds.first.reusable else module
