"""Recording commands once and replaying them."""

import gc
import threading
import weakref

import pytest
from numpy.testing import assert_array_equal

from loomc.runtime import DeviceError
from tests.runtime.kernels import ONE, download, load_step, random_words, u32, upload

X, Y = random_words(64, 1), random_words(64, 2)


def test_commands_run_on_replay_and_only_then(device):
    step, x, y, spare = load_step(device), upload(device, X), upload(device, Y), upload(device, Y)
    device.dispatch(step, [x, y], u32(1), ONE)

    def work():
        device.clear(spare)
        device.copy(y, 0, spare, 128, 128)
        device.dispatch(step, [x, y], u32(3), ONE)
        device.dispatch(step, [spare, y], u32(5), ONE)

    recording = device.record(work)
    expected = X + Y
    assert_array_equal([download(y), download(spare)], [expected, Y])
    for seed in range(5):
        device.write(x, data := random_words(64, seed))
        device.replay(recording)
        moved = expected * 0
        moved[32:] = expected[:32]
        expected = (expected * 3 + data) * 5 + moved
    assert_array_equal(download(y), expected)


def test_a_recording_keeps_what_it_uses(device):
    y, x = upload(device, Y), upload(device, X)
    kept, arguments = weakref.ref(x), [x, y]
    recording = device.record(lambda: device.dispatch(load_step(device), arguments, u32(3), ONE))
    arguments.clear()
    del x
    gc.collect()
    device.synchronize()
    others = [upload(device, X * 0) for _ in range(8)]
    device.replay(recording)
    del recording, others
    assert kept() is None
    assert_array_equal(download(y), Y * 3 + X)


def test_a_replay_can_be_recorded(device):
    step, buffers = load_step(device), [upload(device, X), upload(device, Y)]
    inner = device.record(lambda: device.dispatch(step, buffers, u32(1), ONE))
    outer = device.record(lambda: [device.replay(inner) for _ in range(300)])
    device.replay(device.record(lambda: None))
    device.replay(outer)
    assert_array_equal(download(buffers[1]), Y + X * 300)


def test_other_threads_are_not_recorded(device):
    y = upload(device, Y)

    def work():
        thread = threading.Thread(target=device.clear, args=(y,))
        thread.start()
        thread.join()

    recording = device.record(work)
    assert not download(y).any()
    device.write(y, Y)
    device.replay(recording)
    assert_array_equal(download(y), Y)


@pytest.mark.parametrize(
    "call",
    [
        lambda device, buffer: device.write(buffer, X),
        lambda device, buffer: device.read(buffer, X.copy()),
        lambda device, buffer: device.synchronize(),
        lambda device, buffer: device.time(list),
        lambda device, buffer: device.record(list),
    ],
    ids=["write", "read", "synchronize", "time", "record"],
)
def test_what_cannot_be_recorded(device, call):
    y = upload(device, Y)
    with pytest.raises(DeviceError, match="while recording"):
        device.record(lambda: call(device, y))
    device.clear(y)
    assert not download(y).any()
