"""Every block of code in the manual runs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import loomc
from loomc.cli.main import main
from tests.conftest import CUDA
from tests.docs.manual import PAGES, blocks, languages

#: The first pages that a user meets run on more devices than Vulkan.
_DEVICES = {
    "README.md": ["vulkan", "wgpu", "reference", *CUDA],
    "tutorial.md": ["vulkan", "reference", *CUDA],
    "python.md": ["vulkan", "wgpu", "reference", *CUDA],
    "from-wgpu.md": ["vulkan", "wgpu", *CUDA],
    "arguments.md": ["vulkan", "wgpu", "reference", *CUDA],
    "autotuning.md": ["vulkan", "wgpu", "reference", *CUDA],
    "emitters.md": ["vulkan", "wgpu", "reference", *CUDA],
    "cuda.md": ["cuda"],
    "sass.md": ["cuda"],
}
#: The guides for newcomers quote other systems' code, which is not run.
_FOREIGN = {"cuda", 'python title="Triton"', 'python title="Warp"', 'python title="wgpu-py"'}
_SCRIPTS = [
    pytest.param(page, kind, id=f"{page.name}-{kind}")
    for page in PAGES
    if blocks(page, "python")
    for kind in _DEVICES.get(page.name, ["vulkan", *CUDA])
]


def each_block(language):
    return [
        pytest.param(text, id=f"{page.name}-{at}") for page in PAGES for at, text in enumerate(blocks(page, language))
    ]


def test_every_block_is_of_a_kind_that_is_tested():
    assert set().union(*map(languages, PAGES)) == {"python", "flow", "mlir", "sh", "text", "toml", *_FOREIGN}
    assert all(page.name.startswith("from-") for page in PAGES if languages(page) & _FOREIGN)
    assert all(blocks(page, "python") for page in PAGES if blocks(page, "text"))


@pytest.mark.parametrize(("page", "kind"), _SCRIPTS)
def test_a_pages_python_is_one_script_that_prints_its_text_blocks(page, kind, request, workspace, monkeypatch):
    request.getfixturevalue(kind)
    monkeypatch.setenv("LOOMC_DEVICE", kind)
    script = "\n".join(blocks(page, "python"))
    if "import torch" in script:
        pytest.importorskip("torch", reason="it is a large download")
    assert "assert" in script
    Path("page.py").write_text(script)
    run = subprocess.run([sys.executable, "page.py"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for text in blocks(page, "text"):
        assert re.search(".*".join(map(re.escape, text.split("..."))), run.stdout), run.stdout


@pytest.mark.parametrize("text", each_block("flow"))
def test_flow_runs_and_its_kernels_compile(text, vulkan, workspace):
    Path("page.flow").write_text(text)
    assert main(["run", "page.flow", "--allow-read", "--allow-write"]) == 0
    if re.search(r"^(kernel|fn .*\|>)", text, re.MULTILINE):
        assert len(loomc.compile(text, lang="flow", strict=True)) > 0


@pytest.mark.parametrize("text", each_block("mlir"))
def test_ir_compiles(text):
    assert len(loomc.compile(text, lang="mlir", strict=True)) > 0
