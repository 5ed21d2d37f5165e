"""`@loomc.jit`: a Python function as a kernel."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from types import FunctionType
from typing import Any, NamedTuple, overload

import numpy as np

from loomc.driver.job import Job, Position
from loomc.frontends.kernels import nodes
from loomc.frontends.python import history, semantics
from loomc.frontends.python.annotations import cells_of
from loomc.frontends.python.catalogue import Catalogue, apart, as_array, scalar_name
from loomc.frontends.python.indexing import extent_name
from loomc.frontends.python.objects import Known, Operand, Record, is_constant, is_data, record_fields, without_none
from loomc.frontends.python.sources import Definition
from loomc.frontends.python.surface import ArrayOf
from loomc.frontends.python.translator import annotation_of, parameters_of, translate_body, translate_helper
from loomc.jit import devices, dlpack_tensors
from loomc.jit.arrays import Device, DeviceArray
from loomc.jit.binder import Dispatchable, LoomCall
from loomc.jit.kernel import Kernel
from loomc.jit.layouts import Mismatch, as_dtype, flatten
from loomc.jit.lru import LruCache
from loomc.jit.module import Module, build_module, make_options
from loomc.runtime import DeviceError
from loomc.runtime.device import Device as Backend
from loomc.runtime.grids import Grid
from loomc.support import forks
from loomc.support.diagnostics import CompileError, suggest, without_compiler_frames
from loomc.support.geometry import TABLES

#: How many specialisations of one function stay alive. The disk cache has the rest.
SPECIALIZATIONS = 64

_background = functools.cache(lambda: ThreadPoolExecutor(1, "loomc-compile"))
forks.in_child(_background, lambda cached: cached.cache_clear())


class _Specialization(NamedTuple):
    module: Module
    kernel: Kernel
    #: Each says whether outer names that were compiled in still have their values.
    guards: list[Callable[[], bool]]


class _Layout:
    """How a function's arguments become its kernel's: buffers, scalars, then the extents of arrays.

    The fields of each record count as further parameters, after the function's own.
    """

    def __init__(self, definition: Definition) -> None:
        self.params = parameters_of(definition)
        self.annotations = [annotation_of(definition, each.arg) for each in self.params]
        for param, annotation in zip(self.params, self.annotations, strict=True):
            if param.arg in ("groups", "threads", "device"):
                problem = f"'{param.arg}' is an option of every launch, so a parameter needs another name"
                raise CompileError(problem, definition.span(param))
            if annotation is None:
                note = "as in loomc.Array[loomc.f32], loomc.f32 or loomc.Const"
                raise CompileError(f"the parameter '{param.arg}' needs an annotation", definition.span(param), note)
        self.count = len(self.params)
        self.spans = [definition.span(each) for each in self.params]
        defaults = inspect.signature(definition.function, follow_wrapped=False).parameters
        #: The class of each record, and where its fields are. Those of a record that is None are None too.
        self.records: dict[int, tuple[type, dict[str, int]]] = {}
        self.optional = [index for index, each in enumerate(defaults.values()) if each.default is None]
        for index, param in enumerate(self.params):
            self.annotations[index], is_optional = without_none(self.annotations[index])
            self.optional += [index] * is_optional
            if fields := record_fields(self.annotations[index], self.spans[index]):
                places = range(len(self.params), len(self.params) + len(fields))
                self.records[index] = self.annotations[index], dict(zip(fields, places, strict=True))
                self.optional += places if index in self.optional else ()
                self.params += [ast.arg(f"{param.arg}.{name}", param.annotation) for name in fields]
                self.spans += [apart(self.spans[index]) for _ in fields]
                self.annotations += fields.values()
        self.optional = [index for index in self.optional if not is_constant(self.annotations[index])]
        self.is_fixed = not self.records and not self.optional
        self._without: dict[tuple[int, ...], _Layout] = {}
        self._classify(())

    def without(self, absent: tuple[int, ...]) -> _Layout:
        """The layout for the calls in which these arguments are None."""
        if absent not in self._without:
            layout = copy.copy(self)
            layout._classify(absent)
            self._without[absent] = layout
        return self._without[absent]

    def _classify(self, absent: tuple[int, ...]) -> None:
        self.absent = absent
        given = {at: each for at, each in enumerate(self.annotations) if at not in (*absent, *self.records)}
        self.arrays = {index: array for index, each in given.items() if (array := as_array(each))}
        #: The arguments that select a compilation, and those of them that are the function's own parameters.
        self.deciding = [index for index, each in given.items() if is_constant(each)]
        self.constants = [index for index in self.deciding if index < self.count]
        self.generic = [index for index, array in self.arrays.items() if array.element is None]
        self.shaped = {index: array.dimensions for index, array in self.arrays.items() if array.dimensions > 1}
        scalars = [index for index in given if index not in (*self.arrays, *self.deciding)]
        self.order = [*self.arrays, *scalars]
        #: Where the arrays of several dimensions are among the kernel's buffers, and how many they have.
        self.shaped_buffers = [(self.order.index(index), count) for index, count in self.shaped.items()]
        #: Whether the kernel or its arguments depend on the dtypes or shapes of arrays.
        self.inspects = bool(self.generic or self.shaped)
        #: Whether the arguments are the kernel's as they stand.
        self.direct = self.order == list(range(len(self.params))) and not self.shaped


class Function(Dispatchable):
    """A Python function under `@loomc.jit`. Call it to launch it, or call it from another kernel as a helper."""

    def __init__(self, function: FunctionType, workgroup: Grid, cache: bool, options: dict[str, Any]) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError(f"loomc.jit takes a function, not {type(function).__name__}")
        sizes = list(workgroup) if isinstance(workgroup, Sequence) and not isinstance(workgroup, str) else [workgroup]
        if not 1 <= len(sizes) <= 3 or not all(isinstance(each, (int, np.integer, str)) for each in sizes):
            raise TypeError(f"workgroup must be one to three integers or names of Const parameters, not {workgroup!r}")
        functools.update_wrapper(self, function)
        self._name = function.__name__
        self._definition = Definition(function)
        self._signature = inspect.signature(function, follow_wrapped=False)
        if (bounds := options.get("bounds", "raise")) not in ("raise", "zero"):
            raise ValueError(f"bounds must be 'raise' or 'zero', not {bounds!r}")
        self._zero_bounds = bounds == "zero"
        self._gradient = options.get("gradient")
        if not isinstance(self._gradient, (FunctionType, Function, type(None))):
            raise TypeError(f"gradient must be a function, not {type(self._gradient).__name__}")
        compiled = {k: v for k, v in options.items() if k not in ("bounds", "gradient")}
        self._options = make_options(compiled, ("entry", "defines"))
        self._tabled = self._options.neighbors == "table"
        if self._tabled:
            self._signature = _with_tables(self._signature)
        self._names = list(self._signature.parameters)
        self._arity = len(self._names)
        self._workgroup: list[Any] = sizes
        self._cache, self._given_options = cache, options
        self._specializations: LruCache[_Specialization] = LruCache(SPECIALIZATIONS)
        self._last: tuple[Hashable, _Specialization | None] = None, None
        #: That one again, if it suits any arguments and takes them as they stand.
        self._only: _Specialization | None = None
        self._compiling = forks.lock()

    @functools.cached_property
    def _layout(self) -> _Layout:
        return _Layout(self._definition)

    def __copy__(self) -> Function:
        twin = object.__new__(Function)
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> str | tuple[Any, ...]:
        """It pickles by name, as a function does. One that has no name of its own pickles as the function in it."""
        function = self._definition.function
        owner: Any = sys.modules.get(function.__module__)
        if (
            functools.reduce(lambda found, name: getattr(found, name, None), function.__qualname__.split("."), owner)
            is self
        ):
            return function.__qualname__
        return _unpickled, (
            self._definition.text.source.text,
            function,
            self._workgroup,
            self._cache,
            self._given_options,
        )

    def __repr__(self) -> str:
        return f"<kernel {self._name}({', '.join(self._signature.parameters)})>"

    def __call__(
        self,
        /,
        *args: Any,
        groups: Grid | None = None,
        threads: Grid | None = None,
        device: Device | str | None = None,
        **named: Any,
    ) -> None:
        """Launch the function as a `Kernel` is launched. The arguments are in the function's own order."""
        if named or len(args) != self._arity:
            args = self._bind(self._signature, args, named)
        if only := self._only:
            for guard in only.guards:
                if not guard():
                    break
            else:
                return only.kernel._launch(args, groups, threads, device)
        layout = self._layout
        if not layout.is_fixed:
            layout, args = self._expanded(args)
        if layout.inspects and any(map(dlpack_tensors.is_tensor, args)):
            with dlpack_tensors.borrowed(self._name, self._names_in(layout), args) as views:
                kernel, arguments = self._select(layout, views)
                return kernel._launch(arguments, groups, threads, device)
        kernel, arguments = self._select(layout, args)
        return kernel._launch(arguments, groups, threads, device)

    def tune(
        self,
        /,
        *args: Any,
        groups: Grid | None = None,
        threads: Grid | None = None,
        device: Device | str | None = None,
        **named: Any,
    ) -> None:
        """Wait for the best variant for such a call, as `Kernel.tune` does."""
        layout, expanded = self._expanded(self._bind(self._signature, args, named))
        with dlpack_tensors.borrowed(self._name, self._names_in(layout), expanded) as views:
            kernel, arguments = self._select(layout, views)
            kernel.tune(*arguments, groups=groups, threads=threads, device=device)

    def explain(self, device: Device | str | None = None) -> str:
        """As `Kernel.explain`, for the Const values and dtypes of the last call, or else for their defaults."""
        latest = self._last[1]
        return (latest.kernel if latest else self.compile()[self._definition.tree.name]).explain(device)

    def _resolve(self, args: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        """The kernel for these arguments, and the arguments that it takes."""
        return self._select(*self._expanded(args))

    def _expanded(self, args: Sequence[Any]) -> tuple[_Layout, tuple[Any, ...]]:
        """The layout for some arguments, and those with the fields of their records."""
        layout = self._layout
        found = list(args[: layout.count])
        for index, (kind, fields) in layout.records.items():
            value = found[index]
            if not all(hasattr(value, name) for name in fields) and not (value is None and index in layout.optional):
                problem = f"must be a {kind.__name__}, not {type(value).__name__}"
                raise TypeError(f"argument '{layout.params[index].arg}' of {self._name} {problem}")
            found += [getattr(value, name, None) for name in fields]
        absent = tuple([index for index in layout.optional if found[index] is None])
        return layout.without(absent) if absent else layout, (*found, *args[layout.count :])

    def _names_in(self, layout: _Layout) -> list[str]:
        return [*(each.arg for each in layout.params), *self._names[layout.count :]]

    def _select(self, layout: _Layout, args: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        key = self._key_in(layout, args) if layout.deciding or layout.generic or layout.absent else ()
        known, variant = self._last
        if variant is None or known != key or (variant.guards and not all([guard() for guard in variant.guards])):
            variant = self._specialization(key, layout, args)
        kernel = variant.kernel
        return kernel, args if layout.direct and not self._tabled else self._arranged(layout, kernel, args)

    def _on_loom(self, device: Backend, args: Sequence[Any], named: dict[str, Any]) -> LoomCall:
        layout, parameters = self._layout, list(self._signature.parameters.values())
        if layout.shaped:
            raise TypeError(f"a loom's buffers are flat, but {self._name} has an array of several dimensions")
        if layout.records:
            raise TypeError(f"a loom has its own buffers, but {self._name} has a struct with arrays in it")
        others = [each for index, each in enumerate(parameters) if index not in layout.arrays]
        given = iter(self._bind(self._signature.replace(parameters=others), args, named))
        # An array that takes any dtype is compiled for f32.
        whole = [np.empty(0, np.float32) if at in layout.arrays else next(given) for at in range(len(parameters))]
        kernel, arranged = self._resolve(whole)
        return kernel._on_loom(device, arranged[kernel._count :], {})

    def compile(self, **variant: Any) -> Module:
        """Return the module for these values of its Const parameters, and these dtypes of its generic arrays.

        A parameter that may be None is taken to have a value, unless it is given as None here.
        """
        layout, defaults = self._layout, {name: each.default for name, each in self._signature.parameters.items()}
        optional = {layout.params[index].arg: index for index in layout.optional}
        nones = [name for name, value in variant.items() if value is None and name in optional]
        layout = layout.without(
            tuple([at for name, at in optional.items() if f"{name}.".startswith(tuple([f"{each}." for each in nones]))])
        )
        deciding = {layout.params[index].arg: index for index in (*layout.deciding, *layout.generic)}
        if unknown := variant.keys() - deciding - {*nones}:
            raise TypeError(f"'{min(unknown)}' does not decide how {self._name} is compiled")
        args: list[Any] = [None] * len(layout.params)
        for name, index in deciding.items():
            value = variant.get(name, defaults.get(name, inspect.Parameter.empty))
            if value is inspect.Parameter.empty:
                raise TypeError(f"{self._name} needs a value for '{name}'")
            args[index] = np.empty(0, as_dtype(value)) if index in layout.generic else value
        return self._specialization(self._key_in(layout, args), layout, args).module

    def precompile(self, *, device: Device | str | None = None, **variant: Any) -> Future[Module]:
        """Compile in the background and load the result on a device, so that a later launch need not wait."""

        def work() -> Module:
            module = self.compile(**variant)
            module[self._definition.tree.name]._pipeline(devices.device(device)._backend, noalias=True)
            return module

        return forks.future(_background().submit(work), DeviceError)

    def _bind(self, signature: inspect.Signature, args: Sequence[Any], named: dict[str, Any]) -> tuple[Any, ...]:
        names = list(signature.parameters)
        rest = names[len(args) :]
        if len(rest) == len(named) and all(name in named for name in rest) and len(args) <= len(names):
            return *args, *[named[name] for name in rest]
        try:
            bound = signature.bind(*args, **named)
        except TypeError as error:
            raise TypeError(f"{self._name}: {error}") from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _key(self, args: Sequence[Any]) -> Hashable:
        return self._key_in(*self._expanded(args))

    def _key_in(self, layout: _Layout, args: Sequence[Any]) -> Hashable:
        dtypes = [getattr(args[index], "dtype", None) for index in layout.generic]
        return *layout.absent, *dtypes, *[self._frozen(args[index], index) for index in layout.deciding]

    def _frozen(self, value: Any, index: int) -> Hashable:
        """Return a Const's value as a key. Unlike `==`, it tells apart 1, 1.0 and True, and the two zeros."""
        if isinstance(value, (tuple, list)):
            return type(value), *[self._frozen(each, index) for each in value]
        if type(value) is FunctionType and "<" in value.__qualname__ and not value.__kwdefaults__:
            # A lambda or a nested function is a new object each time that its line runs.
            parts = [*cells_of(value).values(), *(value.__defaults__ or ())]
            if all(isinstance(each, (int, float, complex, str)) for each in parts):
                return (
                    value.__code__,
                    id(value.__globals__),
                    *map(repr, parts),
                    *map(repr, value.__annotations__.values()),
                )
        if isinstance(value, DeviceArray) or not isinstance(value, Hashable):
            name = self._layout.params[index].arg
            raise TypeError(f"argument '{name}' of {self._name} is a Const, so it cannot be a {type(value).__name__}")
        return type(value), repr(value) if value == 0 or isinstance(value, complex) else value

    def _arranged(self, layout: _Layout, kernel: Kernel, args: Sequence[Any]) -> list[Any]:
        """The kernel's arguments, which end with the extents of its arrays of several dimensions."""
        found, own = [args[index] for index in layout.order], len(layout.arrays)
        if self._tabled:
            found[own:own] = [args[self._names.index(table.name) - len(self._names)] for table in kernel._buffers[own:]]
        for at, dimensions in layout.shaped_buffers:
            parameter, value = kernel._buffers[at], found[at]
            try:
                if type(value) is DeviceArray or isinstance(value, np.ndarray):
                    found += parameter.extents(value, dimensions)
                else:
                    found[at], extents = flatten(value, dimensions)
                    found += extents
            except Mismatch as problem:
                raise kernel._error(parameter.name, problem) from None
        return found

    @without_compiler_frames
    def _specialization(self, key: Hashable, layout: _Layout, args: Sequence[Any]) -> _Specialization:
        def current() -> _Specialization | None:
            found = self._specializations.get(key)
            return found if found and all(guard() for guard in found.guards) else None

        if (variant := current()) is None:
            with self._compiling:
                variant = current() or self._specializations.put(key, self._specialize(layout, args))
        self._last = key, variant
        if layout.direct and layout.is_fixed and not (layout.generic or self._tabled):
            self._only = variant
        return variant

    def _specialize(self, layout: _Layout, args: Sequence[Any]) -> _Specialization:
        if self._gradient:
            raise TypeError(f"only a helper can have its own gradient, so {self._name} cannot be launched")
        definition, catalogue = self._definition, Catalogue(translate_helper)
        constants = {layout.params[index].arg: args[index] for index in layout.constants}
        span, params = definition.span(definition.tree), []
        for index in layout.order:
            param, held = layout.params[index], layout.annotations[index]
            if index in layout.generic:
                held = ArrayOf(getattr(args[index], "dtype", None), 1)
                if scalar_name(held.element) is None:
                    given = f"an array of {held.element}" if held.element is not None else type(args[index]).__name__
                    wanted = "bools, integers or floats of up to 64 bits, or complex numbers"
                    raise TypeError(f"argument '{param.arg}' of {self._name} needs {wanted}, not {given}")
            declared = catalogue.type(held, definition.span(param.annotation))
            params.append(nodes.Param(layout.spans[index], param.arg, index in layout.arrays, declared))
        dimensions = {layout.params[index].arg: count for index, count in layout.shaped.items()}
        extent = nodes.NamedType(span, "i32", None)
        for name, count in dimensions.items():
            params += [nodes.Param(span, extent_name(name, axis), False, extent) for axis in range(count)]
        for each in self._workgroup:
            if isinstance(each, str) and each not in constants:
                note = suggest(each, constants) or f"declare it as {each}: loomc.Const"
                raise CompileError(f"the workgroup size '{each}' is no Const parameter of {self._name}", span, note)
        sizes = [catalogue.constant(constants.get(each, each), span) for each in self._workgroup]
        objects = [index for index in (*layout.records, *layout.absent) if index < layout.count]
        operands = {layout.params[index].arg: _operand(layout, index, args, catalogue) for index in objects}
        body = translate_body(catalogue, definition, constants, operands)
        kernel = nodes.Function(span, definition.tree.name, params, None, body, sizes)
        definitions = catalogue.definitions
        if self._zero_bounds:
            kernel = kernel._replace(zero_bounds=True)
            helpers = {name: each for name, each in definitions.items() if isinstance(each, nodes.Function)}
            definitions = definitions | {name: each._replace(zero_bounds=True) for name, each in helpers.items()}
        lower = functools.partial(semantics.lower, kernel, definitions, dimensions)
        tree = [kernel, *definitions.values()]
        job = Job(span.source, "python", self._options, (), lower, _without_places(tree), _places(tree))
        module = build_module(job, self._cache)
        if len(module[kernel.name]._buffers) > len(layout.arrays) and not self._tabled:
            note = 'give loomc.jit the extents as lattice=(...), or neighbors="table"'
            raise CompileError(f"{self._name} uses lattice builtins, and has no lattice", span, note)
        return _Specialization(module, module[kernel.name], catalogue.guards)


def _unpickled(text: str, function: FunctionType, *settings: Any) -> Function:
    """cloudpickle sends a function's code without its file."""
    history.received.add(text)
    return Function(function, *settings)


def _operand(layout: _Layout, index: int, args: Sequence[Any], catalogue: Catalogue) -> Operand:
    """What a parameter, or a field of one, holds in the kernel's body."""
    if index in layout.absent or index in layout.deciding:
        return catalogue.constant(args[index], layout.spans[index]) if is_data(args[index]) else Known(args[index])
    if index not in layout.records:
        return nodes.Name(layout.spans[index], layout.params[index].arg)
    kind, fields = layout.records[index]
    return Record(kind, {name: _operand(layout, at, args, catalogue) for name, at in fields.items()})


def _with_tables(signature: inspect.Signature) -> inspect.Signature:
    """A lattice's tables follow the function's own parameters. A call needs only those that the kernel reads."""
    added = [name for name in TABLES if name not in signature.parameters]
    tables = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in added]
    return signature.replace(parameters=sorted([*signature.parameters.values(), *tables], key=lambda each: each.kind))


def _without_places(tree: Any) -> str:
    """Print a tree without its source locations, so that moving a function does not change its cache key."""
    return "".join(
        f"{type(node).__name__}{[... if isinstance(each, (tuple, list)) else each for each in node]}"
        for node in nodes.walk(tree)
    )


def _places(tree: Any) -> tuple[Position, ...]:
    spans = (node.span for node in nodes.walk(tree) if hasattr(node, "span"))
    return tuple([(each.source.name, *each.source.position(each.start)) for each in spans])


@overload
def jit(function: Callable[..., Any], /) -> Function: ...
@overload
def jit(
    *, workgroup: int | str | Sequence[int | str] = ..., cache: bool = ..., **options: Any
) -> Callable[[Callable[..., Any]], Function]: ...
def jit(function: Any = None, /, *, workgroup: Any = 256, cache: bool = True, **options: Any) -> Any:
    """Turn a Python function into a kernel, which is compiled when it is first called.

    `workgroup` is the workgroup's size in up to three dimensions, each a number or the name of a Const parameter. With
    `bounds="zero"`, an index out of range reads zero and writes nothing, rather than raising IndexError. A helper's
    `gradient` is a function of its arguments and of the gradient of its result, which returns theirs. The other
    options are those of `loomc.compile`, except `entry`, `defines` and `include`.
    """
    if function is None:
        return functools.partial(Function, workgroup=workgroup, cache=cache, options=options)
    return Function(function, workgroup, cache, options)
