"""Resolves a binary's types, constants and variables, with the specialisation constants set."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping
from typing import NamedTuple

from loomc.dialects import arith
from loomc.frontends.request import Define
from loomc.frontends.spirv import names
from loomc.frontends.spirv.arithmetic import ROWS, compute
from loomc.frontends.spirv.binary import Binary, Instruction, damaged, expect, unsupported
from loomc.frontends.spirv.body import SpirvBody
from loomc.frontends.spirv.types import SpirvType
from loomc.frontends.typed.program import Program
from loomc.frontends.typed.terms import Unsupported
from loomc.ir import BOOL, U32, Scalar, Type, Value, constants, vector
from loomc.support.diagnostics import CompileError, Report, Span
from loomc.support.stack import recursive

_COMPOSITES = {"TypeVector": "vector", "TypeMatrix": "matrix", "TypeArray": "array", "TypeRuntimeArray": "array"}


class Global(NamedTuple):
    declaration: Instruction
    space: str
    held: SpirvType


class Declarations:
    """What the IR cannot express is an error only where it is used, so that the interface can be had without it."""

    def __init__(self, binary: Binary, defines: Mapping[str, Define]) -> None:
        self.binary, self._defines = binary, defines
        self.types: dict[int, SpirvType] = {}
        self.globals: dict[int, Global] = {}
        #: Each is a value of a function that is never run. One that holds a NaN is no constant of the IR.
        self.constants: dict[int, Value | Unsupported] = {}
        #: The names and the numbers of the specialisation constants.
        self.settable: list[str] = []
        self.unknown = next((each for each in binary.declarations if each.name.isdigit()), None)
        program = Program(Report())
        self._b = SpirvBody(program, program.function("constants", (), None))
        arrays = (each for each in binary.declarations if _COMPOSITES.get(each.name) == "array" and each.operands)
        self._strides = {each.operands[0]: binary.marks[each.id].get("ArrayStride", 0) for each in arrays}
        for each in binary.declarations:
            with each:
                self._declare(each)

    def _declare(self, each: Instruction) -> None:
        self._b.span = each.span
        if each.name == "TypeForwardPointer":
            self.types[each.operands[0]] = SpirvType("opaque", each.span, "buffer references")
        elif each.name.startswith("Type"):
            try:
                self.types[each.id] = self._type(each)
            except Unsupported:
                self.types[each.id] = SpirvType("opaque", each.span, "an array whose length it cannot work out")
        elif each.name == "Variable":
            pointer = self.type(each.type)
            expect(pointer.kind == "pointer" and pointer.space == names.SPACES.get(each.operands[0], ""))
            self.globals[each.id] = Global(each, pointer.space, pointer.parts[0])
        elif "Constant" in each.name or each.name == "Undef":
            try:
                self.constants[each.id] = self._constant(each, self.type(each.type).value_type(each.span))
            except Unsupported as error:
                self.constants[each.id] = error
        elif not each.name.isdigit():
            raise damaged(f"{each.title} stands outside a function", each.span)

    def type(self, key: int) -> SpirvType:
        if self.unknown and key not in self.types:
            return SpirvType("opaque", self.unknown.span, self.unknown.title)
        return self.types[key]

    def _type(self, each: Instruction) -> SpirvType:
        name, _, key, operands, span = each
        marks, known = self.binary.marks, self.binary.names
        if name == "TypeBool":
            return SpirvType("scalar", span, "bool")
        if name in ("TypeInt", "TypeFloat"):
            expect(operands[0] in (8, 16, 32, 64))
            if name == "TypeFloat" and (operands[1:] or operands[0] == 8):
                return SpirvType("opaque", span, "floats in another encoding than IEEE 754's")
            return SpirvType("scalar", span, f"{'f' if name == 'TypeFloat' else 'ui'[operands[1]]}{operands[0]}")
        if name in _COMPOSITES:
            count = 0 if name == "TypeRuntimeArray" else operands[1]
            if name == "TypeArray" and (count := self.number(count)) < 1:
                raise CompileError(f"an array's length must be at least 1, not {count}", span)
            return SpirvType(_COMPOSITES[name], span, "", [self.type(operands[0])], count, marks[key])
        if name == "TypeStruct":
            parts, indices = list(map(self.type, operands)), range(len(operands))
            members = [known.get((key, at)) or f"m{at}" for at in indices], [marks[key, at] for at in indices]
            room = self._strides.get(key, 0)
            return SpirvType("struct", span, known.get(key, ""), parts, len(parts), marks[key], *members, room=room)
        if name == "TypePointer":
            return SpirvType("pointer", span, "", [self.type(operands[1])], space=names.SPACES.get(operands[0], ""))
        if name == "TypeVoid":
            return SpirvType("void", span, "a value of the type void")
        return SpirvType("opaque", span, "a function as a value" if name == "TypeFunction" else "images and samplers")

    def _constant(self, each: Instruction, type_: Type) -> Value:
        b, name, operands = self._b, each.name.removeprefix("Spec"), each.operands
        if name == "ConstantNull":
            return b.ir.zero(type_)
        if name == "ConstantOp":
            name, operands = names.OPCODES.get(operands[0], ""), operands[1:]
            if name not in ROWS:
                raise unsupported("this operation on specialisation constants", each.span)
        if name in ROWS:
            return compute(b, name, type_, operands, self.constant)
        assert isinstance(type_, Scalar) and (type_ is BOOL) == (name != "Constant")
        expect(len(operands) == (type_ is not BOOL) * -(-type_.size // 4))
        if name != each.name and (given := self._defined(each, type_)) is not None:
            return b.ir.constant(type_, given)
        if type_ is BOOL:
            return b.ir.constant(BOOL, name == "ConstantTrue")
        value = constants.from_bytes(type_, struct.pack(f"<{len(operands)}I", *operands)[: type_.size])
        if not math.isnan(value):
            return b.ir.constant(type_, value)
        bits = b.ir.constant(vector(U32, 2), operands) if operands[1:] else b.ir.constant(U32, operands[0])
        if type_.size == 2:
            return b.ir.extract(b.ir.op(arith.Bitcast, bits, to=vector(type_, 2)), 0)
        return b.ir.op(arith.Bitcast, bits, to=type_)

    def _defined(self, each: Instruction, scalar: Scalar) -> Define | None:
        """The value that `-D` gives a specialisation constant."""
        number = self.binary.marks[each.id].get("SpecId")
        keys = [] if number is None else [*filter(None, [self.binary.names.get(each.id)]), str(number)]
        self.settable += keys
        key = next((key for key in keys if key in self._defines), None)
        if key is None:
            return None
        given = self._defines[key]
        if not isinstance(given, str) and abs(given) < 1 << 1023:
            value: Define = constants.fit(scalar, given if scalar.kind == "f" else int(given))
            if value == given or (scalar.kind == "f" and value not in (math.inf, -math.inf)):
                return value
        raise CompileError(f"'{key}' is {scalar}, so it cannot be set to {given}", each.span)

    def constant(self, key: int) -> Value:
        found = self.constants[key]
        if isinstance(found, Unsupported):
            raise found
        return found

    def number(self, key: int) -> int:
        value = self.constant(key).constant
        expect(type(value) is int)
        return int(value)

    def build_constant(self, b: SpirvBody, key: int) -> Value:
        """A constant as a value of the function that is being built."""
        return _copy(b, self.constant(key), {}, self.binary.definitions[key].span)


@recursive
def _copy(b: SpirvBody, value: Value, copies: dict[Value, Value], span: Span) -> Value:
    if value.constant is not None:
        return b.ir.constant(value.type, value.constant)
    if value not in copies:
        if not value.op or not value.op.pure:
            raise unsupported("this operation on specialisation constants", span)
        args = [_copy(b, each, copies, span) for each in value.op.args]
        copies[value] = b.ir.pure(type(value.op), args, value.type, value.op.props)
    return copies[value]
