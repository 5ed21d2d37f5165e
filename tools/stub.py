"""Writes `loomc/__init__.pyi`, through which editors and type checkers see the types and builtins of kernels."""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import loomc
from loomc.frontends.kernels.intrinsics import GENERATORS, TYPES
from loomc.frontends.python import surface
from loomc.frontends.python.signatures import describe_type, signature

PATH = Path(loomc.__file__).with_suffix(".pyi")

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift")
_OPERATORS = "".join(
    f"    def __{side}{name}__(self, other: float | _Vector[Any], /) -> Self: ...\n"
    for name in _ARITHMETIC
    for side in ("", "r")
)
_OPERATORS += "".join(f"    def __{name}__(self, other: Any, /) -> Any: ...\n" for name in ("lt", "le", "gt", "ge"))

_PRELUDE = f'''
_A = TypeVar("_A")
_P = TypeVar("_P")
_S = TypeVar("_S")
_T = TypeVar("_T", bound=float | _Vector[Any])
_F = TypeVar("_F", float, vec2[float], vec3[float], vec4[float])
_V = TypeVar("_V", bound=_Vector[Any])
_M = TypeVar("_M", bound=_Matrix)
_Element = TypeVar("_Element", default=Any)
_Dimensions = TypeVar("_Dimensions", default=Literal[1])
_Key: TypeAlias = int | Sequence[int] | _Vector[int]

Const: TypeAlias = Any
"""{surface.Const.__doc__}"""

class Array(Generic[_Element, _Dimensions]):
    """{surface.Array.__doc__}"""

    shape: tuple[int, ...]
    size: int
    ndim: int
    dtype: Any
    def __len__(self) -> int: ...
    @overload
    def __getitem__(self: Array[_Element, Literal[1]], index: int, /) -> _Element: ...
    @overload
    def __getitem__(self, index: int | tuple[int, ...], /) -> Any: ...
    def __setitem__(self, index: int | tuple[int, ...], value: _Element | Sequence[Any], /) -> None: ...
    @overload
    def __iter__(self: Array[_Element, Literal[1]]) -> Iterator[_Element]: ...
    @overload
    def __iter__(self) -> Iterator[Any]: ...

class _Vector(Generic[_S]):
    x: _S
    y: _S
    def __init__(self, *lanes: _S | float | _Vector[Any]) -> None: ...
    def __getattr__(self, swizzle: str) -> Any: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[_S]: ...
    def __getitem__(self, index: int, /) -> _S: ...
    def __setitem__(self, index: int, value: _S, /) -> None: ...
    def __neg__(self) -> Self: ...
    def __invert__(self) -> Self: ...
    def __abs__(self) -> Self: ...
    def __matmul__(self, other: _Vector[Any] | _Matrix, /) -> Any: ...
{_OPERATORS}
class _Matrix:
    T: Any
    size: int
    dtype: Any
    def __init__(self, *columns: float | _Vector[Any] | _Matrix) -> None: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: int | tuple[int, int], /) -> Any: ...
    def __setitem__(self, index: int | tuple[int, int], value: float | _Vector[Any], /) -> None: ...
    def __add__(self, other: Self, /) -> Self: ...
    def __sub__(self, other: Self, /) -> Self: ...
    def __mul__(self, other: float, /) -> Self: ...
    def __rmul__(self, other: float, /) -> Self: ...
    def __matmul__(self, other: _Vector[Any] | _Matrix, /) -> Any: ...
'''
_NUMBERS = {"b": "builtins.bool", "i": "int", "u": "int", "f": "float"}


def _imports() -> Iterator[str]:
    yield "import builtins\nfrom collections.abc import Iterator, Sequence"
    yield "from typing import Any, Generic, Literal, Self, TypeAlias, overload\nfrom typing_extensions import TypeVar"
    for name in sorted({*loomc.__all__} - {"Array", "Const"}):
        home = "loomc.jit.function" if name == "jit" else getattr(loomc, name).__module__
        yield f"from {home} import {name} as {name}"
    yield "__version__: str"


def _type(name: str) -> str:
    doc, type_ = f'"""{describe_type(name)}"""', TYPES.get(name)
    if name.startswith("vec") and name in GENERATORS:
        return f"class {name}(_Vector[_S]):\n    {doc}\n" + "".join(f"    {x}: _S\n" for x in "zw"[: int(name[3]) - 2])
    if name in GENERATORS:
        return f"class {name}(_Matrix):\n    {doc}"
    assert type_ is not None
    number = _NUMBERS[type_.scalar.kind] if type_.scalar else "complex"
    meaning = f"{name[:-1]}[{number}]" if name.startswith("vec") else name[:-1] if name.startswith("mat") else number
    return f"{name}: TypeAlias = {meaning}\n{doc}"


def _function(name: str) -> str:
    if (found := signature(name)) is None:
        raise SystemExit(f"error: loomc.{name} needs a line in loomc/frontends/python/descriptions.py")
    written = str(found.call).replace("'", "").replace("Ellipsis", "...")
    return f'def {name}{written}:\n    """{found.doc}"""'


def text() -> str:
    names = sorted({*dir(loomc)} - {*loomc.__all__})
    parts = [f'"""{loomc.__doc__}"""\n# Written by `python -m tools.stub`.\n', *_imports(), _PRELUDE]
    parts += [_type(name) for name in names if describe_type(name)]
    parts += [_function(name) for name in names if not describe_type(name)]
    made = "\n".join(parts)
    for command in (["check", "--select", "I", "--fix"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--quiet", "--stdin-filename", str(PATH)]
        made = subprocess.run(ruff, input=made, capture_output=True, text=True, check=True).stdout
    return made


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    PATH.write_text(text())
