"""The `octozip_*` builtins: a table over `loomc.lib.octozip`. This file has those of archives."""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from loomc import DeviceArray
from loomc.formats.files import from_bf16
from loomc.frontends.flow import values
from loomc.frontends.flow.values import Fault, counted, number, whole
from loomc.lib import octozip
from loomc.lib.octozip._cache import default_path
from loomc.lib.octozip._weights import is_quantized
from loomc.script import arrays
from loomc.script.arrays import GpuArray, HostArray
from loomc.script.context import Host
from loomc.script.engine import Engine, Task, part

#: The name of an array that is compressed alone.
ALONE = "array"
CODECS = ("fractal", "delta", "holder", "repeat", "planes")


class Opened:
    """An archive, whose blocks are numbered through all its arrays."""

    def __init__(self, archive: octozip.Archive) -> None:
        self.archive, self._entries = archive, list(archive.values())
        self._starts = [0, *itertools.accumulate(len(each.codecs) for each in self._entries)]
        self.blocks = self._starts[-1]

    def block(self, index: Any) -> tuple[octozip.Entry, int]:
        if not 0 <= (wanted := whole(index)) < self.blocks:
            raise Fault(f"there is no block {wanted}: the archive has {self.blocks}")
        at = bisect_right(self._starts, wanted) - 1
        return self._entries[at], wanted - self._starts[at]

    def choose(self, which: Any) -> tuple[octozip.Entry, int | None]:
        """A block by its number, an array by its name, or with `none` the only array."""
        if which is None:
            if len(self._entries) != 1:
                raise Fault(f"the archive has {len(self._entries)} arrays, so give a name or a block's number")
            return self._entries[0], None
        if not isinstance(which, str):
            return self.block(which)
        if which not in self.archive:
            raise Fault(f"the archive has no array '{which}'")
        return self.archive[which], None

    def decoding(self, which: Any) -> Task:
        if isinstance(which, str) and which not in self.archive and is_quantized(self.archive, which):
            return lambda: _flat(octozip.dequantize(self.archive, which))
        entry, block = self.choose(which)
        check_real(entry)
        return lambda: to_value(entry, entry.decode(blocks=block))


def to_store(data: Any) -> DeviceArray | HostArray:
    """As f32, like a loom's words, unless that would change one of its integers."""
    if isinstance(data, GpuArray) and data.data is not None:
        return data.data
    floats = arrays.rounded(data)
    large = np.flatnonzero(np.abs(floats) >= values.EXACT_FLOATS).tolist()
    items = values.array(data)
    if all(floats.item(each) == items[each] for each in large):
        return floats
    wide = arrays.to_numpy(data, np.dtype(np.int64 if min(items) < 0 else np.uint64))
    return wide.astype(np.uint32) if wide.min() >= 0 and wide.max() < 1 << 32 else wide


def check_real(entry: octozip.Entry) -> None:
    if entry.dtype.kind not in "biuf" or not entry.dtype.isnative:
        raise Fault(f"'{entry.name}' holds {entry.dtype}, and a program's arrays hold little-endian real numbers")


def to_value(entry: octozip.Entry, decoded: DeviceArray) -> GpuArray:
    if entry.format == "bf16":
        decoded = decoded.device.array(from_bf16(decoded.numpy()))
    return _flat(decoded)


def _flat(decoded: DeviceArray) -> GpuArray:
    return GpuArray(decoded.reshape(decoded.size))


def _options(given: Any) -> dict[str, Any]:
    """A map of options, or a block size alone."""
    if not isinstance(given, dict):
        return {} if given is None else {"block_size": whole(given)}
    if unknown := given.keys() - {"abs_error", "rel_error", "block_size"}:
        raise Fault(f"there is no option '{min(unknown)}': choose from abs_error, rel_error and block_size")
    return {name: whole(each) if name == "block_size" else number(each) for name, each in given.items()}


def opened(host: Host, handle: Any) -> Opened:
    return host.handles.get(handle, Opened, "compressed archive")


def saving(engine: Engine, handle: Any, path: Any) -> Task:
    archive, allowed = opened(engine.host, handle).archive, engine.host.permissions.to_write(path)
    return engine.writing(allowed, archive.save, counted(archive.stored_bytes))


