"""The `octopress_*` builtins, with which existing programs reach OctoZip.

They pass a compressed array around as 32-bit words, each in a float's place: a count of bytes, and then those of an
.octozip file. The method that a program asks for is only recorded, since every block takes its smallest exact codec.
"""

from __future__ import annotations

from collections.abc import Callable
from io import BytesIO
from typing import Any

import numpy as np

from loomc.frontends.flow import values
from loomc.frontends.flow.values import Fault, counted, whole
from loomc.lib import octozip
from loomc.script import arrays
from loomc.script.archive_streams import Blocks
from loomc.script.archives import ALONE, Opened, to_store
from loomc.script.context import Host, writing_to
from loomc.script.engine import REFUSED

_RAW, _DELTA, _FRACTAL = range(3)
_BLOCK = 4096


def _as_words(archive: octozip.Archive) -> list[Any]:
    words = np.zeros(values.check_length(1 + (archive.stored_bytes + 3) // 4), np.uint32)
    words[0] = archive.stored_bytes
    archive._reader.read_into(words[1:].view(np.uint8)[: archive.stored_bytes], 0)
    return arrays.from_numpy(words.view(np.float32))


def _info(archive: octozip.Archive, cursor: int = 0) -> dict[str, Any]:
    method = archive.metadata.get("method")
    numbers = sum(each.nbytes // (each.dtype.itemsize or 1) for each in archive.values())
    known = method if method in (_RAW, _FRACTAL) else _DELTA
    return {"method": float(known), "count": counted(numbers), "cursor": counted(cursor)}


class _Stream:
    def __init__(self, archive: octozip.Archive) -> None:
        self.archive = archive
        self.reset()

    def reset(self) -> None:
        self.blocks, self.cursor = Blocks(self.archive), 0

    def take(self) -> Any:
        if self.blocks.stream.done:
            return 0.0
        self.cursor += len(block := self.blocks.take())
        return block


def table(host: Host) -> dict[str, Callable[..., Any]]:
    def stream(handle: Any) -> _Stream:
        return host.handles.get(handle, _Stream, "stream")

    def compress(data: Any, method: int) -> octozip.Archive:
        if method not in (_RAW, _DELTA, _FRACTAL):
            raise Fault(f"the method must be 0 (raw), 1 (delta) or 2 (fractal), not {method}")
        stored = {ALONE: to_store(data)}
        return octozip.compress(stored, block_size=_BLOCK, metadata={"method": method}, device=host.device)

    def of_words(compressed: Any) -> octozip.Archive:
        raw = arrays.to_numpy(compressed).tobytes()
        return octozip.Archive(BytesIO(raw[4:][: int.from_bytes(raw[:4], "little")]), "the array", host.device)

    def of_file(path: Any) -> octozip.Archive:
        return octozip.open(host.permissions.to_read(path), device=host.device)

    def analyze(data: Any) -> dict[str, Any]:
        numbers = arrays.rounded(data)
        if not len(numbers):
            raise Fault("cannot analyze an empty array")
        with np.errstate(all="ignore"):
            wide = numbers.astype(np.float64)
            figures = {"min": wide.min(), "max": wide.max(), "mean": wide.mean(), "variance": wide.var()}
        codecs = compress(data, _RAW)[ALONE].codecs
        best = {"holder": _RAW, "fractal": _FRACTAL}.get(max(sorted(set(codecs)), key=codecs.count), _DELTA)
        return {name: values.f32(each) for name, each in figures.items()} | {"recommended_method": float(best)}

    def save(compressed: Any, path: Any) -> None:
        archive, allowed = of_words(compressed), host.permissions.to_write(path)
        with writing_to(allowed):
            archive.save(allowed)
        host.kernels.forget_paths()

    def load(path: Any) -> list[Any]:
        with of_file(path) as archive:
            return _as_words(archive)

    def info(given: Any) -> dict[str, Any]:
        with of_file(given) if isinstance(given, str) else of_words(given) as archive:
            return _info(archive)

    def open_stream(path: Any) -> float:
        try:
            archive = of_file(path)
        except FileNotFoundError:
            return REFUSED
        host.at_exit(archive.close)
        return host.handles.add(_Stream(archive))

    return {
        "encode": lambda data, method: _as_words(compress(data, whole(method))),
        "decode": lambda compressed: Opened(of_words(compressed)).decoding(None)(),
        "analyze": analyze,
        "info": info,
        "save": save,
        "load": load,
        "stream_open": open_stream,
        "stream_next": lambda handle: stream(handle).take(),
        "stream_info": lambda handle: _info(stream(handle).archive, stream(handle).cursor),
        "stream_reset": lambda handle: stream(handle).reset(),
        "stream_close": lambda handle: host.handles.remove(handle, _Stream, "stream").archive.close(),
    }
