import gc
import inspect
import os
import re
import shutil
import subprocess
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import loomc
from loomc.driver.compiler import Compilation
from loomc.runtime import DeviceUnavailable
from loomc.runtime.devices.vulkan import VulkanDevice

ROOT = Path(__file__).parents[1]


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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skips a test if loomc refuses its kernel for a feature that the Vulkan driver really lacks."""
    try:
        return (yield)
    except (Exception, pytest.fail.Exception) as error:
        # `pytest.warns` puts its own failure in place of the refusal.
        said = str(error.__context__ if isinstance(error, pytest.fail.Exception) else error)
        refusal = re.match(r"kernel '\w+' needs ([\w, ]+), which (.+?) lacks", said)
        if refusal or "without 16-bit storage it needs" in said:
            with closing(VulkanDevice()) as unpatched:
                if not refusal or refusal[2] == unpatched.name:
                    need(unpatched, *(refusal[1].split(", ") if refusal else ["storage16"]))
        raise


def run_mpi(arguments, **environment):
    """On this machine alone, whoever the user is and however few its cores."""
    if not shutil.which("mpirun") or not find_spec("mpi4py"):
        lacking("mpirun with mpi4py")
    settings = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", **environment}
    settings |= {"OMPI_MCA_rmaps_base_oversubscribe": "1", "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
    settings |= {"OMPI_MCA_mpi_yield_when_idle": "1", "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "^tcp,openib,ofi,uct"}
    return subprocess.run(
        ["mpirun", *arguments], env=os.environ | settings, capture_output=True, text=True, timeout=300
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "heavy: needs a slow tool, so `make test-heavy` runs it and not `make test`")


def _is_heavy(item):
    """The manual's tests, the language models' and the fuzzer's, and those that take the wgpu device, start ptxas,
    mpirun or a simulator, or build the wheel.
    """
    return (
        re.search(
            r"^tests/(docs/|cosim/|lib/llm/|driver/test_differential)|wgpu|naga|ptxas", item.nodeid
        )  # its file, its name or a parameter
        or not {"wgpu", "installed"}.isdisjoint(item.fixturenames)
        or "run_mpi" in inspect.unwrap(item.function).__code__.co_names
    )


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in filter(_is_heavy, items):
        item.add_marker("heavy")


def pytest_collection_finish():
    # Or else each full collection, which many tests ask for, would search every module and every test's parameters.
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """It is new for each run, and its workers share it."""
    folder = tmp_path_factory.getbasetemp()
    os.environ["LOOMC_CACHE"] = str((folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "cache")


@pytest.fixture(autouse=True)
def verified(request, monkeypatch):
    """The IR is verified after every pass, except in the tests of libraries, where that would take most of the time."""
    monkeypatch.setattr(Compilation, "paranoid", not request.node.nodeid.startswith(("tests/docs/", "tests/lib/")))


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
def host(wgpu):
    """Dispatches through wgpu with the automatic layout, and gives back each buffer."""
    device = wgpu._backend._device

    def run(code, *arrays, groups=(1,), entry="main", constants=None):
        stage = {"module": device.create_shader_module(code=code), "entry_point": entry, "constants": constants or {}}
        pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
        buffers = [device.create_buffer_with_data(data=each, usage="STORAGE|UNIFORM|COPY_SRC") for each in arrays]
        entries = [{"binding": at, "resource": {"buffer": each}} for at, each in enumerate(buffers)]
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries))
        compute.dispatch_workgroups(*groups)
        compute.end()
        device.queue.submit([encoder.finish()])
        return [np.frombuffer(device.queue.read_buffer(x), y.dtype) for x, y in zip(buffers, arrays, strict=True)]

    return run


@pytest.fixture
def cuda():
    if not CUDA:
        pytest.skip("it needs an NVIDIA GPU")
    return loomc.device("cuda")


@pytest.fixture(params=["vulkan", *CUDA])
def native(request):
    """The devices whose drivers get loomc's code as it is."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["vulkan", "wgpu", *CUDA])
def driver(request):
    """The devices that have a compiler of their own."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=KINDS)
def device(request):
    return request.getfixturevalue(request.param)
