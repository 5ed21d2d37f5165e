"""Turns the elementwise stages of a running program's pipelines into operations on device arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

import loomc
from loomc.frontends.flow.execution import kinds
from loomc.frontends.flow.kernels import FlowKernels
from loomc.frontends.flow.loader import Unit
from loomc.frontends.flow.values import Exact, Fault, Function, Stage, article, f32
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.expressions import Binding
from loomc.frontends.kernels.functions import Kernels
from loomc.frontends.kernels.statements import Statements
from loomc.frontends.request import Request
from loomc.frontends.typed.program import Program
from loomc.frontends.typed.terms import Term
from loomc.ir import F32
from loomc.jit import layouts
from loomc.jit.fusion import evaluation
from loomc.jit.fusion.nodes import Scalar
from loomc.script import arrays
from loomc.script.arrays import GpuArray
from loomc.script.context import Host
from loomc.script.kernels import as_argument
from loomc.support.diagnostics import Source

#: A whole exponent up to this is compiled in, since a kernel then takes a negative base even under `--fp fast`.
_MOST_EXPONENT = 64


def _plain(value: Any) -> Any:
    """A kernel's float has no further digits."""
    return f32(value) if type(value) is Exact else value


def _kind_among(known: Mapping[str, tuple[kinds.Kind]], name: nodes.Name) -> tuple[kinds.Kind] | None:
    return known.get(name.text)


def _with_literals(node: Any, numbers: Mapping[str, int]) -> Any:
    """An expression, or a list of them, with numbers in place of some names."""
    if isinstance(node, nodes.Name):
        return nodes.Literal(node.span, numbers[node.text]) if node.text in numbers else node
    if isinstance(node, nodes.Call):
        return node._replace(args=_with_literals(node.args, numbers))
    if isinstance(node, list):
        return [_with_literals(each, numbers) for each in node]
    if isinstance(node, nodes.Expression):
        return type(node)(*(_with_literals(each, numbers) for each in node))
    return node


class _Call(NamedTuple):
    """A stage whose arguments are literals, functions, or the names of numbers that the kernel is given."""

    node: nodes.Call
    names: list[str]
    #: The stage as text, which tells it from every other.
    key: str


def _lower(unit: Unit, text: str, calls: Mapping[str, _Call], request: Request) -> ModuleOp:
    """A fused kernel, whose calls of stages are lowered as the program's own code, with the program's names."""
    program = Program(request.report)
    own, generated = FlowKernels(unit, program, request), Unit(Source("<stream>", text), ()).definitions
    own.constants.quiet = True
    (kernel,) = [each for each in generated.values() if isinstance(each, nodes.Function)]
    last = [each for each in nodes.find(kernel.body, nodes.Call) if each.name in calls][-1]

    class Lowering(Statements):
        def call(self, node: nodes.Call, first: Sequence[Term] = ()) -> Term | None:
            if node.name not in calls:
                return super().call(node, first)
            (stage, names, _), (element, *args) = calls[node.name], map(self.term, node.args)
            lower = own.lowering(own, self.b)
            lower.names = {name: Binding(arg, stage.span) for name, arg in zip(names, args, strict=True)}
            with own._top_level_rules():
                result = lower.pipe(element, [stage])
            self.b.span = stage.span
            return self.b.coerce(result, F32, "a pipeline's result") if node is last else result

    class Fused(Kernels):
        lowering = Lowering

    Fused(generated, program).kernel(kernel)
    return program.module


