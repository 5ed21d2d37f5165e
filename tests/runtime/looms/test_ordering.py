"""No result depends on how far the Support Loom's thread has come."""

import numpy as np
import pytest

import loomc
from loomc.lib import octozip
from loomc.runtime import LoomError, Pool
from loomc.runtime.looms.scheduler import Outcome, Scheduler
from loomc.runtime.waiting import Fence
from tests.runtime.looms.conftest import flow_runner
from tests.runtime.looms.test_stack import program, stacks


@pytest.fixture(params=["idle", "eager"])
def background(request, monkeypatch):
    """In place of the thread, one that never runs, or one that does all it can after each `submit` and `send`."""
    monkeypatch.setattr(Scheduler, "wake", lambda _: None)

    def hurry(scheduler):
        with scheduler._lock:
            while request.param == "eager" and scheduler._step(turn=False).outcome is Outcome.MOVED:
                pass

    send = loomc.runtime.Mailbox.send
    monkeypatch.setattr(Scheduler, "submitted", hurry)
    monkeypatch.setattr(loomc.runtime.Mailbox, "send", lambda box, *x: (send(box, *x), hurry(box._context.scheduler)))


pytestmark = pytest.mark.usefixtures("background")


def first(words):
    return words.numpy()[0]


def drained(pool, box):
    reader = pool.boot(globals_size=box.depth * box.slot_size, precision="u32")
    for at in range(box.depth):
        box.receive(reader.globals[at * box.slot_size :], 0)
    return reader.globals.numpy()[:: box.slot_size].tolist()


def test_each_use_of_a_loom_follows_the_submitted_runs(plain, reference, step, tmp_path):
    (stack,), host, box = stacks(plain, 1, quota=1), plain.boot(globals_size=4, precision="u32"), plain.mailbox(4, 2)
    loom, twice, add = stack.main, program(stack, step, (1, 1), (2, 0)), program(stack, step, (1, 100))
    zeros, path = stack.checkpoint(), tmp_path / "state"

    def saved():
        with octozip.Autosave(path) as autosave:
            autosave.save({"stack": stack})
        with octozip.open(path, device=reference) as archive:
            return archive["stack.0.globals"].numpy()[0]

    # Each use comes after a run that turns 0 into 2. It gives what it has seen, and leaves a number in the loom.
    for use, seen, left in [
        (lambda: first(loom.globals), 2, 2),
        (lambda: first(reference.array(loom.globals)), 2, 2),
        (lambda: host.globals.assign(loom.globals) or first(host.globals), 2, 2),
        (lambda: host.set_heap(loom.globals) or first(host.heap), 2, 2),
        (lambda: [box.send(loom.globals), box.send(loom.globals), box.receive(host.globals)][2], 4, 2),
        (lambda: stack.checkpoint()["0.globals"][0], 2, 2),
        (saved, 2, 2),
        (lambda: loom.globals.assign(7), None, 7),
        (lambda: loom.globals.assign(host.globals), None, 2),
        (lambda: box.receive(loom.globals), 4, 2),
        (lambda: stack.restore(zeros), None, 0),
        (add.launch, None, 102),
        (lambda: loom.park() or loom.unpark(), None, 2),
        (lambda: stack.send_to(box) or box.depth, 0, 2),
        (lambda: box.sent, 3, 2),
        (twice.close, None, 2),
    ]:
        loom.globals[:] = 0
        stack.submit(twice)
        assert use() == seen
        stack.wait()
        assert first(loom.globals) == left


def test_a_use_goes_ahead_of_the_runs_that_cannot_go_on(plain, step):
    a, b, c, unrelated = stacks(plain, 4, quota=1)
    a.chain(b, slots=1)
    b.chain(c, b.main.globals[:1], c.main.globals[1:])
    unrelated.main.pace = 3600
    unrelated.submit(program(unrelated, step, (1, 1), (1, 1)))
    b.stream(program(b, step, (3, 0)))
    c.submit(program(c, step, (2, 0)))
    c.main.globals[:] = 5
    with pytest.raises(LoomError, match="not done"):
        c.checkpoint()
    a.submit(program(a, step, (1, 1), (1, 1)))
    assert (c.main.globals.numpy().tolist(), first(unrelated.main.globals)) == ([10, 12, 10, 10], 1)


