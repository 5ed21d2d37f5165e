"""A MkDocs hook that turns `<!-- api: MODULE -->` into mkdocstrings directives for that module's public surface.

The names and their members come from `tests/surface.txt`, so the reference shows all that is promised and nothing else.
`<!-- api: PACKAGE unnamed -->` stands for the package's classes that users are given but do not import.
"""

import json
import re
from pathlib import Path

from loomc.jit.function import jit
from tools import surface

_PROMISED = (Path(__file__).parents[1] / "tests" / "surface.txt").read_text()


def _definition(thing):
    return f"{thing.__module__}.{thing.__qualname__}"


def _directive(promised, target, heading, level):
    path = re.escape(promised)
    members = re.findall(rf"^{path}\.(\w+)", _PROMISED, re.MULTILINE)
    if fields := re.search(rf"^class {path}, a tuple of (.*)", _PROMISED, re.MULTILINE):
        members = [*fields[1].split(", "), *members]
    options = {
        "heading": heading,
        "heading_level": level,
        "members": [name for name in members if name == "__call__" or not name.startswith("_")],
        # Only the classes that users call show their constructors.
        "merge_init_into_class": f"class {promised}(" in _PROMISED,
    }
    return f"::: {target}\n    options: {json.dumps(options)}"


def _named(module):
    for path in re.findall(rf"^(?:class )?({re.escape(module)}\.\w+)(?![\w.])", _PROMISED, re.MULTILINE):
        # `loomc.jit` is also a package, which is what a static reader finds under that name.
        yield _directive(path, _definition(jit) if path == "loomc.jit" else path, path.rpartition(".")[2], 2)


def _unnamed(package):
    for kind in surface._GIVEN:
        if kind.__module__.startswith(f"{package}."):
            yield _directive(f"<{kind.__name__}>", _definition(kind), kind.__name__, 3)


def on_page_markdown(markdown, **_):
    def expand(found):
        directives = list((_unnamed if found[2] else _named)(found[1]))
        if not directives:
            raise ValueError(f"{found[0]} names nothing public")
        return "\n\n".join(directives)

    return re.sub(r"<!-- api: ([\w.]+)( unnamed)? -->", expand, markdown)
