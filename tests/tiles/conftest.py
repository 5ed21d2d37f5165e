import importlib
import sys

import pytest

import loomc
from loomc.jit.reference import ReferenceDevice
from loomc.support import resources
from tests.conftest import CUDA, ROOT


def import_example():
    sys.path.insert(0, str(ROOT / "examples"))
    try:
        return importlib.import_module("tile_kernels")
    finally:
        del sys.path[0]


@pytest.fixture(scope="session")
def examples():
    return import_example()


def reference_with(**limits):
    backend = ReferenceDevice()
    backend.limits = backend.limits._replace(**limits)
    return loomc.Device(backend)


@pytest.fixture(scope="session")
def tensor_cores():
    """The reference device with PTX's matrices, so that it checks that lowering's results, races and bounds."""
    return reference_with(matrices=resources.for_backend("ptx", "hopper").matrices)


@pytest.fixture(params=["vulkan", "reference", *CUDA])
def target(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def hopper():
    """The reference device with all that an H100 has through CUDA: asynchronous copies, `wgmma` and `mma`."""
    device = reference_with(matrices=resources.for_backend("ptx", "hopper").matrices, workgroup_bytes=227 << 10)
    device._backend.chip = device._backend.chip._replace(device=90, driver="CUDA")
    return device


@pytest.fixture(scope="session")
def exposed():
    """The reference device with what NVIDIA has through Vulkan: fragments whose layout is known."""
    device = reference_with(matrices=resources.for_backend("ptx", "hopper").matrices, workgroup_bytes=48 << 10)
    device._backend.chip = device._backend.chip._replace(driver="NVIDIA")
    return device


@pytest.fixture(params=["exposed", *["vulkan"] * bool(CUDA)])
def by_fragments(request):
    """Where there is CUDA, Vulkan is NVIDIA's too."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["hopper", *CUDA])
def pipelined(request):
    return request.getfixturevalue(request.param)
