from __future__ import annotations

import os

import pytest

from loomc.runtime import DeviceUnavailable
from loomc.runtime.devices import open_device
from tests.conftest import CUDA


def _missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def _open(kind, **options):
    try:
        if kind != "vulkan":
            return open_device(kind)
        from loomc.runtime.devices.vulkan import VulkanDevice
        from loomc.runtime.devices.vulkan.instance import has_validation_layer

        if os.environ.get("CI") and not has_validation_layer():
            pytest.fail("the Vulkan validation layer is not installed")
        return VulkanDevice(**{"validate": has_validation_layer(), **options})
    except DeviceUnavailable as error:
        _missing(str(error))


def _assert_silent(device):
    messages = getattr(device, "messages", [])
    said = messages.copy()
    messages.clear()
    assert not said


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOMC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="package", params=["vulkan", "wgpu", *CUDA])
def shared_device(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOOMC_CACHE", str(tmp_path_factory.mktemp("cache")))
        device = _open(request.param)
    yield device
    # The layer reports leaked objects when the device is destroyed.
    device.close()
    _assert_silent(device)


@pytest.fixture
def device(shared_device):
    """A device of each kind, shared between tests."""
    yield shared_device
    shared_device.synchronize()
    _assert_silent(shared_device)


@pytest.fixture
def takes_spirv(device):
    if device.kind == "cuda":
        pytest.skip("its kernels are SPIR-V")


@pytest.fixture
def fresh(cache_folder):
    """Opens devices that belong to one test."""
    opened = []

    def open_one(kind="vulkan", **options):
        opened.append(_open(kind, **options))
        return opened[-1]

    yield open_one
    for each in opened:
        each.close()
        _assert_silent(each)
