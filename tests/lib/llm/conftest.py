import pytest

from tests.lib.llm.oracle import Tiny


@pytest.fixture(scope="package")
def tiny():
    return Tiny()


@pytest.fixture(scope="package")
def path(tiny, tmp_path_factory):
    return tiny.write(tmp_path_factory.mktemp("llm") / "tiny.gguf")
