"""Fences, indirect dispatch and mapped memory."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from loomc.runtime import DeviceError, DeviceLost
from loomc.runtime.devices.vulkan import api, queue
from tests.runtime.devices.test_vulkan import Driver
from tests.runtime.kernels import ONE, download, load_step, random_words, u32, upload


def test_a_fence_tells_when_work_is_done(device):
    step, x = load_step(device), random_words(64)
    buffers = [upload(device, x), upload(device, x)]
    fences = []
    for _ in range(3):
        device.dispatch(step, buffers, u32(2), ONE)
        fences.append(device.fence())
    assert fences[-1].wait(60)
    assert all(each.wait(0) and each.wait() for each in fences)
    assert device.fence().wait()
    assert_array_equal(download(buffers[1]), x * 15)
    with pytest.raises(DeviceError, match="while recording"):
        device.record(device.fence)


@pytest.mark.parametrize("timeout", [0, 0.01])
def test_a_wait_gives_up_and_can_be_repeated(fresh, monkeypatch, timeout):
    device = fresh()
    device.clear(device.allocate(256))
    fence = device.fence()
    with monkeypatch.context() as patch:
        busy = Driver(vkWaitForFences=lambda *_: api.vk.VK_TIMEOUT, vkGetFenceStatus=lambda *_: api.vk.VK_NOT_READY)
        patch.setattr(queue, "lib", busy)
        assert not fence.wait(timeout)
    assert fence.wait()


def test_a_fence_reports_a_lost_device(fresh, monkeypatch):
    device = fresh()
    device.clear(device.allocate(256))
    fence = device.fence()
    with monkeypatch.context() as patch, pytest.raises(DeviceLost):
        patch.setattr(queue, "lib", Driver(vkWaitForFences=lambda *_: api.vk.VK_ERROR_DEVICE_LOST))
        fence.wait(0)


def test_stamps_follow_one_clock(device):
    buffer = device.allocate(1 << 16)
    first, second = (device.stamps(lambda: device.clear(buffer)) for _ in range(2))
    assert 0 < first[0] <= first[1] <= second[0] <= second[1]


@pytest.mark.parametrize("recorded", [False, True])
def test_an_indirect_dispatch_reads_what_a_kernel_wrote(device, recorded):
    step, x = load_step(device), random_words(256)
    buffers = [upload(device, x), upload(device, x)]
    counts, grid = upload(device, np.uint32([9, 2, 1, 1])), upload(device, np.zeros(4, np.uint32))

    def work():
        device.dispatch_indirect(step, buffers, u32(5), grid, 4)
        device.dispatch(step, [counts, grid], u32(0), ONE)
        device.dispatch_indirect(step, buffers, u32(2), grid, 4)
        device.clear(grid)

    device.replay(device.record(work)) if recorded else work()
    assert_array_equal(download(buffers[1]), np.where(np.arange(256) < 128, x * 3, x))


@pytest.mark.parametrize(("offset", "message"), [(2, "multiple of 4"), (8, "do not fit"), (-4, "do not fit")])
def test_the_counts_must_lie_in_their_buffer(device, offset, message):
    buffers = [device.allocate(256), device.allocate(256)]
    with pytest.raises(ValueError, match=message):
        device.dispatch_indirect(load_step(device), buffers, u32(1), device.allocate(16), offset)


def test_kernels_use_mapped_memory_in_place(fresh):
    device, x = fresh(), random_words(64)
    buffers = [device.allocate_mapped(x.nbytes) for _ in range(2)]
    for each in buffers:
        each.host[:] = x.tobytes()
    device.dispatch(load_step(device), buffers, u32(2), ONE)
    device.fence().wait()
    assert bytes(buffers[1].host) == (x * 3).tobytes()
    assert_array_equal(download(buffers[1]), x * 3)

    del buffers[0]
    gc.collect()
    device.synchronize()
    assert len(device._memory._mapped) == 1
    device.close()
    with pytest.raises(ValueError, match="released"):
        buffers[0].host[0]


def test_wgpu_has_no_mapped_memory(fresh):
    assert fresh("wgpu").allocate_mapped(16) is None
