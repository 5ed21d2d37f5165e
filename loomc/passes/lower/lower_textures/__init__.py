"""Turns textures and samplers into buffers, for loomc's own runtime."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import BOOL, F32, I32, U32, Field, ModuleOp, Type, Value, array, pointer, scalar_of, types, vector
from loomc.ir.builder import OpBuilder
from loomc.ir.handles import Handle, Texture
from loomc.passes.canonical.build_ssa import TO_REGISTERS
from loomc.passes.canonical.inline import InlinePass
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.interface import add_binding
from loomc.passes.support.library import Library
from loomc.passes.support.texels import guard_texel
from loomc.support.diagnostics import UnsuitedError
from loomc.support.textures import DESCRIPTORS, FIELDS, FORMATS, member_name

_LIBRARY = Path(__file__).with_name("textures.wgsl")
_WORDS = vector(U32, 4)


class LowerTexturesPass(ModulePass):
    """Makes each texture a storage buffer that holds its texels in row order, one mip level after another, and each
    sampler a uniform buffer of one word. A kernel gains a last uniform buffer, with the size and the format of each of
    its textures. Conversion and filtering become calls of a library, which are then inlined.

    A device thus needs no images, and a variant gets the sizes, formats and filters as constants, like any uniform.

    It needs calls inlined. Filters weigh texels in f32, where hardware has about 8 bits.
    """

    name = "lower-textures"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        handles = [each for each in op.ops if isinstance(each, loom.GlobalOp) and loom.is_handle(each.result)]
        buffers, library = {each.result: _buffer_for(each) for each in handles}, Library("textures", [_LIBRARY])
        for kernel in loom.kernels(op) if handles else ():
            _Lowering(kernel, buffers, library).run()
        for each in handles:
            each.remove()
        if library.link(ctx, op):
            for step in (InlinePass(folds=True), *TO_REGISTERS):
                step.apply(ctx, op)


def _buffer_for(old: loom.GlobalOp) -> Value:
    b, held = OpBuilder(old.block), loom.pointee_of(old.result)
    assert isinstance(held, Handle)
    b.before(old)
    words = pointer("storage", array(U32), held.pointer.writable)
    made = b.add(
        loom.GlobalOp, (), (words if isinstance(held, Texture) else pointer("uniform", U32, False),), old.props
    )
    made.handle = held
    return made.result


class _Lowering:
    def __init__(self, kernel: loom.FuncOp, buffers: Mapping[Value, Value], library: Library) -> None:
        self.kernel, self.buffers, self.library, self.b = kernel, buffers, library, FoldingBuilder(kernel)
        #: For each texture, the value of each of `FIELDS`.
        self.fields: dict[Value, dict[str, Value]] = {}

    def run(self) -> None:
        kernel, b = self.kernel, self.b
        self._describe()
        for barrier in kernel.body.find(loom.BarrierOp):
            barrier.spaces = tuple({"storage" if each == "handle" else each: None for each in barrier.spaces})
        for access in kernel.body.find(loom.TexelOp):
            guard_texel(b, access)
        for op in kernel.body.find(loom.TextureOp):
            b.before(op)
            if isinstance(op, loom.TextureStoreOp):
                self._store(op)
                op.remove()
            elif isinstance(op, loom.TextureQueryOp):
                op.replace_with(self._query(op))
            elif isinstance(op, loom.TextureLoadOp):
                op.replace_with(_as(b, self._load(op), op.result.type))
            elif isinstance(op, loom.TextureSampleOp):
                op.replace_with(_as(b, self._sample(op), op.result.type))

    def _describe(self) -> None:
        kernel, b = self.kernel, self.b
        ordered = sorted(filter(loom.is_handle, kernel.args), key=lambda each: loom.global_of(each).slot or ())
        textures = {each: held for each in ordered if isinstance(held := loom.pointee_of(each), Texture)}
        kernel.set_args([self.buffers.get(each, each) for each in kernel.args])
        if not textures:
            return
        members = [Field(member_name(loom.global_of(each).symbol, field), U32) for each in textures for field in FIELDS]
        table = add_binding(kernel, DESCRIPTORS, pointer("uniform", types.struct("Textures", members), False))
        with b.at_top():
            loads = iter([b.load(b.access(table, index)) for index in range(len(members))])
        for variable, texture in textures.items():
            own = self.fields[variable] = {field: next(loads) for field in FIELDS}
            if texture.format:
                if not FORMATS[texture.format].bits:
                    problem = f"loomc can export a texture of the format {texture.format}, but cannot launch it"
                    raise UnsuitedError(problem, loom.global_of(variable).span, "use a format such as rgba16float")
                own["format"] = b.constant(U32, FORMATS[texture.format].word)
            # The library has three axes for every texture, and the constants fold away those that it lacks.
            unused = FIELDS[texture.axes : 2 if texture.is_arrayed or texture.is_cube else 3]
            own |= dict.fromkeys(unused, b.constant(U32, 1))

    def _call(self, name: str, result: Type, *args: Value) -> Value:
        return self.library.call(self.b, name, args, result)

    def _shape(self, op: loom.TextureOp) -> tuple[Value, Value]:
        """The size of its texture, and how many axes of that shrink with each level."""
        b, own = self.b, self.fields[op.args[0]]
        return b.construct(vector(U32, 3), [own[each] for each in FIELDS[:3]]), b.constant(U32, op.texture.axes)

    def _query(self, op: loom.TextureQueryOp) -> Value:
        b, own, texture = self.b, self.fields[op.args[0]], op.texture
        if op.query == "size":
            extents = [own[each] for each in FIELDS[: texture.axes]]
            return b.construct(op.result.type, extents) if extents[1:] else extents[0]
        return b.op(arith.Div, own["depth"], 6 if texture.is_cube else 1) if op.query == "layers" else own["levels"]

    def _index(self, op: loom.TexelOp) -> Value:
        """How many texels come before the one that it accesses."""
        b = self.b
        at = _padded(b, op.args[1], *filter(None, [op.layer]))
        index = self._call("index_of", U32, *self._shape(op), op.level or b.zero(U32), at)
        if op.sample:
            return b.op(arith.Add, b.op(arith.Mul, index, self.fields[op.args[0]]["levels"]), op.sample)
        return index

    def _places(self, op: loom.TexelOp) -> tuple[list[Value], Value | None]:
        """The words of a storage texture's texel, and the bit at which it starts if it is only part of one."""
        b, index, (channels, bits, _) = self.b, self._index(op), FORMATS[op.texture.format]
        buffer, size = self.buffers[op.args[0]], channels * bits
        if size < 32:
            shift = b.op(arith.Mul, b.op(arith.Rem, index, 32 // size), size)
            return [b.access(buffer, b.op(arith.Div, index, 32 // size))], shift
        first = b.op(arith.Mul, index, size // 32)
        return [b.access(buffer, b.op(arith.Add, first, word)) for word in range(size // 32)], None

    def _in_memory_order(self, op: loom.TexelOp, texel: Value) -> Value:
        """Swaps red and blue if the format does, which is its own reverse."""
        order = (2, 1, 0, 3) if op.texture.format.startswith("bgra") else (0, 1, 2, 3)
        return self.b.construct(_WORDS, [self.b.extract(texel, lane) for lane in order])

    def _load(self, op: loom.TextureLoadOp) -> Value:
        b, format_ = self.b, self.fields[op.args[0]]["format"]
        if not op.texture.format:
            return self._call("fetch", _WORDS, self.buffers[op.args[0]], self._index(op), format_)
        places, shift = self._places(op)
        words = [b.op(arith.Shr, b.load(each), shift) if shift else b.load(each) for each in places]
        packed = b.construct(_WORDS, [*words, *[b.zero(U32)] * (4 - len(words))])
        return self._in_memory_order(op, self._call("decode", _WORDS, packed, format_))

    def _store(self, op: loom.TextureStoreOp) -> None:
        b, (channels, bits, _) = self.b, FORMATS[op.texture.format]
        texel = self._in_memory_order(op, _as(b, op.args[-1], _WORDS))
        words = b.parts(self._call("encode", _WORDS, texel, self.fields[op.args[0]]["format"]))
        places, shift = self._places(op)
        if shift:
            # Other invocations may be storing the other texels of this word.
            mask = b.op(arith.Shl, b.constant(U32, (1 << channels * bits) - 1), shift)
            b.atomic("and", places[0], b.op(arith.Not, mask))
            b.atomic("or", places[0], b.op(arith.And, b.op(arith.Shl, words[0], shift), mask))
        else:
            for place, word in zip(places, words, strict=False):
                b.store(place, word)

    def _sample(self, op: loom.TextureSampleOp) -> Value:
        b, own, shape = self.b, self.fields[op.args[0]], self._shape(op)
        is_cube, compares = (b.constant(BOOL, each) for each in (op.texture.is_cube, "compare" in op.mode))
        coords, offset = _padded(b, op.args[2]), b.constant(vector(I32, 3), (*op.offset, 0, 0, 0)[:3])
        reference = op.details[0] if "compare" in op.mode else b.zero(F32)
        texture = self.buffers[op.args[0]], *shape, is_cube, own["format"]
        lookup = b.load(self.buffers[op.args[1]]), compares, reference, coords, op.layer or b.zero(U32), offset
        if "gather" in op.mode:
            return self._call("gather", _WORDS, *texture, *lookup, b.constant(U32, op.component))
        level = op.details[0] if op.mode == "level" else b.zero(F32)
        if op.mode == "grad":
            level = self._call("level_for", F32, shape[0], is_cube, coords, *(_padded(b, each) for each in op.details))
        return self._call("sample", vector(F32, 4), *texture, *lookup, own["levels"], level)


def _padded(b: Builder, point: Value, *more: Value) -> Value:
    """A point's lanes and some more, with zeros to make three."""
    scalar = scalar_of(point.type)
    return b.construct(vector(scalar, 3), [*(b.parts(point) or [point]), *more, *[b.zero(scalar)] * 2][:3])


def _as(b: Builder, texel: Value, type_: Type) -> Value:
    """The bits of four channels as another vector, or those of the first as a depth."""
    texel = texel if type_.count else b.extract(texel, 0)
    return texel if texel.type is type_ else b.op(arith.Bitcast, texel, to=type_)
