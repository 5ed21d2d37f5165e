"""The scripts in cases/python check their own results, on the default device."""

import os
import subprocess
import sys

import pytest

from tests.conftest import CUDA, ROOT, need

SCRIPTS = sorted(map(str, (ROOT / "tests" / "cases" / "python").glob("*.py")))
#: They share one process, which is quicker than one each.
DRIVER = "import runpy, sys\nfor each in sys.argv[1:]: print(each); runpy.run_path(each, run_name='__main__')"


@pytest.mark.parametrize("kind", ["vulkan", "reference", *CUDA])
def test_the_scripts_pass(kind, validated_vulkan):
    if kind == "vulkan":
        need(validated_vulkan, "int64", "f64")
    environment = os.environ | {"LOOMC_DEVICE": kind}
    run = subprocess.run(
        [sys.executable, "-c", DRIVER, *SCRIPTS], env=environment, capture_output=True, text=True, timeout=300
    )
    assert (run.returncode, run.stdout.splitlines()) == (0, SCRIPTS), run.stderr
