"""Finding, opening and closing devices, and leaving the interpreter."""

import gc
import os
import subprocess
import sys
import threading

import pytest
from numpy.testing import assert_array_equal

from loomc.runtime import DeviceError, DeviceUnavailable
from loomc.runtime.devices import list_devices, open_device
from tests.conftest import ROOT
from tests.runtime.kernels import ONE, download, load_step, random_words, u32, upload


def python(script, **environment):
    root = str(ROOT)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([root, *sys.path]), **environment}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment, timeout=120)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout.strip()


def test_importing_loads_no_driver():
    script = "import sys, loomc.runtime.devices; print({'vulkan', 'cuda.bindings', 'wgpu', 'cffi'} & set(sys.modules))"
    assert python(script) == "set()"


@pytest.mark.parametrize("hide", ["", "sys.modules['vulkan'] = None"], ids=["driver", "package"])
def test_nothing_is_available(hide, tmp_path):
    script = f"""
import sys
sys.modules['wgpu'] = sys.modules['cuda'] = None
{hide}
from loomc.runtime import DeviceUnavailable
from loomc.runtime.devices import list_devices, open_device
print(list_devices())
for kind in 'vulkan', 'cuda', 'wgpu':
    try:
        open_device(kind)
    except DeviceUnavailable:
        print(kind)
"""
    nowhere = str(tmp_path / "none.json")
    said = python(script, VK_DRIVER_FILES=nowhere, VK_ICD_FILENAMES=nowhere)
    assert said.split() == ["[]", "vulkan", "cuda", "wgpu"]


def test_the_default_device_is_listed_first(device):
    listed = [each for each in list_devices() if each.kind == device.kind]
    assert (listed[0].number, listed[0].name, listed[0].is_gpu) == (0, device.name, device.is_gpu)
    for index in (-1, len(listed)):
        with pytest.raises(DeviceUnavailable, match=f"device {index}"):
            open_device(device.kind, index)


def test_an_unknown_kind():
    with pytest.raises(DeviceUnavailable, match="'abacus': choose from vulkan, cuda, wgpu"):
        open_device("abacus")


def test_a_closed_device_refuses_work(device, fresh):
    device = fresh(device.kind)
    step, buffers = load_step(device), [device.allocate(256), device.allocate(256)]
    recording = device.record(lambda: device.clear(buffers[0]))
    device.replay(recording)
    device.dispatch(step, buffers, u32(1), ONE)
    device.close()
    device.close()
    for call in (
        lambda: device.allocate(4),
        lambda: device.dispatch(step, buffers, u32(1), ONE),
        lambda: device.replay(recording),
        lambda: download(buffers[0]),
        lambda: load_step(device),
        device.synchronize,
    ):
        with pytest.raises(DeviceError, match="closed"):
            call()


def test_closing_under_other_threads(device, fresh):
    device = fresh(device.kind)
    started, endings = threading.Barrier(5), []

    def work():
        data = random_words(1 << 18)
        step, buffers = load_step(device), [upload(device, data), upload(device, data)]
        started.wait()
        try:
            while True:
                device.write(buffers[1], data)
                device.dispatch(step, buffers, u32(0), ONE)
                download(buffers[1])
        except DeviceError as error:
            endings.append(str(error))

    threads = [threading.Thread(target=work, daemon=True) for _ in range(4)]
    for thread in threads:
        thread.start()
    started.wait()
    device.close()
    for thread in threads:
        thread.join()
    assert endings == ["the device is closed"] * 4


def test_a_buffer_keeps_its_device_and_then_lets_it_go(fresh):
    fresh()
    before = set(threading.enumerate())
    buffer = upload(open_device("vulkan"), random_words(8))
    gc.collect()
    assert_array_equal(download(buffer), random_words(8))
    (thread,) = set(threading.enumerate()) - before
    del buffer
    gc.collect()
    thread.join(60)
    assert not thread.is_alive()


def test_exit_with_work_in_flight(device):
    script = f"""
from loomc.runtime.devices import open_device
from tests.runtime.kernels import load_step, u32
device = open_device({device.kind!r})
step, buffers = load_step(device), [device.allocate(1 << 20) for _ in range(2)]
device.write(buffers[0], bytes(1 << 20))
recording = device.record(lambda: [device.dispatch(step, buffers, u32(3), (4096, 1, 1)) for _ in range(20)])
device.replay(recording)
device.dispatch(step, buffers, u32(3), (4096, 1, 1))
print("issued")
"""
    assert python(script) == "issued"
