"""Gathers the stages of a running program's pipeline into one kernel, with their arguments as its push constants."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from loomc import DeviceArray
from loomc.frontends.flow.execution import kinds
from loomc.frontends.flow.values import Exact, Fault, Function, Stage, article, f32
from loomc.frontends.kernels import nodes
from loomc.script import arrays
from loomc.script.algorithms import joined
from loomc.script.arrays import GpuArray
from loomc.script.context import Host
from loomc.script.kernels import LoadedKernel

#: Every device has room for 32 f32s.
_MOST_SCALARS = 24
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


class Fusion:
    def __init__(self, host: Host, compiled: dict[str, LoadedKernel]) -> None:
        self._host, self._compiled = host, compiled
        self._clear()

    def _clear(self) -> None:
        self._stages: list[nodes.Call] = []
        self._params: dict[str, tuple[nodes.Param, Any]] = {}
        #: The stages as text, which tells their kernel from every other.
        self._key: list[object] = []

    def add(self, value: Any, stage: Stage) -> Any:
        """Gives the array that the stages so far start from. It is another if they could not take this one."""
        if not self._stages and stage.node.name in ("float", "f32") and not arrays.is_resident(value):
            value = GpuArray(self._host.device.array(arrays.rounded(value)))
        stage = stage._replace(args=tuple(map(_plain, stage.args)))
        captured = {name: each for arg in stage.args for name, each in self._captured(arg).items()}
        # A push constant is a float, so an int that may be divided as one is compiled in.
        integers = {name: int(each) for name, each in captured.items() if isinstance(each, int)}
        if not (integers and any(self._divides(each.node) for each in stage.args if isinstance(each, Function))):
            integers = {}
        captured = {name: each for name, each in captured.items() if name not in integers}
        if self._params.keys() & captured.keys() or len(self._params) + len(stage.args) + len(captured) > _MOST_SCALARS:
            value = self.apply(value)
        for name, each in captured.items():
            self._params[name] = nodes.Param(stage.node.span, name, False, None), each
        self._key += [stage.node.name, *captured, integers]
        args = [self._argument(stage, index) for index in range(len(stage.args))]
        args = _with_literals(args, integers) if integers else args
        self._stages.append(stage.node._replace(args=args))
        return value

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

    def _argument(self, stage: Stage, index: int) -> nodes.Expression:
        node, value = stage.node.args[index], stage.args[index]
        if isinstance(value, Function):
            self._key.append(("fn", value.node.span.text, isinstance(value.node, nodes.Function)))
            return nodes.Name(node.span, value.node.name) if isinstance(value.node, nodes.Function) else value.node
        if not isinstance(value, (int, float)):
            raise Fault(f"a stage's argument must be a number or a function, not {article(value)}")
        definition = self._host.unit.definitions.get(stage.node.name)
        declared = definition.params[index + 1 : index + 2] if definition else []
        is_exponent = stage.node.name == "pow" and abs(value) <= _MOST_EXPONENT and not value % 1
        is_divided = isinstance(value, int) and not (declared and declared[0].type) and self._divides(definition)
        if isinstance(node, nodes.Literal) or is_exponent or is_divided:
            value = int(value) if isinstance(value, int) else value
            self._key.append(value)
            return nodes.Literal(node.span, value)
        name = f"argument_{len(self._params)}_"
        self._params[name] = nodes.Param(node.span, name, False, declared[0].type if declared else None), value
        self._key.append((name,))
        return nodes.Name(node.span, name)

    def apply(self, value: Any) -> Any:
        """Run the stages so far, and start again."""
        if not self._stages:
            return value
        host, key = self._host, repr(self._key)
        if key not in self._compiled:
            params = [param for param, _ in self._params.values()]
            pipeline = nodes.Pipeline(self._stages[0].span, "stream", params, self._stages)
            self._compiled[key] = host.kernels.compile(pipeline, key)
        loaded, source = self._compiled[key], arrays.to_device(host.device, value)
        scalars = loaded.scalars([each for _, each in self._params.values()])
        self._clear()

        def through(data: DeviceArray) -> DeviceArray:
            out = host.device.empty(data.size)
            loaded.kernel(data, out, *scalars, threads=out.size)
            return out

        # A pipeline's kernel numbers its elements along one row of workgroups, which some devices keep short.
        most = host.backend.limits.max_groups[0] * loaded.kernel.workgroup_size[0]
        if source.size <= most:
            return GpuArray(through(source))
        pieces = [through(joined((source, at, min(most, source.size - at)))) for at in range(0, source.size, most)]
        return GpuArray(joined(*((each, 0, each.size) for each in pieces)))
