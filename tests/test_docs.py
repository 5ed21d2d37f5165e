"""The code in the docs runs."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import loomc
from loomc import limits, passes
from loomc.cli import opt
from loomc.cli.main import main
from tests.conftest import KINDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/python.md", "docs/precision.md"])
def test_python_blocks_run_as_one_script(request, page, kind, tmp_path):
    request.getfixturevalue(kind)
    script = tmp_path / "script.py"
    script.write_text("\n".join(blocks(ROOT / page, "python")))
    assert "assert" in script.read_text()
    environment = os.environ | {"LOOMC_DEVICE": kind}
    run = subprocess.run([sys.executable, script], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_the_example_on_a_tensor_runs(request, cuda, tmp_path):
    pytest.importorskip("torch", reason="it is a large download")
    test_python_blocks_run_as_one_script(request, "docs/cuda.md", "cuda", tmp_path)


@pytest.mark.parametrize(
    ("language", "text"),
    [(language, text) for page in PAGES for language in ("flow", "mlir") for text in blocks(page, language)],
    ids=lambda value: value[:20],
)
def test_kernels_compile(language, text):
    assert len(loomc.compile(text, lang=language, strict=True)) > 0


@pytest.mark.parametrize(
    "line",
    [line for page in PAGES for text in blocks(page, "sh") for line in text.splitlines() if line.startswith("loomc")],
)
def test_commands_succeed(line, tmp_path, monkeypatch):
    for name in ("examples", "benchmarks"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    command, *args = shlex.split(line, comments=True)
    assert {"loomc": main, "loomc-opt": opt.main}[command](args) == 0


def test_links_lead_somewhere():
    links = [(page, target) for page in PAGES for target in re.findall(r"\]\(([\w./]+)[)#]", page.read_text())]
    assert [link for link in links if not (link[0].parent / link[1]).exists()] == []


def test_every_limit_and_pass_is_listed():
    figures = {f"{value:,}" for name, value in vars(limits).items() if name.isupper() and "BYTES" not in name}
    assert figures <= set(re.findall(r"\d[\d,]*", (ROOT / "docs" / "limits.md").read_text()))
    assert set(passes.NAMES) <= set(re.findall(r"`([a-z0-9-]+)`", (ROOT / "docs" / "passes.md").read_text()))
