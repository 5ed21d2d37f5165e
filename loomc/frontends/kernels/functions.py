"""Builds kernels, and a typed copy of each ordinary function for each way that they call it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from loomc.dialects import loom
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.inference import Hints, Inferring
from loomc.frontends.kernels.statements import Statements
from loomc.frontends.typed.program import Program, check_type
from loomc.frontends.typed.terms import Const, Ref, Term
from loomc.ir import BOOL, F32, I32, U32, Array, Block, Field, Op, Type, Value, constants, types
from loomc.support import limits
from loomc.support.diagnostics import CompileError, FatalError, Note, Span, causes_of, plural

DEFAULT_WORKGROUP = 256
#: Each round of inference follows one more link in a chain of weak variables.
_ROUNDS = 12
_MOST_NOTES = 5

_T = TypeVar("_T")
#: Whether an argument is weak, and the facts about it.
_Known = tuple[bool, Hashable]


class _Instance(NamedTuple):
    function: loom.FuncOp
    #: What it returns, if that is always one constant.
    constant: Const | None
    #: The positions of the weak arguments that decide its result's type.
    follows: list[int]
    #: The positions of those that it may take below zero.
    signed: list[int]
    #: Its own weak declarations that decide the type of a result that is a float or a list.
    open: frozenset[Span]
    #: What is known of its result.
    facts: Hashable


def _built_in(arg: Term | Ref) -> object:
    """What tells apart a function's copies for a constant or a whole global, which are built in. Otherwise None."""
    if isinstance(arg, Const):
        return arg.type, constants.key(arg.value)
    return arg.pointer if isinstance(arg, Ref) and isinstance(arg.pointer.op, loom.GlobalOp) else None


