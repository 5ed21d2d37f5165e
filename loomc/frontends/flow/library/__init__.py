"""The ordinary builtins of .flow, which touch nothing outside the program: numbers, strings, arrays and maps."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from loomc.frontends.flow.library import containers, numbers, statistics, strings
from loomc.frontends.flow.library.containers import count_from
from loomc.support.diagnostics import plural

__all__ = ["BUILTINS", "CALLING", "Builtin", "arity", "cost", "count_from", "is_host_builtin", "wrong_arity"]

Builtin = Callable[..., Any]

BUILTINS: dict[str, Builtin] = numbers.BUILTINS | strings.BUILTINS | containers.BUILTINS | statistics.BUILTINS
#: Those that call a function which they are given.
CALLING = frozenset(["map_each", "filter", "reduce", "sort_by"])

#: Those whose time does not grow with their arguments, and those whose time does not grow with the first.
_FREE = {"len", "count", "push", "pop", "first", "last", "char_at", "ord", "type_of", "is_none"}
_FREE |= {"map_get", "map_set", "map_has", "map_remove"}
_PARTIAL = ("slice", "substr", "extend", "array_extract")

_HOST_BUILTIN = re.compile(
    r"""(loom|vm|gpu|octopress|octozip|read|write|append|file|print|json|regex|base64|hex|diff|http|tcp|window|gguf|mem)_.*
    | tap | emit | exec | env | args | argc | exit | os_name | random | random_stream | sleep | time | now | now_ms
    | is_(dir|directory|file|match) | list_dir | delete_file | canonicalize_path | (load|save)_data
    | capture_groups | timestamp | add_(seconds|minutes|hours|days)""",
    re.VERBOSE,
)


def is_host_builtin(name: str) -> bool:
    """Whether a name is one that a program can have only under `loomc run`, if at all."""
    return bool(_HOST_BUILTIN.fullmatch(name))


def cost(name: str, args: Sequence[Any], result: Any) -> int:
    """The steps that a call counts as at compile time."""
    sized = () if name in _FREE else (*args[name in _PARTIAL :], result)
    return sum([len(each) >> 5 * (type(each) is str) for each in sized if type(each) in (str, list, dict)])


@lru_cache(1024)
def arity(function: Builtin) -> tuple[int, float]:
    params = [each for each in inspect.signature(function).parameters.values() if each.kind != each.KEYWORD_ONLY]
    plain = [each for each in params if each.kind != each.VAR_POSITIONAL]
    return sum(each.default is each.empty for each in plain), len(plain) if plain == params else math.inf


def wrong_arity(name: str, function: Builtin, count: int) -> str | None:
    least, most = arity(function)
    if least <= count <= most:
        return None
    if most == math.inf:
        return f"{name} takes at least {plural(least, 'argument')}, not {count}"
    return f"{name} takes {f'{least} to ' * (least < most)}{plural(int(most), 'argument')}, not {count}"
