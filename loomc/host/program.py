"""Runs a .flow program for its own sake."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec

from loomc.diagnostics import Report
from loomc.driver.workspace import deep_stack
from loomc.frontends.flow import library
from loomc.frontends.flow.defines import apply_defines
from loomc.frontends.flow.interpreter import Interpreter
from loomc.frontends.request import Request
from loomc.host.context import Host

TABLES = ("looms",)


def run(host: Host) -> int:
    """Gives the exit status."""
    unit = host.unit
    request = Request(unit.source, Report(), (), host.options.defines)
    request.check_defines(apply_defines(unit, request), "constant")
    builtins = dict(library.BUILTINS)
    for name in TABLES:
        if find_spec(f"loomc.host.{name}"):
            builtins |= import_module(f"loomc.host.{name}").builtins(host)
    host.machine = Interpreter(unit, builtins, {}, print)
    host.machine._steps = 1 << 62
    try:
        with deep_stack:
            all(map(host.machine.run, unit.statements))
    finally:
        host.close()
    return 0
