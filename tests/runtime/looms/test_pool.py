"""The pool: its cap, its budget, parking, hysteresis, clean-up and threads."""

import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import CancelledError

import pytest

from loomc.runtime import LoomError, OverBudget, Pool
from loomc.runtime.looms import workers

#: The metrics and the control of one instance.
BASE = 64


def test_the_default_budget_is_85_percent_of_the_device(native, plain):
    with Pool(native) as pool:
        assert pool.budget == int(native._backend.limits.memory_bytes * 0.85)
        with pytest.raises(OverBudget):
            pool.boot(globals_size=pool.budget // 4)
    assert plain.budget is None


def test_auto_spawn_budget(plain):
    plain.budget = 1000
    first = plain.acquire(globals_size=200)
    for refused in (
        lambda: plain.acquire(globals_size=20),
        lambda: plain.mailbox(10, 4),
        lambda: first.set_heap([0] * 35),
        lambda: setattr(plain, "budget", 863),
    ):
        with pytest.raises(OverBudget, match="over a budget of"):
            refused()
    assert (plain.looms, plain.nbytes, plain.budget) == ([first], 800 + BASE, 1000)
    first.set_heap([0] * 34)
    assert plain.nbytes == 1000


def test_a_spawn_storm_stops_at_the_cap(plain):
    plain.max_looms, plain.threads = 5, 4
    futures = [plain.submit(plain.acquire, globals_size=4) for _ in range(40)]
    assert sum(isinstance(each.exception(), OverBudget) for each in futures) == 35
    assert len(plain.looms) == 5
    with pytest.raises(OverBudget, match="over a cap of 4"):
        plain.max_looms = 4


def test_park_unpark_reuse(pool, step):
    made = pool.boot(globals_size=3, precision="u32")
    made.globals[:] = [4, 5, 6]
    made.dispatch(step, 2, 1, groups=1)
    chain, used = made.build(), pool.nbytes
    made.park()
    for use in (chain.run, lambda: made.dispatch(step, 2, 1, groups=1)):
        with pytest.raises(LoomError, match="parked"):
            use()
    assert made.parked and pool.nbytes == used
    made.unpark()
    chain.run()
    assert made.globals.numpy().tolist() == [9, 11, 13]


def test_acquire_takes_the_smallest_parked_loom_that_will_do(native):
    with Pool(native, max_looms=3) as pool:
        small, middle, large = (pool.boot(globals_size=size) for size in (10, 100, 1000))
        middle.globals[:] = 1
        for each in (small, middle, large):
            each.park()
        reserved = native._backend.reserved_bytes
        taken = pool.acquire(globals_size=50)
        assert pool.looms == [small, large, taken] and middle.closed
        assert taken.globals.numpy().tolist() == [0] * 50
        assert native._backend.reserved_bytes == reserved


def test_parked_looms_go_only_when_old_and_under_pressure(plain):
    plain.budget = 3 * (400 + BASE)
    old, older, recent = (plain.boot(globals_size=100) for _ in range(3))
    for each in (old, older, recent):
        each.park()
    old._parked_at -= 6
    older._parked_at -= 7
    with pytest.raises(OverBudget):
        plain.boot(globals_size=300)
    assert len(plain.looms) == 3
    fresh = plain.boot(globals_size=100)
    assert plain.looms == [old, recent, fresh]
    plain.max_looms = 3
    plain.boot()
    assert old.closed and not recent.closed
    with pytest.raises(OverBudget, match="allows 3"):
        plain.boot()


def test_a_loom_is_not_reclaimed_for_its_own_heap(plain, no_grace):
    plain.budget = 2 * BASE
    first, second = plain.boot(), plain.boot()
    first.park()
    second.park()
    first.set_heap([1])
    assert plain.looms == [first]


def test_hysteresis(reference):
    events = []
    with Pool(reference, on_event=lambda event, _: events.append(event)) as pool:

        def sizes(demands):
            return [len(pool.scale(each, globals_size=8)) for each in demands]

        assert sizes([9, 1, 9, 9, 1, 9]) == [1] * 6
        assert sizes([4, 4, 4, 1, 4]) == [1, 4, 4, 1, 4]
        assert events == ["open"] * 4
        assert sizes([1] * 10) == [1] * 10 and len(events) == 4
        assert sizes([1, 2, 2, 2]) == [1, 1, 1, 2]
        assert events[4:] == ["park"] * 3 + ["close", "open"]
        pool.max_looms = 4
        with pytest.warns(RuntimeWarning, match="only 4 of 6 looms"):
            assert sizes([6, 6, 6]) == [2, 2, 4]


def test_shutdown_all(device, step):
    events = []
    pool = Pool(device, on_event=lambda event, member: events.append((event, member)))
    stack = pool.stack()
    made, inner, box = pool.boot(1, 4, 4), stack.boot(1, 4, 4), pool.mailbox(4, 2)
    made.set_heap([1])
    made.dispatch(step, 1, 1, groups=1)
    chain, view = made.build(), made.globals
    chain.launch()
    box.send(view)
    made.park()
    made.unpark()
    buffers = [weakref.ref(each) for each in (*made._buffers, *inner._buffers, box._ring._find())]
    gc.disable()
    try:
        pool.close()
        assert [each() for each in buffers] == [None] * 11
    finally:
        gc.enable()
    assert (pool.looms, pool.nbytes) == ([], 0)
    assert [event for event, member in events if member is made] == ["open", "park", "unpark", "close"]
    assert {member for event, member in events if event == "close"} == {stack, made, inner, box}
    for use in (pool.boot, pool.stack, stack.boot, lambda: box.depth, lambda: pool.submit(print)):
        with pytest.raises(LoomError, match="is closed"):
            use()


def test_exit_closes_everything_and_frees_a_blocked_worker():
    script = """
import loomc
from loomc.runtime import Pool
pool = Pool(loomc.device("reference"), threads=1, on_event=lambda event, member: print(event))
blocked = pool.submit(pool.mailbox(1, 1).receive, pool.boot(globals_size=1).globals)
blocked.add_done_callback(lambda _: print("ended"))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (sorted(done.stdout.split()), done.stderr) == (["close", "close", "ended", "open", "open"], "")


def test_thread_pool_init(plain, cores):
    plain.boot()
    for wanted, count in ((4, 4), (100, 7), (2, 2)):
        plain.threads = wanted
        meeting = threading.Barrier(count, timeout=60)
        futures = [plain.submit(lambda at: (at.wait(), threading.get_ident())[1], meeting) for _ in range(count)]
        assert plain.threads == len({each.result() for each in futures}) == count
    plain.close()
    assert not any(each.is_alive() for each in plain._workers._threads)


def test_one_core_still_gets_a_worker(plain, monkeypatch):
    monkeypatch.setattr(workers, "cpu_count", lambda: 1)
    plain.threads = 4
    assert plain.threads == 1


def test_pool_not_required(plain):
    assert plain.threads == 0
    assert plain.submit(threading.get_ident).result(0) == threading.get_ident()
    assert isinstance(plain.submit(int, "x").exception(0), ValueError)


def test_pool_saturation(plain, cores):
    plain.threads = 2
    futures = [plain.submit(lambda n: plain.submit(pow, n, 2).result(), n) for n in range(200)]
    assert [each.result(60) for each in futures] == [n * n for n in range(200)]


def test_a_failed_task_fails_only_its_future(plain):
    plain.threads = 1
    futures = [plain.submit(divmod, 1, 0), plain.submit(sys.exit), plain.submit(divmod, 7, 2)]
    assert [type(each.exception(60)) for each in futures[:2]] == [ZeroDivisionError, SystemExit]
    assert futures[2].result(60) == (3, 1)


def test_a_task_finds_its_loom_closed(plain):
    plain.threads, made, gate = 1, plain.boot(globals_size=4), threading.Event()
    plain.submit(gate.wait)
    late = plain.submit(made.globals.numpy)
    made.close()
    gate.set()
    with pytest.raises(LoomError, match="loom is closed"):
        late.result(60)


def test_closing_settles_every_future(plain):
    plain.threads, began = 1, threading.Event()
    box, room = plain.mailbox(1, 1), plain.boot(globals_size=1).globals
    running, queued = plain.submit(lambda: (began.set(), box.receive(room))), plain.submit(print)
    began.wait(60)
    plain.close()
    assert isinstance(running.exception(60), LoomError)
    with pytest.raises(CancelledError):
        queued.result(0)


def test_closing_skips_a_queued_task_that_a_fork_has_failed(reference):
    pool, gate = Pool(reference, threads=1), threading.Event()
    pool.submit(gate.wait)
    queued = pool.submit(int)
    queued.set_exception(RuntimeError("as in a forked child"))
    pool._workers.stop()
    gate.set()
    pool.close()
    assert not queued.cancelled()
