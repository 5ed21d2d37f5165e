"""The WGSL for each op that is not control flow."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from loomc.analysis.uniformity import UniformityAnalysis
from loomc.backends.wgsl.arithmetic import PRIMARY, Expression, call, expression, infix
from loomc.backends.wgsl.declarations import Declarations, from_stored, to_stored, unsupported
from loomc.dialects import arith, loom
from loomc.ir import I32, Op, Sequential, Struct, Type, Value, Vector, component_types, constants

#: By group and binding, the bytes that are bound after the end of a buffer.
Padding = Mapping[tuple[int, int], int]
#: Compilers refuse a constant exponent beyond that of the largest f16, and a constant index of many millions.
_LARGEST_EXPONENT, _LARGEST_INDEX = 15, 1 << 24
#: Nor may a shuffle's constant be beyond this.
_LAST_LANE = 127


def _camel(name: str) -> str:
    return name.title().replace("_", "")


class InstructionWriter:
    def __init__(self, module: Declarations, kernel: loom.FuncOp, padding: Padding) -> None:
        self.module, self.kernel, self._padding = module, kernel, padding
        self.lines: list[str] = []
        #: What goes at the top of the function.
        self.prologue: list[str] = []
        self.inputs: dict[str, str] = {}
        self.values: dict[Value, Expression] = {}
        self._overrides: dict[str, Expression] = {}

    def of(self, value: Value) -> Expression:
        if value not in self.values:
            is_global = isinstance(value.op, loom.GlobalOp)
            made = (
                Expression(self.module.variable(value))
                if is_global
                else self.module.constant(value.type, value.constant)
            )
            self.values[value] = made
        return self.values[value]

    def let(self, value: Expression, label: str | None = None) -> Expression:
        name = self.module.names.fresh(label)
        self.lines.append(f"let {name} = {value.text};")
        return Expression(name)

    def builtin(self, name: str, label: str | None = None) -> Expression:
        if name not in self.inputs:
            self.inputs[name] = self.module.names.fresh(label or name)
            self.module.features.update(["subgroup_basic"] * ("subgroup" in name))
        return Expression(self.inputs[name])

    def instruction(self, op: Op, is_inlined: bool) -> None:
        if isinstance(op, loom.ConstantOp):
            if op.result.type.is_aggregate and op.value and len(op.result.users()) > 1:
                self.values[op.result] = self.let(self.of(op.result))
        elif (made := self._expression(op, self._operands(op))) is not None:
            is_plain = is_inlined or isinstance(op, (loom.AccessOp, loom.VarOp, loom.BuiltinOp, loom.OverrideOp))
            self.values[op.result] = made if is_plain else self.let(made, op.result.label)

    def _operands(self, op: Op) -> list[Expression]:
        """WGSL refuses a constant expression whose result is out of range, but takes the same from a `var`."""
        args = [self.of(each) for each in op.args]
        last = constants.lanes(op.args[-1].constant) if op.args and op.args[-1].constant is not None else ()
        if isinstance(op, arith.ArithOp):
            is_risky = all(map(_is_constant, op.args))
            is_risky |= isinstance(op, arith.Ldexp) and max(last, default=0) > _LARGEST_EXPONENT
        elif isinstance(op, loom.SubgroupOp):
            is_risky = op.operation.startswith("shuffle") and max(last, default=0) > _LAST_LANE
        else:
            is_access = isinstance(op, loom.AccessOp) and last
            is_risky = bool(is_access) and last[0] >= (loom.pointee_of(op.args[0]).count or _LARGEST_INDEX)
        if is_risky:
            name = self.module.names.fresh(None)
            self.lines.append(f"var {name} = {args[-1].text};")
            args[-1] = Expression(name)
        return args

    def _expression(self, op: Op, args: list[Expression]) -> Expression | None:
        """The expression for an op's result, or None once it is dealt with."""
        if isinstance(op, arith.ArithOp):
            return expression(op, args, self.module.type(op.result.type))
        if isinstance(op, loom.BuiltinOp):
            return self.builtin(op.builtin, op.result.label)
        if isinstance(op, loom.OverrideOp):
            return self._override(op.symbol)
        if isinstance(op, loom.ConstructOp):
            return self.module.construct(op.result.type, args)
        if isinstance(op, loom.ExtractOp):
            part = self._part(op.args[0].type, args[0], op.index, str(op.index))
            return from_stored(op.result.type, part) if op.args[0].type.is_aggregate else part
        if isinstance(op, loom.AccessOp):
            return self._part(loom.pointee_of(op.args[0]), args[0], op.args[1].constant, args[1].text)
        if isinstance(op, loom.UniformOp):
            return self._uniform(op, args[0])
        if isinstance(op, loom.LengthOp):
            return self._length(op.args[0], args[0])
        if isinstance(op, loom.SubgroupOp):
            return self._subgroup(op, args)
        if isinstance(op, loom.TextureOp):
            return self._texture(op, args)
        if isinstance(op, loom.VarOp):
            name = self.module.names.fresh(op.result.label)
            self.lines.append(f"var {name} = {to_stored(op.args[0].type, args[0]).text};")
            return Expression(name)
        if isinstance(op, loom.BarrierOp):
            scopes = ["subgroup"] if op.scope == "subgroup" else op.spaces or ["workgroup"]
            self.lines += [f"{'texture' if scope == 'handle' else scope}Barrier();" for scope in scopes]
        return self._access(op, args[0].text, args[1:]) if op.accesses_memory else None

    def _override(self, name: str) -> Expression:
        """Arithmetic on the override itself could fail when the pipeline is made, even where it never runs.

        naga sees through a `let` then, so this takes a `var`.
        """
        if name not in self._overrides:
            self._overrides[name] = Expression(self.module.names.fresh(f"{name}_value"))
            self.prologue.append(f"var {self._overrides[name].text} = {name};")
        return self._overrides[name]

    def _part(self, whole: Type, of: Expression, index: int | None, position: str) -> Expression:
        if isinstance(whole, Struct):
            return Expression(f"{of.within(PRIMARY)}.{self.module.member(whole, index or 0)}")
        if isinstance(whole, Vector) and index is not None and index < whole.count:
            return Expression(f"{of.within(PRIMARY)}.{'xyzw'[index]}")
        return Expression(f"{of.within(PRIMARY)}[{position}]")

    def _length(self, array: Value, place: Expression) -> Expression:
        buffer, held = loom.global_of(loom.root_of(array)), loom.pointee_of(array)
        assert isinstance(held, Sequential)
        excess = self._padding.get((buffer.group, buffer.binding), 0) // held.stride
        length = Expression(f"arrayLength(&{place.text})")
        return infix("-", length, Expression(f"{excess}u")) if excess else length

    @cached_property
    def _uniformity(self) -> UniformityAnalysis:
        return UniformityAnalysis(self.kernel)

    def _uniform(self, op: Op, value: Expression) -> Expression:
        """WGSL takes a value to be uniform only if it comes from `workgroupUniformLoad`."""
        if op in self._uniformity.divergent or op.args[0] not in self._uniformity.varying:
            return value
        held, scratch = op.result.type, self.module.names.fresh("broadcast", is_shared=True)
        self.module.variables.append(f"var<workgroup> {scratch}: {self.module.part(held)};")
        lane = self.builtin("local_invocation_index").text
        self.lines.append(f"if {lane} == 0u {{ {scratch} = {to_stored(held, value).text}; }}")
        return from_stored(held, Expression(f"workgroupUniformLoad(&{scratch})"))

    def _subgroup(self, op: loom.SubgroupOp, args: list[Expression]) -> Expression:
        operation = op.operation
        self.module.features.add("subgroup_basic")
        if operation == "elect":
            lane = self.builtin("subgroup_invocation_id")
            return infix("==", lane, call("subgroupBroadcastFirst", lane))
        function = f"quad{_camel(operation[5:])}" if operation.startswith("quad") else f"subgroup{_camel(operation)}"
        return call(function, *args)

    def _texture(self, op: loom.TextureOp, args: list[Expression]) -> Expression | None:
        if isinstance(op, loom.TextureQueryOp):
            return call("textureDimensions" if op.query == "size" else f"textureNum{_camel(op.query)}", *args)
        if isinstance(op, loom.TextureStoreOp):
            self.lines.append(f"{call('textureStore', *args).text};")
            return None
        if not isinstance(op, loom.TextureSampleOp):
            return call("textureLoad", *args)
        if op.mode == "level" and op.texture.is_depth:
            args[-1] = call("i32", args[-1])
        if op.mode == "gather" and not op.texture.is_depth:
            args.insert(0, Expression(str(op.component)))
        if op.offset:
            args.append(self.module.constant(op.texture.point(I32), op.offset))
        family = "texture" if "gather" in op.mode else "textureSample"
        return call(family + _camel(op.mode) + "Level" * (op.mode == "compare"), *args)

    def _access(self, op: Op, place: str, values: list[Expression]) -> Expression | None:
        pointer, address = op.args[0], Expression(f"&{place}")
        held, atomics = loom.pointee_of(pointer), self.module.atomics[loom.root_of(pointer)]
        is_lane = isinstance(pointer.op, loom.AccessOp) and isinstance(loom.pointee_of(pointer.op.args[0]), Vector)
        copies_atomics = held.is_aggregate and atomics.intersection(component_types(held))
        if copies_atomics or (is_lane and isinstance(op, loom.AtomicOp)):
            raise unsupported("atomics on a vector's lane, or on memory that is also copied whole", op.span)
        if isinstance(op, loom.AtomicOp):
            self._note_atomic(pointer)
            if op.operation == "compare_exchange":
                return self._compare_exchange(address, *values)
        if isinstance(op, loom.AtomicOp) or (held in atomics and not is_lane):
            operation = op.operation if isinstance(op, loom.AtomicOp) else "load" if op.outputs else "store"
            made = call(f"atomic{_camel(operation)}", address, *values)
        elif values:
            made = Expression(f"{place} = {to_stored(held, values[0]).text}")
        else:
            return from_stored(held, Expression(place))
        if op.outputs and (op.result.users() or not isinstance(op, loom.AtomicOp) or op.operation == "load"):
            return made
        self.lines.append(f"{made.text};")
        return None

    def _note_atomic(self, pointer: Value) -> None:
        held = loom.atomic_type(pointer)
        if held.size == 8 or held.kind == "f":
            feature = "f32_atomics" if held.kind == "f" else "int64_atomics"
            self.module.features.add(f"workgroup_{feature}" if loom.space_of(pointer) == "workgroup" else feature)

    def _compare_exchange(self, address: Expression, expected: Expression, new: Expression) -> Expression:
        """WGSL's may fail although the value matches, so this tries again until it decides."""
        found, attempt = (self.module.names.fresh(each) for each in ("found", "attempt"))
        self.lines += [
            f"var {found} = {expected.text};",
            "loop {",
            f"    let {attempt} = {call('atomicCompareExchangeWeak', address, expected, new).text};",
            f"    {found} = {attempt}.old_value;",
            f"    if {attempt}.exchanged || {infix('!=', Expression(found), expected).text} {{ break; }}",
            "}",
        ]
        return Expression(found)


def _is_constant(value: Value) -> bool:
    """Whether WGSL may see a constant expression in it."""
    is_part = isinstance(value.op, (loom.ConstructOp, loom.ExtractOp))
    return value.constant is not None or (is_part and value.op is not None and all(map(_is_constant, value.op.args)))
