"""The type and value of a literal."""

from __future__ import annotations

import math
import re

from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, Const
from loomc.ir import BOOL, F16, F32, F64, I32, I64, U32, U64, constants
from loomc.support.diagnostics import CompileError, Span

_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]+|0|[1-9][0-9]*)(|[iu]|l[iu])")
_FLOAT = re.compile(r"((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)(|[fh]|lf)")
_HEX_FLOAT = re.compile(r"(0[xX](?:[0-9a-fA-F]+\.?[0-9a-fA-F]*|\.[0-9a-fA-F]+)(?:[pP][+-]?[0-9]+)?)(|[fh]|lf)")

_INTEGERS = {"": ABSTRACT_INT, "i": I32, "u": U32, "li": I64, "lu": U64}
_FLOATS = {"": ABSTRACT_FLOAT, "f": F32, "h": F16, "lf": F64}
_LONGEST = 2000


def read_literal(text: str, span: Span) -> Const:
    if text in ("true", "false"):
        return Const(BOOL, text == "true")
    if len(text) > _LONGEST:
        raise CompileError(f"a number can have at most {_LONGEST} digits", span)
    if match := _INTEGER.fullmatch(text):
        scalar, whole = _INTEGERS[match[2]], int(match[1], 0)
        if whole > scalar.highest:
            raise CompileError(f"{match[1]} does not fit in {scalar if match[2] else '64 bits'}", span)
        return Const(scalar, whole)
    match = _FLOAT.fullmatch(text) or _HEX_FLOAT.fullmatch(text)
    if match is None or (match[1].isdigit() and match[1][0] == "0" and len(match[1]) > 1):
        raise CompileError(f"'{text}' is not a number", span)
    scalar = _FLOATS[match[2]]
    try:
        value = constants.fit(scalar, float.fromhex(match[1]) if match.re is _HEX_FLOAT else float(match[1]))
    except OverflowError:
        value = math.inf
    if math.isinf(value):
        raise CompileError(f"{match[1]} does not fit in {scalar if match[2] else F64}", span)
    return Const(scalar, value)
