"""The .octozip container, as in docs/reference/octozip-format.md. Nothing that is read is trusted."""

from __future__ import annotations

import json
import math
import os
import struct
import zlib
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loomc.formats.files import FormatError
from loomc.lib.octozip._layouts import MANTISSAS, MOST_PLANES, MOST_RECORD, MOST_STRIDES, DType, Layout
from loomc.support.sizes import ceil_div

MAGIC = b"OZIP"
#: They differ only in how the digest is computed.
VERSIONS = (1, 2)
#: Magic, version, file size, directory's offset, blocks, decoded bytes, digest, directory's CRC. Its own follows.
_HEADER = struct.Struct("<4sIQQQQ32sI")
HEADER_BYTES = _HEADER.size + 4
ALIGNMENT = 16
LEAST_BLOCK_WORDS, MOST_BLOCK_WORDS = 256, 65536

BLOCK = np.dtype([("offset", "<u8"), ("size", "<u4"), ("checksum", "<u4"), ("recipe", "<u4"), ("parameter", "<u4")])
Blocks = NDArray[np.void]
Counts = NDArray[np.int64]

# These are common.flow's.
PREDICTED, QUANTISED, FRACTAL = 4, 8, 16
_SIZE_SHIFT, _ORDER_SHIFT, _TURN_SHIFT = 5, 8, 16
#: The orders along all axes but the first.
STRIDED = 0xFC << _ORDER_SHIFT
_HEAD, _SPAN, _MOST_LANES, _LANE_WORDS = 8, 64, 128, 512


class OtherVersion(FormatError):
    """The file has another version of the format, so it need not be damaged."""


class Description(NamedTuple):
    """What the directory says of an array."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    format: str | None
    metadata: dict[str, Any]
    layout: Layout
    bound: float = 0.0
    block_bytes: int = 0

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Stored(NamedTuple):
    """Some consecutive blocks of an array, from the one numbered `first`."""

    array: Description
    blocks: Blocks
    first: int = 0

    def part(self, start: int, stop: int) -> Stored:
        return Stored(self.array, self.blocks[start:stop], self.first + start)

    @property
    def nbytes(self) -> int:
        size = self.array.block_bytes
        return max(min(len(self.blocks) * size, self.array.nbytes - self.first * size), 0)


class Directory(NamedTuple):
    arrays: list[Stored]
    metadata: dict[str, Any]
    version: int
    digest: bytes
    #: Whether the arrays' bytes, in order, are a file.
    is_file: bool


def per_block(parts: Sequence[Stored], rows: Sequence[Sequence[int]]) -> Counts:
    """Turn a row for each part into columns that have an entry for each block."""
    return np.repeat(np.array(rows, np.int64), [len(each.blocks) for each in parts], axis=0).T


def starts(sizes: Counts) -> Counts:
    return np.cumsum(sizes) - sizes


def block_ranges(parts: Sequence[Stored]) -> tuple[Counts, Counts]:
    """Where each block's decoded bytes start within its part, and how many there are."""
    firsts = starts(np.array([len(each.blocks) for each in parts])).tolist()
    rows = [(first, each.array.block_bytes, each.nbytes) for first, each in zip(firsts, parts, strict=True)]
    first, size, total = per_block(parts, rows)
    offsets = size * (np.arange(len(size)) - first)
    return offsets, np.minimum(total - offsets, size)


