import pytest

from loomc import backends, passes
from loomc.dialects import arith, registry
from loomc.driver import pipeline, plugins
from loomc.frontends.kernels import intrinsics
from loomc.frontends.typed.builtins import BUILTINS
from loomc.passes.lower.expand_ops import LOWERINGS


@pytest.fixture(autouse=True)
def forgetting(monkeypatch):
    """What a test registers is gone after it."""
    tables = [registry.OPS, arith.OPS, LOWERINGS, BUILTINS, intrinsics.SHARED, intrinsics.NAMES, passes.ADDED]
    saved = [(table, table.copy()) for table in (*tables, backends.ADDED)]
    monkeypatch.setattr(pipeline, "EXTENSIONS", {point: [] for point in pipeline.EXTENSIONS})
    monkeypatch.setattr(plugins, "_token", plugins._token)
    yield
    for table, contents in saved:
        table.clear()
        table.update(contents)
