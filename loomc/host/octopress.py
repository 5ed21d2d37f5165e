"""The `octopress_*` builtins, with which existing programs compress arrays without loss.

A compressed array is 32-bit words, each in a float's place: a mark, the method and the count of numbers, and then for
each block its length in bytes, its CRC-32, and its bytes filled up to a whole word. A file holds the same words.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from loomc.frontends.flow import values
from loomc.frontends.flow.values import Fault, whole
from loomc.host import arrays
from loomc.host.arrays import HostArray
from loomc.host.context import Host
from loomc.host.engine import REFUSED, count

_RAW, _DELTA = 0, 1
_MARK = b"LOCP"
_HEADER, _BLOCK_HEADER = struct.Struct("<4sII"), struct.Struct("<II")
_BLOCK = 4096
_DAMAGED = "this is not compressed data, or it is damaged"


def _encode(numbers: HostArray, method: int) -> bytes:
    if method not in (_RAW, _DELTA):
        raise Fault(
            f"the method must be 0 (raw) or 1 (delta), not {method}" + ": fractal is not supported" * (method == 2)
        )
    parts = [_HEADER.pack(_MARK, method, len(numbers))]
    for first in range(0, len(numbers), _BLOCK):
        words = numbers[first : first + _BLOCK].view(np.uint32)
        raw = words.tobytes()
        if method == _DELTA:
            # Differences of bit patterns lose nothing, and their bytes of one rank are much alike.
            raw = zlib.compress(np.diff(words, prepend=np.uint32(0)).view(np.uint8).reshape(-1, 4).T.tobytes())
        parts += _BLOCK_HEADER.pack(len(raw), zlib.crc32(raw)), raw, bytes(-len(raw) % 4)
    return b"".join(parts)


class _Stream:
    def __init__(self, data: bytes) -> None:
        if len(data) < _HEADER.size or len(data) % 4:
            raise Fault(_DAMAGED)
        mark, self.method, self.count = _HEADER.unpack_from(data)
        if mark != _MARK or self.method not in (_RAW, _DELTA):
            raise Fault(_DAMAGED)
        self.data = data
        self.reset()

    def reset(self) -> None:
        self.cursor, self._at = 0, _HEADER.size

    def __iter__(self) -> Iterator[HostArray]:
        return self

    def __next__(self) -> HostArray:
        if not (size := min(self.count - self.cursor, _BLOCK)):
            raise StopIteration
        try:
            length, checksum = _BLOCK_HEADER.unpack_from(self.data, self._at)
            start = self._at + _BLOCK_HEADER.size
            raw = self.data[start : start + length]
            intact = zlib.crc32(raw) == checksum
            if self.method == _DELTA:
                raw = zlib.decompressobj().decompress(raw, 4 * size + 1)
        except (struct.error, zlib.error):
            raise Fault(_DAMAGED) from None
        if not intact or len(raw) != 4 * size:
            raise Fault(_DAMAGED)
        self.cursor, self._at = self.cursor + size, start + length + -length % 4
        if self.method == _RAW:
            return np.frombuffer(raw, np.float32)
        steps = np.frombuffer(raw, np.uint8).reshape(4, -1).T.copy().view(np.uint32)
        return np.cumsum(steps, dtype=np.uint32).view(np.float32)


def table(host: Host) -> dict[str, Callable[..., Any]]:
    def stream(handle: Any) -> _Stream:
        return host.handles.get(handle, _Stream, "stream")

    def of_array(compressed: Any) -> _Stream:
        return _Stream(arrays.to_numpy(compressed).tobytes())

    def of_file(path: Any) -> _Stream:
        return _Stream(host.permissions.to_read(path).read_bytes())

    def as_array(data: bytes) -> list[Any]:
        return arrays.from_numpy(np.frombuffer(data, np.float32))

    def decode(compressed: Any) -> list[Any]:
        blocks = of_array(compressed)
        values.check_length(blocks.count)
        return [each for block in blocks for each in arrays.from_numpy(block)]

    def analyze(data: Any) -> dict[str, Any]:
        numbers = arrays.to_numpy(data)
        if not len(numbers):
            raise Fault("cannot analyze an empty array")
        with np.errstate(all="ignore"):
            wide = numbers.astype(np.float64)
            figures = {"min": wide.min(), "max": wide.max(), "mean": wide.mean(), "variance": wide.var()}
        best = min((_RAW, _DELTA), key=lambda method: len(_encode(numbers, method)))
        return {name: values.f32(each) for name, each in figures.items()} | {"recommended_method": float(best)}

    def save(compressed: Any, path: Any) -> float:
        return host.write(path, of_array(compressed).data)

    def open_stream(path: Any) -> float:
        try:
            return host.handles.add(of_file(path))
        except FileNotFoundError:
            return REFUSED

    def next_block(handle: Any) -> Any:
        block = next(stream(handle), None)
        return 0.0 if block is None else arrays.from_numpy(block)

    def info(opened: _Stream) -> dict[str, Any]:
        return {"method": float(opened.method), "count": count(opened.count), "cursor": count(opened.cursor)}

    def reset(handle: Any) -> float:
        stream(handle).reset()
        return 0.0

    def close(handle: Any) -> float:
        host.handles.remove(handle, _Stream, "stream")
        return 0.0

    return {
        "octopress_encode": lambda data, method: as_array(_encode(arrays.to_numpy(data), whole(method))),
        "octopress_decode": decode,
        "octopress_analyze": analyze,
        "octopress_info": lambda compressed: info(of_array(compressed)),
        "octopress_save": save,
        "octopress_load": lambda path: as_array(of_file(path).data),
        "octopress_stream_open": open_stream,
        "octopress_stream_next": next_block,
        "octopress_stream_info": lambda handle: info(stream(handle)),
        "octopress_stream_reset": reset,
        "octopress_stream_close": close,
    }
