"""With a fault injected, every call ends, and nothing leaks."""

import contextlib
import itertools
import sys
from pathlib import Path

import pytest

import loomc
from loomc.runtime import DeviceLost, LoomError, OutOfMemory, Pool
from loomc.runtime.devices.vulkan import VulkanDevice, api, queue
from tests.runtime.devices.test_vulkan import Driver
from tests.runtime.looms.test_stack import stacks


def test_device_loss(native, step, cores, monkeypatch):
    with VulkanDevice() as backend, Pool(loomc.Device(backend), threads=2) as pool:
        made, empty, full = pool.boot(globals_size=4), pool.mailbox(4, 1), pool.mailbox(4, 1)
        first, second = stacks(pool, 2)
        first.chain(second)
        second.submit()
        full.send(made.globals)
        blocked = [pool.submit(empty.receive, made.globals), pool.submit(full.send, made.globals)]
        made.dispatch(step, 1, 1, groups=1)
        chain = made.build()
        monkeypatch.setattr(queue, "lib", Driver(vkQueueSubmit=lambda *_: api.vk.VK_ERROR_DEVICE_LOST))
        for use in (chain.run, made.globals.numpy, pool.boot, *(lambda each=each: each.result(60) for each in blocked)):
            with pytest.raises(DeviceLost):
                use()
        with pytest.raises(LoomError, match="the device is lost"):
            second.wait()
        assert isinstance(second.error, DeviceLost) and len(pool.looms) == 3
    assert (pool.nbytes, backend.reserved_bytes) == (0, 0)


def test_exhausted_memory(plain, reference, no_grace, monkeypatch):
    made, parked = plain.boot(globals_size=4), plain.boot(globals_size=4)
    made.set_heap([1, 2])
    allocate, before = reference._backend._allocate, plain.nbytes

    def scarce(nbytes):
        if nbytes > 100 and not parked.closed:
            raise OutOfMemory("injected")
        return allocate(nbytes)

    monkeypatch.setattr(reference._backend, "_allocate", scarce)
    for use in (lambda: plain.boot(globals_size=99), lambda: plain.mailbox(99, 1), lambda: made.set_heap([0] * 99)):
        with pytest.raises(OutOfMemory):
            use()
    assert (plain.nbytes, made.heap.numpy().tolist()) == (before, [1, 2])
    parked.park()
    assert [made, plain.boot(globals_size=99)] == plain.looms


def test_a_timeout_leaves_the_work_to_finish(native, step, monkeypatch):
    with Pool(native) as pool:
        (stack,), made = stacks(pool, 1, quota=1), pool.boot(globals_size=1, precision="u32")
        for target in (made, *[stack.main] * 5):
            target.dispatch(step, 1, 1, groups=1)
        chain = made.build()
        native.synchronize()
        with monkeypatch.context() as patch:
            busy = Driver(vkWaitForFences=lambda *_: api.vk.VK_TIMEOUT, vkGetFenceStatus=lambda *_: api.vk.VK_NOT_READY)
            patch.setattr(queue, "lib", busy)
            if native.kind == "cuda":
                patch.setattr("loomc.runtime.devices.cuda.queue.Event._is_done", lambda self: False)
            for run in (chain.run, stack.run):
                with pytest.raises(TimeoutError, match="still running"):
                    run(timeout=0.02)
            assert not chain.poll() and not stack.poll()
            assert stack.main.dispatches <= 2
        chain.wait()
        stack.wait()
        assert (made.globals.numpy()[0], stack.main.globals.numpy()[0]) == (1, 5)


@contextlib.contextmanager
def interrupt(at):
    """Raises KeyboardInterrupt as the runtime's objects enter their nth function, where Python looks for signals."""
    calls = itertools.count()

    def trace(frame, event, arg):
        if Path(frame.f_code.co_filename).parent.name in ("runtime", "looms") and next(calls) == at:
            raise KeyboardInterrupt

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)


# The interrupt may land in a generator that is being dropped.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_anywhere(reference):
    for at in itertools.count(0, 7):
        pool = Pool(reference)
        a, b = stacks(pool, 2)
        a.main.globals[:] = 5
        box = a.chain(b)
        try:
            with interrupt(at):
                pool.boot(globals_size=1).set_heap([1])
                b.submit()
                a.run()
                b.wait()
                pool.close()
        except KeyboardInterrupt:
            pass
        else:
            if pool.closed and at > 500:
                break
        if not pool.closed:
            assert box.sent - box.depth in (0, 1) and box.depth >= 0
            with contextlib.suppress(LoomError):
                b.wait()
                assert b.main.globals.numpy().tolist() == [5 * (box.sent - box.depth)] * 4
        pool.close()
        assert (pool.looms, pool.nbytes, a.closed, box.closed) == ([], 0, True, True)
        assert not any(each.is_alive() for each in pool._context.scheduler._threads)
    assert at > 500
