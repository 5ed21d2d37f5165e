"""Translates a Python function's syntax. `semantics` gives the result Python's arithmetic."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from loomc.frontends.kernels import nodes, tile_builtins
from loomc.frontends.python import names
from loomc.frontends.python.annotations import evaluate_annotation
from loomc.frontends.python.catalogue import (
    Catalogue,
    Marker,
    apart,
    as_array,
    call,
    indices_of,
    typed,
    unlisted,
    with_lets,
)
from loomc.frontends.python.comments import Placement
from loomc.frontends.python.functions.table import CONTAINS, name_of
from loomc.frontends.python.iteration import Iteration
from loomc.frontends.python.messages import Messages
from loomc.frontends.python.objects import Closure, Known, Object, Operand, leaves, with_leaves, without_none
from loomc.frontends.python.sources import Definition
from loomc.frontends.python.statics import Statics
from loomc.frontends.python.surface import DECLARATIONS, Const, Intrinsic
from loomc.support.diagnostics import CompileError, Span
from loomc.support.stack import recursive

# fmt: off
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.MatMult: "@", ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^",
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.Gt: ">", ast.LtE: "<=", ast.GtE: ">=",
    ast.And: "&&", ast.Or: "||", ast.USub: "-", ast.Not: "!", ast.Invert: "~",
}
# fmt: on
#: The names of syntax that kernels lack, and what to write instead.
_MISSING: dict[type[ast.AST], tuple[str, str | None]] = {
    **dict.fromkeys((ast.Dict, ast.DictComp), ("a dict", "use a NamedTuple")),
    **dict.fromkeys((ast.Set, ast.SetComp), ("a set", None)),
    ast.GeneratorExp: ("a generator that no function such as sum takes", "write a list comprehension"),
    ast.NamedExpr: ("':='", "assign on a line of its own"),
    ast.Starred: ("'*' before a sequence", "write out its elements"),
    ast.JoinedStr: ("a string", None),
    ast.Slice: ("a slice", "index one element at a time"),
}


def annotation_of(definition: Definition, name: str) -> Any:
    """A parameter's annotation, or that of "return". None if it has none."""
    return evaluate_annotation(definition.function, name, definition.span(definition.tree))


def parameters_of(definition: Definition) -> list[ast.arg]:
    args = definition.tree.args
    if starred := args.vararg or args.kwarg:
        raise CompileError("a kernel's function cannot take *args or **kwargs", definition.span(starred))
    return names.parameters(args)


def translate_helper(
    catalogue: Catalogue, definition: Definition, name: str, operands: Mapping[str, Operand], closure: Closure | None
) -> nodes.Function:
    """Its annotations are optional: it is compiled for the types of each call, and for their constants.

    It takes the values in each object among its `operands` in that object's place, and last those that it captures.
    """
    span = definition.span

    def declared(name: str, node: Any) -> nodes.Type | None:
        annotation = without_none(closure.annotations.get(name) if closure else annotation_of(definition, name))[0]
        array = as_array(annotation)
        # `float` and `int` say too little to overrule the type that is passed.
        is_vague = annotation in (None, Const, Any, float, int, complex) or (array and array.element is None)
        return None if is_vague or hasattr(annotation, "__origin__") else catalogue.type(annotation, span(node))

    own = {each.arg: each for each in parameters_of(definition)}
    params: list[nodes.Param] = []
    inner: dict[str, Operand] = {}
    for each in {**own, **operands}:
        where, operand = span(own.get(each, definition.tree)), operands.get(each)
        if each in own and not isinstance(operand, Object):
            params.append(nodes.Param(where, each, False, declared(each, own[each])))
        elif operand:
            inner[each] = with_leaves(operand, lambda path, value: nodes.Name(apart(value.span), path), each)
            params += [
                nodes.Param(value.span, path, each not in own, None) for path, value in leaves(inner[each], each)
            ]
    returns = declared("return", definition.tree.returns)
    return nodes.Function(
        span(definition.tree), name, params, returns, translate_body(catalogue, definition, {}, inner)
    )


