"""The benchmark checks its results, and its twins compute what the WGSL kernels do."""

import subprocess
import sys
from pathlib import Path

from tests.runtime.kernels import glsl

FOLDER = Path(__file__).parents[2] / "benchmarks"


def run(script, *args):
    return subprocess.run([sys.executable, FOLDER / script, "--small", *args], capture_output=True, text=True)


def test_the_twins_agree_with_numpy(fresh):
    fresh()
    done = run("run.py", "--peers", "glslang,cuda")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "sgemm, N = 256" in done.stdout and "plaquette, 8^4" in done.stdout


def test_a_binary_that_writes_nothing_is_wrong(fresh, tmp_path):
    fresh()
    (path := tmp_path / "idle.spv").write_bytes(glsl("void main() {}"))
    done = run("run.py", "--peers", "", "--spirv", f"sgemm={path}")
    assert done.returncode == 1 and "WRONG" in done.stdout


def test_overheads(fresh):
    fresh()
    done = run("overheads.py")
    assert done.returncode == 0, done.stderr
    assert "dispatch in a replay" in done.stdout
