"""The example plug-in, installed by pip, in processes that never import it themselves."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT

WGSL = """@group(0) @binding(0) var<storage, read_write> x: array<u32>;
const_assert grayCode(2u) == 3u;
@compute @workgroup_size(1) fn main() { x[1] = swapIn(&x[0], grayCode(x[0])) * 2; }"""

SCRIPT = """
import numpy as np
import loomc

@loomc.jit
def in_python(x: loomc.Array[loomc.u32]):
    x[1] = loomc.swap_in(x[0], loomc.gray_code(x[0])) * 2

flow = "kernel fn main(mut x: [u32])\\\\nx[1] = swap_in(x[0], gray_code(x[0])) * 2\\\\nend"
for device in ("vulkan", "reference"):
    for kernel in (in_python, loomc.compile(flow, "flow")["main"], loomc.load("k.wgsl")["main"]):
        x = np.uint32([6, 0])
        kernel(x, threads=1, device=device)
        print(x.tolist())
""".replace("\\\\n", "\\n")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    work = tmp_path_factory.mktemp("plugin")
    shutil.copytree(ROOT / "examples" / "plugin", work / "source")
    flags = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target", work / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, work / "source"], check=True, capture_output=True)
    return work / "site"


@pytest.fixture
def python(built, tmp_path):
    """Runs Python with a copy of the plug-in and a cache of its own."""
    shutil.copytree(built, tmp_path / "site")
    (tmp_path / "k.wgsl").write_text(WGSL)
    search = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    settings = {"PYTHONPATH": search, "LOOMC_CACHE": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}

    def run(*args, status=0):
        done = subprocess.run(
            [sys.executable, *args], cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return run


def edit(folder, old, new):
    path = folder / "site" / "loomc_example" / "__init__.py"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_every_language_has_its_builtins_and_an_edit_takes_effect(python, tmp_path, vulkan):
    (tmp_path / "script.py").write_text(SCRIPT)
    assert python("script.py").splitlines() == [f"[{6 ^ 6 >> 1}, 12]"] * 6
    edit(tmp_path, "op.args[0], 1))", "op.args[0], 2))")
    assert python("script.py").splitlines() == [f"[{6 ^ 6 >> 2}, 12]"] * 6


def test_its_pass_and_its_back_end_run(python):
    counts = json.loads(python("-m", "loomc", "k.wgsl", "--emit", "census"))["main"]
    assert ("loom.add" in counts, counts["loom.xor"], "loom.mul" in counts) == (True, 1, False)


def test_a_cached_build_imports_neither_it_nor_the_compiler(python):
    script = "import sys; from loomc.cli.main import main; main(['k.wgsl'])"
    script += "; print({'xdsl', 'loomc_example'} & {*sys.modules})"
    assert [python("-c", script).count("'") for _ in range(2)] == [4, 0]


def test_the_tools_read_its_ops_and_run_its_pass(python, tmp_path):
    opt = "import sys; from loomc.cli.opt import main; sys.exit(main())"
    (tmp_path / "k.mlir").write_text(python("-c", opt, "k.wgsl", "-p", "double-by-adding"))
    printed = python("-m", "xdsl.tools.xdsl_opt", "k.mlir", "-p", "cse,dce")
    assert ("example.swap(" in printed, "example.gray(" in printed, "loom.mul" in printed) == (True, True, False)


def test_one_that_fails_to_load_is_named(python, tmp_path):
    edit(tmp_path, "import json", "import no_such_module")
    said = python("-m", "loomc", "k.wgsl", status=1)
    assert "the plug-in 'example' cannot be loaded: ModuleNotFoundError" in said and "Traceback" not in said
    assert "__init__.py:5\n" in said


def test_two_whose_entry_points_share_a_name_both_load(python, tmp_path):
    (metadata := tmp_path / "site" / "other-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: other\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("[loomc.plugins]\nexample = other\n")
    (tmp_path / "site" / "other.py").write_text("print('loaded')")
    for _ in range(2):
        assert python("-m", "loomc", "k.wgsl", "--emit", "census").startswith('loaded\n{\n  "main"')
        (tmp_path / "k.wgsl").write_text(WGSL + "\n")