def test_the_programs_mail_follows_the_submitted_runs(plain, step):
    (stack,), host = stacks(plain, 1), plain.boot(globals_size=4, precision="u32")
    inbox, outbox = plain.mailbox(4, 1), plain.mailbox(4, 8)
    stack.receive_from(inbox)
    stack.send_to(outbox)
    stack.stream(program(stack, step, (1, 10)))
    for number in (1, 2, 3):
        host.globals[:] = number
        inbox.send(host.globals, 0)
    assert outbox.receive(host.globals, 0) == 4
    outbox.send(host.globals)
    inbox.send(host.globals)
    stack.stop()
    inbox.send(host.globals)
    stack.submit()
    stack.close()
    assert drained(plain, outbox) == [12, 13, 11, 21, 11]


def test_stacks_that_share_a_mailbox_take_turns_by_priority_and_age(vulkan, step):
    with Pool(vulkan) as pool:
        team = [stacks(pool, 1, priority=priority, quota=2)[0] for priority in (0, 0, 0, 1)]
        box, feeder = pool.mailbox(1, 8), stacks(pool, 1)[0]
        feeder.chain(team[1], target=team[1].boot(globals_size=4, precision="u32").globals)
        for stack in team:
            stack.send_to(box, stack.main.globals[:1])
        for at in (2, 1, 0, 3):
            # The oldest needs two frames for a run.
            each = program(team[at], step, *[(0, at)] * (1 if at else 3))
            for stack, programs in [(team[at], [each]), (feeder, [])][: 1 + (at == 1)] * 2:
                stack.submit(*programs)
        team[0].wait()
        assert drained(pool, box) == [3, 2, 3, 0, 1, 2, 1, 0]


@pytest.mark.parametrize("seed", range(6))
def test_two_devices_give_the_order_of_one_at_shared_mailboxes(pair, step, seed):
    def order(devices):
        rng = np.random.default_rng(seed)
        with Pool(devices) as pool:
            middle, last, log = [pool.mailbox(1, size, device=devices[-rng.integers(2)]) for size in (2, 16, 16)]
            team = [stacks(pool, 1, priority=rng.integers(2), device=devices[-rng.integers(2)])[0] for _ in range(5)]
            for at, stack in enumerate(team):
                if at % 2:
                    stack.receive_from(middle, stack.main.globals[:1])
                for box in (last if at % 2 else middle, log):
                    stack.send_to(box, stack.main.globals[:1])
            for at, stack in enumerate(team):
                for _ in range(2 + at % 2):
                    stack.submit(program(stack, step, (7, at + 1)))
            for stack in team:
                stack.wait()
            return drained(pool, last), drained(pool, log)

    expected = order(pair[:1])
    assert order(pair) == expected and list(map(len, expected)) == [6, 12]


def test_a_turn_that_waits_for_another_device_keeps_a_timeout_and_its_order(pair, step, monkeypatch):
    class Gate(Fence):
        is_open = False

        def wait(self, timeout=None):
            assert Gate.is_open or timeout is not None
            return Gate.is_open

    with Pool(pair) as pool:
        box = pool.mailbox(1, 4)
        far, near = (stacks(pool, 1, device=each)[0] for each in pair[::-1])
        for stack in (far, near):
            stack.send_to(box, stack.main.globals[:1])
        for at, stack in enumerate((far, near) * 2):
            stack.submit(program(stack, step, (0, at)))
        monkeypatch.setattr(pair[1]._backend, "fence_at", lambda _: Gate())
        for waiting in (far.wait, near.wait, lambda timeout: box.receive(near.main.metrics.bits, timeout)):
            with pytest.raises(TimeoutError):
                waiting(0.01)
        assert not near.poll()
        Gate.is_open = True
        assert drained(pool, box) == [0, 1, 2, 3]


