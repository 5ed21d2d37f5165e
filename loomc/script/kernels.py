"""Finds, compiles and loads the kernels that a program names."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

import loomc
from loomc.driver.job import Job
from loomc.frontends.flow import values
from loomc.frontends.flow.loader import folders_of
from loomc.frontends.flow.module import lower_one
from loomc.frontends.flow.values import Fault, KernelName
from loomc.frontends.kernels import nodes
from loomc.frontends.request import Request
from loomc.jit.foreign import read_binary, reads_lengths
from loomc.jit.layouts import Layout
from loomc.jit.module import Module, build_module
from loomc.jit.recent import Recent
from loomc.runtime.device import Pipeline
from loomc.script import arrays
from loomc.support.diagnostics import CompileError, plural
from loomc.support.sources import read_bytes

if TYPE_CHECKING:
    from loomc.script.context import Host

_LIVE_BINARIES = 256


class Loaded:
    """A kernel of the run. One from a `kernel fn` is `typed`. Any other takes f32s as its push constants."""

    def __init__(self, host: Host, kernel: loomc.Kernel, typed: bool) -> None:
        self.kernel, self.typed = kernel, typed
        self._host = host
        self._layouts = [each["layout"] for each in kernel._scalars]
        self._words = struct.Struct(f"<{kernel._signature.immediate_bytes // 4}f")

    @cached_property
    def pipeline(self) -> Pipeline:
        return self.kernel._pipeline(self._host.device)

    @cached_property
    def is_unchecked(self) -> bool:
        """Whether it is a binary that cannot know where its arrays end."""
        return self.kernel._origin is None and not reads_lengths(self.kernel._code)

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
        return int(value) if layout["type"][0] in "iu" and value.is_integer() else value
    if isinstance(value, values.Record) and "members" in layout:
        layouts = {each["name"]: each["layout"] for each in layout["members"]}
        return {name: as_argument(each, layouts.get(name, layout)) for name, each in value.fields.items()}
    if isinstance(value, (list, values.Remote, values.Record)) and "element" in layout:
        parts = value.fields.values() if isinstance(value, values.Record) else values.array(value)
        return [as_argument(each, layout["element"]) for each in parts]
    return values.number(value)


class Kernels:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._named: dict[str, Loaded] = {}
        self._paths: dict[str, Loaded] = {}
        self._binaries: Recent[Loaded] = Recent(_LIVE_BINARIES)

    def load(self, value: Any) -> Loaded:
        if type(value) is str:
            if value not in self._paths:
                self._paths[value] = self._file(self._find(value))
            return self._paths[value]
        if isinstance(value, KernelName):
            if value.name not in self._named:
                definition = self._host.unit.definitions[value.name]
                assert not isinstance(definition, nodes.Struct)
                self._named[value.name] = self.compile(definition)
            return self._named[value.name]
        if not isinstance(value, (list, values.Remote)):
            raise Fault(f"expected a kernel fn, a path or SPIR-V bytes, not {values.article(value)}")
        return self._binary("the kernel", arrays.to_numpy(value, np.dtype(np.uint8)).tobytes())

    def forget_paths(self) -> None:
        """A file has been written, and it may be a kernel's."""
        self._paths.clear()

    def compile(self, definition: nodes.Function | nodes.Pipeline, identity: str = "") -> Loaded:
        """`identity` tells a definition that is not in the program's text from others of its name."""
        unit = self._host.unit
        texts = repr([identity, definition.name, *(each.text for each in unit.sources)])
        module = self._build(lambda request: lower_one(unit, definition, request), texts)
        return Loaded(self._host, module[definition.name], True)

    def assemble(self, lower: Callable[[Request], ModuleOp]) -> bytes:
        """The SPIR-V of an emitted kernel. Loading those bytes later gives it with its IR, which any device can run."""
        module = self._build(lower, None)
        self._binaries.put(module.spirv, Loaded(self._host, module["main"], False))
        return module.spirv

    def _build(self, lower: Callable[[Request], ModuleOp], identity: str | None) -> Module:
        options = self._host.options
        if identity:
            # With the device open, the first build is the one that suits it.
            _ = self._host.device
        else:
            options = replace(options, defines={})
        return build_module(Job(self._host.unit.source, "flow", options, (), lower, identity), bool(identity))

    def _file(self, path: str) -> Loaded:
        if Path(path).suffix.lower() in (".flow", ".wgsl"):
            return self._only(path, loomc.load(path))
        try:
            code = read_bytes(path)
        except CompileError as error:
            raise Fault(f"{path}: {error.diagnostic.message}") from None
        return self._binary(path, code)

    def _binary(self, name: str, code: bytes) -> Loaded:
        if found := self._binaries.get(code):
            return found
        try:
            module = Module(read_binary(name, code), None)
        except CompileError as error:
            raise Fault(f"{name}: {error.diagnostic.message}", *error.diagnostic.notes) from None
        return self._binaries.put(code, self._only(name, module))

    def _only(self, name: str, module: Module) -> Loaded:
        if len(module) > 1 and "main" not in list(module):
            raise Fault(f"{name} has several kernels, and none is 'main': {', '.join(module)}")
        kernel = module["main"] if len(module) > 1 else next(iter(module.values()))
        untyped = kernel._origin is None or any(each.untyped for each in kernel._buffers)
        return Loaded(self._host, kernel, not untyped)

    def _find(self, name: str) -> str:
        places = [Path(name), *(folder / name for folder in folders_of(self._host.unit.source))]
        if found := next(filter(os.path.isfile, places), None):
            return str(found)
        note = "a path is tried from the current folder, and from the program's and each above it"
        raise Fault(f"cannot find the kernel {name}", None if os.path.isabs(name) else note)
