"""The types of SPIR-V's images, and the capabilities and decorations that they need."""

from __future__ import annotations

from loomc.ir.handles import Handle, Texture

_DIMENSIONS = ("1d", "2d", "3d", "cube")
#: In the order of SPIR-V's numbers, from 1. It has none for bgra8unorm, whose format is left unknown.
_FORMATS = """
rgba32float rgba16float r32float rgba8unorm rgba8snorm rg32float rg16float rg11b10ufloat r16float rgba16unorm
rgb10a2unorm rg16unorm rg8unorm r16unorm r8unorm rgba16snorm rg16snorm rg8snorm r16snorm r8snorm
rgba32sint rgba16sint rgba8sint r32sint rg32sint rg16sint rg8sint r16sint r8sint
rgba32uint rgba16uint rgba8uint r32uint rgb10a2uint rg32uint rg16uint rg8uint r16uint r8uint
"""
_NUMBERS = {name: number for number, name in enumerate(_FORMATS.split(), 1)}
_BASIC_FORMATS = {*range(1, 6), *range(21, 25), *range(30, 34)}

UNIFORM_CONSTANT = 0
#: The bits of an instruction's image operands.
LOD, GRAD, CONST_OFFSET, SAMPLE = 0x2, 0x4, 0x8, 0x40
#: Capabilities.
IMAGE_QUERY = 50
_SAMPLED_1D, _IMAGE_1D, _SAMPLED_CUBE_ARRAY, _EXTENDED_FORMATS = 43, 44, 45, 49
_READ_WITHOUT_FORMAT, _WRITE_WITHOUT_FORMAT = 55, 56


def has_format(texture: Texture) -> bool:
    return texture.format in _NUMBERS


def type_operands(texture: Texture) -> list[int]:
    """Those of `OpTypeImage`, after the type of a channel."""
    flags = map(int, (texture.is_depth, texture.is_arrayed, texture.is_multisampled))
    return [_DIMENSIONS.index(texture.dimension), *flags, 2 if texture.format else 1, _NUMBERS.get(texture.format, 0)]


def capabilities(texture: Texture) -> set[int]:
    is_unknown = bool(texture.format) and not has_format(texture)
    needs = {
        _IMAGE_1D if texture.format else _SAMPLED_1D: texture.axes == 1,
        _SAMPLED_CUBE_ARRAY: texture.is_cube and texture.is_arrayed,
        _EXTENDED_FORMATS: has_format(texture) and _NUMBERS[texture.format] not in _BASIC_FORMATS,
        _READ_WITHOUT_FORMAT: is_unknown and texture.access != "write",
        _WRITE_WITHOUT_FORMAT: is_unknown and texture.access != "read",
    }
    return {capability for capability, is_needed in needs.items() if is_needed}


def decorations(held: Handle, coherent: bool) -> list[str]:
    """As with buffers, a driver may assume that no other variable is the same image unless it is told."""
    if not isinstance(held, Texture) or not held.format:
        return []
    if held.access == "read":
        return ["NonWritable"]
    return ["Aliased", *["NonReadable"] * (held.access == "write"), *["Coherent"] * coherent]
