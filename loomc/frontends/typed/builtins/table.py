"""The table of builtins, and the matching of arguments against it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from loomc.frontends.typed.body import Body
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, Const, Term, list_types
from loomc.ir import F32, I32, SCALARS, U32, Matrix, Pointer, Scalar, Type, Vector, array, vector
from loomc.support.diagnostics import plural

Build = Callable[..., "Term | None"]
_B = TypeVar("_B", bound=Build)

_FIXED: dict[str, Type] = {
    **SCALARS,
    "vec2f": vector(F32, 2),
    "vec4f": vector(F32, 4),
    "vec4i": vector(I32, 4),
    "vec4u": vector(U32, 4),
    **{f"i32x{count}": array(I32, count) for count in (8, 16, 32)},
}
_KINDS = {"f": "float", "i": "signed integer", "u": "unsigned integer", "b": "bool"}
_SHAPES = {"T": "scalars or vectors", "V": "vectors", "M": "matrices"}


class Builtin(NamedTuple):
    """Each of `params` is one of these, or a fixed type such as u32:

    T  a scalar or vector, of one type in the whole call    V  the same, but a vector    M  a matrix
    S  T's scalar    E  either T or S    P  a pointer    ?  anything, which `build` checks
    """

    params: tuple[str, ...]
    #: The kinds of scalar that T may be made of. With "a", it may stay abstract.
    kinds: str
    build: Build
    #: Whether its only point is its result.
    must_use: bool


BUILTINS: dict[str, Builtin] = {}


def builtin(name: str, params: str, kinds: str = "", must_use: bool = True) -> Callable[[_B], _B]:
    def register(build: _B) -> _B:
        BUILTINS[name] = Builtin(tuple(params.split()), kinds, build, must_use)
        return build

    return register


def call(b: Body, name: str, args: Sequence[Term], spelling: str | None = None) -> Term | None:
    """`spelling` is the name in the user's language, if that differs."""
    entry, shown = BUILTINS[name], spelling or name
    if len(args) != len(entry.params):
        raise b.error(f"{shown} takes {plural(len(entry.params), 'argument')}, not {len(args)}")
    args = list(args)
    generic = [index for index, param in enumerate(entry.params) if param in "TVMSE"]
    if generic:
        _unify(b, shown, entry, args, generic)
    for index, param in enumerate(entry.params):
        if param in _FIXED:
            args[index] = b.coerce(args[index], _FIXED[param], f"argument {index + 1} of {shown}")
        elif param == "P" and not isinstance(args[index].type, Pointer):
            problem = f"argument {index + 1} of {shown} must be a pointer, not {args[index].type}"
            raise b.error(problem, "take its address with &")
    return entry.build(b, *args)


def _unify(b: Body, name: str, entry: Builtin, args: list[Term], generic: list[int]) -> None:
    terms = [args[index] for index in generic]
    listed, scalar = list_types(terms), b.common_scalar(terms)
    if scalar is None:
        if all(term.type.scalar for term in terms):
            raise b.error(f"the arguments of {name} need one type, not {listed}")
        raise b.error(f"{name} cannot take {listed}")
    if scalar is ABSTRACT_INT and "i" not in entry.kinds:
        scalar = ABSTRACT_FLOAT if "f" in entry.kinds else U32
    if "a" not in entry.kinds or not all(isinstance(each, Const) for each in args):
        scalar = b.program.concrete(scalar).scalar or scalar
    principal = entry.params[generic[0]]
    lanes = max(term.type.count for term in terms)

    def shaped(param: str, type_: Type) -> bool:
        if param == "M" or isinstance(type_, Matrix):
            return param == "M" and isinstance(type_, Matrix)
        if isinstance(type_, Scalar):
            return param in "SE" or (param == "T" and (not lanes or b.lenient))
        return param != "S" and isinstance(type_, Vector) and type_.count == lanes

    spreads = entry.params[generic[-1]] == "E" and not b.lenient and terms[0].type.count < lanes
    if scalar.kind not in entry.kinds or spreads or not all(shaped(entry.params[i], args[i].type) for i in generic):
        kinds = " or ".join(text for kind, text in _KINDS.items() if kind in entry.kinds)
        kinds = kinds.replace("signed integer or unsigned integer", "integer")
        same = " of one size" if len(generic) > 1 else ""
        raise b.error(f"{name} cannot take {listed}", f"it takes {kinds} {_SHAPES[principal]}{same}")
    for index in generic:
        args[index] = b.made_of(args[index], scalar)
        if lanes and entry.params[index] == "T" and not args[index].type.count:
            args[index] = b.vector([args[index]] * lanes)
