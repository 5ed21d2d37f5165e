"""Ctrl-C at any point of the runtime leaves a device as good as it was."""

import contextlib
import gc
import itertools
import sys
from pathlib import Path

import numpy as np
import pytest

import loomc
from loomc import runtime
from loomc.runtime.devices import open_device
from tests.conftest import CUDA
from tests.runtime.kernels import download, load_step, random_words, u32, upload

RUNTIME = str(Path(runtime.__file__).parent)
MIB = 1 << 20


class Interrupter:
    """Raises KeyboardInterrupt once in each use, each time at a point of the runtime that it has not had before.

    Python takes a signal as a function starts, and after a call of a builtin one.
    """

    def __init__(self):
        self.seen, self.struck = set(), True
        # Python drops a hook that raises, which may happen in a finaliser while it is about to call that hook.
        self._hook = self._notice

    @contextlib.contextmanager
    def once(self):
        self.struck = False
        try:
            with contextlib.suppress(KeyboardInterrupt):
                sys.setprofile(self._hook)
                yield
        finally:
            sys.setprofile(None)

    def _notice(self, frame, event, arg):
        point = frame.f_code, frame.f_lasti, frame.f_back.f_code
        if event in ("call", "c_return") and frame.f_code.co_filename.startswith(RUNTIME) and point not in self.seen:
            self.seen.add(point)
            self.struck = True
            raise KeyboardInterrupt


@pytest.fixture(params=["vulkan", "wgpu", *CUDA])
def device(request, monkeypatch):
    """It has no validation layer, since an interrupt may leave a small object for the driver to free."""
    # A finaliser that is interrupted cannot pass that on, and pytest would keep its frames alive.
    monkeypatch.setattr(sys, "unraisablehook", lambda unraisable: None)
    with open_device(request.param) as opened:
        yield opened


def test_allocations(device):
    interrupter, kept = Interrupter(), {}
    sizes = itertools.cycle([256, 1000, 3 * MIB, 17 * MIB, 1000, 15 * MIB, 15 * MIB, 15 * MIB, 15 * MIB, 15 * MIB])
    for turn in itertools.count():
        made = []
        with interrupter.once():
            for size in itertools.islice(sizes, 10):
                made.append(device.allocate(size))
                device.allocate(size)
            device.allocate_mapped(64)
            del made[1::2]
            device.free_bytes()
            if device.kind == "vulkan":
                device._memory.collect(keep=0)
            device.synchronize()
        # Two buffers that shared memory would not both keep their words.
        kept[turn] = upload(device, np.full(64, turn, np.uint32))
        for each in [*made, device.allocate(1000), device.allocate(256)]:
            device.write(each, bytes(256))
        if not interrupter.struck:
            break
    assert turn > 20 and all(set(download(each)) == {number} for number, each in kept.items())
    if device.kind == "vulkan":
        del kept, made, each
        gc.collect()
        device._memory.collect(keep=0)
        device.synchronize()
        assert device.reserved_bytes == 0


def test_work(device):
    interrupter, words = Interrupter(), random_words(64)
    steps, large = [load_step(device) for _ in range(2)], random_words(20_000)
    x, y, z, whole = (upload(device, each) for each in (words, words, words, large))
    device.dispatch(steps[0], [x, y], u32(5), (1, 1, 1))
    expected, spare = download(y), device.allocate(4)

    def issue():
        device.dispatch(steps[1], [y, z], u32(7), (1, 1, 1))
        device.copy(x, 0, z, 0, 16)
        device.dispatch(steps[0], [x, y], u32(5), (1, 1, 1))

    for turn in itertools.count():
        with interrupter.once():
            issue()
            device.write(whole, large)
            device.replay(device.record(issue))
            device.copy_during(spare, whole, 0, issue)
            device.fence().wait()
            device.time(issue)
            download(whole)
            issue()
        device.write(y, words)
        device.dispatch(steps[0], [x, y], u32(5), (1, 1, 1))
        device.write(whole, large + np.uint32(turn))
        assert np.array_equal(download(y), expected) and np.array_equal(download(whole), large + np.uint32(turn))
        if not interrupter.struck:
            break
    assert turn > 100


def test_a_launch_that_needs_the_host(device):
    source = "kernel(1) fn count(mut out: [u32], n: u32)\n for k in range(n)\n out[0] += 1\n end\n end"
    count, interrupter, public = loomc.compile(source, lang="flow")["count"], Interrupter(), loomc.Device(device)
    out = public.zeros(1, np.uint32)
    count(out, 1, groups=1)
    while interrupter.struck:
        with interrupter.once():
            count(out, 20_000, groups=1)
            device.fence().wait()
            count(out, 20_000, groups=1)
            out.numpy()
        before = out.numpy()[0]
        count(out, 3, groups=1)
        assert before % 20_000 < 3000 and out.numpy()[0] == before + 3