def translate_body(
    catalogue: Catalogue, definition: Definition, constants: Mapping[str, Any], operands: Mapping[str, Operand]
) -> list[nodes.Statement]:
    """`operands` are what its other parameters hold, where that is an object, and the variables that it captures."""
    translator = _Translator(catalogue, Statics(definition, constants))
    for name, operand in operands.items():
        translator.statics.variables.add(name)
        translator.assign(name, operand if isinstance(operand, Object) else None, definition.span(definition.tree))
    body = translator.block(definition.tree.body)
    translator.guard()
    return body if definition.outermost else [*body, *translator.pragmas.refused]


class _Translator(Iteration):
    """Every assignment to a name becomes a `let`, which in a function with one scope means the same."""

    def __init__(self, catalogue: Catalogue, statics: Statics) -> None:
        super().__init__(catalogue, statics)
        self.pragmas = Placement(statics.definition)
        self.messages = Messages(statics, self.expression)
        #: For each loop around this point, the name that says whether its `else` is to run, if it has one.
        self.finished: list[nodes.Name | None] = []
        #: The names that have a part assigned to.
        self.updated = set()
        for node in ast.walk(statics.definition.tree):
            if isinstance(node, (ast.Subscript, ast.Attribute)) and isinstance(node.ctx, ast.Store):
                while isinstance(node, (ast.Subscript, ast.Attribute)):
                    node = node.value
                self.updated.add(node.id if isinstance(node, ast.Name) else "")

    def refusal(self, node: Any, what: str | None = None) -> CompileError:
        what, advice = (what, None) if what else _MISSING.get(type(node), ("this", None))
        return CompileError(f"{what} cannot be used in a kernel", self.span(node), advice)

    # Statements

    def block(self, statements: Sequence[ast.stmt]) -> list[nodes.Statement]:
        block: list[nodes.Statement] = []
        for node in statements:
            made = self.statement(node)
            # A hint goes straight before its loop, after whatever prepares that.
            loops = (at for at, each in enumerate(made) if isinstance(each, (nodes.For, nodes.While)))
            at = next(loops) if isinstance(node, (ast.For, ast.While)) else 0
            block += [*made[:at], *self.pragmas.before.get(node, ()), *made[at:], *self.pragmas.after.get(node, ())]
            if isinstance(node, ast.If) and made and isinstance(made[-1], nodes.Jump):
                # What follows may be only for the other case, as after `if f is None: return x`.
                break
        return block

    def inner_block(self, statements: Sequence[ast.stmt]) -> list[nodes.Statement]:
        with self.at_run_time():
            return self.block(statements)

    @recursive
    def statement(self, node: ast.stmt) -> list[nodes.Statement]:
        span = self.span(node)
        if isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            return []
        if isinstance(node, ast.Expr):
            made = self.expression(node.value)
            if not isinstance(made, nodes.Call) or made.name == Marker.TUPLE:
                raise CompileError("this value is not used", span)
            return [made]
        if isinstance(node, ast.Assign):
            return self.assignment(node.targets, node.value)
        if isinstance(node, ast.AugAssign):
            operator, value = _OPERATORS[type(node.op)], self.expression(node.value)
            if not isinstance(node.target, ast.Name):
                return [nodes.Assign(span, self.expression(node.target), operator, value)]
            return self.bind(node.target, nodes.Binary(span, operator, self.expression(node.target), value))
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name) and node.value:
            if held := self.object(node.value):
                return self.assign_object(node.target.id, held, self.span(node.target))
            lets: list[nodes.Let] = []
            declared = self.type(node.annotation, lets)
            return [*lets, self.let(node.target, self.expression(node.value))._replace(type=declared)]
        if isinstance(node, ast.FunctionDef):
            if node.decorator_list:
                raise self.refusal(node.decorator_list[0], "a decorator")
            return self.assign_object(node.name, self.closure(self.statics.definition.nested(node)), span)
        if isinstance(node, ast.If):
            return self.branches(node)
        if isinstance(node, (ast.While, ast.For)):
            return self.loop_with_else(node)
        if isinstance(node, ast.Break):
            flag = self.finished[-1]
            broken = [_temporary(nodes.Name(span, flag.text), nodes.Literal(span, False))] if flag else []
            return [*broken, nodes.Jump(span, "break", None)]
        if isinstance(node, ast.Continue):
            return [nodes.Jump(span, "continue", None)]
        if isinstance(node, ast.Return):
            bare = node.value is None or (isinstance(node.value, ast.Constant) and node.value.value is None)
            return [nodes.Jump(span, "return", None if bare or not node.value else self.expression(node.value))]
        if isinstance(node, ast.Assert):
            return self.messages.assertion(node, self.is_in_branch())
        if isinstance(node, ast.AnnAssign):
            raise self.refusal(node, "a declaration without a value")
        raise self.refusal(node, f"'{span.text.split()[0].rstrip(':')}'")

    def loop_with_else(self, node: ast.For | ast.While) -> list[nodes.Statement]:
        span = self.span(node.iter if isinstance(node, ast.For) else node.test)
        flag = self.temporary(span) if node.orelse else None
        self.finished.append(flag)
        with self.at_run_time():
            loop = self.loop(node)
        self.finished.pop()
        otherwise = self.inner_block(node.orelse)
        if not flag or not any(each.name == flag.text for each in nodes.find(loop, nodes.Let)):
            return loop + otherwise
        return [_temporary(flag, nodes.Literal(span, True)), *loop, nodes.If(span, [(flag, otherwise)], [])]

    def loop(self, node: ast.For | ast.While) -> list[nodes.Statement]:
        if isinstance(node, ast.While):
            return [nodes.While(self.span(node.test), self.expression(node.test, True), self.block(node.body))]
        span, target, source = self.span(node.target), node.target, node.iter
        if self.is_iterator(source):
            lets: list[nodes.Let] = []
            sequence, position = self.sequence(source, lets), self.temporary(apart(span))
            body = [*self.bind(target, sequence.item(position)), *self.block(node.body)]
            return [*lets, nodes.For(position.span, position.text, call(apart(span), "range", sequence.length), body)]
        if isinstance(source, ast.Call) and self.callee(source) is enumerate:
            starts = [*source.args[1:], *(each.value for each in source.keywords)]
            if not source.args or starts[1:] or any(each.arg != "start" for each in source.keywords):
                raise CompileError("enumerate takes a sequence, and a start", self.span(source))
            count, item, first = (self.temporary(span) for _ in range(3))
            start = nodes.Let(self.span(source), count.text, "mut", None, nodes.Literal(span, -1))
            step = nodes.Assign(span, count, "+", nodes.Literal(span, 1))
            given = [_temporary(first, call(self.span(each), "builtins.int", self.expression(each))) for each in starts]
            number = nodes.Binary(span, "+", first, count) if starts else count
            body = [step, *self.bind(node.target, call(span, Marker.TUPLE, number, item)), *self.block(node.body)]
            return [start, *given, nodes.For(span, item.text, unlisted(self.expression(source.args[0])), body)]
        name = target.id if isinstance(target, ast.Name) else self.temporary(span).text
        items = unlisted(self.expression(source))
        self.assign(name, None, span)
        unpacked = [] if isinstance(target, ast.Name) else self.bind(target, nodes.Name(span, name))
        return [nodes.For(span, name, items, unpacked + self.block(node.body))]

    def branches(self, node: ast.If) -> list[nodes.Statement]:
        """A branch that constants rule out is not compiled at all."""
        clauses = []
        rest: list[ast.stmt] = [node]
        while len(rest) == 1 and isinstance(clause := rest[0], ast.If):
            if clause is not node and (clause in self.pragmas.before or clause in self.pragmas.after):
                break
            taken = self.verdict(clause.test)
            if taken is None:
                clauses.append((self.expression(clause.test, True), self.inner_block(clause.body)))
            elif not self.is_static(clause.test):
                # Its answer is known, but a part of it must run.
                if clauses:
                    break
                effects = nodes.If(self.span(clause.test), [(self.expression(clause.test, True), [])], [])
                return [effects, *self.block(clause.body if taken else clause.orelse)]
            rest = clause.body if taken else clause.orelse
        return [nodes.If(self.span(node.test), clauses, self.inner_block(rest))] if clauses else self.block(rest)

    def type(self, node: ast.expr, lets: list[nodes.Let]) -> nodes.Type:
        """One such as `x.dtype` is known only later, and goes by the name of one more of some `lets`."""
        if not self.statics.holds(node):
            return nodes.NamedType(*self.keep(self.expression(node), lets), None)
        return self.catalogue.type(without_none(self.statics.value(node))[0], self.span(node))

    def let(self, target: ast.Name, value: nodes.Expression | None) -> nodes.Let:
        self.assign(target.id, None, self.span(target))
        return nodes.Let(self.span(target), target.id, "mut" if target.id in self.updated else "let", None, value)

    def assignment(self, targets: list[ast.expr], value: ast.expr) -> list[nodes.Statement]:
        first, callee = targets[0], self.callee(value)
        declares = isinstance(callee, Intrinsic) and callee.name in DECLARATIONS
        if declares and isinstance(value, ast.Call) and isinstance(first, ast.Name) and not targets[1:]:
            kind = "shared" if callee.name == "shared" else "mut"
            lets: list[nodes.Let] = []
            declared = self.storage(value, lets)
            return [*lets, self.let(first, None)._replace(kind=kind, type=declared)]
        if isinstance(first, ast.Name) and not targets[1:] and (found := self.object(value)):
            return self.assign_object(first.id, found, self.span(first))
        made = self.expression(value)
        if len(targets) == 1:
            return self.bind(first, made)
        held = self.temporary(made.span)
        return [_temporary(held, made), *(each for target in targets for each in self.bind(target, held))]

    def storage(self, node: ast.Call, lets: list[nodes.Let]) -> nodes.Type:
        """The type in `shared(type, shape)` or `local(type, shape)`."""
        if node.keywords or not 1 <= len(node.args) <= 2:
            problem = "this takes a type and a shape, as in (loomc.f32, 64) or (loomc.f32, (8, 8))"
            raise CompileError(problem, self.span(node))
        held = self.type(node.args[0], lets)
        shape = unlisted(self.expression(node.args[1])) if node.args[1:] else nodes.Array(held.span, [])
        extents = shape.elements if isinstance(shape, nodes.Array) else indices_of(shape)
        return reduce(lambda inner, extent: nodes.ArrayType(self.span(node), inner, extent), reversed(extents), held)

    def bind(self, target: ast.expr, value: nodes.Expression) -> list[nodes.Statement]:
        span = self.span(target)
        if isinstance(target, ast.Name):
            return [self.let(target, value)]
        if isinstance(target, (ast.Subscript, ast.Attribute)):
            # Python computes the value before the target's indices.
            held = self.temporary(value.span)
            return [_temporary(held, value), nodes.Assign(span.to(value.span), self.expression(target), "", held)]
        if not isinstance(target, (ast.Tuple, ast.List)):
            raise self.refusal(target)
        count = len(target.elts)
        made: list[nodes.Statement] = []
        if isinstance(value, nodes.Call) and value.name == Marker.TUPLE and len(value.args) == count:
            parts: list[nodes.Expression] = value.args
        else:
            whole = self.temporary(value.span)
            made.append(_temporary(whole, value))
            parts = [
                call(self.span(each), Marker.UNPACK, whole, nodes.Literal(span, index), nodes.Literal(span, count))
                for index, each in enumerate(target.elts)
            ]
        kept = [self.temporary(part.span) for part in parts]
        made += map(_temporary, kept, parts)
        for element, name in zip(target.elts, kept, strict=True):
            made += self.bind(element, name)
        return made

    # Expressions

    @recursive
    def expression(self, node: ast.expr, as_condition: bool = False) -> nodes.Expression:
        span = self.span(node)
        if isinstance(node, ast.Tuple) and node.elts:
            return call(span, Marker.TUPLE, *map(self.expression, node.elts))
        if isinstance(node, ast.Slice):
            raise self.refusal(node)
        if isinstance(node, ast.IfExp) and (taken := self.verdict(node.test)) is not None:
            lets: list[nodes.Let] = []
            if not self.is_static(node.test):
                self.keep(self.expression(node.test, True), lets)
            return with_lets(lets, self.expression(node.body if taken else node.orelse, as_condition))
        if isinstance(node, ast.Lambda):
            return self.value_of(self.operand(node), span)
        if not as_condition and (made := self.new_list(node)):
            return call(span, Marker.LIST, made)
        if self.statics.holds(node) and not isinstance(getattr(node, "ctx", None), ast.Store):
            return self.catalogue.constant(bool(self.statics.value(node)), span) if as_condition else self.static(node)
        if (
            (as_condition or isinstance(node, ast.Compare))
            and not isinstance(node, ast.BoolOp)
            and self.is_static(node)
        ):
            return nodes.Literal(span, bool(self.verdict(node)))
        if isinstance(node, ast.Name):
            return self.value_of(self.variable(node.id, span), span)
        if isinstance(node, ast.BinOp):
            left, right = self.expression(node.left), self.expression(node.right)
            return nodes.Binary(span, _OPERATORS[type(node.op)], left, right)
        if isinstance(node, ast.UnaryOp):
            operand = self.expression(node.operand, isinstance(node.op, ast.Not))
            return operand if isinstance(node.op, ast.UAdd) else nodes.Unary(span, _OPERATORS[type(node.op)], operand)
        if isinstance(node, ast.BoolOp):
            # As a value, Python's `and` gives one of its operands, which matches a bool only if they are bools.
            operands = [self.expression(each, as_condition) for each in self.reached(node)]
            checked = operands if as_condition else [call(each.span, Marker.BOOLEAN, each) for each in operands]
            return _joined(span, _OPERATORS[type(node.op)], checked)
        if isinstance(node, ast.Compare):
            return self.comparison(node)
        if isinstance(node, ast.IfExp):
            test = self.expression(node.test, True)
            return nodes.Conditional(span, test, self.expression(node.body), self.expression(node.orelse))
        if isinstance(node, ast.Subscript) and (axes := _new_axes(node.slice)):
            literals = [nodes.Literal(span, axis) for axis in axes]
            return reduce(partial(call, span, "tile_expand_dims"), literals, self.expression(node.value))
        if isinstance(node, ast.Subscript):
            base, position = self.expression(node.value), self.expression(node.slice)
            return nodes.Index(span, unlisted(base) if isinstance(node.ctx, ast.Load) else base, position)
        if isinstance(node, ast.Attribute):
            return self.attribute(node)
        if isinstance(node, ast.Call):
            return self.call(node)
        raise self.refusal(node)

    def static(self, node: ast.expr) -> nodes.Expression:
        span, value = self.span(node), self.statics.value(node)
        if isinstance(value, np.float64) and self.statics.reads_table(node):
            return typed(self.catalogue.constant(float(value), span), value.dtype)
        made = self.catalogue.constant(value, span)
        # A list from outside is a constant, but one that the expression makes belongs to the kernel.
        is_new = isinstance(value, list) and value is not self.statics.value(node)
        return call(span, Marker.LIST, made) if is_new else made

    def new_list(self, node: ast.expr) -> nodes.Expression | None:
        """The elements of `[a, b]`, `[a] * n`, `list(a)` or a list comprehension."""
        if isinstance(node, ast.ListComp):
            return self.elements(node)
        if isinstance(node, ast.List):
            return nodes.Array(self.span(node), [self.expression(each) for each in node.elts])
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            for one, count in ((node.left, node.right), (node.right, node.left)):
                if isinstance(one, ast.List) and one.elts:
                    return call(self.span(node), Marker.REPEAT, *map(self.expression, (count, *one.elts)))
        if isinstance(node, ast.Call) and len(node.args) == 1 and not node.keywords and self.callee(node) is list:
            return self.elements(node.args[0]) or self.expression(node.args[0])
        return None

    def comparison(self, node: ast.Compare) -> nodes.Expression:
        if isinstance(node.ops[0], (ast.In, ast.NotIn)) and not node.ops[1:]:
            span = self.span(node)
            found = call(span, CONTAINS, self.expression(node.left), self.expression(node.comparators[0]))
            return found if isinstance(node.ops[0], ast.In) else nodes.Unary(span, "!", found)
        if not all(type(each) in _OPERATORS for each in node.ops):
            raise self.refusal(node, "'is' on run-time values, or 'in' in a chain of comparisons,")
        sides = [self.comparand(each) for each in (node.left, *node.comparators)]
        if inner := self.effect_in(sides[1:-1]):
            problem = "the middle of a chained comparison cannot have this call"
            raise CompileError(problem, inner.span, "assign it to a name first")
        pairs = zip(node.ops, sides, sides[1:], strict=False)
        links = [nodes.Binary(a.span.to(b.span), _OPERATORS[type(op)], a, b) for op, a, b in pairs]
        return _joined(self.span(node), "&&", links)

    def comparand(self, node: ast.expr) -> nodes.Expression:
        """Beside a dtype, `int` and `float` have 64 bits, as they do in NumPy."""
        value = self.statics.value(node) if self.statics.holds(node) else None
        is_plain_type = any(value is each for each in (int, float, complex))
        return self.catalogue.constant(np.dtype(value), self.span(node)) if is_plain_type else self.expression(node)

    def call(self, node: ast.Call) -> nodes.Expression:
        span, where = self.span(node), self.span(node.func)
        if not isinstance(made := self.own_call(node), Known):
            return made
        callee = made.value
        if callee is print:
            return self.messages.print(node)
        if folded := self.folded(callee, node):
            return folded
        if callee is tuple and len(node.args) == 1 and not node.keywords:
            return call(span, Marker.TUPLE_OF, self.elements(node.args[0]) or self.expression(node.args[0]))
        if name := name_of(callee):
            return nodes.Call(span, nodes.Name(where, name), self.host_arguments(node))
        name, signature = self.catalogue.callee(callee, where)
        if name in tile_builtins.NAMES:
            return nodes.Call(span, nodes.Name(where, name), self.host_arguments(node, by_name=True))
        if name in DECLARATIONS:
            raise CompileError(f"loomc.{name}(...) must be assigned straight to a name", span)
        if name == "bitcast" and len(node.args) == 2 and self.statics.holds(node.args[1]):
            target = self.type(node.args[1], [])
            return call(span, name, self.expression(node.args[0]), nodes.Name(target.span, str(target[1])))
        if signature is not None:
            return self.construct(name, signature, self.arguments(node))
        args = [self.expression(each) for each in node.args]
        if node.keywords:
            raise CompileError(f"{name} takes no keyword arguments", self.span(node.keywords[0]))
        if name in ("min", "max") and len(args) > 2:
            return reduce(lambda best, each: call(span, name, best, each), args)
        return nodes.Call(span, nodes.Name(where, name), args)

    def host_arguments(self, node: ast.Call, by_name: bool = False) -> list[nodes.Expression]:
        """Those of one of the host's functions, which keep their keywords and their `None`s.

        With `by_name`, a type or a function may be among them, and becomes its name.
        """

        def argument(value: ast.expr) -> nodes.Expression:
            held, span = self.object(value) if by_name else None, self.span(value)
            if isinstance(held, Closure):
                return self.as_lambda(held, len(node.args) - 1, span)
            thing = held.value if isinstance(held, Known) else None
            if callable(thing) or isinstance(thing, np.dtype):
                host = None if isinstance(thing, type) else name_of(thing)
                return nodes.Name(span, host or self.catalogue.callee(thing, span)[0])
            is_none = self.is_none(value)
            return call(self.span(value), Marker.NONE) if is_none else self.elements(value) or self.expression(value)

        args = [argument(each) for each in node.args]
        for each in node.keywords:
            if each.arg is None:
                problem = "'**' before a dict cannot be used in a kernel"
                raise CompileError(problem, self.span(each), "write out its keywords")
            args.append(call(self.span(each), Marker.KEYWORD + each.arg, argument(each.value)))
        return args


def _new_axes(index: ast.expr) -> list[int]:
    """The places of the `None`s in a subscript such as `[:, None]`, which has nothing else but whole slices."""
    parts = index.elts if isinstance(index, ast.Tuple) else [index]
    axes = [at for at, each in enumerate(parts) if isinstance(each, ast.Constant) and each.value is None]
    wholes = [each for each in parts if isinstance(each, ast.Slice) and not (each.lower or each.upper or each.step)]
    return axes if len(axes) + len(wholes) == len(parts) else []


def _temporary(name: nodes.Name, value: nodes.Expression) -> nodes.Let:
    return nodes.Let(name.span, name.text, "let", None, value)


def _joined(span: Span, operator: str, operands: Sequence[nodes.Expression]) -> nodes.Expression:
    return reduce(lambda left, right: nodes.Binary(span, operator, left, right), operands)
