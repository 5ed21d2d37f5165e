"""Translates a kernel to the CUDA C that its author would have written, for nvcc to optimise as it can.

The input is the IR at `-O0` without checks: calls are inlined and variables are in SSA form, but nothing is unrolled,
fused or moved. The twin leaves out what WGSL and Python promise and C does not. It has no guards on division, shifts or
conversions, its arrays do not start as zeros, and its indices are neither checked nor counted from the end.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from loomc.analysis.aliasing import written_globals
from loomc.dialects import arith, loom
from loomc.driver.job import Job
from loomc.driver.options import Options
from loomc.ir import types
from loomc.ir.core import Block, Op, Terminator, Value

_SCALARS = {"bool": "bool", "i32": "int", "u32": "unsigned", "f32": "float"}
_VECTORS = {"i32": "int", "u32": "uint", "f32": "float"}
_LANES = "xyzw"

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^"}
_INFIX |= {"shl": "<<", "shr": ">>", "eq": "==", "ne": "!=", "lt": "<", "le": "<="}
#: The forms of ops by their short names: those for any type, and then those that differ for one kind of number.
_FORMS = {name: f"{{0}} {sign} {{1}}" for name, sign in _INFIX.items()}
_FORMS |= {"neg": "-{0}", "not": "~{0}", "select": "{0} ? {1} : {2}"}
_FORMS |= {"abs": "abs({0})", "min": "min({0}, {1})", "max": "max({0}, {1})", "popcount": "__popc({0})"}
_BOOL_FORMS = {"not": "!{0}", "and": "{0} && {1}", "or": "{0} || {1}"}
#: C's float functions end in f.
_FUNCTIONS = {"abs": "fabs", "min": "fmin", "max": "fmax", "rem": "fmod", "round": "rint"}
_FUNCTIONS |= {name: name for name in ("fma", "floor", "ceil", "trunc", "sqrt", "rsqrt", "exp", "exp2", "log", "log2")}
_FUNCTIONS |= {name: name for name in ("pow", "sin", "cos", "tan", "atan", "atan2", "tanh", "erf")}
_ATOMICS = {name: f"atomic{name.title()}" for name in ("add", "sub", "min", "max", "and", "or", "xor")}
_ATOMICS |= {"exchange": "atomicExch", "compare_exchange": "atomicCAS"}
_IDS = {"local_invocation_id": "threadIdx", "workgroup_id": "blockIdx", "num_workgroups": "gridDim"}

_NAME = re.compile(r"\bv\d+\b")


class Twin(NamedTuple):
    """Its arguments are the storage buffers, the members of the kernel's struct of parameters, and the lengths."""

    source: str
    #: The buffers whose lengths it takes: the position of each, and the bytes of one element.
    measured: list[tuple[int, int]]


def translate(job: Job, name: str) -> Twin:
    """The twin of a job's only kernel, as a function of this name."""
    with job._replace(options=Options(opt=0, unchecked=True)).compiling(lambda warning: None) as compilation:
        (kernel,) = loom.kernels(compilation.optimized())
    return _Writer(kernel, job.language == "python").twin(name)


def _lacks(what: object) -> NotImplementedError:
    return NotImplementedError(f"the translator to CUDA lacks {what}")


def _identifier(name: str) -> str:
    return re.sub(r"\W+", "_", name) + "_" * name.isidentifier()


def _short_circuit(op: Op) -> tuple[str, Block] | None:
    """If an op is a `&&` or a `||` whose right side only computes a value, its sign and that side."""
    if not isinstance(op, loom.IfOp) or [each.type for each in op.outputs] != [types.BOOL]:
        return None
    for sign, (right, other) in (("&&", op.blocks), ("||", op.blocks[::-1])):
        (*steps, ending), (given, *_) = right.contents(), other.contents()
        if (
            all(isinstance(each, loom.YieldOp) for each in (ending, given))
            and given.args[0].constant == (sign == "||")
            and all(
                _short_circuit(each) if each.blocks else each.pure or isinstance(each, loom.LoadOp) for each in steps
            )
        ):
            return sign, right
    return None


