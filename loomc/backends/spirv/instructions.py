"""The SPIR-V for each op that is not control flow."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from loomc.backends.spirv import images, numbers
from loomc.backends.spirv.module import ModuleWriter, put
from loomc.dialects import arith, bitwise, loom
from loomc.ir import Op, Value
from loomc.ir.types import ALL_SCALARS, F32, I32, U32, Field, Type, scalar_of, struct, vector, with_scalar

_CONVERSIONS = {"ff": "OpFConvert", "fi": "OpConvertFToS", "fu": "OpConvertFToU", "if": "OpConvertSToF"}
_CONVERSIONS |= {"uf": "OpConvertUToF", "ii": "OpSConvert", "uu": "OpUConvert"}

#: The feature that each subgroup operation needs, but for the reductions, the scans and the swaps.
_SUBGROUP = {
    "elect": "basic",
    **dict.fromkeys(("all", "any"), "vote"),
    **dict.fromkeys(("ballot", "broadcast", "broadcast_first"), "ballot"),
    **dict.fromkeys(("shuffle", "shuffle_xor"), "shuffle"),
    **dict.fromkeys(("shuffle_up", "shuffle_down"), "shuffle_relative"),
    "quad_broadcast": "quad",
}
#: The float ops that drivers reassociate, or fold as if there were no NaN.
_REWRITABLE = (arith.Add, arith.Sub, arith.Mul, arith.Div, arith.Fma, arith.Eq, arith.Ne, arith.Lt, arith.Le)
_SWAPS = ("quad_swap_x", "quad_swap_y", "quad_swap_diagonal")
_SCANS = {"": 0, "inclusive": 1, "exclusive": 2}


def _typed_name(operation: str, kind: str) -> str:
    """What follows OpAtomic or OpGroupNonUniform in the name of an instruction."""
    if operation in ("min", "max"):
        return {"i": "S", "u": "U", "f": "F"}[kind] + operation.title()
    if operation in ("add", "sub", "mul"):
        return ("F" if kind == "f" else "I") + operation.title()
    return operation.title().replace("_", "")


class InstructionWriter:
    def __init__(self, module: ModuleWriter) -> None:
        self.module = module
        self.words: list[int] = []
        #: Function variables, which must all stand in the first block.
        self.variables: list[int] = []
        self.inputs: dict[int, None] = {}
        self.ids: dict[Value, int] = {}

    def id(self, value: Value) -> int:
        known = self.ids.get(value)
        if known is None:
            is_global = isinstance(value.op, loom.GlobalOp)
            known = self.module.variable(value) if is_global else self.module.constant(value.type, value.constant)
            self.ids[value] = known
        return known

    def ids_of(self, values: Iterable[Value]) -> list[int]:
        return [self.id(value) for value in values]

    def define(self, value: Value, made: int) -> None:
        self.ids[value] = made
        if value.label:
            self.module.name(made, value.label)

    def compute(self, instruction: str, result: Type, *operands: int) -> int:
        made = self.module.fresh()
        if result.has_narrow and instruction not in ("OpLoad", "OpUConvert", "OpSConvert"):
            self.module.need_integers(result)
        if instruction in numbers.GLSL:
            instruction, operands = "OpExtInst", (self.module.glsl, numbers.GLSL[instruction], *operands)
        put(self.words, instruction, self.module.type(result), made, *operands)
        return made

    def number(self, value: int) -> int:
        return self.module.constant(U32, value)

    def instruction(self, op: Op) -> None:
        made = _WRITERS.get(type(op), _arithmetic)(self, op)
        if made is not None:
            self.define(op.result, made)

    def address(self, pointer: Value) -> int:
        """One access chain from the variable, made where the pointer is used."""
        root, held = loom.root_of(pointer), loom.pointer_type(pointer)
        indices = [self.number(0)] if self.module.is_wrapped(root) else []
        indices += [self.id(step.args[1]) for step in loom.path_of(pointer)]
        if not indices:
            return self.id(root)
        made = self.module.fresh()
        put(self.words, "OpAccessChain", self.module.pointer(held.space, held.pointee), made, self.id(root), *indices)
        return made


def _arithmetic(w: InstructionWriter, op: Op) -> int:
    assert isinstance(op, arith.ArithOp), f"{op.name} was not lowered"
    made = w.compute(op.spirv[op.args[op.short == "select"].type.kind], op.result.type, *w.ids_of(op.args))
    # It is all that SPIR-V has against reassociation. `fuse-fma` has done the fusing that it also forbids.
    if op.fp_mode == arith.EXACT or (isinstance(op, _REWRITABLE) and op.args[0].type.kind == "f" and not w.module.fast):
        w.module.decorate(made, "NoContraction")
    return made


def _convert(w: InstructionWriter, op: Op) -> int:
    source, target, value = op.args[0].type, op.result.type, w.id(op.args[0])
    kinds = source.kind + target.kind
    if kinds in ("iu", "ui") and source.size == target.size:
        return w.compute("OpBitcast", target, value)
    if kinds in ("iu", "ui"):
        # The width changes first, under the source's sign: OpUConvert demands that, and naga assumes it.
        resized = with_scalar(target, ALL_SCALARS[f"{source.kind}{scalar_of(target).bits}"])
        return w.compute("OpBitcast", target, w.compute(_CONVERSIONS[source.kind * 2], resized, value))
    return w.compute(_CONVERSIONS[kinds], target, value)


def _frexp(w: InstructionWriter, op: Op) -> int:
    given = op.args[0].type
    pair = struct("frexp", [Field("mantissa", given), Field("exponent", with_scalar(given, I32))])
    both = w.compute("FrexpStruct", pair, w.id(op.args[0]))
    return w.compute("OpCompositeExtract", op.result.type, both, int(isinstance(op, arith.Exponent)))


def _dot4(w: InstructionWriter, op: Op) -> int:
    assert isinstance(op, arith.ArithOp)
    w.module.features.add("integer_dot")
    return w.compute(op.spirv["u"], op.result.type, *w.ids_of(op.args), numbers.PACKED_BYTES)


def _builtin(w: InstructionWriter, op: loom.BuiltinOp) -> int:
    variable = w.module.builtin(op.builtin)
    w.inputs[variable] = None
    return w.compute("OpLoad", op.result.type, variable)


def _var(w: InstructionWriter, op: loom.VarOp) -> int:
    made = w.module.fresh()
    typed = w.module.pointer("function", op.args[0].type)
    put(w.variables, "OpVariable", typed, made, numbers.STORAGE_CLASSES["function"])
    if not op.uninitialized:
        put(w.words, "OpStore", made, w.id(op.args[0]))
    return made


def _length(w: InstructionWriter, op: Op) -> int:
    path = loom.path_of(op.args[0])
    return w.compute("OpArrayLength", U32, w.id(loom.root_of(op.args[0])), path[0].args[1].constant if path else 0)


def _atomic(w: InstructionWriter, op: loom.AtomicOp) -> int | None:
    operation, space, held = op.operation, loom.space_of(op.args[0]), loom.atomic_type(op.args[0])

    def semantics(order: int) -> int:
        return w.number(w.module.semantics(order | numbers.MEMORY[space]) if op.ordering == "ordered" else 0)

    order = {"load": numbers.ACQUIRE, "store": numbers.RELEASE}.get(operation, numbers.ACQUIRE_RELEASE)
    head = w.address(op.args[0]), w.number(w.module.scope(space)), semantics(order)
    values = w.ids_of(op.args[1:])
    if held.size == 8 or held.kind == "f":
        feature = "f32_atomics" if held.kind == "f" else "int64_atomics"
        w.module.features.add(f"workgroup_{feature}" if space == "workgroup" else feature)
    if operation == "store":
        put(w.words, "OpAtomicStore", *head, *values)
        return None
    if operation == "compare_exchange":
        values = [semantics(numbers.ACQUIRE), *values[::-1]]
    if held.kind == "f" and operation in ("add", "sub"):
        addend = w.compute("OpFNegate", held, *values) if operation == "sub" else values[0]
        return w.compute("OpAtomicFAddEXT", held, *head, addend)
    return w.compute("OpAtomic" + _typed_name(operation, held.kind), held, *head, *values)


def _barrier(w: InstructionWriter, op: loom.BarrierOp) -> None:
    if op.scope == "subgroup":
        w.module.features.add("subgroup_basic")
    scope = w.number(numbers.SCOPES[op.scope])
    memory = sum(bit for space, bit in numbers.MEMORY.items() if space in op.spaces)
    semantics = w.module.semantics(memory and memory | numbers.ACQUIRE_RELEASE)
    put(w.words, "OpControlBarrier", scope, scope, w.number(semantics))


def _load(w: InstructionWriter, op: Op) -> int:
    return w.compute("OpLoad", op.result.type, w.address(op.args[0]), *w.module.memory_operands(op.args[0]))


def _store(w: InstructionWriter, op: Op) -> None:
    put(w.words, "OpStore", w.address(op.args[0]), w.id(op.args[1]), *w.module.memory_operands(op.args[0]))


def _memory_barrier(w: InstructionWriter, op: loom.MemoryBarrierOp) -> None:
    semantics = sum(numbers.MEMORY[space] for space in set(op.spaces)) | numbers.ACQUIRE_RELEASE
    put(w.words, "OpMemoryBarrier", w.number(numbers.SCOPES[op.scope]), w.number(semantics))


def _subgroup(w: InstructionWriter, op: loom.SubgroupOp) -> int:
    operation, result, operands = op.operation, op.result.type, w.ids_of(op.args)
    if operation in _SUBGROUP:
        name, feature = _typed_name(operation, result.kind), _SUBGROUP[operation]
    elif operation in _SWAPS:
        name, feature = "QuadSwap", "quad"
        operands.append(w.number(_SWAPS.index(operation)))
    else:
        scan, _, operation = operation.rpartition("_")
        prefix = "Bitwise" if operation in ("and", "or", "xor") else ""
        name, feature = prefix + _typed_name(operation, result.kind), "arithmetic"
        operands.insert(0, _SCANS[scan])
    w.module.features.update(("subgroup_basic", f"subgroup_{feature}"))
    if result.kind != "b" and str(result.scalar) in ("f16", "i64", "u64"):
        w.module.features.add("subgroup_extended_types")
    return w.compute("OpGroupNonUniform" + name, result, w.number(numbers.SCOPES["subgroup"]), *operands)


def _handle(w: InstructionWriter, variable: Value) -> int:
    return w.compute("OpLoad", loom.pointee_of(variable), w.id(variable))


def _coordinates(w: InstructionWriter, point: Value, layer: Value | None) -> int:
    """The layer of an array is one more coordinate."""
    if layer is None:
        return w.id(point)
    scalar = scalar_of(point.type)
    last = w.compute("OpConvertUToF", F32, w.id(layer)) if scalar is F32 else w.id(layer)
    return w.compute("OpCompositeConstruct", vector(scalar, point.type.count + 1), w.id(point), last)


def _read_image(w: InstructionWriter, op: loom.TextureOp, instruction: str, *operands: int) -> int:
    """These instructions give four channels, even of a depth."""
    texel = w.compute(instruction, vector(op.texture.channel, 4), *operands)
    return texel if op.result.type.count else w.compute("OpCompositeExtract", F32, texel, 0)


def _texture_query(w: InstructionWriter, op: loom.TextureQueryOp) -> int:
    texture, image = op.texture, _handle(w, op.args[0])
    w.module.image_capabilities.add(images.IMAGE_QUERY)
    if op.query in ("levels", "samples"):
        return w.compute(f"OpImageQuery{op.query.title()}", U32, image)
    level = [w.module.constant(I32, 0)] * texture.has_levels
    whole = vector(U32, 3) if texture.is_arrayed else texture.point(U32)
    size = w.compute("OpImageQuerySizeLod" if level else "OpImageQuerySize", whole, image, *level)
    if op.query == "layers":
        return w.compute("OpCompositeExtract", U32, size, 2)
    if not texture.is_arrayed:
        return size
    extents = [w.compute("OpCompositeExtract", U32, size, axis) for axis in range(2)]
    return w.compute("OpCompositeConstruct", op.result.type, *extents)


def _texture_load(w: InstructionWriter, op: loom.TextureLoadOp) -> int:
    place = _handle(w, op.args[0]), _coordinates(w, op.args[1], op.layer)
    if op.texture.format:
        return _read_image(w, op, "OpImageRead", *place)
    index = w.compute("OpBitcast", I32, w.id(op.args[-1]))
    return _read_image(w, op, "OpImageFetch", *place, images.LOD if op.level else images.SAMPLE, index)


def _texture_store(w: InstructionWriter, op: loom.TextureStoreOp) -> None:
    put(w.words, "OpImageWrite", _handle(w, op.args[0]), _coordinates(w, op.args[1], op.layer), w.id(op.args[-1]))


def _texture_sample(w: InstructionWriter, op: loom.TextureSampleOp) -> int:
    module, details, handles = w.module, w.ids_of(op.details), [_handle(w, each) for each in op.args[:2]]
    sampled = module.fresh()
    put(w.words, "OpSampledImage", module.unique("OpTypeSampledImage", module.type(op.texture)), sampled, *handles)
    instruction, fixed, mask, optional = {
        "level": ("OpImageSampleExplicitLod", [], images.LOD, details),
        "grad": ("OpImageSampleExplicitLod", [], images.GRAD, details),
        "compare": ("OpImageSampleDrefExplicitLod", details, images.LOD, [module.constant(F32, 0.0)]),
        "gather": ("OpImageGather", [w.number(op.component)], 0, []),
        "gather_compare": ("OpImageDrefGather", details, 0, []),
    }[op.mode]
    if op.offset:
        mask, optional = mask | images.CONST_OFFSET, [*optional, module.constant(op.texture.point(I32), op.offset)]
    operands = sampled, _coordinates(w, op.args[2], op.layer), *fixed, *[mask] * bool(mask), *optional
    return (
        w.compute(instruction, F32, *operands) if op.mode == "compare" else _read_image(w, op, instruction, *operands)
    )


_WRITERS: dict[type[Op], Callable[[InstructionWriter, Any], int | None]] = {
    arith.Convert: _convert,
    arith.Mantissa: _frexp,
    arith.Exponent: _frexp,
    bitwise.Dot4I8: _dot4,
    bitwise.Dot4U8: _dot4,
    loom.ConstantOp: lambda w, op: None,
    loom.AccessOp: lambda w, op: None,
    loom.UniformOp: lambda w, op: w.id(op.args[0]),
    loom.BuiltinOp: _builtin,
    loom.ConstructOp: lambda w, op: w.compute("OpCompositeConstruct", op.result.type, *w.ids_of(op.args)),
    loom.ExtractOp: lambda w, op: w.compute("OpCompositeExtract", op.result.type, w.id(op.args[0]), op.index),
    loom.VarOp: _var,
    loom.LengthOp: _length,
    loom.LoadOp: _load,
    loom.StoreOp: _store,
    loom.AtomicOp: _atomic,
    loom.BarrierOp: _barrier,
    loom.MemoryBarrierOp: _memory_barrier,
    loom.SubgroupOp: _subgroup,
    loom.TextureQueryOp: _texture_query,
    loom.TextureLoadOp: _texture_load,
    loom.TextureStoreOp: _texture_store,
    loom.TextureSampleOp: _texture_sample,
}
