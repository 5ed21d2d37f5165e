"""The ops that the IR's text may name: those of loomc's own dialects, and those that plug-ins have added."""

from __future__ import annotations

from xdsl.ir import Attribute, Dialect

from loomc.dialects import arith, bitwise, chunk, heap, lattice, loom, matrix, precision, subgroup_matrix, tile
from loomc.ir import Op
from loomc.ir.syntax import PropertyAttr, TypeSyntax


def dialect_of(kind: type[Op]) -> str:
    return kind.name.partition(".")[0]


def _is_op(thing: object) -> bool:
    return isinstance(thing, type) and issubclass(thing, Op) and "name" in vars(thing)


_ATTRIBUTES: list[type[Attribute]] = [TypeSyntax, PropertyAttr]
_MODULES = loom, bitwise, precision, lattice, heap, tile, matrix, chunk, subgroup_matrix
BUILT_IN = tuple(module.__name__.rpartition(".")[2] for module in _MODULES)
_WITH_CLASSES = loom, lattice, heap, tile, matrix, chunk, subgroup_matrix
_CLASSES = [each for module in _WITH_CLASSES for each in vars(module).values() if _is_op(each)]
OPS: dict[str, type[Op]] = {
    kind.name: kind for kind in (*_CLASSES, *arith.OPS.values()) if dialect_of(kind) in BUILT_IN
}


def add(kind: type[Op]) -> None:
    if not _is_op(kind) or "." not in kind.name:
        raise ValueError(f"{kind!r} must be a subclass of Op with a name such as 'mine.add'")
    if dialect_of(kind) in (*BUILT_IN, "builtin"):
        raise ValueError(f"'{kind.name}' would be in one of loomc's own dialects: give it a dialect of its own")
    if kind.name in OPS:
        raise ValueError(f"there is already an op '{kind.name}'")
    OPS[kind.name] = kind


def dialects() -> list[Dialect]:
    """As xDSL knows them."""
    return [
        Dialect(name, [each for each in OPS.values() if dialect_of(each) == name], _ATTRIBUTES * (name == "loom"))
        for name in dict.fromkeys(map(dialect_of, OPS.values()))
    ]
