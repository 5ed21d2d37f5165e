"""Runs a .flow program for its own sake."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from typing import Any, cast

from loomc.driver.options import Options
from loomc.frontends.flow import library
from loomc.frontends.flow.builder import predefined
from loomc.frontends.flow.defines import apply_defines
from loomc.frontends.flow.execution.interpreter import Interpreter
from loomc.frontends.flow.loader import Unit
from loomc.frontends.flow.values import KernelName
from loomc.frontends.request import Request, Runner
from loomc.runtime import DeviceError
from loomc.runtime.failures import is_failure
from loomc.script.context import Host
from loomc.script.launches import launch
from loomc.script.permissions import Permissions
from loomc.script.streams import Streams
from loomc.support import limits
from loomc.support.diagnostics import CompileError, KernelWarning, Report, Source

TABLES = ("system", "text", "files", "memory", "models", "gpu", "launches", "streams", "emitting", "looms")

#: What existing programs may call and loomc leaves out, by how the builtins' names start.
_OUT_OF_SCOPE = {
    "network access": ("http_", "tcp_", "udp_", "socket_", "web_"),
    "foreign functions": ("mem_",),
    "windows, sound or images": (
        *("window_", "menu_", "gui_", "gdi_", "dialog_", "clipboard_", "audio_", "video_", "term_"),
        *("read_image", "write_image", "vm_present", "loom_present"),
    ),
    "hardware monitors": ("nvml_", "cpu_"),
    "grammars for language models": ("grammar_",),
}


class _World:
    errors: tuple[type[Exception], ...] = (DeviceError, OSError, ValueError)

    def __init__(self, host: Host) -> None:
        self.host, self.pipe = host, Streams(host).pipe

    def launch(self, kernel: KernelName, *args: Any) -> Any:
        return launch(self.host, kernel, None, *args)

    def refusal(self, name: str) -> str | None:
        missing = next((what for what, starts in _OUT_OF_SCOPE.items() if name.startswith(starts)), None)
        if name in self.host.unit.foreign:
            missing = "foreign functions"
        elif name in ("exec", "run_shell"):
            missing = "shell commands"
        return missing and f"'{name}' is out of scope: loomc run has no {missing}"


def builtins(host: Host) -> dict[str, library.Builtin]:
    table = dict(library.BUILTINS)
    for name in TABLES:
        table |= import_module(f"loomc.script.{name}").builtins(host)
    return table


def runner() -> Runner:
    """For `loomc check`. Its builtins have no permissions, and making them opens no device."""
    host = Host(Unit(Source("", ""), ()), Options(), Permissions(), (), None, print)
    return Runner(builtins(host), _World(host).refusal)


@contextmanager
def _deep_calls() -> Iterator[None]:
    """A program's calls are Python's, and may nest deeper than its default limit. It has the process to itself."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, 20 * limits.FLOW_RUN_CALL_DEPTH))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


@contextmanager
def _kernel_failures() -> Iterator[None]:
    """A kernel's failed check has its own line, which is not that of the wait."""
    try:
        yield
    except Exception as error:
        if not is_failure(error):
            raise
        raise CompileError(str(error)) from None


def run(host: Host) -> int:
    """Gives the exit status."""
    unit, table = host.unit, builtins(host)
    with _deep_calls(), warnings.catch_warnings():
        warnings.simplefilter("always", KernelWarning)
        warnings.showwarning = lambda warning, *_: host.pass_on(warning)
        request = Request(unit.source, Report(), (), host.options.defines)
        request.check_defines(apply_defines(unit, request), "constant")
        host.machine = Interpreter(unit, table, predefined(), print, _World(host))
        status = 0
        with _kernel_failures(), closing(host):
            try:
                all(map(host.machine.run, unit.statements))
            except SystemExit as stop:
                status = cast(int, stop.code)
            host.finish()
    return status
