"""The libraries use only names that anybody's library could."""

import ast
from importlib import import_module

import pytest

from tests.conftest import ROOT

LIB = ROOT / "loomc" / "lib"
SOURCES = sorted(LIB.rglob("*.py"))
#: Anything may be imported from these: file formats, plumbing, and the libraries' own shared modules.
OPEN = ("loomc.formats", "loomc.support", "loomc.lib._arguments", "loomc.lib._kernels", "loomc.lib._tilings")
NAMED_TUPLE_API = {"_asdict", "_fields", "_replace"}


def nodes_of(*paths):
    return [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]


def is_own(node):
    return isinstance(node.value, ast.Name) and node.value.id == "self"


def is_allowed(name, package):
    """For a module or a member of one, by its full name."""
    module, _, member = name.rpartition(".")
    if any(f"{name}.".startswith(f"{each}.") for each in (*OPEN, package)) or module in ("", "loomc.lib"):
        return True
    is_public = module in ("loomc", "loomc.runtime") or module.rpartition(".")[0] == "loomc.lib"
    return is_public and member in import_module(module).__all__


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: str(path.relative_to(LIB)))
def test_a_library_uses_only_public_names(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    siblings = nodes_of(*path.parent.glob("*.py"))
    defined = {node.name for node in siblings if isinstance(node, ast.FunctionDef)} | NAMED_TUPLE_API
    defined |= {node.attr for node in siblings if isinstance(node, ast.Attribute) and is_own(node)}
    names, attributes = [], []
    for node in nodes_of(path):
        if isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{each.name}" for each in node.names]
        elif isinstance(node, ast.Import):
            names += [each.name for each in node.names]
        elif isinstance(node, ast.Attribute):
            attributes.append(node.attr)
            names += [ast.unparse(node)] * (ast.unparse(node.value) == "loomc")
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr", "setattr"):
            attributes.append(str(getattr(node.args[1], "value", "")))
    assert [name for name in names if name.startswith("loomc.") and not is_allowed(name, package)] == []
    assert [name for name in attributes if name[:1] == "_" and name[:2] != "__" and name not in defined] == []
