"""Runs the atomics on floats that a device lacks as atomics on their bits."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import ModuleOp, Value, types
from loomc.ir.types import U16, U32, U64, Atomic, Scalar, Sequential, Struct, Type, Vector
from loomc.passes.support import words
from loomc.passes.support.interface import add_global
from loomc.passes.support.relocation import recast, relocate
from loomc.support.diagnostics import CompileError

#: The type for the bits of a float of each size.
_BITS = {2: U16, 4: U32, 8: U64}


@dataclass(frozen=True)
class EmulateAtomicsPass(ModulePass):
    """No device is taken to have a float's atomic minimum or maximum, or any atomic on 16 bits. The options say that it
    also lacks those on f32 in `storage` or in `workgroup` memory, and those on `f64`. A variable that has such atomics
    is declared with integers in place of those floats, and an update becomes a loop around a compare-exchange:

        seen = atomic_load(p);
        loop {
            old = atomic_compare_exchange(p, seen, bits(float(seen) + x));
            if old == seen { break; }
            seen = old;
        }

    For a 16-bit float the loop works on the word around it, so its variable becomes an array of words. That needs
    `aligned` buffers, and with `sizes` the host pads them, as for `flatten-narrow`. With `lanes`, a variable that has
    atomics on the lanes of vectors holds arrays instead, since WGSL has no atomic vector.

    It needs calls inlined and bounds checked. Results do not change.
    """

    name = "emulate-atomics"
    storage: bool = True
    workgroup: bool = True
    f64: bool = True
    lanes: bool = False
    sizes: bool = False
    aligned: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if packed := {each for function in loom.functions(op) for each in self._emulate(function)}:
            words.flatten(op, packed.__contains__)

    def _is_missing(self, op: loom.AtomicOp) -> bool:
        held = loom.atomic_type(op.args[0])
        f32 = self.storage if loom.space_of(op.args[0]) == "storage" else self.workgroup
        return held.kind == "f" and ({2: True, 4: f32, 8: self.f64}[held.size] or op.operation in ("min", "max"))

    def _emulate(self, function: loom.FuncOp) -> list[Value]:
        """Returns the variables that must still become arrays of words."""
        atomics = {
            op: (loom.root_of(op.args[0]), loom.atomic_type(op.args[0])) for op in function.body.find(loom.AtomicOp)
        }
        emulated = {place for op, place in atomics.items() if self._is_missing(op)}
        split = {root for op, (root, _) in atomics.items() if self.lanes and _is_lane(op.args[0])}
        if not emulated and not split:
            return []
        places, packed = {}, []
        for root in dict.fromkeys(place[0] for place in atomics.values() if place in emulated or place[0] in split):
            held, floats = loom.pointer_type(root), {scalar for each, scalar in emulated if each is root}
            retyped = held.to(_retyped(held.pointee, floats, root in split))
            places[root] = add_global(function, retyped, loom.global_of(root).props)
            packed += [places[root]] * any(each.size == 2 for each in floats)
        function.set_args([places.get(each, each) for each in function.args])
        b = Builder(function)
        relocate(b, places)
        for op, (root, scalar) in atomics.items():
            if (root, scalar) in emulated:
                if scalar.size == 2:
                    self._check_packing(op)
                b.before(op)
                op.replace_with(*_on_bits(b, op, scalar))
        for buffer in (each for each in packed if loom.space_of(each) == "storage"):
            if self.sizes:
                words.pass_size(b, buffer)
            # A known length counts elements, and not words.
            loom.global_of(buffer).length = 0
        return packed

    def _check_packing(self, op: loom.AtomicOp) -> None:
        held = loom.pointer_type(loom.root_of(op.args[0]))
        if held.space == "storage" and not self.aligned:
            problem = "a kernel with atomics on 16-bit floats needs arrays that start at multiples of 16 bytes"
            raise CompileError(problem, op.span, "pass a copy of the view")
        if held.space == "workgroup" and any(isinstance(each, Struct) for each in types.component_types(held.pointee)):
            problem = "in workgroup memory, a 16-bit float in a struct cannot have atomics"
            raise CompileError(problem, op.span, "give it an array of its own")


def _is_lane(pointer: Value) -> bool:
    return isinstance(pointer.op, loom.AccessOp) and isinstance(loom.pointee_of(pointer.op.args[0]), Vector)


def _retyped(type_: Type, floats: set[Type], splits: bool, room: int = 0) -> Type:
    """With integers for some floats, and if it `splits`, arrays for vectors. Every size and offset stays as it was."""
    if isinstance(type_, Struct):
        members = tuple([each._replace(type=_retyped(each.type, floats, splits)) for each in type_.members])
        return types.placed_struct(type_.title, members, type_.size, type_.align)
    if isinstance(type_, Atomic):
        return _retyped(type_.element, floats, splits).derive(Atomic)
    if not isinstance(type_, Sequential):
        return _BITS[type_.size] if type_ in floats else type_
    element = _retyped(type_.element, floats, splits, type_.stride)
    if isinstance(type_, Vector) and isinstance(element, Scalar):
        count = max(type_.count, room // type_.stride)
        return types.array(element, count) if splits else types.vector(element, type_.count)
    return type_ if element is type_.element else types.array(element, type_.count)


def _on_bits(b: Builder, op: loom.AtomicOp, held: Type) -> list[Value]:
    operation, ordering, (place, *values) = op.operation, op.ordering, op.args
    is_half = held.size == 2
    word = U32 if is_half else _BITS[held.size]
    if operation not in arith.OPS and not is_half:
        made = b.atomic(operation, place, *[recast(b, each, word) for each in values], ordering=ordering)
        return [recast(b, each, held) for each in made.outputs]
    shift = b.op(arith.Shl, b.op(arith.And, words.byte_offset(b, place), 2), 3) if is_half else None

    def atomic(operation: str, *operands: Value, ordering: str = "relaxed") -> Value:
        """A half's pointer becomes its word's when its variable is flattened."""
        return b.add(loom.AtomicOp, (place, *operands), (word,), operation=operation, ordering=ordering).result

    def number(bits: Value) -> Value:
        return recast(b, b.convert(b.op(arith.Shr, bits, shift), U16) if shift else bits, held)

    def holding(bits: Value, new: Value) -> Value:
        new = recast(b, new, _BITS[held.size])
        if not shift:
            return new
        others = b.op(arith.And, bits, b.op(arith.Not, b.op(arith.Shl, 0xFFFF, shift)))
        return b.op(arith.Or, others, b.op(arith.Shl, b.convert(new, U32), shift))

    if operation == "load":
        return [number(atomic("load", ordering=ordering))]
    loop = b.loop([atomic("load")], [word])
    with b.inside(loop.body):
        seen = loop.body.params[0]
        new = holding(seen, b.op(arith.OPS[operation], number(seen), *values) if operation in arith.OPS else values[0])
        if operation in ("min", "max") and ordering == "relaxed":
            # Most of these change nothing, and so need not contend.
            b.exit_if(b.op(arith.Eq, new, seen), loom.BreakOp, (seen,))
        old = atomic("compare_exchange", seen, new, ordering=ordering)
        b.exit_if(b.op(arith.Eq, old, seen), loom.BreakOp, (old,))
        b.add(loom.ContinueOp, (old,))
    return [number(loop.result)] if op.outputs else []
