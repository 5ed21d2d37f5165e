"""Ctrl-C at any line of the runtime leaves a device as good as it was."""

import contextlib
import gc
import itertools
import linecache
import sys
from pathlib import Path

import numpy as np
import pytest

import loomc
from loomc import runtime
from loomc.runtime.devices import open_device
from tests.conftest import CUDA
from tests.runtime.kernels import download, load_step, random_words, u32, upload

# A finaliser that is interrupted cannot pass that on.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")

RUNTIME = str(Path(runtime.__file__).parent)
MIB = 1 << 20


class Interrupter:
    """Raises KeyboardInterrupt at one line of the runtime in each use, each time at one that it has not had before."""

    def __init__(self):
        self.seen, self.struck = set(), True

    @contextlib.contextmanager
    def once(self):
        self.struck, previous = False, sys.gettrace()
        try:
            with contextlib.suppress(KeyboardInterrupt):
                sys.settrace(self._call)
                yield
        finally:
            sys.settrace(previous)

    def _call(self, frame, event, arg):
        if not frame.f_code.co_filename.startswith(RUNTIME):
            return None
        entered = set()

        def line(frame, event, arg):
            place = frame.f_code.co_filename, frame.f_lineno
            # A `with` line is traced again as its block ends, where Python takes no signal.
            leaving = place in entered and linecache.getline(*place).lstrip().startswith("with ")
            entered.add(place)
            caller = frame.f_back.f_code.co_name
            if event == "line" and not leaving and not self.struck and (place, caller) not in self.seen:
                self.seen.add((place, caller))
                self.struck = True
                raise KeyboardInterrupt
            return line

        return line


@pytest.fixture(params=["vulkan", "wgpu", *CUDA])
def device(request):
    """It has no validation layer, since an interrupt may leave a small object for the driver to free."""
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
