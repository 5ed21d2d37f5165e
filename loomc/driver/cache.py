"""The keys and the format of builds in the disk cache."""

from __future__ import annotations

import json
import os
from functools import cache
from pathlib import Path

from loomc.driver.artifacts import Artifact, Build
from loomc.support.cache import digest, locate, read, write


def stamps_of(path: str | Path) -> list[str]:
    """The name, size and time of a file, or of each one under a folder."""
    paths = [os.fspath(path)]
    for folder, subfolders, files in os.walk(path):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        paths += [os.path.join(folder, name) for name in sorted(files)]
    # An editor's lock file is a link to nothing.
    files = list(filter(os.path.isfile, paths))
    return [f"{os.path.basename(each)} {(status := os.stat(each)).st_size} {status.st_mtime_ns}" for each in files]


@cache
def _compiler_identity() -> str:
    """Changes with the version, and with any edit to the compiler in a checkout."""
    return " ".join(stamps_of(Path(__file__).parents[1]))


def key_for(*inputs: object) -> str:
    return digest(ascii((_compiler_identity(), inputs)).encode()).hex()


def entry_for(key: str) -> Path | None:
    return locate("builds", key)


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
