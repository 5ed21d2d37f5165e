"""Lowers the statements of a kernel, or of a function that one calls."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from loomc.dialects import loom
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.expressions import Binding, Expressions
from loomc.frontends.kernels.induction import Induction
from loomc.frontends.kernels.intrinsics import as_whole
from loomc.frontends.kernels.scopes import long_lived_names
from loomc.frontends.typed.pragmas import Bound, apply_pragmas
from loomc.frontends.typed.terms import ABSTRACT_INT, Const, Ref, Term, list_types
from loomc.ir import U32, Array, Op, Scalar, Sequential, Type, Value, types
from loomc.support.diagnostics import CompileError, Note, Span
from loomc.support.stack import recursive


class Statements(Expressions):
    def function(self, node: nodes.Function, args: Sequence[Term | Ref]) -> None:
        self.node = node
        self.long_lived = long_lived_names(node)
        self.assigned = {each.name for each in nodes.find(node.body, nodes.Assign)}
        #: The one variable of each long-lived name, and where it is first bound.
        self.homes: dict[str, tuple[Ref, Span]] = {}
        #: Each `return` that can be reached, and its value, whose type is settled at the end.
        self.returns: list[tuple[Op, Term | None, Span]] = []
        for param, arg in zip(self.node.params, args, strict=True):
            if isinstance(arg, Const) and isinstance(arg.type, Array) and param.name in self.assigned:
                problem = f"this changes '{param.name}', but the array passed for it is a constant"
                raise CompileError(problem, param.span)
            if isinstance(arg, Ref) and param.name not in self.long_lived:
                self.names[param.name] = Binding(arg, param.span, True)
            else:
                self.bind(param.name, arg, param.span, param.name in self.assigned)
        self.block(self.node.body)

    def bind(self, name: str, meaning: Term | Ref, span: Span, mutable: bool) -> None:
        b = self.b
        b.span = span
        if isinstance(meaning, Ref):
            if name in self.long_lived:
                problem = f"'{name}' refers to an array, so it can be bound in one block only, and used only there"
                raise CompileError(problem, span)
        elif name in self.long_lived:
            if name not in self.homes:
                meaning = b.first_binding(meaning, span)
                self.homes[name] = self._home(name, meaning), span
            home, first = self.homes[name]
            b.rebind(home, first, meaning)
            meaning = home
        elif mutable or (isinstance(meaning, Value) and isinstance(meaning.type, Array)):
            meaning = b.declare(meaning, span, name)
        elif isinstance(meaning, Value):
            meaning.suggest_label(name)
        self.names[name] = Binding(meaning, span, mutable)

    def _home(self, name: str, like: Term) -> Ref:
        b = self.b
        zero = b.value(b.construct(b.concretize(like).type, []))
        with b.ir.at_top():
            return Ref(b.weaken(b.ir.var(zero, name), b.weak.get(like, ())))

    @recursive
    def block(self, statements: Sequence[nodes.Statement]) -> None:
        for node in apply_pragmas(statements, (nodes.While, nodes.For), self.b.report):
            self.statement(node)

    def statement(self, node: nodes.Statement | Bound) -> None:
        self.b.span = node.span
        if isinstance(node, nodes.Let):
            self.let(node)
        elif isinstance(node, nodes.Assign):
            self._assign(node)
        elif isinstance(node, nodes.Call):
            self.call(node)
        elif isinstance(node, nodes.Jump):
            self._jump(node)
        elif isinstance(node, nodes.If):
            self._if(node)
        elif isinstance(node, nodes.While):
            self.b.loop(partial(self._while, node), None, node.unroll)
        elif isinstance(node, nodes.For):
            self._for(node)
        elif isinstance(node, Bound):
            self.b.bound(node)

    def test(self, node: nodes.Expression) -> Term:
        """The condition of a statement."""
        return self.condition(node)

    def _if(self, node: nodes.If) -> None:
        """In a branch that constants rule out, a constant index may be out of bounds, or a divisor zero."""
        b = self.b
        latest: object = None
        taken = False

        def test(condition: nodes.Expression) -> Term:
            nonlocal latest, taken
            term = self.test(condition)
            taken, latest = taken or latest is True, term.value if isinstance(term, Const) else None
            return term

        def branch(body: Sequence[nodes.Statement], last: bool = False) -> None:
            dead = taken or latest is last
            saved, b.unevaluated = b.unevaluated, b.unevaluated or dead
            self.block(body)
            b.unevaluated = saved

        clauses = [(partial(test, condition), partial(branch, body)) for condition, body in node.clauses]
        b.chain(clauses, partial(branch, node.otherwise, True))

    def let(self, node: nodes.Let) -> None:
        b, declared = self.b, node.type and self.type(node.type)
        if node.kind == "stream":
            raise CompileError("a stream must be declared at the top level", node.span)
        b.span = node.span
        value: Term | Ref
        if node.value is None:
            assert declared is not None
            value = self.module.shared(node, declared) if node.kind == "shared" else self.zeroed(declared, node.span)
        else:
            value = self.argument(node.value)
            if declared and value.type is not declared:
                value = b.coerce(b.load(value), declared, f"the value of '{node.name}'")
        self.bind(node.name, value, node.span, node.kind != "let" or isinstance(value, Ref))

    def zeroed(self, held: Type, span: Span) -> Term:
        """The first value of a variable that is declared without one."""
        return self.b.construct(held, [])

    def place(self, node: nodes.Expression) -> Term | Ref:
        """The target of an assignment."""
        return self.expression(node)

    def immutable(self, node: nodes.Assign) -> CompileError:
        name, binding = node.name, self.names.get(node.name)
        if binding is None:
            return CompileError(f"a kernel cannot assign to the top-level name '{name}'", node.target.span)
        note = Note("declare it with let mut", binding.span)
        return CompileError(f"cannot assign to '{name}', which is immutable", node.target.span, note)

    def _assign(self, node: nodes.Assign) -> None:
        b, name = self.b, node.name
        target, binding = self.place(node.target), self.names.get(name)
        if not isinstance(target, Ref) or target.temporary or (binding and not binding.mutable):
            raise self.immutable(node)
        if not loom.pointer_type(target.pointer).writable:
            advice = "put mut before the kernel's parameter"
            raise CompileError(f"cannot assign to '{name}', which is read-only", node.target.span, advice)
        b.span = node.target.span
        old = b.load(target) if node.operator else None
        value = self.argument(node.value)
        if old is not None:
            value = self.operate(node.operator, old, b.load(value), node.span, (node.target.span, node.value.span))
        b.span = node.span
        b.store(target, self.assignable(value, target, node.span))

    def assignable(self, value: Term | Ref, target: Ref, span: Span) -> Term:
        """A value as the language adapts it to the place that it is assigned to."""
        if isinstance(value, Ref):
            advice = "to copy it, use clone(...)"
            raise CompileError("in a kernel, one array cannot be made to refer to another", span, advice)
        return as_whole(value) if target.type.kind in "iu" else value

    def _jump(self, node: nodes.Jump) -> None:
        b = self.b
        if node.keyword == "break":
            b.break_()
        elif node.keyword == "continue":
            b.continue_()
        elif node.value and self.node.workgroup is not None:
            raise CompileError("a kernel cannot return a value", node.value.span, "store it in an array parameter")
        else:
            value = node.value and self.returned(self.argument(node.value), node.span)
            b.span = node.span
            returns = self.returns if b.reachable else []
            returns.append((b.return_([]), value, node.span))

    def returned(self, found: Term | Ref, span: Span) -> Term:
        if isinstance(found, Ref) and not isinstance(loom.root_of(found.pointer).op, loom.VarOp):
            raise self.copied(span, "returning it")
        return self.b.load(found)

    def finish(self) -> Term | None:
        """Settle the function's result type. Returns a term of that type: the value itself, if there is just one."""
        b, node = self.b, self.node
        terms = [term for _, term, _ in self.returns if term is not None]
        if len(terms) > 1 and not node.returns and all(term.type.abstract and term.type.kind == "f" for term in terms):
            # Which of several plain numbers it returns is known at run time, and their type is that of their use.
            for index, (op, term, span) in enumerate(self.returns):
                with b.ir.inside(op.block, op):
                    self.returns[index] = op, term and b.soften(term, node.span), span
            terms = [term for _, term, _ in self.returns if term is not None]
        type_ = self.type(node.returns) if node.returns else b.common_type(terms) if terms else None
        if terms or type_:
            bare = next((span for _, term, span in self.returns if term is None), None)
            if bare or b.reachable:
                raise CompileError(f"'{node.name}' returns a value on some paths but not on all", bare or node.span)
            if type_ is None:
                raise CompileError(f"'{node.name}' returns {list_types(terms)}, and needs one type", node.span)
        results = []
        for op, term, b.span in self.returns:
            if term is not None and type_ is not None:
                with b.ir.inside(op.block, op):
                    results.append(b.coerce(term, type_, "the returned value"))
                    # A constant goes straight to the caller, and may not fit the type that it would get here.
                    if not (isinstance(results[0], Const) and len(terms) == 1):
                        op.set_args([b.value(results[-1])])
                        b.ir.function.return_type = op.args[0].type
        self.result_facts = b.facts(results)
        b.finish()
        if len(results) > 1:
            strong = (each for each in results if isinstance(each, Value) and each not in b.weak)
            return next(strong, self.returns[0][0].args[0])
        return results[0] if results else None

    def _while(self, node: nodes.While) -> None:
        condition = self.test(node.condition)
        if not (isinstance(condition, Const) and condition.value is True):
            self.b.break_unless(condition)
        self.block(node.body)

    def iterable(self, source: nodes.Expression) -> Term | Ref:
        array = self.expression(source)
        if not self.is_iterable(array):
            raise CompileError(f"cannot loop over {array.type}", source.span, "write range(0, n)")
        return array

    def is_iterable(self, array: Term | Ref) -> bool:
        return isinstance(array.type, Sequential)

    def item(self, array: Term | Ref, position: Term) -> Term | Ref:
        """What a loop over an array finds at a position, which is in range."""
        return self.b.index(array, position)

    def _for(self, node: nodes.For) -> None:
        b, source = self.b, node.source
        array = None
        if isinstance(source, nodes.Call) and source.name == "range" and "range" not in self.module.definitions:
            start, end, step = self._bounds(source)
        else:
            array = self.iterable(source)
            b.span = source.span
            start, end, step = Const(ABSTRACT_INT, 0), self.length(array), Const(ABSTRACT_INT, 1)
        variable = b.declare(start, node.span, node.name)
        b.span = source.span
        induction = self.induction(variable, end, step)

        def body() -> None:
            b.span = source.span
            position = induction.enter()
            item = position if array is None else self.item(array, position)
            is_row = isinstance(item, Ref) and isinstance(item.type, Array) and not item.temporary
            self.bind(node.name, item if is_row else b.load(item), node.span, node.name in self.assigned)
            self.block(node.body)

        def advance() -> None:
            b.span = source.span
            induction.advance()

        b.span = node.span
        b.loop(body, advance, node.unroll)

    def induction(self, variable: Ref, end: Term, step: Term) -> Induction:
        return Induction(self.b, variable, end, step)

    def _bounds(self, call: nodes.Call) -> tuple[Term, Term, Term]:
        b, args = self.b, [self.b.full_width(self.term(each)) for each in call.args]
        b.span = call.span
        if not 1 <= len(args) <= 3:
            raise CompileError(f"range takes 1 to 3 arguments, not {len(args)}", call.span)
        args = [Const(ABSTRACT_INT, 0)] * (len(args) == 1) + args + [Const(ABSTRACT_INT, 1)] * (len(args) < 3)
        if not all(isinstance(each.type, Scalar) and each.type.kind != "b" for each in args):
            raise CompileError("range takes numbers", call.span)
        if isinstance(args[2], Const) and not args[2].value:
            raise CompileError("a range's step cannot be 0", call.span)
        if any(each.type.kind in "iu" and not each.type.abstract for each in args):
            args = [as_whole(each) for each in args]
        return self.range_bounds(*args)

    def range_bounds(self, start: Term, end: Term, step: Term) -> tuple[Term, Term, Term]:
        """A range's numbers, with the start in the induction variable's type."""
        b, args = self.b, [start, end, step]
        if any(isinstance(each, Const) and each.value < 0 for each in args[:2]):
            args = [b.cast(each, types.I32) if each.type is U32 else each for each in args]
        scalar = b.common_scalar(args[:2] if args[2].type is ABSTRACT_INT else args)
        if scalar is None:
            listed = list_types(each for each in args if each.type is not ABSTRACT_INT)
            raise b.error(f"a range needs one type, not {listed}")
        strong = any(not each.type.abstract and each not in b.weak for each in args)
        start = b.made_of(args[0], scalar) if strong or scalar.abstract or scalar.kind == "f" else args[0]
        return start, args[1], args[2]
