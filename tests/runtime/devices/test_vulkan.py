"""What only the Vulkan device does: its memory, its batches, its failures and its options."""

import gc
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from loomc.runtime import DeviceLost, DeviceUnavailable, OutOfMemory
from tests.runtime.kernels import (
    ONE,
    STEP,
    STEP_SIGNATURE,
    download,
    glsl,
    load_step,
    random_words,
    signature,
    storage,
    u32,
    upload,
)

try:
    from loomc.runtime.devices.vulkan import api, commands, copier, instance, queue
    from loomc.runtime.devices.vulkan import buffers as vulkan_buffers
    from loomc.runtime.devices.vulkan import device as vulkan_device
    from loomc.runtime.devices.vulkan.ranges import FreeRanges
except DeviceUnavailable as error:
    pytest.skip(str(error), allow_module_level=True)

MIB = 1 << 20


class Driver:
    """The Vulkan library with some functions replaced."""

    def __init__(self, **functions):
        vars(self).update(functions)

    def __getattr__(self, name):
        return getattr(api.lib, name)


def test_free_ranges_never_overlap_and_merge_again():
    rng = np.random.default_rng(3)
    ranges, used, taken = FreeRanges(), np.zeros(1000, bool), []
    ranges.give(0, 1000)
    for _ in range(3000):
        if taken and rng.random() < 0.45:
            start, size = taken.pop(rng.integers(len(taken)))
            used[start : start + size] = False
            ranges.give(start, size)
        elif (start := ranges.take(size := int(rng.integers(1, 60)))) is None:
            assert bytes(size) not in used.tobytes()
        else:
            assert start + size <= 1000 and not used[start : start + size].any()
            used[start : start + size] = True
            taken.append((start, size))
    for each in taken:
        ranges.give(*each)
    assert ranges.take(1000) == 0


def test_small_buffers_share_a_block(fresh):
    device = fresh()
    buffers = [upload(device, random_words(100, seed)) for seed in range(300)]
    assert device.reserved_bytes == 64 * MIB
    assert_array_equal([download(each) for each in buffers], [random_words(100, seed) for seed in range(300)])


def test_allocate_dispatch_free_leaves_memory_flat(fresh):
    device = fresh(validate=False)
    step, total = load_step(device), upload(device, np.zeros(64, np.uint32))
    ones = upload(device, np.ones(1 << 12, np.uint32))

    def rounds(count):
        for number in range(count):
            # More sizes than the descriptor cache holds.
            passing = device.allocate(256 + 2 * (number % 5000))
            device.dispatch(step, [ones, passing], u32(0), ONE)
            if number % 10 == 0:
                device.dispatch(step, [passing, total], u32(1), ONE)
        device.synchronize()
        gc.collect()
        return device.reserved_bytes, len(device._queue._owned), sys.getallocatedblocks()

    *held, blocks = rounds(10_000)
    *held_after, blocks_after = rounds(100_000)
    assert held_after == held
    # The cache of descriptor sets may be anywhere between empty and full.
    assert blocks_after - blocks < 30_000
    assert_array_equal(download(total), np.full(64, 11_000))


def test_dropped_objects_outlive_their_work(fresh):
    device = fresh()
    x = random_words(64)
    y = upload(device, x)
    for _ in range(5):
        large = device.allocate(20 * MIB)
        device.write(large, x)
        device.dispatch(load_step(device), [large, y], u32(1), ONE)
        del large
        device._memory.collect(keep=0)
    assert_array_equal(download(y), x * 6)
    device.synchronize()
    assert device.reserved_bytes == 64 * MIB


def test_running_out_of_memory_and_recovering(fresh, monkeypatch):
    device = fresh()
    monkeypatch.setattr(device._memory, "_capacity", 256 * MIB)
    held = [device.allocate(100 * MIB), device.allocate(100 * MIB)]
    with pytest.raises(OutOfMemory, match="are in use"):
        device.allocate(100 * MIB)
    device.clear(held[0])
    held.append(held)
    del held
    assert device.allocate(250 * MIB).nbytes == device.reserved_bytes


def test_the_driver_running_out_of_memory(fresh, monkeypatch):
    device = fresh()
    with monkeypatch.context() as patch:
        patch.setattr(vulkan_buffers, "lib", Driver(vkAllocateMemory=lambda *_: api.vk.VK_ERROR_OUT_OF_DEVICE_MEMORY))
        with pytest.raises(OutOfMemory, match="VK_ERROR_OUT_OF_DEVICE_MEMORY"):
            device.allocate(4)
    assert_array_equal(download(upload(device, random_words(9))), random_words(9))


