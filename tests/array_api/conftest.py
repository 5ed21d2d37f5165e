import numpy as np
import pytest

import loomc
from loomc.driver.compiler import Compilation
from loomc.jit.kernel import Kernel


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(autouse=True)
def verified(monkeypatch):
    """As in the tests of libraries, verifying the IR after every pass would take most of the time."""
    monkeypatch.setattr(Compilation, "paranoid", False)


@pytest.fixture
def launches(monkeypatch):
    """Each kernel that is launched from now on, with its arguments."""
    seen, launch = [], Kernel._launch
    monkeypatch.setattr(
        Kernel, "_launch", lambda self, args, *rest: seen.append((self, args)) or launch(self, args, *rest)
    )
    return seen


def same(found, expected, ulps=0, label=""):
    assert isinstance(found, loomc.DeviceArray), label
    found, expected = found.numpy(), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), label
    if expected.dtype.name == "bfloat16":
        found, expected = found.astype("f4"), expected.astype("f4")
    if ulps and expected.dtype.kind == "f":
        limits = np.finfo(expected.dtype)
        np.testing.assert_allclose(found, expected, rtol=ulps * limits.eps, atol=limits.tiny, err_msg=label)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=label)
