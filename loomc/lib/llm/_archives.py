"""Reads a model's description from an .octozip file."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

import loomc
from loomc.formats import gguf
from loomc.lib import octozip
from loomc.lib.llm import _config, _folders, _gguf
from loomc.lib.llm._description import Description
from loomc.lib.llm._tensors import Bytes, ModelError, Tensor, format_of

_FIRST_BYTES = "<bytes at 0>"
#: OctoZip reads so much at once, in scratch memory of up to 6 times that.
_BATCH_BYTES, _SCRATCH = 16 << 20, 6
#: The arrays of a matrix from `octozip.save_quantized` have these endings.
_CODES, _SCALES, _RESIDUAL = ".codes", ".scales", ".residual"


def _decoded(entry: octozip.Entry, start: int, stop: int) -> Bytes:
    first, skipped = divmod(start, entry.block_bytes)
    blocks = entry.numpy(slice(first, -(-stop // entry.block_bytes)))
    return blocks.view(np.uint8)[skipped : skipped + stop - start]


def _tensor(path: str, archive: octozip.Archive, name: str, kind: str, shape: tuple[int, ...]) -> Tensor:
    entry, form = archive.get(name), format_of(path, name, kind, shape)
    if entry is None:
        raise ModelError(path, f"the tensor {name!r} is missing")
    tensor = Tensor(form, shape, partial(_decoded, entry), (archive, name), _SCRATCH * min(entry.nbytes, _BATCH_BYTES))
    if entry.nbytes != tensor.nbytes:
        raise ModelError(path, f"the tensor {name!r} has {entry.nbytes:,} bytes, and needs {tensor.nbytes:,}")
    return tensor


def _quantized(path: str, archive: octozip.Archive, name: str, expand: Callable[[str], Bytes]) -> Tensor:
    """A matrix from `octozip.save_quantized` becomes F16."""
    codes, scales = archive[name + _CODES], archive.get(name + _SCALES)
    if scales is None or (len(codes.shape), len(scales.shape)) != (2, 1):
        raise ModelError(path, f"the arrays of the quantised matrix {name!r} do not fit together")
    shape = codes.shape[0], scales.shape[0] - codes.shape[0]
    scratch = 4 * codes.nbytes + _SCRATCH * min(codes.nbytes, _BATCH_BYTES)
    return Tensor(format_of(path, name, "F16", shape), shape, lambda a, b: expand(name)[a:b], None, scratch)


def open_archive(path: str, device: loomc.Device) -> Description:
    """It holds a GGUF file, or the tensors of the folder that it is in."""
    archive = octozip.open(path, device=device)
    header = archive.get(_FIRST_BYTES)
    if header is not None and _decoded(header, 0, 4).tobytes() == gguf.MAGIC:
        with tempfile.TemporaryFile() as file:
            for start in range(len(header.codecs) // 64 + 1):
                file.write(header.numpy(slice(64 * start, 64 * start + 64)).data)
            settings, listed = _gguf.read_header(path, file)
        _gguf.architecture(settings)
        return _gguf.describe(settings, {each.name: _tensor(path, archive, *each[:3]) for each in listed})
    folder = Path(path).parent
    if not (folder / _folders.CONFIG).is_file():
        raise ModelError(path, f"it does not hold a GGUF file, so it needs the model's {_folders.CONFIG} beside it")

    @lru_cache(1)
    def expand(name: str) -> Bytes:
        return octozip.dequantize(archive, name, np.float16).numpy().reshape(-1).view(np.uint8)

    rounded = [name.removesuffix(_CODES) for name in archive if name.endswith(_CODES) and _config.is_needed(name)]
    tensors = {name: _quantized(path, archive, name, expand) for name in rounded}
    parts = {name + ending for name in rounded for ending in (_CODES, _SCALES, _RESIDUAL)}
    for name, entry in archive.items():
        if not name.startswith("<bytes at ") and name not in parts and _config.is_needed(name):
            kind = entry.format or {"<f4": "F32", "<f2": "F16"}.get(entry.dtype.str, entry.dtype.name)
            tensors[name] = _tensor(path, archive, name, kind.upper(), entry.shape)
    return _folders.describe(path, folder, tensors)
