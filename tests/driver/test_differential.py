"""A quick, seeded run of the differential tester. `python -m tools.fuzz` is the long one."""

import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

import loomc
from loomc.analysis import aliasing, ranges
from loomc.dialects import arith, loom
from loomc.passes.legalize import zero_workgroup
from loomc.passes.support import folding
from loomc.runtime import DeviceUnavailable
from tests.conftest import ROOT, lacking, need
from tools.fuzz import compare, interface
from tools.fuzz.programs import generate
from tools.fuzz.shrink import shrink
from tools.fuzz.variants import VariantBench
from tools.fuzz.workers import Referee, Settings

pytestmark = pytest.mark.usefixtures("spirv_tools", "validated_vulkan")


def test_loomc_agrees_with_naga():
    try:
        found = compare.run(first=0, count=32, naga=True)
    except DeviceUnavailable as error:
        lacking(f"wgpu ({error})")
    assert [(each.seeds, each.odd, each.detail) for each in found] == []


def test_levels_agree_on_wild_indices_wide_types_and_aliased_buffers(native):
    need(native, "f64", "int64")
    found = compare.run(first=1000, count=32, naga=False, device=native.kind)
    assert [(each.seeds, each.odd, each.detail) for each in found] == []


def test_variants_of_a_kernel_over_a_grid_agree(native):
    with closing(VariantBench(native.kind)) as bench:
        assert [(each.seeds, each.odd, each.detail) for each in bench.check(range(3))] == []


@pytest.mark.parametrize("value", ["a / b / c", "c / exp(a)", "exp(-log(a))", "1 / (1 / a)"])
def test_a_driver_merges_no_approximations_in_a_kernel_that_has_variants(native, value):
    """The second kernel takes the same steps, but through memory."""
    inner = next(each for each in ("a / b", "exp(a)", "log(a)", "1 / a") if each in value)
    text = """@group(0) @binding(0) var<storage> x: array<f32>;
        @group(0) @binding(1) var<storage, read_write> y: array<f32>;
        @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) i: u32) {{
            let b = x[i]; let c = x[i + 64];
            for (var k = i; k < arrayLength(&y); k += 64) {{ let a = x[k]; y[k] = {}; }}
        }}"""
    x = np.random.default_rng(0).uniform(1.1, 2.9, 1024).astype(np.float32)
    whole, steps = np.zeros_like(x), np.zeros_like(x)
    for y, each in ((whole, value), (steps, inner), (steps, value.replace(inner, "y[k]"))):
        loomc.compile(text.format(each))["main"](x, y, groups=1, device=native)
    if native.is_gpu:
        np.testing.assert_array_equal(whole, steps)
    np.testing.assert_allclose(whole, steps, rtol=1e-6)


def test_shrinking_keeps_the_fault_its_blocks_and_what_prevents_races():
    kept = "lane = lid;\nif a {\n  fault();\n}\nworkgroupBarrier();\n"
    text = "fn f() {\n  x;\n}\nlane = lid;\nif a {\n  y;\n  fault();\n}\nif b { z; }\nworkgroupBarrier();\n"
    assert shrink(text, lambda cut: "fault" in cut) == kept


def test_a_referee_tells_a_sound_program_from_a_broken_one_and_outlives_a_crash():
    text = interface.kernel_text([generate(1000, extended=True)])
    with closing(Referee(Settings(extended=True, verify=False, device=None), [1000])) as referee:
        assert referee.odd(text + "oops") == ["reference", "legalized", "specialized"]
        referee._worker.process.kill()
        assert referee.odd(text)[0].endswith("(crash)")
        assert referee.odd(text) == []


def test_a_seed_decides_its_program():
    assert generate(7, extended=True) == generate(7, extended=True) != generate(11, extended=True)


@pytest.mark.parametrize(
    "plant",
    [
        lambda patch: patch.setitem(folding._RULES, arith.Add, lambda b, shape, x, y: x if y.constant == 3 else None),
        lambda patch: patch.setattr(ranges.RangeAnalysis, "unproven", lambda *_: []),
        lambda patch: patch.setattr(zero_workgroup, "read_before_written", lambda *_: set()),
        lambda patch: patch.setattr(
            aliasing.AliasAnalysis, "alias_class", lambda self, pointer: loom.buffer_of(pointer)
        ),
    ],
    ids=["wrong-fold", "missing-bounds-check", "missing-zeros", "missed-alias"],
)
def test_a_planted_fault_is_caught(plant, monkeypatch):
    plant(monkeypatch)
    bench = compare.Bench(naga=False, device=None)
    assert any("legalized" in each.odd for seeds in compare.batches(0, 100) for each in bench.check(seeds))


def test_a_missing_driver_ends_the_fuzzer_with_a_message(monkeypatch):
    for name in "VK_DRIVER_FILES", "VK_ICD_FILENAMES":
        monkeypatch.setenv(name, "/nonexistent")
    run = subprocess.run(
        [sys.executable, "-m", "tools.fuzz", "--extended", "--count", "1"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 1
    assert run.stderr.startswith("error: ") and "Vulkan" in run.stderr and "Traceback" not in run.stderr
