import pytest

from loomc.ir.verifier import verify
from loomc.passes.lower.differentiate import DifferentiatePass


@pytest.fixture(autouse=True)
def verified(monkeypatch):
    """Only the adjoint is verified, since each gradient takes several builds."""

    def apply(self, ctx, op, unverified=DifferentiatePass.apply):
        unverified(self, ctx, op)
        verify(op)

    monkeypatch.setattr(DifferentiatePass, "apply", apply)
