"""The examples in the runtime's pages run, and so does its benchmark."""

import runpy

from loomc.cli.main import main
from tests.test_docs import ROOT, blocks


def test_the_python_blocks_run_as_one_script(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOMC_DEVICE", "reference")
    (script := tmp_path / "script.py").write_text("\n".join(blocks(ROOT / "docs" / "runtime.md", "python")))
    assert runpy.run_path(str(script))["pool"].closed


def test_the_flow_block_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOMC_DEVICE", "reference")
    (text,) = blocks(ROOT / "docs" / "run-looms.md", "flow")
    (script := tmp_path / "script.flow").write_text(text)
    assert "assert" in text and main(["run", str(script)]) == 0


def test_the_benchmark_checks_its_chains(monkeypatch, capsys):
    monkeypatch.setenv("LOOMC_DEVICE", "reference")
    monkeypatch.setattr("sys.argv", ["runtime_looms.py", "--small"])
    runpy.run_path(str(ROOT / "benchmarks" / "runtime_looms.py"), run_name="__main__")
    assert "build 200 dispatches from .flow" in capsys.readouterr().out
