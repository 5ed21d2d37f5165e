"""Finds, compiles and loads the kernels that a program names."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

import loomc
from loomc.driver.job import Job
from loomc.driver.options import Options
from loomc.frontends.flow import values
from loomc.frontends.flow.loader import Unit, folders_of
from loomc.frontends.flow.module import lower_one
from loomc.frontends.flow.values import Fault, KernelName
from loomc.frontends.kernels import nodes
from loomc.frontends.request import Request
from loomc.jit.binaries import reads_lengths
from loomc.jit.layouts import Layout
from loomc.jit.lru import LruCache
from loomc.jit.module import Module, build_module, load_binary
from loomc.script import arrays
from loomc.support.diagnostics import CompileError, plural
from loomc.support.sources import read_bytes

_LIVE_BINARIES = 256


class LoadedKernel:
    """A kernel of the run. One from a `kernel fn` is `typed`. Any other takes f32s as its push constants."""

    def __init__(self, kernel: loomc.Kernel, typed: bool) -> None:
        if kernel._textures:
            raise Fault(f"'{kernel.name}' has textures or samplers, and a program binds only buffers")
        self.kernel, self.typed = kernel, typed
        self._layouts = [each["layout"] for each in kernel._scalars]
        self._words = struct.Struct(f"<{kernel._signature.immediate_bytes // 4}f")

    @cached_property
    def is_unchecked(self) -> bool:
        """Whether it is a binary that cannot know where its arrays end."""
        return self.kernel._variant is None and not reads_lengths(self.kernel._code)

    def scalars(self, given: Sequence[Any]) -> list[Any]:
        """A typed kernel's scalars, as the Python API takes them."""
        if len(given) != len(self._layouts):
            raise Fault(f"{self.kernel.name} takes {plural(len(self._layouts), 'scalar')}, not {len(given)}")
        return list(map(as_argument, given, self._layouts))

    def pack(self, numbers: Any) -> bytes:
        """The push constants. A binary declares only those up to the last that it reads, so more may be given."""
        numbers, kernel = values.array(numbers), self.kernel
        if not self.typed:
            try:
                if (total := sum(numbers)) == total:
                    return self._words.pack(*numbers)
            except (struct.error, TypeError):
                pass
            if 4 * len(numbers) < self._words.size:
                raise Fault(f"{kernel.name} takes {plural(self._words.size // 4, 'push constant')}, not {len(numbers)}")
            return arrays.rounded(numbers).tobytes()[: self._words.size]
        if len(numbers) == len(self._layouts):
            # `contextlib.suppress` costs as much as the packing.
            try:
                return kernel._pack(*numbers)
            except (struct.error, OverflowError, TypeError):
                pass
        given = self.scalars(numbers)
        try:
            return kernel._pack_any(given)
        except (TypeError, ValueError) as error:
            raise Fault(str(error)) from None


def as_argument(value: Any, layout: Layout) -> Any:
    """A value as the Python API takes it. Programs count in floats, so a whole one serves as an integer."""
    if type(value) is int:
        return value
    if type(value) is float:
        return int(value) if (layout["type"][0] in "iu" or layout["type"] == "bool") and value.is_integer() else value
    if isinstance(value, values.Record) and "members" in layout:
        layouts = {each["name"]: each["layout"] for each in layout["members"]}
        return {name: as_argument(each, layouts.get(name, layout)) for name, each in value.fields.items()}
    if isinstance(value, (list, values.Remote, values.Record)) and "element" in layout:
        parts = value.fields.values() if isinstance(value, values.Record) else values.array(value)
        return [as_argument(each, layout["element"]) for each in parts]
    return values.number(value)


class Kernels:
    def __init__(self, unit: Unit, options: Options, open_device: Callable[[], object]) -> None:
        self._unit, self._options, self._open_device = unit, options, open_device
        self._named: dict[str, LoadedKernel] = {}
        self._paths: dict[str, LoadedKernel] = {}
        self._binaries: LruCache[LoadedKernel] = LruCache(_LIVE_BINARIES)

    def load(self, value: Any) -> LoadedKernel:
        if type(value) is str:
            if value not in self._paths:
                self._paths[value] = self._file(self._find(value))
            return self._paths[value]
        if isinstance(value, KernelName):
            if value.name not in self._named:
                definition = self._unit.definitions[value.name]
                assert not isinstance(definition, nodes.Struct)
                kernel = self.compile(value.name, partial(lower_one, self._unit, definition))
                self._named[value.name] = LoadedKernel(kernel, True)
            return self._named[value.name]
        if not isinstance(value, (list, values.Remote)):
            raise Fault(f"expected a kernel fn, a path or SPIR-V bytes, not {values.article(value)}")
        return self._binary("the kernel", arrays.to_bytes(value))

    def forget_paths(self) -> None:
        """A file has been written, and it may be a kernel's."""
        self._paths.clear()

    def compile(self, name: str, lower: Callable[[Request], ModuleOp], identity: str = "") -> loomc.Kernel:
        """`identity` tells a kernel that is not in the program's text from others of its name."""
        return self._build(lower, repr([identity, name, *(each.text for each in self._unit.sources)]))[name]

    def assemble(self, lower: Callable[[Request], ModuleOp]) -> bytes:
        """The SPIR-V of an emitted kernel. Loading those bytes later gives it with its IR, which any device can run."""
        module = self._build(lower, None)
        self._binaries.put(module.spirv, LoadedKernel(module["main"], False))
        return module.spirv

    def _build(self, lower: Callable[[Request], ModuleOp], identity: str | None) -> Module:
        options = self._options
        if identity:
            # With the device open, the first build is the one that suits it.
            self._open_device()
        else:
            options = replace(options, defines={})
        return build_module(Job(self._unit.source, "flow", options, (), lower, identity), bool(identity))

    def _file(self, path: str) -> LoadedKernel:
        if Path(path).suffix.lower() in (".flow", ".wgsl"):
            return self._only(path, loomc.load(path), False)
        try:
            code = read_bytes(path)
        except CompileError as error:
            raise Fault(f"{path}: {error.diagnostic.message}") from None
        return self._binary(path, code)

    def _binary(self, name: str, code: bytes) -> LoadedKernel:
        if found := self._binaries.get(code):
            return found
        try:
            # With the device open, the first build is the one that suits it.
            self._open_device()
            module = load_binary(name, code)
        except CompileError as error:
            raise Fault(f"{name}: {error.diagnostic.message}", *error.diagnostic.notes) from None
        return self._binaries.put(code, self._only(name, module, True))

    def _only(self, name: str, module: Module, is_binary: bool) -> LoadedKernel:
        if len(module) > 1 and "main" not in list(module):
            raise Fault(f"{name} has several kernels, and none is 'main': {', '.join(module)}")
        kernel = module["main"] if len(module) > 1 else next(iter(module.values()))
        untyped = is_binary or any(each.untyped for each in kernel._buffers)
        return LoadedKernel(kernel, not untyped)

    def _find(self, name: str) -> str:
        places = [Path(name), *(folder / name for folder in folders_of(self._unit.source))]
        if found := next(filter(os.path.isfile, places), None):
            return str(found)
        note = "a path is tried from the current folder, and from the program's and each above it"
        raise Fault(f"cannot find the kernel {name}", None if os.path.isabs(name) else note)
