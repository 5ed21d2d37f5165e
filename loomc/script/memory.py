"""The builtins for blocks of bytes, with which programs parse binary files. A block has no address."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from loomc.frontends.flow import values
from loomc.frontends.flow.library import Builtin
from loomc.frontends.flow.values import Fault, counted, whole
from loomc.script.context import Host
from loomc.script.files import reading_from
from loomc.support import limits

_NOUN = "block of bytes"


class _Blocks:
    def __init__(self, host: Host) -> None:
        self._host = host

    def _span(self, handle: Any, offset: Any, count: Any) -> memoryview:
        block, start, size = self._host.handles.get(handle, bytearray, _NOUN), whole(offset), whole(count)
        if not 0 <= start <= start + size <= len(block):
            raise Fault(f"a block of {len(block):,} bytes does not have {size:,} from offset {start:,}")
        return memoryview(block)[start : start + size]

    def alloc(self, size: Any) -> float:
        if not 0 <= whole(size) <= limits.FLOW_FILE_BYTES:
            raise Fault(f"a block has from 0 to {limits.FLOW_FILE_BYTES:,} bytes, not {values.show(size)}")
        return self._host.handles.add(bytearray(whole(size)))

    def free(self, handle: Any) -> float:
        self._host.handles.remove(handle, bytearray, _NOUN)
        return 0.0

    def size(self, handle: Any) -> float:
        return counted(len(self._host.handles.get(handle, bytearray, _NOUN)))

    def _read(self, nbytes: int, handle: Any, offset: Any) -> int:
        return int.from_bytes(self._span(handle, offset, nbytes), "little")

    def get(self, nbytes: int, handle: Any, offset: Any) -> Any:
        return values.exact(self._read(nbytes, handle, offset))

    def set(self, nbytes: int, handle: Any, offset: Any, value: Any) -> float:
        if not 0 <= (number := whole(value)) < 1 << 8 * nbytes:
            raise Fault(f"u{8 * nbytes} cannot hold {values.show(value)}")
        self._span(handle, offset, nbytes)[:] = int(number).to_bytes(nbytes, "little")
        return 0.0

    def u64_add(self, target: Any, at: Any, source: Any, offset: Any) -> float:
        return self.set(8, target, at, self._read(8, target, at) + self._read(8, source, offset))

    def copy(self, source: Any, offset: Any, target: Any, at: Any, count: Any) -> float:
        self._span(target, at, count)[:] = self._span(source, offset, count)
        return 0.0

    def to_str_at(self, handle: Any, offset: Any, count: Any) -> str:
        values.check_length(whole(count))
        return str(self._span(handle, offset, count), errors="replace")

    def read_file(self, path: Any, handle: Any, offset: Any, count: Any) -> float:
        span, start = self._span(handle, 0, count), whole(offset)
        with reading_from(path), self._host.permissions.to_read(path).open("rb") as file:
            if not 0 <= start <= os.fstat(file.fileno()).st_size - len(span):
                raise Fault(f"{path} does not have {len(span):,} bytes from offset {start:,}")
            file.seek(start)
            return counted(file.readinto(span))

    def read_file_u64(self, path: Any, handle: Any, source: Any, at: Any, count: Any) -> float:
        return self.read_file(path, handle, self._read(8, source, at), count)


def builtins(host: Host) -> dict[str, Builtin]:
    blocks = _Blocks(host)
    return {
        **{f"mem_{name}": getattr(blocks, name) for name in ("alloc", "free", "size", "copy", "to_str_at", "u64_add")},
        **{f"mem_get_u{8 * nbytes}": partial(blocks.get, nbytes) for nbytes in (1, 4, 8)},
        **{f"mem_set_u{8 * nbytes}": partial(blocks.set, nbytes) for nbytes in (1, 4, 8)},
        "file_read_into_mem": blocks.read_file,
        "file_read_into_mem_u64": blocks.read_file_u64,
    }
