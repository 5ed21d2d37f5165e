"""The benchmark checks its results, and its twins compute what the WGSL kernels do."""

import json
import statistics
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.runtime.kernels import glsl

FOLDER = ROOT / "benchmarks"
BRIEFLY = "--small", "--batches", "1", "--batch-ms", "0.1"


def run(script, *args):
    return subprocess.run([sys.executable, FOLDER / script, *args], capture_output=True, text=True)


def saved(path, *args, status=0):
    done = run("run.py", *BRIEFLY, "--json", path, *args)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(path.read_text()), done.stdout


def test_every_kernel_and_twin_agrees_with_numpy(fresh, tmp_path):
    fresh()
    figures, _ = saved(tmp_path / "all.json", "--peers", "loomc,ptx,glslang,cuda")
    kernels = figures["kernels"]
    assert set(kernels) == {path.stem for path in (FOLDER / "kernels").glob("*.wgsl")}
    for name, each in kernels.items():
        assert each["entries"]["loomc"]["roofline"] == each["floor_seconds"] / each["entries"]["loomc"]["seconds"]
        assert ("glslang" in each["entries"]) == (FOLDER / "kernels" / f"{name}.comp").exists()
    assert "in double" in kernels["quadrature"]["left_out"]["glslang"]
    speeds = [
        min(entry["seconds"] for peer, entry in entries.items() if peer in ("glslang", "cuda"))
        / entries["loomc"]["seconds"]
        for each in kernels.values()
        if (entries := each["entries"]).keys() - {"loomc", "ptx"}
    ]
    assert figures["mean_speed"] == pytest.approx(statistics.geometric_mean(speeds))


def test_a_pass_that_changes_nothing_is_not_timed_again(fresh, tmp_path):
    fresh()
    args = "--only", "transpose", "--peers", "loomc", "--passes", "unroll,fuse-fma", "--no-roofline"
    entries = saved(tmp_path / "passes.json", *args)[0]["kernels"]["transpose"]["entries"]
    assert entries["without fuse-fma"] == entries["loomc"] | {"same_as": "loomc"}
    assert entries["without unroll"]["same_as"] is None and entries["without unroll"]["seconds"] > 0


def test_a_bad_binary_does_not_pass_on_the_results_of_a_good_one(fresh, tmp_path):
    fresh()
    (idle := tmp_path / "idle.spv").write_bytes(glsl("void main() {}"))
    (junk := tmp_path / "junk.spv").write_bytes(b"junk")
    args = ["--peers", "glslang", "--no-roofline", "--spirv", f"stencil={junk}"]
    for name in ("stencil", "histogram"):
        args += "--only", name, "--spirv", f"{name}={idle}"
    figures, text = saved(tmp_path / "bad.json", *args, status=1)
    assert text.count("WRONG") == 2 and f"{junk} FAILED" in text
    for each in figures["kernels"].values():
        assert each["entries"]["glslang"]["seconds"] > 0 and each["entries"][str(idle)]["seconds"] is None


def test_webgpu_peers_and_the_chart(fresh, tmp_path):
    fresh("wgpu")
    figures, _ = saved(path := tmp_path / "web.json", "--only", "histogram", "--peers", "naga,tint", "--no-roofline")
    histogram = figures["kernels"]["histogram"]
    assert histogram["entries"]["naga"]["error"] == 0
    assert "tint" in histogram["entries"] | histogram["left_out"]
    done = run("chart.py", path, chart := tmp_path / "chart.svg")
    if "needs matplotlib" in done.stderr:
        pytest.skip("matplotlib is not installed")
    assert "histogram" in chart.read_text() and "naga" in chart.read_text()
