"""The package as it installs, and the shape of its source."""

import ast
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from graphlib import TopologicalSorter

import pytest

from tests.conftest import ROOT

SOURCES = [*(ROOT / "loomc").rglob("*.py"), *(ROOT / "loomc" / "runtime").rglob("*.py")]

#: Each folder may import only from itself and later ones.
LAYERS = ["cli", "script", "cosim", "array_api", "lib", "formats", "jit", "runtime", "plugin", "driver", "frontends"]
LAYERS += ["backends", "passes", "analysis", "dialects", "ir", "support"]


def module_of(path):
    return path.relative_to(ROOT).with_suffix("").parts


def test_the_package_list_is_complete():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == {".".join(module_of(path)[:-1]) for path in SOURCES}


@pytest.fixture(scope="module")
def imports():
    """The modules that each one imports: anywhere in its file, and for type checking too."""
    paths = {".".join(module_of(path)).removesuffix(".__init__"): path for path in SOURCES}

    def targets(node):
        if isinstance(node, ast.ImportFrom):
            assert not node.level
            return [name if (name := f"{node.module}.{each.name}") in paths else node.module for each in node.names]
        return [each.name for each in node.names] if isinstance(node, ast.Import) else []

    trees = {name: ast.parse(path.read_text()) for name, path in paths.items()}
    return {
        name: {each for node in ast.walk(tree) for each in targets(node)} & {*paths} for name, tree in trees.items()
    }


def test_imports_point_down(imports):
    def layer(module):
        """The package `loomc` itself gathers the names of `jit`."""
        return [*module.split("."), "jit"][1].replace("__main__", "cli")

    edges = [(name, each) for name, targets in imports.items() for each in targets]
    assert [edge for edge in edges if LAYERS.index(layer(edge[1])) < LAYERS.index(layer(edge[0]))] == []
    assert {layer(target) for name, target in edges if layer(name) == "runtime"} == {"runtime", "support"}


def test_no_files_import_each_other_in_a_cycle(imports):
    assert len(list(TopologicalSorter(imports).static_order())) == len(SOURCES)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A wheel, built from an sdist of a copy of the source, and unpacked."""
    work = tmp_path_factory.mktemp("package")
    for name in ("loomc", "runtime"):
        shutil.copytree(ROOT / name, work / "source" / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, work / "source")
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", work, work / "source"]
    subprocess.run(command, check=True, capture_output=True)
    with zipfile.ZipFile(next(work.glob("*.whl"))) as wheel:
        wheel.extractall(work / "site")
    return work / "site"


def test_the_wheel_holds_loomc_alone_and_all_of_it(installed):
    assert [path.name for path in installed.iterdir() if path.suffix != ".dist-info"] == ["loomc"]
    data = [path for suffix in ("lark", "flow", "typed") for path in (ROOT / "loomc").rglob(f"*.{suffix}")]
    assert [path for path in SOURCES + data if not (installed / path.relative_to(ROOT)).is_file()] == []


def test_the_wheel_compiles_without_a_driver_or_any_program(installed, tmp_path):
    # -S leaves out the .pth files, through which the checkout would be found.
    search = os.pathsep.join([str(installed), sysconfig.get_path("purelib")])
    environment = {"PYTHONPATH": search, "PATH": "", "VK_ICD_FILENAMES": os.devnull, "LOOMC_CACHE": ""}

    def python(*args):
        return subprocess.run([sys.executable, "-S", *args], cwd=tmp_path, env=environment, capture_output=True)

    assert python("-m", "loomc", ROOT / "examples" / "saxpy.flow", "-o", "out.spv").returncode == 0
    assert (tmp_path / "out.spv").read_bytes()[:4] == b"\x03\x02#\x07"
    assert python("-c", "import loomc.runtime as r; print(r.__file__)").stdout.decode().startswith(str(installed))
    assert b"No module named 'runtime'" in python("-c", "import runtime").stderr
