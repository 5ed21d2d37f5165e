"""Properties: the named, typed facts about an op that are fixed at compile time.

An op keeps their values in one tuple, `props`, so that copying and comparing ops is cheap. The tuple is empty while
every property has its default.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

_T = TypeVar("_T")
_REQUIRED: Any = object()

Props = tuple[Any, ...]


class Property(Generic[_T]):
    """Declares a property in the body of an op's class, as in `inbounds: Property[bool] = Property(bool, False)`.

    `kind` is the Python type of its values, or the words that it may be. It is required unless it has a `default`.
    In the IR's text, a `positional` property is a bare value, and any other goes by its `key`, which is its name.
    """

    def __init__(
        self, kind: type | Collection[str], default: _T = _REQUIRED, *, positional: bool = False, key: str = ""
    ) -> None:
        self.kind, self.default, self.positional, self.key = kind, default, positional, key
        self.name, self.index = "", 0

    def __set_name__(self, owner: type[HasProperties], name: str) -> None:
        self.name, self.key, self.index = name, self.key or name, len(owner.declared)
        owner.declared += (self,)
        owner._defaults += (self.default,)

    @overload
    def __get__(self, op: None, owner: type) -> Self: ...
    @overload
    def __get__(self, op: HasProperties, owner: type) -> _T: ...
    def __get__(self, op: HasProperties | None, owner: type) -> Any:
        return self if op is None else op.props[self.index] if op.props else self.default

    def __set__(self, op: HasProperties, value: _T) -> None:
        values = list(op.props or op._defaults)
        values[self.index] = value
        op.props = () if tuple(values) == op._defaults else tuple(values)

    def complaint(self, value: Any) -> str | None:
        """What is wrong with a value for it, if anything."""
        if value is self.default:
            return f"needs its {self.key}" if value is _REQUIRED else None
        if isinstance(self.kind, type):
            fits = isinstance(value, self.kind) and not (self.kind is int and isinstance(value, bool))
            return None if fits else f"needs {_KINDS.get(self.kind, 'a type')} as its {self.key}"
        fits = isinstance(value, str) and value in self.kind
        return None if fits else f"needs one of {', '.join(self.kind)} as its {self.key}"


_KINDS = {bool: "true or false", int: "an integer", str: "a string", tuple: "a list"}


class HasProperties:
    #: In the order of their values in `props`.
    declared: ClassVar[tuple[Property[Any], ...]] = ()
    _defaults: ClassVar[Props] = ()
    props: Props = ()

    @classmethod
    def props_of(cls, **named: Any) -> Props:
        """The `props` of an op with these properties."""
        values = tuple([named.pop(each.name, each.default) for each in cls.declared])
        if named:
            raise TypeError(f"{cls.__name__} has no property '{next(iter(named))}'")
        return () if values == cls._defaults else values

    @classmethod
    def props_by_key(cls, keyed: Mapping[str, Any]) -> Props:
        names = {each.key: each.name for each in cls.declared}
        return cls.props_of(**{names.get(key, key): value for key, value in keyed.items()})

    def given(self) -> list[tuple[Property[Any], Any]]:
        """Each property that does not have its default, with its value."""
        return [(each, value) for each, value in zip(self.declared, self.props, strict=False) if value != each.default]
