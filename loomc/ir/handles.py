"""The types of textures and samplers. They are never values, so ops take pointers to them, in the space "handle"."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache

from loomc.ir.types import SCALARS, Pointer, Scalar, Type, pointer, vector
from loomc.support.textures import FORMATS

_DIMENSIONS = {
    "texture": ("1d", "2d", "2d_array", "3d", "cube", "cube_array", "multisampled_2d"),
    "texture_depth": ("2d", "2d_array", "cube", "cube_array", "multisampled_2d"),
    "texture_storage": ("1d", "2d", "2d_array", "3d"),
}
_ARGUMENTS: dict[str, tuple[Collection[str], ...]] = {
    "texture": (("f32", "i32", "u32"),),
    "texture_depth": (),
    "texture_storage": (FORMATS, ("read", "write", "read_write")),
}
#: WGSL's name for each type, with the words that each of its template arguments may be.
TEMPLATES = {f"{family}_{each}": _ARGUMENTS[family] for family, known in _DIMENSIONS.items() for each in known}
TEMPLATES |= {"sampler": (), "sampler_comparison": ()}


class Handle(Type):
    sized = False
    access = "read"

    def __init__(self, title: str, *arguments: str) -> None:
        super().__init__()
        self.text = f"{title}<{', '.join(arguments)}>" if arguments else title

    @property
    def pointer(self) -> Pointer:
        return pointer("handle", self, self.access != "read")

    def __str__(self) -> str:
        return self.text


class Sampler(Handle):
    @property
    def compares(self) -> bool:
        return self.text == "sampler_comparison"


class Texture(Handle):
    def __init__(self, title: str, *arguments: str) -> None:
        super().__init__(title, *arguments)
        words = title.split("_")
        self.is_depth, self.is_multisampled = "depth" in words, "multisampled" in words
        self.is_arrayed, self.is_cube = "array" in words, "cube" in words
        #: One of 1d, 2d, 3d and cube.
        self.dimension = words[-1 - self.is_arrayed]
        #: How many numbers its size has. Those are the axes that shrink from one mip level to the next.
        self.axes = 2 if self.is_cube else int(self.dimension[0])
        #: Only a storage texture has a format.
        self.format, self.access = arguments if "storage" in words else ("", "read")
        self.has_levels = not self.format and not self.is_multisampled
        self.channel = SCALARS[FORMATS[self.format].texel if self.format else arguments[0] if arguments else "f32"]
        self.texel: Type = self.channel if self.is_depth else vector(self.channel, 4)

    def point(self, scalar: Scalar) -> Type:
        """The type of its size, of a texel's coordinates and of an offset."""
        return vector(scalar, self.axes) if self.axes > 1 else scalar

    def position(self) -> Type:
        """The type of the coordinates at which it is sampled, which for a cube are a direction."""
        return vector(SCALARS["f32"], 3) if self.is_cube else self.point(SCALARS["f32"])


@cache
def handle(title: str, *arguments: str) -> Handle:
    """The arguments must be among those that `TEMPLATES` allows."""
    return (Sampler if title.startswith("sampler") else Texture)(title, *arguments)


def handle_in(type_: Type) -> Handle | None:
    """What a type points to, if that is a texture or a sampler."""
    return type_.pointee if isinstance(type_, Pointer) and isinstance(type_.pointee, Handle) else None