class Stages:
    def __init__(self, host: Host) -> None:
        self._host, self._compiled = host, dict[str, loomc.Kernel]()
        #: The name that an operation calls each stage by, under its key, and the latest use of each.
        self._names: dict[str, str] = {}
        self._calls: dict[str, _Call] = {}

    def apply(self, value: Any, stage: Stage) -> GpuArray:
        """The stage's result, which is not evaluated yet."""
        device = self._host.device
        if stage.node.name in ("float", "f32") and not arrays.is_resident(value):
            value = GpuArray(device.array(arrays.rounded(value)))
        stage = stage._replace(args=tuple(map(_plain, stage.args)))
        captured = {name: each for arg in stage.args for name, each in self._captured(arg).items()}
        # A push constant is a float, so an int that may be divided as one is compiled in.
        integers = {name: int(each) for name, each in captured.items() if isinstance(each, int)}
        if not (integers and any(self._divides(each.node) for each in stage.args if isinstance(each, Function))):
            integers = {}
        scalars = {name: self._scalar(stage, each) for name, each in captured.items() if name not in integers}
        key: list[object] = [stage.node.name, *scalars, integers]
        args = [self._argument(stage, index, scalars, key) for index in range(len(stage.args))]
        node = stage.node._replace(args=_with_literals(args, integers) if integers else args)
        name = self._names.setdefault(repr(key), f"stage{len(self._names)}")
        self._calls[name] = _Call(node, list(scalars), repr(key))
        source = arrays.to_device(device, value)
        source = source if source.ndim == 1 else source.reshape(-1)
        text = f"{name}({', '.join(f'{{{at}}}' for at in range(1 + len(scalars)))})"
        operands: list[evaluation.Operand] = [source, *scalars.values()]
        return GpuArray(evaluation.apply(device, text, operands, source.shape, arrays.F32, self._compile))

    def _compile(self, text: str) -> loomc.Kernel:
        if text not in self._compiled:
            calls = {name: each for name, each in self._calls.items() if f" {name}(" in text}
            identity = repr([text, *(each.key for each in calls.values())])
            lower = partial(_lower, self._host.unit, text, calls)
            self._compiled[text] = self._host.kernels.compile("elementwise", lower, identity)
        return self._compiled[text]

    def _scalar(self, stage: Stage, value: Any, declared: nodes.Type | None = None) -> Scalar:
        """A number in the type that is declared for it, or else as an f32."""
        name = (
            (self._host.unit.type_name(declared.text) or declared.text) if isinstance(declared, nodes.NamedType) else ""
        )
        name = name if name in layouts.SCALARS else "f32"
        try:
            number: Any = layouts.numbers(as_argument(value, {"type": name}), layouts.SCALARS[name])[()]
        except layouts.Mismatch as problem:
            raise Fault(f"an argument of the stage '{stage.node.name}' {problem}") from None
        return Scalar(number)

    def _captured(self, function: Any) -> dict[str, Any]:
        """The numbers around a lambda that it uses. The compiler sees to the other top-level names."""
        if not isinstance(function, Function) or not isinstance(function.node, nodes.Lambda):
            return {}
        found, machine = {}, self._host.machine
        own = {param.name for param in function.node.params}
        for node in nodes.walk(function.node.body):
            if isinstance(node, nodes.Name) and node.text not in own:
                value = function.captured.get(node.text, machine.peek(node.text))
                if isinstance(value, (int, float)):
                    found[node.text] = _plain(value)
                elif value is not machine.peek(node.text) or isinstance(value, Function):
                    culprit = f"'{node.text}', which is {article(value)}"
                    raise Fault(f"a stage runs on the device, so it cannot use {culprit}")
        return found

    def _divides(self, function: nodes.Definition | nodes.Lambda | None) -> bool:
        """Whether a stage's function, or one that it calls, has a division that may be of ints."""
        if not isinstance(function, (nodes.Function, nodes.Lambda)):
            return False
        definitions, reached = self._host.unit.definitions, [function]
        floats = {param.name for param in function.params[:1]}
        for each in reached:
            body = each.body if isinstance(each, nodes.Function) else []
            element = dict.fromkeys(floats - kinds.declared_in(body) if each is function else (), (float,))
            inference = kinds.Inference(lambda name: name not in definitions, partial(_kind_among, element))
            inference.kinds = dict(inference.solve(body, [param.name for param in each.params]))
            for node in nodes.walk(each.body):
                if isinstance(node, nodes.Assign) and node.operator:
                    node = nodes.Binary(node.span, node.operator, node.target, node.value)
                if isinstance(node, nodes.Binary) and node.operator == "/" and inference.of(node) is not float:
                    return True
                called = definitions.get(node.name) if isinstance(node, nodes.Call) else None
                if isinstance(called, nodes.Function) and not any(called is other for other in reached):
                    reached.append(called)
        return False

    def _argument(self, stage: Stage, index: int, scalars: dict[str, Scalar], key: list[object]) -> nodes.Expression:
        """What stands for an argument in the kernel. It adds to `scalars` and to `key`."""
        node, value = stage.node.args[index], stage.args[index]
        if isinstance(value, Function):
            key.append(("fn", value.node.span.text, isinstance(value.node, nodes.Function)))
            return nodes.Name(node.span, value.node.name) if isinstance(value.node, nodes.Function) else value.node
        if not isinstance(value, (int, float)):
            raise Fault(f"a stage's argument must be a number or a function, not {article(value)}")
        definition = self._host.unit.definitions.get(stage.node.name)
        declared = definition.params[index + 1 : index + 2] if definition else []
        is_exponent = stage.node.name == "pow" and abs(value) <= _MOST_EXPONENT and not value % 1
        is_divided = isinstance(value, int) and not (declared and declared[0].type) and self._divides(definition)
        if isinstance(node, nodes.Literal) or is_exponent or is_divided:
            value = int(value) if isinstance(value, int) else value
            key.append(value)
            return nodes.Literal(node.span, value)
        name = f"argument_{index}_"
        scalars[name] = self._scalar(stage, value, declared[0].type if declared else None)
        key.append((name,))
        return nodes.Name(node.span, name)
