"""A kernel as a WGSL entry point. Each value is a `let`, and what a region passes on goes through a `var`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from loomc.backends.wgsl.arithmetic import expression
from loomc.backends.wgsl.declarations import Declarations, from_stored, to_stored, unsupported
from loomc.dialects import arith, loom
from loomc.ir import Atomic, Block, Op, Sequential, Struct, Terminator, Type, Value, Vector, component_types
from loomc.support.stack import recursive

ENTRY = "main"


def emit(kernel: loom.FuncOp, padding: Mapping[tuple[int, int], int]) -> str:
    """`padding` has, by group and binding, the bytes that are bound after the end of a buffer."""
    return _Writer(kernel, padding).text()


def _camel(name: str) -> str:
    return name.title().replace("_", "")


class _Writer:
    def __init__(self, kernel: loom.FuncOp, padding: Mapping[tuple[int, int], int]) -> None:
        self.kernel = kernel
        self.padding = padding
        self.module = Declarations()
        self.lines = ["var origin: f32;", "let zero = origin;"]
        self.names: dict[Value, str] = {}
        self.inputs: dict[str, None] = {}
        #: For each global, the plain scalar types that atomics work on in it.
        self.atomics: defaultdict[Value, frozenset[Type]] = defaultdict(frozenset)
        for op in kernel.body.find(loom.AtomicOp):
            if not isinstance(held := loom.pointee_of(op.args[0]), Atomic):
                self.atomics[loom.root_of(op.args[0])] |= {held}

    def text(self) -> str:
        self.block(self.kernel.body)
        params = ", ".join(f"@builtin({name}) {name}: {loom.BUILTINS[name]}" for name in self.inputs)
        header = f"@compute @workgroup_size{self.kernel.workgroup_size} fn {ENTRY}({params}) {{"
        return "\n".join(["enable f16;" * self.module.uses_f16, *self.module.lines, header, *self.lines, "}"])

    def name(self, value: Value) -> str:
        if value not in self.names:
            self.names[value] = f"v{len(self.names)}"
            if isinstance(value.op, loom.GlobalOp):
                self.module.variable(self.names[value], value, self.atomics[value])
        return self.names[value]

    def define(self, value: Value, text: str) -> None:
        self.lines.append(f"let {self.name(value)}: {self.module.type(value.type)} = {text};")

    def declare(self, slots: Sequence[Value]) -> None:
        self.lines += [f"var {self.name(each)}_slot: {self.module.type(each.type)};" for each in slots]

    def send(self, slots: Sequence[Value], values: Sequence[Value]) -> None:
        self.lines += [f"{self.name(slot)}_slot = {self.name(each)};" for slot, each in zip(slots, values, strict=True)]

    def receive(self, slots: Sequence[Value]) -> None:
        for each in slots:
            self.define(each, f"{self.name(each)}_slot")

    def nested(self, opener: str, block: Block) -> None:
        self.lines.append(opener + " {")
        self.block(block)

    @recursive
    def block(self, block: Block) -> None:
        self.receive(block.params)
        for op in block.contents():
            if isinstance(op, Terminator):
                self.leave(op)
            elif op.blocks:
                self.declare(op.outputs)
                self.structure(op)
                self.receive(op.outputs)
            elif (text := self.instruction(op, [self.name(arg) for arg in op.args])) is not None:
                self.define(op.result, text)

    def leave(self, op: Op) -> None:
        if isinstance(op, loom.JumpOp):
            self.send(op.targets(), op.args)
        if isinstance(op, (loom.BreakOp, loom.ContinueOp, loom.ReturnOp)):
            self.lines.append(f"{op.name.removeprefix('loom.')};")

    def structure(self, op: Op) -> None:
        if isinstance(op, loom.LoopOp):
            self.declare([param for block in op.blocks for param in block.params])
            self.send(op.body.params, op.args)
            for opener, block in zip(("loop", "continuing"), op.blocks, strict=False):
                self.nested(opener, block)
            self.lines.append("}" * len(op.blocks))
        elif isinstance(op, loom.IfOp):
            self.nested(f"if {self.name(op.args[0])}", op.blocks[0])
            self.nested("} else", op.blocks[1])
            self.lines.append("}")
        elif isinstance(op, loom.SwitchOp):
            self.lines.append(f"switch {self.name(op.args[0])} {{")
            type_ = op.args[0].type
            cases = [", ".join(self.module.constant(type_, each, None, op.span) for each in case) for case in op.cases]
            for case, block in zip([*cases, "default"], op.blocks, strict=True):
                if case:
                    self.nested(f"case {case}", block)
                    self.lines.append("}")
            self.lines.append("}")

    def builtin(self, name: str) -> str:
        self.inputs[name] = None
        return name

    def instruction(self, op: Op, args: list[str]) -> str | None:
        """The expression for an op's result, or None once it is dealt with."""
        if isinstance(op, arith.ArithOp):
            return expression(op, args)
        if isinstance(op, loom.ConstantOp):
            return self.module.constant(op.result.type, op.value, "zero", self.kernel.span)
        if isinstance(op, loom.BuiltinOp):
            return self.builtin(op.builtin)
        if isinstance(op, loom.ConstructOp):
            return self.module.construct(op.result.type, args)
        if isinstance(op, loom.ExtractOp):
            whole = op.args[0].type
            part = f"{args[0]}.m{op.index}" if isinstance(whole, Struct) else f"{args[0]}[{op.index}]"
            return from_stored(op.result.type, part) if whole.is_aggregate else part
        if isinstance(op, loom.UniformOp):
            return args[0]
        if isinstance(op, loom.LengthOp):
            return self.length(op.args[0], args[0])
        if isinstance(op, loom.SubgroupOp):
            return self.subgroup(op, args)
        if op.accesses_memory:
            return self.access(op, args)
        if isinstance(op, loom.AccessOp):
            is_struct = isinstance(loom.pointee_of(op.args[0]), Struct)
            self.names[op.result] = f"{args[0]}.m{op.args[1].constant}" if is_struct else f"{args[0]}[{args[1]}]"
        elif isinstance(op, loom.VarOp):
            self.lines.append(f"var {self.name(op.result)} = {to_stored(op.args[0].type, args[0])};")
        elif isinstance(op, loom.BarrierOp):
            scopes = ["subgroup"] if op.scope == "subgroup" else op.spaces or ["workgroup"]
            self.lines += [f"{scope}Barrier();" for scope in scopes]
        return None

    def length(self, array: Value, place: str) -> str:
        buffer, held = loom.global_of(loom.root_of(array)), loom.pointee_of(array)
        assert isinstance(held, Sequential)
        excess = self.padding.get((buffer.group, buffer.binding), 0) // held.stride
        return f"arrayLength(&{place})" + (f" - {excess}u" if excess else "")

    def subgroup(self, op: loom.SubgroupOp, args: list[str]) -> str:
        operation = op.operation
        if operation == "elect":
            return "{0} == subgroupBroadcastFirst({0})".format(self.builtin("subgroup_invocation_id"))
        if operation.endswith("broadcast"):
            args[1] = f"{op.args[1].constant}u"
        function = f"quad{_camel(operation[5:])}" if operation.startswith("quad") else f"subgroup{_camel(operation)}"
        return f"{function}({', '.join(args)})"

    def access(self, op: Op, args: list[str]) -> str | None:
        pointer, (place, *values) = op.args[0], args
        held, atomics = loom.pointee_of(pointer), self.atomics[loom.root_of(pointer)]
        is_lane = isinstance(pointer.op, loom.AccessOp) and isinstance(loom.pointee_of(pointer.op.args[0]), Vector)
        copies_atomics = held.is_aggregate and atomics.intersection(component_types(held))
        if copies_atomics or (is_lane and isinstance(op, loom.AtomicOp)):
            raise unsupported("atomics on a vector's lane, or on memory that is also copied whole", op.span)
        if isinstance(op, loom.AtomicOp) and op.operation == "compare_exchange":
            # WGSL's may fail although the value matches, so try again until it decides.
            self.declare(op.outputs)
            slot = f"{self.name(op.result)}_slot"
            self.lines.append(f"loop {{ let r = atomicCompareExchangeWeak(&{place}, {', '.join(values)});")
            self.lines.append(f"{slot} = r.old_value; if r.exchanged || r.old_value != {values[0]} {{ break; }} }}")
            return slot
        if isinstance(op, loom.AtomicOp) or (held in atomics and not is_lane):
            operation = op.operation if isinstance(op, loom.AtomicOp) else "load" if op.outputs else "store"
            text = f"atomic{_camel(operation)}({', '.join([f'&{place}', *values])})"
        else:
            text = f"{place} = {to_stored(held, values[0])}" if values else from_stored(held, place)
        if not op.outputs:
            self.lines.append(f"{text};")
        return text if op.outputs else None
