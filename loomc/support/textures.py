"""Texel formats, and the words by which loomc's runtime describes a texture to a kernel."""

from __future__ import annotations

from typing import NamedTuple

#: What a channel's bits stand for. `lower_textures/textures.wgsl` numbers them in the same order.
ENCODINGS = ("unorm", "snorm", "uint", "sint", "float")
#: The uniform buffer that a hosted kernel gains, and the u32 members that it has for each texture. `depth` also counts
#: layers and the faces of cubes, and `levels` the samples of a multisampled texture.
DESCRIPTORS = "loomc.textures"
FIELDS = ("width", "height", "depth", "levels", "format")


class Format(NamedTuple):
    channels: int
    #: The width of each channel, or 0 if they differ.
    bits: int
    encoding: str

    @property
    def word(self) -> int:
        return ENCODINGS.index(self.encoding) | self.bits << 3 | self.channels << 9

    @property
    def texel(self) -> str:
        """The scalar type that a shader sees."""
        return {"uint": "u32", "sint": "i32"}.get(self.encoding, "f32")


#: The formats of storage textures.
FORMATS = {
    f"{channels}{bits}{encoding}": Format(len(channels), bits, encoding)
    for channels in ("r", "rg", "rgba")
    for bits, encodings in ((8, ENCODINGS[:4]), (16, ENCODINGS), (32, ENCODINGS[2:]))
    for encoding in encodings
}
FORMATS |= {
    "bgra8unorm": Format(4, 8, "unorm"),
    "rgb10a2unorm": Format(4, 0, "unorm"),
    "rgb10a2uint": Format(4, 0, "uint"),
    "rg11b10ufloat": Format(3, 0, "float"),
}


def member_name(texture: str, field: str) -> str:
    """It has no dot, so that it is never what the end of a name given to `--assume` matches."""
    return f"{texture}:{field}"
