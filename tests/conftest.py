import os
import shutil

import pytest

import loomc
from loomc.driver.compiler import Compilation
from loomc.runtime import DeviceUnavailable
from loomc.runtime.devices.vulkan import VulkanDevice

Compilation.paranoid = True


def lacking(what):
    """A missing tool fails in CI, and elsewhere skips the tests that need it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not available")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["LOOMC_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def spirv_tools():
    if not shutil.which("spirv-val"):
        lacking("spirv-tools")


@pytest.fixture(scope="session")
def validated_vulkan():
    for validate in (True,) if os.environ.get("CI") else (True, False):
        try:
            return loomc.Device(VulkanDevice(validate=validate))
        except DeviceUnavailable as error:
            reason = error
    lacking(f"Vulkan ({reason})")


@pytest.fixture
def vulkan(validated_vulkan):
    """The Vulkan device. The test fails if the validation layer says anything."""
    yield validated_vulkan
    validated_vulkan.synchronize()
    messages = validated_vulkan._backend.messages
    said, messages[:] = list(messages), []
    assert said == []


@pytest.fixture
def reference():
    return loomc.device("reference")


@pytest.fixture
def wgpu():
    try:
        return loomc.device("wgpu")
    except DeviceUnavailable as error:
        lacking(f"wgpu ({error})")


@pytest.fixture(params=["vulkan", "wgpu", "reference"])
def device(request):
    return request.getfixturevalue(request.param)
