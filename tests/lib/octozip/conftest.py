import warnings

import pytest

from loomc.lib import octozip


@pytest.fixture(autouse=True)
def no_warnings():
    """A block that is encoded wrongly is stored as it is, with a warning, so it would pass every other check."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        yield


@pytest.fixture
def squeeze(native):
    """Compresses one array, and gives its entry."""
    return lambda values, **options: octozip.compress({"x": values}, device=native, **options)["x"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.octozip"
