"""The examples in the runtime's pages run, and so does its benchmark."""

import runpy

import pytest

from loomc.cli.main import main
from tests.test_docs import ROOT, blocks


def test_the_python_blocks_run_as_one_script(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOMC_DEVICE", "reference")
    (script := tmp_path / "script.py").write_text("\n".join(blocks(ROOT / "docs" / "runtime.md", "python")))
    assert runpy.run_path(str(script))["pool"].closed


@pytest.mark.parametrize("text", blocks(ROOT / "docs" / "run-looms.md", "flow"), ids=("looms", "checkpoint"))
def test_the_flow_blocks_run(text, tmp_path, monkeypatch, vulkan):
    monkeypatch.setenv("LOOMC_DEVICE", "vulkan")
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "script.flow").write_text(text)
    assert "assert" in text and main(["run", str(script), "--allow-read", "--allow-write"]) == 0


def test_the_benchmark_checks_its_chains(monkeypatch, capsys):
    monkeypatch.setenv("LOOMC_DEVICE", "reference")
    monkeypatch.setattr("sys.argv", ["runtime_looms.py", "--small"])
    runpy.run_path(str(ROOT / "benchmarks" / "runtime_looms.py"), run_name="__main__")
    assert "build 200 dispatches from .flow" in capsys.readouterr().out