def decompressing(engine: Engine, handle: Any, which: Any = None) -> Task:
    return opened(engine.host, handle).decoding(which)


def decompressing_to(engine: Engine, handle: Any, which: Any, vm: Any, offset: Any) -> Task:
    entry, block = opened(engine.host, handle).choose(which)
    nbytes = entry.nbytes if block is None else min(entry.block_bytes, entry.nbytes - block * entry.block_bytes)
    if nbytes % 4:
        raise Fault(f"these {nbytes} bytes of '{entry.name}' are not whole words")
    room = part(engine.loom(vm).globals, offset, nbytes // 4)

    def decompress() -> float:
        try:
            return counted(len(entry.decode(room, blocks=block)))
        except TypeError as error:
            raise Fault(str(error)) from None

    return decompress


def table(engine: Engine) -> dict[str, Callable[..., Any]]:
    host, handles, permissions = engine.host, engine.handles, engine.host.permissions
    find = partial(opened, host)
    archives: set[Opened] = set()

    def close_all() -> None:
        for each in archives:
            each.archive.close()

    # It comes after the pool's end, and so after the tasks that use them.
    host.at_exit(close_all)

    def add(archive: octozip.Archive) -> float:
        archives.add(made := Opened(archive))
        return handles.add(made)

    def compress(data: Any, options: Any = None) -> float:
        named = data if isinstance(data, dict) else {ALONE: data}
        stored = {name: to_store(each) for name, each in named.items()}
        return add(octozip.compress(stored, device=host.device, **_options(options)))

    def load(path: Any, source: Any = None) -> float:
        original = None if source is None else permissions.to_read(source)
        handle = add(archive := octozip.open(permissions.to_read(path), device=host.device))
        if original and octozip.is_stale(archive, original):
            free(handle)
            raise Fault(f"{path} is stale: {source} does not have the hash of its source")
        return handle

    def cached(source: Any, path: Any = None, options: Any = None) -> float:
        original = permissions.to_read(source)
        path = default_path(source) if path is None else path
        permissions.to_read(path)
        return add(octozip.cached(original, permissions.to_write(path), device=host.device, **_options(options)))

    def invalidate(path: Any) -> float:
        permissions.to_write(path)
        return float(octozip.invalidate(permissions.to_write(path, entry=True)))

    def verify(handle: Any, source: Any = None) -> float:
        archive = find(handle).archive
        if source is not None and octozip.is_stale(archive, permissions.to_read(source)):
            return 0.0
        try:
            archive.verify()
        except octozip.FormatError as error:
            host.warn(str(error))
            return 0.0
        return 1.0

    def block_type(handle: Any, index: Any) -> float:
        entry, block = find(handle).block(index)
        return float(CODECS.index(entry.codecs[block]))

    def info(handle: Any, which: Any = None) -> dict[str, Any]:
        archive = find(handle).archive
        if which is None:
            sizes = {"bytes": archive.nbytes, "stored_bytes": archive.stored_bytes}
            rest: dict[str, Any] = {"names": list(archive), "source_hash": archive.source_hash}
        else:
            entry, _ = find(handle).choose(which)
            sizes = {"bytes": entry.nbytes, "stored_bytes": entry.stored_bytes, "blocks": len(entry.codecs)}
            rest = {"name": entry.name, "type": entry.format or str(entry.dtype), "bound": values.f32(entry.bound)}
            rest["shape"] = list(map(counted, entry.shape))
        return {name: counted(each) for name, each in sizes.items()} | rest

    def free(handle: Any) -> None:
        archives.remove(found := find(handle))
        handles.remove(handle, Opened, "compressed archive")
        found.archive.close()

    def save(handle: Any, path: Any) -> Any:
        host.kernels.forget_paths()
        return saving(engine, handle, path)()

    return {
        "compress": compress,
        "save": save,
        "load": load,
        "cached": cached,
        "invalidate": invalidate,
        "verify": verify,
        "decompress": lambda handle, which=None: decompressing(engine, handle, which)(),
        "decompress_to": lambda handle, which, vm, offset: decompressing_to(engine, handle, which, vm, offset)(),
        "ratio": lambda handle: values.f32(find(handle).archive.ratio),
        "block_count": lambda handle: counted(find(handle).blocks),
        "block_type": block_type,
        "info": info,
        "free": free,
    }
