"""A script that renders a chat template, from JSON on standard input to JSON on standard output.

A template is code from the model's file. Jinja's sandbox keeps it from Python's objects, but not from taking all the
time and memory there is, so it has a process of its own.
"""

from __future__ import annotations

import json
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

from jinja2.ext import Extension
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

_MEMORY_BYTES = 1 << 30
#: How much longer than its messages a prompt may be.
_MOST_ADDED = 1 << 20


class _Generation(Extension):
    """A block that marks the model's own words for training, and writes them as they are."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(value: Any, **options: Any) -> str:
    """Replaces Jinja's `tojson`, which escapes its output for HTML."""
    return json.dumps(value, **{"ensure_ascii": False, **options})


def main() -> None:
    with suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    request = sys.stdin.buffer.read()
    template, names = json.loads(request)
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _Generation]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=lambda form: time.strftime(form))
    try:
        text = environment.from_string(template).render(**names, add_generation_prompt=True, tools=None, documents=None)
        if len(text) > 2 * len(request) + _MOST_ADDED:
            _refuse(f"it writes {len(text):,} characters")
    except MemoryError:
        sys.exit("it takes too much memory")
    except Exception as error:
        sys.exit(" ".join(str(error).split())[:300] or type(error).__name__)
    print(json.dumps(text))


if __name__ == "__main__":
    main()
