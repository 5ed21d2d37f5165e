"""The ops on textures. Their operands are in the order of WGSL's builtins, and their integers are u32."""

from __future__ import annotations

from typing import cast

from loomc.dialects.loom.memory import pointee_of
from loomc.ir import F32, I32, U32, Op, Property, Pure, Reads, Type, Value, Writes, constants, traits_def, vector
from loomc.ir.handles import Texture, handle


def has_query(texture: Texture, query: str) -> bool:
    counts = {"levels": texture.has_levels, "layers": texture.is_arrayed, "samples": texture.is_multisampled}
    return counts.get(query, True)


def can_sample(texture: Texture, mode: str) -> bool:
    is_flat, is_float = texture.axes == 2, texture.channel is F32
    modes = {"level": is_float, "grad": is_float and texture.axes > 1 and not texture.is_depth, "gather": is_flat}
    return texture.has_levels and modes.get(mode, texture.is_depth)


class TextureOp(Op):
    """Its first operand points to a texture."""

    @property
    def texture(self) -> Texture:
        return cast(Texture, pointee_of(self.args[0]))


class TextureQueryOp(TextureOp):
    """The size of a texture's first mip level, or how many levels, layers or samples it has."""

    name = "loom.texture_query"
    traits = traits_def(Pure())
    query: Property[str] = Property(("size", "levels", "layers", "samples"), positional=True)

    def check(self) -> None:
        self.expect(has_query(self.texture, self.query), f"cannot count the {self.query} of {self.texture}")
        self.expect_types([self.texture.pointer], [self.texture.point(U32) if self.query == "size" else U32])


class TexelOp(TextureOp):
    """It accesses one texel. After the texture come the coordinates, and then the layer if it is an array."""

    @property
    def layer(self) -> Value | None:
        return self.args[2] if self.texture.is_arrayed else None

    @property
    def level(self) -> Value | None:
        return self.args[-1] if self.texture.has_levels else None

    @property
    def sample(self) -> Value | None:
        return self.args[-1] if self.texture.is_multisampled else None

    def _place(self) -> list[Type]:
        texture = self.texture
        return [texture.pointer, texture.point(U32), *[U32] * (texture.is_arrayed + (not texture.format))]


class TextureLoadOp(TexelOp):
    """A texel, by its coordinates, any layer, and any mip level or sample. It is zero if one is out of range."""

    name = "loom.texture_load"
    traits = traits_def(Reads(0))

    def check(self) -> None:
        self.expect(self.texture.access != "write" and not self.texture.is_cube, f"cannot load from {self.texture}")
        self.expect_types(self._place(), [self.texture.texel])


class TextureStoreOp(TexelOp):
    """Writes its last operand to a texel of a storage texture, unless the coordinates or the layer are out of range."""

    name = "loom.texture_store"
    traits = traits_def(Writes(0))

    def check(self) -> None:
        self.expect_types([*self._place(), self.texture.texel], [])


class TextureSampleOp(TextureOp):
    """Reads a texture through a sampler, at some coordinates and in any layer, which is clamped.

    Its last operands are the mip level as a float for `level`, two derivatives for `grad`, and the depth to compare
    with for `compare` and `gather_compare`. A gather gives one channel of the four texels that a linear filter reads.
    """

    name = "loom.texture_sample"
    traits = traits_def(Reads(0))
    mode: Property[str] = Property(("level", "grad", "compare", "gather", "gather_compare"), positional=True)
    #: The texels to add along each axis.
    offset: Property[tuple[int, ...]] = Property(tuple, ())
    #: The channel that a gather reads.
    component: Property[int] = Property(int, 0)

    @property
    def layer(self) -> Value | None:
        return self.args[3] if self.texture.is_arrayed else None

    @property
    def details(self) -> tuple[Value, ...]:
        """The operands that its mode adds."""
        return self.args[3 + self.texture.is_arrayed :]

    def check(self) -> None:
        texture, mode = self.texture, self.mode
        self.expect(can_sample(texture, mode), f"cannot sample {texture} by {mode}")
        fits = not texture.is_cube and constants.is_of(texture.point(I32), self.offset)
        self.expect((fits or not self.offset) and self.component in range(4), "has a wrong offset or component")
        sampler = handle("sampler_comparison" if "compare" in mode else "sampler").pointer
        details = [texture.position()] * 2 if mode == "grad" else [F32] * (mode != "gather")
        operands = [texture.pointer, sampler, texture.position(), *[U32] * texture.is_arrayed, *details]
        self.expect_types(operands, [vector(texture.channel, 4) if "gather" in mode else texture.texel])