def extents(nbytes: Counts, widths: Counts, recipes: Counts) -> tuple[Counts, Counts, Counts]:
    """Each block's numbers, the words of its head, and the words that its coder stands for."""
    counts, predicted = -(-nbytes // np.maximum(widths, 1)), recipes & PREDICTED != 0
    heads = predicted * _HEAD + (recipes & FRACTAL != 0) * (head_words(counts) - _HEAD)
    return counts, heads, ceil_div(np.where(predicted, counts << (recipes >> _SIZE_SHIFT & 3), nbytes), 4)


def head_words(count: Any) -> Any:
    """The words in the head of a fractal block of `count` numbers. No other codec has a longer head."""
    return _HEAD + 2 * ceil_div(count, _SPAN) + 2


def codec_of(recipe: int) -> str:
    if recipe & FRACTAL:
        return "fractal"
    return ("delta" if recipe else "holder", "repeat", "delta", "planes")[recipe & 3]


def as_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()


def write_directory(file: BinaryIO, directory: Directory) -> None:
    """Finish a file whose blocks have been written, after room for the header."""
    table = b"".join(each.blocks.tobytes() for each in directory.arrays)
    arrays = [
        {**array._asdict(), "dtype": np.lib.format.dtype_to_descr(array.dtype), "layout": array.layout._asdict()}
        for array, _, _ in directory.arrays
    ]
    content = table + as_json({"arrays": arrays, "metadata": directory.metadata, "file": directory.is_file})
    offset, nbytes = file.tell(), sum(each.nbytes for each in directory.arrays)
    file.write(content)
    sizes = offset + len(content), offset, len(table) // BLOCK.itemsize, nbytes
    header = _HEADER.pack(MAGIC, directory.version, *sizes, directory.digest, zlib.crc32(content))
    file.seek(0)
    file.write(header + struct.pack("<I", zlib.crc32(header)))


def digest_in(header: bytes) -> bytes:
    """What a header says, though the rest of its file may be damaged."""
    return bytes(_HEADER.unpack_from(header)[6])


def read_directory(file: BinaryIO, path: str) -> Directory:
    actual = file.seek(0, os.SEEK_END)
    file.seek(0)
    header = file.read(HEADER_BYTES)
    if not MAGIC.startswith(header[:4]):
        raise FormatError(path, "this is not an .octozip file: it does not start with OZIP")
    if len(header) < HEADER_BYTES:
        raise FormatError(path, f"the file is cut short: it has {actual} bytes, and a header takes {HEADER_BYTES}")
    _, version, size, offset, count, nbytes, digest, checksum = _HEADER.unpack_from(header)
    if struct.pack("<I", zlib.crc32(header[:-4])) != header[-4:]:
        raise FormatError(path, "the header is damaged: its checksum is wrong")
    if version not in VERSIONS:
        problem = f"the file has version {version} of the format, and this loomc reads versions up to {VERSIONS[-1]}"
        raise OtherVersion(path, problem)
    if actual != size:
        problem = "is cut short" if actual < size else "has more at its end"
        raise FormatError(path, f"the file {problem}: it has {actual:,} bytes, and its header says {size:,}")
    if not HEADER_BYTES + count * ALIGNMENT <= offset <= size - count * BLOCK.itemsize:
        raise FormatError(path, f"the header is wrong: {count:,} blocks and a directory at {offset:,} do not fit")
    # The checksum comes first, in pieces, so that a false offset cannot make the whole file be held.
    file.seek(offset)
    found = 0
    while piece := file.read(1 << 20):
        found = zlib.crc32(piece, found)
    if found != checksum:
        raise FormatError(path, "the directory is damaged: its checksum is wrong")
    file.seek(offset)
    try:
        blocks = np.frombuffer(file.read(count * BLOCK.itemsize), BLOCK)
        content = json.loads(file.read().decode())
        arrays = _arrays(_typed(content, "arrays", list), blocks)
        ends = HEADER_BYTES + np.cumsum(np.append(np.uint32(0), blocks["size"]), dtype=np.uint64)
        _require(ends[-1] == offset and np.all(ends[:-1] == blocks["offset"]), "the blocks do not follow one another")
        _require(sum(each.nbytes for each in arrays) == nbytes, f"the arrays do not have the header's {nbytes:,} bytes")
        _require(version == 1 or not any(each.array.bound for each in arrays), "only version 1 has error bounds")
        return Directory(arrays, _typed(content, "metadata", dict), version, digest, _typed(content, "file", bool))
    except (ValueError, RecursionError) as error:
        raise FormatError(path, f"the directory is wrong: {error}") from None


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _typed(fields: Any, key: str, *kinds: type) -> Any:
    _require(type(fields) is dict and type(fields.get(key, ...)) in kinds, f"'{key}' is missing or of a wrong type")
    return fields[key]


def _counts(fields: Any, key: str) -> tuple[int, ...]:
    values = tuple(_typed(fields, key, list))
    _require(len(values) <= 64 and all(type(each) is int and each >= 0 for each in values), f"'{key}' is not counts")
    return values


def _arrays(listed: list[Any], blocks: Blocks) -> list[Stored]:
    arrays: dict[str, Stored] = {}
    used = 0
    for item in listed:
        name = _typed(item, "name", str)
        try:
            _require(name not in arrays, "it is listed twice")
            array = _description(item)
            count = ceil_div(array.nbytes, array.block_bytes)
            _require(used + count <= len(blocks), f"its {array.nbytes:,} bytes need more blocks than there are")
            arrays[name] = Stored(array, blocks[used : used + count])
        except ValueError as error:
            raise ValueError(f"array {name!r}: {error}") from None
        used += count
    _require(used == len(blocks), "some blocks belong to no array")
    if used:
        _check_blocks(list(arrays.values()), blocks)
    return list(arrays.values())


def _dtype(descr: Any) -> DType:
    try:
        dtype = np.lib.format.descr_to_dtype(descr)
    except (TypeError, IndexError, KeyError, OverflowError, SyntaxError):
        raise ValueError("its dtype is not one of NumPy's") from None
    _require(not dtype.hasobject and not dtype.shape, "its dtype is not one of plain data")
    return dtype


def is_storable(dtype: DType) -> bool:
    """Whether a directory would give it back. JSON has no tuples, which titles and subarrays of subarrays need."""
    try:
        return not dtype.hasobject and _dtype(json.loads(as_json(np.lib.format.dtype_to_descr(dtype)))) == dtype
    except (TypeError, ValueError):
        return False


def _description(item: dict[str, Any]) -> Description:
    dtype = _dtype(_typed(item, "dtype", str, list))
    shape = _counts(item, "shape")
    _require(math.prod(filter(None, shape)) * (dtype.itemsize or 1) < 1 << 63, "its shape is too large")
    given = _typed(item, "layout", dict)
    width, mantissa, record = (_typed(given, key, int) for key in ("width", "mantissa", "record"))
    strides, planes = _counts(given, "strides"), _counts(given, "planes")
    _require(width in (0, 1, 2, 4, 8) and mantissa in (0, *MANTISSAS.get(width, ())), "no number has its layout")
    short = all(0 < each <= 2 * MOST_BLOCK_WORDS for each in strides)
    _require(short and len(strides) <= MOST_STRIDES, "no block has room for its strides")
    _require(0 < record <= MOST_RECORD, f"a record cannot have {record:,} bytes")
    in_order = planes[:1] == (0,) and list(planes) == sorted(set(planes)) and planes[-1] < record
    _require(in_order and len(planes) <= MOST_PLANES, "its planes do not divide a record")
    bound, size = _typed(item, "bound", float, int), _typed(item, "block_bytes", int)
    _require(0 <= bound <= float(np.finfo(float).max), "its bound is not a finite size")
    _require(0 < size <= 4 * MOST_BLOCK_WORDS and size % max(width, 4) == 0, f"a block cannot have {size:,} bytes")
    layout = Layout(width, mantissa, strides, record, planes)
    form, metadata = _typed(item, "format", str, type(None)), _typed(item, "metadata", dict)
    array = Description(item["name"], dtype, shape, form, metadata, layout, float(bound), size)
    _require(width < 8 or array.nbytes % 8 == 0, "it does not hold whole numbers")
    return array


def _check_blocks(arrays: list[Stored], blocks: Blocks) -> None:
    """Check every size and recipe that the kernels' loops and stores rely on."""
    rows = [
        (at, each.block_bytes, each.layout.width, len(each.layout.strides), bool(each.bound and each.layout.mantissa))
        for at, (each, _, _) in enumerate(arrays)
    ]
    owner, block_bytes, width, axes, bounded = per_block(arrays, rows)
    size, recipe, parameter = (blocks[key].astype(np.int64) for key in ("size", "recipe", "parameter"))
    offsets, nbytes = block_ranges(arrays)
    _, heads, words = extents(nbytes, width, recipe)
    coder, lanes = recipe & 3, parameter & 255
    allowed = (4 << _SIZE_SHIFT) - 1 | (4 << 2 * axes) - 1 << _ORDER_SHIFT
    allowed &= np.where(bounded, ~0, ~QUANTISED)
    known = np.where(recipe & PREDICTED, 1 << (recipe >> _SIZE_SHIFT & 3) <= width, recipe < PREDICTED)
    known &= (recipe & ~allowed == 0) & ((recipe & FRACTAL == 0) | (recipe >> _ORDER_SHIFT == 0))
    repeat, packed = (parameter > 0) & (parameter <= words), (parameter == 1) | (parameter == 2) | (parameter == 4)
    entropy = (lanes <= _MOST_LANES) & (words <= lanes * _LANE_WORDS) & (parameter >> _TURN_SHIFT <= 1)
    known &= np.choose(coder, [parameter == 0, repeat, packed, entropy])
    least = 4 * (heads + np.choose(coder, [words, parameter, 1, lanes]))
    known &= (size % ALIGNMENT == 0) & (least <= size) & (size < block_bytes + ALIGNMENT)
    if not known.all():
        at = known.argmin()
        block = f"array {arrays[owner[at]].array.name!r}: block {offsets[at] // block_bytes[at]}"
        raise ValueError(f"{block} has an impossible size or recipe")
