"""Products on the hardware for matrices, as far as that can be checked without it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import loomc
from loomc.backends import spirv_tools
from loomc.backends.ptx import ptxas
from loomc.dialects import matrix
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options
from loomc.runtime.devices.vulkan import fragment_probe
from loomc.support.diagnostics import Source
from loomc.support.resources import Resources
from tests.conftest import ROOT, lacking

PRODUCT = """
kernel(128) fn main(a: [{0}], b: [{0}], mut c: [{1}])
  let mut total = tile_zeros([{2}, 32], {1})
  for k in range(0, 4000, 16)
    let right = tile_load(b, [32, 16], [0, k], [32, 4000])
    total = tile_matmul(tile_load(a, [{2}, 16], [0, k], [{2}, 4000]), transpose(right), total)
  end
  tile_store(c, total, [0, 0], [{2}, 32])
end
"""


def product(operand, total, rows=32, **options):
    return Compilation(Source("k.flow", PRODUCT.format(operand, total, rows)), "flow", Options(**options)).artifact()


@pytest.mark.parametrize(
    ("operand", "total", "target", "header", "instruction"),
    [
        ("f16", "f32", "hopper", "6.4 sm_70", "row.col.m16n16k16.f32.f32"),
        ("f16", "f16", "volta", "6.4 sm_70", "row.col.m16n16k16.f16.f16"),
        ("i8", "i32", "turing", "6.4 sm_72", "row.col.m16n16k16.s32.s8.s8.s32"),
        ("bf16", "f32", "ampere", "7.0 sm_80", "row.col.m16n16k16.f32.bf16.bf16.f32"),
        ("f64", "f64", "hopper", "7.0 sm_80", "row.col.m8n8k4.f64.f64.f64.f64"),
        ("bf16", "f32", "turing", "6.4 sm_70", None),
        ("f32", "f32", "hopper", "6.4 sm_70", None),
    ],
)
def test_ptx_is_only_as_new_as_its_products(operand, total, target, header, instruction):
    code = product(operand, total, backend="ptx", target=target, opt=1).code
    text = code.decode()
    assert " ".join(re.findall(r"^\.(?:version|target) (\S+)", text, re.MULTILINE)) == header
    assert set(re.findall(r"wmma\.mma\.sync\.aligned\.(\S+)", text)) == {instruction} - {None}
    if instruction:
        # The sums stay in fragments round the loop, and both operands are aligned as the manual asks.
        assert "wmma.load.c" not in text and set(re.findall(r"\.shared \.align (\d+)", text)) == {"32"}
        if shutil.which("ptxas"):
            ptxas.validate(code)


def test_exported_spirv_needs_no_matrices():
    code, reflection = product("f16", "f32", opt=1)
    assert "cooperative_matrix" not in reflection["features"] and b"vulkan_memory_model" not in code


def test_bytes_that_are_held_as_words_are_not_loaded_as_matrices():
    reflection = product("i8", "i32", opt=0, target="wgpu", resources=_rdna("i8_i32"), hosted=True).reflection
    assert "cooperative_matrix" not in reflection["features"]


def installed(variable, folder, command, is_large=False):
    """The folder that a variable names, or else one that a command fills."""
    if variable in os.environ:
        return Path(os.environ[variable])
    if not shutil.which(command[0]) or subprocess.run(command, capture_output=True).returncode:
        (pytest.skip if is_large else lacking)(f"{variable}, or a {command[0]} that can install it,")
    return folder


_ON_LAVAPIPE = """
import loomc
from loomc.runtime.devices.vulkan.pipelines import Pipelines
from tests.tiles import conftest, test_examples
load, codes = Pipelines.load, []
Pipelines.load = lambda self, device, code, signature: codes.append(code) or load(self, device, code, signature)
examples, device = conftest.import_example(), loomc.device("vulkan")
for name in "f16", "i8":
    test_examples.check_product(examples, device, name, (16, 16, 8), 24)
