"""Reads source files, and turns bytes into text."""

from __future__ import annotations

import json
import os

from loomc.support import limits
from loomc.support.diagnostics import CompileError, Place, Source, Span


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
    return make_source(name, decode(name, read_bytes(name, wanted_at)))


def read_input(path: str) -> Source:
    """The file that is to be compiled, which may be SPIR-V."""
    return binary_source(path, read_bytes(path)) if path.lower().endswith(".spv") else read_source(path)


def binary_source(name: str, code: bytes) -> Source:
    """Its text has a character for each byte, so that it is cached and passed around as any source is."""
    return Source(name, code.decode("latin-1"))


def make_source(name: str, text: str) -> Source:
    _check_size(name, len(text))
    return Source(name, _with_newlines(text))


def _check_size(name: str, size: int) -> None:
    if size > limits.SOURCE_BYTES:
        raise CompileError(f"the source is larger than {limits.SOURCE_BYTES >> 20} MiB", name)


def decode(name: str, raw: bytes) -> str:
    """The text of any file of a user's, which is in UTF-8, UTF-16 or UTF-32."""
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        before = _with_newlines(error.object[: error.start].decode(error.encoding))
        place = Place(name, before.count("\n") + 1, len(before) - before.rfind("\n"))
        problem = f"this is not {error.encoding.upper()} text"
        raise CompileError(problem, Span(place, 0, 0), "save the file as UTF-8") from None


def _with_newlines(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
