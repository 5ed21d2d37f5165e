"""Stacks that nobody polls: their results, errors, streams, priorities, traces and threads."""

import gc
import json
import subprocess
import sys
import threading
import time
import weakref

import pytest

import loomc
from loomc.runtime import LoomError, Pool
from loomc.runtime.looms import scheduler, slices
from loomc.runtime.looms.dispatches import Bound, DispatchList
from tests.runtime.looms.conftest import poke
from tests.runtime.looms.test_stack import program, stacks


def eventually(condition):
    """It drives no stack."""
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.001)


def threads_of(pool):
    return [each for each in pool._context.scheduler._threads if each.is_alive()]


def test_a_stack_finishes_with_nobody_polling(pool, step):
    first, second = stacks(pool, 2, quota=2)
    first.chain(second, slots=1)
    second.send_to(done := pool.mailbox(4, 3))
    for stack, scalars in ((second, [(2, 0)]), (first, [(1, 1)] * 5)):
        each = program(stack, step, *scalars)
        for _ in range(3):
            stack.submit(each)
    eventually(lambda: done._depth == 3)
    assert second.main.globals.numpy().tolist() == [30] * 4


def test_the_thread_comes_back_for_mail(plain, step):
    (stack,), box, outside = stacks(plain, 1), plain.mailbox(4, 1), plain.boot(globals_size=4, precision="u32")
    stack.receive_from(box)
    stack.submit(program(stack, step, (1, 1)))
    eventually(lambda: not threads_of(plain))
    box.send(outside.globals)
    eventually(lambda: stack.main.dispatches == 1)


def test_a_pace_is_kept_in_the_background(plain, step):
    (stack,) = stacks(plain, 1, quota=1)
    stack.main.pace = 0.005
    stack.submit(program(stack, step, *[(1, 1)] * 3))
    eventually(lambda: stack.main.dispatches == 3)


def test_a_pause_holds_runs_back(plain, step):
    (low,), (high,), box = stacks(plain, 1), stacks(plain, 1, priority=1), plain.mailbox(1, 2)
    with plain.paused():
        for value, stack in enumerate((low, high)):
            stack.send_to(box, stack.main.globals[:1])
            stack.submit(program(stack, step, (2, value)))
        low.main.globals[:] = 4
        assert box.depth == 0
    for at in range(2):
        box.receive(high.main.globals[at:])
    assert high.main.globals.numpy()[:2].tolist() == [1, 8]


def test_a_failed_check_reaches_the_stack_and_its_consumers(pool, step):
    bad, consumer, bystander = stacks(pool, 3)
    bad.chain(consumer)
    bad.main.dispatch(poke, 9, groups=1)
    bad.submit()
    consumer.submit()
    bystander.run(program(bystander, step, (1, 1)))
    for stack in (consumer, bad):
        with pytest.raises(LoomError, match=r"has failed.*kernel 'poke'"):
            stack.wait()
    assert type(bad.error) is IndexError
    assert bystander.main.globals.numpy().tolist() == [1] * 4


def test_a_failure_that_nobody_waits_for_is_raised_by_the_device(device, pool):
    (bad,) = stacks(pool, 1)
    bad.main.dispatch(poke, 9, groups=1)
    bad.submit()
    eventually(lambda: "failed" in repr(bad))
    with pytest.raises(IndexError):
        bad.main.globals.numpy()
    device.synchronize()
    with pytest.raises(LoomError, match="has failed"):
        bad.wait()


def test_a_stream_has_back_pressure(pool, step):
    host, (a, b) = pool.boot(globals_size=8, precision="u32"), stacks(pool, 2)
    source, sink = pool.mailbox(4, 1), pool.mailbox(4, 1)
    a.receive_from(source)
    a.chain(b, slots=1)
    b.send_to(sink)
    a.stream(program(a, step, (3, 1)))
    b.stream(program(b, step, (5, 2)))
    # Each mailbox holds one message, and so does each stack.
    for number in range(5):
        host.globals[:4] = number
        source.send(host.globals[:4], 60)
    with pytest.raises(TimeoutError):
        source.send(host.globals[:4], 0.01)
    with pytest.raises(LoomError, match="waits for room"):
        b.wait()
    for number in range(5):
        sink.receive(host.globals[4:], 60)
        assert host.globals[4:].numpy().tolist() == [(3 * number + 1) * 5 + 2] * 4
    source.send(host.globals[:4])
    b.wait()
    assert sink.depth == 1
    a.stop()
    source.send(host.globals[:4])
    assert a.poll() and source.depth == 1


def test_an_error_reaches_both_ends_of_a_stream(plain, step):
    host, (a, b) = plain.boot(globals_size=4, precision="u32"), stacks(plain, 2)
    source, sink = plain.mailbox(4, 1), plain.mailbox(4, 1)
    with pytest.raises(LoomError, match="needs an input"):
        a.stream()
    a.receive_from(source)
    a.chain(b)
    b.send_to(sink)
    a.stream(program(a, step, (1, 1)))
    b.stream()
    a.main.park()
    source.send(host.globals)
    source.send(host.globals)
    for use in (lambda: sink.receive(host.globals), lambda: source.send(host.globals), b.wait):
        with pytest.raises(LoomError, match="has failed: the loom is parked"):
            use()


