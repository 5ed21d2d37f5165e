"""Finds the `@loomc.jit` kernels of a Python file, for `loomc FILE.py`."""

from __future__ import annotations

import ast
import copy
import runpy
import sys
import traceback
import warnings
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from loomc.driver.job import Job
from loomc.frontends.python.translator import parameters_of
from loomc.frontends.request import Request
from loomc.jit.function import Function
from loomc.jit.lru import LruCache
from loomc.support.diagnostics import CompileError, KernelWarning, Place, Report, Source, Span
from loomc.support.sources import read_bytes


def jobs_in(path: str, flags: Mapping[str, Any], cached: bool) -> dict[str, Job]:
    """A job for each kernel, by its name. `flags` are options, which overrule those of the decorators."""
    flags = dict(flags)
    request = Request(Source(path, ""), Report(), (), flags.pop("defines"), flags.pop("entry"))
    found = {name: each for name, each in _functions_in(path).items() if name == request.entry or _is_kernel(each)}
    if not found:
        note = "a kernel is a function under @loomc.jit, with an annotation on each parameter, that returns nothing"
        raise CompileError("this file has no kernel", path, note)
    wanted = {name: found[name] for name in request.wanted(found)}
    known = [name for each in wanted.values() for name in _deciding(each)]
    request.check_defines(known, "Const parameter, or array without an element type")
    return {name: _job(each, request.defines, flags, cached) for name, each in wanted.items()}


def _functions_in(path: str) -> dict[str, Function]:
    """The file runs as a module that is imported would. What it prints must not mix with the command's output."""
    read_bytes(path)
    sys.path.insert(0, folder := str(Path(path).resolve().parent))
    try:
        with redirect_stdout(sys.stderr):
            names = runpy.run_path(path, run_name=Path(path).stem.removeprefix("__"))
    except CompileError:
        raise
    except (Exception, SystemExit) as error:
        lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == path]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        problem = f"running the file raised {type(error).__name__}: {error}"
        raise CompileError(problem, Span(Place(path, line, 1), 0, 0) if line else path) from None
    finally:
        sys.path.remove(folder)
    # `loomc.autotune` wraps its function.
    things = {name: getattr(getattr(each, "_tunable", None), "_function", each) for name, each in names.items()}
    functions = {name: each for name, each in things.items() if isinstance(each, Function)}
    return {name: each for name, each in functions.items() if each._definition.code.co_filename == path}


def _is_kernel(function: Function) -> bool:
    """Any other is a helper."""
    body = function._definition.tree.body
    inner = {id(node) for each in body if isinstance(each, ast.FunctionDef) for node in ast.walk(each)}
    returns = [node for each in body for node in ast.walk(each) if isinstance(node, ast.Return)]
    gives_value = any(each.value and id(each) not in inner and ast.unparse(each.value) != "None" for each in returns)
    return not gives_value and all(each.annotation for each in parameters_of(function._definition))


def _deciding(function: Function) -> list[str]:
    layout = function._layout
    return [layout.params[index].arg for index in (*layout.deciding, *layout.generic)]


def _job(function: Function, defines: Mapping[str, Any], flags: Mapping[str, Any], cached: bool) -> Job:
    twin, definition = copy.copy(function), function._definition
    twin._cache, twin._specializations = cached, LruCache(1)
    try:
        twin._options = replace(function._options, **{**flags, "backend": function._options.backend})
        with warnings.catch_warnings():
            # The command shows them when it builds the job.
            warnings.simplefilter("ignore", KernelWarning)
            builds = twin.compile(**{name: defines[name] for name in _deciding(twin) if name in defines})._builds
    except (TypeError, ValueError) as error:
        note = "-D NAME=VALUE gives a Const its value, or an array its dtype"
        raise CompileError(str(error), definition.span(definition.tree), note) from None
    assert builds is not None
    return builds.job_for(replace(builds.asked, backend=flags["backend"]))
