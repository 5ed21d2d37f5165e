"""Finds and loads the installed plug-ins, and tells the cache of builds when they have changed.

Nothing here imports the compiler, or a plug-in, until `load` is called: a cached build needs neither.
"""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pkgutil import resolve_name

from loomc.driver import cache as builds
from loomc.support import forks
from loomc.support.cache import read, write
from loomc.support.diagnostics import CompileError

GROUP = "loomc.plugins"

_lock = forks.rlock()
#: The target of each entry point that has been loaded, with what went wrong.
_loaded: dict[str, Exception | None] = {}
_loading = False
#: It is new after each registration that no entry point has made, since nothing else says what such code will do.
_token = b""


@cache
def _distributions() -> list[tuple[str, int]]:
    """The path and the time of each installed distribution's metadata."""
    found = []
    for folder in sys.path:
        with suppress(OSError), os.scandir(folder or ".") as entries:
            found += [(each.path, each.stat().st_mtime_ns) for each in entries if each.name.endswith("-info")]
    return sorted(found)


@cache
def _entry_points() -> dict[str, str]:
    """The name of each target. Two packages may use the same name.

    They are kept on disk, since looking for them takes half as long as a whole cached command.
    """
    entry = builds.entry_for(builds.key_for(GROUP, _distributions()))
    if entry and (known := read(entry)):
        return {target: name for name, target in json.loads(known)}
    from importlib.metadata import entry_points

    found = sorted((each.name, f"{each.module}:{each.attr or ''}") for each in entry_points(group=GROUP))
    if entry:
        write(entry, json.dumps(found).encode())
    return {target: name for name, target in found}


@cache
def _stamps() -> list[object]:
    """These change with any edit to a plug-in's package, and with any package that it may use."""
    specs = [find_spec(target.partition(":")[0].partition(".")[0]) for target in _entry_points()]
    paths = [path for spec in specs if spec for path in spec.submodule_search_locations or [spec.origin or ""]]
    return [*map(builds.stamps_of, filter(None, paths)), _distributions()] if specs else []


def identity() -> object:
    """What stands for the plug-ins in the key of a build."""
    return _stamps(), _token


def note_registration() -> None:
    global _token
    with _lock:
        _token = _token if _loading else os.urandom(16)


def load() -> None:
    """Import each installed plug-in, and call its entry point if that is a function."""
    global _loading
    with _lock:
        if _loading:
            return
        _stamps()
        for target, name in _entry_points().items():
            if target not in _loaded:
                _loading = True
                try:
                    if callable(found := resolve_name(target)):
                        found()
                    _loaded[target] = None
                except Exception as error:
                    _loaded[target] = error
                finally:
                    _loading = False
            if failure := _loaded[target]:
                problem = f"the plug-in '{name}' cannot be loaded: {describe(failure)}"
                advice = f"it is {target.rstrip(':')}; repair or uninstall it"
                raise CompileError(problem, None, origin(failure), advice) from failure


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def origin(error: BaseException) -> str | None:
    """The last line of a plug-in that an exception came through. Commands print no traceback, so they print this."""
    from traceback import walk_tb

    for frame, line in reversed([*walk_tb(error.__traceback__)]):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in {"loomc", "xdsl", *sys.stdlib_module_names}:
            return f"raised at {frame.f_code.co_filename}:{line}"
    return None
