"""The state of a running .flow program: its names, its builtins and its limits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

from loomc.frontends.flow import library, values
from loomc.frontends.flow.annotations import Annotations
from loomc.frontends.flow.execution import kinds, shortcuts
from loomc.frontends.flow.execution.failures import ForKernels, Locator, Stopped, Unavailable
from loomc.frontends.flow.execution.kinds import Kind
from loomc.frontends.flow.execution.writer import Site, demangle, mangle
from loomc.frontends.flow.loader import Unit
from loomc.frontends.flow.operators import BINARY
from loomc.frontends.flow.values import UNSET, Fault, Function, Record, Stage
from loomc.frontends.kernels import intrinsics, nodes
from loomc.support import limits
from loomc.support.diagnostics import CompileError, Span, plural, suggest
from loomc.support.stack import recursive

#: What a local holds until it is bound.
UNBOUND = object()


class World(Protocol):
    """What a program has when it is run for its own sake. With one, it may take any number of steps."""

    #: What its builtins may raise beside `Fault`.
    errors: tuple[type[Exception], ...]

    def launch(self, kernel: values.KernelName, *args: Any) -> Any: ...

    def pipe(self, source: Any, stages: list[Stage]) -> Any: ...

    def refusal(self, name: str) -> str | None:
        """Why there is no such builtin, if it is one that programs may expect."""


class _Lazily(dict[str, Any]):
    def __init__(self, compute: Callable[[str], Any]) -> None:
        self.compute = compute

    def __missing__(self, key: str) -> Any:
        if not key.startswith("g_"):
            raise KeyError(key)
        return self.setdefault(key, self.compute(demangle(key)))


class Machine(ABC):
    """What the translator and the translated code use. `Interpreter` supplies the methods that run the translator."""

    def __init__(
        self,
        unit: Unit,
        builtins: Mapping[str, library.Builtin],
        names: Mapping[str, Any],
        output: Callable[[str], object],
        world: World | None = None,
        compute: Callable[[str], Any] | None = None,
    ) -> None:
        """Where the top level is not run, `compute` gives the value of one of its names, or raises KeyError."""
        self.unit, self.builtins, self.output, self.world = unit, builtins, output, world
        self.annotations = Annotations(unit, self.evaluate, self.spend, world is None)
        self.most_depth = limits.FLOW_RUN_CALL_DEPTH if world else limits.FLOW_CALL_DEPTH
        self.operators = BINARY | ({} if world else {"+": self._metered_add})
        #: The place and the depth of the last call of a builtin that is not an ordinary one.
        self.span: Span | None = None
        self.depth = 0
        self._steps = limits.FLOW_STEPS
        self._callbacks = 0
        self._constants: dict[int, str] = {}
        self._prepared: dict[str, library.Builtin] = {}
        self._namespace: dict[str, Any] = _Lazily(compute) if compute else {}
        self._namespace.update(shortcuts.NAMES, M=self, UNBOUND=UNBOUND, UNSET=UNSET, TYPED=self.annotations.typed)
        self._namespace["F"] = memoryview(bytearray(4)).cast("f")
        self._locator = Locator(self._namespace, (MemoryError, *(world.errors if world else ())))
        if not world:
            lets = (each for each in unit.statements if isinstance(each, nodes.Let))
            self._locator.streams = {each.name for each in lets if each.kind == "stream"}
        names = {"none": None, **names}
        for name, value in names.items():
            self.set(name, value)
        #: The top level's names, the type that each is declared with, and what each is known to hold.
        self.variables = kinds.declared_in(unit.statements) | set(names)
        self.types = {each.name: each.type for each in unit.statements if isinstance(each, nodes.Let)}
        self.kinds: Mapping[str, Kind] = {}
        if not compute:
            unknown = {*names, *unit.definitions, *kinds.assigned_by_functions(unit, self.variables)}
            self.kinds = self._inference((), lambda name: None).solve(unit.statements, unknown)

    @abstractmethod
    def evaluate(self, expression: nodes.Expression) -> Any: ...

    @abstractmethod
    def closure(
        self, node: nodes.Lambda, captured: Sequence[str], unset: Container[str], within: Site | None
    ) -> Callable[..., Function]:
        """What makes a lambda's value from the values that it captures."""

    @abstractmethod
    def _translate(self, node: nodes.Function | nodes.Pipeline, unset: Container[str]) -> Callable[..., Any]: ...

    def get(self, name: str) -> Any:
        return self._namespace[mangle("g", name)]

    def set(self, name: str, value: Any) -> None:
        """Only for the names that the interpreter was made with."""
        self._namespace[mangle("g", name)] = value

    def _inference(self, own: Container[str], outer: Callable[[nodes.Name], tuple[Kind] | None]) -> kinds.Inference:
        hiding = (own, self.variables, self.unit.definitions)
        return kinds.Inference(lambda name: not any(name in each for each in hiding), outer)

    # What the translator asks for

    def constant(self, value: object) -> str:
        """The name by which translated code can reach a value."""
        name = self._constants.setdefault(id(value), f"k{len(self._constants)}")
        self._namespace[name] = value
        return name

    def function(self, node: nodes.Function | nodes.Pipeline) -> str:
        """The name of a function's code. A pipeline's code gives its stages."""
        name = mangle("f", node.name)

        def first_call(*args: Any) -> Any:
            if self._namespace[name] is first_call:
                self._namespace[name] = self._translate(node, ())
            return self._namespace[name](*args)

        self._namespace.setdefault(name, first_call)
        return name

    def builtin(self, name: str) -> library.Builtin:
        if name not in self._prepared:
            function = self.annotations.keeping_types(name, self.builtins[name])
            self._prepared[name] = function if self.world else partial(self._metered, name, function)
        return self._prepared[name]

    # What translated code calls

    def spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0 and not self.world:
            raise Stopped(f"stopped after {limits.FLOW_STEPS:,} steps at compile time: does this ever end?")

    def _metered(self, name: str, function: library.Builtin, *args: Any) -> Any:
        result = function(*args)
        self.spend(library.cost(name, args, result))
        return result

    def _metered_add(self, a: Any, b: Any) -> Any:
        result = BINARY["+"](a, b)
        if type(result) is str:
            self.spend(len(result) >> 6)
        return result

    def too_deep(self) -> None:
        raise Stopped(f"calls are nested more than {self.most_depth:,} deep: does this ever end?")

    def peek(self, name: str) -> Any:
        return self._namespace.get(mangle("g", name), UNBOUND)

    def variable_or_function(self, name: str) -> Any:
        try:
            return self.get(name)
        except KeyError:
            return self.function_value(name)

    def function_value(self, name: str) -> Function | values.KernelName:
        node = self.unit.definitions[name]
        if isinstance(node, nodes.Function) and not nodes.is_kernel(node):
            return Function(node, self._namespace[self.function(node)], self._call_back, {})
        return values.KernelName(name)

    def code_of(self, value: Any, count: int) -> Callable[..., Any]:
        """What a call of a value with this many arguments runs."""
        if isinstance(value, values.KernelName) and (world := self.world):
            return lambda depth, *args: world.launch(value, *args)
        if not isinstance(value, Function):
            raise Fault(f"this is {values.article(value)}, not a function")
        if count != len(value.node.params):
            title = f"'{value.node.name}'" if isinstance(value.node, nodes.Function) else "this function"
            raise Fault(f"{title} takes {plural(len(value.node.params), 'argument')}, not {count}")
        return value.code

    def _call_back(self, function: Function, args: Sequence[Any]) -> Any:
        """A call from a builtin uses the C stack, so it has the lower limit however the program is run."""
        if self._callbacks >= limits.FLOW_CALL_DEPTH:
            raise Stopped(f"calls from builtins are nested more than {limits.FLOW_CALL_DEPTH} deep")
        depth = self.depth
        self._callbacks += 1
        try:
            code = self.code_of(function, len(args))
            return (code if self._callbacks % 16 else recursive(code))(depth + 1, *args)
        finally:
            self._callbacks -= 1
            self.depth = depth

    def caught(self, error: Exception) -> Record | None:
        """What `try` gives for an error, if it is one that it catches."""
        located = self._locator.locate(error, None)
        if located is None or isinstance(located, (Stopped, Unavailable)):
            return None
        self.spend(100)
        return values.outcome(None, located.diagnostic.message)

    def print(self, separator: str, *pieces: Any) -> float:
        text = separator.join(map(values.show, pieces))
        self.spend(2000 + 4 * len(text))
        self.output(text)
        return 0.0

    def unknown_function(self, name: str) -> CompileError:
        if not self.world and (name in self.unit.foreign or library.is_host_builtin(name)):
            note = "the compiler runs a program only to build its kernels: it has no files or devices"
            return Unavailable(f"'{name}' is not available at compile time", None, note)
        if self.world and (reason := self.world.refusal(name)):
            return CompileError(reason)
        if name in intrinsics.NAMES:
            return ForKernels(f"only a kernel can call '{name}'")
        known = [*self.unit.definitions, *self.builtins, "print"]
        return CompileError(f"unknown function '{name}'", None, suggest(name, known))