@pytest.mark.parametrize("function", ["vkQueueSubmit", "vkWaitForFences"])
def test_a_lost_device_stays_lost(fresh, monkeypatch, function):
    device = fresh()
    step, buffers = load_step(device), [device.allocate(256), device.allocate(256)]
    monkeypatch.setattr(queue, "lib", Driver(**{function: lambda *_: api.vk.VK_ERROR_DEVICE_LOST}))
    device.dispatch(step, buffers, u32(1), ONE)
    with pytest.raises(DeviceLost, match="VK_ERROR_DEVICE_LOST"):
        device.synchronize()
    monkeypatch.undo()
    for call in (
        lambda: device.dispatch(step, buffers, u32(1), ONE),
        lambda: device.allocate(4),
        lambda: download(buffers[0]),
    ):
        with pytest.raises(DeviceLost):
            call()


def test_work_is_submitted_without_a_synchronize(fresh, monkeypatch):
    device = fresh()
    submitted = threading.Semaphore(0)

    def submit(*args):
        submitted.release()
        return api.lib.vkQueueSubmit(*args)

    monkeypatch.setattr(queue, "lib", Driver(vkQueueSubmit=submit))
    step, buffers = load_step(device), [device.allocate(256), device.allocate(256)]
    for _ in range(3):
        device.dispatch(step, buffers, u32(1), ONE)
        assert submitted.acquire(timeout=60)


def test_a_replay_is_one_submission(fresh, monkeypatch):
    device = fresh()
    step, buffers = load_step(device), [device.allocate(256), device.allocate(256)]
    recording = device.record(lambda: [device.dispatch(step, buffers, u32(1), ONE) for _ in range(600)])
    calls = []
    monkeypatch.setattr(
        queue, "lib", Driver(vkQueueSubmit=lambda *args: calls.append(args) or api.lib.vkQueueSubmit(*args))
    )
    device.replay(recording)
    device.synchronize()
    assert len(calls) == 1


def test_validation_reports_a_missing_barrier(fresh, monkeypatch):
    if not instance.has_validation_layer():
        pytest.skip("the validation layer is not installed")
    device = fresh()
    source, target = device.allocate(256), device.allocate(256)
    monkeypatch.setattr(commands.Commands, "barrier", lambda *_: lambda: None)
    device.record(lambda: (device.clear(source), device.copy(source, 0, target, 0, 256)))
    assert any("SYNC-HAZARD" in each for each in device.messages)
    device.messages.clear()


def test_nvidia_binds_less_than_it_reports(fresh):
    adapter = fresh()._adapter
    adapter.properties.limits.maxStorageBufferRange = (1 << 32) - 1
    for vendor, most in ((0x10DE, (1 << 31) - 1), (0x1002, (1 << 32) - 1)):
        adapter.properties.vendorID = vendor
        assert adapter.limits().storage_bytes == most


def test_one_instance_keeps_the_drivers_loaded(fresh, monkeypatch):
    devices, destroyed = [fresh(), fresh()], []
    monkeypatch.setattr(instance.Instance, "_pinned", False)
    driver = Driver(vkDestroyInstance=lambda *args: destroyed.append(api.lib.vkDestroyInstance(*args)))
    monkeypatch.setattr(instance, "lib", driver)
    for count, device in enumerate(devices):
        device.close()
        assert len(destroyed) == count


def test_vulkan_1_1(fresh, monkeypatch):
    monkeypatch.setattr(instance, "_loader_version", lambda: api.version(1, 1))
    device, x = fresh(), random_words(64)
    step, buffers = load_step(device), [upload(device, x), upload(device, x)]
    for _ in range(3):
        device.dispatch(step, buffers, u32(2), ONE)
    assert_array_equal(download(buffers[1]), x * 15)
    assert device._adapter.newest_spirv() == (1, 3)


def test_a_shortcut_dispatches_or_declines(fresh, monkeypatch):
    device, x = fresh(), random_words(64)
    step, buffers = load_step(device), [upload(device, x), upload(device, x)]
    shortcut = device.shortcut(step, buffers)
    assert shortcut(u32(2), 1, 1, 1)
    assert not shortcut(u32(2), 0, 1, 1)
    assert not shortcut(u32(2), 1, device.limits.max_groups[1] + 1, 1)
    assert not shortcut(b"", 1, 1, 1)
    assert device.record(lambda: shortcut(u32(2), 1, 1, 1)).commands == []
    with pytest.raises(ValueError, match="takes 2 buffers"):
        device.shortcut(step, buffers[:1])
    monkeypatch.setattr(vulkan_device, "_MOST_CACHED_SETS", 1)
    device.dispatch(step, buffers, u32(1), ONE)
    assert not shortcut(u32(2), 1, 1, 1)
    assert_array_equal(download(buffers[1]), x * 4)


