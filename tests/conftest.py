import os
import shutil
from importlib import import_module

import pytest

import loomc
from loomc.driver.compiler import Compilation
from loomc.runtime import DeviceUnavailable
from loomc.runtime.devices.vulkan import VulkanDevice

Compilation.paranoid = True


def _has_cuda():
    try:
        return bool(import_module("loomc.runtime.devices.cuda").describe())
    except DeviceUnavailable:
        return False


#: The cuda device joins the others where there is an NVIDIA GPU.
CUDA = ["cuda"] * _has_cuda()
KINDS = ["vulkan", "wgpu", "reference", *CUDA]


def lacking(what):
    """A missing tool fails in CI, and elsewhere skips the tests that need it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not available")


def need(device, *features):
    if missing := set(features) - device.features:
        pytest.skip(f"the device lacks {', '.join(sorted(missing))}")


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


@pytest.fixture
def cuda():
    if not CUDA:
        pytest.skip("it needs an NVIDIA GPU")
    return loomc.device("cuda")


@pytest.fixture(params=["vulkan", *CUDA])
def native(request):
    """The devices whose drivers get loomc's code as it is."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=KINDS)
def device(request):
    return request.getfixturevalue(request.param)
