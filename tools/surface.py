"""Prints the public surface, a line for each promise. `tests/surface.txt` holds the lines that are kept."""

from __future__ import annotations

import argparse
import ast
import inspect
import pkgutil
import re
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any
from unittest.mock import Mock

import loomc.lib
from loomc.cli.main import SUBCOMMANDS
from loomc.driver.options import PRIVATE, Options
from loomc.frontends import graphs
from loomc.frontends.flow import builder, library, pipelines
from loomc.frontends.graphs.instructions import INSTRUCTIONS
from loomc.frontends.kernels import intrinsics
from loomc.frontends.typed import builtins
from loomc.jit.function import Function, jit
from loomc.jit.tuning import Trial, Tuned
from loomc.runtime.sessions.backends import Launch
from loomc.runtime.sessions.comparison import Comparison
from loomc.runtime.sessions.configuration import Configuration
from loomc.runtime.sessions.invocation import Result
from loomc.runtime.sessions.memory import MappedArray
from loomc.runtime.sessions.telemetry import Timing
from loomc.script import program

_LIBRARIES = [each.name for each in pkgutil.iter_modules(loomc.lib.__path__) if each.ispkg]
MODULES = ["loomc", "loomc.runtime", "loomc.plugin", "loomc.cosim", "loomc.array_api"]
MODULES += [f"loomc.lib.{name}" for name in _LIBRARIES]
#: The classes that users call or derive from. They are given the others.
_CALLED = {
    "AdaptiveMatrix",
    "Backend",
    "Calibration",
    "Checkpointer",
    "GaugeField",
    "HMC",
    "IrBuilder",
    "Sampler",
    "AliasAnalysis",
    "Builder",
    "InductionAnalysis",
    "Pool",
    "Property",
    "Session",
    "Simulator",
}
#: The classes that have no public name, though users are given them.
_GIVEN = (Function, Tuned, Trial, Result, Comparison, MappedArray, Timing, Launch, Configuration)
_BASES = ("Mapping", "GaugeField")
#: Members that the rest of loomc uses, and the manual does not offer.
_INTERNAL = {"CompileError": ("add", "diagnostic"), "SessionError": ("args",), "Comparison": ("problems",)}
_INTERNAL |= {"Configuration": ("compiled_by", "open_reference", "routine", "routines")}
#: The compiler's classes change as it grows, so plug-ins are promised only these members of them.
_FOR_PLUGINS = {
    "AliasAnalysis": "alias_class clobbers may_alias",
    "Builder": "access add after atomic barrier before constant construct convert extract inside load number "
    "op store when",
    "FunctionPass": "run",
    "InductionAnalysis": "exit_test is_simple linear steps varying",
    "Op": "args blocks check convergent expect expect_types has_side_effects outputs pointers_read pointers_written "
    "pure remove replace_with result set_args traits",
    "Value": "constant op replace_with type users",
    **dict.fromkeys(("Barrier", "Convergent", "Observable", "Property", "Reads", "Writes"), ""),
}
_PROTOCOLS = ("call", "len", "getitem", "setitem", "iter", "next", "enter", "bool", "array", "dlpack")


def _signature(function: Callable[..., Any], skipped: int = 0) -> str:
    params = list(inspect.signature(function).parameters.values())[skipped:]
    text = str(inspect.Signature([each.replace(annotation=each.empty) for each in params]))
    return re.sub(r"<class '(.*?)'>|<(?:function|object) .*?0x\w+>", lambda found: found[1] or "...", text)


def _arity(function: Callable[..., Any]) -> str:
    """.flow passes arguments by position alone."""
    least, most = library.arity(function)
    return f"{least}" if least == most else f"{least} or more" if most > 99 else f"{least} to {most}"


def _attributes(owner: type) -> set[str]:
    """Those that its methods set."""
    tree = ast.parse(inspect.getsource(owner))
    stores = [each for each in ast.walk(tree) if isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Store)]
    return {each.attr for each in stores if isinstance(each.value, ast.Name) and each.value.id == "self"}


def _heading(path: str, kind: type) -> str:
    line = f"class {path}{_signature(kind) if kind.__name__ in _CALLED else ''}"
    if issubclass(kind, tuple):
        return f"{line}, a tuple of {', '.join(kind._fields)}"
    bases = [each.__name__ for each in kind.__mro__[1:] if issubclass(each, Exception) or each.__name__ in _BASES]
    return f"{line}, a {bases[0]}" if bases else line