def test_an_urgent_stack_overtakes_a_long_one(pool, step, monkeypatch):
    # Every dispatch then counts as long.
    monkeypatch.setattr(slices.Slice, "learn", lambda *_, **__: None)
    (long,), (urgent,) = stacks(pool, 1), stacks(pool, 1, priority=1)
    short = program(urgent, step, (1, 1), (1, 1))
    urgent.send_to(box := pool.mailbox(1, 1), urgent.main.globals[:1])
    urgent.send_to(seen := pool.mailbox(1, 1), long.main.globals[:1])
    # Without the thread, and although the urgent stack reads the long one's loom.
    monkeypatch.setattr(scheduler.Scheduler, "wake", lambda _: None)
    monkeypatch.setattr(scheduler.Scheduler, "_held", lambda _: set())
    long.submit(program(long, step, *[(1, 1)] * 40))
    while not long.main.dispatches:
        long._drive(turn=False)
    urgent.submit(short)
    urgent.wait()
    long.wait()
    box.receive(urgent.main.globals[2:])
    seen.receive(urgent.main.globals[3:])
    assert (urgent.main.globals.numpy()[2:].tolist(), long.main.globals.numpy()[0]) == ([2, 1], 40)


def test_slices_follow_the_measured_time(reference, step):
    costs, backlog = slices.Costs(), slices.BACKLOG_SECONDS
    dispatches = DispatchList([Bound(step._pipeline(reference._backend), ()), b"", (2, 1, 1)] * 1000)

    def settle(seconds_each):
        for _ in range(12):
            part = slices.Slice(costs, 0, [])
            count = part.take(dispatches, 0)
            part.learn(count * seconds_each)
        return count * seconds_each / (backlog / 2)

    assert 0.5 <= settle(backlog / 100) <= 1.1
    assert 0.5 <= settle(backlog / 10) <= 1.3
    assert settle(backlog * 5) == pytest.approx(10)
    ahead = slices.Slice(costs, 0, [])
    ahead.take(dispatches, 0)
    assert [slices.Slice(costs, priority, [ahead]).take(dispatches, 0) for priority in (0, 1)] == [0, 1]


def test_the_trace_has_a_track_for_each_loom(device, step, tmp_path):
    with Pool(device, trace=True) as pool:
        team, alone = stacks(pool, 2), pool.boot(globals_size=1, precision="u32")
        for count, stack in enumerate(team, 1):
            stack.run(program(stack, step, *[(1, 1)] * count))
        alone.dispatch(step, 1, 1, groups=1)
        alone.dispatch(poke, 0, groups=1)
        alone.build().launch()
        pool.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    spans = [each for each in events if each["ph"] == "X"]
    found = [(tracks[each["tid"]], each["name"], each["args"]["dispatches"]) for each in spans]
    assert found == [("loom 0", "step", 1), ("loom 1", "step", 2), ("loom 2", "step, poke", 2)]
    assert 0 < spans[0]["ts"] < spans[0]["ts"] + spans[0]["dur"] <= spans[1]["ts"]
    with Pool(device) as pool, pytest.raises(LoomError, match="trace=True"):
        pool.save_trace(tmp_path / "none.json")


def test_a_profile_sees_what_runs_in_the_background(plain, step):
    (stack,) = stacks(plain, 1)
    each = program(stack, step, (1, 1), (1, 1))
    with loomc.profile(show=False) as profile:
        stack.submit(each)
        eventually(lambda: stack.main.dispatches)
    assert [(each.kernel, each.launches) for each in profile.timings()] == [("step", 2)]


def test_no_thread_outlives_its_pool(reference, step):
    before = set(threading.enumerate())
    with Pool(reference) as pool:
        (stack,) = stacks(pool, 1, quota=1)
        stack.main.pace = 3600
        stack.submit(program(stack, step, (1, 1), (1, 1)))
        assert threads_of(pool)
    assert set(threading.enumerate()) <= before

    pool = Pool(reference)
    (stack,) = stacks(pool, 1)
    stack.receive_from(pool.mailbox(4, 1))
    stack.submit()
    dropped = weakref.ref(pool)
    del pool, stack
    eventually(lambda: set(threading.enumerate()) <= before)
    gc.collect()
    assert dropped() is None


@pytest.mark.heavy
def test_the_runs_that_are_left_at_exit_print_and_fail(vulkan, tmp_path):
    (path := tmp_path / "left.py").write_text("""
import loomc
from loomc.runtime import Pool

@loomc.jit(workgroup=1)
def count(heap: loomc.Array[loomc.f32]):
    heap[0] += 1
    print(int(heap[0]))
    assert heap[0] < 3

device = loomc.device("vulkan")
stack = Pool(device).stack()
stack.boot().set_heap(device.zeros(1))
for _ in range(3):
    stack.main.dispatch(count, groups=1)
    stack.submit()
""")
    done = subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=60, check=False)
    assert done.stdout.split() == ["1", "2", "3"] and done.stderr.count("heap[0] < 3' failed") == 1


def test_fork_and_exit_while_stacks_run(vulkan):
    script = """
import os, sys, warnings
from loomc.runtime import DeviceError, Pool
from loomc.runtime.devices import open_device
warnings.simplefilter("ignore", DeprecationWarning)
pool = Pool(open_device("vulkan"))
a, b = pool.stack(), pool.stack()
a.boot(globals_size=4), b.boot(globals_size=4)
box = a.chain(b)
b.stream()
for _ in range(20_000):
    a.submit()
while not box._sent:
    os.sched_yield()
if not (child := os.fork()):
    try:
        a.wait()
    except DeviceError:
        a.close(), pool.close()
        sys.exit(0)
    os._exit(1)
print(os.waitpid(child, 0)[1])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr, done.returncode) == ("0\n", "", 0)
