"""Keeps builds and tunings on disk. Entries are whole files with a checksum, so processes need no lock."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

from loomc.driver.artifacts import Artifact, Build
from loomc.support.paths import cache_directory, write_whole

#: Entries are spread over this many folders, so that keeping one within its share looks at few files.
_SHELVES = 16
MOST_BYTES = 256 << 20


def stamps_of(path: str | Path) -> list[str]:
    """The name, size and time of a file, or of each one under a folder."""
    paths = [os.fspath(path)] * os.path.isfile(path)
    for folder, subfolders, files in os.walk(path):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        paths += [os.path.join(folder, name) for name in sorted(files)]
    return [f"{os.path.basename(each)} {(status := os.stat(each)).st_size} {status.st_mtime_ns}" for each in paths]


@cache
def _compiler_identity() -> str:
    """Changes with the version, and with any edit to the compiler in a checkout."""
    return " ".join(stamps_of(Path(__file__).parents[1]))


def key_for(*inputs: object) -> str:
    return sha256(ascii((_compiler_identity(), inputs)).encode()).hexdigest()


def entry_for(key: str) -> Path | None:
    folder = cache_directory()
    return folder and folder / "builds" / key[0] / key[1:]


def read(entry: Path) -> bytes | None:
    """What an entry holds, or None if it is missing or damaged."""
    try:
        raw = entry.read_bytes()
    except OSError:
        return None
    if raw[:32] != sha256(entry.name.encode() + raw[32:]).digest():
        return None
    with suppress(OSError):
        entry.touch()
    return raw[32:]


def write(entry: Path, body: bytes) -> None:
    with suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        write_whole(entry, sha256(entry.name.encode() + body).digest() + body)
        _evict(entry.parent)


def load(entry: Path, source_name: str) -> Build | None:
    if (body := read(entry)) is None:
        return None
    header, _, code = body.partition(b"\n")
    found = {name: Artifact(code[start:end], reflection) for name, start, end, reflection in json.loads(header)}
    combined = found.pop(None, None)
    return Build(source_name, found, next(iter(found.values())) if len(found) == 1 else combined)


def store(entry: Path, build: Build) -> None:
    artifacts: list[tuple[str | None, Artifact]] = list(build.kernels.items())
    if build.combined and len(artifacts) > 1:
        artifacts.append((None, build.combined))
    index, code = [], bytearray()
    for name, artifact in artifacts:
        index.append((name, len(code), len(code) + len(artifact.code), artifact.reflection))
        code += artifact.code
    write(entry, json.dumps(index).encode() + b"\n" + code)


def _evict(shelf: Path) -> None:
    """Delete the entries that were used longest ago, until the shelf is within its share."""
    room = MOST_BYTES // _SHELVES
    for status, path in sorted(
        ((path.stat(), path) for path in shelf.iterdir()), key=lambda pair: -pair[0].st_mtime_ns
    ):
        room -= max(status.st_size, 4096)
        if room < 0:
            path.unlink(missing_ok=True)
