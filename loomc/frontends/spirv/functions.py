"""Lowers a kernel and the functions that it calls."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import takewhile

from loomc.dialects import loom
from loomc.frontends.graphs.blocks import Dominators
from loomc.frontends.graphs.structurizer import Structurizer
from loomc.frontends.spirv import glsl, memory, names, subgroups, synchronization
from loomc.frontends.spirv.arithmetic import ROWS, compute
from loomc.frontends.spirv.binary import Instruction, damaged, expect, unsupported
from loomc.frontends.spirv.blocks import SpirvBlock, entry_block
from loomc.frontends.spirv.body import SpirvBody
from loomc.frontends.spirv.declarations import Declarations
from loomc.frontends.spirv.interface import Interface
from loomc.frontends.spirv.memory import Pointer, Variable
from loomc.frontends.spirv.variables import Variables
from loomc.frontends.typed.program import Program
from loomc.frontends.typed.terms import Term
from loomc.ir import BOOL, U32, Type, Value, pointer

_VOLATILE, _SUBGROUP = 1, 3
#: AllowContract and AllowReassoc.
_INEXACT = 0x30000


class KernelReader:
    """Each kernel has functions of its own, since it may see a buffer differently from another."""

    def __init__(self, program: Program, declared: Declarations, variables: Variables, interface: Interface) -> None:
        self.program, self.declared, self.variables, self._interface = program, declared, variables, interface
        self.barriers = synchronization.Barriers()
        self.globals: dict[int, Variable] = {}
        self._functions: dict[int, loom.FuncOp] = {}
        self._pending: list[tuple[int, loom.FuncOp]] = []

    def read(self, kernel: loom.FuncOp) -> None:
        for slot, (first, *_) in self._interface.variables.items():
            with first.declaration:
                self.globals |= self.variables.bound(self._interface, slot)
        kernel.set_args(list({each.root: None for each in self.globals.values()}))
        self._pending.append((self._interface.function, kernel))
        for key, function in self._pending:
            with self.declared.binary.functions[key][0]:
                _FunctionReader(self, function, self.declared.binary.functions[key]).build()
        self.barriers.settle([function for _, function in self._pending])

    def function(self, key: int) -> loom.FuncOp:
        if key not in self._functions:
            binary, instructions = self.declared.binary, self.declared.binary.functions[key]
            head, result = instructions[0], self.declared.type(instructions[0].type)
            params = list(map(self._parameter, _parameters(instructions)))
            returns = {} if result.kind == "void" else {"return_type": result.value_type(head.span)}
            made = self.program.function(binary.identifier(key) or "function", params, head.span, **returns)
            self._functions[key] = made
            self._pending.append((key, made))
        return self._functions[key]

    def _parameter(self, parameter: Instruction) -> Type:
        held = self.declared.type(parameter.type)
        if held.space in ("function", "private", "workgroup"):
            return pointer(held.space, held.parts[0].value_type(parameter.span))
        return held.value_type(parameter.span)


def _parameters(instructions: Sequence[Instruction]) -> list[Instruction]:
    return list(takewhile(lambda each: each.name == "FunctionParameter", instructions[1:]))


class _FunctionReader(Structurizer[SpirvBlock]):
    MERGES = "OpSelectionMerge or OpLoopMerge"
    b: SpirvBody

    def __init__(self, kernel: KernelReader, function: loom.FuncOp, instructions: Sequence[Instruction]) -> None:
        self.kernel, self.declared, self.function = kernel, kernel.declared, function
        parameters = _parameters(instructions)
        self.block = entry = entry_block(self.declared, instructions[1 + len(parameters) :])
        super().__init__(SpirvBody(kernel.program, function), Dominators(entry))
        expect(not entry.phis and not self.dominators.predecessors[entry])
        #: What each id stands for, and the block that defines it.
        self.known: dict[int, tuple[Value | Pointer, SpirvBlock]] = {}
        for each, value in zip(parameters, function.body.params, strict=True):
            held = self.declared.type(each.type)
            self.define(each, _whole(Variable(value, held.parts[0])) if held.kind == "pointer" else value)

    def define(self, each: Instruction, made: Value | Pointer) -> None:
        if isinstance(made, Pointer):
            expect(self.declared.type(each.type).parts[0] is made.held)
        elif name := self.declared.binary.identifier(each.id):
            made.suggest_label(name)
        self.known[each.id] = made, self.block

    def find(self, key: int) -> Value | Pointer:
        if key not in self.known:
            if key in self.declared.globals:
                self.known[key] = _whole(self.variable(key)), self.dominators.order[0]
            elif key not in self.declared.constants:
                raise damaged(f"%{key} is not defined before it is used", self.b.span)
            elif (value := self.declared.build_constant(self.b, key)).constant is None:
                return value
            else:
                self.known[key] = value, self.dominators.order[0]
        found, block = self.known[key]
        if not self.dominators.dominates(block, self.block):
            raise damaged(f"%{key} is not defined on every path to here", self.b.span)
        return found

    def value(self, key: int) -> Value:
        if isinstance(found := self.find(key), Pointer):
            raise unsupported("variable pointers", self.b.span)
        return self.visible(found)

    def pointer(self, key: int) -> Pointer:
        found = self.find(key)
        assert isinstance(found, Pointer)
        return found._replace(path=tuple(map(self.visible, found.path)))

    def variable(self, key: int) -> Variable:
        b, declared = self.b, self.declared.globals[key]
        if declared.space != "input":
            if key not in self.kernel.globals:
                self.kernel.globals[key] = self.kernel.variables.unbound(declared)
            return self.kernel.globals[key]
        name = names.BUILTINS.get(self.declared.binary.marks[key].get("BuiltIn", 0), "")
        if name not in loom.BUILTINS and not name.endswith("_mask"):
            raise unsupported("this input variable", declared.declaration.span)
        with b.ir.at_top():
            given = b.ir.builtin(name) if name in loom.BUILTINS else subgroups.mask(b, name)
            if given.type.size != declared.held.ir.size:
                raise unsupported("an input variable of this type", declared.declaration.span)
            return Variable(b.ir.var(b.fitted(given, declared.held.ir)), declared.held, writable=False)

    def result_type(self, each: Instruction) -> Type:
        return self.declared.type(each.type).value_type(each.span)

    def incoming(self, source: SpirvBlock, target: SpirvBlock) -> Iterable[tuple[object, Value]]:
        self.block, found = source, []
        for phi, sources in target.phis:
            with phi:
                found.append((phi.id, self.b.fitted(self.value(sources[source.id]), self.result_type(phi))))
        return found

    def instructions(self, block: SpirvBlock) -> Value | None:
        b, self.block = self.b, block
        *others, last = block.instructions
        for each in (*(phi for phi, _ in block.phis), *others):
            with each:
                b.span, marks = each.span, self.declared.binary.marks.get(each.id, {})
                if marks.get("FPRoundingMode"):
                    raise unsupported("this rounding mode", each.span)
                b.set_exact("NoContraction" in marks or marks.get("FPFastMathMode", _INEXACT) & _INEXACT != _INEXACT)
                made = self.instruction(each)
                if made is not None:
                    self.define(each, made if isinstance(made, Pointer) else b.fitted(made, self.result_type(each)))
        b.span = last.span
        with last:
            if last.name in ("Branch", "Return"):
                return None
            if last.name == "Unreachable":
                return b.ir.zero(self.function.return_type) if self.function.return_type else None
            operand = self.value(last.operands[0])
            expect(last.name != "BranchConditional" or operand.type is BOOL)
            return operand

    def instruction(self, each: Instruction) -> Term | Pointer | None:
        b, name, operands = self.b, each.name, each.operands
        if name == "CopyObject" and isinstance(found := self.find(operands[0]), Pointer):
            return found
        if name in ROWS:
            return compute(b, name, self.result_type(each), operands, self.value)
        if name in ("AccessChain", "InBoundsAccessChain"):
            place = self.pointer(operands[0])
            for key in operands[1:]:
                place = place.to(b.position(self.value(key)))
            return place
        if name in ("Load", "Store", "CopyMemory"):
            return self.move(each)
        if name == "Phi":
            return self.phi(each.id, self.result_type(each))
        if name == "Variable":
            return self.local(each)
        if name == "FunctionCall":
            callee = self.kernel.function(operands[0])
            args = [
                memory.address(b, self.pointer(key)) if isinstance(self.find(key), Pointer) else self.value(key)
                for key in operands[1:]
            ]
            call = b.ir.add(loom.CallOp, args, callee.returns, callee=callee.symbol)
            return call.result if call.outputs else None
        if name == "ArrayLength":
            return memory.length(b, self.pointer(operands[0]).to(b.ir.constant(U32, operands[1])))
        if name in ("GLSL.Modf", "GLSL.Frexp"):
            fraction, rest = glsl.split(b, name.removeprefix("GLSL.").lower(), self.value(operands[0]))
            place = self.pointer(operands[1])
            memory.store(b, place, b.fitted(rest, place.held.ir))
            return fraction
        return self.cooperation(each)

    def move(self, each: Instruction) -> Value | None:
        b, place = self.b, self.pointer(each.operands[0])
        if sum(each.operands[1 if each.name == "Load" else 2 :][:1]) & _VOLATILE:
            raise unsupported("volatile memory", each.span)
        if each.name == "Load":
            return memory.load(b, place)
        source = each.operands[1]
        memory.store(b, place, self.value(source) if each.name == "Store" else memory.load(b, self.pointer(source)))
        return None

    def local(self, each: Instruction) -> Pointer:
        b, declared = self.b, self.declared.type(each.type)
        expect(declared.space == "function" and self.block is self.dominators.order[0])
        held = declared.parts[0]
        type_ = held.value_type(each.span)
        if table := self.kernel.variables.table(each, held):
            return _whole(table)
        first = b.fitted(self.value(each.operands[1]), type_) if each.operands[1:] else b.ir.zero(type_)
        return _whole(Variable(b.ir.var(first, self.declared.binary.identifier(each.id)), held))

    def cooperation(self, each: Instruction) -> Term | None:
        b, name, operands = self.b, each.name, each.operands
        if name.startswith("Atomic"):
            place, values = self.pointer(operands[0]), list(map(self.value, operands[1:]))
            return self.kernel.barriers.atomic(b, name.removeprefix("Atomic"), place, values)
        if name.startswith("GroupNonUniform"):
            expect(self.declared.number(operands[0]) == _SUBGROUP)
            return subgroups.build(b, name.removeprefix("GroupNonUniform"), operands[1:], self.value)
        if name == "ControlBarrier":
            self.kernel.barriers.barrier(b, *map(self.declared.number, operands))
        elif name == "MemoryBarrier":
            self.kernel.barriers.fence(b, *map(self.declared.number, operands))
        elif "." in name or name == "ImageTexelPointer":
            raise unsupported(each.title, each.span)
        else:
            raise damaged(f"{each.title} stands in a block", each.span)
        return None


def _whole(variable: Variable) -> Pointer:
    return Pointer(variable, variable.held)
