"""WGSL's builtins on textures. Their parameters depend on the texture's type, so the shared table cannot hold them."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.dialects import arith, loom
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.terms import Const, ConstantError, Term
from loomc.ir import F32, I32, U32, Type, Value, constants, vector
from loomc.ir.handles import Texture, handle, handle_in

_QUERIES = {"textureDimensions": "size", **{f"textureNum{x.title()}": x for x in ("levels", "layers", "samples")}}
#: The mode of each builtin that takes a sampler, and the parameters after its coordinates and layer.
_SAMPLES = {
    "textureSampleLevel": ("level", ["level"]),
    "textureSampleGrad": ("grad", ["ddx", "ddy"]),
    "textureSampleCompareLevel": ("compare", ["depth_ref"]),
    "textureGather": ("gather", []),
    "textureGatherCompare": ("gather_compare", ["depth_ref"]),
}
NAMES = (*_QUERIES, *_SAMPLES, "textureLoad", "textureStore", "textureSampleBaseClampToEdge")


def call(b: Body, name: str, args: Sequence[Term]) -> Term | None:
    texture = next((held for each in args[:2] if isinstance(held := handle_in(each.type), Texture)), None)
    if texture is None:
        raise b.error(f"{name} needs a texture" + (f", not {args[0].type}" if args else ""))
    params = _parameters(name, texture)
    if params is None:
        raise b.error(f"{name} cannot take {texture}")
    required, optional = params
    if not len(required) <= len(args) <= len(required) + len(optional):
        listed = ", ".join(required) + "".join(f"[, {each}]" for each in optional)
        raise b.error(f"with {texture}, {name} takes ({listed}), not {len(args)} argument{'s' * (len(args) != 1)}")
    given = _Arguments(b, name, texture, dict(zip([*required, *optional], args, strict=False)))
    if name in _QUERIES:
        return given.query()
    if name in _SAMPLES:
        return given.sample()
    return given.sample_within_edges() if "sampler" in required else given.access()


def _parameters(name: str, texture: Texture) -> tuple[list[str], list[str]] | None:
    """Those that are required and those that are optional, unless the builtin does not take such a texture."""
    place = ["coords", *["array_index"] * texture.is_arrayed]
    if name in _QUERIES:
        optional = ["level"] * (name == "textureDimensions" and texture.has_levels)
        return (["texture"], optional) if loom.has_query(texture, _QUERIES[name]) else None
    if name in _SAMPLES:
        mode, details = _SAMPLES[name]
        component = ["component"] * (mode == "gather" and not texture.is_depth)
        optional = ["offset"] * (texture.axes > 1 and not texture.is_cube)
        required = [*component, "texture", "sampler", *place, *details]
        return (required, optional) if loom.can_sample(texture, mode) else None
    if name == "textureLoad":
        last = ["level"] * texture.has_levels + ["sample_index"] * texture.is_multisampled
        return (["texture", *place, *last], []) if texture.access != "write" and not texture.is_cube else None
    if name == "textureStore":
        return (["texture", *place, "value"], []) if texture.access != "read" else None
    return (["texture", "sampler", "coords"], []) if texture is handle("texture_2d", "f32") else None


class _Arguments:
    """Those of one call, by the names of their parameters."""

    def __init__(self, b: Body, name: str, texture: Texture, terms: dict[str, Term]) -> None:
        self.b, self.name, self.texture, self.terms = b, name, texture, terms
        self.pointer = self._typed("texture", texture.pointer)

    def _typed(self, param: str, type_: Type) -> Value:
        return self.b.value(self.b.coerce(self.terms[param], type_, f"argument '{param}' of {self.name}"))

    def _integers(self, param: str, lanes: int = 0) -> Term:
        term = self.b.concretize(self.terms[param])
        wanted = [vector(each, lanes) if lanes else each for each in (I32, U32)]
        if term.type not in wanted:
            raise self.b.error(f"argument '{param}' of {self.name} must be {wanted[0]} or {wanted[1]}, not {term.type}")
        return term

    def _constant(self, param: str, term: Term, least: int, most: int) -> tuple[int, ...]:
        if not isinstance(term, Const):
            raise self.b.error(f"argument '{param}' of {self.name} must be a constant expression")
        if not all(least <= lane <= most for lane in constants.lanes(term.value)):
            raise ConstantError(f"argument '{param}' of {self.name} must be from {least} to {most}", self.b.span)
        return constants.lanes(term.value)

    def _size(self) -> Value:
        return self.b.ir.pure(loom.TextureQueryOp, (self.pointer,), self.texture.point(U32), ("size",))

    def query(self) -> Term:
        b, query = self.b, _QUERIES[self.name]
        if query != "size":
            return b.ir.pure(loom.TextureQueryOp, (self.pointer,), U32, (query,))
        if "level" not in self.terms:
            return self._size()
        level = b.op(arith.Min, b.cast(self._integers("level"), U32), 31)
        return b.op(arith.Max, b.op(arith.Shr, self._size(), level), 1)

    def access(self) -> Term | None:
        """A negative index becomes a large one, and so stays out of range."""
        b, texture = self.b, self.texture
        indices = [self._integers("coords", texture.point(U32).count)]
        indices += [self._integers(each) for each in ("array_index", "level", "sample_index") if each in self.terms]
        operands = [self.pointer, *(b.value(b.cast(each, U32)) for each in indices)]
        if "value" not in self.terms:
            return b.ir.add(loom.TextureLoadOp, operands, (texture.texel,)).result
        b.ir.add(loom.TextureStoreOp, [*operands, self._typed("value", texture.texel)])
        return None

    def sample(self) -> Term:
        b, texture, (mode, details) = self.b, self.texture, _SAMPLES[self.name]
        sampler = self._typed("sampler", handle("sampler_comparison" if "compare" in mode else "sampler").pointer)
        operands = [self.pointer, sampler, self._typed("coords", texture.position())]
        if texture.is_arrayed:
            operands.append(b.value(b.cast(b.op(arith.Max, self._integers("array_index"), 0), U32)))
        if mode == "level" and texture.is_depth:
            operands.append(b.value(b.cast(self._integers("level"), F32)))
        else:
            operands += [self._typed(each, texture.position() if mode == "grad" else F32) for each in details]
        offset, component = tuple[int, ...](), 0
        if "offset" in self.terms:
            shift = b.coerce(self.terms["offset"], texture.point(I32), f"argument 'offset' of {self.name}")
            offset = self._constant("offset", shift, -8, 7)
        if "component" in self.terms:
            (component,) = self._constant("component", self._integers("component"), 0, 3)
        result = vector(texture.channel, 4) if "gather" in mode else texture.texel
        return b.ir.add(loom.TextureSampleOp, operands, (result,), mode=mode, offset=offset, component=component).result

    def sample_within_edges(self) -> Term:
        b, sampler = self.b, self._typed("sampler", handle("sampler").pointer)
        half = b.op(arith.Div, 0.5, b.cast(self._size(), F32))
        inside = b.op(arith.Max, self._typed("coords", self.texture.position()), half)
        coords = b.value(b.op(arith.Min, inside, b.op(arith.Sub, 1, half)))
        operands = self.pointer, sampler, coords, b.ir.zero(F32)
        return b.ir.add(loom.TextureSampleOp, operands, (self.texture.texel,), mode="level").result