test_examples.check_attention(examples, device)
assert len(codes) == 3 and all(b"SPV_KHR_cooperative_matrix" in code for code in codes)
for code in codes:
    loomc.backends.spirv_tools.validate(code)
"""


_SQUARED = """
kernel(32) fn main(a: [{0}], mut c: [f32])
  let t = tile_load(a, [16, 16], [0, 0], [16, 16])
  tile_store(c, tile_matmul({0}(tile_matmul(t, t)), t), [0, 0], [16, 16])
end
"""


@pytest.mark.parametrize("as_mma", [True, False])
def test_only_a_driver_that_passes_the_probe_has_its_fragments_taken_apart(as_mma, vulkan, monkeypatch):
    device = vulkan._backend
    limits = device.limits._replace(subgroup_size=32, loop_iterations=0, matrices=("f16_f32_16x16x16",))
    monkeypatch.setattr(device, "limits", limits)
    monkeypatch.setattr(device, "chip", device.chip._replace(driver="NVIDIA"))
    monkeypatch.setattr(device, "_holds_fragments_as_mma", lambda: as_mma)
    variant = loomc.compile(_SQUARED.format("f16"), "flow", opt=1)["main"]._variant
    ir = variant.builds.ir("main", variant.fitted(device), True)
    assert ir.body.find(matrix.MultiplyAddOp) and bool(ir.body.find(matrix.UnpackOp)) == as_mma


@pytest.mark.heavy
def test_lavapipe_26_runs_cooperative_matrices(tmp_path, monkeypatch):
    create = ["micromamba", "create", "-y", "-r", tmp_path, "-p", tmp_path / "env", "-c", "conda-forge"]
    folder = installed("LOOMC_TEST_LAVAPIPE", tmp_path / "env", [*create, "mesa-lavapipe>=26", "spirv-tools>=2026"])
    monkeypatch.setenv("PATH", str(folder / "bin"), os.pathsep)
    monkeypatch.setenv("VK_ICD_FILENAMES", str(next(folder.glob("share/vulkan/icd.d/lvp_icd*.json"))))
    run = subprocess.run([sys.executable, "-c", _ON_LAVAPIPE], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    spirv_tools.validate(product("bf16", "f32", resources=_rdna("bf16_f32")).code)
    for name in "f16", "bf16":
        exposed = Resources(subgroup_size=32, matrices=(f"{name}_f32_16x16x16",), chunks=(name,), exposed=True)
        source = Source("k.flow", _SQUARED.format(name))
        spirv_tools.validate(Compilation(source, "flow", Options(resources=exposed, opt=1)).artifact().code)
    for name in "f32", "f16", "bf16":
        spirv_tools.validate(fragment_probe.assembled(name))


def _rdna(types):
    return Resources(subgroup_size=64, matrices=(f"{types}_16x16x16",))


@pytest.mark.heavy
def test_radv_makes_wmma_instructions_of_them(tmp_path, monkeypatch):
    folder = installed(
        "LOOMC_TEST_MESA", tmp_path, ["sh", ROOT / "tools" / "mesa-compilers.sh", tmp_path], is_large=True
    )
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import mesa

    wanted = {"f16_f32": "f32_16x16x16_f16", "bf16_f32": "f32_16x16x16_bf16", "i8_i32": "i32_16x16x16_iu8"}
    slots = tuple((0, binding, False) for binding in range(3))
    codes = [product(*each.split("_"), target="rdna", resources=_rdna(each)).code for each in wanted]
    chip = mesa.CHIPS["navi31"]._replace(variables={"AMDGPU_GPU_ID": "gfx1201"})
    found = mesa.compile_all(folder, chip, [mesa.Shader(code, slots) for code in codes])
    assert [set(re.findall(r"v_wmma_(\w+)", each.assembly)) for each in found] == [{each} for each in wanted.values()]