@pytest.mark.parametrize("words", [64, 5000, MIB // 2])
def test_only_an_idle_device_is_written_without_a_command(fresh, words):
    device, (first, second) = fresh(), (random_words(words, seed) for seed in range(2))
    source, kept = device.allocate(4 * words), device.allocate(4 * words)
    if not source.block.address:
        pytest.skip("the host cannot map this device's memory")
    device.write(source, first)
    assert device._queue._serial == 0
    device.copy(source, 0, kept, 0, source.nbytes)
    device.write(source, second)
    assert np.array_equal([download(kept), download(source)], [first, second])


def test_device_memory_that_cannot_be_mapped(fresh, monkeypatch):
    device = fresh()
    with monkeypatch.context() as patch:
        patch.setattr(vulkan_buffers, "lib", Driver(vkMapMemory=lambda *_: api.vk.VK_ERROR_MEMORY_MAP_FAILED))
        buffers = [device.allocate(size) for size in (3, 256, 100_000, 5 * MIB)]
    for buffer in buffers:
        device.write(buffer, data := random_words(buffer.nbytes).view(np.uint8)[: buffer.nbytes])
        assert np.array_equal(download(buffer, np.uint8), data)


def test_threads_share_a_large_transfer(fresh, monkeypatch):
    monkeypatch.setattr(copier, "_THREADS", 3)
    device, data = fresh(), random_words(6 * MIB + 1).view(np.uint8)
    buffer, out = device.allocate(data.nbytes + 7), np.zeros_like(data)
    device.write(buffer, data, 7)
    device.read(buffer, out, 7)
    assert np.array_equal(out, data) and np.array_equal(download(buffer, np.uint8)[7:], data)


def test_an_interrupted_transfer_leaves_no_thread_copying(fresh, monkeypatch):
    monkeypatch.setattr(copier, "_THREADS", 4)
    device, data = fresh(), random_words(MIB)
    buffer, memmove, busy = upload(device, data), copier.memmove, []

    def interrupted(*args):
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        busy.append(args)
        memmove(*args)
        busy.pop()

    with monkeypatch.context() as patch:
        patch.setattr(copier, "memmove", interrupted)
        with pytest.raises(KeyboardInterrupt):
            device.write(buffer, ~data)
        assert busy == []
    device.write(buffer, data)
    assert np.array_equal(download(buffer), data)


def test_exact_arithmetic_survives(fresh):
    device = fresh()
    source = """
    layout(binding = 0) buffer X { vec2 x[]; };
    void main() {
        precise float sum = x[i].x + x[i].y;
        precise float part = sum - x[i].x;
        precise float rest = (x[i].x - (sum - part)) + (x[i].y - part);
        x[i] = vec2(sum, rest);
    }"""
    pairs = (np.random.default_rng(4).uniform(1, 2, (64, 2)) * [1, 1e-4]).astype(np.float32)
    buffer = upload(device, pairs)
    device.dispatch(device.load(glsl(source), signature(storage("x", 0, True), exact=True)), [buffer], b"", ONE)
    assert_array_equal(download(buffer, np.float32).reshape(64, 2).sum(1, np.float64), pairs.sum(1, np.float64))


def test_the_newest_spirv_loads(fresh):
    device = fresh()
    target = {(1, 3): "vulkan1.1", (1, 5): "vulkan1.2", (1, 6): "vulkan1.3"}[device._adapter.newest_spirv()]
    x = random_words(64)
    buffers = [upload(device, x), upload(device, x)]
    device.dispatch(device.load(glsl(STEP, target), STEP_SIGNATURE), buffers, u32(2), ONE)
    assert_array_equal(download(buffers[1]), x * 3)


def test_subgroups_have_the_reported_size(fresh):
    device = fresh()
    if "subgroup_arithmetic" not in device.features:
        pytest.skip("the device lacks subgroup arithmetic")
    source = "layout(binding = 0) buffer X { uint x[]; }; void main() { x[i] = subgroupMax(gl_SubgroupSize); }"
    out = device.allocate(256)
    pipeline = device.load(glsl(source), signature(storage("x", 0, True), features={"subgroup_arithmetic"}))
    device.dispatch(pipeline, [out], b"", ONE)
    assert_array_equal(download(out), np.full(64, device.limits.subgroup_size))


def test_robust_access_stays_within_a_buffer(fresh):
    device = fresh(robust=True)
    if "VK_EXT_robustness2" not in device._adapter._extensions:
        pytest.skip("without robustBufferAccess2 an access may reach the rest of the block")
    source = "layout(binding = 0) buffer X { uint x[]; }; void main() { x[i] = 1; }"
    first, second = (upload(device, np.zeros(64, np.uint32)) for _ in range(2))
    device.dispatch(device.load(glsl(source), signature(storage("x", 0, True))), [first], b"", (2, 1, 1))
    assert_array_equal([download(first), download(second)], [np.ones(64), np.zeros(64)])