class _Writer:
    """Each value is a constant, and what a region passes on goes through a variable. nvcc turns both back into SSA."""

    def __init__(self, kernel: loom.FuncOp, is_python: bool) -> None:
        self.kernel, self.is_python = kernel, is_python
        #: Each line, after the name that it defines if it may be dropped when nothing uses that.
        self.lines: list[tuple[str | None, str]] = []
        self.texts: dict[Value, str] = {}
        self.slots: dict[Value, str] = {}
        self.structs: dict[types.Type, str] = {}
        self.measured: dict[Value, None] = {}
        self.labels: dict[Op, str] = {}
        #: Whether it is within the right side of `&&` or `||`, where values are written out in place.
        self.in_expression = False

    def twin(self, name: str) -> Twin:
        kernel = self.kernel
        buffers = [each for each in kernel.args if loom.pointer_type(each).space == "storage"]
        buffers.sort(key=lambda each: loom.global_of(each).binding)
        written, shared = written_globals(kernel, kernel.body.walk()), loom.globals_used(kernel, "workgroup")
        self.texts = {each: _identifier(loom.global_of(each).symbol) for each in (*kernel.args, *shared)}
        elements = {each: loom.pointer_type(each).pointee.part(0) for each in buffers}
        params = [
            f"{'const ' * (each not in written)}{self.type(element)}* __restrict__ {self.texts[each]}"
            for each, element in elements.items()
        ]
        # CUDA passes a struct by value just as it passes its members, and CuPy takes those as they are.
        for each in kernel.args:
            if each not in buffers:
                held = loom.pointer_type(each).pointee
                members = [self.member(held, index) for index in range(len(self.members(held)))]
                params += [self.declaration(held.part(index), f"_{member}") for index, member in enumerate(members)]
                self.say(f"const {self.type(held)} {self.texts[each]} = {{{', '.join(f'_{m}' for m in members)}}};")
        for each in shared:
            self.say(f"__shared__ {self.declaration(loom.pointer_type(each).pointee, self.texts[each])};")
        self.block(kernel.body, None)
        params += [f"unsigned {self.texts[each]}length" for each in self.measured]
        head = f'extern "C" __global__ void __launch_bounds__({math.prod(kernel.workgroup_size)}) {name}('
        source = [*self.structs.values(), head, ",\n".join(f"    {each}" for each in params), ") {", *self.body(), "}"]
        return Twin("\n".join(source) + "\n", [(buffers.index(each), elements[each].size) for each in self.measured])

    def body(self) -> list[str]:
        """The lines, indented, without the definitions that nothing uses."""
        kept, used, depth = [], set[str](), 1
        for name, line in reversed(self.lines):
            if name is None or name in used:
                used.update(_NAME.findall(line))
                depth -= line.endswith("{")
                kept.append("    " * depth + line)
                depth += line.startswith("}")
        return kept[::-1]

    def type(self, held: types.Type) -> str:
        if isinstance(held, types.Atomic):
            return self.type(held.element)
        if isinstance(held, types.Vector) and str(held.element) in _VECTORS:
            return f"{_VECTORS[str(held.element)]}{held.count}"
        if isinstance(held, types.Struct):
            if held not in self.structs:
                fields = [self.declaration(m.type, self.member(held, at)) for at, m in enumerate(held.members)]
                self.structs[held] = f"struct {held.title} {{ {'; '.join(fields)}; }};"
            return held.title
        if str(held) not in _SCALARS:
            raise _lacks(f"the type {held}")
        return _SCALARS[str(held)]

    def declaration(self, held: types.Type, name: str) -> str:
        if isinstance(held, types.Array):
            return self.declaration(held.element, f"{name}[{held.count}]")
        return f"{self.type(held)} {name}"

    def members(self, held: types.Type) -> Sequence[types.Member]:
        if not isinstance(held, types.Struct):
            raise _lacks(f"parameters of the type {held}")
        return held.members

    def member(self, held: types.Type, index: int) -> str:
        return _LANES[index] if isinstance(held, types.Vector) else _identifier(self.members(held)[index].name)

    def say(self, line: str) -> None:
        self.lines.append((None, line))

    def define(self, value: Value, text: str, needed: bool = False) -> None:
        if self.in_expression:
            self.texts[value] = f"({text})"
            return
        name = self.texts[value] = f"v{len(self.texts)}"
        self.lines.append((None if needed else name, f"const {self.type(value.type)} {name} = {text};"))

    def text(self, value: Value) -> str:
        if isinstance(value.op, loom.ConstantOp):
            return self.constant(value.type, value.op.value)
        if value not in self.texts:
            raise _lacks(f"values of the type {value.type}")
        return self.texts[value]

    def constant(self, held: types.Type, value: object) -> str:
        if isinstance(held, types.Vector) and isinstance(value, Sequence):
            return self.vector(held, [self.constant(held.element, each) for each in value or [0] * held.count])
        if not isinstance(value, (int, float)):
            raise _lacks(f"constants of the type {held}")
        if held.kind == "b":
            return str(bool(value)).lower()
        if math.isinf(value):
            return f"({'-' * (value < 0)}__int_as_float(0x7f800000))"
        text = f"{float(value)!r}f" if held.kind == "f" else f"{value}{'u' * (held.kind == 'u')}"
        return f"({text})" if text.startswith("-") else text

    def vector(self, held: types.Type, lanes: Sequence[str]) -> str:
        return f"make_{self.type(held)}({', '.join(lanes)})"

    def declare(self, values: Sequence[Value]) -> None:
        for each in values:
            self.slots[each] = f"s{len(self.slots)}"
            self.say(f"{self.type(each.type)} {self.slots[each]};")

    def send(self, receivers: Sequence[Value], values: Sequence[Value]) -> None:
        for receiver, each in zip(receivers, values, strict=True):
            self.say(f"{self.slots[receiver]} = {self.text(each)};")

    def receive(self, values: Sequence[Value]) -> None:
        for each in values:
            self.define(each, self.slots[each])

    def block(self, block: Block, loop: Op | None) -> None:
        self.receive(block.params)
        for op in block.contents():
            if isinstance(op, Terminator):
                self.leave(op, loop)
            elif op.blocks and not _short_circuit(op):
                self.declare(op.outputs)
                self.structure(op, loop)
                self.receive(op.outputs)
            else:
                self.instruction(op)

    def structure(self, op: Op, loop: Op | None) -> None:
        if isinstance(op, loom.IfOp):
            self.say(f"if ({self.text(op.args[0])}) {{")
            self.block(op.blocks[0], loop)
            self.say("} else {")
            self.block(op.blocks[1], loop)
            if self.lines[-1][1] == "} else {":
                self.lines.pop()
        elif isinstance(op, loom.LoopOp):
            self.declare([param for block in op.blocks for param in block.params])
            self.send(op.body.params, op.args)
            self.say("for (;;) {")
            self.say("{")
            self.block(op.body, op)
            self.say("}")
            # Every `continue` comes here, as it would come to the third part of a `for`.
            if op in self.labels:
                self.say(f"{self.labels[op]}:;")
            for step in op.blocks[1:]:
                self.block(step, op)
        else:
            raise _lacks(op.name)
        self.say("}")

    def leave(self, op: Op, loop: Op | None) -> None:
        parent = op.block.parent_op()
        if isinstance(op, (loom.YieldOp, loom.NextOp)):
            self.send(parent.outputs if isinstance(op, loom.YieldOp) else parent.blocks[0].params, op.args)
        elif isinstance(op, loom.BreakOp) and loop:
            self.send(loop.outputs, op.args)
            self.say("break;")
        elif isinstance(op, loom.ContinueOp) and loop:
            self.send(loop.blocks[-1].params, op.args)
            if parent is not loop:
                self.say(f"goto {self.labels.setdefault(loop, f'next{len(self.labels)}')};")
        elif isinstance(op, loom.ReturnOp):
            self.say("return;")

    def instruction(self, op: Op) -> None:
        if isinstance(op, loom.ConstantOp):
            return
        if isinstance(op, arith.ArithOp):
            self.arithmetic(op)
        elif found := _short_circuit(op):
            self.logical(op, *found)
        elif isinstance(op, loom.BuiltinOp):
            self.define(op.result, self.builtin(op.builtin))
        elif isinstance(op, loom.ConstructOp):
            # A Python kernel makes a tuple of each shape that it asks about, and then uses only its parts.
            if isinstance(op.result.type, types.Vector):
                self.define(op.result, self.vector(op.result.type, [*map(self.text, op.args)]))
        elif isinstance(op, loom.ExtractOp):
            self.texts[op.result] = f"{self.text(op.args[0])}.{self.member(op.args[0].type, op.index)}"
        elif isinstance(op, loom.WrapIndexOp):
            self.define(op.result, self.text(op.args[0]))
        elif isinstance(op, loom.BarrierOp) and op.scope == "workgroup":
            self.say("__syncthreads();")
        elif isinstance(op, loom.VarOp):
            self.variable(op)
        else:
            self.memory(op)

    def logical(self, op: Op, sign: str, right: Block) -> None:
        """Conditions are written where they are used, since nvcc may keep a bool variable in an integer register."""
        *steps, ending = right.contents()
        outer, self.in_expression = self.in_expression, True
        for each in steps:
            self.instruction(each)
        self.in_expression = outer
        text, following = f"{self.text(op.args[0])} {sign} {self.text(ending.args[0])}", op.next_op
        # It may load, so it cannot wait for a later use.
        if isinstance(following, loom.IfOp) and [*op.result.users()] == [following]:
            self.texts[op.result] = f"({text})"
        else:
            self.define(op.result, text)

    def variable(self, op: Op) -> None:
        (start,), name = op.args, f"a{len(self.texts)}"
        is_blank = isinstance(start.op, loom.ConstantOp) and isinstance(start.type, types.Array) and not start.op.value
        self.texts[op.result] = name
        self.say(f"{self.declaration(start.type, name)}{'' if is_blank else ' = ' + self.text(start)};")

    def memory(self, op: Op) -> None:
        if not isinstance(op, (loom.AccessOp, loom.LengthOp, loom.LoadOp, loom.StoreOp, loom.AtomicOp)):
            raise _lacks(op.name)
        pointer, *others = op.args
        place, held = self.text(pointer), loom.pointer_type(pointer).pointee
        if isinstance(op, loom.AccessOp):
            if isinstance(held, types.Array):
                self.texts[op.result] = f"{place}[{self.index(others[0])}]"
            elif others[0].constant is not None:
                self.texts[op.result] = f"{place}.{self.member(held, others[0].constant)}"
        elif isinstance(op, loom.LengthOp):
            self.measured[pointer] = None
            self.texts[op.result] = f"{place}length"
        elif isinstance(op, loom.AtomicOp) and op.operation in _ATOMICS:
            self.define(op.result, f"{_ATOMICS[op.operation]}(&{place}, {', '.join(map(self.text, others))})", True)
        elif others:
            self.say(f"{place} = {self.text(others[0])};")
        else:
            self.define(op.result, place)

    def index(self, value: Value) -> str:
        """The IR's indices are u32. Where the author's was signed it stays an int, which nvcc assumes does not wrap."""
        op = value.op
        if isinstance(op, (loom.WrapIndexOp, arith.Convert, arith.Bitcast)) and op.args[0].type is types.I32:
            return self.text(op.args[0])
        if not self.is_python or value.type is not types.U32:
            return self.text(value)
        # Python's front end flattens and checks the indices of several axes, where C has `i * n + j`.
        if isinstance(op, loom.ConstantOp):
            return str(op.value)
        if isinstance(op, arith.Select) and op.args[2].constant == types.U32.highest:
            return self.index(op.args[1])
        if isinstance(op, (arith.Add, arith.Mul)):
            return f"({self.index(op.args[0])} {_INFIX[op.short]} {self.index(op.args[1])})"
        return self.text(value)

    def builtin(self, name: str) -> str:
        x, y, _ = sizes = self.kernel.workgroup_size
        if name == "local_invocation_index":
            return f"(threadIdx.z * {y} + threadIdx.y) * {x} + threadIdx.x"
        if name == "global_invocation_id":
            lanes = [f"blockIdx.{axis} * {size} + threadIdx.{axis}" for axis, size in zip("xyz", sizes, strict=True)]
        elif name in _IDS:
            lanes = [f"{_IDS[name]}.{axis}" for axis in "xyz"]
        else:
            raise _lacks(name)
        return f"make_uint3({', '.join(lanes)})"

    def arithmetic(self, op: arith.ArithOp) -> None:
        args, result = [*map(self.text, op.args)], op.result.type
        if self.is_python and isinstance(op, arith.And) and op.args[1].constant == types.I32.highest:
            # This is how the front end says that an extent is not negative.
            source = op.args[0].op
            if isinstance(source, loom.LoadOp) and loom.pointer_type(source.args[0]).space == "immediate":
                self.texts[op.result] = args[0]
                return
        if self.is_python and isinstance(op, arith.Select) and result is types.F32:
            # Python's `max` and `min` are a comparison and a choice, so as to treat NaN as Python does.
            test = op.args[0].op
            if isinstance(test, arith.Lt) and {*test.args} == {*op.args[1:]}:
                self.define(op.result, f"{'fminf' if test.args[0] is op.args[1] else 'fmaxf'}({args[1]}, {args[2]})")
                return
        if isinstance(result, types.Vector):
            spread = [isinstance(each.type, types.Vector) for each in op.args]
            lanes = [[a + f".{lane}" * s for a, s in zip(args, spread, strict=True)] for lane in _LANES[: result.count]]
            self.define(op.result, self.vector(result, [self.scalar(op, each) for each in lanes]))
        elif result is types.BOOL:
            self.texts[op.result] = f"({self.scalar(op, args)})"
        else:
            self.define(op.result, self.scalar(op, args))

    def scalar(self, op: arith.ArithOp, args: Sequence[str]) -> str:
        name, given, wanted = op.short, op.args[-1].type.scalar, op.result.type.scalar
        assert given and wanted
        if name == "convert" or (name == "bitcast" and (given.kind == "f") == (wanted.kind == "f")):
            return f"({self.type(wanted)}){args[0]}"
        if name == "bitcast":
            return f"__{_VECTORS[str(given)]}_as_{_VECTORS[str(wanted)]}({args[0]})"
        if given.kind == "f" and name in _FUNCTIONS:
            return f"{_FUNCTIONS[name]}f({', '.join(args)})"
        if form := (given.kind == "b" and _BOOL_FORMS.get(name)) or _FORMS.get(name):
            return form.format(*args)
        raise _lacks(op.name)
