"""Reads source files, however an editor saved them."""

from __future__ import annotations

import codecs
import os

from loomc import limits
from loomc.diagnostics import CompileError, Source, Span

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(name: str, wanted_at: Span | None = None) -> bytes:
    try:
        with open(name, "rb") as file:
            raw = file.read(limits.SOURCE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise CompileError(f"cannot read {name if wanted_at else 'this file'}: {reason}", wanted_at or name) from None
    _check_size(name, len(raw))
    return raw


def read_source(path: str | os.PathLike[str], wanted_at: Span | None = None) -> Source:
    name = os.fspath(path)
    return make_source(name, _decode(name, read_bytes(name, wanted_at)))


def make_source(name: str, text: str) -> Source:
    _check_size(name, len(text))
    return Source(name, text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))


def _check_size(name: str, size: int) -> None:
    if size > limits.SOURCE_BYTES:
        raise CompileError(f"the source is larger than {limits.SOURCE_BYTES >> 20} MiB", name)


def _decode(name: str, raw: bytes) -> str:
    encoding = next((each for mark, each in _MARKS if raw.startswith(mark)), None)
    if encoding is None:
        # Every program starts with an ASCII character, so UTF-16 without a mark shows as a zero byte.
        encoding = "utf-16-le" if raw[1:2] == b"\0" else "utf-16-be" if raw[:1] == b"\0" else "utf-8"
    try:
        return raw.decode(encoding)
    except UnicodeDecodeError as error:
        before = make_source(name, raw[: error.start].decode(encoding, "replace")).text
        source = make_source(name, raw.decode(encoding, "replace"))
        where = Span(source, len(before), len(before) + 1)
        raise CompileError(f"this is not {encoding.upper()} text", where, "save the file as UTF-8") from None
