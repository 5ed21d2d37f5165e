"""Damaged source gets a message, never a traceback."""

import random

import pytest

from loomc.support import limits
from tests.conftest import ROOT
from tools.mutate import compiles, mutate


@pytest.mark.parametrize("pattern", ["tests/cases/*/*.wgsl", "examples/*.flow", "test/lit/passes/*/*.mlir"])
def test_mutants_compile_or_are_refused(pattern, monkeypatch):
    monkeypatch.setattr(limits, "FLOW_STEPS", 100_000)
    paths, rng = sorted(ROOT.glob(pattern)), random.Random(5)
    texts = [path.read_text() for path in paths]
    outcomes = [compiles(str(paths[i]), mutate(texts[i], texts, rng)) for i in rng.choices(range(len(paths)), k=200)]
    assert set(outcomes) == {True, False}
