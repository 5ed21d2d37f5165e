import pytest

from loomc.driver.compiler import Compilation
from tests.llm.oracle import Tiny


@pytest.fixture(autouse=True)
def unverified(monkeypatch):
    """Verifying these long kernels after every pass would take most of the tests' time."""
    monkeypatch.setattr(Compilation, "paranoid", False)


@pytest.fixture(scope="package")
def tiny():
    return Tiny()


@pytest.fixture(scope="package")
def path(tiny, tmp_path_factory):
    return tiny.write(tmp_path_factory.mktemp("llm") / "tiny.gguf")
