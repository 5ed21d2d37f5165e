"""Compresses arrays that are on the host, on a device or in a loom."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import loomc
from loomc import Device, DeviceArray
from loomc.formats.files import PathLike
from loomc.lib.octozip import _encoder
from loomc.lib.octozip._ahead import Ahead
from loomc.lib.octozip._archive import Archive
from loomc.lib.octozip._decoder import BATCH_BYTES, Batch, Group, groups
from loomc.lib.octozip._format import Description, is_storable
from loomc.lib.octozip._layouts import Bytes, DType, bytes_of, layout_of
from loomc.lib.octozip._sources import Source, stage_group
from loomc.lib.octozip._streams import Encoded
from loomc.lib.octozip._targets import Target
from loomc.lib.octozip._writer import Options, checked_metadata, write
from loomc.runtime import Words
from loomc.support.masks import unmasked
from loomc.support.paths import replacing

Arrays = Mapping[str, ArrayLike | Target]
Metadata = Mapping[str, Any]

#: A GPU needs thousands of blocks at once to be busy.
_RESIDENT_BATCH_BYTES = 512 << 20

#: A loom's words are stored as these dtypes, with the precision as their format where the dtype does not say it.
_PRECISIONS = {
    "f32": ("f4", None),
    "u32": ("u4", None),
    "f16": ("f2", None),
    "bf16": ("u2", "bf16"),
    "int8": ("i1", None),
}


def stored_as(words: Words) -> tuple[DType, str | None]:
    code, form = _PRECISIONS.get(words.precision, ("u1", words.precision))
    return np.dtype(code), form


def _described(name: str, dtype: DType, shape: tuple[int, ...], form: str | None, metadata: Metadata) -> Description:
    if dtype.name == "bfloat16":
        dtype, form = np.dtype(np.uint16), "bf16"
    if not is_storable(dtype):
        raise TypeError(f"array {name!r} has the dtype {dtype}, which cannot be stored")
    return Description(name, dtype, shape, form, checked_metadata(metadata), layout_of(dtype, shape, form))


def _on_device(name: str, array: DeviceArray, metadata: Metadata) -> Source:
    try:
        raw = array.reinterpret(np.uint8)
    except ValueError:
        # It is a view whose elements are not contiguous.
        raw = array.copy().reinterpret(np.uint8)
    return Source(_described(name, array.dtype, array.shape, None, metadata), raw.get, raw)


def _in_loom(name: str, words: Words, metadata: Metadata) -> Source:
    def read_into(out: Bytes, offset: int) -> None:
        out[:] = bytes_of(words.bits[offset // 4 : (offset + len(out)) // 4].numpy())

    dtype, form = stored_as(words)
    return Source(_described(name, dtype, (4 * len(words) // dtype.itemsize,), form, metadata), read_into, words)


def _on_host(name: str, values: ArrayLike, metadata: Metadata) -> Source:
    array = np.frombuffer(values, np.uint8) if isinstance(values, bytes) else unmasked(values, f"array {name!r}")
    size = array.dtype.itemsize

    def read_into(out: Bytes, offset: int) -> None:
        if array.flags.c_contiguous:
            out[:] = bytes_of(array)[offset : offset + len(out)]
        else:
            part = array.squeeze().view(f"V{size}").flat[offset // size : -(-(offset + len(out)) // size)]
            out[:] = bytes_of(part)[offset % size :][: len(out)]

    return Source(_described(name, array.dtype, array.shape, None, metadata), read_into)


def _source(name: str, values: ArrayLike | Target, metadata: Metadata) -> Source:
    if isinstance(values, Words):
        return _in_loom(name, values, metadata)
    return _on_device(name, values, metadata) if isinstance(values, DeviceArray) else _on_host(name, values, metadata)


def sources_of(arrays: Arrays, array_metadata: Mapping[str, Metadata] | None) -> list[Source]:
    if not isinstance(arrays, Mapping) or not all(isinstance(name, str) for name in arrays):
        raise TypeError("arrays must be a dict from names to arrays")
    each = array_metadata or {}
    if unknown := [name for name in each if name not in arrays]:
        raise ValueError(f"there is metadata for {unknown[0]!r}, which is not one of the arrays")
    return [_source(name, values, each.get(name, {})) for name, values in arrays.items()]


def _device_of(arrays: Arrays) -> Device | None:
    """The device of the first array that is on one."""
    return next((loomc.device_of(each) for each in arrays.values() if isinstance(each, Target)), None)


def save(
    path: PathLike,
    arrays: Arrays,
    *,
    abs_error: float | None = None,
    rel_error: float | None = None,
    block_size: int | None = None,
    metadata: Metadata | None = None,
    array_metadata: Mapping[str, Metadata] | None = None,
    device: Device | str | None = None,
) -> None:
    """Compress named arrays into an .octozip file. A crash at any moment leaves the old file or the new one.

    Nothing is lost unless `abs_error` or `rel_error` is given. Those bound the error of each float, the second as a
    share of its array's range. `block_size` counts 32-bit words.
    """
    options = Options(abs_error, rel_error, block_size)
    with replacing(Path(path), durable=True) as file:
        write(
            file, sources_of(arrays, array_metadata), options, checked_metadata(metadata), device or _device_of(arrays)
        )


def compress(
    arrays: Arrays,
    *,
    abs_error: float | None = None,
    rel_error: float | None = None,
    block_size: int | None = None,
    metadata: Metadata | None = None,
    array_metadata: Mapping[str, Metadata] | None = None,
    device: Device | str | None = None,
) -> Archive:
    """Compress named arrays as `save` does, but into an archive in host memory."""
    file, options = BytesIO(), Options(abs_error, rel_error, block_size)
    sources, device = sources_of(arrays, array_metadata), device or _device_of(arrays)
    write(file, sources, options, checked_metadata(metadata), device)
    return Archive(file, "<memory>", device)


def encode(
    arrays: Arrays,
    *,
    abs_error: float | None = None,
    rel_error: float | None = None,
    block_size: int | None = None,
    device: Device | str | None = None,
) -> Encoded:
    """Compress named arrays as `save` does, but keep the blocks on the device. No device array crosses to the host."""
    sources, chosen = sources_of(arrays, None), loomc.device(device or _device_of(arrays))
    planned, _ = Options(abs_error, rel_error, block_size).planned(sources, chosen)
    named = {each.array.name: each for each in sources}
    most = min(_RESIDENT_BATCH_BYTES, _encoder.most_group_bytes(chosen))

    def work(group: Group) -> tuple[Batch, DeviceArray]:
        return _encoder.encode(stage_group(chosen, group, named)[0], group)

    with closing(Ahead(work, groups(planned, max(most, BATCH_BYTES)), _encoder.ENCODERS)) as encodings:
        return Encoded(chosen, planned, (result for _, result in encodings))