def _class(path: str, kind: type) -> Iterator[str]:
    yield _heading(path, kind)
    ours = [each for each in kind.__mro__ if each.__module__.startswith("loomc")]
    names = {name for each in ours for name in (*vars(each), *inspect.get_annotations(each), *_attributes(each))}
    names = {name for name in names if name[0] != "_" or name[2:-2] in _PROTOCOLS}
    names &= set(_FOR_PLUGINS[kind.__name__].split()) if kind.__name__ in _FOR_PLUGINS else names
    for name in sorted(names - {*getattr(kind, "_fields", ()), *_INTERNAL.get(kind.__name__, ())}):
        member = inspect.getattr_static(kind, name, None)
        if isinstance(member, (classmethod, staticmethod)):
            yield f"{path}.{name}{_signature(getattr(kind, name))}"
        elif inspect.isfunction(member):
            yield f"{path}.{name}{_signature(member, 1)}"
        else:
            yield f"{path}.{name}{' (can be set)' * (isinstance(member, property) and member.fset is not None)}"


def python() -> Iterator[str]:
    for module in map(import_module, MODULES):
        for name in module.__all__:
            thing, path = jit if name == "jit" else getattr(module, name), f"{module.__name__}.{name}"
            if inspect.ismodule(thing) or not getattr(thing, "__module__", "").startswith("loomc"):
                yield f"borrowed {path}"
            else:
                yield from _class(path, thing) if inspect.isclass(thing) else [path + _signature(thing)]
    for kind in _GIVEN:
        yield from _class(f"<{kind.__name__}>", kind)
    yield from (f"option {name}={value!r}" for name, value in vars(Options()).items() if name not in PRIVATE)


def _flag(action: argparse.Action) -> str:
    words = [", ".join(action.option_strings) or str(action.metavar)]
    if action.option_strings and action.nargs != 0:
        words.append(f"{{{','.join(map(str, action.choices))}}}" if action.choices else str(action.metavar))
    words += [f"(nargs {action.nargs})"] * bool(action.nargs)
    if action.default not in (None, False, [], argparse.SUPPRESS):
        words.append(f"(default {action.default})")
    return " ".join(words)


def command_line() -> Iterator[str]:
    for name in ("compile", *SUBCOMMANDS):
        command = "loomc" if name == "compile" else f"loomc {name}"
        yield from (f"$ {command} {_flag(each)}" for each in import_module(f"loomc.cli.{name}").parser()._actions)


def kernel_builtins() -> Iterator[str]:
    for name, each in sorted(builtins.BUILTINS.items()):
        yield f"wgsl {name}({', '.join(each.params)}) {each.kinds}".rstrip()
    meanings = {name: f" = {wgsl}" for name, wgsl in intrinsics.SHARED.items()}
    meanings |= {name: f"/{count}" for name, (count, _) in intrinsics.OWN.items()}
    languages = {"flow": intrinsics.NAMES, "python": {*dir(loomc)} - {*loomc.__all__}}
    for name in sorted(set().union(*languages.values())):
        speakers = ", ".join(language for language, names in languages.items() if name in names)
        yield f"kernel {name}{meanings.get(name, '')} ({speakers})"


def program_builtins() -> Iterator[str]:
    host: Any = Mock(arguments=())
    counts = {name: _arity(each) for name, each in program.builtins(host).items()}
    counts |= {f"ir_{name}": _arity(partial(each, None)) for name, each in graphs.FUNCTIONS.items()}
    counts |= {f"ir_{name}": str(1 + len(each.params)) for name, each in INSTRUCTIONS.items()}
    yield from (f"flow {name}/{count}" for name, count in sorted(counts.items()))
    yield from (f"flow {name} = {value!r}" for name, value in sorted(builder.predefined().items()) if name != value)
    yield from (f"stage {name}" for name in sorted({*pipelines.OPERATOR_STAGES, *pipelines.WHOLE_ARRAY_STAGES}))


def _keys(path: str, value: Any) -> Iterator[str]:
    for item in value if isinstance(value, list) else [value]:
        for key, inner in item.items() if isinstance(item, dict) else ():
            own = "layout" if key in ("layout", "element") else f"{path}.{key}"
            yield from (f"reflection {path}.{key}".replace(" .", " "), *_keys(own, inner))


def reflection() -> list[str]:
    sample = """
        struct S { n: atomic<u32>, m: array<mat2x2f> }
        @group(0) @binding(0) var<storage, read_write> s: S;
        var<immediate> k: u32;
        @compute @workgroup_size(1) fn main() { atomicAdd(&s.n, k); }"""
    return sorted(set(_keys("", loomc.compile(sample).reflection)))


def lines() -> list[str]:
    return [*python(), *command_line(), *reflection(), *kernel_builtins(), *program_builtins()]


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("\n".join(lines()))
