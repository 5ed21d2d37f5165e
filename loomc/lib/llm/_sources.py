"""Finds a model by its path or its name, and tells which kind of file it is."""

from __future__ import annotations

import os
import re
from pathlib import Path

import loomc
from loomc.formats import gguf
from loomc.formats.files import open_regular
from loomc.lib.llm import _folders, _gguf
from loomc.lib.llm._archives import open_archive
from loomc.lib.llm._description import Description
from loomc.lib.llm._tensors import ModelError, as_model_errors

#: Its owner and name on Hugging Face, and maybe a part of a GGUF file's name.
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w./-]+))?", re.ASCII)
_SUFFIXES = (".gguf", ".octozip", ".safetensors")


@as_model_errors()
def open_model(name: str, device: loomc.Device) -> Description:
    named = _HUB_NAME.fullmatch(name)
    if named and not os.path.lexists(name) and not named[1].endswith(_SUFFIXES):
        name = _download(name, named[1], named[2])
    path = Path(name)
    if path.is_dir():
        return _folders.open_folder(path)
    with open_regular(name) as file:
        start = file.read(4)
    if start.startswith(gguf.MAGIC):
        return _gguf.open_gguf(name)
    if path.suffix == ".safetensors":
        return _folders.open_folder(path.parent, path.name)
    if path.suffix == ".octozip" or start.startswith(b"OZIP"):
        return open_archive(name, device)
    raise ModelError(name, "this is not a GGUF or .octozip file")


def _download(name: str, repository: str, tag: str | None) -> str:
    import huggingface_hub as hub

    try:
        listed = _files(repository)
        # The part of a model that sees images is a GGUF file of its own.
        files = sorted(each for each in listed if each.endswith(".gguf") and "mmproj" not in each)
        # Many a repository of GGUF files has a config.json too.
        if tag is None and (not files or _folders.WEIGHTS in listed or _folders.INDEX in listed):
            _folders.check_architecture(Path(hub.snapshot_download(repository, allow_patterns=list(_folders.FILES))))
            return str(hub.snapshot_download(repository, allow_patterns=[*_folders.FILES, "model*.safetensors"]))
        firsts = [each for each in files if not re.search(r"-(?!00001)\d{5}-of-\d{5}\.gguf$", each)]
        pattern = rf"(^|[-._/]){re.escape(tag or '')}((-00001-of-\d+)?\.gguf)?$"
        chosen = [each for each in firsts if tag is None or re.search(pattern, each, re.IGNORECASE)]
        if len(chosen) != 1:
            choices = f"name one after a colon: {', '.join(firsts)}" if firsts else "it has no GGUF file"
            raise ModelError(name, f"this names {len(chosen)} models; {choices}")
        parts = re.sub(r"-00001-of-", "-*-of-", chosen[0])
        return str(Path(hub.snapshot_download(repository, allow_patterns=[parts])) / chosen[0])
    except ModelError:
        raise
    except Exception as error:
        # The client's errors have no common base.
        reason = next(iter(str(error).splitlines()), type(error).__name__)
        raise ModelError(name, f"there is no such file, and Hugging Face does not give it: {reason}") from None


def _files(repository: str) -> list[str]:
    """The repository's files. Without a connection, only those that have been downloaded are listed."""
    import huggingface_hub as hub

    try:
        return list(hub.list_repo_files(repository))
    except Exception as error:
        cached = [each for each in hub.scan_cache_dir().repos if each.repo_id == repository]
        if not cached or "main" not in cached[0].refs:
            raise error from None
        folder = cached[0].refs["main"].snapshot_path
        return [each.relative_to(folder).as_posix() for each in folder.rglob("*")]
