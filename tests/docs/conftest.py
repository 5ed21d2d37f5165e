import os
import shutil

import numpy as np
import pytest

import loomc
from loomc.cli.main import main
from tests.docs.manual import ROOT
from tests.lib.llm.oracle import TOKENS, Tiny

_SCALE = """
@group(0) @binding(0) var<storage, read_write> x: array<f32>;
var<immediate> factor: f32;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) { x[id.x] *= factor; }
"""
_RANKS = """
from mpi4py import MPI
from loomc.lib import lattice

assert lattice.GaugeField("cold", (4, 2, 2, 2), comm=MPI.COMM_WORLD, device="reference").plaquette() == 1
"""


@pytest.fixture(scope="package")
def operands(tmp_path_factory):
    """Small files with the names that the manual uses."""
    folder = tmp_path_factory.mktemp("operands")
    Tiny(context=640).write(folder / "model.gguf")
    Tiny(layers=1, context=640).write(folder / "small.gguf")
    Tiny(kind="F32", layers=1, tied=True).write_folder(folder / "folder", vocab_size=len(TOKENS))
    field = np.sin(np.arange(400, dtype=np.float32) / 50)
    np.save(folder / "field.npy", field)
    header = b'{"w": {"dtype": "F32", "shape": [400], "data_offsets": [0, 1600]}}'
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + field.tobytes())
    for name in ("model", "packed"):
        shutil.copy(ROOT / "tests" / "lib" / "octozip" / "safetensors1.octozip", folder / f"{name}.octozip")
    (folder / "prices.csv").write_text("day,close\n1,10\n2,12\n3,11\n")
    (folder / "text.txt").write_text((ROOT / "LICENSE").read_text())
    for name in ("scale", "first"):
        (folder / f"{name}.spv").write_bytes(loomc.compile(_SCALE).spirv)
    for name in ("saxpy", "clean"):
        assert main([str(ROOT / "examples" / "saxpy.flow"), "--emit", "mlir", "-o", str(folder / f"{name}.mlir")]) == 0
    (folder / "script.py").write_text(_RANKS)
    (folder / "shaders").mkdir()
    (folder / "shaders" / "scale.wgsl").write_text(_SCALE + "\n" * 80)
    return folder


@pytest.fixture
def workspace(operands, tmp_path, monkeypatch):
    """The current folder becomes one that looks like a clone, and has the operands too."""
    shutil.copytree(operands, tmp_path, dirs_exist_ok=True)
    for name in ("examples", "benchmarks", "tools"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "docs" / "internals").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOOMC_DEVICE", "vulkan")
    return tmp_path


@pytest.fixture
def downloads():
    if not os.environ.get("LOOMC_TEST_DOWNLOADS"):
        pytest.skip("it needs a large download, which LOOMC_TEST_DOWNLOADS=1 allows")
