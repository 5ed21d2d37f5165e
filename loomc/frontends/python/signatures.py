"""The signature and the docstring of each builtin and type, from the table of builtins and from `descriptions`."""

from __future__ import annotations

import inspect
import re
from functools import cache
from typing import NamedTuple

from loomc.frontends.kernels import tile_builtins
from loomc.frontends.kernels.intrinsics import GENERATORS, SHARED, TYPES
from loomc.frontends.python.descriptions import LINES
from loomc.frontends.typed.builtins import BUILTINS
from loomc.ir import Scalar

_P = inspect.Parameter
_LINE = re.compile(r"(\w+)\((.*?)\) (\S+): (.*)")
#: The stub's name for each word of the table and of the descriptions. T and V depend on the builtin's kinds.
_ANNOTATIONS = {"?": "Any", "S": "float", "u32": "int", "Key": "_Key", **{name: f"_{name}" for name in "AFMP"}}
_KINDS = {"i": "signed integer", "u": "unsigned integer", "f": "float"}


class Signature(NamedTuple):
    """Its annotations are in the terms of `loomc/__init__.pyi`."""

    call: inspect.Signature
    doc: str


@cache
def _described() -> dict[str, tuple[str, ...]]:
    found = {match[1]: match.groups()[1:] for match in map(_LINE.fullmatch, LINES) if match}
    by_wgsl = {SHARED[name]: each for name, each in found.items() if name in SHARED}
    return {name: by_wgsl[wgsl] for name, wgsl in SHARED.items() if wgsl in by_wgsl} | found


def signature(name: str) -> Signature | None:
    """That of a function. A plug-in's has none."""
    if name not in _described():
        return None
    written, result, doc = _described()[name]
    # Python has a `pow` of its own.
    entry = BUILTINS[SHARED[name]] if name in SHARED and name != "pow" else None
    params = [each.partition("=")[::2] for each in written.split(", ") if each]
    words = entry.params if entry else ("?",) * len(params)
    kinds = entry.kinds.replace("a", "") if entry else ""
    shared = "_V" if words[:1] == ("V",) else "_F" if kinds == "f" else "_T"
    annotations = _ANNOTATIONS | {"T": shared, "V": shared, "E": f"{shared} | float"}
    if result != "T":
        annotations |= {"T": "float | _Vector[Any]", "V": "_Vector[Any]", "M": "_Matrix", "P": "Any"}
        annotations |= {result: _ANNOTATIONS[result]} if result in _ANNOTATIONS else {}
    found, by_name = [], name in tile_builtins.BUILTINS
    for at, ((param, given), word) in enumerate(zip(params, words, strict=True)):
        word = "E" if word == "T" and at and result == "T" else word
        annotation = "Any" if given == "..." else annotations.get(given or word, given or word)
        annotation = "Sequence[int]" if word.startswith("i32x") else annotation
        kind = _P.VAR_POSITIONAL if "*" in param else _P.POSITIONAL_OR_KEYWORD if by_name else _P.POSITIONAL_ONLY
        found.append(_P(param.strip("*"), kind, default=... if given == "..." else _P.empty, annotation=annotation))
    return Signature(inspect.Signature(found, return_annotation=annotations.get(result, result)), doc)


def describe_type(name: str) -> str | None:
    type_ = TYPES.get(name)
    if isinstance(type_, Scalar):
        if type_.kind == "b":
            return "A truth value."
        return f"A {type_.bits}-bit {_KINDS[type_.kind]}{', with the range of an f32' * (name == 'bf16')}."
    if type_ and not type_.scalar:
        return f"A complex number of two {type_.part(0)}."
    if not type_ and name not in GENERATORS:
        return None
    numbers = f"{type_.scalar}" if type_ else "numbers, with the type of its arguments"
    if name.startswith("vec"):
        return f"A vector of {name[3]} {numbers}."
    return f"A matrix with {name[3]} columns and {name[5]} rows of {numbers}. `m[i]` is a column."
