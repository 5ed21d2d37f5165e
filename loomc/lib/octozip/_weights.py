"""Stores quantised matrices as arrays of an archive, and makes floats of them again on the device."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import loomc
from loomc import Device, DeviceArray
from loomc.formats.files import FormatError, PathLike
from loomc.lib._kernels import grid, load
from loomc.lib.octozip._archive import Archive, Entry
from loomc.lib.octozip._arrays import Metadata, save
from loomc.lib.octozip._quantizer import Calibration, Problem, coarseness_for
from loomc.lib.octozip._targets import new_array
from loomc.lib.octozip._writer import checked_metadata
from loomc.support.sizes import ceil_div

VERSION = 1
_PARTS = ("codes", "scales", "residual")
_REALS = {np.dtype(np.float32): "f32", np.dtype(np.float16): "f16"}


def save_quantized(
    path: PathLike,
    arrays: Mapping[str, ArrayLike],
    calibrations: Mapping[str, Calibration],
    *,
    bits: float = 3.0,
    metadata: Metadata | None = None,
    device: Device | str | None = None,
) -> None:
    """Save arrays as `save` does, but quantise the matrices that have a calibration, to `bits` a weight on average."""
    if not 1 <= bits <= 8:
        raise ValueError(f"bits must be from 1 to 8, not {bits}")
    checked_metadata(metadata)
    for name in calibrations:
        if name not in arrays:
            raise ValueError(f"there is a calibration for {name!r}, which is not one of the arrays")
        if taken := [each for each in _PARTS if f"{name}.{each}" in arrays]:
            raise ValueError(f"{name!r} needs the name '{name}.{taken[0]}', which another array has")

    def problem(name: str) -> Problem:
        """Each is made twice, since a whole model's problems would not fit in memory together."""
        return Problem(name, arrays[name], calibrations[name])

    chosen = coarseness_for([problem(name).sample() for name in calibrations], bits)
    coarseness = dict(zip(calibrations, chosen, strict=True))
    stored: dict[str, ArrayLike] = {}
    notes: dict[str, Metadata] = {}
    for name in arrays:
        if name not in calibrations:
            stored[name] = arrays[name]
            continue
        codes, residual, scales = problem(name).solve(coarseness[name])
        whole_words = (0, 0), (0, -codes.shape[1] % 4)
        stored |= {f"{name}.codes": np.pad(codes, whole_words), f"{name}.scales": scales}
        if residual.any():
            stored[f"{name}.residual"] = np.pad(residual, whole_words)
        notes[f"{name}.codes"] = {"quantized": VERSION}
    save(path, stored, metadata=metadata, array_metadata=notes, device=device)


@cache
def _kernel(real: str, has_residual: bool) -> loomc.Kernel:
    defines: dict[str, Any] = {"T": real, "WIDTH": int(real[1:]), "RESIDUAL": has_residual}
    return load("octozip/weights", "dequantize", ["common"], defines=defines)["dequantize"]


def is_quantized(archive: Archive, name: str) -> bool:
    return f"{name}.codes" in archive and "quantized" in archive[f"{name}.codes"].metadata


def _parts(archive: Archive, name: str) -> tuple[Entry, Entry, Entry | None]:
    path = archive._reader.path
    if not is_quantized(archive, name):
        raise KeyError(f"{path} has no quantised matrix {name!r}")
    codes, scales, residual = archive[f"{name}.codes"], archive.get(f"{name}.scales"), archive.get(f"{name}.residual")
    if (version := codes.metadata["quantized"]) != VERSION:
        problem = f"{name!r} has version {version} of quantisation, and this loomc reads version {VERSION}"
        raise FormatError(path, problem)
    if (
        scales is None
        or (codes.dtype.str, len(codes.shape), scales.dtype.str, len(scales.shape)) != ("|i1", 2, "<f4", 1)
        or not codes.nbytes
        or codes.shape[1] != 4 * ceil_div(scales.shape[0] - codes.shape[0], 4)
        or (residual and (residual.dtype, residual.shape) != (codes.dtype, codes.shape))
    ):
        raise FormatError(path, f"the arrays of the quantised matrix {name!r} do not fit together")
    return codes, scales, residual


def _words(entry: Entry, device: Device, start: int, stop: int) -> tuple[DeviceArray, int]:
    """The blocks that hold some rows, and the word at which those start."""
    size, first, end = entry.block_bytes, start * entry.shape[1], stop * entry.shape[1]
    low, high = first // size, ceil_div(end, size)
    words = new_array(device, ((min(high * size, entry.nbytes) - low * size) // 4,), np.dtype(np.uint32))
    return entry.decode(words, blocks=slice(low, high)), first % size // 4


def dequantize(
    archive: Archive, name: str, dtype: DTypeLike | None = None, *, out: DeviceArray | None = None
) -> DeviceArray:
    """Return a matrix from `save_quantized` as a device array of float32 or float16, without waiting for the device."""
    codes, scales, residual = _parts(archive, name)
    shape = rows, columns = codes.shape[0], scales.shape[0] - codes.shape[0]
    if out is not None and not isinstance(out, DeviceArray):
        raise TypeError(f"out must be a device array, not {type(out).__name__}")
    real = np.dtype(dtype if dtype is not None else np.float32 if out is None else out.dtype)
    if real not in _REALS:
        raise TypeError(f"a quantised matrix becomes float32 or float16, not {real}")
    out = new_array(loomc.device(archive._device), shape, real) if out is None else out
    if (out.dtype, out.shape) != (real, shape):
        raise ValueError(f"{name!r} needs {real} {shape}, and out is {out.dtype} {out.shape}")

    device = out.device
    factors, kernel = scales.decode(device.empty(scales.shape, np.float32)), _kernel(_REALS[real], bool(residual))
    # A matrix that no kernel could bind is made in parts, each of whole words.
    most = device.max_binding_bytes
    step = rows if out.nbytes <= most else max(most // (8 * codes.shape[1]), 1) * 2
    for start in range(0, rows, step):
        count = min(step, rows - start)
        part = out if count == rows else device.empty((count, columns), real)
        low = _words(codes, device, start, start + count)
        high = _words(residual, device, start, start + count) if residual else low
        groups = grid(count * codes.shape[1] // 4, 256)
        kernel(low[0], high[0], factors, part, low[1], high[1], start, count, rows, columns, groups=groups)
        if part is not out:
            out.put(part, start * columns)
    return out
