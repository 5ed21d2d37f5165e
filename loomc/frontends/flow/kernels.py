"""The kernels of a .flow file that are not emitted: its top-level constants, pipelines and streams."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from loomc.frontends.flow.constants import Constants, from_host
from loomc.frontends.flow.loader import Unit
from loomc.frontends.flow.printing import Printing
from loomc.frontends.kernels import intrinsics, nodes
from loomc.frontends.kernels.expressions import Binding
from loomc.frontends.kernels.functions import DEFAULT_WORKGROUP, Kernels
from loomc.frontends.kernels.inference import Inferring
from loomc.frontends.request import Request
from loomc.frontends.typed.program import Program
from loomc.frontends.typed.terms import Const, Ref, Term
from loomc.ir import F32, types
from loomc.support.diagnostics import CompileError


class FlowKernels(Kernels):
    lowering: type[Printing] = Printing

    def __init__(self, unit: Unit, program: Program, request: Request) -> None:
        super().__init__(unit.definitions, program)
        self.constants = Constants(unit, request, self._fold)
        self.unit, self._checking = unit, request.checking
        self._values: dict[str, Term | Ref] = {}
        self.at_top_level, self.whole_floats = False, set[Term]()
        self._instances_at = {False: self._instances, True: self._instances.copy()}

    @contextmanager
    def _top_level_rules(self) -> Iterator[None]:
        """A function that both a stream and a `kernel fn` call is compiled for each."""
        saved = self.at_top_level
        self.at_top_level, self._instances = True, self._instances_at[True]
        try:
            yield
        finally:
            self.at_top_level, self._instances = saved, self._instances_at[saved]

    def names(self) -> Iterable[str]:
        return self.constants.lets

    def type_name(self, name: str) -> str:
        return self.unit.type_name(name) or name

    def constant(self, name: nodes.Name) -> Term | Ref | None:
        if name.text in self.constants.lets and name.text not in self._values:
            self._values[name.text] = self.constants.compute(name.text, name.span, self.evaluate)
        return self._values.get(name.text)

    def evaluate(self, let: nodes.Let) -> Term | Ref:
        lower = self.top_level()
        declared = let.type and lower.type(let.type)
        if let.kind == "shared" and declared:
            return self.shared(let, declared)
        if let.value and self._is_plain(let):
            with self._top_level_rules():
                term = lower.term(let.value)
        else:
            lower.b.span = let.span
            term = from_host(lower.b, self.constants.run(let))
        return lower.b.coerce(term, declared, f"the value of '{let.name}'") if declared else term

    def _is_plain(self, let: nodes.Let) -> bool:
        """Plain arithmetic has a kernel's types, and keeps every digit. The rest needs the interpreter."""
        names = [self.type_name(node.name) for node in nodes.walk(let) if isinstance(node, nodes.Call)]
        return all(
            isinstance(self.definitions[name], nodes.Struct) if name in self.definitions else name in intrinsics.NAMES
            for name in names
        )

    def _fold(self, let: nodes.Let) -> Const | None:
        try:
            term = self.evaluate(let) if let.value and self._is_plain(let) else None
        except CompileError:
            # The interpreter has values that kernels lack, such as strings.
            return None
        return term if isinstance(term, Const) else None

    def stream(self, node: nodes.Let) -> None:
        """A stream's pipeline. A name that only a run of the program can tell becomes a parameter."""
        assert isinstance(node.value, nodes.Pipe)
        stages, lets = node.value.stages, self.constants.lets
        args = [stage.args for stage in stages]
        mentioned = {each.text: each for each in nodes.walk(args) if isinstance(each, nodes.Name)}
        late = [each for name, each in mentioned.items() if name in lets and self.constants.depends_on_data(name)]
        whole = next((each for each in late if lets[each.text].kind == "stream"), None)
        if whole is None:
            params = [nodes.Param(each.span, each.text, False, None) for each in late]
            self.pipeline(nodes.Pipeline(node.span, node.name, params, stages))
        elif not self._checking:
            problem = f"a stage's argument cannot use the whole stream '{whole.text}'"
            raise CompileError(problem, whole.span, "compute it in a let first")

    def pipeline(self, node: nodes.Pipeline) -> None:
        taken = {param.name for param in node.params}
        input_, output = (name + "_" * (name in taken) for name in ("input", "output"))
        arrays = [nodes.Param(node.span, input_, False, None), nodes.Param(node.span, output, True, None)]
        value_types = [self.top_level().type(param.type) if param.type else F32 for param in node.params]
        kernel = self.program.kernel(node.name, [DEFAULT_WORKGROUP], node.span)
        read = self.interface(kernel, arrays + node.params, [types.array(F32)] * 2 + value_types)

        def build(b: Inferring) -> None:
            source, target, *args = read(b)
            lower = self.lowering(self, b)
            lower.only_checks = self._checking
            lower.names = {param.name: Binding(arg, param.span) for param, arg in zip(node.params, args, strict=True)}
            index = b.part(b.ir.builtin("global_invocation_id"), 0)
            count = intrinsics.call_shared(b, "min", [lower.length(each) for each in (source, target)], "min")

            def element() -> None:
                result = lower.pipe(b.load(b.index(source, index)), node.stages)
                b.span = node.stages[-1].span
                place = b.index(target, index)
                assert isinstance(place, Ref)
                b.store(place, b.coerce(result, F32, "a pipeline's result"))

            b.branch(b.binary("<", index, count), element)
            b.finish()

        with self._top_level_rules():
            self.infer(kernel, lambda hints: (), build)
