"""Vulkan leaves out the barriers between dispatches that share no written buffer, and no others."""

import numpy as np
import pytest

from loomc.runtime.device import Binding
from loomc.runtime.devices.loop_probe import load_probed
from loomc.runtime.devices.vulkan import commands, encoder, instance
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


@pytest.fixture
def log(monkeypatch):
    """Gets "|" for each barrier and "d" for each dispatch, on devices that are opened later."""
    made, barrier, dispatch = [], commands.Commands.barrier, encoder.Encoder.dispatch

    def logged(*args):
        add = barrier(*args)
        return lambda: (made.append("|"), add())

    monkeypatch.setattr(commands.Commands, "barrier", logged)
    monkeypatch.setattr(encoder.Encoder, "dispatch", lambda *args: (dispatch(*args), made.append("d")))
    # The background thread would end a batch at any moment.
    monkeypatch.setattr("loomc.runtime.devices.vulkan.queue.Queue._serve", _serve_nothing)
    return made


def _serve_nothing(queue):
    while not queue._closing:
        queue._wakeup.get()
    queue._destroy()


def pattern(log, device, work):
    device.synchronize()
    log.clear()
    work()
    return "".join(log).strip("|")


def test_only_hazards_get_a_barrier(log, fresh):
    device = fresh()
    step, (a, b, c, d) = load_step(device), [upload(device, random_words(64)) for _ in range(4)]

    def chain(*pairs):
        return lambda: [device.dispatch(step, pair, u32(3), ONE) for pair in pairs]

    for pairs, expected in [
        ([(a, b), (a, c), (a, d)], "ddd"),
        ([(a, b), (a, c), (b, d)], "dd|d"),
        ([(a, b), (c, a)], "d|d"),
        ([(a, b), (c, b), (a, d)], "d|dd"),
        ([(a, b), (c, b.padded())], "d|d"),
    ]:
        assert pattern(log, device, chain(*pairs)) == expected
        assert pattern(log, device, lambda pairs=pairs: device.record(chain(*pairs))) == expected
    shortcuts = [device.shortcut(step, pair) for pair in ((a, b), (a, c), (c, d))]
    assert pattern(log, device, lambda: [each(u32(3), *ONE) for each in shortcuts]) == "dd|d"
    # New memory may be a part of what an earlier dispatch used.
    assert pattern(log, device, lambda: (chain((a, b))(), chain((a, device.allocate(256)))())) == "d|d"

    recordings = [device.record(chain(pair, pair)) for pair in ((a, b), (a, c), (a, d))]
    assert pattern(log, device, lambda: device.replay_together(recordings)) == "ddd|ddd"
    step = load_probed(device, glsl(STEP), STEP_SIGNATURE)
    assert pattern(log, device, chain((a, b), (a, c))) == "d|d"


def test_a_uniform_is_read_behind_a_barrier_that_covers_it(log, fresh):
    device = fresh()
    source = "layout(binding = 0) uniform X { uint x; }; layout(binding = 1) buffer Y { uint y[]; };"
    bindings = Binding("x", 0, 0, True, False), storage("y", 1, True)
    spread = device.load(glsl(source + "void main() { y[i] = x; }"), signature(*bindings))
    step, (a, b, c, d) = load_step(device), [upload(device, random_words(64)) for _ in range(4)]

    def work():
        device.dispatch(step, [a, b], u32(3), ONE)
        device.dispatch(step, [b, c], u32(3), ONE)
        device.dispatch(spread, [b, d], b"", ONE)

    assert pattern(log, device, work) == "d|d|d"


def test_validation_sees_a_barrier_that_is_wrongly_left_out(fresh, monkeypatch):
    if not instance.has_validation_layer():
        pytest.skip("the validation layer is not installed")
    device = fresh()
    step, a, b = load_step(device), device.allocate(256), device.allocate(256)
    monkeypatch.setattr(step, "written", [False, False])
    device.record(lambda: [device.dispatch(step, pair, u32(3), ONE) for pair in ((a, b), (b, a))])
    assert any("SYNC-HAZARD" in each for each in device.messages)
    device.messages.clear()


@pytest.mark.parametrize("seed", range(4))
def test_random_dispatches_give_the_serial_results(device, seed):
    rng, step = np.random.default_rng(seed), load_step(device)
    expected = rng.integers(1 << 32, size=(12, 64), dtype=np.uint32)
    buffers = [upload(device, each) for each in expected]

    def issue():
        for _ in range(rng.integers(1, 4)):
            (x, y), a, kind = rng.permutation(12)[:2], int(rng.integers(9)), rng.random()
            if kind < 0.1:
                device.copy(buffers[x], 0, buffers[y], 0, 256)
                expected[y] = expected[x]
            else:
                device.dispatch(step, [buffers[x], buffers[y]], u32(a), ONE)
                expected[y] = expected[y] * a + expected[x]

    for _ in range(30):
        if rng.random() < 0.5:
            issue()
        else:
            device.replay_together([device.record(issue) for _ in range(rng.integers(1, 5))])
    assert np.array_equal([download(each) for each in buffers], expected)
