import pytest

import loomc
from tests.conftest import CUDA
from tools.sass_device import InterpreterDevice


@pytest.fixture(scope="session")
def interpreter():
    return loomc.Device(InterpreterDevice())


@pytest.fixture
def devices(interpreter):
    """A test goes through them in order, so a GPU gets only code that has been right in the interpreter."""
    return [interpreter, *(loomc.device(kind, assembler="loomc") for kind in CUDA)]