class Kernels:
    """A language subclasses this for its top-level names, and for what its expressions and conversions add."""

    lowering = Statements
    builder = Inferring

    def __init__(self, definitions: dict[str, nodes.Definition], program: Program) -> None:
        self.definitions = definitions
        self.program = program
        self._structs: dict[str, Type | None] = {}
        self._shared: dict[tuple[Span, Type], Ref] = {}
        self._instances: dict[object, _Instance] = {}
        self._calling: list[str] = []
        self._work = 0

    def spend(self, span: Span) -> None:
        self._work += 1
        if self._work > limits.KERNEL_OPS:
            problem = f"with its calls written out, this has more than {limits.KERNEL_OPS:,} expressions"
            raise FatalError(problem, span)

    def names(self) -> Iterable[str]:
        return ()

    def constant(self, name: nodes.Name) -> Term | Ref | None:
        """What a name means outside any function."""
        return None

    def type_name(self, name: str) -> str:
        return name

    def top_level(self) -> Statements:
        return self.lowering(self, self.builder(self.program))

    def shared(self, let: nodes.Let, held: Type) -> Ref:
        if (let.span, held) not in self._shared:
            variable = self.program.variable(let.name, types.pointer("workgroup", held), let.span)
            self._shared[let.span, held] = Ref(variable)
        return self._shared[let.span, held]

    def struct(self, node: nodes.Struct, wanted_at: Span) -> Type:
        if node.name not in self._structs:
            depth = list(self._structs.values()).count(None)
            if not 1 <= len(node.params) <= limits.MEMBERS or depth > limits.TYPE_DEPTH:
                bounds = f"1 to {limits.MEMBERS:,} fields, nested at most {limits.TYPE_DEPTH} deep"
                raise CompileError(f"a kernel's struct needs {bounds}", node.span)
            top, self._structs[node.name] = self.top_level(), None
            try:
                fields = [Field(each.name, top.type(each.type) if each.type else F32) for each in node.params]
            finally:
                del self._structs[node.name]
            self._structs[node.name] = check_type(types.struct(node.name, fields), node.span)
        made = self._structs[node.name]
        if made is None:
            raise CompileError(f"'{node.name}' cannot contain itself", wanted_at)
        return made

    def infer(
        self,
        function: loom.FuncOp,
        params: Callable[[Hints], Iterable[Type]],
        build: Callable[[Inferring], _T],
        given: Hints | None = None,
    ) -> _T:
        """Build a function until doing so leaves no new hint. In the last round nothing is weak any more."""
        hints = dict(given or {})
        for rounds_left in range(_ROUNDS, -1, -1):
            known = dict(hints)
            for op in function.body.contents():
                op.remove()
            function.set_blocks([Block(params(hints))])
            try:
                result = build(self.builder(self.program, function, hints, settled=not rounds_left))
                if hints == known:
                    break
            except CompileError:
                if hints == known:
                    raise
                # The rest of the function may need a declaration to stay signed, so that is decided last.
                unsigned = [key for key in hints.keys() - known.keys() if hints[key].kind == "u"]
                if len(known) + len(unsigned) < len(hints):
                    hints = {key: hint for key, hint in hints.items() if key not in unsigned}
        return result

    # Ordinary functions

    def call(self, b: Inferring, function: nodes.Function, args: Sequence[Term | Ref], span: Span) -> Term | None:
        if len(args) != len(function.params):
            problem = f"'{function.name}' takes {plural(len(function.params), 'argument')}, not {len(args)}"
            raise CompileError(problem, span, Note("it is defined here", function.span))
        b.span = span
        args = [self.passed(b, param, arg) for param, arg in zip(function.params, args, strict=True)]
        passed: list[Any] = [arg.pointer if isinstance(arg, Ref) else arg for arg in args if not _built_in(arg)]
        key = function.name, *map(_built_in, args), *(b.facts([arg]) for arg in args if isinstance(arg, Const))
        known = [(each in b.weak, b.facts([each])) for each in passed]
        names = [param.span for param, arg in zip(function.params, args, strict=True) if not _built_in(arg)]
        # No use in the callee may make an argument unsigned that can be negative here.
        hints: Hints = {("signed", name): I32 for name, each in zip(names, passed, strict=True) if b.stays_signed(each)}
        key += (*zip([each.type for each in passed], known, strict=True), *hints)
        # A function that uses scratch memory is right for one size of workgroup.
        key += (self.program.invocations if self.program.scratches else 0,)
        if key not in self._instances:
            self._instances[key] = self._instantiate(key, function, args, known, span, dict(hints))
        if (hint := b.hints.get(span)) and (own := self._instances[key].open):
            key += (hint,)
            if key not in self._instances:
                hints.update(dict.fromkeys(own, hint))
                self._instances[key] = self._instantiate(key, function, args, known, span, hints)
        callee, constant, follows, signed, own, result_facts = self._instances[key]
        for index in signed:
            b.keep_signed(passed[index])
        b.span = span
        values = [b.value(b.coerce(each, param.type)) for each, param in zip(passed, callee.body.params, strict=True)]
        call = b.call(callee, values)
        if not call.outputs:
            return constant
        if not callee.parameters and (rule := self.rule_of(function, function.gradient or callee.gradient)):
            self._attach(b, rule, callee, call, args)
        b.assume(call.result, result_facts)
        deciding = frozenset([span] if own else []).union(*(b.weak[passed[index]] for index in follows))
        return b.weaken(call.result, deciding)

    def rule_of(self, function: nodes.Function, name: str) -> nodes.Function | None:
        """A helper's rule for gradients, which it calls by this name."""
        found = self.definitions.get(name)
        if name and (not isinstance(found, nodes.Function) or nodes.is_kernel(found)):
            raise CompileError(f"there is no function '{name}' to be this one's gradient", function.span)
        return found if isinstance(found, nodes.Function) else None

    def _attach(
        self, b: Inferring, rule: nodes.Function, callee: loom.FuncOp, call: Op, args: list[Term | Ref]
    ) -> None:
        """Build a rule as if it were called here, with the helper's result standing for that result's gradient."""
        if rule.name in self._calling:
            return
        if len(rule.params) != len(args) + 1:
            raise CompileError("a rule takes its helper's arguments and then the gradient of its result", rule.span)
        assert call.span
        result, made = self.call(b, rule, [*args, call.result], call.span), call.rest()[-1]
        if not isinstance(result, Value) and not (isinstance(result, Const) and not any(constants.lanes(result.value))):
            raise CompileError("a rule must return zero, or compute its result from its last parameter", rule.span)
        assert isinstance(made, loom.CallOp)
        callee.gradient = made.callee
        callee.parameters = (*(at for at, arg in enumerate(args) if not _built_in(arg)), len(args))
        made.remove()

    def passed(self, b: Inferring, param: nodes.Param, arg: Term | Ref) -> Term | Ref:
        """An argument as its parameter takes it."""
        if param.type is None:
            return arg
        wanted = self.top_level().type(param.type, buffer=True)
        any_length = isinstance(wanted, Array) and not wanted.sized and isinstance(arg.type, Array)
        if arg.type is wanted or (any_length and arg.type.part(0) is wanted.part(0)):
            return b.cast(arg, types.scalar_of(wanted)) if isinstance(arg, Value) and arg in b.weak else arg
        if isinstance(arg, Ref):
            raise b.error(f"argument '{param.name}' must be {wanted}, not {arg.type}")
        return b.coerce(arg, wanted, f"argument '{param.name}'")

    def _instantiate(
        self,
        key: Hashable,
        node: nodes.Function,
        args: Sequence[Term | Ref],
        known: list[_Known],
        span: Span,
        hints: Hints,
    ) -> _Instance:
        if node.name in self._calling:
            raise CompileError(f"'{node.name}' calls itself, and a GPU has no stack for that", span)
        if len(self._calling) >= limits.CALL_DEPTH:
            raise CompileError(f"calls are nested more than {limits.CALL_DEPTH} deep", span)
        passed = [(param, arg) for param, arg in zip(node.params, args, strict=True) if not _built_in(arg)]
        # The dot keeps its symbol apart from every kernel's.
        function = self.program.function(f"fn.{node.name}", (), node.span, exact=node.exact)

        def params(hints: Hints) -> Iterator[Type]:
            for param, arg in passed:
                type_, hint = arg.pointer.type if isinstance(arg, Ref) else arg.type, hints.get(param.span)
                yield types.with_scalar(type_, types.scalar_of(self.program.concrete(hint))) if hint else type_

        def build(b: Inferring) -> _Instance:
            meanings: dict[str, Term | Ref] = {}
            for (param, arg), value, (is_weak, facts) in zip(passed, function.body.params, known, strict=True):
                undecided = is_weak and param.span not in b.hints
                meanings[param.name] = Ref(value) if isinstance(arg, Ref) else b.weaken(value, [param.span] * undecided)
                b.assume(value, facts)
            lower = self.lowering(self, b)
            lower.function(node, [meanings.get(param.name, arg) for param, arg in zip(node.params, args, strict=True)])
            result = lower.finish()
            deciding = b.weak.get(result, frozenset())
            follows = [index for index, (param, _) in enumerate(passed) if param.span in deciding]
            signed = [index for index, value in enumerate(function.body.params) if b.stays_signed(value)]
            is_open = result and (result.type.kind == "f" or result.type.has_reference)
            own = deciding - {param.span for param, _ in passed} if is_open else frozenset()
            constant = result if isinstance(result, Const) else None
            return _Instance(function, constant, follows, signed, own, lower.result_facts)

        self._calling.append(node.name)
        try:
            return self.instance(key, partial(self.infer, function, params, build, hints))
        except CompileError as error:
            function.remove()
            for cause in causes_of(error):
                if len(cause.diagnostic.notes) < _MOST_NOTES and span != cause.diagnostic.where:
                    cause.add(Note(f"in this call of '{node.name}'", span))
            raise
        finally:
            self._calling.pop()

    def instance(self, key: Hashable, build: Callable[[], _T]) -> _T:
        """Build one copy of a function. A subclass that goes on after errors can note here which ones fail."""
        return build()

    # Kernels

    def interface(
        self, kernel: loom.FuncOp, params: Sequence[nodes.Param], value_types: Sequence[Type]
    ) -> Callable[[Inferring], list[Term | Ref]]:
        """Declare a kernel's buffers and push constants. What it returns reads them in the kernel's body."""
        buffers: dict[str, Value] = {}
        scalars: dict[str, Field] = {}
        for param, type_ in zip(params, value_types, strict=True):
            # As in NumPy, a bool takes a byte. One that is a parameter by itself takes a word.
            type_ = U32 if type_ is BOOL else types.replace_scalars(type_, {BOOL: types.BOOL8})
            if isinstance(type_, Array):
                held = types.pointer("storage", type_, param.mutable)
                buffers[param.name] = self.program.variable(param.name, held, param.span, group=0, binding=len(buffers))
            elif param.mutable:
                advice = "to give back one number, use an array of one"
                raise CompileError("only an array parameter can be mut", param.span, advice)
            else:
                scalars[param.name] = Field(param.name, type_)
        interface = list(buffers.values())
        if scalars:
            block = check_type(types.struct("Scalars", list(scalars.values())), kernel.span)
            interface.append(self.program.variable("scalars", types.pointer("immediate", block, False), kernel.span))
        kernel.set_args(interface)
        kernel.trimmable = True

        def read(b: Inferring) -> list[Term | Ref]:
            values = {name: b.load(b.member(Ref(interface[-1]), name)) for name in scalars}
            for param, type_ in zip(params, value_types, strict=True):
                if type_ is BOOL:
                    values[param.name] = b.cast(values[param.name], BOOL)
            return [Ref(buffers[each.name]) if each.name in buffers else values[each.name] for each in params]

        return read

    def kernel(self, node: nodes.Function) -> None:
        top, sizes = self.top_level(), node.workgroup or []
        if node.returns:
            raise CompileError("a kernel returns nothing", node.span)
        if len(sizes) > 3:
            raise CompileError("a workgroup has at most three dimensions", node.span)
        value_types = []
        for param in node.params:
            if param.type is None:
                problem = f"a kernel's parameter needs a type, as in {param.name}: [f32] or {param.name}: f32"
                raise CompileError(problem, param.span)
            value_types.append(top.type(param.type, buffer=True))
        size = [top.count(each, "a workgroup's size") for each in sizes] or [DEFAULT_WORKGROUP]
        kernel = self.program.kernel(node.name, size, node.span)
        read = self.interface(kernel, node.params, value_types)

        def build(b: Inferring) -> None:
            lower = self.lowering(self, b)
            lower.function(node, read(b))
            lower.finish()

        self.infer(kernel, lambda hints: (), build)
