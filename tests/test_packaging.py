"""The package as it installs, and the shape of its source."""

import ast
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile

import pytest

from tests.conftest import ROOT

SOURCES = [*(ROOT / "loomc").rglob("*.py"), *(ROOT / "loomc" / "runtime").rglob("*.py")]

#: Each folder may import only from itself and later ones.
LAYERS = ["cli", "script", "lib", "formats", "jit", "runtime", "driver", "frontends", "backends", "passes", "analysis"]
LAYERS += ["dialects", "ir", "support"]


def module_of(path):
    return path.relative_to(ROOT).with_suffix("").parts


def test_the_package_list_is_complete():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == {".".join(module_of(path)[:-1]) for path in SOURCES}


def test_imports_point_down():
    rank = {name: index for index, name in enumerate(LAYERS)}
    wrong = []
    for path in SOURCES:
        own = module_of(path)[1]
        for node in ast.walk(ast.parse(path.read_text())):
            parts = (node.module or "").split(".") if isinstance(node, ast.ImportFrom) else []
            if parts[:1] == ["loomc"] and parts[1:] and parts[1] in rank and own not in ("__init__", "__main__"):
                knows_compiler = own == "runtime" and parts[1] not in ("runtime", "support")
                if knows_compiler or rank[parts[1]] < rank.get(own, len(LAYERS)):
                    wrong.append(f"{path}: {node.module}")
    assert wrong == []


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
