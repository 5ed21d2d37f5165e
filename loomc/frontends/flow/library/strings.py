"""The builtins for strings, and for paths as text."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from typing import Any

from loomc.frontends.flow.values import Fault, array, check_length, expect, number, position, show, whole
from loomc.support.diagnostics import plural

_DIRECTIVE = re.compile(r"%%|%[-+0 ]{0,3}\d{0,3}(?:\.\d{1,2})?[dfegsx]")


def _character(code: Any) -> str:
    if not 0 <= whole(code) <= 0x10FFFF or 0xD800 <= whole(code) < 0xE000:
        raise Fault(f"{show(code)} is no character's code")
    return chr(whole(code))


def _substring(text: Any, start: Any, length: Any) -> Any:
    return expect(text, str)[max(0, whole(start)) : max(0, whole(start) + whole(length))]


def _split(text: Any, separator: Any) -> Any:
    if type(text) is list and separator == "," and all(type(each) is str for each in text):
        # Existing programs write split(map_keys(m), ","), as if the keys came joined.
        return list(text)
    return expect(text, str).split(separator) if expect(separator, str) else list(expect(text, str))


def _join(items: Any, separator: Any) -> str:
    pieces = [show(each) for each in array(items)]
    check_length(sum(map(len, pieces)) + len(pieces) * len(expect(separator, str)))
    return str(separator.join(pieces))


def _replace(text: Any, old: Any, new: Any) -> str:
    check_length(len(expect(text, str)) + text.count(expect(old, str)) * (len(expect(new, str)) - len(old)))
    return str(text.replace(old, new))


def _repeat(text: Any, count: Any) -> Any:
    check_length(max(1, len(expect(text, str))) * whole(count))
    return text * max(0, whole(count))


def _padding(pad: Callable[[str, int, str], str]) -> Callable[..., str]:
    def apply(text: Any, width: Any, fill: Any = " ") -> str:
        if len(expect(fill, str)) != 1:
            raise Fault(f"the padding must be one character, not {len(fill)}")
        return pad(show(text), check_length(max(0, whole(width))), fill)

    return apply


def _format(template: Any, *args: Any) -> str:
    """C's `%d`, `%f`, `%e`, `%g`, `%x` and `%s`."""
    wanted = sum(each != "%%" for each in _DIRECTIVE.findall(expect(template, str)))
    if wanted != len(args):
        raise Fault(f"this format needs {plural(wanted, 'value')}, not {len(args)}")
    remaining = iter(args)

    def filled(match: re.Match[str]) -> str:
        if match[0] == "%%":
            return "%"
        convert: Callable[[Any], object] = show if match[0][-1] == "s" else whole if match[0][-1] in "dx" else number
        return match[0] % convert(next(remaining))

    text = _DIRECTIVE.sub(filled, template)
    check_length(len(text))
    return text


def _directory(path: Any) -> str:
    return posixpath.dirname(_slashed(path))


def _file_name(path: Any) -> str:
    return posixpath.basename(_slashed(path))


def _slashed(path: Any) -> str:
    text: str = expect(path, str).replace("\\", "/")
    return text.rstrip("/") or text


def _join_path(first: Any, *rest: Any) -> str:
    return str(posixpath.join(*(expect(each, str) for each in (first, *rest))))


BUILTINS: dict[str, Callable[..., Any]] = {
    "str": show,
    "to_str": show,
    "format": _format,
    "chr": _character,
    "ord": lambda text: float(ord(text[position(expect(text, str), 0)])),
    "char_at": lambda text, index: text[position(expect(text, str), index)],
    "substr": _substring,
    "split": _split,
    "join": _join,
    "replace": _replace,
    "repeat": _repeat,
    "pad_left": _padding(str.rjust),
    "pad_right": _padding(str.ljust),
    "trim": lambda text: expect(text, str).strip(),
    "to_upper": lambda text: expect(text, str).upper(),
    "to_lower": lambda text: expect(text, str).lower(),
    "starts_with": lambda text, prefix: float(expect(text, str).startswith(expect(prefix, str))),
    "ends_with": lambda text, suffix: float(expect(text, str).endswith(expect(suffix, str))),
    "dirname": _directory,
    "file_dir": _directory,
    "basename": _file_name,
    "file_name": _file_name,
    "file_ext": lambda path: posixpath.splitext(_file_name(path))[1][1:],
    "join_path": _join_path,
    "path_join": _join_path,
}
