"""Every command in the manual runs, with small files for its operands and flags that shorten it."""

import io
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from loomc.cli import opt
from loomc.cli.main import SUBCOMMANDS, main
from tests.conftest import run_mpi
from tests.docs.manual import ROOT, commands

_BRIEFLY = " --small --only transpose --batches 1 --batch-ms 0.1 --no-roofline --peers loomc,glslang"
#: Patterns and their replacements, which apply in turn.
_REWRITES = {
    rf"^loomc ({'|'.join(SUBCOMMANDS)})(?<!devices)$": r"\g<0> --help",
    r"^loomc( check)? FILE\S*": r"loomc\1 examples/saxpy.flow",
    r"^xdsl-opt": "python -m xdsl.tools.xdsl_opt",
    r"FILE.flow": "examples/smoothing.flow",
    r"^loomc zip IN": "loomc zip field.npy -o out",
    r"field.npy.octozip": "packed.octozip",
    r"^loomc unzip IN": "loomc unzip packed.octozip -o out",
    r"^(loomc chat|python examples/agents_vote.py) MODEL": r"\1 model.gguf",
    r"^loomc chat \S*[./].*": r"\g<0> --max-tokens 3",
    r"sieve.flow": r"\g<0> -D LIMIT=100000",
    r"\bFOLDER\b": "shaders",
    r"\bTEXT\b|\bCODE\b": "text.txt",
    r"beta_scan.py": r"\g<0> --dims 2 2 2 2 --betas 6 --trajectories 2",
    r"^python examples/(?!beta_scan).*": r"\g<0> --small",
    r"run.py --passes": r"\g<0> unroll",
    r"benchmarks/run.py.*": rf"\g<0>{_BRIEFLY}",
    r"vendors.py .*": "vendors.py --help",
    r"chart.py FILE": "chart.py figures.json",
    r"compile_time.py.*": r"\g<0> --runs 1 --lines 2",
    r"--physics N --precision P": "--physics 2 --precision f64",
    r"octozip.py FILE...": "octozip.py field.npy --side 32",
    r"^python benchmarks/(?!chart|compile_time|llm|run.py|weights).*": r"\g<0> --small",
    r"write 7b": "write small",
    r"(?<!small )\b(7b|70b|F16|Q4_0).gguf|llm.py (\w+) FILE": lambda found: re.sub(r"\S+$", "model.gguf", found[0]),
    r" --devices vulkan cuda": "",
    r"llm.py (stream|speculate) .*": r"\g<0> --tokens 2",
    r"llm.py quantize MODEL.*": "llm.py quantize model.gguf text.txt --context 8",
    r"llm.py perplexity .*": r"\g<0> --context 16",
    r"weights.py MODEL(.*)": r"weights.py folder\1 --tokens 64 --window 32",
    r"(fabric|gradients) --count 20000": r"\1 --count 1",
    r"^loomc cosim FILE...": "loomc cosim examples/saxpy.flow",
    r"--count 20000": "--count 2 --jobs 1",
    r"shrink SEED": "shrink 1",
    r"(tools.accuracy)(.*)": r"\1 exp\2 --points 100 --jobs 1",
    r"tools.mutate .*": r"\g<0> --seconds 0.3",
}
#: There is nothing to shrink where all agree.
_FAILURES = {"python -m tools.fuzz.shrink SEED": "every way of running it agrees"}


def starting(*programs):
    return [line for line in commands() if line.split()[0] in programs]


def status_of(words, monkeypatch):
    program, *args = words
    if args[0] == "-m":
        return subprocess.run([sys.executable, *args]).returncode
    try:
        if program != "python":
            return {"loomc": main, "loomc-opt": opt.main}[program](args)
        monkeypatch.syspath_prepend(Path(args[0]).resolve().parent)
        monkeypatch.setattr(sys, "argv", args)
        runpy.run_path(args[0], run_name="__main__")
    except SystemExit as ending:
        return ending.code or 0
    return 0


def test_every_command_is_of_a_kind_that_is_tested():
    assert commands() == starting("loomc", "loomc-opt", "xdsl-opt", "python", "mpirun", "make", "pip")


@pytest.mark.parametrize("line", starting("loomc", "loomc-opt", "xdsl-opt", "python"))
def test_it_succeeds(line, vulkan, spirv_tools, workspace, request, monkeypatch, capfd):
    shortened = line
    for pattern, replacement in _REWRITES.items():
        shortened = re.sub(pattern, replacement, shortened)
    if "HuggingFaceTB/" in shortened:
        request.getfixturevalue("downloads")
    if "torch_layer.py" in line:
        pytest.importorskip("torch", reason="it is a large download")
    if "weights.py" in line:
        pytest.importorskip("transformers", reason="it and torch are large downloads")
    if "chart.py" in line:
        assert status_of(f"python benchmarks/run.py --json figures.json{_BRIEFLY}".split(), monkeypatch) == 0
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Hello\n")))
    status, said = status_of(shlex.split(shortened), monkeypatch), "".join(capfd.readouterr())
    assert _FAILURES[line] in said if line in _FAILURES else status == 0, f"{shortened}\n{said}"


@pytest.mark.parametrize("line", starting("mpirun"))
def test_ranks_succeed(line, workspace):
    run = run_mpi([sys.executable if word == "python" else word for word in line.split()[1:]])
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("line", starting("make"))
def test_ci_makes_it(line):
    assert line in (ROOT / ".ci" / "run").read_text().splitlines()


@pytest.mark.parametrize("line", starting("pip"))
def test_pip_is_given_this_project_and_extras_that_it_has(line):
    """`make` installs it in the same way, and test_packaging.py builds it."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert shlex.split(line) in [["pip", "install", f".{extra}"] for extra in ["", *(f"[{each}]" for each in extras)]]
