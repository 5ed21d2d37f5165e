"""The builtins for patterns, JSON, encodings and dates. The compiler has none: it could not bound a pattern's time."""

from __future__ import annotations

import base64
import json
import math
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from loomc.frontends.flow import values
from loomc.frontends.flow.library import Builtin
from loomc.frontends.flow.values import Fault, Record, Remote, check_length, expect, f32, number, show, whole
from loomc.script.context import Host
from loomc.support import limits

_SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400}
_WHOLE = re.compile(r"([-+]?[0-9]+)(?:\.0*)?")
_GROUP = re.compile(r"\$(?:\$|(\d+)|\{(\w+)\})")


def _pattern(pattern: Any) -> re.Pattern[str]:
    try:
        return re.compile(expect(pattern, str))
    except (re.error, OverflowError) as error:
        raise Fault(f"this is not a regular expression: {error}") from None


def _search(text: Any, pattern: Any) -> re.Match[str] | None:
    return _pattern(pattern).search(expect(text, str))


def _split(text: Any, pattern: Any) -> list[str]:
    """`re.split` would add the groups."""
    edges = [0, *(edge for match in _pattern(pattern).finditer(expect(text, str)) for edge in match.span()), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def _replace(text: Any, pattern: Any, replacement: Any) -> str:
    def escaped(group: re.Match[str]) -> str:
        return f"\\g<{group[1] or group[2]}>" if group.lastindex else "$"

    template = _GROUP.sub(escaped, expect(replacement, str).replace("\\", "\\\\"))
    try:
        result = _pattern(pattern).sub(template, expect(text, str))
    except (re.error, IndexError):
        raise Fault(f"the replacement {replacement!r} names a group that the pattern lacks") from None
    check_length(len(result))
    return result


def from_text(digits: str) -> Any:
    """A number in a file. One that is written as a whole number keeps every digit."""
    value = f32(float(digits))
    if math.isinf(value) and "inf" not in digits.lower():
        raise Fault(f"{digits[:40]} is too large for a float")
    if abs(value) < values.EXACT_FLOATS or not (written := _WHOLE.fullmatch(digits)):
        return value
    kept = values.exact(wanted := int(written[1]))
    if kept != wanted and int(show(value)) != wanted:
        raise Fault(f"{digits[:40]} has more digits than 64 bits hold", "to have it rounded, write it with an exponent")
    return kept


def to_text(value: Any) -> str:
    """A value for a file. `show` fills a large float up with zeros, which `from_text` would take for its digits."""
    if type(value) is not float or not values.EXACT_FLOATS < abs(value) < math.inf:
        return show(value)
    return f"{value:.0f}" if abs(value) < 1e17 else repr(float(show(value)))


def _check_depth(depth: int) -> None:
    if depth > limits.TYPE_DEPTH:
        raise Fault(f"JSON can be nested at most {limits.TYPE_DEPTH} deep")


def _nested(value: Any, leaf: Callable[[Any], Any], depth: int = 0) -> Any:
    _check_depth(depth)
    if isinstance(value, (dict, Record)):
        members = value.fields if isinstance(value, Record) else value
        return {key: _nested(each, leaf, depth + 1) for key, each in members.items()}
    if isinstance(value, (list, Remote)):
        return [_nested(each, leaf, depth + 1) for each in values.array(value)]
    return leaf(value)


def _parse(text: Any) -> Any:
    # The parser recurses in C, so the depth is checked first.
    depth = 0
    for token in re.finditer(r'"(?:[^"\\]|\\.)*+"?|[][{}]', expect(text, str)):
        depth += (token[0] in "[{") - (token[0] in "]}")
        _check_depth(depth)
    try:
        parsed = json.loads(text, parse_int=from_text, parse_float=from_text)
    except json.JSONDecodeError as error:
        raise Fault(f"this is not JSON: {error}") from None
    return _nested(parsed, lambda value: float(value) if isinstance(value, bool) else value)


def _json_leaf(value: Any) -> Any:
    if type(value) is float and math.isfinite(value):
        return json.loads(to_text(value))
    if value is not None and not isinstance(value, (str, int)):
        raise Fault(f"JSON cannot hold {show(value)}")
    return value


def _decoder(name: str, decode: Callable[[str], bytes]) -> Builtin:
    def apply(text: Any) -> str:
        try:
            return decode(expect(text, str)).decode()
        except ValueError:
            raise Fault(f"this is not UTF-8 text in {name}") from None

    return apply


def _timestamp(text: Any) -> int:
    try:
        moment = datetime.fromisoformat(expect(text, str))
    except ValueError:
        raise Fault(f"'{text[:40]}' is not a date such as 2024-01-31 or 2024-01-31T12:00:00Z") from None
    return math.floor(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def _adder(unit: int) -> Builtin:
    return lambda moment, count: values.wrap(whole(moment) + whole(round(number(count) * unit, 0)))


def _difference(unit: int) -> Builtin:
    return lambda later, earlier: f32((number(later) - number(earlier)) / unit)


def builtins(host: Host) -> dict[str, Builtin]:
    return {
        **dict.fromkeys(("regex_match", "is_match"), lambda text, pattern: float(bool(_search(text, pattern)))),
        "regex_find": lambda text, pattern: match[0] if (match := _search(text, pattern)) else "",
        "regex_find_all": lambda text, pattern: [each[0] for each in _pattern(pattern).finditer(expect(text, str))],
        "regex_split": _split,
        "regex_replace": _replace,
        "capture_groups": lambda text, pattern: list(match.groups("")) if (match := _search(text, pattern)) else [],
        "json_parse": _parse,
        "json_parse_array": lambda text: expect(_parse(text), list),
        "json_stringify": lambda value: json.dumps(
            _nested(value, _json_leaf), ensure_ascii=False, separators=(",", ":")
        ),
        "base64_encode": lambda text: base64.b64encode(expect(text, str).encode()).decode(),
        "base64_decode": _decoder("base 64", lambda text: base64.b64decode("".join(text.split()), validate=True)),
        "hex_encode": lambda text: expect(text, str).encode().hex(),
        "hex_decode": _decoder("hexadecimal", bytes.fromhex),
        "timestamp": _timestamp,
        **{f"add_{name}": _adder(unit) for name, unit in _SECONDS.items()},
        **{f"diff_{name}": _difference(unit) for name, unit in _SECONDS.items() if name != "minutes"},
    }
