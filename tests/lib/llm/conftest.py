import pytest

from tests.lib.llm.oracle import Tiny


@pytest.fixture(scope="package")
def tiny():
    return Tiny()


@pytest.fixture(scope="package")
def path(tiny, tmp_path_factory):
    return tiny.write(tmp_path_factory.mktemp("llm") / "tiny.gguf")


@pytest.fixture
def untiled(monkeypatch):
    """Then a model needs the same memory on every device."""
    monkeypatch.setattr("loomc.lib.llm._model.has_tensor_cores", lambda device: False)
