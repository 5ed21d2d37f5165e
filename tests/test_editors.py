"""What editors, type checkers and `help` see of kernels."""

import inspect
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import loomc
from loomc.frontends.kernels import intrinsics, tile_builtins
from loomc.frontends.python.descriptions import LINES
from loomc.frontends.python.signatures import signature
from tests.conftest import ROOT, lacking
from tests.test_packaging import installed  # noqa: F401

KERNEL = """
from collections.abc import Callable
from typing import Literal, NamedTuple

class Cloud(NamedTuple):
    points: loomc.Array[loomc.vec3f]
    turn: loomc.mat3x3f

@loomc.jit(workgroup=64)
def jiggle(cloud: Cloud, out: loomc.Array[loomc.f32, Literal[2]] | None, f: Callable[[float], float], n: loomc.Const):
    i, partial = loomc.global_id().x, loomc.shared(loomc.f32, n)
    moved = 2 * loomc.normalize(cloud.points[i]) + loomc.vec3f(0, loomc.random_normal(1, (i, 2)), 1)
    cloud.points[i] = loomc.inverse(cloud.turn) @ loomc.clamp(moved, 0, 1)
    partial[0] = loomc.workgroup_add(loomc.sqrt(i) + f(loomc.length(moved)) + moved.z + loomc.f32(i))
    loomc.barrier()
    if out is not None:
        loomc.atomic_add(out[i, 0], partial[0] / out.shape[1])

loomc.globl_id()  # wrong
loomc.cross(1.0, 2.0)  # wrong
"""


def test_the_stub_is_current():
    # In a process of its own, where no test has added a builtin.
    check = "from tools import stub; assert stub.text() == stub.PATH.read_text(), 'run python -m tools.stub'"
    subprocess.run([sys.executable, "-c", check], cwd=ROOT, check=True)


def test_the_descriptions_match_the_tables():
    names = [line.partition("(")[0] for line in LINES]
    assert len(set(names)) == len(names) and set(names) <= set(dir(loomc))
    assert len({line.partition(": ")[2] for line in LINES}) == len(LINES)
    for name in set(names) & {*intrinsics.OWN, *intrinsics.TYPED}:
        required = [each for each in signature(name).call.parameters.values() if each.default is each.empty]
        assert len(required) == (intrinsics.OWN | intrinsics.TYPED)[name][0], name
    for name, build in tile_builtins.BUILTINS.items():
        own, real = signature(name).call.parameters.values(), [*inspect.signature(build).parameters.values()][1:]
        assert [(x.name, x.default is x.empty) for x in own] == [(x.name, x.default is x.empty) for x in real]


def test_help_shows_each_builtin():
    assert str(inspect.signature(loomc.random_normal)).startswith("(seed, index, type=")
    assert str(inspect.signature(loomc.lerp)) == "(a, b, share, /)"
    assert "whole grid" in inspect.getdoc(loomc.global_id) and "3 f32" in loomc.vec3f.__doc__


@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_kernels_pass_type_checkers(installed, tmp_path, checker):  # noqa: F811
    if not find_spec(checker):
        lacking(checker)
    program = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1] + KERNEL
    (tmp_path / "program.py").write_text(program)
    options = {"mypy": ["--check-untyped-defs", "--no-implicit-reexport"], "pyright": ["--pythonpath", sys.executable]}
    # On the path, it is an installed package to the checker. The folder of the checker itself may be unusual.
    search = [str(installed), str(Path(find_spec(checker).origin).parents[1])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(search), "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    command = [sys.executable, "-m", checker, *options[checker], "program.py"]
    said = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    wrong = {at for at, line in enumerate(program.splitlines(), 1) if line.endswith("# wrong")}
    assert {int(each) for each in re.findall(r"program.py:(\d+):.*error", said)} == wrong, said
