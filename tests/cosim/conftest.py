import re
import shutil
from importlib.util import find_spec

import pytest

from loomc.cosim import Simulator, write_rtl
from loomc.runtime import Session
from tests.conftest import lacking


@pytest.fixture(scope="package", autouse=True)
def verilator():
    if not (shutil.which("verilator") and find_spec("esiaccel") and find_spec("pycde")):
        lacking("Verilator with esiaccel and pycde")


@pytest.fixture(scope="package")
def faulty_rtl(tmp_path_factory):
    """A fabric without host memory, whose `xor` is an `or`. So one build serves two purposes."""
    folder = tmp_path_factory.mktemp("rtl")
    write_rtl(folder, host_memory=False)
    text, count = re.subn(r"\boperand_a \^ operand_b\b", "operand_a | operand_b", (folder / "Core.sv").read_text())
    assert count == 1
    (folder / "Core.sv").write_text(text)
    return folder


@pytest.fixture
def simulator():
    """A simulator keeps a core busy, so none outlives its test."""
    with Simulator() as running:
        yield running


@pytest.fixture
def session(simulator):
    with Session(simulator.address, timeout=60) as opened:
        yield opened
