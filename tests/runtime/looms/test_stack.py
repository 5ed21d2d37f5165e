"""Stacks: their topologies, budgets, scheduling and shutdown."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import loomc
from loomc.runtime import LoomError, OverBudget, Pool
from tests.runtime.kernels import random_words


def stacks(owner, count, size=4, **options):
    made = [owner.stack(**options) for _ in range(count)]
    for each in made:
        each.boot(globals_size=size, precision="u32")
    return made


def program(stack, step, *scalars):
    for a, b in scalars:
        stack.main.dispatch(step, a, b, groups=1)
    return stack.main.build()


def test_sequential_pipeline(pool, step):
    a, b, c = stacks(pool, 3)
    results = pool.mailbox(4, 8)
    a.chain(b, slots=1)
    b.chain(c, slots=2)
    c.send_to(results)
    data = random_words(4)
    a.main.globals[:] = data
    for stack, scalars in ((c, (5, 2)), (b, (3, 0)), (a, (1, 1))):
        each = program(stack, step, scalars)
        for _ in range(6):
            stack.submit(each)
    c.wait(60)
    assert a.poll() and b.poll() and results.depth == 6
    for n in range(1, 7):
        results.receive(a.main.globals)
        assert_array_equal(a.main.globals, (data + n) * 3 * 5 + 2)


def test_parallel_independent(pool, step):
    team, joined = stacks(pool, 4, quota=2), pool.mailbox(1, 4)
    for number, stack in enumerate(team):
        stack.send_to(joined, stack.main.globals[:1])
        for _ in range(5):
            stack.main.dispatch(step, 2, number, groups=1)
    for stack in team:
        stack.submit()
    for stack in team:
        stack.wait()
    merged = pool.boot(globals_size=4, precision="u32")
    for n in range(4):
        joined.receive(merged.globals[n:], 0)
    assert merged.globals.numpy().tolist() == [0, 31, 62, 93]


def test_hierarchical_nest_and_cross_stack_mailbox(pool, step):
    (outer,) = stacks(pool, 1)
    (inner,) = stacks(outer, 1)
    outer.chain(inner)
    inner.send_to(results := outer.mailbox(4, 1))
    outer.main.dispatch(step, 1, 7, groups=1)
    inner.main.dispatch(step, 3, 0, groups=1)
    outer.run()
    results.receive(outer.main.globals, 0)
    assert outer.main.globals.numpy().tolist() == [21] * 4
    assert outer.looms == [outer.main, inner.main]


def test_depth_limit(plain):
    fourth = plain.stack().stack().stack().stack()
    with pytest.raises(LoomError, match="at most 4 deep"):
        fourth.stack()


def test_cycles_are_refused(plain):
    a, b, c = stacks(plain, 3)
    a.chain(b)
    b.chain(c)
    used, box = plain.nbytes, plain.mailbox(4, 1)
    a.receive_from(box)
    for closing in (lambda: c.chain(a), lambda: a.chain(a), lambda: c.send_to(box)):
        with pytest.raises(LoomError, match="cycle"):
            closing()
    c.send_to(other := plain.mailbox(4, 1))
    with pytest.raises(LoomError, match="cycle"):
        b.receive_from(other)
    with pytest.raises(ValueError, match="same words"):
        a.chain(c)
    assert plain.nbytes == used + 32


def test_a_wait_for_mail_that_cannot_come_does_not_hang(plain):
    a, b = stacks(plain, 2)
    a.chain(b, slots=1)
    with pytest.raises(LoomError, match="waits for a message"):
        b.run()
    with pytest.raises(TimeoutError, match="waits for a message"):
        b.wait(0.01)
    a.run()
    a.run()
    with pytest.raises(LoomError, match="waits for room"):
        a.run()
    assert b.poll() and a.error is None
    b.close()
    a.wait()


def test_stack_shutdown_order(reference):
    closed = []
    with Pool(reference, on_event=lambda event, member: closed.append(member) if event == "close" else None) as pool:
        b, c, a = stacks(pool, 3)
        (inner,) = stacks(b, 1)
        a.chain(b)
        b.chain(c)
        a.run()
    assert [each for each in closed if each in (a, b, c)] == [c, b, a]
    assert closed.index(inner) < closed.index(b)


def test_stack_vram_budget(plain):
    plain.budget = 1000
    first, free = plain.stack(budget=600), plain.stack()
    inner = first.stack(budget=200)
    for refused in (
        lambda: plain.stack(budget=401),
        lambda: first.stack(budget=401),
        lambda: inner.boot(globals_size=35),
        lambda: free.boot(globals_size=85),
        lambda: setattr(first, "budget", 1001),
        lambda: setattr(first, "budget", 199),
    ):
        with pytest.raises(OverBudget):
            refused()
    inner.boot(globals_size=34)
    free.boot(globals_size=84)
    assert [each.nbytes for each in (inner, first, free, plain)] == [200, 200, 400, 600]
    first.close()
    assert free.boot(globals_size=134).nbytes == 600


def test_many_small_stacks_share_the_devices_blocks(native):
    rng, live = np.random.default_rng(2), []
    with Pool(native) as pool:
        live += stacks(pool, 1)
        reserved = native._backend.reserved_bytes
        for _ in range(150):
            live += stacks(pool, 1, int(rng.integers(1, 2000)))
            if len(live) > 20:
                live.pop(rng.integers(len(live))).close()
        assert native._backend.reserved_bytes <= reserved


def test_priorities_order_a_frame_and_quotas_share_it(plain, reference, step, monkeypatch):
    (hog,), (urgent,) = stacks(plain, 1, quota=4), stacks(plain, 1, quota=2, priority=1)
    added, dispatch = [], reference._backend._dispatch

    def spy(pipeline, buffers, immediates, groups):
        added.append(immediates[4])
        dispatch(pipeline, buffers, immediates, groups)

    monkeypatch.setattr(reference._backend, "_dispatch", spy)
    with plain.paused():
        hog.submit(program(hog, step, *[(1, 7)] * 18))
        urgent.run(program(urgent, step, *[(1, 9)] * 3))
    assert added[:7] == [9, 9, 7, 7, 7, 7, 9]
    hog.wait()
    assert hog.main.globals.numpy()[0] == 7 * 18


def test_a_paced_stack_holds_up_no_other(plain, step):
    slow, quick = stacks(plain, 2, quota=1)
    slow.main.pace = 3600
    slow.submit(program(slow, step, (1, 1), (1, 1)))
    quick.run(program(quick, step, *[(1, 1)] * 3), timeout=60)
    assert [each.main.dispatches for each in (slow, quick)] == [1, 3]
    with pytest.raises(TimeoutError, match="still running"):
        slow.wait(0.005)


def test_errors_reach_the_outer_stack_and_the_consumers(plain, step):
    outer, consumer, bystander = stacks(plain, 3)
    (inner,) = stacks(outer.stack(), 1)
    inner.chain(consumer)
    inner.main.dispatch(step, 1, 1, groups=1)
    inner.main.park()
    with pytest.raises(LoomError, match="a stack within the stack has failed: the loom is parked"):
        outer.run()
    assert outer.error is inner.error
    with pytest.raises(LoomError, match="receives from has failed: the loom is parked"):
        consumer.run()
    bystander.run()
    inner.close()
    outer.run()


def test_hot_swap(pool, step, tmp_path):
    source, old, sink = stacks(pool, 3)
    old.main.globals[:] = [1, 2, 3, 4]
    old.main.set_heap([8, 9])
    source.chain(old, source.main.globals[:1])
    old.chain(sink)
    np.savez(tmp_path / "old.npz", **old.checkpoint())
    old.close()

    (new,), (wrong,) = stacks(pool, 1), stacks(pool, 1, 5)
    with np.load(tmp_path / "old.npz") as saved:
        with pytest.raises(ValueError, match=r"'0\.globals' is not 5 words"):
            wrong.restore(saved)
        new.restore(saved)
    source.chain(new, source.main.globals[:1])
    new.chain(sink)
    with pool.paused():
        for stack in (source, new, sink):
            stack.main.dispatch(step, 1, 10, groups=1)
            stack.submit()
        with pytest.raises(LoomError, match="not done"):
            new.checkpoint()
    sink.wait()
    assert sink.main.globals.numpy().tolist() == [30, 22, 23, 24]
    assert new.main.heap.numpy().tolist() == [8, 9]


def test_a_refused_checkpoint_changes_nothing(pool):
    @loomc.jit
    def fetch(globals: loomc.Array[loomc.f32], heap: loomc.Array[loomc.f32]):
        globals[0] = heap[0]

    (stack,) = stacks(pool, 1)
    without_heap = stack.checkpoint()
    stack.main.set_heap([3])
    stack.main.dispatch(fetch, threads=1)
    stack.run()
    with pytest.raises(ValueError, match="heap"):
        stack.restore(without_heap)
    assert stack.main.globals.numpy()[0] == 3


def test_a_link_to_the_wrong_kind_of_thing_is_refused(pool):
    a, b = stacks(pool, 2)
    for wrong in (lambda: a.chain(b.main), lambda: a.send_to(b), lambda: pool.mailbox(1, 1, senders=[a])):
        with pytest.raises(TypeError):
            wrong()
