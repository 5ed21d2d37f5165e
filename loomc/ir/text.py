"""Reads and writes whole modules as text."""

from __future__ import annotations

import re
from collections.abc import Iterable
from io import StringIO

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.ir import Dialect
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import DiagnosticException, ParseError

from loomc.ir.core import top_level
from loomc.ir.verifier import verify
from loomc.support.diagnostics import CompileError, Source, Span

#: A comment, a string, or the start of a malformed string, on which xDSL's lexer would take exponential time.
_QUOTED = re.compile(r'//.*|"(?:[^"\\\n\v\f]|\\["nt\\]|\\[0-9A-Fa-f]{2})*+"|(?P<malformed>")')


def parse_module(source: Source, dialects: Iterable[Dialect]) -> ModuleOp:
    for found in _QUOTED.finditer(source.text):
        if found["malformed"]:
            raise CompileError(
                "this string does not end on its line, or has an unknown escape", Span(source, *found.span())
            )
    context = Context()
    for dialect in (Builtin, *dialects):
        context.load_dialect(dialect)
    parser = None
    try:
        parser = Parser(context, source.text, source.name)
        module = parser.parse_module()
    except ParseError as error:
        raise CompileError(error.msg.strip(), Span(source, error.span.start, error.span.end)) from None
    except (RecursionError, DiagnosticException, AttributeError, LookupError, TypeError, ValueError) as error:
        # xDSL's parser lets these through for some malformed input.
        position = parser.pos if parser else 0
        problem = "this is nested too deeply" if isinstance(error, RecursionError) else "this IR is malformed"
        raise CompileError(problem, Span(source, position, position)) from None
    top_level(module)
    verify(module)
    return module


def print_module(module: ModuleOp, locations: bool = False, generic: bool = False) -> str:
    stream = StringIO()
    Printer(stream, print_generic_format=generic, print_debuginfo=locations).print_op(module)
    return stream.getvalue() + "\n"
