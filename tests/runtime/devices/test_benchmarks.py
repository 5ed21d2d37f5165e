"""The benchmark checks its results, and its twins compute what the WGSL kernels do."""

import json
import math
import re
import statistics
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace

import pytest

from loomc.driver.job import Job
from loomc.driver.options import Options
from loomc.support.sources import make_source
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


def test_exported_wgsl_is_timed_beside_its_source_through_wgpu(fresh, tmp_path):
    fresh("wgpu")
    args = "--only", "transpose", "--only", "histogram", "--peers", "naga,wgsl-naga", "--no-roofline"
    figures, text = saved(tmp_path / "exports.json", *args)
    entries = [each["entries"] for each in figures["kernels"].values()]
    gains = [each["naga"]["seconds"] / each["wgsl-naga"]["seconds"] for each in entries]
    found = figures["exports"]["open"]["naga"]
    assert (found["mean"], found["worst"]) == pytest.approx((statistics.geometric_mean(gains), min(gains)))
    assert "through naga, geometric mean of 2 of 2" in text


@pytest.fixture
def scripts(monkeypatch):
    """Imports a module of the benchmarks."""
    monkeypatch.syspath_prepend(FOLDER)
    return import_module


@pytest.mark.heavy
def test_every_textbook_kernel_agrees_with_numpy(fresh, tmp_path):
    fresh()
    args = "--suite", "textbook", "--held-out", "--peers", "loomc,ptx,aot,cuda,fast-math"
    kernels = saved(tmp_path / "textbook.json", *args)[0]["kernels"]
    assert Counter(each["held_out"] for each in kernels.values()) == {False: 28, True: 14}
    assert {path.stem for path in (FOLDER / "textbook").glob("*/*.wgsl")} <= set(kernels)
    assert all(each["entries"]["loomc"]["seconds"] > 0 for each in kernels.values())
    assert sum(each["entries"].get("aot", {}).get("seconds", 0) > 0 for each in kernels.values()) == 36


def test_held_out_kernels_run_only_on_request(scripts):
    every, known = (scripts("textbook").kernels(held_out) for held_out in (True, False))
    assert {name for name, each in every.items() if not each.held_out} == set(known)
    done = run("run.py", "--suite", "textbook", "--only", min(every.keys() - known))
    assert done.returncode == 2 and "unknown kernel" in done.stderr


def test_every_textbook_kernel_has_a_twin_that_fits_its_launch(scripts):
    for kernel in scripts("textbook").kernels(True).values():
        problem = kernel.prepare(small=True)
        source, scalars = scripts("peers").cuda_twin(kernel, problem)
        bounds, params = re.search(r"__launch_bounds__\((\d+)\) \w+\((.*?)\)", source, re.DOTALL).groups()
        assert int(bounds) == math.prod(kernel.workgroup_size)
        expected = ["const"] * len(problem.inputs) + ["written"] * len(problem.outputs)
        expected += ["float" if each.dtype.kind == "f" else "integer" for each in scalars]
        forms = {"const": r"const \w+\*", "written": r"\w+\*", "float": "float ", "integer": "(int|unsigned) "}
        for param, role in zip(params.split(","), expected, strict=True):
            assert re.match(forms[role], param.strip()), (kernel.name, param)


def test_a_twin_pays_for_nothing_that_c_does_not_promise(scripts):
    text = """
        @group(0) @binding(0) var<storage, read_write> x: array<i32>;
        var<workgroup> tile: array<i32, 64>;
        @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) t: u32) {
            let i = i32(t);
            tile[i] = (x[i] / x[i + 1]) << t;
            workgroupBarrier();
            if i > 0 && tile[i - 1] > 0 { x[i] = tile[i - 1]; }
        }"""
    source = scripts("twins").translate(Job(make_source("plain.wgsl", text), "wgsl", Options()), "plain").source
    assert source.count("if (") == source.count("&&") == source.count("__syncthreads") == 1
    assert not re.search(r"\?|\(unsigned\)|min\(| & |for \(", source)


def test_the_summary_counts_the_better_twin_and_keeps_held_out_kernels_apart(scripts):
    report, contests = scripts("report"), scripts("contest")

    def figures(held_out, failures=None, **times):
        kernel = replace(scripts("textbook").kernels(False)["matmul"], held_out=held_out)
        rows = {label.replace("_", "-"): contests.Row("GPU", 0, {}, [each]) for label, each in times.items()}
        known = {"problem": kernel.prepare(small=True), "rows": rows, "left_out": {}, "failures": failures or {}}
        return report.kernel_figures(SimpleNamespace(kernel=kernel, **known), {})

    kernels = {
        "first": figures(False, loomc=1, ptx=4, cuda=9, fast_math=8, cublas=0.5),
        "second": figures(False, {"ptx": "it fell over"}, loomc=2, cuda=1, fast_math=3),
        "third": report.failed_figures(scripts("textbook").kernels(False)["matmul"], MemoryError()),
        "aside": figures(True, loomc=1, cuda=5),
    }
    text = report.textbook_summary({"kernels": kernels, "standings": report.standings(kernels), "target": "hopper"})
    known, aside = text.split("Held-out kernels")
    assert "through Vulkan, geometric mean of 2 of 3: 2.000; worst: 0.500, on second" in known
    assert "through PTX, geometric mean of 1 of 3: 2.000" in known and "loomc 50%" in known
    assert known.count("FAILED") == 1 + 4 and "geometric mean of 1 of 1: 5.000" in aside
