"""Lowers WGSL's names, types and expressions through the typed builder."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple, Protocol

from loomc.dialects import loom
from loomc.frontends.request import Request
from loomc.frontends.typed import builtins
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.program import check_type
from loomc.frontends.typed.terms import TYPE_GENERATORS, Const, ConstantError, Ref, Term, Unsupported
from loomc.frontends.wgsl import nodes, subgroup_matrices, textures, words
from loomc.frontends.wgsl.attributes import word
from loomc.frontends.wgsl.literals import read_literal
from loomc.frontends.wgsl.parser import PRECEDENCE
from loomc.ir import F16, F32, Pointer, Scalar, Type, Value, Vector, handles, types
from loomc.ir.subgroup_matrices import SubgroupMatrix, holds_matrix
from loomc.support import limits
from loomc.support.diagnostics import CompileError, Note, Span, plural, suggest
from loomc.support.stack import recursive


class Override(NamedTuple):
    value: Const


class Callee(NamedTuple):
    node: nodes.Function
    params: list[Type]
    returns: list[Type]
    must_use: bool


Meaning = Const | Value | Ref | Type | Override | Callee


class Globals(Protocol):
    """What expressions need of the module."""

    by_name: dict[str, nodes.Declaration]
    structs: dict[Type, nodes.Struct]
    sizing: set[str]
    request: Request

    def find(self, name: nodes.Name) -> Meaning | None: ...
    def require(self, extension: str, span: Span) -> None: ...


class Expressions:
    def __init__(self, module: Globals, b: Body) -> None:
        self.module = module
        self.b = b
        self.scopes: list[dict[str, tuple[Meaning, Span]]] = []
        #: What is being built that cannot depend on an override, if anything.
        self.needs_constant: str | None = None
        self._depth = 0
        self._overrides_read: list[str] = []
        #: How many constant expressions are being built.
        self._constants = 0

    def find(self, name: nodes.Name) -> Meaning | None:
        """What the program declares a name to be."""
        for scope in reversed(self.scopes):
            if name.text in scope:
                return scope[name.text][0]
        return self.module.find(name)

    def declared_at(self, name: str) -> Span | None:
        item = self.module.by_name.get(name)
        return next((scope[name][1] for scope in reversed(self.scopes) if name in scope), item and item.span)

    def _unknown(self, name: nodes.Name, what: str, predeclared: Iterable[str] = ()) -> CompileError:
        known = [*predeclared, *self.module.by_name, *(each for scope in self.scopes for each in scope)]
        near = f"write {words.FOREIGN[name.text]}" if name.text in words.FOREIGN else suggest(name.text, known)
        if words.GRAPHICS_NAMES.fullmatch(name.text) and what != "name":
            problem = f"'{name.text}' is not supported: it needs derivatives, which only fragment shaders have"
            other = "textureSampleCompareLevel" if "Compare" in name.text else "textureSampleLevel"
            return Unsupported(problem, name.span, f"use {other}" if name.text.startswith("texture") else None)
        if words.UNSUPPORTED_NAMES.fullmatch(name.text) and what != "name":
            return Unsupported(f"'{name.text}' is not supported", name.span)
        return CompileError(f"unknown {what} '{name.text}'", name.span, near)

    # Types

    def type(self, node: nodes.Expression, shared: bool = False) -> Type:
        """Only a type that may be `shared` by a workgroup can be an array whose length an override gives."""
        if not isinstance(node, nodes.Name):
            raise CompileError("expected a type", node.span)
        meaning = self.find(node) or words.TYPES.get(node.text)
        if meaning is None:
            if node.text not in words.GENERATORS:
                raise self._unknown(node, "type", [*words.TYPES, *words.GENERATORS])
            self._deepen(node.span)
            generated = check_type(self._generate(node, node.template or [], shared), node.span)
            self._depth -= 1
            return generated
        if not isinstance(meaning, Type):
            raise CompileError(f"'{node.text}' is not a type", node.span, self._declaration(node.text))
        if node.template is not None:
            raise CompileError(f"'{node.text}' takes no template arguments", node.span)
        if meaning.scalar is F16:
            self.module.require("f16", node.span)
        return meaning

    def _generate(self, node: nodes.Name, args: list[nodes.Expression], shared: bool) -> Type:
        name = node.text
        if name in handles.TEMPLATES:
            return self._handle(node, args)
        if name in subgroup_matrices.TYPES:
            self.module.require(words.SUBGROUP_MATRIX, node.span)
            return subgroup_matrices.generate(self, node, args)
        least, most = {"array": (1, 2), "ptr": (2, 3)}.get(name, (1, 1))
        if not least <= len(args) <= most:
            example = {"array": "f32, 4", "ptr": "function, f32", "atomic": "u32"}.get(name, "f32")
            problem = f"'{name}' has the wrong number of template arguments"
            raise CompileError(problem, node.span, f"as in {name}<{example}>")
        element = self.type(args[name == "ptr"], name == "ptr" and args[0].span.text == "workgroup")
        if name == "ptr":
            return self.pointer(args[0], args[2] if args[2:] else None, element)
        if name == "array":
            if isinstance(element, Pointer) or not element.sized:
                raise CompileError(f"an array cannot hold {element}", args[0].span)
            before = len(self._overrides_read)
            count = self.integer(args[1], "an array's length", 1, overridable=True) if args[1:] else 0
            if self._overrides_read[before:] and not shared:
                self.b.report.violation("only a workgroup array's length can depend on an override", args[1].span)
            return types.array(element, count)
        kinds = {"atomic": "iu", "vec": "biuf", "mat": "f"}[name if name == "atomic" else name[:3]]
        if not isinstance(element, Scalar) or not (element.kind in kinds or element is F32):
            raise CompileError(f"'{name}' cannot hold {element}", args[0].span)
        return types.atomic(element) if name == "atomic" else TYPE_GENERATORS[name](element)

    def _handle(self, node: nodes.Name, args: list[nodes.Expression]) -> Pointer:
        """A texture or a sampler is a pointer to one, wherever the source has a value."""
        name, allowed = node.text, handles.TEMPLATES[node.text]
        if len(args) != len(allowed):
            example = ("", "<f32>", "<rgba8unorm, write>")[len(allowed)]
            problem = f"'{name}' has the wrong number of template arguments"
            raise CompileError(problem, node.span, f"as in {name}{example}")
        if len(args) == 2:
            if args[0].span.text == "r64uint" or args[1].span.text == "atomic":
                raise Unsupported("atomics on textures are not supported", node.span)
            given = [word(args[0], [*allowed[0]], "a texel format"), word(args[1], [*allowed[1]], "an access mode")]
        else:
            given = [str(self.type(each)) for each in args]
            if given and given[0] not in allowed[0]:
                raise CompileError(f"'{name}' cannot hold {given[0]}", args[0].span, "it can hold f32, i32 or u32")
        return handles.handle(name, *given).pointer

    def pointer(self, space_node: nodes.Expression, access: nodes.Expression | None, held: Type) -> Pointer:
        """The type of a pointer to a variable, if such a variable can exist."""
        space = words.SPACES[word(space_node, list(words.SPACES), "an address space")]
        writable = space not in types.HOST_SPACES
        if access is not None:
            if space != "storage":
                raise CompileError("only storage has an access mode", access.span)
            writable = word(access, ("read", "read_write"), "an access mode") == "read_write"
        if isinstance(held, Pointer):
            problem = str(held) if held.space == "handle" else "a pointer"
        elif held.has_bool and space in types.HOST_SPACES:
            problem = "a bool; use u32"
        elif held.has_atomic and space not in ("workgroup", "storage"):
            problem = "an atomic; use workgroup, or storage with read_write"
        elif space not in ("function", "private") and holds_matrix(held):
            problem = "a subgroup matrix; use an array of its components"
        elif not held.sized and space != "storage":
            problem = "a runtime-sized array; use storage"
        else:
            if held.has_atomic and not writable:
                self.b.report.violation("a buffer that holds an atomic must be read_write", space_node.span)
            return types.pointer(space, held, writable)
        raise CompileError(f"{space} memory cannot hold {problem}", space_node.span)

    # Constants

    def constant(self, node: nodes.Expression, what: str, overridable: bool = False) -> Const:
        saved, self.needs_constant = self.needs_constant, self.needs_constant if overridable else what
        self._constants += 1
        term = self.term(node)
        self._constants -= 1
        self.needs_constant = saved
        if not isinstance(term, Const):
            raise CompileError(f"{what} must be a constant expression", node.span)
        return term

    def integer(self, node: nodes.Expression, what: str, least: int = 0, overridable: bool = False) -> int:
        before = len(self._overrides_read)
        term = self.constant(node, what, overridable)
        self.module.sizing.update(self._overrides_read[before:])
        if not isinstance(term.type, Scalar) or term.type.kind not in "iu":
            raise CompileError(f"{what} must be an integer, not {term.type}", node.span)
        if not least <= term.value <= types.U32.highest:
            bound = f"at least {least}" if term.value < least else "less than 2^32"
            raise ConstantError(f"{what} must be {bound}, not {term.value}", node.span)
        return int(term.value)

    def typed(self, term: Term, node: nodes.Binding) -> Term:
        """A declaration's initial value, as the type that it declares, if it does."""
        declared = node.type and self.type(node.type)
        self.b.span = (node.value or node).span
        return self.b.coerce(term, declared, f"the value of '{node.name}'") if declared else term

    def assertion(self, node: nodes.Assertion) -> None:
        holds = self.constant(node.condition, "an assertion")
        if holds.type is not types.BOOL:
            raise CompileError(f"an assertion must be bool, not {holds.type}", node.span)
        if not holds.value:
            raise CompileError("this assertion is false", node.span)

    # Expressions

    def _deepen(self, span: Span) -> None:
        self._depth += 1
        if self._depth > limits.EXPRESSION_DEPTH:
            raise CompileError(f"this expression is nested more than {limits.EXPRESSION_DEPTH} deep", span)

    def _declaration(self, name: str) -> Note | None:
        span = self.declared_at(name)
        return span and Note("it is declared here", span)

    def term(self, node: nodes.Expression) -> Term:
        found = self.expression(node)
        self.b.span = node.span
        return self.b.load(found)

    @recursive
    def expression(self, node: nodes.Expression) -> Term | Ref:
        if isinstance(node, nodes.Name):
            return self._name(node)
        if isinstance(node, nodes.Literal):
            literal = read_literal(node.text, node.span)
            if literal.type is F16:
                self.module.require("f16", node.span)
            return literal
        self._deepen(node.span)
        found: Term | Ref | None
        if isinstance(node, nodes.Binary):
            found = self._binary(node)
        elif isinstance(node, nodes.Index):
            base, position = self._composite(node.base), self.term(node.position)
            self.b.span = node.span
            found = self.b.index(base, position)
        elif isinstance(node, nodes.Member):
            base = self._composite(node.base)
            self.b.span = node.name.span
            found = self.b.member(base, node.name.text)
        elif isinstance(node, nodes.Call):
            found = self.call(node)
            if found is None:
                raise CompileError(f"'{node.callee.text}' returns no value", node.span)
        elif isinstance(node, nodes.Unary):
            found = self._unary(node)
        else:
            found = self.expression(node.inner)
        self._depth -= 1
        return found

    def _name(self, node: nodes.Name) -> Term | Ref:
        meaning = self.find(node)
        if meaning is None and node.text not in words.TYPES and node.text not in words.GENERATORS:
            raise self._unknown(node, "name")
        if isinstance(meaning, Override):
            if self.needs_constant:
                raise CompileError(f"{self.needs_constant} cannot depend on the override '{node.text}'", node.span)
            self._overrides_read.append(node.text)
            if self.module.request.keeps_overrides and not self._constants:
                return self.b.ir.pure(loom.OverrideOp, (), meaning.value.type, (node.text,))
            meaning = meaning.value
        if not isinstance(meaning, (Const, Value, Ref)):
            kind = "function" if isinstance(meaning, Callee) else "type"
            raise CompileError(f"'{node.text}' is a {kind}, not a value", node.span, self._declaration(node.text))
        if node.template is not None:
            note = "if these are two comparisons, put the first in parentheses"
            raise CompileError(f"'{node.text}' takes no template arguments", node.span, note)
        return meaning.pointer if isinstance(meaning, Ref) and loom.is_handle(meaning.pointer) else meaning

    def _composite(self, node: nodes.Expression) -> Term | Ref:
        base = self.expression(node)
        return Ref(base) if isinstance(base, Value) and _is_pointer(base) else base

    def _unary(self, node: nodes.Unary) -> Term | Ref:
        if node.operator == "&":
            place = self.expression(node.operand)
            if not isinstance(place, Ref) or place.temporary:
                if handles.handle_in(place.type):
                    raise CompileError("a texture or a sampler has no address", node.span, "pass it without &")
                raise CompileError("only a variable, or a part of one, has an address", node.span)
            step = place.pointer.op
            in_vector = isinstance(step, loom.AccessOp) and isinstance(loom.pointee_of(step.args[0]), Vector)
            if place.lanes or in_vector:
                raise CompileError("a vector's lanes have no address", node.span)
            return place.pointer
        operand = self.term(node.operand)
        self.b.span = node.span
        if node.operator != "*":
            return self.b.unary(node.operator, operand)
        if not isinstance(operand, Value) or not _is_pointer(operand):
            raise CompileError(f"cannot apply * to {operand.type}, which is not a pointer", node.span)
        return Ref(operand)

    def _binary(self, node: nodes.Binary) -> Term:
        # A long sum is a deep tree on its left side, so walk that side without recursion.
        chain = [node]
        while isinstance(chain[-1].left, nodes.Binary):
            chain.append(chain[-1].left)
        result = self.term(chain[-1].left)
        for link in reversed(chain):
            operator = link.operator.text
            for side in (link.left, link.right):
                if isinstance(side, nodes.Binary) and not _may_mix(operator, side.operator.text):
                    problem = f"mixing '{side.operator.text}' and '{operator}' needs parentheses"
                    note = Note("this part is evaluated first", side.span)
                    self.b.report.violation(problem, link.operator.span, note)
            if operator in ("&&", "||"):
                self.b.span = link.span
                result = self.b.short_circuit(operator, result, partial(self.term, link.right))
            else:
                right = self.term(link.right)
                self.b.span = link.span
                result = self.b.binary(operator, result, right, (link.left.span, link.right.span))
        return result

    def call(self, node: nodes.Call, discarded: bool = False) -> Term | None:
        b, callee = self.b, node.callee
        name, meaning = callee.text, self.find(callee)
        type_ = None
        if meaning is None and name in subgroup_matrices.BUILTINS:
            self.module.require(words.SUBGROUP_MATRIX, callee.span)
            return subgroup_matrices.call(self, node, discarded)
        if isinstance(meaning, Type) or (meaning is None and (name in words.TYPES or name in words.GENERATORS)):
            inferred = meaning is None and name in words.INFERABLE and callee.template is None
            type_ = None if inferred else self.type(callee)
        elif meaning is None and name == "bitcast":
            if len(callee.template or ()) != 1 or len(node.args) != 1:
                raise CompileError("bitcast takes a type and a value, as in bitcast<u32>(x)", node.span)
        elif meaning is None and name not in builtins.BUILTINS and name not in textures.NAMES:
            known = [*builtins.BUILTINS, *textures.NAMES, *words.TYPES, *words.INFERABLE, "bitcast"]
            known += subgroup_matrices.BUILTINS
            raise self._unknown(callee, "function", known)
        elif meaning is not None and not isinstance(meaning, Callee):
            raise CompileError(f"'{name}' is not a function", callee.span, self._declaration(name))
        elif callee.template is not None:
            raise CompileError(f"'{name}' takes no template arguments", callee.span)

        takes_pointer = meaning is None and name in builtins.BUILTINS and builtins.BUILTINS[name].params[:1] == ("P",)
        args = [self._address(node) if takes_pointer and not at else self.term(arg) for at, arg in enumerate(node.args)]
        b.span = node.span
        result: Term | None
        must_use = True
        if isinstance(meaning, Callee):
            result, must_use = self._user_call(meaning, node, args), meaning.must_use
        elif isinstance(type_, SubgroupMatrix):
            result = subgroup_matrices.construct(b, type_, args)
        elif type_ is not None:
            result = b.construct(type_, args)
        elif name in words.INFERABLE:
            result = b.infer(name, args)
        elif name == "bitcast":
            target = self.type((callee.template or [])[0])
            b.span = node.span
            result = builtins.bits.bitcast(b, target, args[0])
        elif name in textures.NAMES:
            result = textures.call(b, name, args)
            must_use = result is not None
        else:
            if name.startswith(("subgroup", "quad")):
                self.module.require("subgroups", callee.span)
            result, must_use = builtins.call(b, name, args), builtins.BUILTINS[name].must_use
        if discarded and must_use:
            b.report.violation(f"the result of '{name}' must be used", node.span, "to discard it, write _ = ...")
        return result

    def _address(self, call: nodes.Call) -> Term:
        """A builtin's first argument. Where `&` is forgotten, reading the variable would give the wrong advice."""
        found = self.expression(call.args[0])
        if isinstance(found, Ref):
            problem = f"argument 1 of {call.callee.text} must be a pointer, not {found.type}"
            raise CompileError(problem, call.span, "take its address with &")
        return found

    def _user_call(self, callee: Callee, node: nodes.Call, args: list[Term]) -> Term | None:
        b, name = self.b, callee.node.name
        if len(args) != len(callee.params):
            problem = f"'{name}' takes {plural(len(callee.params), 'argument')}, not {len(args)}"
            raise CompileError(problem, node.span, Note("it is declared here", callee.node.span))
        values = []
        for arg, place, wanted, param in zip(args, node.args, callee.params, callee.node.params, strict=True):
            b.span = place.span
            values.append(b.value(b.coerce(arg, wanted, f"argument '{param.name}' of '{name}'")))
        b.span = node.span
        call = b.ir.add(loom.CallOp, values, callee.returns, callee=name)
        return call.result if call.outputs else None


def _is_pointer(value: Value) -> bool:
    """Whether it is one to the source too, as a texture is not."""
    return isinstance(value.type, Pointer) and not loom.is_handle(value)


def _may_mix(outer: str, inner: str) -> bool:
    """Whether WGSL lets an operator take another's result without parentheses."""
    if outer in ("&", "|", "^", "<<", ">>"):
        return inner == outer and len(outer) == 1
    if outer in ("&&", "||"):
        return inner == outer or PRECEDENCE[inner] >= PRECEDENCE["=="]
    return PRECEDENCE[inner] >= PRECEDENCE["<<"]