@pytest.mark.parametrize("closes", ["stack", "pool"])
def test_closing_launches_the_runs_whose_effects_outlast_it(reference, closes, capsys):
    @loomc.jit(workgroup=1, bounds="zero")
    def count(heap: loomc.Array[loomc.f32]):
        heap[0] += 1

    @loomc.jit(workgroup=1)
    def greet(globals: loomc.Array[loomc.f32]):
        print("hello")

    for kernel, heap in (count, reference.zeros(1)), (greet, [0]):
        with Pool(reference) as pool:
            stack = pool.stack()
            stack.boot(globals_size=1).set_heap(heap)
            for _ in range(3):
                stack.main.dispatch(kernel, groups=1)
                stack.submit()
            (stack if closes == "stack" else pool).close()
        reference.synchronize()
        assert heap.tolist() == [3] if kernel is count else capsys.readouterr().out.count("hello") == 3


def test_stacks_that_share_a_heap_take_turns_when_one_is_waited_for(plain, reference):
    @loomc.jit(workgroup=1)
    def append(heap: loomc.Array[loomc.f32], digit: loomc.f32):
        heap[0] = 10 * heap[0] + digit

    heap, team = reference.zeros(1), [plain.stack(priority=each) for each in (0, 0, 1)]
    for stack in team:
        stack.boot().set_heap(heap)
    for at in (1, 0, 2):
        team[at].main.dispatch(append, at + 1, groups=1)
        team[at].submit()
    heap.fill(9)
    plain.stack().run()
    assert heap.numpy().tolist() == [9312]


def test_a_loom_that_a_graph_copies_to_is_not_run_in_the_background(plain, reference, step):
    (stack,), fives = stacks(plain, 1), reference.array(np.full(4, 5, np.uint32))
    each = program(stack, step, (2, 1))
    stack.submit(each)
    graph = reference.record(lambda: stack.main.globals.assign(fives))
    assert first(stack.main.globals) == 1
    stack.submit(each)
    graph.replay()
    assert first(stack.main.globals) == 11


def test_a_stack_is_replaced_while_its_consumer_waits(plain, step):
    old, new, sink, last = stacks(plain, 4)
    old.chain(sink)
    sink.chain(last)
    sink.submit(program(sink, step, (2, 0)))
    old.close()
    new.chain(sink)
    new.submit(program(new, step, (1, 4)))
    assert first(sink.main.globals) == 8
    sink.submit()
    new.close()
    last.run()
    with pytest.raises(LoomError, match="receives from is closed"):
        last.run()


@pytest.mark.parametrize("is_read", [False, True])
def test_a_wait_or_a_read_and_not_a_submit_reports_a_new_failure(plain, step, is_read):
    (stack,) = stacks(plain, 1)
    each = program(stack, step, (1, 1))
    stack.main.park()
    stack.submit(each)
    stack.submit(each)
    for use in (stack.main.globals.numpy if is_read else stack.wait, stack.submit):
        with pytest.raises(LoomError, match="has failed: the loom is parked"):
            use()
    assert first(stack.main.globals) == 0


def test_a_stream_is_resumed_as_a_whole(plain, step, tmp_path):
    box, host = plain.mailbox(1, 2), plain.boot(globals_size=1, precision="u32")
    (stack,) = stacks(plain, 1)
    stack.receive_from(box, stack.main.globals[1:])
    box.send(host.globals)
    with octozip.Autosave(tmp_path / "state") as autosave:
        autosave.save({"pool": plain})
    stack.stream(program(stack, step, (1, 1)))
    octozip.resume(tmp_path / "state", {"pool": plain})
    assert (first(stack.main.globals), box.sent, box.depth) == (1, 1, 0)


def test_flow_programs(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOOMC_DEVICE", "reference")
    text = """
let stack = loom_stack_new()
let vm = loom_stack_boot(stack, 1, 0, 1)
let box = loom_mailbox(1, 1)
loom_stack_send_to(stack, box)
loom_stack_dispatch(stack, step, [0, 3], 1)
loom_stack_submit(stack)
loom_write(vm, 0, [5])
? [loom_read(vm, 0, 1)[0], loom_mail_recv(box, vm, 0), loom_read(vm, 0, 1)[0]]
"""
    assert flow_runner(capsys)(text)[0] == ["[5, 1, 3]"]
