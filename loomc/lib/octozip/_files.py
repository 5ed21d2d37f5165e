"""Compresses whole files, and gives them back."""

from __future__ import annotations

import os
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO

from loomc import Device
from loomc.formats import npy
from loomc.formats.files import CHANGED, FormatError, PathLike, Reader, open_regular
from loomc.lib.octozip._archive import Archive, Entry, open
from loomc.lib.octozip._containers import segments
from loomc.lib.octozip._layouts import Bytes
from loomc.lib.octozip._sources import Source
from loomc.lib.octozip._writeback import Writeback
from loomc.lib.octozip._writer import Options, checked_metadata, write
from loomc.support.paths import replacing
from loomc.support.progress import Progress


def _output(source: PathLike, target: PathLike) -> AbstractContextManager[BinaryIO]:
    if Path(target).exists() and Path(target).samefile(source):
        raise ValueError(f"the output would replace the input, {os.fspath(source)}")
    return replacing(Path(target), durable=True, source=os.stat(source))


def zip_file(
    source: PathLike,
    target: PathLike,
    *,
    abs_error: float | None = None,
    rel_error: float | None = None,
    block_size: int | None = None,
    metadata: Mapping[str, Any] | None = None,
    device: Device | str | None = None,
    progress: Progress | None = None,
) -> None:
    """Compress any file. The arrays of .npy, .safetensors and GGUF keep their names, dtypes and shapes."""
    options, path = Options(abs_error, rel_error, block_size), os.fspath(source)
    with open_regular(source) as file:
        before, reader = os.fstat(file.fileno()), Reader(file, path)

        def read(start: int, out: Bytes, offset: int) -> None:
            reader.read_into(out, start + offset)

        sources = [Source(array, partial(read, start)) for start, array in segments(file, path, before.st_size)]
        if (abs_error or rel_error) and not any(each.array.layout.mantissa for each in sources):
            message = f"{path} has no known arrays of little-endian floats, so it is stored without loss"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        with _output(source, target) as out:
            write(out, sources, options, checked_metadata(metadata), device, is_file=True, progress=progress)
            file.seek(before.st_size)
            if file.read(1) or os.fstat(file.fileno()).st_mtime_ns != before.st_mtime_ns:
                raise FormatError(path, CHANGED)


def unzip_file(
    source: PathLike, target: PathLike, *, device: Device | str | None = None, progress: Progress | None = None
) -> None:
    """Give back the file that was compressed. Arrays from `save` become an .npz file, or one of them an .npy file."""
    with open(source, device=device) as archive:
        is_file, is_npy = archive.is_file, Path(target).suffix == ".npy"
        if is_npy and not is_file and len(archive) != 1:
            raise ValueError(f"an .npy file holds one array, and {os.fspath(source)} has {len(archive)}: write .npz")
        with _output(source, target) as out:
            chunks = _chunks(archive, Writeback(out), progress)
            if not is_file and is_npy:
                _write_npy(out, next(iter(archive.values())), chunks)
            elif not is_file:
                with zipfile.ZipFile(out, "w") as members:
                    for name, entry in archive.items():
                        with members.open(npy.member_name(name), "w", force_zip64=True) as member:
                            _write_npy(member, entry, chunks)
            # Whatever has been taken, the hash is checked only once they run out.
            for chunk in chunks:
                out.write(chunk.data)


def _chunks(archive: Archive, writeback: Writeback, progress: Progress | None) -> Iterator[Bytes]:
    done = 0
    for chunk in archive._contents():
        yield chunk
        writeback.advance()
        done += len(chunk)
        if progress:
            progress(done, archive.nbytes)


def _write_npy(file: IO[bytes], entry: Entry, chunks: Iterator[Bytes]) -> None:
    file.write(npy.header(entry.shape, entry.dtype))
    left = entry.nbytes
    while left:
        left -= file.write(next(chunks).data)
